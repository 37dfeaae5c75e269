"""The loop on fakes: many groups, `ctl drop`, replaced references and settings that wait."""

import numpy as np
import pytest
from fake_daemon import FakeDaemon
from prometheus_client.parser import text_string_to_metric_families

from cpmonitor.formats.storage.disk import Folder
from cpmonitor.formats.wire import codecs
from cpmonitor.service.daemon import PAGE_GROUPS, Daemon
from cpmonitor.service.recovery import replay_journal
from cpmonitor.service.telemetry.exporter import Exporter
from cpmonitor.service.telemetry.metrics import MAX_SERIES

SITES = {"task": "regression", "window": 100, "group_by": ["site"]}
ENDINGS = {"kill": FakeDaemon.restart, "stop": lambda daemon: daemon.stop().start()}


def write_reference(path, low):
    """Under it, the score 500 has the p-value 0.01 if `low` is 0, and 1 if it is 1000."""
    path.write_text("score\n" + "\n".join(map(str, range(low, low + 99))))


def with_reference(path, disk=None, **keys):
    write_reference(path, 0)
    settings = {"task": "anomaly", "alpha": 0.1, "window": 200, "reference": str(path), **keys}
    return FakeDaemon({"m": settings}, disk=disk).start()


def probe(daemon, **columns):
    return daemon.ask({"score": 500, "calibrate": False, **columns})["p_value"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_dropped_group_stays_gone_with_its_predictions(ending):
    daemon = FakeDaemon({"m": SITES}).start()
    daemon.ask([{"id": number, "prediction": 0, "site": "ab"[number % 2]} for number in range(10)])
    assert "no group 'c'" in daemon.order("drop", group="c").error
    assert "name the group" in daemon.order("drop").error
    assert daemon.order("drop", group="a").result == ["m: drop of group 'a' after 10 events"]
    ENDINGS[ending](daemon)
    daemon.ask([{"id": number, "label": 1} for number in range(10)])
    found = daemon.snapshot()
    assert [group.name for group in found.groups] == ["b"]
    assert (found.labels.judged, found.labels.expired["group_dropped"], found.labels.pending) == (5, 5, 0)


@pytest.mark.parametrize("moment", ["reload", "reset", *ENDINGS])
def test_a_replaced_reference_is_read_again_and_recovery_does_not_need_it(tmp_path, moment):
    daemon = with_reference(tmp_path / "ref.csv", rolling=False)
    write_reference(tmp_path / "ref.csv", 1000)
    assert probe(daemon) == 0.01
    if moment in ENDINGS:
        ENDINGS[moment](daemon)
    else:
        assert "m: the reference is read again" in daemon.order(moment).result
    assert probe(daemon) == 1
    (tmp_path / "ref.csv").unlink()
    assert probe(daemon.restart()) == 1
    assert probe(daemon, model_version="new") == 1
    assert not daemon.loop.view().service.losses


def test_a_reference_that_is_the_same_is_not_read_again(tmp_path):
    daemon = with_reference(tmp_path / "ref.csv", rolling=False)
    write_reference(tmp_path / "ref.csv", 0)
    assert daemon.order("reload").result == ["the monitors are unchanged"]
    assert daemon.restart().store.position == 0


def test_a_rolling_window_takes_a_replaced_reference_only_at_a_reset(tmp_path):
    daemon = with_reference(tmp_path / "ref.csv")
    write_reference(tmp_path / "ref.csv", 1000)
    daemon.order("reload")
    assert (probe(daemon), probe(daemon, model_version="new")) == (0.01, 1)
    daemon.order("reset")
    assert probe(daemon) == 1


@pytest.mark.parametrize("command", ["reload", "reset"])
def test_a_reference_that_was_replaced_by_a_bad_one_changes_nothing(tmp_path, command):
    daemon = with_reference(tmp_path / "ref.csv", rolling=False)
    (tmp_path / "ref.csv").write_text("loss\n1\n")
    assert "ref.csv" in daemon.order(command).error
    assert (probe(daemon), daemon.store.position) == (0.01, 1)


def test_replay_repeats_each_decision_under_the_reference_of_its_time(tmp_path):
    daemon = with_reference(tmp_path / "ref.csv", Folder(tmp_path / "state"), rolling=False)
    sent = [probe(daemon)]
    for low, command in ((1000, "reload"), (0, "reset")):
        write_reference(tmp_path / "ref.csv", low)
        daemon.order(command)
        sent.append(probe(daemon))
    daemon.stop()
    (tmp_path / "ref.csv").unlink()
    repeated = [decisions.columns["p_value"][0] for _, decisions in replay_journal(tmp_path / "state", "m", len)]
    assert repeated == sent == [0.01, 1, 0.01]


@pytest.mark.parametrize("ending", ENDINGS)
def test_status_shows_settings_that_wait_for_the_next_block(ending):
    daemon = FakeDaemon({"m": {"task": "anomaly", "alpha": 0.1}}).start()
    daemon.ask({"score": 1, "run": 1, "block": 1})
    assert "waits" not in daemon.status()
    daemon.raw["monitors"]["m"]["alpha"] = 0.2
    daemon.order("reload")
    ENDINGS[ending](daemon)
    waiting = daemon.snapshot().waiting_config
    assert f"config {waiting} waits for the next block" in daemon.status()
    assert daemon.snapshot().settings.alpha == 0.1
    daemon.ask({"score": 1, "run": 1, "block": 2})
    assert "waits" not in daemon.status()
    assert (daemon.snapshot().config_hash, daemon.snapshot().settings.alpha) == (waiting, 0.2)


def test_a_weighted_sample_calibrates_a_daemon_and_outlives_a_kill():
    daemon = FakeDaemon({"m": {"task": "anomaly", "rolling": False}}).start()
    scores = np.arange(1000.0)
    for weights, is_refused in ((np.full(1000, -1.0), True), (np.where(scores < 500, 9.0, 1.0), False)):
        sample = codecs.codec("arrow").encode_events({"score": scores, "weight": weights})
        assert bool(daemon.order("calibrate", events=[sample]).error) == is_refused
    daemon.restart()
    assert probe(daemon) == pytest.approx(0.1, abs=0.002)
    assert daemon.ask({"score": 1, "weight": 9})["status"] == "invalid"


def test_knn_goes_on_deciding_while_settings_wait():
    daemon = FakeDaemon({"m": {"task": "classification", "classes": ["a", "b"], "nonconformity": "knn"}})
    daemon.start()
    sample = {"embedding": np.random.default_rng(0).normal(size=(200, 2)), "label": np.array(["a", "b"] * 100)}
    assert daemon.order("calibrate", events=[codecs.codec("arrow").encode_events(sample)]).error is None
    event = {"embedding": [0, 0], "run": 1, "block": 1}
    daemon.ask(event)
    daemon.raw["monitors"]["m"]["alpha"] = 0.2
    daemon.order("reload")
    assert daemon.ask(event)["status"] == "ok"


def test_a_view_describes_the_worst_groups_and_counts_them_all():
    count = MAX_SERIES + 50
    daemon = FakeDaemon({"m": {"task": "anomaly", "alpha": 0.1, "group_by": ["site"], "max_groups": count}}).start()
    daemon.ask([{"score": 0, "site": number} for number in range(count - 1)])
    daemon.ask([{"score": score, "site": "hot"} for score in range(100)])
    for most, described in ((PAGE_GROUPS, PAGE_GROUPS), (MAX_SERIES, MAX_SERIES // 2)):
        view = daemon.loop.view(most)
        names = [group.name for group in view.monitors["m"].groups]
        assert len(names) == described and "hot" in names
    families = text_string_to_metric_families(Exporter().exposition(view.monitors, view.service).decode())
    values = {family.name: [sample.value for sample in family.samples] for family in families}
    assert values["cpmonitor_groups"] == [count] and len(values["cpmonitor_window_size"]) == MAX_SERIES // 2
    assert values["cpmonitor_capped_metrics"][0] > 0
    assert "and 562 more groups" in daemon.status()


def test_a_view_describes_fewer_groups_of_many_classes():
    daemon = FakeDaemon({"m": {"task": "classification", "classes": list(range(128)), "group_by": ["site"]}}).start()
    daemon.ask([{"id": number, "probs": [1 / 128] * 128, "site": number} for number in range(10)])
    assert [len(daemon.loop.view(most).monitors["m"].groups) for most in (0, 1, 32, 1024)] == [0, 1, 4, 10]


def test_the_status_page_asks_for_few_groups(tmp_path, monkeypatch):
    fake = FakeDaemon({"m": SITES}).start()
    fake.ask([{"id": number, "prediction": 0, "site": number} for number in range(100)])
    (tmp_path / "config.yaml").write_text("monitors: {m: {task: anomaly}}")
    daemon = Daemon(tmp_path / "config.yaml")
    monkeypatch.setattr(daemon, "_ready", True)
    monkeypatch.setattr(daemon, "_wake", lambda: daemon._show(fake.loop))
    seen = daemon.snapshots()["m"]
    assert (len(seen.groups), seen.all_groups.count) == (PAGE_GROUPS, 100)
