"""What the debugger costs, in CPU time within one run. The last rows need kitlib[triton].

python benchmarks/debugger.py
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from numba import cuda
from peers import SIDE, THREADS, add, multiply, reduce

import kitlib
from kitlib.running import session
from kitlib.running.api import Run
from kitlib.running.engine import cpu_backend, repeats
from kitlib.running.engine.codegen import program
from kitlib.running.engine.codegen.probes import Probe

WANTED_FOR_KEEPING, WANTED_FOR_A_TRACE = 1.1, 3
ROUNDS = 41


@cuda.jit
def count(values, bins):
    cuda.atomic.add(bins, int(values[cuda.grid(1)] * 64), 1)


class ProgramThatSavesNothing(program.Program):
    def __init__(self, kernel: kitlib.Kernel) -> None:
        with mock.patch.object(program, "PageSaver", Probe):
            super().__init__(kernel)


class Workload(NamedTuple):
    kernel: Any
    grid: Any
    block: Any
    inputs: list[Any]
    """Their shapes."""
    output: Any
    """Its shape, or None if the first input takes the result."""
    launches: int = 1
    is_on_device: bool = True

    def arguments(self, placed: Callable[[np.ndarray], Any] = np.asarray) -> list[Any]:
        """They are new each time, so no copy is shared with an earlier run."""
        arrays = [placed(np.random.default_rng().random(shape, np.float32)) for shape in self.inputs]
        return [*arrays, placed(np.full(self.output, 0, np.float32)) if self.output else arrays[0]]

    def prepare(self) -> Callable[[], object]:
        if not self.is_on_device:
            return partial(kitlib.run, self.kernel, self.grid, self.block, *self.arguments())
        arguments = self.arguments(cuda.to_device)
        return lambda: [self.kernel[self.grid, self.block](*arguments) for _ in range(self.launches)]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """By this thread's clock, since PyTorch's own threads go on spinning after they have made the inputs."""
    start = time.thread_time()
    result = work()
    return time.thread_time() - start, result


@contextmanager
def checked(*, keeps: bool) -> Iterator[Run]:
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(repeats, "WORTHWHILE_SECONDS", math.inf))  # so that every launch is run
        if not keeps:
            stack.enter_context(mock.patch.object(session, "new_recorder", return_value=None))
            stack.enter_context(mock.patch.object(cpu_backend, "Program", ProgramThatSavesNothing))
        yield stack.enter_context(kitlib.sanitize(workers=1))


def launched(prepare: Callable[[], Callable[[], object]], *, keeps: bool) -> tuple[float, kitlib.Case]:
    """The time of the launches alone."""
    with checked(keeps=keeps) as run:
        seconds, _ = timed(prepare())
    return seconds, run.case


def run_alone(workload: Workload) -> tuple[float, kitlib.Case]:
    return timed(partial(kitlib.run, workload.kernel, workload.grid, workload.block, *workload.arguments(), workers=1))


def traced(case: kitlib.Case) -> tuple[float, float]:
    """The times of a trace with its frame, and of its variables at a step."""
    assert case.frames  # which makes them, as its verdict would have
    trace, _ = timed(lambda: kitlib.trace(case, block=0, thread=1).steps)
    return trace, timed(kitlib.trace(case, block=0, thread=1).variables)[0]


def show(name: str, prepare: Callable[[], Callable[[], object]], run: Callable[[], tuple[float, kitlib.Case]]) -> None:
    """Medians, without the first round, which compiles."""
    keeping = [launched(prepare, keeps=True)[0] / launched(prepare, keeps=False)[0] for _ in range(1 + ROUNDS)]
    tracing = [(seconds, *traced(case)) for seconds, case in (run() for _ in range(1 + ROUNDS))]
    seconds, trace, step = np.median(tracing[1:], axis=0)
    figures = f"a trace {trace * 1e3:.1f} ms, {trace / seconds:.1f} launches   a step {step * 1e3:.2f} ms"
    print(f"{name:<31} kept {np.median(keeping[1:]):.2f}×   {figures}", flush=True)


def numba_rows() -> None:
    blocks = THREADS // 256
    square = (SIDE, SIDE)
    vector_add = Workload(add, blocks, 256, [THREADS, THREADS], THREADS)
    workloads = {
        "Vector add": vector_add,
        "The same in place, 10 times": vector_add._replace(output=None, launches=10),
        "The same once, on NumPy arrays": vector_add._replace(is_on_device=False),
        "Tree reduction": Workload(reduce, blocks, 256, [THREADS], blocks),
        "Tiled matrix product": Workload(multiply, (SIDE // 16, SIDE // 16), (16, 16), [square, square], square),
        "Histogram with atomics": Workload(count, blocks, 256, [THREADS], 64),
        "One block, 200 times": Workload(add, 1, 256, [256, 256], None, launches=200),
    }
    for name, workload in workloads.items():
        show(name, workload.prepare, partial(run_alone, workload))


def triton_rows() -> None:
    """Last, since each `kitlib.run` takes longer once PyTorch is imported."""
    import torch
    import triton_peers as kernels

    def vector_add() -> Callable[[], object]:
        a, b = (torch.rand(THREADS, device="cuda") for _ in range(2))
        return partial(kernels.add[(THREADS // 1024,)], a, b, torch.empty_like(a), 1024)

    def softmax() -> Callable[[], object]:
        logits = torch.randn(kernels.ROWS, kernels.COLUMNS, device="cuda")
        return partial(kernels.softmax[(kernels.ROWS,)], logits, torch.empty_like(logits), kernels.COLUMNS, 1024)

    def product() -> Callable[[], object]:
        side = kernels.SIDE
        a, b = torch.randn(2, side, side, device="cuda").half()
        return partial(kernels.product[side // 64, side // 64], a, b, torch.empty_like(a), side, 64, 32)

    for name, prepare in {"vector add": vector_add, "softmax": softmax, "matrix product": product}.items():
        show(f"Triton's {name}", prepare, partial(launched, prepare, keeps=True))


if __name__ == "__main__":
    print(f"Wanted: at most {WANTED_FOR_KEEPING}× with inputs kept, and a trace in {WANTED_FOR_A_TRACE} launches")
    numba_rows()
    triton_rows()
