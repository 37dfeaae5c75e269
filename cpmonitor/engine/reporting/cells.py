"""Every window, class and leaf of a snapshot, and whether its error rate is off.

A cell is off only beyond what chance gives the worst of so many cells, and only by more than `TOLERANCE`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from cpmonitor.engine.reporting import chance
from cpmonitor.engine.reporting.snapshot import Snapshot

FALSE_VERDICTS = 1e-5  # the chance that one look at a healthy monitor finds a cell off; a page looks all day
TOLERANCE = 1.1  # of alpha
POOLED_TOLERANCE = 2.0  # classes that share a window are promised nothing each, and always differ a little


@dataclass
class Cell:
    """Events whose error rate is judged together. A "pooled" class shares its window with the other classes."""

    kind: Literal["window", "class", "pooled", "leaf"]
    group: str
    name: str
    errors: float
    judged: float
    scores: float
    thresholds: tuple[float, ...] = ()
    number: int = 0  # of a leaf
    sigmas: float = 0.0
    off: bool = False

    @property
    def rate(self) -> float:
        return self.errors / self.judged if self.judged else math.nan

    @property
    def tolerance(self) -> float:
        return POOLED_TOLERANCE if self.kind == "pooled" else TOLERANCE

    def __str__(self) -> str:
        name = {"window": "the stream", "leaf": f"the leaf “{self.name}”"}.get(self.kind, f"class “{self.name}”")
        return f"{name} of group “{self.group}”" if self.group else name


def cells(snapshot: Snapshot) -> list[Cell]:
    """Every window, class and leaf, judged."""
    found, alpha = list(_cells(snapshot)), snapshot.settings.alpha
    if judged := [cell for cell in found if cell.judged]:
        rates, counts, scores = np.array([(cell.rate, cell.judged, cell.scores) for cell in judged]).T
        beyond_chance = -NormalDist().inv_cdf(FALSE_VERDICTS / max(len(judged), snapshot.all_groups.cells))
        for cell, sigmas in zip(judged, chance.sigmas(rates, counts, alpha, scores).tolist(), strict=True):
            cell.sigmas, cell.off = sigmas, sigmas > beyond_chance and cell.rate > cell.tolerance * alpha
    return found


def _cells(snapshot: Snapshot) -> Iterator[Cell]:
    settings = snapshot.settings
    for group in snapshot.groups:
        for window in group.windows:
            kind: Literal["class", "window"] = "class" if settings.class_windows > 1 else "window"
            yield Cell(kind, group.name, window.name, window.errors, window.judged, window.size, (window.threshold,))
        if settings.partition:
            for number, leaf in enumerate(group.leaves):
                yield Cell("leaf", group.name, leaf.rule, leaf.errors, leaf.judged, leaf.size, leaf.thresholds, number)
    if settings.classes and not settings.per_class:
        scores = snapshot.all_groups.effective_scores
        for name, (judged, covered) in snapshot.labels.by_class.items():
            yield Cell("pooled", "", name, judged - covered, judged, scores)
