"""What Python needs in order to be compiled as the engine's native code: decorators, and raw access to memory."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kitlib.running.records import Record

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R", bound=Record)
Words = Any
"""A pointer to words, as `words(address)` gives."""
Doubles = Annotated[Any, "doubles"]
"""A pointer to doubles."""
Pair = tuple[int, int]

EXPORTED: dict[str, tuple[Any, tuple[int, ...]]] = {}
"""Each entry point, with the sizes that it is compiled for, if any."""
_SCALARS = {
    int: types.int64,
    bool: types.boolean,
    float: types.float64,
    None: types.void,
    Pair: types.UniTuple(types.int64, 2),
    Words: types.CPointer(types.int64),
    Doubles: types.CPointer(types.float64),
}
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def native(function: F) -> F:
    """Compiles a function, for the types in its annotations. What it calls must be defined above it."""
    return numba.njit(_signature(function), **_OPTIONS)(function)


def inlined(function: F) -> F:
    """As `native`, for a function on the path of every access."""
    return numba.njit(_signature(function), **_OPTIONS, forceinline=True)(function)


def exported(function: F) -> F:
    """As `inlined`, for an entry point. Its callers pass a record as its address, and get a word or a double."""
    EXPORTED[function.__name__] = inlined(function), ()
    return function


def export_for_each_size(name: str, function: Callable[..., int], sizes: tuple[int, ...]) -> None:
    """As `exported`, with the last parameter made a constant: `read_4` is `read` with a size of 4."""
    EXPORTED[name] = inlined(function), sizes


def _signature(function: Callable[..., Any]) -> Any:
    annotations = function.__annotations__.values()
    *arguments, result = (_SCALARS[kind] if kind in _SCALARS else numba.from_dtype(kind.dtype) for kind in annotations)
    return result(*arguments)


def record_view(kind: type[R]) -> Callable[[int, int], R]:
    """`view(address, index)` is the record at that index of the array at that address."""
    record = numba.from_dtype(kind.dtype)

    @intrinsic
    def view(_: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            offset = builder.mul(arguments[1], ir.IntType(64)(kind.dtype.itemsize))
            return builder.inttoptr(builder.add(arguments[0], offset), context.get_value_type(record))

        return record(types.int64, types.int64), generate

    return view


def _pointer(item: Any) -> Any:
    """`pointer(address)[index]` reads or writes memory."""

    @intrinsic
    def pointer(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(item)(types.int64), generate

    return pointer


realloc = types.ExternalFunction("realloc", types.int64(types.int64, types.int64))
memcpy = types.ExternalFunction("memcpy", types.int64(types.int64, types.int64, types.int64))
sched_yield = types.ExternalFunction("sched_yield", types.int32())
words = _pointer(types.int64)
halfwords = _pointer(types.uint32)
octets = _pointer(types.uint8)


@intrinsic
def address_of(_: Any, record: Any) -> Any:
    return types.int64(record), lambda _, builder, __, arguments: builder.ptrtoint(arguments[0], ir.IntType(64))


@intrinsic
def call(_: Any, function: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Calls the C function of four words at the address `function`."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        pointer = builder.inttoptr(arguments[0], ir.FunctionType(word, [word] * 4).as_pointer())
        return builder.call(pointer, arguments[1:])

    return types.int64(*[types.int64] * 5), generate


@intrinsic
def compare_and_swap(_: Any, address: Any, expected: Any, new: Any) -> Any:
    """Of the word at the address, atomically. Says whether it was as expected."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.extract_value(builder.cmpxchg(pointer, *arguments[1:], "seq_cst"), 1)

    return types.boolean(types.int64, types.int64, types.int64), generate


@intrinsic
def atomic_add(_: Any, address: Any, amount: Any) -> Any:
    """To the word at the address. Gives what that was before."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.atomic_rmw("add", pointer, arguments[1], "monotonic")

    return types.int64(types.int64, types.int64), generate


@intrinsic
def atomic_or(_: Any, address: Any, bits: Any) -> Any:
    """Sets bits of the halfword at the address."""

    def generate(context: Any, builder: Any, __: Any, arguments: Any) -> Any:
        halfword = ir.IntType(32)
        pointer = builder.inttoptr(arguments[0], halfword.as_pointer())
        builder.atomic_rmw("or", pointer, builder.trunc(arguments[1], halfword), "monotonic")
        return context.get_dummy_value()

    return types.void(types.int64, types.int64), generate


@intrinsic
def exact_quotient(_: Any, dividend: Any, power_of_two: Any) -> Any:
    """It divides by rotating, so any remainder goes to the top bits, and makes the quotient huge if read unsigned."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        rotate = builder.module.declare_intrinsic("llvm.fshr", [word], ir.FunctionType(word, [word] * 3))
        return builder.call(rotate, [arguments[0], arguments[0], builder.cttz(arguments[1], ir.IntType(1)(0))])

    return types.int64(types.int64, types.int64), generate


@intrinsic
def usually(_: Any, condition: Any) -> Any:
    """The condition. The code for when it holds is laid out with no jump."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        truth = ir.IntType(1)
        expect = builder.module.declare_intrinsic("llvm.expect", [truth], ir.FunctionType(truth, [truth, truth]))
        return builder.call(expect, [arguments[0], truth(1)])

    return types.boolean(types.boolean), generate


@inlined
def clear(address: int, size: int) -> None:
    for word in range(size >> 3):
        words(address)[word] = 0
