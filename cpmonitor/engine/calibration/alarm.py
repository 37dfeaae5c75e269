"""One group's drift alarm: a detector on the scores, one on each summary of the model's outputs, and their incidents.

Rules:
- The detectors share the monitor's false-alarm budget: half for the scores, half among the outputs.
- Scores are judged within the cells of a partition that changes seldom, because counts cannot be re-routed.
- An incident lasts while any detector's alarm is on. If the scores' detector joins in, it describes the incident.
- With a partition, outputs that move along with a feature are reported apart and raise no alarm.
- Each detector runs ahead of the decisions, and pauses where its alarm turns on or off. When the decisions get there,
  Python heeds it.
"""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from cpmonitor.conformal.compiled.jit import inline
from cpmonitor.conformal.compiled.structs import Struct, Structs
from cpmonitor.conformal.draws import Purpose, stream
from cpmonitor.conformal.drift.bets import Change
from cpmonitor.conformal.drift.diagnostics import clear_difference, cluster, distance
from cpmonitor.conformal.drift.e_detector import Detector, Watched, watch
from cpmonitor.conformal.partition.conformal_tree import as_numbers
from cpmonitor.conformal.partition.partition import Partition, Placed
from cpmonitor.conformal.window.ring import Ring, next_row, space_in
from cpmonitor.engine.calibration.context import Context
from cpmonitor.engine.calibration.references import Sample
from cpmonitor.engine.ingest.batch import Batch
from cpmonitor.engine.reporting.leaf_rules import leaf_rules
from cpmonitor.engine.reporting.notices import of_group
from cpmonitor.engine.reporting.snapshot import Incident
from cpmonitor.engine.settings.settings import DERIVED_FEATURES

_LEAST_CALM = 2000
_RECENT_ROWS = 8192
_SCORES = 0  # the first detector; the others watch the summaries
_PROGRESS = np.dtype([("ahead", "i8"), ("heeded", "?")], align=True)
_PHRASES = {
    "up": "moved up by about {:.2g} standard deviations",
    "down": "moved down by about {:.2g} standard deviations",
    "wider": "spread about {:.2g} times as wide",
    "narrower": "narrowed to about {:.2g} of the spread",
    "upper tail": "grew an upper tail of about {:.2%} of events",
    "lower tail": "grew a lower tail of about {:.2%} of events",
}


