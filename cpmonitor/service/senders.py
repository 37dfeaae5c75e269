"""What the daemon remembers of senders that number their messages. Both tables are bounded, and part of the state.

A request is decided at most once, and a sender's requests in the order of their numbers, so that neither a retry nor
a crash in the middle of a pipeline changes any decision.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from enum import Enum, auto

from cpmonitor.formats.config.sections import Limits
from cpmonitor.formats.storage.layout import ClientState
from cpmonitor.formats.wire.envelope import Tag

_ENTRY_BYTES = 160  # what a kept reply costs beyond its own bytes


class Turn(Enum):
    NEW = auto()
    REPEAT = auto()  # its reply is kept
    FORGOTTEN = auto()  # it may have been decided, and its reply has made room for others
    STALE = auto()  # the sender no longer waits for it
    EARLY = auto()  # one before it is missing, and the sender's retry will bring both


@dataclass(slots=True)
class _Client:
    settled: int
    expected: int = 0
    forgotten: int = 0  # the replies below this number are gone
    replies: OrderedDict[int, bytes] = field(default_factory=OrderedDict)


class Requests:
    """The replies that clients of a router may ask for again."""

    def __init__(self, limits: Limits, state: list[ClientState]) -> None:
        self._limits = limits
        self._clients = OrderedDict(
            (sender, _Client(settled, expected, forgotten, OrderedDict(replies)))
            for sender, settled, expected, forgotten, replies in state
        )
        self._holders = OrderedDict((sender, client) for sender, client in self._clients.items() if client.replies)
        self._bytes = sum(len(reply) + _ENTRY_BYTES for c in self._holders.values() for reply in c.replies.values())

    def state(self) -> list[ClientState]:
        return [
            ClientState(sender, client.settled, client.expected, client.forgotten, list(client.replies.items()))
            for sender, client in self._clients.items()
        ]

    def admit(self, tag: Tag) -> Turn:
        """A new request uses its number up, even if it is then refused."""
        client = self._clients.get(tag.sender) or _Client(tag.settled)
        if tag.number < client.settled:
            return Turn.STALE
        if tag.number in client.replies:
            return Turn.REPEAT
        if tag.number < client.forgotten:
            return Turn.FORGOTTEN
        if tag.settled > client.expected:
            client.expected = tag.settled
        if tag.number > client.expected:
            return Turn.EARLY
        self._note(tag)
        return Turn.NEW

    def reply(self, tag: Tag) -> bytes | None:
        client = self._clients.get(tag.sender)
        return client.replies.get(tag.number) if client else None

    def keep(self, tag: Tag, reply: bytes) -> None:
        client = self._note(tag)
        if tag.settled > client.settled:
            client.settled = tag.settled
        while client.replies and next(iter(client.replies)) < client.settled:
            self._forget_oldest(tag.sender)
        size = len(reply) + _ENTRY_BYTES
        self._bytes += size
        client.replies[tag.number] = reply
        self._holders[tag.sender] = client
        self._holders.move_to_end(tag.sender)
        while self._bytes > self._limits.reply_bytes and self._bytes > size:
            self._forget_oldest(next(iter(self._holders)))

    def _note(self, tag: Tag) -> _Client:
        client = self._clients.get(tag.sender)
        if client is None:
            while len(self._clients) >= self._limits.clients:
                idlest = next(iter(self._clients))
                while idlest in self._holders:
                    self._forget_oldest(idlest)
                del self._clients[idlest]
            client = _Client(tag.settled)
            self._clients[tag.sender] = client
        self._clients.move_to_end(tag.sender)
        if tag.number >= client.expected:
            client.expected = tag.number + 1
        return client

    def _forget_oldest(self, sender: int) -> None:
        client = self._holders[sender]
        number, reply = client.replies.popitem(last=False)
        if number >= client.forgotten:
            client.forgotten = number + 1
        self._bytes -= len(reply) + _ENTRY_BYTES
        if not client.replies:
            del self._holders[sender]


class Sequences:
    """The next number of each sender on a pull or sub socket."""

    def __init__(self, limits: Limits, state: list[tuple[int, int]]) -> None:
        self._limit = limits.clients
        self._expected: OrderedDict[int, int] = OrderedDict(state)

    def state(self) -> list[tuple[int, int]]:
        return list(self._expected.items())

    def skipped(self, tag: Tag) -> int:
        """How many messages are missing just before this one."""
        expected = self._expected.pop(tag.sender, tag.number)
        self._expected[tag.sender] = max(expected, tag.number + 1)
        if len(self._expected) > self._limit:
            self._expected.popitem(last=False)
        return max(tag.number - expected, 0)
