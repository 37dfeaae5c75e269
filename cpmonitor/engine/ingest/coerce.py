"""Whatever users call a column, as the few kinds of array that the kernels take.

A value that is no number becomes a NaN whose payload says why, so that one array carries the values and their faults.
Nothing here raises for a bad value: one bad row spoils only itself.
"""

import struct
from collections import deque
from collections.abc import Callable, Iterable, Mapping, ValuesView
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count
from operator import countOf, itemgetter
from typing import Any

import numpy as np

from cpmonitor.engine.ingest.arrow_columns import unwrapped
from cpmonitor.engine.ingest.fields import Fields
from cpmonitor.engine.ingest.frames import frame_of, is_arrow, names_in, refuse_lazy
from cpmonitor.engine.ingest.picks import is_arrow_list, pick, reading_among
from cpmonitor.engine.settings.spelling import decimal_text, key_text, text_of
from cpmonitor.errors import InputError

ABSENT, GARBLED, MISSHAPEN = (np.float64(np.nan).view(np.int64) | np.array([1, 2, 3]) << 16).view(np.float64)

_FLOAT = np.dtype(np.float64)
_ABSENT = float(ABSENT)
_NUMBER_OR_NULL = frozenset((float, int, bool, type(None), np.float64))
_EQUAL_IF_ALIKE = frozenset((str, int, type(None)))  # of these types, equal values have one name
_octets_of = struct.Struct("d").pack
_bits_of = struct.Struct("q").unpack
_FEW_TEXTS = 256  # for which a dict is quicker than a call to Arrow
_DURATIONS = (timedelta, np.timedelta64)
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_SECOND = np.timedelta64(1, "s")
# The years 1990 to 2200. In ms, µs and ns they overlap neither each other, nor seconds, nor digits like 202403251405.
_USUAL_TIMES_S = (6.3e8, 7.3e9)
_LEAST_IN_MS = _USUAL_TIMES_S[0] * 1e3
_FLOAT32_NAMES = ("Float32", "float32", "float", "float[pyarrow]")  # in pandas, polars, NumPy and Arrow
NESTING = (list, tuple, dict, np.ndarray)

Column = Any  # a NumPy array, a list, `Fields`, or an Arrow array of any other type


class Table(dict[str, Column]):
    """The wanted columns that a batch has, under our names."""

    __slots__ = ("is_flat", "size")
    size: int
    is_flat: bool  # each column came as an array of single values, so none needs a search for lists

    @classmethod
    def of(cls, events: Any, names: Iterable[tuple[str, str]]) -> "Table":
        """`names` holds (ours, the user's). The user's may be a part of a column: see `picks`."""
        present, size = events, None
        if type(events) is not dict:
            events = frame_of(events)
            present, size = names_in(events), getattr(events, "num_rows", None)
        table = cls()
        table.is_flat = True
        for ours, theirs in names:
            if theirs in present:
                column = events[theirs]
            elif (column := _picked(events, theirs)) is None:
                continue
            if type(column) is list:
                table.is_flat = False
            elif type(column) is not np.ndarray or not column.ndim or column.dtype.kind in "OV":
                column = id_column(column, theirs) if ours == "id" else _column(column, theirs)
                table.is_flat = False
            elif column.ndim > 1:
                table.is_flat = False
            table[ours] = column
            size = len(column) if size is None else size
            if len(column) != size:
                raise InputError(f"column {theirs!r} has {len(column)} rows, and another has {size}")
        table.size = len(next((_column(events[name], name) for name in present), ())) if size is None else size
        return table

    def of_columns(self, names: Iterable[str]) -> "Table":
        table = Table({name: self[name] for name in names})
        table.size = self.size
        table.is_flat = self.is_flat
        return table

    def part(self, start: int, stop: int) -> "Table":
        table = Table({name: column[start:stop] for name, column in self.items()})
        table.size = stop - start
        table.is_flat = self.is_flat
        return table


