"""Whatever a codec lets through, the engine can decide and the codec can answer."""

import json
from datetime import date
from decimal import Decimal

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from engines import engine
from hypothesis import given, settings
from hypothesis import strategies as st

from cpmonitor.formats.wire import codecs

SHARED = {"group_by": ["site"], "pass_through": ["extra"], "window": 50, "partition": {"features": ["mass"]}}
TASKS = {
    "anomaly": ({}, {"score": 1.0}),
    "regression": ({}, {"prediction": 1.0, "label": 2.0}),
    "classification": ({"classes": ["a", "b"]}, {"probs": [0.5, 0.5], "label": "a"}),
}
COMMON = {"id": 1, "time": 1.7e9, "calibrate": True, "site": "north", "mass": 1.0, "extra": 1, "run": 1, "block": 1}

SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=4)
NESTED = st.lists(SCALARS | st.lists(SCALARS, max_size=2), max_size=3) | st.dictionaries(st.text(max_size=1), SCALARS)
VALUES = {
    "json": SCALARS | NESTED | st.just(10**400),
    "msgpack": SCALARS | NESTED | st.binary(max_size=4) | st.just(msgspec.msgpack.Ext(5, b"x")),
}
ARROW_COLUMNS = [
    pa.nulls(2),
    pa.array([True, None]),
    pa.array([2**64 - 1, 0], pa.uint64()),
    pa.array([2**62 + 1, None]),
    pa.array(np.array([1, np.nan], np.float16)),
    pa.array([Decimal("1.5"), None]),
    pa.array([date(2030, 1, 1), None]),
    pa.array([date.min, date.max], pa.date64()),
    pa.array([253_402_300_799, None], pa.timestamp("s", "Asia/Tokyo")),
    pa.array([1, 2], pa.timestamp("ns", "UTC")),
    pa.array([1, None], pa.timestamp("ms", "No/Where")),
    pa.array([b"\xff", None]),
    pa.array([b"ab", b"\0\0"], pa.binary(2)),
    pa.array(["x" * 1000, ""], pa.large_string()),
    pa.array([[0.5, None], None]),
    pa.array([["a", "b"], ["0.5", "0.5"]]),
    pa.array([[None, None], [None, None]]),
    pa.array([[], []], pa.list_(pa.float32(), 0)),
    pa.array([[2**62, 1], [1, 1]], pa.list_(pa.timestamp("s"))),
]


def answer(task, name, payloads):
    monitor, codec = engine(task=task, **SHARED, **TASKS[task][0]), codecs.codec(name)
    replies = []
    for batch in codec.decode(payloads):
        assert batch.error is None
        decisions = monitor.decide(batch.events, strict=False, stamp=1.7e9)
        replies += codec.replies(batch, decisions)
        for output in codecs.FORMATS:
            codecs.codec(output).encode(decisions, 0)
    return replies


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("task", TASKS)
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(data=st.data())
def test_a_reply_does_not_depend_on_the_messages_merged_with_it(task, name, data):
    sound = {**COMMON, **TASKS[task][1]}
    changes = data.draw(
        st.lists(
            st.dictionaries(st.sampled_from(list(sound)), VALUES[name], max_size=3),
            max_size=4,
        )
    )
    dumps = msgspec.msgpack.encode if name == "msgpack" else lambda row: json.dumps(row).encode()
    payloads = [dumps({**sound, **change}) for change in changes]
    merged = answer(task, name, payloads)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cpmonitor.formats.wire.base.MERGED_ROWS", 1)
        assert answer(task, name, payloads) == merged


@pytest.mark.parametrize("column", ARROW_COLUMNS, ids=lambda column: str(column.type))
def test_any_arrow_type_in_any_column_gets_an_answer(column):
    for task, (_, outputs) in TASKS.items():
        sound = {name: [value] * 2 for name, value in {**COMMON, **outputs}.items()}
        for name in sound:
            assert len(answer(task, "arrow", [codecs.codec("arrow").encode_events({**sound, name: column})])) == 1, name
