"""A disk in memory that can die at any change, tear a write, or fill up."""

import errno
import io
import random


class Crash(BaseException):
    """The process died. Like a real death, no `except Exception` can stop it."""


class FakeDisk:
    """Set `crash_at` to a value of `changes` to die in that change, or `capacity` to run out of room.

    A change that dies has happened in part, in whole or not at all, as the seed decides. The disk then stays dead until
    `restart`, so that clean-up code cannot do what a killed process could not.
    """

    def __init__(self, seed=0, crash_at=None, capacity=None):
        self.files = {}
        self.changes = 0
        self.crash_at = crash_at
        self.capacity = capacity
        self._random = random.Random(seed)
        self._durable = {}
        self._locked = self._dead = False

    def restart(self, power_cut=False):
        """Ready for a new process. A power cut also loses any amount of what was only appended."""
        self._locked = self._dead = False
        self.crash_at = None
        if power_cut:
            for name, data in self.files.items():
                del data[self._random.randint(min(self._durable.get(name, 0), len(data)), len(data)) :]

    def place(self, name):
        return f"state/{name}"

    def lock(self):
        was_free, self._locked = not self._locked, True
        return was_free

    def sizes(self):
        return {name: len(data) for name, data in self.files.items()}

    def open(self, name):
        if name not in self.files:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        return io.BytesIO(self.files[name])

    def write(self, name, parts):
        dying = self._begin()
        self.files[name] = bytearray()
        self._extend(name, b"".join(parts), dying)
        self._durable[name] = len(self.files[name])

    def append(self, name, data):
        self._extend(name, bytes(data), self._begin())

    def sync(self, names):
        self._atomically(lambda: self._durable.update({name: len(self.files.get(name, b"")) for name in names}))

    def truncate(self, name, size):
        self._atomically(lambda: self.files.update({name: self.files[name][:size]}))

    def rename(self, name, new_name):
        def move():
            self.files[new_name] = self.files.pop(name)
            self._durable[new_name] = self._durable.pop(name, 0)

        self._atomically(move)

    def remove(self, name):
        self._atomically(lambda: self.files.pop(name, None))

    def close(self):
        self._locked = False

    def _begin(self):
        if self._dead:
            raise Crash
        self._dead = self.changes == self.crash_at
        self.changes += 1
        return self._dead

    def _extend(self, name, data, dying):
        room = len(data) if self.capacity is None else max(self.capacity - sum(self.sizes().values()), 0)
        kept = self._random.choice([0, self._random.randint(0, len(data)), len(data)]) if dying else len(data)
        self.files.setdefault(name, bytearray()).extend(data[: min(kept, room)])
        if dying:
            raise Crash
        if room < len(data):
            raise OSError(errno.ENOSPC, "No space left on device")

    def _atomically(self, change):
        dying = self._begin()
        if not dying or self._random.random() < 0.5:
            change()
        if dying:
            raise Crash