def _picked(events: Any, name: str) -> Column | None:
    if (reading := reading_among(name, names_in(events))) is None:
        return None
    whole, steps = reading
    column = _column(events[whole], whole)
    for step in steps:
        if (part := pick(column, step)) is None:
            return None
        column = _column(part, name)
    return column


def id_column(given: Any, name: str) -> Column:
    """A null widens a float32, which would hide that it has rounded its ids."""
    column = _column(given, name)
    if isinstance(column, Fields) or given is column:
        return column
    kind = given.dtype if hasattr(type(given), "dtype") else getattr(given, "type", None)
    is_narrow = str(kind) in _FLOAT32_NAMES and getattr(given, "ndim", 1) == 1
    return numbers(column).astype(np.float32) if is_narrow else column


def marked(values: np.ndarray, mark: np.float64) -> np.ndarray:
    return values.view(np.int64) == _bits_of(_octets_of(mark))[0]  # a view of one number takes far longer


def plain(column: Column) -> np.ndarray:
    """A one-dimensional NumPy array, with None for a null."""
    if isinstance(column, np.ndarray):
        if column.ndim == 1:
            return column
        if column.size == len(column):
            return column.reshape(-1)
    return np.fromiter(items_of(column), object, len(column))


def nested_rows(column: Column) -> np.ndarray | None:
    """The rows that hold a list or a struct, and so no single value, if there are any. A list of one is a value."""
    if isinstance(column, np.ndarray) and not column.dtype.hasobject:
        return None if column.size == len(column) else np.ones(len(column), bool)
    if not isinstance(column, list | np.ndarray | Fields) and not is_arrow_list(column):
        return None
    items = items_of(column)
    if set(map(type, items)).isdisjoint(NESTING):
        return None
    rows = np.array([isinstance(_lone(item), NESTING) for item in items])
    return rows if rows.any() else None


def all_are(items: list[Any], kind: type) -> bool:
    """Whether there are some, and each is of exactly this type."""
    if not items or type(items[0]) is not kind:
        return False
    return len(items) == 1 or countOf(map(type, items), kind) == len(items)


def numbers(column: Column) -> np.ndarray:
    """The result may be the caller's own array, so it is never written to."""
    if type(column) is np.ndarray and column.dtype is _FLOAT and column.ndim == 1:
        return column
    if type(column) is list:
        return _numbers_in(column)
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiub" and column.size == len(column):
        values = column.reshape(-1)
        if values.itemsize > 8:  # a long double may be too large, which makes it infinite
            with np.errstate(over="ignore"):
                return values.astype(np.float64)
        return values.astype(np.float64, copy=False)
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM" and column.size == len(column):
        return _seconds(column.reshape(-1))
    return _numbers_in(items_of(column))


def _numbers_in(items: list[Any]) -> np.ndarray:
    if all_are(items, float):
        return np.array(items, _FLOAT)
    if _NUMBER_OR_NULL.issuperset(map(type, items)):
        try:
            return np.array([_ABSENT if item is None else item for item in items], _FLOAT)
        except OverflowError:
            pass
    return np.fromiter(map(_number, items), np.float64, len(items))


def times(column: Column) -> np.ndarray:
    """Unix seconds. A time without a zone is in UTC. Each number tells by its own size if it is in ms, µs or ns."""
    if type(column) is not np.ndarray or column.dtype.kind in "OU":
        column = items_of(column)
        if all_are(column, str) and (seconds := _of_iso_texts(column)) is not None:
            return seconds
    seconds = numbers(column)
    if np.count_nonzero(seconds < _LEAST_IN_MS) == len(seconds):
        return seconds
    seconds = seconds.copy()
    for per_second in (1e3, 1e6, 1e9):
        fits = (seconds >= _USUAL_TIMES_S[0] * per_second) & (seconds <= _USUAL_TIMES_S[1] * per_second)
        if np.count_nonzero(fits) == len(seconds):
            return _to_the_microsecond(seconds, per_second)
        seconds[fits] = _to_the_microsecond(seconds[fits], per_second)
    if len(rows := np.flatnonzero(marked(seconds, GARBLED))):
        seconds[rows] = [_time(item) for item in plain(column)[rows]]
    return seconds


