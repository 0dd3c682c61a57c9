"""The script that a worker runs: it serves calls to a `Driver` over the socket that is its standard input.

It imports only the standard library, so that a crashed worker is soon replaced.
"""

import ctypes
import mmap
import pickle
import socket
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

_KEPT_MODULES = 64
_PAGE = 2 << 20
_FOUR_GIB = 1 << 32
_SPREAD = 16 * _FOUR_GIB
# Keeps the low half of a pointer from looking like a small integer.
_SKEW = 0xA5A0_0000
# Numbers from cuda.h.
_SM_COUNT = 16
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_REGISTERS = 4
_MAX_DYNAMIC_SHARED = 8
_STACK_LIMIT = 0


class Failure(Exception):
    """Its arguments are the call, and the driver's name and number for the error."""


class Driver:
    """The first visible GPU, through the real CUDA driver."""

    def __init__(self) -> None:
        self._modules: dict[bytes, c_void_p] = {}
        self._allocations: list[int] = []
        self._mappings: list[tuple[int, int]] = []
        self._reservations: list[tuple[int, int]] = []

    def _call(self, name: str, *args: Any) -> None:
        if code := getattr(self._library, name)(*(c_uint64(arg) if isinstance(arg, int) else arg for arg in args)):
            self._library.cuGetErrorName(code, byref(text := c_char_p()))
            raise Failure(name.removesuffix("_v2"), (text.value or b"CUDA_ERROR_UNKNOWN").decode(), code)

    def _get(self, kind: Any, name: str, *args: Any) -> Any:
        self._call(name, byref(result := kind()), *args)
        return result.value

    def start(self) -> int:
        """The newest CUDA version that the driver supports, as 13000 for 13.0; or 0 if there is no driver."""
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError:
            return 0
        self._call("cuInit", 0)
        return self._get(c_int, "cuDriverGetVersion")

    def is_sanitized(self) -> bool:
        return "libsanitizer-collection" in Path("/proc/self/maps").read_text()

    def gpus(self) -> list[dict[str, Any]]:
        """In CUDA's order. This makes no context."""
        return [self._gpu(number) for number in range(self._get(c_int, "cuDeviceGetCount"))]

    def _gpu(self, number: int) -> dict[str, Any]:
        name = ctypes.create_string_buffer(256)
        bus = ctypes.create_string_buffer(32)
        self._call("cuDeviceGetName", name, len(name), number)
        self._call("cuDeviceGetPCIBusId", bus, len(bus), number)
        sm_count, major, minor = (
            self._get(c_int, "cuDeviceGetAttribute", attribute, number)
            for attribute in (_SM_COUNT, _CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
        return {
            "name": name.value.decode(),
            "compute_capability": f"{major}.{minor}",
            "sm_count": sm_count,
            "total_bytes": self._get(c_size_t, "cuDeviceTotalMem_v2", number),
            "pci_bus_id": bus.value.decode().lower().partition(".")[0],
        }

    def open(self) -> None:
        self._call("cuCtxSetCurrent", self._get(c_void_p, "cuDevicePrimaryCtxRetain", 0))

    def free_bytes(self) -> int:
        return self._get(c_size_t, "cuMemGetInfo_v2", byref(c_size_t()))

    def allocate(self, size: int) -> int:
        self._allocations.append(self._get(c_uint64, "cuMemAlloc_v2", max(size, 1)))
        return self._allocations[-1]

    def allocate_apart(self, size: int) -> int:
        """Memory with nothing else for 32 GiB on either side, so that a stray address still shows its buffer."""
        size = (size // _PAGE + 1) * _PAGE
        reserved = size + _SPREAD + 2 * _FOUR_GIB
        start = self._get(c_uint64, "cuMemAddressReserve", reserved, 0, 0, 0)
        self._reservations.append((start, reserved))
        address = (start + _SPREAD // 2 + _FOUR_GIB) // _FOUR_GIB * _FOUR_GIB + _SKEW
        # A CUmemAllocationProp and a CUmemAccessDesc, for GPU 0.
        pinned_on_gpu = (c_int * 8)(1, 0, 1, 0)
        read_and_write = (c_int * 3)(1, 0, 3)
        memory = self._get(c_uint64, "cuMemCreate", size, pinned_on_gpu, 0)
        self._call("cuMemMap", address, size, 0, memory, 0)
        self._mappings.append((address, size))
        self._call("cuMemRelease", memory)
        self._call("cuMemSetAccess", address, size, read_and_write, 1)
        return address

    def free(self, address: int) -> None:
        self._allocations.remove(address)
        self._call("cuMemFree_v2", address)

    def free_all(self) -> None:
        self._call("cuCtxSynchronize")
        while self._allocations:
            self.free(self._allocations[-1])
        while self._mappings:
            self._call("cuMemUnmap", *self._mappings.pop())
        while self._reservations:
            self._call("cuMemAddressFree", *self._reservations.pop())

    def clear(self, address: int, size: int) -> None:
        self._call("cuMemsetD8_v2", address, 0, size)

    def share(self, path: str, pins: bool) -> None:
        """Maps the staging area, through which all bytes come and go. The GPU copies pinned memory faster."""
        with Path(path).open("r+b") as file:
            self._staging = mmap.mmap(file.fileno(), 0)
        self._staging_address = ctypes.addressof(ctypes.c_char.from_buffer(self._staging))
        if pins:
            with suppress(Failure):
                self._call("cuMemHostRegister_v2", self._staging_address, len(self._staging), 0)

    def write(self, pieces: list[tuple[int, int, int]]) -> None:
        """Each piece is an address on the GPU, an offset into the staging area, and a size."""
        for address, offset, size in pieces:
            self._call("cuMemcpyHtoD_v2", address, self._staging_address + offset, size)

    def read(self, pieces: list[tuple[int, int, int]]) -> None:
        for address, offset, size in pieces:
            self._call("cuMemcpyDtoH_v2", self._staging_address + offset, address, size)

    def _module(self, cubin: bytes) -> c_void_p:
        module = self._modules.pop(cubin, None) or c_void_p(self._get(c_void_p, "cuModuleLoadData", cubin))
        self._modules[cubin] = module
        if len(self._modules) > _KEPT_MODULES:
            self._call("cuModuleUnload", self._modules.pop(next(iter(self._modules))))
        return module

    def variable(self, cubin: bytes, name: str) -> int:
        return self._get(c_uint64, "cuModuleGetGlobal_v2", None, self._module(cubin), name.encode())

    def reserve_stack(self, size: int) -> None:
        self._call("cuCtxSetLimit", _STACK_LIMIT, size)

    def launch(
        self, cubin: bytes, name: str, sizes: list[int], shared: int, parameters: list[bytes], is_cooperative: bool
    ) -> int:
        """Runs a kernel to its end, and gives its registers a thread. `sizes` are the grid's, then the block's."""
        function = self._get(c_void_p, "cuModuleGetFunction", self._module(cubin), name.encode())
        self._call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, shared)
        arguments = function, *sizes, shared, None, (c_char_p * len(parameters))(*parameters)
        if is_cooperative:
            self._call("cuLaunchCooperativeKernel", *arguments)
        else:
            self._call("cuLaunchKernel", *arguments, None)
        try:
            self._call("cuCtxSynchronize")
        finally:
            ctypes.CDLL(None).fflush(None)  # what the kernel printed
        return self._get(c_int, "cuFuncGetAttribute", _REGISTERS, function)


def serve(driver: Any) -> None:
    """A request is a method's name and arguments. A reply is a `Failure`'s arguments or None, and the result."""
    with socket.socket(fileno=0).makefile("rwb") as stream:
        while stream.peek(1):
            method, args = pickle.load(stream)
            try:
                reply = None, getattr(driver, method)(*args)
            except Failure as failure:
                reply = failure.args, None  # type: ignore[assignment]
            pickle.dump(reply, stream, protocol=5)
            stream.flush()


if __name__ == "__main__":
    serve(Driver())
