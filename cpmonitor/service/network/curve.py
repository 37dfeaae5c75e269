"""CURVE on a socket. A server admits only the keys on its allow-list.

The list's files are read at each handshake, so adding or removing a key needs no restart.
"""

import os
from pathlib import Path
from typing import Any

import zmq

from cpmonitor.errors import ConfigError
from cpmonitor.formats.config.key_files import read_pair, read_public
from cpmonitor.formats.config.sections import Curve


class Gate:
    """Answers libzmq's question, whether to admit a key, in a thread of its own."""

    def __init__(self, context: zmq.Context) -> None:
        self.denied = 0
        self._context = context
        self._lists: dict[str, tuple[str, ...]] = {}
        self._thread: Any = None

    def guard(self, socket: zmq.Socket, allow: tuple[str, ...]) -> None:
        if self._thread is None:
            from zmq.auth.thread import ThreadAuthenticator

            self._thread = ThreadAuthenticator(self._context)
            self._thread.start()
        domain = str(len(self._lists))
        self._lists[domain] = allow
        self._thread.configure_curve_callback(domain, self)
        socket.zap_domain = domain.encode()

    def callback(self, domain: str, key: bytes) -> bool:
        """pyzmq's name for it."""
        for path in _key_files(self._lists[domain]):
            try:
                if read_public(path) == key:
                    return True
            except ConfigError:  # a file that has gone, or is half written, admits nobody
                continue
        self.denied += 1
        return False

    def close(self) -> None:
        """After the sockets: with nobody to ask, libzmq admits everyone."""
        if self._thread:
            self._thread.stop()


def check_keys(curve: Curve) -> None:
    read_pair(_secret_file(curve))
    for path in [curve.server_key] if curve.server_key else _key_files(curve.allow):
        read_public(path)


def secure(socket: zmq.Socket, curve: Curve, gate: Gate) -> None:
    check_keys(curve)
    socket.curve_publickey, socket.curve_secretkey = read_pair(_secret_file(curve))
    if curve.server_key:
        socket.curve_serverkey = read_public(curve.server_key)
    else:
        gate.guard(socket, curve.allow)
        socket.curve_server = True


def _secret_file(curve: Curve) -> Path:
    """The file itself or, where this user cannot read it, systemd's copy: that of keys/a/b is named keys_a_b."""
    path = Path(curve.secret_key)
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    if credentials and not os.access(path, os.R_OK):
        for start in range(1, len(path.parts)):
            copy = Path(credentials, "_".join(path.parts[start:]))
            if os.path.isfile(copy):
                return copy
    return path


def _key_files(allow: tuple[str, ...]) -> list[Path]:
    return [file for path in map(Path, allow) for file in (sorted(path.glob("*.key")) if path.is_dir() else [path])]
