"""The kinds of table, each of which knows its headings and keeps its rows, however their cells are parted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping

from kitlib.readers import values
from kitlib.readers.formats.tables import cells, launch_rows
from kitlib.readers.line_patterns import LineReader
from kitlib.readers.paste import Line

_METRIC_FIELDS = launch_rows.FIELDS | {"id": "id", "metricname": "metric", "metricunit": "unit", "metricvalue": "value"}
_TOOLS = cells.by_heading({"ncu": "processid", "nvprof": "staticsmem", "nsys": "stcsmem corrid instances"})
"""The headings that only one tool has."""
_GPU_FIELDS = cells.by_heading(
    {
        "device": "index",
        "name": "name gpuname",
        "time": "timestamp",
        "pci_bus_id": "pcibusid gpubusid",
        "total_bytes": "memorytotal",
        "used_bytes": "memoryused",
        "free_bytes": "memoryfree",
        "compute_capability": "computecap",
    }
)


class Table(ABC):
    """Takes the lines after a header that have its shape. A program's output may come between them."""

    FIELDS: Mapping[str, str]

    def __init__(self, reader: LineReader, headings: list[str], split: Callable[[Line], list[str]]) -> None:
        self._reader = reader
        self._headings = headings
        self._split = split
        named = [(cells.field(heading, self.FIELDS), index) for index, heading in enumerate(headings)]
        self.columns = {field: index for field, index in reversed(named) if field}
        self._units = list(map(cells.unit, headings))
        self._last_cell = ""

    @abstractmethod
    def format_name(self) -> str | None:
        """Whose table it is, or None if the header is not of this kind."""

    @abstractmethod
    def _add(self, texts: dict[str, str]) -> bool:
        """Keep a row, given its cells by field, and say whether it was one of this table's."""

    def take(self, line: Line) -> bool:
        row = self._split(line)
        if row == self._headings or not any(row) or row[0].lower() == "total":
            return True
        if len(row) <= max(self.columns.values()):
            return False
        if line.text.count('"') % 2 and not line.cut:
            self._reader.collector.warn(line.number, "a row with an unclosed quotation mark was left out")
            return False
        if line.cut and row[-1][-1:].isdigit() and self._last_cell[-1:].isalpha():
            row[-1] = ""  # "76" is all that is left of "76244 MiB".
        if self._is_units(row):
            self._units[: len(row)] = row
            return True
        self._last_cell = row[-1]
        return self._add({field: self._text(field, index, row[index]) for field, index in self.columns.items()})

    def _is_units(self, row: list[str]) -> bool:
        return "kernel" in self.columns and not row[self.columns["kernel"]] and not any(map(_is_number, row))

    def _text(self, field: str, index: int, cell: str) -> str:
        return f"{cell} {self._unit(index)}".strip() if field.endswith("bytes") and cell[-1:].isdigit() else cell

    def _unit(self, index: int) -> str:
        return self._units[index]


class _Launches(Table):
    FIELDS = launch_rows.FIELDS

    def format_name(self) -> str | None:
        if not launch_rows.has_columns(self.columns):
            return None
        return next(filter(None, (cells.field(heading, _TOOLS) for heading in self._headings)), "table")

    def _unit(self, index: int) -> str:
        """Nsight Systems counts in powers of ten, which `values.size` takes "Mbyte" for."""
        unit = super()._unit(index)
        return f"{unit[0]}byte" if self._reader.format_name == "nsys" and unit.upper() in ("KB", "MB", "GB") else unit

    def _add(self, texts: dict[str, str]) -> bool:
        return launch_rows.add(texts, self._reader.line.number, self._reader.collector, self._reader.format_name)


class _Metrics(Table):
    """ncu's details page, which has a row for each metric of each launch."""

    FIELDS = _METRIC_FIELDS
    _last_key = ""

    def format_name(self) -> str | None:
        has_metrics = not self.columns.keys().isdisjoint(["metric", "value"])
        return "ncu" if has_metrics and self.columns.keys() >= {"kernel", "id"} else None

    def _add(self, texts: dict[str, str]) -> bool:
        key, metric, unit, value = (texts.pop(name, "") for name in ("id", "metric", "unit", "value"))
        if values.integer(key) is None:
            return False
        if key != self._last_key:
            self._last_key = key
            self._reader.add("launches", cells.convert(texts)[0])
        launch = self._reader.latest["launches"]
        field = cells.field(metric, launch_rows.FIELDS)
        if field in ("static_bytes", "dynamic_bytes"):
            if (size := values.size(f"{value} {unit}".strip())) is not None:
                launch["shared_bytes"] = launch.get("shared_bytes", 0) + size
        elif field == "registers":
            launch["registers"] = values.integer(value)
        elif field in ("grid_dim", "block_dim"):
            launch.setdefault(f"{field}_x", values.integer(value))
        return True


class _Gpus(Table):
    FIELDS = _GPU_FIELDS

    def format_name(self) -> str | None:
        return "nvidia-smi" if _describes_gpus(self.columns) else None

    def _add(self, texts: dict[str, str]) -> bool:
        memory = {field: text for field, text in texts.items() if field.endswith("bytes")}
        gpu, unread = cells.convert(texts | values.with_memory_unit(memory))
        if not _describes_gpus(gpu):
            return False
        cells.warn(unread, self._reader.line.number, self._reader.collector)
        self._reader.add("devices", gpu | {"numbering": "nvml"})
        return True


def _is_number(cell: str) -> bool:
    return cell[:1].isdigit()


def _describes_gpus(fields: Collection[str]) -> bool:
    return any(field.endswith("bytes") or field == "pci_bus_id" for field in fields)


def table_of(reader: LineReader, headings: list[str], split: Callable[[Line], list[str]]) -> Table | None:
    """The table that has these headings, if any has."""
    for kind in _Metrics, _Launches, _Gpus:
        table = kind(reader, headings, split)
        if format_name := table.format_name():
            reader.format_name = format_name
            return table
    return None
