import numpy as np
import pytest
from commands import fails, succeeds

from cpmonitor.cli.plan import rate_band


def test_a_rate_in_hertz():
    said = succeeds("plan", "--rate-hz", 100, "--input-hz", "1e5")
    assert "Alpha 0.001 (100 Hz) Window 100,000 scores" in said
    assert "First decision after 999 events, 9.99 ms Window full after 100,000 events, 1 s" in said


def test_it_suggests_a_limit_for_a_long_window_and_a_low_level():
    assert "p_value_limit: 0.01 " in succeeds("plan", "--alpha", 1e-4)
    assert "p_value_limit: 0.02 " in succeeds("plan", "--alpha", 0.01, "--window", 10**6)
    assert "p_value_limit" not in succeeds("plan", "--alpha", 0.01)
    assert "p_value_limit" not in succeeds("plan", "--alpha", 0.1, "--window", 10**6)


def test_precision_features_and_windows_cost_memory():
    said = succeeds("plan", "--alpha", 0.01, "--precision", 0.01, "--features", 2, "--windows", 10)
    assert "Window 1,000,000 scores Memory 720 MB, and about 72 MB more during a fit" in said


def test_the_band_is_that_of_the_rank_that_the_engine_uses():
    assert rate_band(0.02 - 1e-12, 99, 0.9) == rate_band(0.01, 99, 0.9) != rate_band(0.02, 99, 0.9)


def test_five_sigma():
    said = succeeds("plan", "--sigma", 5)
    assert "First decision after 3,488,555 events" in said and "the largest window" in said


def test_the_band_holds_the_realised_rate_as_often_as_it_says():
    windows = 4000
    rates = np.sort(np.random.default_rng(0).random((windows, 499)), axis=1)[:, 24]  # of the 25th largest of 499
    low, high = rate_band(0.05, 499, 0.9)
    assert np.mean((low <= rates) & (rates <= high)) == pytest.approx(0.9, abs=4 * np.sqrt(0.9 * 0.1 / windows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "give one of --alpha, --rate-hz and --sigma"),
        ("--rate-hz 100", "needs an --input-hz above it"),
        ("--alpha 2", "alpha is 2"),
        ("--alpha nan", "alpha is nan"),
        ("--alpha 1e-12", "needs 999,999,999,999 scores"),
        ("--alpha 0.01 --window 50", "fires with 99 to"),
        ("--alpha 0.01 --precision 10", "such as 0.1 for 10%"),
    ],
)
def test_refusals(options, message):
    assert message in fails("plan", *options.split())
