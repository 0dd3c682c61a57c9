"""Handles and their modes, statuses, and the copies of vectors and matrices."""

from kitlib.reference.statuses import STATUSES
from kitlib.running.abi.call_table import add_call, call, call_without_device
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Process
from kitlib.running.compilers import cublas
from kitlib.running.cuda.blas.operands import BlasHandle
from kitlib.running.cuda.errors import CallError, Error, invalid_value
from kitlib.running.cuda.memory import transfers
from kitlib.running.cuda.memory.buffers import Kind
from kitlib.running.cuda.memory.pointers import locate_kind
from kitlib.running.cuda.memory.transfers import Direction, Extent, Pitched
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.order import Stream

_STATUSES = {status.code: (status.name, status.message or "") for status in STATUSES if status.library == "cuBLAS"}
_STATUSES[0] = "CUBLAS_STATUS_SUCCESS", "success"
_UNKNOWN = "<unknown>", "<unknown>"


@call
def cublasCreate(process: Process, result: Pointer) -> None:
    capture.refuse_unsafe_call(process.context)  # it allocates
    result.set(process.resources.add(BlasHandle()).handle)


@call
def cublasDestroy(process: Process, handle: BlasHandle) -> None:
    """It frees memory of its own, and so waits for the device."""
    capture.refuse_unsafe_call(process.context)
    process.context.finish()
    process.resources.destroy(handle)


@call
def cublasLtCreate(process: Process, result: Pointer) -> None:
    result.set(process.resources.add(BlasHandle()).handle)


@call
def cublasLtDestroy(process: Process, handle: BlasHandle) -> None:
    process.resources.destroy(handle)


@call_without_device
def cublasGetVersion(process: Process, handle: int, result: Pointer) -> None:
    result.set(cublas.VERSION)


@call_without_device
def cublasGetProperty(process: Process, part: int, result: Pointer) -> None:
    if part not in range(3):
        raise invalid_value(f"{part} is not a libraryPropertyType")
    result.set(cublas.VERSION // 100 ** (2 - part) % 100)


@call_without_device
def cublasGetStatusName(process: Process, status: int) -> int:
    return process.constant(_STATUSES.get(status, _UNKNOWN)[0])


@call_without_device
def cublasGetStatusString(process: Process, status: int) -> int:
    return process.constant(_STATUSES.get(status, _UNKNOWN)[1])


@call
def cublasSetStream(process: Process, handle: BlasHandle, stream: int) -> None:
    Stream.find(process.context, stream)
    handle.stream = stream


@call
def cublasGetStream(process: Process, handle: BlasHandle, result: Pointer) -> None:
    result.set(handle.stream)


@call
def cublasSetWorkspace(process: Process, handle: BlasHandle, address: int, size: int) -> None:
    """It is never used here, but a GPU's routines may use all of it."""
    if size:
        locate_kind(process.context, address, size, Kind.DEVICE, Kind.MANAGED)


def _add_mode(name: str, mode: str) -> None:
    add_call(f"cublasSet{name}", lambda _, handle, value: handle.set_mode(mode, value), [BlasHandle, int])
    add_call(f"cublasGet{name}", lambda _, handle, result: result.set(handle.modes[mode]), [BlasHandle, Pointer])


def _add_copies(verb: str, direction: Direction) -> None:
    """A vector is a matrix of one row."""

    def matrix(process: Process, *arguments: int, stream: Stream | None = None) -> None:
        rows, columns, size, source, source_ld, target, target_ld = arguments
        if min(rows, columns) < 0 or min(size, source_ld, target_ld) <= 0:
            raise invalid_value("a size is negative, or a step between elements or columns is not positive")
        ends = Pitched(target, target_ld * size), Pitched(source, source_ld * size)
        context = process.context
        try:
            work = transfers.copy_rows(context, *ends, Extent(rows * size, columns), direction, waits=not stream)
            context.submit(stream or Stream.find(context), work)
        except CallError as failure:
            failure.error = Error.cudaErrorMapBufferObjectFailed
            raise

    add_call(f"cublas{verb}Matrix", matrix, [int] * 7)
    add_call(f"cublas{verb}Vector", lambda process, *given: matrix(process, 1, *given), [int] * 6)
    add_call(
        f"cublas{verb}MatrixAsync",
        lambda process, *given: matrix(process, *given[:-1], stream=given[-1]),
        [*[int] * 7, Stream],
    )
    add_call(
        f"cublas{verb}VectorAsync",
        lambda process, *given: matrix(process, 1, *given[:-1], stream=given[-1]),
        [*[int] * 6, Stream],
    )


_add_mode("PointerMode", "pointer_mode")
_add_mode("MathMode", "math_mode")
_add_mode("AtomicsMode", "atomics_mode")
_add_mode("SmCountTarget", "sm_count")
_add_copies("Set", Direction.cudaMemcpyHostToDevice)
_add_copies("Get", Direction.cudaMemcpyDeviceToHost)
