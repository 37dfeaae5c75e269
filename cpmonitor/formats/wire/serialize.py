"""Python values as JSON or MessagePack. A value that has no spelling in the format goes as text."""

from collections.abc import Callable
from typing import Any

import msgspec

Dump = Callable[[Any], bytes]
_UNWRITABLE = (TypeError, ValueError, OverflowError)


def plain(value: Any) -> Any:
    """What to write in place of a type that the encoder does not know."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


dump_json: Dump = msgspec.json.Encoder(enc_hook=plain).encode
dump_msgpack: Dump = msgspec.msgpack.Encoder(enc_hook=plain).encode


def serialize(value: Any, dump: Dump) -> bytes:
    try:
        return dump(value)
    except _UNWRITABLE:
        return dump(_writable(value, dump))


def _writable(value: Any, dump: Dump) -> Any:
    if isinstance(value, msgspec.Struct):
        value = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
    if isinstance(value, dict):
        return {str(key): _writable(item, dump) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_writable(item, dump) for item in value]
    try:
        dump(value)
    except _UNWRITABLE:
        return str(value).encode(errors="backslashreplace").decode()
    return value
