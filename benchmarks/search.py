"""The search for a local excess: what it costs, how often it cries wolf, and how faint a signal it finds."""

import numpy as np

from benchmarks.measure import Options, rate, row, table
from benchmarks.streams import BATCH, CASES, Columns, Run, rows
from cpmonitor import Monitor

SETTINGS = {"task": "anomaly", "alpha": 0.01, "search": "mass", "drift": False}
EVENTS_BETWEEN_LOOKS = 2000


def spectrum(rng: np.random.Generator, size: int, signal: float = 0.0) -> Columns:
    """A falling mass spectrum, whose scores rise and spread with the mass, and a peak at 150 that is 3 wide."""
    is_signal = rng.random(size) < signal
    mass = np.where(is_signal, rng.normal(150, 3, size), 20 + rng.gamma(2, 45, size))
    noise = (0.25 + mass / 4000) * (rng.normal(size=size) + 3 * is_signal)
    return {"mass": mass, "score": (mass / 100) ** 0.7 * np.exp(noise)}


def search_cost(options: Options) -> None:
    table(
        "The cost of a search",
        f"Events a second with a partition on two features, in batches of {BATCH:,}: the median of turns taken.",
        *("Without", "With", "Cost"),
    )
    plain = CASES["anomaly, smooth_tree"]
    runs = [Run(case, options.rng()).advance(options.size(10**6, BATCH)) for case in (plain, plain.but(search="mass"))]
    seconds = options.size(0.3, 0.01)
    rates = [[rate(run.monitor.process, run.batches(BATCH), BATCH, seconds) for run in runs] for _ in range(15)]
    without, searching = np.median(rates, axis=0).tolist()
    row(without, searching, f"{1 - searching / without:.1%}")


def search_errors(options: Options) -> None:
    events, rng = options.size(60_000, 14_000), options.rng()
    table(
        "Significance of a search",
        f"The share of simulated streams of {events:,} events, at alpha 0.01, that ever reach each significance. "
        f"They are looked at every {EVENTS_BETWEEN_LOOKS:,} events.",
        *("Signal", "Streams", "3 sigma locally", "Global p of 0.05", "3 sigma globally", "5 sigma globally"),
    )
    for signal, streams in ((0.0, 1000), (0.001, 50), (0.002, 50)):
        reached = []
        for _ in range(options.size(streams, 2)):
            monitor, stream, looks = Monitor(**SETTINGS), spectrum(rng, events, signal), []
            for start in range(0, events, EVENTS_BETWEEN_LOOKS):
                monitor.process(rows(stream, slice(start, start + EVENTS_BETWEEN_LOOKS)))
                looks.append(monitor.excess())
            best = min(looks, key=lambda excess: excess.global_p)
            locally = max(excess.local_sigma for excess in looks) >= 3
            reached.append([locally, best.global_p <= 0.05, best.global_sigma >= 3, best.global_sigma >= 5])
        row(f"{signal:.1%}", len(reached), *(f"{share:.1%}" for share in np.mean(reached, axis=0)))
