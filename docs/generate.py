"""Writes the pages of the reference that come from the code, and from running the rules' examples.

python docs/generate.py [PAGE ...]      all of them, if none is named
"""

import argparse
import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd
import rule_examples

import kitlib
from kitlib import cli, pytest_plugin
from kitlib.analysis import rules
from kitlib.case import reasons, schema
from kitlib.magics import KitlibMagics
from kitlib.running.debugger.traces import Trace

REFERENCE = Path(__file__).parent / "reference"


def page(title: str, origin: str, *parts: str) -> str:
    notice = f"<!-- docs/generate.py writes this page from {origin}. -->"
    return "\n\n".join(part.strip() for part in (f"# {title}", notice, *parts) if part) + "\n"


def table(headings: list[str], rows: Iterable[Iterable[str]]) -> str:
    cells = [headings, *([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)]
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


# The API.

API_GROUPS = {
    "Loading": "load loads snapshot Case",
    "Naming the cause": "status problems diagnose next_steps explain compare scaffold suppression_for",
    "Memory": "memory_at what_if compare_memory",
    "Running": "sanitize run run_file run_command replay Kernel Module empty zeros load_ipython_extension",
    "Debugging": "debug trace history first_nan",
    "Charts and widgets": "plot workbench explore",
    "Sharing": "report save",
    "Errors": "KitlibError ReadError CompileError NotCheckedError KitlibWarning",
}
API_INTRODUCTION = """
Every public name, with the text that `help(kitlib.run)` or `kitlib.run?` shows. The examples assume `import kitlib`,
`import numpy as np` and `from numba import cuda`, and a working folder that has kitlib's `data/`.
"""


def api() -> str:
    grouped = " ".join(API_GROUPS.values()).split()
    assert sorted(grouped) == sorted(kitlib.__all__), "Put each public name in one of API_GROUPS"
    contents, entries = [], []
    for group, names in API_GROUPS.items():
        members = dict(member for name in names.split() for member in public_members(name))
        links = (f"[`{name}`](#{re.sub(r'[.()]', '', name.lower())})" for name in members)
        contents.append((group, ", ".join(links)))
        entries += [f"## {group}", *(api_entry(*member) for member in members.items())]
    return page("API", "the docstrings", API_INTRODUCTION, table(["For", "Names"], contents), *entries)


def public_members(name: str) -> Iterator[tuple[str, Any]]:
    value = getattr(kitlib, name)
    if inspect.ismodule(value):
        yield from ((f"{name}.{member}", getattr(value, member)) for member in value.__all__)
        return
    yield name, value
    owner, label = (Trace, "trace()") if name == "trace" else (value, name)
    for member in vars(owner) if inspect.isclass(owner) else ():
        found = getattr(owner, member)
        if not member.startswith("_") and (inspect.isroutine(found) or isinstance(found, property)):
            yield f"{label}.{member}", found


def api_entry(name: str, value: Any) -> str:
    is_called = callable(value) and not inspect.isclass(value)
    summary, *sections = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(value) or "", flags=re.MULTILINE)
    parts = [f"### {name}", signature(name, value) if is_called else "", summary]
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        parts.append(DOCSTRING_SECTIONS[heading](body.strip("\n")))
    return "\n\n".join(part.strip() for part in parts if part)


