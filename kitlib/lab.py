"""`kitlib lab`: JupyterLab on the user's own copy of the notebooks."""

import contextlib
import glob
import hashlib
import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import nbformat

from kitlib.errors import KitlibError, ReadError
from kitlib.running.engine.native import library
from kitlib.units import GIB

_PACKAGE = Path(__file__).parent
# A wheel carries the notebooks and their data inside the package; a checkout has them beside it.
_EXAMPLES = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent


def main(files: Sequence[str | os.PathLike[str]], folder: str | os.PathLike[str], flags: Sequence[str] = ()) -> None:
    """Serve `folder` until interrupted, on loopback and with Jupyter's token, open at what `prepare` gives.

    `flags` go to JupyterLab.
    """
    from jupyterlab.labapp import LabApp

    notebook = prepare(files, folder)
    library.prepare_in_background()
    own_flags = [f"--ServerApp.root_dir={notebook.parents[1]}", "--ip=127.0.0.1", "--allow-root"]
    LabApp.launch_instance([str(notebook), *own_flags, *flags])


def prepare(files: Sequence[str | os.PathLike[str]], folder: str | os.PathLike[str]) -> Path:
    """Copy the notebooks and data that `folder` lacks. Gives the tour or, with `files`, the notebook on them."""
    paths = [Path(file).expanduser().absolute() for file in files]
    for path in paths:
        if not path.exists() and not glob.glob(str(path)):  # noqa: PTH207 - Path.glob takes no absolute pattern
            raise ReadError(f"cannot read {path}: there is no such file")
    folder = Path(folder).expanduser().absolute()
    try:
        for original in [*_EXAMPLES.glob("notebooks/*.ipynb"), *_EXAMPLES.glob("data/*.*")]:
            copy = folder / original.relative_to(_EXAMPLES)
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(original, copy)
        notebooks = folder / "notebooks"
        if not paths:
            return notebooks / "tour.ipynb"
        evidence = _fingerprint(paths, folder)
        return _earlier_notebook(evidence, notebooks) or _new_notebook(paths, evidence, notebooks)
    except OSError as error:
        raise KitlibError(f"cannot write to {folder}: {error.strerror}") from error


def _earlier_notebook(evidence: dict[str, str], folder: Path) -> Path | None:
    """The notebook that was made for this evidence, however it has been renamed or edited. Of several, the latest."""
    for path in sorted(folder.glob("*.ipynb"), key=lambda path: path.stat().st_mtime, reverse=True):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if json.loads(path.read_bytes())["metadata"]["kitlib"]["files"] == evidence:
                return path
    return None


def _fingerprint(paths: list[Path], own_folder: Path) -> dict[str, str]:
    """A digest of what each path holds, since the next crash's log often takes the name of the last."""
    digests = {}
    for path in paths:
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [file for match in matches for file in (match, *match.glob("**/[!.]*")) if file.is_file()]
        # The notebooks are no part of the evidence, though their folder may be inside its folder.
        evidence = [file for file in files if file == path or not file.is_relative_to(own_folder / "notebooks")]
        digests[os.path.realpath(path)] = hashlib.sha256(b"".join(sorted(map(_digest, evidence)))).hexdigest()
    return digests


def _digest(file: Path) -> bytes:
    """Empty for a file that cannot be read, which the notebook will report. A core dump may take minutes to read."""
    with contextlib.suppress(OSError), file.open("rb") as opened:
        if (status := file.stat()).st_size > GIB:
            return f"{status.st_size} {status.st_mtime_ns}".encode()
        return hashlib.file_digest(opened, "sha256").digest()
    return b""


def _new_notebook(paths: list[Path], evidence: dict[str, str], folder: Path) -> Path:
    notebook = nbformat.read(_EXAMPLES / "notebooks" / "template.ipynb", as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
        if "parameters" in cell.metadata.get("tags", []):
            cell.source = "files = [\n" + "".join(f"    {str(path)!r},\n" for path in paths) + "]"
    notebook.metadata["kitlib"] = {"files": evidence}
    stem = re.sub(r"[^\w-]+", "_", paths[0].stem)[:60]
    names = (folder / f"case-{stem}{f'-{number}' if number > 1 else ''}.ipynb" for number in itertools.count(1))
    path = next(name for name in names if not name.exists())
    nbformat.write(notebook, path)
    return path


if __name__ == "__main__":
    # `make lab`, which passes on JupyterLab's own flags.
    main([], "kitlib-lab", sys.argv[1:])
