"""That the benchmarks measure what they say. Nothing here is timed."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from river.drift import DummyDriftDetector

from benchmarks import delays, measure, on_call, streams, traffic
from benchmarks.measure import Options

QUICK = Options(quick=True)


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", "--quick", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


@pytest.mark.parametrize("name", streams.CASES)
def test_every_case_is_decided_and_none_refused(name):
    run = streams.Run(streams.CASES[name], QUICK.rng()).advance(30_000)
    snapshot = run.monitor.snapshot()
    assert snapshot.events["ok"] > 0
    assert not any(snapshot.refused.values())
    if run.monitor.settings.task != "anomaly":
        assert snapshot.labels.judged >= 5000


@pytest.mark.parametrize(("kind", "format"), [("pull", "json"), ("sub", "packed"), ("router", "arrow")])
def test_a_pump_returns_once_the_daemon_has_decided_all_it_sent(kind, format):
    with traffic.serving(QUICK, {"m": streams.ANOMALY}, **traffic.ends(kind, format)) as daemon:
        pump = traffic.Pump(daemon)
        for batch in streams.BATCHES:
            pump.rate(traffic.payloads(QUICK, streams.ANOMALY, format, batch), batch, events=3 * batch)
        assert daemon.metric("cpmonitor_events_total") == 3 * sum(streams.BATCHES)
        assert daemon.metric("cpmonitor_events_total", status="invalid") == 0


@pytest.mark.parametrize("task", streams.SWITCHED)
@pytest.mark.parametrize("turned_on", streams.SWITCHES.values(), ids=streams.SWITCHES)
def test_a_row_of_switches_turns_on_what_it_names_and_nothing_else(task, turned_on):
    snapshot = streams.Run(streams.switched(task, turned_on), QUICK.rng()).advance(30_000).monitor.snapshot()
    at_work = {"drift": snapshot.settings.drift, "partition": snapshot.refits, "trigger": snapshot.trigger}
    assert tuple(key for key, sign in at_work.items() if sign) == turned_on
    assert snapshot.events["ok"] > 0 and not any(snapshot.refused.values())


def test_a_thousand_interleaved_groups_are_all_kept_and_filled():
    snapshot = streams.Run(streams.interleaved(1000, 100), QUICK.rng()).advance(200_000).monitor.snapshot()
    assert (snapshot.all_groups.count, snapshot.all_groups.scores, snapshot.evicted_groups) == (1000, 100_000, 0)


def test_other_libraries_get_the_textbooks_smoothed_p_values():
    scores, p_values = delays.stream(QUICK.rng(), delays.CHANGES["mean +1 sd"])
    for index in range(0, len(p_values), 97):
        seen = scores[: delays.QUIET - delays.LEAD_IN + index + 1]
        assert 0 <= p_values[index] * len(seen) - np.sum(seen > seen[-1]) <= 1


def test_a_delay_counts_the_event_that_raised_the_alarm():
    assert delays.first([False, False, True], lead_in=2) == 1
    assert delays.first([False, False, False], lead_in=2) == math.inf
    assert math.isnan(delays.first([False, True, True], lead_in=2))


def test_on_call_a_gross_fault_is_found_and_its_absence_is_not():
    stream = next(on_call.simulated(QUICK.rng(), days=60, day=200))
    found = on_call.outcome(on_call.Ours(stream), stream, 2, QUICK.rng())
    assert found == on_call.Outcome(in_alarm=0, monthly=0, doubled=1, doubled_by_chance=0, gross=1, gross_by_chance=0)


def test_a_peers_detection_holds_its_alarm_for_a_day_and_a_trial_leaves_it_alone():
    stream = next(on_call.simulated(QUICK.rng(), days=30, day=10))
    peer = on_call.Peer(stream, DummyDriftDetector(t_0=25))
    assert peer.would_find(stream.rows(0, 25)) and not peer.would_find(stream.rows(0, 24))
    assert np.flatnonzero(peer.alarms(stream.rows(0, 52))).tolist() == [*range(24, 34), 49, 50, 51]
    assert peer.incidents == 2


def test_a_stream_file_gives_its_classes_and_its_events_a_day(tmp_path):
    times = np.datetime64("2020-01-01T00:00:00") + np.arange(100) * np.timedelta64(6, "h")
    path = tmp_path / "shop.csv"
    path.write_text("time,probs_ok,probs_bad,label\n" + "".join(f"{time}Z,0.75,0.25,bad\n" for time in times))
    stream = on_call.read(path)
    assert (stream.name, stream.day, set(on_call.errors_of(stream.events))) == ("shop", 4, {0.75})
    assert set(on_call.errors_of(on_call.spoiled(stream.events, True, QUICK.rng()))) == {0.25}
    path.write_text("time,label\n0,1\n")
    with pytest.raises(ValueError, match="no column 'prediction'"):
        on_call.read(path)


def test_figures_have_three_digits_and_counts_have_all():
    assert [*map(measure.text, (1234567, 1234567.0, 999_900.0, 0.01234))] == ["1,234,567", "1.23 M", "1 M", "0.0123"]


def test_a_part_that_fails_hides_no_other(tmp_path):
    (tmp_path / "paper_bio.csv.gz").write_text("not gzip")
    done = benchmark("published", "groups", "--data", tmp_path)
    assert done.returncode == 1
    assert "| Data 1 | 500 | conformal_tree |" in done.stdout
    assert "| 1,000 |" in done.stdout
    assert done.stdout.endswith("Failed: published\n")


def test_an_unknown_part_is_refused_before_any_runs():
    done = benchmark("groups", "lattency")
    assert (done.returncode, done.stdout) == (2, "")
    assert "'lattency'" in done.stderr
