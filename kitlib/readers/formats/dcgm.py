"""The metrics of dcgm-exporter, as Prometheus scrapes them: a line for each figure of each GPU."""

import re

from kitlib.readers import values
from kitlib.readers.formats.dmon import add_uncorrectable_errors
from kitlib.readers.line_patterns import Format, LinePattern, LineReader
from kitlib.readers.values import Fields

_LABEL = re.compile(r'\b(\w{1,40})="([^"]{0,200})"')
_COLUMNS = {"gpu": "device", "modelName": "name", "pci_bus_id": "pci_bus_id"}
_MEMORY = {"FB_USED": "used_bytes", "FB_FREE": "free_bytes", "FB_TOTAL": "total_bytes"}


def _metric(reader: LineReader, fields: Fields) -> None:
    labels = dict(_LABEL.findall(fields["labels"]))
    metric, value = fields["metric"], values.integer(fields["value"])
    gpu = _observation(reader, labels, metric)
    # A MIG slice's memory is not the GPU's.
    if metric in _MEMORY and value is not None and "GPU_I_ID" not in labels:
        gpu[_MEMORY[metric]] = values.size(f"{value} MiB")
    elif metric == "XID_ERRORS" and value:
        _last_xid(reader, gpu, labels, value)
    elif metric == "ECC_DBE_VOL_TOTAL" and value:
        add_uncorrectable_errors(reader, gpu, f"DCGM_FI_DEV_{metric} is {value}")


def _observation(reader: LineReader, labels: dict[str, str], metric: str) -> Fields:
    """The GPU's row. A metric that comes again starts the next scrape, and a new row."""
    key = _identity(labels)
    gpu, metrics = reader.memory.get(key, (None, set()))
    if gpu is None or (metric, labels.get("GPU_I_ID")) in metrics:
        described = values.convert({column: labels.get(label) for label, column in _COLUMNS.items()})
        gpu, metrics = reader.memory[key] = reader.add("devices", described | {"numbering": "nvml"}), set()
    metrics.add((metric, labels.get("GPU_I_ID")))
    return gpu


def _last_xid(reader: LineReader, gpu: Fields, labels: dict[str, str], xid: int) -> None:
    """Every scrape repeats the number of the last Xid. It is a warning, since it may be old."""
    if (key := f"Xid {xid} of {_identity(labels)}") not in reader.memory:
        place = {name: gpu.get(name) for name in ("device", "pci_bus_id")}
        finding = {"tool": "driver", "kind": "xid", "severity": "warning", "xid": xid}
        message = f"DCGM gives {xid} as this GPU's last Xid, which may be old"
        reader.memory[key] = reader.add("findings", finding | place | {"message": message})


def _identity(labels: dict[str, str]) -> str:
    return labels.get("UUID") or f"{labels.get('Hostname')} {labels.get('gpu')}"


FORMAT = Format("dcgm", [LinePattern(r"DCGM_FI_DEV_(?P<metric>\w+)\{(?P<labels>.+)\}\s+(?P<value>[\d.]+).*", _metric)])
