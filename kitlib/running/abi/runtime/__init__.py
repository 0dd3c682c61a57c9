"""The CUDA runtime, as one plain function for each call, named after it. To add a call, write its function."""

from kitlib.running.abi.runtime import (
    allocation_calls,
    array_calls,
    copy_calls,
    device_calls,
    graph_calls,
    launch_calls,
    stand_in_calls,
    stream_calls,
    texture_calls,
)

__all__ = [
    "allocation_calls",
    "array_calls",
    "copy_calls",
    "device_calls",
    "graph_calls",
    "launch_calls",
    "stand_in_calls",
    "stream_calls",
    "texture_calls",
]
