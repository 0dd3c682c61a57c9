"""Traces of Numba kernels. Every value can be worked out by hand from the kernel."""

import numpy as np
import pytest
from numba import cuda
from tracing import assigned, elements, line_of, loads, stop

import kitlib
from kitlib.running.debugger import api, steps, stories


@cuda.jit
def row_sums(table, out):
    row = cuda.grid(1)
    total = 0
    for column in range(table.shape[1]):
        total += table[row, column]
    out[row] = total


@cuda.jit
def block_sum(values, out):
    tile = cuda.shared.array(64, np.float32)
    t = cuda.threadIdx.x
    tile[t] = values[cuda.grid(1)]
    cuda.syncthreads()
    width = 32
    while width:
        if t < width:
            tile[t] += tile[t + width]
        cuda.syncthreads()
        width //= 2
    if t == 0:
        out[cuda.blockIdx.x] = tile[0]


@cuda.jit
def square(source, values):
    values[cuda.grid(1)] = source[cuda.grid(1)] ** 2


@pytest.fixture(scope="module")
def summed():
    table = np.arange(24).reshape(8, 3)
    case = kitlib.run(row_sums, 2, 4, table, np.zeros(8, np.int64))
    table[:] = 0  # the trace is of the launch as it ran
    return case


def test_any_thread_of_a_clean_launch(summed):
    trace = kitlib.trace(summed, block=1, thread=2)
    assert assigned(trace, "total") == [0, 18, 37, 57]
    assert assigned(trace, "column") == [0, 1, 2]
    assert loads(trace.steps) == {("table", 18, 18), ("table", 19, 19), ("table", 20, 20)}
    assert trace.variables()["row"] == 6 and not trace.notes
    second = trace.steps.query("event == 'assign' and name == 'total'")["step"].iloc[2]
    assert trace.variables(second)["total"] == 37 and trace.variables(second)["column"] == 1
    assert "store    out[6] = 57" in repr(trace)


def test_the_nearest_origins_are_one_step_away(summed):
    trace = kitlib.trace(summed, element=("out", 6))
    (total,) = trace.inputs().itertuples()
    assert (total.name, total.value) == ("total", 57)
    assert trace.inputs(total.step)[["name", "value"]].to_numpy().tolist() == [["total", 37], ["table", 20]]
    assert {"threadIdx.x", "blockIdx.x", "table"} <= set(trace.why().query("event == 'argument'")["name"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"launch": 3}, "no launch 3"),
        ({"block": 2}, "no block 2: its grid has 2 × 1 × 1"),
        ({"thread": (0, 1)}, r"no thread \(0, 1\)"),
        ({"thread": -1}, "no thread -1"),
        ({"thread": "first"}, "one to three integers"),
        ({"element": ("result", 0)}, "no buffer 'result'. There are table, out"),
        ({"element": ("out", 8)}, "out has no element 8. It has 8 elements"),
        ({"element": ("table", (8, 0))}, r"It has the shape \(8, 3\)"),
        ({"element": ("table", 0)}, r"No thread wrote table\[0\]"),
        ({"element": "out"}, "a buffer's name and an index"),
        ({"element": ("out", 0), "thread": 0}, "not both"),
    ],
)
def test_what_does_not_exist_is_a_clear_error(summed, options, message):
    with pytest.raises(kitlib.KitlibError, match=message):
        kitlib.trace(summed, **options)


def test_a_step_that_does_not_exist(summed):
    with pytest.raises(kitlib.KitlibError, match="no step 999"):
        kitlib.trace(summed).why(999)


def test_a_buffer_as_a_map_and_an_element_by_its_axes(summed):
    out = api.buffer_map(summed, 0, "out")
    assert out.values.tolist() == [9 * row + 3 for row in range(8)] and out.is_written.all()
    assert out.writer_block.tolist() == [0] * 4 + [1] * 4 and out.writer_thread.tolist() == [0, 1, 2, 3] * 2
    assert (api.buffer_map(summed, 0, "table").writer_block == np.full((8, 3), -1)).all()
    assert api.block_steps(summed, 0, 1).query("name == 'row'")["value"].tolist() == [4, 5, 6, 7]
    assert kitlib.history(summed, "table", (6, 1))[["event", "thread_x", "value"]].to_numpy().tolist() == [
        ["load", 2, 19]
    ]


