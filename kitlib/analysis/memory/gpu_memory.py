"""What fills each GPU, at the moment that matters."""

from dataclasses import dataclass, replace

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, matching, records
from kitlib.analysis.machines import candidates, observed_or_nominal
from kitlib.analysis.memory import layout
from kitlib.analysis.memory.budget import Budget, budget_of, is_on_host, listed_but_not_live
from kitlib.analysis.memory.history import History, Moment, foremost, histories, latest
from kitlib.case import Case
from kitlib.case.schema import conform
from kitlib.errors import KitlibError

ACTIVE = "active"
CACHED = "cached"
OUTSIDE_POOL = "this process, outside its pool"
OTHERS = "other processes and driver"
IN_USE = "in use"
FREE = "free"
UNRECORDED = "not recorded"

_MOST_GPUS = 16
_KEYS = ["source_id", "device"]
_OBSERVED = ["source_id", "numbering", "device"]
_LASTING = [*_OBSERVED, "name", "total_bytes"]


@dataclass(frozen=True)
class GpuMemory:
    """One source's last word on one GPU."""

    observation: RowValues
    """Its row of `devices`, or as much of one as is known."""
    total: int | None
    parts: dict[str, int]
    """Bytes, by what they are used for."""
    held: pd.DataFrame
    """The program's allocations."""
    ran_out: bool
    budget: Budget | None
    """Of the request that failed, if its size is known."""
    rule: str | None
    """The rule that explains that failure."""
    history: History | None = None
    position: int = -1
    """If `held` was rebuilt from a history, the event that it follows."""

    @property
    def request(self) -> int | None:
        return self.budget.request if self.budget else None

    @property
    def used(self) -> int:
        return sum(size for part, size in self.parts.items() if part not in (FREE, UNRECORDED))

    @property
    def largest_buffer(self) -> int:
        # Beside a failed request, a row with no address is a pool's total.
        buffers = self.held if self.request is None else self.held.dropna(subset="address")
        return int(buffers["bytes"].to_numpy("int64").max(initial=0))


@dataclass(frozen=True)
class MemoryOfGpus:
    gpus: list[GpuMemory]
    """Those with a failed request come first."""
    left_out: int
    log_goes_on: bool
    """Whether allocations that follow a log's first crash were left out."""

    @property
    def worst(self) -> GpuMemory:
        """The GPU that matters most."""
        return max(self.gpus, key=lambda gpu: (gpu.request is not None, gpu.ran_out, len(gpu.held), gpu.used))


def memory_of_gpus(case: Case, causes: pd.DataFrame, at: Moment | None = None) -> MemoryOfGpus:
    """A log is taken at its crash, and a history at its first failed request or else at its peak, unless `at`."""
    shown = _until_the_crash(case)
    moments = _moments(case, at)
    held = shown.allocations[shown.allocations["state"] != "freed"].dropna(subset="bytes").fillna({"device": 0})
    failed = matching(case.findings, kind="out_of_memory").fillna({"device": 0})
    failed = failed[~is_on_host(failed)]
    used = [failed[_KEYS], held[_KEYS], pd.DataFrame(list(moments), columns=_KEYS, dtype="Int64")]
    own, others = _observations(shown.devices, pd.concat(used).drop_duplicates())

    gpus = []
    for gpu in records(own.head(_MOST_GPUS)):
        place = {"source_id": gpu.source_id, "device": gpu.device}
        if moment := moments.get((gpu.source_id, gpu.device)):
            gpus.append(_gpu_in_history(case, gpu, *moment, causes))
        else:
            gpus.append(_gpu(case, gpu, latest(matching(held, **place)), matching(failed, **place), causes))
    gpus += [_gpu(case, gpu, held[:0], failed[:0], causes) for gpu in records(others[: _MOST_GPUS - len(gpus)])]
    return MemoryOfGpus(
        gpus=[gpu for gpu in gpus if gpu.parts or gpu.request or gpu.history is not None],
        left_out=len(own) + len(others) - len(gpus),
        log_goes_on=len(shown.allocations) < len(case.allocations),
    )


def _moments(case: Case, at: Moment | None) -> dict[tuple[int, int], tuple[History, int]]:
    """Each history, and the position at which it is shown. A failure or an event is of one history alone."""
    asked = foremost(case, moment=at)
    if asked is None and at is not None:
        raise KitlibError("the case has no allocations, so it has no moments to choose from")
    if asked is not None and at is not None:
        asked.position(at)  # It refuses a moment that is not there.
    moments = {}
    for history in histories(case):
        if (len(history) or history.is_snapshot) and not history.damage:
            is_asked = history is asked or at in ("peak", "end")
            moment = at if at is not None and is_asked else history.telling_moment
            moments[history.source.source_id, history.device] = history, history.position(moment)
    return moments


