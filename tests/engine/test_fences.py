import numpy as np
import pytest

from cpmonitor import Monitor

SETTINGS = {"task": "anomaly", "alpha": 0.005, "window": 30_000, "drift": False}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def events(rng, n, **peaks):
    """Scores are 5 higher in a third of the events within 0.01 of a peak."""
    columns = {"mass": rng.random(n), "phi": rng.random(n), "score": rng.normal(size=n)}
    for name, peak in peaks.items():
        columns["score"] += 5 * (np.abs(columns[name] - peak) < 0.01) * (rng.random(n) < 1 / 3)
    return columns


def fed(monitor, columns):
    monitor.process(columns)
    monitor.refit()
    return monitor


def passes(monitor, mass, phi):
    return monitor.process({"mass": [mass], "phi": [phi], "score": [5.0], "calibrate": [False]})["flag"][0]


def warning(monitor):
    return next((reason for reason in monitor.verdict().reasons if "may be a signal" in reason), None)


@pytest.mark.parametrize("min_leaf", [300, 6000], ids=["leaf", "box"])
def test_a_fenced_region_is_a_warning_until_it_is_acknowledged(rng, tmp_path, min_leaf):
    monitor = Monitor(**SETTINGS, partition={"features": ["mass", "phi"], "min_leaf": min_leaf})
    assert warning(fed(monitor, events(rng, 60_000))) is None
    fed(monitor, events(rng, 80_000, mass=0.4))
    assert "fenced_off" in monitor.verdict().findings
    assert "< mass <= 0.4" in warning(monitor) and "`search: mass`" in warning(monitor)

    monitor.save(tmp_path / "state")
    monitor = Monitor.load(tmp_path / "state")
    assert warning(monitor)
    monitor.acknowledge()
    monitor.save(tmp_path / "state")
    monitor = Monitor.load(tmp_path / "state")
    assert warning(fed(monitor, events(rng, 80_000, mass=0.4))) is None
    fed(monitor, events(rng, 80_000, mass=0.4, phi=0.7))
    assert "phi" in warning(monitor) and "mass" not in warning(monitor)


def test_adding_a_search_takes_down_the_fence_along_its_feature_only(rng):
    settings = {**SETTINGS, "alpha": 0.02, "partition": {"features": ["mass", "phi"]}}
    monitor = fed(Monitor(**settings), events(rng, 80_000, mass=0.4, phi=0.7))
    assert not passes(monitor, 0.4, 0.2) and not passes(monitor, 0.2, 0.7)
    monitor.reconfigure(**settings, search="mass")
    assert passes(monitor, 0.4, 0.2) and not passes(monitor, 0.2, 0.7)
    assert "phi" in warning(monitor) and "mass" not in warning(monitor)
