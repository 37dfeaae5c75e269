"""The calibration window: the newest scores, ranked within cells.

Scores wait in first-in, first-out rings: one for each class that is calibrated apart, or else only one. A cell is a
ring's share of one leaf, numbered `ring * leaves + leaf`.

Rules:
- A score is ranked before it joins, and nothing here looks at a score to decide whether it joins.
- The rings are the state. The forest is an index over them, and can be built again at any time.
- A cell with fewer than `enough` scores is ranked among those of its nearest ancestor that has them.
- Memory grows with what is held. A kernel stops where it finds the window `cramped`, and Python calls `make_space`.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from cpmonitor.conformal.compiled.jit import inline, kernel, routine, signed, unsigned
from cpmonitor.conformal.compiled.simd import aligned, on_stack, rarely
from cpmonitor.conformal.compiled.structs import FloatRows, Indices, Ints, Struct
from cpmonitor.conformal.draws import uniform
from cpmonitor.conformal.levels import errors_allowed
from cpmonitor.conformal.window.counted_btree import (
    BUCKET,
    Forest,
    below,
    clear,
    count,
    count_both,
    equal,
    expect_count,
    expect_removal,
    expect_search,
    has_moved,
    insert,
    key_of,
    locate,
    locate_all,
    make_room,
    needs_room,
    remove,
    room,
    score_of,
    select,
    slot_of,
    splits,
)
from cpmonitor.conformal.window.ring import length_for, write_side_by_side

ONE_LEAF = np.array([[[0, 1]]])

allowance = inline(errors_allowed)

_BLOCK = 128  # scores located together
_AHEAD = 8  # how many scores before its turn a score's bucket is fetched
_COUNTS_AHEAD = 3
_BLOCK_AND_AHEAD = _BLOCK + _AHEAD
_FITS_IN_CACHE = 200_000  # scores
_SLOTS_FOR_A_SCORE = 4  # buckets are half full after a split, and drift leaves empty ones behind
_HELD = np.dtype([("score", "f8"), ("cell", "u4"), ("slot", "u4")])
_WORK = np.dtype([("less", "i4"), ("ties", "i4"), ("entry", "u4"), ("left", "u4"), ("joins", "?")], align=True)
_RING = np.dtype([("start", "i8"), ("length", "i8"), ("size", "i8"), ("cursor", "i8")])


class Entries(NamedTuple):
    """Scores to rank, in order, and the arrays that take their ranks."""

    cells: np.ndarray
    scores: np.ndarray
    joins: np.ndarray
    positions: np.ndarray  # counters for the draws that break ties
    raw: np.ndarray  # this and the next are kept side by side in `raw_rows`, if the window has those
    features: np.ndarray
    p_values: np.ndarray
    among: np.ndarray  # how many scores each was ranked among


class Content(NamedTuple):
    """What one ring holds, oldest first."""

    leaves: np.ndarray
    scores: np.ndarray
    raw_rows: np.ndarray


class _Block(NamedTuple):
    """Scratch space for the scores in hand."""

    keys: np.ndarray
    buckets: np.ndarray
    work: np.ndarray


class Window(Struct):
    """Exact rolling conformal p-values.

    >>> Window(capacity=100).slide([0.3, 0.5, 0.4])
    array([1.        , 0.5       , 0.66666667])
    """

    forest: Forest
    rings: Annotated[np.ndarray, _RING, 1]  # each one's place and length in `held`, its scores, and its next place
    held: Annotated[np.ndarray, _HELD, 1]  # a score, its cell, and its slot in the forest
    raw_rows: FloatRows  # beside `held`: what the owner needs to score and route the event again
    sizes: Ints  # by cell
    ring_of: Indices  # by cell
    ancestors: Annotated[np.ndarray, np.int64, 3]  # by leaf and step up: that node's first leaf, and one past its last
    capacity: int  # of each ring
    enough: int
    rolling: bool
    ties_key: int  # 0 for conservative p-values
    cramped: bool
    borrowed: int  # times that a starved cell used an ancestor's scores

    def __init__(
        self,
        capacity: int,
        rings: int = 1,
        ancestors: np.ndarray = ONE_LEAF,
        raw_row_width: int = 0,
        enough: int = 0,
        rolling: bool = True,
        ties_key: int = 0,
        contents: Sequence[Content] = (),
        compact: bool = False,
    ) -> None:
        """Each ring begins with the newest of its `contents`. A `compact` index is half the size, and a bit slower."""
        self._compact = compact
        self.capacity = capacity
        self.ancestors = ancestors
        self.leaves = len(ancestors)
        self.enough = enough
        self.rolling = rolling
        self.ties_key = ties_key
        self.sizes = np.zeros(rings * self.leaves, np.int64)
        self.ring_of = np.arange(rings, dtype=np.uint32).repeat(self.leaves)
        sizes = [min(len(content.scores), capacity) for content in contents] or [0] * rings
        self.rings, self.held, self.raw_rows = _laid_out(sizes, capacity, raw_row_width)
        for ring, (content, size) in enumerate(zip(contents, sizes, strict=False)):
            newest = slice(len(content.scores) - size, None)
            start = self.rings["start"][ring]
            self.held["score"][start : start + size] = content.scores[newest]
            self.held["cell"][start : start + size] = content.leaves[newest] + np.uint32(ring * self.leaves)
            self.raw_rows[start : start + size] = content.raw_rows[newest]
        self._spare_buckets = 0
        self._build_index()

    def slide(
        self,
        scores: Sequence[float] | np.ndarray,
        cells: np.ndarray | None = None,
        joins: np.ndarray | None = None,
        first_position: int = 0,
    ) -> np.ndarray:
        """Each score's p-value. By default all of them join the first cell."""
        size = len(scores)
        entries = Entries(
            cells=np.zeros(size, np.uint32) if cells is None else np.array(cells, np.uint32),
            scores=np.array(scores, np.float64),
            joins=np.ones(size, bool) if joins is None else np.array(joins, bool),
            positions=np.arange(first_position, first_position + size),
            raw=np.zeros((size, self.raw_rows.shape[1])),
            features=np.zeros((size, 0)),
            p_values=np.empty(size),
            among=np.empty(size, np.int32),
        )
        done = 0
        while done < size:
            done = _slide_all(self, entries, done)
            self.make_space()
        return entries.p_values

    def contents(self) -> list[Content]:
        """Copies, by ring."""
        found = []
        for ring, (start, _, size, cursor) in enumerate(self.rings.tolist()):
            cells, scores, raw_rows = (
                np.concatenate([column[start + cursor : start + size], column[start : start + cursor]])
                for column in (self.held["cell"], self.held["score"], self.raw_rows)
            )
            found.append(Content((cells - ring * self.leaves).astype(np.uint8), scores, raw_rows))
        return found

    def ring_sizes(self) -> np.ndarray:
        return self.rings["size"].copy()

    def threshold(self, cell: int, level: float) -> float:
        """The largest score whose conservative p-value is above `level`; inf if every score's is."""
        return _threshold(self, int(cell), float(level))

    def make_space(self) -> None:
        """Lengthen the rings that are nearly full, or else build the index again. After a failure, call it again."""
        if not self.cramped:
            return
        old = self.rings.tolist()
        if any(size == length < self.capacity for _, length, size, _ in old):
            rings, held, raw_rows = _laid_out(self.rings["size"].tolist(), self.capacity, self.raw_rows.shape[1])
            rings["cursor"] = self.rings["cursor"]
            for start, (old_start, _, size, _) in zip(rings["start"].tolist(), old, strict=True):
                held[start : start + size] = self.held[old_start : old_start + size]
                raw_rows[start : start + size] = self.raw_rows[old_start : old_start + size]
            self.rings = rings
            self.held = held
            self.raw_rows = raw_rows
        if self._spare_buckets < self._wanted_buckets() or len(self.forest.heads) - self.forest.buckets_used < 2:
            self._build_index()
        self.cramped = False

    def _wanted_buckets(self) -> int:
        slots_for_a_score = _SLOTS_FOR_A_SCORE // 2 if self._compact else _SLOTS_FOR_A_SCORE
        return slots_for_a_score * len(self.held) // BUCKET + 4

    def _build_index(self) -> None:
        """With a quarter of its buckets or more to spare."""
        wanted = self._wanted_buckets()
        while True:
            if self._spare_buckets < wanted:
                self.forest = Forest(len(self.sizes), wanted)
                self._spare_buckets = wanted
            if _index(self) and len(self.forest.heads) - self.forest.buckets_used > self._spare_buckets / 4:
                return
            wanted = 2 * self._spare_buckets


