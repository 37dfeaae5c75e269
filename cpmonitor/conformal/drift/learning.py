"""What is ordinary, from a reference.

A reference with times is a stream, and is followed in their order. One without may have been sorted by anything, so its
order counts only if neighbours in it are alike although it is not sorted by the score.
"""

import numpy as np

from cpmonitor.conformal.drift.e_detector import Detector, Watched
from cpmonitor.conformal.drift.records import Margins
from cpmonitor.conformal.drift.watch import Watch

_SORTED = 0.9  # of the steps between unequal neighbours go one way
_BUDGET = 1e-9  # for each score


def learn_from(watch: Watch, shuffled: Watched, raw: np.ndarray, times: np.ndarray) -> None:
    """For a watch that has seen nothing. The positions of `shuffled` give the reference's own order."""
    is_timed = not np.isnan(times).any() and np.ptp(times) > 0
    order = np.lexsort([shuffled.positions, times]) if is_timed else np.argsort(shuffled.positions)
    learned = None
    if not _is_sorted(raw[order]):
        learned = _followed(watch, Watched._make(column[order] for column in shuffled), raw[order], times[order])
    if not learned or not (learned.records.is_restless if is_timed else learned.records.is_dependent):
        learned = _followed(watch, shuffled, raw, np.full(len(raw), np.nan))
    watch.restore(learned.state())
    watch.begin_after_reference()


def _is_sorted(values: np.ndarray) -> bool:
    rises, falls = np.count_nonzero(values[1:] > values[:-1]), np.count_nonzero(values[1:] < values[:-1])
    return bool(max(rises, falls) > _SORTED * (rises + falls))


def _followed(like: Watch, rows: Watched, raw: np.ndarray, times: np.ndarray) -> Watch:
    assert like.detector is not None
    detector = Detector(len(like.detector.totals), like.detector.key, share=1.0)
    # With no calm, a fault settles at once, so that all of the reference teaches.
    watch = Watch(detector, calm_scores=0, margins=Margins(*like.records.margins))
    rows, done = rows._replace(budget=np.full(len(raw), _BUDGET)), 0
    while done < len(raw):
        done, _ = watch.follow(rows, raw, times, done)
    return watch
