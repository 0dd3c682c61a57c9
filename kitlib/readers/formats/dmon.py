"""`nvidia-smi dmon`: a row for each GPU at each moment, under headings that vary with its options."""

from kitlib.case.reasons import Reason
from kitlib.readers import values
from kitlib.readers.line_patterns import Format, LinePattern, LineReader
from kitlib.readers.paste import Line
from kitlib.readers.values import Fields


class _Table:
    def __init__(self, reader: LineReader) -> None:
        self._reader = reader
        self._headings = _cells(reader.line)

    def take(self, line: Line) -> bool:
        cells = _cells(line)
        # A time at a row's start has been taken off as a logger's.
        headings = self._headings[1:] if self._headings[0] == "time" else self._headings
        row = dict(zip(headings, cells, strict=False))
        if len(cells) != len(headings) or not row["gpu"].isdigit():
            return False
        # `fb` is the memory in use, in MiB; `mem` is a share of the bandwidth.
        texts = {
            "device": row.get("gpu"),
            "used_bytes": f"{row.get('fb')} MiB",
            "time": f"{row.get('date')}T{row.get('time')}",
        }
        gpu = self._reader.add("devices", values.convert(texts) | {"numbering": "nvml"})
        if values.integer(row.get("dbecc", "")):
            add_uncorrectable_errors(self._reader, gpu, f"dbecc is {row['dbecc']}")
        return True


def add_uncorrectable_errors(reader: LineReader, gpu: Fields, message: str) -> None:
    """One finding for each GPU whose counter is not zero. It is a warning, since the errors may be old."""
    place = {name: gpu.get(name) for name in ("device", "pci_bus_id")}
    if (key := f"damaged {place}") not in reader.memory:
        finding = {"tool": "driver", "kind": "other", "severity": "warning", "reason": Reason.UNCORRECTABLE_ECC.value}
        reader.memory[key] = reader.add("findings", finding | place | {"message": message})


def _cells(line: Line) -> list[str]:
    return line.text.lstrip("#").lower().replace(",", " ").split()


def _header(reader: LineReader, fields: Fields) -> None:
    reader.follower = _Table(reader).take


_COLUMNS = "pwr|g?temp|sm|mclk|fb|sbecc|rxpci|pviol"

FORMAT = Format("dmon", [LinePattern(rf"(?i)^#? ?(?:Date,? +)?(?:Time,? +)?gpu,? +(?:{_COLUMNS})\b.*", _header)])
