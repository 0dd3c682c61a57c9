import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest
import vl_convert
from view_cases import crowded_gpu, history, launched, overrun, race, stream_race

import kitlib
from kitlib import Case, KitlibError, plot
from kitlib.units import GIB, MIB

DATA = Path(__file__).parents[2] / "data"
CHARTS = [getattr(plot, name) for name in plot.__all__]
HOSTILE = "\"'<img src=x onerror=alert(1)>,\x1b[2J"


def drawn(figure, column):
    """The rows of the first table in the chart that has `column`. The chart must be valid Vega-Lite."""
    assert "NaN" not in vl_convert.vega_to_svg(figure._vega)
    tables = (pd.read_csv(io.StringIO(text)) for text in figure.chart.to_dict()["datasets"].values())
    return next(table for table in tables if column in table)


@pytest.fixture(scope="module")
def wrapped():
    return kitlib.load(DATA / "memcheck_wrapped.log")


@pytest.mark.parametrize("chart", CHARTS)
def test_a_chart_with_no_data_says_what_to_load_or_run(chart):
    figure = chart(Case.from_rows())
    assert figure.empty
    assert "load" in figure.notes[-1].lower()


def test_a_figure_carries_vega_5_and_a_picture():
    data, metadata = plot.blocks(overrun())._repr_mimebundle_()
    assert data["application/vnd.vega.v5+json"]["$schema"].endswith("v5.json")
    assert data["image/png"].startswith("iVBOR")
    assert 640 < metadata["image/png"]["width"] < 760


@pytest.mark.parametrize(
    ("grid", "block", "size", "title", "faults"),
    [
        ((8,), (64,), 400, "112 faults in blocks 6–7", {"6": 48, "7": 64}),
        ((3, 2), (4, 2), 39, "9 faults in blocks (1, 1), (2, 1)", {"(1, 1)": 1, "(2, 1)": 8}),
        ((2, 2, 2), (2, 2, 2), 60, "4 faults in block (1, 1, 1)", {"(1, 1, 1)": 4}),
        ((3000,), (1,), 2995, "5 faults in blocks 2,995–2,999", {"2,992–2,995": 1, "2,996–2,999": 4}),
    ],
)
def test_blocks_counts_the_faults_of_each_cell(grid, block, size, title, faults):
    figure = plot.blocks(overrun(grid, block, size))
    cells = drawn(figure, "block").query("faults > 0")
    assert figure.title == title
    assert dict(zip(cells.block.astype(str), cells.faults, strict=True)) == faults


def test_blocks_shows_the_threads_of_the_first_bad_block_or_of_the_one_asked_for():
    case = overrun()
    assert drawn(plot.blocks(case), "thread").query("findings > 0").thread.tolist() == list(range(16, 64))
    assert drawn(plot.blocks(case, block=2), "thread").findings.sum() == 0
    with pytest.raises(KitlibError, match="outside the grid"):
        plot.blocks(case, block=(8, 0))


def test_blocks_picks_the_launch_that_faults_unless_told():
    case = overrun(size=512) + overrun()
    assert plot.blocks(case).title == "112 faults in blocks 6–7"
    assert (
        plot.blocks(case, launch=0).title
        == plot.blocks(case, faults=False).title
        == "1,024 accesses, 128 in each block"
    )
    with pytest.raises(KitlibError, match="no launch 2"):
        plot.blocks(case, launch=2)


def test_the_largest_grid_stays_small():
    case = overrun()
    case.launches[["grid_dim_x", "grid_dim_y", "grid_dim_z"]] = [2**31 - 1, 65_535, 65_535]
    for chart in (plot.blocks, plot.accesses):
        assert len(json.dumps(chart(case)._repr_mimebundle_())) < 1_000_000


@pytest.mark.parametrize("chart", [plot.blocks, plot.accesses, plot.source])
def test_a_print_limit_is_stated(chart, wrapped):
    assert "100 of 1,986 errors" in repr(chart(wrapped))


def test_another_log_s_print_limit_is_not_stated(wrapped):
    assert "1,986" not in repr(plot.blocks(wrapped + overrun()))


def test_accesses_splits_a_range_at_the_buffer_s_end():
    figure = plot.accesses(overrun())
    parts = drawn(figure, "part").query("blocks == 6")
    assert figure.title == "Accesses of blocks 6–7 reach 448 bytes past the end of out"
    assert parts[["part", "start", "stop"]].to_numpy().tolist() == [["in bounds", 1536, 1600], ["faulting", 1600, 1792]]
    assert plot.accesses(overrun(size=512)).title == "Every access stays inside its buffer"


