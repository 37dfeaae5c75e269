"""Ordinary mistakes with references, resets and settings, and the ways to undo them."""

import copy

import numpy as np
import pytest
from streams import assert_same, classification, covered, engine, rows, spread, window_sizes

from cpmonitor import Monitor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def scores(rng, n, mean=0, version=None):
    return {"score": rng.normal(mean, size=n), **({"model_version": [version] * n} if version else {})}


def thresholds(monitor):
    return {group.name: group.windows[0].threshold for group in monitor.snapshot().groups}


def test_coverage_holds_after_a_reset_while_labels_are_pending(rng):
    monitor, delay = Monitor(task="regression", drift=False), 50
    labels, hits = rng.normal(size=30_000), []
    for ids in np.arange(30_000).reshape(-1, 10):
        if ids[0] == 20_000:
            monitor.reset()
        hits.append(covered(monitor.process({"id": ids, "prediction": np.zeros(10)}), labels[ids]))
        if ids[0] >= delay:
            monitor.label(ids - delay, labels[ids - delay])
    assert np.mean(hits[2500:]) == pytest.approx(0.9, abs=spread(0.1, 5000))
    steering = monitor._engine.state()["in_force"]["groups"][0]["group"]["steering"]
    assert delay <= steering["delay"][0] <= delay + 10


@pytest.mark.parametrize("rolling", [False, True])
@pytest.mark.parametrize("group", [None, "v1"])
def test_the_first_sample_after_a_reset_replaces_the_reference(rng, rolling, group):
    monitor, right = Monitor(task="anomaly", rolling=rolling), scores(rng, 3000)
    monitor.calibrate(scores(rng, 3000, mean=5))
    monitor.process(scores(rng, 100, version="v1"))
    monitor.reset(group)
    assert thresholds(monitor)["v1"] > 6
    monitor = copy.deepcopy(monitor)
    monitor.calibrate(right, group)
    assert (window_sizes(monitor)["v1"], thresholds(monitor)["v1"]) == (3000, np.sort(right["score"])[-30])
    monitor.calibrate(scores(rng, 1000), group)
    monitor.reset()
    assert window_sizes(monitor)["v1"] == 4000


def test_a_frozen_group_leaves_the_shared_reference_for_its_own(rng):
    monitor = Monitor(task="anomaly", rolling=False)
    monitor.calibrate(scores(rng, 3000, mean=5))
    monitor.process(scores(rng, 10, version="v1"))
    monitor.calibrate(scores(rng, 2000), group="v1")
    assert window_sizes(monitor) == {"": 3000, "v1": 2000}


def test_a_dropped_group_loses_the_sample_that_it_was_given(rng):
    monitor = Monitor(task="anomaly")
    monitor.calibrate(scores(rng, 3000), group="v1")
    monitor.drop("v1")
    assert monitor.process(scores(rng, 1, version="v1"))["status"].tolist() == ["warming"]


def test_a_sample_for_all_leaves_a_warm_group_alone(rng):
    monitor = Monitor(task="anomaly")
    monitor.process(scores(rng, 2000, version="warm"))
    monitor.process(scores(rng, 10, version="warming"))
    monitor.calibrate(scores(rng, 1000, mean=5))
    assert window_sizes(monitor) == {"warm": 2000, "warming": 1010}


def test_the_only_reference_serves_events_without_a_version_and_a_group_without_one_is_named(rng):
    monitor = Monitor(task="anomaly", rolling=False, drift=False)
    monitor.calibrate(scores(rng, 3000, version="v1"))
    assert monitor.process(scores(rng, 100, mean=10))["flag"].all()
    assert monitor.snapshot().without_reference == ()
    monitor.process(scores(rng, 200, version="v2"))
    assert any("stream alone: “v2”" in reason for reason in monitor.verdict().reasons)


def test_the_default_cap_on_groups_allows_for_a_large_shared_reference(rng):
    reference = scores(rng, 200_000)
    for keywords, group, most in (({}, None, 500), ({}, "v1", 1000), ({"max_groups": 900}, None, 900)):
        monitor = engine(task="anomaly", rolling=False, drift=False, **keywords)
        monitor.calibrate(reference, group)
        assert monitor.most_groups == most


