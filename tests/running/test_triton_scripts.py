"""Whole Triton scripts, unedited. The planted bugs' lines, marked BUG, and their causes are model-labelled."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import kitlib

pytest.importorskip("torch", reason="needs PyTorch: install kitlib[triton]")
pytest.importorskip("triton", reason="needs Triton: install kitlib[triton]")

SCRIPTS = Path(__file__).with_name("triton_scripts")
PRINTED = json.loads((SCRIPTS / "printed_on_an_h100.json").read_text())
SLOW = {"dot_precisions.py", "flash_attention.py", "layer_norm.py", "matmul_fp16_autotune.py", "block_ptr_views.py"}
# Each script's one cause, and words of its first finding and of its advice.
BUGS = {
    "bias_grad_no_atomic.py": ("needs_atomic", "Race on db_ptr[0]", "tl.atomic_add"),
    "embedding_pad_index.py": ("bad_index_in_data", "Program 8 loads table[-1, ", "as padding is"),
    "gate_expanded_view.py": ("view_taken_as_dense", "shape (6, 128) and strides (0, 1)", ".contiguous()"),
    "kv_append_past_cache.py": ("bad_index_in_data", "Program 3 stores to k_cache[8, 0, 0]", "fills block_table"),
    "label_device_assert.py": ("index_out_of_range", "`label out of range` failed, in program 0", "classes"),
    "matmul_k_tail.py": ("missing_bounds_guard", "loads b_ptr[80, 0], outside its shape (80, 64)", "other="),
    "outer_sum_one_axis_mask.py": ("missing_bounds_guard", "Program (1, 0) stores to out[41, 0]", "every axis"),
    "residual_load_no_mask.py": ("missing_bounds_guard", "res_ptr[3000], outside its shape (3000,)", "mask="),
    "row_header_int32_overflow.py": ("index_overflow_32bit", "stores to arena[-", ".to(tl.int64)"),
    "row_max_wrong_stride.py": ("missing_bounds_guard", "Program 40 loads x_ptr[48, 0]", "strides"),
    "sum_squares_into_empty.py": ("read_before_write", "updates out[0], which nothing has written", "torch.zeros"),
}


def checked(name):
    with kitlib.sanitize() as run:
        runpy.run_path(str(SCRIPTS / name), run_name="__main__")
    return run.case


def test_every_script_has_an_expectation():
    assert {path.name for path in SCRIPTS.glob("*.py")} == PRINTED.keys() | BUGS.keys()


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in PRINTED])
def test_a_correct_script_is_clean_and_prints_what_a_gpu_did(name, capsys):
    case = checked(name)
    assert capsys.readouterr().out == PRINTED[name]
    assert kitlib.status(case) == "clean"
    assert set(case.findings["reason"]) <= {"ran_on_host", "removed_feature"}


@pytest.mark.parametrize("name", BUGS)
def test_a_faulty_script_has_its_planted_problems_and_no_other(name):
    lines = enumerate((SCRIPTS / name).read_text().splitlines(), 1)
    planted = {(mark[1], number) for number, line in lines if (mark := re.search(r"# BUG (\w+)", line))}
    rule, message, advice = BUGS[name]
    case = checked(name)
    problems = kitlib.problems(case).query("severity != 'info'")
    assert set(zip(problems["kind"], problems["line"], strict=True)) == planted
    assert set(problems["file"]) == {str(SCRIPTS / name)}
    assert message in problems["message"].iloc[0]
    (cause,) = kitlib.diagnose(case).itertuples()
    assert cause.rule == rule
    assert advice in cause.advice
    assert not re.search(r"thread|__sync|\bblock \(", repr(case))


def test_a_copy_of_a_script_has_its_own_file_in_findings(tmp_path):
    checked("residual_load_no_mask.py")
    copy = tmp_path / "copy.py"
    copy.write_text((SCRIPTS / "residual_load_no_mask.py").read_text())
    assert set(checked(copy).findings.query("severity == 'error'")["file"]) == {str(copy)}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "code"), [("masked_axpy.py", 0), ("residual_load_no_mask.py", 1)])
def test_the_command_runs_a_script(name, code):
    done = subprocess.run([Path(sys.executable).with_name("kitlib"), "run", SCRIPTS / name], capture_output=True)
    assert done.returncode == code
    assert b"ran on the CPU" in done.stdout


@pytest.mark.slow
def test_pytest_fails_only_the_test_whose_kernel_faults(pytester):
    body = f"runpy.run_path(r'{SCRIPTS}/' + name)"
    cases = '@pytest.mark.parametrize("name", ["masked_axpy.py", "residual_load_no_mask.py"])'
    needs = 'pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")'
    pytester.makepyfile(f"import pytest, runpy, torch\n{needs}\n{cases}\ndef test_script(name):\n    {body}")
    result = pytester.runpytest_subprocess("--kitlib")
    result.assert_outcomes(passed=1, failed=1)
    assert "res_ptr[3000]" in result.stdout.str()


IMPORTS = """
import sys
import kitlib
with kitlib.sanitize():
    kitlib.Kernel.from_ptx(".version 8.0 .target sm_80 .visible .entry idle() { ret; }")[1, 1]()
assert not {"torch", "triton", "numba.cuda"} & sys.modules.keys()
hooks = list(sys.meta_path)
with kitlib.sanitize():
    import torch, triton
    assert torch.ones(1, device="cuda").is_cuda
    assert triton.runtime.driver.active.get_current_target().backend == "cuda"
assert not {"numba.cuda", "torch._dynamo"} & sys.modules.keys()
assert sys.meta_path == hooks
assert triton.runtime.driver._active is None
assert not torch._C._len_torch_function_stack() and not torch._C._len_torch_dispatch_stack()
"""


@pytest.mark.slow
def test_a_package_is_imported_only_by_code_that_uses_it():
    subprocess.run([sys.executable, "-c", IMPORTS], check=True)
