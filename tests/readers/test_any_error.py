"""Errors in words that no pattern lists, what stands near them, and the lines that only mention one."""

import pytest
from reading import GIB, H100, MIB, assert_rows, marked, quietly

import kitlib

OOM = {"kind": "out_of_memory"}
PINNED = OOM | {"reason": "pinned_memory"}
ILLEGAL = "an illegal memory access was encountered"
ADDRESS = {"error_name": "cudaErrorIllegalAddress"}
TRACEBACK = 'Traceback (most recent call last):\n  File "fit.py", line 3, in <module>\n    step()\n'

ERRORS = {
    # Names, messages and numbers
    f"cuEventQuery(): {ILLEGAL}": ADDRESS | {"api": "cuEventQuery"},
    f"reef::Abort::0::CUDA error 700 in file /r/grid.cpp line 66: {ILLEGAL} !!!": {"error_code": 700, "line": 66},
    "Error 802: system not yet initialized": {"error_name": "cudaErrorSystemNotReady", "error_code": 802},
    "Error named symbol not found at line 9 in file D:\\w\\ops.cu": {"file": "D:\\w\\ops.cu", "line": 9},
    f"ERROR (tune:Free():pool.cc:34) cudaError_t 77 : \"{ILLEGAL}\" returned from 'cudaFree(p)'": {"error_code": 77},
    "what(): CUDA Error, file /r/net.cpp, func cudaSetDevice(i), line 24, error unknown error": {"file": "/r/net.cpp"},
    "a.h:57: Check failed: e == cudaSuccess || e == cudaErrorCudartUnloading CUDA: unknown error": {
        "error_name": "cudaErrorUnknown"
    },
    "cudaErrorCheck() failed at a.cu:5 : invalid argument": {"error_name": "cudaErrorInvalidValue"},
    "Oops: spmv failed with CUSPARSE_STATUS_ZERO_PIVOT at s.cu:31": {"error_name": "CUSPARSE_STATUS_ZERO_PIVOT"},
    "RuntimeError: cuFFT error: CUFFT_ALLOC_FAILED": OOM,
    "cuFFT error: 5 /r/echo.cu 97": {"error_name": "CUFFT_INTERNAL_ERROR", "line": 97},
    "cuBLAS API failed with status 15": {"error_name": "CUBLAS_STATUS_NOT_SUPPORTED"},
    "cuBLAS error 2 at a.cu:3": {"kind": "api_error", "error_name": None, "error_code": None},
    "CUSPARSE ERROR (code = 7, internal error) at mul.c:11": {"error_name": "CUSPARSE_STATUS_INTERNAL_ERROR"},
    "CUDA error: the resource allocation failed": OOM | {"error_name": "CUBLAS_STATUS_ALLOC_FAILED"},
    "cudnnFinalize failed: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH": {"api": "cudnnFinalize"},
    "Failed, NCCL error ring.cu:62 'invalid argument'": {"error_name": "ncclInvalidArgument", "line": 62},
    "n1:12:34 [3] net.cc:15 NCCL WARN Cuda failure 1 'invalid argument'": {"error_name": "cudaErrorInvalidValue"},
    "CUDA_EXCEPTION_2, Lane User Stack Overflow.": {"kind": "hardware_exception"},
    "Pyramid::Reduce:\tinvalid device function.": {"error_name": "cudaErrorInvalidDeviceFunction"},
    "BlurRows: too many resources requested for launch": {"error_name": "cudaErrorLaunchOutOfResources"},
    "CUDA error !! <out of memory> !!": {"error_name": "cudaErrorMemoryAllocation"},
    f"CUDA Error, file n.cpp, func cudaMemcpy({'buffer, ' * 20}kind), line 7, error {ILLEGAL}": {"file": "n.cpp"},
    "CU Error (719)": {"error_name": "cudaErrorLaunchFailure", "error_code": 719},
    "error: CUDA driver is too old: cudaErrorUnsupportedPtxVersion": {"error_name": "cudaErrorUnsupportedPtxVersion"},
    "CU Error (1)": {"error_name": None, "error_code": 1},
    # A file or a folder may be named like a call.
    f"Error in file <cudaBlur.cu>, line 8 : {ILLEGAL}": {"file": "cudaBlur.cu", "api": None},
    f"/r/cudaTools/a.cu:8: cudaFree failed: {ILLEGAL}": {"api": "cudaFree"},
    # The place is the check's, not the logger's or the handler's.
    f"E0101 log.cc:59] CUDA error at ../src/pick.cc:56 - {ILLEGAL}": {"file": "../src/pick.cc"},
    f"E0101 log.cc:59] sync failed: {ILLEGAL}": {"file": None},
    f"Error: up.cu:80: Exception in hist: help.cuh:43: {ILLEGAL}": {"file": "help.cuh", "line": 43},
    f"0: 1: [a.cu::f::4] Error Code 1: Cuda Runtime ({ILLEGAL})": {"process_rank": 0, "error_code": None, "line": 4},
    f"what():  reef error [/r/pool.hpp:21]: cudaFree failed: {ILLEGAL}": {"file": "/r/pool.hpp", "line": 21},
    f"ERROR [log.cc:59]: cudaFree failed: {ILLEGAL}": {"file": None},
    # Memory, in a program's own words
    "Assertion 'cudaMalloc(p, n) == cudaSuccess' failed at m.cpp:20; Failed to cudaMalloc 4096 bytes": {"bytes": 4096},
    "RuntimeError: Failed to allocate 2 GiB on device 'cuda:1'": OOM | {"bytes": 2 * GIB, "device": 1},
    "ERROR Failed to allocate a region of 512 MB. CUDA error: 'out of memory'": {"bytes": 512 * MIB},
    "cudaMallocHost failed to allocate 8 GiB of pinned memory: out of memory": PINNED | {"bytes": 8 << 30},
    "cuda/pool.h:30: Error: Out of memory. Requested 17476.9; Free 2255.5": OOM | {"bytes": None},
    "Out of memory error on GPU 1. Cannot allocate 1.5GB memory on GPU 1": OOM | {"bytes": 1536 * MIB},
    "OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory.": {"bytes": 2**60},
    "ValueError: No available memory for the cache blocks.": OOM,
    "ERROR: Not enough memory on accelerator (src/gpu/pair.h:12)": OOM | {"line": 12},
    "cudaMallocAsync(stream = 7, bytes = 4096) failed with error: out of memory": OOM | {"bytes": 4096},
    "cudaMallocHost( bytes = 4096 ) failed with error: out of memory": PINNED | {"bytes": 4096},
    "cudaMalloc(&p, bytes = 4 * n) failed with error: out of memory": OOM | {"bytes": None},
    # The lines round it
    "In file src/gpu/fold.cpp:88\nCU Error (719)\n\nIn file src/api.cpp:5": {"file": "src/gpu/fold.cpp", "line": 88},
    "reef (while loading): CUDA Exception:\nout of memory": OOM,
    f"Error in file halo.c at line 31\nCUDA error 77: {ILLEGAL}": {"file": "halo.c", "line": 31},
    f"# reef: FATAL: {ILLEGAL}\n# reef: occurred in file 'reef.cpp' in line 52.": {"file": "reef.cpp", "line": 52},
    "ERROR: CudaTiles out of memory\n [requestedSpace: 4096 B]\n [totalFreeSpace: 512 B]": {"bytes": 4096},
    f"CUDA status Error: file: ./k.cu : () : line: 74 : built today\n\nCUDA Error: {ILLEGAL}": {"line": 74},
    f"Source file: src/sync.cuh (line 229)\n\nFatal error:\ncudaStreamSynchronize failed: {ILLEGAL}": {"line": 229},
    f"FATAL ERROR: CUDA error cudaFree(p) in file t.cu, line 15\n on Pe 4: {ILLEGAL}": {"api": "cudaFree", "line": 15},
    "call to cuMemcpy returned error 700: Illegal address\n File: /r/b.f90\n Line: 44": {
        "file": "/r/b.f90",
        "line": 44,
    },
    "call to cuMemAlloc returned error 2: Out of memory\n File: /r/flux.fpp\n Function: set_up:17\n Line: 24": {
        "file": "/r/flux.fpp",
        "function": "set_up",
        "line": 24,
    },
    "CUDA Error:\n  File: a.cuh\n  Line: 2\n  Error text: out of memory": OOM | {"file": "a.cuh", "line": 2},
    "thread 'main' panicked at src/gpu.rs:51:24:\nErr value: DriverError(CUDA_ERROR_UNKNOWN)": {"line": 51},
    "OSError: CUDNN error(9), CUDNN_STATUS_NOT_SUPPORTED.\n [Hint: 'CUDNN_STATUS_NOT_SUPPORTED'. No.] (at c.cu:2)": {
        "line": 2
    },
    "File: old.cu\nLine: 1\n" + "step\n" * 9 + f"CUDA error: {ILLEGAL}": {"file": None},
    # A paste inside a sentence
    f"I get this: RuntimeError: CUDA error: {ILLEGAL}": ADDRESS,
    "UserWarning: Did you call it twice? Error 803: system has unsupported display driver / cuda driver combination": {
        "error_code": 803
    },
}
REASONS = {
    "Failed to initialize NVML: Driver/library version mismatch": "driver_mismatch",
    "RuntimeError: Found no NVIDIA driver on your system.": "no_driver",
    "ImportError: libcuda.so.1: cannot open shared object file": "no_driver",
    "[h264_nvenc @ 0x5a10] Cannot load libnvidia-encode.so.1": "no_video_library",
    "OSError: libnvcuvid.so.1: cannot open shared object file": "no_video_library",
    "ImportError: /e/libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1": "library_version",
    "RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 1, 0)": "library_version",
    "Could not load library libcudnn_ops_infer.so.8.": "library_missing",
    "n1:2:3 [0] shm.cc:72 NCCL WARN Error: failed to extend /dev/shm/nccl-a to 96 bytes": "host_shared_memory",
    "ERROR: Bus error in worker. This might be caused by insufficient shared memory (shm).": "host_shared_memory",
    "RuntimeError: nvrtc: error: invalid value for --gpu-architecture (-arch)": "card_not_in_build",
    "nvcc fatal   : Unsupported gpu architecture 'compute_120'": "card_not_in_build",
    "CUDA error = 9x9 in the tiler": "unknown_exception",
    "[ERROR] solver: cusolverDnCgetrs failed": "unknown_exception",
    f"{TRACEBACK}RuntimeError: GPU plan creation went wrong": "unknown_exception",
}


