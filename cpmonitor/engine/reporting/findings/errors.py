"""Findings on the error rate, from the worst class or leaf and never from the average."""

from collections.abc import Iterator

from cpmonitor.engine.reporting import chance
from cpmonitor.engine.reporting.cells import cells
from cpmonitor.engine.reporting.findings.wording import Finding, measure_of, sentence, shown
from cpmonitor.engine.reporting.snapshot import Snapshot


def of_errors(snapshot: Snapshot) -> Iterator[Finding]:
    alpha, measure, flags = snapshot.settings.alpha, measure_of(snapshot), snapshot.settings.task == "anomaly"
    if why := snapshot.diagnostics.unverified:
        yield "warning", "Coverage is unverified", sentence(why)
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
