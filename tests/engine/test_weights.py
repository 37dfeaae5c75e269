"""Weighted references calibrate an unweighted stream, and claim no more than they are worth."""

import pickle

import numpy as np
import pytest

from cpmonitor import Monitor
from cpmonitor.errors import InputError


def prescaled(rng, events, is_common, prescale=10.0):
    weight = np.where(is_common, prescale, 1.0)
    kept = rng.random(len(weight)) < 1 / weight
    return {name: values[kept] for name, values in (events | {"weight": weight}).items()}


def with_negative_weights(rng, events, column, shift):
    """Shifted rows that cancel each other."""
    kind = rng.random(len(events[column]))
    return events | {column: events[column] + shift * (kind > 0.7), "weight": np.where(kind > 0.85, -1.0, 1.0)}


def weighted(kind, rng, events):
    if kind == "prescaled":
        return prescaled(rng, events, events["score"] < np.quantile(events["score"], 0.8))
    return with_negative_weights(rng, events, "score", 0.7)


def assert_near(errors, alpha, scores):
    assert abs(errors.mean() - alpha) < 4 * np.sqrt(alpha * (1 / scores + 1 / len(errors)))


@pytest.mark.parametrize("rolling", [False, True])
@pytest.mark.parametrize("kind", ["prescaled", "negative"])
def test_a_sorted_weighted_reference_gives_alpha_and_no_alarm(kind, rolling):
    rng = np.random.default_rng(1)
    sample = weighted(kind, rng, {"score": np.sort(rng.normal(size=100_000))})
    monitor = Monitor(task="anomaly", rolling=rolling, window=50_000)
    monitor.calibrate(sample)
    scores = monitor.snapshot().all_groups.effective_scores
    assert_near(monitor.process({"score": rng.normal(size=20_000 if rolling else 300_000)})["flag"], 0.01, scores)
    assert monitor.snapshot().incident_count == 0
    assert monitor.verdict().level == "ok"


@pytest.mark.parametrize("kind", ["prescaled", "negative"])
def test_the_effective_size_gives_the_spread_of_the_rate(kind):
    rng = np.random.default_rng(2)
    pulls = []
    for _ in range(100):
        monitor = Monitor(task="anomaly", alpha=0.05, rolling=False, drift=False)
        monitor.calibrate(weighted(kind, rng, {"score": rng.random(5000) * 5}))
        snapshot = monitor.snapshot()
        rate = 1 - snapshot.groups[0].windows[0].threshold / 5
        pulls.append((rate - 0.05) / np.sqrt(0.05 * 0.95 / snapshot.all_groups.effective_scores))
    assert abs(np.mean(pulls)) < 0.5
    assert 0.5 < np.std(pulls) < 1.3


def test_a_few_heavy_rows_do_not_end_the_warm_up():
    monitor = Monitor(task="anomaly")
    monitor.calibrate({"score": np.arange(50.0), "weight": np.full(50, 1e6)})
    assert monitor.snapshot().all_groups.scores == 50
    assert monitor.snapshot().groups[0].warming


def test_a_tight_path_is_resolved_and_the_bands_still_go_by_alpha():
    rng = np.random.default_rng(3)
    scores = rng.normal(size=300_000)
    monitor = Monitor(task="anomaly", rolling=False, trigger={"paths": {"rare": {"alpha": 1e-4}}})
    monitor.calibrate(prescaled(rng, {"score": scores}, scores < 3))
    totals = pickle.loads(pickle.dumps(monitor)).snapshot().all_groups
    assert totals.scores > 250_000
    assert 25_000 < totals.effective_scores < 45_000


@pytest.mark.parametrize("kind", ["prescaled", "negative"])
def test_a_partition_fits_the_weighted_distribution(kind):
    rng = np.random.default_rng(4)

    def events(size):
        mass = rng.random(size)
        return {"mass": mass, "score": 2 * mass + rng.normal(size=size)}

    sample = events(200_000)
    if kind == "prescaled":
        sample = prescaled(rng, sample, (sample["score"] < 2) & (sample["mass"] < 0.5))
    else:
        sample = with_negative_weights(rng, sample, "score", 3 * sample["mass"])
    monitor = Monitor(task="anomaly", alpha=0.05, rolling=False, partition={"features": ["mass"]})
    monitor.calibrate(sample)
    scores = monitor.snapshot().all_groups.effective_scores
    live = events(200_000)
    flags = monitor.process(live)["flag"]
    assert_near(flags, 0.05, scores)
    for quarter in range(4):
        assert_near(flags[(live["mass"] * 4).astype(int) == quarter], 0.05, scores / 8)  # the fit errs as well


