import json
import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"
execute = runpy.run_path(str(FOLDER / "refresh.py"))["execute"]

# What each notebook must print, in this order: its cause, then its checked fix.
STORIES = {
    "tour": ["size_wrapped_32bit", "blocks 8–39", "The debugger", "start = 1073741824", "Clean", "crash.html"],
    "core_dump": ["can be replayed", "bad_index_in_data", "agrees with the dump", "65", "holds code and data"],
    "races": ["missing_barrier", "Clean", "global_race", "different blocks", "Clean"],
    "out_of_memory": ["[fragmentation", "of it activations", "in holes of", "expandable_segments:True", "fixed"],
    "old_tools": ["CUDA_ERROR_LAUNCH_FAILED", "missing_bounds_guard", "faults in block 3", "Clean"],
    "whole_program": ["illegal memory access", "stream_race", "[leak", "nothing orders", "Clean", "fixed"],
    "nan_loss": ["loss: nan", "made a NaN", "weight = inf", "math.exp", "180.0", "The debugger", "loss: 0.85", "Clean"],
    "real_gpu": ["missing_bounds_guard", "Clean"],
    "triton_product": ["Clean", "Program 6 loads a[200, 0]", "Accesses of program 6", "Clean", "fixed"],
    "template": ["there is no evidence", "The workbench", ".kitcase"],
}
HAS_TRITON = find_spec("triton") and find_spec("torch")
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def assert_tells_its_story(notebook, name):
    printed = "\n".join(output.get("text") or output.data.get("text/plain", "") for output in outputs(notebook))
    assert re.search(".*".join(map(re.escape, STORIES[name])), printed, re.DOTALL), printed


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "tour")) for name in NAMES])
def test_a_notebook_runs_to_its_conclusion(name):
    pytest.importorskip("numba_cuda")
    if name == "triton_product" and not HAS_TRITON:
        pytest.skip("needs Triton and PyTorch: install kitlib[triton]")
    assert_tells_its_story(execute(FOLDER / f"{name}.ipynb"), name)


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_is_committed_with_outputs_that_need_no_kernel(name):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    assert_tells_its_story(notebook, name)
    assert not any(output.get("name") == "stderr" for output in outputs(notebook))
    assert not re.search(r"jupyter\.widget|ipykernel_\d|site-packages", json.dumps(notebook))
