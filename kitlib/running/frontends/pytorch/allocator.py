"""What matters of PyTorch's caching allocator: it gives a dropped tensor's memory to the next of the same stream."""

import weakref
from collections import defaultdict

import torch

from kitlib.case.schema import MEMORY_REUSE
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.current import find_context
from kitlib.running.cuda.memory.buffers import Buffer, Memory
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.footprints import Footprint
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.frontends.pytorch import streams
from kitlib.running.places import Stack

POOLS: weakref.WeakKeyDictionary[capture.Capture, list[torch.UntypedStorage]] = weakref.WeakKeyDictionary()
"""What was allocated in each capture, which lasts as long as its graph."""
_streams: dict[Buffer, Stream] = {}
"""Which each buffer goes back to, unless `record_stream` has the allocator wait for another."""
_dropped: weakref.WeakKeyDictionary[Context, dict[Stream, list[tuple[Buffer, Stack]]]] = weakref.WeakKeyDictionary()
"""Those that went back while other streams had work."""


def allocate(context: Context, storage: torch.UntypedStorage, buffer: Buffer) -> None:
    weakref.finalize(storage, _drop, context.device.memory, buffer).atexit = False
    context.admit(buffer)
    stream = streams.current()
    if context.captures and (ongoing := capture.capture_of(context, stream)):
        POOLS.setdefault(ongoing, []).append(storage)
    elif not buffer.is_on_host:
        _streams[buffer] = stream
        if context in _dropped:
            _reuse(context, stream)


def record_stream(buffer: Buffer, stream: streams.Stream) -> None:
    if _streams.get(buffer) is not stream._stream:
        _streams.pop(buffer, None)


def _drop(memory: Memory, buffer: Buffer) -> None:
    """The garbage collector may call this at any moment. Autograd records the streams of its own tensors."""
    stream = _streams.pop(buffer, None)
    context = find_context()
    if stream and context and not context.order.is_alone(stream) and not streams.BACKWARD_PASS.get():
        _dropped.setdefault(context, defaultdict(list))[stream].append((buffer, context.host.stack()))
    memory.free(buffer)


def _reuse(context: Context, stream: Stream) -> None:
    """A wait between the drop and this allocation is in time."""
    for buffer, stack in _dropped[context].pop(stream, ()):
        if context.is_using(buffer):
            with context.on_behalf_of(stack):
                context.enqueue(MEMORY_REUSE, stream, [Footprint(buffer, "write", 0, buffer.size)])
