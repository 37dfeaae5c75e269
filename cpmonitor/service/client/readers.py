"""Has an event loop call back while any of some sockets is readable, on every kind of loop.

Windows' default loop has no `add_reader`. There a thread does nothing but wait for the sockets.
"""

import asyncio
import contextlib
import selectors
import socket
import threading
from collections.abc import Callable, Sequence


def watch(loop: asyncio.AbstractEventLoop, descriptors: Sequence[int], read: Callable[[], None]) -> Callable[[], None]:
    """Returns the function that stops it. Call that before closing the sockets."""
    try:
        for descriptor in descriptors:
            loop.add_reader(descriptor, read)
    except NotImplementedError:
        return _Watcher(loop, descriptors, read).stop

    def stop() -> None:
        if not loop.is_closed():
            for descriptor in descriptors:
                loop.remove_reader(descriptor)

    return stop


class _Watcher:
    def __init__(self, loop: asyncio.AbstractEventLoop, descriptors: Sequence[int], read: Callable[[], None]) -> None:
        self._loop = loop
        self._read = read
        self._stopped = False
        self._has_read = threading.Semaphore(0)
        alarm, self._bell = socket.socketpair()
        self._thread = threading.Thread(target=self._run, args=(alarm, descriptors), name="cpmonitor", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self._has_read.release()
        self._bell.close()  # which makes the alarm readable
        self._thread.join()

    def _run(self, alarm: socket.socket, descriptors: Sequence[int]) -> None:
        with alarm, selectors.DefaultSelector() as selector:
            for descriptor in (alarm.fileno(), *descriptors):
                selector.register(descriptor, selectors.EVENT_READ)
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                while not self._stopped:
                    selector.select()
                    self._loop.call_soon_threadsafe(self._in_the_loop)
                    self._has_read.acquire()

    def _in_the_loop(self) -> None:
        try:
            if not self._stopped:
                self._read()
        finally:
            self._has_read.release()
