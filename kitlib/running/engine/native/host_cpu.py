"""LLVM, set up for the CPU that this process runs on."""

import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

NAME = llvm.get_host_cpu_name()
FEATURES = llvm.get_host_cpu_features().flatten()
if "+avx2" in FEATURES:
    FEATURES += ",+prefer-no-gather"  # since a fix to their microcode, many x86 processors gather slower than they load
HAS_HALVES = "+f16c" in FEATURES or llvm.get_process_triple().startswith("aarch64")
"""Whether it converts between halves and floats itself."""


def target_machine(effort: int) -> llvm.TargetMachine:
    """`effort` is the level of optimisation in making machine code, from 0 to 3."""
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(NAME, FEATURES, opt=effort, jit=True)
