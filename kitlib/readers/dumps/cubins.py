"""A module's code as the driver loaded it: what is at each address, and the PTX that it was compiled from."""

import io
from functools import cache, cached_property
from typing import Any, NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from kitlib.readers.dumps.line_tables import Lines, LineTable

_PTX = ".nv_debug_ptx_txt"
_SOURCE_LINES = ".debug_line"
_PTX_LINES = ".nv_debug_line_sass"

# Since Volta an instruction has 16 bytes, whose lowest nine bits say what it does.
_INSTRUCTION_BYTES = 16
_OPCODE_BITS = 0x1FF
_BARRIER = 0x11D
_LOAD_CONSTANT = 0x182
_FIRST_BRANCH_OR_ACCESS = 0x140
_LONGEST_RUN_PAST_A_BARRIER = 64


class Symbol(NamedTuple):
    name: str
    address: int
    size: int


class Cubin:
    def __init__(self, data: bytes) -> None:
        self.data = data
        sections = list(ELFFile(io.BytesIO(data)).iter_sections()) if data else []
        self._sections: dict[str, Any] = {section.name: section for section in sections}
        # The driver loads a kernel when it is first launched. The others have no address.
        self._code = [each for each in sections if each["sh_addr"] and each["sh_flags"] & SH_FLAGS.SHF_EXECINSTR]
        table = self._sections.get(".symtab")
        symbols = list(table.iter_symbols()) if isinstance(table, SymbolTableSection) else []
        self._functions = _of_type(symbols, "STT_FUNC")
        self.variables = _of_type(symbols, "STT_OBJECT")
        self._bytes_of = cache(self._read)
        self._line_table = cache(lambda name, start: LineTable(self._bytes_of(name), start))

    def function_at(self, address: int) -> str | None:
        """Its symbol. A device function may lie inside its kernel, as `$kernel$function`."""
        holders = (each for each in self._functions if 0 <= address - each.address < each.size)
        innermost = min(holders, key=lambda each: each.size, default=None)
        if not innermost:
            return None
        return innermost.name.rpartition("$")[2] if innermost.name.startswith("$") else innermost.name

    def lines_at(self, address: int) -> Lines:
        section = self._code_at(address)
        return self._line_table(_SOURCE_LINES, section["sh_addr"]).at(address) if section else ()

    def ptx_line_at(self, address: int) -> Lines:
        section = self._code_at(address)
        return self._line_table(_PTX_LINES, section["sh_addr"]).at(address) if section else ()

    def addresses_of_ptx_lines(self) -> list[int]:
        tables = (self._line_table(_PTX_LINES, section["sh_addr"]) for section in self._code)
        return [address for table in tables for address, _ in table.rows]

    def barrier_before(self, address: int) -> int | None:
        """The block's barrier that a warp here waits at. It runs on through arithmetic before it blocks."""
        if not (section := self._code_at(address)):
            return None
        start = max(section["sh_addr"], address - _LONGEST_RUN_PAST_A_BARRIER * _INSTRUCTION_BYTES)
        for earlier in reversed(range(start, address, _INSTRUCTION_BYTES)):
            position = section["sh_offset"] + earlier - section["sh_addr"]
            opcode = int.from_bytes(self.data[position : position + 2], "little") & _OPCODE_BITS
            if opcode == _BARRIER:
                return earlier
            if opcode >= _FIRST_BRANCH_OR_ACCESS and opcode != _LOAD_CONSTANT:
                break
        return None

    def fixed_shared_bytes(self, kernel: str) -> int:
        """What a block has before any that its launch asks for: its arrays, and what the driver reserves."""
        section = self._sections.get(f".nv.shared.{kernel}")
        return section["sh_size"] if section else 0

    @cached_property
    def ptx(self) -> dict[str, str]:
        """By the name that `ptx_line_at` gives: empty, unless several files were linked. Comments are blank lines."""
        texts = {name: self._bytes_of(name) for name in self._sections if name.startswith(_PTX)}
        if sum(map(len, texts.values())) > len(self.data):
            raise ValueError("a cubin's sections overlap")
        return {
            "" if name == _PTX else name: text.replace(b"\0", b"\n").decode(errors="replace")
            for name, text in texts.items()
        }

    def _code_at(self, address: int) -> Any:
        return next((each for each in self._code if 0 <= address - each["sh_addr"] < each["sh_size"]), None)

    def _read(self, name: str) -> bytes:
        """pyelftools would make up as many bytes as a damaged header asks for."""
        section = self._sections.get(name)
        return self.data[section["sh_offset"] : section["sh_offset"] + section["sh_size"]] if section else b""


def _of_type(symbols: list[Any], kind: str) -> list[Symbol]:
    return [Symbol(each.name, each["st_value"], each["st_size"]) for each in symbols if each["st_info"]["type"] == kind]
