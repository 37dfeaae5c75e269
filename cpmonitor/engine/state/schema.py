"""The layout of a monitor's stored state, in the current format. `shapes` explains the terms.

These names and numbers are the format, so none is taken from the code that uses it. To change one, raise `FORMAT` and
add a step to `migrate`.
"""

from typing import Any

import numpy as np

from cpmonitor.conformal.search import Grid
from cpmonitor.engine.settings.convert import convert
from cpmonitor.engine.settings.settings import Settings
from cpmonitor.engine.state.shapes import Array, ByName, Maybe, Sizes, Where, check
from cpmonitor.engine.tasks.choice import new_task
from cpmonitor.errors import ConfigError, StateError

FORMAT = 3


def _numbers(kind: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), kind)


def _columns(dtype: str, names: str, rows: str = "rows") -> dict[str, Array]:
    return dict.fromkeys(names.split(), Array(dtype, rows))


def _regression(inputs: int) -> dict[str, Any]:
    return {"weights": Array("f8", inputs), "covariance": Array("f8", inputs, inputs)}


def _correction(shifts: int | str) -> dict[str, Any]:
    return {
        "shifts": Array("f8", shifts),
        **_numbers(float, "distance issued_size window_size"),
        "results": int,
        "is_issued": bool,
    }


def _below(indices: np.ndarray, end: int, start: int = 0) -> bool:
    return not indices.size or (start <= indices.min() and indices.max() < end)


def _leaves(owner: dict[str, Any]) -> int:
    return len(owner["partition"]["tree"]["ancestors"])


def _partition_fits(partition: dict[str, Any], sizes: Sizes) -> bool:
    tree, trend = partition["tree"], partition["trend"]
    curves = sizes["curves"]
    return (
        _below(tree["children"], sizes["nodes"])
        and _below(tree["features"], max(sizes["features"], 1))
        and _below(tree["leaves"], sizes["leaves"])
        and _below(tree["ancestors"], sizes["leaves"] + 1)
        and (curves == 0 or (curves == sizes["features"] and trend["values"].shape[1] == 289))
        and all(_below(trend[f"{term}_curves"], 3) for term in ("product", "tree"))
        and all(_below(trend[f"{term}_features"], curves) for term in ("product", "tree"))
        and len(trend["knots"]) == 32 * curves
        and _below(trend["knot_counts"], 33, start=2)
        and (trend["scale_knots"] == 0 or (len(trend["scale"]) == 64 and 2 <= trend["scale_knots"] <= 32))
    )


def _detector_fits(detector: dict[str, Any], sizes: Sizes) -> bool:
    has_last_bin = detector["sampled"] < 256 or detector["edges"][255] == detector["edges"][271] == np.inf
    return 0 <= detector["sampled"] <= 256 and sizes["bets"] <= detector["bets_made"] and has_last_bin


def _watch_fits(watch: dict[str, Any], sizes: Sizes) -> bool:
    closed, filled = watch["blocks"]["closed"], watch["blocks"]["filled"]
    return (
        watch["block_size"] in (8, 64)
        and 0 <= closed <= filled < closed + watch["block_size"] <= 64
        and watch["fault"]["aspect"] in range(6 if watch["fault"]["phase"] in (0, 2) else 5)
        and watch["fault"]["scale"] in range(sizes["scales"])
    )


