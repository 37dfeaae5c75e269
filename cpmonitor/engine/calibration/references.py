"""References: samples of ordinary events, and the groups that each of them serves.

A reference is kept as the state of a group that has taken it in, so a group that is new, comes back or is reset begins
as a copy. It serves every group that has its `group_by` values. A value that it lacks stands for any, and the reference
with the most values wins.
"""

from typing import Any, NamedTuple

import numpy as np

from cpmonitor.engine.ingest.group_names import values_in


class Sample(NamedTuple):
    """A reference's usable rows, scored, in a random order. A file may be sorted, and its order must not matter."""

    raw: np.ndarray
    features: np.ndarray
    rings: np.ndarray
    summaries: np.ndarray
    positions: np.ndarray

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample._make(column[rows] for column in self)


class ReferenceFile(NamedTuple):
    """The `reference` of some settings, as it was read."""

    events: Any
    fingerprint: str


class Reference(NamedTuple):
    group: dict[str, Any]  # see `Group.state`
    from_file: bool


class References:
    def __init__(self, columns: int) -> None:
        self._columns = columns
        self._given: set[tuple[bool, ...]] = set()  # which values a reference has
        self._by_values: dict[tuple[str, ...], str] = {}
        self.by_name: dict[str, Reference] = {}
        self.fingerprint: str | None = None  # of the file that was read last

    def add(self, name: str, reference: Reference) -> None:
        values = tuple(values_in(name, self._columns))
        self._given.add(tuple(map(bool, values)))
        self._by_values[values] = name
        self.by_name[name] = reference

    def remove(self, name: str) -> None:
        del self.by_name[name], self._by_values[tuple(values_in(name, self._columns))]

    def serving(self, group: str) -> str | None:
        """The name of the reference that serves a group."""
        if not self.by_name:
            return None
        values = values_in(group, self._columns)
        for given in sorted(self._given, key=lambda given: (sum(given), given), reverse=True):
            wanted = tuple(value if is_given else "" for value, is_given in zip(values, given, strict=True))
            if wanted in self._by_values:
                return self._by_values[wanted]
        return None
