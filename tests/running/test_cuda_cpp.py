"""CUDA C++ through NVRTC."""

import numpy as np
import pytest

import kitlib


def test_the_compilers_error_is_shown_with_its_line():
    with pytest.raises(kitlib.CompileError, match=r'kernel.cu\(2\): error: identifier "y" is undefined'):
        kitlib.Kernel.from_cuda("__global__ void k(int* x) {\n*x = y; }")


def test_a_pasted_programs_headers_pass_and_its_host_code_is_pointed_out():
    source = "#include <cuda.h>\n#include <iostream>\n#include <cstdint>\n__global__ void k(uint8_t* p) {}\n"
    assert kitlib.Kernel.from_cuda(source).name == "k"
    with pytest.raises(kitlib.CompileError, match="Leave out main"):
        kitlib.Kernel.from_cuda(source + "int main() {}")


def test_a_named_gpu_limits_a_blocks_registers():
    source = """__global__ void k(double* p, int n) {
        double a[60];
        for (int i = 0; i < 60; i++) a[i] = p[i];
        while (n--) for (int i = 0; i < 60; i++) a[i] = a[i] * a[(i + 7) % 60] + 1;
        if (threadIdx.x == 0) for (int i = 0; i < 60; i++) p[64 + i] = a[i];
    }"""
    kernel = kitlib.Kernel.from_cuda(source)
    fits, too_big = (kitlib.run(kernel, 1, block, np.ones(128), 2, device="Tesla T4") for block in (256, 1024))
    assert fits.findings.empty
    assert fits.launches["registers"][0] >= 120
    assert too_big.findings["error_name"].tolist() == ["cudaErrorLaunchOutOfResources"]


def test_one_of_several_kernels_must_be_named():
    source = "__global__ void a() {}\ntemplate <class T> __global__ void b(T* out, T by) { *out *= by; }\n"
    with pytest.raises(kitlib.CompileError, match="Name one"):
        kitlib.Kernel.from_cuda(source + "__global__ void c() {}")
    kitlib.run(kitlib.Kernel.from_cuda(source, "b<double>"), 1, 1, out := np.float64([3]), 0.5)
    assert out[0] == 1.5


def test_calls_recursion_and_function_pointers():
    source = """
    __device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    __device__ __noinline__ int square(int n) { return n * n; }
    __device__ int (*table[])(int) = {fibonacci, square};
    __global__ void k(int* out) { out[threadIdx.x] = table[threadIdx.x](10); }"""
    assert kitlib.run(kitlib.Kernel.from_cuda(source), 1, 2, out := np.zeros(2, np.int32)).findings.empty
    assert out.tolist() == [55, 100]


def test_division_of_128_bits():
    source = "__global__ void k(long long* n) { *n = ((unsigned __int128)*n << 100) / ((unsigned __int128)7 << 90); }"
    kitlib.run(kitlib.Kernel.from_cuda(source), 1, 1, n := np.int64([3]))
    assert n[0] == 3 * 1024 // 7


def test_a_fault_inside_a_header_is_placed_on_the_users_line():
    source = """#include <cuda_fp16.h>
    __global__ void k(__half* sums) {
        atomicAdd(sums + threadIdx.x, __float2half(1.5f));
    }"""
    case = kitlib.run(kitlib.Kernel.from_cuda(source), 1, 3, sums := np.ones(2, np.float16))
    assert case.findings[["file", "line", "alloc_name"]].to_numpy().tolist() == [["kernel.cu", 3, "sums"]]
    assert sums.tolist() == [2.5, 2.5]


def test_structs_by_value_and_printf(capsys):
    source = r"""#include <stdio.h>
    struct Point { char tag; double x; };
    __global__ void k(Point p, long long n) { printf("%c %6.2f %lld %s %d%%\n", p.tag, p.x, n, "text", -1); }"""
    point = np.array((b"p", 2.5), np.dtype([("tag", "S1"), ("x", "f8")], align=True))[()]
    kitlib.run(kitlib.Kernel.from_cuda(source), 1, 1, point, -(2**40))
    assert capsys.readouterr().out == f"p   2.50 {-(2**40)} text -1%\n"


