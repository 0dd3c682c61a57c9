"""One report of a sanitizer, gathered from its lines or from its XML."""

from dataclasses import dataclass, field

from kitlib.readers.collector import Collector
from kitlib.readers.values import Fields, address

_BLOCK = ("block_x", "block_y", "block_z")
_SIDE = ("access", "thread_x", "thread_y", "thread_z", *_BLOCK, "file", "line", "pc")


@dataclass
class SanitizerRecord:
    finding: Fields
    remarks: list[str] = field(default_factory=list)
    sides: list[Fields] = field(default_factory=list)
    """A race's accesses. The first conflicts with each of the others."""

    def add_detail(self, fields: Fields) -> None:
        for name, value in fields.items():
            if name == "verdict":
                self.remarks.append(f"the address {value}")
                if value.startswith("is misaligned"):
                    self.finding["kind"] = "misaligned_access"
            elif name == "unwritten_address":
                self.finding["address"] = address(value)  # The header has only the copy's start.
            elif name == "remark":
                self.remarks.append(value)
            else:
                self.finding.setdefault(name, value)

    def add_side(self, fields: Fields) -> None:
        # "Race reported between" has the first access in its header.
        if not self.sides and "access" in self.finding:
            self.sides.append(dict(self.finding))
        self.sides.append(fields)

    def add_to(self, collector: Collector, kernel: str | None) -> None:
        """Add the finding and its hazards. `kernel` is the outermost device frame, if there is one."""
        finding = (self.sides[0] if self.sides else {}) | self.finding
        order = finding.pop("hazard", None)
        finding["kernel"] = kernel or finding.get("kernel") or finding.get("function")
        finding["message"] = "; ".join([finding["message"], *self.remarks])
        if finding["kind"] == "race":
            finding.setdefault("space", "shared")
        collector.add("findings", finding)
        for other in self.sides[1:]:
            hazard = {name: finding.get(name) for name in ("finding_id", "space", "address", "log_line")}
            hazard |= {"hazard": order, "occurrences": 1 if order else other.get("occurrences")}
            second = {name: finding.get(name) for name in _BLOCK} | other
            collector.add("hazards", hazard | _side("first", finding) | _side("second", second))


def _side(order: str, fields: Fields) -> Fields:
    return {f"{order}_{name}": fields.get(name) for name in _SIDE}
