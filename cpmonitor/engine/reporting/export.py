"""A group as others see it: its figures for a snapshot, and the limits in force."""

from typing import Any, NamedTuple

import numpy as np

from cpmonitor.conformal.compiled.jit import kernel
from cpmonitor.conformal.partition.partition import (
    LOCATION,
    SPREAD,
    unstandardise,
)
from cpmonitor.conformal.predict.thresholds import level_and_threshold
from cpmonitor.engine.calibration.group import Group
from cpmonitor.engine.reporting import snapshot
from cpmonitor.engine.reporting.exchangeability import exchangeability_of
from cpmonitor.engine.reporting.leaf_rules import leaf_rules, region_terms
from cpmonitor.engine.tasks.kinds import FLAGS


class _Cell(NamedTuple):
    level: float
    limit: float  # on the standardised score
    threshold: float  # in the score's units, at the leaf's typical features
    size: int
    judged: int
    errors: int


_CELL = np.dtype(list(_Cell.__annotations__.items()))


def figures_of(group: Group) -> snapshot.GroupFigures:
    partition = group.partition
    alarm = group.alarm
    baseline = group.baseline
    settings, leaves = group.context.settings, partition.leaves
    cells = list(map(_Cell._make, _cells_of(group).tolist()))
    windows = []
    for ring, (judged, errors) in enumerate(group.recent_by_ring.tolist()):
        its_cells = cells[ring * leaves : (ring + 1) * leaves]
        largest = max(its_cells, key=lambda cell: cell.size)
        name = settings.class_names[ring] if len(cells) > leaves else ""
        size = sum(cell.size for cell in its_cells)
        windows.append(snapshot.ClassWindow(name, size, largest.level, largest.threshold, judged, errors))
    return snapshot.GroupFigures(
        name=group.name,
        warming=all(window.size < group.context.needed for window in windows),
        frozen=group.is_frozen,
        alarm=bool(alarm and alarm.is_on),
        degraded=bool(baseline and baseline.degraded),
        evidence=max(watch.detector.evidence for watch in alarm.watches if watch.detector) if alarm else 0.0,
        learning=bool(alarm and alarm.of_scores.is_learning),
        restless=bool(alarm and alarm.is_restless),
        exchangeability=exchangeability_of(alarm.of_scores, settings) if alarm else None,
        change_lasted=bool(baseline and baseline.faults and baseline.rate is None and not (alarm and alarm.is_on)),
        urgent=bool(baseline and alarm and baseline.is_urgent(settings.alpha, alarm.is_restless)),
        has_baseline=baseline is not None,
        baseline_rate=baseline.rate if baseline else None,
        windows=tuple(windows),
        leaves=tuple(
            _leaf(rule, cells[leaf::leaves])
            for leaf, rule in enumerate(leaf_rules(partition, group.context.categories))
        ),
        trend=partition.has_trend,
        instability=partition.instability,
        feature_shifts=alarm.places.feature_shifts(partition.sample) if alarm else {},
        fenced=tuple(region_terms(region, group.context.categories) for region in group.new_regions),
        correction=_correction(group),
        worth=group.worth,
    )


def _correction(group: Group) -> snapshot.Correction | None:
    tracker = group.rule.tracker
    if tracker is None or group.is_frozen:
        return None
    recent = tracker.correction
    names = group.context.settings.class_names or ("",)
    return snapshot.Correction(
        active=recent.is_issued,
        shifts=dict(zip(names, recent.shifts.tolist(), strict=True)),
        distance=recent.distance,
        size_ratio=recent.issued_size / recent.window_size if recent.window_size > 0 else 1.0,
    )


def _leaf(rule: str, cells: list[_Cell]) -> snapshot.Leaf:
    _, _, thresholds, sizes, judged, errors = zip(*cells, strict=True)
    return snapshot.Leaf(rule, sum(sizes), thresholds, sum(judged), sum(errors))


def _cells_of(group: Group) -> np.ndarray:
    cells = np.empty(len(group.window.sizes), _CELL)
    group.window.deepen()
    _describe_cells(group, group.partition.typical_scales, sign_of(group), cells)
    return cells


@kernel
def _describe_cells(group: Group, typical_scales: np.ndarray, sign: int, cells: np.ndarray) -> None:
    for index, cell in enumerate(cells):
        scales = typical_scales[index % len(typical_scales)]
        cell.level, cell.limit = level_and_threshold(group.window, group.rule, index)
        cell.threshold = sign * unstandardise(group.partition.trend, cell.limit, scales[LOCATION], scales[SPREAD])
        cell["size"] = group.window.sizes[index]
        cell.judged, cell.errors = group.recent_by_cell[index, 0], group.recent_by_cell[index, 1]


def outline(group: Group) -> dict[str, Any]:
    """The partition and its thresholds, for a block's summary."""
    found = figures_of(group)
    leaves = [{"rule": leaf.rule, "size": leaf.size, "thresholds": list(leaf.thresholds)} for leaf in found.leaves]
    return {
        "name": found.name,
        "alarm": found.alarm,
        "degraded": found.degraded,
        "trend": found.trend,
        "leaves": leaves,
    }


def limits_of(group: Group, level: float | None = None) -> np.ndarray:
    """By cell, the standardised score above which an event is flagged or missed, or passes a path of this `level`."""
    cells = range(len(group.window.sizes))
    if level is not None:
        return np.array([np.inf if group.is_warming else group.window.threshold(cell, level) for cell in cells])
    limits = _cells_of(group)["limit"]
    settings = group.context.settings
    if settings.assurance and settings.kind.emits == FLAGS:  # a low assurance allows more than alpha; a flag does not
        return np.maximum(limits, limits_of(group, settings.alpha))
    return limits


def sign_of(group: Group) -> int:
    return 1 if group.context.settings.stranger == "larger" else -1
