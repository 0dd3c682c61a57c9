"""Nothing is cut off or squeezed in a narrow window."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import kitlib

pytestmark = [pytest.mark.browser, pytest.mark.slow]

DATA = Path(__file__).parents[2] / "data"
FILES = [DATA / name for name in ("memcheck_wrapped.log", "racecheck_hazards.log", "torch_leak.pickle", "faults.cu")]
LOAD = f"import kitlib\ncase = kitlib.load({list(map(str, FILES))})\n"
STICKS_OUT = """(box) => [...box.querySelectorAll(".vega-embed, .kitlib-verdict td, button, select")]
    .filter((part) => part.getBoundingClientRect().right > box.getBoundingClientRect().right + 1)
    .map((part) => part.outerHTML.slice(0, 80))"""
SMALLEST_TEXT = """(box) => Math.min(...[...box.querySelectorAll("svg.marks text")]
    .map((text) => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a))"""


@pytest.fixture
def resize(lab):
    def to(width):
        lab.page.set_viewport_size({"width": width, "height": usual["height"]})
        lab.page.wait_for_function("document.querySelector('.jp-Notebook').getBoundingClientRect().right <= innerWidth")
        lab.page.evaluate("dispatchEvent(new Event('resize'))")  # a window that is dragged sends many

    usual = lab.page.viewport_size
    yield to
    lab.page.set_viewport_size(usual)


def test_every_chart_and_the_workbench_fit_their_cell(lab, resize):
    charts = "for name in kitlib.plot.__all__: display(getattr(kitlib.plot, name)(case))\n"
    output = lab.run(f"{LOAD}{charts}kitlib.workbench(case)")
    expect(output.locator("svg.marks")).to_have_count(len(kitlib.plot.__all__) + 1)
    for width in (960, 720):
        resize(width)
        assert output.evaluate(STICKS_OUT) == []
        assert output.evaluate(SMALLEST_TEXT) >= 9


@pytest.mark.parametrize("chart", ["accesses", "blocks", "races", "timeline"])
def test_a_chart_is_drawn_narrower_and_its_labels_keep_their_size(lab, resize, chart):
    picture = lab.run(f"{LOAD}kitlib.plot.{chart}(case)").locator("svg.marks")
    wide = picture.get_attribute("width")
    resize(600)
    expect(picture).not_to_have_attribute("width", wide)
    assert picture.bounding_box()["width"] >= 0.9 * float(picture.get_attribute("width"))


def test_a_listing_scrolls_and_its_text_keeps_its_size(lab, resize):
    output = lab.run(f"{LOAD}kitlib.plot.source(case)")
    expect(output.locator("svg.marks")).to_contain_text("per_thread")
    resize(560)
    assert output.evaluate(STICKS_OUT) == []
    assert output.evaluate(SMALLEST_TEXT) >= 10
    assert output.locator(".vega-embed").evaluate("(box) => (box.scrollLeft = 50, box.scrollLeft)") == 50


def test_the_verdict_s_cells_stack(lab, resize):
    output = lab.run(f"{LOAD}case")
    resize(560)
    assert output.evaluate(STICKS_OUT) == []
    assert output.locator("tbody tr").first.locator("td").last.bounding_box()["width"] > 250


def test_the_report_is_as_wide_as_a_phone(context, tmp_path):
    case = kitlib.load(FILES)
    case.findings["kernel"] = case.sources["name"] = "long_name_" * 20
    with context.new_page() as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(kitlib.report(case, tmp_path / "a.html", notes=f"See https://example.org/{'x' * 200}").as_uri())
        expect(page.locator("figure svg.marks")).to_have_count(7)
        page.evaluate("document.querySelectorAll('body > details').forEach((folded) => folded.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator("body").evaluate(STICKS_OUT) == []
        assert page.locator("body").evaluate(SMALLEST_TEXT) >= 9


@pytest.mark.parametrize("width", [390, 720, 1200])
def test_the_numbers_of_threads_stand_apart_and_four_bytes_too_many_show(context, tmp_path, width):
    pytest.importorskip("numba_cuda")
    fill = kitlib.Kernel.from_cuda("__global__ void fill(int* p) { p[blockIdx.x * 256 + threadIdx.x] = 1; }")
    with context.new_page() as page:
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(kitlib.report(kitlib.run(fill, 40, 256, np.zeros(10239, np.int32)), tmp_path / "a.html").as_uri())
        expect(page.locator("figure img")).to_have_count(0)
        numbers = page.locator("figure").first.locator(".role-mark text", has_text=re.compile(r"^(22[4-9]|23\d)$"))
        boxes = [number.bounding_box() for number in numbers.all()]
        assert min(right["x"] - left["x"] - left["width"] for left, right in itertools.pairwise(boxes)) >= 4
        assert page.locator("path[aria-label*='part: faulting']").bounding_box()["width"] >= 6
