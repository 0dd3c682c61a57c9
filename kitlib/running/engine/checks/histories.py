"""A cell's History: for each kind of access, a list of the witnesses that a later access could still race with."""

from kitlib.running.cuda.regions import Region, Space
from kitlib.running.engine.checks.clocks import (
    clock_of,
    happens_before,
    is_before_barrier,
    is_same_block,
    is_same_thread,
    kind_of,
    lane_of,
)
from kitlib.running.engine.checks.race_cells import (
    desaturate,
    first_witness,
    last_write,
    second_witness,
    set_first_witness,
    set_second_witness,
    stand_for,
)
from kitlib.running.engine.checks.tables import (
    IS_HISTORY,
    LANE_BITS,
    MAX_HISTORIES,
    MAX_WITNESSES,
    SWEEP_ENTRIES,
    THREAD_SHIFT,
    UNSETTLED,
    WARP_BITS,
    History,
    Witness,
)
from kitlib.running.engine.scheduler.native import (
    Words,
    address_of,
    history_at,
    inlined,
    native,
    sweep_entry_at,
    witness_at,
    words,
)
from kitlib.running.engine.scheduler.reporting import stop
from kitlib.running.engine.scheduler.sites import KINDS, STRONG, AccessKind
from kitlib.running.engine.scheduler.state import Machine, Stop, Thread

_HEADER_BYTES = History.dtype.itemsize
_HISTORY_BYTES = _HEADER_BYTES + 8 * KINDS
_UNSWEPT = 32  # witnesses that a list may have before it is first swept


@inlined
def heads_of(history: History) -> Words:
    """The newest witness of each kind. One whose bit is not in `history.kinds` holds nothing valid."""
    return words(address_of(history) + _HEADER_BYTES)


@inlined
def head_of(history: History, kind: int) -> int:
    return heads_of(history)[kind] if history.kinds >> kind & 1 else 0


@inlined
def _set_head(history: History, kind: int, witness: int) -> None:
    heads_of(history)[kind] = witness
    if witness:
        history.kinds |= 1 << kind
    else:
        history.kinds &= ~(1 << kind)


@inlined
def with_lane(stamp: int, lane: int) -> int:
    return stamp & ~LANE_BITS | lane << THREAD_SHIFT


@inlined
def _is_single(witness: Witness) -> bool:
    return witness.lanes == 1 << lane_of(witness.stamp)


@native
def new_witness(machine: Machine) -> int:
    """Past the limit there is spare room, for what the thread does until it yields."""
    address = machine.free_witnesses
    if address:
        machine.free_witnesses = witness_at(address, 0).next
        return address
    if machine.witness_count >= MAX_WITNESSES:
        stop(machine, Stop.OUT_OF_ROOM)
    machine.witness_count += 1
    return address_of(witness_at(machine.witnesses, machine.witness_count))


@inlined
def free_witness(machine: Machine, address: int) -> int:
    """Gives the one that came after it."""
    witness = witness_at(address, 0)
    following = witness.next
    witness.next = machine.free_witnesses
    machine.free_witnesses = address
    return following


@native
def push(machine: Machine, history: History, stamp: int) -> None:
    kind = kind_of(stamp)
    witness = witness_at(new_witness(machine), 0)
    witness.next = head_of(history, kind)
    witness.stamp = stamp
    witness.lanes = 1 << lane_of(stamp)
    witness.epoch = history.epoch
    witness.room = witness_at(witness.next, 0).room - 1 if witness.next else _UNSWEPT
    _set_head(history, kind, address_of(witness))


@native
def forget(machine: Machine, history: History, kinds: int) -> None:
    for kind in range(KINDS):
        if (history.kinds & kinds) >> kind & 1:
            address = heads_of(history)[kind]
            while address:
                address = free_witness(machine, address)
    history.kinds &= ~kinds


