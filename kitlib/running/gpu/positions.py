"""Where an access lies in its buffer, in words."""

from kitlib.running.findings.facts import Access
from kitlib.units import plural


def with_position(message: str, access: Access) -> str:
    if not access.target or access.offset is None:
        return message
    size = plural(access.target.size, "byte")
    return f"{message} (offset {access.offset:,} of {access.target.name}, which has {size})"
