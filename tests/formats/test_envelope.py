import json

import msgspec
import pytest

from cpmonitor.errors import InputError
from cpmonitor.formats.wire import envelope
from cpmonitor.formats.wire.envelope import Tag

TAG = Tag(2**64 - 1, 7, 3)


@pytest.mark.parametrize(
    ("route", "request_frames"),
    [
        ([b"req", b""], [b"{}"]),
        ([b"req", b""], [b""]),
        ([b"req", b""], [b"", TAG.pack(), b"{}"]),
        ([b"proxy", b"req", b""], [b"jets", b"{}"]),
        ([b"dealer"], [b"jets", b"{}"]),
        ([b"dealer"], [b""]),
    ],
)
def test_the_way_back_is_told_from_the_request(route, request_frames):
    assert envelope.split_route(route + request_frames) == (route, request_frames)


def test_each_shape_of_request():
    assert envelope.parse_request([b"x"]) == ("", None, b"x")
    assert envelope.parse_request([b"jets", b"x"]) == ("jets", None, b"x")
    assert envelope.parse_request(envelope.request("jets", TAG, b"x")) == ("jets", TAG, b"x")


@pytest.mark.parametrize(
    ("frames", "cause"),
    [([b"a"] * 4, "4 frames"), ([b"m", b"short", b"x"], "5 bytes"), ([b"m" * 5000, b"x"], "name of a monitor")],
)
def test_bad_frames_are_refused_with_the_cause(frames, cause):
    with pytest.raises(InputError, match=cause):
        envelope.parse_request(frames)


def test_a_plain_request_gets_one_frame_in_its_own_format():
    assert envelope.reply([], None, b"x") == [b"x"]
    assert list(map(json.loads, envelope.refusal([], None, "why", "json"))) == [{"error": "why"}]
    assert list(map(msgspec.msgpack.decode, envelope.refusal([], None, "why", "msgpack"))) == [{"error": "why"}]
    assert envelope.refusal([], None, "why", "packed") == [b"error", b'{"error":"why"}']


@pytest.mark.parametrize("wire_format", ["json", "msgpack", "arrow", "packed"])
def test_a_tagged_refusal_is_told_from_a_reply(wire_format):
    assert envelope.parse_reply(envelope.reply([], TAG, b'{"error":1}')) == (TAG, b'{"error":1}', None)
    assert envelope.parse_reply(envelope.refusal([], TAG, "why", wire_format))[::2] == (TAG, "why")
