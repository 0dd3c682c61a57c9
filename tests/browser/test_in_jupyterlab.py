"""Charts and widgets in a real JupyterLab. An outside request or a console error fails a test."""

import re
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from notebook_page import brightness
from playwright.sync_api import expect

import kitlib
from kitlib.views.figure import INK

pytestmark = pytest.mark.browser

HOSTILE = "</script><img src=x onerror=alert(1)>"
LOAD = """\
import kitlib
wrapped = kitlib.load("../data/memcheck_wrapped.log", "../data/faults.cu")
race = kitlib.load("../data/racecheck_hazards.log", "../data/faults.cu")
leak = kitlib.load("../data/torch_leak.pickle")
"""
CHARTS = {
    "blocks(wrapped)": "Only 100 of 1,986 errors",
    "accesses(wrapped)": "Accesses of blocks 8, 12, 16 reach 1.01 GiB past the end",
    "races(race)": "faults.cu:30 races with faults.cu:31",
    "source(wrapped)": "faults.cu:26 has 100 invalid accesses",
    "memory(leak)": "A request for 8 MiB fails",
    "timeline(leak)": "768 MiB of it from train (torch_runs.py:20)",
    "launches(wrapped)": "No limit is broken",
}


def cell_of(chart, block):
    return chart.locator(f"path[aria-label*='block: {block};'], path[aria-label$='block: {block}']").first


def test_the_server_is_on_loopback_and_wants_its_token(server):
    assert server["hostname"] == "127.0.0.1"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="403"):
        direct.open(f"{server['url']}api/contents")


def test_the_committed_tour_shows_its_outputs_without_being_run(lab):
    notebook = lab.page.locator(".jp-Notebook")
    expect(notebook).to_contain_text("size_wrapped_32bit")
    expect(notebook.locator(".jp-OutputArea img")).to_have_count(2)
    expect(notebook).not_to_contain_text("model not found")


@pytest.mark.parametrize("call", CHARTS)
def test_a_chart_draws(lab, call):
    chart = lab.run(f"{LOAD}kitlib.plot.{call}").locator("svg.marks")
    expect(chart).to_contain_text(CHARTS[call])
    assert chart.locator(".role-mark > *").count() > 3


