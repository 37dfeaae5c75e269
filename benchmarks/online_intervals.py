"""Published methods for intervals on a stream, for benchmarks/forecasts.py.

- Each takes the errors, label minus prediction, and gives every event's lower and upper bound on its error.
- With a delay of d, event t knows the errors of the events before t - d, and no others.
- Where a method would issue an unbounded interval, it gets the extreme of its window, so that its score is finite.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from numba import njit

from benchmarks import peers

ALPHA = 0.1
PID_STEPS = (0.0005, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # as shares of the recent scores' range
PID_GAINS = (0.0, 0.1, 1.0)  # of the integrator, as shares of the largest score
PID_RANGE_WINDOW = 100
PID_SLACK = 0.05  # the shortfall of coverage, over the whole stream, at which the integrator saturates
SCORECASTER_REFIT = 50
DTACI_STEPS = 0.001 * 2.0 ** np.arange(8)  # the paper's experts
DTACI_STEP_FACTORS = (0.1, 1.0, 4.0)
DTACI_WINDOWS = (30, 100, 300, 1000, 3000)
DTACI_HORIZON = 500  # the length of the stretches over which the paper bounds the regret
MAPIE_STEPS = (0.001, 0.005, 0.05)

Bounds = tuple[np.ndarray, np.ndarray]


def pid(errors: np.ndarray, delay: int, lags: Sequence[int] = ()) -> Iterator[Bounds]:
    """Conformal PID control (Angelopoulos, Candès and Tibshirani, arXiv:2307.16895), at each setting of the grid.

    It runs on the absolute error, and on each signed tail at half of alpha. `lags` turns on the scorecaster.
    """
    sizes = np.abs(errors)
    expected_size = scorecast(sizes, delay, lags)
    expected_error = scorecast(errors, delay, lags)
    for step, gain in product(PID_STEPS, PID_GAINS):
        radius = expected_size + pid_thresholds(sizes - expected_size, delay, ALPHA, step, gain)
        yield -radius, radius
        below = pid_thresholds(expected_error - errors, delay, ALPHA / 2, step, gain)
        above = pid_thresholds(errors - expected_error, delay, ALPHA / 2, step, gain)
        yield expected_error - below, expected_error + above


@njit
def pid_thresholds(scores: np.ndarray, delay: int, alpha: float, step: float, gain: float) -> np.ndarray:
    """The tracked quantile plus the paper's tangent integrator, for what the scorecaster leaves of the scores."""
    log_size = math.log(len(scores))
    saturation = 2 / math.pi * (math.ceil(log_size * PID_SLACK) - 1 / log_size)
    thresholds = np.zeros(len(scores))
    quantile = 0.0
    excess_misses = 0.0
    largest = 0.0
    for event in range(delay + 1, len(scores)):
        known = event - delay
        newest = known - 1
        excess = (scores[newest] > thresholds[newest]) - alpha
        excess_misses += excess
        largest = max(largest, abs(scores[newest]))
        quantile += step * np.ptp(scores[max(known - PID_RANGE_WINDOW, 0) : known]) * excess
        angle = excess_misses * math.log(known) / (known * saturation)
        integral = gain * largest * math.tan(min(max(angle, -1.5), 1.5))  # short of the pole at pi / 2
        thresholds[event] = quantile + integral
    return thresholds


def scorecast(scores: np.ndarray, delay: int, lags: Sequence[int]) -> np.ndarray:
    """An autoregression by least squares on all the known scores. Every lag must exceed the delay."""
    expected = np.zeros(len(scores))
    if not lags:
        return expected
    lagged = [np.r_[np.zeros(lag), scores][: len(scores)] for lag in lags]
    inputs = np.column_stack([np.ones(len(scores)), *lagged])
    gram = np.zeros((inputs.shape[1], inputs.shape[1]))
    moments = np.zeros(inputs.shape[1])
    for known in range(SCORECASTER_REFIT, len(scores) - delay, SCORECASTER_REFIT):
        new = slice(known - SCORECASTER_REFIT, known)
        gram += inputs[new].T @ inputs[new]
        moments += inputs[new].T @ scores[new]
        served = slice(known + delay, known + delay + SCORECASTER_REFIT)
        weights = np.linalg.lstsq(gram, moments, rcond=None)[0]
        limit = 2 * np.abs(scores[:known]).max()  # a lag that has only just come into view can get a wild weight
        expected[served] = np.clip(inputs[served] @ weights, -limit, limit)
    return expected


