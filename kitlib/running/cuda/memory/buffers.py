"""Device memory: sparse buffers on the host, and the table through which kernels reach them."""

import bisect
import mmap
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kitlib.errors import KitlibError, NotCheckedError
from kitlib.reference.short_names import base_name
from kitlib.running.cuda.regions import HALF_SLOT, HOST_REACH, SHARED_SLOTS, SLOT_SHIFT, SLOTS, Region, Space
from kitlib.running.places import Stack, own_place
from kitlib.running.ptx.syntax import round_up
from kitlib.units import GIB, MIB, format_bytes

if TYPE_CHECKING:
    from kitlib.running.cuda.copies import LateCopy

MAX_BUFFER_BYTES = 256 * GIB
DEFAULT_HEAP_BYTES = 8 * MIB
_MAP_NORESERVE = 0x4000  # Python names it only from 3.13 on
_QUARANTINE = 1 << 14  # freed slots wait for this many others before reuse, so that a stale pointer is caught
_FILLED_AT_ONCE = MIB
_ADDRESS = attrgetter("address")
_WORD_OF = {name: number for number, name in enumerate(Region.dtype.names or ())}
_REGION_WORDS = len(_WORD_OF)
_BLANK_REGION = np.zeros(_REGION_WORDS, np.int64).data
_HAS_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage").exists()


class OutOfMemoryError(KitlibError):
    """The host cannot stand in for this much device memory."""


