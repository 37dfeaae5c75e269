"""A monitor's counts for its `search`, over all groups, and its notices. `conformal.search` has the statistics.

Rules:
- An event counts once its group's threshold has had the chance to follow the feature. Until then the background's own
  shape would look like a signal.
- The excess is looked at for a notice at counts of events that the input alone decides.
"""

from typing import Any

import numpy as np

from cpmonitor.conformal.compiled.jit import inline, routine, signed, unsigned
from cpmonitor.conformal.compiled.structs import IntRows, Struct
from cpmonitor.conformal.search import DROPPED_BITS, FIRST_FLOAT_BIN, Grid, Spectrum
from cpmonitor.engine.calibration.group import Group
from cpmonitor.engine.ingest.batch import Batch
from cpmonitor.engine.reporting.findings.search import described, stage_of
from cpmonitor.engine.reporting.notices import Log
from cpmonitor.engine.settings.settings import Settings

_FLAGS_TO_FIT = 50  # expected among a group's events, before they are searched
_EVENTS_TO_FIT = (10_000, 200_000)  # the least and the most of that
_FLAGS_BETWEEN_LOOKS = 50  # expected, at least
_GROWTH_BETWEEN_LOOKS = 1 / 32
_STORED = ("outside", "missing", "seen", "next_look", "announced", "acknowledged")


class SearchCounts(Struct):
    counts: IntRows  # by bin: events and flags
    outside: int
    missing: int
    seen: int  # in any of those
    next_look: int
    column: int  # among the features
    low: float
    step: float
    events_to_fit: int

    def __init__(self, settings: Settings) -> None:
        assert settings.sought is not None
        self._settings = settings
        self._feature = settings.sought.feature
        self._grid = Grid.of(settings.sought.range, settings.sought.width)
        self.column = settings.features.index(self._feature)
        self.low = self._grid.low
        self.step = self._grid.step
        self.events_to_fit = int(np.clip(_FLAGS_TO_FIT / settings.alpha, *_EVENTS_TO_FIT))
        self.clear()

    def clear(self) -> None:
        self.counts = np.zeros((self._grid.bins, 2), np.int64)
        self.outside = 0
        self.missing = 0
        self.seen = 0
        self.announced = 0  # this and the next: see `stage_of`
        self.acknowledged = 0
        self._plan_look()

    def spectrum(self) -> Spectrum:
        events, flags = self.counts.T.copy()
        return Spectrum(self._feature, self._grid, self._settings.alpha, events, flags, self.outside, self.missing)

    def look(self, log: Log, position: int) -> None:
        self._plan_look()
        excess = self.spectrum().excess
        if stage_of(excess) > self.announced:
            log.notify("excess", described(self._feature, excess), position, feature=self._feature, **vars(excess))
            self.announced = stage_of(excess)

    def acknowledge(self) -> None:
        self.acknowledged = max(self.acknowledged, stage_of(self.spectrum().excess))

    def _plan_look(self) -> None:
        gap = max(_FLAGS_BETWEEN_LOOKS / self._settings.alpha, _GROWTH_BETWEEN_LOOKS * self.seen)
        self.next_look = self.seen + int(gap)

    def state(self) -> dict[str, Any]:
        bins = np.flatnonzero(self.counts[:, 0])
        return {"bins": bins, "counts": self.counts[bins], **{name: getattr(self, name) for name in _STORED}}

    def restore(self, state: dict[str, Any]) -> None:
        self.counts[state["bins"]] = state["counts"]
        for name in _STORED:
            setattr(self, name, state[name])


@inline
def until_look(search: SearchCounts, start: int, stop: int) -> int:
    return min(stop, start + search.next_look - search.seen)


@inline
def events_fitted_on(search: SearchCounts, group: Group) -> int:
    """A threshold that will get no better counts as ready."""
    if group.is_sealed or group.is_frozen or not group.refitter:
        return search.events_to_fit
    return group.refitter.count


@routine
def count_run(search: SearchCounts, batch: Batch, fitted_on: int, start: int, stop: int) -> None:
    """Count one group's decided rows. `fitted_on` is from before them."""
    for row in range(unsigned(start), unsigned(stop)):
        is_ready = fitted_on >= search.events_to_fit
        fitted_on += batch.learns[row]
        if is_ready and batch.predicts[row] and not (batch.warming[row] or batch.vetoed[row]):
            search.seen += 1
            value = batch.features[row, search.column]
            place = _place_of(search, value)
            if np.isnan(value):
                search.missing += 1
            elif 0 <= place < len(search.counts):
                search.counts[int(place), 0] += 1
                search.counts[int(place), 1] += batch.missed[row]
            else:
                search.outside += 1


@inline
def _place_of(search: SearchCounts, value: float) -> float:
    """Its whole part is the bin."""
    if search.step > 0:
        return (value - search.low) / search.step
    from_zero = max((signed(np.float64(abs(value)).view(np.int64)) >> DROPPED_BITS) - FIRST_FLOAT_BIN, 0)
    middle = len(search.counts) // 2
    return float(middle + from_zero if value >= 0 else middle - 1 - from_zero)
