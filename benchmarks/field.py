"""Throughput against other libraries, each called at its lowest public level and with whole batches where it has them.

A contender is made from a case and a reference of `WINDOW` events, and returns the call that is timed.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.measure import Options, rate, row, table
from benchmarks.streams import BATCH, CASES, Case, Columns
from cpmonitor import Monitor

WINDOW = 10_000
Call = Callable[[Columns], Any]


def rolling(case: Case, reference: Columns) -> Call:
    monitor = Monitor(**case.settings | {"window": WINDOW})
    monitor.calibrate(reference)
    monitor.compile()
    return monitor.process


def frozen(case: Case, reference: Columns) -> Call:
    monitor = peers.split_monitor(case, reference)
    return lambda events: monitor.process(peers.unlabelled(events))


def crepes_online_p(case: Case, reference: Columns) -> Call:
    from crepes.base import p_values_online_regression

    return lambda events: p_values_online_regression(events["score"], alphas_cal=reference["score"], smoothing=False)


def crepes_frozen_p(case: Case, reference: Columns) -> Call:
    from crepes.base import p_values_batch

    return lambda events: p_values_batch(reference["score"], events["score"], smoothing=False)


def crepes_online_intervals(case: Case, reference: Columns) -> Call:
    fitted = peers.crepes_regressor(reference)
    return lambda events: fitted.predict_int_online(events["prediction"], events["label"], confidence=0.9)


def crepes_intervals(case: Case, reference: Columns) -> Call:
    fitted = peers.crepes_regressor(reference)
    return lambda events: fitted.predict_int(events["prediction"], confidence=0.9)


def crepes_online_sets(case: Case, reference: Columns) -> Call:
    fitted, classes = peers.crepes_classifier(reference), case.settings["classes"]
    predict = partial(fitted.predict_set_online, confidence=0.9, smoothing=False)
    return lambda events: predict(1 - events["probs"], classes, events["label"])


def crepes_sets(case: Case, reference: Columns) -> Call:
    fitted = peers.crepes_classifier(reference)
    return lambda events: fitted.predict_set(1 - events["probs"], confidence=0.9, smoothing=False)


def mapie_adaptive(case: Case, reference: Columns) -> Call:
    """Adapting predicts each row's interval inside, so no call to `predict` is added, and the window stays fixed."""
    from mapie.regression import TimeSeriesRegressor

    x = reference["prediction"][:, None]
    fitted = TimeSeriesRegressor(peers.GivenPredictions().fit(x), method="aci", cv="prefit").fit(x, reference["label"])
    fitted.predict(x[:1], confidence_level=0.9)
    return lambda events: fitted.adapt_conformal_inference(events["prediction"][:, None], events["label"], gamma=0.005)


def mapie_intervals(case: Case, reference: Columns) -> Call:
    fitted = peers.mapie_regressor(reference, 0.1)
    return lambda events: fitted.predict_interval(events["prediction"][:, None])


def mapie_sets(case: Case, reference: Columns) -> Call:
    fitted = peers.mapie_classifier(reference, 0.1)
    return lambda events: fitted.predict_set(events["probs"])


def nonconform_online_p(case: Case, reference: Columns) -> Call:
    from nonconform.monitoring import SequentialRankConformalizer

    ranks = SequentialRankConformalizer().prime_many(reference["score"])
    return lambda events: ranks.update_many(events["score"])


def nonconform_frozen_p(case: Case, reference: Columns) -> Call:
    from nonconform.scoring import calculate_p_val

    return lambda events: calculate_p_val(events["score"], reference["score"])


def online_cp_intervals(case: Case, reference: Columns) -> Call:
    from online_cp import ConformalRidgeRegressor

    model = ConformalRidgeRegressor(a=1e-6, epsilon=0.1)
    model.learn_initial_training_set(reference["prediction"][:, None], reference["label"])

    def call(events: Columns) -> None:
        for x, y in zip(events["prediction"][:, None], events["label"], strict=True):
            _, update = model.predict(x, return_update=True)
            model.learn_one(x, y, update)

    return call


