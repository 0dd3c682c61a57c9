"""What Python code says and asks about where a tensor lies: `device="cuda"`, `.to`, `.is_cuda` and the like."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import attention, functional
from torch.overrides import TorchFunctionMode
from torch.utils import _device as default_device

from kitlib.running.cuda.context import Context
from kitlib.running.frontends.pytorch import (
    array_interface,
    autocast,
    foreign_code,
    generators,
    operations,
    ordering,
    storages,
    streams,
    torch_cuda,
)
from kitlib.running.frontends.pytorch.storages import DEVICE, HOST, is_on_device, tensors_in
from kitlib.running.frontends.pytorch.written import check_written


def _getter(name: str) -> Any:
    return getattr(Tensor, name).__get__


_ANSWERS: dict[Any, Callable[..., Any]] = {
    _getter("device"): lambda context, tensor: DEVICE,
    _getter("is_cuda"): lambda context, tensor: True,
    _getter("is_cpu"): lambda context, tensor: False,
    _getter("__cuda_array_interface__"): array_interface.of_tensor,
    Tensor.get_device: lambda context, tensor: 0,
    Tensor.data_ptr: storages.address_of,
}
"""For a tensor on the device."""
_CONVERSIONS = (torch.as_tensor, torch.asarray)
_READ_BY_HOST = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__repr__)
_ATTENTION = (functional.scaled_dot_product_attention, functional.multi_head_attention_forward)
_HOST_BACKENDS = [attention.SDPBackend.FLASH_ATTENTION, attention.SDPBackend.MATH]
_NO_NUMPY = (
    "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor to host memory first."
)
_BACKWARD = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)


class Placement(TorchFunctionMode):
    """PyTorch turns it off while it handles a call, so PyTorch's own code sees only CPU tensors."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        context = storages.engine_context()
        if context and function is torch.device and args and isinstance(args[0], int):
            # A bare number means the machine's accelerator, of which PyTorch knows none.
            args = ("cuda", *args)
        if not context or function is torch.device or function in _BACKWARD:
            return function(*args, **kwargs)
        if function in _ANSWERS and is_on_device(args[0]):
            return _ANSWERS[function](context, *args, **kwargs)
        if function in _CONVERSIONS and args and array_interface.is_foreign(args[0]):
            args = (array_interface.as_tensor(context, args[0]), *args[1:])
        if stand_in := _STAND_INS.get(function):
            return stand_in(context, *args, **kwargs)
        if function is Tensor.__format__ and args[0].dim() and not args[1]:
            function = Tensor.__repr__
            args = args[:1]
        if function in _READ_BY_HOST and storages.is_pinned(args[0]):
            ordering.touch_from_host(context, args[:1], [])
        elif function in _READ_BY_HOST and is_on_device(args[0]):
            if function in (Tensor.numpy, Tensor.__array__):
                if not kwargs.get("force"):
                    raise TypeError(_NO_NUMPY)
                return _to(context, args[0], HOST).numpy(force=True)
            check_written(context, args[0])
            ordering.download(context, args[0])
            if function is Tensor.__repr__:
                with self:
                    return torch._tensor_str._str(*args, **kwargs)
        return _call(context, function, args, kwargs)


