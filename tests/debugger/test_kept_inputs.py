"""A run keeps what each launch started from, within a budget."""

import gc
import math
import pickle
import weakref
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda
from numba.cuda.cudadrv import driver
from tracing import loads, stop

import kitlib
from kitlib.running.cuda.device import default_device
from kitlib.running.cuda.memory.arrays import DeviceArray
from kitlib.running.cuda.memory.buffers import Kind
from kitlib.running.debugger import api
from kitlib.running.engine import page_store, repeats
from kitlib.running.replay import inputs, recorder, snapshots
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


def test_a_write_that_crosses_from_one_page_of_a_buffer_to_the_next_is_undone_in_both():
    """The host may register memory that starts anywhere, so an aligned address need not be an aligned offset."""
    clear = kitlib.Kernel.from_cuda("__global__ void clear(int* data, int i) { __stwb((int4*)(data + i), int4{}); }")
    numbers = np.arange(1, 3000, dtype=np.int32)
    device = default_device()
    buffer = device.memory.map(numbers.copy().view(np.uint8), Kind.PINNED, address=0x7F00_0000_0004)
    array = DeviceArray(device, buffer, numbers.shape, numbers.dtype, "C")
    case = kitlib.run(clear, 1, 1, array, 1023)
    assert np.flatnonzero(array.copy_to_host() == 0).tolist() == [1023, 1024, 1025, 1026]
    device.memory.forget(buffer)
    with restored(case.inputs[0].recording()) as again:
        np.testing.assert_array_equal(again.buffers[0].data.view(np.int32), numbers)


LENGTH = 20_000
KERNELS = ["read", "write_some", "write_all", "write_both"]
ACTIONS = [*KERNELS, "upload", "fill", "copy", "replace", "new_block"]


@pytest.fixture(scope="module")
def pair():
    return kitlib.Module.from_cuda("""#define EACH(n) for (int i = threadIdx.x; i < n; i += blockDim.x)
    __global__ void read(int* a, int* b) { EACH(20000) if (a[i] + b[i] == -1) __trap(); }
    __global__ void write_some(int* a, int* b) { EACH(20000) if (a[i] + b[i] != -1 && i % 7000 == 5) a[i] += 3; }
    __global__ void write_all(int* a, int* b) { EACH(20000) a[i] = b[i] % 1000; }
    __global__ void write_both(int* a, int* b) { EACH(20000) b[i] = ++a[i] + 1; }""")


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.booleans()), min_size=2, max_size=9), st.booleans())
def test_nothing_that_follows_a_launch_changes_its_inputs(pair, actions, repeats_all):
    with pytest.MonkeyPatch.context() as patch, ExitStack() as block:
        patch.setattr(repeats, "WORTHWHILE_SECONDS", 0 if repeats_all else math.inf)
        runs = {block.enter_context(kitlib.sanitize()): (starts := [])}
        arrays = [cuda.to_device(np.arange(LENGTH, dtype=np.int32) * factor) for factor in (1, 2)]
        for number, (action, swaps) in enumerate(actions):
            arrays = arrays[::-1] if swaps else arrays
            if action == "upload":
                arrays[0][5:].copy_to_device(np.full(LENGTH - 5, number, np.int32))
            elif action == "fill":
                driver.device_memset(arrays[0], number, 400)
            elif action == "copy":
                arrays[0].copy_to_device(arrays[1])
            elif action == "replace":
                arrays[0] = cuda.to_device(np.full(LENGTH, number, np.int32))
            elif action == "new_block":
                block.close()
                runs[block.enter_context(kitlib.sanitize())] = starts = []
            for _ in range((3 if repeats_all else 1) if action in KERNELS else 0):
                starts.append({name: array.copy_to_host().tobytes() for name, array in zip("ab", arrays, strict=True)})
                pair[action][1, 32](*arrays)
    for run, starts in runs.items():
        assert [inputs_of(run.case, number) for number in range(len(starts))] == starts


def inputs_of(case, launch):
    with restored(case.inputs[launch].recording()) as again:
        return {name: buffer.data.tobytes() for buffer, name in again.launch.buffers.items()}


def test_an_input_is_not_copied_until_it_changes(pair):
    with kitlib.sanitize() as run:
        a, b = (kitlib.zeros(LENGTH, np.int32) for _ in range(2))
        pair["read"][1, 32](a, b)
        pair["write_some"][1, 32](a, b)
    first, second = run.case.inputs.values()
    assert b.buffer.pending_copy() is first.shared[1] is second.shared[1]
    assert a.buffer.pending_copy() is second.shared[0] is not first.shared[0]


def test_an_input_that_is_lent_to_pytorch_stays_as_it_was(pair):
    torch = pytest.importorskip("torch")
    with kitlib.sanitize() as run:
        a, b = (cuda.to_device(np.full(LENGTH, 1, np.int32)) for _ in range(2))
        pair["read"][1, 32](a, b)
        tensor = torch.as_tensor(a, device="cuda")
        tensor += 1
        pair["read"][1, 32](a, b)
        tensor += 1
    assert [inputs_of(run.case, launch)["a"][0] for launch in (0, 1)] == [1, 2]


@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_launch_that_overwrites_too_much_takes_only_clean_inputs_with_it(pair, is_faulty, monkeypatch):
    touch = kitlib.Kernel.from_cuda("__global__ void k(int* a, int n) { if (a[threadIdx.x] + a[n] == 7) a[0] = 1; }")
    with kitlib.sanitize() as run:
        a, b = (cuda.to_device(np.full(LENGTH, 1, np.int32)) for _ in range(2))
        touch[1, 1](a, LENGTH if is_faulty else 0)
        monkeypatch.setattr(page_store, "_spare", SimpleNamespace(store=page_store.PageStore(pages=2)))
        pair["write_both"][1, 32](a, b)
    assert api.traceable_launches(run.case) == ([0] if is_faulty else [])
    if is_faulty:
        assert inputs_of(run.case, 0)["a"][0] == 1
    else:
        with pytest.raises(kitlib.KitlibError, match="a later launch wrote more than that"):
            kitlib.trace(run.case, launch=0)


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
    copies = [max(kept.shared, key=len) for kept in run.case.inputs.values()]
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


def test_inputs_that_are_too_many_together_are_refused_before_any_is_copied(monkeypatch):
    kernel = kitlib.Kernel.from_cuda("__global__ void copy(const int* source, int* target) { *target = *source; }")
    monkeypatch.setattr(recorder, "MAX_LAUNCH_BYTES", 3 * MIB)
    monkeypatch.delattr(snapshots._Chosen, "copied")
    source, target = np.ones((2, 2 * MIB // 4), np.int32)
    assert kitlib.status(kitlib.run(kernel, 1, 1, source.copy(), target.copy(), record=True)) == "clean"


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


def test_a_traces_log_lasts_as_long_as_the_trace_and_needs_no_collector(add_one):
    def trace():
        return kitlib.trace(kitlib.run(add_one, 1, 8, np.arange(8, dtype=np.int32), 0, 1), thread=5)

    gc.disable()
    try:
        first = trace()
        log = weakref.ref(first._story.rerun.own.thread(5).log)
        trace()
        assert loads(first.why()) == {("data", 5, 5)}
        del first
        assert log() is None
    finally:
        gc.enable()
