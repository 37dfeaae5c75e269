"""A group as others see it: its figures for a snapshot, and its thresholds as a table."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from cpmonitor.conformal.compiled.jit import kernel
from cpmonitor.conformal.partition.partition import (
    CENTRE,
    CODES,
    KNOTS,
    LOCATION,
    SPREAD,
    Partition,
    from_codes,
    unstandardise,
)
from cpmonitor.conformal.predict import level_and_threshold
from cpmonitor.engine.calibration.group import Group
from cpmonitor.engine.ingest.features import Categories
from cpmonitor.engine.reporting import snapshot
from cpmonitor.engine.reporting.exchangeability import exchangeability_of
from cpmonitor.engine.reporting.leaf_rules import leaf_rules
from cpmonitor.engine.tasks.kinds import INTERVALS
from cpmonitor.errors import InputError

_GRID = 64  # bins along a feature on which a trend depends
_MOST_BOXES = 1 << 16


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
    _describe_cells(group, group.partition.typical_scales, _sign(group), cells)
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


def threshold_rows(group: Group, levels: dict[str, float]) -> list[dict[str, Any]]:
    """A row for each box of features, class and level: the monitor's own (path ""), and then each path's in `levels`.

    A box is a leaf or, where a trend varies inside leaves, a cell of a grid, with the threshold at its centre.
    """
    partition, window = group.partition, group.window
    settings, rings = group.context.settings, len(window.rings)
    boxes = list(itertools.product(*_axes(partition, group.context.categories)))
    points = np.array([[point for point, _ in box] for box in boxes]).reshape(len(boxes), -1)
    leaves, scales = partition.route(points), partition.local_scales(points)
    in_force = _cells_of(group)["limit"]
    rows = []
    for ring, (path, level) in itertools.product(range(rings), {"": None, **levels}.items()):
        cells = range(ring * window.leaves, (ring + 1) * window.leaves)
        limits = np.array([in_force[cell] if level is None else window.threshold(cell, level) for cell in cells])
        thresholds = _sign(group) * partition.in_score_units(limits[leaves], scales)
        head = {"group": group.name, "class": settings.class_names[ring] if rings > 1 else "", "path": path}
        for box, leaf, threshold, scale in zip(boxes, leaves.tolist(), thresholds.tolist(), scales, strict=True):
            row = {**head, "leaf": leaf, **{key: value for _, ends in box for key, value in ends.items()}}
            centre = {"centre": float(scale[CENTRE])} if settings.kind.emits == INTERVALS else {}
            rows.append({**row, **centre, "threshold": threshold})
    return rows


def _sign(group: Group) -> int:
    return 1 if group.context.settings.stranger == "larger" else -1


def _axes(partition: Partition, categories: Categories) -> list[list[tuple[float, dict[str, Any]]]]:
    """For each feature, its bins as a point inside and the columns that describe it."""
    tree, trend = partition.tree, partition.trend
    bent = [partition.bends_along(index) for index in range(len(categories))]
    bins = min(int((_MOST_BOXES / 4 / partition.leaves) ** (1 / max(sum(bent), 1))), _GRID)
    axes = []
    for index, (name, known) in enumerate(categories.items()):
        cuts = tree.cuts[(tree.features == index) & (tree.children[:, 0] != np.arange(len(tree.cuts)))]
        column, codes = partition.sample[:, index], []
        if bent[index] or len(cuts):
            codes = [(0, "missing"), *enumerate(known, 1), *[(CODES - 1, "other")] * (len(known) == CODES - 2)]
        if bent[index] and not np.isnan(column).all():
            knots = trend.knots[index * KNOTS :][: trend.knot_counts[index]]
            cuts = np.r_[cuts, np.interp(np.linspace(0, len(knots) - 1, max(bins - 1, 1)), range(len(knots)), knots)]
        edges = np.r_[-np.inf, np.unique(cuts[np.isfinite(cuts)]), np.inf].tolist()
        axis = []
        for low, high in itertools.pairwise(edges if not codes or not np.isnan(column).all() else ()):
            point = high if low == -np.inf else np.nextafter(low, np.inf) if high == np.inf else high - (high - low) / 2
            axis.append((point, {f"{name}_low": low, f"{name}_high": high, f"{name}_is": None}))
        for code, meaning in codes:
            axis.append(
                (from_codes(np.array([code]))[0], {f"{name}_low": None, f"{name}_high": None, f"{name}_is": meaning})
            )
        axes.append(axis)
    if (count := np.prod([float(len(axis)) for axis in axes])) > 4 * _MOST_BOXES:
        raise InputError(f"a table over these features would have {count:,.0f} boxes; partition on fewer features")
    return axes
