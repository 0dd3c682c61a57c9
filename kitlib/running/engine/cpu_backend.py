"""The CPU backend: runs a launch on the engine."""

import os
from collections.abc import Callable
from importlib.util import find_spec

from kitlib import progress
from kitlib.reference.gpus import Gpu
from kitlib.running.cuda.launch import Launch, TakeSnapshot, no_snapshot
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.results import Result
from kitlib.running.engine import launcher as engine
from kitlib.running.engine import sampling
from kitlib.running.engine.codegen.program import Program
from kitlib.running.engine.outcome import result_of
from kitlib.running.engine.repeats import Repeats
from kitlib.running.findings.wording import message_of

_DETAILED_ROWS_A_RUN = 4 * engine.DETAILED_DETECTIONS


class CpuBackend:
    def __init__(
        self,
        max_steps: int | None,
        sample: int | None = None,
        workers: int | None = None,
        between_slices: Callable[[], None] = lambda: None,
    ) -> None:
        """`between_slices` is called before a launch and many times a second during it, and may raise to stop it."""
        self._sample = sample
        self._workers = workers
        self._repeats = Repeats()
        self._progress = progress.Series("launch")
        self._between_slices = between_slices
        self.max_steps = max_steps or engine.MAX_STEPS
        self._detailed_rows_left = _DETAILED_ROWS_A_RUN

    def registers(self, kernel: Kernel, gpu: Gpu | None) -> int | None:
        """A kernel of several texts would be optimised as a whole, so its count is unknown."""
        if not gpu or not gpu.compute_capability or len(kernel.module.texts) > 1 or not find_spec("cuda"):
            return None
        from kitlib.running.compilers import linker

        compile_plain = kernel.module.source.compile_plain
        texts = compile_plain() if compile_plain else kernel.module.texts
        return linker.registers(texts[0], kernel.entry.name, int(gpu.compute_capability.replace(".", "")))

    def run(self, launch: Launch, take_snapshot: TakeSnapshot = no_snapshot) -> Result:
        snapshot = take_snapshot(launch)
        self._between_slices()
        kernel = launch.kernel
        if Program not in kernel.compiled:
            kernel.compiled[Program] = Program(kernel)
        program = kernel.compiled[Program]
        for buffer in launch.buffers if program.symbols.has_discards else ():
            program.symbols.memory.keep_marks(buffer)
        sampling.choose_blocks(program, launch, self._sample)
        detail = min(engine.DETAILED_DETECTIONS, max(self._detailed_rows_left, 0))
        result = self._repeats.result_of(launch, detail, lambda: self._run(program, launch, detail))
        if launch.is_sampled:
            sampling.allow_for_other_blocks(program, launch, result)
        self._detailed_rows_left -= result.detailed_rows
        result.snapshot = snapshot
        return result

    def _run(self, program: Program, launch: Launch, detail: int) -> Result:
        workers = self._workers or len(os.sched_getaffinity(0))
        with self._progress.bar(launch.kernel.name, launch.blocks_to_run, "block") as show_progress:

            def advance(blocks: int) -> None:
                self._between_slices()
                show_progress(blocks)

            outcome = engine.run(program, launch, self.max_steps, detail, advance, workers)
        result = result_of(launch, outcome, self.max_steps)
        if result.interruption:
            result.interruption.add_note(message_of(result.findings[-1], launch))
        return result
