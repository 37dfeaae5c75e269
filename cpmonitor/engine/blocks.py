"""Runs and blocks: a block ends at the event where the `run` or `block` column takes a new value.

An event without either ends none. Nor does a late label, which may carry those of its event.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cpmonitor.engine.ingest.coerce import Table, distinct
from cpmonitor.engine.ingest.reader import Reader
from cpmonitor.limits import MAX_TEXT_LENGTH

Block = list[str]  # the run and the block


def block_starts(reader: Reader, table: Table, current: Block | None) -> dict[int, Block]:
    """The rows at which a new block begins, each with its name."""
    (runs, run_of), (blocks, block_of) = (
        distinct(table[name]) if name in table else ([""], np.zeros(table.size, int)) for name in ("run", "block")
    )
    in_a_block = np.fromiter(map(bool, runs), bool)[run_of] | np.fromiter(map(bool, blocks), bool)[block_of]
    stays = len(runs) == len(blocks) == 1 and [runs[0], blocks[0]] == current
    rows = np.flatnonzero(in_a_block if stays else in_a_block & reader.find_events(table))
    starts = {}
    for row in rows[np.diff((run_of * len(blocks) + block_of)[rows], prepend=-1) != 0].tolist():
        block = [runs[run_of[row]][:MAX_TEXT_LENGTH], blocks[block_of[row]][:MAX_TEXT_LENGTH]]
        if block != current:
            starts[row] = current = block
    return starts


def growth(now: Mapping[str, Any], then: Mapping[str, Any]) -> dict[str, Any]:
    """The difference of two trees of counts."""
    return {
        name: growth(count, then.get(name, {})) if isinstance(count, dict) else count - then.get(name, 0)
        for name, count in now.items()
    }
