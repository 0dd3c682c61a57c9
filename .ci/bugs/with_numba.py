import torch
from numba import cuda


@cuda.jit
def fill(out):
    out[cuda.grid(1)] = 1  # the bug


fill[1, 128](cuda.to_device(torch.zeros(100).numpy()))
