"""Findings on whether something unusual has happened."""

import math
from collections.abc import Iterator

from cpmonitor.engine.reporting.findings.wording import Finding, measure_of, sentence, shown
from cpmonitor.engine.reporting.snapshot import Snapshot


def of_drift(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.alarm:
        going_on = [incident.summary for incident in snapshot.incidents if incident.ended is None]
        yield "alarm", "The stream has changed", sentence(going_on[-1] if going_on else "a drift alarm is on")
    if degraded := [group for group in snapshot.active_groups if group.degraded]:
        where = f" of group “{degraded[0].name}”" if degraded[0].name else ""
        rate = degraded[0].baseline_rate
        yield (
            "alarm",
            "Degraded since an incident",
            f"Under the thresholds{where} from before the incident, {measure_of(snapshot).lower()} would be "
            f"{shown(snapshot, math.nan if rate is None else rate)}: the window may have absorbed a fault. "
            "Mend it, or acknowledge the new normal.",
        )
