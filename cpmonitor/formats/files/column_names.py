"""Which of a file's columns is the one that the settings name. Letter case and stray spaces do not matter."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from cpmonitor.engine.ingest.picks import readings
from cpmonitor.errors import InputError

_MOST_LISTED = 30


def folded(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def match_columns(names: Sequence[str], wanted: Iterable[str], where: object) -> dict[str, int]:
    """The place of each wanted column that is there. An exact name wins, and serves no other.

    >>> match_columns(["Time", " SCORE", "time"], ["score", "time", "id"], "events.csv")
    {'score': 1, 'time': 2}
    """
    wanted = dict.fromkeys(wanted)
    exact: dict[str, list[int]] = defaultdict(list)
    loose: dict[str, list[int]] = defaultdict(list)
    for place, name in enumerate(names):
        (exact[name] if name in wanted else loose[folded(name)]).append(place)
    chosen = {}
    for name in wanted:
        places = exact[name] or loose[folded(name)]
        if len(places) > 1:
            twins = " and ".join(f"{place + 1} ({names[place]!r})" for place in places[:2])
            raise InputError(f"{where}: columns {twins} could both be {name!r}; rename or remove one")
        if places:
            chosen[name] = places[0]
    return chosen


def match_with_bases(names: Sequence[str], wanted: Iterable[str], where: object) -> dict[str, int]:
    """For a field or an element that is no column itself, the column from which the engine picks it.

    >>> match_with_bases(["jet", "Jet_pt", "a.b"], ["jet.eta", "Jet_pt[0]", "a.b"], "events.parquet")
    {'a.b': 2, 'jet': 0, 'Jet_pt': 1}
    """
    wanted = list(wanted)
    chosen = match_columns(names, wanted, where)
    for name in [name for name in wanted if name not in chosen]:
        if bases := [whole for whole, _ in readings(name)]:
            chosen.update(list(match_columns(names, bases, where).items())[:1])
    return chosen


def missing_column(name: str, names: Sequence[str], where: object) -> str:
    """A sentence on a column that is not there."""
    spellings = {folded(theirs): theirs for theirs in names}
    nearest = get_close_matches(folded(name), spellings, n=1)
    advice = f"did you mean {spellings[nearest[0]]!r}?" if nearest else f"its columns are {listed(names)}"
    return f"{where} has no column {name!r}; {advice}"


def listed(names: Sequence[str]) -> str:
    text = ", ".join(f"{name!r:.40}" for name in names[:_MOST_LISTED])
    return f"{text} ..." if len(names) > _MOST_LISTED else text