def dtaci(errors: np.ndarray, delay: int) -> Iterator[Bounds]:
    """Dynamically tuned ACI (Gibbs and Candès, arXiv:2208.08401), at each setting of the grid."""
    for factor, window in product(DTACI_STEP_FACTORS, DTACI_WINDOWS):
        radius = dtaci_thresholds(np.abs(errors), delay, factor * DTACI_STEPS, window)
        yield -radius, radius


@njit
def dtaci_thresholds(scores: np.ndarray, delay: int, steps: np.ndarray, window: int) -> np.ndarray:
    """The paper's deterministic form, which issues its experts' weighted mean level, with its constants."""
    experts = len(steps)
    mixing = 1 / (2 * DTACI_HORIZON)
    learning_rate = math.sqrt(3 / DTACI_HORIZON * (math.log(experts * DTACI_HORIZON) + 2)) / (ALPHA * (1 - ALPHA))
    weights = np.full(experts, 1 / experts)
    levels = np.full((len(scores), experts), ALPHA)  # as each event found them
    p_values = np.ones(len(scores))  # the highest level at which each event would have been covered
    thresholds = np.zeros(len(scores))
    recent = np.empty(0)  # sorted
    for event in range(delay + 1, len(scores)):
        newest = event - delay - 1
        for expert in range(experts):
            margin = p_values[newest] - levels[newest, expert]
            pinball_loss = ALPHA * margin - min(margin, 0.0)
            weights[expert] *= math.exp(-learning_rate * pinball_loss)
            missed = margin <= 0
            levels[event, expert] = levels[event - 1, expert] + steps[expert] * (ALPHA - missed)
        weights = (1 - mixing) * weights / weights.sum() + mixing / experts

        place = np.searchsorted(recent, scores[newest])
        recent = np.concatenate((recent[:place], scores[newest : newest + 1], recent[place:]))
        if newest >= window:
            place = np.searchsorted(recent, scores[newest - window])
            recent = np.concatenate((recent[:place], recent[place + 1 :]))
        rank = math.ceil((1 - (weights * levels[event]).sum()) * (len(recent) + 1))
        thresholds[event] = recent[min(max(rank, 1), len(recent)) - 1]
        p_values[event] = 1 - np.searchsorted(recent, scores[event]) / (len(recent) + 1)
    return thresholds


def mapie(errors: np.ndarray, delay: int, step: float, start: int) -> Bounds:
    """MAPIE's `TimeSeriesRegressor` with ACI, from event `start` on. Its window rolls, at the size that it has then."""
    from mapie.regression import TimeSeriesRegressor

    class Recording(TimeSeriesRegressor):
        """Adapting to a label begins by predicting the current bounds. Keeping those halves the run's time."""

        def predict(self, *arguments: Any, **options: Any) -> Any:
            prediction, bounds = super().predict(*arguments, **options)
            self.latest_bounds = bounds.ravel()
            return prediction, bounds

    zeros = np.zeros((start - delay, 1))
    regressor = Recording(peers.GivenPredictions().fit(zeros), method="aci", cv="prefit")
    regressor.fit(zeros, errors[: start - delay])
    regressor.predict(zeros[:1], confidence_level=1 - ALPHA)
    bounds = np.zeros((len(errors), 2))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*This function behavior has been changed")  # at every `update`
        for event in range(start, len(errors)):
            arriving = errors[event - delay : event - delay + 1]  # just after this event is decided
            window = regressor.conformity_scores
            regressor.adapt_conformal_inference(zeros[:1], arriving, gamma=step)
            bounds[event] = np.clip(regressor.latest_bounds, window.min(), window.max())
            regressor.update(zeros[:1], arriving)
    return bounds[:, 0], bounds[:, 1]
