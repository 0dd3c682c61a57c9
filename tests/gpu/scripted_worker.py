"""The real worker's loop around a GPU that does as the file named by SCENE says, for the tool in TOOL."""

import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path

worker = runpy.run_path(sys.argv[1])
GPU = {"name": "NVIDIA H100", "compute_capability": "9.0", "sm_count": 132, "total_bytes": 80 << 30}


def scene():
    return json.loads(Path(os.environ["SCENE"]).read_text()).get(os.environ.get("TOOL", "counters"), {})


class Driver:
    def __init__(self):
        self.addresses = []

    def __getattr__(self, method):
        return lambda *args: 1 << 40

    def start(self):
        if name := scene().get("refuses"):
            raise worker["Failure"]("cuInit", name, 100)
        return scene().get("version", 99_000)

    def is_sanitized(self):
        return scene().get("attached", True)

    def gpus(self):
        return [GPU | scene().get("gpu", {}) | {"pci_bus_id": "0000:4b:00"}]

    def allocate(self, size):
        self.addresses.append(0x7F12_0000_0000 + (len(self.addresses) << 20))
        return self.addresses[-1]

    allocate_apart = allocate

    def free_all(self):
        self.addresses.clear()

    def share(self, path, pins):
        self.staging = path

    def read(self, pieces):
        with Path(self.staging).open("r+b") as file:
            file.write(bytes(sum(size for _, _, size in pieces)))

    def launch(self, *args):
        if log := scene().get("log"):
            with Path(os.environ["LOG"]).open("a") as file:
                file.write(log)
        print(scene().get("stderr", ""), end="", file=sys.stderr, flush=True)
        if scene().get("dies"):
            os.kill(os.getpid(), signal.SIGKILL)
        if failure := scene().get("fails"):
            raise worker["Failure"](*failure)
        time.sleep(600 * scene().get("hangs", 0))
        return 24


worker["serve"](Driver())
