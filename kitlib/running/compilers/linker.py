"""PTX -> a GPU's machine code, through nvJitLink, which needs no driver."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvjitlink

from kitlib.errors import CompileError


def link(modules: Sequence[str], architecture: int, options: Sequence[str]) -> bytes:
    """`architecture` is 90 for compute capability 9.0."""
    return _link(modules, architecture, options)[0]


@lru_cache(maxsize=64)
def registers(ptx: str, entry: str, architecture: int) -> int | None:
    """How many a thread of the kernel takes; None if the compiler does not serve that architecture."""
    ptx = re.sub(r"(?<=\.target sm_)\d+", lambda target: str(min(int(target[0]), architecture)), ptx)
    try:
        log = _link([ptx], architecture, ["-verbose"])[1]
    except (CompileError, nvjitlink.nvJitLinkError):
        return None
    used = re.search(rf"properties for '{re.escape(entry)}':\s*info\s*: used (\d+) registers", log)
    return int(used[1]) if used else None


def _link(modules: Sequence[str], architecture: int, options: Sequence[str]) -> tuple[bytes, str]:
    def fetch(size_of: Any, get: Any) -> bytes:
        get(linker, data := bytearray(size_of(linker)))
        return bytes(data)

    specific = "a" if any(f".target sm_{architecture}a" in module for module in modules) else ""
    flags = [f"-arch=sm_{architecture}{specific}", *options]
    linker = nvjitlink.create(len(flags), flags)
    try:
        for module in modules:
            data = module.encode()
            nvjitlink.add_data(linker, nvjitlink.InputType.PTX, data, len(data), "kernel.ptx")
        if any("cudaCG" in module for module in modules):
            nvjitlink.add_file(linker, nvjitlink.InputType.LIBRARY, pathfinder.find_static_lib("cudadevrt"))
        nvjitlink.complete(linker)
        log = fetch(nvjitlink.get_info_log_size, nvjitlink.get_info_log).decode(errors="replace")
        return fetch(nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin), log
    except nvjitlink.nvJitLinkError as error:
        said = fetch(nvjitlink.get_error_log_size, nvjitlink.get_error_log).decode(errors="replace").strip("\0\n")
        raise CompileError(f"The kernel does not compile for sm_{architecture}: {said or error}") from None
    finally:
        nvjitlink.destroy(linker)
