"""A real daemon at the sizes that its limits allow: its memory, a scrape, and a restart."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from benchmarks.measure import Options, resident_mb, row, table
from cpmonitor import Client
from tests.daemons import PATIENCE_S, Daemon

SCORES_EACH = 1000
CLASSES = 1000
SCRAPES = 15


def most_groups(options: Options) -> None:
    note = (
        f"An anomaly monitor with {SCORES_EACH:,} scores in each group. Memory is that of the whole daemon, and its "
        f"peak includes a checkpoint. A scrape is the median of {SCRAPES}."
    )
    header = ("Groups", "Running, MB", "Peak, MB", "Scrape, s", "Its CPU, s", "Restart's peak, MB", "Restart, s")
    table("Many groups", note, *header)
    count = options.size(10_000, 20)
    rng = options.rng()
    settings = {"task": "anomaly", "window": SCORES_EACH, "group_by": ["site"], "max_groups": count}
    with connected(settings) as (daemon, client):
        sites = np.tile(np.arange(count), 5)
        for _ in range(SCORES_EACH // 5):
            client.decide({"score": rng.normal(size=len(sites)), "site": sites})
        before_s = daemon.metric("process_cpu_seconds_total")
        scrapes = [scrape_seconds(daemon) for _ in range(SCRAPES)]
        processor_s = (daemon.metric("process_cpu_seconds_total") - before_s) / (SCRAPES + 1)
        running_mb = memory_mb(daemon)
        peak_mb, restart_mb, restart_s = restart(daemon, killed=False)
        kept = int(daemon.metric("cpmonitor_groups"))
        row(kept, running_mb, peak_mb, statistics.median(scrapes), processor_s, restart_mb, restart_s)


def pending(options: Options) -> None:
    sent = options.size(10**6, 2000)
    note = (
        f"A daemon is sent {sent:,} predictions of {CLASSES:,} classes and no label, under the default "
        "`labels.max_bytes`. Memory is that of the whole daemon."
    )
    header = ("Stopped by", "Pending", "Empty, MB", "Running, MB", "Peak, MB", "Restart's peak, MB", "x running")
    table("Pending predictions of many classes", note, *header)
    probs = options.rng().dirichlet(np.ones(CLASSES), 500).astype(np.float32)
    with connected({"task": "classification", "classes": list(range(CLASSES))}) as (daemon, client):
        empty_mb = memory_mb(daemon)
        for ids in np.arange(sent).reshape(-1, len(probs)):
            client.send({"id": ids, "probs": probs})
        client.flush()
        running_mb = memory_mb(daemon)
        for signal in ("SIGKILL", "SIGTERM"):
            peak_mb, restart_mb, _ = restart(daemon, killed=signal == "SIGKILL")
            waiting = int(daemon.metric("cpmonitor_pending_predictions"))
            row(signal, waiting, empty_mb, running_mb, peak_mb, restart_mb, restart_mb / running_mb)


@contextmanager
def connected(settings: dict[str, Any]) -> Iterator[tuple[Daemon, Client]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder, {"m": settings}, inputs=[{"socket": "router", "format": "arrow"}]) as daemon,
        Client(daemon.inputs[0], format="arrow", timeout_s=PATIENCE_S) as client,
    ):
        yield daemon, client


def memory_mb(daemon: Daemon, peak: bool = False) -> float:
    return resident_mb(daemon.process.pid, peak)


def scrape_seconds(daemon: Daemon) -> float:
    began = time.perf_counter()
    daemon.get("/metrics")
    return time.perf_counter() - began


def restart(daemon: Daemon, killed: bool) -> tuple[float, float, float]:
    """The old process's peak, the new one's, and the seconds until that is ready."""
    peak_mb = memory_mb(daemon, peak=True)
    if killed:
        daemon.kill()
    else:
        daemon.process.terminate()
        while daemon.process.poll() is None:  # it writes a checkpoint as it stops
            with suppress(OSError, IndexError):  # it has just gone
                peak_mb = memory_mb(daemon, peak=True)
            time.sleep(0.01)
    began = time.perf_counter()
    daemon.start()
    ready_s = time.perf_counter() - began
    return peak_mb, memory_mb(daemon, peak=True), ready_s