def test_intervals_of_each_group():
    rng = np.random.default_rng(5)
    site = rng.integers(1, 3, 40_000)
    events = {"site": site, "prediction": np.zeros(len(site)), "label": site * rng.normal(size=len(site))}
    monitor = Monitor(task="regression", rolling=False, group_by=["site"], columns={"weight": "w"})
    sample = prescaled(rng, events, np.abs(events["label"]) < 1)
    monitor.calibrate({"w": sample.pop("weight"), **sample})
    upper = monitor.process({"site": [1, 2], "prediction": [0.0, 0.0]})["upper"]
    assert upper == pytest.approx([1.645, 3.29], rel=0.04)


def test_sets_cover_each_class():
    rng = np.random.default_rng(6)

    def events(size):
        probs = rng.random(size)
        return {"probs": probs, "label": (rng.random(size) < probs) * 1}

    sample = events(60_000)
    monitor = Monitor(task="classification", classes=[0, 1], rolling=False)
    monitor.calibrate(prescaled(rng, sample, np.abs(sample["probs"] - sample["label"]) < 0.5))
    live = events(40_000)
    sets = monitor.process(live)["set"]
    missed = np.array([label not in members for label, members in zip(live["label"].tolist(), sets, strict=True)])
    for label in (0, 1):
        assert_near(missed[live["label"] == label], 0.1, 10_000)
    assert monitor.snapshot().incident_count == 0


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([1, np.nan, 1, 1], "not a finite number in 1 .* row 2"),
        ([1, 1, np.inf, 1], "not a finite number"),
        ([1, None, "heavy", 1], "not a finite number in 2"),
        ([0, 0, 0, 0], "sum to nothing"),
        ([1, -1, 2, -2], "sum to 0"),
        ([-1, -1, -1, -1], "sum to -4"),
    ],
)
def test_bad_weights_change_nothing(weights, cause):
    monitor = Monitor(task="anomaly")
    before = pickle.dumps(monitor)
    with pytest.raises(InputError, match=cause):
        monitor.calibrate({"score": [1.0, 2, 3, 4], "weight": weights})
    assert pickle.dumps(monitor) == before


def test_a_mapped_weight_must_be_there():
    with pytest.raises(InputError, match="no weights in a column 'w'"):
        Monitor(task="anomaly", columns={"weight": "w"}).calibrate({"score": [1.0]})


def test_a_weighted_reference_comes_whole():
    monitor = Monitor(task="anomaly", rolling=False)
    monitor.calibrate({"score": np.arange(200.0), "weight": np.full(200, 2)})
    with pytest.raises(InputError, match="cannot come in parts"):
        monitor.calibrate({"score": np.arange(300.0)})
    monitor.reset()
    monitor.calibrate({"score": np.arange(300.0), "weight": np.full(300, 5)})
    assert monitor.snapshot().all_groups.scores == 300


def test_a_live_weight_is_refused_unless_it_is_one():
    monitor = Monitor(task="anomaly")
    monitor.process({"score": [1.0] * 5, "weight": [1, None, "heavy", -1, 2.5]})
    assert monitor.snapshot().refused == {"weighted_event": 3}
    assert "'weight' (2.5) is not 1" in monitor.snapshot().last_refusal


@pytest.mark.parametrize(
    "settings",
    [
        {"partition": {"features": ["weight"]}},
        {"partition": {"features": ["mass"]}, "columns": {"mass": "weight"}},
        {"segments": ["weight"]},
        {"group_by": ["weight"]},
        {"pass_through": ["weight"]},
        {"trigger": {"paths": {"heavy": {"always": True, "cuts": {"weight": [0, None]}}}}},
        {"columns": {"score": "weight"}},
        {"columns": {"weight": ""}},
    ],
)
def test_a_column_with_another_use_is_no_weight(settings):
    monitor = Monitor(task="anomaly", **settings)
    events = {"score": np.arange(20.0), "weight": np.full(20, -3.0)}
    assert monitor.calibrate(events) == 20
    monitor.process(events)
    assert monitor.snapshot().events["invalid"] == 0


def test_a_file_is_weighted_until_the_settings_say_otherwise(tmp_path):
    path = tmp_path / "simulation.csv"
    path.write_text("score,weight\n" + "".join(f"{i},{9 if i < 1000 else 1}\n" for i in range(2000)))
    monitor = Monitor(task="anomaly", reference=str(path), rolling=False)
    assert monitor.snapshot().groups[0].windows[0].threshold == pytest.approx(1900, abs=2)
    monitor.reconfigure(columns={"weight": ""})
    assert monitor.snapshot().groups[0].windows[0].threshold == pytest.approx(1980, abs=2)
