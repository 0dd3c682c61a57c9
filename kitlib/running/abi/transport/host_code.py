"""From addresses in a checked process to its files, functions and lines."""

import re
import subprocess
from bisect import bisect_right
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from kitlib.reference.short_names import short_name
from kitlib.running.compilers import cache
from kitlib.running.places import Place, Stack

_FIXED_ADDRESS_EXECUTABLE = 2  # ELF's ET_EXEC
_LARGEST_STACK_GUARD = 1 << 16
_STAND_IN = "libkitlib.so"
_STARTUP = re.compile(r"_start|__libc_start\w*|start_thread|_*clone3?")


class Mapping(NamedTuple):
    """A line of /proc/PID/maps."""

    start: int
    stop: int
    permissions: str
    file: str


class LineTables:
    """Looks lines up with binutils' addr2line, which comes with g++. One is kept running for each file."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._finders: dict[str, subprocess.Popen[str]] = {}
        self.paths: dict[str, str] = {}
        """Of the source files that places have named. A cell's file goes by its bare name."""

    def places(self, file: str, offset: int) -> list[Place]:
        """The line of an instruction, then those that it was inlined from. An unknown one has line 0 of `file`."""
        finder = self._finders.get(file) or self._start(file)
        assert finder.stdin and finder.stdout
        try:
            # Each answer starts with its address, so the answer for address 0 marks where the first one ends.
            finder.stdin.write(f"{offset:x}\n0\n")
            finder.stdin.flush()
        except BrokenPipeError:
            return [Place(None, file, 0)]
        finder.stdout.readline()
        lines = []
        while (line := finder.stdout.readline()) and not re.fullmatch(r"0x0+\n", line):
            lines.append(line.rstrip("\n"))
        while line and (line := finder.stdout.readline()) and not re.search(r":[\d?]+( \(.*\))?$", line):
            pass
        places = [self._place(*pair, file) for pair in zip(lines[::2], lines[1::2], strict=False)]
        return places or [Place(None, file, 0)]

    def _place(self, function: str, location: str, module: str) -> Place:
        name = None if function == "??" else short_name(function)
        known = re.fullmatch(r"(.+):([1-9]\d*)(?: \(discriminator \d+\))?", location)
        if not known:
            return Place(name, module, 0)
        file = cache.without_folders(known[1])
        self.paths[file] = known[1]
        return Place(name, file, int(known[2]))

    def _start(self, file: str) -> "subprocess.Popen[str]":
        command = ["addr2line", "--addresses", "--functions", "--inlines", "--demangle", "-e", file]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        finder = subprocess.Popen(command, text=True, errors="replace", start_new_session=True, **pipes)  # type: ignore[call-overload]
        self._finders[file] = self._stack.enter_context(finder)
        self._stack.callback(finder.kill)
        return finder


class HostCode:
    """The address space of one process."""

    def __init__(self, pid: int, tables: LineTables) -> None:
        self._pid = pid
        self._tables = tables
        self._mappings: list[Mapping] = []
        self._places: dict[int, list[Place]] = {}
        self._stacks: dict[tuple[int, ...], Stack] = {}

    def program_name(self) -> str:
        try:
            return Path(f"/proc/{self._pid}/exe").readlink().name
        except OSError:
            return f"process {self._pid}"

    def arguments(self) -> list[str]:
        try:
            return Path(f"/proc/{self._pid}/cmdline").read_text(errors="replace").split("\0")[1:-1]
        except OSError:
            return []

    def thread_count(self) -> int:
        return len(list(Path(f"/proc/{self._pid}/task").glob("*")))

    def path_of(self, file: str) -> str:
        """Of a source file that a place has named."""
        return self._tables.paths.get(file, file)

    def is_on_a_stack(self, address: int) -> bool:
        """A thread's stack is the mapping just above a small guard."""
        self.refresh()
        mapping = self.was_mapped(address)
        below = mapping and self.was_mapped(mapping.start - 1)
        has_guard = below and below.permissions == "---p" and below.stop - below.start <= _LARGEST_STACK_GUARD
        return bool(mapping and (mapping.file == "[stack]" or (has_guard and not mapping.file)))

    def refresh(self) -> list[Mapping]:
        """Reads the mappings again. Those of a process that has ended stay as they were."""
        try:
            lines = Path(f"/proc/{self._pid}/maps").read_text(errors="surrogateescape").splitlines()
        except OSError:
            lines = []
        self._mappings = [_mapping(line) for line in lines] or self._mappings
        return self._mappings

    def mapping_at(self, address: int) -> Mapping | None:
        """It may be out of date, which does no harm for code and constants."""
        return _find(self._mappings, address) or _find(self.refresh(), address)

    def was_mapped(self, address: int) -> Mapping | None:
        """At the last `refresh`."""
        return _find(self._mappings, address)

    def files(self, return_addresses: tuple[int, ...]) -> list[str]:
        """The executable or library of each frame outside the stand-in."""
        files = [mapping.file for address in return_addresses if (mapping := self.mapping_at(address))]
        return [file for file in files if Path(file).name != _STAND_IN]

    def entry_into(self, file: str, return_addresses: tuple[int, ...]) -> str | None:
        """The function of that library that the program called."""
        inside = [address for address in return_addresses if self.files((address,)) == [file]]
        return next((place.function for place in reversed(self.stack(tuple(inside[-1:])))), None)

    def stack(self, return_addresses: tuple[int, ...]) -> Stack:
        if return_addresses not in self._stacks:
            # A return address is after its call, and may be on the next line.
            places = (place for address in return_addresses for place in self._places_at(address - 1))
            self._stacks[return_addresses] = tuple(places)
        return self._stacks[return_addresses]

    def _places_at(self, address: int) -> list[Place]:
        if address not in self._places:
            self._places[address] = self._look_up(address)
        return self._places[address]

    def _look_up(self, address: int) -> list[Place]:
        mapping = self.mapping_at(address)
        if not mapping or not Path(mapping.file).is_file() or Path(mapping.file).name in (_STAND_IN, "libc.so.6"):
            return []
        with Path(mapping.file).open("rb") as file:
            is_fixed = file.read(17)[16:] == bytes([_FIXED_ADDRESS_EXECUTABLE])
        base = 0 if is_fixed else min(other.start for other in self._mappings if other.file == mapping.file)
        places = self._tables.places(mapping.file, address - base)
        return [place for place in places if not _STARTUP.fullmatch(place.function or "")]


def _mapping(line: str) -> Mapping:
    addresses, permissions, _, _, _, *file = line.split(maxsplit=5)
    start, stop = addresses.split("-")
    return Mapping(int(start, 16), int(stop, 16), permissions, "".join(file))


def _find(mappings: list[Mapping], address: int) -> Mapping | None:
    index = bisect_right(mappings, address, key=lambda mapping: mapping.start) - 1
    return mappings[index] if index >= 0 and address < mappings[index].stop else None