def _of_iso_texts(texts: list[str]) -> np.ndarray | None:
    """None unless each is a date with hyphens, which nobody could take for a number."""
    try:
        if countOf(map(itemgetter(4), texts), "-") < len(texts):
            return None
        moments = map(datetime.fromisoformat, texts)
        return np.array([(each - (_UTC_EPOCH if each.tzinfo else _EPOCH)).total_seconds() for each in moments])
    except (ValueError, IndexError):
        return None


def _to_the_microsecond(counts: np.ndarray, per_second: float) -> np.ndarray:
    """A float cannot hold today's nanoseconds, and how it rounds them must not make one instant two."""
    return np.round(counts / 1e3) / 1e6 if per_second == 1e9 else counts / per_second


def _seconds(values: np.ndarray) -> np.ndarray:
    """Of durations, or of instants since 1970."""
    if values.dtype == "datetime64[ns]":
        seconds = _to_the_microsecond(values.view(np.int64), 1e9)
    elif values.dtype.kind == "M":
        seconds = (values - np.datetime64(0, "s")) / _SECOND
    else:
        has_no_fixed_length = np.datetime_data(values.dtype)[0] in ("Y", "M")
        seconds = np.full(len(values), GARBLED) if has_no_fixed_length else values / _SECOND
    return np.where(np.isnat(values), ABSENT, seconds)


