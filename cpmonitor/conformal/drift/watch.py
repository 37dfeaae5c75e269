"""Has something unusual happened to one stream of numbers? See `means`, `records` and `e_detector` for the terms.

Rules:
- On a steady stream, each ring of the e-detector opens a *fault*. On a restless one rings are ordinary, and a fault
  opens when a contrast passes its limit, or when the score sticks.
- A fault is `OPEN` until it mends, or has lasted so long that it is the new level. It is then `SETTLED`.
- During a fault the `live` means begin again, so that a worse fault stands out and opens in its turn. When it mends
  they go back to what they were `before`, so that neither its echo nor its end is another fault.
- The `plain` means never begin again. They set the records.
- The kernel stops after a row that brings `news`, and waits until Python has heard it.
"""

import math
from typing import Any

import numpy as np

from cpmonitor.conformal.compiled.jit import inline, kernel, routine, unsigned
from cpmonitor.conformal.compiled.simd import lowest_bit
from cpmonitor.conformal.compiled.structs import Floats, Struct
from cpmonitor.conformal.drift.blocks import ROUND, Blocks, alike_neighbours, close, first_frame, frame
from cpmonitor.conformal.drift.e_detector import Detector, Watched, bet_on
from cpmonitor.conformal.drift.means import (
    ASPECTS,
    BLOCK,
    COARSE,
    CONTRASTS,
    JITTER,
    LEVEL,
    SCALES,
    SPIKES,
    SQUARE,
    STRIDE,
    Means,
    add,
    contrast,
    copy_past,
    past,
    ready_scales,
    recent,
    resume_fine_scales,
    standard_error,
)
from cpmonitor.conformal.drift.outline import Outline, has_space, trace
from cpmonitor.conformal.drift.records import (
    LEARNING_BLOCKS,
    PAIRS,
    PAIRS_VARIANCE,
    RINGS,
    RINGS_BY_CHANCE,
    RUN,
    Margins,
    Records,
    close_epoch,
    finest_known,
    is_epoch_over,
    judge_restlessness,
    note_peak,
)

QUIET, OPEN, SETTLED = range(3)
# RANG and BROKE_RECORD open a fault. When it GREW older, more is known of it. The stream TURNED restless, or steady.
NO_NEWS, RANG, BROKE_RECORD, GREW, LASTED, MENDED, TURNED = range(7)
STUCK = ASPECTS  # as a fault's aspect

TRUSTED_AFTER = 1024  # scores; by then clear dependence has shown itself

_FRAME = 2  # the scale that says what is usual for a block
_STEADY_LIMIT = 5.0  # standard errors
_BLOCKS_TO_TELL = 2  # whether a ring during a fault was of its mending
_FALL = 1.5  # it must be this much clearer than a rise, since smaller errors are seldom urgent
_WORSE = 2.0  # times the open fault
_WORSE_IF_RESTLESS = 2.5  # where a fault rises and falls with the stream's own cycle
_FRESH = 3  # times as long as it was open, a settled fault is judged so too
_MENDED = 1 / 3  # of the fault
_FIRST_NEWS = 16  # blocks into a fault
_NEVER = 2**62
_DAY_S = 86400.0  # a change that outlasts a whole daily cycle is the new level
_LONGEST_SHARE = 16  # and on a restless stream, so is one that outlasts a sixteenth of all before it
_PARTS = ("blocks", "records", "plain", "live", "before")
_NUMBERS = (
    *("block_size", "is_trusted", "by_strides", "excused_until", "ring_due", "rang_at", "phase", "aspect", "scale"),
    *("opened", "opened_time", "fresh_until", "next_news"),
)


