"""The global significance of a local excess, on counts whose law is known."""

import math

import numpy as np
import pytest
from scipy.stats import binom, norm

from cpmonitor import InputError
from cpmonitor.conformal.search import TOLERANCE, Grid, Spectrum

ALPHA = 0.01
GRID = Grid.of((0, 64), 4)  # 64 bins, in windows of 4


def spectrum(events, flags, grid=GRID):
    return Spectrum("mass", grid, ALPHA, np.asarray(events), np.asarray(flags))


def test_the_global_p_value_holds_in_a_thousand_streams_that_are_looked_at_all_along():
    """A quarter of the spectrum flags as often as the search tolerates. The gaps between looks grow with the counts."""
    rng, streams, level = np.random.default_rng(0), 1000, 0.05
    rates = ALPHA * np.where(np.arange(64) < 16, TOLERANCE / (1 + (TOLERANCE - 1) * ALPHA), 0.8)
    steps = np.ceil(1.4 ** np.arange(20)).astype(int)[:, None].repeat(64, axis=1)
    globally = locally = 0
    for _ in range(streams):
        looks = [spectrum(*at).excess for at in zip(steps.cumsum(0), rng.binomial(steps, rates).cumsum(0), strict=True)]
        globally += min(each.global_p for each in looks) <= level
        locally += max(each.local_sigma for each in looks) >= norm.isf(level)
    assert globally <= binom.isf(1e-4, streams, level)
    assert locally > streams / 2


def test_the_evidence_is_the_mean_of_the_likelihood_ratios():
    events, flags = np.full(64, 1000), np.full(64, 8)
    flags[30:32] = 50

    def rate(odds):
        return odds * ALPHA / (1 - ALPHA + odds * ALPHA)

    ratios = [
        binom.pmf(flags[start : start + 4].sum(), 4000, rate(odds))
        / binom.pmf(flags[start : start + 4].sum(), 4000, rate(1.5))
        for start in range(61)
        for odds in (2, 3, 4.5, 7, 12, 24, 64)
    ]
    excess = spectrum(events, flags).excess
    assert excess.global_p == pytest.approx(1 / np.mean(ratios))
    assert excess.global_sigma == pytest.approx(norm.isf(excess.global_p))
    assert (excess.observed, excess.expected, excess.is_at_edge) == (116, 40, False)
    assert excess.low <= 30 < 32 <= excess.high
    assert excess.local_sigma > excess.global_sigma > 3


def test_an_excess_everywhere_is_no_local_one():
    assert spectrum(np.full(64, 10**6), np.full(64, 50_000)).excess.global_sigma == 0


def test_a_vast_excess_has_a_finite_significance():
    flags = np.where(np.arange(64) == 63, 10**11, 10**10)
    excess = spectrum(np.full(64, 10**12), flags).excess
    assert 1000 < excess.global_sigma < excess.local_sigma < math.inf
    assert excess.is_at_edge


def test_only_spectra_of_the_same_search_add_up():
    one = spectrum(np.full(64, 100), np.ones(64, int))
    assert (one + one).excess.events == 12_800
    with pytest.raises(InputError, match="same search"):
        one + spectrum(np.zeros(512, int), np.zeros(512, int), Grid.of((0, 64), None))
