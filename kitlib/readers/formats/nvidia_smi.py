"""nvidia-smi's table, and its `-q` report as text or XML. Its CSV is read in `tables`."""

from kitlib.readers.line_patterns import Format, LinePattern, LineReader, extends, remembers
from kitlib.readers.values import BUS_ID, CTIME, Fields

_MEMORY = r"\d+ ?Mi?B"


def _gpu(reader: LineReader, fields: Fields) -> None:
    reader.add("devices", {"numbering": "nvml", "time": reader.memory.get("time")} | fields)
    if "version" in reader.memory:
        reader.collector.source.setdefault("tool_version", reader.memory["version"])


def _time(reader: LineReader, fields: Fields) -> None:
    reader.memory |= fields | {"time_line": reader.line.number}


def _version(reader: LineReader, fields: Fields) -> None:
    """The version follows the time, if the time was pasted too."""
    if reader.line.number - reader.memory.get("time_line", 0) > 4:
        fields["time"] = None
    reader.memory |= fields


def _report(reader: LineReader, fields: Fields) -> None:
    reader.memory["numbered"] = []
    reader.memory["attached"] = int(fields["attached"])


def _reported_gpu(reader: LineReader, fields: Fields) -> None:
    """A report has no indices. They follow from the order, but only if every GPU is listed."""
    _gpu(reader, fields)
    gpus = reader.memory.setdefault("numbered", [])
    gpus.append(reader.latest["devices"])
    if len(gpus) == reader.memory.get("attached"):
        for index, gpu in enumerate(gpus):
            gpu["device"] = index


def _reported_memory(reader: LineReader, fields: Fields) -> None:
    """MIG slices come before the whole GPU, so the last figures stand."""
    if reader.memory.get("section") in ("FB Memory", "Memory", "fb_memory", "memory"):
        reader.latest.get("devices", {}).update(fields)


_PATTERNS = [
    LinePattern(rf"(?:^|^Timestamp +: |<timestamp>)(?P<time>{CTIME})(?:$|<)", _time),
    LinePattern(r"(?:NVIDIA-SMI |^Driver Version +: |<driver_version>)(?P<version>\d+\.[\d.]+)", _version),
    # The table. Each GPU has two lines; the rows of MIG slices, further down, look like the second.
    # A Jetson has no bus.
    LinePattern(
        r"(?:^|\|)\s*(?P<device>\d+)(?:\\?\.)? +(?P<name>[A-Za-z][^|]*?)"
        rf"(?: +(?:On|Off|TCC|WDDM|MCDM|N/A|ERR!))? *\| *(?:(?P<pci_bus_id>{BUS_ID})\.\d|N/A +N/A *\|)",
        _gpu,
    ),
    extends("devices", rf"\| *(?:\d+% +)?(?P<used_bytes>{_MEMORY}) */ *(?P<total_bytes>{_MEMORY}) *\|", within=2),
    # The list of `nvidia-smi -L`.
    LinePattern(r"^GPU (?P<device>\d+): (?P<name>.+) \(UUID: ", _gpu),
    # The report.
    LinePattern(r"(?:^Attached GPUs +: |<attached_gpus>)(?P<attached>\d{1,4})\b", _report),
    LinePattern(rf'(?:^GPU |<gpu id=")(?P<pci_bus_id>{BUS_ID})\.\d(?:$|")', _reported_gpu),
    extends("devices", r"(?:^Product Name +: |<product_name>)(?P<name>[^<]+[^<\s])", within=4),
    remembers(r"^(?P<section>[\w ]*Memory) Usage$"),
    remembers(r"<(?P<section>\w*memory)_usage>"),
    LinePattern(rf"(?:^Total +: |<total>)(?P<total_bytes>{_MEMORY})", _reported_memory),
    LinePattern(rf"(?:^Used +: |<used>)(?P<used_bytes>{_MEMORY})", _reported_memory),
    LinePattern(rf"(?:^Free +: |<free>)(?P<free_bytes>{_MEMORY})", _reported_memory),
]

FORMAT = Format("nvidia-smi", _PATTERNS)