def _gpu_in_history(case: Case, gpu: RowValues, history: History, position: int, causes: pd.DataFrame) -> GpuMemory:
    labels = [label for label, failure in history.failure_of.items() if failure.position == position]
    failures = history.findings.loc[labels[:1]]
    # What was free is known only at a failure.
    if history.failures and not labels:
        gpu = first(conform("devices", {name: [gpu[name]] for name in _LASTING}))
    shown = _gpu(case, gpu, layout.allocations_at(history, position), failures, causes)
    parts = dict(shown.parts)
    if history.reserved is not None and history.segments.empty and UNRECORDED in parts:
        cached = max(int(history.reserved[position]) - parts.get(ACTIVE, 0), 0)
        parts |= {CACHED: cached, UNRECORDED: parts.pop(UNRECORDED) - cached}
    return replace(shown, parts=parts, history=history, position=position)


def _gpu(case: Case, gpu: RowValues, held: pd.DataFrame, failures: pd.DataFrame, causes: pd.DataFrame) -> GpuMemory:
    sized = failures.dropna(subset="bytes").tail(1)
    budget = budget_of(case, case.findings.loc[sized.index]) if len(sized) else None
    explaining = [cause.rule for cause in records(causes) if sized.index.isin(cause.rows.get("findings", [])).any()]
    total = gpu.total_bytes or _capacity(case, gpu)
    parts = _parts(gpu, total, held, budget)
    return GpuMemory(gpu, total, parts, held, bool(len(failures)), budget, next(iter(explaining), None))


def _capacity(case: Case, gpu: RowValues) -> int | None:
    """The size of the GPUs that the program may have used, if they are all about the same."""
    totals = candidates(case, gpu.source_id, gpu.device, "total_bytes")["total_bytes"]
    return int(totals.max()) if len(totals) and totals.max() <= 1.05 * totals.min() else None


def _until_the_crash(case: Case) -> Case:
    """Each log's memory up to the first error that follows an allocation, and its first table from nvidia-smi.

    A thread holds many runs, often of several machines, and the last word on each GPU would mix them.
    A failed request is left alone, since its figures may follow it.
    """
    errors = case.findings.loc[case.findings["severity"] == "error", ["source_id", "kind", "log_line"]]
    first_allocation = errors["source_id"].map(case.allocations.groupby("source_id")["log_line"].min())
    ran_out = errors["source_id"].isin(matching(errors, kind="out_of_memory")["source_id"])
    crashes = errors[(errors["log_line"] > first_allocation) & ~ran_out].groupby("source_id")["log_line"].min()

    def is_later(rows: pd.DataFrame) -> pd.Series:
        return (rows["log_line"] > rows["source_id"].map(crashes)).fillna(False)

    devices = case.devices
    repeated = devices.duplicated(_OBSERVED).groupby([devices["source_id"], devices["numbering"]]).cummax()
    is_first_table = (devices["numbering"] == "nvml") & repeated.eq(False)
    allocations = case.allocations[~is_later(case.allocations)]
    return replace(case, allocations=allocations, devices=devices[is_first_table | ~is_later(devices)])


def _observations(devices: pd.DataFrame, used: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The last observations of the GPUs that programs `used`, and those of any others."""
    seen = devices.fillna({"device": 0}).groupby(_OBSERVED, dropna=False).last().reset_index()
    is_measured = seen["total_bytes"].notna()
    seen["total_bytes"] = observed_or_nominal(seen, "total_bytes")

    # A program counts GPUs as CUDA does, so its allocations go with nvidia-smi's rows only where it has no others.
    matches = seen.sort_values("numbering", key=lambda numbering: numbering == "nvml").drop_duplicates(_KEYS)
    own = used.merge(matches.reset_index(), on=_KEYS, how="left")
    others = seen[is_measured if is_measured.any() else seen["total_bytes"].notna()]
    return own, others.drop(own["index"].dropna(), errors="ignore")


def _parts(gpu: RowValues, total: int | None, held: pd.DataFrame, budget: Budget | None) -> dict[str, int]:
    is_cached = held["state"].isin(["cached"])
    private = (budget and budget.failure.private_pool_bytes) or 0
    not_live = listed_but_not_live(budget.failure) if budget else 0
    parts = {ACTIVE: held["bytes"][~is_cached].sum() - not_live, CACHED: held["bytes"][is_cached].sum() + private}
    used = gpu.used_bytes
    free = budget.free if budget and budget.room else gpu.free_bytes
    if used is None and total and free is not None:
        used = total - free
    if used is not None:
        is_later = (held["log_line"] > (gpu.log_line or float("inf"))).fillna(False)
        own = held["bytes"][~is_later].sum()
        if budget and budget.whole_process and own < budget.whole_process <= used:
            parts[OUTSIDE_POOL] = budget.whole_process - own
            own = budget.whole_process
        is_own_known = len(held) or (budget and budget.allocated is not None)
        parts[OTHERS if is_own_known else IN_USE] = used - own
    parts = {part: int(size) for part, size in parts.items() if size > 0}
    if total is not None:
        parts[UNRECORDED if used is None else FREE] = max(0, total - sum(parts.values()))
    elif budget and budget.room and free and not budget.room.is_capped:
        parts[FREE] = free
    return parts
