"""What the debugger draws, and what its clicks do. tests/browser uses it with a mouse."""

import html
import json
import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kitlib
from kitlib.running.debugger.executions import Execution
from kitlib.widgets.debugging import maps

cuda = pytest.importorskip("numba.cuda")


@cuda.jit
def square(source, values):
    i = cuda.grid(1)
    values[i] = source[i] ** 2


@cuda.jit
def row_sums(table, out):
    row = cuda.grid(1)
    total = 0.0
    for column in range(row):
        total += table[4 * row + column]
    out[row // 2, row % 2] = total


@pytest.fixture(scope="module")
def case():
    with kitlib.sanitize() as run:
        values, out = cuda.device_array(16), cuda.device_array((3, 2))
        square[2, 8](cuda.to_device(np.arange(16.0)), values)
        row_sums[1, 4](values, out)
    return run.case


def screen(debugger):
    return debugger._screen.threads + debugger._screen.maps


def text(debugger):
    return html.unescape(re.sub(r"<[^>]*>", "", screen(debugger)))


def click(debugger, words):
    """On the first button that has them as its text or at the start of its tooltip."""
    buttons = re.findall(r"<button ([^>]*)>([^<]*)", screen(debugger))
    found = next(tag for tag, label in buttons if html.unescape(label) == words or f'title="{words}' in tag)
    debugger._act(*json.loads(re.search(r"data-click='([^']*)'", found)[1]))
    assert debugger._notice.value == ""


def test_clicks_lead_from_an_element_through_an_earlier_launch_and_back(case):
    debugger = kitlib.debug(case)
    for words in ("out[1, 1]:", "out[1, 1] ← 509.0", "table[14] = 196.0"):
        click(debugger, words)
    assert (debugger.trace.launch_id, debugger.trace.block, debugger.trace.thread) == (0, (1, 0, 0), (6, 0, 0))
    click(debugger, "source[14] = 14.0")
    assert "No kernel is known to have stored this value" in text(debugger)
    debugger._act("back", 2)
    assert "out[1, 1] ← 509.0 came from" in text(debugger)


def test_a_step_shows_the_values_of_its_moment_and_needs_no_run(case, monkeypatch):
    debugger = kitlib.debug(case, thread=3)
    monkeypatch.setattr(Execution, "_run", None)
    totals = []
    for _ in debugger.trace.steps.step:
        totals += re.findall(r"total = ([\d.]+)", screen(debugger).partition("variables")[2])
        debugger._act("move", 0, -1)
        assert debugger._notice.value == ""
    assert list(dict.fromkeys(totals))[:3] == ["509.0", "313.0", "144.0"]
    assert debugger.step == 0


def test_the_path_leaves_out_a_loop_that_the_thread_skips(case):
    def states(thread):
        return re.findall(r'<div class="line ([a-z]*)"', screen(kitlib.debug(case, thread=thread)))[-2:]

    assert (states(0), states(1)) == (["", "current"], ["past", "current"])


def test_a_variable_across_threads_is_of_the_same_round_of_the_loop(case):
    debugger = kitlib.debug(case, thread=2)
    debugger._act("variable", "total")
    assert re.findall(r'title="(thread \d[^"]*)', screen(debugger)) == [
        "thread 0, not assigned here",
        "thread 1, not assigned here",
        "thread 2: 145.0",
        "thread 3: 313.0",
    ]
    click(debugger, "thread 3:")
    assert debugger.trace.variables(debugger.step)["total"] == 313


def test_a_buffer_marks_what_is_unwritten_and_tells_who_wrote_the_rest(case):
    debugger = kitlib.debug(case)
    click(debugger, "thread")
    assert 'title="out[1, 0]: 145.0, thread 2"' in screen(debugger)
    assert screen(debugger).count('<button class="cell unwritten"') == 2


@pytest.mark.parametrize(("typed", "complaint"), [("4", "has no thread"), ("-1", "whole number"), ("", "whole number")])
def test_a_thread_that_does_not_exist_is_refused_and_the_view_stays(case, typed, complaint):
    debugger = kitlib.debug(case, thread=2)
    debugger._act("index", "thread", 0, typed)
    assert complaint in debugger._notice.value
    assert debugger.trace.thread == (2, 0, 0)


def test_it_opens_where_a_nan_was_made_and_shows_it_as_one():
    root = kitlib.Kernel.from_cuda("__global__ void root(float* x) {\nx[threadIdx.x] = sqrtf(x[threadIdx.x]);\n}")
    debugger = kitlib.debug(kitlib.run(root, 1, 3, np.float32([4, 9, -1])))
    assert debugger.trace.thread == (2, 0, 0)
    assert "x[2] ← nan" in text(debugger)
    assert screen(debugger).count('<button class="cell not-finite"') == 1


def test_it_opens_at_a_fault_and_a_button_goes_to_each_other_one():
    source = "__global__ void k(int* a, int* b) {\na[threadIdx.x] = 1;\nb[threadIdx.x] = 2;\n}"
    debugger = kitlib.debug(kitlib.run(kitlib.Kernel.from_cuda(source), 1, 3, *np.zeros((2, 2), np.int32).copy()))
    assert "fault at a[2] came from" in text(debugger)
    click(debugger, "1 invalid access · k · kernel.cu:3")
    assert "fault at b[2] came from" in text(debugger)


def test_a_history_is_of_the_buffer_on_show_and_not_of_its_namesakes():
    with kitlib.sanitize() as run:
        first, second = cuda.device_array(2), cuda.device_array(4)
        square[1, 2](cuda.to_device(np.full(2, 2.0)), first)
        square[1, 4](cuda.to_device(np.full(4, 3.0)), second)
        square[1, 4](second, cuda.device_array(4))
    debugger = kitlib.debug(run, launch=1)
    click(debugger, "values[1]:")
    assert re.findall(r"\w+\[1\] [=←] [\d.]+", debugger._screen.maps) == ["values[1] ← 9.0", "source[1] = 9.0"]


def test_of_many_origins_the_unusual_one_is_listed():
    source = "__global__ void k(float* x) {\nfloat sum = 0;\nfor (int i = 1; i < 99; i++) sum += x[i];\nx[0] = sum;\n}"
    debugger = kitlib.debug(kitlib.run(kitlib.Kernel.from_cuda(source), 1, 1, np.float32([1] * 70 + [-500] + [1] * 28)))
    click(debugger, "All the way back")
    assert "x[70] = -500.0" in text(debugger)


def test_a_case_without_inputs_says_how_to_get_them(case, tmp_path):
    with pytest.raises(kitlib.KitlibError, match="record=True"):
        kitlib.debug(kitlib.save(case, tmp_path / "a.kitcase"))


def offered_actions(debugger):
    clicks = [json.loads(action) for action in re.findall(r"data-click='([^']*)'", screen(debugger))]
    menus = re.findall(r"<select data-change='([^']*)'(.*?)</select>", screen(debugger))
    picks = [[*json.loads(menu), value] for menu, options in menus for value in re.findall(r'value="(.*?)"', options)]
    return clicks + picks


def test_whatever_is_on_screen_can_be_clicked(case):
    debugger = kitlib.debug(case)
    draw = random.Random(0)
    for _ in range(80):
        actions = offered_actions(debugger)
        name = draw.choice(sorted({action[0] for action in actions}))
        debugger._act(*(action := draw.choice([action for action in actions if action[0] == name])))
        assert debugger._notice.value == "", action


@given(st.lists(st.integers(1, 70), min_size=1, max_size=3), st.integers(0, 10**6))
def test_zooming_into_the_marked_cell_ends_at_the_one_nan(shape, at):
    values = np.ones(shape)
    at %= values.size
    values.flat[at] = np.nan
    window = None
    while True:
        drawn = maps.draw(maps.Elements("a", values, np.ones(shape, bool), "unwritten"), window)
        cells = [cell for _, row in drawn.rows for cell in row]
        assert len(cells) <= 1024
        assert sum(cell.window.size for cell in cells) == (window.size if window else values.size)
        [marked] = [cell for cell in cells if cell.mark == "not-finite"]
        if marked.element is not None:
            break
        window = marked.window
    assert marked.element == at


def test_an_array_of_structs_is_shown_by_its_members_and_a_struct_is_assigned_once():
    kernel = kitlib.Kernel.from_cuda("""struct Body { float2 at; float pull[2]; };
    struct Mixed { double mass; int kind; };
    __global__ void k(const Body* bodies, const Mixed* mixed, Body* moved) {
        Body body = bodies[threadIdx.x];
        float sum = body.at.y + mixed[threadIdx.x].kind;
        sum += __shfl_xor_sync(3, sum, 1);
        moved[threadIdx.x].pull[1] = sum;
    }""")
    case = kitlib.run(kernel, 1, 2, np.arange(8, dtype=np.float32), np.zeros(8, np.int32), np.zeros(8, np.float32))
    debugger = kitlib.debug(case)
    for words in ("moved[1].pull[1]:", "moved[1].pull[1] ← 6.0", "sum = 6.0"):
        click(debugger, words)
    shown = text(debugger)
    assert "bodies[1].at.y = 5.0" in shown and "mixed[6] = 0" in shown and "History of moved[1].pull[1]" in shown
    click(debugger, "sum = 6.0")
    assert "sum = 1.0 in thread 0" in text(debugger)
    assert debugger.trace.steps.query("name == 'body'")["value"].tolist() == [{"at": {"x": 4, "y": 5}, "pull": [6, 7]}]


def test_a_thread_that_writes_nothing_shows_the_buffer_of_its_fault():
    source = "__global__ void k(const int* table, int* out) { if (table[threadIdx.x]) *out = 1; }"
    case = kitlib.run(kitlib.Kernel.from_cuda(source), 1, 5, np.zeros(4, np.int32), np.zeros(1, np.int32))
    assert "<option selected>table" in re.sub(r' value="\w+"', "", screen(kitlib.debug(case)))