class Alarm(Struct):
    detectors: Structs[Detector]
    progress: Annotated[np.ndarray, _PROGRESS, 1]  # by detector: rows that it is ahead, and its alarm as last heeded
    partition: Partition
    recent: Ring | None  # of a position and its features, if there are features
    is_on: bool

    def __init__(self, context: Context, group: str) -> None:
        settings = context.settings
        self._context = context
        self._group = group
        self._sources = ("scores", *context.task.nonconformity.summary_names)
        outputs = len(self._sources) - 1
        shares = [0.5, *[0.5 / outputs] * outputs] if outputs else [1.0]
        cells = [settings.class_windows, *[1] * outputs]
        calm = max(settings.window, _LEAST_CALM)  # by then the window holds nothing from before the change
        self.detectors = Structs(
            Detector(cells[index], stream(settings.seed, Purpose.DRIFT, index), share, calm)
            for index, share in enumerate(shares)
        )
        self.progress = np.zeros(len(shares), _PROGRESS)
        self.partition = Partition.single_leaf(len(settings.features))
        self.recent = Ring(_RECENT_ROWS, 1 + len(settings.features)) if settings.features else None
        self.incident: Incident | None = None
        self._raised = [False] * len(shares)  # by detector: it is part of the incident
        self._replace_at = 0

    @property
    def scores_alarm(self) -> bool:
        return self._raised[_SCORES]

    def heed(self, position: int, time: float) -> Change | None:
        """Act on the detectors that turned on or off at this event. Returns the change, if the scores' turned on."""
        change = None
        for index, (ahead, heeded) in enumerate(self.progress.tolist()):
            detector = self.detectors[index]
            if ahead or detector.alarm == heeded:
                continue
            self.progress["heeded"][index] = detector.alarm
            if not detector.alarm:
                self._clear(index, position)
                continue
            found, positions = detector.explain()
            self._raise(index, found, positions, position, time)
            if index == _SCORES:
                change = found
        return change

    def end(self, position: int, why: str) -> None:
        if self.incident:
            self._context.log.report(replace(self.incident, ended=position), self.incident, why)
            self._set_incident(None)

    def make_space(self) -> None:
        for detector in self.detectors:
            detector.make_space()
        if self.recent is not None:
            self.recent.make_space()

    def prime(self, sample: Sample) -> None:
        """Make a reference the history that the stream is compared with."""
        size = len(sample.positions)
        cells = sample.rings * np.uint32(self.partition.leaves) + self.partition.route(sample.features)
        streams = [(cells, self.partition.standardise(sample.features, sample.raw))]
        streams += [(np.zeros(size, np.uint32), values.copy()) for values in sample.summaries.T]
        for detector, (cells, values) in zip(self.detectors, streams, strict=False):
            detector.prime(Watched(cells, values, np.ones(size, bool), np.zeros(size), sample.positions))

    def offer(self, partition: Partition, count: int, insist: bool = False) -> None:
        """Take a new partition if the count has doubled since the last, or if there has been an incident."""
        if (insist or count >= self._replace_at) and not partition.same_as(self.partition):
            self.detectors[_SCORES].restart(self._context.settings.class_windows * partition.leaves)
            self.partition = partition
            self._replace_at = 2 * count

    def feature_shifts(self, fitted_on: np.ndarray) -> dict[str, float]:
        if self.recent is None or min(len(self.recent), len(fitted_on)) < 100:
            return {}
        recent = self.recent.content()[-1024:, 1:]
        pairs = zip(self._context.settings.features, as_numbers(recent).T, as_numbers(fitted_on).T, strict=True)
        return {name: distance(now, then) for name, now, then in pairs}

    def _raise(self, index: int, change: Change, positions: np.ndarray, position: int, time: float) -> None:
        log, source = self._context.log, self._sources[index]
        onset = int(positions.min())
        rows = np.zeros((0, 1)) if self.recent is None else self.recent.content()
        moved = self._moved_features(rows, onset, 1e-3 if index == _SCORES else 0.1)
        cells: tuple[str, ...] = ()
        if index == _SCORES:
            cells = self._hot_spots(rows, positions[change.striking]) or self._names(change.cells)
        summary = f"{source.replace('_', ' ')} {_PHRASES[change.kind].format(change.size)} from about event {onset:,}"
        if cells:
            summary += f", where {' or '.join(cells[:3])}"
        if moved:
            summary += f"; {', '.join(moved)} moved too"
        summary = of_group(self._group, summary)
        a_feature_explains_it = index != _SCORES and set(moved) - {*DERIVED_FEATURES, "prediction"}
        if a_feature_explains_it:
            log.notify("features_moved", summary, position, group=self._group, features=list(moved))
            return
        self._raised[index] = True
        if self.incident is None or index == _SCORES:
            when = None if np.isnan(time) else time
            found = Incident(
                self._group, source, change.kind, change.size, position, onset, when, cells, moved, summary
            )
            log.report(found, replaces=self.incident)
            self._set_incident(found)
        if index == _SCORES:
            self._replace_at = 0

    def _clear(self, index: int, position: int) -> None:
        self._raised[index] = False
        if not any(self._raised):
            self.end(position, "calm again")

    def _set_incident(self, incident: Incident | None) -> None:
        self.incident = incident
        self.is_on = incident is not None

    def _moved_features(self, rows: np.ndarray, onset: int, chance: float) -> tuple[str, ...]:
        names = self._context.settings.features
        before, after = rows[rows[:, 0] < onset, 1:], rows[rows[:, 0] >= onset, 1:]
        before = before if len(before) >= len(self.partition.sample) // 4 else self.partition.sample
        pairs = zip(names, as_numbers(before).T, as_numbers(after).T, strict=True)
        return tuple(name for name, then, now in pairs if clear_difference(then, now, 0.05, chance))

    def _hot_spots(self, rows: np.ndarray, striking: np.ndarray) -> tuple[str, ...]:
        """Where the events of a new tail crowd together. A fault is seldom kind enough to fill one leaf."""
        chosen, terms = np.isin(rows[:, 0], striking), []
        for (name, known), values in zip(self._context.categories.items(), as_numbers(rows[:, 1:]).T, strict=True):
            if found := cluster(values[chosen], values):
                low, high = found
                if not known:
                    terms.append(
                        f"{name} is missing" if high == -np.inf else f"{name} is about {low:.4g} to {high:.4g}"
                    )
                elif low == high and 0 < low <= len(known):
                    terms.append(f"{name} is {known[int(low) - 1]}")
        return (" and ".join(terms),) if terms else ()

    def _names(self, cells: list[int]) -> tuple[str, ...]:
        settings, rules = self._context.settings, leaf_rules(self.partition, self._context.categories)
        names = []
        for ring, leaf in (divmod(cell, len(rules)) for cell in cells[:10]):
            terms = [f"class is {settings.class_names[ring]}"] if settings.class_windows > 1 else []
            if len(rules) > 1:
                terms.append(rules[leaf])
            names.append(" and ".join(terms))
        return tuple(names)

    def state(self) -> dict[str, Any]:
        return {
            "detectors": [detector.state() for detector in self.detectors],
            "raised": list(self._raised),
            "recent": None if self.recent is None else self.recent.content(),
            "replace_at": self._replace_at,
            "partition": self.partition.state(),
            "incident": self.incident and self.incident.state(),
        }

    def restore(self, state: dict[str, Any], same_features: bool) -> None:
        for index, (detector, saved) in enumerate(zip(self.detectors, state["detectors"], strict=True)):
            detector.restore(saved)
            self.progress["heeded"][index] = detector.alarm
        self._raised = list(state["raised"])
        self._set_incident(state["incident"] and Incident.from_state(state["incident"]))
        if not same_features:
            self.detectors[_SCORES].restart(self._context.settings.class_windows)
        elif self.recent is not None:
            self.recent.extend(state["recent"])
            self._replace_at = state["replace_at"]
            self.partition = Partition.from_state(state["partition"])


