import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from scenarios import FOLDER, found, rules, run

import kitlib
from kitlib.cli import main
from kitlib.running.abi.transport import stand_in
from kitlib.running.compilers import nvcc
from kitlib.running.engine.native import library
from kitlib.running.frontends.cpp import building, checking

SMALL = "__global__ void fill(int *p) { *p = 1; }\nint main() { fill<<<1, 1>>>(nullptr); }"


@pytest.fixture(scope="module")
def program():
    stand_in.library()
    return str(building.build_for_cpu([FOLDER / "correct.cu"], []))


def stops(case):
    return case.findings.query("kind == 'tool_error'")


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


def test_a_program_has_its_own_arguments_input_and_output(capsys):
    run("correct.cu", "_output", "two words", input="héllo\n")
    assert capsys.readouterr() == ("two words: héllo\nhost\ndevice 1\ndevice 2\n", "warning\n")


def test_programs_in_threads_keep_their_own_kernels_output_and_leave_stdout_alone(program, capsys):
    stdout = sys.stdout
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: kitlib.run_command([program, "_output", "a"], backend="cpu", input="b\n"), range(8)))
    assert sys.stdout is stdout
    assert capsys.readouterr().out.count("device 2\n") == 8


@pytest.mark.slow
def test_the_command_line_passes_them_on_and_prints_the_verdict_last(tmp_path):
    saved = tmp_path / "run.kitcase"
    command = [Path(sys.executable).with_name("kitlib"), "run", "--save", saved, FOLDER / "correct.cu", "--"]
    done = subprocess.run([*command, "_output", "a.cu"], input="piped\n", capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stdout.startswith("a.cu: piped\nhost\ndevice 1\ndevice 2\nClean")
    assert len(kitlib.load(saved).launches) == 2


@pytest.mark.parametrize(
    ("how", "words"),
    [("crash", "SIGSEGV"), ("abort", "SIGABRT"), ("exit", "status 3"), ("refused", "calls cudaIpcCloseMemHandle")],
)
def test_a_program_that_ends_early_keeps_its_findings_and_output(how, words, capsys):
    case = run("correct.cu", "_ends", how)
    assert case.findings["kind"].tolist() == ["invalid_access", "tool_error"]
    assert words in stops(case)["message"].item()
    assert not case.sources["complete"].item()
    assert capsys.readouterr().out == "before\n"
    if how != "exit":
        assert f'"{how}"' in (FOLDER / "correct.cu").read_text().splitlines()[stops(case)["line"].item() - 1]


def test_endless_output_is_cut(capsys):
    run("correct.cu", "_ends", "flood")
    shown = capsys.readouterr().out
    assert len(shown) < 1_100_000
    assert shown.endswith("of the output is shown.]\n")


@pytest.mark.slow
def test_a_hang_is_stopped_at_the_time_limit_with_its_children(program, capsys):
    run("correct.cu", "frees_nothing")
    case = kitlib.run_command([program, "_ends", "hang"], backend="cpu", timeout=3)
    assert case.findings["reason"].fillna("").tolist() == ["", "time_limit"]
    assert not is_alive(capsys.readouterr().out.split()[-1])


def test_the_engine_is_ready_before_the_time_limit_begins(program, monkeypatch):
    steps = []
    supervised = checking.supervised
    monkeypatch.setattr(library, "library", steps.append)
    monkeypatch.setattr(checking, "supervised", lambda *args: steps.append("start") or supervised(*args))
    kitlib.run_command([program, "frees_nothing"], backend="cpu", timeout=600)
    assert steps == ["checks", "start"]


@pytest.mark.parametrize("file", ["missing.cu", "missing.py"])
def test_the_engine_compiles_while_the_program_is_built_or_starts(file, monkeypatch):
    started = []
    monkeypatch.setattr(library, "prepare_in_background", lambda: started.append(True))
    with pytest.raises(kitlib.ReadError):
        kitlib.run_file(file)
    assert started == [True]


@pytest.mark.slow
def test_the_time_limit_stops_a_kernel_too(program):
    case = kitlib.run_command([program, "_spins"], backend="cpu", timeout=2, max_steps=10**15)
    assert stops(case)["reason"].tolist() == ["interrupted", "time_limit"]
    assert "running on line" in stops(case)["message"].iloc[0]
    assert "time limit" in kitlib.diagnose(case)["summary"].item()


@pytest.mark.parametrize("arguments", [["_ends", "hang"], ["_spins"]])
def test_ctrl_c_stops_a_program_and_gives_what_was_found(program, arguments, ctrl_c_after):
    ctrl_c_after(2)
    case = kitlib.run_command([program, *arguments], backend="cpu", max_steps=10**15)
    assert stops(case)["message"].iloc[-1] == "The program was interrupted"
    assert kitlib.status(case) != "clean"


@pytest.mark.slow
def test_the_program_dies_with_kitlib(program):
    command = [Path(sys.executable).with_name("kitlib"), "run", "--", program, "_ends", "hang"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as kitlibs:
        pid = [kitlibs.stdout.readline() for _ in range(2)][-1].strip()
        kitlibs.kill()
        assert kitlibs.stdout.read() == ""
    time.sleep(0.1)
    assert not is_alive(pid)


def test_runs_of_one_program_are_named_by_the_arguments_that_differ(program):
    runs = f"{program} pools --key=secret --only=Sizes/Odd/1; {program} pools --key=secret /home/wren/grid.dat"
    names = kitlib.run_command(["sh", "-c", runs], backend="cpu").sources["name"]
    assert names.tolist() == ["correct --only=Sizes.Odd.1", "correct grid.dat"]


def test_what_may_be_a_secret_is_in_no_runs_name(program):
    secrets = "--api-key=open --password sesame hf_Qm7xT2vLp9RzK4wYb6Nc redis://wren:pw@cache"
    runs = f"{program} pools {secrets} --gtest_filter=Keys.Sort; {program} pools 64"
    names = kitlib.run_command(["sh", "-c", runs], backend="cpu").sources["name"]
    assert names.tolist() == ["correct --gtest_filter=Keys.Sort", "correct 64"]


def test_each_child_process_is_a_source(program):
    case = kitlib.run_command(["sh", "-c", f"{program} pools && {program} _forks"], backend="cpu")
    assert case.sources["name"].tolist() == ["correct pools", "correct _forks", "correct _forks"]
    # The two children run side by side, so either may be the first to call.
    overrun = case.launches.set_index("source_id")["block_dim_x"][[1, 2]].idxmax()
    assert case.findings[["source_id", "kind"]].drop_duplicates().values.tolist() == [[overrun, "invalid_access"]]


def test_a_command_may_run_more_programs_than_fit_in_memory_together(program):
    script = f"for _ in $(seq 70); do {program} frees_nothing; done"
    case = kitlib.run_command(["sh", "-c", script], backend="cpu")
    assert len(case.sources) == 70
    assert kitlib.status(case) == "clean"
    assert set(case.allocations["state"]) == {"active"}


def test_a_failed_command_is_never_clean(program):
    case = kitlib.run_command(["sh", "-c", f"{program} pools; exit 4"], backend="cpu")
    assert kitlib.status(case) == "not checked"
    assert stops(case)["message"].tolist() == ["The command exited with status 4"]


def test_a_signal_with_no_name_is_told_by_its_number(program):
    case = kitlib.run_command(["sh", "-c", f"{program} pools; kill -40 $$"], backend="cpu")
    assert stops(case)["message"].tolist() == ["The command was killed by signal 40"]


def test_a_command_that_never_calls_cuda_is_not_checked(capsys):
    assert main(["run", "--", "true"]) == 2
    assert "never called the CUDA runtime" in capsys.readouterr().err


def test_a_library_that_kitlib_cannot_run_is_named(tmp_path):
    (tmp_path / "main.cu").write_text("#include <cutensor.h>\nint main() {}")
    with pytest.raises(kitlib.NotCheckedError, match=r"uses cuTENSOR.*--gpu"):
        kitlib.run_file(tmp_path / "main.cu")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-arch=compute_80"], "static CUDA runtime.*kitlib build -- make"),
        (["-gencode=arch=compute_80,code=sm_80", "-cudart=shared"], "no PTX.*kitlib build -- make"),
    ],
)
def test_a_build_that_cannot_be_checked_is_refused_with_the_remedy(flags, words, tmp_path):
    (tmp_path / "main.cu").write_text(SMALL)
    nvcc.run(
        [
            nvcc.command_of(None)[0],
            f"-L{nvcc.toolkit() / 'lib'}",
            *flags,
            str(tmp_path / "main.cu"),
            "-o",
            str(tmp_path / "main"),
        ]
    )
    case = kitlib.run_command([tmp_path / "main"], backend="cpu")
    assert kitlib.status(case) == "not checked"
    assert re.search(words, " ".join(repr(case).split()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "words"), [("libcufft.so.12", "calls start of cuFFT"), ("libplugin.so", "calls cuGetExportTable")]
)
def test_a_library_that_loads_the_driver_is_refused(library, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = (
        '#include <dlfcn.h>\nvoid start() { ((int (*)(int))dlsym(dlopen("libcuda.so.1", 2), "cuGetExportTable"))(0); }'
    )
    Path("start.cpp").write_text(start)
    Path("main.cpp").write_text("void start();\nint main() { start(); }")
    nvcc.run(["g++", "-shared", "-fPIC", "start.cpp", "-o", library])
    nvcc.run(["g++", "main.cpp", f"./{library}", "-o", "main"])
    assert words in kitlib.run_command(["./main"], backend="cpu").findings["message"].item()


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["-rdc=true", "-DSEPARATE", "--default-stream", "per-thread", "-O2"]])
def test_several_files_keep_their_own_kernels_and_variables(options, capsys):
    folder = FOLDER / "several"
    case = kitlib.run_file(folder / "main.cpp", folder / "first.cu", folder / "second.cu", options=options)
    assert capsys.readouterr().out == "11 22\n"
    assert kitlib.problems(case)[["kind", "file"]].values.tolist() == [["invalid_free", str(folder / "main.cpp")]]
    assert str(folder / "main.cpp") in set(case.listings["file"])


