"""A simulated detector. Its anomaly score grows with a jet's mass and with pile-up, as an autoencoder's loss does."""

import time
from collections.abc import Iterator

import numpy as np

from cpmonitor.cli.demo.story import STEPS, Phase, Step, Story, bin_names, timeline, with_and_without_partition

RATE_HZ = 100_000
BATCH = 20_000
MASS_EDGES = (70, 100, 150, 250)
SIGNAL_SHARE = 5e-4
SIGNAL_SIGMAS = 3.5
SIGNAL_MASS = 200
SIGNAL_WIDTH = 4
HOT_PHI = (1.0, 1.1)
HOT_SHARE = 0.3
HOT_SIGMAS = 8

FILLING = Phase(0, "filling", "The windows fill, and the partition grows from one leaf.")
DRIFT = Phase(20, "pile-up drifts", "Pile-up falls, and every score with it. Nothing is wrong.")
SIGNAL = Phase(55, "a signal appears", f"A resonance appears at mass {SIGNAL_MASS}, in 1 event of 2,000.")
FAULT = Phase(90, "a channel runs hot", "A fault: the channel at phi 1.0-1.1 runs hot and fills the score's tail.")
MENDED = Phase(STEPS, "it is mended", "The channel is mended, and its scores leave the windows.")


def story(seed: int) -> Story:
    paths = {"tight": {"alpha": 5e-4}, "budget": {"rate_hz": 150}, "zero_bias": {"always": True, "prescale": 5000}}
    monitors = with_and_without_partition(
        ["mass", "pileup", "phi"],
        task="anomaly",
        alpha=0.002,
        window=300_000,
        trigger={"max_rate_hz": 500, "paths": paths},
        seed=seed,
    )
    monitors["partitioned"]["search"] = "mass"
    return Story(
        f"a simulated detector at {RATE_HZ // 1000} kHz",
        monitors,
        bin_names("mass", MASS_EDGES),
        "One threshold spends its flags on heavy jets, and later on the hot channel. A partition spreads them evenly "
        "and fences the channel off, while the search along mass keeps the resonance and finds it.",
        _steps(np.random.default_rng(seed)),
    )


def _steps(rng: np.random.Generator) -> Iterator[Step]:
    start = time.time()
    for step, phase in timeline(FILLING, DRIFT, SIGNAL, FAULT, MENDED):
        position = np.arange(step * BATCH, (step + 1) * BATCH)
        mass, phi = 50 + rng.exponential(80, BATCH), rng.uniform(-np.pi, np.pi, BATCH)
        pileup = rng.normal(50 + 6 * np.cos(np.pi * position / (STEPS * BATCH)), 10)
        signal = (rng.random(BATCH) < SIGNAL_SHARE) & (step >= SIGNAL.first_step)
        mass[signal] = rng.normal(SIGNAL_MASS, SIGNAL_WIDTH, signal.sum())
        hot = (rng.random(BATCH) < HOT_SHARE) & (HOT_PHI[0] < phi) & (phi < HOT_PHI[1]) & (phase is FAULT)
        sigmas = rng.normal(size=BATCH) + SIGNAL_SIGMAS * signal + HOT_SIGMAS * hot
        score = (mass / 50) ** 0.8 * np.exp(0.012 * (pileup - 50) + 0.3 * sigmas)
        events = {"id": position, "time": start + position / RATE_HZ, "score": score, "label": signal.astype(np.int8)}
        features = {"mass": mass, "pileup": pileup, "phi": phi}
        yield Step(phase, events | features, signal, np.where(signal | hot, -1, np.digitize(mass, MASS_EDGES)))
