"""A run keeps what each launch started from, within a budget."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracing import stop

import kitlib
from kitlib.running.debugger import api
from kitlib.running.replay import inputs, recorder
from kitlib.running.replay.sandbox import restored
from kitlib.units import KIB, MIB


@pytest.fixture(scope="module")
def add_one():
    return kitlib.Kernel.from_cuda("""__global__ void add_one(int* data, long start, long stride) {
        data[start + (blockIdx.x * blockDim.x + threadIdx.x) * stride] += 1;
    }""")


@settings(max_examples=15)
@given(st.integers(1, 40_000), st.integers(0, 20_000), st.integers(1, 3000), st.booleans())
def test_the_inputs_are_the_memory_from_before_the_launch(add_one, length, start, stride, is_written):
    data = np.arange(length, dtype=np.int32) * (np.arange(length) % 5000 > 2000)
    with kitlib.sanitize() as run:
        array = data.astype(np.int32) if is_written else kitlib.empty(length, np.int32)
        add_one[1, 8](array, start % length, 1)
        before = array.copy() if is_written else array.copy_to_host()
        flags = None if is_written else array.buffer.written_flags(0, 4 * length)
        add_one[1, min(32, -(-length // stride))](array, 0, stride)
    with restored(run.case.inputs[1].recording()) as again:
        (buffer,) = again.buffers
        np.testing.assert_array_equal(buffer.data.view(np.int32), before)
        assert is_written or (buffer.written_flags(0, 4 * length) == flags).all()


def test_faulting_and_recent_launches_stay(add_one, monkeypatch):
    for module in (inputs, recorder):
        monkeypatch.setattr(module, "MAX_KEPT_BYTES", MIB)
    data = kitlib.zeros(64 * KIB, np.int32)
    with kitlib.sanitize() as run:
        add_one[1, 2](data, 64 * KIB - 1, 1)
        for _ in range(10):
            add_one[64, 1024](data, 0, 1)
    case = run.case
    assert api.traceable_launches(case) == [0, 9, 10] and stop(kitlib.trace(case)).event == "fault"
    assert stop(kitlib.trace(case, element=("data", 5))).value == 10
    with pytest.raises(kitlib.KitlibError, match=r"keeps up to 1 MiB.*Run it by itself"):
        kitlib.trace(case, launch=3)
    with pytest.warns(kitlib.KitlibWarning, match="Launch 8 wrote data, but its inputs were not kept"):
        kitlib.trace(case, element=("data", 5)).why()


def test_only_the_latest_clean_launches_of_a_long_loop_stay(add_one, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_CLEAN_LAUNCHES", 3)
    data = kitlib.zeros(4, np.int32)
    with kitlib.sanitize() as run:
        for start in [0, 4, 1, 2, 3, 0, 1]:
            add_one[1, 1](data, start, 1)
    assert api.traceable_launches(run.case) == [1, 4, 5, 6]
    assert run.case.accesses.query("access == 'write'")["min_offset"].tolist() == [0, 16, 4, 8, 12, 0, 4]


def test_of_a_huge_buffer_only_the_part_in_use_is_kept(add_one):
    data = kitlib.zeros(1 << 30, np.int32)
    with kitlib.sanitize() as run:
        for _ in range(2):
            add_one[1, 32](data, 1 << 29, 1)
    assert run.case.inputs[1].size < 64 * KIB
    assert kitlib.history(run.case, "data", (1 << 29) + 3)["value"].tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize("make", [kitlib.zeros, kitlib.empty])
def test_of_a_huge_buffer_that_is_nearly_empty_a_faulty_launch_keeps_the_pages_in_use(add_one, make):
    fill = kitlib.Kernel.from_cuda("__global__ void fill(int* data) { data[threadIdx.x << 20] = 5; }")
    data = make(80 << 20, np.int32)
    with kitlib.sanitize() as run:
        fill[1, 80](data)
        add_one[1, 81](data, 0, 1 << 20)
    assert run.case.inputs[1].size < MIB and stop(kitlib.trace(run.case)).event == "fault"
    assert kitlib.trace(run.case, thread=79).steps["value"].tolist()[-2:] == [5, 6]


def test_launches_share_the_copy_of_an_input_that_has_not_changed():
    kernel = kitlib.Kernel.from_cuda("__global__ void k(const int* in, int* out) { out[0] = in[0]; }")
    weights = np.ones(MIB // 4, np.int32)
    with kitlib.sanitize() as run:
        for number in range(3):
            weights[0] = number // 2
            kernel[1, 1](weights, np.zeros(1, np.int32))
    copies = [max(kept.arrays, key=len) for kept in run.case.inputs.values()]
    assert copies[0] is copies[1] is not copies[2]


def test_a_kernel_that_frees_is_kept_from_before():
    module = kitlib.Module.from_cuda("""__device__ int* kept;
    __global__ void make() { kept = new int(7); }
    __global__ void take(int* out) { out[0] = *kept; delete kept; }""")
    with kitlib.sanitize() as run:
        module["make"][1, 1]()
        module["take"][1, 1](np.zeros(1, np.int32))
    for _ in range(2):
        assert stop(kitlib.trace(run.case, element=("out", 0))).value == 7


def test_inputs_follow_their_launches_into_a_sum_but_not_into_a_pickle(add_one):
    first, second = (kitlib.run(add_one, 1, 1, np.int32([start]), 0, 1) for start in (10, 20))
    assert [stop(kitlib.trace(first + second, launch=launch)).value for launch in (0, 1)] == [11, 21]
    with pytest.raises(kitlib.KitlibError, match="record=True"):
        kitlib.trace(pickle.loads(pickle.dumps(first)))


SCRIPT = """
import numpy as np
from numba import cuda

@cuda.jit
def divide(a, by):
    quotient = a[0] / by
    a[0] = quotient

divide[1, 1](np.zeros(1), 0.0)
divide[1, 1](np.ones(1), 4.0)
"""


def test_a_script_hands_its_inputs_over_in_memory(tmp_path):
    (tmp_path / "divide.py").write_text(SCRIPT)
    case = kitlib.run_file(tmp_path / "divide.py")
    assert not case.recordings and np.isnan(kitlib.first_nan(case).variables()["quotient"])
    assert kitlib.trace(case, launch=1).variables()["quotient"] == 0.25
