"""Everything of PyTorch's that kitlib replaces, for the whole process and for one thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.utils import checkpoint

from kitlib.running.frontends.pytorch import operations, storages, torch_cuda
from kitlib.running.frontends.pytorch.placement import Placement

_run_backward = torch.autograd._engine_run_backward
_start_thread = threading.Thread.start
_enter_autocast = torch.autocast.__enter__
_exit_autocast = torch.autocast.__exit__
_profile = torch.autograd.profiler.profile.__init__
_Generator = torch.Generator


@contextmanager
def applied() -> Iterator[None]:
    replacements: dict[Any, dict[str, Any]] = {
        torch: {"compile": _uncompiled, "Generator": _HostGenerator},
        torch.cuda: torch_cuda.STAND_INS,
        torch.cuda.memory: torch_cuda.MEMORY,
        torch.cuda.nvtx: dict.fromkeys(["range_push", "range_pop", "mark"], torch_cuda.nothing),
        torch.cuda.profiler: dict.fromkeys(["start", "stop"], torch_cuda.nothing),
        torch.accelerator: torch_cuda.ACCELERATOR,
        torch.autocast: {"__enter__": _enter_autocast_on_both, "__exit__": _exit_autocast_on_both},
        torch.autograd: {"_engine_run_backward": _run_backward_standing_in},
        torch.autograd.profiler.profile: {"__init__": _profile_on_host},
        torch.nn.parallel.scatter_gather: {"Scatter": SimpleNamespace(apply=_scatter_to_one_gpu)},
        torch.serialization: {"_package_registry": [_LOADER, *torch.serialization._package_registry]},
        threading.Thread: {"start": _start_standing_in},
    }
    with ExitStack() as patches:
        for owner, attributes in replacements.items():
            patches.enter_context(mock.patch.multiple(owner, **attributes))
        patches.enter_context(mock.patch.dict(checkpoint._allowed_determinism_checks_to_fns, default=_shape_and_type))
        yield


@contextmanager
def standing_in() -> Iterator[None]:
    """For the calling thread, since PyTorch keeps its modes by thread. A mode that is on already is left so."""
    function_modes = torch.overrides._get_current_function_mode_stack()
    dispatch_modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    with ExitStack() as modes:
        modes.enter_context(operations.wanting(None))
        modes.callback(torch_cuda.set_stream, torch_cuda.current_stream())
        if not any(isinstance(mode, Placement) for mode in function_modes):
            modes.enter_context(Placement())
        if not any(isinstance(mode, operations.Operations) for mode in dispatch_modes):
            modes.enter_context(operations.Operations(standing_in))
        yield


def _run_backward_standing_in(outputs: Any, *args: Any, **kwargs: Any) -> Any:
    """A backward pass calls the user's functions and hooks from inside a call that `Placement` is handling."""
    with torch._C.DisableTorchFunction():
        before = operations.BACKWARD_SIDE.set(storages.DEVICE if storages.is_on_device(outputs) else None)
    try:
        with standing_in():
            return _run_backward(outputs, *args, **kwargs)
    finally:
        operations.BACKWARD_SIDE.reset(before)


def _start_standing_in(thread: threading.Thread) -> None:
    thread.run = standing_in()(thread.run)  # type: ignore[method-assign]
    _start_thread(thread)


def _load_on_device(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    """For `torch.load`, of what was saved on a GPU or is mapped to one."""
    driver = storages.engine_context()
    if not driver or not location.startswith("cuda"):
        return None
    with torch._C.DisableTorchFunction():
        storages.buffer_of(driver, torch.empty(0, dtype=torch.uint8).set_(storage))
    return storage


_LOADER = (0, lambda storage: None, _load_on_device)
"""Its priority, the name of a storage's location, which is left to others, and how to restore one."""


def _uncompiled(model: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`torch.compile`, with or without arguments. The code runs as it is written."""
    return _uncompiled if model is None else model


def _profile_on_host(profile: Any, *args: Any, **options: Any) -> None:
    """The profiler would ask the driver for events. It times the CPU instead, where everything runs."""
    options.pop("use_cuda", None)
    _profile(profile, *args, **options | {"use_device": None, "use_cpu": True})


def _scatter_to_one_gpu(devices: list[Any], chunk_sizes: Any, dim: int, tensor: torch.Tensor) -> tuple[torch.Tensor]:
    """For `DataParallel`."""
    for device in devices:
        torch_cuda.check_device(device)
    return (tensor.cuda(),)


def _enter_autocast_on_both(autocast: Any) -> Any:
    """Code asks about CUDA's autocast, but it is the CPU's that casts these tensors."""
    if autocast.device == "cuda":
        autocast.on_host = torch.autocast("cpu", autocast.fast_dtype, autocast._enabled, autocast._cache_enabled)
        _enter_autocast(autocast.on_host)
    return _enter_autocast(autocast)


def _exit_autocast_on_both(autocast: Any, *exception: Any) -> None:
    _exit_autocast(autocast, *exception)
    if hasattr(autocast, "on_host"):
        _exit_autocast(autocast.on_host, *exception)


def _shape_and_type(tensor: torch.Tensor) -> dict[str, Any]:
    """What a checkpoint compares between its two passes. It would see a tensor's true device in only one of them."""
    return {"shape": tensor.shape, "dtype": tensor.dtype}


class _GeneratorType(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return _Generator()

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _Generator)


class _HostGenerator(metaclass=_GeneratorType):
    """Makes a generator for the CPU, whatever device is named. It is a class for `isinstance` and annotations."""
