"""The magics, in a shell of this process."""

import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import kitlib

SETUP = """\
%load_ext kitlib
import numpy as np
from numba import cuda

@cuda.jit
def fill(out):
    out[cuda.grid(1)] = 1
"""
FITS = "fill[1, 8](np.zeros(8))"
OVERRUNS = "fill[1, 9](np.zeros(8))"


@pytest.fixture(scope="module")
def shell():
    shell = InteractiveShell.instance(colors="nocolor")
    shell.run_cell(SETUP).raise_error()
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("error", [AssertionError, KeyboardInterrupt])
def test_a_cell_that_stops_shows_and_keeps_its_findings(shell, capsys, error):
    shell.run_cell(f"%%sanitize kept\n{FITS}")
    capsys.readouterr()
    result = shell.run_cell(f"%%sanitize kept\n{OVERRUNS}\nraise {error.__name__}")
    assert isinstance(result.error_in_exec, error)
    assert shell.user_ns["kept"].findings.kind.tolist() == ["invalid_access"]
    printed = capsys.readouterr().out
    assert "invalid access" in printed
    assert "magics.py" not in printed


@pytest.mark.parametrize("cell", [f"\n{FITS}\n1 / 0", "\nfill[1, 8](", f" --device nonesuch\n{FITS}"])
def test_a_cell_that_fails_without_findings_does_not_leave_the_last_clean(shell, cell):
    shell.run_cell(f"%%sanitize kept\n{FITS}")
    assert repr(shell.user_ns["kept"]).startswith("Clean")
    assert not shell.run_cell(f"%%sanitize kept{cell}").success
    assert repr(shell.user_ns["kept"]).startswith("Not checked")


def test_loading_the_extension_starts_the_engine_s_compile(shell, monkeypatch):
    started = []
    monkeypatch.setattr("kitlib.magics.library.prepare_in_background", lambda: started.append(True))
    shell.run_cell("%reload_ext kitlib").raise_error()
    assert started == [True]


def test_a_comment_on_the_line_may_hold_an_apostrophe(shell):
    shell.run_cell(f"%%sanitize noted  # the reporter's launch\n{OVERRUNS}").raise_error()
    assert len(shell.user_ns["noted"].findings) == 1


def test_an_unclosed_quote_is_a_usage_error(shell):
    assert isinstance(shell.run_cell(f"%%sanitize --device 'Tesla T4\n{FITS}").error_in_exec, UsageError)


@pytest.mark.parametrize("body", ["", "\n", "\n1 / 0"])
@pytest.mark.parametrize(("line", "option"), [("%%sanitize --help", "--max-steps"), ("%%cuda_kernel -h", "--as")])
def test_help_is_printed_and_nothing_runs(shell, capsys, line, option, body):
    shell.run_cell(line + body).raise_error()
    printed = capsys.readouterr().out
    assert printed.startswith(line.split()[0])
    assert option in printed


def test_a_compiled_kernel_says_how_to_launch_it(shell, capsys):
    shell.run_cell("%%cuda_kernel --as double\n__global__ void twice(double* p) { p[threadIdx.x] *= 2; }")
    printed = capsys.readouterr().out
    assert "twice(p)" in printed
    assert "kitlib.run(double, " in printed


def test_several_kernels_are_listed_by_readable_names(shell, capsys):
    kernels = "__global__ void fill(int* p) {}\nnamespace maths { __global__ void scale(float f) {} }"
    shell.run_cell(f"%%cuda_kernel\n{kernels}")
    printed = capsys.readouterr().out
    assert "fill" in printed
    assert "maths::scale" in printed
    assert "_Z" not in printed


def test_a_typo_in_a_kernel_shows_only_the_compiler_s_words(shell, capsys):
    result = shell.run_cell("%%cuda_kernel\n__global__ void k(int* p) {\n    p[0] = tpyo;\n}")
    printed = capsys.readouterr().out
    assert isinstance(result.error_in_exec, kitlib.CompileError)
    assert printed.startswith("CompileError")
    assert "kernel.cu(3)" in printed
    assert ".py" not in printed


def test_a_typo_in_a_numba_kernel_gives_a_short_error_with_its_line(shell, capsys):
    result = shell.run_cell("%%sanitize\n@cuda.jit\ndef slip(out):\n    out[0] = tpyo\nslip[1, 1](np.zeros(1))")
    printed = capsys.readouterr().out
    assert not result.success
    assert "line 4" in printed.partition("'tpyo' is not defined")[2]
    assert len(printed.splitlines()) < 40


def test_a_cell_has_the_number_of_its_prompt_whatever_the_history_holds(shell):
    shell.execution_count += 7
    number = shell.execution_count
    shell.run_cell(f"%%sanitize kept\n{OVERRUNS}", store_history=True).raise_error()
    assert f"In[{number}]" in shell.user_ns["kept"].backtraces.file.tolist()


@pytest.mark.parametrize(("line", "variable"), [("", "stale"), (" --as other", "other"), (" stale", "stale")])
def test_a_kernel_that_no_longer_compiles_cannot_be_run(shell, line, variable):
    cell = f"%%cuda_kernel{line}\n__global__ void __launch_bounds__(32) stale(int* p) {{ p[0] = 1; }}"
    shell.run_cell("%%cuda_kernel\n__global__ void bystander() {}").raise_error()
    shell.run_cell(cell).raise_error()
    assert not shell.run_cell(cell.replace("= 1", "= tpyo")).success
    assert variable not in shell.user_ns
    assert "bystander" in shell.user_ns


def test_stop_under_cuda_program_shows_the_verdict_and_raises(shell, capsys, monkeypatch):
    stop = {"source_id": 0, "finding_id": 0, "kind": "tool_error", "reason": "interrupted", "message": "Stopped"}
    stopped = kitlib.Case.from_rows(sources=[{"source_id": 0}], findings=[stop])
    monkeypatch.setattr(kitlib, "run_file", lambda *_, **__: stopped)
    result = shell.run_cell("%%cuda_program kept\nint main() {}")
    assert isinstance(result.error_in_exec, KeyboardInterrupt)
    assert shell.user_ns["kept"] is stopped
    assert "was interrupted" in capsys.readouterr().out


@pytest.mark.parametrize("cell", ["%%sanitize crash\n{}", "with kitlib.sanitize() as crash: {}\ncrash"])
def test_a_hint_names_the_variable_that_holds_the_case(shell, capsys, cell):
    shell.run_cell("import kitlib")
    shell.run_cell(cell.format("fill[1, 12](np.zeros(8))")).raise_error()
    assert "kitlib.plot.blocks(crash)" in capsys.readouterr().out