@pytest.mark.slow
def test_thrust_runs_and_its_fault_is_put_on_the_users_line(capsys):
    case = run("with_thrust.cu")
    assert capsys.readouterr().out == "0 999 499500\n"
    assert found(case) == {("invalid_access", 16)}
    assert "what your call gives it" in kitlib.diagnose(case)["advice"].item()


def test_a_cell_is_a_program_with_its_own_line_numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("value.h").write_text("constexpr int value = 1;")
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "kitlib")
    shell.run_cell_magic("cuda_program", "crash --options=-DUNUSED", f'#include "value.h"\n{SMALL}')
    case = shell.user_ns["crash"]
    assert kitlib.problems(case)[["file", "line"]].values.tolist() == [["main.cu", 3]]
    assert case.backtraces.query("side == 'host'")[["file", "line"]].values.tolist() == [["main.cu", 4]]
    assert rules(case) == ["null_pointer"]
    with pytest.raises(kitlib.CompileError, match=r"^main.cu\(2\): error"):
        shell.run_cell_magic("cuda_program", "crash", "int main() { return missing; }")
    assert kitlib.status(shell.user_ns["crash"]) == "not checked"


def test_a_cell_with_no_kernel_lists_its_own_source_and_not_a_file_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("main.cu").write_text("// another program")
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "kitlib")
    cell = "int main() { int *p; cudaMalloc(&p, 4); cudaMemset(p, 0, 5); cudaFree(p); }"
    case = shell.run_cell_magic("cuda_program", "crash", cell)
    assert case.listings.set_index("line")["text"].to_dict() == {1: "", 2: cell}
    assert rules(case) == ["copy_past_end"]


