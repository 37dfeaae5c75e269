"""The evidence that one trial gives for a rate that was seen, against one that was expected."""

import numpy as np


def divergence(seen: np.ndarray, expected: np.ndarray | float) -> np.ndarray:
    """Kullback-Leibler, of two coins. Times twice the number of trials, it is the binomial deviance.

    >>> divergence(np.array([0.0, 0.5, 1.0]), 0.5).round(3).tolist()
    [0.693, 0.0, 0.693]
    """
    tiny = 1e-300
    of_hits = seen * np.log((seen + tiny) / (expected + tiny))
    of_others = (1 - seen) * np.log((1 - seen + tiny) / (1 - expected + tiny))
    return of_hits + of_others
