"""The cell magics that `%load_ext kitlib` adds."""

import argparse
import ast
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments
from IPython.display import display

import kitlib
from kitlib.case.reasons import Reason
from kitlib.running.compilers import cache, nvcc
from kitlib.running.engine.native import library
from kitlib.units import whole_number

_HELP_FLAGS = {"-h", "--help"}
_keeps_its_case = argument("name", nargs="?", help="a variable to keep the Case in")


def _options_of_a_run(timeout: str) -> Callable[[Any], Any]:
    """Declares what `%%sanitize` and `%%cuda_program` both take. `timeout` is the help for that option."""
    options = [
        argument("--gpu", action="store_true", help="run on the real GPU, under compute-sanitizer"),
        argument("--device", help="a GPU's name, or a variable that holds a row of case.devices"),
        argument("--tools", type=lambda text: text.split(","), help="with --gpu: some of its tools, comma-separated"),
        argument("--timeout", type=float, help=timeout),
        argument("--max-steps", type=whole_number, help="how long a kernel may run on the CPU"),
        argument("--record", action="store_true", help="keep the launches that fault, for kitlib.replay"),
        argument("--strict", action="store_true", help="count notes as warnings"),
        argument("--suppress", help="a TOML file of findings that are accepted"),
        argument("--sample", type=whole_number, help="on the CPU: run only this many blocks of each launch"),
        argument("--workers", type=whole_number, help="on the CPU: use only this many cores"),
    ]

    def declare(magic: Any) -> Any:
        for option in reversed(options):
            magic = option(magic)
        return magic

    return declare


@magics_class
class KitlibMagics(Magics):
    shell: Any

    @magic_arguments()
    @_keeps_its_case
    @_options_of_a_run(timeout="with --gpu: a launch's limit in seconds")
    @cell_magic
    def sanitize(self, line: str, cell: str) -> kitlib.Case | None:
        """Runs the cell's kernels, checked, and gives the Case. A cell that raises shows what was found until then."""
        __tracebackhide__ = True
        options = _parse(self.sanitize, line)
        if options is None:
            return None
        run = None
        try:
            code = self._compile(cell)
            with kitlib.sanitize(**self._settings(options)) as run:
                for part in code:
                    exec(part, self.shell.user_global_ns, self.shell.user_ns)
        except BaseException:
            # The variable must not go on showing an earlier run's verdict.
            case = self._keep(options.name, run.case if run else kitlib.Case.from_rows())
            if run:
                display(case)
            raise
        return self._keep(options.name, run.case)

    @magic_arguments()
    @argument("name", nargs="?", help="the kernel, if the cell has several or a template")
    @argument("--as", dest="variable", help="the variable that gets the Kernel (default: the kernel's name)")
    @cell_magic
    def cuda_kernel(self, line: str, cell: str) -> None:
        """Compiles the cell as CUDA C++, into a Kernel for kitlib.run."""
        options = _parse(self.cuda_kernel, line)
        if options is None:
            return
        try:
            with _without_traceback():
                # The blank line stands for the magic's own, so that line numbers are the cell's.
                kernel = kitlib.Kernel.from_cuda(f"\n{cell}", options.name)
        except BaseException:
            self._forget_kernels(options, cell)
            raise
        variable = options.variable or _variable_for(kernel.name)
        self.shell.user_ns[variable] = kernel
        print(f"Compiled {kernel!r}. Launch it with kitlib.run({variable}, grid, block, ...).")

    @magic_arguments()
    @_keeps_its_case
    @argument("--args", type=shlex.split, default=[], help="the program's arguments, as in --args='64 fast'")
    @argument("--options", type=shlex.split, default=[], help="for nvcc, as in --options='-DN=64 -Iinclude'")
    @argument("--files", type=shlex.split, default=[], help="more sources to build with the cell")
    @argument("--input", help="a variable that holds the program's standard input")
    @_options_of_a_run(timeout="the seconds that the program may run")
    @cell_magic
    def cuda_program(self, line: str, cell: str) -> kitlib.Case | None:
        """Builds the cell as a whole CUDA C++ program, runs it, checked, and gives the Case."""
        options = _parse(self.cuda_program, line)
        if options is None:
            return None
        if options.input and not isinstance(self.shell.user_ns.get(options.input), str):
            raise UsageError(f"--input names a variable that holds text, and {options.input} is not one")
        # The variable must not go on showing an earlier run's verdict.
        self._keep(options.name, kitlib.Case.from_rows())
        with _without_traceback():
            case = kitlib.run_file(
                # The blank line stands for the magic's own, so that line numbers are the cell's.
                cache.as_file("main.cu", f"\n{cell}"),
                *options.files,
                args=options.args,
                options=[*options.options, *nvcc.searching(Path.cwd())],
                input=self.shell.user_ns.get(options.input),
                **self._settings(options),
            )
        self._keep(options.name, case)
        if case.findings["reason"].isin([Reason.INTERRUPTED]).any():
            # The notebook runs its queued cells unless this one raises.
            display(case)
            with _without_traceback():
                raise KeyboardInterrupt("the program was stopped")
        return case

    def _forget_kernels(self, options: argparse.Namespace, cell: str) -> None:
        """For a cell that does not compile: a kernel from its earlier text must not be run in its place."""
        chosen = options.variable or _variable_for(options.name or "")
        declared = re.findall(r"\bvoid\s+(?:__\w+__\s*(?:\(.*?\))?\s*)*(\w+)", cell)
        for variable in [chosen] if chosen else declared:
            if isinstance(self.shell.user_ns.get(variable), kitlib.Kernel):
                del self.shell.user_ns[variable]
                print(f"{variable} is not defined until this cell compiles.")

    def _settings(self, options: argparse.Namespace) -> dict[str, Any]:
        return {
            "backend": "gpu" if options.gpu else "cpu",
            "device": self.shell.user_ns.get(options.device, options.device),
            "tools": options.tools,
            "timeout": options.timeout,
            "max_steps": options.max_steps,
            "record": options.record,
            "strict": options.strict,
            "suppress": options.suppress,
            "sample": options.sample,
            "workers": options.workers,
        }

    def _keep(self, variable: str | None, case: kitlib.Case) -> kitlib.Case:
        if variable:
            self.shell.user_ns[variable] = case
        return case

    def _compile(self, cell: str) -> list[CodeType]:
        """As IPython would, with the cell's own line numbers, and a last expression shown."""
        __tracebackhide__ = True
        source = "\n" + self.shell.transform_cell(f"pass\n{cell}").partition("\n")[2]
        number = self.shell.displayhook.prompt_count
        file = self.shell.compile.cache(source, number, raw_code=f"%%sanitize {number}\n{cell}")
        statements = self.shell.compile.ast_parse(source, file).body
        last = [statements.pop()] if statements and isinstance(statements[-1], ast.Expr) else []
        return [compile(ast.Module(statements, []), file, "exec"), compile(ast.Interactive(last), file, "single")]


