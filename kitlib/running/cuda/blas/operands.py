"""A routine's operands: where they lie, whether they fit there, and reading and writing them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.running.cuda.blas.elements import INT64, Element
from kitlib.running.cuda.errors import CallError, Error, invalid_value
from kitlib.running.cuda.handles import Resource
from kitlib.running.cuda.memory import unwritten
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.memory.pointers import recordable, where_freed
from kitlib.running.cuda.streams import capture
from kitlib.running.cuda.streams.footprints import Footprint, span_of, strided
from kitlib.running.cuda.streams.order import Stream
from kitlib.running.cuda.streams.work import NodeType, Work
from kitlib.running.findings.facts import Access, Target

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context

_MATH_MODES = {mode | extra for mode in (0, 1, 2, 3, 4, 8, 12) for extra in (0, 16)}
_CHOICES = {"pointer_mode": range(2), "atomics_mode": range(2), "math_mode": _MATH_MODES, "sm_count": range(2**31)}


@dataclass(eq=False)
class BlasHandle(Resource):
    noun = "cuBLAS handle"

    stream: int = 0
    """Its handle, which is looked up at each call, since the stream may have been destroyed."""
    modes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_CHOICES, 0))
    """All but the pointer mode are hints for speed."""

    def set_mode(self, mode: str, value: int) -> None:
        if value not in _CHOICES[mode]:
            raise invalid_value(f"{value} is not a {mode.replace('_', ' ')}")
        self.modes[mode] = value


class Argument(NamedTuple):
    """A pointer that a routine is given, by the name of its parameter."""

    name: str
    address: int
    element: Element
    is_indirect: bool = False
    """Whether it points to an array of pointers, one for each matrix of a batch."""
    value: bytes | None = None
    """Of a scalar on the host, as it was at the call."""


class _Part(NamedTuple):
    """One matrix or vector that fits in its buffer. Its strides are in bytes."""

    buffer: Buffer
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Operand(NamedTuple):
    """A batch of matrices or vectors, or a scalar on the host."""

    argument: Argument
    parts: list[_Part]
    is_reversed: bool = False


class _SkippedError(Exception):
    """An operand is at fault, so nothing is computed."""


def submit(context: "Context", handle: BlasHandle, routine: Callable[..., None], arguments: dict[str, Any]) -> None:
    """`routine` takes a `Run` and these arguments."""
    name = context.call_name
    on_host = not handle.modes["pointer_mode"]
    stream = context.stream_of(handle.stream)
    if on_host and "result" in arguments:
        capture.refuse_in(context, stream, "it would wait for its result, which is to go to the host")

    def run(stream: Stream) -> None:
        work = Run(context, name, on_host)
        try:
            with np.errstate(all="ignore"):
                routine(work, **arguments)
        except _SkippedError:
            work.give_up()
        context.enqueue(name, stream, work.footprints, waits=work.has_told_host and bool(work.footprints))

    context.submit(stream, Work(NodeType.KERNEL, run))


class Run:
    """One run of a routine. It names all its operands before it reads any, so that each fault is found."""

    def __init__(self, context: "Context", name: str, has_scalars_on_host: bool) -> None:
        self._context = context
        self._name = name
        self._has_scalars_on_host = has_scalars_on_host
        self._outputs: list[Footprint] = []
        self._is_at_fault = False
        self.footprints: list[Footprint] = []
        self.has_told_host = False

    # Naming operands

    def scalars(self, argument: Argument, access: str = "read", count: int = 1) -> Operand:
        return Operand(argument, []) if self._has_scalars_on_host else self.vector(argument, access, count, 1)

    def vector(self, argument: Argument, access: str, n: int, step: int, stride: int = 0, count: int = 1) -> Operand:
        """With a negative step, its first element is the last in memory."""
        layout = f"{n:,} elements" + (f" with inc{argument.name} = {step:,}" if step != 1 else "")
        return self._operand(argument, access, (n,), (abs(step),), stride, count, layout)._replace(is_reversed=step < 0)

    def matrix(
        self, argument: Argument, access: str, shape: tuple[int, int], ld: int, stride: int = 0, count: int = 1
    ) -> Operand:
        """By columns, which are `ld` elements apart."""
        layout = f"{shape[0]:,} × {shape[1]:,} elements with ld{argument.name.lower()} = {ld:,}"
        return self._operand(argument, access, shape, (1, ld), stride, count, layout)

    def _operand(
        self,
        argument: Argument,
        access: str,
        shape: tuple[int, ...],
        steps: tuple[int, ...],
        stride: int,
        count: int,
        layout: str,
    ) -> Operand:
        size = argument.element.stored.itemsize
        strides = tuple(step * size for step in steps)
        parts = []
        for number, address in enumerate(self._addresses(argument, stride * size, count)):
            name = f"{argument.name} of batch {number:,}" if count > 1 else argument.name
            part = self._locate(address, access, shape, strides, size, f"{name}, of {layout},")
            if part is None:
                self._is_at_fault = True
                break
            parts.append(part)
        return Operand(argument, parts)

    def _addresses(self, argument: Argument, stride: int, count: int) -> Any:
        if not argument.is_indirect:
            return (argument.address + number * stride for number in range(count))
        pointers = Argument(f"the array of pointers to {argument.name}", argument.address, INT64)
        return (address % 2**64 for address in self.read(self.vector(pointers, "read", count, 1))[0].tolist())

    def _locate(
        self, address: int, access: str, shape: tuple[int, ...], strides: tuple[int, ...], size: int, what: str
    ) -> _Part | None:
        """None, with a finding, if a kernel that used it would fault."""
        buffer = self._context.buffer_at(address)
        span = span_of(shape, strides, size)
        start = f"{self._name} {access}s {what}"
        if buffer is None:
            host = self._context.host.range_at(address)
            clause = host.description if host else "it is no valid address" if address else "it is a null pointer"
            where = Access(access, size, "global", None, address)
            self._report(f"{start} but {clause}", where, Reason.HOST_POINTER if host else None)
            return None
        offset = address - buffer.address
        where = Access(access, recordable(span), "global", Target.of(buffer), offset)
        if buffer.freed:
            self._report(f"{start} in {buffer.description}, which was freed{where_freed(buffer)}", where, Reason.FREED)
        elif not 0 <= offset <= buffer.size - span:
            self._report_overrun(start, where, buffer, shape, strides, size)
        elif address % size:
            self._report(f"{start} at an address that is no multiple of {size}", where, None, "misaligned_access")
        else:
            footprint = strided(buffer, access, offset, shape, strides, size)
            self.footprints.append(footprint)
            self._outputs += [footprint] * (access == "write")
            return _Part(buffer, offset, shape, strides)
        return None

    def _report_overrun(
        self, start: str, where: Access, buffer: Buffer, shape: tuple[int, ...], strides: tuple[int, ...], size: int
    ) -> None:
        offset = where.offset or 0
        need = f"that spans {where.size:,} bytes from offset {offset:,}, and {buffer.description} has {buffer.size:,}"
        tight = (size, size * shape[0])[: len(shape)]
        would_fit = 0 <= offset <= buffer.size - span_of(shape, tight, size)
        is_by_ld = would_fit and len(shape) == 2
        fix = f". With a leading dimension of {shape[0]:,} it would fit" if is_by_ld else ""
        self._report(
            f"{start} past its buffer: {need}{fix}",
            where,
            Reason.LEADING_DIMENSION if is_by_ld else Reason.OPERAND_OVERRUN,
        )
        if where.kind == "write" and 0 <= offset < buffer.size:
            self._outputs.append(Footprint(buffer, "write", offset, buffer.size))

    def _report(self, message: str, where: Access, reason: Reason | None, kind: str = "invalid_access") -> None:
        self._context.report_on_host(kind, message, reason=reason, access=where, columns={"api": self._name})

    def check_apart(self, output: Operand, *inputs: Operand) -> None:
        """A product that is written over one of its factors is undefined."""
        for operand in inputs:
            for written, read in zip(output.parts, operand.parts, strict=False):
                overlap = written.buffer is read.buffer and _footprint(output, written, "write").conflict(
                    _footprint(operand, read, "read")
                )
                if overlap:
                    names = f"{output.argument.name} over {overlap.size:,} bytes of {operand.argument.name}"
                    where = Access("write", overlap.size, "global", Target.of(read.buffer), overlap.offset)
                    message = f"{self._name} writes {names}, so its result is undefined"
                    self._report(message, where, Reason.OVERLAPPING_COPY, "api_error")
                    return

    # Using them

    def read(self, operand: Operand) -> np.ndarray:
        """With an axis in front for the batch."""
        element = operand.argument.element
        if self._is_at_fault:
            raise _SkippedError
        if not operand.parts:
            return element.decode(np.frombuffer(operand.argument.value or b"", element.stored))[None]
        for part in operand.parts:
            self._context.host.before_read(_footprint(operand, part, "read"))
            self._context.device.host_writes.catch_up(part.buffer)
            unwritten.check_array(self._context, *part, element.stored, operation=self._name)
        return element.decode(np.stack([_view(operand, part, part.buffer.data) for part in operand.parts]))

    def scalar(self, argument: Argument) -> Any:
        return self.read(self.scalars(argument))[0, 0]

    def write(self, operand: Operand, values: Any) -> None:
        element = operand.argument.element
        if self._is_at_fault:
            raise _SkippedError
        stored = element.encode(values)
        if not operand.parts:
            self._context.host.write(operand.argument.address, stored.tobytes())
            self.has_told_host = True
        for number, part in enumerate(operand.parts):
            self._context.host.before_read(_footprint(operand, part, "read"))
            _view(operand, part, part.buffer.writable())[...] = (
                stored[number] if stored.ndim > len(part.shape) else stored
            )
            unwritten.set_written(self._context.device.memory, *part, element.stored, None)
            self._context.host.after_write(_footprint(operand, part, "write"))

    def give_up(self) -> None:
        """Its results count as written, or each later use of them would be one more finding of the same bug."""
        for output in self._outputs:
            self._context.device.memory.mark_written(output.buffer, output.start, output.stop)


def _footprint(operand: Operand, part: _Part, access: str) -> Footprint:
    return strided(part.buffer, access, *part[1:], operand.argument.element.stored.itemsize)


def _view(operand: Operand, part: _Part, data: np.ndarray) -> np.ndarray:
    view = np.ndarray(part.shape, operand.argument.element.stored, data, part.start, part.strides)
    return view[::-1] if operand.is_reversed else view


def on_host(context: "Context", argument: Argument, count: int) -> Argument:
    """With the value of a scalar, or of `count` of them, under the pointer mode that has them on the host."""
    buffer = context.buffer_at(argument.address)
    if buffer and not buffer.is_on_host:
        why = f"{argument.name} is in {buffer.description}, and the handle's pointer mode has it on the host"
        where = Access(None, None, "global", Target.of(buffer), argument.address - buffer.address)
        raise invalid_value(why, reason=Reason.DEVICE_POINTER, access=where)
    data = memoryview(bytearray(count * argument.element.stored.itemsize))
    if not argument.address or context.host.read_into(argument.address, data) < len(data):
        raise CallError(Error.cudaErrorInvalidValue, f"{argument.name} does not point to the host's memory")
    return argument._replace(value=bytes(data))
