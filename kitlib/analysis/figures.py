"""The numbers behind a problem that no rule explains, for the reader to take further."""

from kitlib.analysis.frame_rows import RowValues
from kitlib.analysis.memory.budget import Budget, budget_of
from kitlib.case import Case
from kitlib.units import format_bytes, plural


def figures_of(case: Case, finding: RowValues) -> str:
    """A failed request's arithmetic, or a fault's distance from its buffer."""
    if finding.kind == "out_of_memory" and finding.bytes is not None:
        return _arithmetic(budget_of(case, case.findings.loc[[finding.label]]))
    if finding.kind == "invalid_access" and finding.offset is not None and finding.alloc_bytes is not None:
        return _distance(finding)
    return ""


def _arithmetic(budget: Budget) -> str:
    parts = {
        "in use by the program": budget.allocated,
        "unused in its pool": budget.cached,
        "idle in other pools": budget.set_aside or None,
        "held outside its pool": budget.whole_process and max(budget.whole_process - budget.reserved, 0),
        "held by other processes and the driver": budget.others if (budget.others or 0) > 0 else None,
        "free": budget.free,
    }
    known = [f"{format_bytes(size)} {part}" for part, size in parts.items() if size is not None]
    sentences = [f"The request is for {format_bytes(budget.request)}."]
    if budget.total and known:
        sentences.append(f"Of the GPU's {format_bytes(budget.total)}: {', '.join(known)}.")
    elif budget.total:
        sentences.append(f"The GPU has {format_bytes(budget.total)}; how much of it was free is not known.")
    elif known:
        sentences.append(f"At that moment: {', '.join(known)}. The GPU's size is not known.")
    else:
        sentences.append("The GPU's size and use are not known.")
    if budget.allowed:
        sentences.append(f"The process is allowed {format_bytes(budget.allowed)}.")
    elif budget.had_room:
        sentences.append("The GPU had room for it, so look for a cap on the process, or a lack of the host's memory.")
    elif budget.free is not None and budget.request > budget.free:
        sentences.append(f"It is {format_bytes(budget.request - budget.free)} more than was free.")
    return " ".join(sentences)


def _distance(fault: RowValues) -> str:
    if fault.element_bytes and fault.shape:
        return _distance_in_elements(fault)
    buffer = f"{fault.alloc_name or 'the nearest buffer'}, which has {format_bytes(fault.alloc_bytes)}"
    if fault.offset < 0:
        return f"It is {format_bytes(-fault.offset)} before the start of {buffer}."
    if fault.offset >= fault.alloc_bytes:
        return f"It is {format_bytes(fault.offset - fault.alloc_bytes)} past the end of {buffer}."
    return f"It is at offset {fault.offset:,} of {buffer}."


def _distance_in_elements(fault: RowValues) -> str:
    stored = fault.alloc_bytes // fault.element_bytes
    element = fault.offset // fault.element_bytes
    storage = f"{fault.alloc_name or 'the array'}, whose storage has {stored:,}"
    if element < 0:
        return f"It is {plural(-element, 'element')} before the start of {storage}."
    return f"It is {plural(element - stored, 'element')} past the end of {storage}." if element >= stored else ""
