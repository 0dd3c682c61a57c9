"""PyTorch's own operations: where their results lie, and what they read and write."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kitlib.case.reasons import Reason
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.memory.buffers import reserve
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.cuda.streams.work import NodeType, Work
from kitlib.running.frontends.pytorch import autocast, foreign_code, numerics, ordering, storages, streams
from kitlib.running.frontends.pytorch.calls import Call, traits_of
from kitlib.running.frontends.pytorch.storages import DEVICE, HOST, is_on_device, tensors_in
from kitlib.running.frontends.pytorch.written import check_written, mark_written, written_elements
from kitlib.units import MIB

_WANTED: ContextVar[torch.device | None] = ContextVar("wanted", default=None)
"""Where the results belong of the function that Python code has called. In a backward pass there is none."""
BACKWARD_SIDE: ContextVar[torch.device | None] = ContextVar("backward_side", default=None)
"""Where a backward pass started, and so where the zeros belong that it makes for unused outputs."""

_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_SPARSE_BYTES = 64 * MIB
"""From this size on, `torch.empty` only reserves addresses. Such a storage cannot be resized."""
_NOTE = "PyTorch's own operations ran on the CPU, so their CUDA kernels were not checked"
_KEYS = torch._C.DispatchKey


@contextmanager
def wanting(side: torch.device | None) -> Iterator[None]:
    """The results of the operations inside belong on this side or, with None, where their inputs are."""
    before = _WANTED.get()
    _WANTED.set(side)
    try:
        yield
    finally:
        _WANTED.set(before)


class Operations(TorchDispatchMode):
    """Sees every operation, also those of a backward pass. `standing_in` sets up a thread for the user's code."""

    def __init__(self, standing_in: Callable[[], AbstractContextManager[None]]) -> None:
        super().__init__()
        self._standing_in = standing_in

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would otherwise import its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        context = storages.engine_context()
        with torch._C.DisableTorchFunction():
            if not context:
                return operation(*args, **kwargs)
            traits = traits_of(operation)
            if not traits.is_builtin:
                key = foreign_code.key_for(context, operation) if is_on_device([args, kwargs]) else _KEYS.CPU
            elif foreign_code.is_overridden(operation) and (_WANTED.get() == DEVICE or is_on_device([args, kwargs])):
                key = _KEYS.CUDA
                kwargs = kwargs | {"device": DEVICE} if kwargs.get("device") else kwargs
            elif traits.is_composite:
                # Inference mode hands over whole what is otherwise split into simpler operations first.
                with self, autocast.casting(autocast.IS_CASTING.get()):
                    return operation._op_dk(_KEYS.CompositeImplicitAutograd, *args, **kwargs)
            elif traits.is_view:
                return _view(operation, args, kwargs)
            else:
                return _run(context, Call(operation, args, kwargs))
        # The user's own operator runs Python code, which may make tensors and launch kernels.
        with self._standing_in():
            return operation.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)


def _view(operation: Any, args: Any, kwargs: Any) -> Any:
    # This is all that shows of `torch.from_numpy`.
    if operation is torch.ops.aten.lift_fresh.default and _WANTED.get() != DEVICE:
        for tensor in tensors_in(args):
            storages.leave_on_host(tensor)
    return operation(*args, **kwargs)


def _run(context: Context, call: Call) -> Any:
    has_device_input = is_on_device(call.inputs)
    side = _WANTED.get() or (DEVICE if has_device_input else _side_of(call.inputs))
    if side != DEVICE and not has_device_input:
        return _run_on_host(context, call, side)
    if call.name in _EMPTY and side == DEVICE:
        return _empty(context, call.operation, call.args, call.kwargs)
    if has_device_input:
        context.note_once(Reason.RAN_ON_HOST, _NOTE)
        foreign_code.check_autograd(call.operation)
        # Where a backward pass makes its own tensors is a guess, so only the user's calls are held to this.
        if _WANTED.get():
            call.check_devices()
        elif call.name == "copy_":
            _follow_source(context, call.values["self"])
    stream = streams.current()
    if context.captures and capture.capture_of(context, stream):
        return _capture(context, call, side, stream)
    return _run_on_device(context, call, side, stream)


def _side_of(inputs: list[torch.Tensor]) -> torch.device | None:
    """Of inputs that are not on the device."""
    if not inputs:
        return BACKWARD_SIDE.get()
    return HOST if all(map(storages.is_on_host, inputs)) else None


def _follow_source(context: Context, target: torch.Tensor) -> None:
    """For a gradient or a deep copy, PyTorch makes a tensor on what it takes for the CPU, and fills it."""
    if not storages.is_on_host(target):
        storages.buffer_of(context, target, is_written=target.nbytes != target.untyped_storage().nbytes())


