"""Source files -> a program, with line numbers for both sides."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kitlib.errors import CompileError, NotCheckedError, ReadError
from kitlib.running.abi import refusals
from kitlib.running.abi.transport import stand_in
from kitlib.running.compilers import cache, nvcc
from kitlib.running.gpu import sanitizer, workers

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")


def build_for_cpu(files: Sequence[Path], options: Sequence[str]) -> Path:
    """With PTX, and linked to the shared runtime."""
    runtime = stand_in.real_runtime()
    # The runtime's wheel lacks the unversioned name that the linker looks for.
    alias = cache.as_file("libcudart.so", f"INPUT(-l:{runtime.name})")
    linking = ["-cudart=shared", f"-L{alias.parent}", f'-Xlinker=-rpath="{runtime.parent}"']
    with _naming_missing_libraries():
        return _build(nvcc.tool("nvcc"), files, nvcc.with_defaults(options), linking)


def build_for_gpu(files: Sequence[Path], options: Sequence[str]) -> Path:
    """For this machine's card. A toolkit's own nvcc comes first, since it has cuBLAS and the rest beside it."""
    capability = workers.cards()[0]["compute_capability"].replace(".", "")
    compiler = shutil.which("nvcc") or shutil.which(Path(sanitizer.find()).with_name("nvcc")) or nvcc.tool("nvcc")
    return _build(str(compiler), files, nvcc.with_defaults(options, f"-arch=sm_{capability}"), [])


def _build(compiler: str, files: Sequence[Path], options: list[str], linking: list[str]) -> Path:
    """Each source is compiled, and cached, alone. Any other file, such as an object, goes to the linker."""
    if missing := [file for file in files if not file.is_file()]:
        raise ReadError(f"{missing[0]}: there is no such file")
    # -g1 gives lines and functions, which is all that a backtrace needs, in far less time than -g.
    compiling = ["-c", "-Xcompiler=-g1", *options]
    objects = [
        nvcc.compile_file(file, compiling, ".o", compiler).path if file.suffix in SOURCE_SUFFIXES else file
        for file in files
    ]
    command = [compiler, *map(nvcc.shell_safe, objects), *_for_linking(options), *linking]

    def link(output: Path) -> list[Path]:
        # The trace lists the libraries that went in.
        trace = nvcc.run([*command, "-Xlinker=--trace", "-o", str(output)])
        return [*objects, *(Path(line).resolve() for line in trace.splitlines() if Path(line).is_file())]

    return cache.cached(files[0].stem, nvcc.recipe(command), link).path


def _for_linking(options: list[str]) -> list[str]:
    """Without `-x cu`, which would have the objects read as source, and without a choice of runtime."""
    kept = []
    words = iter(options)
    for word in words:
        name, has_value, _ = word.partition("=")
        if name not in ("-x", "--x", "-cudart", "--cudart"):
            kept.append(word)
        elif not has_value:
            next(words, None)
    return kept


@contextmanager
def _naming_missing_libraries() -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        missing = re.search(r"fatal error: (\S+): No such file|cannot find -l(\w+)", str(error))
        if missing and (why := refusals.missing_library(missing[1] or missing[2])):
            raise NotCheckedError(why) from error
        raise
