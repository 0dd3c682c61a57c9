"""A Numba kernel that stops a GPU. numba.nvcudmp.xz cites its lines."""

import numpy as np
from numba import cuda


def main():
    # One link leads far outside the positions.

    @cuda.jit(lineinfo=True)
    def neighbours(positions, links, out):
        i = cuda.grid(1)
        if i < out.size:
            out[i] = positions[links[i], 1]

    links = np.arange(300, dtype=np.int64) % 40
    links[211] = 1 << 36
    positions = cuda.to_device(np.ones((40, 3), np.float32))
    neighbours[3, 128](positions, cuda.to_device(links), cuda.device_array(300, np.float32))
    cuda.synchronize()


main()
