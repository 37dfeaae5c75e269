"""The task that some settings name."""

from cpmonitor.engine.settings.settings import Settings
from cpmonitor.engine.tasks.anomaly import Anomaly
from cpmonitor.engine.tasks.classification import Classification
from cpmonitor.engine.tasks.kinds import FLAGS, INTERVALS, SETS
from cpmonitor.engine.tasks.regression import Regression
from cpmonitor.engine.tasks.task import Task

_TASKS: dict[int, type[Task]] = {FLAGS: Anomaly, SETS: Classification, INTERVALS: Regression}


def new_task(settings: Settings) -> Task:
    return _TASKS[settings.kind.emits](settings)
