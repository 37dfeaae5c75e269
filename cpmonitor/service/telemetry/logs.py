"""Log lines that input can cause. Their rate is bounded, and users' text cannot forge a line or move a cursor."""

import logging
from collections.abc import Callable

MAX_LINE = 600
BURST = 5  # lines on one topic
PERIOD_S = 10.0

log = logging.getLogger("cpmonitor")


def printable(text: str) -> str:
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:MAX_LINE])
    return shown + ("..." if len(text) > MAX_LINE else "")


class LimitedLog:
    """Topics must come from the config, never from input: each has a count."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._periods: dict[str, tuple[float, int]] = {}  # when each began, and its lines so far

    def say(self, topic: str, text: str, level: int = logging.WARNING, fault: Exception | None = None) -> None:
        began, lines = self._periods.get(topic) or (self._clock(), 0)
        self._periods[topic] = began, lines + 1
        if lines < BURST:
            log.log(level, "%s: %s", topic, printable(text), exc_info=fault)

    def tick(self) -> None:
        now = self._clock()
        for topic, (began, lines) in list(self._periods.items()):
            if now - began >= PERIOD_S:
                del self._periods[topic]
                if lines > BURST:
                    log.warning("%s: %d more lines in %.0f s were left out", topic, lines - BURST, now - began)
