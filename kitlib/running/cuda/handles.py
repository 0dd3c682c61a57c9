"""Streams, events, graphs and the like, which a program knows by numbers."""

import itertools
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar

from kitlib.running.cuda.errors import CallError, Error

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

_FIRST_HANDLE = 0x1000


class Resource:
    """A call that is given a wrong handle fails, where a GPU would often crash the program."""

    noun: ClassVar[str]
    wrong_handle: ClassVar[Error] = Error.cudaErrorInvalidResourceHandle
    handle = 0

    @classmethod
    def find(cls, context: "Context", handle: int) -> Self:
        found = context.device.resources.get(handle)
        if not isinstance(found, cls):
            raise CallError(cls.wrong_handle, f"{handle:#x} is no {cls.noun}: it was never made, or has been destroyed")
        return found


Made = TypeVar("Made", bound=Resource)


class Resources(dict[int, Resource]):
    """By handle. None is given out twice, so that a stale one is always caught."""

    def __init__(self) -> None:
        self._handles = itertools.count(_FIRST_HANDLE, 16)

    def add(self, resource: Made) -> Made:
        resource.handle = next(self._handles)
        self[resource.handle] = resource
        return resource

    def destroy(self, resource: Resource) -> None:
        self.pop(resource.handle, None)
