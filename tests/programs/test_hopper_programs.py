"""The host's side of clusters and of dependent launches."""

import pytest
from scenarios import FOLDER, causes, found, marked, rules, run

import kitlib

HOPPER = ["-arch=sm_90"]


@pytest.mark.parametrize(("scenario", "expected"), causes("dependent_launches.cu").items())
def test_a_dependent_launch_must_wait_for_what_it_uses(scenario, expected):
    case = run("dependent_launches.cu", scenario, options=HOPPER, record=True)
    assert found(case) == marked("dependent_launches.cu", scenario)
    assert rules(case) == expected
    assert not expected or rules(kitlib.replay(case)) == expected


def test_clusters_are_allowed_and_numbered_as_on_an_h200(capsys):
    run("cluster_launches.cu", options=HOPPER)
    assert capsys.readouterr().out == (FOLDER / "cluster_launches.txt").read_text()
