"""Counts, results and memory: each test runs with the CPU engine as the GPU, and again on a real one."""

import numpy as np
import pandas as pd
import pytest
from numba import cuda, float32

import kitlib

pytestmark = pytest.mark.usefixtures("any_gpu")

SPACES = """__constant__ int weights[4] = {1, 2, 3, 4};
__device__ int total;
__device__ __noinline__ int fetch(const int* anywhere, int i) { return anywhere[i]; }
__global__ void k(const int4* in, int* out) {
    __shared__ int tile[32];
    extern __shared__ int spare[];
    int own[8], t = threadIdx.x + 8 * threadIdx.y, block = blockIdx.x + 2 * blockIdx.y;
    int4 v = in[block * 32 + t];
    for (int j = 0; j < 8; j++) own[j] = v.x * j + v.w;
    tile[t] = own[v.y & 7] + weights[t & 3];
    spare[t] = v.z;
    __syncthreads();
    if (t % 3 == 0) atomicAdd(&total, 1);
    out[block * 32 + t] = fetch(tile, 31 - t) + fetch((const int*)in, t) + spare[t ^ 1];
}"""
BY_HAND = """.version 7.0
.target sm_75
.address_size 64
.visible .entry k(.param .u64 out) { .reg .b64 %a<3>; .reg .b32 %t; .reg .pred %odd;
  ld.param.u64 %a0, [out]; mov.u32 %t, %tid.x; mul.wide.u32 %a1, %t, 4;  // st.global.u32 [%a0], 0;
  add.u64 %a2, %a0, %a1; setp.gt.u32 %odd, %t, 4;
  @%odd st.global.u32 [%a2], %t; @!%odd
     red.global.add.u32 [%a2+0],
        7;
  ret; }"""


def counts(case):
    return case.accesses.sort_values(list(case.accesses.columns), ignore_index=True)


def on_both(kernel, grid, block, *args, **options):
    results = {backend: [arg.copy() for arg in args] for backend in ("cpu", "gpu")}
    cpu, gpu = (kitlib.run(kernel, grid, block, *results[name], backend=name, **options) for name in results)
    assert len(cpu.accesses)
    pd.testing.assert_frame_equal(counts(gpu), counts(cpu))
    np.testing.assert_equal(results["gpu"], results["cpu"])
    return gpu


def test_counts_in_every_space_equal_the_cpu_engines():
    arrays = np.arange(6 * 32 * 4, dtype=np.int32), np.zeros(6 * 32, np.int32)
    case = on_both(kitlib.Kernel.from_cuda(SPACES), (2, 3), (8, 4), *arrays, shared=128)
    assert set(case.accesses["space"]) == {"global", "shared", "local", "constant"}
    assert case.findings.empty
    assert case.sources["complete"].all()
    assert case.devices["total_bytes"].item() > 0


def test_ptx_in_any_layout_is_counted_by_its_own_lines():
    case = on_both(kitlib.Kernel.from_ptx(BY_HAND), 1, 8, np.ones(8, np.int32))
    assert dict(zip(case.accesses["access"], case.accesses["occurrences"], strict=True)) == {"write": 3, "atomic": 5}


def test_a_numba_kernel_with_a_grid_barrier():
    @cuda.jit
    def rotate(a, staged):
        tile = cuda.shared.array(64, float32)
        i = cuda.grid(1)
        tile[cuda.threadIdx.x] = a[i]
        cuda.syncthreads()
        staged[i] = tile[63 - cuda.threadIdx.x]
        cuda.cg.this_grid().sync()
        a[i] = staged[(i + 1) % a.size]

    assert on_both(rotate, 3, 64, np.arange(192, dtype=np.float32), np.zeros(192, np.float32)).findings.empty


def test_every_faulting_thread_is_counted_under_its_own_buffer():
    source = "__global__ void k(char* near, char* far) {\n near[0] = 1;\n far[(long)blockIdx.x << 28] = 1; }"
    case = on_both(kitlib.Kernel.from_cuda(source), 20, 1, np.zeros(8, np.int8), np.zeros(8, np.int8))
    assert case.accesses["faults"].sum() == 19
    assert set(zip(case.findings["kind"], case.findings["line"], case.findings["alloc_name"], strict=True)) == {
        ("invalid_access", 3, "far")
    }


