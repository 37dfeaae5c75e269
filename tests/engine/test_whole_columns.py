"""A column of one plain kind is read in one go. It must mean what its values mean beside any other."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

from cpmonitor import Monitor
from cpmonitor.engine.decisions import JoinedColumns
from cpmonitor.engine.ingest.coerce import distinct, numbers, only_value, times
from cpmonitor.engine.ingest.ids import read_ids
from cpmonitor.engine.tasks.class_columns import ClassColumns

ODD_ONE = timedelta(seconds=12345)  # beside which each value is read by itself


@pytest.mark.parametrize("items", [[1, 2**60 + 1], [1.5, None, 3, True, np.nan], [10**400, 1], [None]])
def test_numbers(items):
    assert numbers(items).tobytes() == numbers([*items, ODD_ONE])[:-1].tobytes()


@pytest.mark.parametrize(
    "items",
    [
        ["2024-03-01T01:00:00.123456+01:00", "2024-03-01 12:00:00", "2024-03-01", "0001-01-01T00:00:00+05:00"],
        ["2024-03-01", "20240301", "1.0e-5", "2024-13-01", "", " 2024-03-01 "],
        [1_700_000_000_123, 1_700_000_000_124],
        [1_700_000_000_123_456_789],
    ],
)
def test_times(items):
    expected = times([*items, ODD_ONE])[:-1].tobytes()
    assert times(items).tobytes() == times(np.array(items)).tobytes() == expected


@pytest.mark.parametrize(
    "text", ["a", "7", "007", "", "req.1:2", "7.0", "True", "1e-05", "1.23457E+15", "2024-03-01T00:00:00Z", "x" * 9999]
)
def test_ids(text):
    def first_of(ids):
        is_named = ids.named is None or ids.named[0]
        return ids.shown[0], ids.keys[0], is_named, ids.unusable is not None and ids.unusable[0]

    assert first_of(read_ids([text, "b"])) == first_of(read_ids([text, 2.5]))


def test_distinct_values():
    items = ["b", 1, None, "1", "", "True", "b", -(2**70), "1.0"]
    names, which = distinct([*items, ODD_ONE])
    assert (distinct(items)[0], distinct(items)[1].tolist()) == (names[:-1], which[:-1].tolist())
    texts = ["b", None, "1.0", "1", "b"]
    few, many = distinct(pa.array(texts)), distinct(pa.array(texts * 100))
    assert (few[0], few[1].tolist()) == (many[0], many[1][:5].tolist())


def test_only_a_column_of_one_value_has_an_only_value():
    assert only_value([7, 7]) == only_value([7]) != only_value([8])
    assert only_value(np.array([7, 7])) == only_value(np.array([7])) != only_value(np.array([7], "M8[s]"))
    for column in ([1, True], [1, np.ones(2)], [], np.array([7, 8]), np.array([7], object)):
        assert only_value(column) is None


def test_blocks_are_counted_alike_in_batches_of_any_size():
    rng = np.random.default_rng(0)
    rows = []
    for number in range(3000):
        block = int(max(number // 500 - (rng.random() < 0.02), 0))
        rows.append({"id": number, "prediction": 0.0, "block": block})
        if rng.random() < 0.3:
            rows.append({"id": number - 5, "label": rng.normal(), "block": block})
    summaries = []
    for sizes in ([len(rows)], [1], [3, 1, 7, 2]):
        monitor = Monitor(task="regression")
        edges = np.cumsum(np.resize(sizes, len(rows)))
        for part in np.split(np.array(rows), edges[edges < len(rows)]):
            monitor.process(part.tolist())
        notices = monitor._engine.take_notices()
        summaries.append(repr([notice for notice in notices if notice["type"] == "block"]))
    assert "judged" in summaries[0] and len(set(summaries)) == 1


def test_a_segments_floats_do_not_depend_on_the_words_beside_them():
    def first_of(values):
        monitor = Monitor(task="anomaly", segments=["age"])
        monitor.process({"score": [0.0] * len(values), "age": values})
        return monitor._engine._pipeline.batch.segments[0, 0]

    widened = float(np.float32(0.1))
    assert first_of([widened, None]) == first_of([widened, "old"]) == first_of(np.array([widened])) == widened


def test_probabilities_are_read_by_each_rows_own_names():
    reader = ClassColumns(["a", "b", "c"])
    rows = [{"a": 0.5, "b": 0.3, "c": 0.2}, {"c": 0.2, "a": 0.5, "b": 0.3}, {"a": 0.5, "b": 0.3, "c": 0.2}]
    assert reader.read(rows).tolist() == [[0.5, 0.3, 0.2]] * 3


def test_joined_columns_keep_each_value_as_it_was():
    joined = JoinedColumns(9)
    joined.add({"id": np.array([2**60 + 1]), "gone": np.array([1.5]), "text": np.array(["a"])})
    joined.add({"id": np.array(["x"], object), "new": np.array([True]), "text": np.array(["long"])})
    columns = {name: values.tolist() for name, values in joined.columns().items()}
    expected = {"id": [2**60 + 1, "x"], "gone": [1.5, np.nan], "text": ["a", "long"], "new": [False, True]}
    assert repr(columns) == repr(expected)
