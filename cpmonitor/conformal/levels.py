"""How many scores a level needs, and how strict a level must be to hold with a given assurance."""

import math

import numpy as np


def scores_needed(alpha: float, assurance: float | None = None) -> int:
    """The least window that can flag anything.

    >>> scores_needed(0.1), scores_needed(0.1, assurance=0.95)
    (9, 29)
    """
    if assurance is not None:
        return math.ceil(math.log1p(-assurance) / math.log1p(-alpha))
    guess = math.ceil(1 / alpha)
    return next((size - 1 for size in (guess - 1, guess) if 1 / size <= alpha), guess)


def errors_allowed(size: int, level: float) -> int:
    """The largest m with m / (size + 1) <= level: the threshold is the m-th largest of `size` scores.

    It uses the division that p-values use, so the two always agree.

    >>> errors_allowed(99, 0.1), errors_allowed(24, 0.44)
    (10, 11)
    """
    count = min(int(max(level, 0.0) * (size + 1)) + 1, size + 1)
    while count > 0 and count / (size + 1) > level:
        count -= 1
    return count


def assured_sizes(alpha: float, assurance: float, window: int) -> np.ndarray:
    """Entry m - 1 is the least window whose m-th largest score errs at most `alpha` with probability `assurance`.

    That threshold's error rate is Beta(m, n + 1 - m), so n is the wait for m successes: a negative binomial quantile.
    """
    from scipy.stats import nbinom

    allowed = np.arange(1, int(alpha * window + 6 * math.sqrt(alpha * window)) + 3)
    return (allowed + nbinom.ppf(assurance, allowed, alpha)).astype(np.int64)
