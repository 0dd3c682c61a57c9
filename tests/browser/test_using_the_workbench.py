"""What a new user tries in the workbench, mistakes included."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

pytestmark = [pytest.mark.browser, pytest.mark.slow]

H100 = Path(__file__).parents[1] / "samples" / "h100"
OVERRUN = H100 / "memcheck_overrun.log"
FREED = H100 / "memcheck_freed.log"
PICTURE = Path(__file__).parents[2] / "docs" / "screenshot.png"


def open_workbench(lab, *files):
    case = f"kitlib.load({list(map(str, files))})" if files else ""
    return lab.run(f"import kitlib\nkitlib.workbench({case})")


def sources(bench):
    return bench.get_by_label("Source", exact=True).locator("option")


def test_an_upload_or_a_paste_past_jupyter_s_limit_on_a_message_is_read(lab, tmp_path):
    padding = f"{'step ' * 2000}\n" * 1200
    (tmp_path / "long.log").write_text(padding + OVERRUN.read_text())
    bench = open_workbench(lab)
    lab.upload(bench, tmp_path / "long.log")
    expect(sources(bench)).to_have_text(["all", "0: long.log"])

    # A hidden box is not laid out, which for so much text would take Chromium a minute.
    expect(bench.locator("textarea")).to_be_hidden()
    bench.locator("textarea").evaluate(
        "(box, text) => { box.value = text; box.nextElementSibling.click(); }", padding + FREED.read_text()
    )
    expect(sources(bench)).to_have_text(["all", "0: long.log", "1: pasted text"])


def test_a_refusal_stands_beside_the_button_and_costs_nothing_else(lab, tmp_path):
    with (tmp_path / "huge.log").open("wb") as huge:
        huge.truncate(2**29)
    bench = open_workbench(lab, OVERRUN)
    bench.get_by_text("Add evidence").click()
    lab.upload(bench, PICTURE, tmp_path / "huge.log", OVERRUN, FREED)

    notices = bench.locator(".kitlib-notice")
    expect(notices).to_contain_text(["screenshot.png: ", "open it with kitlib.load", "here already"])
    expect(sources(bench)).to_have_text(["all", "0: memcheck_overrun.log", "1: memcheck_freed.log"])
    button = bench.get_by_role("button", name="Upload").bounding_box()
    assert 0 < notices.first.bounding_box()["y"] - button["y"] < 80

    bench.get_by_role("button", name="Add pasted text").click()
    expect(notices).to_contain_text(["it is empty"])
    bench.locator("textarea").fill("Good morning.")
    bench.get_by_role("button", name="Add pasted text").click()
    expect(notices).to_contain_text(["nothing was recognised"])
    expect(bench.locator("textarea")).to_have_value("Good morning.")

    bench.get_by_label("Source", exact=True).select_option(label="0: memcheck_overrun.log")
    bench.get_by_role("button", name="Remove source").click()
    expect(sources(bench)).to_have_text(["all", "1: memcheck_freed.log"])


def test_a_source_shows_its_own_log_and_the_loaded_code(lab):
    bench = open_workbench(lab, OVERRUN, FREED, lab.folder / "data/faults.cu")
    bench.get_by_label("Source", exact=True).select_option(label="1: memcheck_freed.log")
    expect(bench.locator(".kitlib-verdict")).not_to_contain_text("memcheck_overrun.log")
    bench.locator("select[size]").select_option(index=1)
    expect(bench.locator(".kitlib-problem")).to_contain_text(FREED.read_text().splitlines()[2].strip("= "))
    bench.get_by_role("button", name="source", exact=True).click()
    expect(bench.locator("svg.marks")).to_contain_text("__global__")


def test_the_arrow_keys_stay_in_the_list_of_problems(lab):
    bench = open_workbench(lab, OVERRUN, H100 / "memcheck_leak.log")
    problems = bench.locator("select[size]")
    problems.locator("option").first.click()
    for key, index in (("ArrowDown", 1), ("ArrowDown", 2), ("ArrowUp", 1)):
        lab.page.keyboard.press(key)
        expect(problems).to_have_js_property("selectedIndex", index)
        expect(problems).to_be_focused()
    expect(bench.locator(".kitlib-problem")).to_contain_text("Invalid")


def test_a_filter_that_is_set_back_to_all_says_so(lab):
    bench = open_workbench(lab, OVERRUN, H100 / "memcheck_misaligned.log")
    source, problems = bench.get_by_label("Source", exact=True), bench.locator("select[size]")
    source.select_option(index=2)
    expect(problems.locator("option")).to_have_count(2)
    source.select_option(index=0)
    expect(problems.locator("option")).to_have_count(3)
    problems.select_option(index=1)
    expect(bench.locator(".kitlib-problem")).to_be_visible()
    problems.select_option(index=0)
    expect(bench.locator(".kitlib-verdict")).to_be_visible()
    expect(source).to_have_js_property("selectedIndex", 0)
    expect(problems).to_have_js_property("selectedIndex", 0)
    expect(bench.get_by_role("button", name="Replay")).to_be_hidden()


def test_a_recording_is_replayed_by_a_button(lab):
    pytest.importorskip("numba_cuda")
    bench = open_workbench(lab, H100.parents[1] / "sharing" / "recorded_on_h100.kitcase")
    bench.get_by_role("button", name="Replay 1 recorded launch").click()
    expect(sources(bench)).to_have_count(3)
    expect(bench.locator(".kitlib-verdict")).to_contain_text("(cpu)")
