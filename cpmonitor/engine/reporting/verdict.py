"""Is all well? One plain answer for a monitor: the worst of its findings, with the reasons for them all."""

from dataclasses import dataclass

from cpmonitor.engine.reporting.findings.drift import of_drift
from cpmonitor.engine.reporting.findings.errors import of_errors
from cpmonitor.engine.reporting.findings.flow import of_flow
from cpmonitor.engine.reporting.findings.setup import of_setup
from cpmonitor.engine.reporting.findings.wording import LEVELS, Level, sentence
from cpmonitor.engine.reporting.snapshot import Snapshot
from cpmonitor.engine.reporting.totals import Totals, totals


@dataclass(frozen=True)
class Verdict:
    level: Level
    headline: str
    reasons: tuple[str, ...]  # sentences, worst first; they hold users' text


def judge(snapshot: Snapshot, recent: Totals | None = None, loss: str | None = None) -> Verdict:
    """`recent` is how much the `totals` grew in the last minute, and `loss` what a daemon lost of its state."""
    recent = recent or totals(snapshot)
    findings = [*of_drift(snapshot), *of_errors(snapshot), *of_setup(snapshot, recent), *of_flow(snapshot, recent)]
    if loss:
        remedy = "The log names the files. Run `cpmonitor ctl CONFIG acknowledge` once you have seen to it."
        findings.insert(0, ("warning", "Stored state was lost", f"{sentence(loss)} {remedy}"))
    findings.sort(key=lambda finding: LEVELS.index(finding[0]))
    return Verdict(*findings[0][:2], tuple(reason for *_, reason in findings))