def _laid_out(sizes: list[int], capacity: int, raw_row_width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rings for so many scores, with room to double, and their empty `held` and `raw_rows`."""
    rings, start = [], 0
    for size in sizes:
        length = length_for(2 * size, capacity)
        rings.append((start, length, size, size % capacity))
        start += length
    return np.array(rings, _RING), aligned(start + _AHEAD, _HELD), np.zeros((start, raw_row_width))


@routine
def slide(window: Window, entries: Entries, start: int, stop: int) -> int:
    """Rank and admit entries until `stop`, or until the window is cramped. Returns the first entry not done."""
    forest = window.forest
    block = _Block(on_stack(_BLOCK, np.int64), on_stack(_BLOCK_AND_AHEAD, np.uint32), on_stack(_BLOCK, _WORK))
    while start < stop and not window.cramped:
        size = min(stop - start, _BLOCK, room(forest))
        if rarely(window.capacity > _FITS_IN_CACHE):
            _trace_moved(window, signed(window.ring_of[entries.cells[start]]), size)
        for i in range(size):
            entry = unsigned(start + i)
            block.keys[i] = key_of(entries.scores[entry])
            block.buckets[i] = forest.roots[entries.cells[entry]]
        locate_all(forest, block.keys, block.buckets, size)
        located_at, done = splits(forest), 0
        while done < size and not window.cramped:
            done = _advance(window, block, entries, start, done, size, located_at)
        start += done
        window.cramped |= room(forest) == 0
    return start


@routine
def _trace_moved(window: Window, ring_index: int, events: int) -> None:
    """Find the slots of the next scores to leave, a block at once. Splits move most of them while a window fills."""
    ring, forest = window.rings[ring_index], window.forest
    leaving = window.held[ring.start + ring.cursor : ring.start + min(ring.cursor + events, ring.size)]
    moved = False
    for i in range(min(len(leaving), 4)):
        moved |= has_moved(forest, leaving[i].slot, key_of(leaving[i].score))
    if moved:
        keys, buckets = on_stack(_BLOCK, np.int64), on_stack(_BLOCK_AND_AHEAD, np.uint32)
        _locate_held(forest, leaving, keys, buckets)
        for i, held in enumerate(leaving):
            expect_search(forest, buckets[i + _AHEAD])
            held.slot = slot_of(forest, buckets[i], keys[i])


@inline
def _locate_held(forest: Forest, block: np.ndarray, keys: np.ndarray, buckets: np.ndarray) -> None:
    for i, held in enumerate(block):
        keys[i], buckets[i] = key_of(held.score), forest.roots[held.cell]
    locate_all(forest, keys, buckets, len(block))


@inline
def _advance(
    window: Window, block: _Block, entries: Entries, start: int, first: int, size: int, located_at: int
) -> int:
    """Rank the located entries `start + first` and on, each before it joins. Returns how far in the block it got.

    Buckets and rings change first and the trees' counts afterwards, because short loops overlap better. So a run ends
    before an entry that needs the counts: to split a bucket, or to borrow.
    """
    forest, last = window.forest, first
    while last < size:
        entry = unsigned(start + last)
        work = block.work[unsigned(last)]
        key, bucket = block.keys[unsigned(last)], block.buckets[unsigned(last)]
        expect_search(forest, block.buckets[unsigned(last + _AHEAD)])
        cell, score = entries.cells[entry], entries.scores[entry]
        if rarely(splits(forest) != located_at):
            bucket = locate(forest, cell, key)
        ring = window.rings[window.ring_of[cell]]
        starved = window.sizes[cell] < window.enough
        if rarely(starved or needs_room(forest, bucket)):
            if last > first:
                break
            bucket = np.uint32(make_room(forest, cell, signed(bucket), key))
        entries.among[entry] = window.sizes[cell]
        work.left = 0
        work.less, work.entry = below(forest, bucket, key)
        if rarely(starved):
            entries.among[entry], less, work.ties = ranks_of(window, signed(cell), score)
            work.less = less - count(forest, work.entry, 0)
            window.borrowed += entries.among[entry] > window.sizes[cell]
        elif rarely(window.ties_key != 0):
            work.ties = equal(forest, bucket, key)
        full = ring.size == window.capacity
        work.joins = entries.joins[entry] & (window.rolling | (not full))
        last += 1
        if rarely(not work.joins):
            continue
        slot, at = insert(forest, bucket, key), unsigned(ring.start + ring.cursor)
        held = window.held[at]
        if rarely(not full):
            ring.size += 1
            if ring.size == ring.length < window.capacity:
                window.cramped = True
                size = last
        else:
            work.left = remove(forest, held.cell, held.slot, key_of(held.score))
            window.sizes[held.cell] -= 1
            expect_removal(forest, window.held[at + unsigned(_AHEAD)].slot)
        held.score = score
        held.cell = cell
        held.slot = slot
        window.sizes[cell] += 1
        ring.cursor = ring.cursor + 1 if ring.cursor + 1 < window.capacity else 0
        if rarely(window.raw_rows.shape[1] > 0):
            write_side_by_side(window.raw_rows, at, entries.raw, entries.features, entry)
    for i in range(unsigned(first), unsigned(last)):
        work = block.work[i]
        ahead = block.work[min(i + unsigned(_COUNTS_AHEAD), unsigned(last - 1))]
        expect_count(forest, ahead.entry)
        expect_count(forest, ahead.left)
        if rarely(work.left == 0):
            work.less += count(forest, work.entry, work.joins)
        else:
            work.less += count_both(forest, work.entry, work.left)
    for i in range(unsigned(first), unsigned(last)):
        work, entry = block.work[i], unsigned(start) + i
        entries.p_values[entry] = p_value(window, entries.among[entry], work.less, work.ties, entries.positions[entry])
    return last


@inline
def p_value(window: Window, size: int, less: int, ties: int, position: int) -> float:
    if rarely(window.ties_key != 0):
        return (size - less - ties + uniform(window.ties_key, position) * (1 + ties)) / (size + 1)
    return (1 + size - less) / (size + 1)


@inline
def assured_level(alpha: float, assured_sizes: np.ndarray, size: int) -> float:
    """The level in force for a window of this size; see `levels.assured_sizes`, which is empty without assurance."""
    if len(assured_sizes) == 0:
        return alpha
    low, high = 0, len(assured_sizes)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if assured_sizes[middle] <= size else (low, middle)
    return low / (size + 1)


@routine
def family(window: Window, cell: int) -> tuple[int, int, int]:
    """The run of cells whose scores an event in `cell` is ranked among, and the number of those scores."""
    first, last = cell, cell + 1
    size = window.sizes[cell]
    leaf = cell % len(window.ancestors)
    for step in range(window.ancestors.shape[1]):
        if size >= window.enough:
            break
        first, last = cell - leaf + window.ancestors[leaf, step, 0], cell - leaf + window.ancestors[leaf, step, 1]
        size = 0
        for member in range(first, last):
            size += window.sizes[member]
    return first, last, size


@routine
def ranks_of(window: Window, cell: int, score: float) -> tuple[int, int, int]:
    """Of the scores of a cell's family: how many there are, how many are less than `score`, how many equal it."""
    first, last, size = family(window, cell)
    less = ties = 0
    for member in range(first, last):
        bucket = locate(window.forest, member, key_of(score))
        in_bucket, entry = below(window.forest, bucket, key_of(score))
        less, ties = (
            less + in_bucket + count(window.forest, entry, 0),
            ties + equal(window.forest, bucket, key_of(score)),
        )
    return size, less, ties


@routine
def order_statistic(window: Window, cell: int, rank: int) -> float:
    """The `rank`-th smallest score of a cell's family, counted from 1; -inf and inf beyond the ends."""
    first, last, size = family(window, cell)
    if not 0 < rank <= size:
        return np.inf if rank > 0 else -np.inf
    if last - first == 1:
        return score_of(select(window.forest, first, rank - 1))
    low, high = key_of(-np.inf), key_of(np.inf)
    while low < high:
        middle = (low & high) + ((low ^ high) >> 1)
        _, less, ties = ranks_of(window, cell, score_of(middle))
        low, high = (low, middle) if less + ties >= rank else (middle + 1, high)
    return score_of(low) + 0.0


@kernel
def _slide_all(window: Window, entries: Entries, start: int) -> int:
    return slide(window, entries, start, len(entries.scores))


@kernel
def _threshold(window: Window, cell: int, level: float) -> float:
    size = family(window, cell)[2]
    return order_statistic(window, cell, size + 1 - allowance(size, level))


@kernel
def _index(window: Window) -> bool:
    """False if the forest is too small."""
    forest = window.forest
    keys, buckets = on_stack(_BLOCK, np.int64), on_stack(_BLOCK_AND_AHEAD, np.uint32)
    clear(forest)
    for cell in range(len(window.sizes)):
        window.sizes[cell] = 0
    for ring in window.rings:
        for start in range(ring.start, ring.start + ring.size, _BLOCK):
            block = window.held[start : min(start + _BLOCK, ring.start + ring.size)]
            _locate_held(forest, block, keys, buckets)
            located_at = splits(forest)
            for i, held in enumerate(block):
                expect_search(forest, buckets[i + _AHEAD])
                bucket = buckets[i] if splits(forest) == located_at else locate(forest, held.cell, keys[i])
                if needs_room(forest, bucket):
                    if not room(forest):
                        return False
                    bucket = np.uint32(make_room(forest, held.cell, signed(bucket), keys[i]))
                held.slot = insert(forest, bucket, keys[i])
                count(forest, forest.heads[bucket].link, 1)
                window.sizes[held.cell] += 1
    return True
