"""`Monitor` in this process."""

import gc
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import Any
from unittest import mock

import numpy as np
from sortedcontainers import SortedList

from benchmarks import streams
from benchmarks.measure import Options, rate, row, table
from benchmarks.streams import ANOMALY, BATCH, BATCHES, CASES, INPUT_HZ, Run, rows
from cpmonitor.engine import decisions, tasks, trigger
from cpmonitor.engine.calibration import alarm as watch
from cpmonitor.engine.calibration import context, group
from cpmonitor.engine.ingest import reader as events
from cpmonitor.engine.labels import join as labels
from cpmonitor.engine.reporting import counters as tally

STAGES: dict[str, list[tuple[Any, str]]] = {
    "read, check and score": [(events.Reader, "read")],
    "join labels": [(labels.Pending, "join")],
    "route to leaves": [(context.Context, "place")],
    "drift detection": [(watch.Watch, "advance")],
    "window and result": [(tasks.Task, "issue"), (tasks.Anomaly, "issue")],
    "wait for and install refits": [(group.Group, "_begin_fit"), (group.Group, "_finish_fit")],
    "trigger": [(trigger.Trigger, "decide")],
    "counters": [(tally.Tally, "count_results"), (tally.Tally, "count_labels"), (group, "count_recent")],
    "name statuses and sets": [(decisions.Decisions, "to_dict")],
}


def sorted_list_rate(options: Options, window: int = 100_000) -> float:
    """The exact rolling p-value as one would write it by hand, with nothing else done."""
    rng = options.rng()
    arrivals = deque(rng.normal(size=window).tolist())
    ordered = SortedList(arrivals)

    def p_values(scores: list[float]) -> list[float]:
        found = []
        for score in scores:
            found.append(1 - ordered.bisect_left(score) / (window + 1))
            ordered.remove(arrivals.popleft())
            ordered.add(score)
            arrivals.append(score)
        return found

    return rate(p_values, (rng.normal(size=1000).tolist() for _ in range(1000)), 1000, options.size(0.7, 0.02))


def run_rate(options: Options, run: Run, batch: int = BATCH) -> float:
    return rate(run.monitor.process, run.batches(batch), batch, options.size(0.5 if batch == BATCH else 0.1, 0.01))


def features(options: Options) -> None:
    baseline = sorted_list_rate(options)
    note = (
        f"Events a second through `Monitor.process`. {streams.CASES_NOTE} The last column is for batches of 10,000; "
        "smaller batches are timed too briefly to be sure of meeting a refit."
    )
    table("Every feature", note, "Case", *(f"Batch {size:,}" for size in BATCHES), "x SortedList")
    row("a SortedList window, by hand", baseline, baseline, baseline, 1)
    awkward = {f"anomaly, {name} scores": ANOMALY.but(source) for name, source in streams.AWKWARD.items()}
    for name, case in (CASES | awkward).items():
        run = Run(case, options.rng()).filled()
        rates = [run_rate(options, run, size) for size in BATCHES]
        row(name, *rates, rates[-1] / baseline)


def windows(options: Options) -> None:
    note = "Events a second on a full window. With a partition, batches of 10,000 are timed over a whole refit period."
    table("Window sizes", note, "Case", "Window", *(f"Batch {size:,}" for size in BATCHES))
    pooled = streams.CLASSIFICATION.but(per_class=False)
    cases = {name: CASES[name] for name in ("anomaly", "anomaly, smooth_tree", "regression, absolute")}
    for name, case in (cases | {"classification, lac, one window": pooled}).items():
        for window in options.size([10**power for power in range(3, 8)], [1000]):
            run = Run(case.but(window=window), options.rng()).filled()
            rates = [run_rate(options, run, size) for size in BATCHES]
            if run.monitor.settings.partition and window > 100_000:
                rates[-1] = rate(run.monitor.process, islice(run.batches(BATCH), window // BATCH), BATCH, np.inf)
            row(name, window, *rates)


def stages(options: Options) -> None:
    names = (*streams.MAIN_CASES, "regression, late labels")
    spent = [stage_ns(Run(CASES[name], options.rng()).filled(), options.size(200, 2)) for name in names]
    table("Where the time goes", "Nanoseconds an event, in batches of 10,000.", "Stage", *names)
    for stage in (*STAGES, "the rest", "total"):
        row(stage, *(f"{each[stage]:.1f}" if each[stage] else "" for each in spent))


def stage_ns(run: Run, batches: int) -> Counter[str]:
    """Timers around a few methods, since a profiler's own cost would be as large as some stages."""
    spent: Any = Counter()

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.perf_counter_ns()
            result = function(*arguments)
            spent[stage] += (time.perf_counter_ns() - began) / (batches * BATCH)
            return result

        return call

    with ExitStack() as patches:
        for stage, places in STAGES.items():
            for owner, name in places:
                patches.enter_context(mock.patch.object(owner, name, timed(stage, getattr(owner, name))))
        deque(map(timed("total", run.monitor.process), islice(run.batches(BATCH), batches)), 0)
    spent["the rest"] = spent["total"] - sum(spent[stage] for stage in STAGES)
    return spent


def refit(options: Options) -> None:
    seconds = options.size(6, 1)
    table(
        "Hold-up by a refit",
        f"Milliseconds from an event's arrival to its decision, over {seconds} s of 100,000 events a second from a "
        "cold start, at window 100,000 with two features. The row without a partition shows the machine's own pauses.",
        *("Case", "Refits", "Median", "99.9th percentile", "Longest", "Longest in the second half"),
    )
    for name in ("anomaly", "anomaly, smooth_tree", "anomaly, conformal_tree"):
        monitor, size = Run(CASES[name], options.rng()).monitor, seconds * INPUT_HZ
        waits = paced_waits_s(monitor.process, partial(rows, CASES[name].events(options.rng(), size)), size)
        row(
            name,
            monitor.snapshot().refits,
            *np.percentile(1000 * waits, [50, 99.9, 100]),
            1000 * waits[size // 2 :].max(),
        )


def paced_waits_s(decide: Callable[[Any], Any], take: Callable[[slice], Any], size: int) -> np.ndarray:
    """Like the daemon, decide all that has arrived as one batch."""
    gc.freeze()  # as the daemon does, or a full collection of the imported libraries would pass for a refit
    finished, done, began = np.empty(size), 0, time.perf_counter()
    while done < size:
        time.sleep(0.0005)
        arrived = min(int((time.perf_counter() - began) * INPUT_HZ), size)
        decide(take(slice(done, arrived)))
        finished[done:arrived], done = time.perf_counter() - began, arrived
    return finished - np.arange(size) / INPUT_HZ
