"""Does the guarantee hold? One plain answer for a monitor, from its worst class or leaf and never from the average.

A healthy stream reads healthy: a cell counts as off only beyond what chance gives the worst of so many cells, and only
by more than `TOLERANCE`. Too few errors break no guarantee, so they earn a remark and no alarm.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from cpmonitor.engine.reporting import chance
from cpmonitor.engine.reporting.snapshot import Snapshot
from cpmonitor.engine.reporting.totals import Totals, totals

Level = Literal["alarm", "warning", "waiting", "ok"]
Finding = tuple[Level, str, str]  # with a headline and a reason

LEVELS: tuple[Level, ...] = ("alarm", "warning", "waiting", "ok")  # worst first
FALSE_VERDICTS = 1e-5  # the chance that one look at a healthy monitor finds a cell off; a page looks all day
TOLERANCE = 1.1  # of alpha
POOLED_TOLERANCE = 2.0  # classes that share a window are promised nothing each, and always differ a little
MAX_INVALID = 0.05
MAX_DEAD_TIME = 0.05
MAX_TOO_LATE = 0.01  # of all labels
LATELY = 10_000  # events
MANY_GROUPS = 100


@dataclass(frozen=True)
class Verdict:
    level: Level
    headline: str
    reasons: tuple[str, ...]  # sentences, worst first; they hold users' text


@dataclass
class Cell:
    """Events whose error rate is judged together. A "pooled" class shares its window with the other classes."""

    kind: Literal["window", "class", "pooled", "leaf"]
    group: str
    name: str
    errors: float
    judged: float
    scores: float
    thresholds: tuple[float, ...] = ()
    number: int = 0  # of a leaf
    sigmas: float = 0.0
    off: bool = False

    @property
    def rate(self) -> float:
        return self.errors / self.judged if self.judged else math.nan

    @property
    def tolerance(self) -> float:
        return POOLED_TOLERANCE if self.kind == "pooled" else TOLERANCE

    def __str__(self) -> str:
        name = {"window": "the stream", "leaf": f"the leaf “{self.name}”"}.get(self.kind, f"class “{self.name}”")
        return f"{name} of group “{self.group}”" if self.group else name


def judge(snapshot: Snapshot, recent: Totals | None = None, loss: str | None = None) -> Verdict:
    """`recent` is how much the `totals` grew in the last minute, and `loss` what a daemon lost of its state."""
    recent = recent or totals(snapshot)
    findings = [*_drift(snapshot), *_errors(snapshot), *_setup(snapshot, recent), *_flow(snapshot, recent)]
    if loss:
        remedy = "The log names the files. Run `cpmonitor ctl CONFIG acknowledge` once you have seen to it."
        findings.insert(0, ("warning", "Stored state was lost", f"{_sentence(loss)} {remedy}"))
    findings.sort(key=lambda finding: LEVELS.index(finding[0]))
    return Verdict(*findings[0][:2], tuple(reason for *_, reason in findings))


def cells(snapshot: Snapshot) -> list[Cell]:
    """Every window, class and leaf, judged."""
    found, alpha = list(_cells(snapshot)), snapshot.settings.alpha
    if judged := [cell for cell in found if cell.judged]:
        rates, counts, scores = np.array([(cell.rate, cell.judged, cell.scores) for cell in judged]).T
        beyond_chance = -NormalDist().inv_cdf(FALSE_VERDICTS / max(len(judged), snapshot.all_groups.cells))
        for cell, sigmas in zip(judged, chance.sigmas(rates, counts, alpha, scores).tolist(), strict=True):
            cell.sigmas, cell.off = sigmas, sigmas > beyond_chance and cell.rate > cell.tolerance * alpha
    return found


def shown(snapshot: Snapshot, error_rate: float) -> str:
    """An error rate as users think of it: a flag rate, or a coverage with enough digits to show its misses."""
    if math.isnan(error_rate):
        return "unknown"
    if snapshot.settings.task == "anomaly":
        return percent(error_rate)
    return f"{1 - error_rate:.{max(1, math.ceil(-math.log10(snapshot.settings.alpha) - 1e-9))}%}"


def percent(share: float) -> str:
    return np.format_float_positional(100 * share, precision=3, fractional=False, trim="-") + "%"


def _cells(snapshot: Snapshot) -> Iterator[Cell]:
    settings = snapshot.settings
    for group in snapshot.groups:
        for window in group.windows:
            kind: Literal["class", "window"] = "class" if settings.class_windows > 1 else "window"
            yield Cell(kind, group.name, window.name, window.errors, window.judged, window.size, (window.threshold,))
        if settings.partition:
            for number, leaf in enumerate(group.leaves):
                yield Cell("leaf", group.name, leaf.rule, leaf.errors, leaf.judged, leaf.size, leaf.thresholds, number)
    if settings.classes and not settings.per_class:
        scores = snapshot.all_groups.effective_scores
        for name, (judged, covered) in snapshot.labels.by_class.items():
            yield Cell("pooled", "", name, judged - covered, judged, scores)


def _drift(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.alarm:
        going_on = [incident.summary for incident in snapshot.incidents if incident.ended is None]
        yield "alarm", "The stream has changed", _sentence(going_on[-1] if going_on else "a drift alarm is on")
    if degraded := [group for group in snapshot.groups if group.degraded]:
        where = f" of group “{degraded[0].name}”" if degraded[0].name else ""
        rate = degraded[0].baseline_rate
        yield (
            "alarm",
            "Degraded since an incident",
            f"Under the thresholds{where} from before the incident, {_measure(snapshot).lower()} would be "
            f"{shown(snapshot, math.nan if rate is None else rate)}: the window may have absorbed a fault. "
            "Mend it, or acknowledge the new normal.",
        )


def _errors(snapshot: Snapshot) -> Iterator[Finding]:
    alpha, measure, flags = snapshot.settings.alpha, _measure(snapshot), snapshot.settings.task == "anomaly"
    if why := snapshot.diagnostics.unverified:
        yield "warning", "Coverage is unverified", _sentence(why)
    judged = [cell for cell in cells(snapshot) if cell.judged and (cell.kind, cell.name) != ("leaf", "all")]
    if not judged:
        pending = f"{snapshot.labels.pending:,} predictions wait for a label."
        if not any(snapshot.events.values()):
            yield "waiting", "Waiting for events", "No event has arrived yet."
        elif flags or snapshot.all_groups.warming == snapshot.all_groups.count:
            needs = f"A window needs {snapshot.settings.scores_needed:,} {'scores' if flags else 'labels'} to decide."
            yield "waiting", "Warming up", needs if flags else f"{needs} {pending}"
        else:
            yield "waiting", "Coverage is unknown", f"No label has been judged lately. {pending}"
        return
    worst = max(judged, key=lambda cell: (cell.off and cell.kind != "pooled", cell.off, cell.sigmas))
    sample = f"{worst.judged:,.0f} {'recent ' * (worst.kind != 'pooled')}{'events' if flags else 'labels'}"
    fact = f"{measure} is {shown(snapshot, worst.rate)} for {worst}, over {sample}"
    fact += f", against a target of {shown(snapshot, alpha)}"
    if worst.off and worst.kind == "pooled":
        yield "warning", "A class is poorly covered", f"{fact}. Set per_class: true to cover every class."
    elif worst.off:
        others = sum(cell.off for cell in judged) - 1
        also = f" {others} more of {len(judged)} cells {'is' if others == 1 else 'are'} off." if others else ""
        yield "alarm", f"{measure} is {'above' if flags else 'below'} target", f"{fact}: beyond chance.{also}"
    elif not flags and sum(cell.judged for cell in judged if cell.kind in ("window", "class")) * alpha < 3:
        yield "waiting", "Too few labels to tell", f"{fact}."
    elif worst.sigmas < -chance.BAND_SIGMAS and worst.rate < alpha / 2:
        yield "ok", "The guarantee holds", f"{fact}: cautious, as tied scores and assurance make it."
    else:
        among = f" That is the worst of {len(judged)} cells." if len(judged) > 1 else ""
        if worst.sigmas <= chance.BAND_SIGMAS:
            remark = "within chance"
        else:
            remark = (
                "within tolerance" if worst.rate <= worst.tolerance * alpha else "unusual, but not yet beyond chance"
            )
        yield "ok", "The guarantee holds", f"{fact}: {remark}.{among}"


def _setup(snapshot: Snapshot, recent: Totals) -> Iterator[Finding]:
    """Signs that the config does not suit the stream."""
    settings, labels = snapshot.settings, snapshot.labels
    groups, events = snapshot.all_groups, sum(snapshot.events.values())
    each_is_new = groups.count >= MANY_GROUPS and events < 3 * groups.count
    if each_is_new or recent.get("too_many_groups"):
        refused = snapshot.refused.get("too_many_groups", 0)
        yield (
            "warning",
            "There are too many groups",
            f"group_by {list(settings.group_by)} gives {groups.count:,} groups, {groups.warming:,} of them warming, "
            f"and {refused:,} events found no room. If that column is an id, take it out of group_by; otherwise raise "
            "max_groups, or retire a group with `cpmonitor ctl CONFIG drop`.",
        )
    too_late = labels.fates.get("too_late", 0)
    if (
        settings.labels
        and too_late > MAX_TOO_LATE * sum(labels.fates.values())
        and events - labels.last_too_late_at < LATELY
    ):
        limit = "labels.max_pending" if labels.room == settings.labels.max_pending else "labels.max_bytes"
        remedy = f"Only {labels.room:,} can wait: raise {limit}."
        if labels.expired["table_full"] < max(labels.expired["too_old"], labels.expired["group_dropped"]):
            remedy = (
                "Raise labels.wait." if labels.expired["too_old"] else "Their groups were dropped: raise max_groups."
            )
        yield "warning", "Labels come too late", f"{too_late:,} labels found their prediction expired. {remedy}"
    if (skew := snapshot.skew).events and events - skew.last_at < LATELY:
        direction = "ahead of" if skew.last_s > 0 else "behind"
        yield (
            "ok",
            "The guarantee holds",
            f"{skew.events:,} events had a skewed time, the last {abs(skew.last_s):,.0f} s {direction} the rest. "
            "They count at the stream's time; check the producers' clocks.",
        )


def _flow(snapshot: Snapshot, recent: Totals) -> Iterator[Finding]:
    if not recent["events"] and any(snapshot.events.values()):
        yield "waiting", "No input", "No event has arrived in the last minute."
    if recent["invalid"] > MAX_INVALID * recent["events"]:
        share = percent(recent["invalid"] / recent["events"])
        yield "warning", "Events are being refused", f"{share} of events are invalid. Last: {snapshot.last_refusal}"
    if recent.get("dead_s", 0) > MAX_DEAD_TIME * recent.get("elapsed_s", 0) > 0:
        share = percent(recent["dead_s"] / recent["elapsed_s"])
        yield "warning", "The trigger is at its cap", f"Dead time is {share}. Tighten or prescale the busiest path."
    if (groups := snapshot.all_groups).warming:
        if groups.warming < groups.count:
            yield "ok", "The guarantee holds", f"{groups.warming} of {groups.count} groups are still warming."
        elif groups.judged:
            yield "waiting", "Warming up", "Every window is short of scores."


def _measure(snapshot: Snapshot) -> str:
    return "The flag rate" if snapshot.settings.task == "anomaly" else "Coverage"


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:].rstrip(".") + "."
