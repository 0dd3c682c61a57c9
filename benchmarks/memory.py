"""Memory's analysis and views on a million events, as ratios of CPU seconds to the time of loading them.

python benchmarks/memory.py [EVENTS]
"""

import lzma
import pickle
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

import kitlib

SAMPLE = Path(__file__).parents[1] / "tests/samples/snapshots/accumulate.default.pickle.xz"
TEN_REDRAWS = """async (canvas) => {
  for (let step = 0; step < 10; step++) {
    canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: -20, clientX: 500 }));
    await new Promise(requestAnimationFrame);
  }
}"""


def longest_cycle(trace: list[dict[str, Any]]) -> slice:
    """The longest stretch of a history after which the same blocks are live, with no change of segments."""
    live: set[tuple[int, int]] = set()
    first_seen: dict[frozenset[tuple[int, int]], int] = {}
    longest = slice(0, 0)
    for position, event in enumerate(trace, 1):
        if event["action"].startswith("segment"):
            first_seen.clear()
        elif event["action"] != "free_requested":
            live ^= {(event["addr"], event["size"])}
            start = first_seen.setdefault(frozenset(live), position)
            longest = max(longest, slice(start, position), key=lambda span: span.stop - span.start)
    return longest


def write_snapshot(path: Path, events: int) -> None:
    """A real training job, whose steady steps are repeated. As PyTorch writes it, each event has its list of frames."""
    snapshot = pickle.loads(lzma.decompress(SAMPLE.read_bytes()))
    trace = snapshot["device_traces"][0]
    cycle = longest_cycle(trace)
    repeats = trace[cycle] * (events // len(trace[cycle]))
    trace[cycle.stop : cycle.stop] = [event | {"frames": [*event["frames"]]} for event in repeats]
    path.write_bytes(pickle.dumps(snapshot))


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def time_the_page(report: Path) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session = page.context.new_cdp_session(page)

        def busy_seconds() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

        session.send("Performance.enable")
        page.goto(report.as_uri())
        page.locator(".moment").wait_for()
        opening = busy_seconds()
        page.locator("canvas.timeline").evaluate(TEN_REDRAWS)
        redraw = (busy_seconds() - opening) * 1000 / 10
    size = report.stat().st_size / 1e6
    print(
        f"The report has {size:.1f} MB, opens in {opening:.1f} CPU s, and redraws its timeline in {redraw:.0f} CPU ms"
    )


def main(events: int, folder: Path) -> None:
    write_snapshot(folder / "snapshot.pickle", events)
    kitlib.report(SAMPLE, folder / "report.html")
    cases = []
    loading = cpu_seconds(lambda: cases.append(kitlib.load(folder / "snapshot.pickle")))
    print(f"{events:,} events load in {loading:.1f} s\n\n| | CPU s | Times loading |\n|---|--:|--:|")
    questions: dict[str, Callable[[kitlib.Case], object]] = {
        "`memory_at`": lambda case: kitlib.memory_at(case, "peak"),
        "One row of `what_if`": lambda case: kitlib.what_if(case, "expandable_segments:True"),
        "`diagnose`": kitlib.diagnose,
        "`plot.timeline`": lambda case: kitlib.plot.timeline(case)._repr_mimebundle_(),
        "`report`": lambda case: kitlib.report(case, folder / "report.html"),
    }
    for name, question in questions.items():
        # Each has a copy of the case, so that none gains by what another has worked out.
        seconds = cpu_seconds(lambda: question(replace(cases[0])))  # noqa: B023
        print(f"| {name} | {seconds:.1f} | {seconds / loading:.2f} |", flush=True)
    if shutil.which("chromium"):
        time_the_page(folder / "report.html")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(scratch))
