"""Finds the Context of the `sanitize` block that the calling code is in."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from kitlib.errors import KitlibError

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

_OWN: ContextVar[tuple["Context", ...]] = ContextVar("contexts", default=())
"""Those that this thread or task has entered, the innermost last."""
_OPEN: list["Context"] = []
_OPEN_TO_ALL: list["Context"] = []


def find_context() -> "Context | None":
    """A thread that has entered no block of its own joins the one that was entered last."""
    # A task keeps a copy of the context that it was made in, which may name a block that has ended.
    contexts = [context for context in _OWN.get() if context in _OPEN] or _OPEN_TO_ALL[-1:]
    return contexts[-1] if contexts else None


def current_context() -> "Context":
    if context := find_context():
        return context
    raise KitlibError("This needs a `with kitlib.sanitize():` block around it. For one launch, use kitlib.run.")


@contextmanager
def entered(context: "Context", *, is_block: bool = False) -> Iterator[None]:
    """Other threads can join a block, but not a single `kitlib.run`."""
    lists = [_OPEN, _OPEN_TO_ALL] if is_block else [_OPEN]
    before = _OWN.get()
    _OWN.set((*before, context))
    for contexts in lists:
        contexts.append(context)
    context.device.memory.on_free.append(context.note_free)
    try:
        yield
    finally:
        context.device.memory.on_free.remove(context.note_free)
        for contexts in lists:
            contexts.remove(context)
        _OWN.set(before)
