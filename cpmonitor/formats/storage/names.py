"""The names of the files in a state directory.

Records are numbered from 0. `checkpoint-N` is the state before record N, and `journal-N` holds the records from N on.
Two kinds of file hold one monitor each: `adopted-N.K` is a state that record N puts in force, and `aside-N.K` one from
before record N, which that record or a later one sets aside.
"""

import re

CHECKPOINT = "checkpoint"
JOURNAL = "journal"
ADOPTED = "adopted"
ASIDE = "aside"
LOST = "lost"


def monitor_file(kind: str, position: int, number: int) -> str:
    return f"{file_name(kind, position)}.{number}"


def monitor_files(sizes: dict[str, int], kind: str) -> list[tuple[str, int]]:
    """The names of one kind, each with the position of its record."""
    return [(name, int(match[1])) for name in sizes if (match := re.fullmatch(kind + r"-(\d{16})\.\d+", name))]


def file_name(kind: str, position: int) -> str:
    return f"{kind}-{position:016d}"


def by_position(sizes: dict[str, int], kind: str) -> dict[int, str]:
    """The files of one kind by position, oldest first."""
    return {int(name[-16:]): name for name in sorted(sizes) if re.fullmatch(kind + r"-\d{16}", name)}
