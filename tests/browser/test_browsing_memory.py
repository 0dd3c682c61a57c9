"""Finding a failure's allocations by mouse, in the workbench and in the report."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import kitlib

pytestmark = pytest.mark.browser

FAILED = Path(__file__).parents[2] / "data" / "train_failed.pickle.xz"
HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(params=[pytest.param("workbench", marks=pytest.mark.slow), "report"])
def view(request, context, tmp_path):
    if request.param == "workbench":
        output = request.getfixturevalue("lab").run(f"import kitlib\nkitlib.workbench({str(FAILED)!r})")
        yield output.locator(".kitlib-memory")
    else:
        with context.new_page() as page:
            page.goto(kitlib.report(FAILED, tmp_path / "report.html").as_uri())
            yield page.locator(".kitlib-memory")


def click_the_timeline(view, across):
    """Near the floor, where the weights lie. Gives the event that is chosen."""
    timeline = view.locator("canvas.timeline")
    timeline.click(position={"x": timeline.bounding_box()["width"] * across, "y": 259})
    return int(re.search(r"event (\d+)", view.locator(".moment").inner_text())[1])


def test_a_failure_s_allocations_are_found_by_mouse(view):
    moment, rows, detail = (view.locator(part) for part in (".moment", "tbody tr", ".detail"))
    expect(moment).to_contain_text("A request for 55.12 MiB fails at event 486")
    expect(rows).to_have_count(len(kitlib.memory_at(FAILED, "failure")))

    view.locator(".flames").get_by_role("button", name="feed_forward (train.py:32)").click()
    expect(rows).to_have_text([re.compile("220.5 MiBactivations")] * 3)
    rows.first.click()
    expect(detail).to_contain_text("Allocated at event 423")
    expect(detail.locator("li")).to_contain_text(["forward (linear.py:134)", "feed_forward (train.py:32)", "<module>"])
    view.get_by_role("button", name="all allocations").click()

    view.locator(".segments canvas").click(position={"x": 160, "y": 21})
    expect(detail).to_contain_text("55.12 MiB, activations")
    detail.get_by_role("button").first.click()
    expect(moment).to_contain_text("At event")


def test_the_timeline_zooms_and_pans(view):
    event = click_the_timeline(view, 0.5)
    expect(view.locator(".detail")).to_contain_text("parameters, train (train.py:42)")
    expect(view.locator("tbody tr")).to_have_count(len(kitlib.memory_at(FAILED, event)))
    whole = click_the_timeline(view, 0.7) - event

    mouse, box = view.page.mouse, view.locator("canvas.timeline").bounding_box()
    mouse.wheel(0, -600)
    view.page.wait_for_timeout(500)
    start = click_the_timeline(view, 0.5)
    assert 0 < click_the_timeline(view, 0.7) - start < whole / 4

    mouse.down()
    mouse.move(box["x"] + 100, box["y"] + 100, steps=3)
    mouse.up()
    panned = click_the_timeline(view, 0.5)
    assert panned > start + 20
    view.page.keyboard.press("ArrowRight")
    expect(view.locator(".moment")).to_contain_text(f"event {panned + 1} ")

    view.get_by_label("Colours").select_option("role")
    view.get_by_role("button", name="Failure").click()
    expect(view.locator(".legend")).to_contain_text("activations 2.4 GiB")


def test_a_stranger_s_frames_stay_text(context, tmp_path):
    case = kitlib.load(FAILED)
    case.backtraces.loc[case.backtraces.function == "attend", "function"] = HOSTILE[:28]
    with context.new_page() as page:
        page.goto(kitlib.report(case, tmp_path / "report.html").as_uri())
        expect(page.locator(".kitlib-memory .legend")).to_contain_text(HOSTILE[:28])
        expect(page.locator(".kitlib-memory img")).to_have_count(0)
