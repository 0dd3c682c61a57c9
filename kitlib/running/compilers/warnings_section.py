"""nvcc's warnings, kept in a section of the object that it built.

The linker takes the section along into a library or a program, so a run finds the warnings however that was built.
Each build imports this file, so it must stay quick to import.
"""

import re
import subprocess
import tempfile
import zlib
from pathlib import Path

_SECTION = ".kitlib.warnings."
_WARNING = re.compile(r"^(.+)(\(\d+\): warning #.*)", re.MULTILINE)


def add(output: Path, messages: str) -> None:
    """objcopy refuses an output that is no ELF file, such as PTX, which is then left as it is."""
    text = "".join(f"{Path(file).absolute()}{rest}\n" for file, rest in _WARNING.findall(messages))
    if not text:
        return
    data = text.encode(errors="replace")
    with tempfile.NamedTemporaryFile(prefix="kitlib-") as file:
        Path(file.name).write_bytes(data)
        # A program that is compiled and linked in one step may have its objects' sections already.
        section = f"{_SECTION}{zlib.crc32(data):x}={file.name}"
        subprocess.run(["objcopy", "--add-section", section, output.absolute()], capture_output=True, check=False)


def read(file: str) -> str:
    """Of a program or a shared library."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with Path(file).open("rb") as stream:
            sections = ELFFile(stream).iter_sections("SHT_PROGBITS")
            return b"".join(each.data() for each in sections if each.name.startswith(_SECTION)).decode(errors="replace")
    except (OSError, ELFError):
        return ""
