import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

import kitlib
from kitlib import ReadError, lab

ROOT = Path(__file__).parents[2]


def test_the_folder_gets_the_notebooks_and_keeps_the_user_s_work(tmp_path):
    tour = lab.prepare([], tmp_path)
    tour.write_text("mine")
    (tmp_path / "data" / "faults.cu").unlink()

    assert lab.prepare([], tmp_path) == tour == tmp_path / "notebooks" / "tour.ipynb"
    assert tour.read_text() == "mine"
    assert (tmp_path / "data" / "faults.cu").exists()


def test_files_get_a_notebook_and_their_names_stay_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = tmp_path / "it's'];exit();#.log"
    log.touch()

    notebook = nbformat.read(lab.prepare([log.name], "work"), 4)

    names = {}
    exec(next(cell.source for cell in notebook.cells if cell.cell_type == "code"), names)
    assert names["files"] == [str(log)]


def test_the_same_files_open_the_user_s_work_again_and_others_do_not(tmp_path):
    logs = [tmp_path / day / "crash.log" for day in ("monday", "tuesday")]
    for log in logs:
        log.parent.mkdir()
        log.touch()
    first = lab.prepare(logs[:1], tmp_path)
    (first.parent / "damaged.ipynb").write_text("{")

    assert lab.prepare(logs[1:], tmp_path) != first
    assert lab.prepare([tmp_path / "tuesday/../monday/crash.log"], tmp_path) == first
    renamed = first.rename(first.with_name("mine.ipynb"))
    assert lab.prepare(logs[:1], tmp_path) == renamed


@pytest.mark.parametrize("named", ["crash.log", "*.log", "."])
def test_a_new_log_under_the_old_name_gets_a_new_notebook(named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("crash.log").write_text("Monday")
    first = lab.prepare([named], "work")
    Path("crash.log").write_text("Tuesday")
    assert lab.prepare([named], "work") != first
    Path("crash.log").write_text("Monday")
    assert lab.prepare([named], "work") == first


def test_make_lab_works_on_a_copy_whose_edits_reach_no_later_case(tmp_path, monkeypatch):
    assert "python -m kitlib.lab" in (ROOT / "Makefile").read_text()
    served = []
    monkeypatch.setattr("jupyterlab.labapp.LabApp.launch_instance", served.extend)
    monkeypatch.setattr("sys.argv", ["lab.py", "--no-browser"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(lab.__file__, run_name="__main__")
    assert f"--ServerApp.root_dir={tmp_path / 'kitlib-lab'}" in served
    assert served[-1] == "--no-browser"

    template = tmp_path / "kitlib-lab/notebooks/template.ipynb"
    template.write_text(template.read_text().replace("Investigation", "Monday's secrets"))
    assert "secrets" not in lab.prepare([ROOT / "data/faults.cu"], "kitlib-lab").read_text()


def test_the_engine_starts_to_compile_before_jupyterlab_does(tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(lab.library, "prepare_in_background", lambda: steps.append("compile"))
    monkeypatch.setattr("jupyterlab.labapp.LabApp.launch_instance", lambda _: steps.append("serve"))
    lab.main([], tmp_path)
    assert steps == ["compile", "serve"]


@pytest.mark.slow
def test_the_template_shares_the_evidence_with_its_repro_and_replaces_no_earlier_file(tmp_path):
    pytest.importorskip("numba_cuda")
    kernel = "%%cuda_kernel\n__global__ void repro(double* p) { p[threadIdx.x] = 1; }"
    launch = "%%sanitize run\nimport numpy as np\nkitlib.run(repro, 1, 9, np.zeros(8));"
    notebook = nbformat.read(lab.prepare([ROOT / "data/memcheck_wrapped.log"], tmp_path), 4)
    notebook.cells += map(new_code_cell, [kernel, launch, "import time\ntime.sleep(1)", notebook.cells[-1].source])

    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)

    assert len(list(tmp_path.glob("crash-*.html"))) == 2
    origins = [kitlib.load(path).sources.origin.tolist() for path in sorted(tmp_path.glob("*.kitcase"))]
    assert origins == [["file"], ["file", "cpu"]]


def test_a_missing_file_is_named_before_anything_is_copied(tmp_path):
    with pytest.raises(ReadError, match=r"gone\.log"):
        lab.prepare([tmp_path / "gone.log"], tmp_path / "work")
    assert not (tmp_path / "work").exists()
