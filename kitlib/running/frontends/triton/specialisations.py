"""What a Triton kernel was compiled for, as plain data in a recording, so that a fixed one can be compiled alike."""

from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kitlib.errors import KitlibError
from kitlib.running.frontends.triton import target

# A recording may come from a stranger, and other options name files or go to a command line.
_OPTIONS = {"num_warps": int, "num_stages": int, "debug": bool, "enable_fp_fusion": bool}


def recipe_of(compiled: Any) -> dict[str, Any]:
    source = compiled.src
    return {
        "frontend": "triton",
        "signature": [_plain(kind) for kind in source.signature.values()],
        "constants": [[list(path), _plain(value)] for path, value in source.constants.items()],
        "attributes": [[list(path), attributes] for path, attributes in source.attrs.items()],
        "options": {name: getattr(compiled.metadata, name) for name in _OPTIONS},
        "blocks": compiled.metadata.num_ctas,
        "target": compiled.metadata.target.arch,
    }


def compile_alike(function: Any, recipe: dict[str, Any]) -> Any:
    """`function` is under `@triton.jit`, and perhaps under an autotuner, whose recorded choice then holds."""
    while not isinstance(function, triton.JITFunction):
        function = function.fn
    try:
        kinds = [_rebuilt(kind) for kind in recipe["signature"]]
        constants = {tuple(path): _rebuilt(value) for path, value in recipe["constants"]}
        attributes = {tuple(path): given for path, given in recipe["attributes"]}
        options = {name: kind(recipe["options"][name]) for name, kind in _OPTIONS.items()}
        options["num_ctas"] = int(recipe.get("blocks", 1))
        # A descriptor's parameters differ from 9.0 on, which is newer than any recipe that names no target.
        architecture = int(recipe.get("target", min(max(target.architecture(), 80), 89)))
    except (KeyError, TypeError, ValueError, AssertionError) as error:
        raise KitlibError(f"The recording does not say how to compile {function.__name__}: {error!r}") from error
    if len(kinds) != len(function.arg_names):
        raise KitlibError(f"The recorded launch has {len(kinds)} arguments, and {function.__name__} does not")
    signature = dict(zip(function.arg_names, kinds, strict=True))
    return triton.compile(
        ASTSource(function, signature, constants, attributes), GPUTarget("cuda", architecture, 32), options
    )


def _plain(value: Any) -> Any:
    if isinstance(value, tl.constexpr):
        return _plain(value.value)
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    if isinstance(value, tl.dtype):
        return {"dtype": value.name}
    if value is None or type(value) in (bool, int, float, str):
        return value
    return {"other": type(value).__name__}


def _rebuilt(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_rebuilt(part) for part in value)
    if isinstance(value, dict) and "other" in value:
        raise ValueError(f"a constexpr argument was a {value['other']}, which cannot be recorded")
    return tl.dtype(value["dtype"]) if isinstance(value, dict) else value
