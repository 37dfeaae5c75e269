"""The loop on fakes: routing, refusals, overload, commands, reloads and a failing disk."""

import logging

import msgspec
import numpy as np
import pytest
from fake_daemon import ROUTE, FakeDaemon, as_payload, rows_of
from hypothesis import given, settings
from hypothesis import strategies as st

from cpmonitor.engine.engine import Engine
from cpmonitor.errors import InputError
from cpmonitor.formats.storage import checkpoint
from cpmonitor.formats.wire import codecs, envelope
from cpmonitor.formats.wire.envelope import Tag
from cpmonitor.monitor import Monitor

SMALL = {"task": "anomaly", "alpha": 0.1, "window": 100}
PULL = [{"socket": "pull"}]


def scores(count, seed=0, **columns):
    return [{"score": score, **columns} for score in np.random.default_rng(seed).normal(size=count).tolist()]


def started(*arguments, **keys):
    return FakeDaemon({"m": dict(SMALL)}, *arguments, **keys).start()


def feed(daemon, *messages):
    daemon.inlets[0].waiting.extend([*frames[:-1], as_payload(frames[-1])] for frames in messages)
    daemon.run()


def figures_of(daemon, side="inputs"):
    return next(iter(getattr(daemon.loop.view().service, side).values()))


def test_waiting_messages_become_one_batch_and_one_record():
    daemon, events = started(PULL, [{"socket": "push"}]), scores(500)
    feed(daemon, *([event] for event in events))
    assert daemon.loop.figures.batches == daemon.store.position == 1
    expected = Monitor(**SMALL).process({"score": [event["score"] for event in events]})["p_value"]
    assert [row["p_value"] for row in rows_of(daemon.outlets[0].sent)] == expected.tolist()


def test_replies_keep_the_order_of_requests_across_monitors_and_refusals():
    daemon = FakeDaemon({"a": SMALL, "b": SMALL}).start()
    requests = [(b"a", {"id": 0, "score": 1}), (b"b", {"id": 1, "score": 1}), (b"a", b"{"), (b"c", {}), ({},)]
    feed(daemon, *([*ROUTE, *request] for request in [*requests, (b"a", {"id": 5, "score": 0})]))
    replies = [msgspec.json.decode(frames[-1]) for frames in daemon.inlets[0].sent]
    assert [reply.get("id") for reply in replies] == [0, 1, None, None, None, 5]
    assert "no monitor 'c'" in replies[3]["error"] and "name one of a, b" in replies[4]["error"]
    assert figures_of(daemon).undecodable == 3


def test_an_input_and_an_output_may_name_their_monitor():
    daemon = FakeDaemon({"a": SMALL, "b": SMALL}, [{**PULL[0], "monitor": "b"}], [{"socket": "pub", "monitor": "b"}])
    feed(daemon.start(), [scores(3)], [b"a", scores(2)])
    assert [frames[0] for frames in daemon.outlets[0].sent] == [b"b"]
    assert [sum(daemon.snapshot(name).events.values()) for name in "ab"] == [2, 3]


def test_each_output_gets_its_share_in_sequence_across_a_restart():
    daemon = started(PULL, [{"socket": "pub", "send": send} for send in ("all", "accepted", "alarms")])
    feed(daemon, [scores(3000)])
    before = [outlet.sent for outlet in daemon.outlets]
    feed(daemon.restart(), [[{"score": 9 + event["score"]} for event in scores(300, 1)]])
    everything, accepted, alarms = (sent + outlet.sent for sent, outlet in zip(before, daemon.outlets, strict=True))
    everything, accepted = rows_of(everything), rows_of(accepted)
    assert [row["sequence"] for row in everything] == list(range(3300))
    assert accepted == [{**row, "sequence": i} for i, row in enumerate(row for row in everything if row["flag"])]
    notice = msgspec.json.decode(alarms[0][-1])
    assert (notice["type"], notice["monitor"], notice["sequence"]) == ("incident", "m", 0)


def test_a_large_batch_leaves_in_messages_of_bounded_size():
    daemon = started(PULL, [{"socket": "pub", "queue_bytes": 512 * 10_000}])
    feed(daemon, [scores(5000)])
    assert [row["sequence"] for row in rows_of(daemon.outlets[0].sent)] == list(range(5000))
    assert all(8000 < len(payload) < 12_000 for _, payload in daemon.outlets[0].sent[1:-1])


