"""The journal's records: all that changed the state since a checkpoint, as it arrived.

A segment is a run of records, each `uint32 length, uint32 ~length, uint64 XXH3, entry in MessagePack`. The checksum is
seeded with the record's position in the whole journal, so a record cannot pass in another's place. An entry says how
to decode itself: it stays readable when the config has changed.
"""

import io
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import xxhash

from cpmonitor.formats.storage import checkpoint
from cpmonitor.formats.wire.envelope import Tag

_HEADER = struct.Struct("<IIQ")
_ALL_ONES = 0xFFFF_FFFF


class Messages(msgspec.Struct, array_like=True, tag=0, gc=False):
    """Raw messages from one input to one monitor, in order."""

    stamp: float  # their arrival, in Unix seconds
    monitor: str
    input: str
    format: str
    fields: dict[str, str] | None  # of a packed struct
    payloads: list[bytes]  # memoryviews may be written too
    tags: list[Tag | None] = []  # one for each payload, or empty where none has a tag


class Command(msgspec.Struct, array_like=True, tag=1, gc=False):
    """Any other change: a control command, new settings, a new monitor."""

    stamp: float
    encoded: bytes

    @classmethod
    def of(cls, stamp: float, tree: dict[str, Any]) -> "Command":
        """`tree` may hold whatever a checkpoint may, arrays included."""
        return cls(stamp, b"".join(checkpoint.encode(tree)))

    def document(self) -> checkpoint.Document:
        """A command has a format of its own, as a checkpoint does."""
        return checkpoint.read(io.BytesIO(self.encoded), "a command in the journal")


Entry = Messages | Command

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Entry]).decode


def record(entries: list[Entry], position: int) -> bytes:
    """Entries that will be recovered together or not at all."""
    body = _encode(entries)
    length = len(body)
    return _HEADER.pack(length, length ^ _ALL_ONES, xxhash.xxh3_64_intdigest(body, position)) + body


class JournalSegment:
    """The sound records at the start of a file, read one at a time. The figures count those read so far."""

    def __init__(self, file: BinaryIO, position: int) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        self.position = position  # of the next record
        self.sound_bytes = 0
        self.damaged = False  # what follows them is not merely a write that was cut short
        file.seek(0)

    def __iter__(self) -> Iterator[Entry]:
        while (body := self._next_record()) is not None:
            yield from _decode(body)

    def skip_to_end(self) -> None:
        while self._next_record() is not None:
            pass

    def _next_record(self) -> bytes | None:
        room = self._size - self.sound_bytes - _HEADER.size
        if room < 0:
            return None
        length, inverse, checksum = _HEADER.unpack(self._file.read(_HEADER.size))
        if length ^ inverse != _ALL_ONES:
            self.damaged = True
            return None
        if length > room:
            return None
        body = self._file.read(length)
        if xxhash.xxh3_64_intdigest(body, self.position) != checksum:
            self.damaged = True
            return None
        self.position += 1
        self.sound_bytes += _HEADER.size + length
        return body
