"""A Case is analysed once. Every view, and every public function, reads that one analysis."""

from dataclasses import replace
from functools import cached_property
from typing import Literal
from weakref import WeakKeyDictionary

import pandas as pd

from kitlib.analysis import configurations, diagnosis, grouping, steps, strides
from kitlib.analysis.coverage import Coverage, coverage_of
from kitlib.analysis.dump_steps import steps_for_a_dump
from kitlib.analysis.figures import figures_of
from kitlib.analysis.focus import Focus, focus_on
from kitlib.analysis.frame_rows import RowValues, distinct_values, is_among, records
from kitlib.analysis.memory.gpu_memory import MemoryOfGpus, memory_of_gpus
from kitlib.case import Case

Status = Literal["clean", "findings", "not checked"]

_ANALYSES: WeakKeyDictionary[Case, "Analysis"] = WeakKeyDictionary()


def analyse(case: Case) -> "Analysis":
    """The case's analysis: the one made before, unless a frame has been changed since."""
    analysis = _ANALYSES.get(case)
    if analysis is None or not _is_same(analysis.case, case):
        analysis = _ANALYSES[case] = Analysis(_as_it_is_now(case))
    return analysis


def _as_it_is_now(case: Case) -> Case:
    """pandas copies on write, so these copies cost nothing and do not follow a later change."""
    frames = {name: frame.copy(deep=False) for name, frame in case.frames.items()}
    return Case(**frames, texts=dict(case.texts), recordings=dict(case.recordings), inputs={})


def _is_same(case: Case, other: Case) -> bool:
    pairs = zip(case.frames.values(), other.frames.values(), strict=True)
    return case.texts == other.texts and all((old.empty and new.empty) or old.equals(new) for old, new in pairs)


class Analysis:
    """All that follows from a Case. Each part is worked out when it is first read, and must not be changed."""

    def __init__(self, case: Case) -> None:
        self.case = case

    @cached_property
    def findings(self) -> pd.DataFrame:
        """The findings on the user's own lines and buffers, each with its `problem_id`."""
        return strides.rebase(grouping.assign(self.case))

    @cached_property
    def placed(self) -> Case:
        """The case as rules see it: with those findings, and with errors under the runtime's names."""
        return replace(self.case, findings=diagnosis.with_runtime_names(self.findings))

    @cached_property
    def problems(self) -> pd.DataFrame:
        """What `kitlib.problems` gives."""
        return grouping.fold(self.findings)

    @cached_property
    def first_findings(self) -> list[RowValues]:
        """The first finding of each problem, by `problem_id`."""
        return records(self.placed.findings.take(grouping.first_positions(self.findings)))

    @cached_property
    def causes(self) -> pd.DataFrame:
        """The rows of `kitlib.diagnose` that name a cause."""
        return diagnosis.causes(self.placed)

    @cached_property
    def caveats(self) -> pd.DataFrame:
        """The rows of `kitlib.diagnose` that doubt that the findings are all there are."""
        return diagnosis.caveats(self.placed)

    @cached_property
    def diagnoses(self) -> pd.DataFrame:
        """What `kitlib.diagnose` gives."""
        return pd.concat([self.causes, self.caveats], ignore_index=True) if len(self.caveats) else self.causes

    @cached_property
    def endings(self) -> list[str]:
        """The exceptions, signals and failed exits that logs end in, where no finding stands for them."""
        return distinct_values(self.case.sources["ending"])

    @cached_property
    def is_fully_checked(self) -> bool:
        """Whether the absence of a finding means anything."""
        formats = self.case.sources["format"]
        is_only_code = formats.isin(["source"]).all()
        is_partly_unread = formats.isin(["unknown", "unreadable"]).any()
        return not (is_only_code or is_partly_unread or self.endings or len(self.caveats))

    @cached_property
    def status(self) -> Status:
        """What `kitlib.status` gives."""
        findings = self.case.findings
        is_fault = ~is_among(findings["severity"], ["info"]) & ~is_among(findings["kind"], ["tool_error"])
        if is_fault.any() or len(self.causes):
            return "findings"
        return "clean" if self.is_fully_checked else "not checked"

    @cached_property
    def coverage(self) -> Coverage | None:
        """What the checks looked for and what they cannot see; None if no kernel was checked."""
        return coverage_of(self.case)

    @cached_property
    def explained(self) -> set[int]:
        """The ids of the problems that have a cause."""
        return set().union(*self.causes["problem_ids"])

    @cached_property
    def next_steps(self) -> list[steps.Step]:
        """For the sources in which nothing is explained, and for core dumps. A run that is clean needs none."""
        with_a_cause = self._sources_with_a_cause()
        faults = [finding for finding in self.first_findings if finding.severity != "info"]
        if dumped := [finding for finding in faults if finding.tool == "core-dump"]:
            return list(steps_for_a_dump(self.placed, dumped[0]))
        unexplained = [finding for finding in faults if finding.source_id not in with_a_cause]
        # A run's own caveats say what to do about it.
        is_a_run = self.case.sources["format"].isin(["run"]).any()
        if not unexplained and (len(self.causes) or is_a_run or self.case.sources.empty):
            return []
        return steps.next_steps(self.placed, unexplained)

    def _sources_with_a_cause(self) -> set[int]:
        """A mix-up of GPUs, which rests on `devices` alone, explains no crash."""
        findings = self.findings
        sources = set(distinct_values(findings["source_id"][is_among(findings["problem_id"], self.explained)]))
        for rows in self.causes["rows"]:
            for name in rows.keys() - {"devices"}:
                sources.update(self.case.frames[name]["source_id"].loc[rows[name]])
        return sources

    def sources_of(self, problem_id: int) -> list[str]:
        """The names of the sources that show a problem. None if no other source could have."""
        case = self.case
        if pd.concat([case.findings["source_id"], case.launches["source_id"]]).nunique() < 2:
            return []
        own = self.findings["source_id"][is_among(self.findings["problem_id"], [problem_id])]
        return distinct_values(case.sources["name"][is_among(case.sources["source_id"], distinct_values(own))])

    def figures_of(self, problem_id: int) -> str:
        """The numbers behind a problem that has no cause: a request's arithmetic, or a fault's distance."""
        return "" if problem_id in self.explained else figures_of(self.placed, self.first_findings[problem_id])

    @cached_property
    def focus(self) -> Focus | None:
        """The launch that matters most."""
        return focus_on(self.placed)

    def focus_on(self, launch_id: int | None) -> Focus | None:
        """That launch, or for None the one that matters most."""
        return self.focus if launch_id is None else focus_on(self.placed, launch_id)

    @cached_property
    def configurations(self) -> pd.DataFrame:
        """Each distinct launch, with the compute capability of its GPU."""
        return configurations.on_their_gpus(self.placed)

    @cached_property
    def refusals(self) -> pd.DataFrame:
        """The findings in which CUDA refused a launch for what it asked for."""
        return configurations.refusals(self.placed)

    @cached_property
    def memory(self) -> MemoryOfGpus:
        """What fills each GPU at the moment that matters."""
        return memory_of_gpus(self.placed, self.causes)
