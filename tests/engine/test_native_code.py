"""The cache of the compiled checks, and printf."""

import ctypes
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kitlib.running.engine.native import library
from kitlib.running.engine.printf import format_c

RUN_PTX = """import sys, kitlib
kernel = kitlib.Kernel.from_ptx(".version 8.0\\n.target sm_80\\n.address_size 64\\n.entry k() { ret; }")
print(kitlib.status(kitlib.run(kernel, 1, 1)), "numba" in sys.modules)"""


@given(st.data())
def test_a_damaged_archive_reads_whole_or_as_missing(tmp_path_factory, data):
    archive = tmp_path_factory.mktemp("cache") / "checks.zip"
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr(library.OBJECT_CODE, b"object code")
    whole = archive.read_bytes()
    at = data.draw(st.integers(0, len(whole) - 1))
    archive.write_bytes(whole[:at] + data.draw(st.sampled_from([b"", bytes([whole[at] ^ 255]) + whole[at + 1 :]])))
    assert library.read_archive(archive) in (None, b"object code")


@pytest.mark.parametrize("unit", library.UNITS)
def test_the_caches_key_covers_every_module_that_a_unit_imports(unit):
    code = f"""if True:
        import importlib, sys, unittest.mock
        import kitlib
        before = set(sys.modules)
        for name in ("numba", "numba.core", "numba.extending"):  # so that nothing is compiled
            sys.modules[name] = unittest.mock.MagicMock()
        importlib.import_module({library.UNITS[unit].entry_points!r})
        print(*(sys.modules[name].__file__ for name in set(sys.modules) - before if name.startswith("kitlib.")))"""
    printed = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, check=True).stdout
    imported = {path for path in map(Path, printed.split()) if path.name != "__init__.py"}
    assert len(imported) > 3
    assert imported <= library.sources_of(unit)


@pytest.mark.slow
def test_two_processes_rebuild_a_damaged_cache_and_import_no_numba(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    archive = library._archive("checks")
    archive.write_bytes(b"PK")
    runs = [subprocess.Popen([sys.executable, "-c", RUN_PTX], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [process.communicate()[0] for process in runs] == ["clean False\n"] * 2
    assert library.read_archive(archive)


@settings(max_examples=300)
@given(
    flags=st.text("-+ #0", max_size=3),
    width=st.sampled_from(["", "1", "12"]),
    precision=st.sampled_from(["", ".", ".0", ".5"]),
    length=st.sampled_from(["", "h", "hh", "ll"]),
    conversion=st.sampled_from("diouxX"),
    value=st.sampled_from([0, 8, -1, 40_000, 70_000, -(2**31), 2**40]),
)
def test_printf_formats_integers_as_c_does(flags, width, precision, length, conversion, value):
    template = f"%{flags}{width}{precision}{length}{conversion}".encode()
    argument = ctypes.c_int64(value) if length == "ll" else ctypes.c_int32(value)
    wanted = ctypes.create_string_buffer(64)
    ctypes.CDLL(None).snprintf(wanted, 64, template, argument)
    assert format_c(template, bytes(argument), bytes) == (wanted.value.decode(), 1)
