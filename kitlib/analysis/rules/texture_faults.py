"""Textures and surfaces that a kernel misuses."""

from collections.abc import Iterator

from kitlib.analysis.frame_rows import first
from kitlib.analysis.phrases import place, quoted
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, groups, reported
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import plural


def outside_surface(case: Case) -> Iterator[Diagnosis]:
    """A surface is read or written at a coordinate that it does not have."""
    for run in groups(reported(case, reasons=(Reason.OUTSIDE_SURFACE,)), "source_id"):
        axes = sorted(run["subject"].dropna().unique())
        advice = "Test each coordinate against the array's extent first, as a grid is usually rounded up past it."
        if "x" in axes:
            advice += " x counts bytes: it is the column times the size of a texel, and the array must be that wide."
        yield Diagnosis(
            "high",
            f"{place(first(run))} goes outside a surface{' along ' + ' and '.join(axes) if axes else ''}.",
            f"{quoted(run)} That makes {plural(count(run), 'access')} in all.",
            f"{advice} cudaBoundaryModeZero skips such accesses.",
            {"findings": run},
        )


def bad_texture(case: Case) -> Iterator[Diagnosis]:
    """A texture or surface object does not exist, or is not of the kind that the kernel takes it for."""
    for run in groups(reported(case, reasons=(Reason.BAD_TEXTURE,)), "source_id"):
        yield Diagnosis(
            "high",
            f"{place(first(run))} uses a texture or surface object that cannot serve it.",
            f"{quoted(run)} A GPU gives no error for this, and usually reads zeros.",
            "Check what the call that makes the object returns, and destroy the object only after its last launch. "
            "Read linear memory with tex1Dfetch, and any other with the function for its number of dimensions.",
            {"findings": run},
        )
