"""Sets a launch up, and drives the scheduler to its end."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kitlib.errors import NotCheckedError
from kitlib.running.cuda.launch import Dimensions, Launch, unravel
from kitlib.running.cuda.memory.buffers import Buffer, reserve
from kitlib.running.cuda.regions import SLOT_SHIFT, Space
from kitlib.running.engine.arena import MAX_RESIDENT_BLOCKS, MAX_RESIDENT_THREADS, Arena
from kitlib.running.engine.codegen.program import Program
from kitlib.running.engine.host_calls import Host
from kitlib.running.engine.native.library import library
from kitlib.running.engine.state.shadow import BLOCK_SHIFT, COARSEST_GRANULE, THREAD_BITS, THREAD_SHIFT
from kitlib.running.engine.state.sites import ATOMICS, STORES, WRITES, AccessKind
from kitlib.running.engine.state.threads import State, Thread
from kitlib.running.engine.state.violations import MAX_DETECTIONS
from kitlib.running.engine.state.worker import Stop, Worker
from kitlib.running.ptx.syntax import round_up
from kitlib.running.records import bit_set

MAX_STEPS = 2 * 10**9
"""Instructions, roughly, that may run with no thread finishing before a kernel is taken never to end."""
DETAILED_DETECTIONS = 4096
_STEPS_A_SLICE = 1 << 21  # between returns to Python, which is where Ctrl-C is noticed
_LEAST_CLOCK_BITS = 8
_launch_numbers = itertools.count(1)


class Who(NamedTuple):
    """What an epoch says of an access."""

    thread: Dimensions
    block: Dimensions
    site: int


class Interruption(NamedTuple):
    """Where a launch was when it was stopped from outside."""

    error: BaseException
    finished_blocks: int
    threads: Counter[tuple[int, bool]]
    """How many were at each site, and whether they waited there for others."""


@dataclass
class Outcome:
    """What the checks recorded. `status` is FINISHED, or why the launch was cut short at the site `last_site`."""

    program: Program
    launch: Launch
    status: int
    last_site: int
    detections: np.ndarray
    subscripts: np.ndarray
    """For a report of an index, the number of its check and then the words of its subscript."""
    tallies: np.ndarray
    touched: dict[tuple[Buffer, str], np.ndarray]
    has_read_global: bool
    """Whether an endless loop looks at global memory."""
    site_shift: int
    time_shift: int
    interruption: Interruption | None

    def decode(self, epoch: int) -> Who:
        thread = (epoch & THREAD_BITS) >> THREAD_SHIFT
        block = epoch % (1 << self.site_shift) >> BLOCK_SHIFT
        site = epoch % (1 << self.time_shift) >> self.site_shift
        return Who(unravel(thread, self.launch.block), unravel(block, self.launch.grid), site)


def run(
    program: Program,
    launch: Launch,
    max_steps: int = MAX_STEPS,
    detailed_detections: int = DETAILED_DETECTIONS,
    advance: Callable[[int], object] = lambda blocks: None,
) -> Outcome:
    """Runs a launch that is within a GPU's limits. `advance` is told now and then how many more blocks are done."""
    memory = program.symbols.memory
    with memory.launching():
        program.symbols.parameters.data[:] = np.frombuffer(launch.parameters, np.uint8)
        program.workspace.data[:] = 0
        fields = _describe(program, launch)
        fields["max_steps"] = min(max_steps, 2**62)
        fields["detailed_detections"] = detailed_detections
        fields["shared_bytes"] = _place_shared_arrays(program, launch, fields["launch"])
        if not launch.needs_footprints:  # which are made from the witnesses
            for buffer in program.write_targets.out_of_reach(launch):
                memory.regions["only_read_in"][buffer.slot] = fields["launch"]
        room = Arena(fields, launch, memory)
        worker = Worker.filled(fields | room.fields)
        interruption = None
        try:
            status, thread = _drive(worker, program, room, Host(worker, memory, launch.write_output), advance)
        except (KeyboardInterrupt, SystemExit, TimeoutError) as error:
            interruption = _interruption(error, worker, room)
            status, thread = Stop.PAUSED, room.table("threads")[0]
            worker["status"] = status
        tallies = room.table("tallies")[1 : worker["tally_count"] + 1].copy()
        outcome = Outcome(
            program,
            launch,
            status,
            int(thread["site"]),
            room.table("detections")[: worker["detection_count"]],
            room.table("detected_subscripts").reshape(MAX_DETECTIONS, -1),
            tallies,
            _touched(program, tallies, fields["launch"]) if launch.needs_footprints else {},
            bool(worker["has_read_global"]),
            fields["site_shift"],
            fields["time_shift"],
            interruption,
        )
        room.hand_on(worker)
        return outcome