PARTITION = Where(
    {
        "tree": {
            **_columns("u4", "features leaves", rows="nodes"),
            "cuts": Array("f8", "nodes"),
            "codes_left": Array("?", "nodes", 256),
            "children": Array("u4", "nodes", 2),
            "ancestors": Array("i8", "leaves", None, 2),
        },
        "trend": {
            "knots": Array("f8", None),
            "knot_counts": Array("i8", "curves"),
            "values": Array("f8", "curves", None, 3),
            "intercepts": Array("f8", 4),
            "scale": Array("f8", None),
            "scale_knots": int,
            "product_curves": Array("u4", "products"),
            "product_features": Array("u4", "products", 3),
            "product_lines": Array("f8", "products", 3, 32),
            "tree_curves": Array("u4", "boosted trees"),
            "tree_features": Array("u4", "boosted trees", 4),
            "tree_cuts": Array("f8", "boosted trees", 4),
            "tree_values": Array("f8", "boosted trees", 16),
        },
        "sample": Array("f8", None, "features"),
        "instability": Maybe(float),
        "fenced": Array("f8", None, "features", 2),
    },
    _partition_fits,
)
INCIDENT = {
    **_numbers(str, "group source kind summary"),
    **_numbers(int, "position onset"),
    "size": float,
    "time": Maybe(float),
    "cells": [str],
    "features": [str],
    "ended": Maybe(int),
    "ended_time": Maybe(float),
    "ending": Maybe(str),
}
DETECTOR = Where(
    {
        **_numbers(int, "bets_made bets_at_ring sampled"),
        **_numbers(float, "unspent received"),
        "capital": Array("f4", 16),
        "edges": Array("f8", 272),
        "counts": Array("i4", None, 256),
        "recent": Array("u4", "bets"),
        "recent_positions": Array("i8", "bets"),
    },
    _detector_fits,
)
MEANS = Where({"blocks": int, "values": Array("f8", "scales", 3, 4)}, lambda means, _: means["blocks"] >= 0)
WATCH = Where(
    {
        "blocks": {
            "scores": Array("f8", 64),
            "furthest": Array("f8", 8),
            **_numbers(int, "filled closed run"),
            **_numbers(float, "centre reach spike last last_score leap"),
        },
        "records": {
            "peaks": Array("f4", "scales", 13, 3),
            "limits": Array("f8", "scales", 3),
            "notes": Array("f8", 5, 13),
            **_numbers(int, "epochs fine_blocks began"),
            **_numbers(float, "began_time known_s run_limit caution"),
            **_numbers(bool, "is_dependent is_restless"),
        },
        **dict.fromkeys(("plain", "live"), MEANS),
        "outline": Maybe(
            Where(
                {"points": Array("f8", "points", 2), **_numbers(int, "stride blocks"), "total": float},
                lambda outline, sizes: sizes["points"] < 1024 and 0 <= outline["blocks"] < outline["stride"],
            )
        ),
        "fault": {
            "before": MEANS,
            **dict.fromkeys(("first", "since"), Array("f8", 4)),
            **_numbers(int, "phase aspect scale opened age next_news fresh_for hold gone excused_until"),
            **_numbers(float, "opened_time gone_time"),
        },
        **_numbers(int, "block_size ring_due rang_at"),
        "is_trusted": bool,
    },
    _watch_fits,
)
ALARM = Where(
    {
        "detectors": [DETECTOR],
        "watches": [WATCH],  # none, from format 1
        "contradiction": Maybe(Array("f8", 2, "label names")),
        "events": Maybe(Array("f8", None, "features and position")),
        "outcomes": Maybe(Array("f8", None, 3)),
        "sources": [str],
        "replace_at": int,
        "partition": PARTITION,
        "incident": Maybe(INCIDENT),
    },
    lambda alarm, sizes: (
        [len(each["counts"]) for each in alarm["detectors"]]
        == [sizes["rings"] * _leaves(alarm)] + [1] * sizes["summaries"]
    ),
)
BASELINE = Where(
    {
        "partition": PARTITION,
        "thresholds": Array("f8", None),
        **_numbers(int, "block seen errors faults"),
        **_numbers(float, "least most"),
        "rate": Maybe(float),
        **_numbers(bool, "degraded unprecedented gross"),
    },
    lambda baseline, sizes: len(baseline["thresholds"]) == sizes["rings"] * _leaves(baseline),
)
REFITS = {
    **_numbers(int, "count due since run_bits"),
    "share": float,
    "pool": Array("f8", None, "raw row"),
    "job": Maybe(
        {"raw_rows": Array("f8", None, "raw row"), "window_size": int, "earlier": Array("f8", None, "features")}
    ),
}
MEASURE = Where(
    {
        **_numbers(int, "in_block blocks stride worse_at worse_since"),
        **_numbers(float, "block_sum worse_time"),
        **dict.fromkeys(("averages", "usual", "limits"), Array("f8", 3)),
        "history": Array("f4", 3, "samples"),
        "times": Array("f8", "samples"),
    },
    lambda measure, sizes: sizes["samples"] <= 128 and -1 <= measure["worse_at"] < 3,
)
QUALITY = Where(
    {
        "error": MEASURE,
        "size": MEASURE,
        "class_counts": Array("i8", "classes"),
        "guess_averages": Array("f8", 3),
        "accepts_beaten": bool,
        **_numbers(int, "guess_errors commonest beaten_at"),
        **_numbers(float, "run run_peak longest_run usual_run"),
    },
    lambda quality, sizes: 0 <= quality["commonest"] < max(sizes["classes"], 1) and -1 <= quality["beaten_at"] < 3,
)
GATE = {**_numbers(float, "gain variance"), "is_open": bool}
INTERVAL_TRACKER = {
    "centre": _regression(12),
    "scale": _regression(9),
    **dict.fromkeys(("centre_helps", "scale_helps", "helps"), GATE),
    "correction": _correction(1),
    "cells": Array("f4", 400, 4),
    **_numbers(int, "labels strays predictions unlabelled"),
    **_numbers(float, "reach usual_error centred_error last_error error_before fast_error medium_error"),
    **_numbers(float, "fast_log_size medium_log_size last_cells_error last_labelled"),
    **_numbers(float, "last_prediction mean_prediction prediction_spread log_half_width"),
}
SET_TRACKER = {
    "correct": _regression(6),
    **_columns("f8", "least_odds ring_labels", "rings"),
    "labels": int,
    "is_sharper": GATE,
    **_numbers(float, "extra_size miss_rate windows_miss_rate"),
    "correction": _correction("label names"),
    "averages": Array("f8", 52, "label names"),
}
GROUP = Where(
    {
        "frozen_by": Maybe(str),
        "sealed": bool,
        "calibrated_at": Maybe(int),
        "weighted": bool,
        "worth": float,
        **_numbers(int, "labels borrowed"),
        "steering": {**_columns("f8", "level delay", "rings"), **_columns("i8", "labels warm_since", "rings")},
        "windows": [
            {"leaves": Array("u1", "rows"), "scores": Array("f8", "rows"), "raw_rows": Array("f8", "rows", "raw row")}
        ],
        "recent_by_class": Array("i8", "rings", 2),
        "recent_by_cell": Array("i8", "cells", 2),
        "partition": PARTITION,
        "accepted_regions": Array("f8", None, "features", 2),
        "refits": Maybe(REFITS),
        "quality": Maybe(QUALITY),
        "alarm": Maybe(ALARM),
        "baseline": Maybe(BASELINE),
        "interval_tracker": Maybe(INTERVAL_TRACKER),
        "set_tracker": Maybe(SET_TRACKER),
    },
    lambda group, sizes: (
        len(group["windows"]) == sizes["rings"]
        and sizes["cells"] == sizes["rings"] * _leaves(group)
        and all(_below(window["leaves"], _leaves(group)) for window in group["windows"])
    ),
)


