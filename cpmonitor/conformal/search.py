"""The search for a local excess of flags along one feature, with a significance that allows for looking.

Rules:
- Events and flags are counted on a grid that follows from the settings alone. So counts add up across monitors, and
  the windows that are tried do not depend on the data.
- The *evidence* is the mean, over all windows and some higher rates, of the likelihood ratio against a background that
  flags at `TOLERANCE` times alpha. Without a signal it is a supermartingale, so by Ville's inequality it ever reaches
  1 / p with a chance of at most p.
- Where the sidebands flag more than alpha, the background is raised with them. That can only lower the evidence.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from cpmonitor.conformal.divergence import divergence
from cpmonitor.errors import InputError

TOLERANCE = 1.5

# Without a range or a width, a bin is a run of floating-point numbers: 128 for each doubling from 2^-16 to 2^32.
DROPPED_BITS = 45
FIRST_FLOAT_BIN = (1023 - 16) << (52 - DROPPED_BITS)
MOST_BINS = 2 * 48 * 128

_BINS_IN_A_RANGE = 512
_STEPS = 4  # by which a window moves its own width
_WINDOW_BINS = (1, 2, 4, 8, 16, 32, 64)
_SIGNAL_ODDS = np.array([2, 3, 4.5, 7, 12, 24, 64])  # times those of alpha
_EDGE = 0.005  # of the events: with fewer on one side, a window has no sideband there


@dataclass(frozen=True)
class Grid:
    low: float
    step: float  # 0 for bins that grow with the value
    bins: int
    window_bins: tuple[int, ...]

    @classmethod
    def of(cls, span: tuple[float, float] | None, width: float | None) -> "Grid":
        if width and not span:
            return cls(-width / _STEPS * MOST_BINS / 2, width / _STEPS, MOST_BINS, (_STEPS,))
        if not span:
            return cls(0.0, 0.0, MOST_BINS, _WINDOW_BINS)
        length = span[1] - span[0]
        bins = min(round(_STEPS * length / width), MOST_BINS) if width else _BINS_IN_A_RANGE
        return cls(span[0], length / bins, bins, (max(round(width * bins / length), 1),) if width else _WINDOW_BINS)

    @property
    def edges(self) -> np.ndarray:
        return _edges(self)


@cache
def _edges(grid: Grid) -> np.ndarray:
    if grid.step:
        return grid.low + grid.step * np.arange(grid.bins + 1)
    positive = ((FIRST_FLOAT_BIN + np.arange(1, grid.bins // 2 + 1)) << DROPPED_BITS).view(np.float64)
    return np.r_[-positive[::-1], 0, positive]


@cache
def _windows(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The first bin of each, and one past its last."""
    starts = [np.arange(0, grid.bins - size + 1, max(size // _STEPS, 1)) for size in grid.window_bins]
    stops = [firsts + size for firsts, size in zip(starts, grid.window_bins, strict=True)]
    return np.concatenate(starts), np.concatenate(stops)


@dataclass(frozen=True)
class Excess:
    """The most significant window, `low <= value < high`. Its ends are NaN until an event has been searched."""

    low: float
    high: float
    observed: int  # flags
    expected: float  # alpha for each event in the window
    local_sigma: float  # as if this window alone had been looked at, once, with a perfect fit
    global_sigma: float  # allows for every window, for looking at any time, and for an imperfect fit; never negative
    global_p: float
    is_at_edge: bool  # of the spectrum, where the fit has a sideband on one side only
    events: int  # that were searched, in all


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Events and flags by bin. The spectra of monitors with the same search and alpha can be added."""

    feature: str
    grid: Grid
    alpha: float
    events: np.ndarray
    flags: np.ndarray
    outside: int = 0  # events beyond the grid
    missing: int = 0  # events without a number
    unfitted: int = 0  # events under a frozen threshold that follows the feature too poorly
    known: tuple[tuple[float, float], ...] = ()  # the windows of excesses that were acknowledged

    def __add__(self, other: "Spectrum") -> "Spectrum":
        if (self.feature, self.grid, self.alpha) != (other.feature, other.grid, other.alpha):
            raise InputError("spectra add up only under the same search and the same alpha")
        names = ("events", "flags", "outside", "missing", "unfitted")
        counts = {name: getattr(self, name) + getattr(other, name) for name in names}
        return replace(self, **counts)

    @cached_property
    def excess(self) -> Excess:
        events_below, flags_below = np.r_[0, self.events.cumsum()], np.r_[0, self.flags.cumsum()]
        total = int(events_below[-1])
        if not total:
            return Excess(math.nan, math.nan, 0, 0.0, 0.0, 0.0, 1.0, False, 0)
        starts, stops = _windows(self.grid)
        tried = len(starts)
        has_events = events_below[stops] > events_below[starts]
        starts, stops = starts[has_events], stops[has_events]
        events, flags = events_below[stops] - events_below[starts], flags_below[stops] - flags_below[starts]
        sideband_rates = (flags_below[-1] - flags) / np.maximum(total - events, 1)

        log_ratios = _log_ratios(events, flags, self.alpha, sideband_rates)
        log_empty_windows = math.log(tried - len(starts)) if tried > len(starts) else -math.inf  # each has a ratio of 1
        log_evidence = np.logaddexp(np.logaddexp.reduce(log_ratios), log_empty_windows) - math.log(tried)
        local = _sigmas(events, flags, self.alpha)
        best = int(np.argmax(log_ratios if log_evidence > 0 else local))
        start, stop = starts[best], stops[best]
        return Excess(
            low=float(self.grid.edges[start]),
            high=float(self.grid.edges[stop]),
            observed=int(flags[best]),
            expected=float(self.alpha * events[best]),
            local_sigma=float(local[best]),
            global_sigma=_sigma_of(-float(log_evidence)),
            global_p=math.exp(min(-log_evidence, 0)),
            is_at_edge=bool(min(events_below[start], total - events_below[stop]) < _EDGE * total),
            events=total,
        )

    @cached_property
    def new_excess(self) -> Excess:
        """With the known windows left out, and their own width on either side."""
        if not self.known:
            return self.excess
        is_new, edges = np.ones(self.grid.bins, bool), self.grid.edges
        for low, high in self.known:
            is_new &= (edges[1:] <= 2 * low - high) | (edges[:-1] >= 2 * high - low)
        return replace(self, events=self.events * is_new, flags=self.flags * is_new).excess

    def merged(self, bins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The edges, events and flags with so many bins made one."""
        firsts = np.arange(0, self.grid.bins, bins)
        edges = self.grid.edges[np.r_[firsts, -1]]
        return edges, np.add.reduceat(self.events, firsts), np.add.reduceat(self.flags, firsts)


def _log_ratios(events: np.ndarray, flags: np.ndarray, alpha: float, sideband_rates: np.ndarray) -> np.ndarray:
    """For each window, of the mean likelihood ratio over the signal's rates."""

    def log_likelihood(rate: np.ndarray | float) -> np.ndarray:
        return flags * np.log(rate) + (events - flags) * np.log1p(-rate)

    def times(factor: np.ndarray | float, rate: np.ndarray | float) -> np.ndarray:
        return np.asarray(factor * rate / (1 - rate + factor * rate))  # in odds, so that it stays below 1

    background = times(TOLERANCE, alpha)
    raised = times(TOLERANCE, np.clip(sideband_rates, alpha, 0.999))
    signals = times(_SIGNAL_ODDS[:, None], alpha)
    ratios = log_likelihood(signals) - np.maximum(log_likelihood(background), log_likelihood(raised))
    return np.logaddexp.reduce(np.where(signals > raised, ratios, -np.inf)) - math.log(len(signals))


def _sigmas(events: np.ndarray, flags: np.ndarray, alpha: float) -> np.ndarray:
    """The signed root of the binomial deviance."""
    deviance = 2 * events * divergence(flags / events, alpha)
    return np.sign(flags - alpha * events) * np.sqrt(np.maximum(deviance, 0))


def _sigma_of(log_p: float) -> float:
    from scipy.special import ndtri_exp

    return float(-ndtri_exp(log_p)) if log_p < math.log(0.5) else 0.0
