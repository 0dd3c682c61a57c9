"""Memory at any moment, the allocator's model and the causes, against what PyTorch said on a GPU."""

import json
import lzma
import pickle
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kitlib
from kitlib.analysis import analyse
from kitlib.analysis.memory import layout
from kitlib.analysis.memory.history import foremost
from kitlib.analysis.memory.settings import parse
from kitlib.units import GIB, KIB, MIB

TESTS = Path(__file__).parents[1]
SNAPSHOTS = TESTS / "samples" / "snapshots"
RUNS = json.loads((SNAPSHOTS / "runs.json").read_text())
RECORDED = sorted(path.name.removesuffix(".pickle.xz") for path in SNAPSHOTS.glob("*.pickle.xz"))
WHOLE = [name for name in RECORDED if not RUNS[name].keys() & {"warm", "entries"}]
RERUNS = [
    name
    for name, run in RUNS.items()
    if run["job"] in ("train", "graphs", "streams")
    and not run.keys() & {"warm", "entries", "room"}
    and "collected" not in name
]
EXPANDABLE = "expandable_segments:True"
pytestmark = pytest.mark.filterwarnings("error::kitlib.KitlibWarning")


@cache
def recorded(name):
    return kitlib.load(SNAPSHOTS / f"{name}.pickle.xz")


def unpickled(name):
    return pickle.loads(lzma.decompress((SNAPSHOTS / f"{name}.pickle.xz").read_bytes()))


def by_role(case, moment):
    return kitlib.memory_at(case, moment).groupby("role")["requested_bytes"].sum().to_dict()


def causes(name):
    return list(kitlib.diagnose(recorded(name)).itertuples())


def events(*steps, **source):
    """Each step is an action, an address, a size and perhaps more columns."""
    rows = [
        {"source_id": 0, "sequence": at, "action": action, "address": address, "bytes": size, **dict(*more)}
        for at, (action, address, size, *more) in enumerate(steps)
    ]
    return kitlib.Case.from_rows(sources=[{"source_id": 0, "origin": "file", **source}], memory_events=rows)


@pytest.mark.parametrize("name", RECORDED)
def test_the_peak_and_the_blocks_at_the_end_are_pytorch_s(name):
    case = recorded(name)
    assert kitlib.memory_at(case, "peak")["requested_bytes"].sum() == RUNS[name]["peak_requested"]
    history = foremost(analyse(case).placed)
    columns = ["address", "bytes", "state", "segment_address", "stream", "pool_id"]
    rebuilt = layout.allocations_at(history, len(history) - 1)[columns].sort_values("address", ignore_index=True)
    pd.testing.assert_frame_equal(rebuilt, case.allocations[columns].sort_values("address", ignore_index=True))


@pytest.mark.parametrize("name", [name for name in WHOLE if "parameters" in RUNS[name]])
def test_roles_at_the_end_are_the_model_s_and_the_optimizer_s_own_figures(name):
    roles = by_role(recorded(name), "end")
    for role in RUNS[name].keys() & {"parameters", "gradients", "optimizer"}:
        assert roles.get(role, 0) == RUNS[name][role]


def test_activations_fill_the_peak_and_none_outlives_the_last_step():
    roles = by_role(recorded("train.default"), "peak")
    assert max(roles, key=roles.get) == "activations"
    assert by_role(recorded("train.default"), "end").keys() == {"parameters", "gradients", "optimizer", "other"}


@pytest.mark.parametrize("cut", ["train.default.entries700", "train.default.warm", "train.expandable.entries700"])
def test_a_history_without_its_start_gives_what_the_whole_one_does_at_every_moment(cut):
    part, whole = (foremost(analyse(recorded(name)).placed) for name in (cut, cut.rpartition(".")[0]))
    assert part.live.tolist() == whole.live[-len(part) :].tolist()
    assert part.reserved.tolist() == whole.reserved[-len(part) :].tolist()
    first = kitlib.memory_at(recorded(cut), 0)
    assert sorted(first["requested_bytes"]) == sorted(
        kitlib.memory_at(recorded(cut.rpartition(".")[0]), len(whole) - len(part))["requested_bytes"]
    )
    assert first["allocated_at"].count() <= 1


