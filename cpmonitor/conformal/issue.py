"""Flags, prediction sets and intervals from a window, and the steering of their level.

Rules:
- Rows are taken in order. A row may ask for a prediction, bring a label, or both; the prediction comes first.
- A label is judged against the result as it was issued, which waits under the row's *ticket* if the label is late.
- Steering is adaptive conformal inference (Gibbs and Candès). Its step shrinks with the labels' delay, because a
  loop that acts on old errors oscillates once the step exceeds about 1 / delay.
- Steering never climbs to a few outliers. Where the window has nothing more to offer, the threshold grows in proportion
  to the misses, without bound, so the long-run coverage holds.
"""

import math
from typing import NamedTuple

import numpy as np

from cpmonitor.conformal.jit import hot_kernel, inline, kernel, routine, signed
from cpmonitor.conformal.partition import CENTRE, LOCATION, SPREAD, Trend, standardise, unstandardise
from cpmonitor.conformal.ranks import Forest, has_room
from cpmonitor.conformal.window import (
    Entries,
    Rings,
    allowance,
    assured_level,
    family,
    order_statistic,
    p_value,
    ranks_of,
    slide_one,
)

LANE = np.dtype([("level", "f8"), ("delay", "f8"), ("labels", "i8"), ("warm_since", "i8")])
CACHED = np.dtype([("threshold", "f8"), ("labels", "i8")])

_STEP = 0.04  # without delay, as a share of alpha
_LOOP_GAIN = 0.25  # step times delay, for long delays
_LOWEST_LEVEL = 0.1  # as a share of alpha: below it, steering stretches a quantile and climbs the window no further
_STRETCH = 0.3  # of that quantile's distance from the middle score, for each alpha by which the level is lower
_SUSPECT_SHARE = 0.25  # of alpha: the top of a window, which may be outliers
_SUSPECT_SCORES = 10  # the least size of that top, where alpha allows so many misses
_FAR = 5.0  # an outlier lies this many times further above the trusted scores than they reach above their middle
_NEWEST = 48  # scores, of which most must lie in that top to count as a jump
_JUMP_REACH = 3.0  # times their median's height above the middle: that covers about 95% of normal errors


class Rule(NamedTuple):
    alpha: float
    needed: int  # scores, before a window stops warming
    assured_sizes: np.ndarray
    steers: bool
    lanes: np.ndarray  # of LANE
    clock: np.ndarray  # a count of the labels of all lanes
    cached: np.ndarray  # of CACHED, by cell: a threshold holds until its lane gets another label


class Rows(NamedTuple):
    predicts: np.ndarray
    learns: np.ndarray
    outputs: np.ndarray  # each class's score; or the predicted band's low end, high end and scale
    labels: np.ndarray
    leaves: np.ndarray
    frames: np.ndarray
    tickets: np.ndarray  # -1 where the label comes with the event, or never
    issued: np.ndarray  # by ticket
    issued_at: np.ndarray  # by ticket: the clock


class Results(NamedTuple):
    issued: np.ndarray  # by row: whether each class is in the set; or the interval's ends
    warming: np.ndarray
    missed: np.ndarray
    p_values: np.ndarray  # of the labels
    among: np.ndarray


@hot_kernel
def issue_flags(
    p_values: np.ndarray,
    among: np.ndarray,
    gates: np.ndarray,
    alpha: float,
    needed: int,
    assured_sizes: np.ndarray,
    warming: np.ndarray,
    judged: np.ndarray,
    flags: np.ndarray,
) -> None:
    """An event is judged, and so counts towards the flag rate, unless it is warming or its gate is negative."""
    for row in range(len(p_values)):
        warming[row] = among[row] < needed
        judged[row] = (among[row] >= needed) & (gates[row] >= 0)
        flags[row] = (among[row] >= needed) & (p_values[row] <= alpha)
    for row in range(len(p_values) if len(assured_sizes) else 0):
        flags[row] = flags[row] and p_values[row] <= assured_level(alpha, assured_sizes, among[row])