def test_run_file_takes_a_script_too(tmp_path, capsys):
    script = tmp_path / "script.py"
    script.write_text("import sys\nprint(sys.argv[1:])")
    kitlib.run_file(script, args=[8, "x"])
    assert capsys.readouterr().out == "['8', 'x']\n"
    with pytest.raises(kitlib.KitlibError, match="runs alone"):
        kitlib.run_file(script, "8")


@pytest.mark.gpu
def test_a_program_is_built_and_run_on_a_gpu():
    case = run("host_bugs.cu", "one_too_many", backend="gpu", tools=["memcheck"])
    assert rules(case)[0] == "missing_bounds_guard"


@pytest.mark.parametrize("code", ["pass", "raise SystemExit(1)"])
def test_python_as_a_command_is_told_how_scripts_are_checked(code, capsys):
    assert main(["run", sys.executable, "-c", code]) == 2
    assert "`kitlib run SCRIPT.py`" in capsys.readouterr().err


def test_a_link_error_has_only_the_linker_s_complaint(tmp_path):
    (tmp_path / "main.cpp").write_text("int absent(int);\nint main() { return absent(1); }")
    with pytest.raises(kitlib.CompileError, match=r"undefined reference to .absent") as failure:
        kitlib.run_file(tmp_path / "main.cpp")
    assert len(str(failure.value).splitlines()) <= 4
