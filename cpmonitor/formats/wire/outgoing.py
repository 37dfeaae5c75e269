"""A producer's events as payloads small enough for any daemon, and for a retry to be cheap."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cpmonitor.engine.ingest.coerce import Table
from cpmonitor.formats.wire.base import Codec

PAYLOAD_ROWS = 8192
PAYLOAD_BYTES = 1 << 20


def plain_columns(events: Any) -> tuple[dict[str, Any], int]:
    """Dicts, a dict of columns, a DataFrame or an Arrow table as lists, NumPy or Arrow arrays, and their length."""
    if isinstance(events, list | tuple) and all(isinstance(row, Mapping) for row in events):
        names = dict.fromkeys(name for row in events for name in row) or ["id"]  # an empty event is still an event
        return {name: [row.get(name) for row in events] for name in names}, len(events)
    present = getattr(events, "column_names", events if hasattr(events, "keys") else ())
    table = Table.of(events, [(str(name), name) for name in present])
    for name, values in table.items():
        if isinstance(values, np.ndarray) and values.dtype == object and hasattr(events, "isna"):
            table[name] = events[name].to_numpy(object, na_value=None)  # pandas has several nulls, and the wire has one
    return table, table.size


def payloads(codec: Codec, columns: Mapping[str, Any], rows: np.ndarray) -> Iterator[tuple[np.ndarray, bytes]]:
    """The given rows, which ascend, as payloads. Each comes with the rows that it holds."""
    for start in range(0, len(rows), PAYLOAD_ROWS):
        part = rows[start : start + PAYLOAD_ROWS]
        payload = codec.encode_events({name: take(values, part) for name, values in columns.items()})
        if len(payload) <= PAYLOAD_BYTES or len(part) == 1:
            yield part, payload
            continue
        for smaller in np.array_split(part, min(len(payload) // PAYLOAD_BYTES + 1, len(part))):
            yield from payloads(codec, columns, smaller)


def take(values: Any, rows: np.ndarray) -> Any:
    if len(rows) == len(values):
        return values
    if rows[-1] - rows[0] == len(rows) - 1:
        return values[int(rows[0]) : int(rows[-1]) + 1]
    if isinstance(values, list):
        return [values[row] for row in rows.tolist()]
    return values[rows] if isinstance(values, np.ndarray) else values.take(rows)
