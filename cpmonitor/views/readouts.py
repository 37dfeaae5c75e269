"""What is read rather than plotted: the key figures and tables of the status page, the report and `replay`."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from cpmonitor.engine.reporting import chance
from cpmonitor.engine.reporting.cells import Cell, cells
from cpmonitor.engine.reporting.findings.wording import percent, shown
from cpmonitor.engine.reporting.snapshot import Snapshot
from cpmonitor.engine.reporting.totals import totals
from cpmonitor.engine.reporting.verdict import Verdict, judge
from cpmonitor.engine.settings.settings import Settings
from cpmonitor.views import plots
from cpmonitor.views.panels import EXPECTED, as_shown, measure
from cpmonitor.views.plots import Panel

MAX_ROWS = 32
UNIX_TIMES = (1e8, 1e11)  # 1973 to 5138. Other clocks count from the start of a run, or in other units


def tiles(snapshot: Snapshot) -> list[tuple[str, str, str]]:
    """Label, value and remark."""
    settings = snapshot.settings
    labels = snapshot.labels
    total = totals(snapshot)
    rate = shown(snapshot, total["errors"] / total["judged"] if total["judged"] else math.nan)
    found = [
        ("Events", f"{total['events']:,}", f"{snapshot.events['warming']:,} warming, {total['invalid']:,} invalid"),
        (f"{measure(settings)} overall", rate, f"target {shown(snapshot, settings.alpha)}"),
    ]
    if settings.kind.needs_labels:
        found.append(("Labels", f"{labels.judged:,}", f"{labels.pending:,} pending"))
    else:
        found.append(("Flags", f"{snapshot.flags:,}", f"{snapshot.expected_flags:,.0f} expected by chance"))
        signal, flagged = labels.by_class.get("signal", (0, 0))
        if signal:
            found.append(("Signal efficiency", percent(flagged / signal), f"of {signal:,} labelled signal events"))
    if (sets := snapshot.set_sizes) and (count := sets.counts.sum()):
        found.append(("Mean set size", f"{sets.total / count:.2f}", f"of {len(settings.classes)} classes"))
    if (widths := snapshot.widths) and (count := widths.counts.sum() - snapshot.unbounded) > 0:
        found.append(("Mean width", f"{widths.total / count:.4g}", "of bounded intervals"))
    if trigger := snapshot.trigger:
        dead = f"dead time {percent(trigger.dead_s / trigger.elapsed_s)}" if trigger.elapsed_s else "by the trigger"
        found.append(("Accepted", f"{trigger.accepted:,}", dead))
    if settings.drift:
        found.append(("Incidents", f"{snapshot.incident_count:,}", "alarm on" if snapshot.alarm else "no alarm now"))
    return found


def final_verdict(snapshot: Snapshot) -> Verdict:
    """For a stream that is over."""
    verdict = judge(snapshot)
    reasons = verdict.reasons
    if ended := [incident for incident in snapshot.incidents if incident.ended is not None]:
        reasons += (f"Earlier, {ended[-1].summary}. That alarm has cleared.",)
    return replace(
        verdict, headline=f"At the end: {verdict.headline[0].lower()}{verdict.headline[1:]}", reasons=reasons
    )


def details(snapshot: Snapshot) -> list[Panel | None]:
    return [_incidents(snapshot), *_cell_tables(snapshot), _paths(snapshot)]


def _cell_tables(snapshot: Snapshot) -> list[Panel]:
    """Leaves, classes and groups, each beside the range that chance allows it."""
    everything, found = cells(snapshot), []
    fits = f"Rates start afresh at each fit: {snapshot.refits:,} so far"
    fits += f", and {snapshot.failed_refits:,} that failed." if snapshot.failed_refits else "."
    if any(group.trend for group in snapshot.groups):
        fits += " Thresholds also follow a smooth trend."
    for kind, title, first, note in (
        ("leaf", "Leaves", "Rule", fits),
        ("class", "Classes", "Class", "Recent labels. Each class has a window of its own."),
        ("pooled", "Classes", "Class", "All labels. The classes share a window, so only their average is guaranteed."),
        ("window", "Groups", "", "Recent events. Each group has a window of its own."),
    ):
        chosen = [cell for cell in everything if cell.kind == kind]
        if len(chosen) > MAX_ROWS:
            note += f" The worst {MAX_ROWS} of {len(chosen):,}."
            chosen = sorted(chosen, key=lambda cell: -cell.sigmas)[:MAX_ROWS]
        is_the_whole_stream = kind == "window" and len(chosen) == 1  # which the tiles show
        if chosen and not is_the_whole_stream:
            found.append(_cell_table(snapshot, title, first, note, chosen))
    return found


def _cell_table(snapshot: Snapshot, title: str, first: str, note: str, chosen: list[Cell]) -> Panel:
    settings, kind = snapshot.settings, chosen[0].kind
    lows, highs = chance.band([cell.judged for cell in chosen], settings.alpha, [cell.scores for cell in chosen])
    gauges = _gauges(settings, lows, highs, np.array([cell.rate for cell in chosen]))
    columns: dict[str, list[Any]] = {}
    if kind == "window" or any(cell.group for cell in chosen):
        columns["Group"] = [cell.group for cell in chosen]
    if kind == "leaf":
        columns["Leaf"] = [str(cell.number) for cell in chosen]
    if first:
        columns[first] = [cell.name for cell in chosen]
    text = tuple(range(len(columns)))
    if kind != "pooled":
        columns["Scores"] = [f"{cell.scores:,}" for cell in chosen]
        columns["Threshold"] = [_thresholds(cell.thresholds) for cell in chosen]
    columns[settings.kind.judged.capitalize()] = [f"{cell.judged:,.0f}" for cell in chosen]
    columns[measure(settings)] = [shown(snapshot, cell.rate) for cell in chosen]
    columns[EXPECTED.capitalize()] = [
        {"gauge": gauge, "off": cell.off, "hint": " to ".join(shown(snapshot, end) for end in ends)}
        for cell, gauge, *ends in zip(chosen, gauges, lows, highs, strict=True)
    ]
    return plots.table(title, note, list(columns), [list(row) for row in zip(*columns.values(), strict=True)], text)


def _gauges(settings: Settings, lows: np.ndarray, highs: np.ndarray, rates: np.ndarray) -> list[list[float]]:
    """For each error rate, four places from 0 to 1: the left and right ends of its band, the target, and the rate."""
    widest = max(2 * settings.alpha, np.nanmax([*rates, 0]), np.median(highs))
    full_scale = min(1.1 * widest, 1)
    left, right = (highs, lows) if settings.kind.needs_labels else (lows, highs)  # coverage runs the other way
    places = np.minimum(np.array([left, right, np.full(len(rates), settings.alpha), rates]) / full_scale, 1)
    return as_shown(settings, places).T.tolist()


def _thresholds(values: tuple[float, ...]) -> str:
    ends = dict.fromkeys(f"{end:.4g}".replace("inf", "∞") for end in (min(values), max(values)))
    return " to ".join(ends)


def _paths(snapshot: Snapshot) -> Panel | None:
    if not snapshot.trigger:
        return None
    rows = [
        [
            f"{name} (shadow)" if path.shadow else name,
            "" if path.level is None else f"{path.level:.3g}",
            *(f"{count:,}" for count in (path.passed, path.prescaled, path.accepted, path.alone, path.dropped)),
        ]
        for name, path in snapshot.trigger.paths.items()
    ]
    head = ["Path", "P-value up to", "Passed", "After prescale", "Accepted", "By it alone", "Dropped by the cap"]
    return plots.table("Trigger paths", "Since the monitor began.", head, rows)


def _incidents(snapshot: Snapshot) -> Panel | None:
    if not snapshot.incidents:
        return None
    rows = [
        [i.summary, _date(i.time), f"{i.onset:,}", f"{i.position:,}", "not yet" if i.ended is None else f"{i.ended:,}"]
        for i in reversed(snapshot.incidents[-MAX_ROWS:])
    ]
    note = "Newest first; positions count events."
    if snapshot.incident_count > len(rows):
        note += f" The last {len(rows)} of {snapshot.incident_count:,}."
    timed = any(date for _, date, *_ in rows)
    head = ["What changed", "Time (UTC)" if timed else "", "Onset", "Alarm", "Cleared"]
    return plots.table("Incidents", note, head, rows)


def _date(seconds: float | None) -> str:
    if seconds is None:
        return ""
    earliest, latest = UNIX_TIMES
    if not earliest < seconds < latest:
        return f"{seconds:,.3f} s"
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S")
