import pytest
from scenarios import FOLDER, causes, found, marked, rules, run

import kitlib


@pytest.mark.parametrize(("scenario", "expected"), causes("host_bugs.cu").items())
def test_a_buggy_program_gives_all_its_findings_and_no_others(scenario, expected):
    case = run("host_bugs.cu", scenario)
    assert found(case) == marked("host_bugs.cu", scenario)
    assert rules(case) == expected
    assert kitlib.status(case) == "findings"


@pytest.mark.parametrize("scenario", causes("unordered.cu"))
def test_unordered_work_races_until_it_is_waited_for(scenario):
    racing = run("unordered.cu", scenario)
    assert found(racing) == marked("unordered.cu", scenario)
    assert rules(racing) == ["stream_race"]
    assert racing.hazards[["first_line", "second_line", "first_stream", "second_stream"]].notna().all(axis=None)
    assert found(run("unordered.cu", scenario, "ordered")) == set()


@pytest.mark.parametrize("scenario", causes("correct.cu"))
def test_a_correct_program_gets_its_results_and_is_clean(scenario):
    case = run("correct.cu", scenario)
    assert kitlib.status(case) == "clean", case
    assert found(case, notes=True) == marked("correct.cu", scenario, "NOTES")


@pytest.mark.slow
def test_errors_are_those_that_an_h100_returned(capsys):
    run("error_codes.cu")
    assert capsys.readouterr().out == (FOLDER / "error_codes.txt").read_text()


def test_a_named_gpu_gives_the_properties(capsys):
    run("correct.cu", "properties", device="Tesla T4")
    assert capsys.readouterr().out == "Tesla T4 7.5 40 16 64\n"


def test_the_frames_name_buffers_and_hold_the_hosts_backtrace():
    case = run("host_bugs.cu", "several_bugs")
    assert case.launches[["kernel", "block_dim_x"]].values.tolist() == [["fill", 97], ["fill", 2048]]
    assert case.allocations[["bytes", "state"]].values.tolist() == [[384, "freed"], [384, "active"]]
    assert case.memory_events["action"].tolist() == ["alloc", "alloc", "free"]
    names = case.findings.set_index("kind")["alloc_name"]
    (leaked_line,) = (line for kind, line in marked("host_bugs.cu", "several_bugs") if kind == "leak")
    assert (names["invalid_free"], names["leak"]) == ("out", f"the buffer allocated at host_bugs.cu:{leaked_line}")
    stack = case.findings.set_index("kind")["stack_id"]["invalid_free"]
    assert case.backtraces.query(f"stack_id == {stack}")["function"].tolist() == ["several_bugs", "main"]


def test_a_failed_assertion_is_printed(capsys):
    run("host_bugs.cu", "sticky_assertion")
    assert "block: [0,0,0], thread: [0,0,0] Assertion `value > 0` failed" in capsys.readouterr().err


def test_a_buffer_in_a_struct_is_named_by_its_allocation():
    (name,) = run("host_bugs.cu", "overrun_through_a_struct").findings.query("severity == 'error'")["alloc_name"]
    assert name.startswith("the buffer allocated at host_bugs.cu:")


def test_the_trap_of_a_grid_barrier_names_the_launch_that_it_needs():
    (message,) = kitlib.problems(run("host_bugs.cu", "grid_barrier_in_plain_launch"))["message"]
    assert message.endswith("needs a launch by cudaLaunchCooperativeKernel")


def test_a_graphs_own_branch_is_not_called_a_stream_of_the_program():
    hazards = run("unordered.cu", "graph_branches").hazards
    assert hazards[["first_stream", "second_stream"]].values.tolist() == [["stream first", "graph branch 1"]]


@pytest.mark.parametrize(
    ("scenario", "names"),
    [
        ("freed_on_another_stream", ["stream first", "stream second"]),
        ("pageable_copy_has_not_arrived", ["the default stream", "stream side"]),
        ("per_thread_streams", ["a thread's default stream", "a thread's default stream #2"]),
    ],
)
def test_streams_are_named_by_their_variables(scenario, names):
    assert run("unordered.cu", scenario).hazards[["first_stream", "second_stream"]].values.tolist()[0] == names


@pytest.mark.parametrize("scenario", ["shared_by_count", "cleared_by_count", "host_pointer", "symbol_as_argument"])
def test_a_replay_gives_the_words_and_the_cause_that_its_run_gave(scenario):
    case = run("host_bugs.cu", scenario, record=True)
    again = kitlib.replay(case)
    assert rules(again) == rules(case)
    assert set(again.findings["message"]) <= set(case.findings["message"])


def test_an_error_that_kitlib_never_returns_has_its_name_and_message(tmp_path, capsys):
    main = 'int main() { printf("%s: %s", cudaGetErrorName(cudaErrorUnknown), cudaGetErrorString(cudaErrorUnknown)); }'
    (tmp_path / "main.cu").write_text(f"#include <cstdio>\n{main}")
    kitlib.run_file(tmp_path / "main.cu")
    assert capsys.readouterr().out == "cudaErrorUnknown: unknown error"


def test_alignment_in_registered_memory_goes_by_the_address_and_not_by_the_offset():
    (fault,) = (
        run("host_bugs.cu", "registered_off_alignment").findings.query("kind == 'misaligned_access'").itertuples()
    )
    assert (fault.offset, fault.address % 16, fault.occurrences) == (16, 4, 1)
