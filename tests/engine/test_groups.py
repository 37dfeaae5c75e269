"""Many groups: each is decided as if it were alone, they come and go, and a label serves them all."""

import copy

import numpy as np
import pytest
from streams import assert_same, classification, in_pieces, regression, rows, size, window_sizes, with_late_labels

from cpmonitor import InputError, Monitor
from cpmonitor.engine.calibration.groups import Groups

N, GROUPS = 12_000, 40


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def interleaved(task, rng):
    """Groups of very different sizes. These settings draw nothing by an event's position."""
    version = rng.choice(GROUPS, N, p=rng.dirichlet(np.full(GROUPS, 0.5)))
    settings = {"task": task, "alpha": 0.1, "window": 300, "drift": False}
    if task == "anomaly":
        events = {"score": rng.normal(size=N) + version, "x": rng.random(N), "model_version": version}
        return settings | {"partition": {"features": ["x"], "method": "conformal_tree"}}, events | {"id": np.arange(N)}
    if task == "regression":
        events = regression(rng, N) | {"model_version": version}
        events["label"] *= 1 + version
        return settings, with_late_labels(events, 200, ["prediction"])
    events = classification(rng, N) | {"model_version": version}
    del events["embedding"]
    return settings | {"classes": [0, 1, 2]}, with_late_labels(events, 200, ["probs"])


@pytest.mark.parametrize("task", ["anomaly", "regression", "classification"])
def test_interleaved_groups_equal_a_monitor_for_each_whatever_the_batches(rng, task):
    settings, events = interleaved(task, rng)
    together = Monitor(**settings).process(events)
    assert_same(together, in_pieces(Monitor(**settings), events, [*range(200), *rng.integers(0, size(events), 100)]))
    for version in set(events["model_version"]):
        alone = Monitor(**settings).process(rows(events, events["model_version"] == version))
        assert_same(alone, rows(together, alone["id"].astype(int)))


