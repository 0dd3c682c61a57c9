"""The device's memory, against plain models of it."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kitlib.running.cuda.memory.buffers import Kind, Memory
from kitlib.running.cuda.regions import HOST_REACH

SIZE = 45
ranges = st.lists(st.integers(0, SIZE), min_size=2, max_size=2).map(sorted)


@given(st.lists(ranges, max_size=4), ranges)
def test_exactly_the_bytes_that_were_filled_count_as_written(fills, asked):
    memory = Memory()
    buffer = memory.allocate(SIZE)
    model = np.zeros(SIZE, np.uint8)
    for start, stop in fills:
        memory.fill(buffer, start, stop, b"\1")
        model[start:stop] = 1
    assert buffer.data.tolist() == buffer.written_flags(0, SIZE).tolist() == model.tolist()
    assert buffer.has_written(*asked) == model[slice(*asked)].all()


@given(ranges, ranges)
def test_a_copy_leaves_unwritten_what_was_unwritten(filled, copied):
    memory = Memory()
    source = memory.allocate(SIZE)
    target = memory.allocate(SIZE + 3)
    memory.fill(source, *filled, b"\1")
    start, stop = copied
    memory.copy(target, start + 3, source, start, stop - start)
    assert target.data[start + 3 : stop + 3].tolist() == source.data[start:stop].tolist()
    assert target.written_flags(0, SIZE + 3).tolist() == target.data.tolist()


def test_a_buffer_at_a_host_address_displaces_only_the_freed_ones_that_it_overlaps():
    memory = Memory()
    base = 1 << 32

    def mapped(offset, size):
        return memory.map(np.zeros(size, np.uint8), Kind.PINNED, base + offset)

    before, *overlapped, after = (mapped(offset, 100) for offset in (0, 100, 200, 300))
    memory.free_all([before, *overlapped, after])
    new = mapped(150, 150)
    assert memory.at_host_addresses == [before, new, after]
    assert [memory.owner(base + offset) for offset in (99, 149, 299, 300)] == [before, new, new, after]
    assert memory.owner(base + 400 + HOST_REACH) is None
