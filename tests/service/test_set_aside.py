"""A mistake in a config destroys no state."""

import numpy as np
import pytest
from fake_daemon import FakeDaemon, as_payload, rows_of

from cpmonitor.errors import StateError
from cpmonitor.formats.storage.disk import Folder
from cpmonitor.formats.storage.store import Recovered
from cpmonitor.service import planning
from cpmonitor.service.control import Control
from cpmonitor.service.loop import Loop
from cpmonitor.service.recovery import replay_journal

RIGHT = {"task": "regression", "window": 400, "partition": {"features": ["x"]}}
WRONG = {
    "prediction": {"columns": {"prediction": "typo"}},
    "id": {"columns": {"id": "typo"}},
    "label": {"columns": {"label": "typo"}},
    "feature": {"partition": {"features": ["typo"]}},
    "window": {"window": 40},
    "max_pending": {"labels": {"max_pending": 10}},
    "group_by": {"group_by": ["typo"]},
    "task": {"task": "classification", "classes": ["a", "b"]},
}


def traffic(step):
    """Predictions, and the labels of those two steps before."""
    rng = np.random.default_rng(step)
    predictions = [{"id": 100 * step + i, "time": step, "prediction": 0, "x": rng.random()} for i in range(100)]
    return predictions + [{"id": 100 * (step - 2) + i, "label": rng.normal()} for i in range(100) if step >= 2]


def warmed(**keys):
    daemon = FakeDaemon({"m": RIGHT}, **keys).start()
    for step in range(8):
        daemon.ask(traffic(step))
    return daemon


def reload(daemon, **monitors):
    daemon.raw["monitors"] = monitors
    answer = daemon.order("reload")
    assert answer.error is None
    return "\n".join(answer.result)


def restart(daemon, **monitors):
    daemon.raw["monitors"] = monitors
    daemon.restart()


def assert_alike(daemon, twin, first_step):
    for step in range(first_step, first_step + 3):
        assert daemon.ask(traffic(step)) == twin.ask(traffic(step))
    assert daemon.snapshot().labels.fates == twin.snapshot().labels.fates


def window_size(daemon):
    return daemon.snapshot().groups[0].windows[0].size


def aside_files(daemon):
    return [name for name in daemon.disk.files if name.startswith("aside")]


@pytest.mark.parametrize("change", [reload, restart])
@pytest.mark.parametrize("mistake", WRONG)
def test_state_returns_with_the_events_and_labels_that_came_meanwhile(mistake, change):
    daemon, twin = warmed(), warmed()
    change(daemon, m=RIGHT | WRONG[mistake])
    assert f": m, {window_size(twin)} scores and 200 pending predictions" in daemon.status()
    for each in (daemon, twin):
        each.ask(traffic(8))
        each.order("veto", cuts={"x": (0, 0.1)})
        each.ask(traffic(9))
    change(daemon, m=RIGHT)
    assert_alike(daemon.restart(), twin, 10)


def test_every_mistake_in_a_row_stays_within_the_bound_and_is_undone():
    daemon, twin = warmed(), warmed()
    for step, mistake in enumerate(WRONG.values(), 8):
        reload(daemon, m=RIGHT | mistake)
        for each in (daemon, twin):
            each.ask(traffic(step))
        daemon.stop().start()
        assert len(aside_files(daemon)) <= planning.MAX_ASIDE_EACH
    assert "returns" in reload(daemon, m=RIGHT)
    assert_alike(daemon, twin, 8 + len(WRONG))


def test_state_returns_to_a_config_that_differs_in_other_ways():
    daemon = warmed()
    reload(daemon, m=RIGHT | WRONG["window"])
    reload(daemon, m=RIGHT | {"window": 1000, "alpha": 0.2})
    assert (window_size(daemon), daemon.snapshot().settings.alpha) == (window_size(warmed()), 0.2)
    assert "set aside" not in daemon.status()


