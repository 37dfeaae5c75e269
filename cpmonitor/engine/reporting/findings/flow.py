"""Findings on what arrives, and what becomes of it."""

from collections.abc import Iterator

from cpmonitor.engine.reporting.findings.wording import Finding, percent
from cpmonitor.engine.reporting.snapshot import Snapshot
from cpmonitor.engine.reporting.totals import Totals

MAX_INVALID = 0.05
MAX_DEAD_TIME = 0.05


def of_flow(snapshot: Snapshot, recent: Totals) -> Iterator[Finding]:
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
