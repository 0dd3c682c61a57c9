"""What only a real GPU and compute-sanitizer can show."""

import sys
from pathlib import Path

import numpy as np
import pytest

import kitlib
from kitlib.analysis import status

pytestmark = pytest.mark.gpu

BUGS = {
    "overrun": ("a[t + 1] = 1;", "memcheck", "invalid_access"),
    "atomic in a header": ("atomicAdd(a + 64, 1);", "memcheck", "invalid_access"),
    "wild pointer": ("((int*)(0x123400000000 + a[0]))[t] = 1;", "memcheck", "invalid_access"),
    "misaligned": ("*(int*)((char*)a + 1 + a[63]) = 1;", "memcheck", "misaligned_access"),
    "race": ("s[t] = t; a[t] = s[63 - t];", "racecheck", "race"),
    "unwritten": ("a[t] = fresh[t];", "initcheck", "uninitialized_read"),
    "mask": ("if (t < 17) __syncwarp(0xffff); a[t] = 1;", "synccheck", "barrier"),
    "assertion": ("assert(t != 5);", "memcheck", "device_assert"),
}


def run(statement, **options):
    head = "__global__ void k(int* a, int* fresh) {\n__shared__ int s[64]; int t = threadIdx.x;"
    kernel, a = kitlib.Kernel.from_cuda(f"{head}\n{statement}\n}}"), np.zeros(64, np.int32)
    return kitlib.run(kernel, 1, 64, a, kitlib.empty(64, np.int32), backend="gpu", **options), a


def assert_the_next_launch_runs():
    case, a = run("a[t] = t;")
    assert status(case) == "clean"
    assert a.tolist() == list(range(64))


@pytest.mark.parametrize(("statement", "tool", "kind"), BUGS.values(), ids=BUGS)
def test_a_bug_is_found_on_its_line_each_time(statement, tool, kind):
    for _ in range(2):
        findings = run(statement)[0].findings
        found = findings[(findings["tool"] == tool) & (findings["kind"] == kind)]
        assert set(zip(found["kernel"], found["file"], found["line"], strict=True)) == {("k", "kernel.cu", 3)}
        assert "tool_error" not in set(findings["kind"])
    assert_the_next_launch_runs()


def test_tools_picks_some():
    assert status(run(BUGS["race"][0], tools=["memcheck"])[0]) == "clean"


def test_a_crash_that_the_chosen_tool_does_not_explain_is_a_finding():
    assert status(run("__trap();", tools=["racecheck"])[0]) == "findings"


def test_printf_is_shown_once(capsys):
    run('if (t == 3) printf("thread %d\\n", t);')
    assert capsys.readouterr().out == "thread 3\n"


def test_a_hang_costs_only_the_workers():
    case, _ = run("while (!((volatile int*)a)[0]);", timeout=1)
    assert status(case) == "not checked"
    assert "time limit" in case.findings["message"].item()
    assert_the_next_launch_runs()


def test_ctrl_c_costs_only_the_workers(ctrl_c_after):
    ctrl_c_after(2)
    with pytest.raises(KeyboardInterrupt):
        run("while (!((volatile int*)a)[0]);")
    assert_the_next_launch_runs()


def test_this_process_holds_no_context():
    assert_the_next_launch_runs()
    assert "/dev/nvidia-uvm" not in Path("/proc/self/maps").read_text()


def test_a_snapshot_has_both_numberings():
    devices = kitlib.snapshot().devices
    cuda, nvml = (devices[devices["numbering"] == numbering] for numbering in ("cuda", "nvml"))
    assert len(cuda)
    assert set(cuda["pci_bus_id"]) <= set(nvml["pci_bus_id"])
    assert (devices["free_bytes"] + devices["used_bytes"] <= devices["total_bytes"]).all()


@pytest.mark.parametrize(("size", "verdict"), [(32, "clean"), (31, "findings")])
def test_a_whole_program(tmp_path, size, verdict):
    script = tmp_path / "fill.py"
    script.write_text(
        "from numba import cuda\n"
        "@cuda.jit\n"
        "def fill(out): out[cuda.grid(1)] = 1\n"
        f"fill[1, 32](cuda.device_array({size})); cuda.synchronize()\n"
    )
    assert status(kitlib.run_command([sys.executable, script], tools=["memcheck"])) == verdict


def test_a_program_that_never_uses_cuda_is_not_checked():
    assert status(kitlib.run_command(["true"], tools=["memcheck"])) == "not checked"
