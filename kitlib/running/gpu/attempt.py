"""One worker's go at a launch."""

from dataclasses import dataclass, field

import numpy as np

from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.gpu import transfer
from kitlib.running.gpu.build import Build
from kitlib.running.gpu.counting import Tables
from kitlib.running.gpu.index_tables import IndexTables
from kitlib.running.gpu.transfer import Moves, WrittenParts
from kitlib.running.gpu.workers import DriverError, Worker, WorkerError
from kitlib.running.ptx.syntax import pack
from kitlib.units import KIB

_COUNTED_STACK = 4 * KIB  # frames grow with the counters' calls

Images = dict[Buffer, WrittenParts]
Variables = dict[str, np.ndarray]
"""As `Build.changed_variables` gives them."""


@dataclass
class Attempt:
    """Under a tool, it leaves a `log`. With none it counts, and leaves `tables` and the results in the worker."""

    worker: Worker
    addresses: dict[Buffer, int] = field(default_factory=dict)
    tables: Tables | None = None
    index_tables: IndexTables | None = None
    registers: int | None = None
    error: WorkerError | None = None
    log: str = ""
    stdout: str = ""
    stderr: str = ""

    def run(self, launch: Launch, build: Build, images: Images, variables: Variables, timeout: float) -> None:
        worker = self.worker
        worker.open()
        try:
            cubin = build.checked if worker.tool else build.counted
            parameters = self._send(launch, build, images, variables, cubin)
            if not worker.tool:
                self.tables = Tables(worker, build, launch, self.addresses)
                if build.counters.index_checks:
                    self.index_tables = IndexTables(worker, build, launch)
                if len(build.ptx.functions) > 1:
                    worker.call("reserve_stack", _COUNTED_STACK)
            shape = [*launch.grid, *launch.block], launch.dynamic_shared
            arguments = cubin, launch.kernel.entry.name, *shape, parameters, launch.kernel.uses_grid_barrier
            self.registers = worker.call("launch", *arguments, timeout=timeout)
            if worker.tool:
                worker.call("free_all")
        except WorkerError as error:
            # Most errors poison the context, and a new worker is the one sure cure.
            self.error = error
            worker.kill()
        self.log, self.stdout, self.stderr = map(worker.take, ("log", "stdout", "stderr"))
        if self.error and not isinstance(self.error, DriverError):
            self.log = self.log.rpartition("========= \n")[0]  # it may have been cut off inside a record

    def _send(self, launch: Launch, build: Build, images: Images, variables: Variables, cubin: bytes) -> list[bytes]:
        """Puts the buffers and variables in place, and gives the parameters that point to them."""
        worker = self.worker
        for buffer in images:
            self.addresses[buffer] = worker.call("allocate" if worker.tool else "allocate_apart", buffer.size)
        moves = Moves({(buffer.address, buffer.size): address for buffer, address in self.addresses.items()})
        stored_moves = moves if build.moves_pointers else Moves({})
        for buffer, image in images.items():
            # All runs should take the same path, so unwritten memory is zero wherever that hides nothing.
            if not image.is_whole and worker.tool != "initcheck":
                worker.call("clear", self.addresses[buffer], buffer.size)
            image.send(worker, self.addresses[buffer], stored_moves, build.architecture)
        for name, data in variables.items():
            transfer.write(worker, worker.call("variable", cubin, name), stored_moves.apply(data))
        for buffer in images:
            if buffer.freed and worker.tool:
                worker.call("free", self.addresses[buffer])
        packed = moves.apply(np.frombuffer(launch.parameters, np.uint8)).tobytes()
        return [packed[at : at + parameter.size] for parameter, at in pack(launch.kernel.entry.parameters)[0].items()]
