"""One reader for each kind of file. A reader opens the file, learns its column names, and streams the chosen ones.

Memory is bounded by a block of text, a Parquet page, an Arrow batch or a ROOT basket, never by the file's length.
"""

import json
import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from cpmonitor import limits
from cpmonitor.errors import InputError, suggestion
from cpmonitor.formats.tables import as_arrow

# A file's column names to the ones that are wanted, as {our spelling: place among the file's names}.
Choose = Callable[[Sequence[str]], dict[str, int]]

BATCH_ROWS = 2**16
BLOCK_BYTES = 2**20
_SAMPLE_LINES = 1000  # of JSON Lines, for the names that an error may suggest
_NO_UTF8_TEXT = (b"\xff\xfe", b"\xfe\xff", b"PK\3\4", b"PAR1", b"\x1f\x8b")  # how UTF-16, xlsx, Parquet and gzip begin
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
EXTENSIONS = {
    "csv": (".csv", ".tsv", ".txt"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".feather", ".ipc", ".arrows"),
    "root": (".root",),
}

log = logging.getLogger(__name__)


def file_and_tree(path: str | Path) -> tuple[Path, str]:
    """`events.root:Events` names a tree in a file."""
    named = re.fullmatch(r"(.*\.root):(.+)", str(path), re.IGNORECASE)
    return (Path(named[1]), named[2]) if named else (Path(path), "")


def format_of(path: Path, formats: Collection[str]) -> str:
    """Which of `formats` the extension names. Text formats may be compressed."""
    compressed = path.suffix.lower() in COMPRESSIONS
    extension = (Path(path.stem) if compressed else path).suffix.lower()
    for kind in formats:
        if extension in EXTENSIONS[kind] and (not compressed or kind in ("csv", "jsonl")):
            return kind
    choices = ", ".join(EXTENSIONS[kind][0] for kind in formats)
    raise InputError(f"the extension of {path} names no format for this; use one of {choices}, .csv.gz or .jsonl.gz")


class Source:
    """An open file, which `stack` closes. `hints` are names that its header is likely to hold."""

    names: list[str]
    expected_rows = 0  # where the file states them
    semicolons = decimal_commas = False  # signs of how its text spells numbers

    def __init__(self, path: Path, stack: ExitStack, hints: Collection[str]) -> None:
        self.path = path
        self._stack = stack
        self._raw = stack.enter_context(pa.OSFile(str(path)))
        self._size = self._raw.size()
        self._warned: set[str] = set()
        self._open(hints)

    def _open(self, hints: Collection[str]) -> None:
        raise NotImplementedError

    def batches(self, choose: Choose) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def share_read(self, rows: int) -> float:
        return rows / self.expected_rows if self.expected_rows else self._raw.tell() / max(self._size, 1)

    def warn_once(self, message: str, *values: object) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s: %s", self.path, message % values)

    def _text(self) -> pa.NativeFile:
        """The file's bytes from the start, decompressed."""
        self._raw = self._stack.enter_context(pa.OSFile(str(self.path)))
        return pa.input_stream(self._raw, compression=COMPRESSIONS.get(self.path.suffix.lower()))

    def _head(self) -> bytes:
        head = self._text().read(BLOCK_BYTES)
        if b"\0" in head[:8] or head.startswith(_NO_UTF8_TEXT):
            raise InputError(f"{self.path} is not UTF-8 text; save it as UTF-8, or give it its format's extension")
        return head


class Parquet(Source):
    def _open(self, hints: Collection[str]) -> None:
        import pyarrow.parquet as pq

        self._file = pq.ParquetFile(self._raw, pre_buffer=False, buffer_size=BLOCK_BYTES)
        self.names = self._file.schema_arrow.names
        self.expected_rows = self._file.metadata.num_rows

    def batches(self, choose: Choose) -> Iterator[pa.RecordBatch]:
        chosen = choose(self.names)
        theirs = [self.names[place] for place in chosen.values()]
        for batch in self._file.iter_batches(BATCH_ROWS, columns=theirs, use_threads=False):
            yield batch.select(theirs).rename_columns(list(chosen))


class ArrowIpc(Source):
    """The IPC file format, also known as Feather, or an IPC stream."""

    def _open(self, hints: Collection[str]) -> None:
        if self._raw.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(self._raw)
            self._count = reader.num_record_batches
            self._batches = map(reader.get_batch, range(self._count))
        else:
            self._raw.seek(0)
            self._batches = reader = pa.ipc.open_stream(self._raw)
            self._count = 0
        self.names = reader.schema.names

    def batches(self, choose: Choose) -> Iterator[pa.RecordBatch]:
        chosen = choose(self.names)
        for batch in self._batches:
            self.expected_rows = max(self.expected_rows, self._count * len(batch))
            wanted = batch.select(list(chosen.values())).rename_columns(list(chosen))
            wanted.validate(full=True)  # the IPC reader trusts the file's offsets
            yield wanted


