"""Messages to and from a ZeroMQ socket, without pyzmq's Python layer and its enums, which cost more than the calls.

Nothing here waits: where it would have to, it raises `zmq.Again`.
"""

from collections.abc import Sequence
from typing import Any

import zmq

IN = int(zmq.POLLIN)
OUT = int(zmq.POLLOUT)
NOW = int(zmq.DONTWAIT)

_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
_EVENTS = int(zmq.EVENTS)
_get: Any = zmq.backend.Socket.get
_send: Any = zmq.backend.Socket.send


def events_of(socket: zmq.Socket) -> int:
    """`IN` if a message waits, and `OUT` if there is room for one."""
    return _get(socket, _EVENTS)


def send_frames(socket: zmq.Socket, frames: Sequence[Any]) -> None:
    for frame in frames[:-1]:
        _send(socket, frame, _MORE)
    _send(socket, frames[-1], NOW)


def receive_frames(socket: zmq.Socket) -> list[bytes]:
    frames = []
    while True:
        frame = socket.recv(NOW, False)
        frames.append(frame.bytes)
        if not frame.more:
            return frames
