"""`torch.cuda.CUDAGraph`, and `torch.cuda.graph`, which captures one."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kitlib.running.cuda import launching
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.graphs import Executable
from kitlib.running.frontends.patching import patched
from kitlib.running.frontends.pytorch import allocator, streams

_make_graphed_callables = torch.cuda.make_graphed_callables
_pool_numbers = itertools.count(1)


def graph_pool_handle() -> tuple[int, int]:
    """Graphs never share memory here, so it is only a name."""
    return 0, next(_pool_numbers)


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        self._pool = graph_pool_handle()
        self.reset()

    def reset(self) -> None:
        self._captured: tuple[Context, Executable] | None = None
        self._storages: list[torch.UntypedStorage] = []

    def pool(self) -> tuple[int, int]:
        return self._pool

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global", **options: Any) -> None:
        with streams.calling("cudaStreamBeginCapture") as context:
            capture.begin(context, streams.current(), capture.CaptureMode[capture_error_mode.upper()])

    def capture_end(self) -> None:
        with streams.calling("cudaStreamEndCapture") as context:
            self._storages = allocator.POOLS.pop(capture.ongoing(context, streams.current()), [])
            graph = capture.end(context, streams.current())
            # The device would keep them, and so their tensors, for as long as it lasts.
            self._captured = context, Executable.copy_of(graph)
            graph.destroy(context)

    def replay(self) -> None:
        if not self._captured:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        owner, executable = self._captured
        with streams.calling("cudaGraphLaunch") as context:
            if context is not owner:
                raise context.refuse("The CUDA graph was captured in another checked block. Capture it in this one.")
            launching.launch_graph(context, executable, streams.current())

    def instantiate(self) -> None:
        """The end of the capture has."""

    def register_generator_state(self, generator: Any) -> None:
        """Each replay draws new numbers anyway."""


@contextmanager
def graph(
    cuda_graph: CUDAGraph, pool: Any = None, stream: streams.Stream | None = None, *args: Any, **options: Any
) -> Iterator[None]:
    streams.synchronize("cudaDeviceSynchronize", None)
    with stream or streams.Stream():
        cuda_graph.capture_begin(pool, *args, **options)
        try:
            yield
        finally:
            cuda_graph.capture_end()


def make_graphed_callables(*args: Any, **kwargs: Any) -> Any:
    """PyTorch's own warms up with gradients that nothing has written, and drops the results."""
    with patched({torch: {"empty_like": torch.zeros_like}}):
        return _make_graphed_callables(*args, **kwargs)


STAND_INS = {
    "CUDAGraph": CUDAGraph,
    "graph": graph,
    "graph_pool_handle": graph_pool_handle,
    "make_graphed_callables": make_graphed_callables,
}
"""These are in `torch.cuda` and in `torch.cuda.graphs`."""
