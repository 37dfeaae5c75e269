"""A partition as the C tables that `template.h` declares and evaluates."""

import numpy as np

from cpmonitor.conformal.partition.partition import (
    CENTRE,
    KNOTS,
    LOCATION,
    SCALE_KNOTS,
    SPREAD,
    Tree,
    Trend,
    codes_of,
)
from cpmonitor.formats.c_header.spelling import array, braces, number, numbers

_SUMS = {LOCATION: "CPMONITOR_LOCATION", SPREAD: "CPMONITOR_SPREAD"}


class Tables:
    """Definitions in the order in which C needs them. Groups that began as copies of a reference share theirs."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._names: dict[tuple[str, ...], str] = {}

    def add(self, c_type: str, purpose: str, items: list[str], row_shape: str = "") -> str:
        """The name of an array of these items, or NULL for none, since C has no empty array."""
        if not items:
            return "NULL"
        key = (c_type, purpose, *items)
        if key not in self._names:
            self._names[key] = f"cpmonitor_{purpose}_{len(self._names)}"
            self.definitions.append(array(f"{c_type} {self._names[key]}[]{row_shape}", items))
        return self._names[key]

    def add_numbers(self, purpose: str, values: np.ndarray) -> str:
        return self.add("double", purpose, [", ".join(map(number, values))])


def add_tree(tables: Tables, tree: Tree, code_counts: list[int]) -> str:
    """`code_counts` has, for each feature, how many codes it can have."""
    nodes = []
    for node, (left, right) in enumerate(tree.children.tolist()):
        if left == node:
            nodes.append(braces(tree.leaves[node], 0, 0, "NULL", 0, 0))
            continue
        feature = tree.features[node]
        sides = "".join(np.where(tree.codes_left[node, : code_counts[feature]], "L", "R"))
        nodes.append(braces(-1, feature, number(tree.cuts[node]), f'"{sides}"', left, right))
    return tables.add("cpmonitor_node", "nodes", nodes)


def add_trend(tables: Tables, trend: Trend, code_counts: list[int]) -> str:
    """The centre's curve is left out: it moves only intervals."""
    if not trend.scale_knots:
        return "NULL"
    curves = [_curve(tables, trend, feature, count) for feature, count in enumerate(code_counts)]
    products = [_product(trend, index) for index in np.flatnonzero(trend.product_curves != CENTRE).tolist()]
    steps = [_steps(trend, index) for index in np.flatnonzero(trend.tree_curves != CENTRE).tolist()]
    fields = braces(
        *map(number, trend.intercepts[LOCATION:]),
        tables.add("cpmonitor_curve", "curves", curves),
        len(products),
        tables.add("cpmonitor_product", "products", products),
        len(steps),
        tables.add("cpmonitor_steps", "steps", steps),
        trend.scale_knots,
        tables.add_numbers("scores", trend.scale[: trend.scale_knots]),
        tables.add_numbers("normal", trend.scale[SCALE_KNOTS:][: trend.scale_knots]),
    )
    return tables.add("cpmonitor_trend", "trend", [fields])


def _curve(tables: Tables, trend: Trend, feature: int, code_count: int) -> str:
    knot_count = trend.knot_counts[feature]
    rows = trend.values[feature, np.r_[:knot_count, KNOTS : KNOTS + code_count]][:, list(_SUMS)]
    knots = tables.add_numbers("knots", trend.knots[feature * KNOTS :][:knot_count])
    return braces(knot_count, knots, tables.add("double", "rows", list(map(numbers, rows)), "[2]"))


def _product(trend: Trend, index: int) -> str:
    features = trend.product_features[index]
    lines = [line[:count] for line, count in zip(trend.product_lines[index], trend.knot_counts[features], strict=True)]
    return braces(_SUMS[trend.product_curves[index]], braces(*features), braces(*map(numbers, lines)))


def _steps(trend: Trend, index: int) -> str:
    cuts = trend.tree_cuts[index]
    questions = [
        braces(feature, code, number(cut) if code < 0 else 0)
        for feature, code, cut in zip(trend.tree_features[index], codes_of(cuts), cuts, strict=True)
    ]
    return braces(_SUMS[trend.tree_curves[index]], braces(*questions), numbers(trend.tree_values[index]))