def _call(context: Context, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    named = kwargs.get("device")
    if named is None and function in default_device._device_constructors():
        named = default_device.CURRENT_DEVICE
    side = _side_named(named)
    if pins := kwargs.get("pin_memory"):
        kwargs = kwargs | {"pin_memory": False}
    is_unknown = False
    if side is None:
        side = DEVICE if is_on_device([args, kwargs]) else HOST
        is_unknown = side == HOST and storages.hides_its_side([args, kwargs])
    else:
        kwargs = kwargs | {"device": HOST}
    with operations.wanting(None if is_unknown else side):
        result = _call_on_device(function, args, kwargs) if side == DEVICE else function(*args, **kwargs)
    if pins and side == HOST:
        return storages.pin(context, result)
    if function in (torch.tensor, Tensor.new_tensor):
        # These fill their result unseen.
        return _settled(context, result, side)
    if function in _CONVERSIONS:
        return _moved(context, result, side)
    return result


def _call_on_device(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    is_overridden = foreign_code.overrides_composite(getattr(function, "__name__", ""))
    has_generator = isinstance(kwargs.get("generator"), generators.Generator)
    is_autocast = torch.is_autocast_enabled("cuda")
    if not (is_overridden or has_generator or is_autocast or function in _ATTENTION):
        return function(*args, **kwargs)
    with ExitStack() as settings:
        if is_overridden:
            settings.enter_context(foreign_code.kept_whole([args, kwargs]))
        if has_generator:
            settings.enter_context(generators.chosen(kwargs["generator"]))
            kwargs = kwargs | {"generator": None}
        if is_autocast:
            settings.enter_context(autocast.casting())
        if function in _ATTENTION:
            settings.enter_context(attention.sdpa_kernel(_HOST_BACKENDS))
        return function(*args, **kwargs)


def _settled(context: Context, tensor: Tensor, side: torch.device) -> Tensor:
    for each in tensors_in(tensor):
        if side == DEVICE:
            storages.buffer_of(context, each)
            streams.current_stream().synchronize()
        else:
            storages.leave_on_host(each)
    return tensor


def _side_named(device: Any) -> torch.device | None:
    """None for what names no device, or one of another kind, such as `meta`."""
    if isinstance(device, Tensor):
        return DEVICE if is_on_device(device) else _side_named(device.device)
    if isinstance(device, bool) or not isinstance(device, int | str | torch.device):
        return None
    named = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if named.type == "cuda":
        torch_cuda.check_device(named)
        return DEVICE
    return HOST if named.type == "cpu" else None


def _to(context: Context, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Its forms are `to(dtype)`, `to(device, dtype)` and `to(other)`, each with `non_blocking` and `copy` after it."""
    side = _side_named(args[0] if args else kwargs.get("device"))
    if side is None:
        return _call(context, Tensor.to, (tensor, *args), kwargs)
    if not args:
        kwargs["device"] = HOST
    elif not isinstance(args[0], Tensor):
        args = (HOST, *args[1:])
    return _moved(context, tensor, side, *args, **kwargs)


def _moved(context: Context, tensor: Tensor, side: torch.device, /, *args: Any, **kwargs: Any) -> Tensor:
    """The other arguments are those of `Tensor.to`. A tensor that changes sides is copied, and so is its gradient."""
    origin = DEVICE if is_on_device(tensor) else HOST
    flags = (each for each in args if isinstance(each, bool))
    non_blocking = kwargs.get("non_blocking", next(flags, False))
    with operations.wanting(side):
        result = tensor.to(*args, **kwargs)
        if side == origin:
            return result
        if result is tensor:
            result = tensor.to(non_blocking=non_blocking, copy=True)
    if result.grad_fn:
        result.grad_fn.register_hook(lambda gradients, _: tuple(_sent_back(each, origin) for each in gradients))
    return result


def _sent_back(gradient: Tensor | None, origin: torch.device) -> Tensor | None:
    return gradient.to(origin) if gradient is not None and storages.engine_context() else gradient


def _cuda(context: Context, tensor: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Tensor:
    return _to(context, tensor, DEVICE if device is None else device, non_blocking=non_blocking, **options)


def _type(context: Context, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """With no argument it gives a name, such as `torch.cuda.FloatTensor`."""
    result = _call(context, Tensor.type, (tensor, *args), kwargs)
    return result.replace("torch.", "torch.cuda.") if isinstance(result, str) and is_on_device(tensor) else result


def _deep_copy(context: Context, tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    """PyTorch copies the whole storage into a new one. With no side wanted, that copy follows its source."""
    with operations.wanting(None):
        return tensor.__deepcopy__(memo)


def _pin_memory(context: Context, tensor: Tensor, device: Any = None) -> Tensor:
    if is_on_device(tensor):
        raise RuntimeError(f"cannot pin '{_type(context, tensor)}' only dense CPU tensors can be pinned")
    return tensor if storages.is_pinned(tensor) else storages.pin(context, tensor.clone())


def _one_hot(context: Context, input: Tensor, num_classes: int = -1) -> Tensor:
    """The CPU's checks its classes with `item`, which would count as a wait."""

    def scatter(classes: Tensor) -> Tensor:
        return classes.new_zeros(*classes.shape, num_classes).scatter_(-1, classes[..., None], 1)

    is_scatter = num_classes > 0 and is_on_device(input)
    result: Tensor = _call(
        context, scatter if is_scatter else lambda x: functional.one_hot(x, num_classes), (input,), {}
    )
    return result


_STAND_INS: dict[Any, Callable[..., Any]] = {
    Tensor.to: _to,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda context, tensor, **options: _to(context, tensor, HOST, **options),
    Tensor.type: _type,
    Tensor.type_as: lambda context, tensor, other: _to(context, tensor, other),
    Tensor.__deepcopy__: _deep_copy,
    functional.one_hot: _one_hot,
    Tensor.pin_memory: _pin_memory,
    Tensor.is_pinned: lambda context, tensor, device=None: storages.is_pinned(tensor),
}
