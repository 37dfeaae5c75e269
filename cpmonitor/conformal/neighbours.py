"""The score of a class by nearest neighbours: the least K such that it labels one of the K nearest points."""

import numpy as np

from cpmonitor.conformal.compiled.jit import inline, kernel, signed, unsigned
from cpmonitor.conformal.compiled.structs import FloatRows, Floats, Ints, Struct
from cpmonitor.conformal.compiled.vectors import load, store, zeros

_BLOCK = 32  # points whose distances are summed in registers
_INFINITY = int(np.float64(np.inf).view(np.int64))


class Neighbourhood(Struct):
    """
    >>> Neighbourhood(np.array([[0.0, 1.0, 5.0]]), np.array([0, 0, 1]), classes=3).ranks(np.array([[0.2]]))
    array([[1., 3., 4.]])
    """

    blocks: FloatRows  # each has one axis after another. The points are in order of class, and then infinitely far
    starts: Ints  # of each class's points, and their end
    distances: Floats  # scratch space

    def __init__(self, points: np.ndarray, labels: np.ndarray, classes: int) -> None:
        """The points are columns."""
        order = np.argsort(labels, kind="stable")
        padded = np.pad(points[:, order], ((0, 0), (0, -len(labels) % _BLOCK)), constant_values=np.inf)
        by_block = padded.reshape(len(points), -1, _BLOCK).swapaxes(0, 1)
        self.blocks = np.ascontiguousarray(by_block).reshape(len(by_block), -1)
        self.starts = np.searchsorted(labels[order], np.arange(classes + 1)).astype(np.int64)
        self.distances = np.zeros(padded.shape[1])

    def ranks(self, embeddings: np.ndarray) -> np.ndarray:
        """By embedding and class."""
        ranks = np.empty((len(embeddings), len(self.starts) - 1))
        _rank_classes(self, embeddings, ranks)
        return ranks


@kernel
def _rank_classes(points: Neighbourhood, embeddings: np.ndarray, ranks: np.ndarray) -> None:
    distances = points.distances
    for row in range(len(embeddings)):
        _measure(points, embeddings[row])
        for label in range(ranks.shape[1]):
            nearest = _least(distances, points.starts[label], points.starts[label + 1])
            nearer = 0
            for point in range(unsigned(len(distances))):
                nearer += distances[point] < nearest
            ranks[row, label] = 1 + nearer


@inline
def _measure(points: Neighbourhood, embedding: np.ndarray) -> None:
    """Squared distances. A matrix product would round differently for different batch sizes."""
    for index in range(len(points.blocks)):
        block, total = points.blocks[index], zeros(_BLOCK)
        for axis in range(len(embedding)):
            difference = load(block, axis * _BLOCK, _BLOCK) - embedding[axis]
            total = total + difference * difference
        store(points.distances, index * _BLOCK, total)


@inline
def _least(distances: np.ndarray, start: int, stop: int) -> float:
    """The bits of distances have their order, and a loop over integers takes several at once."""
    least = _INFINITY
    for point in range(unsigned(start), unsigned(stop)):
        least = min(least, signed(np.float64(distances[point]).view(np.int64)))
    return np.int64(least).view(np.float64)
