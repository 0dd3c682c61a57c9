"""Runs a recorded launch again with a probe, as often as wanted, on a device that nothing else uses."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from kitlib.errors import KitlibError, ReadError
from kitlib.running.cuda import limits
from kitlib.running.cuda.device import Device
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer, Kind, Memory
from kitlib.running.cuda.modules.module import Kernel, Module
from kitlib.running.cuda.overwritten import Overwritten
from kitlib.running.cuda.regions import SLOT_SHIFT, SLOTS
from kitlib.running.engine import launcher
from kitlib.running.engine.codegen.probes import Probe
from kitlib.running.engine.codegen.program import Program
from kitlib.running.ptx.notes import DYNAMIC_SHARED
from kitlib.running.ptx.syntax import pack
from kitlib.running.replay.recording import Recording
from kitlib.running.replay.restoring import (
    RecordedSource,
    bind_kernel,
    restore_buffers,
    restore_launch,
    variables_among,
)

P = TypeVar("P", bound=Probe)

_KERNELS_KEPT = 8
_OWN_SLOTS = SLOTS // 8
"""The last, which its own buffers take, since a recording's have the first."""
OWN_ADDRESSES = range(SLOTS - _OWN_SLOTS << SLOT_SHIFT, SLOTS << SLOT_SHIFT)


@dataclass
class Restored:
    """A launch with the memory that it started from. It can be run once."""

    launch: Launch
    buffers: list[Buffer]
    """In the order of the recording's, and at the same addresses."""
    overwritten: Overwritten | None = None
    has_run: bool = False

    def program(self, probe: type[P]) -> tuple[Program, P]:
        """The kernel with a probe of this type, compiled on first use."""
        compiled = self.launch.kernel.compiled
        if probe not in compiled:
            compiled[probe] = Program(self.launch.kernel, [probe()])
        return compiled[probe], compiled[probe].symbols.probes[0]

    @contextmanager
    def patched(self, patch: tuple[int, bytes] | None) -> Iterator[None]:
        """With other bytes at an address of its inputs."""
        if patch is None:
            yield
            return
        address, data = patch
        buffer, start = self.launch.kernel.module.device.memory.find(address, len(data))
        buffer.writable().data[start : start + len(data)] = data
        try:
            yield
        finally:
            self.overwritten = None  # so the memory is restored anew

    def run(
        self,
        program: Program,
        blocks: list[int] | None = None,
        advance: Callable[[int], object] = lambda blocks: None,
        max_steps: int = launcher.MAX_STEPS,
    ) -> launcher.Outcome:
        """`blocks` are the only ones to run. `advance` may raise to stop it."""
        launch = replace(self.launch, chosen_blocks=blocks) if blocks else self.launch
        self.has_run = True
        self.overwritten = None  # unless it comes to an end
        outcome = launcher.run(program, launch, max_steps, advance=advance)
        self.overwritten = outcome.overwritten
        if outcome.interruption:
            raise outcome.interruption.error
        return outcome


@dataclass
class _Sandbox:
    """For the launches of one kernel, which is compiled only once."""

    device: Device = field(default_factory=lambda: Device(Memory(first_slot=SLOTS - _OWN_SLOTS)))
    modules: dict[tuple[str, ...], Module] = field(default_factory=dict)
    recording: Recording | None = None
    """The one whose memory it holds."""
    buffers: list[Buffer] = field(default_factory=list)

    def restore(self, recording: Recording, texts: tuple[str, ...]) -> Restored:
        if recording is not self.recording:
            self.clear()
            self.buffers = restore_buffers(self.device.memory, recording.buffers)
            self.recording = recording
        if texts not in self.modules:
            self.modules[texts] = Module(texts, RecordedSource(recording.code), self.device)
        kernel = bind_kernel(self.modules[texts], recording.code, variables_among(recording, self.buffers))
        return Restored(_launch(recording, kernel, self.buffers), self.buffers)

    def undo(self, restored: Restored) -> None:
        memory = self.device.memory
        if restored.has_run and (restored.overwritten is None or restored.launch.kernel.uses_heap):
            self.clear()
        elif restored.overwritten:
            for slot in restored.overwritten.page_counts:
                buffer = memory.buffers[slot]
                restored.overwritten.put_back(buffer, buffer.writable(), buffer.written)

    def clear(self) -> None:
        memory = self.device.memory
        for buffer in {*self.buffers, *(each for each in memory.buffers.values() if each.kind is Kind.HEAP)}:
            memory.forget(buffer)
        self.buffers = []
        self.recording = None


_sandboxes: OrderedDict[object, _Sandbox] = OrderedDict()
_lock = threading.RLock()


@contextmanager
def restored(recording: Recording, texts: Sequence[str] | None = None) -> Iterator[Restored]:
    """`texts` are the PTX of another build of its kernel. What a run writes is undone at the end."""
    code = recording.code
    # Compiled code holds the addresses of variables.
    key = (
        *code.texts,
        code.symbol,
        *sorted((each.variable, each.address) for each in recording.buffers if each.variable),
    )
    with _lock:
        sandbox = _sandboxes.pop(key, None) or _Sandbox()
        # One that fails here may be left half filled, and is dropped.
        launch = sandbox.restore(recording, tuple(texts or code.texts))
        _sandboxes[key] = sandbox
        if len(_sandboxes) > _KERNELS_KEPT:
            _sandboxes.popitem(last=False)
        for other in list(_sandboxes.values())[:-2]:  # only the latest keep their memory
            other.clear()
        try:
            yield launch
        finally:
            sandbox.undo(launch)


def _launch(recording: Recording, kernel: Kernel, buffers: list[Buffer]) -> Launch:
    if pack(kernel.entry.parameters)[1] != len(recording.parameters):
        raise ReadError("its kernel takes other parameters than were recorded")
    # The build with names may need more shared memory than the launch's own had opted in to.
    shared = kernel.entry.bounds.get(DYNAMIC_SHARED, [recording.dynamic_shared])[0]
    launch = restore_launch(
        recording, kernel, buffers, dynamic_shared=shared, shared_limit=None, write_output=lambda text: None
    )
    if refusal := limits.refusal(replace(launch, is_cooperative=False), None, None):
        raise KitlibError(refusal.message)
    return launch
