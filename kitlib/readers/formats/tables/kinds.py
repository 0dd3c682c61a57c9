"""Tables of launches, of their metrics, and of GPUs."""

from collections.abc import Collection

from kitlib.readers import values
from kitlib.readers.formats.tables import cells, launch_rows
from kitlib.readers.formats.tables.table import Table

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


def _describes_gpus(fields: Collection[str]) -> bool:
    return any(field.endswith("bytes") or field == "pci_bus_id" for field in fields)


KINDS = [_Metrics, _Launches, _Gpus]
