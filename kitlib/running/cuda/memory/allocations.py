"""The memory that a program has allocated and has yet to free."""

from collections.abc import Iterator

from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.findings.facts import Access, Finding, Target
from kitlib.running.places import Stack, Trace
from kitlib.units import format_bytes, plural


class Allocations:
    def __init__(self) -> None:
        self.flags: dict[Buffer, int] = {}
        """Of each live one, in order."""
        self.left_to_reset: list[Buffer] = []
        self.excused: set[Buffer] = set()
        """Those whose leak would only repeat another finding, such as that of a wrong free."""
        self.has_freed = False

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self.flags

    def add(self, buffer: Buffer, flags: int = 0) -> None:
        self.flags[buffer] = flags

    def remove(self, buffer: Buffer) -> None:
        self.flags.pop(buffer, None)
        self.has_freed = True

    def leaks(self, has_succeeded: bool) -> Iterator[Finding]:
        """One for each call and size. A program that frees nothing, or has failed, leaves it to exit on purpose."""
        alike: dict[tuple[Stack, int], list[Buffer]] = {}
        for buffer in [*self.left_to_reset, *self.flags]:
            if buffer not in self.excused:
                alike.setdefault((buffer.allocated_by, buffer.size), []).append(buffer)
        severity = "warning" if self.has_freed and has_succeeded else "info"
        for (stack, size), buffers in alike.items():
            message = f"Never freed: {plural(len(buffers), 'allocation')} of {format_bytes(size)}"
            access = Access(None, size, "global", Target.of(buffers[0]), 0)
            trace = Trace.on_host(stack)
            yield Finding("leak", message, trace=trace, severity=severity, occurrences=len(buffers), access=access)