@native
def _new_history(machine: Machine) -> History:
    address = machine.free_histories
    if address:
        machine.free_histories = history_at(address, 0).kinds
    else:
        if machine.history_count >= MAX_HISTORIES:
            stop(machine, Stop.OUT_OF_ROOM)
        address = machine.histories + machine.history_count * _HISTORY_BYTES
        machine.history_count += 1
    for word in range(_HEADER_BYTES // 8):
        words(address)[word] = 0
    machine.identities += 1
    history = history_at(address, 0)
    history.identity = machine.identities
    return history


@native
def free_history(machine: Machine, history: History) -> None:
    forget(machine, history, -1)
    history.kinds = machine.free_histories
    machine.free_histories = address_of(history)


@native
def copy_of(machine: Machine, original: History) -> History:
    history = _new_history(machine)
    for word in range(_HEADER_BYTES // 8):
        words(address_of(history))[word] = words(address_of(original))[word]
    for kind in range(KINDS):
        link = address_of(history) + _HEADER_BYTES + 8 * kind
        address = head_of(original, kind)
        while address and not machine.status:
            witness = witness_at(address, 0)
            copy = witness_at(new_witness(machine), 0)
            copy.stamp = witness.stamp
            copy.lanes = witness.lanes
            copy.epoch = witness.epoch
            copy.room = witness.room
            words(link)[0] = address_of(copy)
            link = address_of(copy)  # `next` is its first field
            address = witness.next
        words(link)[0] = 0
    return history


@inlined
def is_dead(machine: Machine, region: Region, stamp: int) -> bool:
    """Whether it is ordered before every access that is still to come."""
    if region.space == Space.SHARED:
        return stamp < machine.barrier and not stamp & UNSETTLED
    return not stamp or (stamp < machine.grid_barrier and not stamp & UNSETTLED and not machine.needs_footprints)


@inlined
def reads_own_write(machine: Machine, read: int, write: int) -> bool:
    """Whatever races with such a read also races with the write, so the read needs no witness."""
    is_plain_read = kind_of(read) == AccessKind.READ
    is_same_moment = is_same_thread(machine, read, write) and clock_of(machine, read) == clock_of(machine, write)
    return is_plain_read and is_same_moment and not write & UNSETTLED


@native
def unpack(machine: Machine, region: Region, cell: int) -> History:
    """The cell's History, which is made from its three stamps if it has none."""
    write = last_write(region, cell)
    if write & IS_HISTORY:
        return history_at(write - IS_HISTORY, 0)
    history = _new_history(machine)
    desaturate(region, cell)
    first = first_witness(region, cell)
    second = second_witness(region, cell, first)
    if write:
        push(machine, history, write)
    for stamp in (first, second):
        if not is_dead(machine, region, stamp) and not reads_own_write(machine, stamp, write):
            push(machine, history, stamp)
    region.has_writes = 1
    words(cell)[0] = address_of(history) + IS_HISTORY
    return history


@native
def try_to_pack(machine: Machine, region: Region, cell: int, history: History) -> None:
    """Puts the History back into the cell's three stamps, if they can hold it."""
    if history.has_releases or history.kinds >> AccessKind.OBSERVATION & 1:
        return
    write = 0
    first = 0
    second = 0
    for kind in range(KINDS):
        address = head_of(history, kind)
        while address:
            witness = witness_at(address, 0)
            if not _is_single(witness) or (write if kind == AccessKind.WRITE else second):
                return
            if kind == AccessKind.WRITE:
                write = witness.stamp
            else:
                second = first
                first = witness.stamp
            address = witness.next
    free_history(machine, history)
    words(cell)[0] = write
    if first or region.has_witnesses:
        set_first_witness(region, cell, first)
    if second or region.has_second_witnesses:
        set_second_witness(region, cell, second)


@native
def _sweep(machine: Machine, region: Region, head: Witness) -> None:
    """Drops each thread's older witnesses. A list is swept whenever it has doubled, at a constant cost for each."""
    machine.sweeps += 1
    kept = head
    length = 0
    address = address_of(head)
    while address:
        witness = witness_at(address, 0)
        warp = witness.stamp & (machine.block_bits | WARP_BITS)
        entry = sweep_entry_at(machine.sweep_entries, (warp >> (THREAD_SHIFT + 5)) % (SWEEP_ENTRIES - 1))
        if entry.mark != machine.sweeps or entry.warp != warp:
            entry.mark = machine.sweeps
            entry.warp = warp
            entry.lanes = 0
        witness.lanes &= ~entry.lanes
        entry.lanes |= witness.lanes
        if address == address_of(head) or (witness.lanes and not is_dead(machine, region, witness.stamp)):
            kept = witness
            length += 1
        else:
            kept.next = free_witness(machine, address)
        address = kept.next
    # Each witness's room is set, so that to drop the newest does not bring the next sweep forward.
    address = address_of(head)
    while address:
        witness_at(address, 0).room = length + _UNSWEPT
        address = witness_at(address, 0).next


@native
def _is_superseded(machine: Machine, thread: Thread, witness: Witness, bypasses_cache: bool) -> bool:
    """Whether the thread's new access of the same kind will race with all that the witness would."""
    earlier = witness.stamp
    if earlier & UNSETTLED:
        return is_same_thread(machine, earlier, thread.stamp) and _is_single(witness)
    # An access whose scope is the thread's block would conflict with the witness, and not with the new one.
    is_strong = STRONG >> kind_of(earlier) & 1
    if is_strong and machine.has_block_scope and not is_same_block(machine, earlier, thread.stamp):
        return False
    if is_before_barrier(machine, thread, earlier):
        return True
    return _is_single(witness) and happens_before(machine, thread, earlier, bypasses_cache)


@native
def add_lane(history: History, stamp: int) -> bool:
    """To the newest witness of its kind, if that differs in nothing else."""
    address = head_of(history, kind_of(stamp))
    if not address or stamp & UNSETTLED:
        return False
    head = witness_at(address, 0)
    if (head.stamp ^ stamp) & ~LANE_BITS or head.epoch != history.epoch:
        return False
    head.lanes |= 1 << lane_of(stamp)
    return True


@native
def remember(
    machine: Machine, thread: Thread, region: Region, history: History, stamp: int, bypasses_cache: bool
) -> None:
    """Makes the access the newest witness of its kind, and drops recent ones that are no longer needed."""
    kind = kind_of(stamp)
    address = head_of(history, kind)
    while address and _is_superseded(machine, thread, witness_at(address, 0), bypasses_cache):
        address = free_witness(machine, address)
    _set_head(history, kind, address)
    if address and witness_at(address, 0).next:
        head = witness_at(address, 0)
        second = witness_at(head.next, 0)
        may_drop = second.epoch == history.epoch and not (head.stamp | second.stamp) & UNSETTLED
        if kind == AccessKind.READ_ONLY or (may_drop and stand_for(machine, stamp, second.stamp, head.stamp)):
            _set_head(history, kind, free_witness(machine, address))
        elif may_drop and stand_for(machine, stamp, head.stamp, second.stamp):
            head.next = free_witness(machine, head.next)
        elif add_lane(history, stamp):
            return
    push(machine, history, stamp)
    head = witness_at(heads_of(history)[kind], 0)
    if head.room < 0:
        _sweep(machine, region, head)
