"""Diverts a function of C's in place, which reaches every name that it has been given, a local variable's too."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import BuiltinFunctionType
from typing import Any

_TAKES_TUPLE_AND_DICT = 3  # METH_VARARGS | METH_KEYWORDS


class _Definition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class _Function(ctypes.Structure):
    """Its PyCFunctionObject, after the header that all objects have."""

    _fields_ = tuple((name, ctypes.c_void_p) for name in ("definition", "self", "module", "weak_list", "vectorcall"))


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@contextmanager
def diverted(function: BuiltinFunctionType, call: Callable[..., Any]) -> Iterator[None]:
    """`call` gets a function that does what this one did, and then the arguments."""

    def divert(*args: Any, **kwargs: Any) -> Any:
        return call(twin, *args, **kwargs)

    twin = _new_function(ctypes.addressof(_calling_self(function.__name__)), divert, None)
    _swap(function, twin)
    try:
        yield
    finally:
        _swap(function, twin)


@cache
def _calling_self(name: str) -> _Definition:
    """`PyObject_Call` has the signature of a method. The cache keeps the definition alive."""
    code = ctypes.cast(ctypes.pythonapi.PyObject_Call, ctypes.c_void_p)
    return _Definition(name.encode(), code, _TAKES_TUPLE_AND_DICT, None)


def _swap(one: BuiltinFunctionType, other: BuiltinFunctionType) -> None:
    first, second = (_Function.from_address(id(each) + object.__basicsize__) for each in (one, other))
    first.definition, second.definition = second.definition, first.definition
    first.self, second.self = second.self, first.self
    first.vectorcall, second.vectorcall = second.vectorcall, first.vectorcall
