"""The joint covariance of all loadings, by linear response (Giordano, Broderick and Jordan 2015).

The factorised posterior holds the other axes fixed, and so misses that overlapping components can trade shape
and size. The joint precision is D + C: D has a block for each row, and C is the Gauss-Newton coupling between
axes. With D = LLᵀ, the matrix L⁻¹CL⁻ᵀ is far from zero in few directions. Where the weights are separable and
nothing is truncated, those are exactly the mixtures of each axis's own columns; Krylov steps find the others.

Deviations of all loadings are stacked as `(rows of all axes, rank, count)`.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from bayestensor.dense.cp.inference.products import Weights, onto_axis
from bayestensor.dense.cp.inference.sweeps import Fit
from bayestensor.foundations import packed
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.typing import Array

_KRYLOV_STEPS = 2
# Beyond this many directions a further step costs more than the fit.
_MOST_DIRECTIONS = 600
_NEGLIGIBLE = 1e-10


def row_grams(fit: Fit, weights: Weights, axis: int) -> Array:
    """The precision that the data gives each row of an axis, `(size, rank, rank)`."""
    seconds = [weights.on_rows(other, each.second_moments) for other, each in enumerate(fit.loadings)]
    farthest = 0 if axis else len(seconds) - 1
    summed = weights.summed({farthest: seconds.pop(farthest)}, len(fit.loadings))
    grams = weights.on_rows(axis, onto_axis(summed, seconds, max(axis - 1, 0)))
    return np.broadcast_to(fit.precision * packed.unpack(grams), (len(fit.means[axis]), fit.rank, fit.rank))


def row_precisions(grams: Array, priors: Array, covariances: Array | None) -> Array:
    """D. The `covariances` of truncated rows hold what the constraint adds to its diagonal."""
    precisions, diagonal = grams.copy(), np.arange(len(priors))
    own = precisions[:, diagonal, diagonal] + priors
    if covariances is not None:
        own = np.maximum(own, 1 / packed.diagonal(covariances))
    precisions[:, diagonal, diagonal] = own * (1 + 1e-14 * len(priors))
    return precisions


class LinearResponse:
    def __init__(self, fit: Fit, weights: Weights, nonnegative: Sequence[bool]) -> None:
        self._means, self._weights, self._precision = fit.means, weights, fit.precision
        self._edges = np.cumsum([len(means) for means in fit.means])[:-1]
        precisions = [
            row_precisions(
                row_grams(fit, weights, axis), each.priors, each.covariances if truncated else None
            )
            for axis, (each, truncated) in enumerate(zip(fit.loadings, nonnegative, strict=True))
        ]
        lower = np.linalg.cholesky(np.concatenate(precisions))
        self._root = np.linalg.inv(lower).mT
        require_memory(
            80 * lower[:, 0].size * len(precisions) * fit.rank**2,
            "The joint covariance of the loadings",
            "Fit fewer components.",
        )
        self._pairs = {
            pair: self._pair_weights(pair) for pair in itertools.combinations(range(len(precisions)), 2)
        }
        self._directions, self._curvatures = self._ritz_pairs(lower)

    def covariance_times(self, gradients: Array) -> Array:
        """The shifts of the loadings that these changes in the gradient would cause."""
        return self._root @ self._scaled(self._root.mT @ gradients, power=-1.0)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self._root @ self._scaled(rng.standard_normal((*self._root.shape[:2], count)), power=-0.5)

    def _scaled(self, vectors: Array, power: float) -> Array:
        flat = vectors.reshape(len(self._directions), -1)
        changes = (self._curvatures**power - 1)[:, None] * (self._directions.T @ flat)
        return (flat + self._directions @ changes).reshape(vectors.shape)

    def _ritz_pairs(self, lower: Array) -> tuple[Array, Array]:
        mixtures = [
            np.einsum("isr,it->irst", part, means).reshape(means.size, -1)
            for part, means in zip(np.split(lower, self._edges), self._means, strict=True)
        ]
        bases = [block_diag(*(np.linalg.qr(mixture)[0] for mixture in mixtures))]
        images = [self._whitened_coupling(bases[0])]
        while (
            len(bases) <= _KRYLOV_STEPS
            and sum(part.shape[1] for part in [*bases, bases[-1]]) <= _MOST_DIRECTIONS
        ):
            basis = np.hstack(bases)
            new = images[-1] - basis @ (basis.T @ images[-1])
            values, vectors = np.linalg.eigh(new.T @ new)
            if not (kept := values > 1e-6).any():
                break
            bases.append(new @ (vectors[:, kept] / np.sqrt(values[kept])))
            images.append(self._whitened_coupling(bases[-1]))
        basis = np.hstack(bases)
        values, vectors = np.linalg.eigh(basis.T @ np.hstack(images))
        # Moving size from one axis of a component to another changes nothing, and so has no curvature.
        return basis @ vectors, np.maximum(1 + values, _NEGLIGIBLE)

    def _whitened_coupling(self, columns: Array) -> Array:
        deviations = np.split(self._root @ columns.reshape(*self._root.shape[:2], -1), self._edges)
        forces = [np.zeros_like(part) for part in deviations]
        for (first, second), weights in self._pairs.items():
            self._add_force(forces[first], first, second, weights, deviations[second])
            self._add_force(forces[second], second, first, weights.mT, deviations[first])
        return (self._root.mT @ np.concatenate(forces)).reshape(columns.shape)

    def _pair_weights(self, pair: tuple[int, int]) -> Array:
        """The weights summed against the other axes' outer products: `(pairs, size or 1, size or 1)`."""
        others = {
            axis: self._weights.on_rows(axis, packed.outer(means))
            for axis, means in enumerate(self._means)
            if axis not in pair
        }
        return self._precision * self._weights.summed(others, len(self._means))

    def _add_force(self, force: Array, axis: int, moved: int, weights: Array, deviations: Array) -> None:
        """force[j, r] += Σₖₛ weights[(r, s), j, k] · own[j, s] · other[k, r] · deviations[k, s]."""
        own, other = (self._weights.on_rows(each, self._means[each]) for each in (axis, moved))
        by_column = np.ascontiguousarray(deviations.transpose(1, 0, 2))
        for r, row in enumerate(packed.positions(own.shape[1])):
            moves = (weights[row] * other[:, r]) @ by_column
            force[:, r] += own @ moves[:, 0] if moves.shape[1] == 1 else np.einsum("js,sjk->jk", own, moves)
