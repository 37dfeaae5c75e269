"""With `rolling: false`, the results of MAPIE and crepes on the same scores."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from benchmarks import peers, streams
from benchmarks.measure import Options, row, table
from benchmarks.peers import crepes_classifier, crepes_regressor, mapie_classifier, mapie_regressor
from benchmarks.streams import ANOMALY, CASES, CLASSIFICATION, REGRESSION, Case, Columns
from cpmonitor import Monitor

Theirs = Callable[[Columns, Columns, float], np.ndarray]  # of a reference, test events and alpha


def crepes_intervals(reference: Columns, test: Columns, alpha: float) -> np.ndarray:
    fitted = crepes_regressor(reference, sigmas=reference.get("scale"), bins=reference.get("side"))
    return fitted.predict_int(test["prediction"], test.get("scale"), test.get("side"), confidence=1 - alpha)


def crepes_sets(reference: Columns, test: Columns, alpha: float) -> np.ndarray:
    return crepes_classifier(reference).predict_set(1 - test["probs"], confidence=1 - alpha, smoothing=False)


def crepes_sets_by_class(reference: Columns, test: Columns, alpha: float) -> np.ndarray:
    fitted, scores = crepes_classifier(reference, bins=reference["label"]), 1 - test["probs"]
    bins = np.indices(scores.shape)[1].ravel()
    return fitted.predict_set(scores.ravel(), bins, confidence=1 - alpha, smoothing=False).reshape(scores.shape)


def crepes_p_values(reference: Columns, test: Columns, alpha: float) -> np.ndarray:
    from crepes import ConformalClassifier

    return ConformalClassifier().fit(reference["score"]).predict_p(test["score"][:, None], smoothing=False)


def mapie_intervals(reference: Columns, test: Columns, alpha: float) -> np.ndarray:
    return mapie_regressor(reference, alpha).predict_interval(test["prediction"][:, None])[1][..., 0]


def mapie_sets(reference: Columns, test: Columns, alpha: float) -> np.ndarray:
    return mapie_classifier(reference, alpha).predict_set(test["probs"])[1][..., 0]


def sided(rng: np.random.Generator, at: np.ndarray) -> Columns:
    return {**streams.forecasts(rng, at), "side": at % 2}


COMPARISONS: list[tuple[str, str, Case, Theirs]] = [
    ("p-values", "crepes", ANOMALY, crepes_p_values),
    ("p-values, heavy ties", "crepes", ANOMALY.but(streams.AWKWARD["heavy ties"]), crepes_p_values),
    ("intervals, absolute", "MAPIE", REGRESSION, mapie_intervals),
    ("intervals, absolute", "crepes", REGRESSION, crepes_intervals),
    ("intervals, normalized", "crepes", CASES["regression, normalized"], crepes_intervals),
    ("intervals, two groups", "crepes", REGRESSION.but(sided, group_by=["side"]), crepes_intervals),
    ("sets, lac", "MAPIE", CLASSIFICATION, mapie_sets),
    ("sets, lac", "crepes", CLASSIFICATION, crepes_sets),
    ("sets, lac, by class", "crepes", CLASSIFICATION.but(per_class=True), crepes_sets_by_class),
]


def as_matrix(monitor: Monitor, events: Columns) -> np.ndarray:
    """Our results as the others give them: a column for each class, or for each number."""
    out: Any = monitor.process(events)
    if classes := monitor.settings.classes:
        return np.array([[name in issued for name in classes] for issued in out["set"]])
    return np.column_stack([out[key] for key in ("p_value", "lower", "upper") if key in out])


def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-12, atol=1e-12)


def equality(options: Options) -> None:
    rng = options.rng()
    trials = list(product(options.size((399, 400, 777, 999, 1000, 1234, 1999, 2500), (400,)), (0.05, 0.1, 0.2, 0.44)))
    table(
        "Equality with MAPIE and crepes",
        "A trial is one calibration size and alpha, with 300 test events. Where (n + 1) alpha is a whole number, the "
        "others' float arithmetic or comparison can put the rank off by one. Raising their alpha by 1e-9 leaves the "
        f"textbook's rank as it is, and takes them off that edge. {peers.versions_note()}",
        *("Result", "Library", "Trials", "Equal", "Equal once off the edge", "Different"),
    )
    unexplained = 0
    for name, library, case, theirs in COMPARISONS:
        equal = on_edge = 0
        for size, alpha in trials:
            reference, test = case.events(rng, size), peers.unlabelled(case.events(rng, 300))
            per_class = case.settings.get("per_class", False)
            ours = as_matrix(peers.split_monitor(case, reference, alpha=alpha, per_class=per_class), test)
            if agree(ours, theirs(reference, test, alpha)):
                equal += 1
            else:
                on_edge += agree(ours, theirs(reference, test, alpha + 1e-9))
        unexplained += len(trials) - equal - on_edge
        row(name, library, len(trials), equal, on_edge, len(trials) - equal - on_edge)
    if unexplained:
        raise RuntimeError(f"{unexplained} trials differ for another reason than a rank's rounding")
