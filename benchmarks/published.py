"""The experiments of Conformal Tree (Kim, O'Hagan and Ročková, arXiv:2408.08990), with `smooth_tree` beside them.

Data 1 is simulated. The rest is public data, read from `--data FOLDER`; a set whose file is missing is left out.

- paper_bio.csv.gz: protein tertiary structure (P. S. Rana, UCI)
- paper_concrete.csv.gz: concrete compressive strength (I-C. Yeh, UCI)
- paper_homes.csv.gz: King County house sales
  All three as in the GitHub repository msesia/cqr-comparison, with the features in x1, x2, ... and the target in y.
- dermatology_scored.csv.gz: UCI Dermatology (Ilter and Güvenir) in the columns label, f1 to f11 and age, with the
  GPT probabilities that the paper's authors published, in probs_<class>.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow.csv
from sklearn.ensemble import RandomForestRegressor

from benchmarks.measure import Options, row, table
from benchmarks.streams import Columns, rows
from cpmonitor import Monitor

METHODS = ("split conformal", "conformal_tree", "smooth_tree")
# max_leaves, the published widths of split conformal and of Conformal Tree, and our number of random splits
PAPER = {
    "Data 1": (4, 4.43, 4.03, 50),
    "bio": (64, 1.66, 1.64, 5),
    "concrete": (8, 0.63, 0.68, 50),
    "homes": (32, 0.61, 0.64, 5),
}

Outcome = tuple[np.ndarray, np.ndarray]  # each test point's width or set size, and whether it was covered


def published(options: Options) -> None:
    rng = options.rng()
    table(
        "The published table",
        "90% intervals around a 100-tree random forest, on a 30/50/20 split, with y over its mean absolute training "
        "value. Means over random splits, with the standard error of the width. *Narrower* is the share of intervals "
        "narrower than split conformal's. The published Conformal Tree widths are those of the authors' talk. "
        "Both partitions are given the data's own features, to which `smooth_tree` adds the model's prediction.",
        *("Data", "Calibration points", "Method", "Width", "Coverage", "Narrower", "Published width"),
    )
    for name, (max_leaves, *widths, trials) in PAPER.items():
        data = None if name == "Data 1" else load(options, f"paper_{name}")
        if data or name == "Data 1":
            splits = [scored_split(rng, data or data_1(rng)) for _ in range(options.size(trials, 2))]
            everything = len(splits[0][0]["label"])
            for size in (everything, 250, 100):
                outcomes = [
                    compare({"task": "regression"}, {"max_leaves": max_leaves, "bounds": box}, part, test, intervals)
                    for calibration, test, box in splits
                    for part in disjoint_parts(calibration, size, most=max(len(splits), 20) // len(splits))
                ]
                report(name, size, outcomes, widths if size == everything else [])
    if data := load(options, "dermatology_scored"):
        dermatology(rng, data, options.size(100, 2))


def dermatology(rng: np.random.Generator, data: Columns, trials: int) -> None:
    classes = [name.removeprefix("probs_") for name in data if name.startswith("probs_")]
    settings = {"task": "classification", "classes": classes, "per_class": False}
    bounds = {f"f{i}": [-1, 4] for i in range(1, 11)} | {"f11": [-1, 2], "age": [0, 100]}
    tree = {"min_leaf": 50, "max_leaves": 4, "bounds": bounds}
    for size in (219, 100):
        orders = (rng.permutation(len(data["label"])) for _ in range(trials))
        outcomes = [compare(settings, tree, rows(data, o[:size]), rows(data, o[219:]), sets) for o in orders]
        report("dermatology (set size)", size, outcomes, [4.49, 3.78] if size == 219 else [])


def load(options: Options, name: str) -> Columns | None:
    if not options.data or not (path := options.data / f"{name}.csv.gz").exists():
        row(name, "", f"left out: give --data a folder with {name}.csv.gz", "", "", "", "")
        return None
    data = pyarrow.csv.read_csv(path)[: options.size(None, 1000)]
    return {column: data[column].to_numpy() for column in data.column_names}


def data_1(rng: np.random.Generator) -> Columns:
    x = rng.uniform(0, 10, 1000)
    return {"x": x, "y": 3 * np.sin(4 / x + 0.2) + 1.5 + x * rng.normal(size=len(x))}


def scored_split(rng: np.random.Generator, data: Columns) -> tuple[Columns, Columns, dict[str, list[float]]]:
    """Calibration events, test events, and the training features' box."""
    size = len(data["y"])
    features = rows(data, rng.permutation(size))
    y, x = features.pop("y"), np.column_stack(list(features.values()))
    trained, calibrated = size * 3 // 10, size * 8 // 10
    y = y / np.abs(y[:trained]).mean()
    forest = RandomForestRegressor(min_samples_leaf=2, max_features="sqrt", random_state=rng.integers(2**31))
    events = {**features, "prediction": forest.fit(x[:trained], y[:trained]).predict(x), "label": y}
    box = {name: [float(values[:trained].min()), float(values[:trained].max())] for name, values in features.items()}
    box = {name: [low, high if high > low else low + 1] for name, (low, high) in box.items()}
    return rows(events, slice(trained, calibrated)), rows(events, slice(calibrated, None)), box


def disjoint_parts(events: Columns, size: int, most: int) -> Iterator[Columns]:
    """Several small calibration sets for each forest, since a forest on a large data set is slow to grow."""
    for index in range(min(most, len(events["label"]) // size)):
        yield rows(events, slice(index * size, (index + 1) * size))


def compare(
    settings: dict[str, Any],
    tree: dict[str, Any],
    calibration: Columns,
    test: Columns,
    judge: Callable[[Columns, np.ndarray], Outcome],
) -> list[Outcome]:
    """One outcome for each method. `smooth_tree` keeps its defaults."""
    features = {"features": list(tree["bounds"])}
    outcomes = []
    for partition in (None, {"method": "conformal_tree", **features, **tree}, features):
        window = max(len(calibration["label"]), 10_000)
        monitor = Monitor(**settings, window=window, rolling=False, drift=False, partition=partition)
        monitor.calibrate(calibration)
        unlabelled = {name: values for name, values in test.items() if name != "label"}
        outcomes.append(judge(monitor.process(unlabelled), test["label"]))
    return outcomes


def intervals(out: Columns, labels: np.ndarray) -> Outcome:
    return np.maximum(out["upper"] - out["lower"], 0), (out["lower"] <= labels) & (labels <= out["upper"])


def sets(out: Columns, labels: np.ndarray) -> Outcome:
    return out["set_size"], np.array([label in issued for label, issued in zip(labels, out["set"], strict=True)])


def report(name: str, size: int, trials: list[list[Outcome]], published_widths: list[float]) -> None:
    widths, covered = np.array(trials).transpose(2, 1, 0, 3)  # each by method, trial and test point
    for index, method in enumerate(METHODS):
        means = widths[index].mean(axis=1)
        width = f"{means.mean():.3f} ± {means.std(ddof=1) / np.sqrt(len(means)):.3f}"
        narrower = f"{np.mean(widths[index] < widths[0] * (1 - 1e-9)):.0%}" if index else ""
        theirs = published_widths[index] if index < len(published_widths) else ""
        row(name, size, method, width, f"{covered[index].mean():.3f}", narrower, theirs)
