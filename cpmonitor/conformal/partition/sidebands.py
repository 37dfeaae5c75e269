"""A trend along the feature in which a resonance is sought. It comes from the sidebands, and never from the peak.

Rules:
- A *bump* is a narrow stretch with far more high scores than lie on either side of it. Its rows are left out of the
  whole fit, so the curves bridge it. A dip, a step or a slope is no bump, and is followed as closely as ever.
- Narrow is measured in *bins*, which are a twentieth of the interquartile range at the median and widen away from it,
  as a detector's resolution does.
- A spectrum's ends are sparse, and any lasting excess there would be a discovery. So a threshold is higher there by
  about its own error, and beyond the data it goes on rising if it rose, and never falls.
"""

from typing import NamedTuple

import numpy as np

from cpmonitor.conformal.partition.partition import KNOTS, LOCATION, SPREAD, Trend, local_scales
from cpmonitor.conformal.partition.splines import Axis, Smoother, quantile_knots
from cpmonitor.conformal.partition.tail_tree import deviance

_BIN = 0.05
_BINS = 280  # which reach 500 interquartile ranges to either side
_WIDTHS = (1, 2, 3, 4, 6)  # of a bump's core, in bins
_SIDEBAND = 8  # bins; also the distance between the knots of a curve too stiff for any bump
_LEAST_ROWS = 20  # in a sideband
_LEVELS = (0.2, 0.05, 0.01, 0.002, 0.0005)  # the shares of scores that count as high
_CONTRAST = 2.0  # times the share of high scores in either sideband
_CLEAR = 14.0  # in deviance. It is lenient, as bridging a stretch by mistake costs little
_MOST_BUMPS = 4
_OUTER_ROWS = 12  # beyond the outermost knot
_SLOPE_SPANS = 3  # over which the slope at an end is measured


class Sought(NamedTuple):
    feature: int
    width: float | None = None  # of the signal's window, if it is known


def bump_rows(features: np.ndarray, z: np.ndarray, sought: Sought) -> np.ndarray:
    """Marks the rows in bumps. `z` holds the scores on a normal scale."""
    values = features[:, sought.feature]
    is_number = np.abs(values) < 1e300
    in_bump = np.zeros(len(values), bool)
    if np.count_nonzero(is_number) < 3 * _LEAST_ROWS:
        return in_bump
    places = np.clip(_places(values[is_number], values[is_number], sought) + _BINS / 2, 0, _BINS - 1)
    first, last = np.quantile(places, [0.001, 0.999])
    stiff = np.linspace(first, max(last, first + 1), min(int((last - first) / _SIDEBAND) + 2, KNOTS))
    binned = features[is_number]
    binned[:, sought.feature] = places
    smoother = Smoother(binned, {sought.feature: Axis(stiff, stiff)})
    residuals = z[is_number] - smoother.predict(*smoother.fit(np.clip(z[is_number], -4, 4)))
    spreads = smoother.predict(*smoother.fit(np.minimum(np.abs(residuals), 3 * residuals.std())))
    residuals /= np.maximum(spreads, max(spreads.mean() / 4, 1e-3))
    bins = places.astype(np.intp)
    limits = np.quantile(residuals, 1 - np.array(_LEVELS))
    counts = np.array([np.bincount(bins[residuals > limit], minlength=_BINS) for limit in (-np.inf, *limits)])
    is_bridged = np.zeros(_BINS, bool)
    for _ in range(_MOST_BUMPS):
        gain, start, width = max(_best_core(counts * ~is_bridged, width) for width in _WIDTHS)
        if gain < _CLEAR:
            break
        skirt = min((width + 1) // 2, 2)
        is_bridged[max(start - skirt, 0) : start + width + skirt] = True
    in_bump[is_number] = is_bridged[bins]
    return in_bump


def _best_core(counts: np.ndarray, width: int) -> tuple[float, int, int]:
    """Its gain, first bin and width. `counts` is by bin: first the rows, then the high scores at each level."""
    sums = np.cumsum(np.pad(counts, ((0, 0), (_SIDEBAND + 1, _SIDEBAND))), axis=1)
    starts = np.arange(_BINS - width + 1)
    offsets = np.cumsum([0, _SIDEBAND, width, _SIDEBAND])
    left, core, right = np.diff([sums[:, starts + offset] for offset in offsets], axis=0)
    sides = left + right
    gains = deviance(core[0] + sides[0], core[1:] + sides[1:]) - deviance(core[0], core[1:])
    gains -= deviance(sides[0], sides[1:])
    for side in (left, right):
        stands_out = core[1:] * side[0] > _CONTRAST * side[1:] * core[0]
        gains *= stands_out & (side[0] >= _LEAST_ROWS)
    start = int(gains.max(axis=0).argmax())
    return float(gains.max()), start, width


def axis_of(values: np.ndarray, in_bump: np.ndarray, sought: Sought) -> Axis:
    """Its knots avoid bumps, go further into the ends than usual, and leave room for the two of `continued`."""
    is_number = np.abs(values) < 1e300
    knots = quantile_knots(values[is_number & ~in_bump], min(KNOTS - 4, 3 + len(values) // 40))
    spectrum = np.sort(values[is_number]) if is_number.any() else knots
    outer_rows = min(_OUTER_ROWS, len(spectrum) // 500)
    knots = np.unique(np.r_[spectrum[outer_rows], knots, spectrum[-1 - outer_rows]])
    return Axis(knots, _places(knots, spectrum, sought))


def _places(values: np.ndarray, spectrum: np.ndarray, sought: Sought) -> np.ndarray:
    """In bins from the median."""
    low, median, high = np.quantile(spectrum, [0.25, 0.5, 0.75])
    unit = max(high - low, (sought.width or 0) / (_BIN * _WIDTHS[-1])) or np.ptp(spectrum) or max(abs(median), 1)
    return np.arcsinh((values - median) / unit) / _BIN


def continued(trend: Trend, feature: int, features: np.ndarray) -> Trend:
    """With a margin where rows are few, and a knot far beyond each end. The feature must be in no product."""
    trend = trend._replace(knots=trend.knots.copy(), knot_counts=trend.knot_counts.copy(), values=trend.values.copy())
    count = trend.knot_counts[feature]
    knots, values = trend.knots[feature * KNOTS :], trend.values[feature]
    spectrum = np.sort(features[np.isfinite(features[:, feature]), feature])
    outside = np.minimum(
        np.searchsorted(spectrum, knots[:count], "right"), len(spectrum) - np.searchsorted(spectrum, knots[:count])
    )
    values[:count, LOCATION] += np.median(local_scales(trend, features[:1024])[:, SPREAD]) / np.sqrt(outside + 1)
    reach = 2 * (knots[count - 1] - knots[0])
    spans = min(_SLOPE_SPANS, count - 1)
    ends = []
    for outer, inner in ((0, spans), (count - 1, count - 1 - spans)):
        slopes = (values[outer] - values[inner]) / abs(knots[outer] - knots[inner])
        end = values[outer].copy()
        end[[LOCATION, SPREAD]] += reach * np.maximum(slopes[[LOCATION, SPREAD]], 0)
        ends.append(end)
    knots[: count + 2] = np.r_[knots[0] - reach, knots[:count], knots[count - 1] + reach]
    values[: count + 2] = np.vstack([ends[0], values[:count], ends[1]])
    trend.knot_counts[feature] += 2
    return trend
