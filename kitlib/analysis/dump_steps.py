"""What to do with a core dump: replay it, or make one that can be replayed."""

from collections.abc import Iterator

from kitlib.analysis.frame_rows import RowValues, distinct_values, matching
from kitlib.analysis.selection import source_of
from kitlib.analysis.steps import DUMP_SETTINGS, Step, kitlib_call, program_of, with_line_information
from kitlib.case import Case
from kitlib.case.reasons import Reason


def steps_for_a_dump(case: Case, finding: RowValues) -> Iterator[Step]:
    framework = source_of(case, finding).framework
    lacks = distinct_values(matching(case.findings, source_id=finding.source_id, severity="info")["reason"])
    if finding.launch_id in case.recordings:
        why = "The dump can be replayed: its faulting blocks then run on the CPU, which finds the thread and its data."
        if case.listings.empty:
            why += " With the kernel's source files beside it, buffers get their names and lines their text."
        yield kitlib_call("kitlib.replay(case)", why, in_a_shell="kitlib replay FILE")
    elif finding.kind == "hang":
        yield _for_a_hang(finding)
    elif finding.launch_id is None:
        why = "The launch had ended before the GPU stopped, so the dump cannot be replayed. This names the thread."
        yield Step(f"compute-sanitizer --tool memcheck {program_of(framework)}", why)
    elif not lacks:
        yield Step(None, "The dump can be replayed with no GPU, which finds the thread and its data. Keep it for that.")
    if Reason.DUMP_LACKS_MEMORY in lacks:
        why = "With no skip_global_memory among its flags, and not lightweight, a dump has the data for a replay."
        flags = "CUDA_COREDUMP_GENERATION_FLAGS=skip_nonrelocated_elf_images"
        yield Step(f"{DUMP_SETTINGS} {flags} {program_of(framework)}", why)
    if Reason.DUMP_LACKS_PTX in lacks or (finding.kind == "hang" and finding.kernel and finding.line is None):
        yield from _for_line_information(framework)


def _for_a_hang(finding: RowValues) -> Step:
    if finding.launch_id is not None:
        why = "See where each warp stands, and so what waits for what."
        return kitlib_call("kitlib.plot.warps(case)", why, in_a_shell="kitlib report FILE -o report.html")
    return Step(
        "gdb -batch -ex 'thread apply all backtrace' -p PID", "The program waits on the host; this shows where."
    )


def _for_line_information(framework: str | None) -> Iterator[Step]:
    why = "Build the kernel with this and dump it again: the dump then has its source lines and its PTX."
    if framework == "pytorch":
        yield Step(
            f"CUDA_LAUNCH_BLOCKING=1 {program_of(framework)}",
            "PyTorch's own kernels are built with no -lineinfo. This names the line of Python that launched this one.",
        )
    else:
        yield Step(with_line_information(framework), why)
