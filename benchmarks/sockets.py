"""The daemon, through its sockets. The sender shares the machine, and the journal is on unless a row says otherwise."""

import multiprocessing
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice, product
from statistics import median

import numpy as np
import zmq

from benchmarks.library import sorted_list_rate
from benchmarks.measure import Options, rate, row, table
from benchmarks.streams import ANOMALY, BATCH, BATCHES, CASES, CASES_NOTE, LIMITED, Columns, Run
from benchmarks.traffic import OUTPUT_OF, Pump, ends, payloads, serving
from cpmonitor import Client
from cpmonitor.formats.wire import codecs
from tests.daemons import free_address

HEADER = [f"Batch {size:,}" for size in BATCHES]


def formats(options: Options) -> None:
    baseline = sorted_list_rate(options)
    messages = {key: payloads(options, ANOMALY, *key) for key in product(codecs.FORMATS, BATCHES)}
    note = "Anomaly events a second at window 100,000, with every decision received. A batch is one message."
    table("Sockets and formats", note, "Sockets", "Format", *HEADER, "x SortedList")
    routes = [(kind, format, True) for kind in OUTPUT_OF for format in codecs.FORMATS] + [("pull", "arrow", False)]
    for kind, format, journal in routes:
        with serving(options, {"m": ANOMALY}, **ends(kind, format), state_dir="state" if journal else None) as daemon:
            pump = Pump(daemon)
            pump.rate(messages[format, BATCH], BATCH, events=100_000)
            rates = [pump.rate(messages[format, size], size, options.size(0.6, 0.02)) for size in BATCHES]
        name = f"{kind} to {OUTPUT_OF[kind] or 'its replies'}" + ("" if journal else ", no journal")
        row(name, format, *rates, rates[-1] / baseline)


def limited(options: Options) -> None:
    note = (
        "Anomaly events a second at window 100,000, alpha 0.001 and `p_value_limit: 0.01`, from a pull input to a push "
        f"output, in messages of {BATCH:,}. The median of 5 turns."
    )
    table("With the limit", note, "Format", "`send: accepted`", "`send: all`")
    case = LIMITED.but(ending_in_a_flag)
    for format in ("packed", "arrow"):
        messages = payloads(options, case, format, BATCH)
        rates = []
        for send in ("accepted", "all"):
            with serving(options, {"m": case}, **ends("pull", format, send)) as daemon:
                pump = Pump(daemon)
                pump.rate(messages, BATCH, events=200_000)
                rates.append(median(pump.rate(messages, BATCH, options.size(0.6, 0.01)) for _ in range(5)))
        row(format, *rates)


def ending_in_a_flag(rng: np.random.Generator, at: np.ndarray) -> Columns:
    """The last event of each batch is accepted."""
    return {"score": rng.normal(size=len(at)) + 10 * (at % BATCH == BATCH - 1)}


def served(options: Options) -> None:
    note = "Events a second over a router, in json for single events and otherwise in arrow. " + CASES_NOTE
    table("Every feature through the daemon", note, "Case", *HEADER)
    monitors = {f"m{index}": case for index, case in enumerate(CASES.values())}
    inputs = [{"socket": "router", "format": format} for format in ("arrow", "json")]
    with serving(options, monitors, inputs=inputs) as daemon:
        arrow, json = Pump(daemon), Pump(daemon, 1)
        for name, (monitor, case) in zip(CASES, monitors.items(), strict=True):
            large, seconds = payloads(options, case, "arrow", BATCH), options.size(0.3, 0.02)
            arrow.rate(large, BATCH, events=options.size(300_000, BATCH), monitor=monitor)
            row(
                name,
                json.rate(payloads(options, case, "json", 1), 1, seconds, monitor=monitor),
                arrow.rate(payloads(options, case, "arrow", 100), 100, seconds, monitor=monitor),
                arrow.rate(large, BATCH, seconds, monitor=monitor),
            )


def client(options: Options) -> None:
    note = "Anomaly events a second. `decide` waits for each batch, and `stream` keeps 16 under way."
    table("Client", note, "Format", "Call", *HEADER)
    names = ("json", "msgpack", "arrow")
    run = Run(ANOMALY, options.rng())
    seconds = options.size(0.4, 0.01)
    with serving(options, {"m": ANOMALY}, inputs=[{"socket": "router", "format": name} for name in names]) as daemon:
        for format, address in zip(names, daemon.inputs, strict=True):
            with Client(address, format=format) as link:  # type: ignore[arg-type]
                link.decide(next(run.batches(options.size(100_000, 100))))
                row(format, "decide", *(rate(link.decide, run.batches(size), size, seconds) for size in BATCHES))
                row(format, "stream", *(streamed_rate(options, link, run, size) for size in BATCHES))


def streamed_rate(options: Options, link: Client, run: Run, size: int) -> float:
    count = options.size(50 if size == BATCH else 2000, 2)
    batches = list(islice(run.batches(size), count))
    return rate(lambda each: deque(link.stream(each), 0), [batches], count * size, 0)


def latency(options: Options) -> None:
    address = f"tcp://{free_address()}"
    bare = multiprocessing.get_context("spawn").Process(target=echo, args=(address,), daemon=True)
    bare.start()
    requests = payloads(options, ANOMALY, "json", 1)[: options.size(None, 100)]
    with serving(options, {"m": ANOMALY}) as daemon, Client(daemon.inputs[0]) as link:
        callers: dict[str, Callable[[bytes], object]] = {
            "a bare ZeroMQ echo": partial(ask, daemon.connect(zmq.REQ, address)),
            "the daemon, by REQ": partial(ask, daemon.connect(zmq.REQ, daemon.inputs[0])),
            "the daemon, by `Client`": lambda request: link.decide_one({"score": float(request[9:-1])}),
        }
        times: dict[str, list[float]] = {name: [] for name in callers}
        for start in list(range(0, len(requests), 100)) * 2:  # in turns, so that all meet the same noise
            for name, call in callers.items():
                for request in requests[start : start + 100]:
                    began = time.perf_counter()
                    call(request)
                    times[name].append(1e6 * (time.perf_counter() - began))
    bare.kill()
    note = "Microseconds from one JSON event to its answer."
    table("Latency", note, "Peer", "Median", "99th percentile", "x echo, median", "x echo, 99th")
    found = {name: np.percentile(taken[len(taken) // 10 :], [50, 99]) for name, taken in times.items()}
    for name, percentiles in found.items():
        row(name, *percentiles, *(percentiles / found["a bare ZeroMQ echo"]))


def ask(socket: zmq.Socket, request: bytes) -> None:
    socket.send(request)
    socket.recv_multipart()


def echo(address: str) -> None:
    socket = zmq.Context().socket(zmq.ROUTER)
    socket.bind(address)
    while True:
        socket.send_multipart(socket.recv_multipart())
