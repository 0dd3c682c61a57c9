"""Ordinary Numba CUDA code under `sanitize` and `run`."""

import contextlib
import sys

import numpy as np
import pytest
from numba import cuda, float32, vectorize
from numba.cuda.cudadrv import devices, driver

import kitlib


@cuda.jit
def fill(out, value):
    out[cuda.grid(1)] = value


def line_of(kernel, below_decorator):
    return kernel.py_func.__code__.co_firstlineno + below_decorator


def test_a_finding_has_its_buffer_thread_block_and_line():
    case = kitlib.run(fill, 2, 32, np.zeros(63, np.float32), 1)
    (finding,) = case.findings.itertuples()
    assert (finding.kernel, finding.alloc_name, finding.offset, finding.alloc_bytes) == ("fill", "out", 252, 252)
    assert (finding.thread_x, finding.block_x, finding.file, finding.line) == (31, 1, __file__, line_of(fill, 2))
    assert case.listings.set_index("line")["text"][finding.line].strip() == "out[cuda.grid(1)] = value"


def test_arrays_and_kernels_outlast_their_block_and_nothing_stays_patched():
    owners = driver.driver, devices._runtime, cuda.dispatcher._Kernel, cuda.dispatcher
    before = [dict(vars(owner)) for owner in owners]
    with kitlib.sanitize():
        array = cuda.to_device(np.zeros(64))
        fill[1, 32](array, 1.0)
    with kitlib.sanitize() as second:
        fill[1, 16](array[48:], 2.0)
    assert array.copy_to_host().tolist() == [1] * 32 + [0] * 16 + [2] * 16
    assert second.case.findings.empty
    assert [dict(vars(owner)) for owner in owners] == before


def test_an_exception_in_the_block_leaves_it_not_checked():
    with pytest.raises(ZeroDivisionError), kitlib.sanitize() as run:
        _ = 1 / 0
    assert not run.case.sources["complete"][0]


def test_a_copy_of_what_was_never_written():
    with kitlib.sanitize() as run:
        array = cuda.device_array(40, np.int32)
        fill[1, 32](array, 1)
        array[:32].copy_to_host()
        array.copy_to_host()
    (finding,) = run.case.findings.itertuples()
    assert (finding.kind, finding.offset, finding.bytes, finding.file) == ("uninitialized_read", 128, 32, __file__)


def test_use_after_free():
    read = kitlib.Kernel.from_cuda("__global__ void read(int* p, int* out) { *out = *p; }")
    with kitlib.sanitize() as run:
        address = cuda.to_device(np.int32([1])).__cuda_array_interface__["data"][0]
        kitlib.run(read, 1, 1, address, np.int32([0]))
    assert run.case.findings["message"][0].endswith("which was freed")


def test_streams_records_halves_and_print(capsys):
    @cuda.jit
    def halve(points):
        point = points[cuda.grid(1)]
        point.y = np.float16(point.x) * np.float16(0.5)
        print("point", point.x)

    points = np.rec.array([(1, 0), (3, 0)], np.dtype([("x", np.int32), ("y", np.float32)], align=True))
    with kitlib.sanitize() as run:
        stream = cuda.stream()
        on_device = cuda.to_device(points, stream)
        halve[1, 2, stream](on_device)
        assert on_device.copy_to_host(stream=stream)["y"].tolist() == [0.5, 1.5]
    assert run.case.findings.empty
    assert capsys.readouterr().out == "point 1\npoint 3\n"


def test_a_debug_kernels_exception_is_a_finding_on_its_line():
    @cuda.jit(debug=True, opt=False)
    def check(values):
        if values[cuda.grid(1)] < 0:
            raise ValueError("negative")

    (finding,) = kitlib.run(check, 1, 4, np.int32([1, -1, 2, -1])).findings.itertuples()
    assert (finding.kind, finding.message, finding.occurrences) == ("device_assert", "ValueError: negative", 2)
    assert (finding.thread_x, finding.line) == (1, line_of(check, 3))


def test_a_shared_array_has_its_variables_name():
    @cuda.jit
    def stale(out):
        tile = cuda.shared.array(32, float32)
        tile[cuda.threadIdx.x] = 1
        out[0] = tile[out.size + 31]

    assert kitlib.run(stale, 1, 1, np.zeros(1)).findings["alloc_name"].tolist() == ["tile"]