def _pending_fits(pending: dict[str, Any], sizes: Sizes) -> bool:
    rows, slots = [len(page["numbers"]) for page in pending["pages"]], pending["waiting"]["slot"]
    buckets = 1 if pending["expired_ids"] is None else len(pending["expired_ids"])
    return (
        all(count == rows[0] for count in rows[:-1])
        and rows[-1:] <= rows[:1]
        and _below(slots, sum(rows))
        and np.bincount(slots).max(initial=0) <= 1
        and all(_below(pending[table]["group"], sizes["groups"], start=-1) for table in ("waiting", "answered"))
        and sizes["held"] <= 2**15
        and sizes["answered"] <= 2**16
        and buckets.bit_count() == 1
    )


PENDING = Where(
    {
        "waiting": {
            **_columns("i8", "key slot position issued_at", "waiting"),
            **_columns("f8", "time", "waiting"),
            "segments": Array("f8", "waiting", "time and segments"),
            **_columns("f4", "p_value summary rank_0 rank_1", "waiting"),
            **_columns("i4", "group", "waiting"),
            **_columns("?", "calibrate warming", "waiting"),
        },
        "pages": [
            {
                "numbers": Array("f8", "rows", "outputs and features"),
                "issued": Array("u1", "rows", "issued"),
                "tracked": Array("f4", "rows", None),
            }
        ],
        "held": {
            **_columns("i8", "key row position", "held"),
            **_columns("f8", "value", "held"),
            **_columns("?", "calibrate used", "held"),
            "group_keys": Array("i8", "held", "group columns"),
        },
        "answered": {**_columns("i8", "key position", "answered"), **_columns("i4", "group", "answered")},
        "expired_ids": Maybe(Array("u4", None, 8)),
        **_numbers(int, "rows last_too_late_at doubt"),
        "fates": _numbers(int, "repeated unknown too_late"),
        "expiries": _numbers(int, "too_old table_full replaced group_dropped"),
    },
    _pending_fits,
)
CLOCK = {
    **_numbers(float, "now followed offset void usual_leap doubted_from doubted_to rival rival_progress last_skew_s"),
    **_numbers(int, "further_leaps strays rival_leaps rival_silent skewed last_skewed_at"),
    **_numbers(float, "shortest_void longest_void doubted_s"),
}
TRIGGER = {
    "paths": {
        **_columns("i8", "passed prescaled accepted alone dropped", "paths"),
        **_columns("f8", "level least_p credit inputs span_s step_s updated eligible kept", "paths"),
    },
    "accept_times": Where([Array("f8", None)], lambda kinds, _: len(kinds) == 4),
    "outcomes": Array("i8", 4),
    "times": _numbers(float, "next_tick reserved last_time closed_until dead_s elapsed_s"),
}
COUNTERS = Where(
    {
        "totals": _numbers(
            int, "warming invalid vetoed flags empty unbounded judged covered unaudited unknown_labels refused_labels"
        ),
        "refused": ByName(int),
        "last_refusal": Maybe(str),
        "expected_before": float,
        "by_class": Array("i8", "label names", 2),
        "by_signal": Array("i8", 65, 2),
        "histograms": {
            name: {"counts": Array("i8", bins), "total": float}
            for name, bins in {
                "p_values": 200,
                "set_sizes": 17,
                "widths": 38,
                "delay_events": 12,
                "delay_s": 13,
            }.items()
        },
        "recent_p_values": Array("f8", "p-values"),
        "block_errors": Array("i8", "blocks"),
        **_numbers(int, "in_block errors_in_block"),
    },
    lambda _, sizes: sizes["p-values"] <= 4096 and sizes["blocks"] <= 512,
)
VITALS = {
    "lately": {"totals": Array("f8", 8), "marks": Array("f8", 2, 8), "began": float, "next_look": int},
    "inflow": Where(
        {**_numbers(float, "bin_s bin_end time"), "counts": Array("f8", "bins"), "gap": Array("f8", 2)},
        lambda inflow, sizes: (
            sizes["bins"] <= 1024 and 0.5 < inflow["bin_s"] <= 3600 and (sizes["bins"] == 0) == np.isnan(inflow["time"])
        ),
    ),
    "label_flow": {**_numbers(int, "position arrived unmatched refused"), "time": float, "gaps": Array("f8", 6)},
    "scored": int,
    "refusal_run": int,
    "error_sum": float,
    "undeclared": [str],
}
BINNED = {
    "binning": {
        "cuts": Maybe(Where(Array("f8", 32), lambda cuts, _: cuts[-1] == np.inf)),
        "numbers": Where(Array("f8", None), lambda numbers, _: len(numbers) <= 254),
        "overflowed": bool,
        "sample": Where(Array("f8", None), lambda sample, _: len(sample) <= 1024),
    },
    "breaks": {**_numbers(float, "budget raised_by peak"), **_numbers(int, "looked_at judged last_look")},
    "peaks": Array("f8", None),
    "fresh": _columns("i8", "packed judged errors", "bins"),
    "presence": _columns("i8", "events first last longest_gap next_longest_gap", "bins"),
    "runs": {
        **_columns("f8", "past_judged past_errors judged errors evidence peak", "bins"),
        **_columns("i8", "onset", "bins"),
        **_columns("?", "broken settled", "bins"),
    },
}
WATCHED_COLUMN = Where(
    {
        **_numbers(str, "name origin"),
        "history": Array("i8", 16, "bins", 2),
        "counts": {
            **_numbers(int, "epoch epoch_ticks ticks_left events fresh_judged settles_at since"),
            "fresh_budget": float,
        },
        "binned": Maybe(BINNED),
        "incident": Maybe(INCIDENT),
    },
    lambda column, sizes: (
        0 <= column["counts"]["epoch"] < 16
        and sizes["bins"] == {"hour": 24, "class": sizes["label names"]}.get(column["origin"], 512)
        and (column["binned"] is None) == (column["origin"] in ("hour", "class"))
    ),
)
SEGMENTS = {
    "rows": int,
    **_numbers(float, "time budget"),
    "columns": [WATCHED_COLUMN],
    "categories": ByName([str]),
    "class_shares": Maybe({**_columns("i8", "in_sets as_label", "label names"), **_numbers(int, "sets labels")}),
}
SEARCH = Where(
    {
        "bins": Array("i8", "rows"),
        "counts": Array("i8", "rows", 2),
        **_numbers(int, "outside missing seen next_look announced acknowledged"),
    },
    lambda search, sizes: _below(search["bins"], sizes["search bins"]) and search["seen"] < search["next_look"],
)
PIPELINE = {
    "settings": dict,
    **_numbers(int, "position referenced"),
    "clock": CLOCK,
    "neighbours": Maybe(
        Where(
            {"points": Array("f8", None, "points"), "labels": Array("i8", "points")},
            lambda neighbours, sizes: _below(neighbours["labels"], sizes["label names"]),
        )
    ),
    "categories": ByName([str]),
    "vetoes": [ByName([Maybe(float)])],
    "groups": [
        {
            "name": str,
            **_numbers(int, "last_seen opened_at"),
            "copied": Maybe(str),
            "was_reset": bool,
            "presence": Maybe(Array("f8", 7)),
            "group": GROUP,
        }
    ],
    "references": [{"name": str, "from_file": bool, "group": GROUP}],
    "reference_fingerprint": Maybe(str),
    "pending": Maybe(PENDING),
    "selection_bias": Where(
        {"neighbours": Array("f8", "rows", "summaries"), "all": Array("f8", None, 2), "labelled": Array("f8", None, 2)},
        lambda _, sizes: sizes["rows"] <= 500,
    ),
    "trigger": Maybe(TRIGGER),
    "segments": Maybe(SEGMENTS),
    "search": Maybe(SEARCH),
    "counters": COUNTERS,
    "signal_names": [str],
    "vitals": Maybe(VITALS),
    "log": {"incidents": [INCIDENT], **_numbers(int, "incident_count refits failed_refits evicted_groups borrowed")},
}
BLOCK_NAME = Where([str], lambda name, _: len(name) == 2)
BLOCKS = Where(
    {
        "open": [
            {
                "name": BLOCK_NAME,
                "config_hash": str,
                "settings": dict,
                "levels": Maybe([float]),
                "silent_since": float,
                **_numbers(int, "size last_event"),
                "counts": Array("i8", 330),
            }
        ],
        "closed": [{"name": BLOCK_NAME, "last_event": Maybe(int)}],
        **_numbers(int, "events current usual_size stragglers straggler_run restarted_at"),
        "lateness": float,
    },
    lambda blocks, _: -1 <= blocks["current"] < len(blocks["open"]) <= 64,
)
MONITOR = {
    "format": int,
    "in_force": dict,  # this and the next are a `PIPELINE`, whose sizes follow from its own settings
    "waiting": Maybe(dict),
    "blocks": BLOCKS,
    "given_keys": [str],
}


def check_state(state: dict[str, Any]) -> None:
    check(state, MONITOR, {}, "monitor")
    for key in ("in_force", "waiting"):
        if state[key] is not None:
            check(state[key], PIPELINE, _sizes(state[key]), key)


def _sizes(pipeline: dict[str, Any]) -> Sizes:
    try:
        settings = convert(pipeline.get("settings") or {}, Settings)
    except ConfigError as error:
        raise StateError(f"the stored settings are not valid: {error}") from None
    task, features = new_task(settings), len(settings.features)
    return {
        "groups": len(pipeline.get("groups") or ()),
        "search bins": Grid.of(settings.sought.range, settings.sought.width).bins if settings.sought else 0,
        "group columns": len(settings.group_by),
        "rings": settings.class_windows,
        "label names": len(settings.label_names),
        "paths": len(settings.paths),
        "summaries": len(task.nonconformity.summary_names),
        "issued": task.issued_bytes,
        "time and segments": 1 + len(settings.segment_columns),
        "features": features,
        "features and position": features + 1,
        "outputs and features": task.output_width + features,
        "raw row": task.raw_width + features if features else 0,
    }
