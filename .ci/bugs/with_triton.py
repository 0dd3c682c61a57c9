import torch
import triton
import triton.language as tl


@triton.jit
def fill(out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), 1.0)  # the bug


fill[(1,)](torch.zeros(100, device="cuda"), BLOCK=128)
