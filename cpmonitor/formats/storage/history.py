"""A state directory, read from its oldest file to its newest."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from cpmonitor.errors import StateError
from cpmonitor.formats.storage import checkpoint
from cpmonitor.formats.storage.checkpoint import Document
from cpmonitor.formats.storage.disk import Disk
from cpmonitor.formats.storage.journal import Entry, JournalSegment
from cpmonitor.formats.storage.names import CHECKPOINT, JOURNAL, by_position

log = logging.getLogger("cpmonitor")


@dataclass
class Milestone:
    """A checkpoint in the history."""

    document: Document
    follows: bool  # the entries before it lead to it, with no gap


def history(disk: Disk) -> Iterator[Milestone | Entry]:
    """All that a state directory remembers, oldest first, for an audit. It changes nothing, so a daemon may be running.

    Each readable checkpoint comes before the entries that follow it.
    """
    try:
        sizes = disk.sizes()
    except OSError as error:
        raise StateError(f"cannot read {disk.place('')}: {error.strerror}") from error
    checkpoints = by_position(sizes, CHECKPOINT)
    segments = by_position(sizes, JOURNAL)
    reached = None
    problem = f"{disk.place('')} holds no checkpoint; give the state_dir of a daemon"
    for position in sorted({*checkpoints, *segments}):
        if position in checkpoints:
            try:
                yield Milestone(checkpoint.load(disk, checkpoints[position]), follows=position == reached)
            except checkpoint.NewerFormatError:
                raise
            except StateError as error:
                problem = str(error)
            else:
                reached = position
        if position == reached and position in segments:
            place = disk.place(segments[position])
            try:
                with disk.open(segments[position]) as file:
                    segment = JournalSegment(file, position)
                    yield from segment
            except OSError as error:
                raise StateError(f"cannot read {place}: {error.strerror}") from error
            if segment.damaged:
                log.warning("%s is damaged after %d records", place, segment.position - position)
            reached = segment.position
    if reached is None:
        raise StateError(problem)
