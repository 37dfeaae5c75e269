"""Nonconformity scores of every class for each event, and the bands from which a label's score is measured."""

import numpy as np

from cpmonitor.conformal.compiled.jit import inline, kernel, signed, unsigned

_CLASS_BITS = 2**12 - 1  # enough for `limits.MAX_CLASSES`


def adaptive(probs: np.ndarray, draws: np.ndarray, penalty: float = 0.0, free_ranks: int = 0) -> np.ndarray:
    """APS (Romano, Sesia and Candès): the mass ranked above a class, plus a random part of its own.

    With a `penalty` for each rank past `free_ranks` it is RAPS (Angelopoulos, Bates, Malik and Jordan).

    >>> adaptive(np.array([[0.2, 0.7, 0.1]]), draws=np.array([0.5]))
    array([[0.8 , 0.35, 0.95]])
    """
    order = np.empty(probs.shape, np.int64)
    _sort_keys(probs, order)
    order.sort(axis=1)  # NumPy sorts numbers many times faster than it finds their stable order
    scores = np.empty_like(probs)
    _adaptive(probs, order, draws, penalty, free_ranks, scores)
    return scores


@kernel
def _sort_keys(probs: np.ndarray, keys: np.ndarray) -> None:
    """Integers that fall as a probability rises, with its class in place of their lowest bits."""
    for row in range(unsigned(len(probs))):
        for label in range(unsigned(probs.shape[1])):
            bits = signed(np.float64(probs[row, label] + 0.0).view(np.int64))
            keys[row, label] = ~(bits | _CLASS_BITS) | signed(label)


@kernel
def _adaptive(
    probs: np.ndarray, keys: np.ndarray, draws: np.ndarray, penalty: float, free_ranks: int, scores: np.ndarray
) -> None:
    for row in range(len(probs)):
        _keys_to_order(probs[row], keys[row])
        adaptive_scores(probs[row], keys[row], draws[row], penalty, free_ranks, scores[row])


@inline
def _keys_to_order(probs: np.ndarray, keys: np.ndarray) -> None:
    """Sorted keys become their classes. An insertion sort puts right those that differ only in the bits given up."""
    for rank in range(len(keys)):
        label = keys[rank] & _CLASS_BITS
        place = rank
        while place > 0 and probs[unsigned(keys[place - 1])] < probs[label]:
            keys[place] = keys[place - 1]
            place -= 1
        keys[place] = label


@inline
def adaptive_scores(
    probs: np.ndarray, order: np.ndarray, draw: float, penalty: float, free_ranks: int, scores: np.ndarray
) -> None:
    """`adaptive` for one event, whose classes are in `order` from the likeliest down."""
    above = 0.0
    for rank, label in enumerate(order):
        scores[label] = above + draw * probs[label] + penalty * max(0, rank + 1 - free_ranks)
        above += probs[label]


@kernel
def note_likeliest(probs: np.ndarray, summaries: np.ndarray) -> None:
    """Write each row's largest probability, and the first class that has it."""
    classes = unsigned(probs.shape[1])
    for row in range(unsigned(len(probs))):
        top = 0
        for label in range(classes):  # the bits of probabilities have their order, and this loop takes several at once
            top = max(top, signed(np.float64(probs[row, label]).view(np.int64)))
        first = classes
        for label in range(classes):
            first = min(first, label if probs[row, label] == np.int64(top).view(np.float64) else classes)
        summaries[0, row] = probs[row, first]
        summaries[1, row] = first


@kernel
def point_bands(sent: np.ndarray, bands: np.ndarray, summaries: np.ndarray) -> None:
    """Write a band of no width at each prediction. A second column of `sent` is the scale, which is otherwise 1."""
    has_scale = sent.shape[1] > 1
    for row in range(unsigned(len(sent))):
        bands[row, 0] = bands[row, 1] = summaries[0, row] = sent[row, 0]
        bands[row, 2] = 1.0
        if has_scale:
            bands[row, 2] = summaries[1, row] = sent[row, 1]
