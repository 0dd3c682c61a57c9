"""Faults other than races, and kernels that would never end."""

import subprocess
import sys

import numpy as np
import pytest
from cuda_source import alarms, run

import kitlib


@pytest.mark.parametrize(
    ("body", "above", "space", "name", "offset"),
    [
        ("out[1024] = 1;", "", "global", "out", 4096),
        ("out[-1] = 1;", "", "global", "out", -4),
        ("out[1LL << 33] = 1;", "", "global", "out", 1 << 35),
        ("__shared__ int s[4], next[4]; next[t] = 1; s[t + 4] = 2; *out = next[t] + s[t + 4];", "", "shared", "s", 16),
        ("extern __shared__ int s[]; s[t + 8] = 1;", "", "shared", "s", 32),
        ("int a[4] = {t}; a[*out] = 2; *out = a[out[1] + 4];", "", "local", "a local array", 16),
        ("*out = table[t + 3];", "__constant__ int table[3] = {1, 2, 3};", "constant", "table", 12),
        ("counts[t + 2] = 1;", "__device__ int counts[2];", "global", "counts", 8),
    ],
)
def test_bounds_in_every_space(body, above, space, name, offset):
    case, _ = run(body, 1, 1, above=above, shared=32)
    found = case.findings.loc[0, ["kind", "space", "alloc_name", "offset", "line"]]
    assert found.tolist() == ["invalid_access", space, name, offset, 2]


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("*(int*)((char*)out + 2 + 4 * t) = 1;", "misaligned_access", "offset 2 of out"),
        ("__shared__ int s[64]; if (t) s[t] = 1; __syncthreads(); out[t] = s[t];", "uninitialized_read", "of s"),
        ("int* p = (int*)malloc(8); free(p); p[0] = 1;", "invalid_access", "which was freed"),
        ("void* p = malloc(8); out[t] = (size_t)p; free(p); free(p);", "invalid_free", "freed before"),
        ("int a[8]; for (int i = 0; i < 7; i++) a[i] = t; out[t] = a[out[t] + 7];", "uninitialized_read", "local"),
        ("int mine = 0; atomicAdd(out[500] ? out : &mine, 1); out[t] = mine;", "invalid_access", "local variable"),
        ('asm volatile("bar.sync 1, %0;" :: "r"(48 + *out));', "barrier", "multiple of 32 threads, not 48"),
        ('asm volatile("bar.sync %0, 64;" :: "r"(17 + *out));', "barrier", "no barrier 17"),
        ('asm volatile("bar.arrive 1, %0;" :: "r"(t < 32 ? 64 : 96));', "barrier", "another count"),
        ("assert(t < 60);", "device_assert", "`t < 60`"),
        ("if (t == 9) __trap();", "hardware_exception", "trap"),
        ("((void (*)())(size_t)(out[t] + 77))();", "hardware_exception", "no such code"),
        ("out[t] = __shfl_sync(0xffff, t, 0);", "barrier", "not in its own mask"),
        ("if (t % 32) __syncwarp(); else __syncthreads();", "barrier", "Deadlock"),
        ('if (t % 2) asm volatile("bar.sync 1;"); else asm volatile("bar.sync 2;");', "barrier", "Deadlock"),
    ],
)
def test_a_fault_is_named(body, kind, words):
    case, _ = run(body)
    assert alarms(case) == {kind}
    assert words in case.findings["message"][0]


def test_a_barrier_that_the_instruction_set_forbids_has_its_reason():
    case, _ = run('asm volatile("bar.sync %0, 64;" :: "r"(17 + *out));')
    assert set(case.findings["reason"]) == {"invalid_barrier"}


@pytest.mark.parametrize("options", [[], ["-G"]])
@pytest.mark.parametrize(("filled", "wanted"), [("8", set()), ("8 - call", {"uninitialized_read"})])
def test_each_call_starts_with_its_local_arrays_unwritten(filled, wanted, options):
    above = f"""struct Tag {{}}; __device__ __noinline__ int pick(int call, int at, Tag) {{
        int a[8]; for (int i = 0; i < {filled}; i++) a[i] = i + at; return a[at]; }}"""
    body = "for (int call = 0; call < 2; call++) out[t] += pick(call, out[999] + 7, Tag());"
    assert alarms(run(body, above=above, options=options)[0]) == wanted