@kernel
def issue_sets(
    forest: Forest, rings: Rings, trend: Trend, rule: Rule, rows: Rows, entries: Entries, out: Results, start: int
) -> int:
    """Returns the first row not done, which is short of the end if the forest is out of room."""
    for row in range(start, len(rows.labels)):
        if not has_room(forest, 1):
            return row
        ticket = rows.tickets[row]
        if rows.predicts[row]:
            out.warming[row] = True
            for label in range(rows.outputs.shape[1]):
                lane = label if len(rule.lanes) > 1 else 0
                limit, closed = _threshold(forest, rings, rule, lane, rows.leaves[row], entries.positions[row])
                score = standardise(
                    trend, rows.outputs[row, label], rows.frames[row, LOCATION], rows.frames[row, SPREAD]
                )
                out.issued[row, label] = (score < limit) | (closed & (score == limit))
                out.warming[row] &= _is_short(rings, rule, lane)
            _remember(rule, rows, out, row)
        if rows.learns[row]:
            issued = out.issued[row] if rows.predicts[row] else rows.issued[ticket]
            out.missed[row] = not issued[int(rows.labels[row])]
            _learn(forest, rings, rule, rows, entries, out, row)
    return len(rows.labels)


@kernel
def issue_intervals(
    forest: Forest, rings: Rings, trend: Trend, rule: Rule, rows: Rows, entries: Entries, out: Results, start: int
) -> int:
    """As `issue_sets`."""
    for row in range(start, len(rows.labels)):
        if not has_room(forest, 1):
            return row
        ticket = rows.tickets[row]
        if rows.predicts[row]:
            limit, closed = _threshold(forest, rings, rule, 0, rows.leaves[row], entries.positions[row])
            low, high, scale = rows.outputs[row, 0], rows.outputs[row, 1], rows.outputs[row, 2]
            centre = rows.frames[row, CENTRE]
            reach = unstandardise(trend, limit, rows.frames[row, LOCATION], rows.frames[row, SPREAD])
            if trend.scale_knots:
                reach = max(reach, (low - high) / 2 / scale)
            if closed:
                out.issued[row, 0] = -_closed_end(-low, (reach - centre) * scale)
                out.issued[row, 1] = _closed_end(high, (reach + centre) * scale)
            else:
                out.issued[row, 0] = -_open_end(trend, rows.frames[row], -low, scale, -centre, reach, limit)
                out.issued[row, 1] = _open_end(trend, rows.frames[row], high, scale, centre, reach, limit)
            out.warming[row] = _is_short(rings, rule, 0)
            _remember(rule, rows, out, row)
        if rows.learns[row]:
            issued = out.issued[row] if rows.predicts[row] else rows.issued[ticket]
            out.missed[row] = not issued[0] <= rows.labels[row] <= issued[1]
            _learn(forest, rings, rule, rows, entries, out, row)
    return len(rows.labels)


