"""Causes in the GPU, or in the way that GPUs are told apart."""

import re
from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, distinct_values, first, having, is_among, matching, records, where
from kitlib.analysis.machines import machine
from kitlib.analysis.phrases import first_few, quoted
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import MOST_GROUPS, count, groups, reported, split_by
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.reference.gpus import Gpu, comes_in_several_sizes, find_gpu, stated_bytes
from kitlib.reference.xids import XIDS
from kitlib.units import format_bytes

_HARDWARE_XIDS = [number for number, xid in XIDS.items() if xid.blames == "hardware"]
_MAY_BE_HARMLESS = [63, 92, *range(144, 151)]
"""Xids that the driver also logs for errors from which the GPU recovers."""
_SAME_RUN_LINES = 20
_SEVERAL_PROGRAMS = 3


def hardware_fault(case: Case) -> Iterator[Diagnosis]:
    """The driver logged an error that programs do not cause, or one GPU of several fails whatever runs on it."""
    yield from _hardware_xids(case)
    yield from _lost_or_damaged(case)
    yield from _fails_every_program(case)


def _hardware_xids(case: Case) -> Iterator[Diagnosis]:
    xids = where(case.findings, is_among(case.findings["xid"], _HARDWARE_XIDS))
    for of_gpu in split_by(xids, "source_id", "pci_bus_id", "device"):
        fault = first(of_gpu)
        gpu, seen = _gpu_of(case, fault)
        may_be_old = of_gpu["severity"] != "error"
        yield Diagnosis(
            "medium" if (of_gpu["xid"].isin(_MAY_BE_HARMLESS) | may_be_old).all() else "high",
            f"{gpu} has a hardware fault.",
            f"The driver logged {_tallies(of_gpu)}. A program does not cause that.",
            f"{XIDS[fault.xid].description} If it recurs at stock clocks, replace the GPU.",
            {"findings": of_gpu, "devices": seen},
        )


def _fails_every_program(case: Case) -> Iterator[Diagnosis]:
    """A program's own bug would follow it to any GPU."""
    for xids in split_by(having(reported(case, "xid"), "pci_bus_id"), "source_id"):
        fault = first(xids)
        programs = distinct_values(xids["subject"])
        gpus = machine(case, fault.source_id)
        gpu_count = max(gpus["pci_bus_id"].nunique(), gpus["device"].nunique())
        is_alone = xids["pci_bus_id"].nunique() == 1 and gpu_count > 1
        if is_alone and len(programs) >= _SEVERAL_PROGRAMS and not xids["xid"].isin(_HARDWARE_XIDS).any():
            gpu, seen = _gpu_of(case, fault)
            yield Diagnosis(
                "medium",
                f"{gpu} probably has a hardware fault.",
                f"The driver logged {_tallies(xids)} for {len(programs)} programs ({first_few(programs, 5)}), all on "
                f"this one of {gpu_count} GPUs.",
                "Run the same programs on another GPU, with CUDA_VISIBLE_DEVICES. If they pass there, test this one "
                "with `dcgmi diag -r 3`, and check its power, cooling and seating.",
                {"findings": xids, "devices": seen},
            )


def _gpu_of(case: Case, fault: RowValues) -> tuple[str, pd.DataFrame]:
    """A finding's GPU as the subject of a sentence, and the observation that names it."""
    if not fault.pci_bus_id:
        return "A GPU" if fault.device is None else f"GPU {fault.device}", case.devices[:0]
    seen = having(matching(machine(case, fault.source_id), pci_bus_id=fault.pci_bus_id), "name")[:1]
    return f"The {first(seen).name if len(seen) else 'GPU'} at {fault.pci_bus_id}", seen


def _tallies(xids: pd.DataFrame) -> str:
    tallies = []
    for _, same in xids.groupby("xid"):
        number = first(same).xid
        tallies.append(f"{count(same)} × Xid {number}" + (f" ({XIDS[number].name})" if number in XIDS else ""))
    return ", ".join(tallies)


def _lost_or_damaged(case: Case) -> Iterator[Diagnosis]:
    for run in split_by(reported(case, reasons=(Reason.UNCORRECTABLE_ECC,)), "source_id", "pci_bus_id", "device"):
        gpu, seen = _gpu_of(case, first(run))
        yield Diagnosis(
            "medium",
            f"{gpu} has a hardware fault.",
            f"{quoted(run)} That counts the errors in its memory that could not be corrected.",
            "Look in the kernel log for the Xid, which says when. Reset the GPU; if this recurs, replace it.",
            {"findings": run, "devices": seen},
        )
    for run in groups(reported(case, reasons=(Reason.FALLEN_OFF_BUS,))):
        yield Diagnosis(
            "medium",
            "A GPU has fallen off the bus.",
            "The driver says so, though with no Xid. A program does not cause that.",
            XIDS[79].description,
            {"findings": run},
        )
    errors = ("cudaErrorECCUncorrectable", "cudaErrorNvlinkUncorrectable")
    for run in groups(reported(case, errors=errors)):
        yield Diagnosis(
            "high",
            "A GPU has a hardware fault.",
            f"CUDA returned {first(run).error_name}: data was damaged beyond repair.",
            "Look in the kernel log for the Xid, which names the GPU. Reset it; if this recurs, replace it.",
            {"findings": run},
        )


