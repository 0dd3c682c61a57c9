"""A kernel as machine code for the host."""

import weakref
from collections.abc import Sequence

import llvmlite.binding as llvm
import numpy as np

from kitlib.running.cuda.memory.buffers import Kind
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.engine.codegen.instructions import INSTRUCTIONS
from kitlib.running.engine.codegen.page_saver import PageSaver
from kitlib.running.engine.codegen.pointer_origins import UNKNOWN, pointer_positions
from kitlib.running.engine.codegen.probes import Probe
from kitlib.running.engine.codegen.quick_checks import has_quick_checks, quick_checks
from kitlib.running.engine.codegen.symbols import Symbols
from kitlib.running.engine.codegen.translator import translate
from kitlib.running.engine.codegen.write_targets import WriteTargets, barriers_before_reading
from kitlib.running.engine.native import host_cpu
from kitlib.running.engine.native.library import library
from kitlib.running.engine.state.shadow import KIND_SHIFT, RELEASABLE, UNSETTLED
from kitlib.running.engine.state.sites import AccessKind, SiteRecord, Trait, rivals
from kitlib.running.ptx.accesses import declared_space
from kitlib.running.records import bit_set

_OPTIMISED_LINES = 100_000  # past this, LLVM would take longer than it saves
_COMMUTING_FORMS = ({(Trait.COMMUTES, 4)}, {(Trait.COMMUTES, 8)})
"""The shadow does not say which site an atomic came from, so all that may reach global memory must be alike."""


class Program:
    def __init__(self, kernel: Kernel, probes: Sequence[Probe] = ()) -> None:
        self.symbols = symbols = Symbols(kernel, INSTRUCTIONS, [*probes, PageSaver()])
        weakref.finalize(self, symbols.memory.free_all, symbols.buffers.values()).atexit = False
        self.workspace = symbols.memory.allocate(64, Kind.INTERNAL, name="the grid barrier", is_written=True)
        symbols.buffers["workspace"] = self.workspace
        self._engine = _compile(translate(symbols))
        self.write_targets = WriteTargets(symbols)
        self.sites = _site_records(symbols)
        has_actors = any(site.actor for site in symbols.sites)
        has_waits = any(site.flags & Trait.IS_COMPARED for site in symbols.sites)
        self.has_contests = any(symbols.roles.is_contest(site.instruction, site.flags) for site in symbols.sites)
        """Whether it takes locks or draws tickets."""
        atomics = _forms_of_global_atomics(symbols)
        self.commuting_kinds = bit_set(AccessKind.ATOMIC) if atomics in _COMMUTING_FORMS else 0
        """The kinds of access that several workers may make to one word, as a set of bits."""
        self.has_ordered_atomics = bool(atomics) and not self.commuting_kinds
        self.needs_one_worker = bool(probes) or symbols.reads_clock or kernel.uses_heap or kernel.uses_grid_barrier
        self.fields = {
            "run_slices": self._engine.get_function_address("run_slices"),
            "access": library("checks").address("access"),
            "regions": symbols.memory.regions.ctypes.data,
            "parameters": symbols.parameters.data.ctypes.data,
            "site_count": len(self.sites),
            "shared_slots": len(symbols.shared),
            "kernel_length": len(kernel.entry.body or []),
            "frame_bytes": symbols.frames[kernel.entry].size,
            "stack_bytes": symbols.stack_bytes,
            "releases_across_blocks": symbols.roles.releases_across_blocks,
            "has_block_scope": symbols.roles.has_block_scope,
            "has_waits": has_waits,
            "check_count": len(symbols.index_checks),
            "subscript_words": symbols.index_checks.words,
            "has_vector_clocks": has_waits or has_actors or symbols.roles.has_release_nodes,
        }
        """Of the LaunchConstants: those that are the same in every launch."""


def _forms_of_global_atomics(symbols: Symbols) -> set[tuple[int, int]]:
    atomics = (site for site in symbols.sites if site.kind == AccessKind.ATOMIC)
    return {
        (site.flags & Trait.COMMUTES, site.size) for site in atomics if declared_space(site.instruction) != "shared"
    }


def _site_records(symbols: Symbols) -> np.ndarray:
    """A tag still lacks the site's number, whose place in an epoch depends on the size of the grid."""
    groups: dict[object, int] = {}
    places: dict[object, int] = {}
    before_reading = barriers_before_reading(symbols)
    records = np.zeros(len(symbols.sites) + 1, SiteRecord.dtype)
    records["pointer_position"] = [*pointer_positions(symbols), UNKNOWN]
    for number, site in enumerate(symbols.sites):
        record = records[number]
        record["number"] = number
        record["tag"] = site.kind << KIND_SHIFT
        if site.kind == AccessKind.READ_ONLY or site.flags & Trait.IS_ASYNCHRONOUS or site.actor:
            record["tag"] |= UNSETTLED
        if site.instruction in symbols.roles.releasable:
            record["tag"] |= RELEASABLE
        record["kind"] = site.kind
        record["rivals_in_block"] = rivals(AccessKind(site.kind), across_blocks=False)
        record["rivals"] = rivals(AccessKind(site.kind), across_blocks=True)
        record["size"] = site.size
        record["needed"] = site.needed
        record["flags"] = site.flags
        record["actor"] = site.actor
        if site.instruction in before_reading:
            record["flags"] |= Trait.STARTS_READING
        record["group"] = groups.setdefault(
            (*site.location[:2], site.access, symbols.host_roles.get(site.instruction)), number
        )
        record["place"] = places.setdefault(site.instruction.location, len(places))
        record["operation"] = site.operation
        if has_quick_checks(site.kind, site.size):
            for field, address in quick_checks(site.kind, site.size).items():
                record[field] = address
    return records


def _compile(text: str) -> llvm.ExecutionEngine:
    module = llvm.parse_assembly(text)
    module.verify()
    optimise = text.count("\n") < _OPTIMISED_LINES
    machine = host_cpu.target_machine(1 if optimise else 0)
    if optimise:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
