"""Traces of CUDA C++: a kernel, a module, a whole program, and bare PTX."""

import numpy as np
import pytest
from tracing import assigned, elements, loads, stop

import kitlib

SOURCE = """#include <cuda_fp16.h>
#include <mma.h>
struct Span { int low, high; };
struct Pair { Span span; float weights[2]; };
__device__ int total;
__device__ __noinline__ int length(Span span) { int size = span.high - span.low; return size; }
__device__ __forceinline__ float half_of(float x) { float result = x / 2; return result; }
__device__ int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
__global__ void parity(const int* data, int* out) {
    Span span{data[0], data[1] + (int)threadIdx.x};
    int evens = 0, odds = 0;
    for (int v = span.low; v < span.high; v++) {
        if (v % 2 == 0) evens += v;
        else odds += v;
    }
    out[threadIdx.x] = evens - odds;
}
__global__ void calls(const int* data, float* out, int n) {
    Pair pair;
    pair.span = {data[0], data[1]};
    pair.weights[n] = half_of(data[2]);
    n = length(pair.span) + factorial(data[3]);
    bool is_long = n > 3;
    const int* next = data + 4;
    { int n = 100; out[1] = n; }
    out[0] = is_long ? n + pair.weights[1] : *next;
}
__global__ void warp_sum(const float4* in, float* out) {
    float sum = in[threadIdx.x].y;
    for (int by = 4; by; by /= 2) sum += __shfl_down_sync(~0u, sum, by, 8);
    if (threadIdx.x % 8 == 0) out[threadIdx.x / 8] = sum;
}
__global__ void bins(const int* in) { if (threadIdx.x % 8 == 3) atomicAdd(&total, in[blockIdx.x]); }
__global__ void tickets(int* next, const int* in, int* out) {
    int slot = atomicAdd(next, 1);
    out[slot] = in[slot] + blockIdx.x;
}
__global__ void product(const half* a, const half* b, float* c) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0);
    load_matrix_sync(left, a, 16);
    load_matrix_sync(right, b, 16);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c, sum, 16, mem_row_major);
}
__global__ void checks(const int* labels) {
    int label = labels[threadIdx.x];
    assert(label < 10);
}
"""


@pytest.fixture(scope="module")
def module():
    return kitlib.Module.from_cuda(f"#include <cassert>\n{SOURCE}")


def ints(*numbers):
    return np.array(numbers, np.int32)


def test_variables_in_registers_and_a_struct():
    source = SOURCE[SOURCE.index("struct Span") : SOURCE.index("__global__ void calls")]
    trace = kitlib.trace(kitlib.run(kitlib.Kernel.from_cuda(source), 1, 4, ints(2, 5), ints(0, 0, 0, 0)), thread=2)
    assert assigned(trace, "evens") == [0, 2, 6, 12] and assigned(trace, "odds") == [0, 3, 8]
    assert assigned(trace, "v") == [2, 3, 4, 5, 6, 7]
    assert trace.variables()["span"] == {"low": 2, "high": 7} and not trace.notes


def test_calls_nested_types_pointers_and_scopes(module):
    trace = kitlib.trace(kitlib.run(module["calls"], 1, 1, ints(2, 5, 7, 4, 9), np.zeros(2, np.float32), 1))
    variables = trace.variables()
    assert variables["pair"] == {"span": {"low": 2, "high": 5}, "weights": [None, 3.5]}
    assert (variables["n"], variables["is_long"], repr(variables["next"])) == (27, True, "&data[4]")
    assert "size" not in variables and assigned(trace, "result") == [3.5]
    inside = trace.variables(trace.steps.query("name == 'size'")["step"].iloc[0])
    assert inside["size"] == 3 and inside["span"] == {"low": 2, "high": 5}
    assert stop(trace).value == 30.5 and elements(trace.why(), "data") == {0, 1, 2, 3}


def test_through_shuffles_to_only_the_lanes_that_count(module):
    case = kitlib.run(module["warp_sum"], 1, 32, np.arange(128, dtype=np.float32), np.zeros(4, np.float32))
    trace = kitlib.trace(case, element=("out", 2))
    assert loads(trace.why()) == {("in", lane, 4 * lane + 1) for lane in range(16, 24)}


