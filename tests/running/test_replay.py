"""Recording a launch, and running it again."""

import zlib
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda

import kitlib
from kitlib import cli
from kitlib.running.replay import recorder, recording

WALK = r"""
struct Node { Node* next; int* value; };
__constant__ int steps;
__device__ int calls;
__global__ void walk(Node* node, int* out) {
    for (int i = 0; i < steps; i++) node = node->next;
    out[calls++] = node->value[LAST];
    if (steps == 7) printf("\x1b[2J");
}"""
FOUND = ["kind", "message", "kernel", "file", "line", "thread_x", "alloc_name", "offset", "occurrences"]


def walker(last):
    return kitlib.Kernel.from_cuda(WALK.replace("LAST", str(last)))


def walk(kernel, steps=1):
    """The second node's value has two elements, of which only the first is written."""
    kernel.module.write("steps", steps)
    with kitlib.sanitize(record=True) as run:
        values = cuda.device_array(2, np.int32)
        values[:1].copy_to_device(np.int32([5]))
        second = cuda.device_array(2, np.uint64)
        second.copy_to_device(np.uint64([second.device_ctypes_pointer.value, values.device_ctypes_pointer.value]))
        kernel[1, 1](np.uint64([second.device_ctypes_pointer.value, 0]), kitlib.empty(1, np.int32))
    return run.case


@pytest.fixture(scope="module")
def sent():
    return walk(walker(1))


def same_findings(one, other):
    assert len(one.findings)
    pd.testing.assert_frame_equal(one.findings[FOUND], other.findings[FOUND])


def test_a_saved_launch_replays_with_its_pointers_variables_and_written_state(sent, tmp_path):
    path = kitlib.save(kitlib.loads("CUDA error: unknown error") + sent, tmp_path / "sent.kitcase")
    again = kitlib.replay(path)
    assert again.findings["kind"].tolist() == ["uninitialized_read"]
    same_findings(sent, again)
    pd.testing.assert_frame_equal(sent.listings, again.listings)
    assert cli.main(["replay", str(path)]) == cli.EXIT_CODES["findings"]


@pytest.mark.parametrize(("last", "outcomes"), [(0, ["fixed"]), (1, ["remaining"]), (2, ["fixed", "new"])])
def test_a_fixed_kernel_gets_the_same_arguments(sent, last, outcomes):
    assert kitlib.compare(sent, kitlib.replay(sent, walker(last)))["outcome"].tolist() == outcomes


COUNTED = "__global__ void fill(%s) { if (threadIdx.x < n + first) out[threadIdx.x] = 1; }"


@pytest.fixture(scope="module")
def counted():
    kernel = kitlib.Kernel.from_cuda(COUNTED % "int first, int n, int* out")
    return kitlib.run(kernel, 1, 512, -1, 302, np.zeros(300, np.int32), record=True)


@pytest.mark.parametrize(
    "numbers", ["int first, float n", "int first, size_t n", "double first, short n", "long first, unsigned n"]
)
def test_a_fixed_kernel_gets_the_same_numbers_in_its_own_types(counted, numbers):
    again = kitlib.replay(counted, kitlib.Kernel.from_cuda(COUNTED % f"{numbers}, int* out"))
    assert again.findings["thread_x"].tolist() == [300]


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ("int first, char n, int* out", "char n cannot take the recorded int 302"),
        ("int first, int n, double* out", r"double\* out cannot take the recorded int\*"),
        ("int n, int first, int* out", "first, n, out in that order"),
        ("int first, int n, int* out, int more", "has 3 arguments, and the fixed kernel takes 4"),
    ],
)
def test_a_fixed_kernel_that_would_get_other_values_is_refused(counted, parameters, words):
    with pytest.raises(kitlib.KitlibError, match=words):
        kitlib.replay(counted, kitlib.Kernel.from_cuda(COUNTED % parameters))


def test_a_replay_with_nothing_fixed_fixes_nothing_of_a_log(counted):
    log = kitlib.loads(
        "NVRM: Xid (PCI:0000:03:00): 79, GPU has fallen off the bus.\nRuntimeError: CUDA error: unknown error\n"
        "========= Invalid __global__ write of size 4 bytes\n=========     at fill(int, int, int *)+0x70 in a.cu:9\n"
    )
    table = kitlib.compare(log + counted, kitlib.replay(counted))
    assert table.groupby("outcome").size().to_dict() == {"remaining": 2, "not checked": 2}


def test_an_interrupted_replay_gives_its_case(counted, ctrl_c_after):
    endless = kitlib.Kernel.from_cuda("__global__ void fill(int, int, volatile int* out) { for (;;) ++*out; }")
    ctrl_c_after(1)
    assert "interrupted" in repr(kitlib.replay(counted, endless, max_steps=10**15))


def test_a_replay_is_not_saved_over_its_recording(counted, tmp_path, capsys):
    path = kitlib.save(counted, tmp_path / "sent.kitcase")
    assert cli.main(["replay", str(path), "--save", f"{tmp_path}/./sent.kitcase"]) == 2
    assert "would be lost" in capsys.readouterr().err
    assert kitlib.load(path).recordings


