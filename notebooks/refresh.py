"""Run notebooks in place, so that their outputs show without a kernel.

python notebooks/refresh.py [NOTEBOOK ...]      all of them, if none is named
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parent
WIDGET = "application/vnd.jupyter.widget-view+json"
FINISHED_BAR = {"text/plain": ""}


def is_passing(output: nbformat.NotebookNode) -> bool:
    """A progress bar, or the notice of a redaction, which names a temporary file and may name this machine."""
    return output.get("data") == FINISHED_BAR or "KitlibWarning: Redaction" in output.get("text", "")


def execute(path: Path) -> nbformat.NotebookNode:
    """The notebook with fresh outputs. A widget needs a kernel, so only its line of text is kept."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=600, record_timing=False, store_widget_state=False, coalesce_streams=True)
    # The files that a notebook writes stay out of the checkout.
    with TemporaryDirectory() as scratch:
        shutil.copytree(FOLDER.parent / "data", Path(scratch, "data"))
        Path(scratch, "notebooks").mkdir()
        client.execute(cwd=Path(scratch, "notebooks"))
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_passing(output)]
            for output in cell.outputs:
                output.get("data", {}).pop(WIDGET, None)
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(FOLDER.glob("*.ipynb"))):
        print(path.name, flush=True)
        nbformat.write(execute(path), path)