def test_arrival_stamps_are_input_so_a_restart_keeps_the_cap():
    capped = {**SMALL, "trigger": {"max_rate_hz": 5, "paths": {"all": {"always": True}}}}
    daemon = FakeDaemon({"m": capped}).start()
    assert sum(row["accept"] for row in daemon.ask(scores(20))) == 5
    assert not daemon.restart().ask({"score": 0})["accept"]
    daemon.clock.now += 2
    assert daemon.ask({"score": 0})["accept"]


def test_shards_share_every_rate():
    trigger = {"max_rate_hz": 100, "paths": {"budget": {"rate_hz": 10}, "tight": {"alpha": 0.1}}}
    shared = FakeDaemon({"m": {**SMALL, "trigger": trigger}}, shards=3).start().snapshot().settings
    assert (shared.trigger.max_rate_hz, shared.paths["budget"].rate_hz, shared.paths["tight"].alpha) == (
        33,
        10 / 3,
        0.1,
    )


def test_an_oversize_message_is_refused_with_the_limit():
    daemon = started([{"socket": "router", "max_message_bytes": 100}])
    assert "the limit is 100" in daemon.ask(scores(10))["error"]


def test_a_message_that_the_engine_refuses_spoils_only_itself(monkeypatch):
    def decide(self, events, real=Engine.decide, **options):
        if 13 in events["score"]:
            raise InputError("unlucky")
        return real(self, events, **options)

    monkeypatch.setattr(Engine, "decide", decide)
    daemon = started()
    feed(daemon, *([*ROUTE, {"score": score}] for score in (1, 13, 2)))
    assert [b"unlucky" in frames[-1] for frames in daemon.inlets[0].sent] == [False, True, False]
    assert daemon.restart().snapshot().events["warming"] == 2


def test_a_bug_is_answered_and_logged_and_the_daemon_goes_on(monkeypatch, caplog):
    daemon = started()
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "decide", lambda *_, **__: 1 / 0)
        assert "ZeroDivisionError" in daemon.ask({"score": 1})["error"]
    assert "Traceback" in caplog.text and daemon.ask({"score": 1})["id"] == 0


@pytest.mark.parametrize("wire_format", codecs.FORMATS)
def test_no_input_changes_the_state_unless_it_is_accepted(wire_format):
    fields = {"id": "int64", "score": "float32"} if wire_format == "packed" else {}
    daemon = started([{"socket": "router", "format": wire_format, "fields": fields}])
    sound = codecs.codec(wire_format, fields).encode_events({"id": [1, 2, 3], "score": [0.5, 1.5, 2.5]})
    places = st.integers(0, len(sound))
    damaged = st.builds(
        lambda at, cut, new: sound[:at] + new + sound[at + cut :], places, st.integers(0, 8), st.binary()
    )
    heads = st.lists(st.sampled_from([b"m", b"", b"\xff"]) | st.binary(min_size=24, max_size=24), max_size=3)

    def state():
        return b"".join(checkpoint.encode(daemon.loop.machine.state().monitors))

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(heads, damaged | st.binary())
    def send(head, payload):
        before, position, refused = state(), daemon.store.position, figures_of(daemon).undecodable
        feed(daemon, [*ROUTE, *head, payload])
        assert not any(b"cpmonitor failed" in frames[-1] for frames in daemon.inlets[0].take())
        if daemon.store.position == position:
            assert state() == before
        else:
            assert figures_of(daemon).undecodable == refused

    send()
    events = daemon.snapshot().events
    assert figures_of(daemon).undecodable and daemon.restart().snapshot().events == events


def test_logs_are_rate_limited_and_hold_no_raw_text(caplog):
    daemon = started(PULL)
    feed(daemon, *[[b"x\n\x1b[2Jforged", b"{}"]] * 1000)
    daemon.clock.now += 60
    daemon.run()
    lines = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert len(lines) == 6 and "995 more" in lines[-1] and all(line.isprintable() for line in lines)


def test_gaps_are_counted_also_across_a_restart():
    daemon = started(PULL)
    feed(daemon, *(envelope.request("", Tag(7, number, 0), b"{}") for number in (0, 1, 4, 5)))
    assert figures_of(daemon).gaps == 2
    feed(daemon.restart(), envelope.request("", Tag(7, 9, 0), b"{}"))
    assert figures_of(daemon).gaps == 3


