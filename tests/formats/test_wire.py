import json
import math
import struct
from datetime import UTC, datetime

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from cpmonitor import limits
from cpmonitor.engine.decisions import Decisions
from cpmonitor.errors import ConfigError, InputError
from cpmonitor.formats.wire import codecs
from cpmonitor.formats.wire.base import MERGED_ROWS, as_list
from cpmonitor.formats.wire.outgoing import PAYLOAD_BYTES, payloads, plain_columns

FIELDS = {"id": "int64", "score": "float64"}
REPLY_FIELDS = {"id": "int64", "status": "uint8", "p_value": "float64"}
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)
each_format = pytest.mark.parametrize("name", codecs.FORMATS)
object_formats = pytest.mark.parametrize(("name", "dumps"), [("json", json.dumps), ("msgpack", msgspec.msgpack.encode)])


def decisions_for(ids, rows=None, classes=(), **columns):
    count = len(ids)
    columns = {"id": np.asarray(ids), "status": np.zeros(count, np.uint8), "p_value": np.full(count, 0.5), **columns}
    return Decisions(columns, classes, rows, [(0, "hash")])


def message(name, ids):
    return codecs.codec(name, FIELDS).encode_events({"id": np.array(ids, int), "score": np.array(ids, float) / 2})


def decode_one(name, payload):
    (batch,) = codecs.codec(name, FIELDS).decode([payload.encode() if isinstance(payload, str) else payload])
    return batch


def column(batch, name):
    return as_list(batch.events[name]) if sum(batch.sizes) else []


def read_ids(name, payload):
    return as_list(codecs.codec(name, REPLY_FIELDS).to_columns(payload).get("id", []))


@each_format
def test_waiting_messages_merge_and_each_gets_its_share(name):
    codec = codecs.codec(name, FIELDS, REPLY_FIELDS)
    (batch,) = codec.decode([message(name, ids) for ids in ([1, 2], [], [3], [4, 5, 6])])
    assert column(batch, "score") == [0.5, 1, 1.5, 2, 2.5, 3]
    replies = codec.replies(batch, decisions_for([1, 2, 3, 4, 5, 6]))
    assert [read_ids(name, reply) for reply in replies] == [[1, 2], [], [3], [4, 5, 6]]
    with_labels = codec.replies(batch, decisions_for([2, 4, 6], rows=np.array([1, 3, 5])))
    assert [read_ids(name, reply) for reply in with_labels] == [[2], [], [], [4, 6]]


@each_format
@SEEDED
@given(data=st.data())
def test_a_damaged_message_spoils_only_itself(name, data):
    damaged = bytearray(message(name, [7, 8, 9]))
    for place, byte in data.draw(
        st.lists(st.tuples(st.integers(0, len(damaged) - 1), st.integers(0, 255)), max_size=4)
    ):
        damaged[place] = byte
    middle = data.draw(st.just(bytes(damaged)) | st.binary() | st.integers(0, len(damaged)).map(lambda n: damaged[:n]))
    alone = decode_one(name, memoryview(middle))
    batches = list(codecs.codec(name, FIELDS).decode([message(name, [1, 2]), bytes(middle), message(name, [3])]))
    assert [batch.first + i for batch in batches for i in range(len(batch.sizes))] == [0, 1, 2]
    assert [size for batch in batches for size in batch.sizes] == [2, *alone.sizes, 1]
    assert [batch.error for batch in batches if batch.error] == ([alone.error] if alone.error else [])
    assert column(batches[0], "id")[:2] == [1, 2] and column(batches[-1], "id")[-1] == 3


