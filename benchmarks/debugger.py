"""What the debugger costs, in CPU time within one run. Needs kitlib[triton].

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
import torch
import triton
import triton.language as tl
from numba import cuda
from peers import SIDE, THREADS, add, multiply, reduce

import kitlib
from kitlib.running import session
from kitlib.running.api import Run
from kitlib.running.engine import repeats
from kitlib.running.engine.codegen import program
from kitlib.running.engine.codegen.probes import Probe

WANTED_FOR_KEEPING, WANTED_FOR_A_TRACE = 1.1, 3
ROUNDS = 41


@cuda.jit
def count(values, bins):
    cuda.atomic.add(bins, int(values[cuda.grid(1)] * 64), 1)


@triton.jit
def add_tiles(a, b, out, size: tl.constexpr, keeps: tl.constexpr):
    """`keeps` only makes it another kernel."""
    offsets = tl.program_id(0) * size + tl.arange(0, size)
    tl.store(out + offsets, tl.load(a + offsets) + tl.load(b + offsets))


class Figures(NamedTuple):
    keeping: float
    trace: float
    runs: float
    """The trace's time as a multiple of that of the call that ran its launch."""
    step: float


class Workload(NamedTuple):
    kernel: Any
    grid: Any
    block: Any
    inputs: list[Any]
    """Their shapes."""
    output: Any
    """Its shape, or None if the first input takes the result."""
    launches: int = 1
    placed: Callable[[np.ndarray], Any] = lambda array: cuda.to_device(array)

    def arguments(self) -> list[Any]:
        """They are new each time, so no copy is shared with an earlier run."""
        arrays = [self.placed(np.random.default_rng().random(shape, np.float32)) for shape in self.inputs]
        return [*arrays, self.placed(np.full(self.output, 0, np.float32)) if self.output else arrays[0]]


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


@contextmanager
def checked(*, keeps: bool) -> Iterator[Run]:
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(repeats, "WORTHWHILE_SECONDS", math.inf))  # so that every launch is run
        if not keeps:
            stack.enter_context(mock.patch.object(session, "new_recorder", return_value=None))
            stack.enter_context(mock.patch.object(program, "PageSaver", Probe))
        yield stack.enter_context(kitlib.sanitize(workers=1))


def launching(kernel: Any, workload: Workload, *, keeps: bool) -> float:
    """The time of the launches alone."""
    with checked(keeps=keeps):
        arguments = workload.arguments()
        launch = kernel[workload.grid, workload.block]
        if isinstance(arguments[0], np.ndarray):  # which Numba would copy to the device and back
            launch = partial(kitlib.run, kernel, workload.grid, workload.block)
        return seconds(lambda: [launch(*arguments) for _ in range(workload.launches)])


def numba_round(kernels: dict[bool, Any], workload: Workload) -> Figures:
    without, kept = (launching(kernels[keeps], workload, keeps=keeps) for keeps in (False, True))
    arguments, cases = workload._replace(placed=np.asarray).arguments(), []
    run = seconds(lambda: cases.append(kitlib.run(kernels[True], workload.grid, workload.block, *arguments, workers=1)))
    return with_trace(kept / without, cases[0], run)


def triton_round() -> Figures:
    times = {}
    for keeps in (False, True):
        with checked(keeps=keeps) as run:
            a, b = (torch.rand(THREADS, device="cuda") for _ in range(2))
            times[keeps] = seconds(partial(add_tiles[(THREADS // 1024,)], a, b, torch.empty_like(a), 1024, keeps))
    return with_trace(times[True] / times[False], run.case, times[True])


def with_trace(keeping: float, case: kitlib.Case, run: float) -> Figures:
    assert case.frames  # which makes them, as its verdict would have
    trace = seconds(lambda: kitlib.trace(case, block=0, thread=1).steps)
    return Figures(keeping, trace, trace / run, seconds(kitlib.trace(case, block=0, thread=1).variables))


def show(name: str, one_round: Callable[[], Figures]) -> None:
    one_round()  # which compiles
    keeping, trace, runs, step = np.median([one_round() for _ in range(ROUNDS)], axis=0)
    print(
        f"{name:<31} kept {keeping:.2f}×   a trace {trace * 1e3:.1f} ms, {runs:.2f} runs   a step {step * 1e3:.2f} ms"
    )


def main() -> None:
    blocks = THREADS // 256
    square = (SIDE, SIDE)
    vector_add = Workload(add, blocks, 256, [THREADS, THREADS], THREADS)
    workloads = {
        "Vector add": vector_add,
        "The same in place, 10 times": vector_add._replace(output=None, launches=10),
        "The same once, on NumPy arrays": vector_add._replace(placed=np.asarray),
        "Tree reduction": Workload(reduce, blocks, 256, [THREADS], blocks),
        "Tiled matrix product": Workload(multiply, (SIDE // 16, SIDE // 16), (16, 16), [square, square], square),
        "Histogram with atomics": Workload(count, blocks, 256, [THREADS], 64),
        "One block, 200 times": Workload(add, 1, 256, [256, 256], None, launches=200),
    }
    print(f"Wanted: at most {WANTED_FOR_KEEPING}× with inputs kept, and a trace in {WANTED_FOR_A_TRACE} runs")
    for name, workload in workloads.items():
        kernels = {keeps: cuda.jit(workload.kernel.py_func) for keeps in (True, False)}
        show(name, partial(numba_round, kernels, workload))
    show("Vector add in Triton", triton_round)


if __name__ == "__main__":
    main()
