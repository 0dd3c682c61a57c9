"""A probe is code that the translator adds to a kernel, only when it is asked for."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from kitlib.running.engine.codegen.ir import Value
from kitlib.running.ptx.syntax import Variable

if TYPE_CHECKING:
    from kitlib.running.engine.codegen.emitter import Emitter

Route = Callable[[int, int], Iterable[tuple[int, int]]]
"""For a lane and a byte of its output, the lanes and the bytes of their input that it is made of.

An instruction's input is the bytes that it loads or, if it loads none, its source registers, end to end. Its output is
likewise the bytes that it stores, or else its result registers. A `wgmma` has a lane for each thread of the warpgroup.
Its input is its registers of A, if any, and then what it loads; the sum that it adds to is left out.
"""


class ProbedAccess(NamedTuple):
    kind: str
    """read, write or atomic."""
    address: Value
    """The generic address or, for a parameter that is named outright, the host address."""
    size: int
    site: int | None
    """None for such a parameter."""


class Probe:
    """Each method emits code at one kind of place. The instruction there is `emitter.form.instruction`.

    A probe must not spend a thread's budget or yield, so that threads run in the same order with it as without.
    If it keeps its state in memory of its own, whose address it compiles in, the launch must have one worker. A value
    that it has emitted is good only until the thread next waits, and only inside the same condition.
    """

    has_shadows = False
    """Whether each register gets a twin of its size, `emitter.frame.shadows[register]`, to read and write."""

    def enter(self, emitter: "Emitter") -> None:
        """Where a function starts or resumes. Values from here are good throughout it."""

    def guarded(self, emitter: "Emitter", holds: Value) -> None:
        """Before an instruction that has a guard, whether or not that holds."""

    def before(self, emitter: "Emitter") -> None:
        """Before an instruction that runs."""

    def after(self, emitter: "Emitter") -> None:
        """After it, unless it has branched away."""

    def written(self, emitter: "Emitter", register: Variable, value: Value) -> None:
        """After a register has got its value, which is given as unsigned bits."""

    def accessing(self, emitter: "Emitter", access: ProbedAccess) -> None:
        """Before an access is checked, so while its bytes are not yet marked as written."""

    def accessed(self, emitter: "Emitter", access: ProbedAccess, pointer: Value) -> None:
        """After the checks, and before the bytes move at the host address `pointer`. For a fault that is the sink."""

    def stored(self, emitter: "Emitter", value: Value) -> None:
        """After the last access, a write or an atomic, has left this value in memory."""

    def copied(self, emitter: "Emitter", target: Value, source: Value, size: int) -> None:
        """After a call has copied an argument or a result from one stack frame to another. These are host addresses."""

    def waiting(self, emitter: "Emitter", operation: int) -> None:
        """Before a wait, once the thread's fields hold what it hands over."""

    def resumed(self, emitter: "Emitter", state: int, operation: int) -> None:
        """After a wait, with its State and Wait. The thread's `members` and `argument` say who took part."""

    def routed(self, emitter: "Emitter", route: Route) -> None:
        """After a wait in which the warp's lanes have exchanged bytes in a fixed pattern."""

    def aborted(self, emitter: "Emitter", violation: int) -> None:
        """Before a trap or a failed assertion ends the thread."""
