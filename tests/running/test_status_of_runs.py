"""No way of faulting, or of leaving work unchecked, comes out clean."""

import contextlib
import multiprocessing
import os
import pickle
import threading

import numpy as np
import pytest
from numba import cuda

import kitlib
from kitlib.running.script import run_script
from kitlib.running.session import Settings

SCRIPT = """\
import atexit, multiprocessing, os, subprocess, sys, threading, time
def at_exit(): later()
later = int
atexit.register(at_exit)
import numpy as np
from numba import cuda

@cuda.jit
def fill(out):
    out[cuda.grid(1)] = 1

def fit(_=None): fill[1, 8](np.zeros(8))
def fault(_=None): fill[1, 9](np.zeros(8))
def child(method, work):
    process = multiprocessing.get_context(method).Process(target=work)
    process.start()
    process.join()
def die(): 1 / 0

if sys.argv[1:] == ["fault"]:
    fault()
elif __name__ == "__main__":
    fit()
    """


@cuda.jit
def fill(out):
    out[cuda.grid(1)] = 1


def fault():
    fill[1, 9](np.zeros(8))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(fit, range(4))", "clean"),
        ("threading.Thread(target=lambda: (time.sleep(0.3), fault())).start()", "findings"),
        # Its frames are long enough that Arrow would convert them in threads, which an exiting Python refuses.
        ("fill[5000, 1](np.zeros(5000))", "clean"),
        slow("array = cuda.device_array(8); later = lambda: fill[1, 8](array)", "clean"),
        slow("with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(fault, range(4))", "findings"),
        slow("child('spawn', fault)", "findings"),
        slow("child('spawn', die)", "not checked"),
        slow("subprocess.run([sys.executable, __file__, 'fault'])", "findings"),
        slow("later = fault", "findings"),
        slow("fault(); os._exit(0)", "findings"),
        slow("fault(); os.abort()", "findings"),
        slow("os.kill(os.getpid(), 9)", "not checked"),
        slow("import kitlib\n    with kitlib.sanitize(): fault()", "findings"),
    ],
)
def test_a_script_is_checked_to_its_very_end(ending, status, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT + ending)
    assert kitlib.status(run_script(tmp_path / "script.py", [], Settings())) == status


def test_a_script_is_stopped_at_its_time_limit(tmp_path):
    (tmp_path / "script.py").write_text("while True: pass")
    case = run_script(tmp_path / "script.py", [], Settings(timeout=0.5))
    assert case.findings["reason"].tolist() == ["time_limit"]
    assert kitlib.status(case) == "not checked"


@pytest.mark.slow
def test_a_script_that_is_terminated_inside_a_launch_hands_in_what_the_launch_found(tmp_path):
    (tmp_path / "script.py").write_text("""import os, threading, numpy as np, kitlib
spin = kitlib.Kernel.from_cuda("__global__ void spin(volatile int* p) { p[1] = 0; while (*p == 0) clock(); }")
kitlib.run(spin, 1, 1, np.int32([1, 1]))
threading.Timer(1, os.kill, [os.getpid(), 15]).start()
kitlib.run(spin, 1, 1, np.int32([0]), max_steps=2**50)
""")
    case = run_script(tmp_path / "script.py", [], Settings())
    assert "invalid_access" in case.findings["kind"].tolist()
    assert "1 thread running on line 1" in repr(case)
    assert "No kernel was launched" not in repr(case)


@pytest.mark.slow
def test_ctrl_c_stops_a_script_and_gives_all_that_was_found(tmp_path, ctrl_c_after):
    ctrl_c_after(120)
    interrupt = "import signal; os.kill(os.getppid(), signal.SIGALRM)"
    (tmp_path / "script.py").write_text(f"{SCRIPT}fault(); fault(); {interrupt}\n    while True: fit()")
    case = run_script(tmp_path / "script.py", [], Settings())
    assert sorted(case.findings["kind"]) == ["invalid_access", "invalid_access", "tool_error"]


def test_a_script_gets_its_arguments_and_is_not_clean_if_it_dies(tmp_path, capsys):
    (tmp_path / "script.py").write_text("import sys\nraise KeyError(sys.argv[1])")
    assert kitlib.status(run_script(tmp_path / "script.py", ["gone"], Settings())) == "not checked"
    assert "KeyError: 'gone'" in capsys.readouterr().err


@pytest.mark.parametrize(("work", "status"), [(fault, "findings"), (lambda: 1 / 0, "not checked"), (int, "clean")])
@pytest.mark.parametrize("start", [threading.Thread, multiprocessing.get_context("fork").Process])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning", "ignore::DeprecationWarning")
def test_a_block_answers_for_its_threads_and_child_processes(start, work, status):
    environment = dict(os.environ)
    with kitlib.sanitize() as run:
        fill[1, 8](np.zeros(8))
        worker = start(target=work)
        worker.start()
        worker.join()
    assert kitlib.status(run.case) == status
    assert dict(os.environ) == environment


def test_a_thread_that_outlives_its_block():
    done = threading.Event()
    with kitlib.sanitize() as run:
        fill[1, 8](np.zeros(8))
        threading.Thread(target=done.wait).start()
    done.set()
    assert kitlib.status(run.case) == "not checked"


def test_a_refusal_counts_even_if_it_is_swallowed():
    kernel = kitlib.Kernel.from_ptx(".version 8.0 .target sm_90 .visible .entry k() { tcgen05.wait::ld; ret; }")
    for refused in (lambda: kernel[1, 1](), lambda: cuda.device_array(1).get_ipc_handle()):
        with kitlib.sanitize() as run, contextlib.suppress(kitlib.NotCheckedError):
            fill[1, 8](np.zeros(8))
            refused()
        assert kitlib.status(run.case) == "not checked"
        assert run.case.findings["reason"].tolist() == ["unsupported"]


def test_an_outer_block_holds_the_inner_ones():
    with kitlib.sanitize() as outer:
        fill[1, 8](np.zeros(8))
        kitlib.run(fill, 1, 9, np.zeros(8), device="Tesla T4")
        with kitlib.sanitize() as inner:
            fill[1, 10](np.zeros(8))
    assert len(inner.case.findings) == 2
    assert len(outer.case.findings) == 3


def test_a_block_is_entered_once():
    with kitlib.sanitize() as run, pytest.raises(kitlib.KitlibError, match="entered before"), run:
        pass


@pytest.mark.slow
def test_pytest_fails_on_a_fault_at_import(pytester):
    pytester.makepyfile(SCRIPT.partition("if sys.argv")[0] + "fault()\ndef test_nothing(): pass")
    result = pytester.runpytest_subprocess("--kitlib")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*outside any test*", "*invalid access in fill*"])


def test_a_runs_frames_are_as_of_when_its_case_was_taken_however_late_they_are_read():
    fill = kitlib.Kernel.from_cuda("__global__ void fill(int* out) { out[blockIdx.y * gridDim.x + blockIdx.x] = 1; }")
    with kitlib.sanitize() as run:
        out = kitlib.empty(4, np.int32)
        fill[(2, 2), 1](out)
        fill[3, 1](out)
        early, copied = run.case, pickle.loads(pickle.dumps(run.case))
        fill[5, 1](out)
        del out
    for case in (early, copied):
        blocks = case.accesses[["launch_id", "block_x", "block_y"]].to_numpy().tolist()
        assert blocks == [[0, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [1, 0, 0], [1, 1, 0], [1, 2, 0]]
        assert case.findings.empty and case.allocations["state"].tolist() == ["active"]
        assert case.accesses is case.accesses and not hasattr(case, "acceses")
