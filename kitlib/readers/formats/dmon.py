"""`nvidia-smi dmon`: a row for each GPU at each moment, under headings that vary with its options."""

from kitlib.case.reasons import Reason
from kitlib.readers import values
from kitlib.readers.formats.tables import cells, layouts
from kitlib.readers.formats.tables.table import Table
from kitlib.readers.line_patterns import Format, LinePattern, LineReader, watches
from kitlib.readers.paste import Line
from kitlib.readers.values import Fields

_FIGURES = cells.by_heading({"figure": "pwr gtemp enc mclk fb sbecc dbecc rxpci pviol"})
"""Each of its options prints one of these."""


class _Samples(Table):
    # `fb` is the memory in use, in MiB; `mem` is a share of the bandwidth.
    FIELDS = cells.by_heading(
        {"device": "gpu", "used_bytes": "fb", "errors": "dbecc", "date": "date", "time": "time", "process": "pid"}
    )

    def format_name(self) -> str | None:
        """The rows of `nvidia-smi pmon` are processes."""
        has_figures = any(cells.field(heading, _FIGURES) for heading in self._headings)
        return "dmon" if has_figures and "device" in self.columns and "process" not in self.columns else None

    def take(self, line: Line) -> bool:
        return len(self._split(line)) == len(self._headings) and super().take(line)

    def _unit(self, index: int) -> str:
        return "MiB"

    def _add(self, texts: dict[str, str]) -> bool:
        if values.integer(texts["device"]) is None:
            return False
        errors = values.integer(texts.pop("errors", ""))
        texts["time"] = f"{texts.pop('date', '')}T{texts.get('time')}"
        gpu = self._reader.add("devices", cells.convert(texts)[0] | {"numbering": "nvml"})
        if errors:
            add_uncorrectable_errors(self._reader, gpu, f"dbecc is {errors}")
        return True


def add_uncorrectable_errors(reader: LineReader, gpu: Fields, message: str) -> None:
    """One finding for each GPU whose counter is not zero. It is a warning, since the errors may be old."""
    place = {name: gpu.get(name) for name in ("device", "pci_bus_id")}
    if (key := f"damaged {place}") not in reader.memory:
        finding = {"tool": "driver", "kind": "other", "severity": "warning", "reason": Reason.UNCORRECTABLE_ECC.value}
        reader.memory[key] = reader.add("findings", finding | place | {"message": message})


def _words(line: Line) -> list[str]:
    return line.text.lstrip("#").split()


def _header_in_columns(reader: LineReader, fields: Fields) -> None:
    headings = _words(reader.line)
    # A time at a row's start has been taken off as a logger's.
    reader.follower = _Samples(reader, headings[1:] if headings[0].lower() == "time" else headings, _words).take


_FIGURE = "|".join(_FIGURES)
_PATTERNS = [
    LinePattern(rf"(?i)^#? ?(?:Date +)?(?:Time +)?gpu +(?:{_FIGURE}|temp|sm)\b.*", _header_in_columns),
    watches(rf"(?i)[,;\t|][ \"]*(?:{_FIGURE})\b", lambda reader, _: layouts.follow_delimited(reader, [_Samples])),
]
FORMAT = Format("dmon", _PATTERNS)
