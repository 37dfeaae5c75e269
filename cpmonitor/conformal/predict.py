"""Flags, prediction sets and intervals from a window, and the steering of their level.

Rules:
- Rows are taken in order. A row may ask for a prediction, bring a label, or both; the prediction comes first.
- A label is judged against the result as it was issued. The row of a late label comes with that result filled in.
- Steering is adaptive conformal inference (Gibbs and Candès). Its step shrinks with the labels' delay, because a
  loop that acts on old errors oscillates once the step exceeds about 1 / delay.
- Steering never climbs to a few outliers. Where the window has nothing more to offer, the threshold grows in proportion
  to the misses, without bound, so the long-run coverage holds.
- While a rule steers, its tracker sees each result of the window, and may put its own in that place: see `tracking`.
- Each kernel returns the first row that it has not done, which is short of `stop` if the window is cramped.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cpmonitor.conformal.compiled.jit import inline, routine, signed, unsigned
from cpmonitor.conformal.compiled.simd import on_stack
from cpmonitor.conformal.compiled.structs import Floats, Ints, Struct
from cpmonitor.conformal.partition.partition import Partition, Placed, Trend, local_scale, standardise, unstandardise
from cpmonitor.conformal.tracking.intervals import IntervalTracker, learn_interval, track_interval
from cpmonitor.conformal.tracking.learning import clip
from cpmonitor.conformal.tracking.sets import MOST_CLASSES, SetTracker, learn_set, track_set
from cpmonitor.conformal.window.ranks import allowance, assured_level, family, order_statistic, p_value, ranks_of
from cpmonitor.conformal.window.sliding import Entries, slide
from cpmonitor.conformal.window.window import Window

STEERING = np.dtype([("level", "f8"), ("delay", "f8"), ("labels", "i8"), ("warm_since", "i8")])

_CACHED = np.dtype([("threshold", "f8"), ("labels", "i8")])
_STEP = 0.04  # without delay, as a share of alpha
_LOOP_GAIN = 0.25  # step times delay, for long delays
_LOWEST_LEVEL = 0.1  # as a share of alpha: below it, steering stretches a quantile and climbs the window no further
_STRETCH = 0.3  # of that quantile's distance from the middle score, for each alpha by which the level is lower
_SUSPECT_SHARE = 0.25  # of alpha: the top of a window, which may be outliers
_SUSPECT_SCORES = 10  # the least size of that top, where alpha allows so many misses
_FAR = 5.0  # an outlier lies this many times further above the trusted scores than they reach above their middle
_NEWEST = 48  # scores, of which most must lie in that top to count as a jump
_JUMP_REACH = 3.0  # times their median's height above the middle: that covers about 95% of normal errors


class Rule(Struct):
    """How a window's scores become a decision."""

    alpha: float
    needed: int  # scores, before a ring stops warming
    assured_sizes: Ints
    steers: bool
    steering: Annotated[np.ndarray, STEERING, 1]  # by ring
    labels: int  # of all rings so far: the clock by which delays are measured
    uncounted: int  # of those labels, by `steering`: they came before it began
    cached: Annotated[np.ndarray, _CACHED, 1]  # by cell: a threshold holds until its ring gets another label
    label_range: Floats
    interval_tracker: IntervalTracker | None
    set_tracker: SetTracker | None

    def __init__(
        self,
        alpha: float,
        needed: int,
        rings: int,
        labels: int,
        label_range: tuple[float, float],
        tracker: IntervalTracker | SetTracker | None,
    ) -> None:
        self.label_range = np.array(label_range, float)
        self.tracker = tracker
        self.interval_tracker = tracker if isinstance(tracker, IntervalTracker) else None
        self.set_tracker = tracker if isinstance(tracker, SetTracker) else None
        self.alpha = alpha
        self.needed = needed
        self.labels = labels
        self.uncounted = labels
        self.steering = np.array([(alpha, 0, 0, labels)] * rings, STEERING)

    def serve(self, window: Window, assured_sizes: np.ndarray) -> None:
        self.cached = np.array([(0, -1)] * len(window.sizes), _CACHED)
        self.assured_sizes = assured_sizes


