"""States the compiler's warnings of a kernel's own lines, at its first launch."""

from kitlib.running.compilers.diagnostics import Diagnostic
from kitlib.running.cuda.launch import Launch
from kitlib.running.findings.facts import CompilerWarning
from kitlib.running.places import Place, Trace


def warnings_of(launch: Launch) -> list[CompilerWarning]:
    """The optimiser may leave no code on such a line, so any line between the kernel's first and last counts."""
    kernel = launch.kernel
    source = kernel.module.source
    lines = {(source.file_name(place.file), place.line) for place in kernel.reach.locations()}
    outermost = [step.location.chain()[-1] for step in kernel.entry.body or []]

    def is_kernels(each: Diagnostic) -> bool:
        own = [place.line for place in outermost if place.line and source.file_name(place.file) == each.file]
        return (each.file, each.line) in lines or min(own, default=0) <= each.line <= max(own, default=-1)

    places = [(each, Place(kernel.name, each.file, each.line)) for each in source.diagnostics if is_kernels(each)]
    return [CompilerWarning.of(each, Trace(place, (place,), launch.stack)) for each, place in places]