def test_the_failure_is_rebuilt_though_the_snapshot_is_later():
    case = recorded("train.default.room1861")
    live = kitlib.memory_at(case, "failure")
    failed_at = case.memory_events.query("action == 'oom'")["sequence"].item()
    assert live["bytes"].sum() > 10 * kitlib.memory_at(case, "end")["bytes"].sum()
    assert (live["allocated_at"] < failed_at).all()
    assert (live["freed_at"].dropna() > failed_at).all()
    assert live["bytes"].is_monotonic_decreasing


def test_cpp_frames_are_nobody_s_line():
    live = kitlib.memory_at(recorded("wide.default.stacksall"), "peak")
    assert set(live["file"].dropna()) == {"/home/dev/jobs/jobs.py"}
    assert live.query("role == 'gradients'")["file"].isna().all()


def test_a_frame_may_have_no_line():
    snapshot = unpickled("wide.default.room1101")
    snapshot["device_traces"][0][0]["frames"][0]["line"] = 2**64 - 1
    assert kitlib.loads(pickle.dumps(snapshot)).backtraces["line"].isna().any()


def test_a_profiler_s_trace_gives_roles_and_functions_from_its_spans():
    run = RUNS["wide.default.profile.cap900"]
    case = kitlib.load(SNAPSHOTS / "wide.default.profile.cap900.trace.json.xz")
    roles = by_role(case, "failure")
    assert all(roles[role] == run[role] for role in ("parameters", "gradients", "optimizer"))
    assert set(kitlib.memory_at(case, "failure")["function"].dropna()) == {"wide"}


def test_what_only_a_total_tells_of_is_one_allocation_with_no_address():
    case = events(("alloc", 512, 100, {"allocated_bytes": 1130}), ("free", 1024, 30, {"allocated_bytes": 1100}))
    live = kitlib.memory_at(case, 0)
    assert live["bytes"].tolist() == [1000, 100, 30]
    assert live["address"].isna().tolist() == [True, False, False]


def test_without_addresses_a_free_undoes_the_latest_allocation_of_its_size_and_role():
    weights, scratch = {"role": "parameters"}, {"role": "temporary"}
    case = events(*(("alloc", None, 8, role) for role in (scratch, scratch, weights)), ("free", None, 8, scratch))
    live = kitlib.memory_at(case, "end")
    assert list(zip(live["allocated_at"], live["role"], strict=True)) == [(0, "temporary"), (2, "parameters")]


def test_a_source_with_no_history_has_one_moment():
    rows = [{"source_id": 0, "state": "active", "bytes": 8, "requested_bytes": 8, "name": "f32[2]"}] * 2
    case = kitlib.Case.from_rows(sources=[{"source_id": 0}], allocations=rows)
    assert kitlib.memory_at(case, "peak")["name"].tolist() == ["f32[2]"] * 2
    with pytest.raises(kitlib.KitlibError, match="no history"):
        kitlib.what_if(case)


def test_the_gpu_that_ran_out_is_the_one_shown():
    case = events(*(("alloc", n, 1, {"device": 0}) for n in range(5)), ("oom", None, 9, {"device": 1}))
    assert kitlib.memory_at(case, "failure").empty
    assert len(kitlib.memory_at(case, "end", device=0)) == 5
    assert len(kitlib.memory_at(case, 1)) == 2


@pytest.mark.parametrize(
    ("moment", "cause"), [("failure", "no request failed"), (-1, "no event"), ("top", "a moment is")]
)
def test_a_moment_that_is_not_there_is_refused(moment, cause):
    with pytest.raises(kitlib.KitlibError, match=cause):
        kitlib.memory_at(recorded("graphs.default"), moment)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=30), st.data())
