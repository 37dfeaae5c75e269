"""What an Arrow IPC stream will cost to read, found from its metadata before Arrow allocates anything.

A few bytes of IPC can ask for terabytes: by compression, by arrays of nulls, which have a length and no data, or by
many fields or buffers that point at the same bytes. This walks the stream's FlatBuffers (Message.fbs and Schema.fbs of
the Arrow format) with bounds-checked reads and refuses such a stream. Whether its data is sound is left to Arrow.
"""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache

from cpmonitor import limits
from cpmonitor.errors import InputError
from cpmonitor.formats.wire.base import Payload, too_large

# The kinds of a message's header, and of a field's type.
_SCHEMA = 1
_DICTIONARY = 2
_RECORD_BATCH = 3
_TIMESTAMP = 10
_UNION = 14

_MAX_PARTS = 4096
_MAX_SCHEMA_BYTES = 2 << 20
_ENTRY_BYTES = 32  # charged for each field and each pair of metadata, so that empty ones are not free

_byte = struct.Struct("<B").unpack_from
_short = struct.Struct("<H").unpack_from
_offset = struct.Struct("<I").unpack_from
_int = struct.Struct("<i").unpack_from
_long = struct.Struct("<q").unpack_from


def cost(payload: Payload) -> int:
    """About the bytes that the stream fills once it is read. Raises `InputError` past the limit."""
    if payload[:6] == b"ARROW1":
        raise InputError("the message is an Arrow file; send an IPC stream, as from pyarrow.ipc.new_stream")
    try:
        return _stream_cost(payload)
    except struct.error:
        raise InputError("the message is not an Arrow IPC stream, or it was cut short") from None


def _stream_cost(payload: Payload) -> int:
    at = 0
    total = 0
    dictionaries = 0
    for _ in range(_MAX_PARTS):
        if at == len(payload):
            return total
        marker, size = struct.unpack_from("<iI", payload, at)
        if marker != -1 or size > _MAX_SCHEMA_BYTES:
            raise struct.error
        if size == 0:
            if at + 8 < len(payload):
                raise InputError("the message goes on after the end of its Arrow stream; send one stream a message")
            return total
        at += 8 + size
        kind, body_size, stated, compressed = _part(bytes(payload[at - size : at]))
        body = memoryview(payload)[at : at + body_size]
        stated += sum(max(_long(body, start)[0], 0) for start in compressed)  # each opens with its full length
        dictionaries += stated if kind == _DICTIONARY else 0
        total += max(stated + dictionaries, body_size)  # every later part looks at the dictionaries again
        if total > limits.MAX_MESSAGE_BYTES:
            raise too_large(total, limits.MAX_MESSAGE_BYTES, "bytes once it is expanded")
        at += body_size
    raise InputError(f"the message holds over {_MAX_PARTS:,} record batches; send fewer and larger ones")


@lru_cache(maxsize=16)  # a producer repeats its schema, and mostly its batch size too
def _part(data: bytes) -> tuple[int, int, int, list[int]]:
    """One part's kind, the size of its body, the bytes that it states, and where its compressed buffers start."""
    message = _Table(data, 0)
    kind = message.number(1, _byte)
    header = message.table(2)
    body_size = message.number(3, _long)
    if header is None or body_size < 0:
        raise struct.error
    if kind == _SCHEMA and header.number(0, _short):
        raise InputError("the Arrow stream is big-endian; send little-endian data")
    _check_texts(message, header if kind == _SCHEMA else None)
    if kind == _SCHEMA:
        return kind, body_size, 0, []
    batch = header.table(1) if kind == _DICTIONARY else header
    if batch is None or kind not in (_DICTIONARY, _RECORD_BATCH):
        raise struct.error
    rows = batch.number(0, _long)
    nodes = batch.structs(1, "<qq")
    buffers = batch.structs(2, "<qq")
    if rows < 0 or any(min(pair) < 0 for pair in (*nodes, *buffers)):
        raise struct.error
    if rows > limits.MAX_MESSAGE_ROWS:
        raise too_large(rows, limits.MAX_MESSAGE_ROWS, "rows")
    if any(not 0 <= views <= len(buffers) for (views,) in batch.structs(4, "<q")):
        raise struct.error
    stated = max(sum(length for length, _ in nodes), sum(length for _, length in buffers))
    compression = batch.table(3)
    return kind, body_size, stated, [start for start, length in buffers if length and compression]


