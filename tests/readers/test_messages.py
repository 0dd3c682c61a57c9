"""One-line messages, each written after the wording of real reports."""

import pytest
from reading import GIB, H100, MIB, WILD, assert_rows, quietly

import kitlib

OOM = {"kind": "out_of_memory"}
ILLEGAL = "an illegal memory access was encountered"

ERRORS = {
    "THCudaCheck FAIL file=/src/THCStorage.cu line=58 error=2 : out of memory": OOM | {"line": 58, "error_code": 2},
    "RuntimeError: cuda runtime error (59) : device-side assert triggered at /src/Copy.c:20": {"error_code": 59},
    "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(h)`": OOM
    | {"api": "cublasCreate"},
    "RuntimeError: CUDA error: a text from the future": {"kind": "api_error", "error_name": None},
    "torch.OutOfMemoryError: Allocation on device 1 would exceed\nRequested    : 2.00 GiB": {"bytes": 2 * GIB},
    "Tried to allocate 3.00 GiB (GPU 2; 8.00 GiB total capacity": OOM | {"bytes": 3 * GIB, "device": 2},
    "A10 with CUDA capability sm_86 is not compatible with the current PyTorch installation.": {"severity": "warning"},
    "RuntimeError: The NVIDIA driver on your system is too old": {"error_name": "cudaErrorInsufficientDriver"},
    f"RuntimeError: Triton Error [CUDA]: {ILLEGAL}": {"error_name": "cudaErrorIllegalAddress"},
    "F0101 mem.cpp:56] Check failed: error == cudaSuccess (8 vs. 0)  invalid device function": {"error_code": 8},
    "cudaGetDeviceCount returned 38\n-> no CUDA-capable device is detected": {"error_name": "cudaErrorNoDevice"},
    "CUDA error 2 at ggml-cuda.cu:2268: out of memory\ncurrent device: 1": OOM | {"device": 1, "line": 2268},
    "CUDA error: out of memory\n  current device: 0, in function grow at C:\\a b\\g.cu:376": {"file": "C:\\a b\\g.cu"},
    "E driver.cc:328] failed call to cuInit: CUDA_ERROR_NO_DEVICE": {"api": "cuInit", "file": None},
    "E driver.cc:924] failed to allocate 1.97G (2120187392 bytes) from device: x": OOM | {"bytes": 2120187392},
    "Allocator (GPU_1_bfc) ran out of memory trying to allocate 2.00GiB. This is not a failure": {
        "severity": "warning"
    },
    "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1.5GiB.": {"bytes": 1536 * MIB},
    "cupy.cuda.memory.OutOfMemoryError: out of memory to allocate 8192 bytes (total 9000 bytes)": {"bytes": 8192},
    "CudaAPIError: [2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY": OOM | {"api": "cuMemAlloc"},
    "pycuda._driver.LaunchError: cuCtxSynchronize failed: launch failed": {"error_name": "CUDA_ERROR_LAUNCH_FAILED"},
    "std::bad_alloc: out_of_memory: CUDA error (failed to allocate 800 bytes) at: /r/mr.hpp:62": OOM | {"bytes": 800},
    "std::bad_alloc: RMM failure at:/r/pool.hpp:262: Maximum pool size exceeded": OOM | {"line": 262},
    "CUDA error: Out of memory in cuMemAlloc(&pointer, size)": OOM | {"error_name": "CUDA_ERROR_OUT_OF_MEMORY"},
    "Illegal address in cuCtxSynchronize() (device.cpp:2049)": {"file": "device.cpp", "line": 2049},
    "Error: Launch failed in CUDA queue copy_from_device (shade)": {"error_name": "CUDA_ERROR_LAUNCH_FAILED"},
    "[CUDA] Error gpu 2: </m/extra.cu>:206\nterminate\n  what():  [CUDA] Error: out of memory": OOM | {"device": 2},
    f"[09:46:57] GPU 1: {ILLEGAL} core/hash.cu line 255": {"device": 1, "file": "core/hash.cu", "line": 255},
    "flow.cu(150) : cudaSafeCall() Runtime API error 8: invalid device function.": {"error_code": 8, "line": 150},
    "a.cu(83) : getLastCudaError() CUDA error : failed : (9) invalid configuration argument.": {"error_code": 9},
    'Driver API error = 0700 "CUDA_ERROR_ILLEGAL_ADDRESS" from file <m.cpp>, line 141.': {"error_code": 700},
    "Cuda error in file 'a.cu' in line 79 : unspecified launch failure.": {"file": "a.cu", "line": 79},
    "Fatal error: kernel (misaligned address at t.cu:44)": {"error_name": "cudaErrorMisalignedAddress"},
    f"{ILLEGAL} in ../main.cu at line 71": {"file": "../main.cu", "line": 71},
    "CUDA Runtime Error at: s.cu:40\ninvalid argument cudaMemcpy(a, b, n, kind)": {"api": "cudaMemcpy", "line": 40},
    "  what():  parallel_for failed: cudaErrorInvalidDevice: x": {"error_name": "cudaErrorInvalidDevice"},
    f"CUDA failure 700: {ILLEGAL} ; GPU=3 ; expr=cudaStreamSynchronize(s);": {"device": 3, "error_code": 700},
    "ptxas error   : Entry function '_Z1k' uses too much shared data (0x10000 bytes, 0xc000 max)": {"bytes": 65536},
    "C:/w/Loss.cu:247: block: [0,0,0], thread: [1,0,0] Assertion `t >= 0` failed.": {"kernel": None, "thread_x": 1},
    "Program received signal CUDA_EXCEPTION_5, Warp Out-of-range Address.": {"kind": "hardware_exception"},
    "warning: Cuda API error detected: cudaMemcpy returned (0x4d)": {"tool": "cuda-gdb", "error_code": 77},
    "[ 5.1] NVRM: Xid (PCI:0000:3B:00 GPU-I:05): 94, pid=7, Contained": {"xid": 94, "pci_bus_id": "0000:3b:00"},
    "NVRM: GPU at 0000:0A:00.0 has fallen off the bus.": {"tool": "driver", "xid": None, "pci_bus_id": "0000:0a:00"},
    "NVRM: Xid (PCI:0000:0a:00): 79, lost\nNVRM: GPU 0000:0a:00.0: GPU has fallen off the bus.": {"xid": 79},
    f"CUDART error in Hash.cu:31 : {ILLEGAL} (77)": {"error_code": 77, "line": 31},
    f"CUDA error encountered at: mask.cu:12: 700 cudaErrorIllegalAddress {ILLEGAL}": {"error_code": 700},
    f"CUDA error: {ILLEGAL} (err_no=77)": {"error_code": 77},
    f"GPU3 init error: {ILLEGAL}": {"device": 3},
    'CUDA error at fit.cu:61 code=2 "cudaMalloc(&a, n)"': OOM | {"line": 61, "api": "cudaMalloc"},
    "CUDA error = 719 at fit.cu:61 'cudaDeviceSynchronize()'": {"error_name": "cudaErrorLaunchFailure"},
    "call to cuCtxSynchronize returned error 700: Illegal address in kernel": {"error_code": 700},
    "CUDA error at: fit.cu:33\ninvalid argument cudaGetLastError()": {"line": 33, "api": "cudaGetLastError"},
    "cudaCheckError() failed at a.cu:5 : invalid device function": {"api": None},
    "Failed to allocate device vector B (error code out of memory)!": OOM,
    "[TRT] [pool.cpp::grow::8] Error Code 1: Cuda Runtime (out of memory)": OOM | {"error_code": None},
    "OptiX Error: Unknown error (Encountered a CUDA error: launch returned (702): Timeout)": {"error_code": 702},
    "Error at driver init: Call to cuInit results in CUDA_ERROR_NO_DEVICE (100)": {"error_code": 100},
    "CudaAPIError: [CUresult.CUDA_ERROR_ASSERT] Call to cuMemFree results in CUDA_ERROR_ASSERT": {"api": "cuMemFree"},
    "ERROR: Out of GPU memory trying to allocate 3.000 GiB": OOM | {"bytes": 3 * GIB},
    "ResourceExhaustedError: failed to allocate memory [Op:Mul]": OOM,
    "MemoryError: std::bad_alloc: out_of_memory: CUDA error at: /r/mr.hpp": OOM | {"file": "/r/mr.hpp"},
    "RuntimeError: RMM error encountered at: /r/sort.cu:9: 4 RMM_ERROR_OUT_OF_MEMORY": OOM | {"line": 9},
    "OutOfMemoryError: out of resource: mm Required: 9 Hardware limit:8": {"kind": "api_error"},
    "CUDA error: LAUNCH_TIMEOUT in cuCtxSynchronize()": {"error_name": "CUDA_ERROR_LAUNCH_TIMEOUT"},
    "Failed to retain CUDA context (Launch failed)": {"error_name": "CUDA_ERROR_LAUNCH_FAILED"},
    "GPU #2: FATAL: failed to allocate device memory for the pads": OOM | {"device": 2},
    "GPU #2: out of memory\nhash_init line 77": OOM | {"function": "hash_init", "line": 77},
    'nvidia  thread #1 failed with error <hash_init>:88 "out of memory"': OOM | {"line": 88, "device": None},
    f"X 10:11:12 cuda-4  GPU error: CUDA error in func search at line 30 {ILLEGAL}": {"device": 4, "line": 30},
    "<frozen runpy>:8: run: block: [1,0,0], thread: [0,0,0] Assertion `i < 4` failed.": {"file": "<frozen runpy>"},
    "GPGPU-Sim PTX: ERROR (sieve.ptx:33) ** unknown instruction": {"file": "sieve.ptx", "line": 33},
}


