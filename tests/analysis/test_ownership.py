import contextlib

import pandas as pd
import pytest

import kitlib
from kitlib.reference.ownership import is_own_code

PACKAGES = "/home/ada/venv/lib/python3.12/site-packages"
OWN = [
    "/home/nvidia/proj/k.cu",
    "/home/ada/numba/kernels.py",
    "/home/ada/triton/add.py",
    "/home/ada/cub/scan.cu",
    "C:\\work\\kernel.cu",
    "kernel.cu",
    "<string>",
    "In[5]",
    f"{PACKAGES}/numba_cuda/numba/cuda/tests/cudapy/test_atomics.py",
]
NOT_OWN = [
    f"{PACKAGES}/nvidia/cu13/include/cccl/cuda/std/__atomic/functions/cuda_ptx_generated.h",
    f"{PACKAGES}/numba_cuda/numba/cuda/np/arrayobj.py",
    f"{PACKAGES}/triton/language/standard.py",
    f"{PACKAGES}/torch/nn/modules/module.py",
    "/home/ada/tests/venv/lib/python3.12/site-packages/numba/cpython/numbers.py",
    "C:\\venv\\Lib\\site-packages\\torch\\_tensor.py",
    "/usr/local/cuda-12.4/bin/../targets/x86_64-linux/include/mma.hpp",
    "/usr/local/cuda/include/crt/mma.hpp",
    "/opt/conda/targets/sbsa-linux/include/crt/mma.hpp",
    "/usr/include/crt/mma.hpp",
    "/build/_deps/cub/block/block_scan.cuh",
    "/pytorch/aten/src/ATen/native/cuda/Indexing.cu",
    contextlib.__file__,
    kitlib.__file__,
    "??",
]


@pytest.mark.parametrize("path", OWN + NOT_OWN)
def test_one_path(path):
    assert is_own_code(path) is (path in OWN)


def test_a_series_agrees_with_its_paths_and_an_unknown_file_is_nobodys():
    paths = pd.Series([*OWN, *NOT_OWN, None], dtype="string")
    assert paths[is_own_code(paths)].tolist() == OWN
