"""What to run, or to ask the reporter for, when the evidence names no cause."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from kitlib.analysis.coverage import SANITIZER_TOOLS
from kitlib.analysis.frame_rows import RowValues, matching, where
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.reference.error_codes import is_sticky
from kitlib.reference.status_meanings import library_of
from kitlib.reference.xids import XIDS

DUMP_SETTINGS = "CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 CUDA_COREDUMP_FILE=crash.%p.nvcudmp"

_MOST_STEPS = 4
_MOST_PROBLEMS = 10
_PYTHON_FRAMEWORKS = {"pytorch", "triton", "vllm", "numba", "jax", "tensorflow", "cupy", "paddle"}
_ON_PYTORCH = {"pytorch", "triton", "vllm"}
# A pool hides an overrun from the sanitizer, since the memory next to a buffer is valid too.
_WITHOUT_A_POOL = {
    **dict.fromkeys(_ON_PYTORCH, "PYTORCH_NO_CUDA_MEMORY_CACHING=1"),
    "jax": "XLA_PYTHON_CLIENT_ALLOCATOR=platform",
    "tensorflow": "TF_GPU_ALLOCATOR=cuda_malloc",
}
# These take most of the GPU at their start, which leaves none for a library or another process.
_WITHOUT_PREALLOCATION = {
    "jax": "XLA_PYTHON_CLIENT_PREALLOCATE=false",
    "tensorflow": "TF_FORCE_GPU_ALLOW_GROWTH=true",
}
_LINE_INFORMATION = {"numba": "@cuda.jit(lineinfo=True)", "triton": "unset TRITON_DISABLE_LINE_INFO"}
_LIBRARY_LOGS = {
    "cuBLAS": "CUBLAS_LOGINFO_DBG=1 CUBLAS_LOGDEST_DBG=stderr",
    "cuDNN": "CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=stderr",
    "cuSPARSE": "CUSPARSE_LOG_LEVEL=1",
    "cuSOLVER": "CUSOLVERDN_LOG_LEVEL=1",
    "NCCL": "NCCL_DEBUG=INFO",
}
# The ends of the names of libraries' statuses.
_FAILS_TO_START = ("NOT_INITIALIZED", "INTERNAL_ERROR", "SETUP_FAILED", "INITIALIZATION_FAILED")
_FAILS_IN_A_KERNEL = ("EXECUTION_FAILED", "EXEC_FAILED", "MAPPING_ERROR", "LAUNCH_FAILURE", "UnhandledCudaError")
_NO_SUCH_GPU = ("cudaErrorInvalidDevice", "cudaErrorDevicesUnavailable", "cudaErrorInitializationError")
_FAULTS = ("invalid_access", "misaligned_access", "hardware_exception", "uvm_fault", "device_assert")


class Step(NamedTuple):
    command: str | None
    """None where there is only something to ask for."""
    why: str
    is_kitlibs: bool = False
    """Whether the command is one of kitlib's own, which a reporter may not have."""
    in_a_shell: str | None = None
    """For a call of Python's on a variable `case`: the command that stands in for it."""


def kitlib_call(call: str, why: str, in_a_shell: str = "kitlib report SAVED.kitcase -o report.html") -> Step:
    return Step(call, why, is_kitlibs=True, in_a_shell=in_a_shell)


def with_line_information(framework: str | None) -> str:
    """How to build a kernel so that its lines are known."""
    return _LINE_INFORMATION.get(framework or "", "nvcc -lineinfo YOUR_SOURCE.cu")


def program_of(framework: str | None) -> str:
    if framework == "vllm":
        return "vllm serve YOUR_MODEL --enforce-eager"
    return "python YOUR_SCRIPT.py" if framework in _PYTHON_FRAMEWORKS else "YOUR_PROGRAM"


