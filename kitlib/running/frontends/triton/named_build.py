"""A second build of a kernel, with a `note` at each assignment, for the debugger.

Each note is inline assembly on the tile and on a tile of its flat indices, so no layout need be understood. It is a
comment until ptxas has been run.
"""

import ast
import hashlib
import re
import threading
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.compiler import ASTSource
from triton.compiler.code_generator import CodeGenerator

from kitlib.errors import CompileError
from kitlib.reference.ownership import is_own_code
from kitlib.running.frontends.patching import patched
from kitlib.running.frontends.triton import block_pointers, repairs, warps
from kitlib.running.ptx import notes
from kitlib.running.ptx.notes import Code, Note

CODES: dict[str, Code] = {
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},  # type: ignore[misc]
    **{"int1": "bool", "fp8e4nv": "e4m3", "fp8e5": "e5m2", "bf16": "bfloat16"},
    **{"fp16": "float16", "fp32": "float32", "fp64": "float64"},
}
"""By the names of Triton's types."""
_COMMENTED = re.compile(rf"// (?={notes.OPCODE} _, )")
_BLOCK_SIZE = re.compile(r"^(?=\.(?:req|max)ntid)", re.MULTILINE)

_assign = CodeGenerator.assignTarget
_visit_function = CodeGenerator.visit_FunctionDef
_visit_loop = CodeGenerator.visit_For
_lock = threading.Lock()


class _NamedSource(ASTSource):
    def hash(self) -> str:
        """Triton caches by it."""
        recipe = (
            super().hash(),
            self.fn.fn.__code__.co_filename,
            *(Path(each).read_bytes() for each in (__file__, notes.__file__)),
        )
        return hashlib.sha256(ascii(recipe).encode()).hexdigest()

    def make_ir(self, *args: Any, **options: Any) -> Any:
        hooks = {
            "assignTarget": _for_this_thread(_assign_and_note, _assign),
            "visit_FunctionDef": _for_this_thread(_visit_function_with_notes, _visit_function),
            "visit_For": _for_this_thread(_visit_loop_with_note, _visit_loop),
            "visit_Noted": lambda generator, node: _note(generator, node.name, generator.lscope.get(node.name)),
        }
        stand_ins = block_pointers.STAND_INS if block_pointers.ARE_REMOVED else {}
        with _lock, patched({CodeGenerator: hooks, tl: stand_ins}, may_add=True):
            return super().make_ir(*args, **options)


def named_ptx(source: Any, metadata: Any) -> list[str]:
    """Of what Triton has compiled from this source, with this result."""
    twin = _NamedSource(source.fn, source.signature, source.constants, source.attrs)
    options = {name: _hashable(value) for name, value in metadata._asdict().items()}
    # Triton's cache outlives the environment that filled it. Without a path to libdevice, Triton takes its own.
    options["extern_libs"] = tuple(pair for pair in options["extern_libs"] if Path(pair[1]).exists())
    try:
        compiled = triton.compile(twin, target=metadata.target, options=options)
    except Exception as error:  # A global that is gone, or of another type, can make the compiler raise anything.
        raise CompileError(f"{error!r:.300}") from error
    ptx = repairs.with_wide_local_pointers(repairs.with_true_lines(_COMMENTED.sub("", compiled.asm["ptx"])))
    return [_BLOCK_SIZE.sub(f".{notes.DYNAMIC_SHARED} {compiled.metadata.shared} ", warps.in_step(ptx), count=1)]


def _hashable(option: Any) -> Any:
    """Triton's cache has made lists of its tuples."""
    return tuple(map(_hashable, option)) if isinstance(option, list) else option


def _for_this_thread(hook: Any, original: Any) -> Any:
    thread = threading.get_ident()
    return lambda *args: (hook if threading.get_ident() == thread else original)(*args)


class Noted(ast.stmt):
    """A statement that notes a variable which no assignment sets."""

    _fields = ()
    name: str


def _noted(name: str, place: Any) -> Any:
    node = ast.copy_location(Noted(), place)
    node.name = name
    return node


def _assign_and_note(generator: Any, target: Any, value: Any) -> Any:
    result = _assign(generator, target, value)
    if isinstance(target, ast.Name):
        _note(generator, target.id, value)
    return result


def _visit_function_with_notes(generator: Any, node: Any) -> Any:
    """The trace has a kernel's own arguments already, but for those that are compiled in."""
    names = [each.arg for each in node.args.args]
    if generator.is_kernel:
        names = [
            name
            for number, name in enumerate(names)
            if isinstance(generator.prototype.arg_types[number], tl.constexpr_type)
        ]
    node.body = [*(_noted(name, node) for name in names), *node.body]
    return _visit_function(generator, node)


def _visit_loop_with_note(generator: Any, node: Any) -> Any:
    if isinstance(node.target, ast.Name) and not isinstance(node.body[0], Noted):
        node.body = [_noted(node.target.id, node), *node.body]
    return _visit_loop(generator, node)


def _note(generator: Any, name: str, value: Any) -> None:
    semantic = generator.semantic
    if isinstance(value, tl.constexpr) and isinstance(value.value, bool | int | float):
        value = semantic.to_tensor(value.value)
    if not isinstance(value, tl.tensor) or not is_own_code(generator.file_name):
        return
    is_pointer = value.dtype.is_ptr() and not value.dtype.element_ty.is_block()
    if not (code := "pointer" if is_pointer else CODES.get(value.dtype.name)):
        return
    first = generator.begin_line + 1
    lines = None if generator.is_kernel else (first, first + generator.jit_fn.src.count("\n"))
    shape = tuple(int(length) for length in value.shape)
    note = Note(name, code, "tile", shape, lines)
    _emit(semantic, note.spell("_", "0", -1), [])
    bits = _as_bits(semantic, value, is_pointer)
    # Only the first has the description, which would otherwise be repeated for each element.
    _emit(semantic, f"{notes.OPCODE} _, $1, $2, 0;", [bits, _flat_indices(semantic, shape)])


def _as_bits(semantic: Any, value: Any, is_pointer: bool) -> Any:
    if is_pointer:
        return semantic.cast(value, tl.int64)
    width = value.dtype.primitive_bitwidth
    if width > 1:
        value = semantic.bitcast(value, tl.core.get_int_dtype(width, signed=False))
    return value if width == 64 else semantic.cast(value, tl.uint32)


def _flat_indices(semantic: Any, shape: tuple[int, ...]) -> Any:
    indices = semantic.to_tensor(0)
    for axis, length in enumerate(shape):
        others = [other for other in range(len(shape)) if other != axis]
        along = tl.expand_dims(tl.arange(0, length, _semantic=semantic), others, _semantic=semantic)
        indices = semantic.add(semantic.mul(indices, semantic.to_tensor(length), False), along, False)
    return indices


def _emit(semantic: Any, instruction: str, operands: list[Any]) -> None:
    constraints = ",".join(["=r", *("l" if each.dtype.primitive_bitwidth == 64 else "r" for each in operands)])
    tl.inline_asm_elementwise(
        f"// {instruction}", constraints, operands, tl.int32, is_pure=False, pack=1, _semantic=semantic
    )