class Root(Source):
    """A TTree or RNTuple: the only one in the file, or the one named as in `events.root:Events`."""

    def __init__(self, path: Path, stack: ExitStack, hints: Collection[str], tree: str = "") -> None:
        self._tree_name = tree
        super().__init__(path, stack, hints)

    def _open(self, hints: Collection[str]) -> None:
        try:
            import uproot
        except ImportError:
            raise InputError(f"reading {self.path} needs uproot; run `pip install uproot`") from None
        file = self._stack.enter_context(uproot.open(self._stack.enter_context(self.path.open("rb")), array_cache=None))
        kinds = file.classnames(cycle=False)
        trees = [name for name, kind in kinds.items() if kind.startswith(("TTree", "TNtuple", "ROOT::RNTuple"))]
        if not trees:
            raise InputError(f"{self.path} holds no TTree or RNTuple")
        if self._tree_name and self._tree_name not in trees:
            raise InputError(f"{self.path} has no tree {self._tree_name!r}; {suggestion(self._tree_name, trees)}")
        if not self._tree_name and len(trees) > 1:
            raise InputError(f"{self.path} holds the trees {', '.join(trees)}; name one, as in {self.path}:{trees[0]}")
        self._tree = file[self._tree_name or trees[0]]
        self.names = self._tree.keys()
        self.expected_rows = self._tree.num_entries

    def batches(self, choose: Choose) -> Iterator[pa.RecordBatch]:
        import awkward

        branches = {name: self._tree[self.names[place]] for name, place in choose(self.names).items()}
        step = 8 * BATCH_ROWS  # a basket that straddles two steps is decompressed twice
        for start in range(0, self.expected_rows, step):
            arrays = (branch.array(entry_start=start, entry_stop=start + step) for branch in branches.values())
            columns = [awkward.to_arrow(a, extensionarray=False, list_to32=True, string_to32=True) for a in arrays]
            yield pa.RecordBatch.from_arrays(columns, names=list(branches))


class JsonLines(Source):
    """One object a line. A line that is not one becomes a row of nulls, which the engine finds invalid."""

    def _open(self, hints: Collection[str]) -> None:
        lines = self._head().removeprefix(b"\xef\xbb\xbf").strip().splitlines()
        self.names = list(dict.fromkeys(key for line in lines[:_SAMPLE_LINES] for key in _record(line) or ()))
        if lines and (not self.names or lines[0].startswith(b"[")):
            raise InputError(f'{self.path} is not JSON Lines; write one object on each line, as in {{"score": 1.5}}')

    def batches(self, choose: Choose) -> Iterator[pa.RecordBatch]:
        keys: dict[str, str] = {}  # a column stays once seen, because a block of late labels has no model outputs
        for records in self._blocks():
            fresh = set().union(*records).difference(self.names)
            self.names += sorted(fresh)[: limits.MAX_FILE_COLUMNS - len(self.names)]
            if fresh or not keys:
                keys = {name: self.names[place] for name, place in choose(self.names).items()}
            columns = [_column([record.get(key) for record in records]) for key in keys.values()]
            yield pa.RecordBatch.from_arrays(columns, names=list(keys))

    def _blocks(self) -> Iterator[list[dict[str, Any]]]:
        stream = self._text()
        rest = b""
        first_line = 1
        while (block := stream.read(BLOCK_BYTES)) or rest:
            lines = (rest + block).splitlines(keepends=True)
            rest = lines.pop() if len(block) == BLOCK_BYTES else b""
            if len(rest) > BLOCK_BYTES:
                raise InputError(f"{self.path}, line {first_line + len(lines)} is over {BLOCK_BYTES:,} bytes long")
            records = [_record(line) for line in lines if not line.isspace()]
            if None in records:
                bad = next(i for i, line in enumerate(lines) if line.strip() and _record(line) is None)
                self.warn_once("line %d is not a JSON object; such lines are invalid", first_line + bad)
            first_line += len(lines)
            if records:
                yield [record or {} for record in records]


_decode_record = msgspec.json.Decoder(dict).decode


def _record(line: bytes) -> dict[str, Any] | None:
    try:
        return _decode_record(line)
    except (ValueError, RecursionError):
        pass
    try:
        record = json.loads(line)  # takes the NaN and Infinity that Python writes, and a byte-order mark
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _column(values: list[Any]) -> pa.Array:
    """One odd value among lists must not turn all of them into text."""
    column = as_arrow(values)
    if not pa.types.is_string(column.type):
        return column
    mostly_lists = 2 * sum(isinstance(value, list) for value in values) > len(column.drop_null())
    if mostly_lists:
        return pa.array([value if value is None else _floats(value) for value in values], pa.list_(pa.float64()))
    return column


def _floats(value: Any) -> list[float]:
    try:
        return [float(item) for item in (value if isinstance(value, list) else [value])]
    except (TypeError, ValueError, OverflowError):
        return [float("nan")]