def test_a_read_just_before_a_shared_array_is_found():
    """memcheck misses it: the driver keeps the first KiB of shared memory for itself."""
    source = """__global__ void k(int* out) {
        __shared__ int tile[32];
        tile[threadIdx.x] = 1;
        __syncthreads();
        out[threadIdx.x] = tile[(int)threadIdx.x - 1];
    }"""
    findings = on_both(kitlib.Kernel.from_cuda(source), 1, 32, np.zeros(32, np.int32)).findings
    assert findings[["kind", "line", "alloc_name", "offset"]].values.tolist() == [["invalid_access", 5, "tile", -4]]


def test_a_variable_that_only_another_points_to_is_counted():
    source = """__device__ int table[4] = {5, 6, 7, 8};
    __device__ int* pointer = table;
    __global__ void k(int* out) { out[threadIdx.x] = pointer[threadIdx.x]; }"""
    assert "table" in set(on_both(kitlib.Kernel.from_cuda(source), 1, 4, np.zeros(4, np.int32)).accesses["buffer"])


def test_scattered_writes_to_a_huge_buffer_come_back():
    source = "__global__ void k(char* big, int* out) { out[threadIdx.x] = big[(long)threadIdx.x << 27]; }"
    fill = kitlib.Kernel.from_cuda("__global__ void k(char* big) { big[(long)threadIdx.x << 27] = threadIdx.x + 1; }")
    big, out = kitlib.empty(1 << 30, np.int8), np.zeros(8, np.int32)
    kitlib.run(fill, 1, 8, big, backend="gpu")
    for backend in ("gpu", "cpu"):
        out[:] = 0
        assert kitlib.run(kitlib.Kernel.from_cuda(source), 1, 8, big, out, backend=backend).findings.empty
        assert out.tolist() == list(range(1, 9))


@pytest.mark.parametrize(("covered", "kinds"), [(3000, []), (2999, ["uninitialized_read"])])
def test_a_copy_to_the_host_knows_what_the_gpu_wrote(covered, kinds):
    @cuda.jit
    def fill(out, start, stop):
        if start <= cuda.grid(1) < stop:
            out[cuda.grid(1)] = 7

    with kitlib.sanitize(backend="gpu") as run:
        out = cuda.device_array(3000, np.int16)
        fill[3, 1024](out, 0, 2101)
        fill[3, 1024](out, 2101, covered)
        assert (out.copy_to_host()[:covered] == 7).all()
    assert run.case.findings["kind"].tolist() == kinds


def test_variables_and_stored_pointers_last_between_launches():
    source = """__device__ int calls = 10;
    __global__ void k(int** table, int* target) { if (target) *table = target + 1; else **table = ++calls; }"""
    kernel, table, target = kitlib.Kernel.from_cuda(source), kitlib.empty(1, np.uint64), kitlib.empty(2, np.int32)
    for argument in (target, None, None):
        assert kitlib.run(kernel, 1, 1, table, argument, backend="gpu").findings.empty
    assert target.copy_to_host()[1] == 12


def test_an_exception_in_a_debug_kernel_is_reported_once():
    @cuda.jit(debug=True, opt=False)
    def positive(a):
        if a[cuda.grid(1)] < 0:
            raise ValueError("negative")

    cases = [kitlib.run(positive, 1, 2, np.array([1, second]), backend="gpu") for second in (-1, 1)]
    assert [case.findings["message"].tolist() for case in cases] == [["ValueError: negative"], []]


def test_counting_with_no_tool_is_never_called_clean():
    kernel = kitlib.Kernel.from_cuda("__global__ void k(int* out) { out[blockIdx.x] = 1; }")
    case = kitlib.run(kernel, 4, 1, np.zeros(4, np.int32), backend="gpu", tools=[])
    assert len(case.accesses) == 4
    assert kitlib.analysis.status(case) == "not checked"


