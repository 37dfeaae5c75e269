"""The plug-ins for river, beside river's own. The wrapped models cost nothing, so only the wrappers are timed."""

from collections.abc import Callable
from typing import Any

from river import anomaly, base, conf

from benchmarks.measure import Options, rate, row, table
from cpmonitor.river import ConformalClassifier, ConformalFilter, ConformalRegressor

WINDOW = 10_000
Example = tuple[dict[str, float], float]
Step = Callable[[Example], Any]


class GivenScores(base.AnomalyDetector):
    def learn_one(self, x: Any) -> None:
        pass

    def score_one(self, x: Any) -> float:
        return x["output"]


class GivenPredictions(base.Regressor):
    def learn_one(self, x: Any, y: Any) -> None:
        pass

    def predict_one(self, x: Any) -> float:
        return x["output"]


class GivenProbabilities(base.Classifier):
    def learn_one(self, x: Any, y: Any) -> None:
        pass

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Any, float]:
        return {False: 1 - x["output"], True: x["output"]}


def flags(model: Any) -> tuple[Step, Step]:
    """How to ask the model, and how to teach it."""
    return lambda each: model.classify(model.score_one(each[0])), lambda each: model.learn_one(each[0])


def intervals(model: Any) -> tuple[Step, Step]:
    return lambda each: model.predict_one(each[0], with_interval=True), lambda each: model.learn_one(*each)


def sets(model: Any) -> tuple[Step, Step]:
    return lambda each: model.predict_one(each[0], with_set=True), lambda each: model.learn_one(each[0], each[1] > 0.5)


def wrappers(options: Options) -> None:
    note = (
        f"Microseconds a call, around a model that costs nothing. Windows hold {WINDOW:,} scores, but "
        "`QuantileFilter` estimates one quantile of all history, and has no window. River's have no drift detection."
    )
    table("Plug-ins for river", note, "Wrapper", "To ask", "`learn_one`")
    contenders = {
        "`ConformalFilter`": flags(ConformalFilter(GivenScores(), window=WINDOW)),
        "river's `QuantileFilter`": flags(anomaly.QuantileFilter(GivenScores(), q=0.99)),
        "`ConformalRegressor`": intervals(ConformalRegressor(GivenPredictions(), window=WINDOW)),
        "river's `RegressionJackknife`": intervals(conf.RegressionJackknife(GivenPredictions(), 0.9, WINDOW)),
        "`ConformalClassifier`": sets(ConformalClassifier(GivenProbabilities(), classes=[False, True], window=WINDOW)),
    }
    rng = options.rng()
    count = options.size(WINDOW, 50)
    for name, (ask, learn) in contenders.items():
        outputs = rng.random(2 * count)
        targets = outputs + 0.2 * rng.normal(size=2 * count)
        examples = [({"output": output}, y) for output, y in zip(outputs.tolist(), targets.tolist(), strict=True)]
        for example in examples[:count]:
            learn(example)
        ask(examples[0])
        row(name, *(1e6 / rate(step, examples[count:], 1, seconds=1) for step in (ask, learn)))