def test_what_is_live_is_what_was_allocated_and_not_freed(slots, data):
    live, steps, states = set(), [], []
    for slot in slots:
        steps.append(("free" if slot in live else "alloc", slot * KIB, slot))
        live ^= {slot}
        states.append(sorted(live))
    moment = data.draw(st.integers(0, len(steps) - 1))
    assert sorted(kitlib.memory_at(events(*steps), moment)["bytes"]) == states[moment]


@settings(max_examples=16, deadline=None, derandomize=True)
@given(st.sampled_from(["drop", "repeat", "resize", "move"]), st.integers(20, 10**6))
def test_a_damaged_history_gives_an_error_and_no_figure(damage, number):
    snapshot = unpickled("graphs.default")
    trace = snapshot["device_traces"][0]
    places = [at for at, event in enumerate(trace) if event["action"] in ("alloc", "free_completed")][1:]
    at = places[number % len(places)]
    event = trace[at]
    changed = {"resize": event | {"size": event["size"] + 4096}, "move": event | {"addr": event["addr"] + 512}}
    trace[at : at + 1] = {"drop": [], "repeat": [event, event]}.get(damage, [changed.get(damage)])
    case = kitlib.loads(pickle.dumps(snapshot))
    for question in (lambda: kitlib.memory_at(case, "peak"), lambda: kitlib.what_if(case)):
        with pytest.raises(kitlib.KitlibError, match="the history is damaged: "):
            question()
    assert kitlib.diagnose(case)["rule"].tolist() == ["damaged_history"]
    assert kitlib.status(case) == "not checked"


@pytest.mark.parametrize("name", RERUNS)
def test_one_snapshot_foretells_each_rerun(name):
    run = RUNS[name]
    (row,) = kitlib.what_if(
        recorded(f"{run['job']}.default"), run["allocator"], run.get("cap", 10**6) * MIB
    ).itertuples()
    assert row.fits == (run["failures"] == 0)
    assert row.peak_reserved_bytes == pytest.approx(run["peak_reserved"], rel=0.01)


@pytest.mark.parametrize("name", [name for name in RECORDED if "collected" not in name])
def test_the_model_follows_each_history_under_its_own_settings(name):
    case = recorded(name)
    (row,) = kitlib.what_if(case, RUNS[name]["allocator"]).itertuples()
    failures = case.memory_events.query("action == 'oom'")["sequence"].tolist()
    assert row.fits == (not failures)
    assert [row.fails_at] == failures[:1] if failures else pd.isna(row.capacity_bytes)


def test_a_snapshot_under_one_setting_foretells_the_default():
    peak = kitlib.what_if(recorded("train.expandable"), "")["peak_reserved_bytes"].item()
    assert peak == pytest.approx(RUNS["train.default"]["peak_reserved"], rel=0.01)


def test_the_usual_settings_get_a_row_each_and_the_job_s_own_too():
    table = kitlib.what_if(recorded("streams.mixed"), capacity="Tesla T4")
    assert table["allocator"].tolist()[:2] == ["", EXPANDABLE]
    assert table["allocator"].iloc[-1] == RUNS["streams.mixed"]["allocator"]
    assert set(table["capacity_bytes"]) == {15 * GIB}


def test_the_model_says_what_it_cannot_know():
    with pytest.warns(kitlib.KitlibWarning, match="ran with garbage_collection_threshold"):
        kitlib.what_if(recorded("train.collected.cap2454"), "")
    with pytest.warns(kitlib.KitlibWarning, match="before the history begins"):
        kitlib.what_if(recorded("train.default.warm"), EXPANDABLE)
    snapshot = unpickled("streams.mixed")
    del snapshot["allocator_settings"]
    with pytest.warns(kitlib.KitlibWarning, match="cannot follow the history: at event"):
        kitlib.what_if(kitlib.loads(pickle.dumps(snapshot)), "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"allocator": "backend:cudaMallocAsync"}, "does not cover backend"),
        ({"allocator": "expandable_segments"}, "not a list of allocator settings"),
        ({"allocator": "expandable_segments:yes"}, "True or False"),
        ({"allocator": "max_split_size_mb:4"}, "20 or more"),
        ({"allocator": "roundup_power2_divisions:3"}, "powers of two"),
        ({"capacity": "an abacus"}, "no GPU"),
        ({"capacity": -1}, "positive number"),
    ],
)
def test_what_if_refuses(arguments, cause):
    with pytest.raises(kitlib.KitlibError, match=cause):
        kitlib.what_if(recorded("graphs.default"), **arguments)