@pytest.mark.parametrize("field", ["chosen_blocks", "stack"])
def test_a_small_recording_with_a_long_list_is_refused(counted, field):
    fields = msgspec.msgpack.decode(zlib.decompress(bytes(counted.recordings[0]))) | {field: "@@"}
    zeros = b"\xdd" + (2 * 10**7).to_bytes(4, "big") + bytes(2 * 10**7)
    with pytest.raises(kitlib.ReadError, match="lists are longer"):
        recording.decode(zlib.compress(msgspec.msgpack.encode(fields).replace(b"\xa2@@", zeros)))


def test_a_numba_kernel_replays_and_is_fixed_in_numba():
    @cuda.jit(debug=True, opt=False)
    def check(points, limits):
        if points[0, cuda.grid(1)].x > limits[1]:
            raise ValueError("too far")

    @cuda.jit
    def fixed(points, limits):
        points[0, cuda.grid(1)].x = limits[1]

    points = np.rec.array([[(1, 0), (9, 0)]], np.dtype([("x", np.int32), ("y", np.float64)], align=True))
    sent = kitlib.run(check, 1, 2, points, (0.5, 3), record=True)
    same_findings(sent, kitlib.replay(sent))
    assert kitlib.compare(sent, kitlib.replay(sent, fixed))["outcome"].tolist() == ["fixed"]


def test_only_faulting_launches_are_kept_and_untouched_pages_cost_nothing():
    kernel = kitlib.Kernel.from_cuda("__global__ void k(char* p, long i) { p[i] = 1; }")
    huge = kitlib.empty(4 << 30, np.int8)
    with kitlib.sanitize(record=True) as run:
        for index in (3 << 30, 4 << 30):
            kernel[1, 1](huge, index)
    assert list(run.case.recordings) == [1]
    assert len(run.case.recordings[1]) < 2000
    same_findings(run.case, kitlib.replay(run))


@pytest.mark.parametrize("limit", ["MAX_LAUNCH_BYTES", "MAX_RUN_BYTES"])
def test_a_launch_past_a_limit_is_named(limit, monkeypatch):
    monkeypatch.setattr(recorder, limit, 100)
    case = walk(walker(1))
    note = case.findings.query("reason == 'not_recorded'")
    assert note[["launch_id", "severity"]].values.tolist() == [[0, "info"]]
    with pytest.raises(kitlib.KitlibError, match="no recorded launch"):
        kitlib.replay(case)


@pytest.mark.filterwarnings("ignore:Redaction removed")
def test_redaction_drops_the_recordings_and_says_so(sent, tmp_path):
    with pytest.warns(kitlib.KitlibWarning, match="dropped the recorded code and data of 1 launch"):
        path = kitlib.save(sent, tmp_path / "sent.kitcase", redact=True)
    assert not kitlib.load(path).recordings


def test_what_a_replayed_kernel_prints_stays_text(capsys):
    case = walk(walker(1), steps=7)
    capsys.readouterr()
    kitlib.replay(case)
    assert capsys.readouterr().out == r"\x1b[2J"


def altered(case, change):
    fields = msgspec.msgpack.decode(zlib.decompress(case.recordings[0]))
    change(fields)
    return replace(case, recordings={0: zlib.compress(msgspec.msgpack.encode(fields))})


@pytest.mark.parametrize(
    "change",
    [
        lambda fields: fields.pop("grid"),
        lambda fields: fields.update(parameters=b"short"),
        lambda fields: fields["code"].update(texts=["not PTX"]),
        lambda fields: fields["code"].update(symbol="other"),
        lambda fields: fields["buffers"][0].update(size=-1),
        lambda fields: fields["buffers"][0].update(content={"numbers": [99], "data": bytes(recording.PAGE)}),
        lambda fields: fields["buffers"].append(fields["buffers"][0]),
    ],
)
def test_a_damaged_recording_gets_a_clear_error(sent, change):
    with pytest.raises(kitlib.KitlibError, match="recording of launch 0 is damaged"):
        kitlib.replay(altered(sent, change))


def test_bytes_after_a_recordings_end_are_refused(sent):
    with pytest.raises(kitlib.ReadError, match="damaged"):
        kitlib.replay(replace(sent, recordings={0: sent.recordings[0] + b"more"}))


@given(st.data())
def test_cut_or_garbled_bytes_are_refused(sent, data):
    whole = sent.recordings[0]
    cut = data.draw(st.integers(0, len(whole) - 1))
    with pytest.raises(kitlib.ReadError, match="damaged"):
        kitlib.replay(replace(sent, recordings={0: whole[:cut] + data.draw(st.binary(max_size=2)) * 9}))


def test_a_numba_script_that_was_recorded_on_an_h100_replays_without_a_gpu():
    sent = kitlib.load(Path(__file__).parents[1] / "sharing" / "recorded_on_h100.kitcase")
    assert sent.sources["origin"].tolist() == ["gpu"]
    assert kitlib.compare(sent, kitlib.replay(sent))[["outcome", "reproduced"]].values.tolist() == [["remaining", 1]]


def test_a_launch_that_waits_for_another_stream_is_no_hang_in_its_replay():
    wait = kitlib.Kernel.from_cuda("__global__ void wait(volatile int* flag) { while (!*flag); }")
    with kitlib.sanitize(record=True) as run:
        wait[1, 1, cuda.stream()](cuda.to_device(np.zeros(1, np.int32)))
    assert run.case.findings["kind"].tolist() == ["tool_error"]
    same_findings(run.case, kitlib.replay(run))