def test_lower_limits_shrink_what_is_held_and_say_so():
    monitor, ids = Monitor(task="regression", group_by=["g"]), np.arange(100_000)
    monitor.calibrate({"prediction": np.zeros(100), "label": np.full(100, 0.5), "g": [9] * 100})
    monitor.freeze()
    monitor.process({"id": ids, "prediction": ids, "g": ids // 10_000})
    assert monitor.reconfigure(labels={"max_pending": 100}, max_groups=5) == [
        "the 5 groups that have been idle longest are dropped",
        "the oldest 99,900 predictions stop waiting for labels",
    ]
    assert set(window_sizes(monitor)) == set("56789")
    assert sum(len(page["numbers"]) for page in monitor._engine.state()["in_force"]["pending"]["pages"]) == 100
    monitor = copy.deepcopy(monitor)
    monitor.label(ids[-200:], ids[-200:])
    labels = monitor.snapshot().labels
    assert (labels.judged, labels.covered, labels.fates["too_late"], labels.pending) == (100, 100, 100, 0)
    assert labels.expired["table_full"] == 99_900


def test_a_value_that_was_given_outlasts_other_changes_though_it_was_the_default():
    given, derived = copy.deepcopy(Monitor(task="anomaly", window=10_000)), Monitor(task="anomaly")
    given.reconfigure(alpha=1e-3), derived.reconfigure(alpha=1e-3)
    assert (given.settings.window, derived.settings.window) == (10_000, 100_000)
    given.reconfigure(window=None), given.reconfigure(alpha=1e-2)
    assert given.settings.window == 10_000


@pytest.mark.parametrize("columns", [{}, {"block": [None, 1]}])
def test_waiting_settings_apply_when_the_block_column_stops_coming(columns):
    monitor = Monitor(task="anomaly")
    monitor.process({"score": [1.0], "block": [1]})
    monitor.reconfigure(alpha=0.05)
    monitor.process({"score": [1.0], "block": [1]})
    assert monitor.settings.alpha == 0.01
    monitor.process({"score": [1.0, 1.0], **columns})
    assert (monitor.settings.alpha, monitor.snapshot().waiting_config) == (0.05, None)


def test_a_blocks_summary_describes_a_bounded_number_of_groups():
    monitor = Monitor(task="anomaly", drift=False)
    monitor.process({"score": np.zeros(100), "model_version": np.arange(100)})
    monitor.process({"score": np.zeros(1003), "model_version": [0] * 1003, "block": np.arange(1003)})
    assert [len(notice["groups"]) for notice in monitor.take_notices()] == [64] * 1000 + [1] * 2


@pytest.mark.parametrize("per_class", [True, False])
@pytest.mark.parametrize("partition", [None, {"features": ["x"]}])
def test_a_further_class_keeps_the_others_windows_steering_and_pending_predictions(rng, per_class, partition):
    events = classification(rng, 3000) | {"id": np.arange(3000)}
    labels = events.pop("label")
    monitor = Monitor(task="classification", classes=[0, 1, 2], per_class=per_class, partition=partition, drift=False)
    monitor.process(rows(events | {"label": labels}, slice(2000)))
    monitor.process(rows(events, slice(2000, 2500)))
    monitor.label(2999, 1)
    unchanged = copy.deepcopy(monitor)
    assert monitor.reconfigure(classes=[0, "new", 1, 2]) == []
    monitor, later = copy.deepcopy(monitor), rows(events, slice(2500, None))
    for each in (monitor, unchanged):
        each.label(np.arange(2001, 2500), labels[2001:2500])
    out = monitor.process(later | {"probs": np.insert(later["probs"], 1, 0, axis=1)})
    assert [set(each) - {"new"} for each in out["set"]] == list(map(set, unchanged.process(later)["set"]))
    monitor.label(2000, "new")
    assert monitor.snapshot().labels.by_class == unchanged.snapshot().labels.by_class | {"new": (1, 0)}


def test_a_removed_class_takes_only_its_own_window(rng):
    monitor = Monitor(task="classification", classes=[0, 1, 2])
    monitor.calibrate(classification(rng, 1000))
    monitor.label(["early"], [1])
    first, _, last = monitor.snapshot().groups[0].windows
    assert "classes 1 are dropped" in monitor.reconfigure(classes=[0, 2])[0]
    monitor.reset()
    assert monitor.snapshot().groups[0].windows == (first, last)
    events = {"id": ["early"], "probs": [[0.5, 0.5]]}
    assert_same(copy.deepcopy(monitor).process(events), monitor.process(events))
    assert monitor.snapshot().labels.judged == 0
