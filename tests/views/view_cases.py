"""Cases for the charts, built from rows so that their numbers are known exactly."""

import numpy as np
import pandas as pd

from kitlib import Case
from kitlib.units import GIB, MIB

RUN = {"source_id": 0, "name": "run", "format": "run", "origin": "cpu", "complete": True}
CODE = """\
@cuda.jit
def fill(out, weights):
    i = cuda.grid(1)
    w = weights[i % 4]

    out[i] = w"""


def xyz(name, values):
    return dict(zip((f"{name}_{axis}" for axis in "xyz"), (*values, 1, 1), strict=False))


def with_source(rows, **shared):
    return [{"source_id": 0, **shared, **row} for row in rows]


def overrun(grid=(8,), block=(64,), size=400, kernel="fill", file="fill.py", buffer="out"):
    """Thread i writes element i of `size` floats."""
    threads, accesses, findings = int(np.prod(block)), [], []
    for number, (z, y, x) in enumerate(np.ndindex(*(*grid, 1, 1)[2::-1])):
        first, where = number * threads, {"launch_id": 0, **xyz("block", (x, y, z)), "file": file, "space": "global"}
        bad = range(max(first, size), first + threads)
        counts = where | {"occurrences": threads, "bytes": 4 * threads}
        write = {"buffer": buffer, "access": "write", "line": 6, "faults": len(bad)}
        accesses.append(counts | write | {"min_offset": 4 * first, "max_offset": 4 * (first + threads - 1)})
        read = {"buffer": "weights", "access": "read", "line": 4, "faults": 0}
        accesses.append(counts | read | {"min_offset": 0, "max_offset": 12})
        for i in bad:
            thread = np.unravel_index(i - first, (*block, 1, 1)[:3], order="F")
            findings.append(where | xyz("thread", thread) | {"finding_id": len(findings), "offset": 4 * i})
    fault = {"tool": "memcheck", "kind": "invalid_access", "severity": "error", "occurrences": 1, "bytes": 4}
    fault |= {"kernel": kernel, "line": 6, "alloc_name": buffer, "alloc_bytes": 4 * size, "message": f"Bad {buffer}"}
    return Case.from_rows(
        sources=[RUN | {"name": file}],
        launches=with_source([{"launch_id": 0, "kernel": kernel, **xyz("grid_dim", grid), **xyz("block_dim", block)}]),
        accesses=with_source(accesses),
        findings=with_source(findings, **fault, access="write"),
        allocations=with_source(
            [{"name": buffer, "bytes": 4 * size}, {"name": "weights", "bytes": 16}], state="active"
        ),
        listings=with_source([{"line": at, "text": text} for at, text in enumerate(CODE.split("\n"), 1)], file=file),
    )


def race(pairs, space="shared", kernel="fill", file="fill.py"):
    """Each pair is a hazard's type, then the block and thread of each of its sides."""
    hazards = [
        {"hazard": hazard, "first_block_x": a, "first_thread_x": s, "second_block_x": b, "second_thread_x": t}
        for hazard, a, s, b, t in pairs
    ]
    lines = {"first_file": file, "first_line": 6, "second_file": file, "second_line": 4}
    sides = lines | {"first_access": "write", "second_access": "read", "space": space, "address": 2**63 + 4}
    finding = {"finding_id": 0, "launch_id": 0, "tool": "racecheck", "kind": "race", "severity": "error"}
    return Case.from_rows(
        sources=[RUN],
        launches=with_source([{"launch_id": 0, "kernel": kernel, "grid_dim_x": 4, "block_dim_x": 64}]),
        findings=with_source([finding], kernel=kernel, file=file, line=6, occurrences=len(pairs), message="A race"),
        hazards=with_source(hazards, finding_id=0, occurrences=1, **sides),
        listings=overrun(file=file).listings,
    )


def stream_race(pairs):
    """Each pair is the stream of a kernel's write, and that of a copy which reads the same bytes."""
    case = race([("RAW", None, None, None, None)] * len(pairs), space="global")
    case.findings["alloc_name"] = "out"
    case.hazards["first_stream"] = pd.array([first for first, _ in pairs], "string")
    case.hazards["second_stream"] = pd.array([second for _, second in pairs], "string")
    case.hazards["first_operation"] = "fill"
    case.hazards["second_operation"] = "the copy"
    return case


def crowded_gpu(name="GeForce GTX 1060 6GB"):
    return Case.from_rows(
        sources=[{"source_id": 0, "name": "train.log", "format": "log", "origin": "file"}],
        devices=with_source(
            [{"device": 0, "numbering": "cuda", "total_bytes": 6 * GIB, "free_bytes": GIB // 4}], name=name
        ),
        allocations=with_source(
            [{"name": "state", "bytes": 5 * GIB // 2, "state": "active"}, {"bytes": GIB // 4, "state": "cached"}],
            device=0,
        ),
        findings=with_source(
            [{"finding_id": 0, "kind": "out_of_memory", "severity": "error", "bytes": GIB}], occurrences=1
        ),
    )


def history(*steps, held=0, function="step"):
    """Each step is an action, an address, MiB, and the line of train.py that made it."""
    events = [
        {"sequence": at, "action": action, "address": address, "bytes": mib * MIB, "stack_id": line}
        for at, (action, address, mib, line) in enumerate(steps)
    ]
    frames = [{"stack_id": line, "line": line} for line in {step[3] for step in steps}]
    return Case.from_rows(
        sources=[{"source_id": 0, "name": "snapshot.pickle", "format": "snapshot", "origin": "file"}],
        memory_events=with_source(events, device=0),
        backtraces=with_source(frames, side="host", depth=0, file="train.py", function=function),
        allocations=with_source([{"bytes": held * MIB, "state": "active"}], device=0),
    )


def launched(*rows, gpu=None):
    launches = [
        {"launch_id": at, "kernel": kernel, **xyz("grid_dim", grid), **xyz("block_dim", block), **more}
        for at, (kernel, grid, block, more) in enumerate(rows)
    ]
    devices = [{"device": 0, "numbering": "cuda", "name": gpu}] if gpu else []
    return Case.from_rows(sources=[RUN], launches=with_source(launches), devices=with_source(devices))
