"""JupyterLab as a user drives it."""

import io
import re
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect


class Lab:
    """A tab that opens on the user's copy of the tour."""

    def __init__(self, page, server):
        self.page = page
        self.folder = Path(server["root_dir"])
        page.goto(f"{server['url']}doc/tree/notebooks/tour.ipynb?token={server['token']}")
        expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")

    def start(self, code):
        """Run `code` in a new cell at the end of the notebook, and give the cell."""
        cells = self.page.locator(".jp-CodeCell")
        cell = cells.nth(cells.count())
        self.page.locator(".jp-Notebook-footer").click()
        cell.locator(".cm-content").fill(code)
        self.page.keyboard.press("Control+Enter")
        return cell

    def run(self, code, raises=False):
        """Run `code` in a new cell, wait for it, and give its output area."""
        cell = self.start(code)
        expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]"))
        # JupyterLab shows an exception as it shows standard error.
        errors = cell.locator(
            "[data-mime-type$='jupyter.stderr'], [data-mime-type$='jupyter.error']", has_text=re.compile(r"\wError\b")
        )
        expect(errors).to_have_count(1 if raises else 0)
        return cell.locator(".jp-OutputArea")

    def upload(self, bench, *files):
        with self.page.expect_file_chooser() as chooser:
            bench.get_by_role("button", name="Upload").click()
        chooser.value.set_files(files)


def brightness(part):
    """From 0 to 255, of the colour that most of it has on the screen."""
    colours = Image.open(io.BytesIO(part.screenshot())).convert("L").getcolors()
    return max(colours)[1]
