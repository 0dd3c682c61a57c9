"""What the debugger costs, in CPU time within one run.

python benchmarks/debugger.py
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from numba import cuda
from peers import SIDE, THREADS, add, multiply, reduce

import kitlib
from kitlib.running import session
from kitlib.running.engine import repeats
from kitlib.running.engine.codegen import program
from kitlib.running.engine.codegen.probes import Probe

WANTED_FOR_KEEPING, WANTED_FOR_A_TRACE = 1.1, 3
ROUNDS = 41


@cuda.jit
def count(values, bins):
    cuda.atomic.add(bins, int(values[cuda.grid(1)] * 64), 1)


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


def launching(kernel: Any, workload: Workload, *, keeps: bool) -> float:
    """The time of the launches alone."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(repeats, "WORTHWHILE_SECONDS", math.inf))  # so that every launch is run
        if not keeps:
            stack.enter_context(mock.patch.object(session, "new_recorder", return_value=None))
            stack.enter_context(mock.patch.object(program, "PageSaver", Probe))
        stack.enter_context(kitlib.sanitize(workers=1))
        arguments = workload.arguments()
        launch = kernel[workload.grid, workload.block]
        if isinstance(arguments[0], np.ndarray):  # which Numba would copy to the device and back
            launch = partial(kitlib.run, kernel, workload.grid, workload.block)
        return seconds(lambda: [launch(*arguments) for _ in range(workload.launches)])


def one_round(kernels: dict[bool, Any], workload: Workload) -> dict[str, float]:
    without, kept = (launching(kernels[keeps], workload, keeps=keeps) for keeps in (False, True))
    arguments, cases = workload._replace(placed=np.asarray).arguments(), []
    run = seconds(lambda: cases.append(kitlib.run(kernels[True], workload.grid, workload.block, *arguments, workers=1)))
    (case,) = cases
    assert case.frames  # which makes them, as its verdict would have
    trace = seconds(lambda: kitlib.trace(case, block=0, thread=1).steps)
    step = seconds(kitlib.trace(case, block=0, thread=1).variables)
    return {"keeping": kept / without, "trace": trace, "runs": trace / run, "step": step}


def medians(workload: Workload) -> dict[str, float]:
    kernels = {keeps: cuda.jit(workload.kernel.py_func) for keeps in (True, False)}
    one_round(kernels, workload)  # which compiles
    figures = defaultdict(list)
    for _ in range(ROUNDS):
        for name, figure in one_round(kernels, workload).items():
            figures[name].append(figure)
    return {name: median(values) for name, values in figures.items()}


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
        found = medians(workload)
        trace = f"a trace {found['trace'] * 1e3:.1f} ms, {found['runs']:.2f} runs"
        print(f"{name:<31} kept {found['keeping']:.2f}×   {trace}   a step {found['step'] * 1e3:.2f} ms", flush=True)


if __name__ == "__main__":
    main()
