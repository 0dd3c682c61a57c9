"""Cooperative-groups tiles of more than 32 threads."""

from functools import cache

import numpy as np
import pytest

import kitlib

SOURCE = """#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;
__global__ void tiles(int* out, int synchronises, int partner) {
    __shared__ int values[256];
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    int t = threadIdx.x;
    values[t] = t;
    if (synchronises) tile.sync();
    out[t] = values[t ^ partner];
    out[256 + t] = cg::reduce(tile, t, cg::plus<int>());
    out[512 + t] = tile.shfl(t, 40);
    out[768 + t] = cg::inclusive_scan(tile, t);
    out[1024 + t] = tile.any(t == 70);
}"""
kernel = cache(lambda: kitlib.Kernel.from_cuda(SOURCE))


def test_collectives_are_right_and_clean():
    out = np.zeros((5, 4, 64), np.int32)
    case = kitlib.run(kernel(), 1, 256, out, 1, 63)
    threads = np.arange(256).reshape(4, 64)
    by_tile = threads.sum(1), threads[:, 40], (threads == 70).any(1)
    sums, fortieth, has_70 = (np.repeat(values, 64).reshape(4, 64) for values in by_tile)
    assert case.findings["suppressed"].notna().all()
    assert "suppressed" in repr(case)
    assert np.array_equal(out, [threads ^ 63, sums, fortieth, threads.cumsum(1), has_70])


@pytest.mark.parametrize(("synchronises", "partner"), [(0, 63), (1, 64)], ids=["no sync", "another tile's data"])
def test_a_race_in_the_users_memory_is_still_found(synchronises, partner):
    case = kitlib.run(kernel(), 1, 256, np.zeros(1280, np.int32), synchronises, partner)
    assert set(case.findings.query("kind == 'race' and severity != 'info'")["alloc_name"]) == {"values"}
