"""Drives a launch to its end, and gathers what the checks recorded."""

import time
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kitlib.running.cuda import copies
from kitlib.running.cuda.launch import Dimensions, Launch, unravel
from kitlib.running.cuda.memory.buffers import Buffer, OutOfMemoryError
from kitlib.running.cuda.overwritten import Overwritten
from kitlib.running.cuda.results import Touched
from kitlib.running.engine.arena import Arena
from kitlib.running.engine.codegen.program import Program
from kitlib.running.engine.footprints import touched_bytes
from kitlib.running.engine.host_calls import Host
from kitlib.running.engine.launch_setup import constants_of
from kitlib.running.engine.page_store import PageStore
from kitlib.running.engine.state.shadow import BLOCK_SHIFT, THREAD_BITS, THREAD_SHIFT
from kitlib.running.engine.state.threads import State, Thread
from kitlib.running.engine.state.worker import Stop
from kitlib.running.engine.stretches import Stretch, detections_of, tallies_of
from kitlib.running.engine.team import Team

MAX_STEPS = 2 * 10**9
"""Instructions, roughly, that may run with no thread finishing before a kernel is taken never to end."""
DETAILED_DETECTIONS = 4096
STEPS_A_PAUSE = 1 << 21
"""Between returns to Python, which is where Ctrl-C is noticed."""
SECONDS_ALONE = 0.004
"""The first worker runs so long before its pace is trusted."""


class Who(NamedTuple):
    """What an epoch says of an access."""

    thread: Dimensions
    block: Dimensions
    site: int


class Interruption(NamedTuple):
    """Where a launch was when it was stopped from outside."""

    error: BaseException
    finished_blocks: int
    threads: Counter[tuple[int, bool]]
    """How many were at each site, and whether they waited there for others."""


@dataclass
class Outcome:
    """What the checks recorded. `status` is FINISHED, or why the launch was cut short at the site `last_site`."""

    program: Program
    launch: Launch
    status: int
    last_site: int
    detections: np.ndarray
    subscripts: np.ndarray
    """For a detection of an index, the number of its check and then the words of its subscript."""
    slots: np.ndarray
    tallies: np.ndarray
    """A row for each field of a Tally, with `slots` apart."""
    touched: dict[tuple[Buffer, str], Touched]
    overwritten: Overwritten | None
    has_read_global: bool
    """Whether an endless loop looks at global memory."""
    site_shift: int
    time_shift: int
    interruption: Interruption | None
    workers: int
    """How many ran its blocks."""

    def decode(self, epoch: int) -> Who:
        thread = (epoch & THREAD_BITS) >> THREAD_SHIFT
        block = epoch % (1 << self.site_shift) >> BLOCK_SHIFT
        site = epoch % (1 << self.time_shift) >> self.site_shift
        return Who(unravel(thread, self.launch.block), unravel(block, self.launch.grid), site)


def run(
    program: Program,
    launch: Launch,
    max_steps: int = MAX_STEPS,
    detailed_detections: int = DETAILED_DETECTIONS,
    advance: Callable[[int], object] = lambda blocks: None,
    workers: int = 1,
) -> Outcome:
    """Runs a launch that is within a GPU's limits. `advance` is told now and then how many more blocks are done."""
    memory = program.symbols.memory
    with memory.launching(), ExitStack() as arenas:
        program.symbols.parameters.writable().data[:] = launch.parameters
        program.workspace.writable()[:] = 0
        limits = {"max_steps": min(max_steps, 2**62), "detailed_detections": detailed_detections}
        running = _Run(program, launch, limits, advance, arenas)
        try:
            return running.outcome(running.drive(1 if program.needs_one_worker else workers))
        except BaseException:
            copies.lose(memory, memory.buffers)
            raise


