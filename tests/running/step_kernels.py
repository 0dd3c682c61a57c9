"""The kernels of test_one_meaning.py in Triton."""

import triton
import triton.language as tl


@triton.jit
def fill(a):
    tl.store(a + 32 * tl.program_id(0) + tl.arange(0, 32), 1.0)


@triton.jit
def twice(a, out):
    offsets = 32 * tl.program_id(0) + tl.arange(0, 32)
    tl.store(out + offsets, 2 * tl.load(a + offsets))


@triton.jit
def append(a, count):
    tl.store(a + tl.atomic_add(count, 1), 1.0)
