import sys
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from view_cases import overrun

import kitlib
from kitlib import Case, KitlibError, KitlibWarning, cli
from kitlib.views import templating

DATA = Path(__file__).parents[2] / "data"
CLEAN = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
HOSTILE = "<img src=x onerror=alert(1)>`|\x1b[2J@all"


@pytest.fixture(scope="module")
def wrapped():
    return kitlib.load(DATA / "memcheck_wrapped.log", DATA / "faults.cu")


def test_the_verdict_gives_causes_then_caveats_then_problems(wrapped):
    for shown in (repr(wrapped), wrapped._repr_html_()):
        marks = ["1 problem, seen 100 times", "size_wrapped_32bit", "100 of 1,986", "Invalid __global__ write"]
        assert sorted(marks, key=shown.index) == marks


@pytest.mark.parametrize(
    ("text", "headline"),
    [
        (CLEAN, "Clean: no problem found"),
        ("========= COMPUTE-SANITIZER\n", "Not checked"),
        ((DATA / "nvidia_smi.log").read_text(), "no kernel was checked"),
    ],
    ids=["whole", "cut", "no checker"],
)
def test_only_a_finished_check_is_called_clean(text, headline):
    assert headline in repr(kitlib.loads(text)).splitlines()[0]


def test_the_verdict_says_when_there_is_nothing_to_judge():
    with pytest.warns(KitlibWarning):
        assert repr(kitlib.loads("Good morning.")).startswith("Not checked: nothing was recognised")
    assert repr(Case.from_rows()) == "Not checked: there is no evidence"


def test_the_verdict_stays_short():
    case = overrun()
    case.findings["line"] = case.findings.finding_id
    assert "102 more problems in kitlib.problems" in repr(case)
    assert len(repr(case).splitlines()) < 80


def test_a_stranger_s_names_stay_text_in_the_verdict_and_in_markdown(tmp_path):
    case = overrun(kernel=HOSTILE, file=HOSTILE, buffer=HOSTILE)
    summary = MarkdownIt().enable("table").render(kitlib.report(case, tmp_path / "a.md").read_text(encoding="utf-8"))
    assert "\x1b" not in repr(case)
    for page in (case._repr_html_(), summary):
        assert "&lt;img src=x" in page
        assert "<img" not in page
    assert summary.count("<td") == 5


def test_a_markdown_report_is_a_short_summary_with_the_notes(wrapped, tmp_path):
    text = kitlib.report(wrapped, tmp_path / "a.md", notes="Use a **size_t**.").read_text(encoding="utf-8")
    assert "Use a **size_t**." in text
    assert "| invalid access (error) | 100 | `scratchpad` | `faults.cu:26` |" in text
    assert len(text) < 2000


def test_an_html_report_is_whole_small_and_redacted_on_request(wrapped, tmp_path):
    case = wrapped + overrun(file="/home/someone/fill.py")
    with pytest.warns(kitlib.KitlibWarning, match="Redaction removed"):
        path = kitlib.report(case, tmp_path / "a.html", notes="Ask someone@example.org.", redact=True)
    page = path.read_text(encoding="utf-8")
    assert "modulo 2³²" in page
    assert "* per_thread] = 1;" in page
    assert page.count("<figure") == 5
    assert "someone" not in page
    assert path.stat().st_size < 3_000_000


@pytest.mark.parametrize(("name", "cause"), [("a.pdf", "ends in .html or .md"), ("gone/a.md", "No such file")])
def test_a_report_that_cannot_be_written_says_why(name, cause, tmp_path):
    with pytest.raises(KitlibError, match=cause):
        kitlib.report(Case.from_rows(), tmp_path / name)


def test_the_verdict_quotes_the_line_and_counts_what_ran():
    for shown in (repr(overrun()), overrun()._repr_html_()):
        assert "out[i] = w" in shown
        assert "Counted 1,024 accesses in 1 launch." in shown


def test_an_error_with_no_known_cause_gets_its_meaning(tmp_path):
    case = kitlib.loads("RuntimeError: CUDA error: an illegal memory access was encountered")
    words = kitlib.explain(700, toolkit="12.0").description[0][:30]
    for shown in (repr(case), case._repr_html_(), kitlib.report(case, tmp_path / "a.md").read_text(encoding="utf-8")):
        assert words in shown
    case.findings["error_name"] = "CUBLAS_STATUS_EXECUTION_FAILED"
    assert words not in repr(case)


@pytest.mark.parametrize("text", ["`a < b` fails", "`a < b`", "See `a < b` and `c`", "<i> `a < b`"])
def test_a_code_span_is_markup_wherever_it_stands(text):
    html = str(templating._html_prose(text))
    assert "<code>a &lt; b</code>" in html
    assert "&lt;code" not in html
    assert "<i>" not in html


def test_the_cause_of_a_failed_assertion_shows_no_markup_as_text(tmp_path):
    log = Path(__file__).parents[1] / "samples/h100/torch_device_assert.log"
    page = kitlib.report(log, tmp_path / "a.html").read_text()
    for html in (page, kitlib.load(log)._repr_html_()):
        assert "<code>" in html
        assert "&lt;code&gt;" not in html


def test_the_markdown_report_does_not_speak_of_frames(tmp_path):
    assert "Frames with rows" not in kitlib.report(overrun(), tmp_path / "a.md").read_text()


def test_the_markdown_report_quotes_the_faulting_line(tmp_path):
    assert "`fill.py:6`:\n\n    out[i] = w\n" in kitlib.report(overrun(), tmp_path / "a.md").read_text()


def test_only_python_is_told_of_calls_and_only_on_a_variable_that_exists(tmp_path, capsys, monkeypatch):
    case = overrun()
    assert "kitlib.plot.blocks shows the rest" in repr(case)
    monkeypatch.setattr(sys.modules["__main__"], "crash", case, raising=False)
    assert "kitlib.plot.blocks(crash) shows the rest" in repr(case)
    assert "kitlib.plot" not in kitlib.report(case, tmp_path / "a.html").read_text()
    cli.main(["show", str(kitlib.save(case, tmp_path / "a.kitcase"))])
    printed = capsys.readouterr().out
    assert "First in thread (16,0,0) of block (6,0,0)." in printed
    assert "kitlib.plot" not in printed


def test_a_verdict_says_that_the_case_holds_a_recording():
    assert "Holds 1 recorded launch, for kitlib.replay" in " ".join(
        repr(replace(overrun(), recordings={0: b""})).split()
    )


def test_a_refusals_remedy_is_never_cut_short(tmp_path):
    message = f"{'long_name_' * 30} cannot be checked. Build it afresh."
    finding = {"source_id": 0, "finding_id": 0, "kind": "tool_error", "severity": "error", "message": message}
    case = kitlib.Case.from_rows(sources=[{"source_id": 0, "name": "app"}], findings=[finding])
    assert message in repr(case)
    assert message in case._repr_html_()
    assert message in kitlib.report(case, tmp_path / "a.md").read_text()