@pytest.mark.parametrize("on_device", [True, False])
def test_a_result_is_traced_through_other_threads_and_an_earlier_launch(on_device):
    source = np.ones(128, np.float32)
    source[77] = 1000
    with kitlib.sanitize() as run:
        values = cuda.device_array(128, np.float32) if on_device else np.zeros(128, np.float32)
        square[4, 32](cuda.to_device(source), values)
        block_sum[2, 64](values, cuda.device_array(2, np.float32))
    trace = kitlib.trace(run.case, element=("out", 1))
    assert (trace.block, trace.thread) == ((1, 0, 0), (0, 0, 0))
    why = trace.why()
    assert {each[1:] for each in loads(why) if each[0] == "source"} == {(i, source[i]) for i in range(64, 128)}
    far = why.query("name == 'source' and element == 77").iloc[0]
    there = kitlib.trace(run.case, launch=far.launch_id, block=far.block_x, thread=far.thread_x)
    assert there.steps.loc[far.step, "value"] == 1000


def test_what_the_host_has_overwritten_does_not_come_from_an_earlier_launch():
    with kitlib.sanitize() as run:
        values = cuda.device_array(64, np.float32)
        square[2, 32](np.arange(64, dtype=np.float32), values)
        values[:32].copy_to_device(np.full(32, -1, np.float32))
        block_sum[1, 64](values, np.zeros(1, np.float32))
    assert elements(kitlib.trace(run.case, element=("out", 0)).why(), "source") == set(range(32, 64))
    assert kitlib.history(run.case, "values", 40)["event"].tolist() == ["store", "load"]


@cuda.jit(device=True)
def clamp(x, limit):
    is_over = x > limit
    return limit if is_over else x


@cuda.jit
def mixed(z, out):
    x, y = cuda.grid(2)
    pair = (x, z[0] * 2)
    small = np.int8(-x)
    nothing = 0.0
    x = clamp(x + 10, 11)
    out[x - 10, y] = pair[1].imag + small + nothing


def test_tuples_small_types_and_a_device_function():
    trace = kitlib.trace(kitlib.run(mixed, 1, (2, 3), np.array([1 + 2j]), np.zeros((2, 3))), thread=(1, 2))
    inside = trace.steps.query("name == 'is_over'")["step"].iloc[0]
    assert trace.variables(inside).items() >= {"x": 11, "limit": 11, "is_over": False, "y": 2}.items()
    assert trace.variables().items() >= {"x": 11, "small": -1, "nothing": 0.0, "pair": (1, 2.0, 4.0)}.items()
    assert "limit" not in trace.variables() and stop(trace)[["element", "value"]].tolist() == [5, 3.0]


@cuda.jit
def sunk(data, out):
    i = cuda.grid(1)
    ahead = data[i + 1]
    twice = 2 * ahead  # noqa: F841
    out[i] = i


def test_a_load_that_only_the_build_with_names_makes_is_no_fault_and_has_no_value():
    case = kitlib.run(sunk, 1, 4, np.arange(4), np.zeros(4))
    trace = kitlib.trace(case, thread=3)
    assert kitlib.status(case) == "clean" and "fault" not in set(trace.steps["event"])
    assert trace.variables()["ahead"] is None and trace.variables()["twice"] is None and trace.variables()["i"] == 3
    assert "dropped that load" in trace.notes[0]


@cuda.jit
def fused(a, out):
    product = a[0] * a[1]
    out[0] = product + a[2]


def test_the_launchs_own_values_stand_where_the_builds_round_differently():
    a, out = np.float32([1.1, 1.3, -1.43]), np.zeros(1, np.float32)
    trace = kitlib.trace(kitlib.run(fused, 1, 1, a, out))
    assert stop(trace).value == out[0] != a[0] * a[1] + a[2]
    assert "rounds differently" in trace.notes[0] and trace.variables()["product"] == a[0] * a[1]


@cuda.jit
def branches_on_rounding(a, out):
    product = a[0] * a[1]
    side = int(product + a[2] == np.float32(0))
    out[side] = 1