@kernel
def level_and_threshold(forest: Forest, rings: Rings, rule: Rule, cell: int) -> tuple[float, float]:
    """What is in force in a cell now, with ties broken conservatively."""
    size = family(rings, cell)[2]
    level = assured_level(rule.lanes[rings.lane_of[cell]].level, rule.assured_sizes, size)
    if size < rule.needed:
        return level, np.inf
    allowed = allowance(size, level)
    # Fewer scores are suspect than alpha lets us miss, so the coverage never depends on them.
    suspects = max(allowance(size, _SUSPECT_SHARE * rule.alpha), min(_SUSPECT_SCORES, (size + 1) // 2))
    suspects = min(suspects, allowance(size, rule.alpha))
    if allowed >= suspects or len(rule.assured_sizes):
        return level, order_statistic(forest, rings, cell, size + 1 - allowed)

    trusted_rank = size + 1 - suspects
    trusted = order_statistic(forest, rings, cell, trusted_rank)
    middle = order_statistic(forest, rings, cell, (trusted_rank + 1) // 2)
    if math.isinf(trusted):
        return level, trusted
    _, below_fence, on_fence = ranks_of(forest, rings, cell, trusted + _FAR * (trusted - middle))
    tame = below_fence + on_fence
    lowest_level = max(_LOWEST_LEVEL * rule.alpha, 1 / (size + 1))
    rank = tame + 1 - max(allowance(tame, max(level, lowest_level)), 1)
    threshold = order_statistic(forest, rings, cell, max(rank, trusted_rank))
    if level < lowest_level:
        threshold += (threshold - middle) * _STRETCH * (lowest_level - level) / rule.alpha
    return level, max(threshold, _after_a_jump(rings, rings.lane_of[cell], trusted, middle))


@routine
def _after_a_jump(rings: Rings, lane: int, trusted: float, middle: float) -> float:
    """A threshold for the newest scores if most of them lie above the trusted one, and else -inf.

    They are then no outliers. Waiting until they fill the top of a long window would cost hundreds of misses.
    """
    if rings.lanes[lane].size < _NEWEST or not rings.rolling or not _most_newest_exceed(rings, lane, trusted):
        return -np.inf
    median = np.inf
    largest = -np.inf
    for age in range(_NEWEST):
        score = _newest(rings, lane, age)
        largest = max(largest, score)
        if score < median and not _most_newest_exceed(rings, lane, score):
            median = score
    return min(largest, middle + _JUMP_REACH * (median - middle))


@inline
def _most_newest_exceed(rings: Rings, lane: int, score: float) -> bool:
    above = 0
    for age in range(_NEWEST):
        above += _newest(rings, lane, age) > score
    return 2 * above > _NEWEST


@inline
def _newest(rings: Rings, lane: int, age: int) -> float:
    ring = rings.lanes[lane]
    return rings.held[ring.start + (ring.cursor - 1 - age) % ring.size].score


@inline
def _is_short(rings: Rings, rule: Rule, lane: int) -> bool:
    return rings.lanes[lane].size < rule.needed


@inline
def _threshold(forest: Forest, rings: Rings, rule: Rule, lane: int, leaf: int, position: int) -> tuple[float, bool]:
    """The limit on standardised scores, and whether a score equal to it is inside."""
    cell = lane * len(rings.ancestors) + leaf
    rings.borrowed[0] += rings.sizes[cell] < rings.enough and rings.sizes[cell] < rings.lanes[lane].size
    if rings.ties_key:
        return _smoothed_threshold(forest, rings, rule, cell, position)
    cached = rule.cached[cell]
    if cached.labels != rule.lanes[lane].labels:
        cached.threshold, cached.labels = level_and_threshold(forest, rings, rule, cell)[1], rule.lanes[lane].labels
    return cached.threshold, True


@routine
def _smoothed_threshold(forest: Forest, rings: Rings, rule: Rule, cell: int, position: int) -> tuple[float, bool]:
    """The scores inside are those whose smoothed p-value is above the level: step down from the conservative limit."""
    level, limit = level_and_threshold(forest, rings, rule, cell)
    while True:
        size, less, ties = ranks_of(forest, rings, cell, limit)
        if ties == 0 or size < rule.needed or p_value(rings, size, less, ties, position) > level:
            return limit, True
        if less == 0 or p_value(rings, size, less, 0, position) > level:
            return limit, False
        limit = order_statistic(forest, rings, cell, less)


@inline
def _closed_end(base: float, reach: float) -> float:
    """`base + reach`, moved past the rounding of both, so that a label whose score ties the limit is inside."""
    if math.isinf(reach) or (np.float32(base) == base and np.float32(reach) == reach):
        return base + reach
    return base + reach + 2.0**-50 * abs(reach)


@routine
def _open_end(
    trend: Trend, frame: np.ndarray, base: float, scale: float, centre: float, reach: float, limit: float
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
        below = standardise(trend, (middle - base) / scale - centre, frame[LOCATION], frame[SPREAD]) < limit
        inside, outside = (middle, outside) if below else (inside, middle)
    return inside


@inline
def _remember(rule: Rule, rows: Rows, out: Results, row: int) -> None:
    ticket = rows.tickets[row]
    if ticket >= 0:
        rows.issued_at[ticket] = rule.clock[0]
        for column in range(out.issued.shape[1]):
            rows.issued[ticket, column] = out.issued[row, column]


@inline
def _learn(forest: Forest, rings: Rings, rule: Rule, rows: Rows, entries: Entries, out: Results, row: int) -> None:
    index = signed(rings.lane_of[entries.cells[row]])
    lane = rule.lanes[index]
    issued_at = rule.clock[0] if rows.predicts[row] else rows.issued_at[rows.tickets[row]]
    rule.clock[0] += 1
    lane.labels += 1
    if _is_short(rings, rule, index):
        lane.warm_since = rule.clock[0]
    # The delay is a running mean, in this lane's labels, which a few stragglers cannot carry off.
    waited = (rule.clock[0] - 1 - issued_at) * lane.labels / rule.clock[0]
    lane.delay += (min(waited, 4 * lane.delay + 64) - lane.delay) / (16 + lane.delay)
    if rule.steers and issued_at >= lane.warm_since:
        gain = min(_STEP * rule.alpha, _LOOP_GAIN / (1 + lane.delay))
        lane.level = min(lane.level + gain * (rule.alpha - out.missed[row]), (1 + rule.alpha) / 2)
    slide_one(forest, rings, entries, row, out.p_values, out.among)
