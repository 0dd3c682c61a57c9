"""Triton kernels on the engine, beside Triton's interpreter and triton-viz's sanitizer, in one run, in CPU seconds.

Needs kitlib[triton] and triton-viz 3.0, which works with Triton 3.6 and not 3.9.
Each tool runs in a process of its own, since each patches Triton.

python benchmarks/triton_peers.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl

ROWS = 1024
COLUMNS = 781
SIDE = 512
REPEATS = 2
TOOLS = ("kitlib", "interpreter", "triton-viz")


@triton.jit
def add(a, b, out, BLOCK: tl.constexpr):
    """For debugger.py."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(a + offsets) + tl.load(b + offsets))


@triton.jit
def softmax(source, target, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * columns + column
    values = tl.load(source + offsets, mask=column < columns, other=-float("inf"))
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(target + offsets, powers / tl.sum(powers, 0), mask=column < columns)


@triton.jit
def product(a, b, c, n, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows[:, None] * n + inner[None, :], mask=inner[None, :] < n, other=0.0)
        right = tl.load(b + inner[:, None] * n + columns[None, :], mask=inner[:, None] < n, other=0.0)
        total += tl.dot(left, right)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16))


def seconds(data: torch.Tensor, launch: Callable[[], object]) -> list[float]:
    """Of the first launch, with the compiler's child processes, and of the quickest of the later ones."""
    times = []
    for _ in range(1 + REPEATS):
        data[0, 0] += 1  # kitlib would not run a launch that repeats an earlier one
        start = time.process_time() + sum(os.times()[2:4])
        launch()
        times.append(time.process_time() + sum(os.times()[2:4]) - start)
    return [times[0], min(times[1:])]


def measure(tool: str) -> dict[str, list[float]]:
    block: Any = nullcontext()
    kernels = [softmax, product]
    if tool == "kitlib":
        import kitlib

        block = kitlib.sanitize()
    elif tool == "triton-viz":
        import triton_viz
        from triton_viz.clients import Sanitizer

        kernels = [triton_viz.trace(Sanitizer())(kernel) for kernel in kernels]
    with block:
        device = "cuda" if tool == "kitlib" else "cpu"
        torch.manual_seed(0)
        logits = torch.randn(ROWS, COLUMNS, device=device)
        shares = torch.empty_like(logits)
        a, b = torch.randn(2, SIDE, SIDE, device=device).half()
        c = torch.empty_like(a)
        times = {
            f"softmax, {ROWS} × {COLUMNS}": seconds(logits, lambda: kernels[0][(ROWS,)](logits, shares, COLUMNS, 1024)),
            f"product, {SIDE} × {SIDE}": seconds(a, lambda: kernels[1][SIDE // 64, SIDE // 64](a, b, c, SIDE, 64, 32)),
        }
        # triton-viz's sanitizer reasons about addresses, and computes no results.
        if tool != "triton-viz":
            torch.testing.assert_close(shares, logits.softmax(1))
            torch.testing.assert_close(c.float(), a.float() @ b.float(), atol=0.1, rtol=0.01)
    if tool == "kitlib":
        assert kitlib.status(block) == "clean"
    return times


def main() -> None:
    results = {}
    for tool in TOOLS:
        with tempfile.TemporaryDirectory() as cache:
            settings = {"TRITON_CACHE_DIR": cache, "TRITON_INTERPRET": "1" if tool == "interpreter" else "0"}
            command = [sys.executable, __file__, tool]
            done = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, check=tool == "kitlib")
        if done.returncode:
            print(f"{tool} failed, and is left out")
        else:
            results[tool] = json.loads(done.stdout.splitlines()[-1])
    print(f"Triton {triton.__version__}")
    for work, own in results["kitlib"].items():
        for number, launch in enumerate(["first launch", "later launches"]):
            cells = [f"kitlib {own[number]:.2f} s"]
            for tool in list(results)[1:]:
                theirs = results[tool][work][number]
                cells.append(f"{tool} {theirs:.2f} s (kitlib takes {own[number] / theirs:.2f} ×)")
            print(f"{work}, {launch}: {', '.join(cells)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
    else:
        main()
