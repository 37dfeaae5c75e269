"""`cpmonitor run` as a child process on free loopback ports. Its files live in a folder that goes when it does."""

import http.client
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml
import zmq

from cpmonitor.errors import UserError
from cpmonitor.formats.config.loader import load_config
from cpmonitor.formats.config.sections import MIB, Config, Metrics, host_and_port
from cpmonitor.service.orders import Order, ask

HOST = "127.0.0.1"
PATIENCE_S = 30  # for an answer from a daemon that is ready


@dataclass
class Child:
    config: Config
    port: int  # of the status page
    process: subprocess.Popen[bytes]
    log: Path
    alarms: zmq.Socket

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def connect(self) -> bool:
        """False until the daemon is ready."""
        if self.process.poll() is not None:
            raise self.failure()
        with suppress(OSError), closing(http.client.HTTPConnection(HOST, self.port, timeout=5)) as connection:
            connection.request("GET", "/ready")
            if connection.getresponse().status == 200:
                self.alarms.connect(self.config.outputs[0].address)
                return True
        return False

    def status(self) -> dict[str, Any]:
        """Of each monitor, as `ctl status --json` gives it."""
        return ask(self.config, Order("status"), PATIENCE_S)["monitors"]

    def notices(self) -> Iterator[dict[str, Any]]:
        while self.alarms.poll(0):
            yield msgspec.json.decode(self.alarms.recv_multipart()[-1])

    def failure(self) -> UserError:
        ending = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
        return UserError(f"the demo's daemon stopped. Its log ends:\n{ending}")


@contextmanager
def started(monitors: dict[str, dict[str, Any]], port: int | None) -> Iterator[Child]:
    page, router, push = _free_ports(port)
    sections = {
        "metrics": {"listen": f"{HOST}:{page}"},
        "inputs": [{"socket": "router", "bind": f"tcp://{HOST}:{router}", "format": "arrow"}],
        "outputs": [{"socket": "push", "bind": f"tcp://{HOST}:{push}", "send": "alarms"}],
        "journal": {"max_bytes": 16 * MIB},
        "monitors": monitors,
    }
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cpmonitor-demo-")))
        path, log = folder / "config.yaml", folder / "log"
        path.write_text(yaml.safe_dump(sections, sort_keys=False))
        config = load_config(path)
        alarms = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.PULL))
        script = f"from cpmonitor.cli.demo.tether import run_tethered; run_tethered({str(path)!r})"
        command = [sys.executable, "-P", "-c", script]
        with log.open("wb") as sink:  # in a session of its own, Ctrl-C cannot stop it in the middle of a request
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sink, stderr=sink, start_new_session=True)
        stack.enter_context(process)
        stack.callback(process.wait)
        stack.callback(process.kill)  # its state is about to be deleted, so there is nothing to finish
        yield Child(config, page, process, log, alarms)


def _free_ports(page: int | None) -> list[int]:
    """For the page and two sockets. All are held until the last is found, so that they differ."""
    with ExitStack() as stack:

        def held(port: int) -> int:
            return int(stack.enter_context(socket.create_server((HOST, port))).getsockname()[1])

        try:
            page = held(page or host_and_port(Metrics().listen)[1])
        except OSError as error:
            if page:
                raise UserError(f"--port {page}: {error.strerror}; choose another, or leave it out") from None
            page = held(0)
        return [page, held(0), held(0)]
