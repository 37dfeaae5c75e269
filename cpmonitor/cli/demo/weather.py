"""Real hourly temperatures, forecast to stay as they were three hours before. The errors follow the sun."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np

from cpmonitor.cli.demo.story import Phase, Step, Story, timeline

DAY_H = 24
HOUR_S = 3600
HORIZON_H = 3
HOURS_IN_A_BIN = 4
FAULT_DEGREES = 10
FIRST_HOUR = 2 * DAY_H  # of the story; a midnight, with readings before it for the forecast
START_S = datetime.fromisoformat("2013-05-12T00:00-04:00").timestamp()  # that midnight

FILLING = Phase(0, "learning", "Two months pass. The windows fill, and the alarm learns what is ordinary.")
ORDINARY = Phase(30, "ordinary days", "Ordinary days. Errors rise and fall with the sun and the weather.")
FAULT = Phase(
    80, "an injected fault", f"An injected fault: for 12 hours the forecast is {FAULT_DEGREES} degrees too warm."
)
MENDED = Phase(92, "it is mended", "The fault is mended, and its incident ends.")
STEP_H = {FILLING: 48, ORDINARY: 24, FAULT: 1, MENDED: 12}  # a step's labels come at its end


def story(seed: int) -> Story:
    settings = {"task": "regression", "alpha": 0.1, "window": 1000, "seed": seed}
    return Story(
        "real temperatures in New York, with a daily cycle",
        {
            "partitioned": {**settings, "partition": {"features": ["hour"]}},
            "one_threshold": {**settings, "adapt": False},
        },
        tuple(f"{hour}-{hour + HOURS_IN_A_BIN} h" for hour in range(0, DAY_H, HOURS_IN_A_BIN)),
        "The daily cycle raises no alarm. The fault does, and its incident ends by itself. One threshold covers some "
        "hours badly, which is a warning; a partition on the hour evens them out.",
        _steps(),
        shows_alarm=True,
    )


def _steps() -> Iterator[Step]:
    readings = np.loadtxt(Path(__file__).with_name("temperatures.txt")).ravel()
    passed_h = 0
    for _, phase in timeline(FILLING, ORDINARY, FAULT, MENDED):
        ids = passed_h + np.arange(STEP_H[phase])
        passed_h += len(ids)
        now = FIRST_HOUR + ids % (len(readings) - FIRST_HOUR)  # the data repeat when they run out
        forecast = readings[now - HORIZON_H]
        if phase is FAULT:
            forecast += FAULT_DEGREES
        known = np.isfinite(forecast + readings[now])
        ids = ids[known]
        truth = readings[now][known]
        hours = ids % DAY_H
        events = {"id": ids, "time": START_S + HOUR_S * ids, "prediction": forecast[known], "hour": hours}
        labels = {"id": ids, "time": events["time"], "label": truth}
        bins = np.full(len(ids), -1) if phase is FAULT else hours // HOURS_IN_A_BIN
        yield Step(phase, events, truth, bins, labels)
