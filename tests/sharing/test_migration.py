"""A case file of the first release has no reasons. before_reasons.kitcase was written by that release."""

from pathlib import Path

import pandas as pd
import pytest

import kitlib
from kitlib.readers.migration import migrate

RELEASED = Path(__file__).with_name("before_reasons.kitcase")
# What that release diagnosed in it.
CAUSES = [
    ("hardware_fault", "The driver says so, though with no Xid."),
    ("wrong_architecture", "The build has sm_86."),
    ("launch_exceeds_limit", "It needs 128 KiB and the limit is 99 KiB: 29 KiB too much."),
    ("index_out_of_range", "The check `i < n` failed 2 times."),
    ("index_out_of_range", "The check `t >= 0 && t < n_classes` failed 1 time."),
    ("working_set_too_large", "3.5 GiB in use + 1 GiB asked for = 4.5 GiB, against 4 GiB."),
    ("checker_did_not_run", "Error: Device not supported"),
    ("report_incomplete", "It counts some warnings, and the text has none."),
]


@pytest.fixture(scope="module")
def case():
    return kitlib.load(RELEASED)


@pytest.mark.parametrize(("rule", "evidence"), CAUSES)
def test_it_keeps_its_diagnoses(case, rule, evidence):
    assert evidence in " ".join(kitlib.diagnose(case).query("rule == @rule")["evidence"])


def test_it_keeps_its_problems_and_gets_no_cause_that_it_should_not(case):
    assert len(kitlib.problems(case)) == 11
    assert set(kitlib.diagnose(case)["rule"]) == {rule for rule, _ in CAUSES} | {"use_after_free"}


def test_the_findings_of_its_runs_get_their_reasons(case):
    of_runs = case.findings[case.findings["launch_id"].notna()]
    assert of_runs["reason"].unique().tolist() == ["step_limit", "index_check", "freed"]


def test_saved_again_it_is_not_migrated_twice(case, tmp_path):
    changed = kitlib.Case.from_rows(case.texts, **case.frames | {"findings": case.findings.assign(reason=None)})
    again = kitlib.load(kitlib.save(changed, tmp_path / "a.kitcase"))
    pd.testing.assert_frame_equal(again.findings, changed.findings)


def test_the_limit_that_the_first_release_added_to_a_message_becomes_a_figure():
    message = "Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.00GiB Limit:      4096"
    case = kitlib.Case.from_rows(findings=[{"kind": "out_of_memory", "message": message}])
    assert migrate(case).findings["limit_bytes"].item() == 4096
