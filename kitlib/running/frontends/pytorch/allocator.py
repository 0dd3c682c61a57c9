"""What matters of PyTorch's caching allocator: it gives a dropped tensor's memory to the next of the same stream."""

import weakref
from collections import defaultdict
from typing import NamedTuple

import torch

from kitlib.case.schema import MEMORY_REUSE
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.current import find_context
from kitlib.running.cuda.memory.buffers import Buffer, Memory
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.cuda.streams.order import Operation, Stream, VectorClock, joined
from kitlib.running.frontends.pytorch import streams
from kitlib.running.places import Stack

POOLS: weakref.WeakKeyDictionary[capture.Capture, list[torch.UntypedStorage]] = weakref.WeakKeyDictionary()
"""What was allocated in each capture, which lasts as long as its graph."""
_streams: dict[Buffer, list[Stream]] = {}
"""The one that each buffer goes back to, and then those that `record_stream` has the allocator wait for."""


class _Dropped(NamedTuple):
    buffer: Buffer
    stack: Stack
    awaited: VectorClock
    """What the allocator waits for before it gives the memory out again."""


_dropped: weakref.WeakKeyDictionary[Context, dict[Stream, list[_Dropped]]] = weakref.WeakKeyDictionary()
"""Those that went back while other streams had work."""


def allocate(context: Context, storage: torch.UntypedStorage, buffer: Buffer) -> None:
    weakref.finalize(storage, _drop, context.device.memory, buffer).atexit = False
    context.admit(buffer)
    stream = streams.current()
    if context.captures and (ongoing := capture.capture_of(context, stream)):
        POOLS.setdefault(ongoing, []).append(storage)
    elif not buffer.is_on_host:
        _streams[buffer] = [stream]
        if context in _dropped:
            _reuse(context, stream)


def record_stream(buffer: Buffer, stream: streams.Stream) -> None:
    if buffer in _streams and stream._stream not in _streams[buffer]:
        _streams[buffer].append(stream._stream)


def _drop(memory: Memory, buffer: Buffer) -> None:
    """The garbage collector may call this at any moment. Autograd records the streams of its own tensors."""
    users = _streams.pop(buffer, None)
    context = find_context()
    if users and context and not context.order.is_alone(users[0]) and not streams.BACKWARD_PASS.get():
        own, *recorded = users
        dropped = _Dropped(buffer, context.host.stack(), joined(map(context.order.ahead_of, recorded)))
        _dropped.setdefault(context, defaultdict(list))[own].append(dropped)
    memory.free(buffer)


def _reuse(context: Context, stream: Stream) -> None:
    """A wait between the drop and this allocation is in time."""
    for buffer, stack, awaited in _dropped[context].pop(stream, ()):
        if context.is_using(buffer):
            whole = Footprint(buffer, "write", 0, buffer.size)
            with context.device.lock:
                for race in context.races.add(Operation(MEMORY_REUSE, stream, stack, [whole]), awaited):
                    context.report(race)