@pytest.mark.parametrize(("text", "wanted"), ERRORS.items())
def test_error(text, wanted):
    assert_rows(kitlib.loads(text).findings, wanted)


@pytest.mark.parametrize(
    "text",
    [
        'printf("CUDA error: %s\\n", cudaGetErrorString(status));',
        "if (status == cudaErrorMemoryAllocation) {",
        'case CUDA_ERROR_LAUNCH_FAILED: return "unspecified launch failure"',
        "fill<<<40, 64>>>(a, n);",
        "I keep getting CUDA_ERROR_ILLEGAL_ADDRESS when it runs out of memory",
        'How do I fix "CUDA out of memory" errors?',
        "kernel: Out of memory: Killed process 123 (python)",
        "usage error: invalid argument",
        "CUDA error: no error",
        "status: unspecified launch failure",
        "OOM when allocating tensor with shape[9] and type float on /device:CPU:0 by allocator cpu",
        'raise RuntimeError("CUDA error: out of memory")',
        "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal",
        "I tried 40 blocks, 2048 threads in all",
        "Copy the data in cuMemcpy(a, b) first",
        "kernel 0, grid 1, block (0,0,0), thread (0,0,0), device 0, sm 0",
    ],
)
def test_code_and_prose_are_not_evidence(text):
    assert_rows(quietly(text).sources, {"format": "unknown"})


