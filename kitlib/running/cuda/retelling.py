"""A Triton launch's findings in Triton's terms: programs and elements, not threads and bytes."""

from kitlib.running.cuda.launch import Dimensions, Launch
from kitlib.running.cuda.results import Result
from kitlib.running.cuda.tensors import TensorArgument
from kitlib.running.findings.facts import Access, Finding, Hazard, Side
from kitlib.units import plural

_VERBS = {"read": "loads", "write": "stores to", "atomic": "updates"}
_NOUNS = {"read": "load", "write": "store", "atomic": "atomic"}


def retell(launch: Launch, result: Result) -> None:
    """Changes the findings in place."""
    result.findings = _nearest_first(result.findings)
    for finding in result.findings:
        if finding.block is None:
            continue
        program = _program(finding.block, launch.grid)
        message = None
        if finding.access and (tensor := _tensor_of(finding.access, launch)):
            offset = _first_at_fault(finding.kind, finding.access)
            finding.columns |= tensor.layout.columns(tensor.layout.indices_at(offset))
            finding.columns["alloc_name"] = tensor.name
            element = tensor.element_name(offset)
            act = f"{program.capitalize()} {_VERBS[finding.access.kind or 'read']} {element}"
            if finding.kind == "invalid_access":
                message = f"{act}, {_against_shape(tensor, finding.access)}"
            elif finding.kind == "uninitialized_read":
                message = f"{act}, which nothing has written"
            elif finding.hazards:
                message = _race(finding, finding.hazards[0], element, launch.grid)
        finding.message = message or f"{finding.message}, in {program}"


def _nearest_first(findings: list[Finding]) -> list[Finding]:
    """A thread's elements lie far apart, so the first thread to fault is seldom the first element past the end."""
    order: dict[object, int] = {}

    def rank(finding: Finding) -> tuple[int, int]:
        line = order.setdefault((finding.kind, finding.trace.place), len(order))
        is_fault = finding.kind in ("invalid_access", "uninitialized_read")
        return line, abs(finding.access.offset or 0) if finding.access and is_fault else 0

    return sorted(findings, key=rank)


def _tensor_of(access: Access, launch: Launch) -> TensorArgument | None:
    """Of several views of one storage, the nearest."""
    buffer = access.target and access.target.buffer
    views = [tensor for tensor in launch.tensors if buffer and tensor.buffer_address == buffer.address]
    return min(views, key=lambda view: view.distance_to(access.offset or 0), default=None)


def _first_at_fault(kind: str, access: Access) -> int:
    """One instruction accesses several elements, of which the first few may be in bounds."""
    assert access.target and access.offset is not None
    return max(access.offset, access.target.size) if kind == "invalid_access" and access.offset >= 0 else access.offset


def _against_shape(tensor: TensorArgument, access: Access) -> str:
    assert access.target
    layout = tensor.layout
    if layout.is_contiguous and layout.stop - layout.start == access.target.size:
        return f"outside its shape {layout.shape}"
    stored = plural(access.target.size // layout.element_bytes, "element")
    return f"outside the storage of {stored} under its shape {layout.shape} and strides {layout.strides}"


def _race(finding: Finding, hazard: Hazard, element: str, grid: Dimensions) -> str:
    first, second = hazard.first, hazard.second
    remark = finding.message.partition(f"{first} and {second}")[2]
    if first.block == second.block:
        sides = f"{_side(first)} and {_side(second)}, by different threads of {_program(first.block, grid)}"
    else:
        sides = f"{_side(first)} by {_program(first.block, grid)} and {_side(second)} by {_program(second.block, grid)}"
    return f"Race on {element}: nothing orders {sides}{remark}"


def _side(side: Side) -> str:
    return f"the {_NOUNS[side.access or 'read']} on line {side.place and side.place.line}"


def _program(block: Dimensions | None, grid: Dimensions) -> str:
    """With an id for each axis that the grid uses."""
    assert block
    axes = max((axis for axis in range(3) if grid[axis] > 1), default=0) + 1
    return f"program {block[0] if axes == 1 else block[:axes]}"
