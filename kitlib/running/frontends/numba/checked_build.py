"""A second build of a kernel, with an `index` instruction at each subscript. Numba's own build stays as it is."""

import inspect
import re
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from numba.cuda import codegen, config, dispatcher
from numba.cuda.cudadrv import nvvm

from kitlib.running.compilers.flags import NEWEST_TARGET
from kitlib.running.frontends.numba.assignments import with_notes
from kitlib.running.frontends.numba.local_blanks import with_blank_local_arrays
from kitlib.running.frontends.numba.subscripts import NOTED, LoweredSubscript
from kitlib.running.ptx.index_checks import Axis, AxisKind, IndexCheck, spell
from kitlib.running.ptx.marked_pointers import MARK

# Numba's atomic max and min of floats retry until they see their own value, and a skipped access never shows it.
_EXTREME_TEST = re.compile(r"%early_return = (fcmp uno (\w+) .*)")
_EXTREME_TEST_OR_MARK = rf"""%is_nan = \1
    %address = ptrtoint \2* %ptr to i64
    %is_marked = icmp ugt i64 %address, {MARK // 2}
    %early_return = or i1 %is_nan, %is_marked"""


_get_asm_str = codegen.CUDACodeLibrary.get_asm_str
_KERNEL_SETUP = inspect.unwrap(dispatcher._Kernel.__init__).__code__
_built: weakref.WeakKeyDictionary[Any, dict[int, list[str] | None]] = weakref.WeakKeyDictionary()


def get_asm_str(library: Any, cc: Any = None) -> str:
    """A new kernel searches its PTX for the helpers to link. The checked build will do, which saves a compile."""
    is_only_searched = sys._getframe(1).f_code is _KERNEL_SETUP and not config.DUMP_ASSEMBLY
    if is_only_searched and (texts := checked_ptx(library, NEWEST_TARGET)):
        return "\n".join(texts)
    return str(_get_asm_str(library, cc))


def checked_ptx(library: Any, target: int) -> list[str] | None:
    """None if no subscript of the library's was noted."""
    by_target = _built.setdefault(library, {})
    if target not in by_target:
        by_target[target] = _build(library, target)
    return by_target[target]


def _build(library: Any, target: int) -> list[str] | None:
    modules = library.modules if library._module else []
    return (
        _compile_checked(library, library.llvm_strs, target) if any(NOTED.get(module) for module in modules) else None
    )


def named_ptx(library: Any, target: int) -> list[str]:
    """The checked build, with a `note` at each assignment."""
    pairs = zip(library.llvm_strs, library.modules, strict=True)
    return _compile_checked(
        library, [with_notes(text, module, module is library._module) for text, module in pairs], target
    )


def _compile_checked(library: Any, llvm: list[str], target: int) -> list[str]:
    pairs = zip(llvm, library.modules, strict=True)
    texts = ["\n".join(_with_checks(text, NOTED.get(module, {}))) for text, module in pairs]
    texts = [_EXTREME_TEST.sub(_EXTREME_TEST_OR_MARK, nvvm.llvm_replace(text)) for text in texts]
    return compile_llvm([with_blank_local_arrays(text) for text in texts], library._nvvm_options, target)


def compile_llvm(texts: list[str], options: dict[str, Any], target: int) -> list[str]:
    """As Numba does it: with debug information, each module by itself."""
    options = options | {"arch": f"compute_{target}"}
    units = texts if "g" in options else [texts]
    return [nvvm.compile_ir(unit, **options).decode().strip("\0") for unit in units]


def _with_checks(text: str, subscripts: dict[tuple[str, str], LoweredSubscript]) -> Iterator[str]:
    """The module's lines. Where one computes a subscript's pointer, the check takes over the pointer's name."""
    functions = {function for function, _ in subscripts}
    function = ""
    for number, line in enumerate(text.split("\n")):
        if line.startswith("define "):
            function = next((name for name in functions if f"{name}(" in line), "")
        pointer, _, computation = line.strip().partition(" = ")
        if subscript := subscripts.get((function, pointer)):
            yield from _check(subscript, pointer, computation, f"%check{number}")
        else:
            yield line


def _check(subscript: LoweredSubscript, pointer: str, computation: str, prefix: str) -> Iterator[str]:
    """The instruction is pure, so NVVM still merges and drops accesses, and drops a check that it can prove."""
    kind, origin, axes, array, location = subscript
    yield f"{prefix}.plain = {computation}"
    yield f"{prefix}.address = ptrtoint {kind} {prefix}.plain to i64"
    yield f"{prefix}.origin = ptrtoint {origin} to i64"
    is_unusual = "false"
    values = [f"i32 {prefix}.flag", f"i64 {prefix}.address", f"i64 {prefix}.origin"]
    operands = []
    for number, axis in enumerate(axes):
        name = f"{prefix}.axis{number}"
        yield from _test(axis, name)
        yield f"{name}.any = or i1 {is_unusual}, {name}.unusual"
        is_unusual = f"{name}.any"
        operands.append(Axis(f"${len(values) + 1}", f"${len(values) + 2}", axis.kind))
        values += [f"i64 {name}.index", f"i64 {axis.length}"]
    yield f"{prefix}.flag = zext i1 {is_unusual} to i32"
    instruction = spell(IndexCheck("$0", "$1", "$2", "$3", operands, array))
    constraints = "=l,r,l,l" + ",l,l" * len(axes)
    call = f'call i64 asm "{instruction}", "{constraints}"({", ".join(values)}) readnone nounwind'
    yield f"{prefix}.result = {call}{location}"
    yield f"{prefix}.checked = inttoptr i64 {prefix}.result to {kind}"
    yield f"{pointer} = select i1 {is_unusual}, {kind} {prefix}.checked, {kind} {prefix}.plain{location}"


def _test(axis: Axis, name: str) -> Iterator[str]:
    """Defines `name.index`, of 64 bits, and `name.unusual`: whether the backend must look at it."""
    if axis.position.startswith("i64 "):
        yield f"{name}.index = add {axis.position}, 0"
    else:
        yield f"{name}.index = {'zext' if axis.kind is AxisKind.UNSIGNED else 'sext'} {axis.position} to i64"
    if axis.kind is AxisKind.WHOLE:
        yield f"{name}.unusual = or i1 false, false"
    elif axis.kind is AxisKind.CONSTANT:
        yield f"{name}.shifted = add i64 {name}.index, {axis.length}"
        yield f"{name}.span = shl i64 {axis.length}, 1"
        yield f"{name}.unusual = icmp uge i64 {name}.shifted, {name}.span"
    else:
        yield f"{name}.unusual = icmp uge i64 {name}.index, {axis.length}"
