"""A monitor's state of format 2, in format 3. What format 2 did not keep begins empty."""

from typing import Any

import numpy as np

from cpmonitor.engine.state.partitions_of_format_2 import with_new_partitions

State = dict[str, Any]


def migrate(state: State) -> State:
    pipelines = {key: state[key] and _pipeline(with_new_partitions(state[key])) for key in ("in_force", "waiting")}
    return {**state, **pipelines, "format": 3}


def _pipeline(pipeline: State) -> State:
    return {
        **pipeline,
        "search": None,
        "counters": {**pipeline["counters"], "by_signal": np.zeros((65, 2), np.int64)},
        "signal_names": [],
        "pending": pipeline["pending"] and _pending(pipeline["pending"]),
        "groups": [{**entry, "group": _group(entry["group"])} for entry in pipeline["groups"]],
        "references": [{**entry, "group": _group(entry["group"])} for entry in pipeline["references"]],
    }


def _group(group: State) -> State:
    return {**group, "interval_tracker": None, "set_tracker": None, "weighted": False, "worth": 1.0}


def _pending(pending: State) -> State:
    pages = [{**page, "tracked": np.zeros((len(page["numbers"]), 0), np.float32)} for page in pending["pages"]]
    return {**pending, "pages": pages}