class _Run:
    """One worker starts the launch. If that proves long, a team takes over the rest."""

    def __init__(
        self,
        program: Program,
        launch: Launch,
        limits: dict[str, int],
        advance: Callable[[int], object],
        arenas: ExitStack,
    ) -> None:
        self._program = program
        self._launch = launch
        self._memory = program.symbols.memory
        self._advance = advance
        self._arenas = arenas
        self._constants, self._tables = constants_of(program, launch)
        self._constants |= limits
        self._pages = PageStore.for_launch()
        is_dense = self._memory.live_bytes <= 64 * launch.blocks_to_run * launch.thread_count
        self._first = self._new_arena(self._pages, is_in_team=False, is_dense=is_dense)
        self._host = Host(self._first, self._memory, launch.write_output)
        self._team: Team | None = None
        self._shown_blocks = 0

    def _new_arena(self, pages: PageStore, **traits: bool) -> Arena:
        arena = Arena(self._constants, self._tables["sites"], self._memory, pages.address, **traits)
        if not self._launch.needs_footprints:  # which are made from the shadow
            for buffer in self._program.write_targets.out_of_reach(self._launch):
                arena.shadows["only_read_in"][buffer.slot] = self._constants["number"]
        return self._arenas.enter_context(arena.in_use())

    def drive(self, workers: int) -> Interruption | None:
        try:
            self._drive(workers)
        except (KeyboardInterrupt, SystemExit, TimeoutError) as error:
            return self._interruption(error)
        return None

    def _drive(self, workers: int) -> None:
        worker = self._first.worker
        blocks = self._constants["block_count"]
        started = time.thread_time()
        while True:
            status = self._first.run(STEPS_A_PAUSE)
            if status == Stop.HOST_CALL:
                thread = _last_thread(worker)
                self._host.serve(thread, self._program.sites["operation"][thread["site"]])
            elif status == Stop.PAUSED and workers > 1 and time.thread_time() - started >= SECONDS_ALONE:
                worker["last_place"] = worker["admitted"]  # a team can take over only between blocks
            elif status == Stop.FINISHED and worker["admitted"] < blocks:
                worker["last_place"] = blocks
                size = Team.size_for(self._first, time.thread_time() - started, workers)
                if size > 1 and not self._host.stack_buffers:
                    workers = 1
                    if self._hand_over(size):
                        return
            elif status != Stop.PAUSED:
                return
            self._show_progress()

    def _hand_over(self, size: int) -> bool:
        """Whether a team has run the other blocks."""
        is_dense = Team.is_dense(self._first, size)
        try:
            pages = PageStore.for_team(self._memory)
            arenas = [self._new_arena(pages, is_in_team=True, is_dense=is_dense) for _ in range(size)]
        except OutOfMemoryError:
            return False
        self._team = team = Team(self._program, self._first, arenas, pages)
        try:
            team.run(self._show_progress)
        finally:
            team.settle()
            self._team = team if team.stands else None
        return team.stands

    def _finished_blocks(self) -> int:
        return self._first.finished_blocks + (self._team.finished_blocks if self._team else 0)

    def _show_progress(self) -> None:
        finished = max(self._finished_blocks(), self._shown_blocks)
        self._advance(finished - self._shown_blocks)
        self._shown_blocks = finished

    def _interruption(self, error: BaseException) -> Interruption:
        self._first.worker["status"] = Stop.PAUSED
        threads = np.concatenate([arena.threads() for arena in (self._team.arenas if self._team else [self._first])])
        threads = threads[(threads["state"] > State.EXITED) & (threads["site"] >= 0)]
        waits = np.isin(threads["state"], [State.AT_BARRIER, State.AT_WARP, State.AT_GRID])
        places = Counter(zip(threads["site"].tolist(), waits.tolist(), strict=True))
        return Interruption(error, self._finished_blocks(), places)

    def outcome(self, interruption: Interruption | None) -> Outcome:
        worker = self._first.worker
        stretches = self._team.stretches if self._team and self._team.stands else [Stretch.whole(self._first)]
        slots, tallies = tallies_of(stretches)
        if overwritten := self._pages.finish(self._team.pages if self._team else None):
            overwritten = copies.catch_up(self._memory, overwritten)
        else:
            copies.lose(self._memory, slots.tolist())
        outcome = Outcome(
            self._program,
            self._launch,
            int(worker["status"]),
            max(int(_last_thread(worker)["site"]), 0) if worker["thread"] else 0,
            *detections_of(stretches),
            slots,
            tallies,
            touched_bytes(self._program, stretches) if self._launch.needs_footprints else {},
            overwritten,
            bool(worker["has_read_global"]),
            self._constants["site_shift"],
            self._constants["time_shift"],
            interruption,
            len(self._team.arenas) if self._team else 1,
        )
        if self._team:
            self._team.give_back_shadows()
        if self._host.stack_buffers:
            weakref.finalize(outcome, self._memory.free_all, self._host.stack_buffers).atexit = False
        return outcome


def _last_thread(worker: Any) -> Any:
    return Thread.array_at(worker["thread"])[0]