@each_format
def test_a_batch_is_bounded(name):
    ids = range(MERGED_ROWS // 2)
    assert [len(batch.sizes) for batch in codecs.codec(name, FIELDS).decode([message(name, ids)] * 5)] == [2, 2, 1]


@each_format
def test_messages_past_the_limits_are_refused(name, monkeypatch):
    assert "bytes and the limit" in decode_one(name, bytes(codecs.codec(name).max_bytes + 16)).error
    monkeypatch.setattr(limits, "MAX_MESSAGE_ROWS", 1234)
    assert decode_one(name, message(name, range(1234))).error is None
    assert "1,235 rows" in decode_one(name, message(name, range(1235))).error


@each_format
def test_outputs_number_their_rows(name):
    codec = codecs.codec(name, {"id": "int64", "sequence": "uint64"})
    assert list(codec.to_columns(codec.encode(decisions_for([5, 6]), sequence=40))["sequence"]) == [40, 41]


@pytest.mark.parametrize("name", ["json", "msgpack", "arrow"])
def test_a_column_may_have_any_name(name):
    codec, odd = codecs.codec(name), 'a "b"\\\n'
    assert list(codec.to_columns(codec.encode(decisions_for([1], **{odd: np.ones(1)})))[odd]) == [1]


def test_an_unknown_format_names_the_nearest():
    with pytest.raises(ConfigError, match="'msgpack'"):
        codecs.codec("messagepack")


@object_formats
def test_one_object_gets_one_object(name, dumps):
    codec, loads = codecs.codec(name), getattr(msgspec, name).decode
    sent = [{"id": 1, "score": 1}, [{"id": 2, "score": 1}], {"id": 1, "label": 0}]
    (batch,) = codec.decode([dumps(each).encode() if name == "json" else dumps(each) for each in sent])
    assert (batch.events["label"], batch.events.num_rows, "mass" in batch.events) == ([None, None, 0], 3, False)
    first, second, label = map(loads, codec.replies(batch, decisions_for([1, 2], rows=np.array([0, 1]))))
    assert (first, second, label) == ({"id": 1, "status": "ok", "p_value": 0.5}, [{**first, "id": 2}], {})


@object_formats
def test_an_element_that_is_no_object_is_an_empty_event(name, dumps):
    assert column(decode_one(name, dumps([{"score": 1}, 5, None, [], {"score": 2}])), "score") == [1, *[None] * 3, 2]
    assert "send an object" in decode_one(name, dumps(5)).error


@object_formats
@pytest.mark.usefixtures("deep_stack")
def test_nesting_has_a_stated_limit(name, dumps):
    value = []
    for _ in range(limits.MAX_NESTING - 2):
        value = [value]
    assert decode_one(name, dumps({"score": 1, "extra": value})).error is None
    assert "nests" in decode_one(name, dumps({"score": 1, "extra": [value]})).error
    assert "nests" in decode_one(name, b"[" * 10**6 if name == "json" else b"\x91" * 10**6).error


@pytest.mark.parametrize("header", [b"\xdd", b"\xdf", b"\xdb", b"\xc6", b"\x91\xdd"])
def test_msgpack_that_claims_gigabytes_is_refused(header):
    assert "not valid msgpack" in decode_one("msgpack", (header + b"\x7f\xff\xff\xff") * 50).error


def test_json_as_python_writes_it_is_read():
    scores = column(
        decode_one("json", '[{"score": NaN}, {"score": -Infinity}, {"score": 1e999}, {"score": 1}]'), "score"
    )
    assert math.isnan(scores[0]) and scores[1:] == [-math.inf, math.inf, 1]
    assert "not valid json" in decode_one("json", r'{"score": NaN, "id": "\ud800"}').error
    assert "not valid json" in decode_one("json", b'{"id": "\xff"}').error


@pytest.mark.parametrize("name", ["json", "msgpack", "arrow"])
def test_a_producer_keeps_nan_infinity_and_null_apart(name):
    batch = decode_one(name, codecs.codec(name).encode_events({"score": [math.nan, math.inf, None]}))
    assert str(column(batch, "score")) == "[nan, inf, None]"


@pytest.mark.parametrize("name", ["json", "msgpack"])
def test_a_producer_keeps_file_names_that_are_not_utf_8_apart(name):
    batch = decode_one(name, codecs.codec(name).encode_events({"id": ["a\udc80", "a\udc81"]}))
    assert column(batch, "id") == ["a\\udc80", "a\\udc81"]


def test_json_that_we_write_is_strict():
    codec = codecs.codec("json")
    ends = {"lower": np.array([-np.inf, np.nan]), "upper": np.array([np.inf, 2])}
    rows = json.loads(codec.encode(decisions_for([1, 2], **ends)), parse_constant=pytest.fail)
    assert [(row["lower"], row["upper"]) for row in rows] == [(None, None), (None, 2)]


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.binary() | st.datetimes() | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text() | st.none() | st.tuples(st.none()), inner),
    max_leaves=5,
)


