"""An anomaly's label may name its signal."""

import pickle

import numpy as np
import pytest

from cpmonitor import Monitor
from cpmonitor.formats.files.events import read_table
from cpmonitor.views.readouts import tiles


def calibrated(**settings):
    monitor = Monitor(task="anomaly", **settings)
    monitor.calibrate({"score": np.linspace(0, 1, 1000)})
    return monitor


def test_efficiency_is_counted_by_name_and_signal_does_not_calibrate():
    monitor = calibrated()
    monitor.process({"score": [2, 0.5, 2, 2, 0.5], "label": ["zprime", "zprime", "4top", 1, "background"]})
    snapshot = monitor.snapshot()
    assert snapshot.labels.by_signal == {"zprime": (2, 1), "4top": (1, 1)}
    assert snapshot.labels.by_class == {"background": (1, 1), "signal": (4, 3)}
    assert snapshot.all_groups.scores == 1001
    assert ("Efficiency for zprime", "of 2 labelled events") in [(label, note) for label, _, note in tiles(snapshot)]


def test_late_and_early_names_outlive_a_restart():
    monitor = calibrated(labels={})
    monitor.process({"id": [1], "score": [2.0]})
    monitor.label([2], ["early"])
    monitor = pickle.loads(pickle.dumps(monitor))
    monitor.label([1], ["late"])
    monitor.process({"id": [2], "score": [0.5]})
    assert monitor.snapshot().labels.by_signal == {"early": (1, 0), "late": (1, 1)}
    assert monitor.snapshot().all_groups.judged == 0


@pytest.mark.parametrize("label", ["bkg", "Normal", " Background ", "0.0", "FALSE", "nan", "N/A", "-1", 2, "?", [1, 1]])
def test_what_is_surely_no_signal_calibrates(label):
    monitor = calibrated()
    monitor.process({"score": [0.5], "label": [label]})
    assert monitor.snapshot().labels.by_class["signal"] == (0, 0)
    assert monitor.snapshot().all_groups.scores == 1001


def test_names_are_bounded_and_a_reference_uses_none_up():
    monitor = Monitor(task="anomaly")
    assert monitor.calibrate({"score": np.arange(300.0), "label": [0] * 200 + [f"r{i}" for i in range(100)]}) == 200
    monitor.process({"score": np.full(100, 999.0), "label": [f"s{i}" for i in range(100)]})
    by_signal = monitor.snapshot().labels.by_signal
    assert list(by_signal) == [*(f"s{i}" for i in range(64)), "(other)"]
    assert by_signal["(other)"] == (36, 36)


@pytest.mark.parametrize(("shift", "is_doubted"), [(0, True), (0.5, False)])
def test_a_name_that_behaves_as_background_is_a_finding(shift, is_doubted):
    monitor = calibrated()
    monitor.process({"score": np.random.default_rng(0).random(500) + shift, "label": ["qcd"] * 500})
    assert ("signal_like_background" in monitor.verdict().findings) == is_doubted


def test_a_csv_may_mix_names_and_numbers(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("score,label\n0.5,0\n2,1.0\n2,zprime\n0.5,\n")
    monitor = calibrated()
    monitor.process(read_table(path, monitor.settings))
    assert monitor.snapshot().labels.by_signal == {"zprime": (1, 1)}
    assert monitor.snapshot().labels.by_class["signal"] == (2, 2)