def test_accesses_gives_far_faults_to_the_buffer_that_their_instruction_ran_off(wrapped):
    parts = drawn(plot.accesses(wrapped), "part")
    assert dict(zip(parts.blocks, parts.start, strict=True)) == {8: GIB, 12: 3 * GIB // 2, 16: parts.start.max()}
    assert parts.start.max() >= 2 * GIB


def test_races_draws_thread_against_thread_with_both_lines():
    figure = plot.races(race([("RAW", 0, 1, 0, 62), ("RAW", 1, 1, 1, 62), ("WAW", 0, 2, 0, 3)]))
    points = drawn(figure, "address")
    assert figure.title == "fill.py:6 races with fill.py:4 in shared memory"
    assert "different warps" in repr(figure)
    assert points[["x", "y", "hazards"]].to_numpy().tolist() == [[1, 62, 2], [2, 3, 1]]
    assert set(points.address) == {"0x8000000000000004"}
    assert drawn(figure, "label")["first"][0].split() == ["write", "fill.py:6", "out[i]", "=", "w"]


def test_races_between_blocks_are_placed_in_the_grid():
    figure = plot.races(race([("RAW", 1, 0, 0, 63)], space="global"))
    assert "different blocks" in repr(figure)
    assert drawn(figure, "address")[["x", "y"]].to_numpy().tolist() == [[64, 63]]


def test_memory_accounts_for_the_whole_gpu():
    figure = plot.memory(crowded_gpu())
    assert figure.title == "A request for 1 GiB fails: other processes and driver hold 3 GiB of 6 GiB"
    assert drawn(figure, "part")["size"].tolist() == ["2.5 GiB", "256 MiB", "3 GiB", "256 MiB", "1 GiB"]


def test_memory_shows_the_holes_of_a_fragmented_pool():
    figure = plot.memory(kitlib.load(DATA / "torch_fragmented.pickle"))
    assert figure.title == "A request for 256 MiB fails: 512 MiB is cached, in holes of at most 32 MiB"
    assert drawn(figure, "segment").state.tolist() == ["active", "cached"] * 16 + ["failed request"]


def test_memory_shows_a_snapshot_at_its_failure_or_at_the_moment_asked_for():
    case = kitlib.load(DATA / "train_failed.pickle.xz")
    # PyTorch's own message has these figures.
    assert drawn(plot.memory(case), "part")["size"].tolist() == ["3.07 GiB", "492.5 MiB", "53.12 MiB", "55.12 MiB"]
    assert plot.memory(case, at=0).title == "GPU 0 has 2 MiB in use at event 0"
    assert "failed request" not in set(drawn(plot.memory(case, at="end"), "part").part)


def test_a_call_site_keeps_its_colour_from_chart_to_chart():
    def palette(figure, first_site):
        scales = [scale for scale in figure._vega["scales"] if first_site in scale["domain"]]
        return dict(zip(scales[0]["domain"], scales[0]["range"], strict=True))

    case, site = kitlib.load(DATA / "train_failed.pickle.xz"), "attend (train.py:27)"
    flames = drawn(plot.stacks(case), "frame").query("frame == @site")
    assert {palette(plot.timeline(case), site)[site], palette(plot.memory(case), site)[site]} == set(flames.colour)


def test_stacks_nests_each_frame_under_its_caller():
    case = kitlib.load(DATA / "train_failed.pickle.xz")
    boxes = drawn(plot.stacks(case), "frame")
    assert boxes.query("depth == 0").stop.max() == kitlib.memory_at(case, "failure").requested_bytes.sum()
    for box in boxes.query("depth > 0").itertuples():
        assert ((boxes.depth == box.depth - 1) & (boxes.start <= box.start) & (boxes.stop >= box.stop)).sum() == 1
    assert not boxes.frame.str.contains("_call_impl").any()


def test_timeline_by_role():
    figure = plot.timeline(DATA / "train_failed.pickle.xz", by="role")
    assert figure.title.endswith("of it activations")
    assert set(drawn(figure, "site").site) >= {"parameters", "gradients", "optimizer", "temporary"}


@pytest.mark.parametrize("chart", [plot.memory, plot.timeline, plot.stacks])
def test_a_damaged_history_is_not_drawn(chart):
    figure = chart(history(("alloc", 1, 10, 3), ("alloc", 1, 10, 3)))
    assert figure.empty
    assert "event 1 allocates 0x1, which is still in use" in repr(figure)


def test_memory_takes_a_log_s_last_run_and_marks_the_32_bit_limits():
    figure = plot.memory(kitlib.load(DATA / "made_up_rig.log"))
    assert drawn(figure, "part").query("part == 'active'").stop.tolist() == [GIB]
    assert drawn(figure, "limit").start.tolist() == [2 * GIB, 4 * GIB]


def test_timeline_charges_a_free_to_the_site_that_allocated():
    steps = [("alloc", 1, 10, 3), ("alloc", 2, 30, 4), ("free", 1, 10, 9), ("oom", None, 100, 4)]
    figure = plot.timeline(history(*steps, held=30))
    assert figure.title == "At the failure, 30 MiB is live, all of it from step (train.py:4)"
    assert drawn(figure, "site").query("event == 2").site.tolist() == ["step (train.py:4)"]
    assert drawn(figure, "failure").failure.tolist() == ["a request for 100 MiB fails"]


def test_timeline_names_who_holds_the_memory_at_the_failure_and_not_at_the_peak():
    steps = [("alloc", 1, 100, 41), ("free", 1, 100, 41), ("alloc", 2, 50, 42), ("oom", 0, 70, 45)]
    title = plot.timeline(history(*steps, ("free", 2, 50, 42), held=0)).title
    assert title == "At the failure, 50 MiB is live, all of it from step (train.py:42)"


def test_races_between_streams_get_a_lane_each_below_the_host_s():
    figure = plot.races(stream_race([("stream 10", "stream 2"), ("the default stream", "the host")]))
    assert figure.title == "A race on out: nothing orders fill on stream 10 and the copy on stream 2"
    lanes = re.findall(r">(the host|the default stream|stream \d+)</text>", vl_convert.vega_to_svg(figure._vega))
    assert lanes == ["the host", "the default stream", "stream 2", "stream 10"]


def test_a_kernel_s_box_has_the_line_that_launched_it():
    case = stream_race([("stream 1", "stream 2")])
    case.hazards["first_launch_file"], case.hazards["first_launch_line"] = "/work/train.py", 41
    assert re.findall(r">(launch.*?)</text>", vl_convert.vega_to_svg(plot.races(case)._vega)) == ["launch, train.py:41"]


def test_an_overrun_s_title_names_only_the_blocks_that_pass_the_end():
    case = overrun()
    case.accesses.loc[0, "faults"] = 1
    assert (
        plot.accesses(case).title
        == "Accesses of blocks 6–7 reach 448 bytes past the end of out; 1 other block also faults"
    )


def test_many_races_between_streams_are_counted_and_do_not_hide_one_within_a_kernel():
    many = stream_race([(f"stream {n}", f"stream {n + 1}") for n in range(1000)])
    figure = plot.races(many + race([("RAW", 0, 1, 0, 2)]))
    assert figure.title.startswith("fill.py:6 races with fill.py:4")
    assert "Not shown: 997 other races between streams." in figure.notes
    assert "A race on out: nothing orders" in vl_convert.vega_to_svg(figure._vega)


def test_timeline_keeps_a_brief_peak_and_what_was_live_before_the_history():
    churn = [("alloc", 1, 1, 3), ("free", 1, 1, 3)] * 2000
    figure = plot.timeline(
        history(("free", 7, 5, 3), *churn, ("alloc", 2, 900, 4), ("free", 2, 900, 4), *churn, held=50)
    )
    assert drawn(figure, "site").bytes.max() == 950 * MIB


@pytest.mark.parametrize(
    ("launch", "gpu", "title", "broken"),
    [
        (((4,), (1024,), {"registers": 64}), None, "No limit is broken", []),
        (((4,), (1024,), {"registers": 65}), None, "66,560 registers", ["registers per block"]),
        (((0,), (32,), {}), None, "x dimension is 0", ["blocks"]),
        (((1,), (1, 1, 65), {}), None, "z dimension is 65", ["threads per block"]),
        (((1,), (32,), {"shared_bytes": 70_000}), "Tesla T4", "limit of 64 KiB", ["shared memory"]),
        (((1,), (32,), {"shared_bytes": 70_000}), "NVIDIA A100 80GB", "No limit is broken", []),
    ],
)
def test_launches_are_held_against_the_gpu_s_limits(launch, gpu, title, broken):
    figure = plot.launches(launched(("small", (1,), (32,), {}), ("k", *launch), gpu=gpu))
    assert title in figure.title
    assert drawn(figure, "state").query("state == 'breaks the limit'").measure.tolist() == broken


def test_source_puts_counts_and_findings_beside_their_lines():
    lines = drawn(plot.source(overrun()), "code").set_index("line")
    assert lines.accesses.dropna().to_dict() == {4: 512, 6: 512}
    assert lines.findings.dropna().to_dict() == {6: "112 invalid accesses"}
    assert lines.code[6] == "out[i] = w"


def test_source_marks_both_lines_of_a_race_in_a_file_loaded_by_another_path():
    lines = drawn(plot.source(kitlib.load(DATA / "racecheck_hazards.log", DATA / "faults.cu")), "code").set_index(
        "line"
    )
    assert lines.findings.dropna().to_dict() == {30: "a race with line 31", 31: "a race with line 30"}
    assert lines.code[30].startswith("s[threadIdx.x] =")


@pytest.mark.parametrize("chart", CHARTS)
def test_a_stranger_s_names_stay_text(chart):
    parts = [
        overrun(kernel=HOSTILE, file=HOSTILE, buffer=HOSTILE),
        race([("RAW", 0, 1, 0, 2)], kernel=HOSTILE, file=HOSTILE),
        crowded_gpu(HOSTILE),
        history(("alloc", 1, 1, 3), function=HOSTILE),
        Case.from_rows(warps=[{"source_id": 0, "block_x": 0, "warp": 0, "file": HOSTILE, "line": 1}]),
    ]
    figure = chart(Case.concat(parts))
    picture = vl_convert.vega_to_svg(figure._vega, allowed_base_urls=[])
    assert not figure.empty
    assert "<img" not in picture
    assert "\x1b" not in picture + repr(figure)


def test_source_keeps_two_versions_of_one_file_apart():
    fixed = overrun(size=512)
    fixed.listings["text"] = "mended"
    lines = drawn(plot.source(overrun() + fixed), "code").set_index("line")
    assert (lines.code[6], lines.accesses[6]) == ("out[i] = w", 512)


def test_memory_shows_a_run_at_its_peak():
    run = history(("alloc", 1, 10, 3), ("free", 1, 10, 3), ("alloc", 1, 20, 3), ("alloc", 2, 5, 3), ("free", 1, 20, 3))
    run.sources.loc[0, "origin"] = "cpu"
    assert plot.memory(run).title == "GPU 0 has 25 MiB in use at the peak"


def test_memory_shows_a_run_as_it_was_when_a_request_failed():
    run = history(("alloc", 1, 10, 3), ("oom", None, 20, 3), ("alloc", 2, 20, 3), held=30)
    run.sources.loc[0, "origin"] = "cpu"
    assert plot.memory(run).title == "GPU 0 has 10 MiB in use at the failure"


def test_blocks_owns_up_to_findings_that_name_no_block():
    case = Case.from_rows(**overrun().frames | {"accesses": []})
    case.findings.loc[111, ["block_x", "occurrences"]] = [None, 5000]
    figure = plot.blocks(case)
    assert figure.title == "111 invalid accesses in blocks 6–7, and perhaps others"
    assert "5,000 more findings" in repr(figure)


def test_accesses_through_a_null_pointer_are_not_called_in_bounds():
    case = overrun(size=512)
    case.accesses.loc[1, ["buffer", "faults"]] = [None, 64]
    assert plot.accesses(case).title == "Accesses of block 0 go to 0x0, which is in no buffer"


def test_a_fault_far_from_its_nearest_buffer_is_not_called_an_overrun():
    case = Case.from_rows(**overrun(size=511).frames | {"accesses": []})
    case.findings.loc[0, ["alloc_name", "offset"]] = [None, -(2**40) - 4]
    assert plot.accesses(case).title == "Accesses of block 7 land far from any buffer: the nearest is 1 TiB away"


def test_the_blocks_of_a_racy_launch_do_not_look_clean():
    case = Case.from_rows(**race([("RAW", 0, 1, 0, 2)]).frames | {"accesses": overrun(size=512).accesses})
    assert "also has races" in repr(plot.blocks(case))


def test_memory_does_not_mix_a_crash_with_a_later_post_s_machine():
    crash = (DATA / "made_up_rig.log").read_text()
    later = crash.replace("GTX 1070", "GT 1030 ").replace("1073741824", "536870912").replace("8113MiB", "2000MiB")
    alone, thread = (plot.memory(kitlib.loads(text)) for text in (crash, crash + later))
    assert drawn(thread, "gpu").equals(drawn(alone, "gpu"))
    assert "first crash" in repr(thread)
    assert thread.title == "The program reads the memory of another GPU than the one it names"


@pytest.mark.parametrize(
    ("active", "cached", "asked", "title"),
    [
        (GIB, 0, GIB, "A request for 1 GiB fails: other processes and driver hold 4.75 GiB of 6 GiB"),
        (3 * GIB, 2 * GIB, GIB, "A request for 1 GiB fails, though 2 GiB is cached and unused"),
        (5 * GIB, 0, GIB, "A request for 1 GiB fails with 5.75 GiB of 6 GiB in use"),
        (5 * GIB, 0, None, "A request of unstated size fails on GPU 0, with 5.75 GiB of 6 GiB in use"),
    ],
)
def test_memory_s_title_says_where_the_room_went(active, cached, asked, title):
    case = crowded_gpu()
    case.allocations["bytes"] = pd.array([active, cached])
    case.findings.loc[0, "bytes"] = asked
    assert plot.memory(case).title == title


def test_launches_do_not_look_fine_when_one_was_refused():
    refusal = kitlib.loads("CUDA error: too many resources requested for launch")
    assert plot.launches(launched(("k", (1,), (1024,), {})) + refusal).title.startswith("A launch was refused")
