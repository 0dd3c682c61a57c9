"""What the debugger costs, in CPU time within one run.

python benchmarks/debugger.py
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import numpy as np
from numba import cuda
from peers import SIDE, THREADS, add, multiply, reduce

import kitlib
from kitlib.running import session
from kitlib.running.engine import repeats
from kitlib.running.engine.codegen.page_saver import PageSaver

WANTED_FOR_KEEPING, WANTED_FOR_A_TRACE = 1.1, 3
ROUNDS = 9
SMALL_LAUNCHES = 200


@cuda.jit
def count(values, bins):
    cuda.atomic.add(bins, int(values[cuda.grid(1)] * 64), 1)


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def launched(kernel: Any, launch: tuple[Any, ...], times_run: int, *, keeps: bool) -> tuple[float, kitlib.Case]:
    """The time of the launches alone. The inputs are new each time, so no copy is shared with an earlier run."""
    grid, block, *shapes, result = launch
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(repeats, "WORTHWHILE_SECONDS", math.inf))  # so that every launch is run
        if not keeps:
            stack.enter_context(mock.patch.object(session, "new_recorder", return_value=None))
            stack.enter_context(mock.patch.object(PageSaver, "accessing"))
        run = stack.enter_context(kitlib.sanitize())
        arrays = [cuda.to_device(np.random.default_rng().random(shape, np.float32)) for shape in shapes]
        arrays.append(cuda.to_device(np.zeros(result, np.float32)) if result else arrays[0])
        taken = seconds(lambda: [kernel[grid, block](*arrays) for _ in range(times_run)])
    case = run.case
    assert len(case.frames["launches"]) == times_run  # which makes the frames, as its verdict would have
    return taken, case


def ratios(function: Any, launch: tuple[Any, ...], times_run: int) -> tuple[float, float, float]:
    """Of the least times, after the round that compiles: keeping, a trace, and a step within that trace."""
    kernels = {keeps: cuda.jit(function) for keeps in (True, False)}
    times: dict[object, list[float]] = {True: [], False: [], "trace": [], "step": []}
    for _ in range(ROUNDS):
        for keeps in (False, True):
            taken, case = launched(kernels[keeps], launch, times_run, keeps=keeps)
            times[keeps].append(taken)
        times["trace"].append(seconds(lambda: kitlib.trace(case, block=0, thread=1).steps))  # noqa: B023
        times["step"].append(seconds(kitlib.trace(case, block=0, thread=1).variables))
    least = {name: min(values[1:]) for name, values in times.items()}
    return least[True] / least[False], least["trace"] * times_run / least[False], least["step"]


def main() -> None:
    blocks = THREADS // 256
    square = (SIDE, SIDE)
    workloads = {
        "Vector add": (add, (blocks, 256, THREADS, THREADS, THREADS), 1),
        "Vector add in place, 10 times": (add, (blocks, 256, THREADS, THREADS, None), 10),
        "Tree reduction": (reduce, (blocks, 256, THREADS, blocks), 1),
        "Tiled matrix product": (multiply, ((SIDE // 16, SIDE // 16), (16, 16), square, square, square), 1),
        "Histogram with atomics": (count, (blocks, 256, THREADS, 64), 1),
        f"One block, {SMALL_LAUNCHES} times": (add, (1, 256, 256, 256, None), SMALL_LAUNCHES),
    }
    print(f"Wanted: at most {WANTED_FOR_KEEPING}× with inputs kept, and a trace in {WANTED_FOR_A_TRACE} launches")
    for name, (kernel, launch, times_run) in workloads.items():
        keeping, trace, step = ratios(kernel.py_func, launch, times_run)
        print(f"{name:<30} kept {keeping:.2f}×   a trace {trace:.2f} launches   a step {step * 1e3:.2f} ms", flush=True)


if __name__ == "__main__":
    main()