def test_an_array_compiled_into_a_kernel_is_refused():
    with kitlib.sanitize(backend="gpu"):
        table = cuda.to_device(np.arange(4))

        @cuda.jit
        def look_up(out):
            out[cuda.grid(1)] = table[cuda.grid(1)]

        with pytest.raises(kitlib.NotCheckedError, match="as an argument"):
            look_up[1, 4](np.zeros(4))


def test_an_array_larger_than_the_staging_area_goes_there_and_back():
    kernel = kitlib.Kernel.from_cuda("__global__ void k(int* a) { a[blockIdx.x * 1024] += a[blockIdx.x * 1024 + 1]; }")
    values = np.arange(5 << 20, dtype=np.int32)
    on_both(kernel, len(values) // 1024, 1, values)


def test_a_modules_variables_pass_between_the_backends():
    source = "__constant__ int step; __device__ int total; __global__ void k() { total += step; }"
    kernel = kitlib.Kernel.from_cuda(source)
    for step, backend in ((1, "gpu"), (20, "cpu"), (0, "gpu"), (300, "gpu")):
        kernel.module.write("step", step)
        assert kitlib.run(kernel, 1, 1, backend=backend).findings.empty
    assert kernel.module.read("total", np.int32).tolist() == [321]


def test_a_launch_recorded_on_a_gpu_replays_on_the_engine():
    kernel = kitlib.Kernel.from_cuda("__global__ void k(int* at, int* out) { out[at[threadIdx.x]] = 1; }")
    case = kitlib.run(kernel, 1, 3, np.int32([0, 70, 1]), np.zeros(4, np.int32), backend="gpu", record=True)
    assert kitlib.replay(case).findings[["thread_x", "offset"]].values.tolist() == [[1, 280]]


def test_launches_on_a_gpu_are_traced_on_the_engine():
    @cuda.jit
    def halve(a, out):
        i = cuda.grid(1)
        half = a[i] / 2
        out[i] = half

    gather = kitlib.Kernel.from_cuda("""__global__ void gather(const float* table, const int* ids, float* picked) {
        int id = ids[threadIdx.x];
        picked[threadIdx.x] = table[id] / table[id];
    }""")
    with kitlib.sanitize("gpu", tools=["memcheck"]) as run:
        halves = cuda.device_array(4, np.float32)
        halve[1, 4](np.float32([0, 2, 4, 6]), halves)
        gather[1, 2](halves, np.int32([3, 0]), np.zeros(2, np.float32))
    case = run.case
    assert kitlib.trace(case, launch=0, thread=2).variables()["half"] == 2
    loads = kitlib.trace(case, element=("picked", 0)).why().query("event == 'load'")
    assert {("a", 3, 6), ("ids", 0, 3)} <= set(loads[["name", "element", "value"]].itertuples(index=False))
    assert kitlib.history(case, "out", 3)["event"].tolist() == ["store", "load"]
    assert kitlib.first_nan(case).thread == (1, 0, 0)
    faulty = kitlib.run(gather, 1, 2, np.ones(4, np.float32), np.int32([0, 70]), np.zeros(2, np.float32), backend="gpu")
    assert kitlib.trace(faulty).variables()["id"] == 70


def test_the_kept_inputs_are_those_from_before_the_results_came_back():
    scale = kitlib.Kernel.from_cuda("""__device__ int factor = 3;
    __global__ void scale(int* data) {
        int before = data[0];
        data[0] = before * factor++;
    }""")
    data = np.int32([5])
    with kitlib.sanitize("gpu", tools=["memcheck"]) as run:
        for _ in range(3):
            scale[1, 1](data)
    assert data.tolist() == [5 * 3 * 4 * 5]
    stores = [kitlib.trace(run.case, launch=each).steps.query("event == 'store'") for each in range(3)]
    assert [each.set_index("name")["value"].to_dict() for each in stores] == [
        {"data": 15, "factor": 4},
        {"data": 60, "factor": 5},
        {"data": 300, "factor": 6},
    ]
