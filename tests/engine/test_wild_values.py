"""A partition is fitted as well with some absurd values as without them."""

import numpy as np
import pytest
from streams import covered, spread

from cpmonitor import Monitor

N = 12_000


def uneven(rng):
    x = rng.random(N)
    return {"x": x, "prediction": rng.normal(size=N) * 1e-3, "label": rng.normal(size=N) * (0.2 + 2 * x)}


def widths(events, **partition):
    out = Monitor(task="regression", partition={"features": ["x"], **partition}).process(events)
    return out["upper"] - out["lower"]


@pytest.mark.parametrize("column", ["label", "prediction", "x"])
@pytest.mark.parametrize("value", [-9999, 1e12])
def test_wild_values_leave_intervals_as_they_were(column, value):
    events = uneven(np.random.default_rng(0))
    clean = widths(events)
    spoiled = np.arange(N) % 40 == 7
    events[column] = np.where(spoiled, value, events[column])
    ratios = (widths(events)[3000:] / clean[3000:])[~spoiled[3000:]]
    assert np.quantile(ratios, 0.01) > 0.6
    assert np.quantile(ratios, 0.99) < 1.7


def test_a_burst_of_wild_labels_widens_few_intervals():
    events = uneven(np.random.default_rng(1))
    events["label"][5000:5100] = -9999
    assert np.sum(widths(events)[5000:] > 30) < 500


def test_a_large_bias_of_one_category_is_still_learned():
    rng = np.random.default_rng(2)
    shop = np.where(rng.random(N) < 0.15, "large", "small")
    events = {"x": shop, "prediction": np.zeros(N), "label": rng.normal(size=N) + 100 * (shop == "large")}
    out = Monitor(task="regression", partition={"features": ["x"]}).process(events)
    assert np.median((out["upper"] - out["lower"])[6000:][shop[6000:] == "large"]) < 10
    assert abs(covered(out, events["label"])[6000:].mean() - 0.9) < spread(0.1, 6000)


@pytest.mark.parametrize("method", ["smooth_tree", "conformal_tree"])
@pytest.mark.parametrize("value", [-9999, 1e12])
def test_wild_scores_leave_the_flag_rate_even(method, value):
    rng, n = np.random.default_rng(3), 40_000
    x, spoiled = rng.random(n), rng.random(n) < 0.03
    score = np.where(spoiled, value, rng.random(n) + 2 * (x > 0.5))
    partition = {"features": ["x"], "method": method, "min_leaf": 1000}
    flags = Monitor(task="anomaly", alpha=0.1, window=5000, partition=partition).process({"score": score, "x": x})[
        "flag"
    ]
    for side in (x < 0.4, x > 0.6):
        assert abs(flags[n // 2 :][side[n // 2 :]].mean() - 0.1) < spread(0.1, n // 5, 1000)


@pytest.mark.parametrize("value", [-9999, 1e12])
@pytest.mark.parametrize("seed", range(4))
def test_a_wild_feature_value_hides_no_cut_from_a_conformal_tree(value, seed):
    rng, n = np.random.default_rng(seed), 20_000
    x = rng.random(n)
    events = {"score": rng.random(n) + 2 * (x > 0.5), "x": np.where(np.arange(n) % 100 == 7, value, x)}
    partition = {"features": ["x"], "method": "conformal_tree", "min_leaf": 500}
    flags = Monitor(task="anomaly", alpha=0.1, window=5000, partition=partition).process(events)["flag"]
    for side in (x < 0.4, x > 0.6):
        assert abs(flags[n // 2 :][side[n // 2 :]].mean() - 0.1) < spread(0.1, n // 5, 1000)