@pytest.mark.parametrize(("text", "wanted"), ERRORS.items())
def test_error(text, wanted):
    case = kitlib.loads(text)
    assert_rows(case.findings, wanted)
    assert_rows(case.sources, {"ending": None})


@pytest.mark.parametrize(("text", "reason"), REASONS.items())
def test_reason(text, reason):
    assert_rows(kitlib.loads(text).findings, {"kind": "other", "reason": reason})


@pytest.mark.parametrize(
    "text",
    [
        "If you get `CUDA error: invalid device function` errors, look at the paths above.",
        "This patch fixes the error: CUDA error: misaligned address",
        'I keep getting "CUDA error: out of memory" when I train.',
        "Has anyone seen error: CUBLAS_STATUS_NOT_INITIALIZED before?",
        "cudaErrorIllegalAddress is a sticky error",
        "Possible errors: cudaErrorInvalidValue, cudaErrorMemoryAllocation",
        "The manual says that error 700 (cudaErrorIllegalAddress) leaves the context unusable.",
        "Earlier we had cuBLAS error 13 but the upgrade solved it",
        "// CUDA error: out of memory is handled below",
        "test_pool.py::test_error[cudaErrorMemoryAllocation] PASSED",
        "W dso_loader.cc:64] Could not load dynamic library 'x'; libcudart.so.11.0: cannot open shared object file",
        "n1:2:3 [0] NCCL INFO Plugin load returned 2 : libnccl-net.so: cannot open shared object file",
        "WARNING: libnvcuvid.so.1: cannot open shared object file, decoding on the CPU",
        "E cuda_dnn.cc:83] Unable to register cuDNN factory: one has already been registered",
        "WARNING: failed to allocate GPU memory, falling back to a smaller tile",
        "will return ::cudaErrorInvalidValue.",
        "full = binding.CUresult.CUDA_ERROR_OUT_OF_MEMORY",
        'FAIL("CUDA driver error: unknown error");  \\',
        "CUSOLVER_STATUS_SUCCESS",
        "cudaMalloc returned 0",
        "CUDA error: 0",
        "On abort: the stream is closed",
        "Max error: 0.0001",
        "Mean CU error: 3",
        "reef: Java Exception:\nout of memory",
        "The printer's driver is too old",
        "WARNING: the CUDA driver is too old, falling back to the CPU",
        "If your NVIDIA driver is too old, update it.",
        'puts("error: CUDA driver is too old");',
        "Your NVIDIA driver is too old.",
        "Maybe the NVIDIA driver is too old.",
        "I think the CUDA driver is too old",
        "This fixes nvcc fatal : Unsupported gpu architecture 'compute_30'",
    ],
)
def test_a_mention_is_not_evidence(text):
    assert_rows(quietly(text).sources, {"format": "unknown", "ending": None})


