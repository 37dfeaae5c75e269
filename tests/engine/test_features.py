"""Features that nobody sends or lists, and partitions with few labels.

`fixtures/intervals-2` holds a monitor of intervals that 0.2.0 saved, with a partition on `x` and 80 predictions that
wait, and what that release went on to issue.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from cpmonitor import Monitor
from cpmonitor.errors import InputError

MONDAY = 1_704_067_200  # 2024-01-01, 00:00 UTC
CALENDAR = ["hour_of_day", "day_of_week"]


def widths(out):
    return out["upper"] - out["lower"]


def part(events, rows):
    return {name: values[rows] for name, values in events.items()}


def growing_errors(rng, n):
    x, prediction = rng.uniform(-1, 1, n), rng.uniform(1, 9, n)
    return {"x": x, "prediction": prediction, "label": prediction + 3 * x + rng.normal(size=n) * prediction / 5}


@pytest.mark.parametrize("nonconformity", ["absolute", "cqr"])
def test_intervals_follow_the_prediction_without_its_being_listed(nonconformity):
    events = growing_errors(np.random.default_rng(0), 6000)
    prediction = events["prediction"]
    if nonconformity == "cqr":
        events = {"x": events["x"], "label": events["label"], "lower": prediction - 0.1, "upper": prediction + 0.1}
    monitor = Monitor(task="regression", nonconformity=nonconformity, adapt=False, partition={"features": ["x"]})
    width = widths(monitor.process(events))[3000:]
    assert np.median(width[prediction[3000:] > 7]) > 2 * np.median(width[prediction[3000:] < 3])  # truly 4 times


def test_intervals_saved_without_the_prediction_go_on_and_then_use_it(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "intervals-2.tar.xz") as fixture:
        fixture.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    monitor = Monitor.load(tmp_path / "saved")
    out = monitor.process(expected["events"])
    assert (out["lower"].tolist(), out["upper"].tolist()) == (expected["lower"], expected["upper"])
    waiting = monitor.snapshot().labels.pending
    monitor.process(expected["labels"])
    assert monitor.snapshot().labels.pending == waiting - 80

    events = growing_errors(np.random.default_rng(1), 8000)
    out = monitor.process(events)
    covered = (out["lower"] <= events["label"]) & (events["label"] <= out["upper"])
    assert abs(covered[:2000].mean() - 0.9) < 4 * np.sqrt(0.09 / 2000 + 0.09 / 1000)
    assert np.corrcoef(widths(out)[-1000:], events["prediction"][-1000:])[0, 1] > 0.7


def test_few_labels_give_the_intervals_of_no_partition():
    events = growing_errors(np.random.default_rng(0), 300)
    results = []
    for partition in (None, {"features": ["x"]}):
        frozen = Monitor(task="regression", rolling=False, partition=partition)
        frozen.calibrate(part(events, slice(250)))
        live = Monitor(task="regression", adapt=False, partition=partition)
        results.append([frozen.process(events)["upper"].tolist(), live.process(events)["upper"][:151].tolist()])
    assert results[0] == results[1]


def week_after_week(n):
    rng = np.random.default_rng(0)
    steps = np.arange(n)
    hour, day = steps // 2 % 24, steps // 48 % 7
    label = 5 * np.sin(hour / 4) + 4 * (day >= 5) + rng.normal(size=n)
    events = {"id": steps, "time": MONDAY + 1800 * steps, "prediction": np.zeros(n), "label": label}
    return events, {"hour_of_day": hour, "day_of_week": day}


@pytest.mark.parametrize("categorical", [[], ["day_of_week"]])
def test_the_calendar_of_references_events_and_late_labels_equals_columns_that_are_sent(categorical):
    events, calendar = week_after_week(4000)
    results = []
    for sent in (events, events | calendar):
        monitor = Monitor(task="regression", adapt=False, partition={"features": CALENDAR, "categorical": categorical})
        monitor.calibrate(part(sent, slice(1000)))
        later = part(sent, slice(1000, 3000))
        labels = later.pop("label")
        monitor.process(later)
        monitor.process({"id": later["id"], "label": labels, "time": later["time"] + 30_000})
        results.append(widths(monitor.process(part(sent, slice(3000, None)))))
    assert results[0].tolist() == results[1].tolist()
    assert results[0].mean() < 4  # 3.3 at best, and 14 without the calendar


def test_an_hour_that_is_sent_wins_row_by_row():
    trigger = {"paths": {"noon": {"always": True, "cuts": {"hour_of_day": [12, 12]}}}}
    monitor = Monitor(task="anomaly", trigger=trigger)
    noon = MONDAY + 12.5 * 3600
    events = {"score": [0.0] * 4, "time": [noon, noon, noon + 3600, noon + 3600], "hour_of_day": [None, 3, None, 12]}
    assert monitor.process(events)["accept"].tolist() == [True, False, False, True]


def test_a_segment_of_the_week_is_derived():
    events, _ = week_after_week(20_000)
    monitor = Monitor(task="regression", adapt=False, segments=["day_of_week"])
    monitor.process(events)
    off = [segment.rule for segment in monitor.snapshot().segments.worst if segment.column == "day_of_week"]
    assert any("5" in rule or "6" in rule for rule in off)


def test_the_calendar_needs_a_time():
    monitor = Monitor(task="anomaly", partition={"features": ["hour_of_day"]})
    for call in (monitor.process, monitor.calibrate):
        with pytest.raises(InputError, match="no column 'time'"):
            call({"score": [1.0]})
