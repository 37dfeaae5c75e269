"""The wire formats, found by name."""

from collections.abc import Mapping

from cpmonitor.errors import ConfigError, suggestion
from cpmonitor.formats.wire.base import Codec
from cpmonitor.formats.wire.objects import Json, MessagePack
from cpmonitor.formats.wire.packed import Packed

FORMATS = ("json", "msgpack", "arrow", "packed")


def codec(name: str, fields: Mapping[str, str] | None = None, reply_fields: Mapping[str, str] | None = None) -> Codec:
    """The codec of a socket. `fields` and `reply_fields` describe `packed` structs, as in a config."""
    if name in ("json", "msgpack"):
        return Json() if name == "json" else MessagePack()
    if name == "arrow":
        from cpmonitor.formats.wire.arrow import Arrow  # PyArrow is loaded only where a config needs it

        return Arrow()
    if name == "packed":
        return Packed(fields or {}, reply_fields or {})
    raise ConfigError(f"{name!r} is not a wire format; {suggestion(name, FORMATS)}")