class _Known:
    """What the case holds already, and so need not be asked for."""

    def __init__(self, case: Case, source: pd.DataFrame) -> None:
        real = where(case.sources, case.sources["origin"] != "cpu")
        self.framework = next(iter([*source["framework"].dropna(), *real["framework"].dropna()]), None)
        self.settings = set(" ".join(real["settings"].dropna()).split())
        self.tools = set(" ".join(real["checks"].dropna()).split())
        self.tools |= set(case.findings["tool"][case.findings["source_id"].isin(real["source_id"])]) & SANITIZER_TOOLS
        if real["declared_hazards"].notna().any():
            self.tools.add("racecheck")
        # A summary with no findings does not name its tool, and memcheck is the default.
        if not self.tools and real["declared_errors"].notna().any():
            self.tools.add("memcheck")
        gpus = matching(case.devices, numbering="nvml")
        self.has_gpus = bool(len(gpus))
        self.has_memory_over_time = self.has_gpus and bool(gpus.duplicated(["source_id", "device"]).any())
        formats = set(", ".join(real["format"].dropna()).split(", "))
        self.has_bug_report = "nvidia-bug-report" in formats
        self.has_kernel_log = self.has_bug_report or "xid" in formats or "dmesg" in self.settings
        self.dump_file = next(iter(source["dump_file"].dropna()), None)
        self.is_rocm = "rocm" in " ".join(source["settings"].dropna()).split()
        self.has_snapshot = bool(case.memory_events["source_id"].isin(real["source_id"]).any())
        self.has_source_code = bool(len(case.listings))

    @property
    def program(self) -> str:
        return program_of(self.framework)

    def rerun(self, setting: str | None, why: str) -> Iterator[Step]:
        """The program with a setting such as `NAME=1`, unless the case shows that it is on."""
        if setting and setting.partition("=")[0] not in self.settings:
            yield Step(f"{setting} {self.program}", why)

    def sanitize(self, tool: str, why: str) -> Iterator[Step]:
        """The program under one of the sanitizer's tools, unless the case has that tool's output."""
        if tool not in self.tools:
            setting = _WITHOUT_A_POOL.get(self.framework or "")
            yield Step(" ".join(filter(None, [setting, f"compute-sanitizer --tool {tool}", self.program])), why)


def next_steps(case: Case, unexplained: list[RowValues]) -> list[Step]:
    """For a case with these problems, each given by its first finding. With none, for the evidence that is missing."""
    steps: list[Step] = []
    for finding in unexplained[:_MOST_PROBLEMS]:
        source = matching(case.sources, source_id=finding.source_id)
        known = _Known(case, source)
        is_run = source["format"].isin(["run"]).any()
        steps += _for_a_run(finding, known) if is_run else _for_a_report(finding, known)
    if not unexplained:
        steps += _for_no_finding(case, _Known(case, case.sources))
    if not steps:
        steps.append(Step(None, "A small program that shows the fault is needed, with the command that runs it."))
    distinct: dict[str, Step] = {}
    for step in steps:
        distinct.setdefault(step.command or step.why, step)
    return list(distinct.values())[:_MOST_STEPS]


def _for_a_run(finding: RowValues, known: _Known) -> Iterator[Step]:
    if finding.reason == Reason.ENDED_EARLY:
        yield Step(None, "The program's own output says why it stopped. Fix that, and run it again.")
    elif finding.reason in (Reason.INTERRUPTED, Reason.TIME_LIMIT):
        yield Step(None, "Run it to its end, with a smaller input or a sample of its blocks if it takes too long.")
    elif finding.kind == "tool_error":
        yield from known.sanitize("memcheck", "On a GPU, this checks what could not be checked here.")
    elif finding.kind == "out_of_memory":
        yield kitlib_call("kitlib.plot.timeline(case)", "See which lines hold the memory at the failure.")
    elif finding.kind == "invalid_access" and finding.launch_id is not None:
        why = "See where the accesses land, and work back from the index on the faulting line."
        yield kitlib_call(f"kitlib.plot.accesses(case, launch={finding.launch_id})", why)
    else:
        yield kitlib_call("kitlib.plot.source(case)", "Read the code around the line that is named.")


def _for_a_report(finding: RowValues, known: _Known) -> Iterator[Step]:
    name = finding.error_name or ""
    if known.is_rocm:
        yield from _for_rocm(known)
    elif finding.kind == "tool_error":
        yield from _whole_report(known)
    elif finding.reason in (Reason.RANK_FAILED, Reason.COLLECTIVE_TIMEOUT):
        yield Step(None, "Fix the first error. The ranks that timed out were waiting for the one that it stopped.")
    elif finding.kind == "out_of_memory":
        yield from _for_memory(finding, known)
    elif finding.kind == "xid":
        yield from _for_an_xid(finding, known)
    elif finding.tool in SANITIZER_TOOLS and finding.kind != "api_error":
        yield from _for_a_sanitizers_finding(finding, known)
    elif library := library_of(name):
        yield from _for_a_library(library, name, known)
    elif finding.kind in _FAULTS or is_sticky(name) or name == "cudaErrorUnknown":
        yield from _for_a_fault(finding, known)
    elif name in _NO_SUCH_GPU:
        yield Step("echo $CUDA_VISIBLE_DEVICES", "A program sees only these GPUs, and counts them from 0.")
        yield from _gpus(known)
    else:
        yield from _blocking(known)
        yield from known.sanitize("memcheck", "It reports each CUDA call that fails, with the stack that made it.")
        yield from _versions(known)


