"""Whole programs: each planted bug is found on its line, and each correct program gives what an H100 gave."""

import functools
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from programs import cuda_cases, numba_cases

import kitlib

PROGRAMS = {
    f"{language}.{name.removeprefix('case_')}": program
    for language, module in (("numba", numba_cases), ("cuda", cuda_cases))
    for name, program in vars(module).items()
    if name.startswith("case_")
}
BUGGY = [name for name, program in PROGRAMS.items() if " BUG " in inspect.getsource(program)]
pytestmark = pytest.mark.filterwarnings("ignore")


class Launcher:
    """What the CUDA C++ programs call `gpu`."""

    empty = staticmethod(kitlib.empty)

    def run(self, source, *args, shared=0):
        self.source = source
        self.case = kitlib.run(kitlib.Kernel.from_cuda(source, "k"), *args, shared=shared)


@functools.cache
def execute(name):
    """The Case, the output, and the kind of bug on each marked line."""
    if name.startswith("cuda."):
        launcher = Launcher()
        output = PROGRAMS[name](launcher)
        case = launcher.case
        lines = launcher.source.splitlines()
        first = 1
    else:
        with kitlib.sanitize() as run:
            output = PROGRAMS[name]()
        case = run.case
        lines, first = inspect.getsourcelines(PROGRAMS[name])
    marks = {number: mark[1] for number, line in enumerate(lines, first) if (mark := re.search(r" BUG (\w+)", line))}
    return case, output, marks


@pytest.mark.parametrize("name", BUGGY)
def test_a_planted_bug_is_found_on_its_line_and_nothing_else_is(name):
    case, _, marks = execute(name)
    findings = case.findings.query("severity != 'info'")
    follows_from_another = findings["caused_by"].notna()
    own = findings[~follows_from_another]
    assert len(own)
    # A bug between two lines is marked on both, and reported on one.
    assert set(zip(own["line"], own["kind"], strict=True)) <= marks.items()
    assert set(findings["kind"][follows_from_another]) <= {"uninitialized_read"}
    hazards = case.hazards[case.hazards["finding_id"].isin(own["finding_id"])]
    assert {*hazards["first_line"], *hazards["second_line"]} == {line for line in marks if marks[line] == "race"}
    assert len(kitlib.diagnose(case)) <= 1


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - BUGGY))
def test_a_correct_program_draws_no_alarm_and_gives_the_gpus_output(name):
    case, output, _ = execute(name)
    assert case.findings.query("severity != 'info'").empty
    wanted = np.load(Path(__file__).parent / "programs" / "outputs.npz")[name]
    if wanted.dtype.kind in "iub":
        np.testing.assert_array_equal(output, wanted)
    else:
        np.testing.assert_allclose(output, wanted, rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "faults"),
    [("numba.missing_guard", 24), ("numba.allocation_size_wrapped_to_32_bits", 2048), ("cuda.null_pointer", 4)],
)
def test_every_faulting_access_is_counted(name, faults):
    case, *_ = execute(name)
    assert case.findings.query("kind == 'invalid_access'")["occurrences"].sum() == faults
    assert case.accesses["faults"].sum() == faults


@pytest.mark.parametrize(
    ("name", "access", "counts"),
    [
        ("numba.tiled_matmul", "read", [1536] * 9),
        ("numba.shuffle_reduction", "write", [4] * 4),
        ("numba.saxpy_grid_stride_on_host_arrays", "write", [1024, 1024, 953]),
    ],
)
def test_each_blocks_accesses_are_counted(name, access, counts):
    rows = execute(name)[0].accesses.query("space == 'global' and access == @access")
    assert rows.groupby(["block_z", "block_y", "block_x"])["occurrences"].sum().tolist() == counts
