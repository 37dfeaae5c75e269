import numpy as np
import pytest

from cpmonitor import Monitor

PETS = {"task": "classification", "classes": ["cat", "dog"], "drift": False}


def pets(draws, size, strangers):
    chance = draws.random(size)
    labels = np.where(draws.random(size) < chance, "dog", "cat")
    return {"id": np.arange(size), "probs_dog": chance}, np.where(draws.random(size) < strangers, "ferret", labels)


def said(monitor):
    return " ".join(monitor.verdict().reasons)


@pytest.mark.parametrize("when", ["inline", "late", "early"])
def test_labels_of_an_undeclared_class_are_misses_and_the_class_is_named(when):
    events, labels = pets(np.random.default_rng(0), 3000, 0.04)
    monitor = Monitor(**PETS)
    if when == "early":
        monitor.label(events["id"], labels)
    out = monitor.process({**events, "label": labels} if when == "inline" else events)
    if when == "late":
        monitor.label(events["id"], labels)
    covered = sum(label in its_set for label, its_set in zip(labels, out["set"], strict=True))
    counts = monitor.snapshot().labels
    assert (counts.judged, counts.covered, sum(counts.fates.values())) == (3000, covered, 3000)
    assert sum(window.size for window in monitor.snapshot().groups[0].windows) == (labels != "ferret").sum()
    assert "undeclared_class" in monitor.verdict().findings
    assert "“ferret”" in said(monitor) and "`classes`" in said(monitor)


def test_an_undeclared_label_is_one_miss_for_each_prediction_that_it_answers():
    monitor = Monitor(**PETS)
    monitor.process({"id": [1, 1], "model_version": ["a", "b"], "probs_dog": [0.5, 0.5]})
    monitor.label([1, 1, 2], ["ferret"] * 3)
    assert (monitor.snapshot().labels.judged, monitor.snapshot().labels.covered) == (2, 0)


class Stream:
    """An event a minute, whose labels come when the test says."""

    def __init__(self):
        self.monitor = Monitor(task="regression", drift=False)
        self.draws = np.random.default_rng(1)
        self.sent = 0

    def predict(self, size):
        ids = self.sent + np.arange(size)
        self.sent += size
        self.monitor.process({"id": ids, "time": 1.7e9 + 60 * ids, "prediction": np.zeros(size)})
        return ids

    def label(self, ids):
        self.monitor.label(ids, self.draws.normal(size=len(ids)))

    def days(self, count):
        for _ in range(count):
            self.label(self.predict(1440))


def test_labels_are_old_only_against_their_usual_gap():
    stream = Stream()
    stream.days(5)
    stream.predict(2 * 1440)
    assert stream.monitor.verdict().level == "ok"
    ids = stream.predict(2 * 1440)
    verdict = stream.monitor.verdict()
    assert (verdict.level, verdict.headline) == ("warning", "Coverage is unknown")
    assert "5,760 events and 4 days ago" in verdict.reasons[0]
    assert "within chance" not in said(stream.monitor)
    stream.label(ids)
    assert stream.monitor.verdict().level == "ok"


@pytest.mark.parametrize(("shift", "label", "cause"), [(10**6, 0.0, "matched no"), (0, "n/a", "were refused")])
def test_labels_that_are_of_no_use_make_coverage_unknown_at_once(shift, label, cause):
    stream = Stream()
    stream.days(5)
    stream.monitor.label(stream.predict(1440) + shift, [label] * 1440)
    assert stream.monitor.verdict().headline == "Coverage is unknown"
    assert cause in said(stream.monitor)


def test_labels_for_other_shards_are_no_finding():
    stream = Stream()
    for _ in range(8):
        ids = stream.predict(500)
        for shard in (1, 0, 2, 3):
            stream.label(ids + shard * 10**6)
            assert stream.sent <= 1500 or stream.monitor.verdict().level == "ok"


def test_a_share_of_refused_labels_is_a_warning():
    stream = Stream()
    stream.days(3)
    labels = [label if index % 3 else "n/a" for index, label in enumerate(stream.draws.normal(size=1440).tolist())]
    stream.monitor.label(stream.predict(1440), labels)
    assert stream.monitor.verdict().findings == ("labels_refused",)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("keys", [{}, {"partition": {"features": ["x"]}}])
def test_labelled_signal_does_not_count_against_the_flag_rate(late, keys):
    draws, size = np.random.default_rng(2), 20_000
    monitor = Monitor(task="anomaly", rolling=False, drift=False, labels={}, **keys)
    x, is_signal = draws.random(size), draws.random(size) < 0.02
    monitor.calibrate({"x": x, "score": draws.normal(size=size) + 3 * (x > 0.5)})
    events = {"id": np.arange(size), "x": x, "score": draws.normal(size=size) + 3 * (x > 0.5) + 5 * is_signal}
    monitor.process(events if late else {**events, "label": is_signal})
    if late:
        assert monitor.verdict().level == "alarm"
        monitor.label(events["id"], is_signal)
    assert monitor.verdict().level == "ok"
