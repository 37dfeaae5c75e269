"""Whatever users call a column, as the few kinds of array that the kernels take.

A value that is no number becomes a NaN whose payload says why, so that one array carries the values and their faults.
Nothing here raises for a bad value: one bad row spoils only itself.
"""

from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import numpy as np

from cpmonitor.engine.ingest.arrow_columns import unwrapped
from cpmonitor.engine.settings.spelling import text_of
from cpmonitor.errors import InputError

ABSENT, GARBLED, MISSHAPEN = (np.float64(np.nan).view(np.int64) | np.array([1, 2, 3]) << 16).view(np.float64)

_FLOAT = np.dtype(np.float64)

Column = Any  # a NumPy array, a list, or an Arrow array of any other type


class Table(dict[str, Column]):
    """The wanted columns that a batch has, under our names."""

    __slots__ = ("size",)
    size: int

    @classmethod
    def of(cls, events: Any, names: Iterable[tuple[str, str]]) -> "Table":
        """`names` holds (ours, the user's)."""
        present, size = (events, None) if type(events) is dict else _names_and_size(events)
        table = cls()
        for ours, theirs in names:
            if theirs in present:
                table[ours] = column = _column(events[theirs], theirs)
                size = len(column) if size is None else size
                if len(column) != size:
                    raise InputError(f"column {theirs!r} has {len(column)} rows, and another has {size}")
        table.size = len(next((_column(events[name], name) for name in present), ())) if size is None else size
        return table

    def part(self, start: int, stop: int) -> "Table":
        table = Table({name: column[start:stop] for name, column in self.items()})
        table.size = stop - start
        return table


def _names_and_size(events: Any) -> tuple[Any, int | None]:
    present = getattr(events, "column_names", events)
    if present is events and not hasattr(events, "keys"):
        raise InputError(f"events are a {type(events).__name__}; give a dict of columns, a DataFrame or a table")
    return present, getattr(events, "num_rows", None)


def marked(values: np.ndarray, mark: np.float64) -> np.ndarray:
    return values.view(np.int64) == mark.view(np.int64)


def plain(column: Column) -> np.ndarray:
    """A one-dimensional NumPy array, with None for a null."""
    if isinstance(column, np.ndarray):
        if column.ndim == 1:
            return column
        if column.size == len(column):
            return column.reshape(-1)
    return np.fromiter(_items(column), object, len(column))


def numbers(column: Column) -> np.ndarray:
    """The result may be the caller's own array, so it is never written to."""
    if type(column) is np.ndarray and column.dtype is _FLOAT and column.ndim == 1:
        return column
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiub" and column.size == len(column):
        values = column.reshape(-1)
        if values.itemsize > 8:  # a long double may be too large, which makes it infinite
            with np.errstate(over="ignore"):
                return values.astype(np.float64)
        return values.astype(np.float64, copy=False)
    items = _items(column)
    if set(map(type, items)) == {float}:
        return np.array(items)
    return np.fromiter(map(_number, items), np.float64, len(items))


def times(column: Column) -> np.ndarray:
    """Unix seconds. A time without a zone is in UTC."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M" and column.size == len(column):
        return (plain(column) - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    seconds = numbers(column)
    if len(rows := np.flatnonzero(marked(seconds, GARBLED))):
        seconds = seconds.copy()
        seconds[rows] = [_time(item) for item in plain(column)[rows]]
    return seconds


def matrix(column: Column, width: int) -> np.ndarray:
    """Rows of `width` numbers. A lone number is a row of one; a row of another length is MISSHAPEN."""
    if type(column) is np.ndarray and column.dtype is _FLOAT and column.shape[1:] == (width,):
        return column
    if not isinstance(column, np.ndarray | list):
        if (
            "list" in str(column.type).partition("<")[0]
            and not column.null_count
            and (unwrapped(column.value_lengths(), ABSENT) == width).all()
        ):
            return numbers(unwrapped(column.flatten(), ABSENT)).reshape(-1, width)
        column = plain(column)
    if isinstance(column, np.ndarray) and column.dtype != object:
        if column.size != len(column) * width:
            return np.full((len(column), width), MISSHAPEN)
        return numbers(column.ravel()).reshape(-1, width)
    cells: list[Any] = []
    for row in column:
        items = row.tolist() if isinstance(row, np.ndarray) else row
        if not isinstance(items, list | tuple):
            items = [ABSENT] * width if _is_absent(items) else [items]
        cells += items if len(items) == width else [MISSHAPEN] * width
    return numbers(cells).reshape(-1, width)


def passed_through(column: Column) -> np.ndarray:
    """A user's column for the output, as numbers where it holds nothing else."""
    if isinstance(column, list) and set(map(type, column)) in ({float}, {int}, {bool}):
        values = np.array(column)
        return plain(column) if values.dtype.kind == "f" and type(column[0]) is int else values
    return plain(column)


def distinct(column: Column) -> tuple[list[str], np.ndarray]:
    """A column's values as names, in order of first appearance, and each row's index among them. Absent is ""."""
    if str(getattr(column, "type", "")) in ("string", "large_string"):
        encoded = column.dictionary_encode()
        items = [*encoded.dictionary.to_pylist(), None]
        values = unwrapped(encoded.indices, ABSENT)
        if values.dtype == object:
            values = np.array([-1 if index is None else index for index in values])
    else:
        values, items = plain(column), None
    if values.dtype == object:
        seen: dict[str, int] = {}
        rows = [seen.setdefault(item if type(item) is str else name_of(item), len(seen)) for item in values.tolist()]
        return [name_of(name) for name in seen], np.array(rows, np.int64)
    if len(values) and (values == values[0]).all():
        found = values[:1]
        order = np.zeros(1, int)
        which = np.zeros(len(values), np.int64)
    else:
        found, firsts, which = np.unique(values, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        which = np.argsort(order)[which]
    return [name_of(item if items is None else items[item]) for item in found[order].tolist()], which


def _column(column: Any, name: str) -> Column:
    if type(column) is list or (type(column) is np.ndarray and column.ndim):
        return column
    if hasattr(column, "null_count") and hasattr(column, "type"):
        return unwrapped(column, ABSENT)
    if isinstance(column, np.ma.MaskedArray | tuple | range | deque):
        return column.tolist() if isinstance(column, np.ndarray) else list(column)
    kind = getattr(column, "dtype", None)
    if getattr(kind, "tz", None):
        return np.asarray(column, "datetime64[ns]")
    if hasattr(kind, "na_value") and column.isna().any():  # one of pandas' own types, which have nulls
        # As floats, a null would be a NaN and a long id would be rounded.
        return np.where(column.isna(), None, np.asarray(column.astype(object)))  # type: ignore[call-overload]
    array = np.asarray(column)
    if not array.ndim:
        raise InputError(f"column {name!r} is the single value {column!r:.40}; give a list or an array, even of one")
    return array


def _items(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.tolist()


def _is_absent(value: Any) -> bool:
    return (
        value is None or (isinstance(value, str) and not value.strip()) or type(value).__name__ in ("NAType", "NaTType")
    )


def _number(value: Any) -> float:
    if isinstance(value, np.complexfloating):  # `float` would warn, and drop the imaginary part
        return GARBLED
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return ABSENT if _is_absent(value) else GARBLED


def name_of(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    return "" if _is_absent(value) or (isinstance(value, float) and value != value) else text_of(value)


def _time(value: Any) -> float:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return GARBLED
