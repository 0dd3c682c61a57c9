"""The workers' protocol, crashes and time-outs, with real processes and a scripted driver."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pynvml
import pytest

import kitlib
from kitlib.analysis import status
from kitlib.running.gpu import build, editing, sanitizer, workers

SANITIZER = """#!/bin/sh
[ "$1" = --help ] && echo "$HELP" && exit
while [ "${1#--}" != "$1" ]; do
    case $1 in --tool) export TOOL=$2;; --log-file) export LOG=$2;; esac
    shift 2
done
echo "========= COMPUTE-SANITIZER" >> "$LOG"
"$@"
ending=$?
echo "========= ERROR SUMMARY: 0 errors" >> "$LOG"
exit $ending
"""
KERNEL = kitlib.Kernel.from_cuda("""__global__ void tally(int* first, int* bins) {
    __shared__ volatile int last;
    last = threadIdx.x;
    atomicAdd(bins + last, 1);
}""")
POISONED = {"fails": ["cuCtxSynchronize", "CUDA_ERROR_ILLEGAL_ADDRESS", 700]}
EVERYONE = [*sanitizer.TOOLS, "counters"]


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """Sets what each tool's driver does from now on."""
    (tmp_path / "compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SCENE", str(tmp_path / "scene"))
    *python, script = workers.SCRIPT
    monkeypatch.setattr(workers, "SCRIPT", [*python, str(Path(__file__).with_name("scripted_worker.py")), script])
    monkeypatch.setattr(workers, "POOL", {})

    def set_scene(**parts):
        (tmp_path / "next").write_text(json.dumps(parts))
        (tmp_path / "next").replace(tmp_path / "scene")

    set_scene()
    yield set_scene
    for worker in workers.POOL.values():
        worker.kill()


def launch(**options):
    return kitlib.run(KERNEL, 1, 32, np.zeros(4, np.int32), np.zeros(10, np.int32), backend="gpu", **options)


def at(name):
    """How a tool would print the place of the kernel's first instruction of this name."""
    names = [instruction.name for instruction in editing.EditablePtx(KERNEL).instructions]
    line = next(number for number, other in enumerate(names, 1) if other.startswith(name))
    return f"tally(int *, int *)+0x80 in {build.NUMBERED_FILE}:{line}"


def record(*lines):
    return "".join(f"========= {line}\n" for line in [lines[0], *(f"    {line}" for line in lines[1:]), ""])


def overrun():
    return record(
        "Invalid __global__ atomic of size 4 bytes",
        f"at {at('atom')}",
        "by thread (10,0,0) in block (0,0,0)",
        "Access to 0x7f1200100028 is out of bounds",
        "and is 1 bytes after the nearest allocation at 0x7f1200100000 of size 40 bytes",
    )


def has_ended(pid):
    for _ in range(500):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


def test_workers_live_from_one_launch_to_the_next(scene):
    case, first = launch(), dict(workers.POOL)
    assert status(case) == status(launch()) == "clean"
    assert first == workers.POOL
    assert set(first) == {*sanitizer.TOOLS, None}
    assert case.devices["name"].tolist() == ["NVIDIA H100"]
    assert case.launches["registers"].item() == 24


def test_a_record_gets_the_users_names_and_is_read_once(scene):
    scene(**dict.fromkeys(EVERYONE, POISONED) | {"memcheck": {"log": overrun()}})
    case = launch()
    finding = case.findings.squeeze()
    assert finding[["kernel", "file", "line", "thread_x"]].tolist() == ["tally", "kernel.cu", 4, 10]
    assert finding[["alloc_name", "offset", "alloc_bytes"]].tolist() == ["bins", 40, 40]
    assert finding["address"] == case.allocations.set_index("name")["address"]["bins"] + 40
    scene()
    assert status(launch()) == "clean"