def test_a_request_whose_reply_made_room_is_refused_and_not_decided_again():
    daemon = started(limits={"reply_bytes": 1024})
    replies = [daemon.ask(b"m", Tag(1, number, 0).pack(), {"score": number}) for number in range(20)]
    assert daemon.ask(b"m", Tag(1, 19, 0).pack(), {"score": 19}) == replies[19]
    assert "no longer kept" in daemon.restart().ask(b"m", Tag(1, 0, 0).pack(), {"score": 0})["error"]
    assert sum(daemon.snapshot().events.values()) == 20


def test_the_clients_remembered_are_bounded():
    daemon = started(limits={"clients": 3})
    for sender in range(10):
        daemon.ask(b"m", Tag(sender, 0, 0).pack(), {"score": 1})
    assert [client.sender for client in daemon.loop.machine.state().clients] == [7, 8, 9]


def test_a_full_push_output_holds_input_back_and_loses_nothing():
    daemon = started(PULL, [{"socket": "push", "queue_bytes": 10_000}], limits={"batch_messages": 1})
    daemon.outlets[0].room = False
    feed(daemon, *[[scores(10)]] * 100)
    full = figures_of(daemon, "outputs")
    assert full.blocked and 10_000 <= full.queue_bytes < 12_000 and len(daemon.inlets[0].waiting) > 80
    assert daemon.order("freeze").error is None and daemon.loop.figures.blocked_s > 0
    daemon.outlets[0].room = True
    daemon.run()
    assert [row["sequence"] for row in rows_of(daemon.outlets[0].sent)] == list(range(1000))
    assert figures_of(daemon, "outputs").queue_bytes == 0


@pytest.mark.parametrize("output", [{"socket": "pub"}, {"socket": "push", "when_full": "drop", "queue_bytes": 10_000}])
def test_an_output_that_drops_accounts_for_every_event(output):
    daemon = started(PULL, [output], limits={"batch_messages": 1})
    daemon.outlets[0].room = False
    feed(daemon, *[[scores(10)]] * 100)
    daemon.outlets[0].room = True
    feed(daemon, [scores(10)])
    counts, rows = figures_of(daemon, "outputs"), rows_of(daemon.outlets[0].sent)
    assert counts.dropped_events > 800 and counts.events == len(rows) == 1010 - counts.dropped_events
    assert rows[-1]["sequence"] == 1009


def test_a_full_disk_raises_an_alarm_and_decisions_go_on_and_journalling_returns():
    daemon, twin = started(outputs=[{"socket": "pub", "send": "alarms"}]), started()
    daemon.disk.capacity = sum(daemon.disk.sizes().values()) + 100
    for seed in range(5):
        daemon.clock.now += 4
        assert daemon.ask(scores(50, seed)) == twin.ask(scores(50, seed))
        assert daemon.loop.view().service.journal_failing
    daemon.disk.capacity = None
    daemon.clock.now += 10
    daemon.run()
    assert daemon.ask(scores(50, 5)) == twin.ask(scores(50, 5))
    alarms = [msgspec.json.decode(frames[-1])["type"] for frames in daemon.outlets[0].sent]
    assert alarms == ["journal_failing", "journal_recovered"]
    assert daemon.restart().ask(scores(50, 6)) == twin.ask(scores(50, 6))


def test_a_corrupt_checkpoint_falls_back_through_the_commands_since(caplog):
    daemon, twin = started(), started()
    for each in (daemon, twin):
        each.ask(scores(80))
        each.raw["monitors"]["m"]["alpha"] = 0.3
        each.restart().order("freeze")
        each.loop.checkpoint()
        each.ask(scores(80, 1))
    daemon.disk.files[max(name for name in daemon.disk.files if name.startswith("checkpoint"))][100] ^= 1
    assert daemon.restart().ask(scores(80, 2)) == twin.ask(scores(80, 2))
    assert "unreadable" in caplog.text


