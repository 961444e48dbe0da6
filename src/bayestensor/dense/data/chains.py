"""The data seen along one chain order, in the engine's units: all that a sweep needs from it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.products import Distance, Projection
from bayestensor.dense.data.sources import Source
from bayestensor.dense.train.reorder import reordered
from bayestensor.dense.train.shapes import middle_cut
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array


class Chain:
    """The data, or its orthogonal projection on a subspace, which leaves out the sum of squares `lost`.

    A model inside that subspace has the same ELBO on the projection as on the data.
    """

    shape: tuple[int, ...]
    """The sizes along the chain of what is held. `sizes` has those of the data."""

    def __init__(self, observations: Observations, order: Sequence[int], lost: float) -> None:
        self.observations, self.order, self.lost = observations, tuple(order), lost
        self.sizes = tuple(observations.shape[axis] for axis in order)

    def contractions(self, cores: list[Array]) -> Iterator[Array]:
        """For each mode from left to right, the data contracted with all the other cores.

        Each has the shape of its core. The caller may replace that core in `cores` before it takes the next.
        """
        raise NotImplementedError

    def distance(self, cores: Cores) -> float:
        """The norm of what is held less the train, to full precision."""
        raise NotImplementedError

    def residual(self, cores: Cores) -> float:
        """‖data − train‖², to full precision."""
        return self.lost + self.distance(cores) ** 2


class ArrayChain(Chain):
    """An array cut near the middle of the chain: one product with each half serves all cores of the other."""

    def __init__(
        self, observations: Observations, order: Sequence[int], source: Source, lost: float = 0.0
    ) -> None:
        super().__init__(observations, order, lost)
        self.source = source
        self.shape = tuple(source.shape[axis] for axis in order)
        self.cut = middle_cut(self.shape)

    def project(self, cores: Cores, axes: Sequence[int], kept: Sequence[int]) -> Array:
        """One pass: the data summed over `axes` against half a train, `(open bond, cells of kept)`."""
        (product,) = self.source.compute(Projection(cores, axes, kept))
        product = product.reshape(len(product), -1)
        product /= self.observations.unit
        return product

    def contractions(self, cores: list[Array]) -> Iterator[Array]:
        cut = self.cut
        left_axes, right_axes = self.order[:cut], self.order[cut:]
        yield from _left_contractions(self.project(cores[cut:], right_axes, left_axes).T, cores, cut)
        yield from _right_contractions(self.project(cores[:cut], left_axes, right_axes), cores, cut)

    def distance(self, cores: Cores) -> float:
        unit = self.observations.unit
        (distance,) = self.source.compute(Distance([*cores[:-1], cores[-1] * unit], self.order))
        return float(distance) / unit


class TrainChain(Chain):
    """Data held as a train, already in the engine's units. The array is never formed."""

    def __init__(self, observations: Observations, order: Sequence[int], cores: Cores, lost: float) -> None:
        super().__init__(observations, order, lost)
        self.cores = [np.ascontiguousarray(core) for core in cores]
        self.shape = tuple(core.shape[1] for core in cores)

    @classmethod
    def of(cls, observations: Observations, order: Sequence[int], train: Train) -> TrainChain:
        """The observed train along `order`."""
        cores = algebra.left_orthogonalize(reordered(train, order))[0]
        cores[-1] *= math.sqrt(observations.energy) / (np.linalg.norm(cores[-1]) or 1.0)
        return cls(observations, order, cores, 0.0)

    def contractions(self, cores: list[Array]) -> Iterator[Array]:
        ends, overlap = [], np.ones((1, 1))
        for held, core in zip(self.cores[::-1], cores[::-1], strict=True):
            ends.append((held.reshape(-1, held.shape[2]) @ overlap).reshape(len(held), -1))
            overlap = ends[-1] @ core.reshape(len(core), -1).T
        overlap = np.ones((1, 1))
        for mode, held in enumerate(self.cores):
            yield (overlap @ ends.pop()).reshape(cores[mode].shape)
            begun = (overlap @ held.reshape(len(held), -1)).reshape(-1, held.shape[2])
            overlap = cores[mode].reshape(len(begun), -1).T @ begun

    def distance(self, cores: Cores) -> float:
        return algebra.norm(algebra.add(self.cores, [*cores[:-1], -cores[-1]]))


def _left_contractions(projected: Array, cores: list[Array], cut: int) -> Iterator[Array]:
    """From the data contracted with the right half, `(cells left of the cut, rank)`."""
    stack = [projected]
    for core in cores[cut - 1 : 0 : -1]:
        stack.append(stack[-1].reshape(-1, core[0].size) @ core.reshape(len(core), -1).T)
    yield stack.pop().reshape(cores[0].shape)
    left = np.ones((1, 1))
    for mode in range(1, cut):
        before = cores[mode - 1]
        left = (left @ before.reshape(len(before), -1)).reshape(-1, before.shape[2])
        yield (left.T @ stack.pop().reshape(len(left), -1)).reshape(cores[mode].shape)


def _right_contractions(projected: Array, cores: list[Array], cut: int) -> Iterator[Array]:
    """From the data contracted with the left half, `(rank, cells right of the cut)`."""
    stack = [np.ones((1, 1))]
    for core in cores[:cut:-1]:
        stack.append((core.reshape(-1, core.shape[2]) @ stack[-1]).reshape(len(core), -1))
    for mode in range(cut, len(cores) - 1):
        shape = cores[mode].shape
        projected = projected.reshape(math.prod(shape[:2]), -1)
        yield (projected @ stack.pop().T).reshape(shape)
        projected = cores[mode].reshape(len(projected), -1).T @ projected
    yield projected.reshape(cores[-1].shape)