@pytest.mark.parametrize(
    ("text", "frame", "wanted"),
    [
        ("CUDA kernel launch with 12,800 blocks of 256 threads", "launches", {"grid_dim_x": 12800, "grid_dim_y": 1}),
        ("launching fill with grid (7, 70000, 1) block (32, 32)", "launches", {"kernel": "fill", "grid_dim_y": 70000}),
        ("gridDim=8x4 blockDim=256 smem=2048", "launches", {"grid_dim_y": 4, "block_dim_x": 256, "shared_bytes": 2048}),
        ("calling sum<<<40, (16,16), 512>>>", "launches", {"kernel": "sum", "block_dim_y": 16, "shared_bytes": 512}),
        ("Grid: 9 x 20  Block: 16 x 8", "launches", {"grid_dim_y": 20, "block_dim_y": 8}),
        ("running 90 blocks, 128 threads per block", "launches", {"grid_dim_x": 90, "block_dim_x": 128}),
        ("cudaMemGetInfo: free 1,5 GB, total 8 GB", "devices", {"free_bytes": 1536 * MIB}),
        ("* CUDA GPU  #3 05:00.0 Tesla T4 1590/5001 MHz smx:40 arch:75 mem:90/100 MB", "devices", {"sm_count": 40}),
        ("cuda-1  Using Pci Id : 05:00.0 Tesla T4 (Compute 7.5) Memory : 15 GB", "devices", {"total_bytes": 15 * GIB}),
        ("StreamExecutor device (1): Tesla T4, Compute Capability 7.5", "devices", {"compute_capability": "7.5"}),
        ("GPU memory: used = 3, free = 100.5 MB, total = 8192 MB", "devices", {"total_bytes": 8 * GIB}),
        ("cuda:1 total: 2 GiB, free: 1 GiB", "devices", {"device": 1, "free_bytes": GIB}),
        ("Allocated 64 MiB for weights on GPU 1", "allocations", {"name": "weights", "device": 1, "bytes": 64 * MIB}),
        (
            "Found device 0 with properties:\nname: Tesla K80 major: 3 minor: 7 memoryClockRate(GHz): 0.8\n"
            "pciBusID: 0000:00:04.0\ntotalMemory: 11.00GiB freeMemory: 10.00GiB",
            "devices",
            {"name": "Tesla K80", "compute_capability": "3.7", "pci_bus_id": "0000:00:04", "free_bytes": 10 * GIB},
        ),
    ],
)
def test_status_line(text, frame, wanted):
    assert_rows(kitlib.loads(text).frames[frame], wanted)


def test_pytorchs_figures_become_rows_on_the_findings_line():
    case = kitlib.load(H100 / "torch_fragmented.oom.log")
    assert_rows(
        case.allocations, *({"state": state, "bytes": 512 * MIB, "log_line": 1} for state in ("active", "cached"))
    )
    assert "1.17 GiB allowed" in case.findings["message"][0]


