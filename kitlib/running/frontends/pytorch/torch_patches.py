"""Everything of PyTorch's that kitlib replaces, for the whole process and for one thread."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import checkpoint

from kitlib.running.cuda.host import Host
from kitlib.running.frontends.patching import patched
from kitlib.running.frontends.pytorch import (
    allocator,
    array_interface,
    backward,
    extensions,
    foreign_code,
    generators,
    graphs,
    operations,
    storages,
    streams,
    torch_cuda,
)
from kitlib.running.frontends.pytorch.placement import Placement

_run_backward = torch.autograd._engine_run_backward
_start_thread = threading.Thread.start
_profile = torch.autograd.profiler.profile.__init__


@contextmanager
def applied() -> Iterator[None]:
    replacements: dict[Any, dict[str, Any]] = {
        torch: {"compile": foreign_code.uncompiled, **_BY_DEVICE},
        torch.Tensor: {"record_stream": _record_stream},
        torch.backends.cudnn: {"is_acceptable": lambda tensor: False},
        torch._C: {
            "_from_dlpack": array_interface.from_dlpack,
            "_cuda_getCurrentRawStream": lambda device: streams.current_stream().cuda_stream,
        },
        torch.version: {"cuda": torch.version.cuda or "{}.{}".format(*divmod(Host.cuda_version // 10, 100))},
        torch.backends.cuda: dict.fromkeys(["is_built", "is_flash_attention_available"], lambda: True),
        torch.cuda.random: {name: torch_cuda.STAND_INS[name] for name in ("current_device", "device_count")},
        torch.cuda.graphs: graphs.STAND_INS,
        torch.cuda: torch_cuda.STAND_INS,
        torch.cuda.memory: torch_cuda.MEMORY | {"_record_memory_history": torch_cuda.nothing},
        torch.cuda.nvtx: dict.fromkeys(
            ["range_push", "range_pop", "range_start", "range_end", "mark"], torch_cuda.nothing
        ),
        torch.cuda.profiler: dict.fromkeys(["start", "stop"], torch_cuda.nothing),
        torch.accelerator: torch_cuda.ACCELERATOR,
        torch.autograd: {"_engine_run_backward": _run_backward_standing_in},
        torch.autograd.profiler.profile: {"__init__": _profile_on_host},
        torch.nn.parallel.scatter_gather: {"Scatter": SimpleNamespace(apply=_scatter_to_one_gpu)},
        torch.serialization: {"_package_registry": [_LOADER, *torch.serialization._package_registry]},
        threading.Thread: {"start": _start_standing_in},
    }
    checks = checkpoint._allowed_determinism_checks_to_fns | {"default": _shape_and_type}
    replacements[checkpoint] = {"_allowed_determinism_checks_to_fns": checks}
    with patched(replacements, may_add=True), foreign_code.watched(), extensions.guarded():
        generators.DEFAULT.forget_seed()
        yield


@contextmanager
def standing_in() -> Iterator[None]:
    """For the calling thread, since PyTorch keeps its modes by thread. A mode that is on already is left so."""
    function_modes = torch.overrides._get_current_function_mode_stack()
    dispatch_modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    with ExitStack() as modes:
        modes.enter_context(operations.wanting(None))
        modes.callback(streams.set_stream, streams.current_stream())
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
        with backward.in_forward_streams(outputs), standing_in():
            return _run_backward(outputs, *args, **kwargs)
    finally:
        operations.BACKWARD_SIDE.reset(before)


def _start_standing_in(thread: threading.Thread) -> None:
    thread.run = standing_in()(thread.run)  # type: ignore[method-assign]
    _start_thread(thread)


def _record_stream(tensor: torch.Tensor, stream: streams.Stream) -> None:
    """PyTorch's own takes only its own streams."""
    with torch._C.DisableTorchFunction():
        if (context := storages.engine_context()) and storages.is_on_device(tensor):
            allocator.record_stream(storages.buffer_of(context, tensor), stream)


def _load_on_device(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    """For `torch.load`, of what was saved on a GPU or is mapped to one."""
    context = storages.engine_context()
    if not context or not location.startswith("cuda"):
        return None
    with torch._C.DisableTorchFunction():
        storages.buffer_of(context, torch.empty(0, dtype=torch.uint8).set_(storage))
    return storage


_LOADER = (0, lambda storage: None, _load_on_device)
"""Its priority, the name of a storage's location, which is left to others, and how to restore one."""


def _profile_on_host(profile: Any, *args: Any, **options: Any) -> None:
    """The profiler would ask the driver for events. It times the CPU instead, where everything runs."""
    options.pop("use_cuda", None)
    _profile(profile, *args, **options | {"use_device": None, "use_cpu": True})


def _scatter_to_one_gpu(devices: list[Any], chunk_sizes: Any, dim: int, tensor: torch.Tensor) -> tuple[torch.Tensor]:
    """For `DataParallel`."""
    for device in devices:
        torch_cuda.check_device(device)
    return (tensor.cuda(),)


def _shape_and_type(tensor: torch.Tensor) -> dict[str, Any]:
    """What a checkpoint compares between its two passes. It would see a tensor's true device in only one of them."""
    return {"shape": tensor.shape, "dtype": tensor.dtype}


def _by_device(real: type, stand_in: type, default: str) -> type:
    """In place of a class that takes any device. It is a class too, for `isinstance` and annotations."""

    class Either(type):
        def __call__(cls, device: Any = None, *args: Any, **kwargs: Any) -> Any:
            device = default if device is None else device
            if isinstance(device, int) or torch.device(device).type == "cuda":
                return stand_in(*args, **kwargs)
            return real(device, *args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, (real, stand_in))

        def __subclasscheck__(cls, subclass: type) -> bool:
            return issubclass(subclass, (real, stand_in))

    return Either(real.__name__, (), {})


_BY_DEVICE = {
    "Generator": _by_device(torch.Generator, generators.Generator, "cpu"),
    "Stream": _by_device(torch.Stream, streams.Stream, "cuda"),
    "Event": _by_device(torch.Event, streams.Event, "cuda"),
}
