"""The magics, the pytest plugin and whole scripts."""

import nbformat
from nbclient import NotebookClient

KERNEL = """\
import numpy as np
from numba import cuda

@cuda.jit
def fill(out):
    out[cuda.grid(1)] = 1
"""


def test_the_magics_work_across_cells():
    cells = [
        f"%load_ext kitlib\nimport kitlib\n{KERNEL}",
        "%%sanitize first --device 'GeForce GTX 1060 6GB'\nout = cuda.device_array(60)\nfill[1, 64](out)",
        "%%cuda_kernel\n__global__ void twice(double* p) {\n    p[threadIdx.x] *= 2;\n}",
        "%%sanitize second\nkitlib.run(twice, 1, 61, out)",
        "errors = [case.findings.query('severity == \"error\"').iloc[0] for case in (first, second)]\n"
        "print([(error.file, int(error.line)) for error in errors], out[0])",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    outputs = [cell.outputs for cell in NotebookClient(notebook, timeout=600, coalesce_streams=True).execute().cells]
    assert "In[1]:8" in outputs[1][-1].data["text/html"]
    assert outputs[-1][0].text == "[('In[1]', 8), ('kernel.cu', 3)] 2.0\n"


def test_the_plugin_fails_only_the_test_with_a_finding(pytester):
    tests = "def test_fits(): fill[1, 8](np.zeros(8))\ndef test_overruns(): fill[1, 9](np.zeros(8))"
    pytester.makepyfile(KERNEL + tests)
    result = pytester.runpytest_subprocess("--kitlib")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*test_overruns*", "*invalid access*"])