class Rows(NamedTuple):
    predicts: np.ndarray
    learns: np.ndarray
    outputs: np.ndarray  # each class's score; or the predicted band's low end, high end and scale
    labels: np.ndarray
    issued_at: np.ndarray  # `Rule.labels` at the prediction
    warming: np.ndarray
    missed: np.ndarray
    sent: np.ndarray  # the model's outputs
    features: np.ndarray
    times: np.ndarray
    tracked: np.ndarray  # see `tracking`


@inline
def issue_flags(
    window: Window, rule: Rule, entries: Entries, warming: np.ndarray, flags: np.ndarray, start: int, stop: int
) -> int:
    stop = slide(window, entries, start, stop)
    alpha, needed = rule.alpha, rule.needed
    for row in range(unsigned(start), unsigned(stop)):
        warming[row] = entries.among[row] < needed
        flags[row] = (entries.among[row] >= needed) & (entries.p_values[row] <= alpha)
    if len(rule.assured_sizes):
        for row in range(start, stop):
            flags[row] &= entries.p_values[row] <= assured_level(alpha, rule.assured_sizes, entries.among[row])
    return stop


@routine
def issue_sets(
    window: Window,
    partition: Partition,
    placed: Placed,
    rule: Rule,
    rows: Rows,
    entries: Entries,
    issued: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """`issued` holds whether each class is in the set."""
    for row in range(start, stop):
        if window.cramped:
            return row
        if rows.predicts[row]:
            _, location, spread = local_scale(partition, placed, row)
            rows.warming[row] = True
            for label in range(rows.outputs.shape[1]):
                ring = label if len(window.rings) > 1 else 0
                limit, closed = _threshold(window, rule, ring, placed.leaves[row], entries.positions[row])
                score = standardise(partition.trend, rows.outputs[row, label], location, spread)
                issued[row, label] = (score < limit) | (closed & (score == limit))
                rows.warming[row] &= _is_short(window, rule, ring)
            if rule.set_tracker:
                _offer_set(rule.set_tracker, window, rule, rows, entries.positions[row], issued[row], row)
            rows.issued_at[row] = rule.labels
        rows.missed[row] = rows.learns[row] and not issued[row, int(rows.labels[row])]
        if rows.learns[row]:
            if rule.set_tracker and rule.steers:
                ring = signed(window.ring_of[entries.cells[row]])
                steering = rule.steering[ring]
                learn_set(rule.set_tracker, int(rows.labels[row]), ring, rule.alpha, steering, rows.tracked[row])
            _learn(window, rule, rows, entries, row)
    return stop


@routine
def issue_intervals(
    window: Window,
    partition: Partition,
    placed: Placed,
    rule: Rule,
    rows: Rows,
    entries: Entries,
    issued: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """`issued` holds the ends."""
    for row in range(start, stop):
        if window.cramped:
            return row
        if rows.predicts[row]:
            limit, closed = _threshold(window, rule, 0, placed.leaves[row], entries.positions[row])
            low = rows.outputs[row, 0]
            high = rows.outputs[row, 1]
            scale = rows.outputs[row, 2]
            centre, location, spread = local_scale(partition, placed, row)
            reach = unstandardise(partition.trend, limit, location, spread)
            if partition.trend.scale_knots:
                reach = max(reach, (low - high) / 2 / scale)
            if closed:
                issued[row, 0] = -_closed_end(-low, (reach - centre) * scale)
                issued[row, 1] = _closed_end(high, (reach + centre) * scale)
            else:
                issued[row, 0] = -_open_end(partition.trend, location, spread, -low, scale, -centre, reach, limit)
                issued[row, 1] = _open_end(partition.trend, location, spread, high, scale, centre, reach, limit)
            if rule.interval_tracker:
                _offer_interval(rule.interval_tracker, rule, rows, issued[row], row)
            for end in range(2):
                issued[row, end] = clip(issued[row, end], rule.label_range[0], rule.label_range[1])
            rows.warming[row] = _is_short(window, rule, 0)
            rows.issued_at[row] = rule.labels
        rows.missed[row] = rows.learns[row] and not issued[row, 0] <= rows.labels[row] <= issued[row, 1]
        if rows.learns[row]:
            if rule.interval_tracker and rule.steers:
                band, delay = rows.outputs[row], rule.steering[0].delay
                learn_interval(
                    rule.interval_tracker,
                    band,
                    rows.features[row],
                    rows.labels[row],
                    rule.alpha,
                    delay,
                    rows.tracked[row],
                )
            _learn(window, rule, rows, entries, row)
    return stop


@inline
def _offer_set(
    tracker: SetTracker, window: Window, rule: Rule, rows: Rows, position: int, members: np.ndarray, row: int
) -> None:
    if not rule.steers:
        rows.tracked[row] = 0
        return
    is_short = on_stack(MOST_CLASSES, np.bool_)
    for ring in range(len(window.rings)):
        is_short[ring] = _is_short(window, rule, ring)
    probs, time = rows.sent[row], rows.times[row]
    track_set(tracker, probs, time, position, members, is_short, rule.alpha, rule.steering, rows.tracked[row])


@inline
def _offer_interval(tracker: IntervalTracker, rule: Rule, rows: Rows, ends: np.ndarray, row: int) -> None:
    if not rule.steers:
        rows.tracked[row] = 0
        return
    band, level = rows.outputs[row], rule.steering[0].level
    track_interval(
        tracker, band, rows.features[row], rows.times[row], ends, rule.label_range, rule.alpha, level, rows.tracked[row]
    )


@routine
def level_and_threshold(window: Window, rule: Rule, cell: int) -> tuple[float, float]:
    """What is in force in a cell now, with ties broken conservatively."""
    size = family(window, cell)[2]
    level = assured_level(rule.steering[window.ring_of[cell]].level, rule.assured_sizes, size)
    if size < rule.needed:
        return level, np.inf
    allowed = allowance(size, level)
    # Fewer scores are suspect than alpha lets us miss, so the coverage never depends on them.
    suspects = max(allowance(size, _SUSPECT_SHARE * rule.alpha), min(_SUSPECT_SCORES, (size + 1) // 2))
    suspects = min(suspects, allowance(size, rule.alpha))
    if allowed >= suspects or len(rule.assured_sizes):
        return level, order_statistic(window, cell, size + 1 - allowed)

    trusted_rank = size + 1 - suspects
    trusted = order_statistic(window, cell, trusted_rank)
    middle = order_statistic(window, cell, (trusted_rank + 1) // 2)
    if math.isinf(trusted):
        return level, trusted
    _, below_fence, on_fence = ranks_of(window, cell, trusted + _FAR * (trusted - middle))
    tame = below_fence + on_fence
    lowest_level = max(_LOWEST_LEVEL * rule.alpha, 1 / (size + 1))
    rank = tame + 1 - max(allowance(tame, max(level, lowest_level)), 1)
    threshold = order_statistic(window, cell, max(rank, trusted_rank))
    if level < lowest_level:
        threshold += (threshold - middle) * _STRETCH * (lowest_level - level) / rule.alpha
    return level, max(threshold, _after_a_jump(window, window.ring_of[cell], trusted, middle))


@routine
def _after_a_jump(window: Window, ring: int, trusted: float, middle: float) -> float:
    """A threshold for the newest scores if most of them lie above the trusted one, and else -inf.

    They are then no outliers. Waiting until they fill the top of a long window would cost hundreds of misses.
    """
    if window.rings[ring].size < _NEWEST or not window.rolling or not _most_newest_exceed(window, ring, trusted):
        return -np.inf
    median = np.inf
    largest = -np.inf
    for age in range(_NEWEST):
        score = _newest(window, ring, age)
        largest = max(largest, score)
        if score < median and not _most_newest_exceed(window, ring, score):
            median = score
    return min(largest, middle + _JUMP_REACH * (median - middle))


@inline
def _most_newest_exceed(window: Window, ring: int, score: float) -> bool:
    above = 0
    for age in range(_NEWEST):
        above += _newest(window, ring, age) > score
    return 2 * above > _NEWEST


@inline
def _newest(window: Window, ring: int, age: int) -> float:
    place = window.rings[ring]
    return window.held[place.start + (place.cursor - 1 - age) % place.size].score


@inline
def _is_short(window: Window, rule: Rule, ring: int) -> bool:
    return window.rings[ring].size < rule.needed


@inline
def _threshold(window: Window, rule: Rule, ring: int, leaf: int, position: int) -> tuple[float, bool]:
    """The limit on standardised scores, and whether a score equal to it is inside."""
    cell = ring * len(window.ancestors) + leaf
    if window.sizes[cell] < min(window.enough, window.rings[ring].size):
        window.borrowed += 1
    if window.ties_key:
        return _smoothed_threshold(window, rule, cell, position)
    cached = rule.cached[cell]
    if cached.labels != rule.steering[ring].labels:
        cached.threshold = level_and_threshold(window, rule, cell)[1]
        cached.labels = rule.steering[ring].labels
    return cached.threshold, True


@routine
def _smoothed_threshold(window: Window, rule: Rule, cell: int, position: int) -> tuple[float, bool]:
    """The scores inside are those whose smoothed p-value is above the level: step down from the conservative limit."""
    level, limit = level_and_threshold(window, rule, cell)
    while True:
        size, less, ties = ranks_of(window, cell, limit)
        if ties == 0 or size < rule.needed or p_value(window, size, less, ties, position) > level:
            return limit, True
        if less == 0 or p_value(window, size, less, 0, position) > level:
            return limit, False
        limit = order_statistic(window, cell, less)


@inline
def _closed_end(base: float, reach: float) -> float:
    """`base + reach`, moved past the rounding of both, so that a label whose score ties the limit is inside."""
    if math.isinf(reach) or (np.float32(base) == base and np.float32(reach) == reach):
        return base + reach
    return base + reach + 2.0**-50 * abs(reach)


@routine
def _open_end(
    trend: Trend, location: float, spread: float, base: float, scale: float, centre: float, reach: float, limit: float
) -> float:
    """The largest label whose score is below `limit`. Decimal labels have scores that differ by rounding alone."""
    end = base + (reach + centre) * scale
    margin = 2.0**-48 * max(abs(base), abs(reach * scale), abs(centre * scale), 1e-290)
    if math.isinf(margin):
        return end
    inside, outside = end - margin, end + margin
    for _ in range(64):
        middle = inside / 2 + outside / 2
        if not inside < middle < outside:
            break
        below = standardise(trend, (middle - base) / scale - centre, location, spread) < limit
        inside, outside = (middle, outside) if below else (inside, middle)
    return inside


@inline
def _learn(window: Window, rule: Rule, rows: Rows, entries: Entries, row: int) -> None:
    ring = signed(window.ring_of[entries.cells[row]])
    steering, issued_at = rule.steering[ring], rows.issued_at[row]
    rule.labels += 1
    steering.labels += 1
    if _is_short(window, rule, ring):
        steering.warm_since = rule.labels
    # The delay is a running mean, in this ring's labels, which a few stragglers cannot carry off.
    waited = (rule.labels - 1 - issued_at) * steering.labels / (rule.labels - rule.uncounted)
    steering.delay += (min(waited, 4 * steering.delay + 64) - steering.delay) / (16 + steering.delay)
    if rule.steers and issued_at >= steering.warm_since:
        gain = min(_STEP * rule.alpha, _LOOP_GAIN / (1 + steering.delay))
        steering.level = min(steering.level + gain * (rule.alpha - rows.missed[row]), (1 + rule.alpha) / 2)
    slide(window, entries, row, row + 1)
    if entries.among[row] < rule.needed:
        entries.p_values[row] = np.nan
