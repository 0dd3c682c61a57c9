"""Unwritten memory that the host can touch, flags between host and kernel, and the compiler's warnings."""

import numpy as np
import pytest
from numba import cuda
from scenarios import causes, found, marked, rules, run

import kitlib

FILE = "host_memory.cu"


@pytest.mark.parametrize(("scenario", "wanted"), causes(FILE).items())
def test_a_fault_is_found_and_its_twin_is_clean(scenario, wanted):
    case = run(FILE, scenario)
    assert found(case) == marked(FILE, scenario)
    assert rules(case) == wanted
    assert kitlib.status(fixed := run(FILE, scenario, "fixed")) == "clean", fixed


def test_sizes_that_fit_two_readings_give_both():
    (cause,) = kitlib.diagnose(run(FILE, "bytes_or_guard")).itertuples()
    assert cause.confidence == "medium"
    assert "256 elements" in cause.advice
    assert "hold 64, guard" in cause.advice


def test_a_kernel_that_waits_for_the_host_is_not_checked_and_does_not_race():
    case = run(FILE, "_kernel_waits_for_host", timeout=100)
    assert kitlib.status(case) == "not checked"
    assert case.findings["reason"].tolist() == ["unsupported"]


@cuda.jit
def count(total):
    cuda.atomic.add(total, 0, 1)


@pytest.mark.parametrize("allocate", ["managed_array", "mapped_array"])
@pytest.mark.parametrize(("zeroes", "status"), [(False, "findings"), (True, "clean")])
def test_numbas_arrays_are_unwritten_until_the_host_writes_them(allocate, zeroes, status):
    with kitlib.sanitize() as block:
        total = getattr(cuda, allocate)(1, np.int32)
        total[: int(zeroes)] = 0
        count[1, 32](total)
    assert kitlib.status(block) == status


def test_host_code_that_assigns_to_a_constant_is_warned_of_also_from_the_cache(tmp_path):
    (tmp_path / "main.cu").write_text("""__constant__ int weight[1];
    __global__ void scale(int* a) { *a = weight[0]; }
    int main() { int* a; cudaMalloc(&a, 4);
        weight[0] = 2;
        scale<<<1, 1>>>(a); cudaFree(a); }""")
    for _ in range(2):
        case = kitlib.run_file(tmp_path / "main.cu")
        assert case.findings[["severity", "subject", "line"]].values.tolist() == [["warning", "weight", 4]]
        assert rules(case) == ["wrong_side_pointer"]


@pytest.mark.parametrize(("name", "causes"), [("unset", ["read_before_write"]), ("zeroed", [])])
def test_a_variable_used_before_it_is_set_is_warned_of_in_its_own_kernel(name, causes):
    source = """__global__ void unset(int* a) { int sum;
        a[0] = sum + 1; }
    __global__ void zeroed(int* a) { a[0] = 1; }"""
    case = kitlib.run(kitlib.Kernel.from_cuda(source, name), 1, 1, np.zeros(1, np.int32), record=True)
    assert rules(case) == causes
    assert not causes or rules(kitlib.replay(case)) == causes
