"""What the tests of both clients use."""

import contextlib
import random
import threading

import numpy as np
import zmq


def events_for(task, count):
    rng = np.random.default_rng(0)
    value = rng.random(count)
    value[3] = np.nan
    columns = {
        "anomaly": {"score": np.where(value > 0.99, np.inf, value)},
        "regression": {"prediction": value, "label": rng.random(count)},
        "classification": {"probs": np.c_[value, 1 - value], "label": rng.choice(["cat", "dog"], count)},
    }
    return {"id": np.arange(count) + 10, "time": 1.7e9 + np.arange(count), **columns[task]}


def batches_of(events, size):
    return [{name: values[i : i + size] for name, values in events.items()} for i in range(0, len(events["id"]), size)]


def assert_same(parts, expected):
    assert list(parts[0]) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(np.concatenate([part[name] for part in parts]), values, name)


@contextlib.contextmanager
def lossy_line(address):
    """An address that leads to `address`, but loses, repeats and reorders messages in both directions."""
    context, rng, stop = zmq.Context(), random.Random(0), threading.Event()
    front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
    port = front.bind_to_random_port("tcp://127.0.0.1")
    back.connect(address)

    def relay():
        held = []
        while not stop.is_set():
            for source in zmq.select([front, back], [], [], 0.002)[0]:
                held += [(back if source is front else front, source.recv_multipart())] * rng.choices(
                    (0, 1, 2), (1, 20, 4)
                )[0]
            while held and rng.random() < 0.7:
                target, frames = held.pop(0 if rng.random() < 0.97 else -1)
                target.send_multipart(frames)

    thread = threading.Thread(target=relay)
    thread.start()
    try:
        yield f"tcp://127.0.0.1:{port}"
    finally:
        stop.set()
        thread.join()
        context.destroy(linger=0)
