"""The race detector's memory, and its quick check of the common cases.

A buffer has a cell for each granule: as many bytes as the smallest access to it so far. A cell has three stamps, in
separate planes so that a buffer pays only for those it uses: the last plain write, and two witnesses of the other
accesses. Two are enough while any write that races with a third must race with one of them. A cell that needs more
holds the address of a History instead.
"""

from kitlib.running.cuda.regions import Region
from kitlib.running.engine.checks.clocks import (
    clock_of,
    is_before_barrier,
    is_same_block,
    is_same_thread,
    kind_of,
    ordered_in_block,
)
from kitlib.running.engine.checks.tables import IS_HISTORY, KIND_BITS, RELEASABLE, SATURATED, UNSETTLED
from kitlib.running.engine.scheduler.native import inlined, words
from kitlib.running.engine.scheduler.sites import AccessKind
from kitlib.running.engine.scheduler.state import Machine, Thread

_SIGN_BIT = -(2**63)


@inlined
def needs_no_witnesses(region: Region) -> bool:
    return region.only_read_in == region.launch


@inlined
def cell_at(region: Region, offset: int) -> int:
    return region.cells + 8 * (offset >> region.granule)


@inlined
def last_write(region: Region, cell: int) -> int:
    return words(cell)[0] if region.has_writes else 0


@inlined
def first_witness(region: Region, cell: int) -> int:
    return words(cell + region.plane)[0] if region.has_witnesses else 0


@inlined
def second_witness(region: Region, cell: int, first: int) -> int:
    """It is filled only after the first, which spares its plane when each cell has one reader."""
    return words(cell + 2 * region.plane)[0] & ~SATURATED if first and region.has_second_witnesses else 0


@inlined
def set_last_write(region: Region, cell: int, stamp: int) -> None:
    region.has_writes = 1
    words(cell)[0] = stamp


@inlined
def set_first_witness(region: Region, cell: int, stamp: int) -> None:
    region.has_witnesses = 1
    words(cell + region.plane)[0] = stamp


@inlined
def set_second_witness(region: Region, cell: int, stamp: int) -> None:
    region.has_second_witnesses = 1
    words(cell + 2 * region.plane)[0] = stamp


@inlined
def is_saturated(machine: Machine, second_witness: int) -> bool:
    """Most reads of a tile or a table find their cell so."""
    return not (second_witness - machine.saturation_mark) & machine.saturation_bits


@inlined
def set_barrier(machine: Machine, clock: int) -> None:
    """Of the running block. An earlier stamp less the mark is negative, so one test covers flag, block and clock."""
    machine.barrier = clock
    machine.saturation_mark = clock | machine.block_stamp | SATURATED
    machine.saturation_bits = _SIGN_BIT | machine.block_bits | SATURATED


@inlined
def desaturate(region: Region, cell: int) -> None:
    if region.has_second_witnesses:
        words(cell + 2 * region.plane)[0] &= ~SATURATED


@inlined
def stand_for(machine: Machine, one: int, other: int, third: int) -> bool:
    """Whether whatever races with `third` must race with `one` or `other`, which are of its kind.

    It must if no thread can come after both of them without also coming after the third.
    """
    if not is_same_block(machine, one, other):
        return not machine.releases_across_blocks and min(one, other) >= machine.grid_barrier
    if (one | other) & RELEASABLE or is_same_thread(machine, one, other):
        return False
    is_running_block = is_same_block(machine, one, third) and is_same_block(machine, one, machine.block_stamp)
    return is_running_block and min(one, other) >= machine.barrier


@inlined
def _is_settled(machine: Machine, thread: Thread, stamp: int) -> bool:
    return not stamp & (IS_HISTORY | UNSETTLED) and ordered_in_block(machine, thread, stamp)


@inlined
def _is_alike(witness: int, stamp: int) -> bool:
    return not (witness ^ stamp) & KIND_BITS or kind_of(witness) == AccessKind.OVERWRITTEN


@inlined
def _is_replaceable(machine: Machine, thread: Thread, witness: int, read_only: bool) -> bool:
    if kind_of(witness) == AccessKind.OVERWRITTEN or is_same_thread(machine, witness, thread.stamp):
        return True
    return not read_only and is_before_barrier(machine, thread, witness)


@inlined
def try_witness(
    machine: Machine,
    thread: Thread,
    region: Region,
    cell: int,
    write: int,
    stamp: int,
    read_only: bool,
    saturates: bool,
) -> bool:
    """Records a read or an atomic that meets only its own kind, after a write that a block's barrier orders.

    If it is not that, nothing is changed, and races.py must decide. It `saturates` if it is a plain read of written
    bytes, so that the like of it can be let through unseen once the witnesses stand for them.
    """
    if write and (read_only or not _is_settled(machine, thread, write)):
        return False
    first = first_witness(region, cell)
    if not first:
        set_first_witness(region, cell, stamp)
        return True
    second = second_witness(region, cell, first)
    if not _is_alike(first, stamp) or not _is_alike(second, stamp):
        return False
    if _is_replaceable(machine, thread, first, read_only):
        words(cell + region.plane)[0] = stamp
        return True
    if _is_replaceable(machine, thread, second, read_only):
        second = stamp
    elif read_only:
        return True  # any write races with one of two threads
    elif not stand_for(machine, first, second, stamp):
        if not stand_for(machine, first, stamp, second):
            return False
        second = stamp
    is_enough = is_same_block(machine, second, stamp) and stand_for(machine, first, second, stamp)
    if saturates and is_enough and is_before_barrier(machine, thread, write):
        second |= SATURATED
    set_second_witness(region, cell, second)
    return True


@inlined
def try_write(
    machine: Machine, thread: Thread, region: Region, cell: int, write: int, stamp: int, changes: bool
) -> bool:
    """As `try_witness`, for a plain write. `changes` is whether it alters what memory holds.

    The witnesses stay, and so does a write of another value: a thread that later writes this same value is harmless
    only if it comes after those.
    """
    if write and not _is_settled(machine, thread, write):
        return False
    first = first_witness(region, cell)
    if first:
        second = second_witness(region, cell, first)
        if not _is_settled(machine, thread, first) or not _is_settled(machine, thread, second):
            return False
    if changes and first < clock_of(machine, write):
        set_first_witness(region, cell, write & ~KIND_BITS)
    set_last_write(region, cell, stamp)
    return True
