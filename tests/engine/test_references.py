"""All of a reference counts, and it serves every group that has none of its own for as long as the monitor lives."""

import copy

import numpy as np
import pandas as pd
import pytest
from streams import assert_same, classification, jets, spread, window_sizes

from cpmonitor import InputError, Monitor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def written(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def p_value(monitor, score, **group):
    event = {name: [value] for name, value in {"score": score, "calibrate": False, **group}.items()}
    return monitor.process(event)["p_value"][0]


@pytest.mark.parametrize("rolling", [False, True])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("partition", [None, {"features": ["x"]}, {"features": ["x"], "method": "conformal_tree"}])
def test_a_long_sorted_reference_counts_fairly(rng, rolling, order, partition):
    monitor = Monitor(task="anomaly", alpha=0.05, window=4000, rolling=rolling, partition=partition)
    assert monitor.calibrate({"score": np.sort(rng.normal(size=20_000))[::order], "x": rng.random(20_000)}) == 20_000
    out = monitor.process({"score": rng.normal(size=2000), "x": rng.random(2000)})
    assert abs(out["flag"].mean() - 0.05) < spread(0.05, 2000, 4000)
    assert not out["drift"].any()


def test_a_frozen_window_holds_the_whole_reference_also_in_a_copy_and_under_new_settings():
    monitor = Monitor(task="anomaly", window=200, rolling=False)
    monitor.calibrate({"score": np.arange(999.0)})
    assert p_value(monitor, 989.5) == 10 / 1000
    monitor = copy.deepcopy(monitor)
    assert monitor.reconfigure(alpha=0.02) == []
    monitor.process({"score": np.zeros(50)})
    assert p_value(monitor, 989.5) == p_value(monitor, 989.5, model_version="new") == 10 / 1000


def test_a_short_reference_keeps_a_frozen_window_closed():
    monitor = Monitor(task="anomaly", rolling=False)
    monitor.calibrate({"score": np.arange(199.0)})
    monitor.process({"score": np.zeros(100), "model_version": ["", "a"] * 50})
    assert window_sizes(monitor) == {"": 199, "a": 199}


@pytest.mark.parametrize("partition", [None, {"features": ["mass"]}])
def test_a_reference_without_versions_serves_each_version(rng, partition):
    reference, events = jets(rng, 5000), jets(rng, 1000)
    plain, versioned = (Monitor(task="anomaly", rolling=False, partition=partition) for _ in range(2))
    plain.calibrate(reference), versioned.calibrate(reference)
    out = versioned.process(events | {"model_version": rng.choice(["a", "b"], 1000)})
    assert set(out["status"]) == {"ok"}
    assert_same(out, plain.process(events))


def test_a_reference_that_comes_late_serves_the_groups_that_are_there():
    monitor = Monitor(task="anomaly")
    monitor.calibrate({"score": np.arange(200.0)}, group="own")
    monitor.process({"score": [1.0], "model_version": ["early"]})
    monitor.calibrate({"score": np.arange(300.0)})
    assert window_sizes(monitor) == {"own": 200, "early": 301}


def test_the_reference_with_the_most_of_a_groups_values_serves_it():
    monitor = Monitor(task="anomaly", group_by=["site", "version"], rolling=False)
    monitor.calibrate({"score": np.zeros(99)})
    monitor.calibrate({"score": np.zeros(199), "site": ["x"] * 199})
    monitor.calibrate({"score": np.zeros(399), "site": ["x"] * 399, "version": [2] * 399})
    served = [p_value(monitor, 1.0, site=site, version=version) for site, version in [("y", 2), ("x", 1), ("x", 2)]]
    assert served == [1 / 100, 1 / 200, 1 / 400]


@pytest.mark.parametrize(
    ("how", "own"), [("evicted", False), ("evicted", True), ("reset", False), ("reset", True), ("dropped", False)]
)
def test_a_group_begins_again_from_its_reference(how, own):
    monitor = Monitor(task="anomaly", max_groups=2)
    monitor.calibrate({"score": np.arange(199.0)}, group="a" if own else None)
    monitor.process({"score": np.full(300, 1e6), "model_version": ["a"] * 300})
    monitor = copy.deepcopy(monitor)
    if how == "evicted":
        monitor.process({"score": np.zeros(200), "model_version": ["b"] * 100 + ["c"] * 100})
        assert "a" not in window_sizes(monitor)
    else:
        monitor.drop("a") if how == "dropped" else monitor.reset("a")
    assert p_value(monitor, 500.0, model_version="a") == 1 / 200


def test_a_group_that_rolls_leaves_the_reference_as_it_was(rng):
    reference, events = jets(rng, 3000), jets(rng, 2000)
    used, fresh = (Monitor(task="anomaly", window=2000, partition={"features": ["mass"]}) for _ in range(2))
    used.calibrate(reference), fresh.calibrate(reference)
    used.process(jets(rng, 5000, shift=30) | {"model_version": ["a"] * 5000})
    events |= {"model_version": ["b"] * 2000, "calibrate": [False] * 2000}
    np.testing.assert_array_equal(used.process(events)["p_value"], fresh.process(events)["p_value"])


@pytest.mark.parametrize("block", [{}, {"block": [1]}])
@pytest.mark.parametrize("rolling", [False, True])
def test_reset_reads_a_replaced_file(tmp_path, rolling, block):
    monitor = Monitor(task="anomaly", rolling=rolling, reference=written(tmp_path / "a.csv", score=range(199)))
    monitor.process({"score": [1.0], "model_version": ["a"], **block})
    written(tmp_path / "a.csv", score=range(399))
    monitor.reset()
    assert p_value(monitor, 1e6, model_version="a") == p_value(monitor, 1e6, model_version="b") == 1 / 400


@pytest.mark.parametrize(("rolling", "scores"), [(False, 399), (True, 200)])
def test_a_reload_reads_a_replaced_file_and_keeps_what_a_rolling_window_has_learned(tmp_path, rolling, scores):
    monitor = Monitor(task="anomaly", rolling=rolling, reference=written(tmp_path / "a.csv", score=range(199)))
    monitor.process({"score": [1.0]})
    monitor = copy.deepcopy(monitor)
    assert (monitor.reconfigure(), monitor.take_notices()) == ([], [])
    written(tmp_path / "a.csv", score=range(399))
    assert monitor.reconfigure() == ([] if rolling else ["the windows are filled from the reference again"])
    monitor.process({"score": [1.0], "model_version": ["new"], "calibrate": [False]})
    assert window_sizes(monitor) == {"": scores, "new": 399}


def test_a_file_that_is_gone_serves_as_it_was_read_and_a_spoiled_one_changes_nothing(tmp_path):
    monitor = Monitor(task="anomaly", rolling=False, reference=written(tmp_path / "a.csv", score=range(199)))
    written(tmp_path / "a.csv", loss=range(399))
    with pytest.raises(InputError, match="a.csv.*'score'"):
        monitor.reset()
    assert p_value(monitor, 1e6) == 1 / 200
    (tmp_path / "a.csv").unlink()
    monitor.reset()
    assert p_value(monitor, 1e6) == 1 / 200


def test_a_file_that_leaves_the_settings_serves_no_new_group(tmp_path):
    monitor = Monitor(task="anomaly", reference=written(tmp_path / "a.csv", score=range(199)))
    monitor.reconfigure(reference=None)
    monitor.process({"score": [1.0], "model_version": ["new"]})
    assert window_sizes(monitor) == {"": 199, "new": 1}


def test_a_reference_of_logits_is_an_error_and_a_few_bad_rows_are_counted(rng):
    monitor, events = Monitor(task="classification", classes=[0, 1, 2]), classification(rng, 3000)
    logits = rng.normal(size=(3000, 3))
    assert ((logits >= 0) & (logits <= 1)).all(axis=1).sum() > 50  # these would calibrate
    with pytest.raises(InputError, match="of the reference's 3,000 rows are refused; 'probs.*from 0 to 1"):
        monitor.calibrate(events | {"probs": logits})
    assert monitor.snapshot().groups == ()
    events["probs"][:100] = -1
    assert monitor.calibrate(events) == 2900
    assert monitor.snapshot().refused == {"bad_probability": 100}


@pytest.mark.parametrize("as_reference", [False, True])
def test_known_signal_does_not_calibrate(rng, as_reference):
    signal = rng.random(10_000) < 0.1
    events = {"score": rng.normal(size=10_000) + 3 * signal, "label": signal}
    monitor = Monitor(task="anomaly")
    monitor.calibrate(events) if as_reference else monitor.process(events)
    assert window_sizes(monitor) == {"": np.sum(~signal)}
    assert monitor.thresholds()["threshold"][0] < 2.6  # 2.33 for the background alone, and 4.3 with the signal


def test_a_reference_in_two_parts_serves_a_new_group_whole():
    monitor = Monitor(task="anomaly")
    monitor.calibrate({"score": np.arange(100.0)}), monitor.calibrate({"score": np.arange(99.0)})
    assert p_value(monitor, 1e6) == p_value(monitor, 1e6, model_version="new") == 1 / 200


def test_a_new_file_serves_a_rolling_group_that_is_still_warming(tmp_path):
    monitor = Monitor(task="anomaly")
    monitor.process({"score": np.zeros(155), "model_version": ["warming"] * 5 + ["warm"] * 150})
    monitor.reconfigure(reference=written(tmp_path / "a.csv", score=range(199)))
    assert window_sizes(monitor) == {"warming": 199, "warm": 150}


def test_a_window_that_stops_rolling_takes_the_whole_file_and_one_that_starts_rolls(tmp_path):
    monitor = Monitor(task="anomaly", window=200, reference=written(tmp_path / "a.csv", score=range(999)))
    monitor.reconfigure(rolling=False)
    assert p_value(monitor, 1e6) == 1 / 1000
    assert monitor.reconfigure(rolling=True) == ["windows keep their newest 200 scores"]
    monitor.process({"score": np.full(200, 2e6)})
    assert (p_value(monitor, 1e6), window_sizes(monitor)) == (1, {"": 200})


def test_references_are_bounded_by_max_groups():
    monitor = Monitor(task="anomaly", max_groups=2)
    with pytest.raises(InputError, match="3 groups, and max_groups is 2"):
        monitor.calibrate({"score": [1.0] * 3, "model_version": list("abc")})
    for version in "abcdef":
        monitor.calibrate({"score": np.arange(199.0)}, group=version)
    assert [notice["type"] for notice in monitor.take_notices()] == ["reference_dropped"] * 2
    monitor.drop("a"), monitor.drop("b")
    assert (p_value(monitor, 1e6, model_version="c"), p_value(monitor, 1e6, model_version="f")) == (1, 1 / 200)


def test_neighbours_survive_a_restart_and_a_reload(rng):
    monitor, events = Monitor(task="classification", classes=[0, 1, 2], nonconformity="knn"), classification(rng, 200)
    monitor.calibrate(classification(rng, 600))
    twin = copy.deepcopy(monitor)
    twin.reconfigure(max_groups=5)
    assert_same(twin.process(events), monitor.process(events))


def test_a_frozen_reference_in_parts_counts_whole_and_a_later_one_takes_its_place():
    rng, monitor = np.random.default_rng(0), Monitor(task="anomaly", rolling=False)
    for part in np.split(-np.sort(-rng.normal(size=40_000)), 4):
        monitor.calibrate({"score": part})
    assert monitor.process({"score": rng.normal(size=40_000)})["flag"].mean() == pytest.approx(0.01, abs=0.003)
    monitor.calibrate({"score": rng.normal(-3, size=10_000)})
    assert monitor.process({"score": rng.normal(-3, size=40_000)})["flag"].mean() == pytest.approx(0.01, abs=0.005)
