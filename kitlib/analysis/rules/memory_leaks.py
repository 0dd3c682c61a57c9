"""Device memory that piles up, and a history that cannot be trusted."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import first, matching, records
from kitlib.analysis.memory import advice, growth
from kitlib.analysis.memory.budget import Budget, budgets
from kitlib.analysis.memory.history import History, histories
from kitlib.analysis.memory.lifetimes import BEFORE, alive
from kitlib.analysis.phrases import line_of
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.sites import caller_of_model, inside_a_library
from kitlib.case import Case
from kitlib.units import format_bytes, plural


def memory_growth(case: Case) -> Iterator[Diagnosis]:
    """Memory piles up from step to step. If a request failed, it would have fitted without that."""
    for history in histories(case):
        if growth.is_too_short(history) or history.damage:
            continue
        leaks = growth.leaks(history, history.failures[-1].position if history.failures else len(history) - 1)
        failed = [budget for budget in budgets(case) if budget.recorded and budget.recorded.history is history]
        explained = [budget for budget in failed if leaks and _is_due_to(case, leaks, budget)]
        for leak in leaks if explained or not failed else []:
            yield _diagnosis(case, history, leak, explained)


def damaged_history(case: Case) -> Iterator[Diagnosis]:
    """A history of allocations contradicts itself."""
    for history in histories(case) if len(case.memory_events) else []:
        # Only a file's can be, and to pair the events takes longer than the rest of a small run's verdict.
        if history.source.origin not in ("cpu", "gpu") and history.damage:
            yield Diagnosis(
                "high",
                f"GPU {history.device}'s history of allocations is damaged, so nothing is worked out from it.",
                f"{history.damage.capitalize()}.",
                "Record it again, and load the file as it was written.",
                {"memory_events": history.events[:1]},
            )


def _is_due_to(case: Case, leaks: list[growth.Growth], budget: Budget) -> bool:
    assert budget.recorded
    leaked = sum(int(alive(leak.kept, budget.recorded.failure.position)["size"].sum()) for leak in leaks)
    spare = budget.room.granted - budget.reserved if budget.room else budget.free or 0
    if leaked + budget.unused + spare < budget.request or leaked < budget.request / 10:
        return False
    # A buffer that is replaced by a larger one each time, as a cache of keys is, leaves holes before it fills the GPU.
    return not (all(leak.is_replaced for leak in leaks) and advice.setting(case, budget))


def _diagnosis(case: Case, history: History, leak: growth.Growth, explained: list[Budget]) -> Diagnosis:
    summary, evidence, fix = (_kept_graphs if leak.passes else _growing_site)(history, leak)
    for budget in explained[-1:]:
        evidence += f" At the failure, {advice.needs(budget)}."
        if setting := advice.setting(case, budget):
            fix += f" {setting} It only puts the failure off."
    findings = pd.concat([case.findings[:0], *(budget.rows["findings"] for budget in explained)])
    events = history.events.take(leak.kept["born"][leak.kept["born"] != BEFORE].to_numpy())
    return Diagnosis(
        "high" if explained else "medium", summary, evidence, fix, {"findings": findings, "memory_events": events}
    )


def _growing_site(history: History, leak: growth.Growth) -> tuple[str, str, str]:
    stack_id = leak.kept.groupby("stack")["size"].sum().idxmax()
    frame = first(history.own_lines.loc[[stack_id]])
    inner = records(inside_a_library(matching(history.backtraces, stack_id=stack_id)))
    library = "".join(f" Most is allocated in {each.function} ({line_of(each.file, each.line)})." for each in inner)
    return (
        f"The memory allocated at {line_of(frame.file, frame.line) or frame.function} keeps growing.",
        f"Over {plural(growth.STRETCHES, 'stretch')} of the history, the least that it holds goes "
        f"{' → '.join(map(format_bytes, leak.floors))}; it ends at {format_bytes(leak.size)}.{library}",
        "Find what keeps that line's results, such as a list, a cache or a loss that still has its graph. "
        "Keep .item() or .detach().cpu() instead."
        if history.source.framework == "pytorch"
        else "Find what keeps that line's buffers, such as a list or a cache, or the path that never frees them.",
    )


def _kept_graphs(history: History, leak: growth.Growth) -> tuple[str, str, str]:
    caller = caller_of_model(matching(history.backtraces, stack_id=leak.kept["stack"].iloc[-1]))
    place = "".join(f" at {line_of(frame.file, frame.line)}" for frame in records(caller))
    each = format_bytes(leak.size / leak.passes)
    return (
        f"Results of the model's call{place} are kept with their autograd graphs.",
        f"{plural(len(leak.kept), 'tensor')} from {plural(leak.passes, 'forward pass')} are still alive, and no "
        f"backward has freed any like them: {format_bytes(leak.size)}, or {each} a pass.",
        "Keep loss.item() or output.detach(), not the tensor itself, as `total += loss` or a list does. "
        "If no backward follows, run under torch.no_grad().",
    )