@each_format
@settings(SEEDED, max_examples=100)
@given(values=st.lists(VALUES, min_size=1, max_size=3))
def test_any_value_can_be_passed_through_to_any_format(name, values):
    codec = codecs.codec(name, {"id": "int64", "extra": "int32"})
    ids = list(range(len(values)))
    payload = codec.encode(decisions_for(ids, extra=np.fromiter(values, object, len(values))))
    assert as_list(codec.to_columns(payload)["id"]) == ids


def test_packed_is_a_c_struct_without_padding():
    codec = codecs.codec("packed", {"ok": "bool", "id": "char[4]", "probs": "float32[2]"})
    (batch,) = codec.decode([struct.pack("<B4s2f", 2, b"a\0zz", 0.25, 0.75), struct.pack("<B4s2f", 0, b"bcde", 1, 0)])
    assert {name: values.tolist() for name, values in batch.events.items()} == {
        "ok": [True, False],
        "id": ["a", "bcde"],
        "probs": [[0.25, 0.75], [1, 0]],
    }
    decisions = decisions_for(batch.events["id"], classes=("x", "y"), set=np.array([[False, True], [True, True]]))
    assert struct.unpack("<4sBd2?", codec.replies(batch, decisions)[0]) == (b"a\0\0\0", 0, 0.5, False, True)
    assert "pragma pack" in next(codec.decode([bytes(16)])).error


def test_ids_that_are_no_integers_stay_distinct_in_a_packed_output():
    codec = codecs.codec("packed", {"id": "uint64"})
    ids = np.array(["order-1", "order-2", "007", 2**70, "7", 2**64 - 2, -3], object)
    hashed = [xxh3_64_intdigest(str(each).encode()) for each in ids[:4]]
    assert codec.to_columns(codec.encode(decisions_for(ids)))["id"].tolist() == [*hashed, 7, 2**64 - 2, 2**64 - 3]


def test_a_producer_never_changes_an_id_to_fit_a_struct():
    for spelling, value in [("int8", 300), ("int64", "abc"), ("char[2]", "abc"), ("int32", None), ("int32", 1.5)]:
        with pytest.raises(InputError, match="does not fit"):
            codecs.codec("packed", {"id": spelling}).encode_events({"id": [value]})
    when = pa.array([datetime(2030, 1, 1, tzinfo=UTC)])
    assert codecs.codec("packed", {"time": "float64"}).encode_events({"time": when}) == struct.pack("<d", 1893456000)


@pytest.mark.parametrize("name", ["json", "msgpack", "arrow"])
def test_a_producer_splits_wide_events(name):
    codec = codecs.codec(name)
    columns, count = plain_columns({"id": range(3000), "embedding": np.random.default_rng(0).random((3000, 100))})
    parts = list(payloads(codec, columns, np.arange(0, count, 2)))
    assert len(parts) > 1 and max(len(payload) for _, payload in parts) <= PAYLOAD_BYTES
    assert [i for _, payload in parts for i in codec.to_columns(payload)["id"]] == list(range(0, 3000, 2))


def test_the_limit_on_nesting_is_the_same_among_many_flat_objects():
    def message(depth):
        return b"[" + b'{"score":1},' * 200 + b'{"extra":' + b"[" * (depth - 2) + b"]" * (depth - 2) + b"}]"

    assert decode_one("json", message(limits.MAX_NESTING)).error is None
    assert "nests" in decode_one("json", message(limits.MAX_NESTING + 1)).error
