"""Numba's compiles and launches."""

import ctypes
import inspect
import itertools
import math
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
from numba.cuda import dispatcher
from numba.cuda.core.errors import NumbaDebugInfoWarning, NumbaError

from kitlib.case.reasons import Reason
from kitlib.errors import KitlibError, NotCheckedError
from kitlib.running import tracebacks
from kitlib.running.cuda import arguments, limits
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.current import current_context
from kitlib.running.cuda.modules import functions
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.run_log import Launched
from kitlib.running.findings.facts import Finding, RaisedException
from kitlib.running.frontends.numba import recipes, recompiling
from kitlib.running.frontends.numba.kernels import from_numba
from kitlib.running.places import Trace

_compile_cuda = dispatcher.compile_cuda
_kernels: weakref.WeakKeyDictionary[Any, dict[int, Kernel]] = weakref.WeakKeyDictionary()
_twins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def compile_with_lines(*args: Any, **options: Any) -> Any:
    asks_for_lines = options.get("debug") or options.get("lineinfo")
    if not asks_for_lines:
        # With lines and LTO, nvJitLink would refuse a float16 kernel that is later launched outside kitlib.
        options |= {"lineinfo": True, "lto": False}
    try:
        # Generated kernels, such as a ufunc's, have no source.
        quietly = warnings.catch_warnings(action="ignore", category=NumbaDebugInfoWarning)
        with nullcontext() if asks_for_lines else quietly:
            return _compile_cuda(*args, **options)
    except NumbaError as error:
        _note_line(error)
        tracebacks.shorten(error)
        raise


def _note_line(error: NumbaError) -> None:
    """For an undefined name Numba drops the line, which is that of the statement that it was typing."""
    statements = [frame.f_locals.get("inst") for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = [statement.loc for statement in statements if statement and hasattr(statement, "loc")]
    if places and f"line {places[-1].line}" not in str(error):
        error.add_note(places[-1].strformat().strip("\n"))


def launch(compiled: Any, args: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0) -> None:
    context = current_context()
    # An overload knows neither its options nor, if it is from the disk cache, its function. Its dispatcher does.
    owner: Any = sys._getframe(1).f_locals.get("self")
    function = getattr(compiled, "py_func", None) or owner.py_func
    noted = _noted_twin(compiled, owner)
    compiled = noted or compiled
    kernel = _kernel_of(compiled, function)
    values: list[Any] = []
    names: list[str] = []
    afterwards: list[Callable[[], object]] = []
    declared = itertools.chain(_parameter_names(function), itertools.repeat("args"))
    for name, kind, value in zip(declared, compiled.argument_types, args, strict=False):
        compiled._prepare_args(kind, value, stream, afterwards, values)
        names += [name] * (len(values) - len(names))
    values = [value.value if isinstance(value, ctypes._SimpleCData) else value for value in values]
    launched = context.launch(
        kernel,
        griddim,
        blockdim,
        *arguments.pack(context.device.memory, kernel, values, names),
        shared=sharedmem,
        stream=context.stream_of(stream),
        shared_limit=limits.DEFAULT_SHARED_BYTES,
        stack_limit=context.settings.stack_bytes,
        raises=context.raises and compiled.debug,
    )
    if not noted:
        context.report(_unchecked_note(launched), launched.launch)
    if compiled.debug:
        # Numba waits for the launch, to read what it raised.
        context.finish(context.stream_of(stream))
        if context.raises and launched.result.raised:
            _raise_exception(launched, compiled)
    for finish in afterwards:
        finish()


@lru_cache(maxsize=64)
def _parameter_names(function: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def threads_for_all(for_all: Any, specialised: Any) -> int:
    """The largest block that the kernel's launch bound and its registers allow."""
    if for_all.thread_per_block:
        return int(for_all.thread_per_block)
    context = current_context()
    kernel = _kernel_of(next(iter(specialised.overloads.values())), specialised.py_func)
    return functions.largest_block(context, kernel)


def cooperative_blocks(compiled: Any, blockdim: Any, dynsmemsize: int = 0) -> int:
    context = current_context()
    kernel = _kernel_of(compiled, getattr(compiled, "py_func", cooperative_blocks))
    threads = math.prod(np.atleast_1d(blockdim).tolist())
    registers = context.backend.registers(kernel, context.gpu)
    return limits.resident_blocks(context.gpu, threads, kernel.static_shared_bytes + dynsmemsize, registers)


def _noted_twin(compiled: Any, owner: Any) -> Any | None:
    """The overload, or a twin of it, whose subscripts can be checked. `owner` is what launched it."""
    if compiled not in _twins:
        if recompiling.is_noted(compiled._codelibrary):
            return compiled
        is_known = isinstance(owner, dispatcher.CUDADispatcher)
        _twins[compiled] = recompiling.compiled_again(compiled, owner) if is_known else None
    return _twins[compiled]


def _unchecked_note(launched: Launched) -> Finding:
    message = (
        f"The indices of {launched.launch.kernel.name} were not checked against their axes: it was compiled outside "
        "kitlib, and now compiles to other code, as when a global has changed. Define it again to check them."
    )
    trace = Trace.on_host(launched.launch.stack)
    return Finding("other", message, trace=trace, severity="info", reason=Reason.INDICES_UNCHECKED)


def _kernel_of(compiled: Any, function: Any) -> Kernel:
    context = current_context()
    with context.device.lock:
        by_target = _kernels.setdefault(compiled, {})
        if context.target not in by_target:
            try:
                by_target[context.target] = from_numba(context, compiled, function)
            except NotCheckedError as error:
                raise context.refuse(str(error)) from None
        return by_target[context.target]


def _raise_exception(launched: Launched, compiled: Any) -> None:
    """As Numba would, in place of the finding."""
    finding = launched.result.raised
    assert isinstance(finding, RaisedException) and finding.thread and finding.block
    error, details, raised_at = compiled.call_helper.get_exception(finding.code)
    place = "In function {!r}, file {}, line {}, ".format(*raised_at) if raised_at else ""
    who = f"{place}tid={list(finding.thread[::-1])} ctaid={list(finding.block[::-1])}"
    raise error(": ".join([who, *map(str, (details or ())[:1])]))


def recompile(context: Context, function: Any, recipe: dict[str, Any]) -> Kernel:
    """The function under `@cuda.jit`, compiled for the arguments of a recorded launch."""
    signature = tuple(recipes.rebuild(description) for description in recipe.get("arguments", ()))
    if len(signature) != len(inspect.signature(function.py_func).parameters):
        raise KitlibError(f"The recorded launch has {len(signature)} arguments, and {function.__name__} does not")
    compiled = function.compile(signature)
    return _kernel_of(_noted_twin(compiled, function) or compiled, function.py_func)