@inline
def look_ahead(alarm: Alarm, batch: Batch, placed: Placed, start: int, stop: int) -> int:
    """Run the detectors. Returns the row before which the decisions must pause for one of them, or else `stop`."""
    if alarm.recent:
        stop = min(stop, start + space_in(alarm.recent))
    for index, detector in enumerate(alarm.detectors):
        progress = alarm.progress[index]
        if (detector.calm_left > 0) == progress.heeded and start + progress.ahead < stop:
            if index == _SCORES:
                rows = Watched(placed.cells, placed.scores, batch.learns, batch.budget, batch.positions)
            else:
                rows = Watched(
                    batch.first_cell, batch.summaries[index - 1], batch.watched, batch.budget, batch.positions
                )
            progress.ahead = watch(detector, rows, start + progress.ahead, stop, True) - start
        stop = min(stop, start + progress.ahead)
    return stop


@inline
def catch_up(alarm: Alarm, batch: Batch, start: int, stop: int) -> bool:
    """These rows are decided. Returns whether Python must `heed` a detector now."""
    if alarm.recent:
        for row in range(start, stop):
            if batch.predicts[row]:
                at = next_row(alarm.recent)
                alarm.recent.rows[at, 0] = batch.positions[row]
                for column in range(batch.features.shape[1]):
                    alarm.recent.rows[at, 1 + column] = batch.features[row, column]
    must_heed = False
    for index, detector in enumerate(alarm.detectors):
        progress = alarm.progress[index]
        progress.ahead -= stop - start
        must_heed |= progress.ahead == 0 and (detector.calm_left > 0) != progress.heeded
    return must_heed
