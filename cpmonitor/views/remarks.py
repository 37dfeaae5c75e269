"""What is said beside the verdict and has no level: whether the scores are exchangeable, and what the alarm knows."""

from cpmonitor.engine.reporting.findings.wording import and_others
from cpmonitor.engine.reporting.snapshot import Group, Snapshot

Remark = tuple[str, str]  # a title and some sentences, which hold users' text

EXCHANGEABILITY = "Exchangeability"


def remarks(snapshot: Snapshot) -> list[Remark]:
    return [remark for remark in (of_exchangeability(snapshot), of_learning(snapshot)) if remark]


def of_exchangeability(snapshot: Snapshot) -> Remark | None:
    groups = _watched(snapshot)
    if not groups:
        return None
    others = [group for group in groups if not group.exchangeability.holds]
    if not others:
        return EXCHANGEABILITY, groups[0].exchangeability.summary
    first = others[0]
    alike = sum(group.exchangeability.cause == first.exchangeability.cause for group in others)
    return EXCHANGEABILITY, f"{explained(first)}{and_others(alike)} This alone is no incident."


def explained(group: Group) -> str:
    where = f"In group “{group.name}”: " if group.name else ""
    return where + group.exchangeability.summary


def of_learning(snapshot: Snapshot) -> Remark | None:
    groups = _watched(snapshot)
    learning = sum(group.learning for group in groups)
    if not learning:
        return None
    where = f" for {learning:,} of {len(groups):,} groups" if len(groups) > 1 else ""
    return "The alarm is learning", f"It needs more events to know what is ordinary{where}. A reference teaches it too."


def _watched(snapshot: Snapshot) -> list[Group]:
    return [group for group in snapshot.active_groups if snapshot.settings.drift and not group.warming]