def test_both_sides_of_a_race_get_the_users_lines(scene):
    sides = f"Error: Race reported between Write access at {at('st')}", f"and Read access at {at('ld.vol')} [9 hazards]"
    scene(racecheck={"log": record(*sides)})
    assert launch().hazards[["first_line", "second_line", "occurrences"]].values.tolist() == [[3, 4, 9]]


def test_an_assertion_takes_its_line_from_the_programs_message(scene):
    said = "kernel.cu:3: void tally(int *, int *): block: [0,0,0], thread: [5,0,0] Assertion `i < n` failed.\n"
    log = record("Warp assert", "at __assertfail+0x19a0", "by thread (5,0,0) in block (0,0,0)")
    scene(memcheck={"log": log}, counters={"stderr": said, "fails": ["cuCtxSynchronize", "CUDA_ERROR_ASSERT", 710]})
    assert launch().findings[["kind", "line", "thread_x"]].values.tolist() == [["device_assert", 3, 5]]


def test_an_error_that_no_tool_explains_is_a_finding(scene):
    scene(**dict.fromkeys(EVERYONE, POISONED))
    assert launch(tools=["racecheck"]).findings[["kind", "error_code"]].values.tolist() == [["api_error", 700]]


@pytest.mark.parametrize("who", ["initcheck", "counters"])
@pytest.mark.parametrize(
    ("mishap", "words"), [({"dies": 1}, "died"), ({"hangs": 1}, "time limit of 1 s"), (POISONED, "error 700")]
)
def test_a_mishap_costs_only_its_worker(scene, who, mishap, words):
    scene(**{who: mishap})
    case, bystander = launch(timeout=1), workers.POOL["memcheck"]
    assert status(case) == "not checked"
    assert who in case.findings["message"].item()
    assert words in case.findings["message"].item()
    scene()
    assert status(launch()) == "clean"
    assert workers.POOL["memcheck"] is bystander


def test_whole_records_from_before_the_time_limit_are_kept(scene):
    scene(memcheck={"log": overrun() + overrun()[:70], "hangs": 1})
    assert launch(timeout=1).findings["kind"].tolist() == ["invalid_access", "tool_error"]


def test_ctrl_c_stops_the_workers_and_the_next_launch_runs(scene, ctrl_c_after):
    launch()
    scene(**{who: {"hangs": 1} for who in EVERYONE})
    ctrl_c_after(0.5)
    with pytest.raises(KeyboardInterrupt):
        launch(timeout=600)
    assert not any(worker.is_alive for worker in workers.POOL.values())
    scene()
    assert status(launch()) == "clean"


