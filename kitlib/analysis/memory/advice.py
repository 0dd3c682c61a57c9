"""The sentences that the causes of a failed request share: its arithmetic, and what would have helped."""

from kitlib.analysis.memory import layout
from kitlib.analysis.memory.budget import Budget
from kitlib.analysis.memory.roles import ROLES
from kitlib.analysis.memory.simulation import simulator_of
from kitlib.analysis.selection import is_on, source_of
from kitlib.case import Case
from kitlib.units import format_bytes

_LESS_OF_EVERYTHING = "Use a smaller batch, model or number of threads, or a narrower type."
_BY_ROLE = {
    "parameters": "Keep the weights in a narrower type, quantise them, or split the model over several GPUs.",
    "gradients": "Freeze the layers that need no training, shard the gradients with FSDP, or step each parameter "
    "as soon as backward has its gradient.",
    "optimizer": "Use an optimizer with less state, such as 8-bit Adam or Adafactor, or shard its state with FSDP. "
    "With fused=True or foreach=False a step needs fewer temporaries.",
    "activations": "Use a smaller batch or shorter sequences and accumulate gradients, checkpoint activations, or "
    "use mixed precision. If no backward follows, run under torch.no_grad().",
    "temporary": "Do the largest operation in chunks, in place or with a fused kernel, or use a smaller batch.",
}


def needs(budget: Budget, outside: int = 0) -> str:
    """As "6 GiB in use + 2 GiB asked for = 8 GiB"."""
    allocated = budget.allocated or 0
    other_use = f" + {format_bytes(outside)} that this process holds outside its pool" if outside else ""
    total = format_bytes(allocated + outside + budget.request)
    return f"{format_bytes(allocated)} in use{other_use} + {format_bytes(budget.request)} asked for = {total}"


def cap(budget: Budget) -> str:
    """What a snapshot shows of a cap on the process."""
    if not (budget.room and budget.room.is_capped):
        return ""
    bounds = f"{format_bytes(budget.room.granted)} and {format_bytes(budget.room.refused)}"
    return f"The GPU had {format_bytes(budget.free or 0)} free, so the process has a cap, between {bounds}."


def by_role(budget: Budget) -> str:
    parts = [f"{role} {format_bytes(size)}" for role, size in _roles(budget).items() if size >= budget.reserved / 200]
    return f"By role: {', '.join(parts)}." if parts else ""


def to_need_less(case: Case, budget: Budget) -> str:
    """The advice that fits the largest part."""
    if budget.room and budget.request > (budget.allocated or 0):
        return "The request is larger than all that is live: check its shape, or do that step in pieces."
    if source_of(case, budget.failure).framework != "pytorch":
        return _LESS_OF_EVERYTHING
    for_any_role = f"{_LESS_OF_EVERYTHING} Evaluate under torch.no_grad(), and checkpoint activations."
    return _BY_ROLE.get(next(iter(_roles(budget)), "other"), for_any_role)


def setting(case: Case, budget: Budget) -> str:
    """Advice to change the allocator's settings, if the model shows that it helps."""
    if not (budget.recorded and budget.room):
        return ""
    serving = simulator_of(case, budget.recorded.history).serving_setting(budget.recorded.failure)
    if serving is None:
        return ""
    change = f"Set `PYTORCH_CUDA_ALLOC_CONF={serving}`" if serving else "Unset `PYTORCH_CUDA_ALLOC_CONF`"
    return f"{change}, which serves this request in a replay of the history."


def about_settings(case: Case, budget: Budget) -> str:
    """Which setting helps, or else why none is advised."""
    if budget.recorded and budget.room:
        if doubt := simulator_of(case, budget.recorded.history).doubt:
            return f"No allocator setting can be advised, since {doubt}."
        return setting(case, budget) or "A replay of the history shows no allocator setting that would surely help."
    source = source_of(case, budget.failure)
    if source.framework not in ("pytorch", "vllm") or is_on(source, "cudaMallocAsync"):
        return ""
    example = "" if is_on(source, "expandable_segments") else " such as expandable_segments"
    return f"An allocator setting{example} may help or harm: record a memory snapshot, and kitlib.what_if tells."


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _roles(budget: Budget) -> dict[str, int]:
    """The live bytes by role, largest first, if any role is known."""
    if not budget.recorded:
        return {}
    history = budget.recorded.history
    blocks = layout.blocks_at(history, budget.recorded.failure.position)
    sums = blocks["bytes"].groupby(history.roles[blocks.index]).sum().sort_values(ascending=False)
    roles = {ROLES[role]: int(size) for role, size in zip(sums.index, sums, strict=True)}
    return roles if set(roles) - {"other"} else {}