@pytest.mark.parametrize(
    ("grid", "block", "shared", "words"),
    [(1, 2048, 0, "1,024"), (0, 32, 0, "grid"), ((1, 70_000), 1, 0, "65,535"), (1, 32, 300_000, "shared")],
)
def test_an_impossible_launch_is_a_finding_at_the_launching_line(grid, block, shared, words):
    (finding,) = kitlib.run(fill, grid, block, np.zeros(1), 1, shared=shared).findings.itertuples()
    assert (finding.kind, finding.file) == ("api_error", __file__)
    assert words in finding.message


def test_a_gpus_memory_applies_by_name_or_by_row():
    def allocate(device):
        with kitlib.sanitize(device=device) as run:
            cuda.device_array(7 << 30, np.uint8)
        return run.case

    small = allocate("GeForce GTX 1060 6GB")
    assert small.findings[["kind", "bytes"]].to_numpy().tolist() == [["out_of_memory", 7 << 30]]
    assert allocate(small.devices.iloc[0]).findings["kind"].tolist() == ["out_of_memory"]
    assert allocate(None).findings.empty


def test_a_run_s_memory_at_its_failure_has_the_user_s_lines():
    with kitlib.sanitize(device="GeForce GTX 1060 6GB") as run:
        arrays = [cuda.device_array(size << 30, np.uint8) for size in (4, 3)]
    live = kitlib.memory_at(run, "failure")
    assert live[["bytes", "file"]].to_numpy().tolist() == [[arrays[0].nbytes, __file__]]
    assert kitlib.diagnose(run)["evidence"][0].startswith("4 GiB in use + 3 GiB asked for = 7 GiB")


def test_a_kernel_of_numba_cuda_mlir():
    from numba_cuda_mlir import cuda

    @cuda.jit
    def number(out):
        out[cuda.threadIdx.x] = cuda.threadIdx.x

    out = np.zeros(31, np.int32)
    (finding,) = kitlib.run(number, 1, 32, out).findings.itertuples()
    assert (finding.alloc_name, finding.thread_x, finding.line) == ("out", 31, line_of(number, 2))
    assert out.tolist() == list(range(31))
    with kitlib.sanitize() as run, pytest.raises(kitlib.NotCheckedError, match="numbers, tuples and plain"):
        kitlib.run(number, 1, 1, np.zeros(1, [("x", "i4")]))
    assert kitlib.status(run) == "not checked"


def test_numbas_simulator_is_refused(monkeypatch):
    monkeypatch.setattr(cuda.config, "ENABLE_CUDASIM", 1)
    with pytest.raises(kitlib.NotCheckedError, match="NUMBA_ENABLE_CUDASIM"):
        kitlib.run(fill, 1, 1, np.zeros(1), 1)


