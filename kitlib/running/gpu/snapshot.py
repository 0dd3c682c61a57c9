"""Every GPU's memory, now."""

from datetime import UTC, datetime
from typing import Any

import pynvml

from kitlib.case import Case
from kitlib.errors import NotCheckedError
from kitlib.running.gpu import workers


def snapshot() -> Case:
    """Looks at this machine's GPUs and their memory, now. It needs an NVIDIA driver.

    Returns
    -------
    A Case whose `devices` has each GPU twice: in nvidia-smi's numbering and, if CUDA sees it, in CUDA's. Memory that
    the driver does not report is NA.

    Examples
    --------
    Set a log beside the GPUs as they are::

        case = kitlib.load("crash.log") + kitlib.snapshot()
    """
    try:
        pynvml.nvmlInit()
        try:
            listed = [_observe(number) for number in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise NotCheckedError(
            f"The GPUs cannot be listed: {error}. That needs an NVIDIA GPU and its driver; see that nvidia-smi works."
        ) from None
    try:
        visible = workers.gpus()
    except NotCheckedError:  # CUDA_VISIBLE_DEVICES may hide them all, which is itself worth recording
        visible = []
    by_bus = {gpu["pci_bus_id"]: gpu for gpu in listed}
    for gpu in visible:
        observed = by_bus.get(gpu["pci_bus_id"], {})
        gpu |= {
            name: observed[name] for name in ("time", "total_bytes", "free_bytes", "used_bytes") if name in observed
        }
    source = {"source_id": 0, "name": "snapshot", "format": "nvml", "origin": "gpu"}
    return Case.from_rows(sources=[source], devices=[{"source_id": 0, **row} for row in listed + visible])


def _observe(number: int) -> dict[str, Any]:
    gpu = pynvml.nvmlDeviceGetHandleByIndex(number)
    pci = pynvml.nvmlDeviceGetPciInfo(gpu)
    return {
        "device": number,
        "numbering": "nvml",
        "time": datetime.now(UTC),
        "name": pynvml.nvmlDeviceGetName(gpu),
        **_memory_of(gpu),
        "compute_capability": "{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(gpu)),
        "pci_bus_id": f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}",
    }


def _memory_of(gpu: Any) -> dict[str, int]:
    """Nothing for a GPU that shares the host's memory, or whose instances hide it from this user."""
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2)
    except pynvml.NVMLError:
        return {}
    return {"total_bytes": memory.total, "free_bytes": memory.free, "used_bytes": memory.used}