@pytest.mark.parametrize(("width", "padded"), [(4, "   7"), (-3, "7  "), (0, "7"), (2**31 - 1, "7".rjust(999))])
def test_printf_takes_a_width_from_its_arguments(capsys, width, padded):
    kernel = kitlib.Kernel.from_cuda('__global__ void k(int width) { printf("[%*d] %.1f", width, 7, 2.5); }')
    kitlib.run(kernel, 1, 1, width)
    assert capsys.readouterr().out == f"[{padded}] 2.5"


def test_a_finding_is_never_shown_with_another_sources_line():
    bad = kitlib.Kernel.from_cuda("__global__ void bad(int* p) { p[9] = 1; }")
    good = kitlib.Kernel.from_cuda("__global__ void good(int* p) { p[0] = 2; }")
    with kitlib.sanitize() as run:
        first, second = (kitlib.run(kernel, 1, 1, np.zeros(1, np.int32)) for kernel in (bad, good))
    assert "p[9] = 1" in repr(first)
    assert "p[0] = 2" in second.listings["text"].item()
    assert "invalid access in bad" in repr(run.case) and "p[0] = 2" not in repr(run.case)
    assert "p[9] = 1" in repr(run.case)
    assert run.case.accesses["file"].tolist() == ["kernel.cu", "kernel-2.cu"]
    assert "p[0] = 2" not in repr(run.case + second)


def test_empty_memory_is_unwritten_until_a_kernel_writes_it():
    bump = kitlib.Kernel.from_cuda("__global__ void k(int* p, int keep) { *p = keep ? *p + 1 : 7; }")
    memory = kitlib.empty(5 << 28, np.int32)
    assert kitlib.run(bump, 1, 1, memory, 1).findings["kind"].tolist() == ["uninitialized_read"]
    assert kitlib.run(bump, 1, 1, memory, 1).findings.empty


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((np.zeros(1),), r"k\(p, n\) takes 2 arguments, not 1"), ((None, 0.5), "parameter n"), ((None, 2**40), "4-byte")],
)
def test_arguments_must_fit_the_parameters(arguments, message):
    with pytest.raises(kitlib.KitlibError, match=message):
        kitlib.run(kitlib.Kernel.from_cuda("__global__ void k(int* p, int n) {}"), 1, 1, *arguments)


@pytest.mark.parametrize(("count", "causes"), [(12_288, []), (12_289, ["launch_exceeds_limit"])])
def test_static_shared_memory_ends_at_48_kib(count, causes):
    source = f"__global__ void k(int* p) {{ __shared__ int s[{count}]; s[*p] = 1; *p = s[p[1]]; }}"
    case = kitlib.run(kitlib.Kernel.from_cuda(source), 1, 1, np.zeros(2, np.int32))
    assert kitlib.diagnose(case)["rule"].tolist() == causes


def test_a_cooperative_grid_must_fit_the_named_gpu():
    source = "#include <cooperative_groups.h>\n__global__ void k() { cooperative_groups::this_grid().sync(); }"
    kernel = kitlib.Kernel.from_cuda(source)
    for blocks, errors in [(160, []), (161, ["cudaErrorCooperativeLaunchTooLarge"])]:
        assert kitlib.run(kernel, blocks, 256, device="Tesla T4").findings["error_name"].tolist() == errors


@pytest.mark.parametrize(("address", "words"), [("8", "null pointer"), ("0x7abcdef0", "in no buffer")])
def test_only_an_address_near_zero_is_called_null(address, words):
    case = kitlib.run(kitlib.Kernel.from_cuda(f"__global__ void k() {{ *(int*){address} = 1; }}"), 1, 1)
    assert words in case.findings["message"][0]


@pytest.mark.parametrize(("threads", "kinds"), [(64, []), (32, ["uninitialized_read"])])
def test_a_copy_of_kitlibs_own_array_is_checked_as_numbas_is(threads, kinds):
    fill = kitlib.Kernel.from_cuda("__global__ void fill(int* out) { out[threadIdx.x] = 7; }")
    with kitlib.sanitize() as run:
        out = kitlib.empty((2, 32), np.int32)
        fill[1, threads](out)
        assert out.copy_to_host().sum() == 7 * threads
    assert run.case.findings["kind"].tolist() == kinds