def _run_on_host(context: Context, call: Call, side: torch.device | None) -> Any:
    result = call.operation(*call.args, **call.kwargs)
    if context.device.memory.host_buffers:
        ordering.touch_from_host(context, call.sources, call.targets)
    if side == HOST:
        for tensor in call.made(result):
            storages.leave_on_host(tensor)
    return result


def _run_on_device(
    context: Context, call: Call, side: torch.device | None, stream: Stream, outputs: list[torch.Tensor] | None = None
) -> Any:
    """`outputs` are those that it gave when it was captured."""
    flags = _check_inputs(context, call, side)
    result = numerics.compute(context, call)
    made = call.made(result)
    if outputs is not None:
        made = [output.copy_(tensor) for output, tensor in zip(outputs, made, strict=True)]
    for tensor in made:
        _place(context, call, tensor, side, flags)
    # An unwritten element that is added to stays unwritten, for whatever reads it next.
    for tensor in () if call.accumulates else call.targets:
        if is_on_device(tensor) or not (call.source_of_copy is not None or storages.is_on_host(tensor)):
            mark_written(context, tensor, flags)
    ordering.enqueue(context, call, made, stream)
    return result


def _check_inputs(context: Context, call: Call, side: torch.device | None) -> np.ndarray | None:
    """Reports what it uses and nothing has written. Gives which elements of its result count as written, if not all."""
    if (source := call.source_of_copy) is not None:
        if is_on_device(call.targets) if call.targets else side == DEVICE:
            return written_elements(context, source)
        check_written(context, source)
        return None
    for tensor in call.used:
        check_written(context, tensor, f"PyTorch's {call.name}")
    flags = {id(tensor): written_elements(context, tensor) for tensor in call.moved}
    if all(each is None for each in flags.values()):
        return None

    def unwritten(tensor: torch.Tensor) -> torch.Tensor:
        written = flags[id(tensor)]
        return torch.zeros(tensor.shape, dtype=torch.bool) if written is None else torch.from_numpy(np.array(~written))

    return np.asarray(~call.move(lambda name, tensor: unwritten(tensor), False).numpy())


def _capture(context: Context, call: Call, side: torch.device | None, stream: Stream) -> Any:
    """It runs once to give its results their shapes, and what it wrote is then undone."""
    if ordering.waits(call, side == DEVICE):
        streams.current_stream().synchronize()
    before = [tensor.clone() for tensor in call.targets]
    result = numerics.compute(context, call)
    for tensor, old in zip(call.targets, before, strict=True):
        if tensor.shape == old.shape:
            tensor.copy_(old)
    made = call.made(result)
    for tensor in made:
        tensor.untyped_storage().fill_(0)
        _place(context, call, tensor, side, np.zeros(tensor.shape, bool))
    replay = partial(_replay, context, call.with_tensors(_frozen), side, [_frozen(tensor) for tensor in made])
    with streams.calling("cudaLaunchKernel"):
        context.submit(stream, Work(NodeType.KERNEL, replay))
    return result


def _frozen(tensor: torch.Tensor) -> torch.Tensor:
    """What a graph keeps of it: where its elements are or, of a number on the host, its value."""
    if not tensor.dim() and not storages.has_buffer(tensor):
        return tensor.clone()
    alias = torch.empty(0, dtype=tensor.dtype)
    return alias.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


def _replay(
    context: Context, call: Call, side: torch.device | None, outputs: list[torch.Tensor], stream: Stream
) -> None:
    with torch._C.DisableTorchFunction(), torch.inference_mode(), torch._C._DisableTorchDispatch():
        _run_on_device(context, call, side, stream, outputs)


def _empty(context: Context, operation: Any, args: Any, kwargs: Any) -> torch.Tensor:
    """Zeros, so that a run repeats, which count as never written."""
    outline = operation(*args, **kwargs | {"device": "meta"})
    size = outline.untyped_storage().nbytes()
    if size >= _SPARSE_BYTES:
        storage = torch.from_numpy(reserve(size)).untyped_storage()
        tensor = torch.empty(0, dtype=outline.dtype).set_(storage, 0, outline.shape, outline.stride())
    else:
        tensor = operation(*args, **kwargs)
        tensor.untyped_storage().fill_(0)
    storages.buffer_of(context, tensor, is_written=False)
    return tensor


def _place(
    context: Context, call: Call, tensor: torch.Tensor, side: torch.device | None, flags: np.ndarray | None
) -> None:
    if side == DEVICE:
        if storages.buffer_of(context, tensor, is_written=flags is None).written is not None or flags is not None:
            mark_written(context, tensor, flags)
    elif not call.values.get("non_blocking"):
        storages.leave_on_host(tensor)
    elif not storages.is_pinned(tensor):
        storages.pin(context, tensor)
