"""What an access is to the race detector: data, a flag, a peek, a lock or a counter. See docs/reference/races.md."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from kitlib.running.engine.codegen.stack_frame import StackFrame
from kitlib.running.engine.state.sites import NARROW_SCOPES, AccessKind, Trait
from kitlib.running.ptx.analysis import control_flow
from kitlib.running.ptx.analysis.def_use import DefUse
from kitlib.running.ptx.analysis.value_flow import Uses, ValueFlow
from kitlib.running.ptx.syntax import Function, Instruction

_LOOKAHEAD = 64  # instructions from a peek to its atomic
_ATOMICS = ("atom", "red")
_REPEAT_THE_TEST = {"cas", "min", "max", "and", "or"}
"""The atomics that do no harm where a stale peek has let them through."""
_BARRIERS = ("bar", "barrier")
_FENCES = ("fence", "membar")


class Role(NamedTuple):
    kind: AccessKind
    traits: int = 0


def ordering_traits(instruction: Instruction) -> int:
    """What its modifiers say. A fence that names neither side has both."""
    words = set(instruction.modifiers)
    if "proxy" in words:  # which orders nothing between threads
        return 0
    has_both = "acq_rel" in words or (instruction.opcode in _FENCES and not words & {"acquire", "release"})
    traits = Trait.BLOCK_SCOPE if "cta" in words else Trait.CLUSTER_SCOPE if "cluster" in words else 0
    if has_both or "acquire" in words:
        traits |= Trait.ACQUIRES
    if has_both or "release" in words:
        traits |= Trait.RELEASES
    return traits


def _is_whole_barrier(instruction: Instruction) -> bool:
    """One that waits for the whole block: it has no count of threads."""
    words = instruction.modifiers
    if instruction.opcode not in _BARRIERS or "warp" in words or "arrive" in words:
        return False
    return len(instruction.operands) == (3 if "red" in words else 1)


def _releases(instruction: Instruction) -> bool:
    """Whether it can order the thread's past before some threads of its block, and not before others."""
    if instruction.opcode in _BARRIERS:
        return not _is_whole_barrier(instruction)
    is_mbarrier = "mbarrier" in (instruction.opcode, *instruction.modifiers)
    return is_mbarrier or bool(ordering_traits(instruction) & Trait.RELEASES)


def _counts_as_compared(uses: Uses) -> bool:
    """To check an index against its bound is not to learn from it what other threads have done."""
    return uses.is_tested_for_equality or (uses.is_compared and not uses.is_address)


