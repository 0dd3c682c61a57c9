"""`replay`."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.errors import CompileError, KitlibError, NotCheckedError, ReadError
from kitlib.readers.case_like import CaseLike, as_case
from kitlib.reference.gpus import Gpu
from kitlib.running import frontends, session
from kitlib.running.cuda import current, limits
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.device import Device
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.run_log import Log
from kitlib.running.cuda.streams.order import DEFAULT_STREAM
from kitlib.running.engine.cpu_backend import CpuBackend
from kitlib.running.findings.policies import SuppressionFile, policy_of
from kitlib.running.findings.rows import case_of
from kitlib.running.ptx.syntax import pack
from kitlib.running.replay.conversion import converted
from kitlib.running.replay.dumps.agreement import held_against
from kitlib.running.replay.dumps.naming import with_source
from kitlib.running.replay.recorder import Recorder
from kitlib.running.replay.recording import Recording, decode
from kitlib.running.replay.restoring import restore_buffers, restore_kernel, restore_launch, variables_among
from kitlib.units import printable

_DUMP_LACKS = [Reason.DUMP_LACKS_MEMORY, Reason.DUMP_LACKS_PTX]


class _Engine(CpuBackend):
    """Takes a kernel's registers from its recording, so that a stranger's PTX reaches no compiler but kitlib's."""

    recorded_registers: int | None = None
    is_fixed = False

    def registers(self, kernel: Kernel, gpu: Gpu | None) -> int | None:
        return super().registers(kernel, gpu) if self.is_fixed else self.recorded_registers


def _print_safely(text: str) -> None:
    """It is a stranger's kernel that prints."""
    print(printable(text), end="")


def replay(
    case: CaseLike,
    kernel: Any = None,
    *,
    max_steps: int | None = None,
    strict: bool = False,
    suppress: SuppressionFile = None,
) -> Case:
    """Runs a Case's recorded launches again, on the CPU engine. It needs neither their program nor its framework.

    Only PTX is run, so a stranger's file cannot run host code.

    Parameters
    ----------
    case
        One that was made with `record=True` or loaded from a core dump, or the path of its file or of the dump.
    kernel
        A fixed kernel to try on the same arguments: a `Kernel`, or a Numba or Triton function. It takes the place
        of the recorded kernel of its name or, if there is none, of the only one.
    max_steps
        How many instructions a kernel may run with no thread finishing.
    strict, suppress
        As for `sanitize`.

    Returns
    -------
    The Case of those launches. `compare(case, replay(case, kernel))` says what is fixed.

    Examples
    --------
    >>> source = "__global__ void fill(int* out, int n) { if (threadIdx.x <= n) out[threadIdx.x] = 1; }"
    >>> sent = kitlib.run(kitlib.Kernel.from_cuda(source), 1, 32, np.zeros(8, np.int32), 8, record=True)
    >>> fixed = kitlib.Kernel.from_cuda(source.replace("<=", "<"))
    >>> kitlib.compare(sent, kitlib.replay(sent, fixed))["outcome"].tolist()
    ['fixed']
    """
    case = as_case(case)
    if not case.recordings:
        raise KitlibError(_why_nothing_is_recorded(case))
    fixed_name = _name_to_replace(case, kernel)
    log = Log("cpu", is_replay=True, policy=policy_of(suppress, strict))
    engine = _Engine(max_steps)
    recorder = session.new_recorder(session.Settings())
    for launch_id, data in sorted(case.recordings.items()):
        context = Context(Device(), engine, log, recorder=recorder)
        try:
            _replay_one(launch_id, bytes(data), case, context, engine, kernel, fixed_name)
        except KeyboardInterrupt:
            context.end_early("The replay was interrupted, so the rest of it was not checked")
            break
    return case_of(log)


