"""The driver API's contexts: which exist, and which is current in each thread. All share the one Context's state."""

import itertools
from collections import defaultdict

from kitlib.running.cuda.errors import CallError, Error

PRIMARY = 0x100
"""The handle of the one that the runtime uses."""
_RUNTIME = "the runtime"


class DriverContexts:
    def __init__(self) -> None:
        self.is_initialized = False
        self._created: set[int] = set()
        self._retainers: list[str] = []
        """Of the primary one."""
        self._stacks: dict[int, list[int]] = defaultdict(list)
        """By thread."""
        self._handles = itertools.count(PRIMARY + 1)

    @property
    def is_primary_active(self) -> bool:
        return bool(self._retainers)

    @property
    def is_any_alive(self) -> bool:
        return bool(self._created or self._retainers)

    def check_initialized(self) -> None:
        if not self.is_initialized:
            raise CallError(Error.cudaErrorInitializationError, "cuInit has not been called")

    def current(self, thread: int) -> int:
        """0 for none."""
        stack = self._stacks[thread]
        return stack[-1] if stack else 0

    def check_current(self, thread: int) -> None:
        handle = self.current(thread)
        if not handle:
            raise CallError(Error.cudaErrorDeviceUninitialized, "no context is current in this thread")
        if not self._is_alive(handle):
            raise CallError(Error.cudaErrorContextIsDestroyed, "this thread's current context has been destroyed")

    def bind_for_runtime(self, thread: int) -> None:
        """The runtime takes the primary context in a thread that has none."""
        stack = self._stacks[thread]
        if not stack:
            stack.append(PRIMARY)
        if stack[-1] == PRIMARY and _RUNTIME not in self._retainers:
            self._retainers.append(_RUNTIME)

    def create(self, thread: int) -> int:
        self._created.add(handle := next(self._handles))
        self.push(thread, handle)
        return handle

    def destroy(self, thread: int, handle: int) -> None:
        if handle not in self._created:
            raise _no_context(handle, "was made by cuCtxCreate and still exists")
        self._created.remove(handle)
        if self.current(thread) == handle:
            self.pop(thread)

    def retain_primary(self) -> int:
        self._retainers.append("the program")
        return PRIMARY

    def release_primary(self) -> None:
        if not self._retainers:
            raise CallError(Error.cudaErrorDeviceUninitialized, "the primary context has not been retained")
        self._retainers.pop()

    def push(self, thread: int, handle: int) -> None:
        if handle != PRIMARY and handle not in self._created:
            raise _no_context(handle, "exists")
        self._stacks[thread].append(handle)

    def pop(self, thread: int) -> int:
        if not self._stacks[thread]:
            self.check_current(thread)
        return self._stacks[thread].pop()

    def set_current(self, thread: int, handle: int) -> None:
        """It takes the place of the current one; 0 leaves that place empty."""
        stack = self._stacks[thread]
        place = max(len(stack) - 1, 0)
        had_one = bool(stack)
        if handle:
            self.push(thread, handle)
        if had_one:
            del stack[place]

    def _is_alive(self, handle: int) -> bool:
        return self.is_primary_active if handle == PRIMARY else handle in self._created


def _no_context(handle: int, that: str) -> CallError:
    return CallError(Error.cudaErrorDeviceUninitialized, f"{handle:#x} is no context that {that}")
