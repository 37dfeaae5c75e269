"""The command line, timed from outside, with a warm compile cache."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks import streams
from benchmarks.measure import Options, rate, row, table
from benchmarks.streams import ANOMALY, BATCH, CASES, Case, Run, as_arrow, rows
from benchmarks.traffic import Pump, ends, payloads, serving
from cpmonitor.formats.files.writers import open_writer
from tests.daemons import COMMAND


def seconds_of(call: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def command(*arguments: Any) -> None:
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)


def files(options: Options) -> None:
    table(
        "Files",
        "Seconds for the whole command; `replay` writes Parquet. *Start* is the same command on 100 events. The last "
        "column sets the rest against `Monitor.process` on the same events in memory.",
        *(
            "Command",
            "Case",
            "Input",
            "Events",
            "Seconds",
            "Start",
            "Events a second, past the start",
            "x library time",
        ),
    )
    jobs = [
        ("replay", "anomaly", "parquet", 20_000_000),
        ("replay", "anomaly", "arrow", 10_000_000),
        ("replay", "anomaly", "csv", 5_000_000),
        ("replay", "anomaly", "jsonl", 2_000_000),
        *(("replay", name, "parquet", 3_000_000) for name in streams.MAIN_CASES[1:]),
        *(("report", name, "parquet", 500_000) for name in streams.MAIN_CASES[1:]),
    ]
    for verb, name, extension, size in jobs:
        size, case = options.size(size, BATCH), CASES[name]
        events = case.events(options.rng(), size)
        pieces = (rows(events, slice(start, start + BATCH)) for start in range(0, size, BATCH))
        library_s = size / rate(Run(case, options.rng()).monitor.process, pieces, BATCH, float("inf"))
        start, whole = (file_seconds(verb, case, as_arrow(events)[:count], extension) for count in (100, size))
        row(verb, name, extension, size, whole, start, size / (whole - start), (whole - start) / library_s)


def file_seconds(verb: str, case: Case, events: pa.RecordBatch, extension: str) -> float:
    with tempfile.TemporaryDirectory() as name:
        config, source = Path(name, "config.yaml"), Path(name, f"events.{extension}")
        config.write_text(yaml.safe_dump({"monitors": {"m": case.settings}}))
        with open_writer(source) as writer:
            for start in range(0, len(events), 2**20):
                writer.write(events[start : start + 2**20])
        output = Path(name, "out.parquet" if verb == "replay" else "out.html")
        return seconds_of(command, verb, config, source, "-o", output)


def folders(options: Options) -> None:
    size = options.size(10_000_000, BATCH)
    repeats = range(options.size(3, 1))
    note = f"Seconds for `replay` of {size:,} anomaly scores in Parquet, as the least of {len(repeats)} turns."
    table("A folder of files", note, "Input", "Seconds", "x one file")
    events = pa.table(as_arrow(ANOMALY.events(options.rng(), size)))
    layouts = {
        "one file": (1, "one/all.parquet"),
        "10 files": (10, "ten/part-{}.parquet"),
        "100 files": (100, "hundred/part-{}.parquet"),
        "100 hive folders": (100, "hive/hour={}/part.parquet"),
    }
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(yaml.safe_dump({"monitors": {"m": ANOMALY.settings}}))
        for count, pattern in layouts.values():
            for number in range(count):
                path = Path(folder, pattern.format(number))
                path.parent.mkdir(parents=True, exist_ok=True)
                pq.write_table(events[number * size // count : (number + 1) * size // count], path)
        sources = {name: Path(folder, pattern.partition("/")[0]) for name, (_, pattern) in layouts.items()}
        sources["one file"] /= "all.parquet"
        turns = [{name: seconds_of(command, "replay", config, sources[name]) for name in sources} for _ in repeats]
    least = {name: min(turn[name] for turn in turns) for name in sources}
    for name, seconds in least.items():
        row(name, seconds, seconds / least["one file"])


def startup(options: Options) -> None:
    repeats = range(options.size(3, 1))
    table("Start-up", f"Seconds, as the median of {len(repeats)}.", "What", "Seconds")
    row("`cpmonitor --help`", median(seconds_of(command, "--help") for _ in repeats))
    for name in streams.MAIN_CASES:
        with serving(options, {"m": CASES[name]}, state_dir=None) as daemon:
            row(f"ready: {name}", median(daemon.kill() or seconds_of(daemon.start) for _ in repeats))
    window = options.size(10**6, 10**5)
    with serving(options, {"m": ANOMALY.but(window=window)}, **ends("router", "arrow")) as daemon:
        messages = payloads(options, ANOMALY, "arrow", BATCH, events=2 * window)
        for how, end in (("SIGTERM", daemon.stop), ("kill -9", daemon.kill)):
            times = []
            for _ in repeats:
                Pump(daemon).rate(messages, BATCH, events=8 * window)
                end()
                times.append(seconds_of(daemon.start))
            row(f"ready again at window {window:,}, after {8 * window:,} events and {how}", median(times))
    compilation(options)


def compilation(options: Options) -> None:
    note = "Kernels that Numba's cache log shows to be loaded or compiled, while each case meets each size of batch."
    table("Compilation", note, "Case", "Before ready", "After ready")
    names = ("arrow", "json", "msgpack")
    inputs = [{"socket": "router", "format": name} for name in names]
    with mock.patch.dict(os.environ, NUMBA_DEBUG_CACHE="1", PYTHONUNBUFFERED="1"):
        for name in (*streams.MAIN_CASES, "regression, late labels"):
            with serving(options, {"m": CASES[name]}, inputs=inputs) as daemon:
                before, pumps = daemon.log.count("[cache] data"), [Pump(daemon, index) for index in range(len(names))]
                for (format, pump), size in product(zip(names, pumps, strict=True), streams.BATCHES):
                    pump.rate(payloads(options, CASES[name], format, size, 5 * size), size, events=10 * size)
                daemon.get("/metrics")
                row(name, before, daemon.log.count("[cache] data") - before)
