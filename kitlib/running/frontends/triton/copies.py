"""Leaves out the loads whose values Triton's own code drops.

A tensor that is smaller than its program's block of threads is loaded by all of them, several to an element, and
stored by the first of each. The other copies would race with that store, to no effect. A thread skips a load here
only if another thread loads the same address under the same mask, and its own value can reach no store, branch
or call. So every address is still checked, and a copy that is used still races.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from kitlib.running.frontends.triton import repairs
from kitlib.running.ptx.accesses import declared_space
from kitlib.running.ptx.analysis.thread_values import ThreadStep, ThreadValues
from kitlib.running.ptx.parser import parse
from kitlib.running.ptx.syntax import Function, Instruction, Negated

_WARP = 32


def without_dropped_loads(ptx: str, threads: int) -> str:
    """`threads` is the size of the block. The text keeps its line numbers."""
    functions = [symbol for symbol in parse([ptx]).values() if isinstance(symbol, Function)]
    # Triton's count of warps is a power of two, unless some are set apart for loading.
    bodies = [function.body for function in functions if function.body and threads.bit_count() == 1]
    return repairs.edited(ptx, [edit for body in bodies for edit in _edits(ptx, body, threads)])


def _edits(ptx: str, body: list[Instruction], threads: int) -> list[tuple[Instruction, str]]:
    steps = [ThreadStep.of(instruction) for instruction in body]
    values = ThreadValues(steps, threads)
    copied = [step for step in steps if _is_load(step) and values.bits_of(step.sources) != values.all_bits]
    if not copied:
        return []
    uses = _Uses(steps, values)
    return [(step.instruction, _guarded(ptx, step.instruction, uses.dropped_bits(step))) for step in copied]


def _is_load(step: ThreadStep) -> bool:
    return step.instruction.opcode == "ld" and declared_space(step.instruction) == "global"


def _guarded(ptx: str, load: Instruction, dropped_bits: int) -> str:
    """The load, for only the threads whose index has none of the bits."""
    if not dropped_bits:
        return ptx[load.span.start : load.span.stop]
    test = "setp.eq.u32 %is_first, %copy, 0;"
    if load.guard:
        mask = f"!{load.guard.predicate.name}" if isinstance(load.guard, Negated) else load.guard.name
        test = f"setp.eq.and.u32 %is_first, %copy, 0, {mask};"
    number = f".reg .b32 %copy; mov.u32 %copy, %tid.x; and.b32 %copy, %copy, {dropped_bits};"
    return f"{{ .reg .pred %is_first; {number} {test} @%is_first {ptx[load.span.opcode : load.span.stop]} }}"


class _Uses:
    """For each register, the threads in which its value can have an effect."""

    def __init__(self, steps: list[ThreadStep], values: ThreadValues) -> None:
        self._values = values
        self._everyone = np.ones(len(values.indices), bool)
        self._used: dict[Any, np.ndarray] = defaultdict(lambda: ~self._everyone)
        self._has_grown = True
        while self._has_grown:
            self._has_grown = False
            for step in reversed(steps):
                self._follow(step)

    def dropped_bits(self, load: ThreadStep) -> int:
        """The bits of a thread's index that choose no other element, and that no thread has which uses the value."""
        users = self._values.indices[self._users_of(load)]
        needed = int(np.bitwise_or.reduce(users, initial=0)) | self._values.bits_of(load.sources)
        return self._values.all_bits & ~needed

    def _users_of(self, step: ThreadStep) -> np.ndarray:
        return np.asarray(np.any([self._used[register] for register in step.results], axis=0))

    def _follow(self, step: ThreadStep) -> None:
        instruction = step.instruction
        if _is_load(step):
            self._use(step.sources, self._values.indices & self.dropped_bits(step) == 0)
        elif instruction.opcode in ("st", "red", "atom") and instruction.guard:
            self._use(step.sources, self._values.may_be(instruction.guard, True))
        elif not step.results or step.is_across_threads:
            self._use(step.sources, self._everyone)
        elif instruction.opcode == "shfl":
            self._use(step.sources, self._shuffled_to(instruction, self._users_of(step)))
        elif instruction.opcode == "selp" and not instruction.guard:
            _, if_true, if_false, choice = instruction.operands
            users = self._users_of(step)
            self._use([choice], users)
            self._use([if_true], users & self._values.may_be(choice, True))
            self._use([if_false], users & self._values.may_be(choice, False))
        else:
            self._use(step.sources, self._users_of(step))

    def _use(self, registers: list[Any], threads: np.ndarray) -> None:
        for register in registers:
            if (threads & ~self._used[register]).any():
                self._used[register] = self._used[register] | threads
                self._has_grown = True

    def _shuffled_to(self, shuffle: Instruction, users: np.ndarray) -> np.ndarray:
        """The users of a shuffle's result, and the threads that they take it from."""
        lane = self._values.value_of(shuffle.operands[2])
        own = self._values.indices % _WARP
        match shuffle.modifiers[1], shuffle.operands[3]:
            case "bfly", 31 if lane is not None:
                origin = own ^ lane
            case "up", 0 if lane is not None:
                origin = np.where(own < lane, own, own - lane)
            case "idx", 31 if lane is not None:
                origin = lane
            case _:
                return np.repeat(users.reshape(-1, _WARP).any(axis=1), _WARP)
        threads = users.copy()
        threads[(self._values.indices - own + origin % _WARP)[users]] = True
        return threads
