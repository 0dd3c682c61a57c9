"""Which earlier entries of a warp an entry's value was made of, byte by byte where an instruction only moves them.

By default a result is made of all that its instruction reads: its operands, and what it loads.
"""

from collections.abc import Iterator
from typing import Any

from kitlib.reference.gpus import WARP_SIZE
from kitlib.running.debugger import hopper_flow
from kitlib.running.debugger.logs import Node, Thread, shifted
from kitlib.running.debugger.tracer import Kind
from kitlib.running.ptx import notes
from kitlib.running.ptx.accesses import vector_lanes
from kitlib.running.ptx.analysis.def_use import has_result, inputs_of
from kitlib.running.ptx.analysis.value_types import is_product, result_type
from kitlib.running.ptx.syntax import Float, Instruction, Negated, Offset, Special, Variable, leaves

_COPIES = ("ld", "ldu", "st", "cp", "mov", "cvta", notes.OPCODE)
_MOST_BRANCHES = 16


def registers(thread: Thread, position: int, operand: Any) -> list[Node]:
    """The values that the registers in an operand had when the entry's instruction started."""
    start = thread.execution_of(position).start
    written = (thread.writer_of(leaf, start) for leaf in leaves(operand) if isinstance(leaf, Variable))
    return [thread.whole(earlier) for earlier in written if earlier is not None]


def value_of(thread: Thread, position: int, operand: Any) -> int | None:
    """Likewise, the bits of one operand."""
    if isinstance(operand, int | Float):
        return operand if isinstance(operand, int) else operand.bits
    nodes = registers(thread, position, operand)
    return thread.values[nodes[0].position] ^ isinstance(operand, Negated) if nodes else None


def address_sources(thread: Thread, position: int) -> list[Node]:
    """Of an access. A copy has two addresses, and a texture's lookup has coordinates."""
    point = thread.point(position)
    inputs = inputs_of(point.instruction)
    addresses = [operand for operand in inputs if isinstance(operand, Offset)]
    if point.instruction.opcode == "cp":
        addresses = inputs[:1] if point.kind == Kind.WRITE else inputs[1:2]
    return registers(thread, position, addresses or inputs)


def choices(node: Node) -> list[Node]:
    """What chose among the values that it could have been made of."""
    thread, position, _ = node
    point = thread.point(position)
    if point.kind == Kind.READ:
        return address_sources(thread, position)
    chooser = {"selp": slice(3, 4), "shfl": slice(2, 3)}.get(point.instruction.opcode)
    return registers(thread, position, point.instruction.operands[chooser]) if chooser else []


def sources(node: Node) -> list[Node]:
    """Of any entry but a read, whose value comes from memory."""
    thread, position, mask = node
    point = thread.point(position)
    instruction = point.instruction
    if point.kind == Kind.GUARD:
        return registers(thread, position, instruction.guard)
    if point.kind == Kind.NOTE:
        return registers(thread, position, instruction.operands[1])
    if instruction.opcode == "selp":
        is_first = value_of(thread, position, instruction.operands[3])
        return _masked(registers(thread, position, instruction.operands[1 if is_first else 2]), mask)
    if "bulk" in instruction.modifiers:
        return hopper_flow.of_bulk_copy(node)
    entries = thread.execution_of(position)
    if instruction.opcode == "wgmma":
        return hopper_flow.of_product(
            node, _output_bytes(node, entries), value_of(thread, position, instruction.operands[3])
        )
    if route := thread.execution.build.routes.get(instruction):
        routed = (
            pair
            for byte in _output_bytes(node, entries)
            for pair in route(thread.number % thread.execution.thread_count % WARP_SIZE, byte)
        )
        return _from_lanes(thread, entries, routed)
    if instruction.opcode == "shfl" and point.size > 1:
        lane = next(thread.addresses[each] for each in entries if thread.point(each).kind == Kind.WARP) % WARP_SIZE
        return _from_lanes(thread, entries, ((lane, byte) for byte in _bytes_of(mask)))
    if instruction.opcode in _COPIES and not point.is_atomic:
        return _input_bytes(thread, entries, sum(1 << byte for byte in _output_bytes(node, entries)))
    return _by_halves(node) or _everything(node, entries)


def _everything(node: Node, entries: range) -> list[Node]:
    thread, position, _ = node
    point = thread.point(position)
    instruction = point.instruction
    reads = [thread.whole(each) for each in entries if thread.point(each).kind == Kind.READ]
    if instruction.opcode == "atom" and point.kind == Kind.RESULT:
        return reads
    data = [operand for operand in inputs_of(instruction) if not isinstance(operand, Offset)]
    found = [] if "exch" in instruction.modifiers else reads
    if point.kind == Kind.WRITE or not reads:
        found += registers(thread, position, data)
    for each in entries:
        if thread.point(each).kind == Kind.WARP:
            peers = _peers(thread, each, _bytes_of(thread.values[each] % 2**WARP_SIZE))
            found += [source for peer, at in peers.values() for source in registers(peer, at, data)]
    return found


