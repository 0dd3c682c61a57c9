"""Puts a recording back on a device of its own. Buffers keep their addresses, so every pointer is still right."""

from typing import Any

from kitlib.errors import ReadError
from kitlib.running.compilers.signatures import Parameter
from kitlib.running.cuda import exceptions
from kitlib.running.cuda.device import Device
from kitlib.running.cuda.launch import Launch, block_numbers
from kitlib.running.cuda.memory import textures
from kitlib.running.cuda.memory.buffers import Buffer, Kind, Memory
from kitlib.running.cuda.modules.module import Kernel, Module
from kitlib.running.cuda.modules.sources import Listing, Source
from kitlib.running.cuda.modules.variables import SPACES
from kitlib.running.cuda.regions import Space
from kitlib.running.ptx.syntax import Function, Location, Variable
from kitlib.running.replay.recording import RecordedBuffer, RecordedCode, Recording, options_of


class RecordedSource(Source):
    """It opens no file: all that it knows is in the recording."""

    def __init__(self, code: RecordedCode) -> None:
        self._code = code
        self.language = code.language
        self.diagnostics = code.diagnostics
        self.variable_names = code.variable_names
        self.compile_unoptimised = lambda: code.unoptimised
        self.compile_named = lambda: code.named

    def file_name(self, file: str) -> str:
        return self._code.file_names.get(file, file)

    def parameters(self, entry: Function) -> list[Parameter]:
        is_known = len(self._code.parameters) == len(entry.parameters)
        return self._code.parameters if is_known else super().parameters(entry)

    def is_own(self, file: str) -> bool:
        return file in self._code.own_files

    def listing(self, locations: set[Location]) -> Listing:
        return self._code.listing


def restore_buffers(memory: Memory, recorded: list[RecordedBuffer]) -> list[Buffer]:
    # Those at host addresses take any free slot, so they come after those whose address names theirs.
    buffers = {}
    for number, each in sorted(enumerate(recorded), key=lambda pair: -pair[1].address):
        if each.kind in ("PINNED", "MANAGED") and each.is_constant:
            raise ReadError("a buffer is both on the host and constant")
        space = Space.CONSTANT if each.is_constant else Space.GLOBAL
        traits = {"is_written": each.written is None, "is_dense": 2 * len(each.content.data) > each.size}
        buffer = memory.allocate(
            each.size, Kind[each.kind], name=each.name, space=space, address=each.address, **traits
        )
        buffer.allocated_by = each.allocated_by
        buffer.freed_by = each.freed_by
        buffer.filled_bytes = each.filled_bytes
        each.content.copy_into(buffer.writable())
        if each.written and buffer.written is not None:
            each.written.copy_into(buffer.written)
        buffers[number] = buffer
    for number, buffer in buffers.items():
        if recorded[number].is_freed:
            memory.free(buffer)
        if recorded[number].is_descriptor:
            textures.restore_descriptor(memory, buffer)
    return [buffers[number] for number in range(len(recorded))]


def restore_kernel(
    device: Device, code: RecordedCode, variables: dict[str, Buffer], fixed: Kernel | None = None
) -> Kernel:
    """The recorded kernel, or a fixed one in its place."""
    if fixed:
        module = Module(fixed.module.texts, fixed.module.source, device)
    else:
        module = Module(code.texts, RecordedSource(code), device)
    return bind_kernel(module, code, variables, fixed)


def bind_kernel(
    module: Module, code: RecordedCode, variables: dict[str, Buffer], fixed: Kernel | None = None
) -> Kernel:
    """Variables of the same symbol and size get their values."""
    for name, address in code.function_addresses.items():
        if isinstance(function := module.symbols.get(name), Function):
            module.variables.function_addresses[function] = address
    for name, buffer in variables.items():
        variable = module.symbols.get(name)
        if isinstance(variable, Variable) and _fits(variable, buffer):
            module.variables.buffers[variable] = buffer
    kernel = module[fixed.entry.name if fixed else code.symbol]
    kernel.name = code.name
    if table := fixed.exceptions if fixed else code.exceptions:
        exceptions.watch(kernel, table)
    return kernel


def restore_launch(recording: Recording, kernel: Kernel, buffers: list[Buffer], **changes: Any) -> Launch:
    """`buffers` are in the order of the recording's. `changes` are fields of the Launch."""
    pairs = zip(recording.buffers, buffers, strict=True)
    named = {buffer: recorded.parameter for recorded, buffer in pairs if recorded.parameter is not None}
    launch = Launch(kernel, buffers=named, host_range=recording.host_range, **options_of(recording) | changes)
    if launch.chosen_blocks is not None:
        launch.chosen_blocks = block_numbers(launch.chosen_blocks, launch.grid)
    return launch


def variables_among(recording: Recording, buffers: list[Buffer]) -> dict[str, Buffer]:
    pairs = zip(recording.buffers, buffers, strict=True)
    return {recorded.variable: buffer for recorded, buffer in pairs if recorded.variable}


def _fits(variable: Variable, buffer: Buffer) -> bool:
    return SPACES.get(variable.space) == buffer.space and variable.size == buffer.size
