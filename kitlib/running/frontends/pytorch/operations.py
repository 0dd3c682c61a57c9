"""PyTorch's own operations: where their results lie, and what they read and write."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kitlib.case.reasons import Reason
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.memory.buffers import reserve
from kitlib.running.frontends.pytorch import storages
from kitlib.running.frontends.pytorch.storages import DEVICE, HOST, is_on_device, tensors_in
from kitlib.running.frontends.pytorch.written import check_written, mark_written, written_elements
from kitlib.units import MIB

_WANTED: ContextVar[torch.device | None] = ContextVar("wanted", default=None)
"""Where the results belong of the function that Python code has called. In a backward pass there is none."""
BACKWARD_SIDE: ContextVar[torch.device | None] = ContextVar("backward_side", default=None)
"""Where a backward pass started, and so where the zeros belong that it makes for unused outputs."""

_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_COPIES = {"clone", "_to_copy"}
_REARRANGEMENTS = {"cat", "stack", "flip", "roll", "repeat"}
"""Their results hold every element of their first argument, and nothing else."""
_CHOICES = {"where", "masked_fill", "masked_fill_"}
"""These count as pointwise, but drop some of what they read."""
_INDEXED_WRITES = {"index_put_", "index_copy_", "index_fill_", "masked_fill_", "masked_scatter_", "scatter_"}
_ACCUMULATIONS = {"index_add_", "index_reduce_", "scatter_add_", "scatter_reduce_"}
_WRITTEN_VALUES = {"values", "value", "source", "src"}
_WHOLE_READS = {
    *("_local_scalar_dense", "equal", "allclose", "cumsum", "sort", "topk"),
    *("mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv"),
    *("_softmax", "_log_softmax", "native_layer_norm"),
}
"""With the pointwise operations and the reductions, these use every element of their inputs."""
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
            # Inference mode hands over whole what is otherwise split into simpler operations first.
            if operation.namespace == "aten" and _is_composite(operation):
                with self:
                    return operation._op_dk(_KEYS.CompositeImplicitAutograd, *args, **kwargs)
            if operation.namespace in ("aten", "prim"):
                return _run(context, operation, args, kwargs)
            has_cuda_code = is_on_device([args, kwargs]) and operation.has_kernel_for_dispatch_key(_KEYS.CUDA)
        # The user's own operator runs Python code, which may make tensors and launch kernels.
        with self._standing_in():
            keys = torch._C.DispatchKeySet(_KEYS.CUDA if has_cuda_code else _KEYS.CPU)
            return operation.redispatch(keys, *args, **kwargs)


@cache
def _is_composite(operation: Any) -> bool:
    has_code = partial(torch._C._dispatch_has_kernel_for_dispatch_key, operation.name())
    return bool(has_code(_KEYS.CompositeImplicitAutograd) and not has_code(_KEYS.CPU))


def _run(context: Context, operation: Any, args: Any, kwargs: Any) -> Any:
    name = operation.overloadpacket.__name__
    if operation.is_view or torch.Tag.inplace_view in operation.tags:
        return operation(*args, **kwargs)
    inputs = list(tensors_in([args, kwargs]))
    side = _WANTED.get() or _side_of(inputs)
    if name in _EMPTY and side == DEVICE:
        return _empty(context, operation, args, kwargs)
    parameters = operation._schema.arguments
    values = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    has_device_input = is_on_device(inputs)
    if has_device_input:
        context.note_once(Reason.RAN_ON_HOST, _NOTE)
        if _reads_everything(operation, name) or (name in _COPIES and side == HOST):
            for tensor in _inputs_read(parameters, values):
                check_written(context, tensor, None if name in _COPIES else f"PyTorch's {name}")
    result = operation(*args, **kwargs)
    changed = [values.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
    if name == "copy_":
        _note_copy(context, values["self"], values["src"])
    elif has_device_input:
        for tensor in tensors_in(changed):
            _note_write(context, tensor, operation, values)
    given = [tensor.untyped_storage() for tensor in inputs]
    for tensor in tensors_in(result):
        if tensor.untyped_storage() not in given:
            _place(context, tensor, side, _inherited_flags(context, operation, args) if side == DEVICE else None)
    return result


def _inherited_flags(context: Context, operation: Any, args: Any) -> np.ndarray | None:
    """Which elements of the result count as written; None if all do."""
    name = operation.overloadpacket.__name__
    if name in _COPIES:
        return written_elements(context, args[0])
    if name not in _REARRANGEMENTS:
        return None
    parts = list(tensors_in(args[0]))
    flags = [written_elements(context, part) for part in parts]
    if all(each is None for each in flags):
        return None
    # The same operation on booleans shows where they go.
    truths = [
        _true_like(part) if each is None else torch.from_numpy(each) for part, each in zip(parts, flags, strict=True)
    ]
    return np.asarray(operation(truths[0] if isinstance(args[0], torch.Tensor) else truths, *args[1:]).numpy())


def _inputs_read(parameters: list[Any], values: dict[str, Any]) -> Iterator[torch.Tensor]:
    """With `beta=0`, `addmm` and its relatives ignore the tensor that they add to."""
    ignored = {"self"} if values.get("beta") == 0 else set()
    return tensors_in([values.get(each.name) for each in parameters if not each.is_out and each.name not in ignored])


def _side_of(inputs: list[torch.Tensor]) -> torch.device | None:
    if is_on_device(inputs):
        return DEVICE
    if not inputs:
        return BACKWARD_SIDE.get()
    return HOST if all(map(storages.is_left_on_host, inputs)) else None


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


def _place(context: Context, tensor: torch.Tensor, side: torch.device | None, flags: np.ndarray | None) -> None:
    if side == DEVICE:
        storages.buffer_of(context, tensor, is_written=flags is None)
        mark_written(context, tensor, flags)
    elif side == HOST:
        storages.leave_on_host(tensor)


def _note_copy(context: Context, target: torch.Tensor, source: torch.Tensor) -> None:
    # For a gradient or a deep copy, PyTorch makes a tensor like another, on what it takes for the CPU, and fills it.
    follows_source = _WANTED.get() is None and is_on_device(source) and not storages.is_left_on_host(target)
    if follows_source:
        is_filled_whole = target.nbytes == target.untyped_storage().nbytes()
        storages.buffer_of(context, target, is_written=not is_filled_whole)
    if is_on_device(target):
        mark_written(context, target, written_elements(context, source))
    else:
        check_written(context, source)


def _note_write(context: Context, tensor: torch.Tensor, operation: Any, values: dict[str, Any]) -> None:
    if not is_on_device(tensor) and storages.is_left_on_host(tensor):
        return
    name = operation.overloadpacket.__name__
    # An unwritten element that is added to stays unwritten, for whatever reads it next.
    if _accumulates(name, values):
        return
    is_indexed = name in _INDEXED_WRITES and "reduce" not in values
    if not is_indexed or storages.buffer_of(context, tensor).written is None:
        mark_written(context, tensor)
        return
    # The same operation on booleans shows which elements it writes.
    chosen = torch.from_numpy(reserve(tensor.numel())).view(torch.bool).view(tensor.shape)
    truths = {key: _true_like(value) for key, value in values.items() if key in _WRITTEN_VALUES}
    operation(*(values | truths | {"self": chosen}).values())
    if (before := written_elements(context, tensor)) is not None:
        mark_written(context, tensor, before | chosen.numpy())


def _accumulates(name: str, values: dict[str, Any]) -> bool:
    return bool(values.get("include_self", True) if name in _ACCUMULATIONS else values.get("accumulate"))


def _true_like(value: Any) -> Any:
    return torch.ones(value.shape, dtype=torch.bool) if isinstance(value, torch.Tensor) else True


def _reads_everything(operation: Any, name: str) -> bool:
    if name in _COPIES or name in _CHOICES:
        return False
    return name in _WHOLE_READS or any(tag.name in ("pointwise", "reduction") for tag in operation.tags)
