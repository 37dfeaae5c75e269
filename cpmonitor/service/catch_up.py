"""A state that was set aside takes from the journal what was meant for it. Nothing is answered or published again.

- Only the inputs that it had then or has now count. Any other may have carried another config's stream.
- A misspelt name makes a stand-in, which gets the messages that name no monitor. They are taken too, if it scored as
  this monitor does and has left the config.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from cpmonitor.engine.engine import Engine
from cpmonitor.errors import InputError
from cpmonitor.formats.config.sections import Limits
from cpmonitor.formats.storage.journal import Command, Entry
from cpmonitor.formats.storage.layout import Aside, Configure, DaemonState, Operate, change_from
from cpmonitor.service.state_machine import StateMachine, Stream


def catch_up(monitor: Engine, aside: Aside, entries: Iterable[Entry], config: Configure) -> list[str]:
    """`config` is the change with which it returns. Returns what was taken and what was skipped, in sentences."""
    machine = StateMachine(DaemonState(), Limits())
    stream = Stream(monitor, monitor.settings)
    machine.streams[aside.monitor] = stream
    sources = _sources(aside, config)
    names = {name for name, _ in sources}
    stood_in = {(each.monitor, each.input) for each in aside.stand_ins}
    judged_before = _judged(monitor)
    took_messages = False
    skipped: Counter[tuple[str, str]] = Counter()
    for entry in entries:
        if isinstance(entry, Command):
            change = change_from(entry.document())
            # A reset was meant for the state that ran then.
            if isinstance(change, Operate) and change.monitor in names and change.action != "reset":
                with suppress(InputError):
                    machine.operate(replace(change, monitor=aside.monitor))
        elif (source := (entry.monitor, entry.input)) in sources:
            took_messages = True
            for _ in machine.decide(replace(entry, monitor=aside.monitor, input="", tags=[])):
                pass
        elif entry.monitor == aside.monitor or source in stood_in:
            skipped[source] += len(entry.payloads)
    said = []
    if took_messages:
        labels = _judged(monitor) - judged_before
        said.append(f"it has caught up with {stream.events:,} events and {labels:,} labels from the journal")
    for (name, input_), count in skipped.items():
        said.append(f"it skips {count:,} messages that {name!r} got from {input_}, which may be another stream")
    return said


def _sources(aside: Aside, config: Configure) -> set[tuple[str, str]]:
    """The monitors and inputs whose entries belong to this state."""
    routes = [*aside.routes.items(), *config.routes.items()]
    sources = {(aside.monitor, input_) for input_, _ in routes}
    for stand_in in aside.stand_ins:
        had_its_input = (stand_in.input, aside.monitor) in routes
        if had_its_input and stand_in.same_scores and stand_in.monitor not in config.settings:
            sources.add((stand_in.monitor, stand_in.input))
    return sources


def _judged(monitor: Engine) -> int:
    return monitor.snapshot(most_groups=0).labels.judged
