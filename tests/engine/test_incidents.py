import numpy as np
import pytest
from streams import jets, regression, rows

from cpmonitor import InputError, Monitor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def kinds(monitor):
    return [notice["type"] for notice in monitor.take_notices() if not notice.get("update")]


def hot(rng, n, on=True):
    phi = rng.uniform(-3, 3, n)
    return {"score": rng.normal(size=n) + 8 * on * (phi > 1) * (phi < 1.1) * (rng.random(n) < 0.3), "phi": phi}


def test_one_change_is_one_incident_that_ends(rng):
    monitor = Monitor(task="anomaly")
    alarm = monitor.process({"score": rng.normal(size=60_000) + (np.arange(60_000) >= 20_000)})["drift"]
    (incident,) = monitor.snapshot().incidents
    assert (incident.kind, incident.source) == ("up", "scores")
    assert abs(incident.onset - 20_000) < 20
    assert np.flatnonzero(alarm).tolist() == list(range(incident.position, incident.ended))


@pytest.mark.parametrize("ending", ["mended", "acknowledged"])
def test_a_fault_that_the_window_absorbs_leaves_the_monitor_degraded(rng, ending):
    monitor = Monitor(task="anomaly", alpha=0.001)
    monitor.process(hot(rng, 150_000, on=False))
    assert monitor.process(hot(rng, 400_000))["flag"][-200_000:].mean() < 0.0015
    assert (monitor.snapshot().alarm, monitor.snapshot().degraded) == (False, True)
    assert kinds(monitor) == ["incident", "degraded", "incident_ended"]
    monitor.process(hot(rng, 110_000, on=False)) if ending == "mended" else monitor.acknowledge()
    assert not monitor.snapshot().degraded


def test_a_hot_region_is_named_and_fenced_off(rng):
    monitor = Monitor(task="anomaly", alpha=0.002, window=150_000, partition={"features": ["phi"]})
    monitor.process(hot(rng, 200_000, on=False))
    assert [leaf.rule for leaf in monitor.snapshot().groups[0].leaves] == ["all"]
    monitor.process(hot(rng, 300_000))
    assert monitor.snapshot().incidents[0].cells[0].startswith(("phi is about 1.0", "phi is about 1 to"))
    signal = monitor.process(
        {"score": np.full(1000, 4.0), "phi": np.linspace(-3, 3, 1000), "calibrate": [False] * 1000}
    )
    assert 0.85 < signal["flag"].mean() < 0.99


def test_on_alarm_reset_warms_up_again_and_freeze_keeps_the_thresholds(rng):
    events = {"score": rng.normal(size=30_000) + 3 * (np.arange(30_000) >= 15_000)}
    reset = Monitor(task="anomaly", drift={"on_alarm": "reset"}).process(events)
    assert np.sum(reset["status"][15_000:] == "warming") == 99
    monitor = Monitor(task="anomaly", drift={"on_alarm": "freeze"})
    assert monitor.process(events)["flag"][-5000:].mean() > 0.6
    monitor.acknowledge()
    assert monitor.process(rows(events, slice(15_000, None)))["flag"][-5000:].mean() < 0.02


def test_a_move_of_the_features_alone_is_reported_but_raises_no_alarm(rng):
    plain, local = (
        Monitor(task="anomaly"),
        Monitor(task="anomaly", window=50_000, partition={"features": ["mass", "pileup"]}),
    )
    for events in (jets(rng, 300_000), jets(rng, 20_000, shift=12)):
        plain.process(events), local.process(events)
    shifts = local.snapshot().groups[0].feature_shifts
    assert (plain.snapshot().incident_count, local.snapshot().incident_count) == (1, 0)
    assert shifts["pileup"] > 0.2 > shifts["mass"]


@pytest.mark.parametrize("partition", [None, {"features": ["x"]}])
def test_outputs_raise_the_alarm_without_labels_unless_a_feature_explains_them(rng, partition):
    monitor, events = Monitor(task="regression", partition=partition), regression(rng, 30_000)
    del events["label"]
    monitor.process(rows(events, (events["x"] > 0.5) | (np.arange(30_000) < 15_000)))
    assert kinds(monitor) == ["features_moved" if partition else "incident"]
    assert [incident.source for incident in monitor.snapshot().incidents] == ([] if partition else ["prediction"])


def test_a_sorted_reference_is_no_drift_but_a_stream_unlike_it_is(rng):
    for shift in (0, 1):
        monitor = Monitor(task="anomaly", rolling=False)
        monitor.calibrate({"score": np.sort(rng.normal(size=5000))})
        assert monitor.process({"score": rng.normal(size=2000) + shift})["drift"].any() == shift


def test_a_budget_in_time_survives_pauses_and_shared_stamps(rng):
    seconds = np.repeat(np.arange(3000.0), 200)
    monitor = Monitor(task="anomaly", window=1000, drift={"false_alarm_every": "100s"})
    monitor.process({"score": rng.normal(size=len(seconds)), "time": seconds / 10 + 1e6 * (seconds // 100)})
    assert monitor.snapshot().incident_count <= 3 + 3 * np.sqrt(3)  # 300 s of events; 30 pauses must count for little
    with pytest.raises(InputError, match="false_alarm_every.*'time'"):
        monitor.process({"score": [1.0]})


def test_a_fit_that_fails_keeps_the_old_partition(rng, monkeypatch):
    monitor = Monitor(task="anomaly", alpha=0.05, partition={"features": ["mass"]})
    monitor.process(jets(rng, 20_000))
    monitor.refit()
    before = monitor.thresholds()
    monkeypatch.setattr("cpmonitor.conformal.partition.smooth_tree.fit", lambda *_: 1 / 0)
    monitor.refit()
    assert (monitor.thresholds(), monitor.snapshot().failed_refits) == (before, 1)
    assert "refit_failed" in kinds(monitor)
    assert "warming" not in monitor.process(jets(rng, 30_000))["status"]


@pytest.mark.parametrize("groups", [1, 4])
def test_all_detectors_of_all_groups_share_one_false_alarm_budget(rng, groups):
    n, every = 1_500_000, 15_000
    events = {"prediction": rng.normal(size=n), "scale": rng.uniform(1, 2, n)}
    events["label"] = events["prediction"] + events["scale"] * rng.normal(size=n)
    events["model_version"] = np.arange(n) // 100 % groups
    drift = {"false_alarm_every": every}
    monitor = Monitor(task="regression", nonconformity="normalized", window=100, adapt=False, drift=drift)
    monitor.process(events)
    assert n / every / 8 < monitor.snapshot().incident_count <= n / every  # the bound is loose by about half
