"""The trigger menu: which paths an event passes, and whether it is accepted.

Rules:
- A prescale is a hash of the path's name and the event's id, so every shard and every replay agrees.
- A path in hertz passes p-values up to its rate over the input rate, times a correction from its own accept count.
  The correction is gentle while chance explains it, and steep beyond, where the scores have moved.
- No sliding second of event time holds more accepts than the cap. Part of the cap is reserved for `always` paths.
"""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from cpmonitor.conformal.draws import Purpose, stream, uniform
from cpmonitor.conformal.jit import inline, kernel, routine
from cpmonitor.conformal.ring import in_order
from cpmonitor.engine.batch import Batch
from cpmonitor.engine.decisions import INVALID, OK, widths
from cpmonitor.engine.events import within
from cpmonitor.engine.settings import Settings, text_of
from cpmonitor.engine.snapshot import PathCounts, TriggerCounts

_COUNTS = ("passed", "prescaled", "accepted", "alone", "dropped")
_CONTROL = ("level", "least_p", "credit", "inputs", "span_s", "step_s", "updated", "eligible", "kept")
_PATH = np.dtype(
    [("key", "i8"), ("share", "f8"), ("rate_hz", "f8"), ("horizon_s", "f8"), ("always", "?"), ("shadow", "?")]
    + [(name, "i8") for name in _COUNTS]
    + [(name, "f8") for name in _CONTROL],
    align=True,
)
_TICK_S = 0.02
_HASTE = 12.0  # how much steeper a rate's correction is beyond what chance explains
_ALL, _ORDINARY, _INVALID, _WARMING = range(4)  # kinds of accept that have a limit for each second
_ACCEPTED, _REJECTED, _DROPPED, _REFUSED = range(4)
_NEXT_TICK, _RESERVED, _LAST, _CLOSED_UNTIL, _DEAD_S, _ELAPSED_S = range(6)


class _Menu(NamedTuple):
    paths: np.ndarray
    limits: np.ndarray  # by kind of accept; 0 is no cap, or no accepts of invalid or warming events
    accepts: np.ndarray  # by kind: how many so far
    times: np.ndarray  # by kind: a ring of the newest accepts' times
    outcomes: np.ndarray
    values: np.ndarray


