"""Positions of which no cell was observed, from the others: a Gaussian process over the grid of some axes.

Nothing in a train ties a slice to its neighbours, or to the others' level. Here the kernel is a constant
plus a product over the axes plus a nugget. Each axis has a Matérn correlation, whose range is zero unless the
data shows the axis to be ordered. All numbers of a position share the kernel.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from bayestensor.dense.data.blocks import Where, grid
from bayestensor.dense.train.shapes import reduced_sizes
from bayestensor.foundations.typing import Array

_BLOCK_POSITIONS = 192
_NUGGETS = (1.0, 0.2, 4e-2, 8e-3, 1e-3, 1e-4, 1e-6)
_SHARED = (0.0, 0.2, 1.0, 5.0)
# A constant with a higher variance than this is taken off first, which loses nothing and keeps the digits.
_VAGUE = 1e3


class Kriged(NamedTuple):
    means: Array
    """`(empty, k)`, in C order of the positions."""
    stds: Array
    """`(empty,)`"""
    errors: Array
    """`(any, k)` leave-one-out errors, such that a position's covariance is its `stds`² errorsᵀ errors."""


class _Axis(NamedTuple):
    range: float = 0.0
    is_smooth: bool = False
    shared: float = 0.0
    """The variance of what all positions on this axis have in common."""

    def kernel(self, size: int) -> Array:
        steps = np.arange(size) / (self.range or np.finfo(float).eps)
        return linalg.toeplitz((1 + self.is_smooth * steps) * np.exp(-steps) + self.shared) / (
            1 + self.shared
        )


class _Kernel(NamedTuple):
    axes: tuple[_Axis, ...]
    nugget: float
    constant: float

    def matrix(self, shape: tuple[int, ...]) -> Array:
        product = functools.reduce(
            np.kron, (axis.kernel(size) for axis, size in zip(self.axes, shape, strict=True))
        )
        return (product + self.nugget * np.eye(len(product))) / (1 + self.nugget) + self.constant


def kriged(rows: Array, seen: Array, comparable: Array | None = None) -> Kriged:
    """`rows` is `(*seen.shape, k)`. The kernel is learned from `comparable`: the rows, in equal units."""
    comparable = rows if comparable is None else comparable
    comparable = comparable / (np.abs(comparable[seen]).max() or 1.0)
    known, count = comparable[seen], int(np.count_nonzero(seen))
    average = known.mean(axis=0)
    spread = np.square(known - average).sum() / max(count - 1, 1)
    constant = max(average @ average / spread - 1 / count, 0.0) if spread else math.inf
    offset = rows[seen].mean(axis=0) * (constant > _VAGUE)
    blocks = list(grid(seen.shape, reduced_sizes(seen.shape, _BLOCK_POSITIONS)))
    fullest = max(blocks, key=lambda where: np.count_nonzero(seen[where]))
    centred = comparable[fullest][seen[fullest]] - average * (constant > _VAGUE)
    kernel = _best_kernel(centred, seen[fullest], min(constant, _VAGUE))

    places, n_empty = np.cumsum(~seen).reshape(seen.shape) - 1, seen.size - count
    means, variances, errors = np.zeros((n_empty, rows.shape[-1])), np.zeros(n_empty), []
    for where in (where for where in blocks if where == fullest or not seen[where].all()):
        around = _with_margin(where, seen.shape)
        wanted = np.zeros(seen.shape, dtype=bool)
        wanted[where] = ~seen[where]
        matrix, given, asked = kernel.matrix(seen[around].shape), seen[around].ravel(), wanted[around].ravel()
        inverse, values = np.linalg.inv(matrix[np.ix_(given, given)]), rows[around][seen[around]] - offset
        weights = matrix[np.ix_(asked, given)] @ inverse
        means[places[wanted]] = weights @ values + offset
        variances[places[wanted]] = matrix[0, 0] - np.sum(weights * matrix[np.ix_(asked, given)], axis=1)
        errors.append(inverse @ values / np.sqrt(inverse.diagonal())[:, None])
    # A lone position says nothing of the spread but its own size.
    pooled = np.concatenate(errors) if count > 1 else rows[seen]
    return Kriged(
        means, np.sqrt(variances.clip(0) * student(max(count - 1, 1))), pooled / math.sqrt(len(pooled))
    )


def student(degrees: float) -> float:
    """For a variance learned with these degrees of freedom: what gives a normal the 90% interval of t."""
    return float(special.stdtrit(degrees, 0.95) / special.ndtri(0.95)) ** 2


def _best_kernel(rows: Array, seen: Array, constant: float) -> _Kernel:
    """By coordinate ascent on the likelihood, with the variance profiled out. A range costs log n (BIC)."""
    scatter, given, count = rows @ rows.T, seen.ravel(), len(rows)
    kernel = _Kernel((_Axis(),) * seen.ndim, _NUGGETS[2], constant)
    centred = scatter - scatter.mean(axis=0) - scatter.mean(axis=1)[:, None] + scatter.mean()
    if count < 3 or np.trace(centred) <= 0:
        return kernel
    n_outputs = np.trace(centred) ** 2 / np.vdot(centred, centred)

    @functools.cache
    def cost(kernel: _Kernel) -> float:
        factor = linalg.cho_factor(kernel.matrix(seen.shape)[np.ix_(given, given)])
        misfit = count * math.log(np.trace(linalg.cho_solve(factor, scatter))) / 2
        price = sum(axis.range > 0 for axis in kernel.axes) * math.log(count)
        return n_outputs * (np.log(factor[0].diagonal()).sum() + misfit) + price

    def with_axis(at: int, **changes: Any) -> _Kernel:
        return kernel._replace(
            axes=(*kernel.axes[:at], kernel.axes[at]._replace(**changes), *kernel.axes[at + 1 :])
        )

    for _ in range(2):
        for at, size in enumerate(seen.shape):
            if seen.ndim > 1:
                kernel = min((with_axis(at, shared=shared) for shared in _SHARED), key=cost)
            options = itertools.product([0.0, *2.0 ** np.arange(-1, math.log2(2 * size))], (False, True))
            kernel = min(
                (with_axis(at, range=reach, is_smooth=smooth) for reach, smooth in options), key=cost
            )
        kernel = min((kernel._replace(nugget=nugget) for nugget in _NUGGETS), key=cost)
    return kernel


def _with_margin(where: Where, shape: tuple[int, ...]) -> Where:
    margins = [(part.stop - part.start) // 2 + 1 if len(shape) < 3 else 0 for part in where]
    return tuple(
        slice(max(part.start - more, 0), part.stop + more) for part, more in zip(where, margins, strict=True)
    )
