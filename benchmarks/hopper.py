"""A Triton product of halves on the CPU engine, through wgmma and through mma.sync. The ratio is within one run.

python benchmarks/hopper.py
"""

import time
import timeit

import torch
import triton
import triton.language as tl

import kitlib

SIZE = 512
TILE = 64


@triton.jit
def product(a, b, c, SIZE: tl.constexpr, TILE: tl.constexpr):  # type: ignore[no-untyped-def]
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, SIZE, TILE):
        depth = start + tl.arange(0, TILE)
        left = tl.load(a + rows[:, None] * SIZE + depth[None, :])
        right = tl.load(b + depth[:, None] * SIZE + columns[None, :])
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] * SIZE + columns[None, :], total)


def cpu_seconds(device: str, instruction: str) -> float:
    factors = torch.randint(-2, 3, (2, SIZE, SIZE)).float()
    with kitlib.sanitize(device=device) as run:
        a, b = (factor.half().cuda() for factor in factors)
        c = torch.empty(SIZE, SIZE, device="cuda")

        def launch() -> str:
            a[0, 0] += 1  # a launch that repeats an earlier one would not be run again
            compiled = product[SIZE // TILE, SIZE // TILE](a, b, c, SIZE, TILE)
            torch.cuda.synchronize()
            return str(compiled.asm["ptx"])

        assert instruction in launch()
        seconds = min(timeit.repeat(launch, timer=time.process_time, number=1, repeat=3))
        assert torch.equal(c.cpu(), a.cpu().float() @ factors[1])
    assert kitlib.status(run.case) == "clean"
    return seconds


def main() -> None:
    warps, warpgroups = cpu_seconds("A100 80GB", "mma.sync"), cpu_seconds("H100", "wgmma")
    print(f"{SIZE} × {SIZE}: mma.sync {warps:.2f} s, wgmma {warpgroups:.2f} s, {warpgroups / warps:.2f} times as long")


if __name__ == "__main__":
    main()