class Roles:
    def __init__(self, frames: Mapping[Function, StackFrame], def_use: DefUse) -> None:
        self._flow = ValueFlow(def_use)
        self._frames = frames
        self._function_of = def_use.function_of
        self._steps = [step for frame in frames.values() for step in frame.body]
        self._has_atomics = any(step.opcode in _ATOMICS for step in self._steps)

    def of_load(self, function: Function, position: int) -> Role:
        load = self._frames[function].body[position]
        words = set(load.modifiers)
        if words & {"relaxed", "acquire"}:
            return self._of_strong_load(load)
        if "volatile" in words:
            return self._of_strong_load(load) if self._is_flag(load) else self._of_volatile_data(function, position)
        if "nc" in words:
            return Role(AccessKind.READ_ONLY)
        return Role(AccessKind.PEEK if self._is_peek(function, position) else AccessKind.READ)

    def of_store(self, store: Instruction) -> Role:
        traits = ordering_traits(store) | Trait.BYPASSES_CACHE
        if {"relaxed", "release"} & set(store.modifiers):
            return Role(AccessKind.BLOCK_ATOMIC if traits & NARROW_SCOPES else AccessKind.ATOMIC, traits)
        return Role(AccessKind.VOLATILE_WRITE, traits) if "volatile" in store.modifiers else Role(AccessKind.WRITE)

    def of_atomic(self, atomic: Instruction, is_used: bool) -> Role:
        traits = ordering_traits(atomic) | Trait.BYPASSES_CACHE | Trait.MODIFIES
        is_waiting = False
        if is_used or traits & Trait.ACQUIRES:
            traits |= Trait.IS_USED
        if is_used and _counts_as_compared(self._flow.uses(atomic)):
            traits |= Trait.IS_COMPARED
            words = set(atomic.modifiers)
            only_reads = bool(words & {"add", "or"}) and atomic.operands[2] == 0
            is_waiting = only_reads or bool(words & {"cas", "exch"}) or self._is_retried(atomic)
            if not is_waiting and words & {"add", "inc", "dec"}:
                traits |= Trait.COUNTS
        if traits & NARROW_SCOPES:
            return Role(AccessKind.BLOCK_WAITING_ATOMIC if is_waiting else AccessKind.BLOCK_ATOMIC, traits)
        return Role(AccessKind.WAITING_ATOMIC if is_waiting else AccessKind.ATOMIC, traits)

    def is_contest(self, access: Instruction, traits: int) -> bool:
        """Whether it takes a lock or draws a ticket. A loop that swaps in an update of what it read does neither."""
        if access.opcode != "atom" or not traits & Trait.IS_USED:
            return False
        if "cas" in access.modifiers and not self._flow.is_uniform(access.operands[2]):
            return False
        return bool(traits & Trait.IS_COMPARED) or self.has_release_nodes

    def narrow_fence(self, access: Instruction, is_release: bool, scopes: int) -> Instruction | None:
        """The nearest release after an access, or acquire before it, if that has one of the narrow scopes."""
        function = self._function_of[access]
        body = self._frames[function].body
        if is_release:
            near, side = control_flow.following(function, access), Trait.RELEASES
        else:
            near, side = control_flow.leading_to(function, [access]), Trait.ACQUIRES
        position = body.index(access)
        ahead = body[position:] + body[:position]
        fences = (step for step in ahead[:: 1 if is_release else -1] if step in near and ordering_traits(step) & side)
        nearest = next(fences, None)
        return nearest if nearest and ordering_traits(nearest) & scopes else None

    def is_only_moved(self, load: Instruction) -> bool:
        """Whether its value goes no further than to parameters and local variables."""
        return self._flow.uses(load).is_idle

    def _of_strong_load(self, load: Instruction) -> Role:
        traits = ordering_traits(load) | Trait.BYPASSES_CACHE | Trait.IS_USED
        if _counts_as_compared(self._flow.uses(load)) or self._is_retried(load):
            traits |= Trait.IS_COMPARED
        return Role(AccessKind.BLOCK_READ if traits & NARROW_SCOPES else AccessKind.STRONG_READ, traits)

    def _of_volatile_data(self, function: Function, position: int) -> Role:
        return Role(AccessKind.PEEK if self._is_peek(function, position) else AccessKind.READ, Trait.BYPASSES_CACHE)

    def _is_flag(self, load: Instruction) -> bool:
        """Of a volatile read. One that starts a compare-and-swap loop is checked by that, as Numba's atomics are."""
        uses = self._flow.uses(load)
        if uses.is_expected_by_swap or self._is_retried(load):
            return True
        if self._is_overwritten(load):
            return False
        if uses.is_idle:
            # Of an unrolled loop's last test, the compiler may keep only the read.
            twins = (step for step in self._steps if step.location == load.location and step.name == load.name)
            if any(self._flow.uses(twin).only_decides for twin in twins):
                return True
        return uses.only_decides

    def _is_overwritten(self, load: Instruction) -> bool:
        """Whether its thread goes on to store a value of its own in the word, as one that keeps a maximum does."""
        stores = [
            step
            for step in self._steps
            if step.opcode == "st" and self._flow.same_word(step) == self._flow.same_word(load)
        ]
        computed = {store for store in stores if not self._flow.is_uniform(store.operands[1])}
        return bool(computed) and not computed.isdisjoint(control_flow.following(self._function_of[load], load))

    def _is_retried(self, access: Instruction) -> bool:
        """A loop's first attempt often stands before it, by the author's hand or the compiler's, and counts too."""
        if access in self._retries:
            return True
        if not self._flow.uses(access).is_compared:
            return False
        return any(
            retry.name == access.name
            and (retry.location == access.location or self._flow.same_word(retry) == self._flow.same_word(access))
            and self._is_first_attempt(access, retry)
            for retry in self._retries
        )

    def _is_first_attempt(self, access: Instruction, retry: Instruction) -> bool:
        return retry in control_flow.following(self._function_of[access], access)

    @cached_property
    def _retries(self) -> set[Instruction]:
        strong_loads = (
            s for s in self._steps if s.opcode == "ld" and {"volatile", "relaxed", "acquire"} & {*s.modifiers}
        )
        atomics = (step for step in self._steps if step.opcode == "atom")
        uses = {step: self._flow.uses(step) for step in (*strong_loads, *atomics)}
        return {step for step, use in uses.items() if use.is_compared and self._flow.is_retried(step, use)}

    def _is_peek(self, function: Function, position: int) -> bool:
        """Whether a load looks at a word before an atomic on it, which is then the access that counts."""
        if not self._has_atomics:
            return False
        load, *following = self._frames[function].body[position : position + _LOOKAHEAD]
        for later in following:
            if later.opcode in _BARRIERS:
                break
            if later.opcode not in _ATOMICS:
                continue
            if "cas" in later.modifiers and self._flow.uses(load).is_expected_by_swap:
                return True
            if self._flow.same_word(later) == self._flow.same_word(load):
                return bool(_REPEAT_THE_TEST & set(later.modifiers)) or self._flow.is_acted_on(later)
        return False

    @cached_property
    def releasable(self) -> set[Instruction]:
        """The instructions from which a thread may come to a release before it comes to a barrier of its block."""
        if not any(_releases(step) for step in self._steps):
            return set()
        found = set()
        for function, frame in self._frames.items():
            leaving = ("call",) if function.is_entry else ("call", "ret")
            ends = [step for step in frame.body if _releases(step) or step.opcode in leaving]
            ends += [] if function.is_entry else frame.body[-1:]
            barriers = {step for step in frame.body if _is_whole_barrier(step) and step.guard is None}
            found |= control_flow.leading_to(function, ends, avoiding=barriers)
        return found

    @cached_property
    def has_release_nodes(self) -> bool:
        """A warp's barrier needs none."""
        return any(_releases(step) and "warp" not in step.modifiers for step in self._steps)

    @cached_property
    def releases_across_blocks(self) -> bool:
        steps = (step for step in self._steps if step.opcode != "mbarrier")
        return any(ordering_traits(step) & (Trait.RELEASES | Trait.BLOCK_SCOPE) == Trait.RELEASES for step in steps)

    @cached_property
    def has_block_scope(self) -> bool:
        scoped = (step for step in self._steps if step.opcode in ("ld", "st", *_ATOMICS, *_FENCES))
        return any(ordering_traits(step) & NARROW_SCOPES for step in scoped)
