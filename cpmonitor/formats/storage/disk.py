"""The few things that stored state asks of a folder, so that a test can put a failing disk in its place.

Any of them may raise `OSError`, and a write that raises may have left a part of its bytes.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from cpmonitor.formats.storage.names import JOURNAL

Bytes = bytes | bytearray | memoryview

_CACHED_END = 4 << 20  # or an append would first have to read its page


class Disk(Protocol):
    def place(self, name: str) -> str:
        """How to name a file in a message."""

    def lock(self) -> bool:
        """Make the folder and take it until `close` or death. False if another process has it."""

    def sizes(self) -> dict[str, int]:
        """Every file's name and bytes."""

    def open(self, name: str) -> BinaryIO:
        """A file to read."""

    def write(self, name: str, parts: Iterable[Bytes]) -> None:
        """Make or replace a file. On return its contents outlive a power cut."""

    def append(self, name: str, data: Bytes) -> None:
        """Make or extend a file. On return the bytes outlive this process, but not a power cut."""

    def sync(self, names: Iterable[str]) -> None:
        """Make what was appended to these files outlive a power cut. A file that is not there is no error."""

    def truncate(self, name: str, size: int) -> None: ...

    def rename(self, name: str, new_name: str) -> None:
        """Atomically, and on return durably."""

    def remove(self, name: str) -> None:
        """A file that is not there is no error."""

    def close(self) -> None: ...


class Folder:
    """A real directory. One thread may `append` while another does the rest.

    Its files are their owner's alone, whoever made the directory: state holds ids, labels and whole messages.
    """

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self._lock: int | None = None
        self._appending: tuple[str, int] | None = None

    def place(self, name: str) -> str:
        return str(self._path / name)

    def lock(self, name: str = "lock") -> bool:
        import fcntl  # only a daemon locks, and the library also runs where there is no such module

        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = _private(self._path / name, os.O_RDWR | os.O_CREAT)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._lock = descriptor
        return True

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for name in os.listdir(self._path):
            with suppress(FileNotFoundError):  # a running daemon prunes its files
                sizes[name] = (self._path / name).stat().st_size
        return sizes

    def open(self, name: str) -> BinaryIO:
        return (self._path / name).open("rb")

    def write(self, name: str, parts: Iterable[Bytes]) -> None:
        with open(self._path / name, "wb", opener=_private) as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())

    def append(self, name: str, data: Bytes) -> None:
        if self._appending is None or self._appending[0] != name:
            self._stop_appending()
            self._appending = name, _private(self._path / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        written = os.write(self._appending[1], data)
        while written < len(data):
            written += os.write(self._appending[1], data[written:])

    def sync(self, names: Iterable[str]) -> None:
        paths = [self._path / name for name in names]
        if sys.platform != "win32":  # Windows cannot open a folder
            paths.append(self._path)
        for path in paths:
            with suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                    if path.name.startswith(JOURNAL):
                        _uncache(descriptor)
                finally:
                    os.close(descriptor)

    def truncate(self, name: str, size: int) -> None:
        os.truncate(self._path / name, size)

    def rename(self, name: str, new_name: str) -> None:
        os.replace(self._path / name, self._path / new_name)
        self.sync(())

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)

    def close(self) -> None:
        self._stop_appending()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _stop_appending(self) -> None:
        appending = self._appending
        self._appending = None
        if appending:
            os.close(appending[1])


def _uncache(descriptor: int) -> None:
    """The journal is seldom read, and its next writes are several times quicker into pages that were lately used."""
    size = os.fstat(descriptor).st_size - _CACHED_END
    if size > 0 and hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, size, os.POSIX_FADV_DONTNEED)


def _private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)
