"""A pytest run to gate on: its summary, its time limit and the cases that it keeps."""

import pytest

pytestmark = pytest.mark.slow

KERNELS = '''
import kitlib, numpy as np, pytest

module = kitlib.Module.from_cuda("""
__global__ void fill(int* out) { int value = threadIdx.x * 2; out[threadIdx.x] = value; }
__global__ void known(int* out) { out[threadIdx.x] = 1; }
__global__ void split() {
    if (threadIdx.x < 32) asm volatile("bar.sync 0; // one");
    else asm volatile("bar.sync 0; // other");
}
__global__ void spin(volatile int* out, int at) { out[at] = 1; for (long i = 0; i < 1l << 50; i++) out[0] = i; }
""")
'''
TESTS = """
def test_clean():
    module["fill"][1, 8](np.zeros(8, np.int32))

def test_idle():
    pass

def test_skipped():
    pytest.skip()

def test_accepted():
    module["known"][1, 9](np.zeros(8, np.int32))

@pytest.mark.parametrize("name", ["a/b", "a:b"])
def test_overrun(name):
    module["fill"][1, 9](np.zeros(8, np.int32))

def test_warning():
    module["split"][1, 64]()

def test_wrong_value():
    out = np.zeros(8, np.int32)
    module["fill"][1, 8](out)
    assert out[3] == 3
"""
# In a process of its own, since pytester unloads the modules that a test imports.
OPENING = """
import glob, kitlib
overrun, _, warning, wrong = map(kitlib.load, sorted(glob.glob("cases/new/*.kitcase")))
assert kitlib.trace(overrun).thread == (8, 0, 0)
assert kitlib.problems(warning)["severity"].tolist() == ["warning"]
assert kitlib.trace(wrong, element=("out", 3)).variables()["value"] == 6
"""


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_the_summary_says_what_was_checked_and_each_failure_leaves_a_case(pytester, workers):
    pytester.makepyfile(test_all=KERNELS + TESTS)
    pytester.makepyprojecttoml('[[tool.kitlib.suppress]]\nkernel = "known"\nreason = "It has padding"')
    result = pytester.runpytest_subprocess("--kitlib", "--kitlib-save", "cases/new", *workers)
    result.assert_outcomes(passed=3, skipped=1, failed=4)
    summary = """Checked 6 launches of 3 kernels:
  4 × fill
  1 × known
  1 × split
1 test launched nothing:
  test_all.py::test_idle
Suppressed 1 finding:
  1 × It has padding
Autotuning: every configuration was checked (--kitlib-autotune all)"""
    assert summary in result.stdout.str()
    assert pytester.runpython_c(OPENING).ret == 0


def test_under_xdist_a_fault_at_import_fails_the_run(pytester):
    pytester.makepyfile(KERNELS + 'module["fill"][1, 9](np.zeros(8, np.int32))\ndef test_nothing(): pass')
    result = pytester.runpytest_subprocess("--kitlib", "-n", "2")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert result.stdout.str().count("kitlib: outside any test") == 1


def test_a_run_that_launches_nothing_fails(pytester):
    pytester.makepyfile("def test_nothing(): pass")
    result = pytester.runpytest_subprocess("--kitlib")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["Not checked: no kernel was launched."])


def test_a_test_that_runs_out_of_time_is_not_checked_and_keeps_its_findings(pytester):
    pytester.makepyfile(f"""{KERNELS}
module["fill"][1, 1](np.zeros(1, np.int32))

@pytest.mark.parametrize("at", [0, 1])
def test_long_kernel(at):
    module["spin"][1, 1](np.zeros(1, np.int32), at)

def test_swallowed():
    with pytest.raises(OSError):
        while True:
            module["fill"][1, 1](np.zeros(1, np.int32))

def test_later():
    module["fill"][1, 1](np.zeros(1, np.int32))
""")
    result = pytester.runpytest_subprocess("--kitlib", "--kitlib-timeout", "2")
    result.assert_outcomes(passed=1, failed=3)
    lines = ["*test_long_kernel?0*", "kitlib: Not checked*", "*test_long_kernel?1*", "*invalid access in spin*"]
    result.stdout.fnmatch_lines([*lines, "3 tests ran out of time, so not checked:"])
    assert pytester.runpytest_subprocess("--kitlib", "--kitlib-timeout", "0").ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.slow
def test_a_test_may_expect_tritons_error_for_a_cpu_tensor(pytester):
    pytest.importorskip("triton")
    pytester.makepyfile("""
        import pytest, torch, triton, triton.language as tl

        @triton.jit
        def clear(out):
            tl.store(out, 0.0)

        def test_expected():
            clear[(1,)](torch.ones(1, device="cuda"))
            with pytest.raises(ValueError, match="cpu tensor"):
                clear[(1,)](torch.ones(1))

        def test_unexpected():
            clear[(1,)](torch.ones(1))
    """)
    result = pytester.runpytest_subprocess("--kitlib")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*out is a CPU tensor"])
