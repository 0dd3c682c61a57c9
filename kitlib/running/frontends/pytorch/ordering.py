"""PyTorch's own operations in their streams: the bytes that they touch, and which of them the host waits for."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from kitlib.running.cuda.context import Context
from kitlib.running.cuda.memory import transfers
from kitlib.running.cuda.streams.footprints import Footprint, Scattered, strided
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.frontends.pytorch import storages, streams
from kitlib.running.frontends.pytorch.calls import Call
from kitlib.running.frontends.pytorch.storages import is_on_device


def enqueue(context: Context, call: Call, made: list[torch.Tensor], stream: Stream) -> None:
    targets = call.targets + made
    source = call.source_of_copy
    if source is not None and targets and not (is_on_device(source) and is_on_device(targets)):
        ends = (next(iter(_footprints(context, *end)), None) for end in [(targets, "write"), ([source], "read")])
        if source.numel():
            transfers.enqueue_copy(context, next(ends), next(ends), stream, waits=False)
        if waits(call, is_on_device(targets)):
            context.finish(stream)
        return
    # To find the chosen elements takes time, which is spent only where there is another stream.
    indexed = call.indexed if streams.SIDE_STREAMS else None
    footprints = []
    for access, tensors in (("write", targets), ("read", call.sources)):
        for tensor in filter(is_on_device, tensors):
            whole = _footprints(context, [tensor], access)
            footprints += (
                [_part(each, tensor, call.chosen_elements()) for each in whole] if tensor is indexed else whole
            )
    context.enqueue(f"PyTorch's {call.name}", stream, footprints, waits(call, True))


def waits(call: Call, is_to_device: bool) -> bool:
    """Whether the host waits for the stream. `is_to_device` says where a new result lies."""
    if (source := call.source_of_copy) is not None:
        is_to_device = is_on_device(call.targets) if call.targets else is_to_device
        # A number in Python code becomes a tensor that is on neither side.
        is_number = not source.dim() and not is_on_device(source) and not storages.is_on_host(source)
        return is_on_device(source) != is_to_device and not (is_number or call.values.get("non_blocking"))
    if isinstance(indices := call.values.get("indices"), list):
        chosen = list(storages.tensors_in(indices))
        has_mask = any(index.dtype in (torch.bool, torch.uint8) for index in chosen)
        is_fill = len(chosen) == 1 and "values" in call.values and call.values["values"].numel() == 1
        return (has_mask and not is_fill) or not all(is_on_device(index) for index in chosen if index.dim())
    return call.traits.tells_host and call.values.get("output_size") is None


def download(context: Context, tensor: torch.Tensor) -> None:
    """For what copies a tensor to the host with no operation to show for it, as `tolist` does."""
    if not context.captures:
        context.enqueue("the copy", streams.current(), _footprints(context, [tensor], "read"))
    streams.current_stream().synchronize()


def touch_from_host(context: Context, read: Iterable[torch.Tensor], written: Iterable[torch.Tensor]) -> None:
    """Those that are pinned may be in use by a copy or a kernel."""
    for footprint in _footprints(context, written, "write") + _footprints(context, read, "read"):
        if context.is_using(footprint.buffer):
            context.touch_from_host(footprint)


def _footprints(context: Context, tensors: Iterable[torch.Tensor], access: str) -> list[Footprint]:
    """Of those that have elements, and are not in pageable memory."""
    return [_footprint(context, each, access) for each in tensors if each.numel() and storages.has_buffer(each)]


def _footprint(context: Context, tensor: torch.Tensor, access: str) -> Footprint:
    buffer = storages.buffer_of(context, tensor)
    start = storages.start_of(tensor)
    if tensor.is_contiguous():
        return Footprint(buffer, access, start, start + tensor.nbytes)
    return strided(buffer, access, start, tensor.shape, storages.byte_strides(tensor), tensor.element_size())


def _part(whole: Footprint, tensor: torch.Tensor, chosen: torch.Tensor) -> Footprint:
    touched = np.zeros(whole.stop - whole.start, bool)
    elements = as_strided(touched, (*tensor.shape, tensor.element_size()), (*storages.byte_strides(tensor), 1))
    elements[chosen.numpy()] = True
    return Scattered(whole.buffer, whole.access, whole.start, whole.stop, touched)
