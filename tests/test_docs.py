import contextlib
import io
import re
import shlex
from pathlib import Path

import generate
import pytest
import rule_examples

from kitlib import cli

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
MARKS = {
    "README.md": pytest.mark.slow,
    "docs/how-to/gpu.md": pytest.mark.gpu,
    "docs/reference/python.md": pytest.mark.slow,
}
# A `console` block is a command and what it prints. An `output` block is what the Python above it prints.
EXAMPLE = re.compile(
    r"^```python\n(?P<python>.*?)^```\n(?:\n```text output\n(?P<output>.*?)^```)?"
    r"|^```console\n\$ kitlib (?P<command>[^\n]*)\n(?P<printed>.*?)^```",
    re.DOTALL | re.MULTILINE,
)


def assert_shows(shown, printed):
    """An ellipsis stands for anything, and lines may be wrapped anywhere."""
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))
    assert re.fullmatch(pattern, " ".join(printed.split())), printed


def skip_without_what_runs(text):
    pytest.importorskip("numba_cuda")
    for package in ("torch", "triton") if "@triton.jit" in text else ():
        pytest.importorskip(package, reason="needs Triton and PyTorch: install kitlib[triton]")


def pages_with_examples():
    for name, text in PAGES.items():
        if EXAMPLE.search(text):
            yield pytest.param(name, marks=MARKS.get(name, ()))


@pytest.mark.parametrize("name", list(pages_with_examples()))
def test_a_pages_examples_run_in_order_and_print_what_it_shows(name, tmp_path, monkeypatch):
    skip_without_what_runs(PAGES[name])
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    names = {}
    for number, example in enumerate(EXAMPLE.finditer(PAGES[name])):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if example["command"]:
                cli.main(shlex.split(example["command"]))
            else:
                script = tmp_path / str(number) / "example.py"
                script.parent.mkdir()
                script.write_text(example["python"], encoding="utf-8")
                exec(compile(example["python"], script, "exec"), names)
        assert_shows(example["output"] or example["printed"] or "…", printed.getvalue())


def prose(text):
    return re.sub(r"```.*?```|\n\n    [^\n]*(?:\n    [^\n]*)*", "", text, flags=re.DOTALL)


def assert_leads_somewhere(target, anchor):
    assert target.exists(), target
    if anchor:
        headings = re.findall(r"^#+ (.*)", prose(target.read_text(encoding="utf-8")), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings], target


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_links_lead_somewhere(name):
    text = re.sub(r"`[^`\n]*`", "", prose(PAGES[name]))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        assert_leads_somewhere((ROOT / name).parent / file if file else ROOT / name, anchor)


def test_the_pages_that_the_code_names_exist():
    sources = [path for folder in ("kitlib", "tests", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    text = "\n".join(path.read_text(encoding="utf-8") for path in [*sources, *ROOT.glob("notebooks/*.ipynb")])
    named = set(re.findall(r"(?<![\w/])(docs/[\w/-]+\.md)#?([\w-]*)", text))
    assert named
    for file, anchor in named:
        assert_leads_somewhere(ROOT / file, anchor)


@pytest.mark.parametrize("name", generate.PAGES)
def test_a_generated_page_is_current(name):
    write = generate.rules_without_running if name == "rules" else generate.PAGES[name]
    assert write() == PAGES[f"docs/reference/{name}.md"], f"Run python docs/generate.py {name}"


def rules_examples():
    for example in rule_examples.EXAMPLE.finditer(PAGES["docs/reference/rules.md"]):
        yield pytest.param(example, id=example["rule"], marks=[pytest.mark.slow] * (example["form"] == "diff"))


@pytest.mark.parametrize("example", list(rules_examples()))
def test_a_rules_example_gets_the_verdict_under_it_and_its_fix_is_clean(example):
    skip_without_what_runs(example["text"])
    assert rule_examples.with_verdict(example) == example[0], "Run python docs/generate.py rules"