def _by_halves(node: Node) -> list[Node]:
    """Of an instruction that packs, permutes or computes two numbers in a register."""
    thread, position, mask = node
    instruction = thread.point(position).instruction
    inputs = inputs_of(instruction)
    if instruction.opcode == "prmt" and len(instruction.modifiers) == 1 and isinstance(inputs[2], int):
        picks = [divmod(inputs[2] >> 4 * byte & 7, 4) for byte in _bytes_of(mask)]
        return [
            each for which, byte in picks for each in _masked(registers(thread, position, inputs[which]), 1 << byte)
        ]
    kind = result_type(instruction)
    if not kind or kind.lanes != 2 or thread.point(position).size != kind.size:
        return []
    half = (1 << kind.size // 2) - 1
    halves = [number for number in (0, 1) if mask & half << number * kind.size // 2]
    if instruction.opcode == "cvt":
        return registers(thread, position, [inputs[1 - number] for number in halves]) if len(inputs) == 2 else []
    return _masked(registers(thread, position, inputs), sum(half << number * kind.size // 2 for number in halves))


def _masked(nodes: list[Node], mask: int) -> list[Node]:
    return [node._replace(mask=node.mask & mask or node.mask) for node in nodes]


def _bytes_of(mask: int) -> list[int]:
    return [byte for byte in range(mask.bit_length()) if mask >> byte & 1]


def _peers(thread: Thread, position: int, lanes: Any) -> dict[int, tuple[Thread, int]]:
    """The lanes' entries for an exchange, by lane."""
    index = thread.number % thread.execution.thread_count
    present = (lane for lane in lanes if index - index % WARP_SIZE + lane < thread.execution.thread_count)
    peers = {lane: thread.execution.thread(thread.number - index % WARP_SIZE + lane) for lane in present}
    positions = {lane: peer.in_round_of(thread, position) for lane, peer in peers.items()}
    return {lane: (peers[lane], at) for lane, at in positions.items() if at is not None}


def _from_lanes(thread: Thread, entries: range, wanted: Iterator[tuple[int, int]]) -> list[Node]:
    masks: dict[int, int] = {}
    for lane, byte in wanted:
        masks[lane] = masks.get(lane, 0) | 1 << byte
    exchange = next(each for each in entries if thread.point(each).kind == Kind.WARP)
    peers = _peers(thread, exchange, masks).items()
    return [node for lane, (peer, at) in peers for node in _input_bytes(peer, peer.execution_of(at), masks[lane])]


def _layout(instruction: Instruction, operands: list[Any]) -> Iterator[tuple[Any, int, int]]:
    """Each element of the operands, with its start and its size when they are put end to end."""
    parts = [part for operand in operands for part in (operand if isinstance(operand, list) else [operand])]
    kind = result_type(instruction)
    start = 0
    for part in parts:
        size = part.size if isinstance(part, Variable) else 4
        if kind and instruction.opcode in _COPIES:  # a register may be wider than what is moved
            size = kind.size * vector_lanes(instruction) // len(parts)
        yield part, start, size
        start += size


def _output_bytes(node: Node, entries: range) -> list[int]:
    """Where its bytes lie in all that its instruction stores, or in all its results."""
    thread, position, mask = node
    point = thread.point(position)
    if point.kind == Kind.WRITE:
        earlier = map(thread.point, range(entries.start, position))
        return _bytes_of(mask << sum(each.size for each in earlier if each.kind == Kind.WRITE))
    results = _layout(point.instruction, point.instruction.operands[: has_result(point.instruction)])
    start, size = next(((start, size) for part, start, size in results if part is point.register), (0, point.size))
    return _bytes_of((mask & (1 << size) - 1 or (1 << size) - 1) << start)


def _input_bytes(thread: Thread, entries: range, mask: int) -> list[Node]:
    """The entries behind those bytes of all that an instruction loads, or else of its operands."""
    found = []
    start = 0
    for position in entries:
        if (point := thread.point(position)).kind == Kind.READ:
            if part := mask >> start & (1 << point.size) - 1:
                found.append(Node(thread, position, part))
            start += point.size
    if start:
        return found
    instruction = thread.point(entries.start).instruction
    data = [operand for operand in inputs_of(instruction) if not isinstance(operand, Offset)]
    for operand, start, size in _layout(instruction, data if is_product(instruction) else data[:1]):
        if part := shifted(mask, -start) & (1 << size) - 1:
            found += _masked(registers(thread, entries.start, operand), part)
    return found


def condition_before(thread: Thread, position: int) -> list[Node]:
    """The thread's last branch that was a real choice. An exception is passed on through tests of constants."""
    guards = (thread.kinds[:position] == Kind.GUARD).nonzero()[0][::-1][:_MOST_BRANCHES].tolist()
    nodes = [Node(thread, guard, 1) for guard in guards]
    return next(([node] for node in nodes if not _is_constant(node)), nodes[:1])


def _is_constant(start: Node) -> bool:
    pending = [start]
    for node in pending:
        thread, position, mask = node
        point = thread.point(position)
        is_given = any(isinstance(leaf, Special) for leaf in leaves(inputs_of(point.instruction)))
        if is_given or len(pending) > _MOST_BRANCHES**2 or (point.kind == Kind.READ and thread.places[position] < 0):
            return False
        is_read = point.kind == Kind.READ
        pending += thread.private_writers(thread.places[position], mask, position) if is_read else sources(node)
    return True
