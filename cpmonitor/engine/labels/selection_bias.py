"""Whether the labelled predictions are a fair sample of all predictions.

Each prediction's summaries are ranked among those just before it, and the ranks wait with it for its label. Comparing
ranks rather than values keeps drift, and the labels' delay, from looking like selection.
"""

from typing import Any

import numpy as np

from cpmonitor.conformal.compiled.jit import inline, routine, unsigned
from cpmonitor.conformal.compiled.structs import FloatRows, Ints, Struct
from cpmonitor.conformal.draws import Purpose, stream, uniform
from cpmonitor.conformal.window.ring import Ring, in_order, next_row
from cpmonitor.engine.ingest.batch import Batch

NEIGHBOURS = 500
_REMEMBERED = 8192


class SelectionBias(Struct):
    neighbours: FloatRows  # by summary: a ring of its newest values
    predictions: int
    keys: Ints  # by summary, for the draws that break ties
    of_all: Ring  # of ranks: two, whether or not there are two summaries
    of_labelled: Ring

    def __init__(self, names: tuple[str, ...], seed: int) -> None:
        self._names = names
        self.neighbours = np.zeros((len(names), NEIGHBOURS))
        self.keys = np.array([stream(seed, Purpose.SELECTION_BIAS, index) | 1 for index in range(len(names))], np.int64)
        self.of_all = Ring(_REMEMBERED, 2, reserved=_REMEMBERED)
        self.of_labelled = Ring(_REMEMBERED, 2, reserved=_REMEMBERED)

    def samples(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        pairs = zip(self.of_all.content().T, self.of_labelled.content().T, strict=True)
        return dict(zip(self._names, pairs, strict=False))

    def state(self) -> dict[str, Any]:
        return {
            "neighbours": in_order(self.neighbours.T, self.predictions),
            "all": self.of_all.content(),
            "labelled": self.of_labelled.content(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.predictions = len(state["neighbours"])
        self.neighbours[:, : self.predictions] = state["neighbours"].T
        self.of_all.extend(state["all"])
        self.of_labelled.extend(state["labelled"])


@routine
def rank_predictions(bias: SelectionBias, batch: Batch, start: int, stop: int) -> None:
    for row in range(start, stop):
        if not batch.predicts[row]:
            continue
        among = min(bias.predictions, NEIGHBOURS)
        for index in range(len(bias.keys)):
            value, neighbours = batch.summaries[index, row], bias.neighbours[index]
            above = ties = 0
            for place in range(unsigned(among)):
                above += neighbours[place] > value
                ties += neighbours[place] == value
            batch.ranks[row, index] = (above + uniform(bias.keys[index], batch.positions[row]) * (1 + ties)) / (
                among + 1
            )
            neighbours[bias.predictions % NEIGHBOURS] = value
        bias.predictions += 1
        _note(bias.of_all, batch, row)


@inline
def note_labelled(bias: SelectionBias, batch: Batch, start: int, stop: int) -> None:
    for row in range(start, stop):
        if batch.learns[row]:
            _note(bias.of_labelled, batch, row)


@inline
def _note(ring: Ring, batch: Batch, row: int) -> None:
    at = next_row(ring)
    ring.rows[at, 0], ring.rows[at, 1] = batch.ranks[row, 0], batch.ranks[row, 1]
