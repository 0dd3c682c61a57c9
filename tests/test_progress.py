import io
import re
import subprocess
import sys
import time

import nbformat
import pytest
from nbclient import NotebookClient

from kitlib import progress

WORK = """\
from kitlib import progress
progress._QUIET_SECONDS = 0
with progress.bar("Reading", 10, "file") as advance:
    advance(3)
"""


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "is_shown"), [(Terminal, True), (io.StringIO, False)])
def test_a_bar_goes_to_standard_error_only_if_that_is_a_terminal(monkeypatch, stream, is_shown):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    exec(WORK)
    assert ("3/10" in sys.stderr.getvalue()) == is_shown


def test_a_long_series_of_short_steps_shows_which_one_it_has_reached(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.05)
    monkeypatch.setattr(sys, "stderr", Terminal())
    series = progress.Series("launch")
    for _ in range(10):
        with series.bar("fill", 8, "block"):
            time.sleep(0.01)
    assert re.search(r"fill, launch 10: .* 0/8", sys.stderr.getvalue())
    assert "\rfill: " not in sys.stderr.getvalue()


def test_a_wait_of_unknown_length_counts_its_seconds(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    slow = subprocess.Popen(["sh", "-c", "echo one; sleep 2.5; echo two"], stdout=subprocess.PIPE, text=True)
    output, _ = progress.wait_for(slow, "Compiling {a}.cu")
    assert output == "one\ntwo\n"
    assert "Compiling {a}.cu: 1 s" in sys.stderr.getvalue()


def test_a_notebook_shows_a_bar_and_keeps_nothing_of_one_that_ends_short_of_its_total():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(WORK)])
    shown = []

    class Watcher(NotebookClient):
        def process_message(self, message, *rest):
            shown.append(message["content"].get("data", {}).get("text/plain", ""))
            return super().process_message(message, *rest)

    outputs = Watcher(notebook).execute().cells[0].outputs
    assert any("3/10" in text for text in shown)
    assert [output.data for output in outputs] == [{"text/plain": ""}]
