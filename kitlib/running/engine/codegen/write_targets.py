"""What a kernel cannot write, in a launch or between two barriers. Reads of that need no shadow."""

from itertools import pairwise
from typing import Any

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer, Kind
from kitlib.running.engine.codegen.symbols import Site, Symbols
from kitlib.running.engine.state.sites import Trait
from kitlib.running.engine.state.threads import Wait
from kitlib.running.ptx.accesses import MemoryOperand, declared_space, memory_operands
from kitlib.running.ptx.analysis import control_flow
from kitlib.running.ptx.analysis.def_use import inputs_of
from kitlib.running.ptx.syntax import PRED, Instruction, Variable, leaves

_WRITES = ("write", "atomic")
_LARGEST_INDEX = 2**32  # a larger number could be the distance from one buffer to another


class WriteTargets:
    """Follows the address of each write back, through registers, to the parameters and constants that make it.

    An address that depends on anything else, such as a value from memory, may lead anywhere.
    """

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._constants: set[int] = set()
        self._words: set[int] = set()
        """The positions of the parameters' 8-byte words that go into an address."""
        self._whole_words: set[int] = set()
        """Those of them that are loaded in one piece."""
        self._are_known = self._follow([site for site in symbols.sites if site.access in _WRITES])

    def out_of_reach(self, launch: Launch) -> list[Buffer]:
        """Of the buffers that the parameters point into. Those of the host or a dump lie too close to tell."""
        if not self._are_known:
            return []
        owner = self._symbols.memory.owner
        reached = set(map(owner, self._constants))
        for position in self._words:
            word = int.from_bytes(launch.parameters[position : position + 8], "little", signed=True)
            target = owner(word)
            if not target and position in self._whole_words and abs(word) > _LARGEST_INDEX:
                return []
            reached.add(target)
        apart = (buffer for buffer in launch.buffers if not buffer.is_on_host and buffer.kind is not Kind.DUMPED)
        return [buffer for buffer in apart if buffer not in reached]

    def _follow(self, writes: list[Site]) -> bool:
        """False if one of them may lead anywhere."""
        writes = [site for site in writes if declared_space(site.instruction) not in ("shared", "local")]
        accesses = [memory_operands(site.instruction) for site in writes]
        if not all(accesses) or any(site.function is not self._symbols.entry for site in writes):
            return False
        def_use = self._symbols.def_use
        for operand in def_use.behind([first.address for first, *_ in accesses], _address_inputs):
            for writer in def_use.writers.get(operand, ()):
                loads = memory_operands(writer)
                if writer.opcode == "call" or (loads and not self._note_parameter(loads[0])):
                    return False
            if isinstance(operand, int):
                self._constants.add(operand)
            elif isinstance(operand, Variable) and operand.space == "global":
                self._constants.add(self._symbols.address(operand) or 0)
        return True

    def _note_parameter(self, load: MemoryOperand) -> bool:
        """False if what it loads is none of the kernel's parameters."""
        if load.address.base not in self._symbols.parameter_positions:
            return False
        start = self._symbols.parameter_positions[load.address.base] + load.address.offset
        words = range(start // 8 * 8, start + load.size, 8)
        self._words.update(words)
        if load.size >= 8:
            self._whole_words.update(words)
        return True


def _address_inputs(instruction: Instruction) -> list[Any]:
    """A predicate only chooses between addresses, so it is not followed."""
    inputs = [] if memory_operands(instruction) else leaves(inputs_of(instruction))
    return [leaf for leaf in inputs if not isinstance(leaf, Variable) or leaf.type != PRED]


def barriers_before_reading(symbols: Symbols) -> set[Instruction]:
    """The plain barriers from which no thread can come to a write of shared memory before it comes to another."""
    if any(site.flags & Trait.IS_ASYNCHRONOUS or site.actor for site in symbols.sites):  # which outlast a barrier
        return set()
    sites = [site for site in symbols.sites if site.function is symbols.entry]
    barriers = {site.instruction for site in sites if site.flags & Trait.IS_PLAIN_BARRIER}
    if not barriers:
        return set()
    writes = [site.instruction for site in sites if _may_lead_to_shared_write(site)]
    unguarded = {barrier for barrier in barriers if barrier.guard is None}
    writing = control_flow.leading_to(symbols.entry, writes, avoiding=unguarded)
    steps = pairwise(symbols.frames[symbols.entry].body)
    return {step for step, following in steps if step in barriers and following not in writing}


def _may_lead_to_shared_write(site: Site) -> bool:
    """A barrier for only some threads may let others go on, past a plain one."""
    if site.operation in (Wait.SYNC, Wait.ALIGNED_SYNC, Wait.ARRIVE):
        return not site.flags & Trait.IS_PLAIN_BARRIER
    if site.access in _WRITES:
        return declared_space(site.instruction) in ("shared", "generic")
    return site.instruction.opcode == "call"