def test_a_change_that_loses_nothing_sets_nothing_aside():
    daemon = warmed()
    reload(daemon, m=RIGHT | {"window": 1000, "alpha": 0.2})
    assert not aside_files(daemon)


def test_two_configs_in_one_folder_each_keep_their_state_and_sequence():
    daemon, twin = warmed(outputs=[{"socket": "pub"}]), warmed()
    for turn in range(3):
        restart(daemon, other={"task": "anomaly"})
        daemon.ask([{"score": 1}] * 10)
        assert rows_of(daemon.outlets[0].sent)[0]["sequence"] == 10 * turn
        restart(daemon, m=RIGHT)
        assert_alike(daemon, twin, 8 + 3 * turn)
        assert rows_of(daemon.outlets[0].sent)[0]["sequence"] == 800 + 300 * turn


def test_a_monitor_catches_up_with_what_was_pushed_to_it_while_its_name_was_misspelt():
    daemon, twin = (warmed(inputs=[{"socket": "router"}, {"socket": "pull"}]) for _ in range(2))
    reload(daemon, typo=RIGHT)
    assert "no monitor 'm'" in daemon.ask(b"m", traffic(50))["error"]
    for each in (daemon, twin):
        each.inlets[1].waiting.append([b"m", as_payload(traffic(8))])
        each.run()
    restart(daemon, m=RIGHT)
    assert "lost" not in daemon.status()
    assert_alike(daemon, twin, 9)


def test_replay_repeats_what_was_sent_before_during_and_after_a_mistake(tmp_path):
    daemon, sent = FakeDaemon({"m": RIGHT}, disk=Folder(tmp_path)).start(), []
    for step in range(9):
        if step in (4, 6):
            reload(daemon, m=RIGHT | WRONG["window"] if step == 4 else RIGHT)
        sent += [row["upper"] or np.inf for row in daemon.ask(traffic(step))]
    daemon.stop()
    repeated = [decisions.to_dict()["upper"] for _, decisions in replay_journal(tmp_path, "m", len)]
    assert np.concatenate(repeated).tolist() == sent


def test_another_configs_stream_under_the_same_name_is_not_caught_up_with(caplog):
    caplog.set_level("INFO", "cpmonitor")
    daemon, twin = warmed(), warmed()
    inputs, daemon.raw["inputs"] = daemon.raw["inputs"], [{"socket": "router", "bind": "ipc://elsewhere"}]
    restart(daemon, m=RIGHT | WRONG["group_by"])
    daemon.ask(traffic(50))
    daemon.raw["inputs"] = inputs
    restart(daemon, m=RIGHT)
    assert "skips 1 messages that 'm' got from router ipc://elsewhere" in caplog.text
    assert_alike(daemon, twin, 8)


@pytest.mark.parametrize("change", [reload, restart])
@pytest.mark.parametrize("typos", [["typo"], ["typo", "tpyo"]])
def test_a_monitor_catches_up_with_the_unnamed_messages_that_its_misspelt_self_got(typos, change):
    daemon, twin = warmed(), warmed()
    for step, typo in enumerate(typos, 8):
        change(daemon, **{typo: RIGHT})
        for each in (daemon, twin):
            each.ask(traffic(step))
            each.order("veto", cuts={"x": (0, step / 100)})
        daemon.stop().start()
    change(daemon, m=RIGHT)
    assert_alike(daemon.restart(), twin, 8 + len(typos))


def test_monitors_that_are_misspelt_together_each_take_their_own_input():
    def configure(first, second):
        for end, name in zip(daemon.raw["inputs"], (first, second), strict=True):
            end["monitor"] = name
        restart(daemon, **{first: RIGHT, second: RIGHT})

    daemon, twin = warmed(inputs=[{"socket": "router"}, {"socket": "pull"}]), warmed()
    configure("m", "n")
    configure("typo", "tpyo")
    daemon.inlets[1].waiting.append([as_payload(traffic(50))])
    for each in (daemon, twin):
        each.ask(traffic(8))
    configure("m", "n")
    assert_alike(daemon, twin, 9)


