"""Whole programs that use CUDA arrays, textures and surfaces."""

from pathlib import Path

import pytest
from scenarios import found, rules

import kitlib

FOLDER = Path(__file__).with_name("cuda")
FAULTS = FOLDER / "texture_faults.cu"


def line_of(fault):
    lines = enumerate(FAULTS.read_text().splitlines(), 1)
    return next(number for number, line in lines if fault in line.partition(";  // ")[2].split())


@pytest.mark.slow
def test_the_runtime_answers_as_a_gpu_does(capfd):
    kitlib.run_file(FOLDER / "texture_calls.cu")
    assert capfd.readouterr().out.splitlines() == (FOLDER / "texture_calls.txt").read_text().splitlines()


def test_a_correct_program_is_clean_and_its_fetches_are_counted(capfd):
    case = kitlib.run_file(FAULTS)
    assert case.findings.empty
    assert capfd.readouterr().out == "16.5 4\n"
    reads = case.accesses.query("access == 'read' and space == 'global'").groupby("line")["occurrences"].sum()
    assert reads.to_dict() == {line_of("unwritten"): 4, line_of("freed_memory"): 1}


@pytest.mark.parametrize(
    ("fault", "kind", "cause", "words"),
    [
        ("past_rows", "invalid_access", "outside_surface", "at y = 3: the surface has 3 rows"),
        ("past_row_end", "invalid_access", "outside_surface", "at x = 20: the surface has rows of 20 bytes"),
        ("unwritten", "uninitialized_read", "read_before_write", "nothing has written it"),
        ("freed_array", "invalid_access", "use_after_free", "which was freed"),
        ("freed_memory", "invalid_access", "use_after_free", "which was freed"),
        ("past_buffer", "invalid_access", "missing_bounds_guard", "which has 16 bytes"),
        ("destroyed", "invalid_access", "bad_texture", "has been destroyed"),
        ("null", "invalid_access", "bad_texture", "is 0x0, which the runtime never gave out"),
        ("linear_as_image", "invalid_access", "bad_texture", "only tex1Dfetch reads"),
        ("stream_race", "race", "stream_race", ""),
        ("double_free", "invalid_free", "bad_free", "has been freed"),
        ("leak", "leak", "leak", "Never freed"),
    ],
)
def test_a_fault_is_found_on_its_line_and_named(fault, kind, cause, words):
    case = kitlib.run_file(FAULTS, args=[fault])
    assert found(case) == {(kind, line_of(fault))}
    assert words in kitlib.problems(case).query("severity != 'info'")["message"].item()
    assert rules(case) == [cause]


def test_a_misaligned_store_is_skipped_and_leaves_its_texel_unwritten():
    case = kitlib.run_file(FAULTS, args=["misaligned"])
    assert found(case) == {("misaligned_access", line_of("misaligned")), ("uninitialized_read", line_of("unwritten"))}
    assert "write of 4 bytes" in kitlib.problems(case).set_index("kind")["message"]["misaligned_access"]
    assert rules(case) == ["misaligned_pointer"]


@pytest.mark.parametrize("fault", ["past_rows", "freed_array", "destroyed"])
def test_a_recorded_launch_keeps_its_textures(fault, tmp_path):
    case = kitlib.run_file(FAULTS, args=[fault], record=True)
    kitlib.save(case, tmp_path / "recorded.kitcase")
    again = kitlib.replay(kitlib.load(tmp_path / "recorded.kitcase"))
    columns = ["kind", "reason", "line", "occurrences"]
    assert again.findings[columns].equals(case.findings[columns])