@pytest.mark.parametrize("seed", range(10))
def test_a_power_cut_leaves_a_true_past_state(seed):
    daemon, twin = started(journal={"sync_every": "1h"}), started()
    for batch in range(seed + 2):
        daemon.ask(scores(10, batch))
    for batch in range(sum(daemon.restart(power_cut=True).snapshot().events.values()) // 10):
        twin.ask(scores(10, batch))
    assert daemon.ask(scores(10, 99)) == twin.ask(scores(10, 99))


def test_a_reload_keeps_windows_and_says_what_it_drops():
    daemon = FakeDaemon({"m": dict(SMALL), "old": SMALL}).start()
    daemon.ask(b"m", scores(100))
    daemon.raw["monitors"] = {"m": {**SMALL, "alpha": 0.2}, "new": SMALL}
    daemon.raw["limits"] = {"clients": 9}
    said = "\n".join(daemon.order("reload").result)
    assert all(part in said for part in ("old: removed", "new: new", "m: alpha changes from", "limits takes effect"))
    assert daemon.ask(b"m", {"score": 9})["p_value"] == 1 / 101
    assert list(daemon.restart().loop.view().monitors) == ["m", "new"]


@pytest.mark.parametrize("change", [{"alhpa": 0.2}, {"reference": "missing.csv", "stranger": "smaller"}])
def test_a_bad_reload_changes_no_monitor(change):
    daemon = FakeDaemon({"a": SMALL, "m": SMALL}).start()
    daemon.raw["monitors"] = {"a": {**SMALL, "alpha": 0.2}, "m": {**SMALL, **change}}
    assert "the old config stays" in daemon.order("reload").error
    assert daemon.snapshot("a").settings.alpha == 0.1 and daemon.store.position == 0
    assert daemon.loop.figures.failed_reloads == 1


def test_recovery_does_not_read_a_reference_again(tmp_path):
    reference = tmp_path / "reference.csv"
    reference.write_text("score\n" + "\n".join(map(str, range(50))))
    daemon = started()
    daemon.raw["monitors"] = {name: {**SMALL, "stranger": "smaller", "reference": str(reference)} for name in "mn"}
    assert daemon.order("reload").error is None
    reference.unlink()
    daemon.restart()
    assert [daemon.ask(name, {"score": -1})["p_value"] for name in (b"m", b"n")] == [1 / 51, 1 / 51]


def test_a_veto_on_a_column_that_no_setting_names_says_so():
    assert "no setting names 'pih'" in started().order("veto", cuts={"pih": (0, 1)}).result[-1]


def test_decisions_go_on_while_a_reload_is_prepared():
    daemon = started()
    daemon.raw["monitors"]["m"]["alpha"] = 0.2
    daemon.control.reload()
    daemon.control.step()
    daemon.inlets[0].waiting.append([*ROUTE, b'{"score": 1}'])
    daemon.control.step()
    assert daemon.inlets[0].sent and daemon.snapshot().settings.alpha == 0.1
    daemon.background.work()
    daemon.run()
    assert daemon.snapshot().settings.alpha == 0.2


@pytest.mark.parametrize(
    ("command", "details"),
    [
        ("freeze", {"monitor": "x"}),
        ("reset", {"group": "x"}),
        ("veto", {}),
        ("veto", {"cuts": {"phi": (2, 1)}}),
        ("calibrate", {}),
        ("calibrate", {"events": [b"junk"]}),
        ("explode", {}),
    ],
)
def test_a_bad_command_is_refused_and_not_journalled(command, details):
    daemon = started()
    error = daemon.order(command, **details).error
    assert error and "cpmonitor failed" not in error and daemon.store.position == 0


@pytest.mark.parametrize(("state_bytes", "checkpoints"), [(10**6, 1), (10**9, 0)])
def test_a_large_state_is_written_less_often(monkeypatch, state_bytes, checkpoints):
    def slowly(self, *arguments, real=Engine.decide, **options):
        daemon.clock.now += 2
        return real(self, *arguments, **options)

    daemon = started()
    before = daemon.store.checkpoints
    daemon.store.checkpoint_bytes = state_bytes
    monkeypatch.setattr(Engine, "decide", slowly)
    daemon.ask({"score": 1})
    daemon.run()
    assert daemon.store.checkpoints - before == checkpoints


def test_late_labels_do_not_end_a_silence():
    daemon = FakeDaemon({"m": {"task": "regression"}}).start()
    daemon.ask([{"id": number, "prediction": 0} for number in range(2)])
    daemon.clock.now += 5000
    daemon.ask({"id": 0, "label": 1})
    assert "No event has arrived" in daemon.status()
    daemon.ask({"id": 2, "prediction": 0})
    assert "No event has arrived" not in daemon.status()