def test_charts_follow_the_dark_theme_and_have_tooltips(lab):
    lab.page.emulate_media(color_scheme="dark")
    expect(lab.page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    chart = lab.run(f"{LOAD}kitlib.plot.blocks(wrapped)").locator("svg.marks")
    expect(chart.locator(".role-title-text text").last).to_have_attribute("fill", INK)
    cell_of(chart, 12).hover(force=True)
    expect(lab.page.locator("#vg-tooltip-element")).to_contain_text("32")
    in_a_widget = lab.run("kitlib.workbench(wrapped)").locator("svg.marks")
    assert brightness(chart) < 30
    assert brightness(in_a_widget) < 30
    lab.page.emulate_media(color_scheme="light")
    expect(lab.page.locator("body")).to_have_attribute("data-jp-theme-light", "true")
    expect(lab.page.locator("#jupyterlab-splash")).to_have_count(0)
    assert brightness(chart) == 255


def test_the_workbench_from_evidence_to_downloads(lab, tmp_path):
    page, bench = lab.page, lab.run(f"{LOAD}bench = kitlib.workbench(wrapped)\nbench")
    chart, table = bench.locator("svg.marks"), bench.locator(".kitlib-table")
    expect(bench).to_contain_text("Rows 1–10 of 100")

    bench.get_by_label("Page").fill("10")
    page.keyboard.press("Enter")
    expect(bench).to_contain_text("Rows 91–100 of 100")
    bench.get_by_label("Sort by").select_option("offset")
    bench.get_by_label("descending").check()
    expect(table.locator("tr").nth(1)).to_contain_text("0x7faf5de00000")

    bench.locator("select[size]").select_option(index=1)
    expect(bench.locator(".kitlib-problem")).to_contain_text("size_wrapped_32bit")
    expect(bench.locator(".kitlib-problem")).to_contain_text("* per_thread] = 1;")
    expect(bench.locator(".kitlib-problem")).to_contain_text("Backtrace")

    cell_of(chart, 12).click(force=True)
    expect(chart).to_contain_text("Block 12: 32 invalid accesses in")
    expect(lab.run("print(bench.selection.block_x.unique().tolist())")).to_have_text("[12]")

    bench.get_by_text("Add evidence").click()
    lab.upload(bench, lab.folder / "data/racecheck_hazards.log")
    expect(bench.locator(".kitlib-verdict")).to_contain_text("missing_barrier")
    bench.get_by_label("Kind", exact=True).select_option(label="race")
    expect(chart).to_contain_text("faults.cu:30 races with faults.cu:31")

    bench.get_by_text("Add evidence").click()
    bench.locator("textarea").fill(
        f"========= Invalid __global__ read of size 4 bytes\n=========     at {HOSTILE}+0x10 in a.cu:3\n"
    )
    bench.get_by_role("button", name="Add pasted text").click()
    expect(bench.locator("textarea")).to_be_hidden()
    bench.get_by_label("Source", exact=True).select_option(label="3: pasted text")
    expect(table).to_contain_text(HOSTILE)
    expect(bench.locator("img")).to_have_count(0)

    for button in ("Download report", "Download case file"):
        with page.expect_download() as download:
            bench.get_by_role("button", name=button).click()
        download.value.save_as(tmp_path / download.value.suggested_filename)
    assert len(kitlib.load(tmp_path / "case.kitcase").findings) == 141
    assert "size_wrapped_32bit" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_explorer_runs_again_when_a_slider_moves(lab):
    pytest.importorskip("numba_cuda")
    explorer = """\
import numpy as np
from numba import cuda
import kitlib

@cuda.jit
def fill(out):
    out[cuda.grid(1)] = 1

def launch(grid=4, kind="int32"):
    print("<b>launching", grid, kind)
    fill[grid, 32](cuda.device_array(128, kind))

kitlib.explore(launch, grid=range(1, 9), kind=["int8", "int32"])"""
    output = lab.run(explorer)
    expect(output).to_contain_text("Clean")
    output.locator(".widget-readout:visible").fill("5")
    lab.page.keyboard.press("Enter")
    expect(output.locator("svg.marks")).to_contain_text("32 faults in block 4")
    expect(output).to_contain_text("missing_bounds_guard")
    expect(output.locator(".kitlib-printed")).to_have_text("<b>launching 5 int32")
    output.locator("select").select_option(label="int8")
    expect(output.locator(".kitlib-printed")).to_have_text("<b>launching 5 int8")


def test_a_finished_run_leaves_only_its_verdict_and_one_that_raises_shows_it_too(lab):
    pytest.importorskip("numba_cuda")
    lab.run("%load_ext kitlib\nimport kitlib, kitlib.progress, numpy as np\nkitlib.progress._QUIET_SECONDS = 0")
    kernel = "%%cuda_kernel\n__global__ void zero(double* p) { p[blockIdx.x] = 0; }"
    expect(lab.run(kernel.replace("= 0", "= tpyo"), raises=True)).to_have_text(
        re.compile(r"^\s*CompileError.*tpyo", re.S)
    )
    expect(lab.run(kernel)).to_contain_text("Compiled")

    short_bar = "with kitlib.progress.bar('zero', 9, 'block') as advance: advance(1)"
    output = lab.run(f"%%sanitize\n{short_bar}\n_ = kitlib.run(zero, 8, 1, np.zeros(8))")
    expect(output).to_contain_text("Clean")
    expect(output).not_to_contain_text("1/9")
    expect(output.locator(".progress-bar")).to_have_count(0)

    output = lab.run("%%sanitize\nkitlib.run(zero, 9, 1, np.zeros(8))\nassert False", raises=True)
    expect(output.locator(".kitlib-verdict")).to_contain_text("invalid access")


def test_the_html_report_draws_offline_and_keeps_names_as_text(context, tmp_path):
    data = Path(__file__).parents[2] / "data"
    case = kitlib.load(data / "memcheck_wrapped.log", data / "racecheck_hazards.log", data / "torch_leak.pickle")
    case.findings.loc[case.findings.kind == "race", "kernel"] = HOSTILE
    case.hazards["first_file"] = case.sources["name"] = HOSTILE[2:]
    notes = f"It is **the size**. {HOSTILE} ![chart](chart.png)"

    page = context.new_page()
    page.goto(kitlib.report(case, tmp_path / "report.html", notes=notes).as_uri())

    expect(page.locator("figure svg.marks")).to_have_count(7)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("strong")).to_have_text("the size")
    expect(page.locator("figure").nth(2)).to_contain_text(HOSTILE[2:])
    cell_of(page.locator("figure").first, 8).hover(force=True)
    expect(page.locator("#vg-tooltip-element")).to_contain_text("64")
    page.emulate_media(color_scheme="dark")
    assert brightness(page.locator("figure svg.marks").first) < 30


SPINS = "__global__ void spin(volatile int* flag) {\nflag[1] = 0;\nwhile (*flag == 0) clock();\n}"
PROGRAM = f"{SPINS}\nint main() {{ int* p; cudaMalloc(&p, 4); cudaMemset(p, 0, 4); spin<<<1, 1>>>(p); }}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "cell",
    [
        "%%sanitize --max-steps 1e15\nkitlib.run(spin, 1, 1, np.zeros(1, np.int32))",
        f"%%cuda_program --max-steps 1e15\n{PROGRAM}",
    ],
    ids=["sanitize", "cuda_program"],
)
def test_stop_keeps_the_findings_and_stops_the_queued_cells(lab, cell):
    pytest.importorskip("numba_cuda")
    lab.run("%load_ext kitlib\nimport kitlib, kitlib.progress, numpy as np\nkitlib.progress._QUIET_SECONDS = 0.5")
    lab.run(f"%%cuda_kernel\n{SPINS}")
    output = lab.start(cell).locator(".jp-OutputArea")
    expect(output).to_contain_text("0/1")
    lab.start("queued = True")
    lab.page.locator("[data-command='notebook:interrupt-kernel']").first.click()
    expect(output.locator(".kitlib-verdict")).to_contain_text("invalid access")
    expect(output.locator(".kitlib-verdict")).to_contain_text("1 thread running on line 4")
    error = output.locator("[data-mime-type$='jupyter.stderr'], [data-mime-type$='jupyter.error']")
    expect(error).to_contain_text("KeyboardInterrupt")
    assert len(error.inner_text().splitlines()) < 20
    expect(lab.run("'queued' in globals()")).to_contain_text("False")
