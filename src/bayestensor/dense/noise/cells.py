"""What a fit remembers of the cells that it was given."""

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
    chance = [(1 - inner.mean()) ** size * inner.size / size for size in inner.shape]
    excess = [
        (np.count_nonzero(~inner.any(axis)) - chance[axis] - 3 * chance[axis] ** 0.5) * size * (size > 1)
        for axis, size in enumerate(inner.shape)
    ]
    return fibres[int(np.argmax(excess))] if max(excess) > 0 else None
