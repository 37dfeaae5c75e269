import numpy as np
import pytest

from cpmonitor.conformal.partition import smooth_tree
from cpmonitor.conformal.partition.partition import CENTRE, KNOTS, SPREAD, Partition, codes_of, from_codes
from cpmonitor.conformal.partition.sidebands import Sought


def fitted(features, raw, alpha=0.1, **options):
    """With one leaf, so that the trend alone does the work."""
    return Partition(*smooth_tree.fit(features, raw, alpha, 10, 1, **options), features)


def as_residuals(values):
    return np.c_[-values, values]


def terms(partition):
    return len(partition.trend.product_curves) + len(partition.trend.tree_curves)


def twin(trend, row):
    """The three curves at one row, as `Trend` describes them."""
    codes = codes_of(row)

    def line(feature, values):
        knots = trend.knots[feature * KNOTS :][: trend.knot_counts[feature]]
        at = np.clip(np.searchsorted(knots, row[feature]) - 1, 0, len(knots) - 2)
        weight = np.clip((row[feature] - knots[at]) / (knots[at + 1] - knots[at]), -1, 2)
        return values[at] + weight * (values[at + 1] - values[at])

    curves = trend.intercepts[:3].copy()
    for feature, values in enumerate(trend.values):
        curves += values[KNOTS + codes[feature]] if codes[feature] >= 0 else line(feature, values)
    for curve, features, lines in zip(trend.product_curves, trend.product_features, trend.product_lines, strict=True):
        factors = [0.0 if codes[f] >= 0 else line(int(f), values) for f, values in zip(features, lines, strict=True)]
        curves[curve] += factors[0] * factors[1] * factors[2]
    for tree, curve in enumerate(trend.tree_curves):
        features, cuts = trend.tree_features[tree], trend.tree_cuts[tree]
        answers = np.where(np.isnan(cuts), codes[features] == codes_of(cuts), row[features] > cuts)
        curves[curve] += trend.tree_values[tree, answers @ [8, 4, 2, 1]]
    return [*curves[:2], max(curves[2], trend.intercepts[3])]


def untidy(rng, n):
    """Features with gaps and categories, and a bias that no sum of curves holds."""
    x, codes = rng.normal(size=(n, 2)), rng.integers(0, 4, n)
    is_gap = rng.random(n) < 0.05
    bias = x[:, 0] * x[:, 1] * ~is_gap + 3 * (codes == 2) * np.sign(x[:, 1])
    x[is_gap, 0] = np.nan
    return np.c_[x, from_codes(codes)], bias


def test_products_and_trees_equal_their_twin_bit_for_bit():
    rng = np.random.default_rng(0)
    features, bias = untidy(rng, 8000)
    partition = fitted(features, as_residuals(bias + rng.normal(size=len(bias))))
    assert len(partition.trend.product_curves) and np.isnan(partition.trend.tree_cuts).any()
    fresh = untidy(rng, 200)[0]
    assert partition.local_scales(fresh).tolist() == [twin(partition.trend, row) for row in fresh]


@pytest.mark.parametrize("wild_share", [0, 0.02])
def test_the_centre_follows_interactions_among_wild_labels_and_features(wild_share):
    rng = np.random.default_rng(1)
    features, bias = untidy(rng, 8000)
    residuals = np.where(rng.random(8000) < wild_share, -9999, bias + rng.normal(size=8000))
    features[rng.random(8000) < wild_share / 2, 1] = 1e12
    fresh, bias = untidy(rng, 5000)
    errors = fitted(features, as_residuals(residuals)).local_scales(fresh)[:, CENTRE] - bias
    assert errors.std() < 0.5  # a sum of curves leaves 1.6


@pytest.mark.parametrize("seed", range(2))
def test_the_tail_is_even_where_the_score_depends_on_a_product_of_three(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (240_000, 3))
    product = x.prod(axis=1)
    raw = np.exp(x[:, 0] + 2 * product + rng.normal(size=len(x)))[:, None]
    scores = fitted(x[:40_000], raw[:40_000], alpha=0.01).standardise(x, raw)
    fifths = np.digitize(product, np.quantile(product, [0.2, 0.4, 0.6, 0.8]))
    ratios = np.bincount(fifths, scores > np.quantile(scores, 0.99)) / np.bincount(fifths) / 0.01
    assert np.abs(ratios - 1).max() < 0.3  # 480 flags each: 4 standard errors are 0.18, and the fit has its own


@pytest.mark.parametrize("n", [300, 3000, 30_000])
def test_a_sum_of_curves_gets_no_term_that_would_slow_it(n):
    rng = np.random.default_rng(n)
    samples = rng.normal(size=(10, n, 4))
    fits = [fitted(x[:, :3].copy(), (x[:, 0] + 0.5 * x[:, 1] + x[:, 3])[:, None]) for x in samples]
    assert sum(terms(partition) > 0 for partition in fits) <= 1


def test_a_feature_can_be_kept_from_cuts_and_interactions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 3))
    raw = (x[:, 0] * x[:, 1] + x[:, 1] * x[:, 2] + 9 * (np.abs(x[:, 0]) < 0.03) + rng.normal(size=len(x)))[:, None]

    def used(**options):
        tree, trend = smooth_tree.fit(x, raw, 0.02, 200, 16, **options)
        is_cut = tree.children[:, 0] != np.arange(len(tree.cuts))
        return {*tree.features[is_cut], *trend.product_features.flat, *trend.tree_features.flat}

    assert used() == {0, 1, 2}
    assert used(sought=Sought(0)) == {1, 2}


def test_the_spread_takes_on_products_that_only_the_location_shows_clearly():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (20_000, 6))
    product = x[:, 0] * x[:, 1] + x[:, 2] * x[:, 3] + x[:, 4] * x[:, 5]
    raw = (product + (1 + 0.1 * product) * rng.normal(size=len(x)))[:, None]
    assert np.corrcoef(fitted(x, raw, alpha=0.01).local_scales(x)[:, SPREAD], product)[0, 1] > 0.9