def signature(name: str, function: Callable[..., Any]) -> str:
    """With no annotations, which would show private names."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"])
    text = re.sub(r"<class '(.*?)'>", r"\1", f"kitlib.{name}{bare}")
    return f"```text\n{textwrap.fill(text, 100, subsequent_indent='    ')}\n```"


def parameter_table(body: str) -> str:
    entries = re.findall(r"^(\S.*)\n((?: .*\n?)+)", body, re.MULTILINE)
    return table(["Parameter", "Meaning"], ((re.sub(r"[*\w]+", r"`\g<0>`", names), text) for names, text in entries))


def result(body: str) -> str:
    return "**Returns:** " + " ".join(re.sub(r"\A(\w+)\n ", r"`\1`. ", body).split())


def example(body: str) -> str:
    return f"```pycon\n{body}\n```" if body.startswith(">>>") else body.replace("::\n", ":\n")


DOCSTRING_SECTIONS = {"Parameters": parameter_table, "Returns": result, "Examples": example}


# The command line.

COMMANDS_INTRODUCTION = """
`kitlib show`, `run` and `replay` print a verdict, and exit with its [status](verdicts.md#status): 0 for clean, 1 for
findings and 2 for not checked. `--json` prints one object instead, with `status` and the rows of `diagnoses`,
`problems` and `sources`.

- The options of `kitlib run` go before the file or the command. All that follows it goes to the program.
- Ctrl-C, SIGTERM, SIGHUP or `--timeout` stops a run. You still get the verdict, and the saved case, so far.
- `--save` replaces only a case file, and no command writes over its own input.
- Control codes in an input never reach the terminal.
"""
MAGICS_INTRODUCTION = "Run `%load_ext kitlib` first. A magic goes on the first line of its cell."
PYTEST_INTRODUCTION = "[Check kernels in CI](../how-to/ci.md) shows how to use these."


def command_line() -> str:
    parts = [COMMANDS_INTRODUCTION, "## In a shell"]
    for name, parser in cli._parser()._subparsers._group_actions[0].choices.items():
        parts += [f"### kitlib {name}", parser.description, options(parser._actions)]
    parts += ["## In a notebook", MAGICS_INTRODUCTION]
    for name in KitlibMagics.magics["cell"]:
        parser = getattr(KitlibMagics, name).parser
        parts += [f"### %%{name}", parser.description, options(parser._actions)]
    declared = argparse.ArgumentParser()
    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda _: SimpleNamespace(addoption=declared.add_argument)))
    parts += ["## Under pytest", PYTEST_INTRODUCTION, options(declared._actions)]
    return page("Command line", "the parsers' help", *parts)


def options(actions: list[argparse.Action]) -> str:
    shown = (action for action in actions if action.dest != "help")
    return table(["Argument", "Meaning"], ((f"`{usage(each)}`", each.help % vars(each)) for each in shown))


def usage(action: argparse.Action) -> str:
    value = "|".join(action.choices or ()) or action.metavar or action.dest.upper()
    words = [", ".join(action.option_strings), "" if action.nargs == 0 else value, "..." * (action.nargs == "*")]
    return " ".join(filter(None, words))


# The frames and the reasons.

FRAMES_INTRODUCTION = """
A Case always has every frame, as an attribute and in `case.frames`. The columns and their nullable types are the same
whatever the evidence was. What is unknown is NA, never 0, and sizes are in bytes. `x/y/z` stands for three columns.

Every frame also has these two columns:

- `source_id` is the row of `sources` that a row came from. `case + other` joins two cases and keeps their ids apart.
- `log_line` is its line in `case.texts[source_id]`, from 1.

The values of `findings.reason` are [on a page of their own](reasons.md).
"""
REASONS_INTRODUCTION = """
A finding's `kind` says what happened, such as a race. Its `reason` says more, where there is more to say. Use it to
filter `case.findings`, or as the `code` of a [suppression](verdicts.md#suppressions).
"""


def frames() -> str:
    parts = [FRAMES_INTRODUCTION]
    for name, frame in schema.FRAMES.items():
        own = (item for item in frame.columns.items() if not re.search("^source_id$|^log_line$|_[yz]$", item[0]))
        rows = (column_row(*item) for item in own)
        parts += [f"## {name}", f"One row for each {frame.row}.", table(["Column", "Type or values", "Meaning"], rows)]
    return page("Frames", "kitlib/case/schema.py", *parts)


def column_row(name: str, column: schema.Column) -> list[str]:
    dtype = column.dtype
    kind = ", ".join(dtype.categories) if isinstance(dtype, pd.CategoricalDtype) else str(dtype)
    return [f"`{re.sub('_x$', '_x/y/z', name)}`", kind, column.meaning.removesuffix(", along x")]


def reason_codes() -> str:
    """In the source a comment opens each group, and the string under a member is its meaning."""
    parts = [REASONS_INTRODUCTION]
    for group in re.split(r"\n\n    # ", inspect.getsource(reasons.Reason))[1:]:
        comment, _, code = group.partition("\n")
        title, _, more = comment.partition(". ")
        lines = ast.parse(f"class Group:\n{code}").body[0].body
        members = zip(lines[::2], lines[1::2], strict=True)
        rows = ((f"`{reasons.Reason[member.targets[0].id]}`", meaning.value.value) for member, meaning in members)
        parts += [f"## {title.rstrip('.')}", more, table(["`reason`", "Meaning"], rows)]
    return page("Reasons", "kitlib/case/reasons.py", *parts)


# The rules. Their page is written by hand, but for its contents and its verdicts.


def rules_without_running() -> str:
    text = rule_examples.PAGE.read_text(encoding="utf-8")
    shown = [example["rule"] for example in rule_examples.EXAMPLE.finditer(text)]
    assert sorted(shown) == sorted(rule.__name__ for rule in [*rules.CAUSES, *rules.CAVEATS]), "A rule has one example"
    contents = []
    for group in text.split("\n## ")[1:]:
        names = re.findall(r"^### (\w+)", group, re.MULTILINE)
        contents.append((group.partition("\n")[0], ", ".join(f"[`{name}`](#{name})" for name in names)))
    return re.sub(r"(?m)(^\|.*\n)+", table(["Group", "Rules"], contents) + "\n", text, count=1)


def rules_with_verdicts() -> str:
    return rule_examples.EXAMPLE.sub(rule_examples.with_verdict, rules_without_running())


PAGES = {
    "api": api,
    "command-line": command_line,
    "frames": frames,
    "reasons": reason_codes,
    "rules": rules_with_verdicts,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PAGES:
        (REFERENCE / f"{name}.md").write_text(PAGES[name](), encoding="utf-8")