def reserve(size: int, dense: bool = False) -> np.ndarray:
    """Zeroed bytes that cost nothing until touched. Huge pages speed up `dense` use, and would bloat any other."""
    if size < MIB:
        return np.zeros(size, np.uint8)
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    except (OSError, OverflowError) as error:
        raise OutOfMemoryError(f"Cannot reserve {format_bytes(size)} of address space: {error}") from error
    if _HAS_HUGE_PAGES:
        pages.madvise(mmap.MADV_HUGEPAGE if dense else mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def map_privately(file_number: int) -> tuple[mmap.mmap, np.ndarray]:
    """A whole file, which may be larger than the host's memory. Writes do not reach it."""
    pages = mmap.mmap(file_number, 0, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    return pages, np.frombuffer(pages, np.uint8)


class Kind(Enum):
    """Where a buffer came from."""

    DEVICE = auto()
    """The host allocated it on the device."""
    PINNED = auto()
    """The host's own memory, which the device can reach."""
    MANAGED = auto()
    """Either side can use it, and it may be larger than the GPU."""
    VARIABLE = auto()
    """A module's."""
    HEAP = auto()
    """A kernel's own `malloc` gave it."""
    INTERNAL = auto()
    """kitlib's or a compiler's own, so its accesses are not the user's."""
    DUMPED = auto()
    """A part of a core dump's memory, at its real address. Where the program's own buffers end is not known."""


_HOST_KINDS = (Kind.PINNED, Kind.MANAGED)
_NO_BYTES = np.zeros(0, np.uint8)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Buffer:
    """An allocation."""

    slot: int
    address: int
    size: int
    space: Space
    kind: Kind
    name: str | None
    """Its variable's, or that of the first parameter that pointed into it."""
    _bytes: np.ndarray = field(repr=False)
    written: np.ndarray | None = field(repr=False)
    """A bitmap of its bytes, or None once all of them have been written."""
    freed: bool = False
    allocated_by: Stack = ()
    freed_by: Stack = ()
    filled_bytes: int = 0
    """How far into it the host's copies and memsets have reached."""
    is_scattered: bool = False
    """Whether a kernel writes it where an atomic or its data says, so that it may be meant to stay partly empty."""
    is_of_graph: bool = False
    """Whether a graph's node allocates it. Its address is then kept for the next launch."""
    is_lent: bool = False
    """Whether other code can write its bytes at any moment, as it can those of a NumPy array or a tensor."""
    late_copy: "weakref.ref[LateCopy] | None" = field(default=None, repr=False)
    is_on_host: bool = field(init=False)
    """Whether host code can touch it."""
    heap_bytes: int = field(init=False)
    """What it takes of the device heap, which gives out multiples of 16."""
    data: np.ndarray = field(init=False, repr=False)
    """Its bytes, read-only."""

    def __post_init__(self) -> None:
        self.is_on_host = self.kind in _HOST_KINDS
        self.heap_bytes = round_up(self.size, 16) if self.kind is Kind.HEAP else 0
        self.is_lent |= self.is_on_host
        self.data = np.asarray(self._bytes.data.toreadonly())

    def pending_copy(self) -> "LateCopy | None":
        """The copy of its bytes as they are now, if one is wanted and has not been made yet."""
        return self.late_copy() if self.late_copy else None

    def writable(self) -> np.ndarray:
        """Its bytes, for a write that follows at once."""
        if copy := self.pending_copy():
            copy.make()
        return self._bytes

    def lend(self) -> np.ndarray:
        """Its bytes, for code that may write them at any time."""
        self.is_lent = True
        return self.writable()

    @property
    def description(self) -> str:
        if self.name:
            return self.name
        place = own_place(self.allocated_by)
        return f"the buffer allocated at {base_name(place.file)}:{place.line}" if place else "an unnamed buffer"

    def written_flags(self, start: int, stop: int) -> np.ndarray:
        """1 or 0 for each byte in the range."""
        if self.written is None:
            return np.ones(stop - start, np.uint8)
        bits = np.unpackbits(self.written[start // 8 : (stop + 7) // 8], bitorder="little")
        return bits[start % 8 :][: stop - start]

    def has_written(self, start: int, stop: int) -> bool:
        """Whether every byte in the range has been."""
        if self.written is None:
            return True
        bits = int.from_bytes(self.written.data[start // 8 : (stop + 7) // 8], "little")
        wanted = _bit_mask(start, stop)
        return bits & wanted == wanted

    def mark_written(self, start: int, stop: int) -> None:
        if self.written is None or start == stop:
            return
        bitmap = self.written.data
        first = start // 8
        last = (stop - 1) // 8
        bitmap[first] |= _bit_mask(start, min(stop, 8 * first + 8))
        if first < last:
            bitmap[first + 1 : last] = b"\xff" * (last - first - 1)
            bitmap[last] |= _bit_mask(8 * last, stop)

    def set_written_flags(self, start: int, flags: np.ndarray) -> None:
        if self.written is not None:
            bitmap = self.written[start // 8 : (start + len(flags) + 7) // 8]
            bits = np.unpackbits(bitmap, bitorder="little")
            bits[start % 8 :][: len(flags)] = flags
            bitmap[:] = np.packbits(bits, bitorder="little")


def _bit_mask(start: int, stop: int) -> int:
    """The bits for a range of bytes, counted from the byte of the bitmap that holds the first."""
    return (1 << stop - start) - 1 << start % 8


def _slot_of(address: Any) -> Any:
    return (address + HALF_SLOT) >> SLOT_SHIFT


class Memory:
    def __init__(self, first_slot: int = SHARED_SLOTS) -> None:
        if sys.platform != "linux":
            raise NotCheckedError("Running kernels needs Linux or WSL. Loading, diagnosis, charts and sharing do not.")
        self.regions = reserve(SLOTS * Region.dtype.itemsize).view(Region.dtype)
        self.buffers: dict[int, Buffer] = {}
        """By slot."""
        self.at_host_addresses: list[Buffer] = []
        """In order. Their addresses do not hold their slots."""
        self.live_bytes = 0
        self.heap_limit = DEFAULT_HEAP_BYTES
        """How much kernels' own `malloc` may give out."""
        self.heap_bytes = 0
        """What kernels hold from their own `malloc`, which lasts from one launch to the next."""
        self.host_buffers: set[Buffer] = set()
        """The live pinned and managed ones."""
        self.on_free: list[Callable[[Buffer], None]] = []
        self.lock = threading.RLock()
        self._region_words = self.regions.view(np.int64).data
        self._next_slot = self._first_slot = first_slot
        self._freed: deque[int] = deque()
        self._kept_for_launch: list[object] | None = None

    def allocate(
        self,
        size: int,
        kind: Kind = Kind.DEVICE,
        *,
        name: str | None = None,
        space: Space = Space.GLOBAL,
        is_written: bool = False,
        address: int = 0,
        is_dense: bool = False,
    ) -> Buffer:
        """Zeros, which count as never written unless `is_written`. A local array's bytes are on each thread's stack.

        `address` is for a recorded buffer, which gets the one that it had. `is_dense` says that most will be touched.
        """
        if size > MAX_BUFFER_BYTES:
            limit = format_bytes(MAX_BUFFER_BYTES)
            raise OutOfMemoryError(f"{format_bytes(size)} is over the limit of {limit} a buffer")
        written = reserve(size // 8 + 8) if space == Space.GLOBAL and not is_written else None
        data = reserve(0 if space == Space.LOCAL else size, is_dense)
        return self._add(Buffer(0, address, size, space, kind, name, data, written))

    def map(
        self, host: np.ndarray, kind: Kind, address: int | None = None, *, is_written: bool = True, is_lent: bool = True
    ) -> Buffer:
        """A buffer that is these very bytes of the host's. Kernels find it at `address`, if that is given."""
        written = None if is_written else reserve(host.nbytes // 8 + 8)
        return self._add(Buffer(0, address or 0, host.nbytes, Space.GLOBAL, kind, None, host, written, is_lent=is_lent))

    def reserve_for_graph(self, size: int) -> Buffer:
        """An address, held by a buffer that counts as freed."""
        buffer = self.allocate(size)
        buffer.is_of_graph = True
        self.free(buffer)
        return buffer

    def allocate_again(self, freed: Buffer) -> Buffer:
        """A new buffer at the address of a graph's."""
        with self.lock:
            del self.buffers[freed.slot]
            buffer = self.allocate(freed.size, address=freed.address)
        buffer.is_of_graph = True
        return buffer

    def _add(self, buffer: Buffer) -> Buffer:
        with self.lock:
            buffer.slot = _slot_of(buffer.address)
            if buffer.slot >= SHARED_SLOTS:
                if buffer.slot in self.buffers:
                    raise KitlibError(f"Two buffers cannot both be near {buffer.address:#x}")
            elif buffer.address:
                buffer.slot = self._take_slot()
                self._add_at_host_address(buffer)
            else:
                buffer.slot = self._take_slot()
                # The skew keeps an index that is off by a power of two from landing in the next slot's buffer.
                buffer.address = (buffer.slot << SLOT_SHIFT) + (buffer.slot * 40_503 % 65_521) * 2 * MIB
            self.buffers[buffer.slot] = buffer
            self._fill_region(buffer)
            self.live_bytes += buffer.size
            self.heap_bytes += buffer.heap_bytes
            if buffer.is_on_host:
                self.host_buffers.add(buffer)
        return buffer

    def _fill_region(self, buffer: Buffer) -> None:
        words = self._region_words
        row = buffer.slot * _REGION_WORDS
        words[row : row + _REGION_WORDS] = _BLANK_REGION
        words[row + _WORD_OF["base"]] = buffer.address
        words[row + _WORD_OF["size"]] = buffer.size
        words[row + _WORD_OF["space"]] = buffer.space
        words[row + _WORD_OF["data"]] = buffer.data.ctypes.data
        if buffer.written is not None:
            words[row + _WORD_OF["written"]] = buffer.written.ctypes.data

    def _add_at_host_address(self, buffer: Buffer) -> None:
        """It takes the place of the freed buffers that it overlaps."""
        buffers = self.at_host_addresses
        first = bisect.bisect_left(buffers, buffer.address, key=_ADDRESS)
        if first and buffers[first - 1].address + buffers[first - 1].size > buffer.address:
            first -= 1
        last = bisect.bisect_left(buffers, buffer.address + max(buffer.size, 1), key=_ADDRESS)
        buffers[first:last] = [buffer]

    def _take_slot(self) -> int:
        if len(self._freed) > _QUARANTINE:
            slot = self._freed.popleft()
            old = self.buffers[slot]
            position = bisect.bisect_left(self.at_host_addresses, old.address, key=_ADDRESS)
            if self.at_host_addresses[position : position + 1] == [old]:
                del self.at_host_addresses[position]
            return slot
        while self._next_slot in self.buffers:
            self._next_slot += 1
        if self._next_slot == SLOTS:
            raise OutOfMemoryError(f"More than {SLOTS - SHARED_SLOTS - _QUARANTINE:,} buffers are allocated")
        self._next_slot += 1
        return self._next_slot - 1

    def free(self, buffer: Buffer) -> None:
        """The garbage collector may call this at any moment, from any thread, so it takes no lock."""
        if buffer.freed:
            return
        self._region_words[buffer.slot * _REGION_WORDS + _WORD_OF["size"]] = 0
        if (kept := self._kept_for_launch) is not None:
            kept.append((buffer.data, buffer.written))
        buffer.freed = True
        buffer.data = buffer._bytes = _NO_BYTES
        buffer.written = None
        self.live_bytes -= buffer.size
        self.heap_bytes -= buffer.heap_bytes
        self.host_buffers.discard(buffer)
        if not buffer.is_of_graph:
            self._freed.append(buffer.slot)
        for listener in list(self.on_free):
            listener(buffer)

    def forget(self, buffer: Buffer) -> None:
        """As if it had never been, so that a recorded buffer can take its address."""
        self.free(buffer)
        self._freed.remove(buffer.slot)
        del self.buffers[buffer.slot]
        self._region_words[buffer.slot * _REGION_WORDS : (buffer.slot + 1) * _REGION_WORDS] = _BLANK_REGION
        self.at_host_addresses = [other for other in self.at_host_addresses if other is not buffer]
        self._next_slot = self._first_slot

    def free_all(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.free(buffer)

    @contextmanager
    def launching(self) -> Iterator[None]:
        """One launch at a time; the bytes of a buffer freed meanwhile stay mapped to its end."""
        with self.lock:
            self._kept_for_launch = []
            try:
                yield
            finally:
                self._kept_for_launch = None

    @property
    def is_launching(self) -> bool:
        return self._kept_for_launch is not None

    def owner(self, address: int) -> Buffer | None:
        """The buffer that a pointer came from, however far it has strayed; for a host address, the nearest in reach."""
        slot = _slot_of(address)
        if slot >= SHARED_SLOTS:
            return self.buffers.get(slot)
        return self._nearest_on_host(address) if self.at_host_addresses else None

    def _nearest_on_host(self, address: int) -> Buffer | None:
        buffers = self.at_host_addresses
        following = bisect.bisect(buffers, address, key=_ADDRESS)
        nearest = None
        least = HOST_REACH + 1
        for buffer in buffers[max(following - 1, 0) : following + 1]:
            distance = max(buffer.address - address, address + 1 - buffer.address - buffer.size)
            if distance < least:
                nearest = buffer
                least = distance
        return nearest

    def pointed_to(self, data: np.ndarray, reach: int = 0) -> list[Buffer]:
        """The buffers, freed ones too, that the aligned words of these bytes point into or to within `reach` of."""
        words = data[: len(data) // 8 * 8].view(np.int64)
        words = words[(words > HALF_SLOT) & (words < (SLOTS << SLOT_SHIFT) - HALF_SLOT)]
        if not len(words):
            return []
        slots = _slot_of(words)
        # Most words are data, which the table rules out at once. A freed buffer's size is no longer there.
        bases = self.regions["base"][slots]
        is_near = (slots >= SHARED_SLOTS) & (bases != 0) & (words >= bases - reach)
        in_order = np.sort(words[is_near])
        lowest = in_order[np.diff(_slot_of(in_order), prepend=0) != 0]
        near = ((self.buffers[_slot_of(word)], word) for word in lowest.tolist())
        found = [buffer for buffer, word in near if word <= buffer.address + buffer.size + reach]
        if self.at_host_addresses:
            on_host = np.sort(words[slots < SHARED_SLOTS])
            ranges = ((each, [each.address, each.address + each.size + 1]) for each in self.at_host_addresses)
            found += (buffer for buffer, ends in ranges if np.ptp(on_host.searchsorted(ends)))
        return found

    def find(self, address: int, size: int) -> tuple[Buffer, int]:
        """The live buffer that holds this whole range, and the range's offset in it."""
        buffer = self.owner(address)
        if not buffer or buffer.freed or not 0 <= address - buffer.address <= len(buffer.data) - size:
            raise KitlibError(f"{size:,} bytes at {address:#x} are not inside a live buffer of kitlib's device memory")
        return buffer, address - buffer.address

    def write(self, buffer: Buffer, start: int, data: memoryview | bytes) -> None:
        stop = start + len(data)
        buffer.writable().data[start:stop] = data  # a small copy through NumPy would cost several times as much
        self.mark_written(buffer, start, stop)

    def fill(self, buffer: Buffer, start: int, stop: int, pattern: bytes) -> None:
        """The range is a whole number of patterns."""
        target = buffer.writable().data
        for first in range(start, stop, _FILLED_AT_ONCE):
            last = min(first + _FILLED_AT_ONCE, stop)
            target[first:last] = pattern * ((last - first) // len(pattern))
        self.mark_written(buffer, start, stop)

    def copy(self, target: Buffer, start: int, source: Buffer, source_start: int, size: int) -> None:
        """What was never written stays so."""
        source_stop = source_start + size
        if source.has_written(source_start, source_stop):
            self.write(target, start, source.data.data[source_start:source_stop])
        else:
            target.writable()[start : start + size] = source.data[source_start:source_stop]
            target.is_scattered |= source.is_scattered
            self.set_written_flags(target, start, source.written_flags(source_start, source_stop))

    def copy_marks(self, target: Buffer, source: Buffer) -> None:
        """To a new buffer that takes the other's place, with another size."""
        kept = min(source.size, target.size)
        if source.written is None:
            self.mark_written(target, 0, kept)
        elif target.written is not None:
            target.written[: (kept + 7) // 8] = source.written[: (kept + 7) // 8]

    def set_written_flags(self, buffer: Buffer, start: int, flags: np.ndarray) -> None:
        """Bytes that were written may become unwritten, except where the host's own writes would not be seen."""
        if flags.all() or buffer.is_on_host:
            self.mark_written(buffer, start, start + len(flags))
        elif buffer.space == Space.GLOBAL:
            self.keep_marks(buffer)
            buffer.set_written_flags(start, flags)

    def keep_marks(self, buffer: Buffer) -> None:
        """Gives it a bitmap, so that its bytes can become unwritten again."""
        if buffer.written is None and buffer.space == Space.GLOBAL and not (buffer.is_on_host or buffer.freed):
            self._set_bitmap(buffer, np.full(buffer.size // 8 + 8, 255, np.uint8))

    def mark_unwritten(self, buffer: Buffer) -> None:
        self._set_bitmap(buffer, reserve(buffer.size // 8 + 8))

    def restore_marks(self, buffer: Buffer, bitmap: np.ndarray) -> None:
        """From an earlier copy of its bitmap."""
        self._set_bitmap(buffer, bitmap.copy())

    def _set_bitmap(self, buffer: Buffer, bitmap: np.ndarray) -> None:
        with self.lock:
            buffer.written = bitmap
            self._region_words[buffer.slot * _REGION_WORDS + _WORD_OF["written"]] = bitmap.ctypes.data

    def mark_written(self, buffer: Buffer, start: int, stop: int) -> None:
        """A buffer that is written whole needs no bitmap any more, which makes its checks faster."""
        if buffer.written is None:
            return
        if stop - start == buffer.size:
            self.mark_all_written(buffer)
        else:
            buffer.mark_written(start, stop)

    def mark_all_written(self, buffer: Buffer) -> None:
        with self.lock:
            self._region_words[buffer.slot * _REGION_WORDS + _WORD_OF["written"]] = 0
            buffer.written = None
