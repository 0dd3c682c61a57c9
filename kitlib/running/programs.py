"""`run_file` and `run_command`: whole programs, checked on either backend."""

import os
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path

from kitlib.case import Case
from kitlib.errors import KitlibError, KitlibWarning, needing_numba_cuda
from kitlib.running.cuda.limits import GpuChoice
from kitlib.running.engine.native import library
from kitlib.running.findings.policies import SuppressionFile, policy_of
from kitlib.running.gpu import sanitizer
from kitlib.running.gpu.command import run_sanitized
from kitlib.running.session import Settings


def run_file(
    *files: str | os.PathLike[str],
    args: Sequence[object] = (),
    options: Sequence[str] = (),
    input: str | None = None,
    backend: str = "cpu",
    device: GpuChoice = None,
    tools: Sequence[str] | None = None,
    timeout: float | None = None,
    max_steps: int | None = None,
    record: bool = False,
    strict: bool = False,
    suppress: SuppressionFile = None,
    sample: int | None = None,
    workers: int | None = None,
) -> Case:
    """Builds and runs a whole CUDA C++ program, or runs a Python script, and checks it.

    Its host code runs natively, with your rights. Builds are cached.

    Parameters
    ----------
    files
        The program's sources, and any objects or libraries to link; or one `.py` script.
    args
        Its arguments.
    options
        For nvcc, such as `["-DN=64", "-Iinclude"]`.
    input
        A C++ program's standard input.
    backend, device, tools, max_steps, record, strict, suppress, sample, workers
        As for `sanitize`. On the CPU, the program is told that it has the GPU of `device`.
    timeout
        The seconds that it may run, not counting a build. For a script on the GPU, a launch's limit.

    Returns
    -------
    The Case. If the program crashes, is stopped or needs something that kitlib lacks, it holds what was found
    until then, and is never clean.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("main.cu").write_text("__global__ void k(int* p) { *p = 1; } int main() { k<<<1, 1>>>(nullptr); }")
    >>> kitlib.diagnose(kitlib.run_file("main.cu"))["rule"].tolist()
    ['null_pointer']
    """
    paths = [Path(file).expanduser() for file in files]
    if not paths:
        raise KitlibError("run_file needs a .cu file or a .py script")
    if isinstance(args, str):
        raise KitlibError(f'args is a list, as in ["--size", "64"], not the text {args!r}')
    words = [str(word) for word in args]
    settings = Settings(
        backend, device, tools, timeout, max_steps, record, policy_of(suppress, strict), sample, workers
    )
    if any(path.suffix == ".py" for path in paths):
        if len(paths) > 1 or options or input is not None:
            raise KitlibError("A script runs alone, with no options or input. Give its arguments as args=[...].")
        from kitlib.running.script import run_script

        _start_engine(settings)
        return run_script(paths[0], words, settings)
    _check_options(settings)
    with needing_numba_cuda("Building a CUDA program"):
        from kitlib.running.frontends.cpp import building
    _start_engine(settings)
    if backend == "gpu":
        program = building.build_for_gpu(paths, options)
    else:
        program = building.build_for_cpu(paths, options, device)
    return _run([str(program), *words], settings, input, options)


def run_command(
    command: Sequence[str],
    tools: Sequence[str] | None = None,
    timeout: float | None = None,
    *,
    backend: str = "gpu",
    device: GpuChoice = None,
    max_steps: int | None = None,
    input: str | None = None,
    record: bool = False,
    strict: bool = False,
    suppress: SuppressionFile = None,
    sample: int | None = None,
    workers: int | None = None,
) -> Case:
    """Runs a program that is already built, and checks it and every process that it starts.

    Parameters
    ----------
    command
        The program and its arguments.
    tools
        On the GPU, some of compute-sanitizer's. The program runs once under each, by default under all four.
    timeout
        Each run's limit in seconds.
    backend
        "gpu", or "cpu" for one run with no GPU. That needs programs that are linked to CUDA 13's shared runtime
        and carry PTX.
    device, max_steps, record, sample, workers
        On the CPU, as for `run_file`.
    input
        The program's standard input.
    strict, suppress
        As for `sanitize`.

    Returns
    -------
    The Case. It has a source for each tool on the GPU, and for each process on the CPU.

    Examples
    --------
    Check all the tests of a CMake project, with no GPU::

        case = kitlib.run_command(["ctest", "--test-dir", "build"], backend="cpu")
    """
    if isinstance(command, str) or not command:
        raise KitlibError('command is a list of a program and its arguments, as in ["python", "train.py"]')
    settings = Settings(
        backend, device, tools, timeout, max_steps, record, policy_of(suppress, strict), sample, workers
    )
    _check_options(settings)
    return _run([os.fspath(word) for word in command], settings, input)


def _start_engine(settings: Settings) -> None:
    """The engine's first compile goes on beside the program's build, or the script's imports."""
    if settings.backend == "cpu":
        library.prepare_in_background()


def _check_options(settings: Settings) -> None:
    sanitizer.seconds(settings.timeout)
    if settings.backend == "cpu" and settings.tools is not None:
        raise KitlibError("tools are for a run on the GPU. The CPU engine always makes every check.")
    if settings.backend == "gpu" and settings.record:
        raise KitlibError("On a GPU a built program's launches cannot be recorded. Record it on the CPU instead.")
    if settings.backend == "gpu" and (settings.device is not None or settings.max_steps is not None):
        message = "device and max_steps are for a run on the CPU, and were left out. The program gets the real GPU."
        warnings.warn(message, KitlibWarning, stacklevel=3)


def _run(command: list[str], settings: Settings, input: str | None, build_options: Sequence[str] | None = None) -> Case:
    if settings.backend == "gpu":
        return settings.policy.applied_to(run_sanitized(command, settings.tools, settings.timeout, input))
    if not shutil.which(command[0]):
        hint = f"; for the file in this folder, write ./{command[0]}" if Path(command[0]).is_file() else ""
        raise KitlibError(f"{command[0]}: there is no such program{hint if '/' not in command[0] else ''}")
    with needing_numba_cuda("Running a CUDA program"):
        from kitlib.running.frontends.cpp.checking import check
    return check(command, settings, input, build_options)