def _drive(worker: Any, program: Program, room: Arena, host: Host, advance: Callable[[int], object]) -> tuple[int, Any]:
    """Gives why the launch ended, and the thread that ran last."""
    schedule = library("checks").function("schedule", 1)
    address = worker.ctypes.data
    threads = room.table("threads")
    done = 0
    while True:
        worker["pause_at"] = worker["steps"] + _STEPS_A_SLICE
        status = schedule(address)
        thread = threads[max(worker["thread"] - worker["threads"], 0) // Thread.dtype.itemsize]
        if status == Stop.HOST_CALL:
            host.serve(thread, program.sites["operation"][thread["site"]])
        elif status != Stop.PAUSED:
            return status, thread
        finished = int(worker["admitted"] - worker["resident"])
        advance(finished - done)
        done = finished


def _interruption(error: BaseException, worker: Any, room: Arena) -> Interruption:
    threads = room.table("threads")
    threads = threads[(threads["state"] > State.EXITED) & (threads["site"] >= 0)]
    waits = np.isin(threads["state"], [State.AT_BARRIER, State.AT_WARP, State.AT_GRID])
    places = Counter(zip(threads["site"].tolist(), waits.tolist(), strict=True))
    return Interruption(error, int(worker["admitted"] - worker["resident"]), places)


def _describe(program: Program, launch: Launch) -> dict[str, int]:
    """The Worker's fields that follow from the kernel and the shape of the launch."""
    blocks = launch.block_count
    threads = launch.thread_count
    site_shift = BLOCK_SHIFT + (blocks - 1).bit_length()
    time_shift = site_shift + len(program.sites).bit_length()
    if time_shift > 63 - _LEAST_CLOCK_BITS:
        raise NotCheckedError(f'{blocks:,} blocks are more than the CPU engine can check. Try fewer, or backend="gpu".')
    program.reset_sites(site_shift)
    return {
        **program.fields,
        **dict(zip(("grid_x", "grid_y", "grid_z"), launch.grid, strict=True)),
        **dict(zip(("block_x", "block_y", "block_z"), launch.block, strict=True)),
        "launch": next(_launch_numbers),
        "workspace": program.workspace.address if launch.is_cooperative else 0,
        "dynamic_shared": launch.dynamic_shared,
        "needs_footprints": launch.needs_footprints,
        "block_count": launch.blocks_to_run,
        "thread_count": threads,
        "max_resident": min(launch.blocks_to_run, MAX_RESIDENT_BLOCKS, MAX_RESIDENT_THREADS // threads),
        "block_bits": (1 << site_shift) - (1 << BLOCK_SHIFT),
        "time_bits": -(1 << time_shift),
        "site_shift": site_shift,
        "time_shift": time_shift,
        "grid_barrier": 1 << time_shift,
    }


def _place_shared_arrays(program: Program, launch: Launch, launch_number: int) -> int:
    """Gives the bytes that they take in all."""
    sizes = [array.size or launch.dynamic_shared for array in program.symbols.shared]
    *positions, total = itertools.accumulate((round_up(size, 32) for size in sizes), initial=0)
    for slot, (size, position) in enumerate(zip(sizes, positions, strict=True), 1):
        region = program.symbols.memory.regions[slot]
        region["base"] = slot << SLOT_SHIFT
        region["size"] = size
        region["space"] = Space.SHARED
        region["position"] = position
        region["written"] = slot != program.symbols.reserved_slot  # which the driver clears
        region["launch"] = launch_number
        region["plane"] = 8 * total
        region["granule"] = COARSEST_GRANULE
        region["has_writes"] = 1
        region["has_priors"] = 1
        region["has_second_priors"] = 1
    return total


def _touched(program: Program, tallies: np.ndarray, launch_number: int) -> dict[tuple[Buffer, str], np.ndarray]:
    """For each buffer and kind of access, a bitmap of the bytes. What was then written may count as written only."""
    memory = program.symbols.memory
    sites = program.symbols.sites
    reads = ~WRITES & ~bit_set(AccessKind.OVERWRITTEN, AccessKind.OBSERVATION)
    kinds = {"read": reads, "atomic": ATOMICS, "write": STORES}
    if any(site.access == "write" and ATOMICS >> site.kind & 1 for site in sites):
        kinds["write"] |= ATOMICS  # the cells do not tell a strong store from an atomic
    mark_touched = library("checks").function("mark_touched", 3)
    touched = {}
    for pair in np.unique(tallies["slot"] * len(sites) + tallies["group"]).tolist():
        slot, number = divmod(pair, len(sites))
        buffer = memory.buffers.get(slot)
        access = sites[number].access or "read"
        if buffer and memory.regions["launch"][slot] == launch_number and (buffer, access) not in touched:
            touched[buffer, access] = reserve(buffer.size // 8 + 8)
            mark_touched(memory.regions[slot:].ctypes.data, kinds[access], touched[buffer, access].ctypes.data)
    return touched
