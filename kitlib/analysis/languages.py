"""Which vocabulary a row is to be spoken of in."""

from kitlib.analysis.frame_rows import RowValues, first, matching, records
from kitlib.analysis.selection import once_per_case, source_of
from kitlib.case import Case
from kitlib.reference.vocabularies import CUDA, NUMBA, TRITON, Vocabulary, vocabulary_of

_C_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp")


def is_c(file: str | None) -> bool:
    return bool(file and file.endswith(_C_SUFFIXES))


def kernel_vocabulary(case: Case, finding: RowValues) -> Vocabulary:
    """That of a finding's kernel. A run knows its language; a log has only its file's name, and its framework."""
    if finding.launch_id in _by_launch(case):
        return _by_launch(case)[finding.launch_id]
    if finding.element_bytes is not None:
        return TRITON
    return _by_file(case, finding, finding.file)


def host_vocabulary(case: Case, finding: RowValues) -> Vocabulary:
    """That of the host's code around a finding. Python may launch a kernel that is written in C++."""
    of_kernel = kernel_vocabulary(case, finding)
    frames = matching(case.backtraces, stack_id=finding.stack_id, side="host")
    return of_kernel if not of_kernel.has_threads or frames.empty else _by_file(case, finding, first(frames).file)


def _by_file(case: Case, finding: RowValues, file: str | None) -> Vocabulary:
    if is_c(file):
        return CUDA
    launched = matching(case.launches, source_id=finding.source_id)["language"].dropna()
    if len(launched):
        return vocabulary_of(launched.iloc[-1])
    source = source_of(case, finding)
    is_python = source.format == "run" and source.framework is None and file is not None
    # A log has threads and bytes, whatever made it.
    of_framework = vocabulary_of(source.framework)
    return NUMBA if is_python else of_framework if of_framework.has_threads else CUDA


@once_per_case
def _by_launch(case: Case) -> dict[int, Vocabulary]:
    """A run names no language for CUDA C++ and PTX."""
    runs = matching(case.sources, format="run")["source_id"]
    launches = case.launches[case.launches["source_id"].isin(runs) | case.launches["language"].notna()]
    return {launch.launch_id: vocabulary_of(launch.language) for launch in records(launches)}
