"""The daemon under long and heavy load."""

import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import zmq

from benchmarks.measure import Options, resident_mb, row, table
from benchmarks.streams import ANOMALY, BATCH
from benchmarks.traffic import Pump, decisions_in, ends, payloads, peer, serving
from cpmonitor.formats.wire.envelope import Tag, request


def billion(options: Options) -> None:
    note = "Packed batches of 10,000 from pull to push, at window 100,000. The journal keeps 1,074 MB, its default."
    table("A billion events", note, "Events decided", "Events a second", "Resident, MB", "On disk, MB")
    messages = payloads(options, ANOMALY, "packed", BATCH, events=10**7)
    with serving(options, {"m": ANOMALY}, **ends("pull", "packed")) as daemon:
        pump = Pump(daemon)
        for _ in range(10):
            speed = pump.rate(messages, BATCH, events=options.size(10**8, 10**5))
            decided = int(daemon.metric("cpmonitor_events_total"))
            row(decided, speed, f"{resident_mb(daemon.process.pid):.1f}", f"{disk_mb(daemon.folder / 'state'):,.0f}")


def disk_mb(folder: Path) -> float:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # the daemon drops old segments meanwhile
            total += path.stat().st_size
    return total / 1e6


def overload(options: Options) -> None:
    seconds, batch = options.size(60, 1), 1000
    messages = payloads(options, ANOMALY, "json", batch)
    config = ends("pull", "json")
    config["inputs"].append({"socket": "sub", "format": "json"})
    with serving(options, {"m": ANOMALY}, **config) as daemon:
        publisher, pump = peer(daemon, daemon.config["inputs"][1], sndhwm=100), Pump(daemon)
        sustainable = pump.rate(messages, batch, seconds / 20)
        pusher = peer(daemon, daemon.config["inputs"][0], sndhwm=100)
        earlier = daemon.metric("cpmonitor_events_total")
        read_before = daemon.metric("cpmonitor_input_messages_total", input=daemon.inputs[0])
        waiting = cycle(messages)
        offered = 0
        held_back = 0
        received = 0

        def receive(patience_ms: int) -> int:
            count = 0
            while pump.receiver.poll(patience_ms):
                count += decisions_in(pump.receiver.recv_multipart(copy=False)[-1], "json")
            return count

        def offer() -> bool:
            """One message to each input. Returns whether back-pressure refused the pushed one."""
            publisher.send_multipart(request("m", Tag(1, offered, 0), next(waiting)), copy=False)
            try:
                pusher.send(next(waiting), zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return True
            return False

        began = time.perf_counter()
        while (elapsed := time.perf_counter() - began) < seconds:
            while offered < elapsed * sustainable / batch:
                held_back, offered = held_back + offer(), offered + 1
            time.sleep(0.002)
            received += receive(0)
        received += receive(2000)
        held_back, offered = held_back + offer(), offered + 1  # a gap shows only once a later message arrives
        received += receive(1000)
        pulled, subscribed = (daemon.metric("cpmonitor_input_messages_total", input=each) for each in daemon.inputs)
        gaps, peak_mb = daemon.metric("cpmonitor_input_gaps_total"), resident_mb(daemon.process.pid, peak=True)
        decided = int(daemon.metric("cpmonitor_events_total") - earlier)

    table(
        "Twice the sustainable load",
        f"For {seconds} s, a pull and a sub input are each offered the {sustainable:,.0f} JSON events a second that "
        "the daemon can sustain.",
        *("What", "Events"),
    )
    fates = {
        "read from pull": pulled - read_before,
        "held back at the PUSH sender": held_back,
        "read from sub": subscribed,
        "dropped by PUB, and counted by the daemon as gaps": gaps,
    }
    row("offered", 2 * offered * batch)
    for fate, count in fates.items():
        row(fate, int(count * batch))
    row("unaccounted for", unaccounted := int(2 * offered - sum(fates.values())) * batch)
    row("decided", decided)
    row("received from the push output", received)
    print(f"\nThe daemon's peak memory was {peak_mb:.0f} MB.")
    if unaccounted or not decided == received == (pulled - read_before + subscribed) * batch:
        raise RuntimeError("the counts do not add up")
