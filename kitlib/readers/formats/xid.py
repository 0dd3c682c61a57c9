"""The driver's Xid lines in the kernel log."""

from kitlib.readers.line_patterns import Format, LinePattern, LineReader, Regex
from kitlib.readers.values import BUS_ID, Fields

_ADDRESS = Regex(r"faulted @ (?P<address>0x[0-9a-f]+_[0-9a-f]{8})")
_ACCESS = Regex(r"ACCESS_TYPE_(?:VIRT_|PHYS_)?(?P<access>READ|WRITE|ATOMIC)")
_PROGRAM = Regex(r"\bname=(?P<subject>[^<,'][^,]{0,30}),")


def _xid(reader: LineReader, fields: Fields) -> None:
    for detail in (_ADDRESS, _ACCESS, _PROGRAM):
        fields |= detail.search(reader.matched) or {}
    reader.add("findings", {"tool": "driver", "kind": "xid", "message": reader.matched.removeprefix("NVRM: ")} | fields)


def _lost(reader: LineReader, fields: Fields) -> None:
    """The driver may say this with no Xid, or again after Xid 79."""
    if not reader.extend("findings", {}, within=5):
        reader.add("findings", {"tool": "driver", "kind": "other"} | fields)


_PATTERNS = [
    # The rest of the line, up to the timestamp of a next message that a web page has joined to it.
    LinePattern(
        rf"(?:NVRM: )?\bXid \((?:PCI:)?(?P<pci_bus_id>{BUS_ID}|[0-9a-f]{{4}}:[0-9a-f]{{2}})[^)]*\): (?P<xid>\d+),"
        r"(?:[^\[]|\[[^\d ])*",
        _xid,
    ),
    LinePattern(rf"NVRM: (?:GPU (?:at )?(?P<pci_bus_id>{BUS_ID}).*)?fallen off the bus", _lost),
]

FORMAT = Format("xid", _PATTERNS)