class Watch(Struct):
    ahead: int  # rows that it has followed and that are not yet decided
    news: int
    detector: Detector | None  # without one, the stream counts as restless
    blocks: Blocks
    block_size: int  # scores
    records: Records
    plain: Means
    live: Means
    before: Means
    outline: Outline | None  # its owner provides one, if it wants to know why the stream is restless
    calm: int  # blocks after which a fault is the new level
    is_trusted: bool  # a ring counts from the first score on
    by_strides: bool  # as a quiet and steady stream goes, which costs far less
    excused_until: int  # a block, before which a ring is the echo of a fault
    ring_due: int  # the block at which a ring is to be judged; 0 for none
    rang_at: int  # a block; 0 for never
    phase: int
    aspect: int  # this and the rest are of the fault
    scale: int
    opened: int  # a block
    opened_time: float
    first: Floats  # by aspect: the recent means that opened it
    since: Floats  # by aspect: sums over the blocks since
    fresh_until: int  # a block
    next_news: int  # an age, in blocks

    def __init__(self, detector: Detector | None, calm_scores: int, margins: Margins, scales: int = SCALES) -> None:
        self.detector = detector
        self.calm = calm_scores // BLOCK
        self.blocks = Blocks()
        self.by_strides = True
        self.block_size = ROUND
        self.records = Records(margins, scales)
        self.plain = Means(scales)
        self.live = Means(scales)
        self.before = Means(scales)
        self.outline = None
        self.first = np.zeros(ASPECTS)
        self.since = np.zeros(ASPECTS)

    @property
    def age(self) -> int:
        """Of the fault, in blocks."""
        return self.plain.blocks - self.opened

    @property
    def is_learning(self) -> bool:
        if self.records.is_restless:
            return not self.records.knows_cycles
        return not self.is_trusted and self.plain.blocks * BLOCK < TRUSTED_AFTER

    def make_space(self) -> None:
        if self.detector:
            self.detector.make_space()
        if self.outline:
            self.outline.make_space()

    def follow(self, rows: Watched, raw: np.ndarray, times: np.ndarray, start: int) -> tuple[int, int]:
        """Go on to the end of the rows, or until there is news. Returns the first row not done, and the news."""
        self.news = NO_NEWS
        while start < len(raw) and self.news == NO_NEWS:
            self.make_space()
            start = _follow(self, rows, raw, times, start)
        return start, self.news

    def settle(self) -> None:
        """Take the stream as it is now for the new level."""
        if self.phase == OPEN:
            self.phase = SETTLED

    def open_unmeasured(self) -> None:
        """Take over a fault of which nothing is known, so that it can only last."""
        self.phase = OPEN
        self.next_news = _NEVER

    def begin_after_reference(self) -> None:
        self.is_trusted = True
        self.phase = QUIET
        self.excused_until = self.ring_due = self.rang_at = 0
        if self.records.is_restless:  # the stream begins at some other point of its cycles
            self.live.blocks = 0

    def state(self) -> dict[str, Any]:
        """But for the detector's."""
        return {
            **{name: getattr(self, name).state() for name in _PARTS},
            **{name: getattr(self, name) for name in _NUMBERS},
            "outline": self.outline and self.outline.state(),
            "first": self.first.copy(),
            "since": self.since.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name in _PARTS:
            getattr(self, name).restore(state[name])
        for name in _NUMBERS:
            setattr(self, name, state[name])
        self.scale = min(self.scale, len(self.records.limits) - 1)
        if state["outline"]:
            self.outline = Outline()
            self.outline.restore(state["outline"])
        self.first[:] = state["first"]
        self.since[:] = state["since"]


@kernel
def _follow(watch: Watch, rows: Watched, raw: np.ndarray, times: np.ndarray, start: int) -> int:
    return follow(watch, rows, raw, times, start, len(raw))


@inline
def follow(watch: Watch, rows: Watched, raw: np.ndarray, times: np.ndarray, start: int, stop: int) -> int:
    """Returns the first row not done: it stops after news, and where `make_space` is needed.

    The e-detector ranks `rows.scores` within their cells. The means are of `raw`, which no partition changes.
    """
    blocks, detector = watch.blocks, watch.detector
    while start < stop and watch.news == NO_NEWS:
        if watch.outline and blocks.filled == 0 and not has_space(watch.outline):
            break
        wanted = blocks.closed + watch.block_size - blocks.filled
        done, rang = min(start + wanted, stop), False
        if detector:
            done, rang = bet_on(detector, rows, start, done)
        if done == start:
            break
        filled = unsigned(blocks.filled)
        for row in range(unsigned(start), unsigned(done)):
            blocks.scores[filled] = raw[row]
            filled += unsigned(rows.watched[row])
        blocks.filled = filled
        if rang or blocks.filled == blocks.closed + watch.block_size:
            _take_stock(watch, rang, times[done - 1])
        start = done
    return start


@routine
def _take_stock(watch: Watch, rang: bool, time: float) -> None:
    blocks, was_restless = watch.blocks, watch.records.is_restless
    if math.isnan(blocks.centre):
        if blocks.filled < ROUND:
            return
        first_frame(blocks)
    if rang and watch.by_strides:
        _go_by_blocks(watch)
    while blocks.filled >= blocks.closed + watch.block_size:
        _close_block(watch, time)
    if rang:
        _heed_ring(watch, time)
    if blocks.closed == ROUND:
        _close_round(watch, time)
    if watch.records.is_restless != was_restless and watch.news == NO_NEWS:
        watch.news = TURNED


@routine
def _close_block(watch: Watch, time: float) -> None:
    blocks, records, plain, live = watch.blocks, watch.records, watch.plain, watch.live
    count, finest = (STRIDE, COARSE) if watch.by_strides else (1, 0)
    close(blocks, watch.block_size)
    for scale in range(finest, add(plain, blocks.aspects, count)):
        for aspect in range(CONTRASTS):
            note_peak(records, scale, aspect, contrast(plain, scale, aspect))
    records.notes[RUN, 0] = max(records.notes[RUN, 0], blocks.run)
    moved = add(live, blocks.aspects, count)
    if watch.outline:
        trace(watch.outline, blocks.aspects[LEVEL], count, time)
    if watch.phase != QUIET:
        _follow_fault(watch, count, time)
    if (records.is_restless or watch.phase == OPEN) and watch.news == NO_NEWS and not watch.by_strides:
        _test_records(watch, moved, time)
    if 0 < watch.ring_due <= plain.blocks and watch.news == NO_NEWS:
        _judge_ring(watch, time)
    usual = max(finest, _FRAME)
    steps = past(plain, COARSE if plain.blocks >= STRIDE else usual, JITTER)
    if live.blocks:
        frame(blocks, past(live, usual, LEVEL), past(live, usual, SQUARE), steps)


@inline
def _close_round(watch: Watch, time: float) -> None:
    records, blocks = watch.records, watch.plain.blocks
    if watch.phase != OPEN:
        pairs, variance = alike_neighbours(watch.blocks)
        records.notes[PAIRS, 0] += pairs
        records.notes[PAIRS_VARIANCE, 0] += variance
    watch.blocks.filled = watch.blocks.closed = 0
    if is_epoch_over(records, blocks, time):
        close_epoch(records, blocks, time, watch.by_strides)
        _judge_restlessness(watch)
    if watch.phase != OPEN and not records.is_restless and not watch.ring_due:
        watch.by_strides = True
        watch.block_size = ROUND
    elif watch.by_strides:
        _go_by_blocks(watch)


@routine
def _judge_restlessness(watch: Watch) -> None:
    if watch.detector:
        watch.records.notes[RINGS_BY_CHANCE, 0] += watch.detector.received
        watch.detector.received = 0.0
        judge_restlessness(watch.records)
    else:
        watch.records.is_restless = True


@inline
def _go_by_blocks(watch: Watch) -> None:
    watch.by_strides = False
    watch.block_size = BLOCK
    resume_fine_scales(watch.plain)
    resume_fine_scales(watch.live)


@routine
def _heed_ring(watch: Watch, time: float) -> None:
    """The rings of a fault and of its mending do not make a stream restless."""
    now = watch.plain.blocks
    watch.rang_at = now
    if now < watch.excused_until or watch.news != NO_NEWS:
        return
    if watch.phase == QUIET or watch.records.is_restless:
        _judge_ring(watch, time)
    else:
        watch.ring_due = now + _BLOCKS_TO_TELL


@routine
def _judge_ring(watch: Watch, time: float) -> None:
    records = watch.records
    watch.ring_due = 0
    scale, aspect, _ = _strongest(watch, 0, ready_scales(watch.live))
    if watch.phase != QUIET and not records.is_restless and not _is_another(watch, scale, aspect):
        return
    if watch.phase != OPEN:
        records.notes[RINGS, 0] += 1
        _judge_restlessness(watch)
    if not records.is_restless and (watch.is_trusted or watch.plain.blocks * BLOCK >= TRUSTED_AFTER):
        _open(watch, RANG, scale, aspect, time)


@routine
def _test_records(watch: Watch, scales: int, time: float) -> None:
    run = watch.blocks.run
    if watch.phase != QUIET and watch.aspect == STUCK:
        return
    if run >= watch.records.run_limit:
        if watch.phase == OPEN and watch.plain.blocks - watch.opened <= run + 1:
            watch.aspect = STUCK  # the same fault, better described
            watch.news = GREW
        else:
            _open(watch, BROKE_RECORD, 0, STUCK, time)
    elif watch.records.is_restless and watch.live.blocks >= STRIDE:
        scale, aspect, severity = _strongest(watch, finest_known(watch.records), scales)
        if severity > 1 and (watch.phase == QUIET or _is_another(watch, scale, aspect)):
            _open(watch, BROKE_RECORD, scale, aspect, time)


@routine
def _strongest(watch: Watch, finest: int, scales: int) -> tuple[int, int, float]:
    """The scale and aspect whose contrast is the largest share of its limit, and that share."""
    found = 0, LEVEL, 0.0
    for scale in range(finest, scales):
        for aspect in range(CONTRASTS):
            rise = contrast(watch.live, scale, aspect)
            severity = (rise if rise > 0 or aspect == SPIKES else -rise / _FALL) / _limit(watch, scale, aspect)
            if severity > found[2]:
                found = scale, aspect, severity
    return found


@routine
def _is_another(watch: Watch, scale: int, aspect: int) -> bool:
    """Whether a change during a fault is a new one, and neither the way back nor more of the same."""
    own_aspect = LEVEL if watch.aspect == STUCK else watch.aspect
    if _moves_back(watch, scale, aspect) or _moves_back(watch, scale, own_aspect):
        return False
    if watch.phase == SETTLED and watch.plain.blocks >= watch.fresh_until:
        return True
    usual = _usual(watch, scale, aspect)
    until_now = max(abs(past(watch.live, scale, aspect) - usual), _least_visible(watch, scale, aspect))
    worse = _WORSE_IF_RESTLESS if watch.records.is_restless else _WORSE
    return abs(recent(watch.live, scale, aspect) - usual) >= worse * until_now


@inline
def _moves_back(watch: Watch, scale: int, aspect: int) -> bool:
    usual = _usual(watch, scale, aspect)
    nearer = abs(past(watch.live, scale, aspect) - usual) - abs(recent(watch.live, scale, aspect) - usual)
    return nearer > _limit(watch, scale, aspect) * standard_error(watch.live, scale, aspect) / 2


@routine
def _open(watch: Watch, news: int, scale: int, aspect: int, time: float) -> None:
    if watch.phase != OPEN:
        copy_past(watch.live, watch.before)
    for each in range(ASPECTS):
        watch.first[each] = recent(watch.live, scale, each)
        watch.since[each] = 0
    watch.live.blocks = 0
    watch.phase = OPEN
    watch.news = news
    watch.aspect = aspect
    watch.scale = scale
    watch.opened = watch.plain.blocks
    watch.opened_time = time
    watch.next_news = _FIRST_NEWS


@routine
def _follow_fault(watch: Watch, blocks: int, time: float) -> None:
    age = watch.plain.blocks - watch.opened
    for aspect in range(ASPECTS):
        watch.since[aspect] += blocks * watch.blocks.aspects[aspect]
    longest = min(watch.calm, watch.opened // _LONGEST_SHARE) if watch.records.is_restless else watch.calm
    has_lasted = age >= longest or (time - watch.opened_time >= _DAY_S and age >= 2)
    age_has_doubled = age & (age - 1) == 0
    if watch.phase == OPEN and watch.aspect != STUCK and age_has_doubled:
        _look_again(watch, age)
    if _has_mended(watch, age):
        _mend(watch)
    elif watch.phase == OPEN and has_lasted and watch.aspect != STUCK:
        watch.phase = SETTLED
        watch.fresh_until = watch.plain.blocks + _FRESH * age
        watch.news = LASTED
    elif watch.phase == OPEN and age >= watch.next_news:
        watch.next_news = 4 * age
        watch.news = GREW


@inline
def _look_again(watch: Watch, age: int) -> None:
    """A ring says nothing of which aspect moved, and may come before any mean has."""
    scale, most = min(lowest_bit(age), _top(watch)), 1.0
    for aspect in range(CONTRASTS):
        usual = _usual(watch, watch.scale, aspect)
        size = abs(watch.since[aspect] / age - usual)
        if size > most * _least_visible(watch, scale, aspect):
            most = size / _least_visible(watch, scale, aspect)
            watch.aspect = aspect
    usual = _usual(watch, watch.scale, watch.aspect)
    has_grown = abs(watch.since[watch.aspect] / age - usual) > abs(watch.first[watch.aspect] - usual)
    if most > 1 and has_grown and age <= _FIRST_NEWS:
        watch.scale = min(scale, watch.scale)
        for aspect in range(ASPECTS):
            watch.first[aspect] = watch.since[aspect] / age


@inline
def _has_mended(watch: Watch, age: int) -> bool:
    """Whether most of the fault is gone, at a scale at which it would show. An old fault needs longer proof."""
    aspect, scale = watch.aspect, watch.scale
    if aspect == STUCK:
        return watch.blocks.run == 0
    usual, span = _usual(watch, scale, aspect), 1 << scale
    size = (watch.first[aspect] * span + watch.since[aspect]) / (span + age) - usual
    at_first = watch.first[aspect] - usual
    size = at_first if age <= 2 * span and abs(at_first) > abs(size) else size
    scale = COARSE if watch.by_strides else 0
    while scale < _top(watch) and abs(size) < _least_visible(watch, scale, aspect):
        scale += 1
    for _ in range(3):
        scale += scale < _top(watch) and age >= 8 << scale
    return watch.live.blocks >= 1 << scale and (recent(watch.live, scale, aspect) - usual) / size < _MENDED


@inline
def _top(watch: Watch) -> int:
    """The longest scale."""
    return len(watch.records.limits) - 1


@inline
def _usual(watch: Watch, scale: int, aspect: int) -> float:
    return past(watch.before, scale, aspect)


@inline
def _limit(watch: Watch, scale: int, aspect: int) -> float:
    """On a steady stream only faults have set records."""
    return watch.records.limits[scale, aspect] if watch.records.is_restless else _STEADY_LIMIT


@inline
def _least_visible(watch: Watch, scale: int, aspect: int) -> float:
    return _limit(watch, scale, aspect) * standard_error(watch.before, scale, aspect)


@routine
def _mend(watch: Watch) -> None:
    copy_past(watch.before, watch.live)
    watch.phase = QUIET
    watch.news = MENDED
    watch.ring_due = 0
    watch.excused_until = watch.plain.blocks + LEARNING_BLOCKS + (4 << watch.scale)
