"""Works out what stays the same throughout a launch."""

import itertools

import numpy as np

from kitlib.errors import NotCheckedError
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.regions import SLOT_SHIFT, Region, Space
from kitlib.running.engine.codegen.program import Program
from kitlib.running.engine.hopper.launches import blocks_in_order, hopper_constants
from kitlib.running.engine.state.shadow import BLOCK_SHIFT
from kitlib.running.ptx.syntax import round_up

_LEAST_TIME_BITS = 8
# As many as an H100 holds at once.
_MAX_RESIDENT_BLOCKS = 132 * 32
_MAX_RESIDENT_THREADS = 132 * 2048
_launch_numbers = itertools.count(1)


def constants_of(program: Program, launch: Launch) -> tuple[dict[str, int], dict[str, np.ndarray]]:
    """The fields of the LaunchConstants, and the tables that some of them point to."""
    blocks = launch.block_count
    threads = launch.thread_count
    site_shift = BLOCK_SHIFT + (blocks - 1).bit_length()
    time_shift = site_shift + len(program.sites).bit_length()
    if time_shift > 63 - _LEAST_TIME_BITS:
        raise NotCheckedError(f'{blocks:,} blocks are more than the CPU engine can check. Try fewer, or backend="gpu".')
    order = blocks_in_order(launch)
    running = len(order) if order else blocks
    hopper, hoppers_tables = hopper_constants(program.symbols, launch)
    on_host = program.symbols.memory.at_host_addresses
    lists = {
        "chosen_blocks": order,
        "host_slots": [buffer.slot for buffer in on_host],
        "host_sizes": [buffer.size for buffer in on_host],
    }
    tables: dict[str, np.ndarray] = {name: np.array(values, np.int64) for name, values in lists.items() if values}
    tables["sites"] = program.sites.copy()
    tables["sites"]["tag"] |= program.sites["number"] << site_shift
    return {
        **program.fields,
        **hopper,
        **{name: table.ctypes.data for name, table in tables.items()},
        **dict(zip(("grid_x", "grid_y", "grid_z"), launch.grid, strict=True)),
        **dict(zip(("block_x", "block_y", "block_z"), launch.block, strict=True)),
        "number": next(_launch_numbers),
        "workspace": program.workspace.address if launch.is_cooperative else 0,
        "dynamic_shared": launch.dynamic_shared,
        "shared_bytes": _place_shared_arrays(program, launch),
        "stack_limit": launch.stack_limit or 2**62,
        "needs_footprints": launch.needs_footprints,
        "block_count": running,
        "thread_count": threads,
        "is_reversed": launch.is_reversed,
        "max_resident": min(running, _MAX_RESIDENT_BLOCKS, _MAX_RESIDENT_THREADS // threads),
        "block_bits": (1 << site_shift) - (1 << BLOCK_SHIFT),
        "time_bits": -(1 << time_shift),
        "site_shift": site_shift,
        "time_shift": time_shift,
        "host_slot_count": len(on_host),
    }, tables | hoppers_tables


def _place_shared_arrays(program: Program, launch: Launch) -> int:
    """Gives the bytes that they take in all."""
    arrays = program.symbols.shared
    total = round_up(arrays[-1].position + (arrays[-1].size or launch.dynamic_shared), 32) if arrays else 0
    for slot, (_, _, size, position) in enumerate(arrays, 1):
        is_cleared = slot == program.symbols.reserved_slot  # by the driver
        fields = {
            "base": (slot << SLOT_SHIFT) + position,
            "size": size or launch.dynamic_shared,
            "space": Space.SHARED,
            "position": position,
        }
        program.symbols.memory.regions[slot] = Region.filled(fields | {"bitmap_position": 0 if is_cleared else total})
    return total
