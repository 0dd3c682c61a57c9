"""On a GPU, in an empty folder: run each of the jobs in several ways, and write PyTorch's figures to runs.json."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

JOBS = Path(__file__).with_name("jobs.py")
SETTINGS = {
    "default": "",
    "expandable": "expandable_segments:True",
    "split": "max_split_size_mb:32",
    "rounded": "roundup_power2_divisions:8",
    "mixed": "max_split_size_mb:100,roundup_power2_divisions:[32:2,128:8,>:4]",
    "collected": "garbage_collection_threshold:0.5",
}
runs = {}


def record(job, setting="default", **options):
    name = ".".join([job, setting, *(f"{key}{'' if value is True else value}" for key, value in options.items())])
    flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": SETTINGS[setting]}
    with JOBS.open() as lock:
        subprocess.run(["timeout", "80", sys.executable, JOBS, job, name, *flags], env=environment, stdin=lock)
    if Path(f"{name}.json").exists():
        figures = json.loads(Path(f"{name}.json").read_text())
        runs[name] = {"job": job, "allocator": SETTINGS[setting], **options, **figures}
        Path("runs.json").write_text(json.dumps(dict(sorted(runs.items())), indent=1))


def share(job, percent, figure="peak_allocated"):
    return runs[f"{job}.default"][figure] * percent // 100 >> 20


with ThreadPoolExecutor(16) as pool:
    pool.submit(record, "wide", stacks="all")
    pool.submit(record, "wide", profile=True, cap=900)
    for job in ("train", "graphs", "streams"):
        for setting in list(SETTINGS)[:5]:
            pool.submit(record, job, setting)
    for job in ("accumulate", "deep", "evaluate", "evaluate_fixed", "log_metric", "wide"):
        pool.submit(record, job)
    for setting in ("default", "expandable"):
        pool.submit(record, "train", setting, entries=700)
        pool.submit(record, "train", setting, warm=True)
        pool.submit(record, "graphs", setting, warm=True)
    pool.submit(record, "log_metric", warm=True)
    pool.submit(record, "search", cap=1000)
with ThreadPoolExecutor(16) as pool:
    for job in ("train", "streams"):
        for setting in list(SETTINGS)[:4]:
            for percent in (108, 135):
                pool.submit(record, job, setting, cap=share(job, percent))
    pool.submit(record, "train", "collected", cap=share("train", 150))
with ThreadPoolExecutor(16) as pool:
    for setting in ("default", "expandable"):
        for percent in (104, 116):
            pool.submit(record, "train", setting, room=share("train", percent) + 160)
        pool.submit(record, "streams", setting, room=share("streams", 115))
    pool.submit(record, "train", room=share("train", 104) + 160, entries=500)
    pool.submit(record, "graphs", room=share("graphs", 70, "peak_reserved") + 160)
    for job in ("evaluate", "log_metric", "deep", "wide"):
        pool.submit(record, job, room=share(job, 70) + 160)