def test_divisions_by_size_are_read_as_pytorch_reads_them():
    stated = unpickled("streams.mixed")["allocator_settings"]
    assert list(parse(stated["PYTORCH_CUDA_ALLOC_CONF"]).divisions) == list(stated["roundup_power2_divisions"].values())


@pytest.mark.parametrize(
    ("name", "rule", "words"),
    [
        ("evaluate.default.room815", "memory_growth", "kept with their autograd graphs"),
        ("log_metric.default.room471", "memory_growth", "2 forward passes"),
        ("log_metric.default.warm", "memory_growth", "8 forward passes"),
        ("graphs.default.room2218", "fragmentation", "idle in private pools"),
        ("streams.default.cap1332", "fragmentation", "for other streams"),
        ("deep.default.room2355", "fragmentation", "a later request may still fail"),
        ("streams.expandable.cap1065", "process_limit", "between 940 MiB and 1.11 GiB"),
        ("train.default.room1861", "working_set_too_large", "checkpoint activations"),
        ("train.default.room1861.entries500", "working_set_too_large", "By role: activations"),
        ("wide.default.room1101", "working_set_too_large", "833.19 MiB in use + 64 MiB asked for"),
    ],
)
def test_causes(name, rule, words):
    (cause,) = causes(name)
    assert cause.rule == rule
    assert words in f"{cause.summary} {cause.evidence} {cause.advice}"


def test_kept_graphs_are_blamed_on_the_line_that_calls_the_model():
    source = (SNAPSHOTS / "jobs.py").read_text().splitlines()
    line = next(number for number, text in enumerate(source, 1) if 'state["metrics"].append' in text)
    assert f"jobs.py:{line} " in causes("log_metric.default.warm")[0].summary


@pytest.mark.parametrize("name", [name for name in RECORDED if not RUNS[name]["failures"] and "log_metric" not in name])
def test_a_healthy_job_has_no_cause(name):
    assert causes(name) == []


def test_every_failure_of_a_job_that_goes_on_has_its_own_arithmetic():
    found = causes("search.default.cap1000")
    assert [cause.evidence.split(" = ")[0] for cause in found] == [
        "11.02 MiB in use + 1 GiB asked for",
        "524.02 MiB in use + 768 MiB asked for",
        "812.52 MiB in use + 128 MiB asked for",
    ]


def test_a_setting_is_advised_only_where_the_gpu_bore_it_out():
    assert RUNS["streams.expandable.cap1332"]["failures"] == 0
    assert EXPANDABLE in causes("streams.default.cap1332")[0].advice
    assert RUNS["train.expandable.room1861"]["failures"] == 1
    for name in ("train.default.room1861", "train.default.room1861.entries500"):
        assert "PYTORCH_CUDA_ALLOC_CONF" not in causes(name)[0].advice


def test_a_snapshot_and_its_message_have_one_cause_and_the_message_tells_the_cap():
    case = kitlib.load(sorted((TESTS / "samples" / "h100").glob("torch_fragmented.*[eg]")))
    (cause,) = kitlib.diagnose(case).itertuples()
    assert cause.problem_ids == [0, 1]
    assert "between 1.17 GiB and 1.25 GiB" in cause.evidence


