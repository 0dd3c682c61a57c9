"""How fast the readers are, and how they grow, as ratios of CPU seconds within one run.

python benchmarks/readers.py [real_logs] [logs] [growth] [snapshot] [many_files]
"""

import pickle
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import kitlib

MB = 1_000_000
SAMPLES = Path(__file__).parents[1] / "tests/samples"
SAMPLE = SAMPLES / "h100/memcheck_overrun.log"
BACKTRACE = """\
=========     Saved host backtrace up to driver entry point at kernel launch time
=========         Host Frame: launch_stage(float*, int) [0xaccb] in solver
=========         Host Frame: main [0x9ec0] in solver
========= \n"""


def access(i: int) -> str:
    return f"""\
========= Invalid __global__ write of size 4 bytes
=========     at stage{i % 5}(float *, int)+0x70 in solver.cu:{20 + i % 5}
=========     by thread ({i % 256},0,0) in block ({i // 256},0,0)
=========     Access to {0x7F3A5C000400 + 4 * i:#x} is out of bounds
=========     and is {4 * i + 1:,} bytes after the nearest allocation at 0x7f3a5c000000 of size 1,024 bytes
{BACKTRACE}"""


def hazard(i: int) -> str:
    return f"""\
========= Error: Potential RAW hazard detected at __shared__ {i % 4096:#x} in block ({i // 4096},0,0) :
=========     Write Thread ({i // 4 % 1024},0,0) at reverse(int *)+0x100 in solver.cu:30
=========     Read Thread ({1023 - i // 4 % 1024},0,0) at reverse(int *)+0x110 in solver.cu:31
=========     Current Value : {i % 256}
{BACKTRACE}"""


def stamped_access(i: int) -> str:
    return "".join(f"2026-03-14T02:17:20.{i:07}Z {line}" for line in access(i).splitlines(keepends=True))


def assertion(i: int) -> str:
    place = f"block: [{i // 128},0,0], thread: [{i % 128},0,0]"
    return f"Indexing.cu:1515: indexSelectSmallIndex: {place} Assertion `srcIndex < srcSelectDimSize` failed.\n"


def training_step(i: int) -> str:
    return f"2026-03-14 02:17:20 INFO step {i} loss {1 / (i + 1):.6f} lr 0.0003 tokens/s {40_000 + i % 977} on cuda:0\n"


def write_log(path: Path, record: Callable[[int], str], size: int) -> Path:
    with path.open("w") as out:
        written = out.write("========= COMPUTE-SANITIZER\n")
        count = 0
        while written < size:
            written += out.write(record(count))
            count += 1
        out.write(f"========= ERROR SUMMARY: {count} errors\n")
    return path


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def load_alone(path: Path) -> tuple[float, int]:
    """The seconds of a load, and how far it raises the peak memory of a process that has imported kitlib."""
    kitlib.load(SAMPLE)
    before = peak_bytes()
    return cpu_seconds(lambda: kitlib.load(path)), peak_bytes() - before


def in_new_process(path: Path) -> tuple[float, int]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(load_alone, path).result()


def real_logs(folder: Path) -> None:
    """Every text log that was captured on a GPU: as it is, and repeated until the fixed cost of a load is small."""
    paths = sorted(SAMPLES.glob("h?00/*.log"))
    kitlib.load(paths)
    seconds = [cpu_seconds(partial(kitlib.load, path)) for path in paths]
    typical, most = 1000 * statistics.median(seconds), 1000 * max(seconds)
    print(f"{len(paths)} real logs as they are: {typical:.0f} ms at the median, {most:.0f} ms at most")
    speeds = {}
    for path in paths:
        text = path.read_bytes()
        size = (folder / "big.log").write_bytes(text * (MB // len(text)))
        speeds[path.name] = size / MB / cpu_seconds(partial(kitlib.load, folder / "big.log"))
    slowest, *_, fastest = sorted(speeds, key=speeds.__getitem__)
    extremes = f"from {speeds[slowest]:.1f} ({slowest}) to {speeds[fastest]:.1f} ({fastest})"
    print(f"each repeated to 1 MB: {statistics.median(speeds.values()):.1f} MB/s at the median, {extremes}")


def logs(folder: Path) -> None:
    for record in access, stamped_access, hazard, assertion, training_step:
        seconds, memory = in_new_process(write_log(folder / "big.log", record, 50 * MB))
        print(f"50 MB of {record.__name__}: {50 / seconds:.0f} MB/s, memory {memory / (50 * MB):.1f}x its size")


def growth(folder: Path) -> None:
    for record in access, assertion:
        paths = [write_log(folder / f"{size}.log", record, size * MB) for size in (50, 500)]
        (small, _), (large, memory) = (min(in_new_process(path) for _ in range(3)) for path in paths)
        ratios = f"{large / small:.1f}x the time of 50 MB, memory {memory / (500 * MB):.1f}x its size"
        print(f"500 MB of {record.__name__}: {large:.1f} s, {ratios}")


def snapshot(folder: Path) -> None:
    """As PyTorch writes it: each allocation has its own list of frames, and the frames are shared."""
    frames = [{"name": f"layer{i}", "filename": f"/srv/model/part{i % 20}.py", "line": i} for i in range(300)]
    events = []
    for i in range(333_334):
        event = {"addr": 0x7F00_0000_0000 + 512 * i, "size": 512, "stream": 0, "time_us": 1_798_214_848_000_000 + i}
        event["frames"] = frames[i % 280 : i % 280 + 20]
        events += [event | {"action": action} for action in ("alloc", "free_requested", "free_completed")]
    path = folder / "snapshot.pickle"
    path.write_bytes(pickle.dumps({"segments": [], "device_traces": [events]}))
    del events
    kitlib.load(SAMPLE)
    unpickling = cpu_seconds(lambda: pickle.loads(path.read_bytes()))
    loading = cpu_seconds(lambda: kitlib.load(path))
    print(f"a million events: {loading:.1f} s, {loading / unpickling:.1f}x the time of unpickling")


def many_files(folder: Path) -> None:
    for rank in range(1000):
        (folder / f"rank{rank}.log").write_bytes(SAMPLE.read_bytes())
    (folder / "all.txt").write_bytes(SAMPLE.read_bytes() * 1000)
    kitlib.load(SAMPLE)
    apart = cpu_seconds(lambda: kitlib.load(folder / "*.log"))
    together = cpu_seconds(lambda: kitlib.load(folder / "all.txt"))
    print(f"1,000 small logs: {apart / together:.1f} times the time of one log of their size")


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (real_logs, logs, growth, snapshot, many_files)}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(scratch))
