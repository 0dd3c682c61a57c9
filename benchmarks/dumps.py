"""A sparse core dump of 40 GB against a small one, as ratios of CPU seconds and of peak memory within one run.

python benchmarks/dumps.py
"""

import runpy
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from readers import cpu_seconds, peak_bytes

import kitlib
from kitlib.units import MIB

Dump = runpy.run_path(str(Path(__file__).parents[1] / "tests/dumps/dump_editing.py"))["Dump"]
LARGE_BYTES = 40 * 10**9
START = 0x7000_0000_0000


def write_dump(path: Path, piece_bytes: int, pieces: int) -> Path:
    """The kernel gathers rows of a table, which is put at the start of the new memory."""
    dump = Dump.named("gather")
    for number in range(pieces):
        dump.add_memory(START + number * piece_bytes, hole=piece_bytes)
    dump.set_argument(1, START)
    for thread in set(range(128)) - {13}:
        dump.store(dump.argument(0) + 8 * (384 + thread), "<q", thread * piece_bytes * pieces // (128 * 64))
    return dump.write(path)


def load(path: Path) -> None:
    kitlib.load(path)


def save(path: Path) -> None:
    with warnings.catch_warnings(action="ignore", category=kitlib.KitlibWarning):
        kitlib.save(path, path.with_suffix(".kitcase"))


def measure(work: Callable[[Path], None], path: Path) -> tuple[float, int]:
    """The first turn, which imports and compiles, counts only for the memory."""
    work(path)
    return min(cpu_seconds(lambda: work(path)) for _ in range(5)), peak_bytes()


def in_new_process(work: Callable[[Path], None], path: Path) -> tuple[float, int]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, work, path).result()


def main(folder: Path) -> None:
    small = write_dump(folder / "small", 16 * MIB, 1)
    large = {
        "in one piece": write_dump(folder / "whole", LARGE_BYTES, 1),
        "in pieces of 2 MiB": write_dump(folder / "pieces", 2 * MIB, LARGE_BYTES // (2 * MIB)),
    }
    for work in load, save:
        small_seconds, small_memory = in_new_process(work, small)
        print(f"{work.__name__}, 19 MB: {small_seconds:.3f} s, {small_memory / MIB:.0f} MiB")
        for name, path in large.items():
            seconds, memory = in_new_process(work, path)
            ratios = f"{seconds / small_seconds:.2f}x the time, {memory / small_memory:.2f}x the memory"
            print(f"{work.__name__}, 40 GB {name}: {ratios}")
    print(f"The case files have up to {max(path.stat().st_size for path in folder.glob('*.kitcase')):,} bytes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
