"""Whatever users call a table, as columns that are found by name. No library of theirs is imported to tell which."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cpmonitor.errors import InputError


class Frame(Mapping[Any, Any]):
    """A column is fetched only if it is wanted, so that the others cost nothing and cannot get in the way."""

    def __init__(self, names: Sequence[Any], size: int | None, fetch: Callable[[Any], Any]) -> None:
        self.column_names = names
        self.num_rows = size
        self._fetch = fetch

    def __contains__(self, name: object) -> bool:
        return name in self.column_names

    def __getitem__(self, name: Any) -> Any:
        if name not in self.column_names:
            raise KeyError(name)
        return self._fetch(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.column_names)

    def __len__(self) -> int:
        return len(self.column_names)


def frame_of(events: Any) -> Any:
    """A dict of columns, or else something with `column_names` and `num_rows`. A stream is read to its end."""
    kind = type(events)  # pandas would take the name of an attribute for that of a column
    if kind in (dict, Frame) or hasattr(kind, "column_names"):
        return events
    refuse_lazy(events, "events are")
    if isinstance(events, list | tuple) and all(isinstance(row, Mapping) for row in events):
        names = list(dict.fromkeys(name for row in events for name in row))
        return Frame(names, len(events), lambda name: [row.get(name) for row in events])
    if isinstance(events, np.ndarray) and events.dtype.names and events.ndim == 1:
        return Frame(events.dtype.names, len(events), events.__getitem__)
    if hasattr(kind, "set_index") and hasattr(kind, "columns"):
        return _with_index(events)
    if hasattr(kind, "get_column"):
        return Frame(events.columns, len(events), events.get_column)
    if hasattr(kind, "keys"):
        return Frame(list(events.keys()), None, events.__getitem__)
    if is_arrow(events):
        import pyarrow as pa

        try:
            return pa.table(events)
        except pa.ArrowException as error:
            raise InputError(f"events are a {kind.__name__} that is no table of named columns: {error}") from None
    raise InputError(f"events are a {kind.__name__}; give a dict of columns, a DataFrame, a table or a list of dicts")


def names_in(frame: Any) -> Any:
    return getattr(frame, "column_names", frame)


def is_arrow(data: Any) -> bool:
    return hasattr(type(data), "__arrow_c_stream__") or hasattr(type(data), "__arrow_c_array__")


def refuse_lazy(data: Any, subject: str) -> None:
    """To run a query is its owner's decision: the result may not fit in memory."""
    for method in ("collect", "compute"):
        if hasattr(type(data), method) and not hasattr(type(data), "__array__"):
            raise InputError(f"{subject} a {type(data).__name__}, which holds no values yet; call its .{method}()")


def _with_index(events: Any) -> Frame:
    """A named level of pandas' index is a column, and an unnamed index of times is `time`. A real column wins."""
    index = events.index
    labels = names = events.columns.tolist()
    if events.columns.nlevels > 1:  # ("probs", "ok") is `probs.ok`
        names = [".".join(str(part) for part in label if part != "") for label in labels]
    levels = {name: level for level, name in enumerate(index.names) if name is not None}
    if not levels and index.dtype.kind == "M":
        levels = {"time": 0}
    levels = {name: level for name, level in levels.items() if name not in names}

    def fetch(name: Any) -> Any:
        if names.count(name) > 1:
            raise InputError(f"two columns have the name {name!r}; rename one")
        return index.get_level_values(levels[name]) if name in levels else events[labels[names.index(name)]]

    return Frame([*names, *levels], len(events), fetch)
