"""A file of events, as a stream of Arrow batches under the names that the settings use.

The extension tells the format. Whatever goes wrong in a reader becomes an `InputError` that names the file.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa

from cpmonitor.engine.ingest.reader import text_columns, wanted_columns
from cpmonitor.engine.settings.settings import INPUTS, Settings
from cpmonitor.errors import InputError, UserError
from cpmonitor.formats.files.cells import Numbers, is_text, whole_or_text
from cpmonitor.formats.files.column_names import folded, match_columns, missing_column
from cpmonitor.formats.files.dates import Times
from cpmonitor.formats.files.delimited import Delimited
from cpmonitor.formats.files.sources import (
    BATCH_ROWS,
    ArrowIpc,
    JsonLines,
    Parquet,
    Root,
    Source,
    file_and_tree,
    format_of,
)
from cpmonitor.formats.tables import common_schema, joined

Conversion = Callable[[pa.Array], pa.Array]

_SOURCES: dict[str, type[Source]] = {"csv": Delimited, "jsonl": JsonLines, "parquet": Parquet, "arrow": ArrowIpc}


def read_events(
    path: str | Path,
    settings: Settings | None = None,
    columns: Collection[str] | None = None,
    batch_rows: int = BATCH_ROWS,
    progress: Callable[[float], object] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Those of `columns` that the file has: by default what `settings` can read, or else all of them.

    The first of `columns` must be there. `progress` is told the share of the file that has been read.
    """
    wanted = list(columns or ()) or (wanted_columns(settings) if settings else None)
    with _opened(path, wanted or INPUTS) as source:
        conversions: dict[str, Conversion] = {}
        rows = 0
        for batch in source.batches(lambda names: _choose(names, wanted, bool(columns), path)):
            arrays = batch.columns
            for place, name in enumerate(batch.schema.names):
                if is_text(arrays[place]):
                    if name not in conversions:
                        conversions[name] = _conversion(name, settings, source, path)
                    arrays[place] = conversions[name](arrays[place])
            batch = pa.RecordBatch.from_arrays(arrays, names=batch.schema.names)
            for start in range(0, len(batch), batch_rows):
                yield batch.slice(start, batch_rows)
                if progress:
                    progress(source.share_read(rows + min(start + batch_rows, len(batch))))
            rows += len(batch)


def read_table(path: str | Path, settings: Settings | None = None, columns: Collection[str] | None = None) -> pa.Table:
    """The same columns all at once, for a reference: a partition is fitted on the whole of it."""
    batches = list(read_events(path, settings, columns))
    if not batches:
        raise InputError(f"{path} holds no events")
    return with_unread(joined(batches, common_schema(batch.schema for batch in batches)), path)


def with_unread(events: pa.RecordBatch | pa.Table, path: str | Path) -> pa.Table:
    """With the file's other columns, empty, so that the engine can suggest one of them for a column that it misses."""
    columns = dict(zip(events.schema.names, events.columns, strict=True))
    read = set(map(folded, columns))
    unread = (name for name in column_names(path, columns) if folded(name) not in read)
    return pa.table(columns | dict.fromkeys(unread, pa.nulls(len(events))))


def read_ahead(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same batches, each read by a thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch


def column_names(path: str | Path, hints: Collection[str] = INPUTS) -> list[str]:
    """As the file spells them. `hints` help to find a header below a title."""
    with _opened(path, hints) as source:
        return source.names


@contextmanager
def _opened(path: str | Path, hints: Collection[str]) -> Iterator[Source]:
    file, tree = file_and_tree(path)
    if not file.is_file():
        raise InputError(f"{file} is not a file" if file.exists() else f"{file} does not exist")
    kind = format_of(file, (*_SOURCES, "root"))
    try:
        with ExitStack() as stack:
            yield Root(file, stack, hints, tree) if kind == "root" else _SOURCES[kind](file, stack, hints)
    except UserError:
        raise
    except Exception as error:  # a damaged file makes Arrow and uproot raise almost any type
        reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"cannot read {file} as {kind}: {reason}") from error


def _choose(names: Sequence[str], wanted: list[str] | None, insist: bool, path: str | Path) -> dict[str, int]:
    if wanted is None:  # a daemon's config may use either the file's spelling or ours
        theirs = match_columns(names, filter(None, names), path)
        return theirs | match_columns(names, INPUTS, path)
    chosen = match_columns(names, wanted, path)
    if not chosen or (insist and wanted[0] not in chosen):
        raise InputError(missing_column(wanted[0], names, path))
    return chosen


def _conversion(name: str, settings: Settings | None, source: Source, path: str | Path) -> Conversion:
    """What to make of a column of text. Only in CSV is a number text, but a date is text in any format."""
    if name == (settings.column("time") if settings else "time"):
        return Times(source, name, lambda: _whole_column(path, name))
    if not isinstance(source, Delimited):
        return lambda cells: cells
    if settings and name in text_columns(settings):
        return whole_or_text
    may_name_a_signal = settings is not None and bool(settings.label_names) and name == settings.column("label")
    return Numbers(source, name, verbatim=not settings or may_name_a_signal or name in settings.pass_through)


def _whole_column(path: str | Path, name: str) -> Iterator[pa.Array]:
    with _opened(path, [name]) as source:
        for batch in source.batches(lambda names: match_columns(names, [name], path)):
            yield from batch.columns
