"""One spelling for each name, however it was typed."""

import re

from cpmonitor import limits

UNREADABLE = "a value that Python cannot read".ljust(limits.MAX_TEXT_LENGTH + 1, ".")  # too long for an id or a group
BINARY_PREFIX = "\\x"
_NO_PLAIN_TEXT = re.compile(r"[\x00-\x1f\x7f\udc80-\udcff]")  # control characters, and bytes that are no UTF-8


def text_of(value: object) -> str:
    r"""One spelling for a name that may arrive as text, a number or a boolean: 1, 1.0 and "1" are the same name.

    Bytes that are no plain text are spelled in hexadecimal, and the result can always be written as UTF-8.

    >>> print(text_of(b"v1"), text_of(bytes([255, 0])))
    v1 \xff00
    """
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes | bytearray | memoryview):
        text = str(value, "utf-8", "surrogateescape")
        return BINARY_PREFIX + value.hex() if _NO_PLAIN_TEXT.search(text) else text
    try:
        text = str(value)
    except ValueError:  # Python spells no integer of over 4,300 digits in decimal
        return hex(value) if isinstance(value, int) else UNREADABLE
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
