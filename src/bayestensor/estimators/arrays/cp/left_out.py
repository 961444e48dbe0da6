"""Slices that say nothing of the components or of the noise, left out of the fit and put back after it.

An empty slice is estimated from the others. A blank one, all zeros, stays zero: fitted, it would pass for
a measurement without any noise.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayestensor.completion.kriging import kriged
from bayestensor.dense.cp.fit import Outcome
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array


@dataclass(frozen=True)
class LeftOut:
    kept: dict[int, Array]
    """A mask for each axis that loses slices."""
    empty: dict[int, Array]

    @classmethod
    def of(cls, informative: Array, observed: Array) -> Self:
        """The slices without an `informative` cell."""
        kept, empty = dict[int, Any](), dict[int, Any]()
        for axis in range(observed.ndim):
            others = tuple(np.delete(range(observed.ndim), axis))
            if (mask := informative.any(others)).any() and not mask.all():
                kept[axis], empty[axis] = mask, ~observed.any(others)
        return cls(kept, empty)

    def taken_from(self, array: Array) -> Array:
        for axis, kept in self.kept.items():
            array = array.compress(kept, axis)
        return array

    def put_back(self, outcome: Outcome) -> Outcome:
        posterior, levels, outliers = outcome.posterior, outcome.noise.levels, outcome.outliers
        for axis, kept in self.kept.items():
            means = np.zeros((len(kept), len(posterior.sizes)))
            means[kept] = posterior.factors[axis]
            covariances = np.zeros((len(kept), packed.packed_size(means.shape[1])))
            if (empty := self.empty[axis]).any():
                found = kriged(means, ~empty, means * posterior.sizes if posterior.sizes.any() else None)
                means[empty] = found.means.clip(min=0) if posterior.nonnegative[axis] else found.means
                covariances[empty] = found.stds[:, None] ** 2 * packed.pack(found.errors.T @ found.errors)
            posterior = posterior.with_rows(axis, kept, means, covariances)
            levels = tuple(_with_mean_levels(table, axis, kept) for table in levels)
            if outliers is not None:
                outliers = outliers.copy()
                outliers[:, axis] = np.flatnonzero(kept)[outliers[:, axis]]
        return outcome._replace(
            posterior=posterior, noise=replace(outcome.noise, levels=levels), outliers=outliers
        )


def _with_mean_levels(table: Array, axis: int, kept: Array) -> Array:
    if table.shape[axis] == 1:
        return table
    extended = np.concatenate([table, table.mean(axis, keepdims=True)], axis)
    return extended.take(np.where(kept, kept.cumsum() - 1, -1), axis)
