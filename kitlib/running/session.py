"""Sets up the Context of a run: its backend, its GPU and its recorder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from kitlib.errors import KitlibError, needing_numba_cuda
from kitlib.running.compilers.flags import NEWEST_TARGET
from kitlib.running.cuda import current, limits, properties
from kitlib.running.cuda.context import Backend, Context
from kitlib.running.cuda.device import default_device
from kitlib.running.cuda.limits import GpuChoice
from kitlib.running.cuda.run_log import Included, Log
from kitlib.running.debugger.faults import FaultExplainer
from kitlib.running.debugger.nans import NanWatch
from kitlib.running.engine.cpu_backend import CpuBackend
from kitlib.running.findings.suppressions import Policy
from kitlib.running.replay.recorder import Examiner, Recorder
from kitlib.running.reruns.reverse_order import run_in_reverse
from kitlib.running.reruns.undefined_values import follow_undefined_values


@dataclass(frozen=True)
class Settings:
    """The options of `kitlib.sanitize`."""

    backend: str = "cpu"
    device: GpuChoice = None
    tools: Sequence[str] | None = None
    timeout: float | None = None
    max_steps: int | None = None
    record: bool = False
    policy: Policy = field(default_factory=Policy)
    sample: int | None = None
    workers: int | None = None
    tries_all_configurations: bool = True

    def __post_init__(self) -> None:
        if self.backend not in ("cpu", "gpu"):
            raise KitlibError(f'backend is "cpu" or "gpu", not {self.backend!r}')
        if self.sample is not None and (not isinstance(self.sample, Integral) or self.sample < 1):
            raise KitlibError(f"sample is how many blocks of a launch to run, such as 64, not {self.sample!r}")
        if self.workers is not None and (not isinstance(self.workers, Integral) or self.workers < 1):
            raise KitlibError(f"workers is how many cores run a launch's blocks, such as 1, not {self.workers!r}")
        if self.sample and self.backend == "gpu":
            raise KitlibError("sample is for a run on the CPU. A GPU runs every block.")

    def is_default(self) -> bool:
        """Whether it leaves the GPU and the checks as they would be."""
        options = self.device, self.tools, self.timeout, self.max_steps, self.sample, self.workers
        return all(option is None for option in options)


def new_context(settings: Settings, between_slices: Callable[[], None] = lambda: None) -> Context:
    """With an empty log, on the default device. `between_slices` may raise to stop a launch on the CPU."""
    if settings.backend == "cpu" and (settings.tools is not None or settings.timeout is not None):
        raise KitlibError('tools and timeout are for backend="gpu". The CPU engine always makes every check.')
    gpu = limits.choose(settings.device)
    log = Log(settings.backend, policy=settings.policy)
    backend: Backend
    newest_target = NEWEST_TARGET
    if settings.backend == "cpu":
        backend = CpuBackend(settings.max_steps, settings.sample, settings.workers, between_slices)
    else:
        with needing_numba_cuda("The GPU backend"):
            from kitlib.running.gpu.gpu_backend import GpuBackend

        backend = GpuBackend(settings.tools, settings.timeout)
        newest_target = properties.architecture(limits.choose(backend.gpu))
        log.checks = " ".join(backend.tools)
        # The real GPU is listed beside the one whose limits apply, or is that one.
        if gpu:
            log.devices.append(backend.gpu)
        else:
            gpu = limits.choose(backend.gpu)
    if gpu:
        log.devices.append(limits.gpu_row(gpu))
    return Context(
        default_device(),
        backend,
        log,
        gpu,
        new_recorder(settings),
        newest_target=newest_target,
        tries_all_configurations=settings.tries_all_configurations,
    )


def new_recorder(settings: Settings) -> Recorder:
    is_engine = settings.backend == "cpu"
    examiners: list[Examiner] = [follow_undefined_values, run_in_reverse, NanWatch(), FaultExplainer()]
    return Recorder(
        settings.record, saves_pages=is_engine, examiners=examiners if is_engine else [NanWatch(searches=False)]
    )


def part_of(outer: Context, settings: Settings) -> Context:
    """For one launch inside a block: it has the block's options, memory and streams, and a log of its own."""
    log = Log(outer.log.origin, outer.log.devices, outer.log.checks, outer=outer.log, policy=settings.policy)
    recorder: Any = outer.recorder
    return replace(outer, log=log, recorder=replace(recorder, records=True) if settings.record else recorder)


@contextmanager
def entered(context: Context, *, is_block: bool = False) -> Iterator[None]:
    """Makes it the current Context. What it logs is also in the Case of a block around it."""
    outer = current.find_context()
    if outer:
        context.log.policy = context.log.policy.within(outer.log.policy)
    if outer and context.log.outer is None:
        outer.log.add(Included(context.log))
    with current.entered(context, is_block=is_block):
        try:
            yield
        except BaseException as error:
            # What the exception skipped was not checked.
            if not isinstance(error, SystemExit) or error.code:
                context.log.is_complete = False
            raise
