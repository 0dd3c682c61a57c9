"""The launches of a Case that can be run again: those whose inputs were kept, and those that were recorded."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Protocol, SupportsBytes
from weakref import WeakKeyDictionary

import pandas as pd

from kitlib.case import Case
from kitlib.errors import KitlibError, NotCheckedError, ReadError
from kitlib.running.debugger.stories import Rerun
from kitlib.running.replay.dumps.naming import with_source
from kitlib.running.replay.inputs import Inputs
from kitlib.running.replay.recording import Recording, decode

_NOT_KEPT = (
    "The case does not hold the inputs of {what}. A run keeps them only in memory, and a script hands over only its "
    "latest launches and those with findings. For a case file, run with record=True or --record, which keeps each "
    "launch that has an error, a warning or a new NaN, and save it without redact."
)


class KeptLaunch(Protocol):
    @property
    def outputs(self) -> Mapping[int, int]:
        """The sizes of the buffers that it wrote, or may have, by their addresses."""

    @property
    def names(self) -> Sequence[tuple[str, int]]:
        """Each name of each of its buffers, with the buffer's address."""

    @property
    def is_kept(self) -> bool: ...

    @property
    def may_store_nan(self) -> bool: ...

    def recording(self) -> Recording:
        """Raises an error that says what to do, if it has been dropped."""

    def compile_named(self) -> Sequence[str]: ...


class _Recorded:
    is_kept = True
    may_store_nan = True

    def __init__(self, data: SupportsBytes, listings: pd.DataFrame) -> None:
        self._data = data
        self._listings = listings

    @cached_property
    def _recording(self) -> Recording:
        data = bytes(self._data)
        try:
            return with_source(decode(data), self._listings)
        except KitlibError as error:
            raise ReadError(f"A recording is damaged: {error}") from error

    def recording(self) -> Recording:
        return self._recording

    @property
    def outputs(self) -> Mapping[int, int]:
        return {buffer.address: buffer.size for buffer in self._recording.buffers if buffer.is_output}

    @property
    def names(self) -> Sequence[tuple[str, int]]:
        recording = self._recording
        named = [(name, each.address) for each in recording.buffers for name in (each.parameter, each.name) if name]
        return list(dict.fromkeys(named + [(each.name, each.buffer_address) for each in recording.tensors]))

    def compile_named(self) -> Sequence[str]:
        return self._recording.code.named


class Launches:
    def __init__(self, kept: Mapping[int, KeptLaunch], case: Case | None = None) -> None:
        self.kept = dict(sorted(kept.items()))
        # It holds no Case, so that it can be cached for as long as one lives.
        self._launches = None if case is None else case.launches
        self._listings = None if case is None else case.listings
        self._reruns: dict[int, Rerun] = {}
        self.copied_from: dict[tuple[int, int], tuple[Rerun, int] | None] = {}
        """For origins.py: by launch and buffer, the earlier output that it is a copy of."""

    def __del__(self) -> None:
        """Every Trace holds the Launches that it came from."""
        for rerun in self._reruns.values():
            rerun.close()

    @cached_property
    def _sources(self) -> dict[int, int]:
        frame = self._launches
        return {} if frame is None else dict(zip(frame["launch_id"].tolist(), frame["source_id"].tolist(), strict=True))

    def __getitem__(self, launch_id: int) -> Rerun:
        if launch_id not in self._reruns:
            if launch_id not in self.kept and launch_id not in self._sources:
                known = f"Its launch_id is from 0 to {len(self._sources) - 1}" if self._sources else "It has none"
                raise KitlibError(f"The case has no launch {launch_id!r}. {known}.")
            if launch_id not in self.kept:
                raise KitlibError(_NOT_KEPT.format(what=f"launch {launch_id}"))
            self._reruns[launch_id] = self._restore(launch_id)
        return self._reruns[launch_id]

    def _restore(self, launch_id: int) -> Rerun:
        kept = self.kept[launch_id]
        recording = kept.recording()
        try:
            rerun = Rerun(launch_id, recording, kept.compile_named)
        except KitlibError as error:
            if not isinstance(kept, _Recorded) or isinstance(error, NotCheckedError):
                raise
            raise ReadError(f"The recording of launch {launch_id} is damaged: {error}") from error
        if self._listings is not None:
            rerun.file_names = _file_names(rerun.recording, self._listings)
        return rerun

    def require_any(self) -> None:
        if not self.kept:
            raise KitlibError(_NOT_KEPT.format(what="any launch"))

    def source_of(self, launch_id: int) -> int | None:
        return self._sources.get(launch_id)

    def buffers_named(self, launch_id: int, name: str) -> set[tuple[int | None, int]]:
        """By their runs and their addresses."""
        return {(self.source_of(launch_id), address) for each, address in self.kept[launch_id].names if each == name}

    def before(self, launch_id: int) -> list[int]:
        """The earlier ones of the same run, the latest first."""
        source = self._sources.get(launch_id)
        return [other for other in reversed(self.kept) if other < launch_id and self._sources.get(other) == source]

    def has_gap(self, earlier: int, later: int) -> bool:
        """Whether nothing is known of some launch between the two."""
        return any(other not in self.kept for other in range(earlier + 1, later))


_latest: WeakKeyDictionary[Case, Launches] = WeakKeyDictionary()


def launches_of(case: Case) -> Launches:
    """The logs of the last Case that was asked for are kept."""
    if (launches := _latest.get(case)) is None:
        kept: dict[int, KeptLaunch] = {}
        for launch_id, inputs in [*case.recordings.items(), *case.inputs.items()]:
            if not isinstance(inputs, Inputs):  # a recording, or what a child process has handed over
                kept[launch_id] = _Recorded(inputs, case.listings)
            elif launch_id not in kept or inputs.is_kept:
                kept[launch_id] = inputs
        _latest.clear()
        launches = _latest[case] = Launches(kept, case)
    return launches


def _file_names(recording: Recording, listings: pd.DataFrame) -> dict[str, str]:
    """Where two files had one name, the Case has numbered the later."""
    listed: dict[str, set[tuple[int, str]]] = defaultdict(set)
    for file, line, text in zip(*(listings[column].tolist() for column in ("file", "line", "text")), strict=True):
        listed[file].add((line, text))
    names = {}
    for file, lines in recording.code.listing.items():
        candidates = (name for name in [file, *listed] if name.startswith(file.rpartition(".")[0]))
        names[file] = next((name for name in candidates if lines.items() <= listed.get(name, set())), file)
    return names
