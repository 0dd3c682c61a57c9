"""A kernel that Numba has compiled, as a `Kernel`."""

import ast
import re
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from kitlib.errors import NotCheckedError
from kitlib.running.compilers.nvrtc import compile_cuda
from kitlib.running.cuda import exceptions
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.exceptions import Exceptions
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.modules.sources import LOCAL_ARRAY, PythonSource, enclosing_function
from kitlib.running.frontends.numba import recipes
from kitlib.running.places import Place, python_file_name

_ARRAY_SYMBOLS = {
    "shared.array": ("_cudapy_smem", "static_shared_memory"),
    "const.array_like": ("_cudapy_cmem",),
    "local.array": (LOCAL_ARRAY,),
}
_LINKED_KINDS = {"CUSource": ".cu", "PTXSource": ".ptx"}


def from_numba(context: Context, compiled: Any, function: Any) -> Kernel:
    """`compiled` is one of the overloads of the Python `function`."""
    # Not at the top, since numba-cuda-mlir uses `array_names` and needs no numba-cuda.
    from kitlib.running.frontends.numba.checked_build import checked_ptx, compile_llvm, named_ptx

    library = compiled._codelibrary
    target = context.target
    linked = sorted(_linked_ptx(item, target) for item in library._linking_files)
    # Taken from before optimisation, so that none is missing, and spelled as in PTX.
    symbols = [re.sub(r"\W", "_$_", symbol) for symbol in library._module.globals] if library._module else []
    source = PythonSource(array_names(function, symbols))
    source.language = "numba"
    if library._module and not compiled.debug:
        source.compile_unoptimised = partial(
            compile_llvm, library.llvm_strs, library._nvvm_options | {"opt": 0}, target
        )

    if library._module:
        source.compile_named = cache(lambda: [*named_ptx(library, target), *linked])

    def compile_plain() -> list[str]:
        return [*library.get_asm_strs(cc=divmod(target, 10)), *linked]

    if checked := checked_ptx(library, target):
        source.compile_plain = compile_plain
    module = context.load([*checked, *linked] if checked else compile_plain(), source)
    kernel = module[compiled.entry_name]
    kernel.name = function.__name__
    kernel.parameters = recipes.parameters(function, compiled.argument_types, len(kernel.parameters))
    kernel.recipe = {"frontend": "numba", "arguments": [recipes.describe(kind) for kind in compiled.argument_types]}
    if compiled.debug:
        exceptions.watch(kernel, _exceptions_of(compiled))
    return kernel


def _exceptions_of(compiled: Any) -> Exceptions:
    """A `debug=True` kernel leaves the first exception's code and thread in global variables."""
    messages = {}
    places = {}
    for code, (error, details, raised_at) in compiled.call_helper.exceptions.items():
        messages[code] = ": ".join([error.__name__, *map(str, details or ())])
        if raised_at:
            function, file, line = raised_at
            places[code] = Place(function, python_file_name(file), line)
    indices = [f"{compiled.entry_name}__{register}{axis}__" for register in ("tid", "ctaid") for axis in "xyz"]
    return Exceptions(f"{compiled.entry_name}__errcode__", messages, places, indices)


def array_names(function: Any, symbols: list[str]) -> dict[str, str]:
    """The variables that hold a kernel's shared, constant and local arrays, by their symbols in source order."""
    definition = enclosing_function(function.__code__.co_filename, function.__code__.co_firstlineno)
    assignments = [node for node in ast.walk(definition or ast.Pass()) if isinstance(node, ast.Assign)]
    calls = [
        (ast.unparse(node.value.func), ast.unparse(node.targets[0]))
        for node in sorted(assignments, key=lambda node: node.lineno)
        if isinstance(node.value, ast.Call)
    ]
    names: dict[str, str] = {}
    for maker, prefixes in _ARRAY_SYMBOLS.items():
        variables = [variable for callee, variable in calls if callee.endswith(maker)]
        made = [symbol for symbol in [*symbols, LOCAL_ARRAY] if symbol.startswith(prefixes)]
        if len(made) == len(variables):
            names |= dict(zip(made, variables, strict=True))
    return names


def _linked_ptx(item: Any, target: int) -> str:
    """Of one of the files, or of the sources in memory, that a kernel links."""
    if isinstance(item, str):
        name = item
        kind = Path(item).suffix
    else:
        name = item.name
        kind = _LINKED_KINDS.get(type(item).__name__, "")
    if kind not in _LINKED_KINDS.values():
        raise NotCheckedError(f"The kernel links {name}, which is not CUDA C++ or PTX, so it was not checked")
    data = Path(item).read_bytes() if isinstance(item, str) else item.data
    text = data.decode() if isinstance(data, bytes) else data
    return _compile_linked(text, name, target) if kind == ".cu" else text.rstrip("\0")


@lru_cache(maxsize=64)
def _compile_linked(source: str, cuda_file: str, target: int) -> str:
    from numba import cuda

    home = Path(cuda.dispatcher.__file__).parent
    extra = (cuda.config.CUDA_NVRTC_EXTRA_SEARCH_PATHS or "").split(":")
    folders = [home / "include" / "13", home / "memory_management", *filter(None, extra)]
    # Numba's own shims have no file, and are given one among Numba's so that they are not taken for the user's.
    file = str(home / "shim.cu") if cuda_file.startswith("<") else cuda_file
    return compile_cuda(source, file, options=["-rdc=true", *(f"-I{folder}" for folder in folders)], target=target)[0]
