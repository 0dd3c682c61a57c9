"""Runs the example of each rule in reference/rules.md, and writes its verdict under it.

The second word after an example's opening fence says how it is run. One in `diff` form is run twice: with the lines
that start with `-` it must get its rule, and with those that start with `+` it must be clean.
"""

import contextlib
import re
import runpy
import tempfile
import textwrap
from pathlib import Path

import numpy as np

import kitlib
from kitlib.analysis.rules import CAVEATS
from kitlib.running.compilers import cache

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference/rules.md"
EXAMPLE = re.compile(
    r"(?P<written>^### (?P<rule>\w+)\n.*?^```(?P<form>\w+) (?P<kind>\w+)\n(?P<text>.*?)^```\n)"
    r"(?:\n```text verdict\n.*?^```\n)?",
    re.DOTALL | re.MULTILINE,
)


def command(text: str) -> kitlib.Case:
    _, verb, path = text.split()
    return {"show": kitlib.load, "replay": kitlib.replay}[verb](ROOT / path)


def kernel(text: str) -> kitlib.Case:
    """Its last line is a comment with its launch."""
    source, launch = text.split("\n// ")
    compiled = kitlib.Kernel.from_cuda(source, options=[f"-I{PAGE.parent}", "-arch=compute_90a"])
    return eval(launch, {"kitlib": kitlib, "np": np, "kernel": compiled})


def program(text: str) -> kitlib.Case:
    return kitlib.run_file(cache.as_file("main.cu", text), options=["-lcublas"] * ("cublas" in text))


def python(text: str) -> kitlib.Case:
    from numba import cuda

    names = {"cuda": cuda}
    if "triton" in text:
        import torch
        import triton

        names |= {"torch": torch, "triton": triton, "tl": triton.language}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), kitlib.sanitize() as run:
        script = Path(folder, "script.py")
        script.write_text(text, encoding="utf-8")
        runpy.run_path(str(script), names)
    return run.case


RUNNERS = {"log": kitlib.loads, "command": command, "kernel": kernel, "program": program, "python": python}


def without(sign: str, diff: str) -> str:
    return "".join(f"{line[1:]}\n" for line in diff.splitlines() if not line.startswith(sign))


def with_verdict(example: re.Match[str]) -> str:
    rule, run, text = example["rule"], RUNNERS[example["kind"]], example["text"]
    if example["form"] == "diff":
        fixed = run(without("-", text))
        assert kitlib.status(fixed) == "clean", f"The fix for {rule} is not clean:\n{fixed}"
        text = without("+", text)
    case = run(text)
    causes = kitlib.diagnose(case).query("rule == @rule")
    assert len(causes), f"The example of {rule} gets another verdict:\n{case}"
    cause = causes.iloc[0]
    label = "Caveat" if rule in [each.__name__ for each in CAVEATS] else "Cause"
    lines = (f"{label}: {cause.summary}", f"  {cause.evidence}", f"  To do: {cause.advice}")
    verdict = "\n".join(textwrap.fill(line, 110, subsequent_indent="    ", break_on_hyphens=False) for line in lines)
    return f"{example['written']}\n```text verdict\n{verdict}\n```\n"