def load_ipython_extension(shell: Any) -> None:
    """Add kitlib's cell magics to IPython, which calls this on `%load_ext kitlib`.

    If the CPU engine has not yet compiled its checks, that starts in the background.

    Parameters
    ----------
    shell
        The running IPython shell.

    Returns
    -------
    None
        The shell then has the magics. Each explains itself with `--help`.

    Examples
    --------
    In one cell, `%load_ext kitlib`. In another::

        %%sanitize crash
        fill[4, 256](np.zeros(1000))
    """
    shell.register_magics(KitlibMagics)
    if _allow_help_alone not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_allow_help_alone)
    library.prepare_in_background()


def _variable_for(kernel: str) -> str:
    return kernel.partition("<")[0].rpartition("::")[2]


def _parse(magic: Any, line: str) -> argparse.Namespace | None:
    """The options on a magic's line. None if it asks for help, which is then printed."""
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        raise UsageError(f"%%{magic.__name__} {line}: {error}") from None
    if _HELP_FLAGS.intersection(words):
        print(magic.parser.format_help().replace("::\n\n  %", "%%", 1))
        return None
    return magic.parser.parse_args(words)


def _allow_help_alone(lines: list[str]) -> list[str]:
    """IPython refuses a cell magic that has no body, so a bare `%%sanitize --help` is given a blank line."""
    found = re.match(r"%%(\w+) (.*)", lines[0]) if len(lines) == 1 else None
    if found and found[1] in KitlibMagics.magics["cell"] and _HELP_FLAGS.intersection(found[2].split()):
        return [*lines, "\n"]
    return lines


@contextmanager
def _without_traceback() -> Iterator[None]:
    """Around work on a cell that is not Python: the message says where it is wrong, and Python's frames would not."""
    try:
        yield
    except (kitlib.KitlibError, KeyboardInterrupt) as error:
        lines = f"{type(error).__name__}: {error}".splitlines()
        error._render_traceback_ = lambda: lines  # type: ignore[union-attr]
        raise
