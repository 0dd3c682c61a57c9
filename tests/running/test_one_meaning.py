"""The same steps get one kind, severity and rule in Numba, C++, PyTorch and a replay, as model-labelled here."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numba import cuda

import kitlib
from kitlib.running.replay.recording import encode

CLEAN = None
STREAM_RACE = "race", "error", "stream_race"
UNWRITTEN = "uninitialized_read", "error", "read_before_write"
COPIED_UNWRITTEN = "uninitialized_read", "warning", "read_before_write"
# There are buffers 0 to 2, of 80 floats, the default stream 0, streams 1 and 2, and one event. A block has 32 threads.
#   fill BUFFER BLOCKS STREAM    twice SOURCE TARGET STREAM, on 64 floats    append BUFFER COUNT    copy SOURCE TARGET
#   upload, download BUFFER      record, wait, finish STREAM                 query, once; poll, until it is done
SCENARIOS = {
    "two streams write one buffer": (STREAM_RACE, "fill 0 1 1; fill 0 1 2"),
    "two streams write two buffers": (CLEAN, "fill 0 1 1; fill 1 1 2"),
    "one stream reads what another writes": (STREAM_RACE, "fill 0 2 1; twice 0 1 2"),
    "an event between them": (CLEAN, "fill 0 1 1; record 1; wait 2; fill 0 1 2"),
    "an event that is recorded too early": (STREAM_RACE, "record 1; fill 0 1 1; wait 2; fill 0 1 2"),
    "an event that the wrong stream waits for": (STREAM_RACE, "fill 0 1 1; record 1; wait 1; fill 0 1 2"),
    "a query whose answer is ignored": (STREAM_RACE, "fill 0 1 1; record 1; query; fill 0 1 2"),
    "a query in a loop": (CLEAN, "fill 0 1 1; record 1; poll; fill 0 1 2"),
    "the host waits between them": (CLEAN, "fill 0 1 1; finish 1; fill 0 1 2"),
    "the host waits for the wrong stream": (STREAM_RACE, "fill 0 1 1; finish 2; fill 0 1 2"),
    "a kernel reads what nothing wrote": (UNWRITTEN, "twice 0 1"),
    "a kernel reads what the host wrote": (CLEAN, "upload 0; twice 0 1"),
    "unwritten bytes are copied over written ones": (UNWRITTEN, "upload 0; copy 1 0; twice 0 2"),
    "written bytes are copied over unwritten ones": (CLEAN, "upload 0; copy 0 1; twice 1 2"),
    "nothing of a download was written": (COPIED_UNWRITTEN, "fill 1 1; download 0"),
    "a part of a download was written": (COPIED_UNWRITTEN, "fill 0 1; download 0"),
    "the grid is rounded down": (("uninitialized_read", "warning", "grid_too_small"), "fill 0 2; download 0"),
    "a compaction is downloaded whole": (("uninitialized_read", "info", None), "append 0 9; download 0"),
    "the grid is rounded up, with no guard": (("invalid_access", "error", "missing_bounds_guard"), "fill 0 3"),
}  # fmt: skip


def steps_of(text):
    return [(name, *map(int, [*numbers, 0, 0, 0][:3])) for name, *numbers in map(str.split, text.split(";"))]


def in_cpp(steps):
    words = [word for step in steps for word in step]
    return kitlib.run_file(Path(__file__).with_name("programs") / "steps.cu", args=words, record=True)


def in_python(steps, make_actions):
    with kitlib.sanitize(record=True) as run:
        actions = make_actions()
        for name, *numbers in steps:
            actions[name](*numbers)
    return run.case


def poll(event):
    while not event.query():
        pass


@cuda.jit
def fill(a):
    a[cuda.grid(1)] = 1


@cuda.jit
def twice(a, out):
    out[cuda.grid(1)] = 2 * a[cuda.grid(1)]


@cuda.jit
def append(a, count):
    a[cuda.atomic.add(count, 0, 1)] = 1


def numba_actions():
    buffers = [cuda.device_array(80, np.float32) for _ in range(3)]
    counter = cuda.to_device(np.zeros(1, np.int32))
    streams = [cuda.default_stream(), cuda.stream(), cuda.stream()]
    event = cuda.event()
    cuda.synchronize()
    return {
        "fill": lambda x, y, z: fill[y, 32, streams[z]](buffers[x]),
        "twice": lambda x, y, z: twice[2, 32, streams[z]](buffers[x], buffers[y]),
        "append": lambda x, y, _: append[y, 1](buffers[x], counter),
        "upload": lambda x, *_: buffers[x].copy_to_device(np.zeros(80, np.float32)),
        "download": lambda x, *_: buffers[x].copy_to_host(),
        "copy": lambda x, y, _: buffers[y].copy_to_device(buffers[x]),
        "record": lambda x, *_: event.record(streams[x]),
        "query": lambda *_: event.query(),
        "poll": lambda *_: poll(event),
        "wait": lambda x, *_: event.wait(streams[x]),
        "finish": lambda x, *_: streams[x].synchronize(),
    }


def pytorch_actions():
    torch = pytest.importorskip("torch", reason="needs PyTorch: install kitlib[triton]")
    import step_kernels as kernels

    buffers = [torch.empty(80, device="cuda") for _ in range(3)]
    counter = torch.zeros(1, dtype=torch.int32, device="cuda")
    streams = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    event = torch.cuda.Event()
    torch.cuda.synchronize()

    def launch(kernel, blocks, stream, *tensors):
        with torch.cuda.stream(streams[stream]):
            kernel[(blocks,)](*tensors, num_warps=1)

    return {
        "fill": lambda x, y, z: launch(kernels.fill, y, z, buffers[x]),
        "twice": lambda x, y, z: launch(kernels.twice, 2, z, buffers[x], buffers[y]),
        "append": lambda x, y, _: launch(kernels.append, y, 0, buffers[x], counter),
        "upload": lambda x, *_: buffers[x].copy_(torch.zeros(80)),
        "download": lambda x, *_: buffers[x].cpu(),
        "copy": lambda x, y, _: buffers[y].copy_(buffers[x]),
        "record": lambda x, *_: event.record(streams[x]),
        "query": lambda *_: event.query(),
        "poll": lambda *_: poll(event),
        "wait": lambda x, *_: streams[x].wait_event(event),
        "finish": lambda x, *_: streams[x].synchronize(),
    }


FRONTENDS = {
    "Numba": lambda steps: in_python(steps, numba_actions),
    "C++": in_cpp,
    "PyTorch": lambda steps: in_python(steps, pytorch_actions),
}


def verdict(case):
    """Only C++ can leak, and only PyTorch notes where its own operations ran."""
    problems = kitlib.problems(case).query("kind not in ('leak', 'other')")
    rules = kitlib.diagnose(case)["rule"].tolist() or [None]
    (found,) = {
        (*pair, rule) for pair in zip(problems["kind"], problems["severity"], strict=True) for rule in rules
    } or [CLEAN]
    assert len(rules) == 1
    return found


@pytest.mark.parametrize("frontend", FRONTENDS)
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_has_one_verdict(name, frontend):
    wanted, text = SCENARIOS[name]
    case = FRONTENDS[frontend](steps_of(text))
    assert verdict(case) == wanted
    # A replay has a launch's own findings, and not those between streams or of the host's copies.
    is_in_a_launch = wanted and wanted[1] == "error" and wanted != STREAM_RACE
    assert bool(case.recordings) == bool(is_in_a_launch)
    again = kitlib.replay(with_every_launch_recorded(case))
    assert len(again.launches) == len(case.launches)
    assert verdict(again) == (wanted if is_in_a_launch else CLEAN)
    assert "fixed" not in kitlib.compare(case, again)["outcome"].tolist()


def with_every_launch_recorded(case):
    kept = {number: encode(inputs.recording()) for number, inputs in case.inputs.items()}
    return replace(case, recordings=kept | case.recordings)


@pytest.mark.parametrize(
    ("frontend", "call", "unseen"),
    [
        ("Numba", "event.wait(", "its axis"),
        ("C++", "cudaStreamWaitEvent", "its allocation"),
        ("PyTorch", "wait_event", "storage"),
    ],
)
def test_advice_and_what_was_not_seen_are_in_the_users_language(frontend, call, unseen):
    (advice,) = kitlib.diagnose(FRONTENDS[frontend](steps_of("fill 0 1 1; fill 0 1 2")))["advice"]
    assert [each for each in ("event.wait(", "cudaStreamWaitEvent", "wait_event") if each in advice] == [call]
    assert unseen in FRONTENDS[frontend](steps_of("fill 0 1"))._repr_html_()
