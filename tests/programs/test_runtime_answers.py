"""The runtime against a GPU's recorded answers."""

import contextlib
import io

import pytest
from scenarios import FOLDER, run

import kitlib
from kitlib.running.engine.native import library
from kitlib.running.frontends.cpp import building

TIMING = {
    "order_pageable_copy_then_nonblocking_kernel": "unordered_streams",
    "order_memcpy_peer_after_nonblocking": "unordered_streams",
    "order_overlapping_copy": "overlapping_copy",
}
"""On a GPU these give wrong values now and then. Here the values are right, and there is a finding of this reason."""
OF_THE_BOARD = {"34", "36", "37", "38", "108", "134", "6"}
"""The attributes of its bus, its host, its memory and L2 cache, and the limit that follows from the cache."""


def answers(text):
    return {question: answer.split() for question, _, answer in (line.partition(":") for line in text.splitlines())}


RECORDED = answers((FOLDER / "runtime_answers.txt").read_text())


def ask(*questions):
    library.library("checks")  # or its first compile could outlast a question's alarm
    with contextlib.redirect_stdout(io.StringIO()) as output:
        case = run("runtime_answers.cu", *questions)
    return answers(output.getvalue()), case


@pytest.mark.slow
def test_the_runtime_answers_as_an_h200_did():
    expected = {
        name: answer for name, answer in RECORDED.items() if name not in (*TIMING, "attributes", "limit_defaults")
    }
    assert ask(*expected)[0] == expected


@pytest.mark.parametrize(("question", "reason"), TIMING.items())
def test_what_goes_wrong_by_chance_on_a_gpu_is_always_a_finding(question, reason):
    assert ask(question)[1].findings.query("severity == 'error'")["reason"].tolist() == [reason]


def test_figures_are_the_gpus_and_no_feature_is_claimed_that_it_lacks():
    for question, given in ask("attributes", "limit_defaults")[0].items():
        assert len(given) >= 7
        assert {each.partition("=")[0] for each in set(given) - set(RECORDED[question])} <= OF_THE_BOARD


@pytest.mark.parametrize(
    ("question", "kinds"),
    [
        ("graph_relaunch_after_free", []),
        ("graph_relaunch_with_auto_free", []),
        ("graph_general_nodes", []),
        ("order_one_graph_in_two_streams", []),
        ("wait_async_pinned_to_pinned", []),
        ("recursion_200_deep_with_64KiB", []),
        ("graph_relaunch_with_unfreed_memory", ["api_error"]),
        ("fault_graph_memory_after_its_free", ["api_error", "invalid_access"]),
        ("fault_recursion_200_deep_by_default", ["hardware_exception"]),
    ],
)
def test_verdicts(question, kinds):
    given, case = ask(question)
    assert given[question] == RECORDED[question]
    assert case.findings.query("severity == 'error'")["kind"].tolist() == kinds


def test_a_replay_overflows_the_same_stack():
    case = run("runtime_answers.cu", "fault_recursion_200_deep_by_default", record=True)
    (message,) = kitlib.replay(case).findings["message"]
    assert message.endswith("stack of 1,024 bytes")


@pytest.mark.parametrize(
    ("options", "device", "is_refused"),
    [
        (["-arch=sm_86"], "Tesla T4", True),
        (["-gencode", "arch=compute_80,code=sm_80"], "Tesla T4", True),
        (["-arch=sm_75"], "Tesla T4", False),
        (["-arch=sm_86"], None, False),
        ([], "Tesla T4", False),
    ],
)
def test_a_build_for_a_newer_gpu_does_not_launch(options, device, is_refused):
    module = kitlib.Module.from_cuda("__global__ void idle() {}", options=options)
    case = kitlib.run(module["idle"], 1, 1, device=device, record=True)
    assert kitlib.diagnose(case)["rule"].tolist() == ["wrong_architecture"] * is_refused
    if is_refused:
        assert kitlib.diagnose(kitlib.replay(case))["rule"].tolist() == ["wrong_architecture"]


@pytest.mark.slow
def test_nor_does_a_program_that_was_built_for_one(tmp_path, capsys):
    source = tmp_path / "idle.cu"
    source.write_text(
        '#include <cstdio>\n__global__ void k() {}\nint main() { k<<<1, 1>>>(); printf("%d\\n", cudaGetLastError()); }'
    )
    kitlib.run_file(source, options=["-arch=sm_86"], device="Tesla T4")
    program = str(building.build_for_cpu([source], ["-arch=sm_86"]))
    for device in ("Tesla T4", "RTX 4090"):
        kitlib.run_command([program], backend="cpu", device=device)
    assert capsys.readouterr().out.split() == ["209", "209", "0"]
