"""The daemon's side of `cpmonitor ctl`, and reloads.

Commands are taken one at a time, between batches. Their slow parts, such as reading a config and its references and
compiling for it, run in the background while decisions go on; whatever changes the state then goes through the loop.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import msgspec

from cpmonitor.engine.engine import Engine
from cpmonitor.engine.precompile import precompile
from cpmonitor.engine.reporting.frozen import FrozenMonitor
from cpmonitor.engine.settings.settings import Settings
from cpmonitor.errors import InputError, UserError
from cpmonitor.formats.c_header.header import header_of
from cpmonitor.formats.config.sections import Config
from cpmonitor.formats.files.reference import new_engine
from cpmonitor.formats.storage.layout import Operate
from cpmonitor.formats.wire.envelope import split_route
from cpmonitor.service.loop import Loop
from cpmonitor.service.network.transport import Frames, Inlet
from cpmonitor.service.orders import Answer, Order
from cpmonitor.service.telemetry.logs import log, printable
from cpmonitor.service.telemetry.service_counts import View

_FIXED_AT_START = ("state_dir", "metrics", "inputs", "outputs", "control", "journal", "limits")

Job = tuple[Future[Any], Callable[[Future[Any]], Any]]  # work in the background, and what the loop then does with it


class Control:
    def __init__(
        self,
        loop: Loop,
        inlet: Inlet | None,
        background: Executor,
        load: Callable[[], Config],
        describe: Callable[[View], Any],
        wake: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._inlet = inlet
        self._background = background
        self._load = load
        self._describe = describe
        self._wake = wake
        self._orders: deque[tuple[Frames | None, Order]] = deque()
        self._job: Job | None = None

    def step(self) -> bool:
        """One round of the loop, with commands."""
        worked = self._loop.step(None if self._orders else self._receive)
        while self._orders and self._advance(*self._orders[0]):
            self._orders.popleft()
        return worked

    def reload(self) -> None:
        """As SIGHUP asks: the outcome goes to the log."""
        if len(self._orders) < 2:  # otherwise one already waits, and it will read the newest file
            self._orders.append((None, Order("reload")))
            self._wake()

    def _receive(self) -> None:
        for frames in self._inlet.receive(1, 1) if self._inlet else ():
            route, frames = split_route(frames)
            try:
                self._orders.append((route, msgspec.msgpack.decode(frames[-1], type=Order)))
            except (ValueError, RecursionError) as error:
                self._answer(route, Answer(error=f"this is no command of cpmonitor ctl: {error}"))

    def _advance(self, route: Frames | None, order: Order) -> bool:
        """False while the order has work in the background."""
        try:
            result = None if self._job else self._begin(order)
            if self._job:
                future, finish = self._job
                if not future.done():
                    return False
                self._job = None
                result = finish(future)
        except UserError as error:
            self._loop.log.say(order.command, f"refused: {error}")
            answer = Answer(error=str(error))
        except Exception as error:
            answer = Answer(error=self._loop.report(f"the command {order.command}", error))
        else:
            answer = Answer(result)
        self._loop.undo()
        self._answer(route, answer)
        return True

    def _begin(self, order: Order) -> Any:
        loop = self._loop
        if order.command == "status":
            return self._start(Future.result, self._describe, loop.view())
        if order.command == "reload":
            running = {name: stream.settings for name, stream in loop.machine.streams.items()}
            return self._start(self._adopt, self._prepare, running)
        name = loop.machine.pick(order.monitor)
        if order.command == "thresholds":
            return loop.machine.streams[name].monitor.thresholds()
        if order.command == "export":
            return self._start(Future.result, _exported, loop.machine.streams[name].monitor.frozen(order.group))
        said = []
        if order.command == "reset":
            loop.machine.streams[name].monitor.check_group(order.group)
            said = loop.refresh_reference(name)
        said += loop.apply(Operate(order.command, name, order.group, order.cuts, order.events))
        loop.figures.commands += 1
        group = "" if order.group is None else f" of group {order.group!r}"
        done = f"{name}: {order.command}{group} after {loop.machine.streams[name].events:,} events"
        log.info("%s", printable(done))
        return [done, *said]

    def _start(self, finish: Callable[[Future[Any]], Any], work: Callable[[Any], Any], given: Any) -> None:
        future = self._background.submit(work, given)
        future.add_done_callback(lambda _: self._wake())
        self._job = future, finish

    def _prepare(self, running: dict[str, Settings]) -> tuple[Config, dict[str, Engine]]:
        config = self._load()
        new = {}
        for name in config.monitors:
            settings = config.shard_settings(name)
            if name not in running:
                new[name] = new_engine(settings)
            if settings != running.get(name):
                precompile(settings)
        return config, new

    def _adopt(self, prepared: Future[tuple[Config, dict[str, Engine]]]) -> list[str]:
        loop = self._loop
        try:
            config, new = prepared.result()
            said = loop.adopt(config, new) or ["the monitors are unchanged"]
        except UserError as error:
            loop.figures.failed_reloads += 1
            raise InputError(f"{error} (the old config stays)") from None
        loop.figures.reloads += 1
        log.info("reloaded the config")
        if stale := [key for key in _FIXED_AT_START if getattr(config, key) != getattr(loop.config, key)]:
            said.append(f"the change to {', '.join(stale)} takes effect at the next start")
            log.warning("%s", said[-1])
        return said

    def _answer(self, route: Frames | None, answer: Answer) -> None:
        if route and self._inlet:
            try:
                encoded = msgspec.msgpack.encode(answer, enc_hook=lambda value: value.tolist())
            except MemoryError as error:
                encoded = msgspec.msgpack.encode(Answer(error=self._loop.report("an answer", error)))
            self._inlet.send([*route, encoded])


def _exported(monitor: FrozenMonitor) -> dict[str, Any]:
    return {"header": header_of(monitor), "warnings": monitor.warnings}
