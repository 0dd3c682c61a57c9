"""Every part of Triton that kitlib replaces. The extra `triton` names the versions in which they were tested."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from triton import language, testing
from triton.compiler.compiler import ASTSource, CompiledKernel
from triton.runtime import Autotuner, JITFunction, driver
from triton.runtime.interpreter import InterpretedFunction

from kitlib.running.cuda.current import current_context
from kitlib.running.frontends.patching import patched
from kitlib.running.frontends.triton import autotuning, block_pointers, target, triton_launcher

_hash_source = ASTSource.hash


@contextmanager
def applied() -> Iterator[None]:
    replacements: dict[Any, dict[str, Any]] = {
        driver: {"_active": target.StandIn()},
        ASTSource: {"hash": _hash_with_file},
        CompiledKernel: {
            "_init_handles": triton_launcher.describe,
            "run": property(lambda compiled: partial(triton_launcher.launch, compiled)),
        },
        JITFunction: {"device_caches": _in_place_of("device_caches", _compiled_kernels)},
        InterpretedFunction: {"run": _refuse_interpreter},
        Autotuner: {
            "run": autotuning.run,
            "_bench": autotuning.bench,
            "do_bench": _in_place_of("do_bench", lambda tuner: autotuning.time_once),
            "cache": _in_place_of("cache", lambda tuner: autotuning.history_of(tuner).cache),
            "cache_results": _in_place_of("cache_results", lambda tuner: False),
        },
        testing: {"do_bench": target.time_once, "do_bench_cudagraph": target.time_once},
    }
    if block_pointers.ARE_REMOVED:
        replacements[language] = block_pointers.STAND_INS
    with patched(replacements, may_add=True):
        yield


def _in_place_of(name: str, get: Any) -> property:
    """Hides an attribute of every instance, which keeps its own value for use on a real GPU."""
    return property(get, lambda owner, value: vars(owner).update({name: value}))


def _compiled_kernels(function: JITFunction) -> Any:
    by_architecture = vars(function).setdefault("_compiled_by_kitlib", {})
    return by_architecture.setdefault(target.architecture(), defaultdict(function.create_binder))


def _hash_with_file(source: ASTSource) -> str:
    """Triton's cache ignores a kernel's file, and would give PTX whose lines name the file that it was copied from."""
    return hashlib.sha256(f"{_hash_source(source)}-{source.fn.fn.__code__.co_filename!a}".encode()).hexdigest()


def _refuse_interpreter(*args: Any, **kwargs: Any) -> None:
    raise current_context().refuse(
        "The kernel was defined with TRITON_INTERPRET=1, so it has no compiled code to check. Unset that variable."
    )
