"""Code that comes with no file name is told from a log by its structure."""

import pytest

import kitlib

CPP = """#include <cstdio>
// CUDA error: out of memory, when n is large
__global__ void fill(int* out) { out[threadIdx.x] = '}'; }
int main() {
    if (cudaGetLastError() == cudaErrorIllegalAddress)
        printf("CUDA error: an illegal memory access was encountered {\\n");
}
"""
PYTHON = """import torch
try:
    torch.zeros(1 << 40, device="cuda")
except RuntimeError:
    print("RuntimeError: CUDA error: out of memory")
"""
ERROR = "RuntimeError: CUDA error: an illegal memory access was encountered\n"


@pytest.mark.parametrize("code", [CPP, PYTHON, CPP.replace("\n", "\r\n"), f"Here is my kernel\n{CPP}"])
def test_code_is_a_listing_and_has_no_findings(code):
    case = kitlib.loads(code)
    assert case.sources.format.tolist() == ["source"]
    assert case.findings.empty


@pytest.mark.parametrize("code", [CPP, PYTHON])
@pytest.mark.parametrize("layout", ["{code}{error}", "{error}{code}", "{code}{error}{code}"])
def test_a_report_that_quotes_code_is_a_log(code, layout):
    case = kitlib.loads(layout.format(code=code, error=ERROR))
    assert "cudaErrorIllegalAddress" in case.findings.error_name.tolist()
