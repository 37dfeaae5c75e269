"""Uses the cpmonitor installed beside this interpreter, in the current folder: a mistake, a replay and the demo."""

import json
import random
import re
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import cpmonitor

COMMAND = Path(sys.executable).with_name("cpmonitor")


def is_whole() -> None:
    """A build leaves out what .gitignore matches, and one of its rules is `state/`."""
    source = Path(__file__).resolve().parents[1] / "cpmonitor"
    installed = Path(cpmonitor.__file__).parent
    files = [
        path.relative_to(source) for path in source.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    ]
    missing = [str(file) for file in files if not (installed / file).is_file()]
    assert files and not missing, f"the package lacks {missing}"


def mistake() -> None:
    done = subprocess.run([COMMAND, "run"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 2 and "Missing argument 'CONFIG'" in done.stderr, done.stderr


def replay() -> None:
    scores = random.Random(0).sample(range(10**6), 500)
    Path("scores.csv").write_text("\n".join(["score", *map(str, scores)]))
    Path("config.yaml").write_text("monitors: {scores: {task: anomaly}}")
    subprocess.run([COMMAND, "replay", "config.yaml", "scores.csv", "-o", "out.jsonl"], check=True, timeout=300)
    p_values = [json.loads(line)["p_value"] for line in Path("out.jsonl").read_text().splitlines()]
    assert p_values == [(1 + sum(old >= new for old in scores[:n])) / (n + 1) for n, new in enumerate(scores)]


def demo() -> None:
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    pages = {}
    with subprocess.Popen([COMMAND, "demo", "--seconds", "5"], stdout=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(300, process.terminate)
        watchdog.daemon = True
        watchdog.start()
        for line in process.stdout or ():
            print(line, end="")
            if url := re.search(r"http://127\.0\.0\.1:\d+", line):
                pages = {path: fetch(url[0] + path, timeout=60).read() for path in ("/", "/status/partitioned.json")}
    assert process.returncode == 0 and watchdog.is_alive()
    assert b"Plotly" in pages["/"], "the page must carry its own scripts"
    assert json.loads(pages["/status/partitioned.json"])["view"]["name"] == "partitioned"


if __name__ == "__main__":
    assert Path(cpmonitor.__file__).is_relative_to(sys.prefix), f"{cpmonitor.__file__} is not the installed package"
    is_whole()
    mistake()
    replay()
    demo()