def test_no_process_outlives_one_that_is_killed():
    program = """from kitlib.running.processes.groups import ProcessGroup
group = ProcessGroup(["sh", "-c", "sleep 600 & echo $!; wait"])
input()"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as notebook:
        grandchild = int(notebook.stdout.readline())
        notebook.kill()
    assert has_ended(grandchild)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"counters": {"version": 0}}, "No NVIDIA driver"),
        ({"counters": {"refuses": "CUDA_ERROR_NO_DEVICE"}}, "No NVIDIA GPU"),
        ({"counters": {"version": 11_040}}, "supports CUDA 11.4, and is too old"),
        ({"counters": {"gpu": {"compute_capability": "6.1"}}}, "compute capability is 6.1"),
        ({"synccheck": {"attached": False}}, "synccheck cannot check this GPU: it did not attach"),
    ],
)
def test_what_is_missing_is_named(scene, parts, words):
    scene(**parts)
    with pytest.raises(kitlib.NotCheckedError, match=words):
        launch()


def test_a_missing_sanitizer_is_named(scene, monkeypatch):
    monkeypatch.setattr(sanitizer.shutil, "which", lambda *args, **options: None)
    with pytest.raises(kitlib.NotCheckedError, match="compute-sanitizer was not found"):
        launch()


@pytest.mark.parametrize("options", [{"tools": ["leakcheck"]}, {"timeout": 0}, {"timeout": "1"}])
def test_bad_options_are_refused(options):
    for call in (launch, lambda **options: kitlib.run_command(["true"], **options)):
        with pytest.raises(kitlib.KitlibError, match=r"leakcheck|positive number"):
            call(**options)


def test_a_command_runs_under_each_tool_with_no_pool(scene, capsys):
    case = kitlib.run_command(["sh", "-c", "echo $TOOL $PYTORCH_NO_CUDA_MEMORY_CACHING"])
    assert status(case) == "clean"
    assert case.sources["name"].tolist() == [f"sh under {tool}" for tool in sanitizer.TOOLS]
    assert capsys.readouterr().out == "memcheck 1\n"


def test_a_commands_records_are_read(scene):
    case = kitlib.run_command(["sh", "-c", 'printf %s "$0" >> "$LOG"', overrun()], tools=["memcheck"])
    assert case.findings["kind"].tolist() == ["invalid_access"]


@pytest.mark.parametrize(("script", "words"), [("exit 3", "status 3"), ("sleep 600", "time limit of 2 s")])
def test_a_command_that_does_not_end_well_is_not_clean(scene, script, words):
    case = kitlib.run_command(["sh", "-c", script], tools=["memcheck"], timeout=2)
    assert status(case) == "not checked"
    assert words in case.findings["message"].item()


def memory_of(gpu, _):
    if gpu == 2:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return SimpleNamespace(total=100, free=90 - gpu, used=10 + gpu)


def test_a_snapshot_matches_the_numberings_by_bus_and_survives_unreported_memory(scene):
    with mock.patch.multiple(
        pynvml,
        nvmlInit=mock.DEFAULT,
        nvmlShutdown=mock.DEFAULT,
        nvmlDeviceGetCount=lambda: 3,
        nvmlDeviceGetHandleByIndex=lambda number: number,
        nvmlDeviceGetName=lambda gpu: f"GPU {gpu}",
        nvmlDeviceGetMemoryInfo=memory_of,
        nvmlDeviceGetPciInfo=lambda gpu: SimpleNamespace(domain=0, bus=0x4A + gpu, device=0),
        nvmlDeviceGetCudaComputeCapability=lambda gpu: (9, 0),
    ):
        rows = (
            kitlib.snapshot().devices[["numbering", "device", "used_bytes"]].fillna({"used_bytes": -1}).values.tolist()
        )
    assert rows == [["nvml", 0, 10], ["nvml", 1, 11], ["nvml", 2, -1], ["cuda", 0, 11]]


def test_only_written_pages_are_sent(engine_workers):
    kernel = kitlib.Kernel.from_cuda("__global__ void k(char* big) { big[threadIdx.x << 24] = 1; }")
    big = kitlib.empty(1 << 28, np.int8)
    for _ in range(2):
        kitlib.run(kernel, 1, 16, big, backend="gpu", tools=["initcheck"])
    assert 16 <= engine_workers("initcheck").sent_bytes < 1 << 17


@pytest.mark.parametrize("listed", ["--initcheck-address-space arg (=global)", "--track-unused-memory"])
def test_initcheck_looks_at_shared_memory_where_its_version_can(scene, monkeypatch, listed):
    monkeypatch.setenv("HELP", listed)
    command = sanitizer.command("initcheck", Path("log"))
    assert ("--initcheck-address-space all" in " ".join(command)) == ("address-space" in listed)


def test_an_interrupted_command_keeps_its_report_and_runs_no_further_tool(monkeypatch, ctrl_c_after):
    script = 'echo "========= Invalid __global__ write of size 4 bytes" > "$0"; sleep 100'
    monkeypatch.setattr("kitlib.running.gpu.workers.gpus", list)
    monkeypatch.setattr("kitlib.running.gpu.sanitizer.command", lambda _, log: ["sh", "-c", script, str(log)])
    ctrl_c_after(2)
    assert kitlib.run_command(["true"]).findings["kind"].tolist() == ["invalid_access", "tool_error"]
