"""What either backend says of an index that was past its axis, or that Numba wrapped."""

from dataclasses import replace

from kitlib.case.reasons import Reason
from kitlib.running.findings.facts import Finding
from kitlib.running.ptx.index_checks import FAR_BELOW_ZERO, AxisKind, Subscript


def add_subscript(fault: Finding, subscript: Subscript) -> None:
    """Tells an `invalid_access` that came through a marked pointer in terms of its indices."""
    fault.message += f": {_spelling(subscript)}"
    fault.columns |= _columns(subscript)
    for axis, index, length in _indexed_axes(subscript):
        has_overflowed = -(2**31) <= index < FAR_BELOW_ZERO and index + 2**32 < length
        if has_overflowed or not -length <= index < length:
            fault.reason = Reason.INDEX_OVERFLOW if has_overflowed else Reason.PAST_AXIS
            fault.columns["axis"] = axis
            return


def as_note(finding: Finding, subscript: Subscript) -> Finding:
    """Of a negative index that was wrapped. `finding` says who and where."""
    axes = subscript.check.axes
    negative = (axis for axis, index, _ in _indexed_axes(subscript) if index < 0)
    axis = next((axis for axis in negative if axes[axis].kind is AxisKind.SIGNED), None)
    return replace(
        finding,
        kind="other",
        message=f"{_spelling(subscript)}: the computed index is negative, so Numba counts it from the end",
        severity="info",
        reason=Reason.NEGATIVE_INDEX,
        columns=_columns(subscript) | {"axis": axis},
    )


def _indexed_axes(subscript: Subscript) -> list[tuple[int, int, int]]:
    """Each one's number, index and length."""
    pairs = enumerate(zip(subscript.indices, subscript.shape, strict=True))
    return [(axis, index, length) for axis, (index, length) in pairs if index is not None]


def _spelling(subscript: Subscript) -> str:
    """As "img[3, 8] against shape (8, 8)"."""
    items = [":" if index is None else str(index) for index in subscript.indices]
    while items[-1:] == [":"]:
        items.pop()
    return f"{subscript.check.array}[{', '.join(items)}] against shape {subscript.shape}"


def _columns(subscript: Subscript) -> dict[str, object]:
    return {"subject": subscript.check.array, "shape": str(subscript.shape), "indices": str(subscript.indices)}
