"""A launch that repeats an earlier one is not run again, and nobody can tell."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda

import kitlib
from kitlib.running.engine import repeats
from kitlib.running.engine.cpu_backend import CpuBackend

SOURCE = """
__constant__ int factor;
__global__ void scale(int* out, const int* in, int n) {
    if (threadIdx.x < n) out[threadIdx.x] = factor * in[threadIdx.x] % 7;
}
__global__ void follow(int* out, int** in) { *out = **in; }
__global__ void locate(int** out) { *out = (int*)out; }
__global__ void greet(int* out) { printf("hello\\n"); }
"""


@pytest.fixture(scope="module")
def module():
    return kitlib.Module.from_cuda(SOURCE)


@pytest.fixture
def runs(monkeypatch):
    """The launches that the engine has really run."""
    launches = []
    run = CpuBackend._run
    monkeypatch.setattr(repeats, "WORTHWHILE_SECONDS", 0)
    monkeypatch.setattr(CpuBackend, "_run", lambda *args: launches.append(args[2]) or run(*args))
    return launches


@pytest.mark.parametrize("is_fresh", [False, True], ids=["one output", "a new output each time"])
def test_a_timing_loop_is_run_twice_and_keeps_its_results_and_counts(module, runs, is_fresh):
    module.write("factor", 2)
    with kitlib.sanitize() as run:
        source = cuda.to_device(np.arange(32, dtype=np.int32))
        for number in range(10):
            if is_fresh or not number:
                out = cuda.device_array(32, np.int32)
            module["scale"][1, 32](out, source, 32)
        assert out.copy_to_host().tolist() == [2 * value % 7 for value in range(32)]
    assert len(runs) == 2
    assert kitlib.status(run) == "clean"
    assert run.case.accesses.query("space == 'global'").groupby("launch_id")["occurrences"].sum().tolist() == [64] * 10
    assert kitlib.trace(run, launch=9, element=("out", 3)).steps["value"].iloc[-1] == 6
    assert is_fresh or kitlib.history(run, "out", 3)["launch_id"].tolist() == list(range(10))


def test_a_repeat_keeps_its_findings_and_its_place_among_streams(module, runs):
    with kitlib.sanitize() as run:
        out, source = (cuda.to_device(np.zeros(32, np.int32)) for _ in range(2))
        first, second = cuda.stream(), cuda.stream()
        for stream in [first] * 5 + [second]:
            module["scale"][1, 33, stream](out, source, 33)
    findings = run.case.findings
    assert findings.query("kind == 'invalid_access'").groupby("launch_id").size().tolist() == [2] * 6
    assert set(findings.query("kind == 'race'")["launch_id"]) == {5}
    assert len(runs) == 2


def test_memory_behind_a_pointer_counts(module, runs):
    with kitlib.sanitize():
        out, value = (cuda.to_device(np.zeros(1, np.int32)) for _ in range(2))
        pointer = cuda.to_device(np.uint64([value.device_ctypes_pointer.value]))
        for _ in range(3):
            module["follow"][1, 1](out, pointer)
        value.copy_to_device(np.int32([5]))
        module["follow"][1, 1](out, pointer)
        assert out.copy_to_host().tolist() == [5]


def test_a_kernel_that_stores_an_address_or_prints_is_run_each_time(module, runs, capsys):
    with kitlib.sanitize():
        for _ in range(4):
            out = cuda.device_array(1, np.uint64)
            module["locate"][1, 1](out)
            module["greet"][1, 1](None)
            assert out.copy_to_host().item() == out.device_ctypes_pointer.value
    assert capsys.readouterr().out == "hello\n" * 4


STEPS = st.one_of(
    st.tuples(st.just("scale"), st.integers(0, 2), st.integers(0, 2), st.sampled_from([16, 32, 33])),
    st.tuples(st.sampled_from(["fill", "allocate", "factor"]), st.integers(0, 2)),
)


def outcome(module, steps, worthwhile_seconds):
    module.write("factor", 1)
    with pytest.MonkeyPatch.context() as patch, kitlib.sanitize() as run:
        patch.setattr(repeats, "WORTHWHILE_SECONDS", worthwhile_seconds)
        arrays = [cuda.to_device(np.arange(32, dtype=np.int32)) for _ in range(3)]
        everything = list(arrays)
        for action, first, *rest in steps * 5:
            if action == "scale":
                module["scale"][1, 33](arrays[first], arrays[rest[0]], rest[1])
            elif action == "fill":
                arrays[first].copy_to_device(np.full(32, 3, np.int32))
            elif action == "allocate":
                arrays[first] = cuda.device_array(32, np.int32)
                everything.append(arrays[first])
            else:
                module.write("factor", first)
        return [array.copy_to_host().tolist() for array in everything], run.case


@settings(max_examples=25)
@given(st.lists(STEPS, min_size=2, max_size=5))
def test_any_loop_gives_the_same_memory_and_frames_as_if_every_launch_ran(module, steps):
    (memory, case), (true_memory, true_case) = (outcome(module, steps, seconds) for seconds in (0, np.inf))
    assert memory == true_memory
    for frame in ("findings", "accesses", "launches"):
        pd.testing.assert_frame_equal(case.frames[frame], true_case.frames[frame])


PROGRAM = r"""
#include <cstdio>
__device__ int bias;
__global__ void add(int* out, const int* in, const int* pinned) { *out = *in + *pinned + bias; }
__global__ void bump(int* in) { ++*in; }
__global__ void set(int* in, int value) { *in = value; }
int main() {
    int *out, *in, *pinned, seven = 7;
    cudaMalloc(&out, 4), cudaMalloc(&in, 4), cudaMallocHost(&pinned, 4), cudaMemset(in, 0, 4), *pinned = 0;
    cudaStream_t stream; cudaStreamCreate(&stream);
    auto launch = [&] { add<<<1, 1, 0, stream>>>(out, in, pinned); };
    auto loop = [&] { for (int i = 0; i < 6; ++i) launch(), cudaDeviceSynchronize(); };
    auto show = [&] { launch(); int sum; cudaMemcpy(&sum, out, 4, cudaMemcpyDeviceToHost); printf("%d ", sum); };
    loop(), cudaMemcpy(in, &seven, 4, cudaMemcpyHostToDevice), show();
    loop(), cudaMemset(out, 0, 4), show();
    loop(), bump<<<1, 1>>>(in), show();
    loop(), *pinned = 10, show();
    loop(), cudaMemcpyToSymbol(bias, &seven, 4), show();
    loop(), cudaMemset(in, 0, 4), bump<<<1, 2048>>>(in), show();  // which is refused
    for (int i = 0; i < 8; ++i) set<<<1, 1>>>(in, i % 2);
    loop(), set<<<1, 1>>>(in, 0), show();  // a repeat too
    cudaGraph_t graph; cudaGraphExec_t ready;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    for (int i = 0; i < 6; ++i) launch();
    cudaMemsetAsync(in, 1, 1, stream), launch();
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&ready, graph), cudaGraphLaunch(ready, stream);
    cudaMemcpy(&seven, out, 4, cudaMemcpyDeviceToHost), printf("%d", seven);
}"""


def test_a_programs_loop_is_spared_the_comparison_only_while_nothing_can_have_written(
    runs, monkeypatch, tmp_path, capfd
):
    spared = []
    equals = repeats._Bytes.equals
    monkeypatch.setattr(repeats._Bytes, "equals", lambda *args: spared.append(args[2:] == (True,)) or equals(*args))
    (tmp_path / "loops.cu").write_text(PROGRAM)
    kitlib.run_file(tmp_path / "loops.cu")
    assert capfd.readouterr().out == "7 7 8 18 25 17 17 18"
    assert any(spared)
