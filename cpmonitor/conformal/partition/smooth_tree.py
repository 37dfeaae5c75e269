"""The default partition: remove the score's smooth dependence on the features, then cut up what is left.

It is fitted on events that never calibrate it, so a poor fit costs efficiency and local accuracy but never validity.
Every part must beat noise clearly or is left out: with features that carry nothing, the result is one plain leaf.
Wild scores and labels shape no curve. Only the tree sees them, and fences them off if they have a place of their own.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from cpmonitor.conformal.partition.outliers import wild
from cpmonitor.conformal.partition.partition import (
    CENTRE,
    LOCATION,
    NO_TREND,
    SCALE_KNOTS,
    SPREAD,
    Tree,
    Trend,
    flatten,
    standardised,
)
from cpmonitor.conformal.partition.splines import ROWS, Curve, Smoother
from cpmonitor.conformal.partition.tail_tree import Cutter

_LEAST_EVENTS = 30
_EVENTS_FOR_A_FEATURE = 15  # with fewer, a fitted spread does more harm than good
_BULK = np.arange(-2, 2.1, 0.25)
_BULK_SHARES = np.array([NormalDist().cdf(z) for z in _BULK])
_OUTLIER = 4.0  # in standard deviations
_MEAN_EXCESS = 0.4  # the mean of max(z, 0) for a standard normal z
_HOT = 6  # times the overall share of scores in the tail
_TAIL = 0.015  # the least share of scores whose smooth dependence on the features can be measured well


def fit(features: np.ndarray, raw: np.ndarray, alpha: float, min_leaf: int, max_leaves: int) -> tuple[Tree, Trend]:
    """`min_leaf` counts rows of this sample. See `partition.centred` for `raw`."""
    if len(raw) < _LEAST_EVENTS:
        return flatten(None), NO_TREND
    raw = np.clip(raw, -1e100, 1e100)
    level = min(max(alpha, 300 / len(raw)), max(alpha, 0.2))  # as near to alpha as leaves enough events beyond it
    cutter = Cutter(features)
    tame = _tame_rows(features, raw)
    tame_cutter = cutter if tame.all() else Cutter(features[tame])

    def tail_of(scores: np.ndarray) -> np.ndarray:
        return scores > _quantiles(scores, 1 - level)

    def hot_rows(scores: np.ndarray) -> np.ndarray:
        beyond = tail_of(scores)
        leaves = tame_cutter.grow(beyond, max(len(raw) // 200, 10), 8)[1]
        return (np.bincount(leaves, beyond) > _HOT * level * np.bincount(leaves))[leaves]

    trend = _fit_trend(features[tame], raw[tame], max(alpha, float(np.clip(100 / len(raw), _TAIL, 0.2))), hot_rows)
    return cutter.grow(tail_of(standardised(trend, features, raw)), min_leaf, max_leaves)[0], trend


def _tame_rows(features: np.ndarray, raw: np.ndarray) -> np.ndarray:
    """The rows that the curves are fitted on."""
    tame = ~wild(raw.max(axis=1))
    if raw.shape[1] == 1 or tame.all():
        return tame
    # Far labels are a bias of the model, and worth learning, if a centre can follow them at no cost to the others.
    residuals = _residuals(raw)
    smoother = Smoother(features)
    errors = np.abs(residuals - smoother.predict(*_fit_centre(smoother, residuals)))
    ordinary_error = np.median(np.abs(residuals[tame] - np.median(residuals[tame])))
    is_bias = max(np.median(errors[tame]), np.median(errors[~tame])) < 2 * ordinary_error
    return ~wild(errors) if is_bias else tame


def _residuals(raw: np.ndarray) -> np.ndarray:
    """How far each label lies above the middle of its predicted band."""
    return (raw[:, 1] - raw[:, 0]) / 2


def _fit_trend(
    features: np.ndarray, raw: np.ndarray, level: float, hot_rows: Callable[[np.ndarray], np.ndarray]
) -> Trend:
    smoother = Smoother(features)
    values, intercepts = np.zeros((features.shape[1], ROWS, 3)), NO_TREND.intercepts.copy()
    trend = Trend(smoother.knots, smoother.knot_counts, values, intercepts, NO_TREND.scale, 0)
    if raw.shape[1] == 2:
        values[..., CENTRE], intercepts[CENTRE] = _fit_centre(smoother, _residuals(raw))
    scale, scale_knots = _normal_scale(standardised(trend, features, raw))
    if scale_knots > 2 and len(raw) >= _EVENTS_FOR_A_FEATURE * features.shape[1]:
        scaled = trend._replace(scale=scale, scale_knots=scale_knots)
        z = np.clip(standardised(scaled, features, raw), -10, 10)
        location, spread = _fit_location_and_spread(smoother, z, level, hot_rows)
        if location[0].any() or spread[0].any():
            values[..., LOCATION], intercepts[LOCATION] = location
            values[..., SPREAD], intercepts[SPREAD] = spread
            intercepts[3] = _floor(smoother.predict(*spread))
            trend = scaled
    return trend if values.any() or intercepts[CENTRE] else NO_TREND


def _fit_centre(smoother: Smoother, residuals: np.ndarray) -> Curve:
    """The model's local bias."""
    residuals = np.clip(residuals, *_quantiles(residuals, [0.005, 0.995]))
    values, intercept = smoother.fit(residuals)
    biased = values.any() or abs(intercept) > 4 * residuals.std() / np.sqrt(len(residuals))
    return values, intercept * biased


