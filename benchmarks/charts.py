"""How long each chart takes on a million rows, how much it adds to a notebook, and how large a report is.

    python benchmarks/charts.py [ROWS]

A chart's time runs from the call to the finished output: aggregation, the Vega spec and the PNG.
"""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from kitlib import Case, load, plot, report

DATA = Path(__file__).parents[1] / "data"
SOURCES = [{"source_id": 0, "name": "synthetic", "format": "run", "origin": "cpu", "complete": True}]


def frame(rows: int, **columns: object) -> dict[str, np.ndarray]:
    """Columns of `rows` rows; a single value is repeated."""
    return {name: np.broadcast_to(value, rows).copy() for name, value in {"source_id": 0, **columns}.items()}


def grid_of(rows: int, rank: int) -> Case:
    """One row of accesses for each block, of which the last tenth fault."""
    side = round(rows ** (1 / rank))
    sizes, block = (side,) * rank + (1,) * (3 - rank), np.arange(side**rank)
    x, y, z = np.unravel_index(block, sizes, order="F")
    counts = np.random.default_rng(0).integers(1, 65, len(block))
    where = {"launch_id": 0, "block_x": x, "block_y": y, "block_z": z, "buffer": "out", "file": "k.py", "line": 3}
    offsets = {"min_offset": block * 256, "max_offset": block * 256 + 252, "faults": counts * (block >= 0.9 * rows)}
    dimensions = {f"grid_dim_{axis}": size for axis, size in zip("xyz", sizes, strict=True)}
    return Case.from_rows(
        sources=SOURCES,
        launches=frame(1, launch_id=0, kernel="k", block_dim_x=64, **dimensions),
        accesses=frame(len(block), **where, **offsets, occurrences=counts, bytes=4 * counts),
        allocations=frame(1, name="out", bytes=int(0.9 * rows) * 256, state="active"),
    )


def findings(rows: int) -> Case:
    number = np.arange(rows)
    fault = {"tool": "memcheck", "kind": "invalid_access", "severity": "error", "occurrences": 1, "bytes": 4}
    where = {"kernel": "k(float *)", "file": "k.cu", "line": 10 + number % 20, "block_x": number // 64}
    buffer = {"alloc_address": 2**40, "alloc_bytes": 4096, "offset": 4096 + 4 * number}
    return Case.from_rows(
        sources=SOURCES, findings=frame(rows, finding_id=number, thread_x=number % 64, **fault, **where, **buffer)
    )


def hazards(rows: int) -> Case:
    random = np.random.default_rng(0)
    sides = {}
    for side in ("first", "second"):
        sides |= {f"{side}_thread_x": random.integers(0, 1024, rows), f"{side}_line": random.integers(1, 9, rows)}
        sides |= {f"{side}_file": "k.cu", f"{side}_access": "write"}
    kinds = random.choice(["RAW", "WAR", "WAW"], rows)
    return Case.from_rows(
        sources=SOURCES,
        findings=frame(rows, finding_id=np.arange(rows), kind="race", severity="error", kernel="k", occurrences=1),
        hazards=frame(rows, finding_id=np.arange(rows), hazard=kinds, space="shared", occurrences=1, **sides),
    )


def memory(rows: int) -> Case:
    """A history in which one allocation in three is never freed, and a pool of as many blocks."""
    number = np.arange(rows)
    owner = number - (number % 5 > 2) * 3
    action = np.where(owner == number, "alloc", "free")
    history = {"sequence": number, "action": action, "address": owner * 512, "stack_id": owner % 1000}
    pool = {"address": number * 512, "segment_address": number // 4096 * 2**21, "bytes": 512}
    return Case.from_rows(
        sources=SOURCES,
        memory_events=frame(rows, device=0, bytes=512, **history),
        allocations=frame(rows, device=0, state=np.where(number % 5 == 2, "active", "cached"), **pool),
        backtraces=frame(1000, stack_id=number[:1000], side="host", depth=0, file="train.py", line=number[:1000] % 50),
    )


def launches(rows: int) -> Case:
    number = np.arange(rows)
    sizes = {"grid_dim_x": number + 1, "block_dim_x": 32 * (1 + number % 32), "registers": 32, "shared_bytes": 0}
    return Case.from_rows(sources=SOURCES, launches=frame(rows, launch_id=number, kernel="k", **sizes))


WORKLOADS = {
    "blocks, 1-D": (lambda rows: grid_of(rows, 1), [plot.blocks, plot.accesses, plot.source]),
    "blocks, 2-D": (lambda rows: grid_of(rows, 2), [plot.blocks]),
    "blocks, 3-D": (lambda rows: grid_of(rows, 3), [plot.blocks]),
    "findings": (findings, [plot.blocks, plot.accesses, plot.source]),
    "hazards": (hazards, [plot.races]),
    "memory events and blocks": (memory, [plot.timeline, plot.memory, plot.stacks]),
    "distinct launches": (launches, [plot.launches]),
}


def time_charts(rows: int) -> None:
    started = time.process_time()
    plot.blocks(grid_of(10, 1))._repr_mimebundle_()
    print(f"The first chart of a process, which starts the renderer: {time.process_time() - started:.1f} CPU s\n")
    print(f"| {rows:,} of | chart | CPU s | wall s | KB in the notebook |\n|---|---|--:|--:|--:|")
    for name, (build, charts) in WORKLOADS.items():
        case = build(rows)
        for chart in charts:
            cpu, wall = time.process_time(), time.perf_counter()
            output, _ = chart(case)._repr_mimebundle_()
            cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
            size = len(json.dumps(output, indent=1)) / 1000
            print(f"| {name} | {chart.__name__} | {cpu:.1f} | {wall:.1f} | {size:,.0f} |", flush=True)


def time_reports(rows: int) -> None:
    cases = {
        "memcheck_wrapped.log": lambda: load(DATA / "memcheck_wrapped.log", DATA / "faults.cu"),
        "all of data/, with every chart": lambda: load(DATA / "*.log", DATA / "*.pickle", DATA / "faults.cu"),
        f"{rows:,} findings": lambda: findings(rows),
    }
    print("\n| HTML report of | CPU s | KB |\n|---|--:|--:|")
    for name, build in cases.items():
        case, started = build(), time.process_time()
        with TemporaryDirectory() as folder:
            size = report(case, Path(folder, "report.html")).stat().st_size / 1000
        print(f"| {name} | {time.process_time() - started:.1f} | {size:,.0f} |", flush=True)


if __name__ == "__main__":
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    time_charts(rows)
    time_reports(rows)