def test_variables_are_unknown_from_where_the_builds_part_ways():
    a, out = np.float32([1.1, 1.3, 0]), np.zeros(2, np.float32)
    a[2] = -(a[0] * a[1])
    with pytest.warns(kitlib.KitlibWarning, match="differs from the launch"):
        trace = kitlib.trace(kitlib.run(branches_on_rounding, 1, 1, a, out))
    assert out.tolist() == [1, 0] and stop(trace)[["event", "element"]].tolist() == ["store", 0]
    assert trace.variables().get("side") is None


@cuda.jit
def reads_unwritten(data, out):
    junk = data[0]
    out[0] = junk + 1


def test_unwritten_memory_is_unknown_and_not_zero():
    trace = kitlib.trace(kitlib.run(reads_unwritten, 1, 1, kitlib.empty(1), np.zeros(1)))
    assert stop(trace)[["event", "name", "value"]].tolist() == ["load", "data", None]
    assert trace.variables(-1)["junk"] is None


@cuda.jit
def neighbours(out):
    tile = cuda.shared.array(4, np.int64)
    t = cuda.threadIdx.x
    tile[t] = 10 * t
    out[t] = tile[(t + 1) % 4]


def test_the_two_threads_of_a_race():
    case = kitlib.run(neighbours, 1, 4, np.zeros(4, np.int64))
    sides = api.race_traces(case, 0)
    assert {stop(side).event for side in sides} == {"load", "store"} and sides[0].thread != sides[1].thread
    assert len({tuple(stop(side)[["name", "element"]]) for side in sides}) == 1


def test_a_long_trace_is_cut_short_and_says_so(monkeypatch):
    for module in (steps, stories):
        monkeypatch.setattr(module, "MAX_STEPS", 50)
    with pytest.warns(kitlib.KitlibWarning, match="cut short after 50 steps"):
        trace = kitlib.trace(kitlib.run(row_sums, 1, 1, np.ones((1, 500), np.int64), np.zeros(1, np.int64)))
    assert len(trace.steps) == 50 and assigned(trace, "total")[:5] == [0, 1, 2, 3, 4]


@cuda.jit(debug=True, opt=False)
def checked(ids):
    label = ids[cuda.grid(1)]
    if label >= 10:
        raise ValueError("bad label")


def test_an_exception_comes_from_its_condition():
    trace = kitlib.trace(kitlib.run(checked, 1, 4, np.array([1, 2, 30, 4])))
    assert trace.thread == (2, 0, 0) and stop(trace).event == "fault" and loads(trace.why()) == {("ids", 2, 30)}
    assert line_of(checked, "label =") in set(trace.why()["line"].dropna())


@cuda.jit
def pass_on(a, out):
    tile = cuda.shared.array(64, np.float32)
    t = cuda.threadIdx.x
    tile[t] = a[t]
    cuda.syncthreads()
    mirrored = tile[63 - t]
    neighbours = cuda.shfl_xor_sync(0xFFFFFFFF, mirrored, 1)
    out[t] = neighbours


@pytest.mark.parametrize(("thread", "wanted"), [(0, [None, None]), (1, [62, None]), (40, [23, 22])])
def test_a_value_stays_unknown_when_threads_pass_it_on(thread, wanted):
    case = kitlib.run(pass_on, 1, 64, np.arange(63, dtype=np.float32), np.zeros(64, np.float32))
    variables = kitlib.trace(case, thread=thread).variables()
    assert [variables["mirrored"], variables["neighbours"]] == wanted


@cuda.jit
def starts(a, out):
    i = cuda.grid(1)
    total = 0.0
    best = np.float32(-1)
    count = 0
    for j in range(a.shape[1]):
        total += a[i, j]
        if a[i, j] > best:
            best = a[i, j]
            count += 1
    out[i] = total + best + count


def test_a_constant_that_is_assigned_before_a_loop_is_a_step():
    trace = kitlib.trace(kitlib.run(starts, 1, 1, np.float32([[2, 1]]), np.zeros(1, np.float32)))
    assert [assigned(trace, name) for name in ("total", "best", "count")] == [[0, 2, 3], [-1, 2], [0, 1]]