def test_requests_of_one_size_are_each_judged_at_their_own_failure():
    def failure(line):
        frames = [{"name": "f", "filename": "job.py", "line": line}]
        return {"action": "oom", "size": GIB, "device_free": MIB, "frames": frames}

    block = {"addr": GIB, "size": 64 * MIB}
    before = [block | {"action": action} for action in ("segment_alloc", "alloc")]
    after = [block | {"action": action} for action in ("free_completed", "segment_free")]
    trace = [failure(1), *before, failure(2), *after]
    evidence = kitlib.diagnose(kitlib.loads(json.dumps({"segments": [], "device_traces": [trace]})))["evidence"]
    assert [text.split(" in use")[0] for text in evidence] == ["0 bytes", "64 MiB"]


def test_a_compiled_function_s_request_is_not_counted_twice():
    case = kitlib.load(TESTS / "samples" / "more" / "allocator_dump_xla.log")
    (cause,) = kitlib.diagnose(case).itertuples()
    assert (
        cause.evidence == "Its buffers come to 15.5 GiB. The largest is f32[8192,8192,32] from pairs.py:41, of 8 GiB."
    )
    assert kitlib.plot.memory(case).title == "A request for 14 GiB fails with 1.5 GiB in use"
    roomy = kitlib.Case.from_rows(sources=[{"source_id": 0}], devices=[{"source_id": 0, "total_bytes": 80 * GIB}])
    assert kitlib.diagnose(case + roomy).empty


def steps_that_keep(kept, freeing_older=False):
    steps = []
    for step in range(1, 20):
        steps += [("alloc", 0, 100 * MIB, {"stack_id": 0}), ("alloc", step * GIB, kept, {"stack_id": 1})]
        steps += [("free", 0, 100 * MIB), *[("free", (50 + step) * GIB, kept)] * freeing_older]
    frames = [{"source_id": 0, "stack_id": n, "depth": 0, "file": "job.py", "line": n + 1} for n in (0, 1)]
    library = {"function": "gather", "file": "/env/site-packages/trainer/loop.py", "line": 70}
    frames = [frames[0], frames[1] | library, frames[1] | {"depth": 1}]
    return kitlib.Case.from_rows(**events(*steps).frames | {"backtraces": frames})


def test_a_leak_must_matter_and_be_net_of_older_blocks():
    (leak,) = kitlib.diagnose(steps_that_keep(8 * MIB)).itertuples()
    assert leak.summary == "The memory allocated at job.py:2 keeps growing."
    assert leak.evidence.endswith("Most is allocated in gather (loop.py:70).")
    assert kitlib.diagnose(steps_that_keep(16 * KIB)).empty
    assert kitlib.diagnose(steps_that_keep(8 * MIB, freeing_older=True)).empty


@pytest.mark.parametrize(("kept_layers", "words"), [(1, "job.py:9 keeps growing"), (2, "autograd graphs"), (0, None)])
def test_what_a_small_model_s_passes_leave_behind(kept_layers, words):
    def frames(line):
        module = {"name": "forward", "filename": "/env/site-packages/torch/nn/modules/linear.py", "line": line}
        return [module] * bool(line) + [{"name": "validate", "filename": "job.py", "line": 9}]

    trace = []
    for step in range(8):
        blocks = [{"addr": (step * 3 + n + 1) * GIB, "size": 4 * MIB, "frames": frames(n)} for n in range(3)]
        trace += [block | {"action": "alloc"} for block in blocks]
        trace += [block | {"action": "free_completed"} for block in blocks[: 3 - kept_layers]]
    found = kitlib.diagnose(kitlib.loads(json.dumps({"segments": [], "device_traces": [trace]})))["summary"]
    assert [words in summary for summary in found] == [True] * bool(words)


