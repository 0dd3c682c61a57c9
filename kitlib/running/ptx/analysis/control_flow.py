"""The paths that a thread can take through a function."""

import itertools
from collections.abc import Container, Iterable
from functools import lru_cache

from kitlib.running.ptx.syntax import Function, Instruction, Label

_NEVER_FALL_THROUGH = ("bra", "brx", "ret", "exit", "trap")
_EFFECTS = ("ld", "st", "atom", "red", "call")


def branch_targets(instruction: Instruction) -> list[Label]:
    if instruction.opcode not in ("bra", "brx"):
        return []
    labels = [operand for operand in instruction.operands if isinstance(operand, Label)]
    return [target for label in labels for target in label.targets or [label] if isinstance(target, Label)]


def _next_positions(body: list[Instruction], position: int) -> list[int]:
    instruction = body[position]
    falls_through = instruction.guard is not None or instruction.opcode not in _NEVER_FALL_THROUGH
    return [label.position for label in branch_targets(instruction)] + ([position + 1] if falls_through else [])


@lru_cache(maxsize=4)
def _predecessors(function: Function) -> dict[Instruction, list[Instruction]]:
    body = function.body or []
    predecessors: dict[Instruction, list[Instruction]] = {instruction: [] for instruction in body}
    for position, instruction in enumerate(body):
        for later in _next_positions(body, position):
            if later < len(body):
                predecessors[body[later]].append(instruction)
    return predecessors


def reachable_from(function: Function, start: int, avoiding: Container[Instruction] = ()) -> set[Instruction]:
    """The instructions that a thread at the position `start` may come to, without passing those to avoid."""
    body = function.body or []
    reached: set[Instruction] = set()
    pending = [start]
    while pending:
        position = pending.pop()
        if position >= len(body) or body[position] in reached or body[position] in avoiding:
            continue
        reached.add(body[position])
        pending += _next_positions(body, position)
    return reached


def leading_to(
    function: Function, ends: Iterable[Instruction], avoiding: Container[Instruction] = ()
) -> set[Instruction]:
    """The ends, and the instructions from which a thread may come to one without passing those to avoid."""
    predecessors = _predecessors(function)
    pending = list(ends)
    reached = set(pending)
    for instruction in pending:
        for earlier in predecessors[instruction]:
            if earlier not in reached and earlier not in avoiding:
                reached.add(earlier)
                pending.append(earlier)
    return reached


def cycle_through(function: Function, instruction: Instruction, avoiding: Container[Instruction]) -> set[Instruction]:
    """The instructions on the paths from this one back to itself; none if it is in no such loop."""
    after = reachable_from(function, (function.body or []).index(instruction) + 1, avoiding)
    return after & leading_to(function, [instruction], avoiding) if instruction in after else set()


def exits_of(function: Function, loop: set[Instruction]) -> set[Instruction]:
    """The instructions at which a thread may leave the loop."""
    outside = (earlier for step, earlier in _predecessors(function).items() if step not in loop)
    returns = (step for step in loop if step.opcode in ("ret", "exit"))
    return loop & {*itertools.chain(*outside), *returns}


def following(function: Function, instruction: Instruction) -> set[Instruction]:
    return reachable_from(function, (function.body or []).index(instruction) + 1)


def comes_only_after(function: Function, later: Instruction, earlier: Instruction) -> bool:
    """Whether `later` can follow `earlier`, and not the other way round."""
    return later in following(function, earlier) and earlier not in following(function, later)


def can_go_round(function: Function, barrier: Instruction) -> bool:
    """Whether a thread can miss the barrier, and still do some of the work that comes after it."""
    shared = following(function, barrier) & reachable_from(function, 0, avoiding=[barrier])
    return any(step.opcode in _EFFECTS and barrier not in following(function, step) for step in shared)