def _check_texts(message: "_Table", schema: "_Table | None") -> None:
    """Count fields and metadata each time they are pointed at, as Arrow will copy them."""
    left, columns = 2 * _MAX_SCHEMA_BYTES, 0

    def spend(amount: int) -> None:
        nonlocal left
        left -= amount + _ENTRY_BYTES
        if left < 0:
            raise InputError(f"the Arrow schema holds over {_MAX_SCHEMA_BYTES:,} bytes of names and metadata")

    def metadata(owner: _Table, slot: int) -> None:
        for pair in owner.tables(slot):
            spend(pair.vector(0)[1] + pair.vector(1)[1])
            if pair.text(0) == b"ARROW:experimental_compression":
                raise InputError("the Arrow stream is compressed in the manner of Arrow 0.17; use a later release")

    def fields(owner: _Table, slot: int, depth: int) -> None:
        nonlocal columns
        for field in owner.tables(slot):
            columns += 1
            if columns > limits.MAX_MESSAGE_COLUMNS:
                raise InputError(f"the message holds over {limits.MAX_MESSAGE_COLUMNS:,} columns; send those it needs")
            if depth > limits.MAX_NESTING:
                raise InputError(f"the Arrow schema nests more than {limits.MAX_NESTING} deep; send flat columns")
            kind = field.table(3) if field.number(2, _byte) in (_TIMESTAMP, _UNION) else None
            spend(field.vector(0)[1] + (kind.vector(1)[1] if kind else 0))  # a time zone, or a union's type ids
            metadata(field, 6)
            fields(field, 5, depth + 1)

    metadata(message, 4)
    if schema:
        metadata(schema, 2)
        fields(schema, 1, 1)


class _Table:
    """A FlatBuffers table, whose slots are numbered as its fields are declared. A bad offset raises `struct.error`."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self._data = data
        self._start = self._follow(pointer)
        self._slots = self._start - _int(data, self._start)[0]
        if self._slots < 0:
            raise struct.error

    def number(self, slot: int, read: Callable[[bytes, int], tuple[int, ...]]) -> int:
        at = self._find(slot)
        return read(self._data, at)[0] if at else 0

    def table(self, slot: int) -> "_Table | None":
        at = self._find(slot)
        return _Table(self._data, at) if at else None

    def vector(self, slot: int) -> tuple[int, int]:
        """Where its elements start, and how many there are."""
        at = self._find(slot)
        return (self._follow(at) + 4, _offset(self._data, self._follow(at))[0]) if at else (0, 0)

    def text(self, slot: int) -> bytes:
        start, count = self.vector(slot)
        return self._data[start : start + count]

    def tables(self, slot: int) -> Iterator["_Table"]:
        start, count = self.vector(slot)
        return (_Table(self._data, start + 4 * i) for i in range(count))

    def structs(self, slot: int, layout: str) -> list[tuple[int, ...]]:
        start, count = self.vector(slot)
        return list(struct.iter_unpack(layout, self._data[start : start + count * struct.calcsize(layout)]))

    def _find(self, slot: int) -> int:
        entry = 4 + 2 * slot
        within = _short(self._data, self._slots + entry)[0] if entry < _short(self._data, self._slots)[0] else 0
        return within and self._start + within

    def _follow(self, pointer: int) -> int:
        return pointer + _offset(self._data, pointer)[0]
