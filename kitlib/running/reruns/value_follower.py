"""The probe that follows undefined values through registers, shared and local memory, shuffles and calls."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.running.cuda.memory.buffers import reserve
from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.ir import RecordView, Value, join, unsigned
from kitlib.running.engine.codegen.probes import Probe, ProbedAccess
from kitlib.running.engine.state.tags import MAX_TAG_PAGES, ORIGINS, TAG_PAGE_SHIFT, Tags
from kitlib.running.engine.state.threads import Wait
from kitlib.running.findings.facts import InstructionId
from kitlib.running.ptx.accesses import declared_space, memory_operands, vector_lanes
from kitlib.running.ptx.analysis.def_use import inputs_of
from kitlib.running.ptx.analysis.value_types import types_of
from kitlib.running.ptx.syntax import U32, U64, Function, Instruction, Offset, Variable, leaves
from kitlib.running.reruns.tag_flow import TAG, Bytes, fold, merged, precise_tags, set_tags, spread, tags_of

_LOADS = ("ld", "ldu")
_BY_COORDINATES = ("tex", "tld4", "suld", "sust")
_VOTES = ("vote", "match", "redux", "bar", "barrier", "brx")
_UNFOLLOWED = ("mma", "wmma", "wgmma", "ldmatrix", "stmatrix", "movmatrix")
"""What goes into one of these is taken to matter."""


class Use(NamedTuple):
    """A place where a value matters."""

    reason: Reason
    function: Function
    instruction: Instruction


class ValueFollower(Probe):
    has_shadows = True

    def __init__(self) -> None:
        self._uses: list[Use] = []
        self._tags = np.zeros((), Tags.dtype)
        self._origins: dict[InstructionId, np.ndarray] = {}
        """Of each instruction at which an undefined value could arise: the tag that it gives one in this run."""
        self._result: Bytes | Value | None = None
        """The tags of what the instruction at hand will write; or one for all its bytes."""
        self._access: tuple[ProbedAccess, Value]
        self._printed: set[Instruction] = set()
        self._leaks_shared = False

    @contextmanager
    def following(self, origins: Mapping[InstructionId, int]) -> Iterator[dict[int, Use | None]]:
        """Around a run. Each origin is a number below ORIGINS. Afterwards the dict says, of those that were followed
        to the end, where their value first mattered."""
        for identity, tag in self._origins.items():
            tag[()] = 1 << origins[identity] if identity in origins else 0
        index = reserve(32 * MAX_TAG_PAGES)
        pages = reserve(MAX_TAG_PAGES << TAG_PAGE_SHIFT)
        staged, uses = np.zeros(32, np.uint8), np.zeros(ORIGINS, np.int64)
        arrays = {"index": index, "pages": pages, "staged": staged, "uses": uses}
        self._tags[()] = Tags.filled({name: array.ctypes.data for name, array in arrays.items()})
        fates: dict[int, Use | None] = {}
        yield fates
        for origin, use in enumerate(uses.tolist()):
            if use or (self._tags["seen"] >> origin & 1 and self._tags["page_count"] <= MAX_TAG_PAGES):
                fates[origin] = self._uses[use - 1] if use else None

    # Instructions

    def enter(self, emitter: Emitter) -> None:
        self._printed = _arguments_of_printf(emitter.frame.body)
        self._leaks_shared = any(map(_reads_shared_unseen, emitter.symbols.def_use.function_of))

    def guarded(self, emitter: Emitter, holds: Value) -> None:
        self._note_use(emitter, merged(emitter, emitter.form.instruction.guard), Reason.REACHES_BRANCH)

    def before(self, emitter: Emitter) -> None:
        instruction = emitter.form.instruction
        addresses = _addresses_of(instruction)
        values = [each for each in inputs_of(instruction) if not any(each is address for address in addresses)]
        self._result = None
        if addresses:
            self._record(emitter)["loaded"] = 0
            self._note_use(emitter, merged(emitter, addresses), Reason.REACHES_ADDRESS)
        if instruction.opcode == "call":
            self._call(emitter, instruction)
        elif instruction.opcode in _VOTES:
            self._note_use(emitter, merged(emitter, values), Reason.REACHES_BRANCH)
        elif instruction.opcode in _UNFOLLOWED or instruction in self._printed:
            self._note_use(emitter, merged(emitter, values), Reason.REACHES_CALL)
        elif not emitter.semantics.yields:
            self._result = precise_tags(emitter, instruction) or merged(emitter, values)

    def after(self, emitter: Emitter) -> None:
        instruction = emitter.form.instruction
        if not (results := emitter.symbols.def_use.results[instruction]):
            return
        if self._result == []:  # it is a shuffle, whose tags are set
            return
        if isinstance(self._result, list):
            is_signed = any(each.kind == "s" for each in types_of(instruction)[:1])
            set_tags(emitter, instruction.operands[0], self._result, is_signed)
            return
        tag = self._result or emitter.code.constant(TAG, 0)
        if _addresses_of(instruction) and not emitter.semantics.yields:
            # Of an atomic, only what it has loaded.
            loaded = self._record(emitter)["loaded"].to(TAG)
            tag = loaded if instruction.opcode == "atom" else loaded | tag
        for register in results:
            emitter.write(emitter.frame.shadows[register], spread(tag, register.size))

    def _call(self, emitter: Emitter, call: Instruction) -> None:
        """Arguments in memory go along with their copy. A function with no code here is where they end."""
        self._note_use(emitter, merged(emitter, inputs_of(call)), Reason.REACHES_CALL)
        named = leaves(inputs_of(call))
        if any(isinstance(each, Function) and each.body is None for each in named):
            self._record(emitter)["loaded"] = 0
            for each in named:
                if isinstance(each, Variable) and each.space == "param" and each in emitter.frame.positions:
                    pointer = emitter.base + emitter.frame.positions[each]
                    self._runtime(emitter, "load_tags", pointer, min(each.size, 32), 0, 0)
            self._note_use(emitter, self._record(emitter)["loaded"], Reason.REACHES_CALL)

    def copied(self, emitter: Emitter, target: Value, source: Value, size: int) -> None:
        self._runtime(emitter, "copy_tags", target, source, size)

    # Shuffles. The tags travel in the upper half of the word that a lane hands over.

    def waiting(self, emitter: Emitter, operation: int) -> None:
        if operation == Wait.SHUFFLE:
            _, value, *choice = emitter.form.instruction.operands
            self._note_use(emitter, merged(emitter, choice), Reason.REACHES_ADDRESS)
            emitter.thread["value"] |= join(tags_of(emitter, value, 4)).to(U64) << 32

    def resumed(self, emitter: Emitter, state: int, operation: int) -> None:
        if operation != Wait.SHUFFLE:
            return
        thread = emitter.thread
        is_absent = (thread["members"].to(U64) >> (thread["argument"].to(U64) & 31) & 1).equals(0)
        origin = is_absent.pick(self._origin(emitter), 0)
        self._record(emitter)["seen"] |= origin
        tags = ((thread["result"].to(U64) >> 32).to(U32) | spread(origin, 4)).split(TAG, 4)
        value, *is_inside = leaves(emitter.form.instruction.operands[0])
        set_tags(emitter, value, tags)
        set_tags(emitter, is_inside[0] if is_inside else None, [tags[0].like(0)])
        self._result = []

    # Memory

    def accessing(self, emitter: Emitter, access: ProbedAccess) -> None:
        emitter.worker["unwritten_bytes"] = 0

    def accessed(self, emitter: Emitter, access: ProbedAccess, pointer: Value) -> None:
        self._access = access, pointer
        if access.kind == "write":
            return
        instruction = emitter.form.instruction
        unwritten = 0 if access.site is None else emitter.worker["unwritten_bytes"]
        self._runtime(emitter, "load_tags", pointer, access.size, unwritten, self._origin(emitter))
        if instruction.opcode in _LOADS:
            self._result = self._staged(emitter).load(unsigned(8 * access.size)).split(TAG, access.size)
        elif instruction.opcode in _UNFOLLOWED:
            self._note_use(emitter, self._record(emitter)["loaded"], Reason.REACHES_CALL)

    def stored(self, emitter: Emitter, value: Value) -> None:
        instruction = emitter.form.instruction
        access, pointer = self._access
        if instruction.opcode == "st" and memory_operands(instruction):
            size = access.size // vector_lanes(instruction)
            tags = join(tags_of(emitter, instruction.operands[1], size * len(leaves(instruction.operands[1]))))
        elif isinstance(self._result, Value):
            loaded = 0 if "exch" in instruction.modifiers else self._record(emitter)["loaded"].to(TAG)
            tags = spread(self._result | loaded, access.size)
        else:
            tags = emitter.code.constant(unsigned(8 * access.size), 0)
        self._staged(emitter).store(tags)
        if access.site is None:
            self._runtime(emitter, "store_tags", pointer, access.size)
            return
        use = self._add_use(emitter, Reason.REACHES_MEMORY)
        emitter.code.call_runtime(
            "store_or_use_tags",
            emitter.worker.address,
            self._tags.ctypes.data,
            access.address,
            pointer,
            access.size,
            use,
        )
        if self._leaks_shared and declared_space(instruction) not in ("global", "local"):
            self._note_use(emitter, fold(tags), Reason.REACHES_CALL)

    # Its state

    def _record(self, emitter: Emitter) -> RecordView:
        return RecordView(emitter.code.constant(U64, self._tags.ctypes.data), Tags)

    def _staged(self, emitter: Emitter) -> Value:
        return self._record(emitter)["staged"]

    def _runtime(self, emitter: Emitter, function: str, *arguments: Value | int) -> None:
        emitter.code.call_runtime(function, self._tags.ctypes.data, *arguments)

    def _origin(self, emitter: Emitter) -> Value:
        tag = self._origins.setdefault((emitter.function.name, emitter.form.instruction.line), np.zeros((), np.int64))
        return emitter.code.constant(U64, tag.ctypes.data).load(U64)

    def _add_use(self, emitter: Emitter, reason: Reason) -> int:
        self._uses.append(Use(reason, emitter.function, emitter.form.instruction))
        return len(self._uses)

    def _note_use(self, emitter: Emitter, tag: Value, reason: Reason) -> None:
        with emitter.code.when(~tag.equals(0), is_rare=True):
            self._runtime(emitter, "note_use", tag.to(U64), self._add_use(emitter, reason))


def _addresses_of(instruction: Instruction) -> list[Any]:
    """A texture's or a surface's is its handle with the coordinates."""
    if instruction.opcode in _BY_COORDINATES:
        return inputs_of(instruction)[:1]
    return [each for each in instruction.operands if isinstance(each, Offset)]


def _arguments_of_printf(body: list[Instruction]) -> set[Instruction]:
    """The stores that fill the list in local memory to which a call of it points: those of its line, just before."""
    stores = set()
    for position, call in enumerate(body):
        if call.opcode == "call" and any(
            isinstance(each, Function) and each.name == "vprintf" for each in call.operands
        ):
            for step in reversed(body[:position]):
                if step.opcode in ("call", "bra"):
                    break
                if step.opcode == "st" and step.location[:2] == call.location[:2]:
                    stores.add(step)
    return stores


def _reads_shared_unseen(instruction: Instruction) -> bool:
    """As a bulk copy does, and a product whose factors are there."""
    return instruction.opcode == "wgmma" or "bulk" in instruction.modifiers
