"""Records that Python and native code share: C structs of 64-bit words, declared as classes."""

import ctypes
import inspect
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

_ALL_MEMORY = ctypes.c_char * 2**48  # one type for any length, since ctypes keeps each that it has made


class Record:
    """Each annotated field of a subclass is one signed 64-bit word or another Record, after those of its bases.

    The class is never instantiated. Python reaches a record through NumPy, as `np.zeros(8, Thread.dtype)["state"]`,
    and native code through its address, as `thread.state`.
    """

    dtype: ClassVar[np.dtype]
    field_types: ClassVar[dict[str, Any]] = {}
    _nested: ClassVar[list[tuple[int, Any]]]
    """The positions and types of the fields that are Records, the last first."""

    def __init_subclass__(cls, spare_words: int = 0) -> None:
        cls.field_types = cls.field_types | inspect.get_annotations(cls)
        cls._nested = [each for each in enumerate(cls.field_types.values()) if each[1] is not int][::-1]
        formats = [np.dtype(np.int64) if kind is int else kind.dtype for kind in cls.field_types.values()]
        size = sum(kind.itemsize for kind in formats) + 8 * spare_words
        cls.dtype = np.dtype({"names": list(cls.field_types), "formats": formats, "itemsize": size})

    @classmethod
    def filled(cls, values: Mapping[str, Any]) -> Any:
        """One record with these values, and zero in its other fields. A field that is a Record takes a mapping."""
        return np.array(cls.as_words(values), np.int64).view(cls.dtype).reshape(())

    @classmethod
    def as_words(cls, values: Mapping[str, Any]) -> list[Any]:
        """Those of such a record, which NumPy copies sooner than its fields."""
        words = list(map(values.get, cls.field_types, itertools.repeat(0)))
        for position, kind in cls._nested:
            words[position : position + 1] = kind.as_words(words[position] or {})
        return words + [0] * (cls.dtype.itemsize // 8 - len(words))

    @classmethod
    def array_at(cls, address: int, count: int = 1) -> np.ndarray:
        """The records at a host address, which the caller keeps alive."""
        return np.ndarray(count, cls.dtype, memoryview(_ALL_MEMORY.from_address(int(address))))

    @classmethod
    def offset_of(cls, field: str) -> int:
        """How many bytes into the record the field lies."""
        return cls.dtype.fields[field][1]  # type: ignore[index]


def bit_set(*members: int) -> int:
    """A set of an enum's members as a word, which native code can test: `bits >> member & 1`."""
    return sum(1 << member for member in set(members))
