"""The device that kitlib stands in for."""

import threading
from dataclasses import dataclass, field
from functools import cache

from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.handles import Resources
from kitlib.running.cuda.memory.buffers import Memory
from kitlib.running.cuda.memory.host_writes import HostWrites
from kitlib.running.cuda.streams.clock import VirtualClock


@dataclass(eq=False)
class Device:
    """What lasts from one run to the next, on either backend."""

    memory: Memory = field(default_factory=Memory)
    resources: Resources = field(default_factory=Resources)
    clock: VirtualClock = field(default_factory=VirtualClock)
    lock: threading.RLock = field(default_factory=threading.RLock)
    """Held for each call, so that host threads take turns."""

    def __post_init__(self) -> None:
        self.host_writes = HostWrites(self.memory)


def check_device(number: int) -> None:
    if number != 0:
        raise CallError(Error.cudaErrorInvalidDevice, f"there is no device {number}; kitlib stands in for one GPU")


_CREATION = threading.Lock()


def default_device() -> Device:
    """The one that notebooks use, so that an array or a module made in one cell is there in the next."""
    with _CREATION:
        return _first_device()


@cache
def _first_device() -> Device:
    return Device()
