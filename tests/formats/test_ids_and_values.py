"""The daemon's codecs read what `Monitor` reads, and distinct ids stay distinct."""

import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from engines import engine

from cpmonitor import Monitor
from cpmonitor.formats.wire import codecs
from tests.streams import assert_same

pytestmark = pytest.mark.filterwarnings("error")

PROBS = np.array([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5], [0.3, 0.7]])
COLUMNS = [
    ("id", pa.array([uuid.UUID(int=i << 100).bytes for i in range(4)], pa.uuid())),
    ("id", pc.run_end_encode(pa.array([5, 5, 6, 7, 8]))[1:]),
    ("id", pa.array([{"run": 1, "event": i} for i in range(4)])),
    ("id", pa.array(range(4), pa.duration("s"))),
    ("model_version", pc.run_end_encode(pa.array(["a", "a", None, "b"]))),
    ("model_version", pa.array(['"a"', '"a"', "1", "1"], pa.json_())),
    ("probs", pc.run_end_encode(pa.array([0.1, 0.1, 0.7, 0.7]))),
    ("probs", pa.FixedShapeTensorArray.from_numpy_ndarray(PROBS)),
    ("probs", pa.array(PROBS.tolist(), pa.list_view(pa.float64()))),
    ("probs", pa.array([*PROBS[:3].tolist(), None], pa.large_list_view(pa.float32()))),
    ("probs", pa.array(PROBS.astype(str).tolist(), pa.list_(pa.dictionary(pa.int8(), pa.string())))),
]
DISTINCT_IDS = [
    [b"\xff", b"\xfe", b"\xff\0", b"\0", b"\0\0", b"\t", "\\xff "],
    [-1, 2**64 - 1, 2**63, -(2**63), 0, 2**64, -(2**64), 2**63 - 1, -(2**63) - 1],
]


def decoded(columns, copies=1):
    codec = codecs.codec("arrow")
    return list(codec.decode([codec.encode_events(columns)] * copies))


@pytest.mark.parametrize(("name", "column"), COLUMNS, ids=lambda value: str(getattr(value, "type", value)))
def test_an_arrow_message_is_read_as_its_table_is(name, column):
    columns = {"probs": pa.array(PROBS.tolist()), "label": pa.array([0, 1, 1, 0]), name: column}
    direct, served = (Monitor(task="classification", classes=[0, 1], alpha=0.4) for _ in range(2))
    expected = [direct.process(pa.record_batch(columns)) for _ in range(3)]
    got = [served.process(batch.events) for batch in decoded(columns, 3)]
    assert_same(*({key: np.concatenate([out[key] for out in outs]) for key in outs[0]} for outs in (expected, got)))
    assert "invalid" not in expected[0]["status"][:3]
    assert [group.name for group in served.snapshot().groups] == [group.name for group in direct.snapshot().groups]


def repeats(value, rows):
    """Columns in which many rows point at one value."""
    one, zeros = pa.array([value]), pa.array(np.zeros(rows, np.int32))
    coded = pa.DictionaryArray.from_arrays(zeros, one)
    return [
        pa.RunEndEncodedArray.from_arrays([rows], one),
        pa.ListViewArray.from_arrays(zeros, pa.array(np.ones(rows, np.int32)), one),
        pa.ListArray.from_arrays([0, rows], coded),
        pa.StructArray.from_arrays([coded], ["inner"]),
        pa.UnionArray.from_dense(pa.array(np.zeros(rows, np.int8)), zeros, [one]),
    ]


@pytest.mark.parametrize("kind", range(5))
def test_repeated_values_count_towards_the_size_of_a_message(kind):
    assert decoded({"id": repeats("x", 10_000)[kind]})[0].error is None
    assert "send smaller messages" in decoded({"id": repeats("x" * 100_000, 10_000)[kind]})[0].error


def test_a_value_that_python_cannot_hold_spoils_only_its_row():
    events = pa.table({"score": [1.0, 1.0], "id": pa.array([[2**62], [1]], pa.list_(pa.timestamp("s")))})
    assert Monitor(task="anomaly").process(events)["status"].tolist() == ["invalid", "warming"]


@pytest.mark.parametrize("ids", DISTINCT_IDS)
def test_each_label_finds_its_own_prediction(ids):
    monitor = Monitor(task="regression")
    shown = monitor.process({"id": ids, "prediction": np.zeros(len(ids))})["id"]
    assert len(set(shown)) == monitor.snapshot().labels.pending == len(ids)
    for done, own in enumerate([*ids[:3], *shown[3:]], 1):  # an id may be given as it was sent, or as it came back
        monitor.label([own], [0.0])
        assert monitor.snapshot().labels.pending == len(ids) - done


@pytest.mark.parametrize("names", DISTINCT_IDS)
def test_distinct_values_name_distinct_groups(names):
    monitor = Monitor(task="anomaly")
    monitor.process({"score": np.zeros(len(names)), "model_version": names})
    assert len({group.name for group in monitor.snapshot().groups}) == len(names)


@pytest.mark.parametrize("name", ["json", "msgpack", "arrow"])
def test_ids_come_back_in_outputs(name):
    ids = [b"\xff\0", uuid.UUID(int=1), 2**64 - 1, b"plain"]
    codec = codecs.codec(name)
    payload = codec.encode(engine(task="anomaly").decide({"id": ids, "score": np.zeros(4)}))
    assert list(codec.to_columns(payload)["id"]) == ["\\xff00", str(ids[1]), str(ids[2]), "plain"]


@pytest.mark.parametrize(
    ("field", "kind", "ids"), [("char[2]", "S2", [b"\xff", b"\xfe"]), ("uint64", "<u8", [2**64 - 1, 2**63])]
)
def test_ids_come_back_in_packed_replies(field, kind, ids):
    codec = codecs.codec("packed", {"id": field, "score": "float64"})
    (batch,) = codec.decode([np.array([(one, 0) for one in ids], [("id", kind), ("score", "<f8")]).tobytes()])
    (reply,) = codec.replies(batch, engine(task="anomaly").decide(batch.events))
    assert [np.frombuffer(reply, kind, 1, start)[0] for start in (0, len(reply) // 2)] == ids


def test_an_id_is_the_same_in_a_numpy_text_array():
    ids = ["7", "-12", "007", "é", "a longer one", "9223372036854775808", "\U0001f600"]
    monitor = Monitor(task="regression")
    assert monitor.process({"id": np.array([*ids, ""])[::-1], "prediction": np.zeros(8)})["id"].tolist() == [
        0,
        *ids[::-1],
    ]
    monitor.label([7, -12, *ids[2:]], np.zeros(7))
    assert monitor.snapshot().labels.pending == 0


@pytest.mark.parametrize("scores", [[1 + 2j], [np.complex64(1)], np.array([1j])])
def test_a_score_that_is_complex_is_invalid(scores):
    assert Monitor(task="anomaly").process({"score": scores})["status"].tolist() == ["invalid"]


def test_names_with_half_a_surrogate_pair_are_saved(tmp_path):
    monitor = Monitor(task="anomaly", partition={"features": ["site"]})
    odd = ["\ud800", "\ud801"]
    events = {"score": [1.0, 2.0], "id": odd, "model_version": odd, "site": odd, "run": odd}
    monitor.process(events)
    monitor.save(tmp_path / "state")
    loaded = Monitor.load(tmp_path / "state")
    loaded.process(events)
    assert [group.name for group in loaded.snapshot().groups] == ["\\ud800", "\\ud801"]