class Trigger:
    def __init__(self, settings: Settings) -> None:
        assert settings.trigger is not None
        self._settings, trigger = settings, settings.trigger
        paths = np.zeros(len(trigger.paths), _PATH)
        for row, (name, path) in zip(paths, trigger.paths.items(), strict=True):
            row["key"] = stream(settings.seed, Purpose.PRESCALE, zlib.crc32(name.encode()))
            row["share"], row["always"], row["shadow"] = path.share, path.always, path.shadow
            row["rate_hz"], row["horizon_s"] = path.rate_hz or 0, max(1, 50 / (path.rate_hz or math.inf))
            row["level"], row["least_p"], row["updated"] = 0 if path.rate_hz else path.alpha or 1, 1, np.nan
        limits = np.array([trigger.max_rate_hz or 0] * 2 + [trigger.invalid_hz, trigger.warming_hz])
        values = np.array([-np.inf, 0, np.nan, -np.inf, 0, 0])
        times = np.zeros((4, max(limits.max(), 1)))
        self._menu = _Menu(paths, limits, np.zeros(4, np.int64), times, np.zeros(4, np.int64), values)

    def decide(self, batch: Batch, now: np.ndarray, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """`columns` are the outputs so far, for every row of the batch."""
        gates = batch.gates
        for bit, path in enumerate(self._settings.paths.values()):
            conditions = []
            if path.contains is not None:
                conditions.append(columns["set"][:, self._settings.class_names.index(text_of(path.contains))])
            if path.set_size:
                conditions.append(within(columns["set_size"], path.set_size))
            if path.width:
                conditions.append(within(widths(columns["lower"], columns["upper"]), path.width))
            if conditions:
                gates = np.where(np.all(conditions, axis=0), gates, gates & ~(1 << bit))
        accept, passed = np.zeros(len(batch), bool), np.zeros(len(batch), np.int64)
        p_values = columns["p_value"] if "p_value" in columns else np.zeros(len(batch))
        _decide(self._menu, batch.is_event, columns["status"], gates, p_values, batch.keys, now, accept, passed)
        return {"accept": accept, "paths": passed}

    def counts(self) -> TriggerCounts:
        paths = {}
        for row, (name, path) in zip(self._menu.paths, self._settings.paths.items(), strict=True):
            level = float(row["level"]) if path.alpha or path.rate_hz else None
            paths[name] = PathCounts(**{count: int(row[count]) for count in _COUNTS}, level=level, shadow=path.shadow)
        accepted, rejected, dropped, invalid = self._menu.outcomes.tolist()
        dead_s, elapsed_s = self._menu.values[_DEAD_S:].tolist()
        return TriggerCounts(accepted, rejected, dropped, invalid, dead_s, elapsed_s, paths)

    def state(self) -> dict[str, Any]:
        menu = self._menu
        return {
            "paths": {name: menu.paths[name].copy() for name in (*_COUNTS, *_CONTROL)},
            "times": [in_order(ring, count) for ring, count in zip(menu.times, menu.accepts, strict=True)],
            "outcomes": menu.outcomes.copy(),
            "values": menu.values.copy(),
        }

    def restore(self, state: dict[str, Any], old: Settings) -> None:
        """A path keeps its counts by name, and its rate control unless what it controls has changed."""
        menu = self._menu
        menu.outcomes[:], menu.values[:] = state["outcomes"], state["values"]
        for kind, times in enumerate(state["times"]):
            menu.accepts[kind] = count = min(len(times), menu.times.shape[1])
            menu.times[kind, :count] = times[len(times) - count :]
        for row, (name, path) in zip(menu.paths, self._settings.paths.items(), strict=True):
            if name in old.paths:
                for field in (*_COUNTS, *(_CONTROL if old.paths[name] == path else ())):
                    row[field] = state["paths"][field][list(old.paths).index(name)]


@kernel
def _decide(
    menu: _Menu,
    is_event: np.ndarray,
    status: np.ndarray,
    gates: np.ndarray,
    p_values: np.ndarray,
    keys: np.ndarray,
    now: np.ndarray,
    accept: np.ndarray,
    passed: np.ndarray,
) -> None:
    values = menu.values
    for row in range(len(status)):
        if not is_event[row]:
            continue
        time, vetoed = now[row], gates[row] < 0
        if time > values[_LAST]:
            values[_ELAPSED_S] += time - values[_LAST]
            values[_DEAD_S] += max(min(time, values[_CLOSED_UNTIL]) - values[_LAST], 0)
        values[_LAST] = time
        if time >= values[_NEXT_TICK]:
            _tick(menu, time)
        fired = 0
        for bit in range(len(menu.paths)):
            path = menu.paths[bit]
            if not (gates[row] >> bit) & 1 or not (path.always or (status[row] == OK and not vetoed)):
                continue
            path.eligible += 1
            path.least_p = min(path.least_p, p_values[row])
            if path.always or (p_values[row] <= path.level and not _is_flooded(path)):
                path.passed += 1
                if path.share == 1 or uniform(path.key, keys[row]) < path.share:
                    path.prescaled += 1
                    path.kept += 1
                    fired |= 1 << bit
        passed[row] = fired
        outcome = _REJECTED
        if fired or status[row] != OK:
            outcome = _admit(menu, fired, OK if vetoed else status[row], time)
        accept[row] = outcome == _ACCEPTED
        menu.outcomes[_REFUSED if status[row] == INVALID and outcome != _ACCEPTED else outcome] += 1


@routine
def _admit(menu: _Menu, fired: int, status: int, time: float) -> int:
    live, always = 0, False
    for bit in range(len(menu.paths)):
        if (fired >> bit) & 1 and not menu.paths[bit].shadow:
            live |= 1 << bit
            always |= menu.paths[bit].always
    policy = _INVALID if status == INVALID else _WARMING
    if not live and (status == OK or not time >= _opens(menu, policy, menu.limits[policy])):
        return _REJECTED
    accepted = True
    cap = menu.limits[_ALL]
    if cap:
        share = cap - int(menu.values[_RESERVED])
        accepted = not (time < _opens(menu, _ALL, cap) or (not always and time < _opens(menu, _ORDINARY, share)))
        if accepted:
            _note(menu, _ALL, time)
            if not always:
                _note(menu, _ORDINARY, time)
        menu.values[_CLOSED_UNTIL] = min(max(_opens(menu, _ALL, cap), _opens(menu, _ORDINARY, share)), time + 1)
    if accepted and not live:
        _note(menu, policy, time)
    for bit in range(len(menu.paths)):
        if (live >> bit) & 1:
            menu.paths[bit].accepted += accepted
            menu.paths[bit].alone += accepted and live == 1 << bit
            menu.paths[bit].dropped += not accepted
    return _ACCEPTED if accepted else _DROPPED


@inline
def _opens(menu: _Menu, kind: int, limit: int) -> float:
    """The time from which one more accept keeps every second within `limit`."""
    if limit <= 0 or menu.accepts[kind] < limit:
        return np.inf if limit <= 0 else -np.inf
    return menu.times[kind, (menu.accepts[kind] - limit) % menu.times.shape[1]] + 1


@inline
def _note(menu: _Menu, kind: int, time: float) -> None:
    menu.times[kind, menu.accepts[kind] % menu.times.shape[1]] = time
    menu.accepts[kind] += 1


@inline
def _chance(expected: float) -> float:
    """How far a count may stray by chance."""
    return 4 * math.sqrt(expected)


@inline
def _is_flooded(path: Any) -> bool:
    """Whether a path in hertz has kept far more since the last tick than its rate explains. It waits for the next."""
    if path.rate_hz == 0:
        return False
    return path.kept >= 2 * path.rate_hz * max(path.step_s, _TICK_S) + _chance(path.rate_hz * path.horizon_s)


@inline
def _steepened(value: float, knee: float, slope: float) -> float:
    """`value` up to `knee` on either side of zero, and from there on at this slope."""
    if abs(value) <= knee:
        return value
    return math.copysign(knee + (abs(value) - knee) * slope, value)


@routine
def _tick(menu: _Menu, time: float) -> None:
    menu.values[_NEXT_TICK] = time + _TICK_S
    always_hz = 0.0
    for path in menu.paths:
        if np.isnan(path.updated) or (path.span_s == 0 and path.eligible == 0):
            path.updated = time
        elif path.eligible > 0:
            # A pause counts for little, or it would be made up for by a burst. Time that always moves in long steps
            # (whole seconds, or one stamp for each message) is no pause.
            step_s = min(time - path.updated, max(path.horizon_s / 5, 5 * path.step_s))
            path.step_s = max(step_s, 0.8 * path.step_s)
            horizon_s = max(path.horizon_s, 3 * path.step_s)
            decay = math.exp(-step_s / horizon_s)
            path.inputs, path.span_s = path.inputs * decay + path.eligible * path.share, path.span_s * decay + step_s
            if path.rate_hz:
                level, scale = path.rate_hz * path.span_s / path.inputs, 2 * path.rate_hz * horizon_s
                haste = min(_HASTE, horizon_s / (3 * path.step_s))  # long steps would overshoot
                chance = _chance(path.rate_hz * horizon_s)
                owed = _steepened(path.credit, chance, 1 / haste) + path.rate_hz * step_s - path.kept
                path.credit = min(_steepened(owed, chance, haste), max(-scale * math.log(level), 0))
                path.credit = max(path.credit, -20 * scale)
                path.level = min(level * math.exp(path.credit / scale) * (1 + 1e-12), 1)
                if path.credit > 0:  # a small window, or ties, may give no p-value as small as the level
                    path.level = max(path.level, path.least_p)
                path.least_p = min(path.least_p / decay, 1)
            path.updated, path.eligible, path.kept = time, 0, 0
        if path.always and not path.shadow and path.span_s > 0:
            always_hz += path.inputs / path.span_s
    # Room for the `always` rate and its fluctuations, but never more than half of what that rate leaves to the others.
    cap = menu.limits[_ALL]
    margin = min(4 * math.sqrt(always_hz) + 1, (cap - always_hz) / 2) if always_hz else 0.0
    menu.values[_RESERVED] = min(always_hz + margin, cap)
