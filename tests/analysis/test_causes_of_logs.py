"""From pasted text to its cause and its status."""

from pathlib import Path

import pytest

import kitlib
from kitlib.readers import interpretation

pytestmark = pytest.mark.filterwarnings("ignore:.*nothing was recognised")

SAMPLES = Path(__file__).parents[1] / "samples"
GPUS = (SAMPLES / "h100/nvidia_smi.log").read_text()
TORCH = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate "
FRAGMENTED = (SAMPLES / "h100/torch_fragmented.oom.log").read_text()
NO_GPU = "E cuda_driver.cc:271] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected\n"


def causes(text):
    return kitlib.diagnose(kitlib.loads(text))


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("use_after_free", (SAMPLES / "wild/san_2026_use_after_free_stream_ordered.log").read_text()),
        ("request_exceeds_device", TORCH + "more than 1EB memory."),
        ("bad_values", "a.cu:1: k: block: [0,0,0], thread: [0,0,0] Assertion `contains either `inf` or `nan`` failed."),
        ("watchdog_timeout", "CUDA error: the launch timed out and was terminated"),
        ("driver_setup", "Error 803: system has unsupported display driver / cuda driver combination"),
        ("driver_setup", "Error 802: system not yet initialized"),
        ("driver_setup", "[h264_nvenc @ 0x5a10] Cannot load libnvidia-encode.so.1"),
        (
            "driver_setup",
            "Failed to initialize NVML: Driver/library version mismatch\n"
            "Error 804: forward compatibility was attempted on non supported HW",
        ),
        ("wrong_architecture", "nvrtc: error: invalid value for --gpu-architecture (-arch)"),
        ("wrong_architecture", "ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'"),
        ("library_mismatch", "ImportError: libcudart.so.11.0: cannot open shared object file: No such file"),
    ],
    ids=lambda value: value[:25],
)
def test_the_one_cause_of_a_log(rule, text):
    assert causes(text)["rule"].tolist() == [rule]


@pytest.mark.parametrize(
    "text",
    [
        "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.1, please update your driver",
        "[av1_nvenc @ 0x10] Driver does not support the required nvenc API version. Required: 14.0 Found: 9.1",
        "reef: error: CUDA driver version 11.2 is too old",
        "Insufficient NVIDIA driver version: 600.1 is needed",
    ],
)
def test_a_programs_own_check_of_the_driver_is_quoted(text):
    (cause,) = causes(text).itertuples()
    assert cause.rule == "old_driver"
    assert text[:40] in cause.evidence


def test_no_gpu_is_not_the_cause_of_a_later_failure():
    assert causes(NO_GPU)["rule"].tolist() == ["driver_setup"]
    assert causes(NO_GPU + 'Traceback (most recent call last):\n  File "a.py", line 3\nKeyError: 7\n').empty


def test_idle_private_pools_are_not_live_data():
    (cause,) = causes(
        TORCH + "8.00 GiB. GPU 0 has a total capacity of 47.53 GiB of which 500.00 MiB is free. Including non-PyTorch "
        "memory, this process has 47.00 GiB memory in use. Of the allocated memory 46.00 GiB is allocated by PyTorch, "
        "with 30.00 GiB allocated in private pools (e.g., CUDA Graphs), and 12.00 MiB is reserved by PyTorch but "
        "unallocated."
    ).itertuples()
    assert cause.summary.startswith("30 GiB lies idle in private pools")


def test_a_setting_that_is_on_is_not_advised():
    assert "expandable_segments" in causes(FRAGMENTED)["advice"][0]
    already = "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True\n"
    assert "expandable_segments" not in causes(already + FRAGMENTED)["advice"][0]


def test_registers_are_rounded_as_the_gpu_rounds_them():
    (evidence,) = causes(
        "ptxas info    : Compiling entry function '_Z1kPi' for 'sm_80'\nptxas info    : Used 111 registers\n"
        "CUDA error: too many resources requested for launch"
    )["evidence"]
    assert "at most 512 threads" in evidence


@pytest.mark.parametrize(
    ("gpu", "advice"),
    [("sm_120", "Install a newer build of PyTorch, one for CUDA 12.8"), ("sm_35", "Install an older build")],
)
def test_a_stock_pytorch_gets_another_build(gpu, advice):
    warning = (
        f"A GPU with CUDA capability {gpu} is not compatible with the current PyTorch installation.\n"
        "The current PyTorch install supports CUDA capabilities sm_50 sm_80 sm_90."
    )
    assert causes(warning)["advice"][0].startswith(advice)


