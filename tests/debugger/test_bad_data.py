"""`bad_index_in_data`, and the faults that look like it."""

from pathlib import Path

import numpy as np
import pytest
from numba import cuda
from tracing import line_of, loads

import kitlib

DUMPS = Path(__file__).parents[1] / "dumps"


@cuda.jit
def gather(table, ids, out):
    i = cuda.grid(1)
    row = ids[i] * 2
    out[i] = table[row]


@cuda.jit
def pick_column(table, labels, out):
    i = cuda.grid(1)
    out[i] = table[i, labels[i]]


def causes(case):
    return kitlib.diagnose(case)["rule"].tolist()


def with_bad_id(**options):
    ids = np.arange(64) % 5
    ids[37] = 900
    return kitlib.run(gather, 2, 32, np.ones(10), ids, np.zeros(64), **options)


def test_a_fault_is_traced_to_its_bad_datum():
    case = with_bad_id()
    trace = kitlib.trace(case)
    assert (trace.block, trace.thread) == ((1, 0, 0), (5, 0, 0)) and trace.variables()["row"] == 1800
    assert loads(trace.why()) == {("ids", 37, 900)}
    (cause,) = kitlib.diagnose(case).itertuples()
    assert cause.rule == "bad_index_in_data"
    assert f"ids[37] is 900, loaded on line {line_of(gather, 'ids[i]')}; table has 10 elements" in cause.evidence
    assert "i = 37, ids[37] = 900, row = 1800" in repr(case)


def test_an_index_past_its_axis_but_inside_the_buffer():
    case = kitlib.run(pick_column, 1, 4, np.ones((4, 3)), np.array([0, 3, 1, 2]), np.zeros(4))
    assert "labels[1] is 3" in kitlib.diagnose(case)["evidence"].item()
    assert "axis 1 of table has 3 elements" in kitlib.diagnose(case)["evidence"].item()


@cuda.jit
def scatter(ids, out):
    out[ids[cuda.grid(1)]] = cuda.grid(1)


def test_a_race_through_a_negative_id_is_blamed_on_it_and_one_through_a_repeated_id_is_not():
    (cause,) = kitlib.diagnose(kitlib.run(scatter, 1, 4, np.array([0, -1, 2, 3]), np.zeros(4))).itertuples()
    assert cause.rule == "bad_index_in_data" and "ids[1] is -1" in cause.evidence
    assert causes(kitlib.run(scatter, 1, 4, np.array([0, 3, 2, 3]), np.zeros(4))) == ["global_race"]


def test_a_missing_guard_is_not_blamed_on_the_data():
    assert causes(kitlib.run(gather, 2, 32, np.ones(10), np.zeros(60, np.int64), np.zeros(60))) == [
        "missing_bounds_guard"
    ]


SOURCE = """
__global__ void histogram(const float* x, int* bins) { atomicAdd(&bins[(int)(x[threadIdx.x] / 10)], 1); }
__global__ void staged(const int* ids, float* out) {
    __shared__ int tile[4];
    tile[threadIdx.x] = ids[threadIdx.x];
    __syncthreads();
    out[tile[3 - threadIdx.x]] = 1;
}
__global__ void segments(const int* starts, float* out) { out[starts[0] + threadIdx.x] = 1; }
__global__ void rows(const int* width, float* out) { out[threadIdx.x * width[0]] = 1; }
__global__ void strided(const int* ids, float* out) { out[ids[threadIdx.x] * 1000003] = 1; }
__global__ void labelled(const int* labels, float* out) { out[threadIdx.x * 2 + labels[threadIdx.x]] += 1; }
__global__ void inclusive(const int* ends, float* out) {
    for (int j = ends[threadIdx.x]; j <= ends[threadIdx.x + 1]; j++) atomicAdd(out + j, 1);
}"""


@pytest.fixture(scope="module")
def module():
    return kitlib.Module.from_cuda(SOURCE)


@pytest.mark.parametrize(
    ("name", "data", "blamed"),
    [
        ("histogram", np.float32([5, 80, 79, 0]), "x[1] is 80.0"),
        ("staged", np.int32([0, 1, -7, 3]), "ids[2] is -7"),
        ("staged", np.int32([0, 1, 2_000_000_011, 3]), "ids[2] is 2000000011"),
        ("segments", np.int32([8]), "starts[0] is 8"),
        ("segments", np.int32([6]), None),
        ("rows", np.int32([3]), None),
        ("strided", np.int32([0, 3, 1, 2]), None),
        ("labelled", np.int32([0, 2, 0, 3]), "labels[3] is 3, loaded on line 12; a row of out has 2 elements"),
        ("inclusive", np.int32([0, 2, 4, 6, 8]), None),
    ],
)
def test_only_a_value_that_is_out_of_range_by_itself_is_blamed(module, name, data, blamed):
    case = kitlib.run(module[name], 1, 4, data, np.zeros(8, np.int32 if name == "histogram" else np.float32))
    found = kitlib.diagnose(case).query("rule == 'bad_index_in_data'")
    assert kitlib.status(case) == "findings" and len(found) == bool(blamed)
    assert not blamed or (blamed in found["evidence"].item() and len(causes(case)) == 1)


@pytest.mark.parametrize("record", [False, True])
def test_inputs_leave_the_process_only_when_recorded(record, tmp_path):
    received = kitlib.load(kitlib.save(with_bad_id(record=record), tmp_path / "a.kitcase"))
    assert causes(received) == ["bad_index_in_data"]
    if record:
        assert ("ids", 37, 900) in loads(kitlib.trace(received).why())
        assert kitlib.trace(received).variables()["row"] == 1800
        assert causes(kitlib.replay(received)) == ["bad_index_in_data"]
        assert kitlib.trace(kitlib.replay(received)).variables()["row"] == 1800
    else:
        with pytest.raises(kitlib.KitlibError, match="record=True"):
            kitlib.trace(received)


def test_a_report_holds_the_chain_unless_it_is_redacted(tmp_path):
    case = with_bad_id()
    assert "ids[37] = 900" in kitlib.report(case, tmp_path / "a.html").read_text()
    with pytest.warns(kitlib.KitlibWarning):
        assert "ids[37]" not in kitlib.report(case, tmp_path / "b.html", redact=True).read_text()


def test_a_core_dump_counts_as_recorded():
    case = kitlib.load(DUMPS / "gather.nvcudmp.xz")
    again = kitlib.replay(case)
    assert causes(again) == ["bad_index_in_data"]
    trace = kitlib.trace(case)
    assert trace.thread[0] == again.findings["thread_x"].iloc[0] and trace.steps.loc[trace.step, "event"] == "fault"
    assert len(loads(trace.why())) == 1


def test_lines_in_two_files_are_named_with_their_files():
    source = """__global__ void pick(const int* ids, const int* table, int* out) { int id = ids[threadIdx.x];
#line 7 "cells.cuh"
        out[threadIdx.x] = table[id]; }"""
    ids = np.int32([0, 900])
    case = kitlib.run(kitlib.Kernel.from_cuda(source), 1, 2, ids, np.zeros(10, np.int32), np.zeros(2, np.int32))
    [evidence] = kitlib.diagnose(case)["evidence"]
    assert "loaded at kernel.cu:1" in evidence
    assert "the access at cells.cuh:7" in evidence