def _why_nothing_is_recorded(case: Case) -> str:
    notes = case.findings[case.findings["reason"].isin(_DUMP_LACKS) & case.findings["severity"].eq("info")]
    if len(notes):
        return f"{'. '.join(notes['message'].dropna().unique())}. The case's next steps say what to change."
    return (
        "The case holds no recorded launch. Run with record=True or --record, which keeps the launches that have an "
        "error or a warning, or load the core dump of a fault. Save it without redact. What is found between "
        "launches, such as a race between streams or a bad copy, cannot be replayed: run the program again."
    )


def _name_to_replace(case: Case, kernel: Any) -> str | None:
    if kernel is None:
        return None
    launches = case.launches[case.launches["launch_id"].isin(list(case.recordings))]
    names = launches["kernel"].dropna().unique().tolist()
    name = kernel.name if isinstance(kernel, Kernel) else frontends.name_of(kernel)
    if name not in names and len(names) != 1:
        raise KitlibError(f"Give the fixed kernel the name of the one that it replaces: {', '.join(names)}")
    return name if name in names else names[0]


def _replay_one(
    launch_id: int, data: bytes, case: Case, context: Context, engine: _Engine, kernel: Any, name: str | None
) -> None:
    try:
        recording = with_source(decode(data), case.listings)
        buffers = restore_buffers(context.device.memory, recording.buffers)
    except KitlibError as error:
        raise ReadError(f"The recording of launch {launch_id} is damaged: {error}") from error
    variables = variables_among(recording, buffers)
    fixed = _compiled(kernel, recording) if recording.code.name == name else None
    try:
        # Its module frees the variables when it is dropped, so it must outlive the launch of a fix too.
        restored = original = restore_kernel(context.device, recording.code, variables)
    except CompileError as error:
        raise ReadError(f"The recording of launch {launch_id} is damaged: {error}") from error
    _fitting(recording, restored, f"The recording of launch {launch_id} is damaged: its kernel")
    changes = {}
    if fixed:
        restored = restore_kernel(context.device, recording.code, variables, fixed)
        # A framework's function is compiled for the recorded types, but C++ declares its own.
        is_cpp = isinstance(kernel, Kernel)
        parameters = converted(recording, original.entry, fixed) if is_cpp else _fitting(recording, fixed, "The fix")
        changes = {
            "parameters": parameters,
            # Triton's compiler, and not the launch, says how much a kernel needs.
            "dynamic_shared": fixed.recipe.get("shared_bytes", recording.dynamic_shared),
            "architecture": fixed.module.source.architecture,
            "is_cooperative": fixed.uses_grid_barrier,
        }
    engine.recorded_registers = recording.registers
    engine.is_fixed = fixed is not None
    if recording.dump and isinstance(context.recorder, Recorder):
        context.recorder = replace(context.recorder, known_memory=recording.buffers)
    context.gpu = recording.gpu
    if recording.gpu and not context.log.devices:
        context.log.devices.append(limits.gpu_row(recording.gpu))
    launch = restore_launch(recording, restored, buffers, **changes)
    launch.write_output = _print_safely
    launch.review = partial(held_against, recording.dump, is_fixed=fixed is not None)
    # A kernel that the engine refuses is in the log, and the other launches can still be checked.
    with suppress(NotCheckedError), context.on_behalf_of(recording.stack):
        context.start(launch, DEFAULT_STREAM)


def _fitting(recording: Recording, kernel: Kernel, whose: str) -> bytes:
    if (size := pack(kernel.entry.parameters)[1]) != len(recording.parameters):
        raise KitlibError(f"{whose} takes {size} bytes of parameters, and {len(recording.parameters)} were recorded")
    return recording.parameters


def _compiled(kernel: Any, recording: Recording) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if recording.dump:
        raise KitlibError("A dump does not know its arguments' types, so its fixed kernel must be a kitlib.Kernel")
    context = session.new_context(session.Settings())
    with current.entered(context):
        return frontends.recompile(context, kernel, recording.code.recipe)
