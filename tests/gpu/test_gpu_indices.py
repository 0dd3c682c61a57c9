"""Numba's index checks on the GPU backend: with the CPU engine as the GPU, and again on a real one."""

import numpy as np
import pandas as pd
import pytest
from numba import cuda, float32

import kitlib

pytestmark = pytest.mark.usefixtures("any_gpu")

WEIGHTS = np.arange(8, dtype=np.float32).reshape(2, 4)
TOLD = ["line", "subject", "block_x", "thread_x", "indices", "shape", "axis", "reason", "occurrences"]
PLACED = ["space", "access", "bytes", "alloc_name", "offset"]


@cuda.jit
def every_space(a, out):
    tile = cuda.shared.array((2, 4), float32)
    spare = cuda.shared.array((2, 4), float32)
    own = cuda.local.array((2, 4), float32)
    weights = cuda.const.array_like(WEIGHTS)
    t, b = cuda.threadIdx.x, cuda.blockIdx.x
    for i in range(a.size):
        own[i // 4, i % 4] = i
    tile[0, t] = a[0, t] + own[0, t] + weights[0, t]
    spare[0, t] = a[t][1] if t < 3 else 0
    cuda.syncthreads()
    out[b, t] = tile[0, t] + spare[0, t] + a[0, t % 4 - 1]
    cuda.syncthreads()
    cuda.atomic.add(out, (b, t), 1)


def ordered(frame, columns):
    return frame[columns].sort_values(columns, ignore_index=True)


def test_findings_counts_and_results_equal_the_cpu_engines():
    outs = {backend: np.zeros((3, 4), np.float32) for backend in ("cpu", "gpu")}
    cpu, gpu = (kitlib.run(every_space, 2, 6, WEIGHTS + 1, outs[name], backend=name) for name in outs)
    faults = [case.findings.query("reason == 'past_axis'") for case in (cpu, gpu)]
    assert set(faults[0]["subject"]) == {"a", "out", "tile", "spare", "own", "weights"}
    pd.testing.assert_frame_equal(*(ordered(each, TOLD + PLACED) for each in faults))
    columns = list(cpu.accesses.columns)
    pd.testing.assert_frame_equal(ordered(gpu.accesses, columns), ordered(cpu.accesses, columns))
    np.testing.assert_equal(outs["gpu"], outs["cpu"])
    assert gpu.findings.query("reason == 'negative_index'")["occurrences"].sum() == 4
    assert set(kitlib.diagnose(gpu)["rule"]) == {"index_past_axis"}


def test_counts_stay_exact_when_findings_are_folded():
    @cuda.jit
    def rows(out):
        i, j = cuda.grid(2)
        out[i, j] = 1

    case = kitlib.run(rows, (4, 8), (16, 16), np.zeros((64, 4)), backend="gpu")
    faults = case.findings.query("kind == 'invalid_access'")
    assert len(faults) < 64 * 124 == faults["occurrences"].sum() == case.accesses["faults"].sum()
    assert kitlib.diagnose(case)["rule"].tolist() == ["index_past_axis"]
