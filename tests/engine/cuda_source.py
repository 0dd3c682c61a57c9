"""Runs a few lines of CUDA C++ as a kernel."""

import numpy as np

import kitlib


def run(body, grid=1, block=64, *, above="", size=1024, options=(), **settings):
    """The body sees `int* out`, zeroed, its thread `t` and its block `b`. Its first line is line 2."""
    source = f"{above}\n__global__ void k(int* out) {{ int t = threadIdx.x, b = blockIdx.x; {body}\n}}"
    out = np.zeros(size, np.int32)
    return kitlib.run(kitlib.Kernel.from_cuda(source, options=options), grid, block, out, **settings), out


def alarms(case):
    return set(case.findings["kind"][case.findings["severity"] != "info"])
