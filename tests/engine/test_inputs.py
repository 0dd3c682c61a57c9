"""Reads of a buffer that the launch cannot write leave no trace in the shadow. That must hide nothing."""

import numpy as np
import pytest
from cuda_source import alarms

import kitlib

THREADS = 64
# The last thread writes what an earlier one has read, so only a record of that read can show the race.
SOURCE = """struct Pair {{ int* one; int* other; }};
__device__ __noinline__ void put(int* place) {{ *place = 1; }}
__device__ __noinline__ int* same(int* pointer) {{ return pointer + threadIdx.y; }}
__global__ void k(const int* in, int* out, int* target, long long distance, Pair pair, int** table, int flag) {{
    out[threadIdx.x] = in[threadIdx.x];
    if (threadIdx.x == 63) {{ {} }}
}}"""


def filled():
    return kitlib.zeros(THREADS, np.int32)


@pytest.mark.parametrize(
    "write",
    [
        "target[9] = 1;",
        "atomicAdd(target + 9, 1);",
        "out[distance + 9] = 1;",
        "pair.other[9] = 1;",
        "table[0][9] = 1;",
        "(flag ? target : pair.one)[9] = 1;",
        "put(target + 9);",
        "same(target)[9] = 1;",
        "__shared__ int* volatile kept; kept = target; kept[9] = 1;",
    ],
)
@pytest.mark.parametrize("hits_the_input", [False, True])
def test_every_way_to_write_an_input_is_a_race(write, hits_the_input):
    given, out, spare = filled(), filled(), filled()
    target = given if hits_the_input else spare
    distance = (target.buffer.address - out.buffer.address) // 4
    table = np.array([target.buffer.address])
    kernel = kitlib.Kernel.from_cuda(SOURCE.format(write))
    case = kitlib.run(kernel, 1, THREADS, given, out, target, distance, (spare, target), table, 1)
    assert alarms(case) == ({"race"} if hits_the_input else set())


def test_an_input_of_one_launch_may_be_written_in_the_next():
    kernel = kitlib.Kernel.from_cuda("__global__ void k(int* in, int* out) { out[threadIdx.x] = in[threadIdx.x / 2]; }")
    given = filled()
    statuses = [kitlib.status(kitlib.run(kernel, 1, THREADS, given, out)) for out in (filled(), given, filled())]
    assert statuses == ["clean", "findings", "clean"]


def test_a_write_to_an_input_that_is_a_variable_is_a_race():
    kernel = kitlib.Kernel.from_cuda("""__device__ int table[64];
    __global__ void k(const int* in, int* out, long long* address) {
        *address = (long long)table;
        out[threadIdx.x] = in[threadIdx.x];
        if (threadIdx.x == 63) table[9] = 1;
    }""")
    address = np.zeros(1, np.int64)
    assert not alarms(kitlib.run(kernel, 1, THREADS, filled(), filled(), address))
    assert alarms(kitlib.run(kernel, 1, THREADS, int(address[0]), filled(), address)) == {"race"}


def test_a_write_whose_address_cannot_be_followed_is_not_clean():
    kernel = kitlib.Kernel.from_cuda("""__global__ void k(int* in, unsigned high, int* out, unsigned low) {
        out[threadIdx.x] = in[threadIdx.x];
        if (threadIdx.x == 63) ((int*)((unsigned long long)high << 32 | low))[9] = -1;
    }""")
    given = filled()
    high, low = divmod(given.buffer.address, 2**32)
    case = kitlib.run(kernel, 1, THREADS, given, high, filled(), low)
    assert kitlib.status(case) == "not checked"
    assert case.findings["alloc_name"].tolist() == ["in"]
    assert given.copy_to_host()[9] == -1


@pytest.mark.parametrize("load", ["*", "__ldg"])
@pytest.mark.parametrize(
    ("last_byte", "kinds"),
    [(252, []), (256, ["invalid_access"]), (-4, ["invalid_access"]), (6, ["misaligned_access"])],
)
def test_reads_of_an_input_are_still_checked_and_counted(load, last_byte, kinds):
    kernel = kitlib.Kernel.from_cuda(f"""__global__ void k(char* in, int* out, int last) {{
        int t = threadIdx.x;
        out[t] = {load}((int*)(in + (t == 60 ? last : 200 - 4 * (t & 31)))) + in[t];
    }}""")
    case = kitlib.run(kernel, 1, THREADS, filled(), filled(), last_byte)
    assert case.findings["kind"].tolist() == kinds
    (reads,) = case.accesses.query("buffer == 'in'").itertuples()
    assert (reads.occurrences, reads.min_offset, reads.max_offset) == (128, min(last_byte, 0), max(last_byte, 200))


def test_the_unwritten_part_of_an_input_is_found():
    copy = kitlib.Kernel.from_cuda("__global__ void k(int* in, int* out) { out[threadIdx.x] = in[threadIdx.x] + 1; }")
    partly_written = kitlib.empty(THREADS, np.int32)
    kitlib.run(copy, 1, THREADS - 1, filled(), partly_written)
    findings = kitlib.run(copy, 1, THREADS, partly_written, filled()).findings
    assert findings[["kind", "thread_x"]].to_numpy().tolist() == [["uninitialized_read", THREADS - 1]]
