import contextlib
import socket
import threading
from http.client import HTTPConnection

import pytest

from cpmonitor.errors import ConfigError
from cpmonitor.service.telemetry import http


@contextlib.contextmanager
def serving(ready=lambda: True, metrics=lambda: b"up 1\n", **options):
    with contextlib.closing(http.HttpServer("127.0.0.1:0", ready, metrics, **options)) as server:
        yield server


def ask(server, path, method="GET"):
    with contextlib.closing(HTTPConnection(*server.server_address, timeout=30)) as connection:
        connection.request(method, path)
        reply = connection.getresponse()
        return reply.status, reply.read()


def test_each_path_gets_its_answer_and_nothing_can_be_written():
    ready = threading.Event()
    with serving(ready.is_set, page={"/": ("text/html", b"x" * 10**6)}.get) as server:
        assert ask(server, "/ready")[0] == 503
        ready.set()
        assert ask(server, "/ready")[0] == 200
        assert ask(server, "/metrics?name=up") == (200, b"up 1\n")
        assert ask(server, "/") == (200, b"x" * 10**6)
        assert ask(server, "/", "HEAD") == (200, b"")
        assert ask(server, "/nothing")[0] == 404
        assert ask(server, "/", "POST")[0] == 501


def test_a_source_that_is_not_ready_gives_503():
    def late():
        raise TimeoutError

    with serving(metrics=late) as server:
        assert ask(server, "/metrics")[0] == 503


def test_stalled_clients_make_way_for_a_probe():
    with serving() as server, contextlib.ExitStack() as stack:
        stalled = [
            stack.enter_context(socket.create_connection(server.server_address, timeout=http.TIMEOUT_S / 2))
            for _ in range(http.MAX_CONNECTIONS)
        ]
        assert ask(server, "/ready")[0] == 200
        assert stalled[0].recv(1) == b""


def test_a_silent_client_is_hung_up_on(monkeypatch):
    monkeypatch.setattr(http._Handler, "timeout", 0.05)
    with serving() as server, socket.create_connection(server.server_address, timeout=30) as silent:
        assert silent.recv(1) == b""


def test_a_slow_scrape_does_not_hold_up_the_probe():
    begun, finish = threading.Event(), threading.Event()

    def slow():
        begun.set()
        finish.wait(30)
        return b""

    with serving(metrics=slow) as server:
        scrape = threading.Thread(target=ask, args=(server, "/metrics"))
        scrape.start()
        assert begun.wait(30)
        assert ask(server, "/ready")[0] == 200
        assert scrape.is_alive()
        finish.set()
        scrape.join()


def test_tick_runs_with_nobody_looking(monkeypatch):
    monkeypatch.setattr(http, "TICK_S", 0.01)
    ticked = threading.Event()
    with serving(tick=ticked.set):
        assert ticked.wait(30)


def test_a_port_in_use_names_the_key():
    with serving() as server, pytest.raises(ConfigError, match=r"metrics\.listen.*in use"):
        http.HttpServer(server.url.removeprefix("http://"), bool, bytes)
