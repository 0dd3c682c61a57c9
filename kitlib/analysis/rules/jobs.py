"""Causes around a job: its time limits, its other ranks, and the host's memory."""

from collections.abc import Iterator

from kitlib.analysis.frame_rows import first, matching
from kitlib.analysis.phrases import first_few, quoted
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import groups, reported, source_of, split_by
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import format_bytes

_RANKS_LISTED = 8


def watchdog_timeout(case: Case) -> Iterator[Diagnosis]:
    """The driver stopped a kernel for running too long."""
    for run in groups(reported(case, errors=("cudaErrorLaunchTimeout",))):
        # A framework's own kernels are seldom that slow, so there the GPU may have hung.
        is_a_frameworks = source_of(case, first(run)).framework not in (None, "numba")
        yield Diagnosis(
            "medium" if is_a_frameworks else "high",
            "A kernel ran for longer than the driver's watchdog allows.",
            "cudaErrorLaunchTimeout: the driver ended the kernel. On a GPU that drives a display, the limit is a few "
            "seconds; on Windows it is 2 by default.",
            "Split the work into shorter launches, use a GPU with no display, or raise the limit (TdrDelay on "
            "Windows). If the kernel should be quick, look for a loop that never ends, and for a GPU "
            "that hangs: Xid 8 in the kernel log.",
            {"findings": run},
        )


def host_memory(case: Case) -> Iterator[Diagnosis]:
    """The host could not pin the memory that was asked for."""
    for run in split_by(reported(case, reasons=(Reason.PINNED_MEMORY,)), "source_id"):
        sizes = run["bytes"].dropna()
        request = f"The request for {format_bytes(int(sizes.iloc[0]))}" if len(sizes) else "The request"
        yield Diagnosis(
            "high",
            "The host's pinned memory ran out, not the GPU's.",
            f"{quoted(run)} {request} was for pinned memory, which is the host's RAM and cannot be swapped out.",
            "Pin less at once: fewer data-loader workers or prefetched batches, or pin_memory=False. Check `free -h` "
            "and a container's memory limit; WSL allows only a little pinned memory. A larger GPU does not help.",
            {"findings": run},
        )


def host_shared_memory(case: Case) -> Iterator[Diagnosis]:
    """The host's /dev/shm has no room."""
    failures = reported(case, reasons=(Reason.HOST_SHARED_MEMORY,))
    if len(failures):
        yield Diagnosis(
            "high",
            "The host's shared memory, /dev/shm, is too small or full.",
            f"{quoted(failures)} This is not the GPU's memory.",
            "Check it with `df -h /dev/shm`. A container has 64 MiB by default: start it with --shm-size=8g or "
            "--ipc=host, or in Kubernetes mount an emptyDir of medium Memory there.",
            {"findings": failures},
        )


def collective_timeout(case: Case) -> Iterator[Diagnosis]:
    """Ranks waited in a collective operation for one that never came."""
    timeouts = reported(case, errors=("ncclTimeout",), reasons=(Reason.COLLECTIVE_TIMEOUT,))
    for run in split_by(timeouts, "source_id"):
        timeout = first(run)
        errors = matching(case.findings, source_id=timeout.source_id, severity="error")
        # A rank that failed earlier is why the others waited.
        if (errors["finding_id"] < timeout.finding_id).any():
            continue
        ranks = sorted(run["process_rank"].dropna().unique())
        listed = first_few(ranks, _RANKS_LISTED)
        who = f"{'Rank' if len(ranks) == 1 else 'Ranks'} {listed} timed out. " if ranks else ""
        yield Diagnosis(
            "high",
            "A collective operation timed out: some rank did not take its part in it.",
            who + quoted(run),
            "Look at the ranks that report no timeout, or another operation: one may have crashed, be busy with a "
            "checkpoint or with data, or have taken another branch or number of batches. If all wait in the same "
            "operation, suspect the links between the GPUs.",
            {"findings": run},
        )
