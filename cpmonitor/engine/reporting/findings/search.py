"""Findings of the search for a local excess."""

from collections.abc import Iterator

from cpmonitor.conformal.search import Excess
from cpmonitor.engine.reporting.findings.wording import HOLDS, Finding, command
from cpmonitor.engine.reporting.snapshot import Snapshot

STAGES = (3.0, 5.0)  # in global sigmas: evidence, and a discovery

_EVENTS_TO_TELL = 100


def stage_of(excess: Excess) -> int:
    """How many of the `STAGES` it has reached."""
    return sum(excess.global_sigma >= sigmas for sigmas in STAGES)


def described(feature: str, excess: Excess) -> str:
    return (
        f"{excess.observed:,} flags at {excess.low:.5g} <= {feature} < {excess.high:.5g}, where {excess.expected:,.1f} "
        f"are expected: {excess.global_sigma:.1f} sigma globally, and {excess.local_sigma:.1f} locally"
    )


def of_search(snapshot: Snapshot) -> Iterator[Finding]:
    if (spectrum := snapshot.spectrum) is None:
        return
    excess, name = spectrum.excess, spectrum.feature
    if spectrum.missing > max(excess.events + spectrum.outside, _EVENTS_TO_TELL):
        fact = f"{spectrum.missing:,} events had no number in {name}, so they were not searched."
        yield "warning", "The search lacks its values", f"{fact} Check the column, or map yours to it with `columns`."
    elif not excess.events and spectrum.outside > _EVENTS_TO_TELL:
        fact = f"All {spectrum.outside:,} values of {name} lay outside the search."
        yield "warning", "The search lacks its values", f"{fact} Give it a `range` in the column's own units."
    if stage_of(excess) > snapshot.excess_acknowledged:
        doubt = "a fault or a poor fit in that window would look the same"
        if excess.is_at_edge:
            doubt = "it lies at an end of the spectrum, where a poor fit is the likelier cause"
        advice = f"It may be a signal, but {doubt}. Look at its events, and then {command('acknowledge')}."
        yield "warning", "The search has found an excess", f"There are {described(name, excess)}. {advice}"
    elif stage_of(excess):
        yield "ok", HOLDS, f"An excess has been acknowledged: {described(name, excess)}."
