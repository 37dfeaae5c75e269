"""Resident memory of a `Monitor`. Each row is a fresh process, since freed memory would hide the next one's growth."""

import ctypes
import gc
from typing import NamedTuple

import numpy as np

from benchmarks.library import run_rate
from benchmarks.measure import Options, in_fresh_process, resident_mb, row, table
from benchmarks.streams import ANOMALY, BATCH, CASES, Case, Run


class WindowFigures(NamedTuple):
    growth_mb: float
    slot_bytes: float
    peak_mb: float
    rate: float


def footprint(options: Options) -> None:
    table(
        "Memory of a window",
        "An anomaly monitor, after its window has been filled twice over. The peak is that of the whole process.",
        *("Window", "Growth, MB", "Bytes a slot", "Peak, MB", "Events a second"),
    )
    for window in options.size((10**6, 10**7), (10**5,)):
        row(window, *in_fresh_process(window_figures, options, ANOMALY, window))
    note = "Growth of the process, with predictions that no label has answered."
    table("Memory of pending labels", note, "Case", "Ids", "Pending", "Growth, MB")
    for name, as_text in (("regression, absolute", False), ("classification, lac", True)):
        row(name, "text" if as_text else "integers", *in_fresh_process(pending_figures, options, CASES[name], as_text))


def window_figures(options: Options, case: Case, window: int) -> WindowFigures:
    before = loaded_mb(options, case)
    run = Run(case.but(window=window), options.rng()).advance(2 * window)
    growth = resident_mb() - before
    return WindowFigures(growth, growth * 1e6 / window, resident_mb(peak=True), run_rate(options, run))


def pending_figures(options: Options, case: Case, as_text: bool) -> tuple[int, float]:
    before, run = loaded_mb(options, case), Run(case, options.rng())
    for ids, events in zip(np.arange(options.size(10**6, BATCH)).reshape(-1, BATCH), run.batches(BATCH), strict=False):
        del events["label"]
        run.monitor.process({**events, "id": [f"request-{each:028}" for each in ids] if as_text else ids})
    return run.monitor.snapshot().labels.pending, resident_mb() - before


def loaded_mb(options: Options, case: Case) -> float:
    """With the libraries and the kernels, and next to no data."""
    Run(case.but(window=1000), options.rng()).advance(BATCH)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or what follows would grow into freed memory unseen
    return resident_mb()


def flat(options: Options) -> None:
    marks = [options.size(10**6, 10**4) * share for share in (1, 10, 25, 50, 100)]
    note = "Resident megabytes after so many events, at window 100,000."
    table("Memory over a long stream", note, "Case", *(f"{mark:,}" for mark in marks))
    for name in ("anomaly", "anomaly, smooth_tree and trigger"):
        row(name, *in_fresh_process(resident_at, options, CASES[name], marks))


def resident_at(options: Options, case: Case, marks: list[int]) -> list[str]:
    run, found = Run(case, options.rng()), []
    for step in np.diff([0, *marks]).tolist():
        run.advance(step)
        found.append(f"{resident_mb():.1f}")
    return found