def river_flags(case: Case, reference: Columns) -> Call:
    from river.stats import RollingQuantile

    threshold = RollingQuantile(0.999, WINDOW)
    for score in reference["score"].tolist():
        threshold.update(score)
    return lambda events: [(score > threshold.get(), threshold.update(score)) for score in events["score"].tolist()]


def river_intervals(case: Case, reference: Columns) -> Call:
    from river import base, conf

    class Given(base.Regressor):
        def learn_one(self, x: Any, y: Any) -> None:
            pass

        def predict_one(self, x: Any) -> float:
            return x

    def call(events: Columns) -> None:
        for x, y in zip(events["prediction"].tolist(), events["label"].tolist(), strict=True):
            model.predict_one(x, with_interval=True)
            model.learn_one(x, y)

    model = conf.RegressionJackknife(Given(), 0.9, WINDOW)
    call(reference)
    return call


# By job, with cpmonitor first: the library, how it works, and the contender.
JOBS: dict[tuple[str, str], list[tuple[str, str, Callable[[Case, Columns], Call]]]] = {
    ("online p-values or flags", "anomaly"): [
        ("cpmonitor", "rolling window, with drift detection", rolling),
        ("crepes", "history grows within a call", crepes_online_p),
        ("nonconform", "growing history", nonconform_online_p),
        ("river", "`RollingQuantile`: a flag and no p-value", river_flags),
    ],
    ("online intervals", "regression, absolute"): [
        ("cpmonitor", "rolling window, `adapt`, drift detection", rolling),
        ("mapie", "adaptive conformal inference", mapie_adaptive),
        ("crepes", "history grows within a call", crepes_online_intervals),
        ("online-cp", "full conformal ridge; it takes no scores", online_cp_intervals),
        ("river", "`RegressionJackknife`, rolling", river_intervals),
    ],
    ("online sets", "classification, lac"): [
        ("cpmonitor", "rolling by class, `adapt`, drift detection", rolling),
        ("crepes", "history grows within a call", crepes_online_sets),
    ],
    ("split p-values", "anomaly"): [
        ("cpmonitor", "frozen", frozen),
        ("crepes", "frozen", crepes_frozen_p),
        ("nonconform", "frozen", nonconform_frozen_p),
    ],
    ("split intervals", "regression, absolute"): [
        ("cpmonitor", "frozen", frozen),
        ("crepes", "frozen", crepes_intervals),
        ("mapie", "frozen", mapie_intervals),
    ],
    ("split sets", "classification, lac"): [
        ("cpmonitor", "frozen", frozen),
        ("crepes", "frozen", crepes_sets),
        ("mapie", "frozen", mapie_sets),
    ],
}
# These loop over a batch, so a smaller one costs them nothing.
SMALLER_BATCHES: dict[Any, int] = {
    mapie_adaptive: 200,
    online_cp_intervals: 200,
    crepes_online_sets: 1000,
    crepes_sets: 1000,
}


def contender_rates(
    options: Options,
    rng: np.random.Generator,
    case: Case,
    reference: Columns,
    make: Callable[[Case, Columns], Call],
) -> list[float]:
    """Singly, and in batches."""
    rates = []
    for size in (1, options.size(SMALLER_BATCHES.get(make, BATCH), 20)):
        call = make(case, reference)
        call(case.events(rng, size))
        rates.append(rate(call, (case.events(rng, size) for _ in range(2000)), size, options.size(0.25, 0.001)))
    return rates


def throughput(options: Options) -> None:
    warnings.simplefilter("ignore")
    table(
        "Throughput against the field",
        "Events a second with 10,000 calibration scores, singly and in batches of up to 10,000. *Ours over theirs* is "
        f"below 1 where cpmonitor loses. {peers.versions_note()}",
        *("Job", "Library", "How", "Singly", "Ours over theirs", "Batches", "Ours over theirs"),
    )
    rng, present = options.rng(), {"cpmonitor", *peers.installed()}
    for (job, name), contenders in JOBS.items():
        case = CASES[name]
        reference, ours = case.events(rng, WINDOW), None
        for library, how, make in (each for each in contenders if each[0] in present):
            rates = contender_rates(options, rng, case, reference, make)
            ours = ours or rates
            row(job, library, how, rates[0], ours[0] / rates[0], rates[1], ours[1] / rates[1])
