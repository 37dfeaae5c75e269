"""Nonconformity scores of every class, for each event. Larger is stranger."""

import numpy as np

from cpmonitor.conformal.compiled.jit import inline, kernel


def adaptive(probs: np.ndarray, draws: np.ndarray, penalty: float = 0.0, free_ranks: int = 0) -> np.ndarray:
    """APS (Romano, Sesia and Candès): the mass ranked above a class, plus a random part of its own.

    With a `penalty` for each rank past `free_ranks` it is RAPS (Angelopoulos, Bates, Malik and Jordan).

    >>> adaptive(np.array([[0.2, 0.7, 0.1]]), draws=np.array([0.5]))
    array([[0.8 , 0.35, 0.95]])
    """
    scores = np.empty_like(probs)
    _adaptive(probs, np.argsort(-probs, axis=1, kind="stable"), draws, penalty, free_ranks, scores)
    return scores


def neighbour_ranks(embeddings: np.ndarray, reference: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """The least K such that a class labels one of the K nearest points, the columns of `reference`."""
    scores = np.empty((len(embeddings), classes))
    _neighbour_ranks(embeddings, reference, labels, np.empty(len(labels)), scores)
    return scores


@kernel
def _adaptive(
    probs: np.ndarray, order: np.ndarray, draws: np.ndarray, penalty: float, free_ranks: int, scores: np.ndarray
) -> None:
    for row in range(len(probs)):
        adaptive_scores(probs[row], order[row], draws[row], penalty, free_ranks, scores[row])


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
def _neighbour_ranks(
    embeddings: np.ndarray, reference: np.ndarray, labels: np.ndarray, distances: np.ndarray, scores: np.ndarray
) -> None:
    # Plain loops: a matrix product would round differently for different batch sizes.
    for row in range(len(embeddings)):
        distances[:] = 0
        for axis in range(len(reference)):
            coordinate, line = embeddings[row, axis], reference[axis]
            for point in range(len(labels)):
                distances[point] += (line[point] - coordinate) ** 2
        scores[row, :] = np.inf
        for point in range(len(labels)):
            scores[row, labels[point]] = min(scores[row, labels[point]], distances[point])
        for label in range(scores.shape[1]):
            nearest, nearer = scores[row, label], 0
            for point in range(len(labels)):
                nearer += distances[point] < nearest
            scores[row, label] = 1 + nearer


@kernel
def note_likeliest(probs: np.ndarray, summaries: np.ndarray) -> None:
    """Write each row's largest probability, and the first class that has it."""
    for row in range(len(probs)):
        best = 0
        for label in range(1, probs.shape[1]):
            if probs[row, label] > probs[row, best]:
                best = label
        summaries[0, row] = probs[row, best]
        summaries[1, row] = best
