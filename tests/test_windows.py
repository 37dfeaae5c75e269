"""The library, the clients and the commands without a daemon, where Linux imitates Windows."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from daemons import Daemon

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the imitation reads /proc")

LIBRARY = """
import numpy as np
from cpmonitor import Monitor

rng = np.random.default_rng(0)
events = {"score": rng.random(3000)}
monitor = Monitor(task="anomaly")
monitor.process(events)
for _ in range(2):  # the second time replaces the files
    monitor.save("état.state")
    monitor.export("trigger.h")
    loaded = Monitor.load("état.state")
assert (loaded.process(events)["p_value"] == monitor.process(events)["p_value"]).all()
"""

CLIENTS = """
import asyncio, sys
from cpmonitor import AsyncClient, Client

def no_readers(*_):
    raise NotImplementedError

async def main():
    async with AsyncClient(sys.argv[1]) as client:
        assert (await client.decide_one({"id": 2, "score": 1}))["id"] == 2

asyncio.SelectorEventLoop.add_reader = no_readers
asyncio.run(main())
with Client(sys.argv[1]) as client:
    assert client.decide_one({"id": 1, "score": 1})["id"] == 1
"""

COMMANDS = """
import pyarrow as pa
from cpmonitor.cli.main import app
from cpmonitor.formats.files.writers import open_writer

for output in ("out.parquet", "out.arrow", "out.csv", "out.jsonl.gz"):
    app(["replay", "config.yaml", "events.csv", "-o", output], standalone_mode=False)
    with open_writer("widened-" + output) as writer:
        for value in (1, "a"):
            writer.write(pa.record_batch({"id": [value]}))
            writer.flush()
for line in (
    "scan out.parquet --score p_value -o scanned.csv",
    "report config.yaml events.csv -o report.html",
    "check config.yaml",
    "keys mine",
):
    app(line.split(), standalone_mode=False)
"""

MAIN = "from cpmonitor.cli.main import main; main()"


def like_windows(folder, code, *arguments):
    command = [sys.executable, Path(__file__).with_name("like_windows.py"), code, *arguments]
    environment = os.environ | {"PYTHONWARNDEFAULTENCODING": "1", "PYTHONIOENCODING": "cp1252"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="cp1252", timeout=600)


def test_a_monitor_is_saved_loaded_and_exported(tmp_path):
    done = like_windows(tmp_path, LIBRARY)
    assert done.returncode == 0, done.stderr
    assert sorted(os.listdir(tmp_path)) == ["trigger.h", "état.state"]


def test_both_clients_get_answers_and_a_journal_is_replayed(tmp_path):
    with Daemon(tmp_path, {"m": {"task": "anomaly"}}) as daemon:
        done = like_windows(tmp_path, CLIENTS, daemon.inputs[0])
    assert done.returncode == 0, done.stderr
    done = like_windows(tmp_path, MAIN, "replay", "config.yaml", "state")
    assert "2 decisions" in done.stdout, done.stderr


def test_the_commands_that_need_no_daemon(tmp_path):
    rows = [f"{i * 37 % 1000},2024-01-01T00:{i // 60:02}:{i % 60:02}Z,東京" for i in range(3000)]
    (tmp_path / "events.csv").write_text("\n".join(["score,time,city", *rows]), encoding="utf-8")
    (tmp_path / "config.yaml").write_text("monitors: {m: {task: anomaly, group_by: [city]}}  # 東京", encoding="utf-8")
    done = like_windows(tmp_path, COMMANDS)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("3,000 decisions") == 4 and "東京" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("arguments", [["run", "config.yaml"], ["demo"]])
def test_the_daemon_says_where_it_runs(tmp_path, arguments):
    done = like_windows(tmp_path, MAIN, *arguments)
    assert done.returncode == 1 and "error: the daemon does not run on Windows; start it in WSL" in done.stderr
