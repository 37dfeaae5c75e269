"""Runs and blocks: a block ends at the event where the `run` or `block` column takes a new value.

An event without either ends one only while settings wait for that, or they would wait for ever once the columns stop
coming. A late label, which may carry those of its event, ends none.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cpmonitor.engine.ingest.coerce import Table, distinct
from cpmonitor.engine.ingest.reader import Reader
from cpmonitor.limits import MAX_TEXT_LENGTH

Block = list[str]  # the run and the block


def block_starts(reader: Reader, table: Table, current: Block | None, settings_wait: bool) -> dict[int, Block | None]:
    """The rows at which a new block begins, each with its name; or with None, where one only ends."""
    (runs, run_of), (blocks, block_of) = (
        distinct(table[name]) if name in table else ([""], np.zeros(table.size, int)) for name in ("run", "block")
    )
    in_a_block = np.fromiter(map(bool, runs), bool)[run_of] | np.fromiter(map(bool, blocks), bool)[block_of]
    stays = len(runs) == len(blocks) == 1 and [runs[0], blocks[0]] == current
    if stays:
        return {}
    is_event = reader.find_events(table)
    rows = np.flatnonzero(is_event if settings_wait else is_event & in_a_block)
    starts: dict[int, Block | None] = {}
    for row in rows[np.diff((run_of * len(blocks) + block_of)[rows], prepend=-1) != 0].tolist():
        block = [runs[run_of[row]][:MAX_TEXT_LENGTH], blocks[block_of[row]][:MAX_TEXT_LENGTH]]
        if in_a_block[row] and block != current:
            starts[row] = current = block
        elif not in_a_block[row] and not starts:  # at any earlier start, the waiting settings took effect
            starts[row] = current = None
    return starts


def growth(now: Mapping[str, Any], then: Mapping[str, Any]) -> dict[str, Any]:
    """The difference of two trees of counts."""
    return {
        name: growth(count, then.get(name, {})) if isinstance(count, dict) else count - then.get(name, 0)
        for name, count in now.items()
    }
