"""Where groups take turns, most time goes in waiting for memory. So the next ones are fetched ahead.

Each address is known only once the one before it has arrived, so a group is fetched one level deeper at each turn.
Nothing here changes a result.
"""

import numpy as np

from cpmonitor.conformal.compiled.jit import inline, signed
from cpmonitor.conformal.compiled.simd import prefetch
from cpmonitor.conformal.compiled.structs import expect, expect_fields
from cpmonitor.conformal.drift.e_detector import BINS
from cpmonitor.conformal.window.counted_btree import FAN, expect_search, key_of, locate
from cpmonitor.engine.calibration.group import Group
from cpmonitor.engine.calibration.groups import Groups
from cpmonitor.engine.keyed_queue import NONE

FURTHEST_AHEAD = 6  # rows


@inline
def expect_groups(groups: Groups, slots: np.ndarray, scores: np.ndarray) -> None:
    """`slots` and `scores` begin at the next row."""
    if slots[5] != NONE:
        expect(groups.by_slot[slots[5]])
    if slots[4] != NONE:
        expect_fields(groups.by_slot[slots[4]])
    if slots[3] != NONE:
        _expect_parts(groups.by_slot[slots[3]])
    if slots[2] != NONE:
        _expect_ends(groups.by_slot[slots[2]])
    if slots[1] != NONE:
        _expect_searches(groups.by_slot[slots[1]])
    if slots[0] != NONE:
        forest = groups.by_slot[slots[0]].window.forest
        expect_search(forest, locate(forest, 0, key_of(scores[0])))


@inline
def _expect_parts(group: Group) -> None:
    expect_fields(group.window)
    if group.alarm:
        expect(group.alarm.places)
        prefetch(group.alarm.watches, 0, 1)


@inline
def _expect_ends(group: Group) -> None:
    window = group.window
    prefetch(window.forest.roots, 0, 1)
    prefetch(window.held, window.rings[0].start + window.rings[0].cursor, 1)
    if group.alarm:
        watch = group.alarm.watches[0]
        expect(watch)
        expect(watch.detector)
        expect(watch.blocks)


@inline
def _expect_searches(group: Group) -> None:
    forest = group.window.forest
    root = signed(forest.roots[0]) * FAN
    prefetch(forest.edges, root, FAN)
    prefetch(forest.children, root, FAN)
    prefetch(forest.before, root, FAN)
    if group.alarm:
        watch = group.alarm.watches[0]
        prefetch(watch.blocks.scores, watch.blocks.filled, 1)
        detector = watch.detector
        if detector:
            prefetch(detector.edges, BINS, 16)
            prefetch(detector.capital, 0, 1)
            prefetch(detector.in_rows, 0, 17)
            prefetch(detector.recent, detector.bets_made & (detector.kept - 1), 1)
            prefetch(detector.recent_positions, detector.bets_made & (detector.kept - 1), 1)