@pytest.mark.parametrize("kept_events", [10, 40, 120])
def test_one_long_forward_pass_is_no_leak_when_its_start_is_cut(kept_events):
    snapshot = unpickled("deep.default.room2355")
    trace = snapshot["device_traces"][0]
    failed_at = next(at for at, event in enumerate(trace) if event["action"] == "oom")
    live = {event["addr"]: event for event in trace[:failed_at] if event["action"] in ("alloc", "free_completed")}
    blocks = [
        {"address": at, "size": event["size"], "state": "active_allocated", "frames": event["frames"]}
        for at, event in sorted(live.items())
        if event["action"] == "alloc"
    ]
    window = [event for event in trace[failed_at - kept_events : failed_at + 1] if "segment" not in event["action"]]
    at_the_failure = {"segments": [{"address": each["address"], "blocks": [each]} for each in blocks]}
    rules = kitlib.diagnose(kitlib.loads(pickle.dumps(at_the_failure | {"device_traces": [window]})))["rule"]
    assert rules.tolist() == ["working_set_too_large"]


@pytest.mark.parametrize(("function", "rules"), [("forward", []), ("collect", ["memory_growth"])])
def test_a_buffer_that_is_joined_again_and_again_is_a_leak_unless_it_is_a_model_s_cache(function, rules):
    def block(step, name):
        return {
            "addr": step * GIB,
            "size": step * MIB,
            "frames": [{"name": name, "filename": "a.py", "line": len(name)}],
        }

    trace = [block(1, function) | {"action": "alloc"}]
    for step in range(2, 30):
        token = block(1, "draw") | {"addr": 99 * GIB}
        trace += [token | {"action": "alloc"}, block(step, function) | {"action": "alloc"}]
        trace += [block(step - 1, function) | {"action": "free_completed"}, token | {"action": "free_completed"}]
    case = kitlib.loads(json.dumps({"segments": [], "device_traces": [trace]}))
    assert kitlib.diagnose(case)["rule"].tolist() == rules


def test_compare_memory_puts_the_largest_change_first():
    table = kitlib.compare_memory(recorded("evaluate.default.room815"), recorded("evaluate_fixed.default"), "failure")
    assert table.loc[0, ["file", "function", "role"]].tolist() == ["jobs.py", "attend", "activations"]
    assert table.loc[0, "change_bytes"] < -100 * MIB
    assert table["after_bytes"].sum() == RUNS["evaluate_fixed.default"]["peak_requested"]


def test_a_case_saved_without_roles_pools_or_settings_is_still_replayed():
    frames = recorded("graphs.expandable.warm").frames
    older = {
        name: frame.drop(columns=["role", "pool_id", "allocator"], errors="ignore") for name, frame in frames.items()
    }
    case = kitlib.Case.from_rows(**older)
    assert kitlib.memory_at(case, "peak")["requested_bytes"].sum() == RUNS["graphs.expandable.warm"]["peak_requested"]
    assert kitlib.what_if(case, EXPANDABLE)["peak_reserved_bytes"].item() == RUNS["graphs.expandable"]["peak_reserved"]


def test_the_model_follows_cudnns_search_which_empties_the_cache_from_cpp():
    assert not kitlib.what_if(recorded("cudnn/segment"), "")["fits"].item()


def test_a_workspace_that_cudnn_does_without_is_no_failure():
    case = recorded("cudnn/segment")
    assert case.findings["severity"].tolist() == ["info", "info", "error"]
    assert [failure.size for failure in foremost(analyse(case).placed).failures] == [512 * MIB]
    [cause] = kitlib.diagnose(case).itertuples()
    assert cause.rule == "memory_growth"
    assert "512 MiB asked for" in cause.evidence


def test_a_workspace_that_ends_the_job_is_one():
    snapshot = unpickled("cudnn/segment")
    trace = snapshot["device_traces"][0]
    del trace[next(at for at, event in enumerate(trace) if event["action"] == "oom") + 1 :]
    assert kitlib.loads(pickle.dumps(snapshot)).findings["severity"].tolist() == ["error"]


def test_a_snapshot_with_no_fault_leads_to_its_timeline():
    [step] = analyse(recorded("train.default")).next_steps
    assert step.command == "kitlib.plot.timeline(case)"
