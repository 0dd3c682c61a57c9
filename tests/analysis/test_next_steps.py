"""With no cause there is still a next step, fitted to the framework, and never one that was taken already."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import kitlib

pytestmark = pytest.mark.filterwarnings("ignore:.*nothing was recognised")

SAMPLES = Path(__file__).parents[1] / "samples" / "h100"
GPUS = (SAMPLES / "nvidia_smi.log").read_text()
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered\n"
ROOM = (
    "CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 24.00 GiB total capacity; 3.00 GiB already allocated; "
    "18.00 GiB free; 4.00 GiB reserved in total by PyTorch)\n"
)


def commands(text):
    return "\n".join(kitlib.next_steps(kitlib.loads(text))["command"].dropna())


@pytest.mark.parametrize(
    ("text", "command"),
    [
        (ILLEGAL, "PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck python"),
        ("jaxlib.XlaRuntimeError: failed: CUDA_ERROR_ILLEGAL_ADDRESS", "XLA_PYTHON_CLIENT_ALLOCATOR=platform"),
        ("GPUassert: an illegal memory access was encountered a.cu 3", "memcheck YOUR_PROGRAM"),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`", "nvidia-smi"),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasSgemm(h)`", "CUBLAS_LOGINFO_DBG"),
        ("RuntimeError: CUDA error: device-side assert triggered", "grep -i -m 5 assert"),
        ("RuntimeError: CUDA error: invalid device ordinal", "CUDA_VISIBLE_DEVICES"),
        ("Buffers occupy. It is not tensorflow.\nCUDA error: unspecified launch failure", "=1 YOUR_PROGRAM"),
        ("CUDA error: out of memory", "nvidia-smi"),
        (ROOM, "_record_memory_history"),
        ("NVRM: Xid (PCI:0000:06:00): 119, Timeout", "nvidia-bug-report.sh"),
        ((SAMPLES / "memcheck_clean.log").read_text(), "racecheck"),
        ("========= COMPUTE-SANITIZER\n", "--log-file"),
        (GPUS, "tee run.log"),
        ("It crashes, please help.", "tee run.log"),
    ],
    ids=lambda value: value[:30],
)
def test_a_step_fits_the_report(text, command):
    assert command in commands(text)


@pytest.mark.parametrize(
    ("reason", "needs_gpu"), [("ended_early", False), ("time_limit", False), ("unsupported", True)]
)
def test_only_what_the_engine_cannot_run_is_sent_to_a_gpu(reason, needs_gpu):
    stop = {"source_id": 0, "finding_id": 0, "kind": "tool_error", "severity": "error", "reason": reason}
    case = kitlib.Case.from_rows(sources=[{"source_id": 0, "format": "run", "origin": "cpu"}], findings=[stop])
    assert kitlib.next_steps(case)["command"].notna().tolist() == [needs_gpu]


@pytest.mark.parametrize(
    ("text", "command", "taken"),
    [
        (ILLEGAL + "For debugging consider passing CUDA_LAUNCH_BLOCKING=1", "BLOCKING", "$ CUDA_LAUNCH_BLOCKING=1 a"),
        (ILLEGAL, "BLOCKING", "os.environ['CUDA_LAUNCH_BLOCKING'] = '1'"),
        (ILLEGAL, "memcheck", "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors"),
        (ILLEGAL, "dmesg", "NVRM: Xid (PCI:0000:06:00): 43, Ch 00000018"),
        (ROOM, "nvidia-smi", GPUS),
    ],
    ids=lambda value: value[:20],
)
def test_no_step_asks_for_what_the_case_holds(text, command, taken):
    assert command in commands(text)
    assert command not in commands(f"{taken}\n{text}")
    assert command not in "".join(kitlib.next_steps(kitlib.loads(text) + kitlib.loads(taken))["command"].dropna())


def test_a_named_cause_needs_no_step():
    assert kitlib.next_steps(SAMPLES / "memcheck_overrun.log").empty


def test_a_failed_request_with_no_cause_shows_its_arithmetic():
    shown = " ".join(repr(kitlib.loads(ROOM)).split())
    assert "3 GiB in use by the program, 1 GiB unused in its pool, 2 GiB held by other processes" in shown
    assert "The GPU had room for it" in shown


def test_a_fault_with_no_cause_shows_its_distance_and_first_thread():
    case = kitlib.load(SAMPLES / "memcheck_freed.log")
    for shown in (repr(case), case._repr_html_()):
        assert "24 bytes past the end of the nearest buffer" in shown
        assert "thread (0,0,0) of block (0,0,0)" in shown
        assert "kitlib.plot.blocks" in shown
        assert "--tool initcheck" in shown


@pytest.mark.parametrize("name", ["memcheck_freed.log", "memcheck_wrapped.log"])
def test_the_markdown_report_has_none_of_kitlib_s_internals(name, tmp_path):
    text = kitlib.report(SAMPLES / name, tmp_path / "reply.md").read_text(encoding="utf-8")
    text = re.sub(r"<!--.*?-->", "", text)  # by which kitlib knows its own report, and a reader sees nothing
    assert not [word for word in ("kitlib", "Frames", "size_wrapped", "confidence", "case") if word in text]
    assert ("<ol>" in MarkdownIt().render(text)) == (name == "memcheck_freed.log")


@pytest.mark.parametrize(
    ("text", "command", "given"),
    [
        ("NVRM: Xid (PCI:0000:06:00): 119, Timeout", "bug-report.sh", "Start of NVIDIA bug report log file."),
        (ILLEGAL, "dmesg", "[    9.1] NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.54.15"),
        (ILLEGAL, "nvidia-smi|dmesg|sanitizer|CUDA_LAUNCH", 'File "/opt/rocm/lib/a.py", line 3'),
        ("It is slow.", "nvidia-smi", "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB."),
    ],
)
def test_no_step_asks_for_what_was_given_or_cannot_run(text, command, given):
    assert re.search(command, commands(text))
    assert not re.search(command, commands(f"{given}\n{text}"))


def test_a_known_kernel_needs_no_blocking_launches_and_its_dump_comes_first():
    messages = (SAMPLES.parent / "h200/coredump_messages.log").read_text().replace("core.nvcudmp", "a; rm b")
    assert commands(messages).startswith("kitlib show '/tmp/lagoon/a; rm b'\n")
    assert "BLOCKING" not in commands(messages)
