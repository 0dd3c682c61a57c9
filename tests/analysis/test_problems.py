import pytest
from hypothesis import given
from hypothesis import strategies as st

import kitlib
from kitlib.analysis import analyse
from kitlib.reference.short_names import short_name


def case_of(*findings, **frames):
    defaults = {"source_id": 0, "kind": "invalid_access", "severity": "error", "occurrences": 1}
    rows = [defaults | {"finding_id": number} | finding for number, finding in enumerate(findings)]
    return kitlib.Case.from_rows(sources=[{"source_id": 0}], findings=rows, **frames)


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("fill", "fill"),
        ("fill(int *, int)", "fill"),
        ("_Z10fold_tilesPfPKfi", "fold_tiles"),
        ("_Z4scan6Matrix", "scan"),
        ("_ZNK4stem4growEfi", "stem::grow"),
        ("_ZN12_GLOBAL__N_14normILi2EEEvPf", "norm"),
        ("_ZN3sim7stenc", "sim::stenc"),
        ("void sim::stencil<float, (int)2>(const T1 *, sim::Tile<T1, T2>, int)", "sim::stencil"),
        ("[clone void sim::stencil<float>(T1 *)] T1 sim::fetch<float>(const T1 *, int)", "sim::fetch"),
        ("void at::native::(anonymous namespace)::gather<4, float>(long)", "at::native::gather"),
        ("cudapy::__main__::area_241[abi:cw51cXTL](long long)", "area"),
        (
            "void q::<unnamed>::Fold<main::[lambda(int) (instance 2)]>::operator ()<long>(T1) const",
            "q::Fold::operator()",
        ),
        ("demo::case::_3clocals_3e::fill[abi:v1,cw51cXTL](Array<float, (int)1, C>)", "fill"),
        ("_ZN4demo4fillB2v1B8cw51cXTLE5ArrayIfLi1E1C7mutable7alignedE", "fill"),
        ("_ZN6cudapy8__main__8fill$241E5ArrayIfLi1E1CE", "fill"),
        ("<module>", "<module>"),
    ],
)
def test_names_are_shortened(name, short):
    assert short_name(name) == short


@given(st.text("_ZN0129<>()[]: ab", min_size=1).filter(str.strip))
def test_any_name_has_a_short_form(name):
    assert 0 < len(short_name(name)) <= 2 * len(name)


def test_repeats_fold_and_errors_come_first():
    place = {"kernel": "fill(int *)", "file": "a.cu", "line": 3}
    case = case_of(
        {"kind": "leak", "severity": "warning"},
        place | {"occurrences": 5},
        place | {"kernel": "_Z4fillPi", "file": "/src/a.cu"},
        place | {"line": 4},
    )
    table = kitlib.problems(case)
    assert table["kind"].tolist() == ["invalid_access", "invalid_access", "leak"]
    assert table["occurrences"].tolist() == [6, 1, 1]
    assert table.loc[0, ["kernel", "file", "line", "finding_id"]].tolist() == ["fill", "a.cu", 3, 1]
    assert analyse(case).findings["problem_id"].tolist() == [2, 0, 0, 1]


def test_echoes_are_set_aside():
    echo = {"kind": "api_error", "error_name": "cudaErrorLaunchFailure", "caused_by": 0}
    table = kitlib.problems(case_of({}, echo | {"api": "cudaFree"}, echo | {"api": "cudaMemcpy"}))
    assert table[["kind", "occurrences", "echoes"]].to_numpy().tolist() == [["invalid_access", 1, 2]]


def test_a_fault_in_a_header_is_placed_on_the_users_line():
    frames = [
        {"stack_id": 0, "side": "host", "depth": 0, "file": "main.cu", "line": 90},
        {"stack_id": 0, "side": "device", "depth": 0, "file": "/usr/local/cuda/include/crt/mma.hpp", "line": 7},
        {"stack_id": 0, "side": "device", "depth": 1, "file": "mine.cu", "line": 35},
        {"stack_id": 1, "side": "host", "depth": 0, "file": "C:\\env\\site-packages\\numba\\driver.py", "line": 1},
        {"stack_id": 1, "side": "host", "depth": 1, "file": "solve.py", "line": 91},
    ]
    case = case_of(
        {"file": "sm_30_intrinsics.hpp", "line": 110, "stack_id": 0},
        {"kind": "api_error", "stack_id": 1},
        {"file": "cuda_utils.h", "line": 2, "stack_id": 0},
        backtraces=frames,
    )
    places = kitlib.problems(case)[["file", "line"]].to_numpy().tolist()
    assert places == [["mine.cu", 35], ["solve.py", 91], ["cuda_utils.h", 2]]


def test_no_findings_give_no_problems():
    table = kitlib.problems(kitlib.Case.from_rows())
    assert table.empty
    assert table.dtypes.to_dict() == kitlib.problems(case_of({})).dtypes.to_dict()


def test_an_assertion_and_the_sanitizers_report_of_it_are_one_problem():
    case = kitlib.loads(
        "a.cu:9: void check(int): block: [0,0,0], thread: [3,0,0] Assertion `i < n` failed.\n"
        "========= Warp assert\n=========     at __assertfail+0x19a0\n"
    )
    assert kitlib.problems(case)[["kernel", "occurrences", "echoes"]].to_numpy().tolist() == [["check", 1, 1]]
