"""Columns that are written in the names of folders, as in `site=Bern/day=3/part-0.parquet`.

A folder's name has no type. A column is one of numbers only if each would be written back as it was, so `007` and
`1.10` stay text.
"""

from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa

from cpmonitor.formats.files.cells import converted, whole_or_text
from cpmonitor.formats.files.file_set import Part


def folder_columns(parts: Sequence[Part]) -> dict[str, pa.Array]:
    """Each column has a value for each part, which is null where the part lies in no such folder."""
    if not any(part.keys for part in parts):
        return {}
    import pyarrow.dataset as ds  # only now, because it imports pandas where that is installed

    names = dict.fromkeys(unquote(key.partition("=")[0]) for part in parts for key in part.keys)
    hive = ds.HivePartitioning(pa.schema((name, pa.string()) for name in names))
    rows = [ds.get_partition_keys(hive.parse("/".join([*part.keys, "file"]))) for part in parts]
    return {name: _typed(pa.array([row.get(name) for row in rows], pa.string())) for name in names}


def _typed(cells: pa.Array) -> pa.Array:
    if (whole := whole_or_text(cells)) is not cells:
        return whole
    numbers = converted(cells, pa.float64())
    return numbers if numbers is not None and numbers.cast(pa.string()).equals(cells) else cells