def _fit_location_and_spread(
    smoother: Smoother, z: np.ndarray, level: float, hot_rows: Callable[[np.ndarray], np.ndarray]
) -> tuple[Curve, Curve]:
    """Outliers and hot regions are set aside. A curve that bent to follow one would blind the events around it."""

    def deviations(spread: Curve) -> np.ndarray:
        return np.maximum(predicted := smoother.predict(*spread), _floor(predicted))

    location = smoother.fit(np.clip(z, -3, 3))
    residuals = z - smoother.predict(*location)
    deviation = np.full(len(z), max(float(_quantiles(np.abs(residuals), 0.9)) / 1.645, 1e-3))
    hot = np.zeros(len(z), bool)
    for final in (False, True):
        aside = hot | (np.abs(residuals) > _OUTLIER * deviation)
        location = smoother.fit(z - residuals * aside)
        residuals = z - smoother.predict(*location)
        aside = hot | (residuals > _OUTLIER * deviation)
        spread = smoother.fit(np.where(aside, deviation, np.maximum(residuals, 0) / _MEAN_EXCESS))
        deviation = deviations(spread)
        hot = hot if final else hot_rows(residuals / deviation)

    # The shape of the tail may vary too. Newton steps on the spread even out the share of scores in it.
    has_trend = location[0].any() or spread[0].any()
    for _ in range(2):
        scores = residuals / deviation
        inner, outer = _quantiles(scores[~hot], [1 - min(2 * level, 0.45), 1 - 0.4 * min(level, 0.3)])
        ramp = (scores - inner) / (outer - inner)
        if not (slope := np.mean(scores * ((ramp > 0) & (ramp < 1))) / (outer - inner)) > 0:
            break
        beyond = np.clip(ramp, 0, 1)
        step = smoother.fit((beyond - beyond[~hot].mean()) * ~hot * deviation / slope, strict=not has_trend)
        spread = spread[0] + step[0], spread[1] + step[1]
        deviation = deviations(spread)
    return location, spread


def _quantiles(values: np.ndarray, shares: ArrayLike) -> np.ndarray:
    """Of a sample just large enough to have 300 values beyond the outermost."""
    ordered = np.sort(values[:: int(len(values) * np.min([shares, 1 - np.asarray(shares)])) // 300 or 1])
    return ordered[(np.asarray(shares) * (len(ordered) - 1)).astype(int)]


def _floor(spreads: np.ndarray) -> float:
    """The least spread. Few events cannot show that it is much smaller in one place than in another."""
    return max(float(spreads.mean()) * (0.2 + 0.6 * 300 / (300 + len(spreads))), 1e-3)


def _normal_scale(scores: np.ndarray) -> tuple[np.ndarray, int]:
    """A broken line that makes the bulk of the scores normal.

    The tails continue the bulk's own curvature. Taken from the data they would squeeze the gap below a cluster of
    outliers to nothing, and any signal in that gap with it.
    """
    bulk = _quantiles(scores, _BULK_SHARES)

    def tail(middle: float, inner: float, outer: float, count: int) -> np.ndarray:
        growth = np.clip((outer - inner) / (inner - middle), 0.3, 4) if inner != middle else 1
        return outer + (outer - inner) / 2 * np.cumsum(growth ** (0.25 + np.arange(1, count + 1) / 2))

    knots = np.r_[tail(bulk[8], bulk[4], bulk[0], 5)[::-1], bulk, tail(bulk[8], bulk[12], bulk[16], 10)]
    places = np.r_[np.arange(-4.5, -2.1, 0.5), _BULK, np.arange(2.5, 7.1, 0.5)]
    # Past the largest score the line goes on straight, or a threshold that lies out there would be absurdly large.
    inside = np.r_[True, knots[:-1] <= scores.max()]
    knots, places = knots[inside], places[inside]
    knots, which = np.unique(knots, return_inverse=True)
    scale = np.full((2, SCALE_KNOTS), np.inf)
    scale[:, : len(knots)] = knots, np.bincount(which, places) / np.bincount(which)
    return scale.ravel(), len(knots)
