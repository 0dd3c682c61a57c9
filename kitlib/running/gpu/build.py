"""A kernel's machine code. It is linked here, since a driver refuses PTX from a compiler newer than itself."""

from functools import cache
from pathlib import Path

import numpy as np
from cuda.bindings import nvjitlink

from kitlib.errors import NotCheckedError
from kitlib.running.compilers.linker import link
from kitlib.running.compilers.nvrtc import compile_cuda
from kitlib.running.cuda.modules.module import Kernel, Module
from kitlib.running.gpu import instrument
from kitlib.running.gpu.editing import EditablePtx
from kitlib.running.ptx.accesses import memory_operands
from kitlib.running.ptx.syntax import Instruction, Variable

NUMBERED_FILE = "instructions"
"""To the tools, line n of this file is instruction n − 1, which leads back to the user's line through any inlining."""
_OLDEST_ARCHITECTURE = 75


class Build:
    """`checked` is the machine code for the tools, made of `tool_ptx`; `counted` is the counters', made of `ptx`."""

    def __init__(self, kernel: Kernel, architecture: int) -> None:
        self.architecture = architecture
        self.ptx = EditablePtx(kernel)
        self.tool_ptx = EditablePtx(_as_compiled(kernel))
        self.counters = instrument.Counters(self.ptx)
        self._changed: set[Variable] = set()
        self.moves_pointers = any(map(_could_move_a_pointer, self.ptx.instructions))
        numbered = self.tool_ptx.edited(_numbered, f'.file 1 "{NUMBERED_FILE}"', architecture)
        self.checked = link(numbered, architecture, ["-lineinfo"])
        counted = self.ptx.edited(self.counters.edit, self.counters.declarations, architecture)
        # The counters must not cost a launch its place: 64 registers fit any block, and 32 any number of blocks.
        registers = 32 if kernel.uses_grid_barrier or kernel.entry.bounds else 64
        self.counted = link([*counted, _own_ptx(*self.counters.sources)], architecture, [f"-maxrregcount={registers}"])

    def changed_variables(self) -> dict[str, np.ndarray]:
        """The bytes of the kernel's variables that a worker cannot take from the machine code, by symbol."""
        kernel = self.ptx.kernel
        self._changed.update(filter(kernel.module.variables.has_changed, kernel.reach.variables))
        return {variable.name: kernel.module.variables.buffer(variable).data for variable in self._changed}


def _as_compiled(kernel: Kernel) -> Kernel:
    """The tools run the user's own code, with none of kitlib's index checks."""
    module = kernel.module
    if not module.source.compile_plain:
        return kernel
    return Module(module.source.compile_plain(), module.source, module.device)[kernel.entry.name]


def architecture_of(compute_capability: str, driver_version: int) -> int:
    """90 for 9.0. Refuses a GPU or a driver that is too old for the compiler."""
    compiler = nvjitlink.version()[0]
    architecture = int(compute_capability.replace(".", ""))
    if driver_version // 1000 < compiler:
        raise NotCheckedError(
            f"The NVIDIA driver supports CUDA {driver_version // 1000}.{driver_version % 1000 // 10}, and is too old "
            f"for the compiler, CUDA {compiler}. Update the driver until nvidia-smi says CUDA Version: {compiler}.0."
        )
    if architecture < _OLDEST_ARCHITECTURE:
        raise NotCheckedError(
            f"The GPU's compute capability is {compute_capability}, and CUDA {compiler} compiles for 7.5 or newer. "
            'Use backend="cpu", with device= for its limits.'
        )
    return architecture


@cache
def scatter(architecture: int) -> bytes:
    return link([_own_ptx("scatter.cu")], architecture, [])


@cache
def _own_ptx(*files: str) -> str:
    """Of the files, one after the other."""
    text = "".join(Path(__file__).with_name(file).read_text() for file in files)
    options = ["-rdc=true", f"-arch=compute_{_OLDEST_ARCHITECTURE}"]
    return compile_cuda(text, files[0], options=options)[0]


def _numbered(number: int, guard: str, text: str) -> str:
    return f"\n.loc 1 {number + 1} 0\n{guard}{text}"


def _could_move_a_pointer(instruction: Instruction) -> bool:
    has_long_words = bool({"u64", "s64", "b64"} & set(instruction.modifiers))
    return has_long_words and any(operand.space != "param" for operand in memory_operands(instruction))
