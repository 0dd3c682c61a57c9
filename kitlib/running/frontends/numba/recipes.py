"""A kernel's argument types as plain data, so that a fixed kernel can be compiled for a recorded launch."""

import inspect
import itertools
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.np import numpy_support
from numpy.lib import format as npy

from kitlib.errors import KitlibError
from kitlib.running.compilers.signatures import Parameter

_SCALARS = (types.Number, types.Boolean, types.Record, types.NPDatetime, types.NPTimedelta)


def describe(kind: Any) -> Any:
    """None for a type of the user's own."""
    if isinstance(kind, types.Array):
        element = describe(kind.dtype)
        return element and {**element, "ndim": kind.ndim, "layout": kind.layout, "readonly": not kind.mutable}
    if isinstance(kind, types.BaseTuple):
        return [describe(member) for member in kind]
    if isinstance(kind, _SCALARS):
        return {"dtype": npy.dtype_to_descr(numpy_support.as_dtype(kind))}
    return None


def parameters(function: Any, kinds: Any, count: int) -> list[Parameter]:
    """One for each of the `count` that the PTX has. They lack names if an argument is of a type of the user's own."""
    names = itertools.chain(inspect.signature(function).parameters, itertools.repeat("args"))
    found = [each for name, kind in zip(names, kinds, strict=False) for each in _flattened(name, kind)]
    return found if len(found) == count else [Parameter(f"param_{number}") for number in range(count)]


def _flattened(name: str, kind: Any) -> list[Parameter]:
    if isinstance(kind, types.Array):
        axes = [f"{field}[{axis}]" for field in ("shape", "strides") for axis in range(kind.ndim)]
        numbers = [Parameter(f"{name}.{field}", "int64") for field in ("size", "itemsize", *axes)]
        return [Parameter("", "int64")] * 2 + [*numbers[:2], Parameter(name, f"{kind.dtype}*"), *numbers[2:]]
    if isinstance(kind, types.BaseTuple):
        return [each for number, member in enumerate(kind) for each in _flattened(f"{name}[{number}]", member)]
    if isinstance(kind, types.Complex):
        return [Parameter(f"{name}.{part}", str(kind.underlying_float)) for part in ("real", "imag")]
    return [Parameter(name, str(kind))]


def rebuild(description: Any) -> Any:
    if isinstance(description, list):
        return types.BaseTuple.from_types([rebuild(member) for member in description])
    try:
        element = numpy_support.from_dtype(_dtype(description["dtype"]))
        if "ndim" not in description:
            return element
        return types.Array(element, description["ndim"], description["layout"], readonly=description["readonly"])
    except (LookupError, TypeError, ValueError, NotImplementedError) as error:
        raise KitlibError(
            "The launch has an argument whose type was not recorded, so it cannot be compiled for"
        ) from error


def _dtype(description: Any) -> np.dtype:
    """MessagePack has turned the tuples of a record's fields into lists."""
    if isinstance(description, str):
        return np.dtype(description)
    fields: Any = [(name, npy.dtype_to_descr(_dtype(kind)), *map(tuple, shape)) for name, kind, *shape in description]
    return npy.descr_to_dtype(fields)
