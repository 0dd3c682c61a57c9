import ast
from pathlib import Path

import pytest

import kitlib

SAMPLES = Path(__file__).parents[1] / "samples"
pytestmark = pytest.mark.filterwarnings("ignore:Could not find source")

WHO = ["thread_x", "block_x", "offset"]


def load(name):
    (path,) = SAMPLES.glob(f"*/{name}")
    return kitlib.load(path)


def execute(cell):
    pytest.importorskip("numba_cuda")
    names = {}
    exec(cell, names)
    return names["run"].case


def faults(case):
    return set(case.findings[WHO].dropna().itertuples(index=False))


def report(*threads_and_offsets, **columns):
    same = {"source_id": 0, "kind": "invalid_access", "severity": "error", "kernel": "k", "bytes": 4, "block_x": 0}
    same |= {"access": "read", "alloc_bytes": 400} | columns
    rows = [
        same | {"finding_id": number, "thread_x": thread, "offset": offset, "address": 2**40 + offset}
        for number, (thread, offset) in enumerate(threads_and_offsets)
    ]
    return kitlib.Case.from_rows(sources=[{"source_id": 0}], findings=rows)


def test_an_overrun_is_reproduced_and_its_fix_confirmed():
    case = load("memcheck_overrun.log")
    cell = kitlib.scaffold(case)
    assert "BLOCK = 128  # guess" in cell
    assert faults(execute(cell)) == faults(case)
    fixed = execute(cell.replace("SIZE = 1_000", "SIZE = 1_024"))
    assert kitlib.compare(case, fixed)["outcome"].tolist() == ["fixed"]


def test_a_functor_is_reproduced_under_its_classs_name():
    case = report((3, 400), kernel="void q::Fold<int>::operator ()(int) const")
    assert kitlib.compare(case, execute(kitlib.scaffold(case)))[["outcome", "kernel"]].to_numpy().tolist() == [
        ["remaining", "Fold"]
    ]


def test_a_thread_that_no_block_has_is_not_reproduced():
    with pytest.raises(kitlib.KitlibError, match="needs a bad access"):
        kitlib.scaffold(report((10**18, 400)))


def test_a_wrapped_size_is_reproduced_with_nothing_guessed():
    case = load("memcheck_wrapped.log")
    cell = kitlib.scaffold(case)
    repro = execute(cell)
    assert "guess" not in cell
    assert faults(repro) >= {(0, 8, 2**30), (31, 12, (12 * 64 + 31) * 2**21)}
    assert kitlib.compare(case, repro)["reproduced"].tolist() == [1]
    assert kitlib.diagnose(repro)["rule"].tolist() == ["size_wrapped_32bit"]


@pytest.mark.parametrize(
    "name",
    [
        "memcheck_template.log",
        "memcheck_overrun.xml",
        "memcheck_misaligned.log",
        "memcheck_shared.log",
        "san_cuda8_fortran_device_frame.log",
    ],
)
def test_other_faults_recur_in_their_threads(name):
    case = load(name)
    table = kitlib.compare(case, execute(kitlib.scaffold(case)))
    assert table[["outcome", "reproduced"]].to_numpy().tolist() == [["remaining", 1]]


@pytest.mark.parametrize("points", [[(0, -8), (1, -4)], [(3, 416), (4, 9000), (9, 404)]], ids=["before", "scattered"])
def test_odd_offsets_recur_exactly(points):
    case = report(*points)
    assert faults(execute(kitlib.scaffold(case))) == faults(case)


def test_a_thread_that_walks_its_own_row_gets_a_loop():
    """Rows of 6 with a stride of 8, in a buffer that ends in the middle of row 12."""
    offsets = [(row, 4 * (8 * row + column)) for row in range(16) for column in range(6)]
    case = report(*(point for point in offsets if point[1] >= 400))
    cell = kitlib.scaffold(case)
    assert "i = 8 * cuda.grid(1)" in cell
    assert "for turn in range(6):" in cell
    assert faults(execute(cell)) == faults(case)


def test_a_thread_that_walks_down_the_rows_gets_their_stride():
    offsets = [(column, 4 * (16 * row + column)) for column in range(12) for row in range(9)]
    case = report(*(point for point in offsets if point[1] >= 400))
    cell = kitlib.scaffold(case)
    assert "i = start + 16 * turn" in cell
    assert faults(execute(cell)) >= {(0, 0, 448), (4, 0, 400)}


@pytest.mark.parametrize(("row_stride", "column_stride"), [(16, 1), (1, 12)], ids=["pitched", "transposed"])
def test_a_thread_s_number_is_split_into_a_row_and_a_column(row_stride, column_stride):
    offsets = [(thread, 4 * (thread // 12 * row_stride + thread % 12 * column_stride)) for thread in range(128)]
    case = report(*(point for point in offsets if point[1] >= 400))
    cell = kitlib.scaffold(case)
    assert "row = cuda.grid(1) // 12" in cell
    assert faults(execute(cell)) == faults(case)


def test_indices_from_data_are_not_taken_for_rows():
    offsets = [416, 9000, 404, 7720, 512, 1204, 880, 3016]
    assert "no pattern" in kitlib.scaffold(report(*enumerate(offsets)))


def test_a_vector_that_straddles_the_end_faults():
    repro = execute(kitlib.scaffold(report((7, 392), bytes=16)))
    assert repro.findings[["thread_x", "offset"]].to_numpy().tolist() == [[7, 400]]


@pytest.mark.parametrize("name", ["racecheck_hazards.log", "racecheck_analysis.log"])
def test_a_race_is_reproduced_and_a_barrier_fixes_it(name):
    cell = kitlib.scaffold(load(name))
    assert kitlib.diagnose(execute(cell))["rule"].tolist() == ["missing_barrier"]
    assert execute(cell.replace("# cuda.syncthreads() here", "cuda.syncthreads()  #")).findings.empty


@pytest.mark.parametrize(
    ("kernel", "name"),
    [("x(): pass\nimport os #", "kernel"), ("__import__", "kernel"), ("lambda", "lambda_"), ("cuda", "cuda_")],
)
def test_a_strangers_words_never_become_code(kernel, name):
    words = dict.fromkeys(["file", "function", "message", "alloc_name"], "\nimport os")
    cell = kitlib.scaffold(report((0, 400), kernel=kernel, **words))
    assert "import os" not in cell
    assert [node.name for node in ast.parse(cell).body if isinstance(node, ast.FunctionDef)] == [name]


def test_a_problem_can_be_chosen():
    case = load("memcheck_overrun.log") + load("racecheck_hazards.log")
    assert "def reverse(" in kitlib.scaffold(case, problem_id=1)


@pytest.mark.parametrize("case", [load("memcheck_leak.log"), report((0, 8))], ids=["leak", "use after free"])
def test_what_cannot_be_scaffolded_is_an_error(case):
    with pytest.raises(kitlib.KitlibError, match="scaffold needs"):
        kitlib.scaffold(case)
