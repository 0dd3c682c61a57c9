import pytest

import kitlib

FAULT = {"kind": "invalid_access", "tool": "memcheck", "kernel": "fill(int *)", "file": "a.cu", "line": 3}
RACE = {"kind": "race", "tool": "racecheck", "kernel": "fill", "space": "shared"}
NO_MEMORY = {"kind": "out_of_memory", "tool": "memcheck"}


def case_of(*findings, kernels=(), devices=(), **source):
    defaults = {"source_id": 0, "severity": "error", "occurrences": 1}
    return kitlib.Case.from_rows(
        sources=[{"source_id": 0, "format": "log", "origin": "file", "complete": True} | source],
        findings=[defaults | {"finding_id": number} | row for number, row in enumerate(findings)],
        launches=[{"source_id": 0, "launch_id": number, "kernel": name} for number, name in enumerate(kernels)],
        devices=[{"source_id": 0, "name": name} for name in devices],
    )


def run_of(*kernels, origin="cpu", **more):
    return case_of(kernels=kernels, format="run", origin=origin, **more)


def test_fixed_remaining_and_new_are_told_apart():
    before = case_of(FAULT | {"thread_x": 2, "offset": 8}, FAULT | {"thread_x": 3, "offset": 12}, RACE)
    moved = FAULT | {"thread_x": 2, "offset": 8, "kernel": "_Z4fillPi", "line": 9}
    after = case_of(moved, {"kind": "api_error"}, kernels=["fill"], format="run", origin="cpu")
    table = kitlib.compare(before, after)
    assert table[["outcome", "kind", "before", "after"]].to_numpy().tolist() == [
        ["remaining", "invalid_access", 2, 1],
        ["fixed", "race", 1, 0],
        ["new", "api_error", 0, 1],
    ]
    assert table.loc[0, ["line", "reproduced"]].tolist() == [9, 0.5]


@pytest.mark.parametrize(
    ("problem", "shows_it_fixed", "could_not_show_it"),
    [
        (FAULT, case_of(), case_of(complete=False)),
        (FAULT, case_of(), case_of(complete=None)),
        (FAULT, case_of(), case_of(checks="racecheck")),
        (FAULT, case_of(), case_of(FAULT | {"kernel": "earlier", "line": 1})),
        (FAULT, run_of("other", "fill"), run_of("other")),
        (RACE, case_of(checks="racecheck"), case_of()),
        (RACE | {"space": "global"}, run_of("fill"), run_of("fill", origin="gpu", checks="memcheck racecheck")),
        (NO_MEMORY, run_of("fill", devices=["Tesla T4"]), run_of("fill")),
        ({"kind": "api_error", "tool": "app"}, case_of(), run_of("fill")),
        ({"kind": "xid", "xid": 79}, case_of({"kind": "xid", "xid": 13}), case_of()),
        ({"kind": "leak", "tool": "memcheck"}, run_of("fill"), run_of("fill", replayed=True)),
        (RACE, run_of("fill"), run_of("fill", replayed=True)),
    ],
    ids=[
        "cut",
        "no checker",
        "other tool",
        "died first",
        "other kernel",
        "no racecheck",
        "global race",
        "no GPU",
        "no kernel",
        "no kernel log",
        "no host code",
        "not recorded",
    ],
)
def test_nothing_is_called_fixed_that_did_not_run(problem, shows_it_fixed, could_not_show_it):
    assert kitlib.compare(case_of(problem), shows_it_fixed)["outcome"][0] == "fixed"
    assert kitlib.compare(case_of(problem), could_not_show_it)["outcome"][0] == "not checked"


def test_two_clean_cases_have_nothing_to_compare():
    assert kitlib.compare(case_of(), case_of()).empty