def test_the_device_heap_lasts_from_one_launch_to_the_next():
    module = kitlib.Module.from_ptx(
        kitlib.Kernel.from_cuda(
            """__device__ void* kept;
            extern "C" __global__ void take(int* got) { void* p = malloc(5 << 20); *got = p != 0; if (p) kept = p; }
            extern "C" __global__ void give() { free(kept); }""",
            "take",
        ).ptx
    )
    got = np.zeros((3, 1), np.int32)
    for attempt, then_frees in zip(got, (False, True, True), strict=True):
        kitlib.run(module["take"], 1, 1, attempt)
        assert not then_frees or kitlib.run(module["give"], 1, 1).findings.empty
    assert got.ravel().tolist() == [1, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "options", "wanted"),
    [
        ("if (b == 0) this_grid().sync(); out[128 * b + t] = 1;", [], {"barrier"}),
        ("out[128 * b + t] = 1; this_grid().sync(); out[512 + 128 * b + t] = out[255 - 128 * b - t];", ["-G"], set()),
        ("auto g = tiled_partition<64>(this_thread_block()); out[128 * b + t] = g.shfl(t, 40); g.sync();", [], set()),
    ],
)
def test_cooperative_groups(body, options, wanted):
    above = "#include <cooperative_groups.h>\nusing namespace cooperative_groups;"
    assert alarms(run(body, 2, 128, above=above, options=options)[0]) == wanted


@pytest.mark.parametrize("options", [[], ["-G"]])
def test_a_refusal_names_the_users_line(options):
    above = '#line 7 "/usr/include/odd.h"\n__device__ void odd() { asm volatile("tcgen05.wait::ld.sync.aligned;"); }'
    with pytest.raises(kitlib.NotCheckedError, match=r"kernel\.cu:21"):
        run("\nodd();", above=f'{above}\n#line 20 "kernel.cu"', options=options)


def test_threads_that_left_count_as_arrived():
    case, out = run("if (t >= 40) return; out[t] = __syncthreads_count(1);")
    assert (case.findings["severity"].tolist(), out[0]) == (["info"], 40)


@pytest.mark.parametrize(
    ("body", "severity"),
    [
        ("if (t < 16) __syncthreads();\nout[t] = 1;", "warning"),
        ("for (int i = 0; i <= t / 16; i++) { out[t] += i; __syncthreads(); }\nout[64 + t] = 1;", "warning"),
        ("if (t >= 16) { out[t] = 2; return; }\n__syncthreads();\nout[t] = 1;", "info"),
        ("// return values go in out\nif (t < 32) { out[64 + t] = 1;\n__syncthreads(); }\nout[t] = t;", "warning"),
        ("if (out[99]) return;\nif (t < 32) { out[64 + t] = 1;\n__syncthreads(); }\nout[t] = t;", "warning"),
        ("int v = 0; if (t < 40) {\n__syncthreads();\nv = out[99 + t]; }\nout[t] = v;", "warning"),
        ("if (t >= 40) { out[t] = 0; return; }\n__syncthreads();\nout[t] = out[99 + t];", "info"),
        ("for (int n = 32; n > out[99]; n /= 2) { out[t] += n; if (t >= n) return; __syncthreads(); }", "info"),
    ],
)
def test_to_go_round_a_barrier_is_worse_than_to_return_before_it(body, severity):
    assert set(run(body)[0].findings.query("kind == 'barrier'")["severity"]) == {severity}


def test_endless_recursion_overflows_the_threads_stack_and_not_the_hosts():
    above = "__device__ __noinline__ int down(volatile int* p) { return *p ? 0 : down(p) ^ down(p + 1); }"
    case, _ = run("out[1] = down(out);", 1, 1, above=above)
    assert "Stack overflow" in case.findings["message"][0]


def test_a_million_faulting_threads_give_few_rows_and_an_exact_total():
    case, _ = run("out[1024 + 1024 * b + t] = 1;", 1024, 1024)
    assert len(case.findings) < 5000
    assert case.findings["occurrences"].sum() == case.accesses["faults"].sum() == 1024 * 1024


def test_an_endless_kernel_stops_at_its_budget_and_is_not_called_clean():
    case, _ = run("while (*(volatile int*)out >= 0) out[1 + t]++;", max_steps=100_000)
    assert case.findings[["kind", "line"]].to_numpy().tolist() == [["tool_error", 2]]
    assert not case.sources["complete"][0]
    assert "max_steps" in repr(case)


def test_ctrl_c_stops_a_kernel_and_the_next_one_runs(ctrl_c_after):
    spin = kitlib.Kernel.from_cuda("__global__ void spin(volatile int* flag) { while (*flag == 0) clock(); }")
    assert kitlib.run(spin, 1, 32, np.int32([1])).findings.empty
    ctrl_c_after(0.3)
    with pytest.raises(KeyboardInterrupt):
        kitlib.run(spin, 1, 32, np.int32([0]), max_steps=2**34)
    assert kitlib.run(spin, 1, 32, np.int32([1])).findings.empty


def test_a_host_address_is_out_of_reach():
    secret = np.int32([7])
    poke = kitlib.Kernel.from_cuda("__global__ void poke(int* p) { *p = 0; }")
    assert alarms(kitlib.run(poke, 1, 1, secret.ctypes.data)) == {"invalid_access"}
    assert secret[0] == 7


