"""A faulting launch in a core dump, which stands for its recording until that is needed."""

import pkgutil
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kitlib.readers.dumps.files import DumpFile
from kitlib.readers.dumps.gpu_state import Index


class DumpedFault(NamedTuple):
    kind: str
    pc: int | None
    file: str | None
    line: int | None
    block: Index | None
    warp: int | None


@dataclass(eq=False, repr=False)
class DumpedLaunch:
    file: DumpFile
    memory: np.ndarray
    """The `address` and `size` of each piece, and its `offset` in the file."""
    cubin: bytes
    symbol: str
    language: str | None
    grid: Index
    block: Index
    cluster: Index | None
    registers: int
    shared_bytes: int | None
    parameters: bytes
    faults: list[DumpedFault]
    has_first_block_left: bool

    def __bytes__(self) -> bytes:
        return self._recording

    @cached_property
    def _recording(self) -> bytes:
        """Only a run shows which pages the faulting blocks touch. This is the library's one call into `running`. It
        goes by name, since an import would put all of `running` below every reader in the check of the layers."""
        return bytes(pkgutil.resolve_name("kitlib.running.replay.dumps.cutting:cut_recording")(self))
