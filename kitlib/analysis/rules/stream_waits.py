"""Launches, copies, frees and host code that nothing orders."""

from collections.abc import Iterator

from kitlib.analysis.frame_rows import RowValues, first, having, where
from kitlib.analysis.languages import host_vocabulary
from kitlib.analysis.phrases import line_of
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, hazards_of, reported, split_by
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.case.schema import HOST_STREAM, MEMORY_REUSE
from kitlib.reference.vocabularies import Vocabulary
from kitlib.units import format_bytes, plural


def stream_race(case: Case) -> Iterator[Diagnosis]:
    """Work on one stream, or on the host, does not wait for the work on another that it depends on."""
    races = reported(case, reasons=(Reason.UNORDERED_STREAMS,))
    # One missing wait lets several lines and buffers race, and is one cause.
    wait = ["source_id", "first_stream", "second_stream", "first_operation"]
    for pairs in split_by(having(hazards_of(case, races), *wait, "second_operation"), *wait):
        findings = where(races, races["finding_id"].isin(pairs["finding_id"]))
        race = first(findings)
        pair = first(pairs)
        # The same two lines may race on other streams too.
        conflicts = hazards_of(case, findings)
        stream_pairs = len(conflicts[["first_stream", "second_stream"]].drop_duplicates())
        spread = f", between {stream_pairs:,} pairs of streams" if stream_pairs > 1 else ""
        name = race.alloc_name or "a buffer"
        shared = "memory"
        if race.bytes is not None and race.offset is not None:
            shared = f"{format_bytes(race.bytes)} from offset {race.offset:,}"
        late = "The host" if pair.second_stream == HOST_STREAM else f"Work on {pair.second_stream}"
        yield Diagnosis(
            "high",
            f"{late} does not wait for {pair.first_stream} before it uses {name}.",
            f"Nothing orders {_told(pair, 'first')} and {_told(pair, 'second')}. They share "
            f"{shared}; {plural(count(conflicts), 'conflict')} in all{spread}.",
            _advice(pair, host_vocabulary(case, race)),
            {"findings": findings, "hazards": conflicts},
        )


def _told(pair: RowValues, side: str) -> str:
    words = [f"the {pair[f'{side}_access'] or 'access'} by {pair[f'{side}_operation']}"]
    if line := line_of(pair[f"{side}_file"], pair[f"{side}_line"]):
        words.append(f"({line})")
    if pair[f"{side}_stream"] != HOST_STREAM:
        words.append(f"on {pair[f'{side}_stream']}")
    return " ".join(words)


def _advice(pair: RowValues, words: Vocabulary) -> str:
    if pair.second_stream == HOST_STREAM:
        return f"Before the host touches the memory, wait for {pair.first_stream}: {words.host_wait}."
    if pair.second_operation == MEMORY_REUSE:
        return (
            f"Call record_stream on the tensor, with {pair.first_stream}, or keep the tensor until "
            f"{pair.second_stream} has waited for that stream."
        )
    return (
        f"Record an event on {pair.first_stream} after {pair.first_operation}, and have {pair.second_stream} wait for "
        f"it before {pair.second_operation}: {words.stream_wait}. Or give each stream its own buffer. A non-blocking "
        "stream does not wait for the default stream."
    )
