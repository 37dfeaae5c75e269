"""Thresholds for another system: the speed of the exported C function, and how far the lookup table is from exact."""

import ctypes
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Options, rate, row, table
from cpmonitor import Monitor

FEATURES = ["mass", "pileup", "pt", "eta", "phi"]
CASES: dict[str, tuple[int, str, float]] = {  # features, method, and the strength of their interaction
    "no partition": (0, "", 0),
    "conformal_tree, 2 features": (2, "conformal_tree", 0),
    "smooth_tree, 1 feature": (1, "smooth_tree", 0),
    "smooth_tree, 2 features": (2, "smooth_tree", 0),
    "smooth_tree, 3 features": (3, "smooth_tree", 0),
    "smooth_tree, 5 features, of which 2 matter": (5, "smooth_tree", 0),
    "smooth_tree, 4 features that interact": (4, "smooth_tree", 1),
}
_LOOP = """
#include "trigger.h"
long count(long events, const double *scores, const double *features) {
    long flags = 0;
    for (long i = 0; i < events; i++) flags += cpmonitor_flag(scores[i], features + i * CPMONITOR_FEATURES);
    return flags;
}
"""


def jets(rng: np.random.Generator, size: int, interaction: float) -> dict[str, np.ndarray]:
    mass = 50 + rng.exponential(80, size)
    pt = mass * rng.lognormal(0, 0.35, size)
    eta = rng.uniform(-2.5, 2.5, size)
    pileup = rng.uniform(20, 60, size)
    together = interaction * np.log(pt / 110) * np.abs(eta) * pileup / 200
    score = (mass / 50) ** 0.8 * np.exp(pileup / 100 + together + 0.3 * rng.normal(size=size))
    return {"score": score, "mass": mass, "pileup": pileup, "pt": pt, "eta": eta, "phi": rng.uniform(-3, 3, size)}


def nanoseconds(options: Options, monitor: Monitor, events: dict[str, np.ndarray]) -> float:
    """For each event. Raises if C counts other flags than the monitor."""
    with tempfile.TemporaryDirectory() as folder:
        monitor.export(Path(folder, "trigger.h"))
        Path(folder, "loop.c").write_text(_LOOP)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "loop.c", "-o", "loop.so"], cwd=folder, check=True)
        count: Any = ctypes.CDLL(f"{folder}/loop.so").count
    count.argtypes = [ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
    scores = events["score"]
    features = np.array([events[name] for name in monitor.settings.features]).T.copy()
    arguments = (len(scores), scores.ctypes.data, features.ctypes.data)
    if count(*arguments) != monitor.process(events)["flag"].sum():
        raise AssertionError("the exported function and the monitor disagree")
    return 1e9 / rate(lambda _: count(*arguments), range(10_000), len(scores), options.size(0.3, 0.01))


def exported(options: Options) -> None:
    size = options.size(300_000, 20_000)
    note = (
        f"A frozen monitor at alpha 0.001, with a reference of {size:,} simulated jets. `cpmonitor_flag` is built by "
        "`cc -O2`, and is exact. The table's disagreement is a share of the events flagged."
    )
    table("Exported thresholds", note, "Case", "C, ns an event", "Table, rows", "Table, s", "Table, disagreement")
    rng = options.rng()
    for name, (features, method, interaction) in CASES.items():
        partition: Any = {"features": FEATURES[:features], "method": method} if features else None
        monitor = Monitor(task="anomaly", alpha=0.001, window=size, rolling=False, partition=partition)
        monitor.calibrate(jets(rng, size, interaction))
        began = time.perf_counter()
        lookup = monitor.thresholds()
        seconds = round(time.perf_counter() - began, 2)
        speed = nanoseconds(options, monitor, jets(rng, size, interaction))
        row(name, speed, len(lookup["leaf"]), seconds, f"{lookup['disagreement'][0]:.1%}")
