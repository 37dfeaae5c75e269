"""What a report needs of single decisions, gathered from a stream of any length in bounded memory.

Counts are exact. Feature values are sampled once there are many: errors apart from all events, so that a rare flag is
not lost among ordinary events.
"""

import numpy as np

from cpmonitor.engine.ingest.batch import SIGNAL, Batch
from cpmonitor.engine.settings.settings import Settings
from cpmonitor.engine.tasks.kinds import FLAGS, SETS

SAMPLE_ROWS = 200_000
MAX_CLASSES = 1024
LEVELS = 10 ** (np.arange(-80, 1) / 10)  # from 1e-8 to 1, ten to a decade

_ROUNDING = 1e-7  # a p-value waits for its label in single precision


class ThinnedRows:
    """Each row added is kept with the same probability, `share`, which halves whenever there are too many."""

    def __init__(self, width: int) -> None:
        self.rows = np.empty((0, width))
        self.share = 1.0
        self._draws = np.random.default_rng(0)

    def add(self, rows: np.ndarray) -> None:
        self.rows = np.concatenate([self.rows, rows[self._draws.random(len(rows)) < self.share]])
        while len(self.rows) > SAMPLE_ROWS:
            self.rows = self.rows[self._draws.random(len(self.rows)) < 0.5]
            self.share /= 2


class Outcomes:
    """Of one monitor's decisions with status ok."""

    def __init__(self, settings: Settings, features: int) -> None:
        self.judged = ThinnedRows(features)  # for anomalies: all but labelled signal
        self.errors = ThinnedRows(features)
        self.signal = np.zeros(len(LEVELS), np.int64)  # by the least level at which each would be flagged
        classes = min(len(settings.classes), MAX_CLASSES)
        self.together = np.zeros((classes, classes))  # sets that hold both classes

    def add(self, batch: Batch, features: np.ndarray) -> None:
        """`features` has a row for each of the batch's. A late label's row looks like its event's by now."""
        size = batch.size
        is_warm = ~batch.warming[:size]
        is_ok = batch.predicts[:size] & is_warm
        if batch.emits == FLAGS:
            is_signal = batch.labels[:size] == SIGNAL
            judged = is_ok & ~is_signal
            p_values = batch.p_values[:size][is_signal & is_warm]
            self.signal += np.bincount(np.searchsorted(LEVELS * (1 + _ROUNDING), p_values), minlength=len(LEVELS))
        else:
            judged = batch.learns[:size] & is_warm
        self.judged.add(features[judged])
        self.errors.add(features[judged & batch.missed[:size]])
        if batch.emits == SETS:
            members = batch.members[:size, :MAX_CLASSES][is_ok].astype(np.float32)
            self.together += members.T @ members