def test_groups_come_and_go_alike_for_any_batches_and_restarts(rng):
    events = regression(rng, 4000) | {"model_version": np.arange(4000) // 150 + rng.geometric(0.5, 4000)}
    events = with_late_labels(events, 300, ["prediction"])
    whole, restarted = Monitor(task="regression", max_groups=4), Monitor(task="regression", max_groups=4)
    outs = []
    for piece in np.array_split(np.arange(8000), 37):
        restarted = copy.deepcopy(restarted)
        outs.append(in_pieces(restarted, rows(events, piece), [1, 2, 50]))
    assert_same(whole.process(events), {name: np.concatenate([out[name] for out in outs]) for name in outs[0]})
    first, second = whole.snapshot(), restarted.snapshot()
    assert repr((first.labels, first.groups, first.refused)) == repr((second.labels, second.groups, second.refused))
    assert min(first.evicted_groups, first.labels.expired["group_dropped"], first.refused["too_many_groups"]) > 10


def test_a_version_a_day_never_runs_out_of_room(rng):
    monitor = Monitor(task="regression", max_groups=64)
    for day in range(100):
        ids = np.arange(100) + 100 * day
        out = monitor.process({"id": ids, "prediction": np.zeros(100), "model_version": [f"day {day}"] * 100})
        assert "invalid" not in out["status"]
        monitor.label(ids[:30], rng.normal(size=30))
    snapshot = monitor.snapshot()
    assert window_sizes(monitor) == {f"day {day}": 30 for day in range(36, 100)}
    assert (snapshot.evicted_groups, snapshot.labels.expired["group_dropped"]) == (36, 36 * 70)
    assert snapshot.labels.pending == 64 * 70


def test_drop_retires_a_group_and_its_successor_gets_none_of_its_labels():
    monitor = Monitor(task="regression")
    monitor.process({"id": [1, 2, 3], "prediction": [0.0] * 3, "model_version": ["old", "old", "kept"]})
    monitor.drop("old")
    assert [(notice["type"], notice["pending"]) for notice in monitor.take_notices()] == [("group_dropped", 2)]
    monitor.process({"id": [4], "prediction": [0.0], "model_version": ["new"]})
    monitor.label([1, 2, 3], [0.0] * 3)
    assert window_sizes(monitor) == {"kept": 1, "new": 0}
    assert (monitor.snapshot().labels.pending, monitor.snapshot().evicted_groups) == (1, 0)
    with pytest.raises(InputError, match="no group 'old'"):
        monitor.drop("old")


@pytest.mark.parametrize("how", ["evicted", "dropped", "reset", "rescored", "unwatched"])
def test_an_incident_ends_with_its_group(rng, how):
    monitor = Monitor(task="anomaly", max_groups=2)
    monitor.process({"score": rng.normal(size=2500) + 3 * (np.arange(2500) > 2000), "model_version": ["a"] * 2500})
    assert monitor.verdict().level == "alarm"
    endings = {
        "evicted": lambda: monitor.process({"score": np.zeros(60), "model_version": ["b"] * 30 + ["c"] * 30}),
        "dropped": lambda: monitor.drop("a"),
        "reset": lambda: monitor.reset("a"),
        "rescored": lambda: monitor.reconfigure(stranger="smaller"),
        "unwatched": lambda: monitor.reconfigure(drift=False),
    }
    endings[how]()
    (incident,) = monitor.snapshot().incidents
    assert incident.ended is not None
    assert [notice["type"] for notice in monitor.take_notices()].count("incident_ended") == 1
    assert not (monitor.snapshot().alarm or monitor.snapshot().degraded)


def test_grouping_by_a_user_id_enters_python_seldom_and_the_verdict_says_so(rng, monkeypatch):
    tries, open_group = [], Groups.open
    monkeypatch.setattr(Groups, "open", lambda *arguments: tries.append(1) or open_group(*arguments))
    monitor = Monitor(task="anomaly", group_by=["user"], max_groups=100)
    monitor.process({"score": rng.normal(size=100), "user": np.arange(100)})
    assert monitor.verdict().headline == "There are too many groups"
    monitor.process({"score": rng.normal(size=9900), "user": np.arange(100, 10_000)})
    assert len(tries) < 10_000 / 8
    assert monitor.snapshot().all_groups.count == 100
    assert any("['user']" in reason and "take it out of group_by" in reason for reason in monitor.verdict().reasons)


def two_versions(monitor, ids, versions=("live", "shadow")):
    for version in versions:
        monitor.process({"id": ids, "prediction": np.zeros(len(ids)), "model_version": [version] * len(ids)})


def test_a_label_answers_its_id_in_every_group_once():
    monitor, ids = Monitor(task="regression"), np.arange(3000)
    two_versions(monitor, ids)
    monitor.label(ids, np.ones(3000))
    monitor.label(ids[:5], np.ones(5))
    labels = monitor.snapshot().labels
    assert window_sizes(monitor) == {"live": 3000, "shadow": 3000}
    assert (labels.pending, labels.expired["replaced"], labels.fates["repeated"]) == (0, 0, 5)


def test_a_label_waits_for_a_slower_model():
    monitor = Monitor(task="regression")
    two_versions(monitor, [0])
    two_versions(monitor, [1, 2], ["live"])
    monitor.label([1, 2, 3], [1.0] * 3)
    two_versions(monitor, [1, 2, 3], ["shadow"])
    two_versions(monitor, [3], ["live"])
    assert window_sizes(monitor) == {"live": 3, "shadow": 3}
    assert (monitor.snapshot().labels.pending, monitor.snapshot().labels.early) == (2, 0)


def test_an_id_that_is_used_again_does_not_get_its_old_label():
    monitor = Monitor(task="regression")
    two_versions(monitor, [1])
    monitor.label(1, 1.0)
    two_versions(monitor, [1])
    assert (window_sizes(monitor), monitor.snapshot().labels.pending) == ({"live": 1, "shadow": 1}, 2)
    monitor.label(1, 2.0)
    assert (window_sizes(monitor), monitor.snapshot().labels.pending) == ({"live": 2, "shadow": 2}, 0)


def test_a_label_that_names_a_value_answers_only_the_groups_that_have_it():
    monitor = Monitor(task="regression", group_by=["model", "horizon"])
    monitor.process({"id": [7] * 4, "prediction": [0.0] * 4, "model": list("aabb"), "horizon": [1, 2, 1, 2]})
    monitor.label(7, 1.0, group={"horizon": 2})
    assert window_sizes(monitor) == {"a/1": 0, "a/2": 1, "b/1": 0, "b/2": 1}
    monitor.label([7, 7], [None, 1.0], group={"model": ["a", "b"], "horizon": "1"})
    assert window_sizes(monitor) == {"a/1": 0, "a/2": 1, "b/1": 1, "b/2": 1}
    with pytest.raises(InputError, match="group names 'site'"):
        monitor.label(7, 1.0, group={"site": "x"})


def test_a_label_is_judged_in_each_group_against_that_groups_own_interval():
    monitor = Monitor(task="regression", rolling=False)
    monitor.calibrate({"prediction": np.zeros(9), "label": np.ones(9)})
    monitor.process({"id": [1] * 3, "prediction": [0.0, 50.0, 0.5], "model_version": list("abc")})
    monitor.label(1, 0.0)
    errors = {group.name: group.windows[0].errors for group in monitor.snapshot().groups if group.name}
    assert errors == {"a": 0, "b": 1, "c": 0}


def test_drop_makes_room_at_once():
    monitor = Monitor(task="anomaly", max_groups=1)
    assert monitor.process({"score": [1.0] * 2, "model_version": list("ab")})["status"][1] == "invalid"
    monitor.drop("a")
    assert monitor.process({"score": [1.0], "model_version": ["b"]})["status"][0] == "warming"


def test_the_same_values_in_other_columns_are_another_group():
    monitor = Monitor(task="anomaly", group_by=["a", "b"])
    monitor.process({"score": [1.0] * 4, "a": [1, 2, 1, None], "b": [2, 1, None, 1]})
    assert window_sizes(monitor) == {"1/2": 1, "2/1": 1, "1/": 1, "/1": 1}
