"""The size of a valid Arrow array once each row has its own copy of its value, found before anything is copied.

In dictionaries, runs, views and dense unions, many rows may point at one long value. Sizes are floats, which cannot
overflow however deeply those are nested.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from cpmonitor.engine.ingest.arrow_columns import unwrapped

_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def is_text_view(kind: pa.DataType) -> bool:
    return types.is_string_view(kind) or types.is_binary_view(kind)


def shares_values(kind: pa.DataType) -> bool:
    """Whether several rows may point at one value, at any depth."""
    if isinstance(kind, pa.BaseExtensionType):
        return shares_values(kind.storage_type)
    tests = (types.is_dictionary, types.is_run_end_encoded, types.is_union, is_text_view, _is_list_view)
    return any(test(kind) for test in tests) or any(shares_values(kind.field(i).type) for i in range(kind.num_fields))


def spelled_bytes(column: pa.Array) -> int:
    return int(_row_bytes(column).sum())


def run_of_each_row(column: pa.RunEndEncodedArray) -> np.ndarray:
    return np.searchsorted(_integers(column.run_ends), column.offset + np.arange(len(column)), side="right")


def _row_bytes(column: Any) -> np.ndarray:
    import pyarrow.compute as pc

    kind = column.type
    if not len(column) or types.is_null(kind):
        return np.ones(len(column))
    if isinstance(kind, pa.BaseExtensionType):
        return _row_bytes(column.storage)
    if types.is_dictionary(kind):
        sizes = _row_bytes(column.dictionary)
        if not len(sizes):
            return np.ones(len(column))
        spelled_first = sizes.sum() if is_text_view(kind.value_type) else 0  # views are copied even if no row uses them
        return sizes[_integers(column.indices)] + spelled_first / len(column)
    if types.is_run_end_encoded(kind):
        sizes = _row_bytes(column.values)
        return sizes[run_of_each_row(column)] + sizes.sum() / len(column)
    if is_text_view(kind):  # a view has four words, and opens with its length
        return 1.0 + np.frombuffer(column.buffers()[1], "<u4", 4 * (column.offset + len(column)))[::4][column.offset :]
    if kind in _TEXTS:
        return 1.0 + _integers(pc.binary_length(column))
    if types.is_struct(kind):
        return sum((_row_bytes(column.field(i)) for i in range(kind.num_fields)), np.ones(len(column)))
    if types.is_union(kind):
        largest = max((_row_bytes(column.field(i)).max(initial=1) for i in range(kind.num_fields)), default=1)
        return np.full(len(column), float(largest))
    if kind.num_fields:
        starts, stops = _list_ends(column)
        before = np.r_[0, np.cumsum(_row_bytes(column.values))]
        return 1 + before.take(stops, mode="clip") - before.take(starts, mode="clip")
    return np.full(len(column), max(kind.bit_width / 8, 1))


def _list_ends(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where each row's items start and stop among `column.values`."""
    if types.is_fixed_size_list(column.type):
        starts = (column.offset + np.arange(len(column))) * column.type.list_size
        return starts, starts + column.type.list_size
    offsets = _integers(column.offsets)
    if _is_list_view(column.type):
        return offsets, offsets + _integers(column.sizes)
    return offsets[:-1], offsets[1:]


def _is_list_view(kind: pa.DataType) -> bool:
    return types.is_list_view(kind) or types.is_large_list_view(kind)


def _integers(column: pa.Array) -> np.ndarray:
    """With 0 for a null."""
    values = unwrapped(column, np.float64(0))
    return (np.where(np.equal(values, None), 0, values) if column.null_count else values).astype(np.int64)  # type: ignore[call-overload]
