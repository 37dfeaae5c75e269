"""Ids that mean different events in different groups, and wild times."""

import copy

import numpy as np
import pytest

from cpmonitor import Monitor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def predict(monitor, ids, version, prediction=0):
    monitor.process({"id": ids, "prediction": np.full(len(ids), prediction), "model_version": [version] * len(ids)})


def asks_for_groups(monitor):
    return any("with each label" in reason for reason in monitor.verdict().reasons)


def test_a_new_version_whose_ids_restart_gets_its_own_labels(rng):
    monitor, ids = Monitor(task="regression"), np.arange(2000)
    for version in range(3):
        predict(monitor, ids, version, 100 * version)
        monitor = copy.deepcopy(monitor)
        monitor.label(ids, 100 * version + rng.normal(size=2000))
    snapshot = monitor.snapshot()
    assert all(group.windows[0].threshold < 3 for group in snapshot.groups)
    assert (snapshot.labels.judged, snapshot.labels.fates["repeated"]) == (6000, 0)
    assert asks_for_groups(monitor)


def test_labels_that_contradict_each_other_stop_joining_until_they_name_their_group(rng):
    monitor, means = Monitor(task="regression", group_by=["store"]), 100.0 * np.arange(5)
    for day in range(100):
        monitor.process({"id": [day] * 5, "prediction": means, "store": range(5)})
        monitor.label([day] * 5, means + rng.normal(size=5))
    monitor = copy.deepcopy(monitor)
    assert monitor.snapshot().labels.judged <= 3 * 5
    assert asks_for_groups(monitor)
    monitor.reset()
    for day in range(3, 100):
        monitor.label([day] * 5, means + rng.normal(size=5), group={"store": range(5)})
    assert all(group.windows[0].threshold < 5 for group in monitor.snapshot().groups)


def test_a_slower_model_gets_its_labels_despite_a_rare_correction(rng):
    monitor = Monitor(task="regression")
    predict(monitor, [-1], "live"), predict(monitor, [-1], "shadow")
    for ids in np.arange(2000).reshape(-1, 100):
        predict(monitor, ids, "live")
        monitor.label(np.r_[ids[0], ids], rng.normal(size=101))
        predict(monitor, ids, "shadow")
    assert monitor.snapshot().labels.judged == 4000
    assert not asks_for_groups(monitor)


def test_no_held_label_is_used_again_after_contradictions(rng):
    monitor, ids = Monitor(task="regression"), np.arange(100)
    predict(monitor, [-1], "a"), predict(monitor, [-1], "b")
    predict(monitor, ids, "a")
    monitor.label(np.r_[ids, ids[:5]], rng.normal(size=105))
    predict(monitor, ids, "b")
    assert monitor.snapshot().labels.judged == 100


@pytest.mark.parametrize(("step_s", "wild"), [(3600, 5), (3600, 50), (0.5, 500)])
def test_a_run_of_times_a_year_ahead_expires_nothing(step_s, wild):
    monitor, times = Monitor(task="regression"), 1.7e9 + step_s * np.arange(2000)
    times[1000 : 1000 + wild] += 365 * 86_400
    monitor.process({"id": np.arange(2000), "prediction": np.zeros(2000), "time": times})
    assert (monitor.snapshot().labels.pending, monitor.snapshot().time) == (2000, times[-1])


def test_a_real_pause_of_a_year_expires_predictions_in_the_end():
    monitor, times = Monitor(task="regression"), 1.7e9 + 3600.0 * np.arange(400)
    times[100:] += 365 * 86_400
    monitor.process({"id": np.arange(400), "prediction": np.zeros(400), "time": times})
    assert monitor.snapshot().labels.expired["too_old"] == 100


def test_a_pause_after_a_wild_time_is_no_skew():
    monitor, times = Monitor(task="anomaly"), 1.7e9 + np.arange(2000) / 10
    times[50] += 1e6
    times[1000:] += 30
    monitor.process({"score": np.zeros(2000), "time": times})
    assert monitor.snapshot().skew.events == 1
