"""Values that have nothing to do with the rest, such as -9999 for "unknown". A heavy tail has none of them."""

import numpy as np

_GAP = 8  # times further from the median than the value before
_ABSURD = 1e4  # times further from the median than three quarters of the values, with or without a gap


def wild(values: np.ndarray) -> np.ndarray:
    """Marks at most a quarter of the values: those beyond a wide gap.

    >>> wild(np.array([1.0, 2, 3, -9999, 4, 5, 6, 20])).nonzero()[0].tolist()
    [3]
    """
    distances = np.abs(values - np.median(values))
    inner_count = len(values) * 3 // 4
    outer = np.sort(np.partition(distances, inner_count)[inner_count:])
    if not outer[0] > 0:  # most values are equal, so nothing says how far is far
        return np.zeros(len(values), bool)
    is_beyond = (outer[1:] > _GAP * outer[:-1]) | (outer[1:] > _ABSURD * outer[0])
    return distances > (outer[is_beyond.argmax()] if is_beyond.any() else np.inf)


def wild_numbers(feature: np.ndarray) -> np.ndarray:
    """`wild`, among the values of a feature that are numbers."""
    marks = np.isfinite(feature)
    if marks.any():
        marks[marks] = wild(feature[marks])
    return marks
