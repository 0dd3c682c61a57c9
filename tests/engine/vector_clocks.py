"""A plain, slow model of docs/reference/races.md: a vector clock for each thread, and all pairs of accesses."""

from collections import defaultdict
from itertools import combinations
from typing import NamedTuple


class Who(NamedTuple):
    block: int
    warp: int
    lane: int


class Touch(NamedTuple):
    """An access to `size` bytes of one of the 8-byte places."""

    who: Who
    how: str
    place: str
    start: int
    size: int


class Fence(NamedTuple):
    who: Who
    scope: str


class Meeting(NamedTuple):
    """A barrier of the block, of some of its warps, of a warp, or of two lanes."""

    how: str
    members: tuple[Who, ...]


class Message(NamedTuple):
    """The sender sets a flag of its own, and the receiver waits for that."""

    sender: Who
    store: str
    store_scope: str
    receiver: Who
    load: str
    load_scope: str


WRITES = {"write", "volatile write", "atomic", "block atomic"}
STRONG = {"atomic", "block atomic", "relaxed read"}
NEED_NO_ACQUIRE = STRONG | {"volatile read", "volatile write"}


def joined(*clocks):
    return {who: max(clock.get(who, 0) for clock in clocks) for who in set().union(*clocks)}


def conflict(one, other):
    overlap = one.place == other.place and one.start < other.start + other.size and other.start < one.start + one.size
    same_block = one.who.block == other.who.block
    if not overlap or not {one.how, other.how} & WRITES or (one.place == "shared" and not same_block):
        return False
    return not {one.how, other.how} <= STRONG or ("block atomic" in (one.how, other.how) and not same_block)


def racing_places(program):
    """The steps are in an order in which they could run."""
    threads = defaultdict(lambda: defaultdict(dict))
    accesses = []
    for time, step in enumerate(program, 1):
        if isinstance(step, Touch):
            state = threads[step.who]
            state["now"] = state["now"] | {step.who: time}
            known = joined(state["now"], state["seen"]) if step.how in NEED_NO_ACQUIRE else state["now"]
            accesses.append((step, time, known))
        elif isinstance(step, Fence):
            state = threads[step.who]
            state["now"] = joined(state["now"], state["seen" if step.scope == "gpu" else "seen in block"])
            state["released in block"] = state["now"]
            if step.scope == "gpu":
                state["released"] = state["now"]
        elif isinstance(step, Meeting):
            for name in ("now", "seen", "seen in block", "released", "released in block"):
                shared = joined(*(threads[who][name] for who in step.members))
                for who in step.members:
                    threads[who][name] = shared
        else:
            deliver(step, threads[step.sender], threads[step.receiver])
    return {
        first.place
        for (first, time, _), (second, _, known) in combinations(accesses, 2)
        if conflict(first, second) and known.get(first.who, 0) < time
    }


def deliver(message, sender, receiver):
    same_block = message.sender.block == message.receiver.block
    if not same_block and "cta" in (message.store_scope, message.load_scope):
        return
    carried = sender["now" if message.store == "release" else "released in block" if same_block else "released"]
    receiver["seen"] = joined(receiver["seen"], carried)
    if same_block:
        receiver["seen in block"] = joined(receiver["seen in block"], carried)
    if message.load == "acquire":
        receiver["now"] = joined(receiver["now"], carried)
