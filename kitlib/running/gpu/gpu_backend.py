"""The GPU backend: runs a launch once under each tool and once with counters, side by side."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from kitlib.errors import KitlibError, NotCheckedError
from kitlib.reference.gpus import Gpu
from kitlib.running.cuda.launch import Launch, TakeSnapshot
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.results import Result
from kitlib.running.gpu import sanitizer, transfer, workers
from kitlib.running.gpu.attempt import Attempt
from kitlib.running.gpu.build import Build, architecture_of
from kitlib.running.gpu.counting import Tallies
from kitlib.running.gpu.findings import result_of

TIMEOUT = 60
_ONE_LAUNCH = threading.Lock()


class GpuBackend:
    def __init__(self, tools: Sequence[str] | None, timeout: float | None) -> None:
        self.tools = sanitizer.choose(tools)
        self.timeout = sanitizer.seconds(timeout) or TIMEOUT
        self.gpu = workers.gpus()[0]
        self._architecture = architecture_of(self.gpu["compute_capability"], workers.living().driver_version)
        self._workers()

    def _workers(self) -> list[workers.Worker]:
        """Starts any that are missing, without waiting for them. The one that counts comes last."""
        return [workers.living(tool) for tool in [*self.tools, None]]

    def registers(self, kernel: Kernel, gpu: Gpu | None) -> None:
        """A real GPU tells its own count, when it launches."""

    def run(self, launch: Launch, take_snapshot: TakeSnapshot) -> Result:
        if launch.chosen_blocks:
            raise KitlibError('A GPU runs all of a launch\'s blocks. To choose some, use backend="cpu".')
        with _ONE_LAUNCH:
            build = self._build(launch.kernel)
            attempts = [Attempt(worker) for worker in self._workers()]
            try:
                with self._attempting(launch, build, attempts):
                    snapshot = take_snapshot(launch)  # the host's memory changes only in `_collect`
                tallies = self._collect(attempts[-1])
            except BaseException:
                _kill(attempts)
                raise
            self._workers()
        launch.write_output(attempts[-1].stdout)
        return replace(result_of(launch, build.tool_ptx, attempts, tallies), snapshot=snapshot)

    def _build(self, kernel: Kernel) -> Build:
        if Build not in kernel.compiled:
            build = Build(kernel, self._architecture)
            if transfer.images(kernel.module.device.memory, [kernel.reach.literals()], follows_pointers=False):
                raise NotCheckedError(
                    f"{kernel.name} has a device array's address compiled in, and each worker has the array elsewhere. "
                    'Pass the array as an argument, or use backend="cpu".'
                )
            kernel.compiled[Build] = build
        return kernel.compiled[Build]

    @contextmanager
    def _attempting(self, launch: Launch, build: Build, attempts: list[Attempt]) -> Iterator[None]:
        """They start before the block, and are awaited after it."""
        variables = build.changed_variables()
        roots = [np.frombuffer(launch.parameters, np.uint8), *variables.values()]
        images = transfer.images(launch.kernel.module.device.memory, roots, build.moves_pointers)
        counter = attempts[-1].worker
        counter.open()
        # Each run has its own copy of the buffers, and a tool may keep as much again.
        fit_together = 2 * len(attempts) * sum(buffer.size for buffer in images) < counter.call("free_bytes")
        with ThreadPoolExecutor(len(attempts) if fit_together else 1) as pool:
            try:
                runs = pool.map(lambda attempt: attempt.run(launch, build, images, variables, self.timeout), attempts)
                yield
                list(runs)
            except BaseException:
                _kill(attempts)  # or the pool would wait for them
                raise

    def _collect(self, counted: Attempt) -> Tallies:
        if counted.error or not counted.tables:
            return Tallies()
        counted.tables.bring_back()
        tallies = counted.tables.read()
        if counted.index_tables:
            tallies.index_findings = counted.index_tables.read(counted.tables.extents())
        counted.worker.call("free_all")
        return tallies


def _kill(attempts: list[Attempt]) -> None:
    for attempt in attempts:
        attempt.worker.kill()