def matrix(column: Column, width: int, in_order: Callable[[Any], list[Any]] | None = None) -> np.ndarray:
    """Rows of `width` numbers. A lone number is a row of one; a row of another length is MISSHAPEN.

    `in_order` makes a list of a row whose parts have names.
    """
    if type(column) is np.ndarray and column.dtype is _FLOAT and column.shape[1:] == (width,):
        return column
    if isinstance(column, Fields):
        if len(column.columns) != width:
            return np.full((len(column), width), MISSHAPEN)
        return np.column_stack([numbers(part) for part in column.columns.values()])
    if not isinstance(column, np.ndarray | list):
        if (
            is_arrow_list(column)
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
        items = row if type(row) is list else _row_items(row, width, in_order)
        cells += items if len(items) == width else [MISSHAPEN] * width
    return numbers(cells).reshape(-1, width)


def _row_items(row: Any, width: int, in_order: Callable[[Any], list[Any]] | None) -> Any:
    if hasattr(row, "keys") and in_order:
        is_bare_series = not isinstance(row, Mapping) and list(row.keys()) == list(range(len(row)))
        return list(row) if is_bare_series else in_order(row)
    items = row.tolist() if hasattr(row, "tolist") else row
    if isinstance(items, list | tuple):
        return items
    return [ABSENT] * width if is_absent(items) else [items]


def passed_through(column: Column) -> np.ndarray:
    """A user's column for the output, as numbers where it holds nothing else."""
    if isinstance(column, list) and set(map(type, column)) in ({float}, {int}, {bool}):
        values = np.array(column)
        return plain(column) if values.dtype.kind == "f" and type(column[0]) is int else values
    return plain(column)


def only_value(column: Column) -> tuple[Any, ...] | None:
    """If every row plainly holds the same value, something that is equal for each column that holds just that."""
    if type(column) is list and column and type(column[0]) in _EQUAL_IF_ALIKE:
        is_constant = all_are(column, type(column[0])) and column.count(column[0]) == len(column)
        return (column[0],) if is_constant else None
    if type(column) is np.ndarray and column.ndim == 1 and len(column) and not column.dtype.hasobject:
        octets = column.tobytes()
        first = octets[: column.itemsize]
        return (column.dtype.str, first) if octets == first * len(column) else None
    return None


def name_of(value: Any) -> str:
    """As it was sent. Absent is ""."""
    if type(value) is str and value.isascii():
        return value if value.strip() else ""
    value = _lone(value)
    if isinstance(value, np.datetime64):
        return "" if np.isnat(value) else key_text(str(value.astype(np.result_type(value, "datetime64[s]"))))
    if isinstance(value, np.generic):
        value = value.item()
    return "" if is_absent(value) or (isinstance(value, float) and value != value) else text_of(value)


def key_name(value: Any) -> str:
    """The same for one value, whatever its type, and whichever tool spelled it."""
    if type(value) is int and abs(value) < 2**64:
        return str(value)
    if isinstance(value, _DURATIONS):
        value = _number(value)
    return key_text(decimal_text(value) if isinstance(value, Decimal) else name_of(value))


def values_of(values: np.ndarray) -> list[Any]:
    """Python has no type for a time in nanoseconds, and NumPy would make it an integer."""
    return list(values) if values.dtype.kind in "mM" else values.tolist()


def distinct(column: Column, spell: Callable[[Any], str] = key_name) -> tuple[list[str], np.ndarray]:
    """A column's values as names, in order of first appearance, and each row's index among them. Absent is ""."""
    names, which = _distinct_as_sent(column, spell)
    if len(set(names)) == len(names):
        return names, which
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    return list(places), np.array([places[name] for name in names])[which]


def _distinct_as_sent(column: Column, spell: Callable[[Any], str]) -> tuple[list[str], np.ndarray]:
    is_arrow_text = type(column) is not np.ndarray and str(getattr(column, "type", "")) in ("string", "large_string")
    if is_arrow_text and len(column) <= _FEW_TEXTS:
        column = column.to_pylist()
    if type(column) is list and _EQUAL_IF_ALIKE.issuperset(map(type, column)):
        places = dict(zip(dict.fromkeys(column), count(), strict=False))
        return list(map(spell, places)), np.fromiter(map(places.__getitem__, column), np.int64, len(column))
    if is_arrow_text:
        encoded = column.dictionary_encode()
        items = [*encoded.dictionary.to_pylist(), None]
        values = unwrapped(encoded.indices, ABSENT)
        if values.dtype == object:
            values = np.array([-1 if index is None else index for index in values])
    else:
        values, items = plain(column), None
    if values.dtype == object:
        seen: dict[str, int] = {}
        rows = [seen.setdefault(item if type(item) is str else spell(item), len(seen)) for item in values.tolist()]
        return [spell(name) for name in seen], np.array(rows, np.int64)
    if len(values) and (values == values[0]).all():
        found = values[:1]
        order = np.zeros(1, int)
        which = np.zeros(len(values), np.int64)
    else:
        found, firsts, which = np.unique(values, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        which = np.argsort(order)[which]
    return [spell(item if items is None else items[item]) for item in values_of(found[order])], which


def _column(column: Any, name: str) -> Column:
    kind = type(column)
    if kind is list or (kind is np.ndarray and column.ndim and column.dtype.names is None) or kind is Fields:
        return column
    if hasattr(kind, "chunk_lengths"):  # early, since polars is slow to say that it lacks an attribute
        return _of_polars(column)
    if hasattr(kind, "null_count") and hasattr(kind, "type"):
        return unwrapped(column, ABSENT)
    refuse_lazy(column, f"column {name!r} is")
    is_frame = hasattr(kind, "columns") or (isinstance(column, np.ndarray) and column.ndim and column.dtype.names)
    if is_frame or isinstance(column, Mapping):
        return _fields(column, name)
    if isinstance(column, np.ma.MaskedArray) and column.dtype.kind in "mM":
        return column.filled(column.dtype.type("NaT"))
    if isinstance(column, np.ma.MaskedArray | tuple | range | deque | ValuesView):
        return column.tolist() if isinstance(column, np.ndarray) else list(column)
    if hasattr(kind, "isna"):
        return _of_pandas(column, column.dtype)
    if is_arrow(column):
        return _of_arrow_stream(column)
    try:
        array = np.asarray(column)
    except (TypeError, ValueError, RuntimeError) as error:  # a tensor with a gradient or on a GPU, or ragged lists
        if not hasattr(column, "tolist"):
            raise InputError(f"column {name!r} is a {kind.__name__} that cannot be read: {error}") from None
        if isinstance(items := column.tolist(), list):
            return items
        array = np.asarray(items)
    if not array.ndim:
        raise InputError(f"column {name!r} is the single value {column!r:.40}; give a list or an array, even of one")
    return array


def _fields(frame: Any, name: str) -> Column:
    """The index of a frame that is itself a column is no part of it. With pandas' default columns, it is an array."""
    labels = getattr(frame, "columns", None)
    is_unnamed = type(labels).__name__ == "RangeIndex" and list(frame.columns) == list(range(len(frame.columns)))
    if is_unnamed and len(frame.columns) == 1:
        return _column(frame[0], name)
    if is_unnamed and len(frame.columns):
        values = frame.to_numpy()
        return frame.to_numpy(object, na_value=None).tolist() if values.dtype == object else values
    frame = frame_of(frame.reset_index(drop=True) if hasattr(type(frame), "reset_index") else frame)
    columns = {text_of(part): _column(frame[part], f"{name}.{part}") for part in names_in(frame)}
    sizes = set(map(len, columns.values()))
    if len(sizes) > 1:
        raise InputError(f"the parts of column {name!r} differ in length: {sorted(sizes)}")
    return Fields(columns, max(sizes, default=0), is_frame=True)


def _of_pandas(column: Any, dtype: Any) -> Column:
    if hasattr(dtype, "pyarrow_dtype"):
        return unwrapped(getattr(column, "array", column).__arrow_array__(), ABSENT)
    if getattr(dtype, "tz", None):
        return np.asarray(column, f"datetime64[{dtype.unit}]")
    if hasattr(dtype, "na_value") and column.isna().any():  # one of pandas' own types, which have nulls
        # As floats, a null would be a NaN and a long id would be rounded.
        values = np.full(len(column), None)
        values[~np.asarray(column.isna())] = np.asarray(column.dropna().astype(object))
        return values
    return np.asarray(column)


def _of_polars(column: Any) -> Column:
    has_no_arrow_type = type(column.dtype).__name__ in ("Object", "Int128", "UInt128")
    return column.to_list() if has_no_arrow_type else unwrapped(column.to_arrow(), ABSENT)


def _of_arrow_stream(column: Any) -> Column:
    import pyarrow as pa

    is_stream = hasattr(column, "__arrow_c_stream__")
    return unwrapped(pa.chunked_array(column) if is_stream else pa.array(column), ABSENT)


def items_of(column: Column) -> list[Any]:
    if type(column) is Fields and column.lone is not None:
        column = column.lone
    return column if isinstance(column, list) else column.tolist()


def is_absent(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def _lone(value: Any) -> Any:
    """A list of one stands for its value, as a column of shape (n, 1) does."""
    if isinstance(value, np.ndarray):
        return value.ravel()[0] if value.size == 1 else value
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _number(value: Any) -> float:
    if type(value) in (float, int, str):
        try:
            return float(value)
        except (ValueError, OverflowError):
            return ABSENT if is_absent(value) else GARBLED
    value = _lone(value)
    if is_absent(value):
        return ABSENT
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _seconds(np.array([value]))[0]
    if isinstance(value, datetime):
        return _time(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, np.complexfloating):  # `float` would warn, and drop the imaginary part
        return GARBLED
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return GARBLED


def _time(value: Any) -> float:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(name_of(value).strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return GARBLED