def memory_query_wrong_device(case: Case) -> Iterator[Diagnosis]:
    """A program reports a total that the GPU which it names cannot have."""
    logged = having(matching(case.devices, numbering="cuda"), "device", "log_line")
    named = having(logged, "name")
    if named.empty:
        return
    unnamed = having(matching(logged, name=None), "total_bytes")
    queries = where(unnamed, unnamed["source_id"].isin(named["source_id"]))
    for query in records(queries.drop_duplicates(["source_id", "device", "total_bytes"])[:MOST_GROUPS]):
        gpus = matching(named, source_id=query.source_id, device=query.device)
        gpus = gpus[(gpus["log_line"] - query.log_line).abs() <= _SAME_RUN_LINES]
        if gpus["name"].nunique() != 1:
            continue
        gpu = first(gpus)
        size, latitude = _size_of(gpu, machine(case, query.source_id))
        # A data-centre GPU can be sliced, so only a GeForce can show too little.
        least = 0.8 * size / latitude if "GeForce" in gpu.name else 0
        if size and not least <= query.total_bytes <= 1.1 * size * latitude:
            yield Diagnosis(
                "high",
                "The program reads the memory of another GPU than the one it names.",
                f"It reports {format_bytes(query.total_bytes)} in all for device {query.device}, which it calls "
                f"{gpu.name}: a GPU of {format_bytes(size)}.",
                "cudaMemGetInfo answers for the current device: call cudaSetDevice before it. "
                "Any size chosen from that answer is wrong too.",
                {"devices": case.devices.loc[[query.label, gpu.label]]},
            )


def _size_of(gpu: RowValues, observations: pd.DataFrame) -> tuple[int, int]:
    """The GPU's memory, or 0 if it is unknown, and the factor by which the variants of its model differ."""
    if stated := stated_bytes(gpu.name):
        return stated, 1
    measured = matching(observations, name=gpu.name)["total_bytes"].dropna()
    if len(measured) and measured.max() < 1.1 * measured.min():
        return int(measured.max()), 1
    model = find_gpu(gpu.name) or Gpu(gpu.name)
    return model.total_bytes or 0, 2 if comes_in_several_sizes(gpu.name) else 1


def device_order_mismatch(case: Case) -> Iterator[Diagnosis]:
    """A GPU has one index in CUDA and another in nvidia-smi."""
    numbered = having(case.devices, "device")
    if numbered["numbering"].nunique() < 2:
        return
    for source_id in matching(numbered, numbering="cuda")["source_id"].unique()[:MOST_GROUPS]:
        seen = having(machine(case, source_id), "device")
        cuda = matching(seen, source_id=source_id, numbering="cuda")
        nvml = matching(seen, numbering="nvml")
        # Names are better evidence than sizes, which a program can read from the wrong GPU.
        cuda = having(cuda, "name") if cuda["name"].notna().any() else cuda
        for table in _tables(nvml):
            yield from _renumbered(case, _nearest(cuda, table), table)


def _tables(nvml: pd.DataFrame) -> list[list[RowValues]]:
    """Each run of nvidia-smi that lists several GPUs."""
    starts = (nvml["device"].diff() <= 0) | (nvml["source_id"].diff() != 0)
    number = starts.fillna(True).cumsum()
    return [records(table) for _, table in nvml[number <= MOST_GROUPS // 10].groupby(number) if len(table) > 1]


def _nearest(cuda: pd.DataFrame, table: list[RowValues]) -> list[RowValues]:
    """For each index in the table, CUDA's observation that is nearest to it in the text."""
    cuda = cuda[cuda["device"].isin([gpu.device for gpu in table])]
    distance = (cuda["log_line"] - (table[0].log_line or 0)).abs()
    return records(cuda.loc[distance.sort_values(kind="stable").index].drop_duplicates("device").sort_values("device"))


def _renumbered(case: Case, cuda: list[RowValues], table: list[RowValues]) -> Iterator[Diagnosis]:
    places = [(gpu, [other.device for other in table if _may_be_same(gpu, other)]) for gpu in cuda]
    moved = [(gpu, indices) for gpu, indices in places if gpu.device not in indices]
    # If CUDA sees a GPU that the table lacks, they are of different machines.
    if moved and all(indices for _, indices in places):
        shifts = [
            f"CUDA's device {gpu.device} ({gpu.name or format_bytes(gpu.total_bytes or 0)}) is nvidia-smi's "
            + " or ".join(map(str, indices))
            for gpu, indices in moved
        ]
        yield Diagnosis(
            "high" if len(cuda) == len(table) else "medium",
            "CUDA and nvidia-smi number the GPUs differently.",
            "; ".join(shifts) + ".",
            "CUDA puts the fastest GPU first and counts only CUDA_VISIBLE_DEVICES; nvidia-smi goes by PCI address. "
            "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, and check which GPU each message means.",
            {"devices": case.devices.loc[[gpu.label for gpu in cuda + table]]},
        )


def _may_be_same(gpu: RowValues, other: RowValues) -> bool:
    if gpu.pci_bus_id and other.pci_bus_id:
        return bool(gpu.pci_bus_id == other.pci_bus_id)
    if gpu.total_bytes and other.total_bytes and abs(gpu.total_bytes / other.total_bytes - 1) > 0.15:
        return False
    if not (gpu.name and other.name):
        return True
    name, listed = (re.sub(r"nvidia|geforce|tesla|\s", "", row.name.lower()) for row in (gpu, other))
    return name.startswith(listed.rstrip(".")) if listed.endswith("...") else name == listed
