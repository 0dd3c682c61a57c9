"""What a check looked for, and what it could not see. A "Clean" says both."""

from typing import NamedTuple

from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.reference.vocabularies import vocabulary_of

_FAULTS_BY_TOOL = {
    "memcheck": "bad addresses",
    "initcheck": "reads of unwritten global memory",
    "racecheck": "races in shared memory",
    "synccheck": "misused barriers",
}
SANITIZER_TOOLS = set(_FAULTS_BY_TOOL)
_SEEN_BY_THE_ENGINE = ["bad addresses", "reads of unwritten memory", "races", "misused barriers"]
_HIDDEN_FROM_THE_SANITIZER = ["races in global memory", "overruns that land in valid memory"]
_HIDDEN_FROM_ANY_RUN = "paths that this input does not take"


class Coverage(NamedTuple):
    """Kinds of fault, in words."""

    checked: list[str]
    unseen: list[str]


def coverage_of(case: Case) -> Coverage | None:
    """Of the checks that reached their end; None if there is none."""
    finished = case.sources[case.sources["complete"].fillna(False)]
    if finished.empty:
        return None
    simulated = finished["source_id"][finished["origin"] == "cpu"]
    if len(simulated):
        launches = case.launches[case.launches["source_id"].isin(simulated)]
        languages = launches["language"].unique().to_numpy(object, na_value=None)
        by_language = (words for language in languages for words in vocabulary_of(language).unseen)
        unseen = [_HIDDEN_FROM_ANY_RUN, *dict.fromkeys(by_language)]
        if case.findings["reason"].isin([Reason.RAN_ON_HOST]).any():
            unseen.append("faults inside PyTorch's own operations, which ran on the CPU")
        unseen.append("faults of timing or hardware")
        if not case.devices["source_id"].isin(simulated).any():
            unseen.append("a GPU's limits on memory and registers, which need device=")
        return Coverage(_SEEN_BY_THE_ENGINE, unseen)
    if finished["checks"].isna().all():
        # The summaries of memcheck, initcheck and synccheck read the same.
        checked = ["what the sanitizer's tool looks for, which by default is bad addresses"]
        return Coverage(checked, ["what its other tools look for", *_HIDDEN_FROM_THE_SANITIZER, _HIDDEN_FROM_ANY_RUN])
    tools = " ".join(finished["checks"].dropna()).split()
    checked = [faults for tool, faults in _FAULTS_BY_TOOL.items() if tool in tools]
    left_out = [faults for faults in _FAULTS_BY_TOOL.values() if faults not in checked]
    return Coverage(checked or ["counts of accesses"], [*left_out, *_HIDDEN_FROM_THE_SANITIZER, _HIDDEN_FROM_ANY_RUN])
