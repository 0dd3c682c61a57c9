"""The public interface, as text. A line of promises.txt may gain a name or an option; none may lose or change one."""

import inspect
import re
from pathlib import Path

import pandas as pd

import kitlib
from kitlib import cli
from kitlib.magics import KitlibMagics
from kitlib.running.api import Run
from kitlib.widgets.debugging.debugger import Debugger
from kitlib.widgets.explorer import Explorer

DATA = Path(__file__).parents[1] / "data"
UNDOCUMENTED = {"Module.entries", "debug().close", "empty().buffer", "empty().view"}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def members(owner, label):
    for name in sorted(name for name in vars(owner) if not name.startswith("_")):
        if f"{label}.{name}" in UNDOCUMENTED:
            continue
        value = getattr(owner, name)
        yield f"{label}.{name}{signature(value) if inspect.isroutine(value) else ''}"


def names():
    for name in kitlib.__all__:
        value = getattr(kitlib, name)
        if inspect.isclass(value):
            yield f"class {name}({value.__base__.__name__})"
            yield from members(value, name)
        elif inspect.ismodule(value):
            yield from (f"{name}.{chart}{signature(getattr(value, chart))}" for chart in value.__all__)
        else:
            yield f"{name}{signature(value)}"


def returned_objects(case):
    yield from members(Run, "sanitize()")
    yield from members(kitlib.empty(1), "empty()")
    yield from members(type(kitlib.empty(1)), "empty()")
    yield from members(kitlib.plot.blocks(case), "plot.blocks()")
    yield from members(Debugger, "debug()")
    for function, widget in (("workbench", kitlib.workbench()), ("explore", Explorer(lambda: case, {}))):
        own = sorted(name for name in set(dir(widget)) - set(dir(type(widget).__base__())) if name[0] != "_")
        yield from (f"{function}().{name}" for name in own)


def columns(case):
    for name, frame in case.frames.items():
        for column, dtype in frame.dtypes.items():
            kind = " ".join(dtype.categories) if isinstance(dtype, pd.CategoricalDtype) else dtype
            yield f"Case.{name}.{column}: {kind}"
    yield f"problems(): {' '.join(kitlib.problems(case))}"
    yield f"diagnose(): {' '.join(kitlib.diagnose(case))}"
    yield f"compare(): {' '.join(kitlib.compare(case, case))}"
    yield f"explain(): {' '.join(kitlib.explain(700))}"


def flags(request):
    commands = cli._parser()._subparsers._group_actions[0].choices
    parsers = {f"kitlib {name}": parser for name, parser in commands.items()}
    parsers |= {f"%%{name}": getattr(KitlibMagics, name).parser for name in ("sanitize", "cuda_kernel", "cuda_program")}
    for name, parser in parsers.items():
        words = (word for action in parser._actions for word in action.option_strings or [action.dest.upper()])
        yield f"{name} {' '.join(word for word in words if word not in ('-h', '--help'))}"
    yield f"pytest {' '.join(option.names()[0] for option in request.config._parser.getgroup('kitlib').options)}"
    yield f"exit codes: {cli.EXIT_CODES}"


def test_the_interface_is_the_one_promised(request):
    case = kitlib.load(DATA / "memcheck_wrapped.log")
    lines = [*names(), *returned_objects(case), *columns(case), *flags(request)]
    assert [re.sub(r"<class '(.*?)'>", r"\1", line) for line in lines] == (
        Path(__file__).with_name("promises.txt").read_text().splitlines()
    )