def test_a_table_of_gpus_is_clean_and_says_that_no_kernel_was_checked():
    case = kitlib.loads(GPUS)
    assert kitlib.status(case) == "clean"
    assert "no kernel was checked" in repr(case)


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR",
        "Segmentation fault (core dumped)",
        "OddError: no luck",
    ],
)
def test_a_table_of_gpus_does_not_make_a_crash_clean(error):
    case = kitlib.loads(f'{GPUS}\nTraceback (most recent call last):\n  File "t.py", line 3, in <module>\n{error}\n')
    assert kitlib.status(case) != "clean"
    assert error in " ".join(repr(case).split())


@pytest.mark.parametrize(
    "line",
    [
        "Target application returned an error",
        "Warning: Confidential compute mode detected. compute-sanitizer will be disabled.",
    ],
)
def test_a_sanitizer_that_did_not_see_it_through(line):
    case = kitlib.loads(f"========= COMPUTE-SANITIZER\n========= {line}\n========= ERROR SUMMARY: 0 errors\n")
    assert kitlib.status(case) == "not checked"


def test_a_clean_log_says_what_its_tool_checks():
    case = kitlib.loads("========= COMPUTE-SANITIZER\n========= RACECHECK SUMMARY: 0 hazards displayed (0 errors)\n")
    assert "Checked for races in shared memory. Not seen: bad addresses;" in repr(case)


def test_a_barrier_fault_in_one_log_does_not_explain_a_race_in_another():
    samples = Path(__file__).parents[1] / "samples"
    case = kitlib.load(samples / "wild/san_synccheck_ctest_numbered.log", samples / "h100/racecheck_analysis.log")
    case.findings["kernel"] = case.findings["kernel"].iloc[-1]
    assert {"divergent_barrier", "missing_barrier"} <= set(kitlib.diagnose(case)["rule"])


def timeout(rank):
    return f"[rank{rank}]:[E412] [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)\n"


def raised(rank):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 8, in step', "KeyError: 'label'"]
    return "".join(f"[rank{rank}]: {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("death", "words"),
    [
        (raised(0), "KeyError: 'label'"),
        ("ValueError: no batch\n", "no batch"),
        ("Segmentation fault\n", "Segmentation"),
    ],
)
def test_a_timeout_is_not_the_cause_when_another_rank_died_first(death, words):
    case = kitlib.loads(death + timeout(1) + timeout(2))
    assert kitlib.diagnose(case).empty
    assert words in kitlib.problems(case).message[0]
    assert kitlib.next_steps(case).why[0].startswith("Fix the first error")


@pytest.mark.parametrize("text", [raised(1) + timeout(1), timeout(1) + raised(0)], ids=["caught", "later"])
def test_an_exception_that_did_not_lead_to_a_timeout_leaves_it_the_cause(text):
    assert causes(text)["rule"].tolist() == ["collective_timeout"]


def xids(*places):
    return "".join(
        f"NVRM: Xid (PCI:0000:{bus}:00): 13, pid=7, name={name}, Graphics Exception\n" for bus, name in places
    )


TWO_GPUS = "index, pci.bus_id\n0, 00000000:3B:00.0\n1, 00000000:5E:00.0\n"
THREE_PROGRAMS = [("5e", "python"), ("5e", "blender"), ("5e", "gmx")]


@pytest.mark.parametrize(
    ("text", "is_blamed"),
    [
        (TWO_GPUS + xids(*THREE_PROGRAMS), True),
        (xids(*THREE_PROGRAMS), False),
        (TWO_GPUS + xids(*[("5e", "python")] * 9), False),
        (TWO_GPUS + xids(*THREE_PROGRAMS, ("3b", "python")), False),
    ],
    ids=["one GPU of two", "the only GPU", "one program", "both GPUs"],
)
def test_xids_of_several_programs_on_one_gpu_of_several_point_to_it(text, is_blamed):
    assert kitlib.diagnose(kitlib.loads(text))["rule"].tolist() == ["hardware_fault"] * is_blamed


def test_a_cooperative_launch_is_told_to_use_fewer_blocks():
    (advice,) = kitlib.diagnose(kitlib.loads("CUDA error: too many blocks in cooperative launch"))["advice"]
    assert advice.startswith("Launch fewer blocks")


@pytest.mark.parametrize(
    ("kernel", "causes"),
    [
        ("at::native::nll_loss_forward_reduce_cuda_kernel_2d", ["a label"]),
        ("at::native::indexSelectSmallIndex", ["an index"]),
        ("at::native::vectorized_elementwise_kernel", []),
    ],
)
def test_an_assertion_with_no_condition_is_known_by_a_kernel_that_asserts_nothing_else(kernel, causes):
    dumped = {"source_id": 0, "finding_id": 0, "kind": "device_assert", "severity": "error", "kernel": kernel}
    interpretation.complete(dumped)
    found = kitlib.diagnose(kitlib.Case.from_rows(sources=[{"source_id": 0}], findings=[dumped]))["summary"]
    assert [summary.partition("was given ")[2].partition(" that")[0] for summary in found] == causes
