"""The widgets' logic. tests/browser clicks through them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from view_cases import overrun, race

import kitlib
from kitlib.analysis import analyse
from kitlib.widgets import intake

H100 = Path(__file__).parents[1] / "samples" / "h100"
DATA = Path(__file__).parents[2] / "data"
OVERRUN = (H100 / "memcheck_overrun.log").read_bytes()


def heading(widget):
    title = next(signal for signal in widget._chart.spec["signals"] if signal["name"] == "headings")["value"][0]
    return " ".join(title["text"] + title.get("subtitle", []))


def upload(bench, sizes=None, **files):
    """Send files as the browser does. `sizes` are those it announces, where they differ from what it sends."""
    box = bench._intake.children[0]
    for name, content in files.items():
        box._handle_custom_msg({"step": "file", "name": name, "size": (sizes or {}).get(name, len(content))}, [])
        for piece in (content[:100], content[100:]):
            box._handle_custom_msg({"step": "piece"}, [memoryview(piece)])
    box._handle_custom_msg({"step": "end", "is_pasted": False}, [])


@pytest.fixture
def bench():
    return kitlib.workbench(overrun() + overrun(size=500, kernel="other") + race([("RAW", 0, 1, 0, 2)]))


@pytest.mark.parametrize(
    ("name", "value", "rows", "title"),
    [
        ("Source", 1, 12, "12 faults in block 7"),
        ("Kernel", "other", 12, "12 faults in block 7"),
        ("Launch", 0, 112, "112 faults in blocks 6–7"),
        ("Kind", "race", 1, "fill.py:6 races with"),
    ],
)
def test_a_filter_narrows_the_problems_the_chart_and_the_selection(bench, name, value, rows, title):
    bench._filters[name].value = value
    assert len(bench._problem.options) == 2
    assert heading(bench).startswith(title)
    assert len(bench.selection) == rows


def test_a_block_narrows_the_selection_to_the_launch_on_show(bench):
    bench._chart._handle_custom_msg([7, 0, 0], [])
    assert bench.selection[["kernel", "block_x"]].value_counts().to_dict() == {("fill", 7): 64}
    assert bench._all_blocks.description == "Only block 7 of fill, launch 0"
    bench._table.frame.value = "accesses"
    assert bench.selection.buffer.tolist() == ["out", "weights"]
    bench._all_blocks.click()
    assert len(bench.selection) == 32


def test_a_filter_does_not_make_a_whole_log_look_cut():
    case = overrun()
    case.sources["declared_errors"] = 112
    case.findings.loc[:9, "line"] = 4
    bench = kitlib.workbench(case)
    bench._problem.index = 1
    assert len(bench.selection) == 10
    assert "Only" not in heading(bench)


@pytest.mark.parametrize(
    ("content", "size", "reason"),
    [
        (b" \n", None, "empty"),
        (b"Good morning.", None, "nothing was recognised"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", None, "bad: it is a"),
        (OVERRUN.replace(b"\n", b"\r\n") + b"\r\n", None, "here already, as good"),
        (b"", intake.MOST_BYTES + 1, "kitlib.load"),
        (OVERRUN, len(OVERRUN) + 1, "could not read"),
    ],
    ids=["empty", "prose", "picture", "twice", "too large", "cut short"],
)
def test_an_upload_that_is_no_new_evidence_is_refused_once_and_costs_no_other(content, size, reason):
    bench = kitlib.workbench()
    later = (H100 / "memcheck_freed.log").read_bytes()
    upload(bench, {"bad": size} if size else None, good=OVERRUN, bad=content, later=later)
    assert bench.case.sources.name.tolist() == ["good", "later"]
    assert bench._intake_notice.value.count(reason) == 1
    assert bench._notice.value == ""


def test_a_run_that_comes_twice_in_a_case_file_counts_once(tmp_path):
    saved = kitlib.save(overrun(), tmp_path / "a.kitcase").read_bytes()
    bench = kitlib.workbench(overrun(size=500))
    upload(bench, first=saved, second=saved)
    assert bench.case.findings.groupby("source_id").size().tolist() == [12, 112]


def test_a_source_can_be_removed_and_added_again():
    bench = kitlib.workbench(kitlib.load(H100 / "memcheck_overrun.log", H100 / "memcheck_freed.log"))
    assert bench._remove.disabled
    bench._filters["Source"].value = 0
    bench._remove.click()
    assert {at for frame in bench.case.frames.values() for at in frame.source_id} == set(bench.case.texts) == {1}
    upload(bench, again=OVERRUN)
    assert bench.case.sources.name.tolist()[1:] == ["again"]


def test_removing_a_source_keeps_the_recordings_of_the_others():
    bench = kitlib.workbench(replace(overrun() + overrun(size=500), recordings={0: b"first", 1: b"second"}))
    bench._filters["Source"].value = 0
    bench._remove.click()
    assert bench.case.recordings == {1: b"second"}


def test_a_source_shows_as_it_would_alone_with_the_loaded_code():
    logs = [H100 / "memcheck_overrun.log", H100 / "memcheck_freed.log", DATA / "faults.cu"]
    bench = kitlib.workbench(kitlib.load(logs))
    alone = kitlib.workbench(kitlib.load(logs[1:]))
    bench._filters["Source"].value = 1
    assert bench._detail.value == alone._detail.value
    assert bench._problem.options == alone._problem.options
    for each in (bench, alone):
        each._problem.index = 1
        each._chart_name.value = "source"
    assert bench._detail.value == alone._detail.value
    assert bench._chart.spec == alone._chart.spec


def test_a_launch_shows_its_own_count_and_cause():
    bench = kitlib.workbench(overrun() + overrun(size=500))
    bench._filters["Launch"].value = 1
    assert bench._problem.options[1][0].startswith("12 invalid accesses")
    assert "the filters leave 1 problem" in bench._detail.value
    assert "500" in bench._detail.value
    assert "400" not in bench._detail.value


def test_the_backtraces_are_those_of_the_picked_problem_or_filter():
    bench = kitlib.workbench(kitlib.load(H100 / "memcheck_overrun.log", H100 / "memcheck_leak.log"))
    findings = bench.case.findings
    bench._table.frame.value = "backtraces"
    bench._problem.index = 1
    assert set(bench.selection.stack_id) == set(findings.stack_id[findings.source_id == 0])
    bench._filters["Kind"].value = "leak"
    assert set(bench.selection.stack_id) == set(findings.stack_id[findings.kind == "leak"])


@pytest.mark.parametrize(
    ("launch", "options", "complaint"),
    [
        (overrun(), {}, "takes a function"),
        (lambda grid=1: None, {"gird": [1]}, "unexpected keyword argument 'gird'"),
        (lambda grid, block: None, {"grid": [1]}, "missing a required argument: 'block'"),
        (lambda grid: None, {"grid": 8}, "a range or a list"),
        (lambda grid: None, {"grid": "1-8"}, "a range or a list"),
        (lambda grid: None, {"grid": []}, "no values"),
        (lambda grid: None, {"grid": [1], "backend": "tpu"}, "backend"),
    ],
)
def test_wrong_arguments_to_explore_are_named(launch, options, complaint):
    pytest.importorskip("numba_cuda")
    with pytest.raises(kitlib.KitlibError, match=complaint):
        kitlib.explore(launch, **options)


def test_explore_says_that_a_kernel_is_not_the_function_that_launches_it():
    cuda = pytest.importorskip("numba.cuda")
    with pytest.raises(kitlib.KitlibError, match="takes a function that launches"):
        kitlib.explore(cuda.jit(lambda out: None), out=[1])


def test_the_explorer_records_each_run_and_shows_a_failure_as_not_checked():
    pytest.importorskip("numba_cuda")

    def launch(size=512):
        return overrun(size=size) if size else 1 / size

    explorer = kitlib.explore(launch, size=[0, 400, 512])
    explorer._sliders["size"].handle.value = 1
    assert heading(explorer).startswith("112 faults")
    explorer._sliders["size"].handle.value = 0
    assert "ZeroDivisionError" in explorer._notice.value
    assert explorer.trials.to_numpy().tolist() == [[512, "clean", 0], [400, "findings", 112], [0, "not checked", 0]]


@pytest.mark.parametrize("default", ["sum", None, True, 2.5, (1, 2)])
def test_a_slider_starts_at_a_default_of_any_type(default):
    pytest.importorskip("numba_cuda")
    seen = []
    kitlib.explore(lambda mode=default: seen.append(mode), mode=["first", default, np.zeros(3)])
    assert seen == [default]


@pytest.mark.parametrize("picked", [0, 1])
def test_every_view_follows_the_source_of_the_picked_problem(picked):
    files = [DATA / "torch_leak.pickle", DATA / "torch_fragmented.pickle"]
    both, alone = kitlib.workbench(kitlib.load(files)), kitlib.workbench(files[picked])
    both._problem.value = int(analyse(both.case).findings.query("source_id == @picked").problem_id.iloc[0])
    alone._problem.index = 1
    for chart in ("memory", "stacks"):
        both._chart_name.value = alone._chart_name.value = chart
        assert heading(both) == heading(alone)
    both._chart_name.value = alone._chart_name.value = "timeline"
    assert both._memory.packed == alone._memory.packed != ""
    both._table.frame.value = "allocations"
    assert set(both.selection.source_id) == {picked}


def test_a_problem_shows_the_causes_of_its_source_that_cite_no_finding():
    bench = kitlib.workbench(kitlib.load(DATA / "made_up_rig.log", H100 / "memcheck_freed.log"))
    rig = kitlib.diagnose(DATA / "made_up_rig.log").rule.tolist()
    shown = []
    for index in (1, 2):
        bench._problem.index = index
        shown.append([rule for rule in rig if rule in bench._detail.value])
    assert sorted(shown) == [[], rig]


def test_the_launch_of_a_log_keeps_its_findings_and_no_other_log_s():
    bench = kitlib.workbench(kitlib.load(DATA / "memcheck_wrapped.log", H100 / "memcheck_freed.log"))
    bench._filters["Launch"].index = 1
    assert bench.selection.source_id.tolist() == [0] * 100


def test_pasted_code_takes_the_name_of_the_kernels_file_and_not_of_an_inlined_header():
    frame = {"source_id": 0, "stack_id": 0, "side": "device"}
    place = {"file": "/src/cells.cuh", "line": 2}
    dump = kitlib.Case.from_rows(
        sources=[{"source_id": 0, "name": "crash"}],
        findings=[
            {"source_id": 0, "finding_id": 0, "stack_id": 0, "kind": "invalid_access", "kernel": "sph::k"} | place
        ],
        backtraces=[
            frame | place | {"depth": 0},
            frame | {"depth": 1, "function": "sph::k", "file": "/a.cu", "line": 3},
        ],
    )
    bench = kitlib.workbench(dump)
    upload(bench, **{"pasted text": b"namespace sph {\n__global__ void k() {\n  cell();\n}\n}"})
    assert bench.case.sources.name.iloc[-1] == "a.cu"


def test_each_problem_of_two_snapshots_names_its_own_and_shows_the_python_stack():
    bench = kitlib.workbench(
        kitlib.load(DATA / "train_failed.pickle.xz", H100.parent / "snapshots/cudnn/segment.pickle.xz")
    )
    labels = [label for label, _ in bench._problem.options]
    assert labels[1].endswith("train_failed.pickle.xz")
    bench._problem.index = labels.index("1 failed allocation · segment.py:24 · segment.pickle.xz")
    assert "validate  segment.py:48" in bench._detail.value
    assert "unwind" not in bench._detail.value
    assert kitlib.plot.timeline(bench._shown).title.startswith("At the failure, 76.85 GiB")


def test_pasted_code_becomes_the_file_that_the_log_names():
    bench = kitlib.workbench(DATA / "memcheck_wrapped.log")
    upload(bench, **{"pasted text": (DATA / "faults.cu").read_bytes()})
    assert bench.case.sources.name.iloc[-1] == "faults.cu"
    bench._problem.index = 1
    assert "* per_thread] = 1;" in bench._detail.value