def test_an_unknown_failure_on_the_gpu_keeps_its_place():
    case = kitlib.loads("/r/joints.cpp (85) : internal error : GPU solveJoints did not start")
    assert_rows(case.findings, {"reason": "unknown_exception", "file": "/r/joints.cpp", "line": 85})


def test_the_gpus_figures_go_on_the_errors_line():
    case = kitlib.loads("start\nbad_alloc: cudaErrorMemoryAllocation\n- Free memory: 2 GB\n- Requested memory: 3 GB")
    assert_rows(case.findings, {"bytes": 3 * GIB, "log_line": 2})
    assert_rows(case.devices, {"free_bytes": 2 * GIB, "log_line": 2})


def test_a_pools_free_memory_is_not_the_gpus():
    case = kitlib.loads("cuda/memory_pool.h:30: Error: Out of memory. Requested 8 MB; Free 5 MB")
    assert_rows(case.findings, {"bytes": 8 * MIB})
    assert case.devices.empty


def test_each_block_of_fields_keeps_its_own():
    block = "CUDA Error:\n  File: {}\n  Error text: misaligned address\n"
    assert_rows(kitlib.loads(block.format("a.cu") + block.format("b.cu")).findings, {"file": "a.cu"}, {"file": "b.cu"})


@pytest.mark.parametrize(
    ("printed", "thrown", "lines"),
    [
        (f"a.cu:3: error: {ILLEGAL}", f"call failed: {ILLEGAL}", [3]),
        (f"error: {ILLEGAL}", f"a.cu:3: {ILLEGAL}", [3]),
        (f"a.cu:3: error: {ILLEGAL}", f"a.cu:9: {ILLEGAL}", [3, 9]),
        (f"a.cu:3: error: {ILLEGAL}", "call failed: misaligned address", [3, None]),
        (f"what():  a.cu:3: {ILLEGAL}", f"a.cu:3: {ILLEGAL}", [3, 3]),
    ],
)
def test_an_error_that_is_printed_and_then_thrown_is_one_finding(printed, thrown, lines):
    case = kitlib.loads(f"{printed}\nterminate called after throwing an instance of 'Oops'\n  what():  {thrown}\n")
    assert_rows(case.findings, *({"line": line} for line in lines))
    assert_rows(case.sources, {"ending": None})


