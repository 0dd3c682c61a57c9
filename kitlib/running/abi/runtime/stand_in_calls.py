"""What the stand-in itself reports: a process's start and exit, and its faults."""

import copy
import mmap
import re
import signal
import struct
from enum import IntEnum
from pathlib import Path

from kitlib.case.reasons import Reason
from kitlib.running.abi import refusals
from kitlib.running.abi.call_table import call_without_device
from kitlib.running.abi.parameters import Pointer
from kitlib.running.abi.process import Fault, Process
from kitlib.running.abi.transport.host_memory import OPEN
from kitlib.running.compilers import cublas
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.findings.facts import Access, Target

_OTHER_RUNTIME = re.compile(r"libcudart[-\w]*\.so\.(?!13\b)\d")
_REGISTERS = struct.Struct("16QQ")  # the general ones, then the instruction pointer
_SI_KERNEL = 0x80
"""The code of a fault at an address that x86-64 cannot map, as a device's is. The address itself is not told."""


class _Remedy(IntEnum):
    NONE = 0
    RETRY = 1
    STEP = 2


@call_without_device
def kitlibStart(
    process: Process, parents_number: int, scratch_address: int, version: int, may_add_streams: int, pads_blocks: int
) -> int:
    process.scratch_address = scratch_address
    process.cuda_version = version
    process.may_add_streams = bool(may_add_streams)
    process.host_memory.pads_blocks = bool(pads_blocks)
    for mapping in process.host_code.refresh():
        if _OTHER_RUNTIME.match(Path(mapping.file).name):
            raise process.context.refuse(refusals.other_runtime(mapping.file))
    if parent := process.others.get(parents_number):
        process.device_code.registry = copy.deepcopy(parent.device_code.registry)
        if parent.has_used_device:
            why = "the process was forked from one that had already used the device"
            process.context.sticky_error = CallError(Error.cudaErrorInitializationError, why)
    return process.number


@call_without_device
def kitlibExit(process: Process, status: int) -> None:
    process.exit_status = status & 0xFF
    process.context.check_ends(list(process.context.device.memory.host_buffers))
    process.after_wait()


@call_without_device
def kitlibMissing(process: Process, name: Pointer) -> int:
    """The program has called a function that is not in the table."""
    symbol = name.string()
    callers = process.host_code.files(process.return_addresses)
    raise process.context.refuse(refusals.missing_call(cublas.symbols().get(symbol, symbol), callers))


@call_without_device
def kitlibCannotProtect(process: Process) -> None:
    raise process.context.refuse("The system refused to change the protection of pinned or managed memory.")


@call_without_device
def kitlibTouch(process: Process, address: int, size: int, writes: int) -> None:
    """Input or output is about to use this range."""
    if size:
        process.guards.touch(address, size, "write" if writes else "read")


@call_without_device
def kitlibFault(
    process: Process, number: int, code: int, address: int, writes: int, registers: Pointer, permit: Pointer
) -> int:
    *values, instruction = _REGISTERS.unpack(registers.read(_REGISTERS.size))
    frames = process.return_addresses
    callers = frames[frames.index(instruction) + 1 :] if instruction in frames else ()
    process.return_addresses = (instruction + 1, *callers)
    is_bad_access = number in (signal.SIGSEGV, signal.SIGBUS) and code > 0
    access = "write" if writes else "read"
    if is_bad_access and code == _SI_KERNEL:
        _report_device_pointer(process, values)
    elif is_bad_access and (buffer := process.context.buffer_at(address)):
        offset = address - buffer.address
        if buffer.freed or not 0 <= offset < buffer.size:
            _report_host_access(process, buffer, offset, access)
        # A GPU gives out memory in large pieces, so an overrun lets the program go on to its later bugs.
        if not buffer.freed:
            return _let_through(process, address, access, permit)
    elif is_bad_access and process.guards.covers(address):
        return _let_through(process, address, access, permit)
    process.fault = Fault(number, process.stack())
    return _Remedy.NONE


def _let_through(process: Process, address: int, access: str, result: Pointer) -> _Remedy:
    """The size of the access is not known, so only its first byte counts."""
    if permit := process.guards.permit(address, access):
        result.set(struct.pack("6Q", *permit))
        return _Remedy.STEP
    process.guards.touch(address, 1, access)
    # Whoever protected the page, it must not fault for ever.
    process.channel.protect(address // mmap.PAGESIZE * mmap.PAGESIZE, 1, OPEN)
    return _Remedy.RETRY


def _report_device_pointer(process: Process, registers: list[int]) -> None:
    for address in registers:
        buffer = process.context.buffer_at(address)
        if buffer and not buffer.is_on_host and 0 <= address - buffer.address <= buffer.size:
            message = f"Host code follows a pointer to {buffer.description}, which is in the device's memory"
            access = Access(None, None, "global", Target.of(buffer), address - buffer.address)
            process.context.report_on_host("invalid_access", message, reason=Reason.DEVICE_POINTER, access=access)
            return


def _report_host_access(process: Process, buffer: Buffer, offset: int, access: str) -> None:
    process.context.device.host_writes.forget_end(buffer)
    where = "after it was freed" if buffer.freed else f"at offset {offset:,}, outside its {buffer.size:,} bytes"
    process.context.report_on_host(
        "invalid_access",
        f"Host code {access}s {buffer.description} {where}",
        reason=Reason.FREED if buffer.freed else None,
        access=Access(access, None, "global", Target.of(buffer), offset),
    )