def test_the_same_run_gives_the_same_frames():
    first, second = (run("out[t * 20] = out[t + 1];", 3)[0] for _ in range(2))
    assert alarms(first) == {"invalid_access", "race"}
    assert all(first.frames[name].equals(second.frames[name]) for name in ("findings", "hazards", "accesses"))


SPINS = """__global__ void spin(volatile int* flag) {
    flag[1 + threadIdx.x] = 0;
    if (threadIdx.x < 32)
        while (*flag == 0) clock();
    __syncthreads();
}"""


def test_ctrl_c_keeps_the_launch_s_findings_and_says_where_the_threads_were(ctrl_c_after):
    spin = kitlib.Kernel.from_cuda(SPINS)
    assert "invalid access" in repr(kitlib.run(spin, 1, 96, np.int32([1] * 96)))
    ctrl_c_after(0.5)
    with pytest.raises(KeyboardInterrupt) as stop, kitlib.sanitize(max_steps=2**40) as block:
        kitlib.run(spin, 1, 96, np.zeros(96, np.int32))
    fault, stopped = block.case.findings.query("severity == 'error'").itertuples()
    assert (fault.kind, fault.line, stopped.reason, stopped.line) == ("invalid_access", 2, "interrupted", 4)
    assert "32 threads running on line 4, 64 threads waiting on line 5" in stopped.message
    assert {entry.path.name for entry in stop.traceback} == {"test_faults.py"}


def test_ctrl_c_in_a_lone_launch_gives_its_verdict_with_the_exception(ctrl_c_after):
    spin = kitlib.Kernel.from_cuda(SPINS)
    kitlib.run(spin, 1, 1, np.int32([1, 1]))
    ctrl_c_after(0.5)
    with pytest.raises(KeyboardInterrupt) as stop:
        kitlib.run(spin, 1, 96, np.zeros(96, np.int32), max_steps=2**40)
    assert "invalid access" in stop.value.__notes__[0]


WILD_INDICES = [1 << 37, -(1 << 37), 1 << 38, -(1 << 38), 1 << 39, 3 << 38, 1 << 60]


def run_with_neighbours(statement, index):
    source = f"__global__ void k(int* before, int* a, int* after, long long i) {{ {statement} }}"
    arrays = [np.zeros(8, np.int32) for _ in range(3)]
    case = kitlib.run(kitlib.Kernel.from_cuda(source), 1, 1, *arrays, index)
    assert not any(map(np.any, arrays))
    return case


@pytest.mark.parametrize("index", WILD_INDICES)
def test_a_wild_index_is_measured_from_its_own_buffer(index):
    case = run_with_neighbours("a[i] = 1;", index)
    assert case.findings[["kind", "alloc_name", "offset"]].values.tolist() == [["invalid_access", "a", 4 * index]]
    assert case.accesses["buffer"].tolist() == ["a"]


@pytest.mark.parametrize("index", WILD_INDICES)
def test_a_wild_index_of_an_unknown_pointer_is_blamed_on_no_other_buffer(index):
    (name,) = run_with_neighbours("int* volatile p = a; p[i] = 1;", index).findings["alloc_name"].fillna("a")
    assert name == "a"


def test_a_32_bit_index_of_an_unknown_pointer_keeps_its_buffer():
    case = run_with_neighbours("int* volatile p = a; p[(unsigned)i] = 1;", -1)
    assert case.findings[["alloc_name", "offset"]].values.tolist() == [["a", 4 * (2**32 - 1)]]


def test_a_large_grid_with_calls_runs_in_6_gb_of_address_space():
    code = """if True:
        import kitlib, numpy
        source = "__noinline__ __device__ int f(int i) { return i; }"
        source += "__global__ void k(int* a) { a[blockIdx.x * 1024 + threadIdx.x] = f(1); }"
        print(kitlib.status(kitlib.run(kitlib.Kernel.from_cuda(source), 300, 1024, numpy.zeros(300 * 1024, "i4"))))"""
    words = ["sh", "-c", 'ulimit -v 6000000; exec "$0" -c "$1"', sys.executable, code]
    assert subprocess.run(words, stdout=subprocess.PIPE, text=True).stdout == "clean\n"


@pytest.mark.parametrize(
    ("index", "kinds"), [("t", set()), ("t + 1", {"invalid_access"}), ("0", {"uninitialized_read"})]
)
def test_memory_from_alloca_has_its_own_bounds(index, kinds):
    allocation = 'volatile int* p; asm("alloca.u64 %0, %1, 16; cvta.local.u64 %0, %0;" : "=l"(p) : "l"(4ll * t + 4));'
    case, out = run(f"{allocation} p[t] = t; out[t] = p[{index}];", 1, 8)
    assert alarms(case) == kinds
    assert kinds or out[:8].tolist() == list(range(8))
