"""Values of the frames as short, harmless text."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from kitlib.reference import short_names
from kitlib.units import plural

_WORDS = {"api": "API", "other": "finding", "uvm": "UVM", "xid": "Xid"}
_NOUNS = {
    "barrier": "barrier error",
    "device_assert": "failed assertion",
    "out_of_memory": "failed allocation",
    "unused_memory": "unused allocation",
    "xid": "Xid report",
}
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def one_line(text: Any, most: int = 2000) -> str:
    """`text` cut to `most` characters, without the control codes that would steer a terminal. NA is empty."""
    line = "" if pd.isna(text) else _UNPRINTABLE.sub(" ", str(text)[: most + 1])
    return line if len(line) <= most else line[: most - 1] + "…"


def base_name(file: Any) -> str:
    return one_line(short_names.base_name(one_line(file)), 60)


def kernel_name(kernel: Any) -> str:
    return one_line(short_names.short_name(one_line(kernel)), 60) or "Unnamed kernel"


def place(file: Any, line: Any) -> str:
    """`faults.cu:26`, or as much of that as is known."""
    if pd.isna(line):
        return base_name(file)
    return f"{base_name(file)}:{line}" if pd.notna(file) else f"line {line}"


def hex_address(address: Any) -> str:
    return "" if pd.isna(address) else f"{int(address):#x}"


def shape(sizes: Iterable[int], noun: str = "") -> str:
    """`(16, 8, 1)` is "16 × 8", or with a noun "16 × 8 blocks"."""
    text = " × ".join(f"{size:,}" for size in sizes).removesuffix(" × 1").removesuffix(" × 1")
    return f"{text} {noun}{'' if text == '1' else 's'}" if noun else text


def span(first: int, last: int) -> str:
    return f"{first:,}" if first == last else f"{first:,}–{last:,}"


def spoken(name: str) -> str:
    """`invalid_access` is "invalid access"."""
    return " ".join(_WORDS.get(word, word) for word in name.split("_"))


def counted(count: int, kind: str) -> str:
    """`(2, "invalid_access")` is "2 invalid accesses"."""
    return plural(count, _NOUNS.get(kind, spoken(kind)))
