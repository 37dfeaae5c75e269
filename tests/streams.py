"""Made-up streams, and ways to feed them to a monitor."""

from itertools import pairwise

import numpy as np
from hypothesis import HealthCheck, settings

from cpmonitor import Monitor
from cpmonitor.engine.engine import Engine

seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)


def engine(**keywords):
    """For what only the daemon and `replay` ask of a monitor."""
    return Engine(Monitor(**keywords).settings)


def window_sizes(monitor):
    return {group.name: group.windows[0].size for group in monitor.snapshot().groups}


def rows(events, which):
    return {name: values[which] for name, values in events.items()}


def size(events):
    return len(next(iter(events.values())))


def in_pieces(monitor, events, cuts):
    ends = [0, *sorted(cuts), size(events)]
    outs = [monitor.process(rows(events, slice(start, stop))) for start, stop in pairwise(ends)]
    return {name: np.concatenate([out[name] for out in outs]) for name in outs[0]}


def assert_same(first, second):
    assert list(first) == list(second)
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def spread(rate, events, window=np.inf):
    """Four standard deviations of a realised rate: the events' binomial noise, and a fixed window's own."""
    return 4 * np.sqrt(rate * (1 - rate) * (1 / events + 1 / window))


def jets(rng, n, shift=0.0):
    mass, pileup = 50 + rng.exponential(80, n), rng.normal(50, 10, n) + shift
    score = (mass / 50) ** 0.7 * np.exp(0.02 * (pileup - 50) + 0.3 * rng.normal(size=n))
    return {"score": score, "mass": mass, "pileup": pileup}


def regression(rng, n):
    x = rng.uniform(0, 1, n)
    scale = 0.2 + 2 * x
    return {"x": x, "prediction": 5 * x, "scale": scale, "lower": 5 * x - scale, "upper": 5 * x + scale} | {
        "label": 5 * x + scale * rng.normal(size=n)
    }


def classification(rng, n, priors=(0.5, 0.3, 0.2)):
    label = rng.choice(len(priors), n, p=priors)
    embedding = rng.normal(size=(n, len(priors))) + 1.5 * np.eye(len(priors))[label]
    odds = np.exp(1.5 * embedding) * priors
    return {
        "probs": odds / odds.sum(axis=1, keepdims=True),
        "embedding": embedding,
        "label": label,
        "x": embedding[:, 0],
    }


def with_late_labels(events, delay, outputs):
    """Object columns in which each event's label follows `delay` events later, in a row of its own."""
    n = size(events)
    order = np.argsort(np.r_[np.arange(n), np.arange(n) + delay + 0.5], kind="stable")
    mixed = {}
    for name, values in {**events, "id": np.arange(n)}.items():
        values, nothing = values.tolist(), [None] * n
        halves = nothing + values if name == "label" else values + (nothing if name in outputs else values)
        mixed[name] = np.fromiter(halves, object)[order]
    return mixed


def covered(out, labels):
    if "set" in out:
        return np.array([label in issued for label, issued in zip(labels, out["set"], strict=True)])
    return (out["lower"] <= labels) & (labels <= out["upper"])
