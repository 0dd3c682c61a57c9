"""The program that compiles a unit's entry points, with all that they call, into the archive that library.py loads."""

import fcntl
import importlib
import sys
import zipfile
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from kitlib.running.engine.native import host_cpu
from kitlib.running.engine.native.library import OBJECT_CODE, PREFIX, UNITS, read_archive


def main(unit: str, archive: Path) -> None:
    with archive.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if read_archive(archive) is not None:  # another process has done it meanwhile
            return
        if "+avx2" in host_cpu.FEATURES:  # many Intel processors are slow at a jump that crosses such a boundary
            llvm.set_option("", "--x86-branches-within-32B-boundaries")
        machine = host_cpu.target_machine(2)
        module = _linked(UNITS[unit].entry_points)
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
        builder.getModulePassManager().run(module, builder)
        unfinished = archive.with_suffix(".part")
        with zipfile.ZipFile(unfinished, "w") as members:
            members.writestr(OBJECT_CODE, machine.emit_object(module))
        unfinished.replace(archive)


def _linked(entry_points: str) -> llvm.ModuleRef:
    """One module, in which only the entry points are visible."""
    # To import these is to compile them, so it waits for the lock.
    from kitlib.running.engine.native import intrinsics

    importlib.import_module(entry_points)
    whole = llvm.parse_assembly("")
    for name, (function, sizes) in intrinsics.EXPORTED.items():
        wrappers = [_c_wrapper(f"{name}_{size}", function, size) for size in sizes] or [_c_wrapper(name, function)]
        part = llvm.parse_assembly("\n".join([*function.inspect_llvm().values(), *wrappers]))
        whole.triple = part.triple
        whole.data_layout = part.data_layout
        whole.link_in(part)
    for symbol in (*whole.functions, *whole.global_variables):
        if not symbol.is_declaration and not symbol.name.startswith(PREFIX):
            symbol.linkage = "internal"
    return whole


def _c_wrapper(name: str, function: Any, *constants: int) -> str:
    """A C function that calls it, with `constants` as its last arguments. Numba's own wrapper would need Python."""
    (compiled,) = function.overloads.values()
    result = _spell(compiled.signature.return_type)
    kinds = compiled.signature.args[: len(compiled.signature.args) - len(constants)]
    parameters = [f"{_spell(kind)} %p{number}" for number, kind in enumerate(kinds)]
    arguments = parameters + [f"i64 {constant}" for constant in constants]
    return f"""
        define {result} @{PREFIX}{name}({", ".join(parameters)}) nounwind {{
            %result = alloca {result}
            %error = alloca ptr
            call i32 @"{compiled.fndesc.mangled_name}"(ptr %result, ptr %error, {", ".join(arguments)})
            %value = load {result}, ptr %result
            ret {result} %value
        }}"""


def _spell(kind: Any) -> str:
    return {"int64": "i64", "float64": "double"}.get(kind.name, "ptr")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
