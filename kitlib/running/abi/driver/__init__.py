"""The driver API, under the names that cuda.h documents. Those that the runtime has too are in shared_calls.py."""

from kitlib.running.abi.driver import (
    context_calls,
    entry_points,
    memory_calls,
    module_calls,
    shared_calls,
    tensor_map_calls,
)

__all__ = ["context_calls", "entry_points", "memory_calls", "module_calls", "shared_calls", "tensor_map_calls"]
