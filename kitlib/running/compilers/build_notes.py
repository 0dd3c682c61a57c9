"""What a run needs to know of a compile, kept in a section of its output.

The linker takes the section along into a library or a program, however that is built. Each call of nvcc in a project's
build imports this file, so it must stay quick to import.
"""

import json
import re
import subprocess
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

SECTION = ".kitlib.notes.1."
"""The start of its name. The number is that of its format, since a program may outlast an upgrade."""
_WARNING = re.compile(r"^(.+)(\(\d+\): warning #.*)", re.MULTILINE)


class BuildNotes(NamedTuple):
    warnings: str
    """As nvcc printed them, with whole paths."""
    options: dict[str, list[str]]
    """By the path of a source, those with which to compile its device code again."""


def add(output: Path, messages: str, options: Mapping[str, list[str]]) -> None:
    """objcopy refuses an output that is no ELF file, such as PTX, which is then left as it is."""
    warnings = "".join(f"{Path(file).absolute()}{rest}\n" for file, rest in _WARNING.findall(messages))
    if not warnings and not options:
        return
    data = f"{json.dumps([warnings, options])}\n".encode()
    with tempfile.NamedTemporaryFile(prefix="kitlib-") as file:
        Path(file.name).write_bytes(data)
        # A program that is compiled and linked in one step may have its objects' sections already.
        section = f"{SECTION}{zlib.crc32(data):x}={file.name}"
        subprocess.run(["objcopy", "--add-section", section, output.absolute()], capture_output=True, check=False)


def read(file: str) -> BuildNotes:
    """All that went into a program or a shared library."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with Path(file).open("rb") as stream:
            sections = [each for each in ELFFile(stream).iter_sections() if each.name.startswith(SECTION)]
            notes = [BuildNotes(*json.loads(line)) for each in sections for line in each.data().splitlines()]
    except (OSError, ELFError, ValueError, TypeError):
        notes = []
    options = {source: words for each in notes for source, words in each.options.items()}
    return BuildNotes("".join(each.warnings for each in notes), options)
