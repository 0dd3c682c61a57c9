"""What runs when a project's build calls nvcc or a host compiler: `python -m` this, OVERLAY, NAME, and its options."""

import os
import subprocess
import sys
import time
from pathlib import Path

from kitlib.errors import KitlibError
from kitlib.running.compilers import build_notes, flags, overlay, removed_names

DROPPED_FILE = "KITLIB_DROPPED_ARCHITECTURES"
"""The variable that names a file in which to list them, for `kitlib build` to tell the user once."""
_CMAKES_DEFAULT = f"//CUDA architectures\nCMAKE_CUDA_ARCHITECTURES:STRING={flags.NEWEST_TARGET}\n".encode()


def main(folder: Path, name: str, options: list[str]) -> int:
    command = _nvcc(folder, options) if name == "nvcc" else _host_compiler(folder, name, options)
    started = time.time()
    done = _run(command, folder)
    if done.returncode and (newer := flags.with_newer_dialect(command, done.stderr.decode(errors="replace"))):
        done = _run(newer, folder)
    is_cmakes_probe = any(word.endswith("CMakeCUDACompilerId.cu") for word in options)
    sys.stderr.buffer.write(_as_asked(done.stderr, options) if is_cmakes_probe else done.stderr)
    messages = done.stderr.decode(errors="replace")
    if done.returncode:
        for fix in removed_names.fixes(messages, folder):
            print(f"kitlib: {fix}", file=sys.stderr)
    elif name == "nvcc":
        _add_notes(flags.with_variables(options), messages, started)
    return done.returncode


def _add_notes(options: list[str], messages: str, started: float) -> None:
    """An a.out that is older is not this command's."""
    for output in flags.outputs(options):
        if output.is_file() and output.stat().st_mtime >= int(started):
            build_notes.add(output, messages, flags.for_compiling_again(options))


def _run(command: list[str], folder: Path) -> "subprocess.CompletedProcess[bytes]":
    environment = {name: value for name, value in os.environ.items() if name not in flags.VARIABLES}
    environment["PATH"] = os.pathsep.join(part for part in os.get_exec_path() if Path(part) != folder / "host")
    # make's job server reaches a compiler through inherited descriptors.
    return subprocess.run(command, env=environment, stderr=subprocess.PIPE, close_fds=False, check=False)


def _nvcc(folder: Path, options: list[str]) -> list[str]:
    options = flags.with_variables(options)
    mark = [f"-Xptxas={flags.DEFAULT_TARGET_MARK}"] if _has_default_target(options) else []
    options, dropped = flags.checkable([*mark, *options])
    if dropped and (file := os.environ.get(DROPPED_FILE)):
        with Path(file).open("a") as listing:
            print(*dropped, file=listing)
    return [*overlay.nvcc_command(folder), *options]


def _has_default_target(options: list[str]) -> bool:
    """CMake asks nvcc for its default once, keeps that in its cache, and names it in every command."""
    if (asked := flags.architectures(options)) != [str(flags.NEWEST_TARGET)]:
        return not asked
    caches = (folder / "CMakeCache.txt" for folder in [Path.cwd(), *Path.cwd().parents])
    return any(_CMAKES_DEFAULT in cache.read_bytes() for cache in caches if cache.is_file())


def _as_asked(verbose_output: bytes, options: list[str]) -> bytes:
    """CMake before 3.23 stops unless nvcc's verbose output names just the architectures that it asked for."""
    if not (asked := flags.architectures(options)):
        return verbose_output
    listing = "".join(f" -arch compute_{name}" for name in asked)
    return verbose_output.replace(b"-arch compute_", b"-arch=compute_") + f"kitlib was asked for{listing}\n".encode()


def _host_compiler(folder: Path, name: str, options: list[str]) -> list[str]:
    added = [*flags.HOST_LINES, "-isystem", str(folder / "include")]
    if "-o" in options and not {"-c", "-S", "-E"} & set(options):
        libraries = folder / "lib64"
        added += [f"-L{libraries}", f"-L{libraries / 'stubs'}", f"-Wl,-rpath,{overlay.library_folder(folder)}"]
    # With no machine code to look at, a device link cannot tell that it does not need the device's runtime.
    if any(word.startswith("-lcudart") for word in options):
        options = [*options, "-lcudadevrt"]
    return [name, *added, *(word for word in options if word not in flags.STRIPPING)]


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))
    except KitlibError as error:
        sys.exit(f"kitlib: {error}")
