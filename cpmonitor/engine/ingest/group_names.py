"""A group's name, its values, and the keys by which kernels know those.

The name is the values of the `group_by` columns, joined by "/". A value that was not sent is empty.
"""

import re
from functools import lru_cache

import numpy as np

from cpmonitor.engine.ingest.batch import NO_VALUE, Batch
from cpmonitor.engine.ingest.coerce import Table, distinct
from cpmonitor.engine.ingest.ids import read_ids
from cpmonitor.limits import MAX_TEXT_LENGTH


def name_from(values: list[str]) -> str:
    r"""
    >>> name_from(["a/b"]), name_from(["a/b", ""])
    ('a/b', 'a\\/b/')
    """
    if len(values) == 1:
        return values[0]
    return "/".join(value.replace("\\", "\\\\").replace("/", "\\/") for value in values)


def values_in(name: str, columns: int) -> list[str]:
    """The reverse of `name_from`. A name with fewer values leaves the last ones empty."""
    if columns == 1:
        return [name]
    escaped = re.findall(r"((?:[^\\/]|\\.)*)/", name + "/", re.DOTALL) if name else []
    values = [re.sub(r"\\(.)", r"\1", value, flags=re.DOTALL) for value in escaped]
    return values + [""] * (columns - len(values))


@lru_cache(maxsize=1 << 16)
def key_of(value: str) -> int:
    return int(read_ids([value]).keys[0]) if value else NO_VALUE


class GroupReader:
    def __init__(self, columns: tuple[str, ...]) -> None:
        self._columns = columns
        self._texts: dict[int, str] = {}  # of the keys in the batch; an integer is its own key

    def read(self, table: Table, batch: Batch) -> list[tuple[int, np.ndarray]]:
        """Write the batch's `group_keys`. Returns each column that has values which are too long, with their rows."""
        too_long = []
        self._texts = {}
        for index, name in enumerate(self._columns):
            column, keys = table.get(name), batch.group_keys[: table.size, index]
            if column is None:
                keys[...] = NO_VALUE
            elif isinstance(column, np.ndarray) and column.dtype.kind == "i" and column.ndim == 1:
                keys[...] = column
            else:
                values, which = distinct(column)
                fits = [len(value) <= MAX_TEXT_LENGTH for value in values]
                texts = [value[:MAX_TEXT_LENGTH] for value in values]
                their_keys = [key_of(text) for text in texts]
                keys[...] = np.array(their_keys, np.int64)[which]
                self._texts.update(zip(their_keys, texts, strict=True))
                if not all(fits):
                    too_long.append((index, ~np.array(fits)[which]))
        return too_long

    def name_at(self, batch: Batch, row: int) -> str:
        keys = batch.group_keys[row].tolist() if batch.grouped else [NO_VALUE] * len(self._columns)
        return name_from(["" if key == NO_VALUE else self._texts.get(key, str(key)) for key in keys])