def _for_a_fault(finding: RowValues, known: _Known) -> Iterator[Step]:
    if known.dump_file:
        why = "The driver wrote a core dump, which has the block and the source line."
        yield Step(f"kitlib show {shlex.quote(known.dump_file)}", why, is_kitlibs=True)
    if finding.kernel is None:
        yield from _blocking(known)
    is_assertion = finding.kind == "device_assert" or finding.error_name == "cudaErrorAssert"
    if is_assertion and finding.subject is None:
        yield Step(f"{known.program} 2>&1 | grep -i -m 5 assert", "The failed check is printed above the error.")
    elif is_assertion:
        yield Step(None, "The input that fails is needed, to hold against the check that it breaks.")
    else:
        yield from known.sanitize("memcheck", "It names the kernel, the thread and the address of a bad access.")
        if not known.dump_file:
            yield from _core_dump(known)
        yield from _kernel_log(known)


def _for_a_sanitizers_finding(finding: RowValues, known: _Known) -> Iterator[Step]:
    if finding.line is None and finding.kernel:
        why = "Build with this and run the sanitizer again: the report then names the source line."
        yield Step(with_line_information(known.framework), why)
    elif not known.has_source_code:
        yield Step(None, "The code around that line is needed, with the sizes of its launch and buffers.")
    if finding.kind in _FAULTS:
        yield from known.sanitize("initcheck", "A bad index or pointer may have been read from unwritten memory.")
        yield from known.sanitize("racecheck", "A bad index may come from a race in shared memory.")
    elif finding.kind == "barrier":
        yield from known.sanitize("racecheck", "It shows which accesses the faulty barrier leaves unordered.")
    yield from known.sanitize("memcheck", "A bad access, which only memcheck reports, may lie behind this.")


def _for_memory(finding: RowValues, known: _Known) -> Iterator[Step]:
    yield from _gpus(known)
    yield from _without_preallocation(known)
    if known.framework in _ON_PYTORCH and not known.has_snapshot:
        yield Step(
            "torch.cuda.memory._record_memory_history()",
            'Call this at the start, and `torch.cuda.memory._dump_snapshot("snapshot.pickle")` when the error is '
            "caught. The snapshot shows which lines hold the memory, and whether it is fragmented.",
        )
    elif not known.has_memory_over_time:
        yield Step(
            "nvidia-smi --query-gpu=timestamp,index,name,memory.used,memory.total --format=csv -lms 500",
            "Run this beside the program. It shows whether the memory fills at once, grows, or was full before.",
        )


def _for_an_xid(finding: RowValues, known: _Known) -> Iterator[Step]:
    suspect = XIDS[finding.xid].blames if finding.xid in XIDS else "driver"
    if suspect == "application" or finding.xid == 43:
        yield from known.sanitize("memcheck", "The driver stopped a program that faulted; this names the kernel.")
    if known.has_bug_report:
        yield Step(None, "What ran at that time is needed, and whether it also fails on another GPU or driver.")
    else:
        yield Step("sudo nvidia-bug-report.sh", "It collects the driver's whole log, its version and the GPUs' health.")


def _for_rocm(known: _Known) -> Iterator[Step]:
    yield Step(
        "rocm-smi", "This log is from an AMD GPU, on which NVIDIA's tools do not run. It shows that GPU's state."
    )
    yield from known.rerun("AMD_SERIALIZE_KERNEL=3", "This makes an error show at the call that caused it.")


def _for_a_library(library: str, name: str, known: _Known) -> Iterator[Step]:
    if library == "NCCL":
        yield from known.rerun(_LIBRARY_LOGS[library], "NCCL then prints which call failed, and on which rank.")
        if "topology" not in known.settings:
            yield Step("nvidia-smi topo -m", "It shows the links between the GPUs, over which NCCL talks.")
        return
    if name.endswith(_FAILS_TO_START):
        yield from _gpus(known, f"{library} fails like this when the GPU has no memory left for it.")
        yield from _without_preallocation(known)
    if name.endswith(_FAILS_TO_START + _FAILS_IN_A_KERNEL):
        yield from _blocking(known, f"An earlier kernel's fault often surfaces in {library}; this shows it in place.")
    else:
        yield from known.rerun(_LIBRARY_LOGS.get(library), f"{library} then logs the call that it refuses.")
    yield from _versions(known)
    if name.endswith(_FAILS_IN_A_KERNEL):
        yield from known.sanitize("memcheck", "It names the kernel, the thread and the address of a bad access.")


