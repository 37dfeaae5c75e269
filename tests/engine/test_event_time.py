"""Rates and ages hold when the times of a stream disagree."""

import numpy as np
import pytest
from streams import assert_same, in_pieces

from cpmonitor import Monitor

INPUT_HZ, SECONDS, START = 5000, 40, 1.7e9
MENU = {"max_rate_hz": 300, "paths": {"budget": {"rate_hz": 100}}}
TRUE_TIME = np.arange(INPUT_HZ * SECONDS) / INPUT_HZ
ROW = np.arange(len(TRUE_TIME))
SKEWS = {
    "a producer 11 s ahead": 11.0 * (ROW % 2),
    "a producer 11 s behind": -11.0 * (ROW % 2),
    "messages of a producer 11 s ahead": 11.0 * (ROW // 50 % 2),
    "a producer a day ahead": 86_400.0 * (ROW % 2),
    "one far-future time in 1,000": 5e9 * (ROW % 1000 == 500),
    "one time of 1970 in 1,000": -START * (ROW % 1000 == 500),
    "a clock that is set back": -3600.0 * (TRUE_TIME > 15),
}


def skewed(name):
    return {"score": np.random.default_rng(0).normal(size=len(ROW)), "time": START + TRUE_TIME + SKEWS[name]}


def assert_rate_holds(accept):
    counts = np.histogram(TRUE_TIME[accept], [10, 20, 30, 40])[0]
    assert np.abs(counts - 1000).max() < 4 * np.sqrt(1000)


@pytest.mark.parametrize("name", SKEWS)
def test_a_rate_holds_under_skew_which_is_counted_and_reported(name):
    monitor = Monitor(task="anomaly", trigger=MENU)
    assert_rate_holds(monitor.process(skewed(name))["accept"])
    assert monitor.snapshot().skew.events >= np.count_nonzero(SKEWS[name]) / 2
    assert any("skewed time" in reason for reason in monitor.verdict().reasons)


@pytest.mark.parametrize("name", SKEWS)
def test_the_cap_holds_in_true_time_under_skew(name):
    monitor = Monitor(task="anomaly", trigger={"max_rate_hz": 100, "paths": {"wide": {"alpha": 0.5}}})
    assert_rate_holds(monitor.process(skewed(name))["accept"])


@pytest.mark.parametrize("name", SKEWS)
def test_skew_expires_no_prediction(name):
    monitor = Monitor(task="anomaly", labels={"wait": "60s"})
    monitor.process(skewed(name) | {"id": ROW})
    monitor.label(ROW, np.zeros(len(ROW)))
    assert monitor.snapshot().labels.judged == len(ROW)


@pytest.mark.parametrize("name", SKEWS)
def test_the_clock_goes_on_alike_after_a_restart(name, tmp_path):
    events = {column: values[:90_000] for column, values in skewed(name).items()}
    steady, restarted = Monitor(task="anomaly", trigger=MENU), Monitor(task="anomaly", trigger=MENU)
    for rows in np.split(np.arange(90_000), [1, 2, 501, 1501, 75_050, 80_000]):
        restarted.save(tmp_path / "state")
        restarted = Monitor.load(tmp_path / "state")
        piece = {column: values[rows] for column, values in events.items()}
        assert_same(steady.process(piece), in_pieces(restarted, piece, [len(rows) // 2]))
    assert (steady.snapshot().skew, steady.snapshot().time) == (restarted.snapshot().skew, restarted.snapshot().time)


@pytest.mark.parametrize("label_time_s", [-15, 3600])
def test_the_time_of_a_label_does_not_move_the_clock(label_time_s):
    scores, accepts = np.random.default_rng(0).normal(size=len(ROW)), []
    monitor = Monitor(task="anomaly", trigger=MENU, labels={"wait": "60s"})
    for rows in ROW.reshape(-1, 500):
        times = START + TRUE_TIME[rows]
        accepts.append(monitor.process({"id": rows, "score": scores[rows], "time": times})["accept"])
        if rows[0] >= 15 * INPUT_HZ:
            monitor.process({"id": rows - 15 * INPUT_HZ, "label": np.zeros(500), "time": times + label_time_s})
    assert_rate_holds(np.concatenate(accepts))
    snapshot = monitor.snapshot()
    assert (snapshot.labels.judged, snapshot.labels.expired["too_old"]) == (25 * INPUT_HZ, 0)
    assert (snapshot.skew.events, snapshot.time) == (0, START + TRUE_TIME[-1])


@pytest.mark.parametrize("step_s", [0.1, 60, 86_400])
def test_an_orderly_stream_has_no_skew_and_its_predictions_expire(step_s):
    time = START + step_s * (np.arange(2000) + 5000 * (np.arange(2000) >= 500))  # with one long pause
    monitor = Monitor(task="regression", labels={"wait": f"{100.5 * step_s}s"})
    monitor.process({"id": np.arange(2000), "prediction": np.zeros(2000), "time": time})
    snapshot = monitor.snapshot()
    assert (snapshot.skew.events, snapshot.time) == (0, time[-1])
    assert (snapshot.labels.pending, snapshot.labels.expired["too_old"]) == (101, 1899)