def test_the_history_of_a_variable_that_atomics_add_to(module):
    module.write("total", 5)
    case = kitlib.run(module["bins"], 2, 16, ints(10, 100))
    events = kitlib.history(case, "total", 0)
    assert events["event"].tolist() == ["atomic"] * 4 and events["value"].tolist() == [15, 25, 125, 225]
    assert list(zip(events["block_x"], events["thread_x"], strict=True)) == [(0, 3), (0, 11), (1, 3), (1, 11)]
    trace = kitlib.trace(case, element=("total", 0))
    assert stop(trace).value == 225 and trace.step == events["step"].iloc[-1]
    assert trace.why().query("event == 'atomic'")["value"].tolist() == [15, 25, 125]
    assert loads(trace.why()) == {("in", 0, 10), ("in", 1, 100)}


def test_a_block_that_depends_on_the_others_is_run_with_them(module):
    case = kitlib.run(module["tickets"], 3, 2, ints(0), ints(*range(0, 60, 10)), ints(*[0] * 6))
    trace = kitlib.trace(case, element=("out", 5))
    assert trace.variables()["slot"] == 5 and stop(trace).value == 52


def test_through_a_product_of_matrices_to_one_row_and_one_column(module):
    a, b = (np.arange(256).reshape(16, 16).astype(np.float16) / scale for scale in (64, 32))
    trace = kitlib.trace(
        kitlib.run(module["product"], 1, 32, a, b, np.zeros(256, np.float32)), element=("c", 16 * 3 + 9)
    )
    why = trace.why()
    assert stop(trace).value == pytest.approx(a[3].astype(float) @ b[:, 9].astype(float))
    assert elements(why, "a") == set(range(48, 64)) and elements(why, "b") == set(range(9, 256, 16))


def test_a_failed_assertion_comes_from_its_condition(module):
    case = kitlib.run(module["checks"], 1, 4, ints(1, 2, 30, 4))
    trace = kitlib.trace(case)
    assert trace.thread == (2, 0, 0) and stop(trace).event == "fault" and loads(trace.why()) == {("labels", 2, 30)}
    assert "labels[2] = 30, label = 30" in repr(case)


def test_ptx_with_lines_but_no_names():
    source = """__global__ void k(const float* x, float* y) {
        float a = x[threadIdx.x] * 3;
        float b = sqrtf(a);
        y[threadIdx.x] = b;
    }"""
    kernel = kitlib.Kernel.from_ptx(kitlib.Kernel.from_cuda(source).ptx)
    trace = kitlib.trace(kitlib.run(kernel, 1, 2, np.float32([1, 12]), np.zeros(2, np.float32)), element=("param_1", 1))
    why = trace.why().query("event != 'argument' and value in (36, 6, 12)")
    assert trace.variables() == {} and why[["line", "value"]].to_numpy().tolist() == [[2, 12], [2, 36], [3, 6]]


PROGRAM = """__global__ void scale(float* x, float by) { int i = threadIdx.x; x[i] = by * i; }
__global__ void pick(const float* x, const int* ids, float* out) {
    int id = ids[threadIdx.x];
    out[threadIdx.x] = x[id];
}
int main() {
    float *x, *out; int *ids, host[4] = {3, 1, 64, 0};
    cudaMalloc(&x, 32); cudaMalloc(&out, 16); cudaMalloc(&ids, 16);
    cudaMemcpy(ids, host, 16, cudaMemcpyHostToDevice);
    scale<<<1, 8>>>(x, 0.5f);
    pick<<<1, 4>>>(x, ids, out);
    cudaDeviceSynchronize();
}"""


def test_a_whole_program_after_it_has_ended(tmp_path):
    (tmp_path / "pick.cu").write_text(PROGRAM)
    case = kitlib.run_file(tmp_path / "pick.cu")
    assert kitlib.diagnose(case)["rule"].tolist() == ["bad_index_in_data"]
    assert kitlib.trace(case).variables()["id"] == 64
    why = kitlib.trace(case, element=("out", 0)).why()
    assert why.query("launch_id == 0 and name in ('by', 'i')")["value"].tolist() == [0.5, 3]


def test_a_functions_variables_end_when_it_returns():
    kernel = kitlib.Kernel.from_cuda("""struct Point { float x, y; };
    __device__ float length(Point p) { return sqrtf(p.x * p.x + p.y * p.y); }
    __global__ void k(const Point* points, float* total) {
        float own = length(points[threadIdx.x]);
        atomicAdd(total, __shfl_xor_sync(3, own, 1));
    }""")
    trace = kitlib.trace(kitlib.run(kernel, 1, 2, np.float32([3, 4, 5, 12]), np.zeros(1, np.float32)))
    assert assigned(trace, "p")[-1] == {"x": 3, "y": 4} and set(trace.steps.query("name == 'p'")["line"]) == {2}
    assert stop(trace).value == 13 and elements(trace.why(), "points") == {2, 3}
