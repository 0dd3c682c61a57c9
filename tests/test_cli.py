import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kitlib
from kitlib.cli import main

SAMPLES = Path(__file__).parent / "samples" / "h100"
OVERRUN = str(SAMPLES / "memcheck_overrun.log")


def pipe_in(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("memcheck_clean.log", 0, "Clean"),
        ("memcheck_overrun.log", 1, "runs past the end"),
        ("memcheck_never_attached.log", 2, "Not checked"),
        ("absent.log", 2, "absent.log: No such file"),
    ],
)
def test_show_exits_by_the_verdict(name, code, words, capsys):
    assert main(["show", str(SAMPLES / name)]) == code
    assert words in "".join(capsys.readouterr())


def test_show_reads_standard_input_and_prints_json(monkeypatch, capsys):
    pipe_in(monkeypatch, Path(OVERRUN).read_text().encode("utf-16"))
    assert main(["show", "--json"]) == 1
    verdict = json.loads(capsys.readouterr().out)
    assert verdict["status"] == "findings"
    assert verdict["diagnoses"][0]["rule"] == "missing_bounds_guard"
    assert verdict["problems"][0]["occurrences"] == 6


@pytest.mark.filterwarnings("default")
def test_prose_is_not_checked(monkeypatch, capsys):
    pipe_in(monkeypatch, b"It crashes sometimes.")
    assert main(["show", "-"]) == 2
    assert "kitlib: warning: " in capsys.readouterr().err


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_control_codes_never_reach_the_terminal(flags, tmp_path, capsys):
    codes = "\x1b]0;title\x07\x9b2J\u202e\r"
    finding = {"source_id": 0, "finding_id": 0, "kind": "other", "severity": "error", "kernel": codes, "message": codes}
    case = kitlib.Case.from_rows(sources=[{"source_id": 0, "name": codes}], findings=[finding])
    assert main(["show", *flags, str(kitlib.save(case, tmp_path / "a.kitcase"))]) == 1
    assert main(["show", *flags, codes]) == 2
    assert "".join(capsys.readouterr()).replace("\n", "").isprintable()


@pytest.mark.parametrize("steps", ["inf", "many"])
def test_a_bad_count_of_steps_does_not_exit_as_findings_do(steps, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--max-steps", steps, "a.cu"])
    assert "--max-steps: invalid" in capsys.readouterr().err


def test_report_writes_by_the_outputs_suffix(tmp_path):
    assert main(["report", OVERRUN, "-o", str(tmp_path / "a.md"), "--notes", "In /home/wren", "--redact"]) == 0
    assert "In ~" in (tmp_path / "a.md").read_text()
    assert main(["report", OVERRUN, "-o", str(tmp_path / "a.kitcase")]) == 0
    assert len(kitlib.load(tmp_path / "a.kitcase").findings) == 8
    assert main(["report", OVERRUN, "-o", str(tmp_path / "a.pdf")]) == 2


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["700", "--api", "driver", "--toolkit", "5.0"], 0, "CUDA_ERROR_LAUNCH_FAILED: driver API error 700"),
        (["misaligned", "address"], 0, "It is sticky"),
        (["--xid", "79"], 0, "Fallen off the bus: Xid 79"),
        (["31337"], 2, "no CUDA error"),
    ],
)
def test_explain(arguments, code, words, capsys):
    assert main(["explain", *arguments]) == code
    assert words in "".join(capsys.readouterr())


def test_lab_is_given_the_files_and_the_folder(monkeypatch):
    calls = []
    monkeypatch.setattr("kitlib.lab.main", lambda *arguments: calls.append(arguments))
    assert main(["lab", "a.log", "--folder", "here"]) == 0
    assert calls == [(["a.log"], "here")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "FILE.cu"),
        (["--", "./a.out"], "no such program"),
        (["--tools", "memcheck", "a.cu"], "on the GPU"),
        (["-DN=4", "--", "ctest"], "for building"),
    ],
)
def test_run_refuses_what_it_cannot_do(arguments, words, capsys):
    assert main(["run", *arguments]) == 2
    assert words in capsys.readouterr().err


def test_help_loads_nothing_heavy():
    code = "import sys, kitlib.cli; kitlib.cli._parser(); sys.exit(len({'pandas', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


SCRIPT = """
import sys
from numba import cuda

@cuda.jit
def fill(out):
    out[cuda.grid(1)] = 1

if sys.argv[1:] != ["--idle"]:
    fill[1, 32](cuda.device_array(int(sys.argv[1])))
"""


SLOW_RUNS = [pytest.param(*row, marks=pytest.mark.slow) for row in [("32", 0), ("--idle", 2), ("not a number", 2)]]


@pytest.mark.parametrize(("argument", "code"), [("30", 1), *SLOW_RUNS])
def test_run_checks_a_script(argument, code, tmp_path):
    pytest.importorskip("numba_cuda")
    (tmp_path / "a.py").write_text(SCRIPT)
    assert main(["run", "--save", str(tmp_path / "a.kitcase"), str(tmp_path / "a.py"), argument]) == code
    assert kitlib.load(tmp_path / "a.kitcase").sources["origin"].tolist() == ["cpu"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--record", "missing.py"], "keeps nothing without --save"),
        (["missing.py", "--record", "--save", "a.kitcase"], "go before missing.py"),
        (["--save", "nowhere/a.kitcase", "missing.py"], "there is no folder nowhere"),
    ],
)
def test_run_says_first_that_its_case_would_be_lost(arguments, words, capsys):
    main(["run", *arguments])
    assert words in capsys.readouterr().err.splitlines()[0]


def test_save_with_its_name_forgotten_spares_the_script(tmp_path, capsys):
    (tmp_path / "train.py").write_text("print(1)")
    assert main(["run", "--save", str(tmp_path / "train.py"), "config.py"]) == 2
    assert "no case file" in capsys.readouterr().err
    assert (tmp_path / "train.py").read_text() == "print(1)"


def test_a_report_is_not_written_over_its_input(tmp_path):
    issue = tmp_path / "issue.md"
    issue.write_text("CUDA error: misaligned address")
    assert main(["report", str(tmp_path), "-o", str(issue)]) == 2
    assert issue.read_text() == "CUDA error: misaligned address"


@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_kitlibs_own_report_is_no_evidence(name, tmp_path, capsys):
    assert main(["show", str(kitlib.report(OVERRUN, tmp_path / name))]) == 2
    assert "Load the .kitcase" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_run_that_is_told_to_end_gives_its_verdict_and_its_case(name, tmp_path):
    pytest.importorskip("numba_cuda")
    (tmp_path / "slow.py").write_text(
        "import time, kitlib\n"
        "kitlib.run(kitlib.Kernel.from_cuda('__global__ void k(int* p) { *p = 1; }'), 1, 1, None)\n"
        "print('ready', flush=True)\ntime.sleep(600)"
    )
    number = getattr(signal, name)
    command = [Path(sys.executable).with_name("kitlib"), "run", "--save", "run.kitcase", "slow.py"]
    as_in_a_shell = {"preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, **as_in_a_shell) as process:
        assert process.stdout.readline() == "ready\n"
        for _ in range(2):
            process.send_signal(number)
        assert "invalid access" in process.stdout.read()
    assert process.returncode == 1
    assert set(kitlib.load(tmp_path / "run.kitcase").findings["kind"]) == {"invalid_access", "tool_error"}
