"""Which source files are the user's own code, as opposed to a library's, the toolkit's or kitlib's."""

import re
from functools import lru_cache
from pathlib import Path
from typing import overload

import pandas as pd

_KITLIB_FOLDER = f"{Path(__file__).parents[1].as_posix()}/"
_INSTALLED = re.compile(r"(?:site|dist)-packages/")
_LIBRARY_FILES = re.compile(
    "|".join(
        [
            # No file at all.
            r"^\?*$",
            # Python and its standard library.
            r"/lib/python\d|/Python\d+/Lib/|^<frozen|(?:^|/)(?:Objects|Python|Modules|Include)/\w+(?:/\w+)?\.[ch]$",
            # The system's compiler and C library.
            r"^/usr/(?:local/)?include/|^/usr/(?:local/)?(?:lib|src)/(?:c\+\+|x86_64|aarch64|gcc|conda)",
            r"(?:^|/)(?:sysdeps|csu|nptl)/",
            # A CUDA toolkit, and what nvcc generates.
            r"/cuda[\d.-]*/(?:bin/\.\./)?(?:include|targets)/|/targets/\w+-linux/include/",
            r"NVIDIA GPU Computing Toolkit|tmpxft_|\.stub\.c$",
            r"(?:^|/)(?:sm_\d+_\w+|(?:device|math|vector)_\w*functions|cooperative_groups)\.h(?:pp)?$",
            r"(?:^|/)cuda_(?:runtime|fp\d+|bf16|pipeline|awbarrier)\w*\.h(?:pp)?$",
            # Julia's packages and its standard library.
            r"/\.julia/(?:packages|juliaup)/|/share/julia/|^\./\w+\.jl$",
            # PyTorch, by the paths of the machine that built it.
            r"(?:^|/)(?:aten/src|ATen|c10|torch/csrc)/",
            # PyTorch's Python, in a checkout or as its profiler shortens the paths.
            r"(?:^|/)torch/(?:(?:nn|optim|autograd|cuda|amp|utils|distributed|profiler|_\w+)/|(?:_\w+|functional)\.py$)",
        ]
    )
)
_HEADER_LIBRARIES = re.compile(r"(?:^|/)(?:thrust|cub|cooperative_groups)/")
_HEADER_SUFFIXES = (".h", ".hpp", ".cuh", ".inl")


@overload
def is_own_code(file: str) -> bool: ...
@overload
def is_own_code(file: pd.Series) -> pd.Series: ...
def is_own_code(file: str | pd.Series) -> bool | pd.Series:
    """Whether a path, or each path of a Series, is the user's own code. An unknown file is not.

    Only the path is looked at, since it may be from another machine. An installed package is a library, except for
    its tests.
    """
    if isinstance(file, str):
        return _is_own_path(file)
    return file.isin([path for path in file.dropna().unique() if _is_own_path(path)])


@lru_cache(maxsize=4096)
def _is_own_path(path: str) -> bool:
    path = path.replace("\\", "/")
    if path.startswith(_KITLIB_FOLDER):
        return False
    if _INSTALLED.search(path):
        return "/tests/" in _INSTALLED.split(path)[-1]
    is_library_header = path.endswith(_HEADER_SUFFIXES) and _HEADER_LIBRARIES.search(path)
    return not (is_library_header or _LIBRARY_FILES.search(path))
