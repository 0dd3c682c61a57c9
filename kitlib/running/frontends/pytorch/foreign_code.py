"""Kernels that come by way of PyTorch. Those written in Python run; any other leaves the run "not checked"."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial, wraps
from typing import Any

import torch

from kitlib.running.cuda.context import Context
from kitlib.running.frontends.patching import patched
from kitlib.running.frontends.pytorch import storages
from kitlib.running.frontends.pytorch.calls import traits_of
from kitlib.running.imports import ImportHook

_KEYS = torch._C.DispatchKey
_COMPILED = "torch.compile's code ran as it is written, so the kernels that it would generate were not checked"
EXTENSION = (
    "{} is a C++ extension's, so its kernels were not checked. Run the job on a GPU with "
    "CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1, and give the core dump to `kitlib replay`."
)
_EAGER_BACKENDS = ("eager", "aot_eager")


def _skip(message: str) -> None:
    """The code goes on, so that its other kernels are checked."""
    if (context := storages.engine_context()) and context.log.is_news((message, context.host_stack())):
        context.refuse(message)


# Operators


@cache
def _registration(operation: Any, key: str) -> str:
    """As `torch.library` lists a kernel that is written in Python."""
    return f"{operation.name().replace('::', '/')}/{key}"


def is_overridden(operation: Any) -> bool:
    """Whether Python code, other than PyTorch's own, has taken the place of a built-in operator's CUDA kernel."""
    if _registration(operation, "CUDA") not in torch.library._impls:
        return False
    kernels = torch._C._dispatch_dump(operation.name()).splitlines()
    return not any(line.startswith("CUDA:") and "/torch/_native/" in line for line in kernels)


def check_autograd(operation: Any) -> None:
    """Of an operator that is called on the device. CPU tensors never reach the key of CUDA's autograd."""
    if _registration(operation, "AutogradCUDA") in torch.library._impls:
        _skip(f"The kernel of {operation.name()} for AutogradCUDA did not run, so it was not checked")


def overrides_composite(name: str) -> bool:
    for operation in _composites(name):
        check_autograd(operation)
    return any(map(is_overridden, _composites(name)))


def kept_whole(arguments: Any) -> AbstractContextManager[object]:
    """For a call of such an operator. Autograd would split it into others, as it does for any CPU tensor."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in storages.tensors_in(arguments)):
        _skip("The kernel that overrides this operator for CUDA was not checked, since an input requires a gradient")
        return nullcontext()
    guard: AbstractContextManager[object] = torch._C._AutoDispatchBelowAutograd()
    return guard


@cache
def _composites(name: str) -> list[Any]:
    packet: Any = getattr(torch.ops.aten, name, None) if name and not name.startswith("__") else None
    operations = [getattr(packet, overload) for overload in packet.overloads()] if hasattr(packet, "overloads") else []
    return [each for each in operations if torch._C._dispatch_has_kernel(each.name()) and traits_of(each).is_composite]


def key_for(context: Context, operation: Any) -> Any:
    """Which kernel of a custom operator to run for tensors on the device."""
    check_autograd(operation)
    if _registration(operation, "CUDA") in torch.library._impls:
        return _KEYS.CUDA
    keys = ("", "CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    is_python = any(_registration(operation, key) in torch.library._impls for key in keys)
    if operation.has_kernel_for_dispatch_key(_KEYS.CUDA) or not is_python:
        message = EXTENSION.format(f"The operator {operation.name()}")
        if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(operation.name(), "CPU"):
            raise context.refuse(message)
        _skip(message)
    return _KEYS.CPU


# Compilers and extensions


def uncompiled(model: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`torch.compile`, with or without arguments. Libraries decorate functions that a run may never call."""
    if model is None:
        return partial(uncompiled, **options)
    if options.get("disable") or options.get("backend") in _EAGER_BACKENDS:
        return model
    if isinstance(model, torch.nn.Module | type):
        _skip(_COMPILED)
        return model

    @wraps(model)
    def as_written(*args: Any, **kwargs: Any) -> Any:
        _skip(_COMPILED)
        return model(*args, **kwargs)

    return as_written


def _without_dynamo(callback: Any) -> None:
    """Dynamo asks this how to run a function that was given to `torch.compile` before the block."""
    if callback:
        _skip(_COMPILED)


def _build_for_host(build: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(build).bind(*args, **kwargs).arguments
    sources = [given["sources"]] if isinstance(given["sources"], str) else given["sources"]
    has_kernels = given.get("with_cuda") or any(str(source).endswith((".cu", ".cuh")) for source in sources)
    if has_kernels and (context := storages.engine_context()):
        raise context.refuse(EXTENSION.format(f"The module {given['name']}"))
    return build(*args, **kwargs)


@contextmanager
def watched() -> Iterator[None]:
    """These two modules are slow to import, so each is patched only once something else has imported it."""
    waiting: dict[str, Callable[[Any], Any]] = {
        "torch._dynamo": lambda dynamo: patched({dynamo.eval_frame: {"_callback_from_stance": _without_dynamo}}),
        "torch.utils.cpp_extension": lambda module: patched(
            {module: {"_jit_compile": partial(_build_for_host, module._jit_compile)}}
        ),
    }

    def patch_imported() -> None:
        for name in [name for name in waiting if sys.modules.get(name)]:
            undo.enter_context(waiting.pop(name)(sys.modules[name]))

    with ExitStack() as undo:
        undo.enter_context(ImportHook(waiting, patch_imported))
        patch_imported()
        yield
