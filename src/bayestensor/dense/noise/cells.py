"""What a fit remembers of the cells that it was given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayestensor.dense.noise.model import slice_sums
from bayestensor.foundations.typing import Array


@dataclass(frozen=True)
class CellRecord:
    outliers: Array | None = None
    """`(n, M)` positions of the cells that were set aside."""
    unobserved: Array | None = None
    """A mask with one axis of size 1: the fibres along that axis which have no observed cell."""
    is_nonnegative: bool = False
    empty_slices: tuple[int, ...] = ()
    """For each axis, how many slices have no observed cell."""

    @property
    def n_outliers(self) -> int:
        return 0 if self.outliers is None else len(self.outliers)

    def with_gaps(self, observed: Array) -> Self:
        empty_slices = tuple(int(np.count_nonzero(counts == 0)) for counts in slice_sums(observed))
        return replace(self, unobserved=unobserved_fibres(observed), empty_slices=empty_slices)

    def at(self, places: Mapping[int, Array]) -> Self:
        """For an array whose slices are those at `places` along some axes."""
        outliers = self.outliers
        if outliers is not None:
            for axis, at in places.items():
                rows, slices = np.nonzero(outliers[:, axis, None] == at)
                outliers = outliers[rows]
                outliers[:, axis] = slices
        return replace(self, outliers=outliers)

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def restored(cls, state: dict[str, Any], shape: tuple[int, ...]) -> Self:
        record = cls(**state)
        if record.outliers is not None and not np.all((record.outliers >= 0) & (record.outliers < shape)):
            raise ValueError("An outlier lies outside the array.")
        if record.unobserved is not None and np.broadcast_shapes(record.unobserved.shape, shape) != shape:
            raise ValueError("The unobserved fibres do not have the shape of the array.")
        return record


def unobserved_fibres(observed: Array) -> Array | None:
    """The fibres without an observed cell, along the axis where they exceed chance by the most cells.

    Those inside a wholly missing slice do not speak for an axis, since they run along all the others.
    """
    axes = range(observed.ndim)
    fibres = [np.logical_not(observed.any(axis, keepdims=True)) for axis in axes]
    if observed.ndim < 3 or not any(empty.any() for empty in fibres):
        return None
    inner = observed[np.ix_(*(observed.any(tuple(at for at in axes if at != axis)) for axis in axes))]
    # Gaps that come in patches, as clouds do, run on along a fibre: a Markov chain.
    share, lengths = inner.mean(), correlation_lengths(inner)
    chance = [
        (1 - share) * (1 - 2 * share / (1 + length)) ** (size - 1) * inner.size / size
        for size, length in zip(inner.shape, lengths, strict=True)
    ]
    excess = [
        (np.count_nonzero(~inner.any(axis)) - chance[axis] - 3 * chance[axis] ** 0.5) * size * (size > 1)
        for axis, size in enumerate(inner.shape)
    ]
    return fibres[int(np.argmax(excess))] if max(excess) > 0 else None


def correlation_lengths(observed: Array) -> list[float]:
    """Of the gaps along each axis, in cells, apart from the fibres without an observed cell."""
    counted = np.ones(observed.shape, dtype=bool)
    for axis in np.flatnonzero(np.array(observed.shape) > 1):
        counted &= observed.any(int(axis), keepdims=True)
    pairs = zip(neighbour_correlations(observed, counted), observed.shape, strict=True)
    return [
        (1 + correlation) / max(1 - correlation, 2 / size) if correlation else 1.0
        for correlation, size in pairs
    ]


def neighbour_correlations(mask: Array, counted: Array) -> list[float]:
    """Of a mask with itself one step along each axis, among the `counted` cells; zero within chance."""
    share, correlations = int(np.count_nonzero(mask & counted)) / max(int(np.count_nonzero(counted)), 1), []
    for axis in range(mask.ndim):
        states, known = np.moveaxis(mask, axis, 0), np.moveaxis(counted, axis, 0)
        pairs = known[1:] & known[:-1]
        n_pairs, n_changes = np.count_nonzero(pairs), np.count_nonzero((states[1:] != states[:-1]) & pairs)
        by_chance = 2 * share * (1 - share) * n_pairs
        correlation = 1 - n_changes / by_chance if by_chance else 0.0
        correlations.append(correlation if correlation * math.sqrt(by_chance) > 3 else 0.0)
    return correlations
