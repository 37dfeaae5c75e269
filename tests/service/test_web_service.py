"""The manual's web service, under a real server and with a real daemon."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from daemons import Daemon, eventually, free_address

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def test_it_gives_sets_learns_from_labels_and_outlives_the_daemon(tmp_path):
    host, port = free_address().split(":")
    log = tmp_path / "web.log"

    def post(path, **body):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{host}:{port}/payments/{path}", json.dumps(body).encode(), 30) as reply:
            return json.loads(reply.read() or "null")

    def pay_and_label(number):
        is_fraud = number % 2
        post(f"p{number}", amount=(2000 if is_fraud else 10) + number % 7)
        post(f"p{number}/label", label="fraud" if is_fraud else "ok")

    with Daemon(tmp_path, **yaml.safe_load((EXAMPLES / "web_service.yaml").read_text())) as daemon:
        command = [sys.executable, "-m", "uvicorn", "web_service:app", "--host", host, "--port", port]
        environment = os.environ | {"CPMONITOR_ADDRESS": daemon.inputs[0]}
        with log.open("wb") as sink:
            server = subprocess.Popen(command, cwd=EXAMPLES, env=environment, stdout=sink, stderr=sink)
        try:
            eventually(lambda: "Uvicorn running" in log.read_text())
            assert post("first", amount=10) == {"status": "warming", "set": ["ok", "fraud"]}
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(pay_and_label, range(200)))
            assert daemon.metric("cpmonitor_labels_total") == 200
            assert post("small", amount=1) == {"status": "ok", "set": ["ok"]}
            assert post("large", amount=3000) == {"status": "ok", "set": ["fraud"]}
            daemon.kill()
            with pytest.raises(urllib.error.HTTPError, match="503"):
                post("lost", amount=1)
        finally:
            server.terminate()
            server.wait(30)
    assert "Application shutdown complete" in log.read_text()
