"""As flow.py, for bulk copies and for a warpgroup's products."""

from functools import lru_cache

import numpy as np

from kitlib.running.cuda.memory.tensor_map_fields import PIECE
from kitlib.running.debugger.logs import Node, Thread
from kitlib.running.debugger.tracer import Kind
from kitlib.running.engine.hopper.records import WARPGROUP
from kitlib.running.engine.state.sites import AccessKind
from kitlib.running.ptx.syntax import Variable


def of_bulk_copy(node: Node) -> list[Node]:
    """A copy reads a piece, and then writes it to each of its targets. What it fills in has no source."""
    thread, position, mask = node
    sites = thread.execution.build.symbols.sites
    wanted = mask << thread.addresses[position] % PIECE
    is_multicast = "multicast::cluster" in thread.point(position).instruction.modifiers
    found: list[Node] = []
    unread = PIECE
    for earlier in range(position - 1, -1, -1):
        point, address = thread.point(earlier), thread.addresses[earlier]
        if point.site is None or not unread:
            break
        if point.kind == Kind.WRITE:
            if unread < PIECE or not (is_multicast or address // PIECE == thread.addresses[position] // PIECE):
                break
        elif part := wanted >> address % PIECE & (1 << point.size) - 1:
            is_data = point.is_atomic or sites[point.site].kind == AccessKind.ASYNC_READ
            found += [Node(thread, earlier, part)] if is_data else []
        if sites[point.site].kind == AccessKind.ASYNC_READ:
            unread = address % PIECE
    return found


def of_product(node: Node, output_bytes: list[int], accumulates: int | None) -> list[Node]:
    """An element is made of the sum so far, and of a row and a column that other threads may have loaded."""
    thread, position, mask = node
    point = thread.point(position)
    start = thread.execution_of(position).start
    number = int(thread.point_numbers[start])
    nth = int(_executions(thread, number).searchsorted(start))
    lane = thread.number % thread.execution.thread_count % WARPGROUP
    route = thread.execution.build.routes[point.instruction]
    masks: dict[int, int] = {}
    for holder, byte in (source for each in output_bytes if each % 2 == 0 for source in route(lane, each)):
        masks[holder] = masks.get(holder, 0) | 1 << byte
    earlier = thread.writer_of(point.register, start) if point.register and accumulates else None
    found = [] if earlier is None else [Node(thread, earlier, mask)]
    for holder, wanted in masks.items():
        peer = thread.execution.thread(thread.number - lane + holder)
        if nth < len(starts := _executions(peer, number)):
            found += _factors(peer, int(starts[nth]), wanted)
    return found


@lru_cache(maxsize=4 * WARPGROUP)
def _executions(thread: Thread, point_number: int) -> np.ndarray:
    return np.flatnonzero(thread.point_numbers == point_number)


def _factors(thread: Thread, start: int, mask: int) -> list[Node]:
    """The entries behind those bytes of the thread's registers of A and its loads, end to end."""
    a = thread.point(start).instruction.operands[1]
    registers = [each for each in a if isinstance(each, Variable)] if isinstance(a, list) else []
    parts = [(thread.writer_of(register, start), register.size) for register in registers]
    reads = (each for each in thread.execution_of(start) if thread.point(each).kind == Kind.READ)
    found = []
    for position, size in parts + [(each, thread.point(each).size) for each in reads]:
        if position is not None and (part := mask & (1 << size) - 1):
            found.append(Node(thread, position, part))
        mask >>= size
    return found
