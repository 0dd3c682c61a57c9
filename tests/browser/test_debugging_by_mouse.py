"""From a wrong number to its cause by clicks alone, in each language."""

import re

import pytest
from notebook_page import brightness
from playwright.sync_api import expect

pytestmark = [pytest.mark.browser, pytest.mark.slow]
pytest.importorskip("numba_cuda")

NUMBA = """\
import numpy as np
from numba import cuda
import kitlib

@cuda.jit
def scale(counts, values):
    i = cuda.grid(1)
    spare = np.uint8(counts[i] - 2)
    values[i] = spare

@cuda.jit
def block_sum(values, sums):
    tile = cuda.shared.array(4, np.int64)
    t = cuda.threadIdx.x
    tile[t] = values[cuda.grid(1)]
    for width in (2, 1):
        cuda.syncthreads()
        if t < width:
            tile[t] += tile[t + width]
    if t == 0:
        sums[cuda.blockIdx.x] = tile[0]

with kitlib.sanitize() as run:
    values = cuda.device_array(8, np.int64)
    scale[1, 8](cuda.to_device([3, 3, 3, 3, 3, 3, 3, 1]), values)
    block_sum[2, 4](values, cuda.device_array(2, np.int64))
kitlib.debug(run)"""
CPP = '''\
import numpy as np
import kitlib

kernel = kitlib.Kernel.from_cuda("""__global__ void percent(const int* hits, int tries, float* out) {
    int t = threadIdx.x;  // </code><img src=x onerror=alert(1)> $a$ $b$
    int mine = hits[t];
    float share = mine / tries;
    out[t] = 100 * share;
}""")
case = kitlib.run(kernel, 1, 4, np.int32([4, 4, 3, 4]), 4, np.zeros(4, np.float32))
'''
TRITON = """\
import torch, triton, triton.language as tl
import kitlib

@triton.jit
def row_max(table, out, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.load(table + tl.program_id(0) * n + columns, mask=columns < n, other=0)
    highest = tl.max(row)
    tl.store(out + tl.program_id(0), highest)

with kitlib.sanitize() as run:
    table = torch.tensor([[1.0] * 6, [-3.0] * 6], device="cuda")
    row_max[(2,)](table, torch.empty(2, device="cuda"), 6, BLOCK=8)
kitlib.debug(run)"""
RACE = '''\
import numpy as np
import kitlib

kernel = kitlib.Kernel.from_cuda("""__global__ void reverse(int* a) {
    __shared__ int s[64];
    s[threadIdx.x] = a[threadIdx.x];
    a[threadIdx.x] = s[63 - threadIdx.x];
}""")
case = kitlib.run(kernel, 1, 64, np.arange(64, dtype=np.int32))
'''


def click(debugger, part, words):
    debugger.locator(f"{part} button", has_text=re.compile(f"^{re.escape(words)}$")).first.click()


def stands_at(debugger, who, code):
    expect(debugger.locator(".wide h4").first).to_contain_text(who)
    expect(debugger.locator(".line.current")).to_contain_text(code)


def test_a_wrapped_byte_in_an_earlier_numba_kernel(lab):
    debugger = lab.run(NUMBA)
    click(debugger, ".buffer", "258")
    click(debugger, ".history", "sums[1] ← 258")
    stands_at(debugger, "Thread 0 of block 1", "sums[cuda.blockIdx.x] = tile[0]")
    click(debugger, ".source", "tile[0] = 258")
    for value in ("tile[1] = 256", "tile[3] = 255", "values[7] = 255", "spare = 255"):
        click(debugger, ".origins", value)
    stands_at(debugger, "Thread 7 of block 0", "np.uint8(counts[i] - 2)")
    expect(debugger.locator(".origins")).to_contain_text("counts[7] = 1")
    expect(debugger.get_by_label("Launch")).to_have_value("0")

    debugger.get_by_label("Across").select_option("spare")
    expect(debugger.locator(".across .map .cell")).to_have_text([*"1111111", "255"])
    click(debugger, ".trail", "sums[1] ← 258")
    stands_at(debugger, "Thread 0 of block 1", "sums[cuda.blockIdx.x] = tile[0]")


