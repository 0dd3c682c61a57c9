"""`suppress=` and `strict=`, and kitlib's own exemptions with the faults that they must not hide."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import kitlib
from kitlib import cli
from kitlib.running.findings.policies import policy_of

SOURCE = """__global__ void pick(int* winner, int n) {
    *winner = threadIdx.x;
    if (threadIdx.x == 0) winner[n] = 0; }
__global__ void agree(int* flag) { *flag = 1; }
__global__ void wait_for_ever(int* flag) { while (atomicAdd(flag, 2) != 1) {} }"""
SCRIPT = """import numpy, kitlib
def test_it():
    kernel = kitlib.Kernel.from_cuda("__global__ void agree(int* flag) { *flag = 1; }")
    kitlib.run(kernel, 1, 64, numpy.zeros(1, numpy.int32))
if __name__ == "__main__":
    test_it()"""
DATA = Path(__file__).parents[2] / "data"


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@cache
def kernel(name):
    return kitlib.Module.from_cuda(SOURCE)[name]


def pick(n=1, **options):
    """It has a race and, from n = 2 on, an overrun."""
    return kitlib.run(kernel("pick"), 1, 64, np.zeros(2, np.int32), n, **options)


def accepting(keys, name="accepted.toml"):
    Path(name).write_text(f'[[suppress]]\n{keys}\nreason = "Any will do"\n')
    return name


@pytest.mark.parametrize(
    "keys", ['kind = "race"', 'rule = "global_race"', 'kind = ["leak", "race"]\nkernel = "pi*"\nfile = "*.cu"']
)
def test_an_entry_accepts_its_finding_and_no_other(keys):
    case = pick(suppress=accepting(keys))
    assert kitlib.status(case) == "clean"
    assert case.findings["suppressed"].tolist() == ["Any will do"]
    assert "1 suppressed problem" in repr(case)
    assert kitlib.diagnose(pick(2, suppress="accepted.toml"))["rule"].tolist() == ["missing_bounds_guard"]


@pytest.mark.parametrize("keys", ['kernel = "other"', 'file = "other.cu"', "library = true", 'code = "same_value"'])
def test_every_key_must_match(keys):
    assert kitlib.status(pick(suppress=accepting(f'kind = "race"\n{keys}'))) == "findings"


def test_the_entry_that_is_printed_accepts_its_problem_once_it_has_a_reason():
    case = pick(2)
    entry = kitlib.suppression_for(case, 1)
    Path("accepted.toml").write_text(entry)
    with pytest.raises(kitlib.KitlibError, match="reason is empty"):
        pick(suppress="accepted.toml")
    Path("accepted.toml").write_text(entry.replace('""', '"Known"'))
    left = kitlib.problems(pick(2, suppress="accepted.toml")).query("severity != 'info'")
    assert left["kind"].tolist() == [kitlib.problems(case)["kind"][0]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[suppress]]\nkind = "race"', "entry 1 .*`reason`"),
        ('[[suppress]]\nkind = "race"\nreason = "a"\n[[suppress]]\nkind = "rase"\nreason = "b"', "entry 2 .*'rase'"),
        ('[[suppress]]\nkernal = "k"\nreason = "a"', "kernal"),
        ('[[suppress]]\nrule = "no_such"\nreason = "a"', "no rule 'no_such'"),
        ('[[suppress]]\nreason = "a"', "every finding"),
        ('[[suppress]]\nkind = "tool_error"\nreason = "a"', "cannot be suppressed"),
        ('[suppress]\nkind = "race"', "two pairs of brackets"),
        ('kind = "race"', "no key 'kind'"),
        ("kind: race", "not TOML"),
    ],
)  # fmt: skip
def test_a_bad_entry_is_an_error_that_names_it(text, words):
    Path("bad.toml").write_text(text)
    with pytest.raises(kitlib.KitlibError, match=f"bad.toml.*{words}"):
        kitlib.sanitize(suppress="bad.toml")


def test_what_was_not_checked_is_never_suppressed():
    options = {"max_steps": 10**5, "suppress": accepting('kernel = "*"')}
    assert kitlib.status(kitlib.run(kernel("wait_for_ever"), 1, 1, np.zeros(1, np.int32), **options)) == "not checked"


def test_strict_makes_notes_fail_unless_they_are_suppressed():
    def status(**options):
        return kitlib.status(kitlib.run(kernel("agree"), 1, 64, np.zeros(1, np.int32), **options))

    assert (status(), status(strict=True)) == ("clean", "findings")
    assert status(strict=True, suppress=accepting('code = "same_value"')) == "clean"
    with kitlib.sanitize(strict=True) as block:
        assert status() == status(device="Tesla T4") == "findings"
    assert kitlib.status(block) == "findings"


@pytest.mark.parametrize(
    "table", ['suppress = "ci.toml"', '[[tool.kitlib.suppress]]\nkind = "race"\nreason = "Any will do"']
)
def test_a_project_gives_its_own(table, monkeypatch):
    accepting('kind = "race"', "ci.toml")
    Path("pyproject.toml").write_text(f"[tool.kitlib]\n{table}\n")
    Path("tests").mkdir()
    monkeypatch.chdir("tests")
    assert kitlib.status(pick()) == "clean"


def test_a_replay_takes_them_too(capsys):
    kitlib.save(pick(record=True), "sent.kitcase")
    assert cli.main(["replay", "--print-suppressions", "sent.kitcase"]) == 1
    assert '[[suppress]]\nkind = "race"\nkernel = "pick"' in capsys.readouterr().out
    assert cli.main(["replay", "--suppress", accepting('kind = "race"'), "sent.kitcase"]) == 0


def test_they_hold_for_what_compute_sanitizer_reports():
    case = policy_of(accepting('rule = "size_wrapped_32bit"')).applied_to(kitlib.load(DATA / "memcheck_wrapped.log"))
    assert kitlib.problems(case)["suppressed"].tolist() == ["Any will do"]


@pytest.mark.slow
def test_they_reach_a_scripts_process_and_pytest():
    Path("test_script.py").write_text(SCRIPT)
    assert kitlib.status(kitlib.run_file("test_script.py", strict=True)) == "findings"
    command = [sys.executable, "-m", "pytest", "--kitlib", "--kitlib-strict"]
    assert subprocess.run(command, capture_output=True).returncode == 1
    accepted = ["--kitlib-suppress", accepting('code = "same_value"')]
    assert subprocess.run(command + accepted, capture_output=True).returncode == 0


HAND_OVER = """
# 1 "/usr/local/cuda/include/cub/agent.cuh"
namespace {0} {{ template <class F> __global__ void pass(int* data, F read) {{
    if (blockIdx.x == 0) {{ data[1] = 7; atomicExch(data, 1); }}
    else {{ while (!atomicAdd(data, 0)) {{}} data[2] = read(data); }} }}
struct Read {{ __device__ int operator()(int* data) {{ return data[1]; }} }}; }}
# 8 "mine.cu"
struct Mine {{ __device__ int operator()(int* data) {{ return data[1]; }} }};
template __global__ void {0}::pass(int*, {1});"""


@pytest.mark.parametrize(
    ("library", "functor", "status"),
    [("cub", "cub::Read", "clean"), ("cub", "Mine", "findings"), ("own", "own::Read", "findings")],
)
def test_cub_may_pass_flags_with_no_fence_but_not_to_the_users_code(library, functor, status):
    case = kitlib.run(kitlib.Kernel.from_cuda(HAND_OVER.format(library, functor)), 2, 1, np.zeros(3, np.int32), b"\0")
    assert case.findings["reason"].tolist() == ["missing_release"]
    assert kitlib.status(case) == status