def test_pytorchs_message_may_be_wrapped_between_words():
    case = kitlib.loads(
        "RuntimeError: CUDA out of memory. Tried to allocate 2.00\nGiB (GPU 0; 8.00 GiB total capacity; 5.00 GiB\n"
        "already allocated; 0 bytes free; 7.00 GiB reserved in\ntotal by PyTorch)\nAny ideas? I have 8 GiB.\n"
    )
    assert_rows(case.findings, {"bytes": 2 * GIB, "device": 0})
    assert_rows(case.allocations, {"bytes": 5 * GIB}, {"bytes": 2 * GIB})
    assert_rows(case.devices, {"total_bytes": 8 * GIB, "free_bytes": 0})


def test_a_traceback_is_the_errors_stack_with_its_innermost_frame_first():
    case = kitlib.load(WILD / "log_torch11_oom_cached.log")
    assert_rows(case.backtraces, {"function": "all_distances", "line": 37, "depth": 0}, {"function": "<module>"})


def test_a_failure_that_happens_twice_is_two_findings():
    assert len(kitlib.loads("std::bad_alloc: RMM failure at:/r/pool.hpp:262: exceeded\n" * 2).findings) == 2


def test_a_run_that_a_web_page_joined_into_one_line():
    case = kitlib.loads(
        "[2017-09-22 20:05:22] GPU #0: 10 bytes free, 20 bytes total [2017-09-22 20:05:23] GPU #1: GeForce GT 1030 "
        "(3 SMX), using 12 blocks of 64 threads [2017-09-22 20:05:24] GPU #1: allocating 16 bytes (state) "
        "[ 7.1] NVRM: Xid (PCI:0000:03:00): 13, first [ 7.2] NVRM: Xid (PCI:0000:04:00): 43, second"
    )
    assert_rows(case.devices, {"device": 0, "free_bytes": 10}, {"device": 1, "sm_count": 3})
    assert_rows(case.allocations, {"name": "state"})
    assert_rows(case.findings, {"xid": 13}, {"xid": 43})


def test_pytorchs_asynchronous_allocator():
    case = kitlib.loads(
        "OutOfMemoryError: Allocation on device 1 would exceed allowed memory. (out of memory)\n"
        "Currently allocated     : 5.00 GiB\nRequested               : 2.00 GiB\n"
        "Device limit            : 6.00 GiB\nFree (according to CUDA): 0 bytes\n"
    )
    assert_rows(case.devices, {"device": 1, "total_bytes": 6 * GIB, "free_bytes": 0})
    assert "5 GiB in use + 2 GiB" in kitlib.diagnose(case).evidence.item()


@pytest.mark.parametrize(
    "text",
    [
        "Allocator (GPU_0_bfc) ran out of memory trying to allocate 300B (rounded to 300)\nLimit:  900\nInUse:  800",
        "OutOfMemoryError: Out of memory allocating 300 bytes (allocated so far: 800 bytes, limit set to: 900 bytes).",
    ],
)
def test_a_pools_own_limit(text):
    evidence = kitlib.diagnose(kitlib.loads(text)).evidence.item()
    assert evidence == "800 bytes in use + 300 bytes asked for = 1.07 KiB, against 900 bytes."


def test_the_statistics_of_a_host_pool_are_not_the_gpus():
    text = "CUDA error: out of memory\nAllocator (cuda_host_bfc) ran out of memory\nLimit:  900\nInUse:  800"
    assert kitlib.loads(text).allocations.empty


def test_xla_tells_the_launch_that_failed():
    case = kitlib.loads(
        "INTERNAL: Failed to launch CUDA kernel: fusion_3 with block dimensions: 64x1x1 and grid dimensions: "
        "2x70000x1 and shared memory size: 512: CUDA_ERROR_INVALID_VALUE: invalid argument"
    )
    assert_rows(case.findings, {"kernel": "fusion_3", "launch_id": 0, "error_name": "CUDA_ERROR_INVALID_VALUE"})
    assert_rows(case.launches, {"grid_dim_y": 70000, "block_dim_x": 64, "shared_bytes": 512})
    assert "70,000" in kitlib.diagnose(case).evidence.item()


@pytest.mark.parametrize(
    ("cell", "library"),
    [
        ("Cell In[4], line 7", "File ~/env/lib/site-packages/net.py:25, in Net.to(self)"),
        ("<ipython-input-4-a1b2> in <module>()", "~/env/lib/site-packages/net.py in to(self)"),
    ],
)
def test_a_notebooks_traceback_leads_to_its_cell(cell, library):
    case = kitlib.loads(
        f"{cell}\n      6 x = 1\n----> 7 net.to(x)\n\n{library}\n---> 25 move()\n\nRuntimeError: CUDA error: {ILLEGAL}"
    )
    assert_rows(case.backtraces, {"line": 25}, {"line": 7})
    assert kitlib.problems(case)["line"].tolist() == [7]
