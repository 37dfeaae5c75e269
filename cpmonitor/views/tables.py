"""The key figures and the tables that the status page and the report share."""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np

from cpmonitor.engine.reporting import chance
from cpmonitor.engine.reporting.snapshot import Snapshot
from cpmonitor.engine.reporting.totals import totals
from cpmonitor.engine.reporting.verdict import Cell, cells, percent, shown
from cpmonitor.views import plots
from cpmonitor.views.panels import EXPECTED, measure
from cpmonitor.views.plots import Panel

MAX_ROWS = 32


def tiles(snapshot: Snapshot) -> list[tuple[str, str, str]]:
    """Label, value and remark."""
    settings, labels, total = snapshot.settings, snapshot.labels, totals(snapshot)
    rate = shown(snapshot, total["errors"] / total["judged"] if total["judged"] else math.nan)
    found = [
        ("Events", f"{total['events']:,}", f"{snapshot.events['warming']:,} warming, {total['invalid']:,} invalid"),
        (f"{measure(settings)} overall", rate, f"target {shown(snapshot, settings.alpha)}"),
    ]
    if settings.task == "anomaly":
        found.append(("Flags", f"{snapshot.flags:,}", f"{snapshot.expected_flags:,.0f} expected by chance"))
        signal, flagged = labels.by_class.get("signal", (0, 0))
        if signal:
            found.append(("Signal efficiency", percent(flagged / signal), f"of {signal:,} labelled signal events"))
    else:
        found.append(("Labels", f"{labels.judged:,}", f"{labels.pending:,} pending"))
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


def details(snapshot: Snapshot) -> list[Panel | None]:
    return [_incidents(snapshot), *_cell_tables(snapshot), _paths(snapshot)]


def _cell_tables(snapshot: Snapshot) -> list[Panel]:
    """Leaves, classes and groups, each beside the range that chance allows it."""
    everything, found = cells(snapshot), []
    trend = any(group.trend for group in snapshot.groups)
    fits = f"Rates start afresh at each fit: {snapshot.refits:,} so far"
    fits += f", and {snapshot.failed_refits:,} that failed." if snapshot.failed_refits else "."
    for kind, title, first, note in (
        ("leaf", "Leaves", "Rule", fits + " Thresholds also follow a smooth trend." * trend),
        ("class", "Classes", "Class", "Recent labels. Each class has a window of its own."),
        ("pooled", "Classes", "Class", "All labels. The classes share a window, so only their average is guaranteed."),
        ("window", "Groups", "", "Recent events. Each group has a window of its own."),
    ):
        chosen = [cell for cell in everything if cell.kind == kind]
        if len(chosen) > MAX_ROWS:
            note += f" The worst {MAX_ROWS} of {len(chosen):,}."
            chosen = sorted(chosen, key=lambda cell: -cell.sigmas)[:MAX_ROWS]
        if len(chosen) > (kind == "window"):
            found.append(_cell_table(snapshot, title, first, note, chosen))
    return found


def _cell_table(snapshot: Snapshot, title: str, first: str, note: str, chosen: list[Cell]) -> Panel:
    settings, kind = snapshot.settings, chosen[0].kind
    lows, highs = chance.band([cell.judged for cell in chosen], settings.alpha, [cell.scores for cell in chosen])
    rates = np.array([cell.rate for cell in chosen])
    reach = min(1.1 * max(2 * settings.alpha, np.nanmax([*rates, 0]), np.median(highs)), 1)
    places = np.minimum(np.array([lows, highs, np.full(len(lows), settings.alpha), rates]) / reach, 1)
    places = places if settings.task == "anomaly" else 1 - places[[1, 0, 2, 3]]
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
    columns["Events" if settings.task == "anomaly" else "Labels"] = [f"{cell.judged:,.0f}" for cell in chosen]
    columns[measure(settings)] = [shown(snapshot, cell.rate) for cell in chosen]
    columns[EXPECTED.capitalize()] = [
        {"gauge": place, "off": cell.off, "hint": " to ".join(shown(snapshot, end) for end in ends)}
        for cell, place, *ends in zip(chosen, places.T.tolist(), lows, highs, strict=True)
    ]
    return plots.table(title, note, list(columns), [list(row) for row in zip(*columns.values(), strict=True)], text)


def _thresholds(values: tuple[float, ...]) -> str:
    ends = dict.fromkeys(f"{end:.4g}".replace("inf", "∞") for end in (min(values), max(values)))
    return " to ".join(ends)


def _paths(snapshot: Snapshot) -> Panel | None:
    if not snapshot.trigger:
        return None
    rows = [
        [
            name + " (shadow)" * path.shadow,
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
    timed = any(row[1] for row in rows)
    head = ["What changed", "Time (UTC)" * timed, "Onset", "Alarm", "Cleared"]
    return plots.table("Incidents", note, head, rows)


def _date(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if not 1e8 < seconds < 1e11:  # a clock that counts from the start of a run, or in other units
        return f"{seconds:,.3f} s"
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S")
