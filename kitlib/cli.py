"""The `kitlib` command. Each command imports what it needs, so that `--help` and `explain` start quickly."""

import argparse
import contextlib
import itertools
import json
import shlex
import signal
import sys
import textwrap
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import kitlib
from kitlib.errors import KitlibError, needing_numba_cuda
from kitlib.units import printable, whole_number

if TYPE_CHECKING:
    import pandas as pd

EXIT_CODES = {"clean": 0, "findings": 1, "not checked": 2}
_KILLED = 128
"""A shell adds the number of the signal to this."""
_STOPPING_SIGNALS = ("SIGTERM", "SIGHUP")
_BUILT_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c", ".o", ".a")


def main(argv: list[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    with warnings.catch_warnings(), _stopping_as_ctrl_c() as signals:
        warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
        try:
            return int(options.command(options))
        except KitlibError as error:
            _complain(str(error))
        except KeyboardInterrupt:
            return _KILLED + next(iter(signals), signal.SIGINT)
        except Exception:
            # Python would exit with 1, which here means "findings".
            _complain(traceback.format_exc())
    return EXIT_CODES["not checked"]


@contextlib.contextmanager
def _stopping_as_ctrl_c() -> Iterator[list[int]]:
    """So that a run that CI, `timeout` or a closed terminal stops still gives its case. Lists the signals that came."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        # `timeout` signals the process and then its group, and the second must not cut the verdict short.
        if len(received) == 1:
            raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        for number in signal.Signals if threading.current_thread() is threading.main_thread() else ():
            if number.name in _STOPPING_SIGNALS and signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield received


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kitlib",
        description="Investigate CUDA crashes.",
        epilog="show, run and replay exit with 0 when clean, 1 on findings, and 2 when they could not read or check.",
    )
    parser.add_argument("--version", action="version", version=f"kitlib {version('kitlib')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        added = commands.add_parser(function.__name__.lstrip("_"), help=function.__doc__, description=function.__doc__)
        added.set_defaults(command=function)
        return added

    files_help = "files, folders or globs; - or none for standard input"
    lab = command(_lab)
    lab.add_argument("files", nargs="*", metavar="FILE", help="evidence to open in a new notebook")
    lab.add_argument("--folder", default="kitlib-lab", help="where your copies of the notebooks go (%(default)s)")

    show = command(_show)
    show.add_argument("files", nargs="*", metavar="FILE", help=files_help)
    show.add_argument("--json", action="store_true", help="print the verdict as JSON")

    report = command(_report)
    report.add_argument("files", nargs="*", metavar="FILE", help=files_help)
    report.add_argument("-o", "--output", required=True, help="a name that ends in .html, .md or .kitcase")
    report.add_argument("--notes", default="", help="your own words, in Markdown")
    report.add_argument("--redact", action="store_true", help="take out user names, hosts, addresses and serials")

    run = command(_run)
    run.add_argument("--gpu", action="store_true", help="run on a real GPU, under compute-sanitizer")
    run.add_argument("--device", help="without --gpu: the GPU whose limits apply, such as 'Tesla T4'")
    run.add_argument("--tools", help="with --gpu: some of memcheck,racecheck,initcheck,synccheck")
    run.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="how long it may run; for a script with --gpu, a launch"
    )
    run.add_argument("--save", metavar="FILE.kitcase", help="also write the case")
    run.add_argument("--max-steps", type=whole_number, help="how long a kernel may run on the CPU")
    run.add_argument("--sample", type=whole_number, metavar="N", help="on the CPU: run only N blocks of each launch")
    run.add_argument("--workers", type=whole_number, metavar="N", help="on the CPU: use only N cores")
    run.add_argument(
        "--record", action="store_true", help="with --save: keep the launches that fault, for `kitlib replay`"
    )
    for_nvcc: dict[str, Any] = {"dest": "options", "action": "extend", "default": []}
    run.add_argument("--options", type=shlex.split, help="for nvcc, as in --options='-O2 -rdc=true'", **for_nvcc)
    run.add_argument("-D", type=lambda macro: [f"-D{macro}"], metavar="MACRO", help="for nvcc", **for_nvcc)
    run.add_argument("-I", type=lambda folder: [f"-I{folder}"], metavar="FOLDER", help="for nvcc", **for_nvcc)
    program_help = "FILE.cu... [ARGUMENTS], SCRIPT.py [ARGUMENTS], or -- COMMAND [ARGUMENTS]"
    run.add_argument("program", nargs=argparse.REMAINDER, help=program_help)

    build = command(_build)
    build.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="such as: -- make -j4")

    replay = command(_replay)
    replayed_help = "a core dump and its kernel's source files, or a .kitcase of one or of a run with --record"
    replay.add_argument("files", nargs="+", metavar="FILE", help=replayed_help)
    replay.add_argument("--save", metavar="FILE.kitcase", help="also write the replay's case")
    replay.add_argument("--max-steps", type=whole_number, help="how long a kernel may run")

    for each in (run, replay):
        each.add_argument("--strict", action="store_true", help="count notes as warnings, so that they fail")
        each.add_argument("--suppress", metavar="FILE.toml", help="findings that are accepted, each with its reason")
        each.add_argument("--print-suppressions", action="store_true", help="print such an entry for each problem")

    explain = command(_explain)
    explain.add_argument("error", nargs="*", help="a number, name or message")
    explain.add_argument("--api", help="whose number it is: runtime, driver, or a library such as cuBLAS")
    explain.add_argument("--toolkit", help="the CUDA version, such as 9.2")
    explain.add_argument("--xid", type=int, help="an Xid from the kernel log, in place of an error")
    return parser


def _lab(options: argparse.Namespace) -> int:
    """Open JupyterLab on the tour, or on your evidence."""
    from kitlib import lab

    lab.main(options.files, options.folder)
    return 0


def _show(options: argparse.Namespace) -> int:
    """Read reports and print their causes and problems."""
    return _print_verdict(_load(options.files), options.json, options.files)


def _report(options: argparse.Namespace) -> int:
    """Write an analysis as one file to pass on."""
    case = _load(options.files)
    _spare_inputs(options.output, [*options.files, *case.sources.query("format != 'unreadable'")["name"].dropna()])
    if Path(options.output).suffix != ".kitcase":
        kitlib.report(case, options.output, notes=options.notes, redact=options.redact)
    elif options.notes:
        raise KitlibError("a .kitcase holds no notes; write an .html or .md report for them")
    else:
        kitlib.save(case, options.output, redact=options.redact)
    _print(f"Wrote {options.output}")
    return 0


def _run(options: argparse.Namespace) -> int:
    """Check a CUDA C++ program, a Python script or a command, on the CPU or on a GPU."""
    is_command = options.program[:1] == ["--"]
    words = options.program[1:] if is_command else options.program
    if not words:
        raise KitlibError("run needs FILE.cu, SCRIPT.py or -- COMMAND")
    _check_saving(options, words)
    settings = {
        "backend": "gpu" if options.gpu else "cpu",
        "device": options.device,
        "tools": options.tools and options.tools.split(","),
        "timeout": options.timeout,
        "max_steps": options.max_steps,
        "record": options.record,
        "strict": options.strict,
        "suppress": options.suppress,
        "sample": options.sample,
        "workers": options.workers,
    }
    if files := _program_files(words):
        arguments = words[len(files) :]
        is_separated = arguments[:1] == ["--"] and not files[0].endswith(".py")
        arguments = arguments[1:] if is_separated else arguments
        case = kitlib.run_file(*files, args=arguments, options=options.options, **settings)
    elif options.options:
        raise KitlibError(f"--options, -D and -I are for building .cu files, and {words[0]} is not one")
    else:
        case = kitlib.run_command(words, **settings)
    return _conclude(case, options)


def _check_saving(options: argparse.Namespace, words: list[str]) -> None:
    """Before a run, which may be long, whose case would otherwise be lost."""
    if options.save:
        _check_case_path(options.save)
    elif any(word.endswith(".kitcase") for word in words) and any(word.startswith("--save") for word in words):
        _complain(f"warning: --save went to the program. Options for kitlib go before {words[0]}.")
    elif options.record:
        _complain("warning: --record keeps nothing without --save FILE.kitcase")


def _check_case_path(name: str) -> None:
    """With its own name forgotten, --save takes that of the script."""
    from kitlib.case.casefile import is_casefile

    path = Path(name).expanduser()
    if not path.parent.is_dir():
        raise KitlibError(f"cannot write {name}: there is no folder {path.parent}")
    if path.is_dir() or (path.is_file() and path.stat().st_size and not is_casefile(path.read_bytes())):
        raise KitlibError(f"--save would overwrite {name}, which is no case file. Write --save FILE.kitcase.")


def _spare_inputs(output: str, inputs: Sequence[str]) -> None:
    for name in inputs:
        with contextlib.suppress(OSError, ValueError):
            if Path(output).expanduser().samefile(name):
                raise KitlibError(f"{output} is an input, and would be lost. Write the result under another name.")


def _build(options: argparse.Namespace) -> int:
    """Run make, CMake or a script with a CUDA toolkit whose programs `kitlib run` can check."""
    words = options.words[1:] if options.words[:1] == ["--"] else options.words
    if not words:
        raise KitlibError("build needs a command, as in: kitlib build -- make")
    with needing_numba_cuda("Building a CUDA program"):
        from kitlib.running.frontends.cpp.building import build_project

    status = build_project(words)
    return status if status >= 0 else _KILLED - status


def _replay(options: argparse.Namespace) -> int:
    """Run recorded launches, or a core dump's faulting blocks, again on the CPU."""
    if options.save:
        _check_case_path(options.save)
        _spare_inputs(options.save, options.files)
    recorded = _load(options.files)
    case = kitlib.replay(recorded, max_steps=options.max_steps, strict=options.strict, suppress=options.suppress)
    return _conclude(case, options)


def _conclude(case: "kitlib.Case", options: argparse.Namespace) -> int:
    """The case is saved even if the verdict is interrupted, or its terminal has gone."""
    try:
        code = _print_verdict(case)
        if options.print_suppressions:
            for problem in kitlib.problems(case).query("severity != 'info' and kind != 'tool_error'")["problem_id"]:
                _print(f"\n{kitlib.suppression_for(case, problem)}")
        return code
    finally:
        if options.save:
            kitlib.save(case, options.save)


def _program_files(words: list[str]) -> list[str]:
    """The script or the files to build that the words start with. There are none if the words are a command."""
    if words[0].endswith(".py"):
        return words[:1]
    return list(itertools.takewhile(lambda word: word.endswith(_BUILT_SUFFIXES), words))


def _explain(options: argparse.Namespace) -> int:
    """Say what a CUDA error or an Xid means."""
    error = " ".join(options.error) or None
    meanings = kitlib.explain(error, api=options.api, toolkit=options.toolkit, xid=options.xid)
    for row in _records(meanings):
        details = [
            f"Xid {row['code']}" if row["api"] == "xid" else f"{row['api']} API error {row['code']}",
            row["toolkits"] != "any" and f"toolkit {row['toolkits']}",
            row["message"] and f'"{row["message"]}"',
        ]
        sticky = " It is sticky: every later call fails until the process restarts." if row["sticky"] else ""
        _print(f"{row['name']}: {', '.join(filter(None, details))}")
        _print(textwrap.fill(row["description"] + sticky, 100, initial_indent="  ", subsequent_indent="  "))
    return 0


def _load(files: list[str]) -> "kitlib.Case":
    if not files and sys.stdin.isatty():
        raise KitlibError("name the files to read, or pipe a report in")
    return kitlib.load(*(sys.stdin.buffer if name == "-" else name for name in files or ["-"]))


def _print_verdict(case: "kitlib.Case", as_json: bool = False, files: Sequence[str] = ()) -> int:
    from kitlib import analysis
    from kitlib.views import hints, verdict

    status = analysis.status(case)
    if as_json:
        tables = {"diagnoses": analysis.diagnose(case), "problems": analysis.problems(case), "sources": case.sources}
        _print(json.dumps({"status": status} | {name: _records(table) for name, table in tables.items()}, indent=1))
    else:
        _print(verdict.as_text(case, hints.in_a_shell(files)))
    return EXIT_CODES[status]


def _records(table: "pd.DataFrame") -> list[dict[str, Any]]:
    return list(json.loads(table.to_json(orient="records")))


def _complain(message: str) -> None:
    _print(f"kitlib: {message}", sys.stderr)


def _print(text: str, stream: TextIO | None = None) -> None:
    """Inputs come from strangers: their control codes, and what the terminal cannot encode, are shown as escapes."""
    stream = stream or sys.stdout
    text = printable(text)
    encoding = stream.encoding or "utf-8"
    with contextlib.suppress(BrokenPipeError):
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