def test_a_replacement_that_stays_keeps_its_messages():
    daemon = warmed()
    reload(daemon, other=RIGHT)
    daemon.ask(traffic(50))
    assert "skips 1 messages that 'other' got" in reload(daemon, m=RIGHT, other=RIGHT)
    assert sum(daemon.snapshot().events.values()) == 800


def test_a_monitor_catches_up_although_its_input_has_moved():
    daemon, twin = warmed(), warmed()
    reload(daemon, m=RIGHT | WRONG["prediction"])
    for each in (daemon, twin):
        each.ask(traffic(8))
    daemon.raw["inputs"] = [{"socket": "router", "bind": "ipc://elsewhere"}]
    restart(daemon, m=RIGHT)
    assert_alike(daemon, twin, 9)


def test_a_catch_up_of_labels_alone_is_told():
    daemon = warmed()
    reload(daemon, m=RIGHT | WRONG["prediction"])
    daemon.ask(traffic(8)[100:])
    assert "caught up with 0 events and 100 labels" in reload(daemon, m=RIGHT)


def test_sequence_numbers_go_on_through_a_mistake():
    daemon = warmed(outputs=[{"socket": "pub"}])
    for step, settings in enumerate([RIGHT | WRONG["prediction"], RIGHT], 8):
        reload(daemon, m=settings)
        daemon.ask(traffic(step))
    numbers = [row["sequence"] for row in rows_of(daemon.outlets[0].sent)]
    assert numbers == list(range(len(numbers))) and len(numbers) >= 1000


def test_a_stale_state_does_not_displace_one_that_has_long_served():
    daemon = warmed(journal={"max_bytes": 1024})
    reload(daemon, m=RIGHT | {"window": 300})
    for step in range(8, 20):
        daemon.ask(traffic(step))
        daemon.loop.checkpoint()
    assert "returns" not in reload(daemon, m=RIGHT)
    daemon.ask(traffic(20))
    assert daemon.snapshot().labels.judged == 1900


def test_what_is_set_aside_expires_with_its_file():
    daemon = warmed()
    reload(daemon, typo=RIGHT)
    daemon.clock.now += planning.ASIDE_S - 100
    assert aside_files(daemon.stop().start())
    daemon.clock.now += 200
    assert not aside_files(daemon.stop().start()) and "set aside" not in daemon.status()


def test_a_config_is_refused_if_the_disk_has_no_room_for_what_it_sets_aside():
    daemon, twin = warmed(), warmed()
    daemon.disk.capacity = sum(daemon.disk.sizes().values())
    daemon.raw["monitors"] = {"typo": RIGHT}
    assert "No space" in daemon.order("reload").error
    with pytest.raises(StateError, match=r"set aside.*No space"):
        daemon.restart()
    daemon.disk.capacity = None
    restart(daemon, m=RIGHT)
    assert_alike(daemon, twin, 8)


def test_a_daemon_without_a_state_dir_sets_aside_in_memory():
    daemon, twin = FakeDaemon({"m": RIGHT}).start(), warmed()
    daemon.loop = Loop(daemon.loop.config, daemon.network, daemon.clock, None, Recovered(), daemon.background)
    daemon.control = Control(daemon.loop, daemon.network.control, daemon.background, daemon._load, repr, lambda: None)
    for step in range(8):
        daemon.ask(traffic(step))
    reload(daemon, typo=RIGHT)
    reload(daemon, m=RIGHT)
    assert_alike(daemon, twin, 8)


def test_a_reset_during_a_mistake_spares_the_state_that_was_set_aside():
    daemon, twin = warmed(), warmed()
    reload(daemon, m={**RIGHT, **WRONG["prediction"]})
    assert daemon.order("reset").error is None
    reload(daemon, m=RIGHT)
    assert_alike(daemon, twin, 8)


def test_what_is_set_aside_is_not_said_to_be_dropped():
    said = reload(warmed(), m=RIGHT | WRONG["prediction"])
    assert "m: columns changes" in said and "is set aside" in said and "dropped" not in said
