"""What a history would have come to under other settings, and whether the model can be trusted to tell."""

from bisect import bisect_left
from functools import cache, cached_property

import numpy as np
import pandas as pd

from kitlib.analysis.memory.allocator import UNLIMITED, Capacity
from kitlib.analysis.memory.history import Failure, History
from kitlib.analysis.memory.lifetimes import BEFORE
from kitlib.analysis.memory.requests import Requests
from kitlib.analysis.memory.rerun import Outcome, Rerun
from kitlib.analysis.memory.room import room_at
from kitlib.analysis.memory.settings import Settings, parse
from kitlib.analysis.selection import once_per_case
from kitlib.case import Case
from kitlib.units import GIB, format_bytes

USUAL_SETTINGS = [
    "",
    "expandable_segments:True",
    "max_split_size_mb:512",
    "max_split_size_mb:128",
    "roundup_power2_divisions:4",
]
_TOLERANCE = 0.03
"""How far the model's reserved memory may stray from the history's, as a share of the peak."""

_MARGIN = 0.01
_MARGIN_OF_AT_MOST = 8 * GIB
"""A rerun has a little more or less room, since the driver's own memory differs."""


class Simulator:
    """What all the reruns of one history share."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.requests = Requests(history)
        self._outcomes: dict[tuple[Settings, Capacity | None, bool, float], Outcome] = {}
        self._room_at = cache(lambda failure: room_at(history, failure).capacity)

    def run(self, settings: Settings, capacity: Capacity | None = None) -> Outcome:
        """With no capacity, each request has the room that the job had at its next failure, or no limit."""
        if settings == self.history.settings and capacity is None and (self.history.failures or not self._squeezes):
            return self._as_recorded
        return self._outcome(settings, capacity, afresh=settings != self.history.settings)

    def serving_setting(self, failure: Failure) -> str | None:
        """The first of the usual settings that serves the request and all before it, with a margin to spare."""
        history = self.history
        if history.live[failure.position] + failure.size > self._room_at(failure).size or self.doubt:
            return None
        # Other settings start with the older blocks packed afresh, which by itself may be what helps.
        is_cut = (history.blocks["born"] == BEFORE).any()
        if is_cut and self._outcome(history.settings, None, afresh=True).serves(failure):
            return None
        margins = (0, 2 * _MARGIN if is_cut else _MARGIN)
        for text in USUAL_SETTINGS:
            other = parse(text)
            if other != history.settings and all(self._outcome(other, None, True, m).serves(failure) for m in margins):
                return text
        return None

    def _outcome(self, settings: Settings, capacity: Capacity | None, afresh: bool, margin: float = 0) -> Outcome:
        failures = self.history.failures
        positions = [failure.position for failure in failures]

        def capacity_at(position: int) -> Capacity:
            if capacity or not failures:
                return capacity or UNLIMITED
            room = self._room_at(failures[min(bisect_left(positions, position), len(failures) - 1)])
            return room._replace(size=room.size - int(margin * min(room.size, _MARGIN_OF_AT_MOST)))

        key = (settings, capacity, afresh, margin)
        if key not in self._outcomes:
            self._outcomes[key] = Rerun(self.requests, settings, capacity_at, afresh).run()
        return self._outcomes[key]

    @cached_property
    def doubt(self) -> str | None:
        """Why the model's figures may be wrong for this history."""
        history = self.history
        if history.settings.unmodelled:
            return f"the job ran with {', '.join(history.settings.unmodelled)}, which the model does not cover"
        if history.reserved is None:
            return "the history has no segments to check the model against"
        model = pd.Series(self._as_recorded.reserved, dtype=float).reindex(range(BEFORE, len(history))).ffill()
        requests = np.setdiff1d(self.requests.table["born"], BEFORE)
        modelled, recorded = model.loc[requests].to_numpy(), history.reserved[requests]
        strays = np.flatnonzero(abs(modelled - recorded) > _TOLERANCE * history.reserved.max(initial=0))
        if not len(strays):
            return None
        at = strays[0]
        event = history.events["sequence"].iloc[requests[at]]
        return (
            f"the model cannot follow the history: at event {event} it reserves "
            f"{format_bytes(modelled[at])}, and the job had {format_bytes(recorded[at])}"
        )

    @cached_property
    def _as_recorded(self) -> Outcome:
        """The history under its own settings, short of memory just where the job was."""
        squeezes = self._squeezes
        rerun = Rerun(self.requests, self.history.settings, lambda at: squeezes.get(at, UNLIMITED), afresh=False)
        return rerun.run(is_as_recorded=True)

    @cached_property
    def _squeezes(self) -> dict[int, Capacity]:
        """The requests for which the allocator gave memory back, with what it then held."""
        history = self.history
        if history.reserved is None:
            return {}
        return {at: Capacity(int(history.reserved[at]), False) for at in self.requests.squeezed_at.tolist()}


@once_per_case
def simulator_of(case: Case, history: History) -> Simulator:
    return Simulator(history)
