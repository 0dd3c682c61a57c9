"""A worker whose GPU is the CPU engine, so that the counters and transfers can be tested with no GPU."""

import json

import numpy as np

from kitlib.running.cuda.device import default_device
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.modules.module import Module
from kitlib.running.cuda.modules.sources import TextSource
from kitlib.running.engine.cpu_backend import CpuBackend
from kitlib.running.gpu.workers import STAGING_BYTES
from kitlib.running.ptx.syntax import pack

MEMORY = default_device().memory
GPU = {"name": "NVIDIA H100", "compute_capability": "9.0", "sm_count": 132, "total_bytes": 80 << 30}


def link(modules, architecture, options):
    return json.dumps(list(modules)).encode()


class EngineWorker:
    """Under a tool it runs the kernel, and reports nothing."""

    driver_version, is_alive = 13_000, True

    def __init__(self, tool):
        self.tool, self.sent_bytes = tool, 0
        self.staging = np.zeros(STAGING_BYTES, np.uint8)
        self._modules, self._buffers = {}, []

    def call(self, method, *args, timeout=None):
        return getattr(self, method)(*args)

    def start(self, *_):
        pass

    open = kill = reserve_stack = start

    def take(self, name):
        return ""

    def gpus(self):
        return [GPU]

    def free_bytes(self):
        return 0  # so that the runs take turns

    def allocate(self, size):
        self._buffers.append(MEMORY.allocate(size, is_written=True))
        return self._buffers[-1].address

    allocate_apart = allocate

    def free(self, address):
        MEMORY.free(MEMORY.owner(address))

    def free_all(self):
        while self._buffers:
            MEMORY.free(self._buffers.pop())

    def clear(self, address, size):
        pass

    def write(self, pieces):
        for address, offset, size in pieces:
            self.sent_bytes += size
            MEMORY.write(*MEMORY.find(address, size), self.staging[offset : offset + size].data)

    def read(self, pieces):
        for address, offset, size in pieces:
            buffer, start = MEMORY.find(address, size)
            self.staging[offset : offset + size] = buffer.data[start : start + size]

    def _module(self, cubin):
        if cubin not in self._modules:
            self._modules[cubin] = Module(json.loads(cubin), TextSource({}), default_device())
        return self._modules[cubin]

    def variable(self, cubin, name):
        module = self._module(cubin)
        return module.variables.address(module.symbols[name])

    def launch(self, cubin, name, sizes, shared, parameters, is_cooperative):
        kernel = self._module(cubin)[name]
        positions, size = pack(kernel.entry.parameters)
        packed = bytearray(size)
        for position, parameter in zip(positions.values(), parameters, strict=True):
            packed[position : position + len(parameter)] = parameter
        assert (
            CpuBackend(None).run(Launch(kernel, tuple(sizes[:3]), tuple(sizes[3:]), shared, bytes(packed))).is_complete
        )
        return 32