def test_an_integer_division_in_cuda_cpp(lab):
    debugger = lab.run(f"{CPP}kitlib.debug(case)")
    click(debugger, ".buffer", "0")
    click(debugger, ".history", "out[2] ← 0.0")
    click(debugger, ".origins", "share = 0.0")
    stands_at(debugger, "Thread 2 of block 0", "mine / tries")
    expect(debugger.locator(".origins .value")).to_have_text(["mine = 3", "tries = 4"])
    expect(debugger.locator(".source")).to_contain_text("</code><img src=x onerror=alert(1)> $a$ $b$")


def test_the_padding_of_a_triton_tile(lab):
    pytest.importorskip("triton")
    pytest.importorskip("torch")
    debugger = lab.run(TRITON)
    click(debugger, ".buffer", "0")
    click(debugger, ".history", "out[1] ← 0.0")
    click(debugger, ".origins", "highest = 0.0")
    debugger.locator(".origins button", has_text="row = ").click()
    stands_at(debugger, "Program 1", "other=0")
    expect(debugger.locator(".tile .map .cell")).to_have_text([*["-3"] * 6, "0", "0"])
    debugger.locator(".tile .map .cell").nth(4).click()
    expect(debugger.locator(".origins")).to_contain_text("table[1, 4] = -3.0")
    expect(debugger.locator(".origins")).not_to_contain_text("table[1, 3]")


def test_keys_the_slider_and_the_pickers(lab):
    debugger = lab.run(f"{CPP}kitlib.debug(case)")
    debugger.locator(".line", has_text="int mine").locator(".number").click()
    stands_at(debugger, "Thread 0", "int mine")
    for key, code in (("ArrowDown", "float share"), ("ArrowLeft", "int mine"), ("End", "out[t]"), ("ArrowUp", "float")):
        lab.page.keyboard.press(key)
        stands_at(debugger, "Thread 0", code)

    debugger.get_by_label("Thread x").fill("2")
    lab.page.keyboard.press("Enter")
    stands_at(debugger, "Thread 2", "share = 0.0")
    debugger.get_by_label("Thread x").fill("9")
    lab.page.keyboard.press("Enter")
    expect(debugger.locator(".kitlib-notice")).to_contain_text("has no thread")
    expect(debugger.get_by_label("Thread x")).to_have_value("2")

    slider = debugger.get_by_label("Step", exact=True)
    slider.hover()
    lab.page.mouse.down()
    lab.page.mouse.move(0, slider.bounding_box()["y"], steps=20)
    lab.page.mouse.up()
    expect(debugger.locator(".position")).to_contain_text("Step 0 of")
    expect(debugger.locator(".source .value")).to_have_count(0)


def test_a_race_s_threads_stand_side_by_side_or_stack_and_follow_the_theme(lab):
    debugger = lab.run(f"{RACE}kitlib.debug(case)").locator(".kitlib-debugger")
    expect(debugger.locator(".line.current .number")).to_have_count(2)
    assert sorted(debugger.locator(".line.current .number").all_inner_texts()) == ["3", "4"]
    first, second = (pane.bounding_box() for pane in debugger.locator(".pane").all())
    assert first["y"] == second["y"]

    usual = lab.page.viewport_size
    lab.page.set_viewport_size({"width": 480, "height": usual["height"]})
    lab.page.emulate_media(color_scheme="dark")
    expect(lab.page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(lab.page.locator("#jupyterlab-splash")).to_have_count(0)
    assert debugger.evaluate("(box) => box.scrollWidth <= box.clientWidth && box.clientWidth < 480")
    assert brightness(debugger) < 30
    lab.page.emulate_media(color_scheme="light")
    lab.page.set_viewport_size(usual)


def test_the_workbench_s_tab_opens_at_the_picked_problem(lab):
    kernel = "kitlib.Kernel.from_cuda('__global__ void k(int* p) { p[threadIdx.x] = 1; }')"
    overrun = f"kitlib.run({kernel}, 1, 3, np.int32([0, 0]))"
    bench = lab.run(f"{RACE}kitlib.workbench(case + {overrun})")
    problems = bench.locator("select[size]")
    problems.locator("option", has_text="invalid access").click()
    expect(bench.locator(".kitlib-problem")).to_contain_text("Invalid")
    bench.get_by_role("button", name="debug", exact=True).click()
    expect(bench.locator(".line.current.fault")).to_contain_text("fault at p[2]")
    problems.locator("option", has_text="races").click()
    expect(bench.locator(".pane")).to_have_count(2)
