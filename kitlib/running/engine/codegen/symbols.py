"""What the functions of one kernel share: their frames, their sites, and their variables' addresses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from kitlib.errors import NotCheckedError
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.modules.variables import SPACES
from kitlib.running.cuda.regions import SHARED_SLOTS, SHORT_SHIFT, Space
from kitlib.running.engine.codegen.probes import Probe
from kitlib.running.engine.codegen.roles import Roles
from kitlib.running.engine.codegen.semantics import Semantics
from kitlib.running.engine.codegen.stack_frame import StackFrame
from kitlib.running.ptx.analysis.def_use import DefUse
from kitlib.running.ptx.analysis.host_roles import host_roles
from kitlib.running.ptx.index_checks import IndexChecks
from kitlib.running.ptx.syntax import (
    Function,
    Instruction,
    Location,
    Variable,
    pack,
    round_up,
)
from kitlib.units import KIB, MIB, format_bytes

MAX_INSTRUCTIONS = 200_000
MAX_STACK_BYTES = MIB
RECURSION_BYTES = 256 * KIB
RESERVED_SHARED_BYTES = KIB
_SHARED_ALIGNMENT = 128
"""What a tensor copy needs. Where a GPU puts an array that asks for less is its assembler's choice."""


@dataclass
class Site:
    """An instruction that calls the runtime. `location` is the user's own line, if the instruction has one."""

    instruction: Instruction
    function: Function
    location: Location
    is_users: bool
    access: str | None = None
    size: int = 0
    kind: int = 0
    needed: int = 0
    flags: int = 0
    operation: int = 0
    actor: int = 0


class SharedArray(NamedTuple):
    """`address` is where a GPU would put it in the block's shared memory; `size` is None if the launch sets it."""

    name: str
    address: int
    size: int | None
    position: int
    """Where the engine puts it, which is also the low bits of its address."""


