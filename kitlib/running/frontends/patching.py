"""Replaces attributes for a while. `unittest.mock` would add a millisecond to each `kitlib.run`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_INHERITED = object()


@contextmanager
def patched(replacements: Mapping[Any, Mapping[str, Any]], *, may_add: bool = False) -> Iterator[None]:
    """By owner, the attributes and their new values. By default each must exist, so that a framework's change is
    noticed."""
    originals = []
    try:
        for owner, attributes in replacements.items():
            for name, value in attributes.items():
                if (original := vars(owner).get(name, _INHERITED)) is _INHERITED and not may_add:
                    getattr(owner, name)
                setattr(owner, name, value)
                originals.append((owner, name, original))
        yield
    finally:
        for owner, name, original in reversed(originals):
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
