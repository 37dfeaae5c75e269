"""A path in hertz on a frozen window, whose p-values move with the scores."""

import numpy as np
import pytest

from cpmonitor import Monitor

INPUT_HZ = 20_000


def accept_times(shift):
    """The scores are shifted from second 4 to second 10, of 16."""
    rng = np.random.default_rng(0)
    monitor = Monitor(task="anomaly", window=20_000, trigger={"paths": {"budget": {"rate_hz": 100}}})
    monitor.process({"score": rng.normal(size=INPUT_HZ), "time": np.linspace(-1, 0, INPUT_HZ)})
    monitor.freeze()
    time = np.arange(16 * INPUT_HZ) / INPUT_HZ
    score = rng.normal(size=len(time)) + shift * ((time >= 4) & (time < 10))
    return time[monitor.process({"score": score, "time": time})["accept"]]


@pytest.mark.parametrize("shift", [-3, -1, 0, 1, 3])
def test_the_rate_is_back_two_seconds_after_the_scores_move(shift):
    counts = np.histogram(accept_times(shift), np.arange(2, 17, 2))[0]
    settled = counts[[0, 2, 3, 5, 6]]
    assert np.abs(settled - 200).max() < 4 * np.sqrt(200)
    assert counts.max() < 2 * 200  # and there is no flood meanwhile