def test_a_programs_own_handler_repeats_the_error_too():
    said = "gpu/stack.h:12: Error: Out of memory. Requested 64 MB"
    case = kitlib.loads(f'{said}\nuncaught exception:\n  address -> 0x10\n  what() -> "{said}"\n')
    assert_rows(case.findings, {"bytes": 64 * MIB})


def test_a_timeout_is_one_finding_for_each_rank():
    told = (
        "[E group.cpp:4] [Rank {}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=BROADCAST)\n"
    )
    case = kitlib.loads(told.format(0) + told.format(3) + "  what():  " + told.format(0))
    assert_rows(case.findings, {"process_rank": 0}, {"process_rank": 3})
    assert_rows(case.sources, {"ending": None})


@pytest.mark.parametrize(
    "ending",
    [
        "WidgetError: no luck",
        "reef.jobs.GaveUp: no luck",
        "ValueError: invalid argument: gpu must be an int",
        "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 8000000000 bytes",
        "Out of memory: Killed process 123 (gpu_worker)",
        "OSError: [Errno 12] Cannot allocate memory: '/gpu/data'",
        "Segmentation fault (core dumped)",
        "run.sh: line 4: 123 Killed     python fit.py",
        "mpirun noticed that process rank 0 exited on signal 11",
        "what():  vector::_M_range_check",
        "FATAL: the mesh is torn",
        "reef::Abort::2::the mesh is torn",
        "SIGABRT",
        "SIGSEGV: segmentation violation",
        "Error: not enough memory on device /dev/sda1",
    ],
)
def test_an_unknown_crash_is_kept_and_is_never_clean(ending):
    case = kitlib.loads(f"{(H100 / 'nvidia_smi.log').read_text()}\n{TRACEBACK}{ending}\n")
    assert case.findings.empty
    assert_rows(case.sources, {"ending": ending})
    assert kitlib.status(case) == "not checked"
    assert ending[:30] in str(case)


def test_only_what_follows_the_last_error_is_an_ending():
    error = f"RuntimeError: CUDA error: {ILLEGAL}\n"
    assert_rows(kitlib.loads(f"KeyError: 'a'\n{error}Aborted (core dumped)\n").sources, {"ending": None})
    case = kitlib.loads(f"{error}KeyError: 'a'\nSegmentation fault\n")
    assert_rows(case.sources, {"ending": "KeyError: 'a'; Segmentation fault"})
    assert len(case.findings) == 1


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("========= Target application returned an error", "not checked"),
        ("========= Warning: Confidential compute mode detected. compute-sanitizer will be disabled.", "not checked"),
        ("ERROR: this test expects to be told so", "clean"),
    ],
)
def test_a_sanitizer_with_no_errors(line, status):
    text = f"{marked('COMPUTE-SANITIZER')}{line}\n{marked('ERROR SUMMARY: 0 errors')}"
    assert kitlib.status(kitlib.loads(text)) == status
    assert kitlib.status(kitlib.loads(text.replace("=========", "[rank0]:"))) == status
