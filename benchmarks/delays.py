"""How soon each library's drift detector sees a change, at no more than one false alarm in a million events.

- Every detector meets the same streams: 60,000 quiet events, and then the change.
- A martingale gets exact smoothed ranks against all earlier events, and the Shiryaev-Roberts rule with the threshold
  that proves the false-alarm rate. Where a library offers only a threshold on the plain martingale, this helps it.
  It starts betting shortly before the change, which spares time and hardly moves that rule's statistic.
- river's detectors have no such proof. Each gets the most sensitive setting of a ladder that keeps the rate on a quiet
  stream, and scores of unit variance, which is knowledge that the others do not have.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from river import drift
from sortedcontainers import SortedList

from benchmarks import peers
from benchmarks.measure import Options, row, table
from cpmonitor import Monitor

PERIOD = 10**6
QUIET = 60_000
LEAD_IN = 300
PATIENCE = 6000
CHANGES: dict[str, Callable[[np.random.Generator, np.ndarray], np.ndarray]] = {
    "mean +0.1 sd": lambda rng, z: z + 0.1,
    "mean +0.25 sd": lambda rng, z: z + 0.25,
    "mean +1 sd": lambda rng, z: z + 1,
    "mean +4 sd": lambda rng, z: z + 4,
    "sd x 1.5": lambda rng, z: z * 1.5,
    "0.5% at +4 sd": lambda rng, z: z + 4 * (rng.random(len(z)) < 0.005),
}

Stream = tuple[np.ndarray, np.ndarray]  # the scores, and the p-values from the lead-in on
Detector = Callable[[Stream], float]  # events from the change to the alarm: inf for none, and NaN for one too early


def stream(rng: np.random.Generator, change: Callable[..., np.ndarray]) -> Stream:
    scores = np.r_[rng.normal(size=QUIET), change(rng, rng.normal(size=PATIENCE))]
    earlier = np.sort(scores[: QUIET - LEAD_IN])
    later = SortedList()
    p_values = []
    for score in scores[len(earlier) :].tolist():
        later.add(score)
        p_values.append(later.bisect_left(score))
    below = np.searchsorted(earlier, scores[len(earlier) :]) + p_values
    return scores, 1 - (below + rng.random(len(below))) / np.arange(len(earlier) + 1, len(scores) + 1)


def first(alarms: Iterable[bool], lead_in: int) -> float:
    index = next((index for index, alarm in enumerate(alarms) if alarm), math.inf)
    return index - lead_in + 1 if index >= lead_in else math.nan


def our_alarms(scores: np.ndarray) -> np.ndarray:
    return Monitor(task="anomaly", drift={"false_alarm_every": PERIOD}).process({"score": scores})["drift"]


def river_alarms(detector: Any, scores: np.ndarray) -> Iterator[bool]:
    for score in scores.tolist():
        detector.update(score)
        yield detector.drift_detected


def river_delay(make: Callable[[], Any], stream: Stream) -> float:
    return first(islice(river_alarms(make(), stream[0]), QUIET - LEAD_IN, None), LEAD_IN)


def martingale_delay(log_wealth: Callable[[np.ndarray], Iterable[float]], stream: Stream) -> float:
    def alarms() -> Iterator[bool]:
        statistic = before = 0.0
        for now in log_wealth(stream[1]):
            statistic, before = (statistic + 1) * math.exp(now - before), now
            yield statistic >= PERIOD

    with np.errstate(all="ignore"):  # crepes works through the whole stream, and overflows long after the alarm
        return first(alarms(), LEAD_IN)


def crepes_jumper(p_values: np.ndarray, steps: bool = False) -> Iterable[float]:
    from crepes.martingales import SimpleJumper, StepBettingFunction

    return np.log((SimpleJumper(1e-3, StepBettingFunction()) if steps else SimpleJumper()).apply(p_values))


def mapie_jumper(p_values: np.ndarray) -> Iterable[float]:
    from mapie.exchangeability_testing.martingales import OnlineMartingaleTest

    return map(math.log, map(OnlineMartingaleTest().update_simple_jumper_martingale, p_values.tolist()))


def nonconform_power(p_values: np.ndarray) -> Iterable[float]:
    from nonconform.martingales import PowerMartingale

    return (state.log_martingale for state in map(PowerMartingale(0.7).update, p_values.tolist()))


def online_cp_legendre(p_values: np.ndarray) -> Iterable[float]:
    from online_cp.martingale import ProductLegendreJumper

    martingale = ProductLegendreJumper(orders=[1, 2], store_p_values=False)
    return (martingale.update(p_value) or martingale.logM for p_value in p_values.tolist())


MARTINGALES: list[tuple[str, str, Callable[[np.ndarray], Iterable[float]]]] = [
    ("crepes", "simple jumper", crepes_jumper),
    ("crepes", "jumper on step bets", partial(crepes_jumper, steps=True)),
    ("mapie", "simple jumper", mapie_jumper),
    ("nonconform", "power martingale, 0.7", nonconform_power),
    ("online-cp", "product Legendre jumper", online_cp_legendre),
]
LADDERS = [  # the most sensitive first
    [partial(drift.ADWIN, delta=delta) for delta in (0.1, 0.03, 0.01, 0.005, 0.002, 1e-3, 1e-4, 1e-6)],
    [partial(drift.PageHinkley, delta=0.125, alpha=1, threshold=limit) for limit in (42, 44, 46, 48, 52, 60, 80)],
]


def tuned(ladder: list[Any], quiet: np.ndarray) -> tuple[Any, int]:
    """A setting, and its false alarms."""
    allowed = len(quiet) // PERIOD
    for make in ladder:
        if (alarms := len(list(islice(filter(None, river_alarms(make(), quiet)), allowed + 1)))) <= allowed:
            return make, alarms
    raise RuntimeError(f"no setting of {ladder[0].func.__name__} keeps the false-alarm rate")


def median_delay(detector: Detector, streams: list[Stream]) -> str:
    found: list[float] = []
    for each in streams:
        found.append(detector(each))
        if found.count(math.inf) > len(streams) / 2:
            break
    return f"{median:,.0f}" if (median := np.nanmedian(found)) < math.inf else f"> {PATIENCE:,}"


def delays(options: Options) -> None:
    rng, trials = options.rng(), options.size(41, 1)
    quiet = rng.normal(size=options.size(10 * PERIOD, QUIET))
    streams = [[stream(rng, change) for _ in range(trials)] for change in CHANGES.values()]
    table(
        "Drift delay against the field",
        f"Median events from a change to the alarm, over {trials} streams, at one false alarm or fewer in a million "
        f"events. False alarms are counted on {len(quiet):,} quiet events, on which river's detectors were also tuned. "
        + peers.versions_note(),
        *("Library", "Detector", "False alarms", *CHANGES),
    )

    def report(library: str, name: str, false_alarms: object, detector: Detector) -> None:
        row(library, name, false_alarms, *(median_delay(detector, each) for each in streams))

    raised = int(np.sum(np.diff(our_alarms(quiet).astype(np.int8)) > 0))
    report("cpmonitor", "the default", raised, lambda each: first(our_alarms(each[0])[QUIET - 1 :].tolist(), 1))
    for library, name, log_wealth in MARTINGALES:
        if library in peers.installed():
            report(library, name, "bounded by proof", partial(martingale_delay, log_wealth))
    for ladder in LADDERS:
        make, raised = tuned(ladder, quiet)
        name = ", ".join([make.func.__name__, *(f"{key} {value}" for key, value in make.keywords.items())])
        report("river", name, raised, partial(river_delay, make))
