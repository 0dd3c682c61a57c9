"""One thin adapter onto the Context for each way of writing kernels."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from kitlib.errors import KitlibError, needing_numba_cuda
from kitlib.running.cuda.current import current_context, find_context
from kitlib.running.frontends.patching import patched
from kitlib.running.imports import ImportHook

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context
    from kitlib.running.cuda.modules.module import Kernel

_Apply = Callable[[], AbstractContextManager[Any]]


class _Patches:
    """They are the whole process's, so the first user applies them and the last takes them off."""

    def __init__(self, apply: _Apply) -> None:
        self._apply = apply
        self._lock = threading.RLock()
        self._users = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._apply())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@contextmanager
def installed() -> Iterator[None]:
    """Sends what Python frameworks would ask of a GPU to the current Context.

    A framework is patched at once if it has been imported, and otherwise when it is.
    """
    waiting = {"numba.cuda": _NUMBA, "triton": _TRITON}
    # With a real GPU, PyTorch needs no stand-in.
    if current_context().log.origin == "cpu":
        waiting["torch"] = _TORCH
    own_thread = threading.current_thread()

    def patch_imported() -> None:
        for package in [package for package in waiting if sys.modules.get(package)]:
            undo.enter_context(waiting.pop(package))
            if package == "torch" and threading.current_thread() is own_thread:
                undo.enter_context(_torch_in_this_thread())

    with ExitStack() as undo:
        undo.enter_context(_THREADS)
        undo.enter_context(ImportHook(waiting, patch_imported))
        patch_imported()
        yield


def _patch_numba() -> AbstractContextManager[None]:
    if sys.modules["numba.cuda"].config.ENABLE_CUDASIM:
        raise current_context().refuse(
            "With NUMBA_ENABLE_CUDASIM=1, Numba compiles no kernels, so there is no code to check. Unset that variable."
        )
    with needing_numba_cuda("Running a Numba kernel"):
        from kitlib.running.frontends.numba import patches

    return patches.applied()


def _patch_triton() -> AbstractContextManager[None]:
    from kitlib.running.frontends.triton import triton_patches

    return triton_patches.applied()


def _patch_torch() -> AbstractContextManager[None]:
    from kitlib.running.frontends.pytorch import torch_patches

    return torch_patches.applied()


def _torch_in_this_thread() -> AbstractContextManager[None]:
    from kitlib.running.frontends.pytorch import torch_patches

    return torch_patches.standing_in()


def _patch_threads() -> AbstractContextManager[Any]:
    return patched({threading: {"excepthook": partial(_note_dead_thread, threading.excepthook)}})


def _note_dead_thread(previous_hook: Callable[[Any], object], details: Any) -> None:
    context = find_context()
    if context and details.exc_type is not SystemExit:
        context.end_early(f"A thread died of {details.exc_type.__name__}, so the rest of its work was not checked")
    previous_hook(details)


_NUMBA = _Patches(_patch_numba)
_TRITON = _Patches(_patch_triton)
_TORCH = _Patches(_patch_torch)
_THREADS = _Patches(_patch_threads)


def recompile(context: "Context", function: Any, recipe: dict[str, Any]) -> "Kernel":
    """A framework's function, compiled for the arguments of a recorded launch."""
    frontend = recipe.get("frontend")
    if frontend == "numba" and is_numba_kernel(function):
        from kitlib.running.frontends.numba import launches

        with installed():
            return launches.recompile(context, function, recipe)
    if frontend == "triton" and is_triton_kernel(function):
        from kitlib.running.frontends.triton import triton_launcher

        with installed():
            return triton_launcher.recompile(context, function, recipe)
    forms = {"numba": "a function under @cuda.jit", "triton": "a function under @triton.jit"}
    wanted = forms.get(str(frontend), "a kitlib.Kernel")
    raise KitlibError(f"The fixed kernel must be {wanted}, as the recorded one was, not a {type(function).__name__}")


def name_of(function: Any) -> str | None:
    """Of a framework's function. Triton's autotuner and heuristics have only the name of the one that they wrap."""
    while is_triton_kernel(function):
        function = function.fn
    return getattr(function, "__name__", None)


def is_triton_kernel(function: Any) -> bool:
    return "triton" in sys.modules and isinstance(function, sys.modules["triton"].KernelInterface)


def is_numba_kernel(function: Any) -> bool:
    return "numba.cuda" in sys.modules and isinstance(function, sys.modules["numba.cuda"].dispatcher.CUDADispatcher)
