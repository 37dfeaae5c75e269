"""The `json` and `msgpack` formats: one object, or an array of objects.

An element of an array that is no object is an event without columns, which the engine finds invalid. JSON that we read
may hold NaN and Infinity, as Python writes them. Replies and outputs are strict JSON: there both are null.
"""

import gc
import json
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

import msgspec

from cpmonitor import limits
from cpmonitor.engine.decisions import Decisions
from cpmonitor.engine.ingest.coerce import all_are
from cpmonitor.errors import InputError
from cpmonitor.formats.wire.base import Codec, MergedMessages, Payload, as_rows
from cpmonitor.formats.wire.serialize import dump_json, dump_msgpack, plain, serialize

_CONTAINERS = frozenset((dict, list))
_TOO_DEEP = f"the message nests more than {limits.MAX_NESTING} deep; send flat objects"


class ObjectColumns(Mapping[str, list[Any]]):
    """Objects seen as columns. A column is built only if the engine asks for it."""

    __slots__ = ("_rows", "column_names", "num_rows")

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self._rows = rows
        self.column_names = set().union(*rows)
        self.num_rows = len(rows)

    def __contains__(self, name: object) -> bool:
        return name in self.column_names

    def __getitem__(self, name: str) -> list[Any]:
        if name not in self.column_names:
            raise KeyError(name)
        return [row.get(name) for row in self._rows]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(chain.from_iterable(self._rows)))

    def __len__(self) -> int:
        return len(self.column_names)


class Objects(Codec):
    max_bytes = limits.MAX_OBJECT_MESSAGE_BYTES
    _loads: Callable[..., Any]
    _dumps: Callable[..., bytes]

    def replies(self, messages: MergedMessages, decisions: Decisions) -> list[bytes]:
        rows = _rows_of(decisions)
        if len(rows) == len(messages.parts) and all_are(messages.parts, dict):
            return [serialize(row, self._dumps) for row in rows]
        shares = (rows[start:end] for start, end in pairwise(messages.shares(decisions)))
        return [self._write(_shaped_as(part, share)) for part, share in zip(messages.parts, shares, strict=True)]

    def encode_events(self, columns: Mapping[str, Any]) -> bytes:
        return self.encode_objects(as_rows(columns))

    def encode_objects(self, events: Any) -> bytes:
        """A producer's side: the payload for one event as a dict, or for a list of them."""
        return serialize(events, self._dumps)

    def to_rows(self, payload: Payload) -> list[dict[str, Any]]:
        """A consumer's side: the decisions of a reply."""
        decisions = self._loads(payload)
        if type(decisions) is list:
            return decisions
        return [decisions] if decisions else []

    def encode_notice(self, notice: Mapping[str, Any]) -> bytes:
        return self._write(notice)

    def _read(self, payload: Payload) -> tuple[Any, int, None]:
        try:
            part = self._loads(payload)
        except RecursionError:
            raise InputError(_TOO_DEEP) from None
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"the message is not valid {self.name}: {error}") from None
        if type(part) not in _CONTAINERS:
            raise InputError(f"the message holds one {type(part).__name__}; send an object, or an array of objects")
        rows = 1 if type(part) is dict else len(part)
        # Each level takes a byte or more, and a message with too many rows is refused without a walk through them.
        worth_a_look = len(payload) > limits.MAX_NESTING and rows <= limits.MAX_MESSAGE_ROWS
        if worth_a_look and _too_deep(part):
            raise InputError(_TOO_DEEP)
        return part, rows, None

    def _merge(self, parts: list[Any]) -> Mapping[str, list[Any]]:
        rows = []
        for part in parts:
            if type(part) is dict:
                rows.append(part)
            else:
                rows += part if all_are(part, dict) else [row if type(row) is dict else {} for row in part]
        if len(rows) == 1 and rows[0]:  # the engine is quickest to read a dict
            return {name: [value] for name, value in rows[0].items()}
        return ObjectColumns(rows)

    def _encode(self, decisions: Decisions) -> bytes:
        return self._write(_rows_of(decisions))

    def _write(self, value: Any) -> bytes:
        return serialize(value, self._dumps)


_strict_json = msgspec.json.Decoder().decode


def _load_json(payload: Payload) -> Any:
    try:
        return _strict_json(payload)
    except msgspec.DecodeError:
        value = json.loads(str(payload, "utf-8"))  # for NaN, Infinity and 1e999, which must spoil only their row
        msgspec.json.encode(value)  # raises for half a surrogate pair, which `json` lets in
        return value


class Json(Objects):
    name = "json"
    _loads = staticmethod(_load_json)
    _dumps = staticmethod(dump_json)

    def encode_objects(self, events: Any) -> bytes:
        payload = serialize(events, self._dumps)
        if payload.find(b"null") < 0:  # `in` first tries to read it as a number
            return payload
        # It may stand for NaN or an infinity, and the engine must be able to tell the three apart.
        return json.dumps(events, default=plain, separators=(",", ":")).encode()


class MessagePack(Objects):
    name = "msgpack"
    # As text, because an extension's own spelling holds its address, and a replay would differ.
    _loads = msgspec.msgpack.Decoder(ext_hook=lambda code, data: f"ext{code}:{data.hex()}").decode
    _dumps = staticmethod(dump_msgpack)


def _shaped_as(message: Any, decisions: list[Any]) -> Any:
    """An array answers an array, and an object an object. A late label gets an empty one."""
    if type(message) is list:
        return decisions
    return decisions[0] if decisions else {}


def _too_deep(part: Any) -> bool:
    level = [part]
    for _ in range(limits.MAX_NESTING):
        level = gc.get_referents(*level)  # what the arrays and objects hold, ten times as fast as a loop finds it
        if not level:
            return False
    return not _CONTAINERS.isdisjoint(map(type, level))


def _rows_of(decisions: Decisions) -> list[Any]:
    columns = decisions.to_lists()
    row_type = _row_type(tuple(columns))
    return [*map(row_type, *columns.values())] if row_type else as_rows(columns)


@lru_cache(maxsize=64)
def _row_type(names: tuple[str, ...]) -> type[msgspec.Struct] | None:
    """A struct is built and written in a third of a dict's time, but cannot have a name that JSON must escape."""
    fields = {f"field_{i}": name for i, name in enumerate(names)}
    try:
        return msgspec.defstruct("Row", list(fields), rename=fields, gc=False)
    except ValueError:
        return None