@pytest.mark.parametrize("read", [lambda idle, busy: np.concatenate([idle, busy]), lambda _, busy: busy.astype("f4")])
def test_each_pinned_array_that_numpy_reads_is_seen(read):
    with kitlib.sanitize() as run:
        idle = cuda.pinned_array(4)
        busy = cuda.pinned_array(4)
        stream = cuda.stream()
        cuda.to_device(np.ones(4)).copy_to_host(busy, stream)
        read(idle, busy)
    assert kitlib.diagnose(run)["rule"].tolist() == ["stream_race"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((print, 1, 1), {}, "takes a kitlib.Kernel"),
        ((fill, 1.5, 1), {}, "one to three integers"),
        ((fill, 1, 1), {"backend": "tpu"}, '"cpu" or "gpu"'),
        ((fill, 1, 1), {"tools": ["memcheck"]}, 'for backend="gpu"'),
        ((fill, 1, 1), {"device": "Voodoo 3"}, "No GPU called"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(arguments, options, message):
    with pytest.raises(kitlib.KitlibError, match=message):
        kitlib.run(*arguments, **options)


@pytest.mark.filterwarnings("error")
def test_numbas_own_kernels_draw_no_finding_and_no_warning():
    with kitlib.sanitize() as run:

        @vectorize(["f8(f8, f8)"], target="cuda")
        def add(a, b):
            return a + b

        sums = add(cuda.to_device(np.arange(6.0)), 1)
        assert sums.reshape(2, 3).T.copy_to_host().tolist() == [[1, 4], [2, 5], [3, 6]]
    assert run.case.findings.empty


def test_a_linked_c_function_with_no_result():
    source = cuda.CUSource('extern "C" __device__ void greet(int n) { printf("%d\\n", n); }')
    greet = cuda.declare_device("greet", "void(int32)", link=source, abi="c")

    @cuda.jit
    def kernel(out):
        greet(7)
        out[0] = 1

    assert kitlib.run(kernel, 1, 1, out := np.zeros(1)).findings.empty
    assert out[0] == 1


@pytest.mark.gpu
def test_a_kernel_compiled_in_a_block_still_links_for_a_real_gpu():
    with kitlib.sanitize():

        @cuda.jit("void(float16[:])")
        def double(halves):
            halves[0] += halves[0]

        (compiled,) = double.overloads.values()
        assert compiled.library.get_cubin().code.startswith(b"\x7fELF")


@pytest.mark.parametrize(
    "task", [lambda: kitlib.sanitize().__enter__(), lambda: kitlib.sanitize("gpu"), lambda: kitlib.Kernel.from_cuda("")]
)
def test_without_numba_cuda_the_error_says_what_is_missing(task, monkeypatch):
    monkeypatch.delattr("kitlib.running.frontends.numba.patches", raising=False)
    for module in ("cuda", "kitlib.running.frontends.numba.patches", "kitlib.running.gpu.gpu_backend"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(kitlib.NotCheckedError, match="needs numba-cuda"):
        task()


def test_managed_memory_may_exceed_the_gpu():
    with kitlib.sanitize(device="GeForce GTX 1060 6GB") as run:
        cuda.managed_array(8 << 30, np.uint8)
    assert run.case.findings.empty


def test_forall_picks_a_block_that_the_kernels_registers_allow():
    @cuda.jit
    def heavy(a, out):
        held = cuda.local.array(48, np.float64)
        for j in range(48):
            held[j] = a[j]
        for _ in range(int(a[0])):
            for j in range(48):
                held[j] = held[j] * held[(j + 7) % 48] + 1.0
        for j in range(48):
            out[cuda.grid(1) % out.size] += held[j]

    with kitlib.sanitize(device="A100 40GB") as run:
        heavy.forall(1)(np.ones(48), np.zeros(1024))
    (launch,) = run.case.launches.itertuples()
    assert run.case.findings.empty
    assert launch.registers > 64 and launch.block_dim_x < 1024


@pytest.mark.parametrize("reset", ["cuda.close()", "cuda.current_context().reset()", "cuda.gpus[0].reset()"])
@pytest.mark.parametrize("use", ["fill[1, 8](old, 1.0)", "old.copy_to_host()", "old.copy_to_device(np.ones(8))"])
def test_a_reset_frees_the_device_arrays(reset, use):
    with kitlib.sanitize() as run:
        old = cuda.to_device(np.zeros(8))
        eval(reset)
        fill[1, 8](cuda.device_array(8), 1.0)
        assert run.case.findings.empty
        with contextlib.suppress(driver.CudaAPIError):
            eval(use, globals(), {"old": old})
    assert kitlib.diagnose(run)["rule"].tolist() == ["use_after_free"]


def test_the_device_has_every_attribute_that_a_gpu_has():
    with kitlib.sanitize(device="Tesla T4"):
        device = cuda.get_current_device()
        assert (device.MULTIPROCESSOR_COUNT, device.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) == (40, 64 * 1024)
        assert (device.TOTAL_CONSTANT_MEMORY, device.MAXIMUM_TEXTURE2D_HEIGHT) == (65_536, 65_536)
        assert device.compute_capability == (device.COMPUTE_CAPABILITY_MAJOR, device.COMPUTE_CAPABILITY_MINOR)
        assert (device.CONCURRENT_KERNELS, device.INTEGRATED) == (1, 0)
        assert not hasattr(device, "COLOUR")


@pytest.mark.parametrize("asks_for_lines", [True, False])
def test_only_a_kernel_that_asks_for_lines_is_warned_that_it_has_no_source(asks_for_lines, recwarn):
    names = {}
    exec("def clear(out):\n    out[0] = 0", names)
    kitlib.run(cuda.jit(lineinfo=asks_for_lines)(names["clear"]), 1, 1, np.ones(1))
    assert any("Could not find source" in str(each.message) for each in recwarn) == asks_for_lines
