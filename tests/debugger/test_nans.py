"""The note on a new NaN, and `first_nan`."""

import math

import numpy as np
import pytest
from numba import cuda
from tracing import line_of, loads, stop

import kitlib

SOFTMAX = """__global__ void k(const float* x, float* out) {
    int t = threadIdx.x;
    float harmless = fmaxf(sqrtf(x[t] - 500), 0);
    float e = expf(x[t]);
    float scaled = e * 0.5f + harmless;
    out[t] = scaled / (e + 1);
}"""


@pytest.fixture(scope="module")
def softmax():
    return kitlib.Kernel.from_cuda(SOFTMAX)


def with_value(kernel, value, fill=0.0, **options):
    x = np.ones(32, np.float32)
    x[9] = value
    return kitlib.run(kernel, 1, 32, x, np.full(32, fill, np.float32), **options)


def notes(case):
    return case.findings.query("reason == 'made_nan'")[["line", "thread_x"]].to_numpy().tolist()


@pytest.mark.parametrize("form", ["source", "ptx", "file"])
def test_the_first_nan_and_the_overflow_behind_it(softmax, form, tmp_path):
    case = with_value(kitlib.Kernel.from_ptx(softmax.ptx) if form == "ptx" else softmax, 100, np.nan, record=True)
    if form == "file":
        case = kitlib.load(kitlib.save(case, tmp_path / "a.kitcase"))
    assert kitlib.status(case) == "clean" and notes(case) == [[6, 9]]
    trace = kitlib.first_nan(case)
    assert trace.thread == (9, 0, 0) and stop(trace)[["line", "value"]].tolist() == [4, math.inf]
    assert [each[1:] for each in loads(trace.why())] == [(9, 100)]


@pytest.mark.parametrize(
    ("formula", "tells_of_infinity"),
    [("logf(-x[t])", False), ("log(-(double)x[t])", False), ("log1pf(-x[t])", False), ("expf(x[t]) * 0", True)],
)
def test_an_infinity_inside_a_library_is_not_blamed(formula, tells_of_infinity):
    source = f"__global__ void k(const float* x, float* out) {{ int t = threadIdx.x; out[t] = {formula}; }}"
    (message,) = with_value(kitlib.Kernel.from_cuda(source), 100).findings["message"]
    assert ("infinity" in message) == tells_of_infinity


def test_a_nan_that_reaches_no_memory_is_nothing(softmax):
    case = with_value(softmax, 1, fill=np.nan)
    assert case.findings.empty and kitlib.first_nan(case) is None


def test_a_nan_from_the_host_is_no_note_and_is_traced_to_its_load(softmax):
    case = with_value(softmax, np.nan)
    assert case.findings.empty and stop(kitlib.first_nan(case))[["event", "name", "element"]].tolist() == [
        "load",
        "x",
        9,
    ]


@pytest.mark.parametrize(
    "expression", ["powf(x, 0.5f)", "fmodf(1, x + 2)", "logf(x)", 'x < 0 ? nanf("") : x', "acos((double)x)"]
)
def test_each_way_to_make_one_is_found_on_its_line(expression):
    source = f"""__global__ void k(float* a) {{
        float x = a[threadIdx.x];
        float y = {expression};
        a[threadIdx.x] = 2 * y + 1;
    }}"""
    case = kitlib.run(kitlib.Kernel.from_cuda(source), 1, 2, np.float32([0.5, -2]))
    assert [thread for _, thread in notes(case)] == [1] and stop(kitlib.first_nan(case)).line == 3


def test_integers_with_the_bits_of_a_nan_are_nothing():
    kernel = kitlib.Kernel.from_cuda("__global__ void k(const float* x, int* best) { best[0] = x[0] > 1 ? 0 : -1; }")
    for each in (kernel, kitlib.Kernel.from_ptx(kernel.ptx)):
        assert kitlib.run(each, 1, 1, np.zeros(1, np.float32), np.zeros(1, np.int32)).findings.empty


@cuda.jit
def logs(p, out):
    i = cuda.grid(1)
    out[i] = math.log(p[i])


@cuda.jit
def weighted(y, logged, loss):
    i = cuda.grid(1)
    cuda.atomic.add(loss, 0, -y[i] * logged[i])


def test_the_infinity_may_come_from_an_earlier_launch():
    p = np.full(64, 0.5)
    p[40] = 0
    with kitlib.sanitize() as run:
        logged = cuda.device_array(64)
        logs[2, 32](p, logged)
        weighted[2, 32](np.zeros(64), logged, np.zeros(1))
    assert notes(run.case) == [[line_of(weighted, "atomic"), 8]]
    trace = kitlib.first_nan(run.case)
    assert (trace.launch_id, trace.block, trace.thread) == (0, (1, 0, 0), (8, 0, 0))
    assert stop(trace).line == line_of(logs, "math.log")


@pytest.mark.parametrize(
    ("type_name", "dtype", "last_number"),
    [
        ("__half", np.uint16, 0x7C00),
        ("__nv_bfloat16", np.uint16, 0x7F80),
        ("__nv_fp8_e5m2", np.uint8, 0x7C),
        ("__nv_fp8_e4m3", np.uint8, 0x7E),  # it has no infinity
        ("float", np.uint32, 0x7F80_0000),
        ("double", np.uint64, 0x7FF0 << 48),
    ],
)
@pytest.mark.parametrize("length", [4, 40_000])
def test_a_nan_of_either_sign_is_seen_and_an_infinity_is_not(type_name, dtype, last_number, length):
    copy = kitlib.Kernel.from_cuda(f"""#include <cuda_fp16.h>
    #include <cuda_bf16.h>
    #include <cuda_fp8.h>
    __global__ void copy({type_name}* in, {type_name}* out) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        out[i] = in[i];
    }}""")
    sign = 1 << 8 * dtype().itemsize - 1
    for bits in (last_number, sign + last_number, last_number + 1, sign + last_number + 1):
        numbers = np.resize(np.array([1, sign + 1], dtype), length)
        numbers[-3] = bits
        case = kitlib.run(copy, length // 4, 4, numbers, np.zeros_like(numbers))
        is_nan = bits % sign > last_number
        found = kitlib.first_nan(case)
        assert case.inputs[0].may_store_nan == is_nan
        assert (found and (found.block[0], found.thread[0])) == ((length // 4 - 1, 1) if is_nan else None)