def _for_no_finding(case: Case, known: _Known) -> Iterator[Step]:
    sources = case.sources
    if known.is_rocm:
        yield from _for_rocm(known)
    elif sources["ending"].notna().any():
        yield from known.sanitize("memcheck", "It shows whether a kernel or a CUDA call failed before the program did.")
        if known.framework not in _PYTHON_FRAMEWORKS:
            yield Step("gdb -batch -ex run -ex backtrace --args YOUR_PROGRAM", "It prints the stack of a crash.")
        elif "faulthandler" not in known.settings:
            yield Step("python -X faulthandler YOUR_SCRIPT.py", "If a signal ends the program, this prints its stack.")
    elif len(sources) and sources["format"].isin(["source"]).all():
        yield Step("kitlib run YOUR_FILE", "It checks the code on this machine, with no GPU.", is_kitlibs=True)
    elif (
        sources["declared_errors"].notna().any() and sources["complete"].all() and not sources["declared_errors"].any()
    ):
        yield from known.sanitize("racecheck", "Only racecheck sees races in shared memory.")
        yield from known.sanitize("memcheck", "racecheck does not see bad accesses.")
    elif len(case.memory_events) and sources["format"].isin(["torch-snapshot"]).all():
        why = "No request failed, and no leak shows. See which lines hold the memory at its peak."
        yield kitlib_call("kitlib.plot.timeline(case)", why, in_a_shell="kitlib report FILE -o report.html")
    elif sources["complete"].notna().any() and not sources["format"].isin(["unreadable"]).all():
        yield from _whole_report(known)
    else:
        yield Step(
            f"{known.program} 2>&1 | tee run.log", "The program's whole output is needed, as text, with its error."
        )
        yield from _gpus(known)
        yield from _kernel_log(known)


def _whole_report(known: _Known) -> Iterator[Step]:
    yield Step(
        f"compute-sanitizer --print-limit 0 --target-processes all --log-file report.log {known.program}",
        "This keeps the whole report, of child processes too, in one file.",
    )


def _blocking(known: _Known, why: str = "") -> Iterator[Step]:
    why = why or "An error normally shows at some later call. This makes it show at the call that caused it."
    yield from known.rerun("CUDA_LAUNCH_BLOCKING=1", why)


def _without_preallocation(known: _Known) -> Iterator[Step]:
    setting = _WITHOUT_PREALLOCATION.get(known.framework or "")
    yield from known.rerun(setting, "The framework otherwise takes most of the GPU at its start.")


def _gpus(known: _Known, why: str = "") -> Iterator[Step]:
    if not known.has_gpus:
        yield Step("nvidia-smi", f"It shows the GPUs, the driver, and who holds their memory. {why}".strip())


def _core_dump(known: _Known) -> Iterator[Step]:
    # The driver leaves expandable segments out of a dump.
    plain = " PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False" if "expandable_segments" in known.settings else ""
    yield Step(
        f"{DUMP_SETTINGS}{plain} {known.program}",
        "The program runs at full speed, and leaves a core dump at the fault. That has the kernel, the line and "
        "the data, and `kitlib replay` finds the bad value in it with no GPU.",
    )


def _kernel_log(known: _Known) -> Iterator[Step]:
    if not known.has_kernel_log:
        yield Step("sudo dmesg -T | grep -i -E 'xid|nvrm'", "On Linux, an Xid tells a program's fault from the GPU's.")


def _versions(known: _Known) -> Iterator[Step]:
    if "collect_env" in known.settings:
        return
    why = "It shows the versions of CUDA's libraries, which must suit each other and the driver."
    if known.framework in _ON_PYTORCH:
        yield Step("python -m torch.utils.collect_env", why)
    elif known.framework in _PYTHON_FRAMEWORKS:
        yield Step("pip list | grep -i -E 'nvidia|cuda|cudnn'", why)
    else:
        yield Step("ldd YOUR_PROGRAM | grep -E 'libcu|libnccl'", why)