class Symbols:
    def __init__(self, kernel: Kernel, instructions: Mapping[str, Semantics], probes: Sequence[Probe] = ()) -> None:
        self.entry = entry = kernel.entry
        self.module = kernel.module
        self.memory = kernel.module.device.memory
        self.sites: list[Site] = []
        self.hooks: set[str] = set()
        """The functions of the LaunchConstants that its instructions need."""
        self.reads_clock = False
        self.buffers: dict[Any, Buffer] = {}
        self.functions, self.variables, self.indirect = kernel.reach
        self.probes = probes
        self.def_use = DefUse(self.functions)
        has_shadows = any(probe.has_shadows for probe in probes)
        self.frames = {
            function: StackFrame(function, instructions, self.def_use, has_shadows)
            for function in self.functions
            if function.body is not None
        }
        self.index_checks = IndexChecks(kernel.reach.instructions())
        self.numbers = {function: number for number, function in enumerate(self.functions)}
        if sum(len(frame.body) for frame in self.frames.values()) > MAX_INSTRUCTIONS:
            raise NotCheckedError(f"{entry.name} is over the CPU engine's limit of {MAX_INSTRUCTIONS:,} instructions")
        self.has_own_lines = any(self.module.source.own_location(step) for step in entry.body or [])
        self.has_discards = any(step.opcode == "discard" for step in kernel.reach.instructions())
        self.line_of = cache(self.module.source.line_of)
        self.roles = Roles(self.frames, self.def_use)
        self.host_roles = host_roles(self.functions)
        self.stack_bytes = self._stack_bytes()
        self.recursive = kernel.reach.recursive_functions()
        self.parameter_positions, parameter_bytes = pack(entry.parameters)
        self.parameters = self.memory.allocate(parameter_bytes, name="parameters", space=Space.CONSTANT)
        self.buffers[entry] = self.parameters
        self.reserved_slot = 0
        """Of the shared memory that a GPU keeps for cooperative groups, if the kernel asks for it."""
        self._lay_out_shared(kernel.reach.specials())

    def _stack_bytes(self) -> int:
        needed = sum(frame.size for frame in self.frames.values())
        if needed > MAX_STACK_BYTES:
            raise NotCheckedError(
                f"{self.entry.name} needs more than {format_bytes(MAX_STACK_BYTES)} of stack a thread"
            )
        return min(needed + RECURSION_BYTES * (len(self.frames) > 1), MAX_STACK_BYTES)

    def _lay_out_shared(self, specials: set[str]) -> None:
        """Every array has a slot of its own, but those that the launch sizes are one and the same."""
        shared = [variable for variable in self.variables if variable.space == "shared"]
        dynamic = [variable for variable in shared if not variable.size]
        addresses, self.static_shared_bytes = pack([variable for variable in shared if variable.size])
        self.shared: list[SharedArray] = []
        self.shared_slots = {
            variable: self._add_shared(variable.name, address, variable.size, variable.align)
            for variable, address in addresses.items()
        }
        if any(name.startswith("%reserved_smem") for name in specials):
            self.reserved_slot = self._add_shared("the reserved shared memory", 0, RESERVED_SHARED_BYTES)
        if dynamic:
            align = max(variable.align for variable in dynamic)
            slot = self._add_shared(dynamic[0].name, round_up(self.static_shared_bytes, 16), None, align)
            self.shared_slots |= dict.fromkeys(dynamic, slot)
        if len(self.shared) >= SHARED_SLOTS:
            raise NotCheckedError(f"{self.entry.name} has more than {SHARED_SLOTS - 1} shared arrays")

    def _add_shared(self, name: str, address: int, size: int | None, align: int = 1) -> int:
        """Gives its slot."""
        end = self.shared[-1].position + (self.shared[-1].size or 0) if self.shared else 0
        self.shared.append(SharedArray(name, address, size, round_up(end, max(align, _SHARED_ALIGNMENT))))
        return len(self.shared)

    def address(self, symbol: Function | Variable) -> int | None:
        """Of anything that is not in a frame. A shared array's is in its short form."""
        if isinstance(symbol, Function) or symbol.space in SPACES:
            return self.module.variables.address(symbol)
        if symbol in self.shared_slots:
            return self.short_address(self.shared_slots[symbol])
        if symbol in self.parameter_positions:
            return self.parameters.address + self.parameter_positions[symbol]
        return None

    def short_address(self, slot: int) -> int:
        return (slot << SHORT_SHIFT) + self.shared[slot - 1].position

    def local_array(self, function: Function, variable: Variable, position: int, size: int) -> int:
        """The address of these bytes of the function's frame, before the frame's own position is added."""
        key = function, position, size
        if key not in self.buffers:
            name = self.module.source.variable_name(variable.name)
            self.buffers[key] = self.memory.allocate(size, name=name, space=Space.LOCAL)
            region = self.memory.regions[self.buffers[key].slot]
            region["position"] = position
            region["in_frame"] = not function.is_entry
            region["bitmap_position"] = self.frames[function].bitmap_origin if variable.space == "local" else 0
        return self.buffers[key].address

    def own_line(self, instruction: Instruction, function: Function) -> tuple[str, int]:
        """The user's line: the instruction's, or that of a call which leads to its function."""
        pending = [(instruction, function)]
        seen = {function}
        for step, holder in pending:
            # A debug build inlines functions without saying where, so the user's last line stands in.
            body = self.frames[holder].body
            for earlier in reversed(body[: body.index(step) + 1]):
                if self.module.source.own_location(earlier):
                    return self.module.source.line_of(earlier)
            for caller, frame in self.frames.items():
                calls = [call for call in frame.body if call.opcode == "call" and holder in call.operands]
                if calls and caller not in seen:
                    seen.add(caller)
                    pending += [(call, caller) for call in calls]
        return self.module.source.line_of(instruction)

    def add_site(self, instruction: Instruction, function: Function, **details: Any) -> int:
        own = self.module.source.own_location(instruction)
        self.sites.append(Site(instruction, function, own or instruction.location, bool(own), **details))
        return len(self.sites) - 1
