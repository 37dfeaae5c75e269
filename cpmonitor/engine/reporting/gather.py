"""A pipeline's counts, gathered into a snapshot."""

from dataclasses import asdict
from typing import Any

from cpmonitor.engine.labels.pending import CLEAR_DOUBT, EXPIRIES, FATES
from cpmonitor.engine.pipeline import Pipeline
from cpmonitor.engine.reporting.export import figures_of
from cpmonitor.engine.reporting.snapshot import Diagnostics, LabelCounts, Segments, Skew, Snapshot
from cpmonitor.engine.reporting.survey import survey
from cpmonitor.engine.tasks.kinds import FLAGS, INTERVALS, SETS


def snapshot_of(pipeline: Pipeline, most_groups: int, waiting_config: str | None) -> Snapshot:
    settings, counters = pipeline.settings, pipeline.counters
    log, clock = pipeline.log, pipeline.clock
    emits, events = settings.kind.emits, _events(pipeline)
    totals, shown = survey(pipeline.groups, most_groups)
    p_values, block_errors = counters.recent()
    return Snapshot(
        settings=settings,
        config_hash=pipeline.digest,
        waiting_config=waiting_config,
        time=clock.time,
        skew=Skew(clock.skewed, clock.last_skew_s, clock.last_skewed_at),
        events=events,
        refused=dict(sorted(counters.refused.items())),
        last_refusal=counters.last_refusal,
        flags=counters.flags,
        expected_flags=settings.alpha * events["ok"] + counters.expected_before if emits == FLAGS else 0.0,
        vetoed=counters.vetoed,
        vetoes=tuple(pipeline.reader.features.vetoes),
        borrowed=log.borrowed + totals.borrowed,
        p_values=counters.p_values.histogram(),
        set_sizes=counters.set_sizes.histogram() if emits == SETS else None,
        widths=counters.widths.histogram() if emits == INTERVALS else None,
        empty=counters.empty,
        unbounded=counters.unbounded,
        labels=_labels(pipeline),
        trigger=pipeline.menu.counts() if pipeline.menu else None,
        groups=tuple(map(figures_of, shown)),
        all_groups=totals,
        segments=Segments(),
        without_reference=pipeline.groups.without_reference(most=3),
        evicted_groups=log.evicted_groups,
        incident_count=log.incident_count,
        incidents=tuple(sorted(log.incidents, key=lambda incident: incident.position)),
        refits=log.refits,
        failed_refits=log.failed_refits,
        refit_s=log.refit_s,
        diagnostics=Diagnostics(
            settings.alpha, p_values, counters.block_size, block_errors, pipeline.selection_bias.samples()
        ),
    )


def counts_of(pipeline: Pipeline) -> dict[str, Any]:
    """The totals whose growth a block's summary reports."""
    counters = pipeline.counters
    counts = {
        "events": _events(pipeline),
        "flags": counters.flags,
        "judged": counters.judged,
        "covered": counters.covered,
    }
    if pipeline.menu:
        counts["trigger"] = trigger = asdict(pipeline.menu.counts())
        for path in trigger["paths"].values():
            del path["level"], path["shadow"]
    return counts


def _events(pipeline: Pipeline) -> dict[str, int]:
    warming, invalid = pipeline.counters.warming, pipeline.counters.invalid
    return {"ok": pipeline.position - warming - invalid, "warming": warming, "invalid": invalid}


def _labels(pipeline: Pipeline) -> LabelCounts:
    counters, pending = pipeline.counters, pipeline.pending
    fates = pending.fates() if pending else dict.fromkeys(FATES, 0)
    fates["unknown"] += counters.unknown_labels
    by_class = zip(pipeline.settings.label_names, counters.by_class.tolist(), strict=True)
    return LabelCounts(
        judged=counters.judged,
        covered=counters.covered,
        by_class={name: (judged, covered) for name, (judged, covered) in by_class},
        fates={"joined": counters.judged, "unaudited": counters.unaudited, **fates, "refused": counters.refused_labels},
        pending=int(pipeline.groups.slots.rows["waiting"].sum()),
        early=pending.early if pending else 0,
        expired=pending.expiries() if pending else dict.fromkeys(EXPIRIES, 0),
        delay_events=counters.delay_events.histogram(),
        delay_s=counters.delay_s.histogram(),
        room=pending.most if pending else 0,
        last_too_late_at=pending.last_too_late_at if pending else 0,
        ids_clash=pending is not None and pending.doubt >= CLEAR_DOUBT,
    )
