"""New slices along one mode of a fitted train: that mode's update, with the other cores held fixed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayestensor.completion.inference import paired
from bayestensor.completion.inference.solves import inverse_root
from bayestensor.foundations import packed
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.typing import Array

_BLOCK_NUMBERS = 2**22


class Slices(NamedTuple):
    """k slices, each a matrix: the cells of the modes left of theirs by those of the modes right of it.

    On both sides, the mode at the end of the chain varies slowest.
    """

    values: Array
    """`(k, rows, columns)`, zero where not observed."""
    observed: Array
    """Booleans of the same shape."""


class SliceBasis:
    """What a train knows of the slices along its mode at `position`, in multiples of the noise.

    A slice is L C Rᵀ, where L and R are orthonormal and lie along the principal axes of the fitted slices.
    The coefficients C are independent normals, whose variances come from those slices.
    """

    def __init__(self, cores: Cores, position: int, noise_std: float) -> None:
        left, left_change = _orthonormal_side(cores[:position])
        right, right_change = _orthonormal_side(algebra.mirror(cores[position + 1 :]))
        fitted = left_change @ cores[position].transpose(1, 0, 2) @ right_change.T / noise_std
        left_axes, right_axes = (
            np.linalg.svd(np.hstack(tuple(stack)), full_matrices=False)[0] for stack in (fitted, fitted.mT)
        )
        self.left, self.right, self.noise_std = left @ left_axes, right @ right_axes, noise_std
        self._bonds = self.left.shape[1], self.right.shape[1]
        self._changes = left_axes.T @ left_change, right_axes.T @ right_change

        energy = np.square(left_axes.T @ fitted @ right_axes).mean(axis=0)
        # With few slices one coefficient may be small by chance, though its row and column are not.
        energy += np.outer(energy.sum(axis=1), energy.sum(axis=0)) / (energy.sum() or 1.0)
        # Fitted coefficients are shrunk: a variance v leaves them the energy v² / (v + 1).
        self.variance = (energy + np.sqrt(energy * (energy + 4))) / 2

    def coefficients(self, slices: Slices) -> Array:
        """The posterior means, `(k, r_left, r_right)`."""
        shift = self.left.T @ (slices.values @ self.right) / self.noise_std
        means = shift * (self.variance / (self.variance + 1))
        scale = np.sqrt(self.variance).ravel()
        for chosen, precision in self._whitened_precisions(slices):
            root = inverse_root(precision)
            whitened = np.vecmat(np.matvec(root, shift[chosen].reshape(len(chosen), -1) * scale), root)
            means[chosen] = (whitened * scale).reshape(-1, *self.variance.shape)
        return means

    def denoised(self, slices: Slices) -> Array:
        """The posterior mean of each cell, `(k, rows, columns)`, in the data's units."""
        return self.left @ (self.noise_std * self.coefficients(slices)) @ self.right.T

    def scores(self, slices: Slices) -> Array:
        """The coefficients on the train's own cores, as its own slices hold them: `(k, r_left · r_right)`."""
        left, right = map(np.linalg.pinv, self._changes)
        return (left @ (self.noise_std * self.coefficients(slices)) @ right.T).reshape(len(slices.values), -1)

    def cell_variances(self, slices: Slices) -> Array:
        """What the doubt in the coefficients leaves in each cell, over the noise variance."""
        complete = np.square(self.left) @ (self.variance / (self.variance + 1)) @ np.square(self.right).T
        variances = np.tile(complete, (len(slices.values), 1, 1))
        for chosen, precision in self._whitened_precisions(slices):
            root = inverse_root(precision) * np.sqrt(self.variance).ravel()
            pairs = paired.of_matrices(root.mT @ root, self._bonds) * paired.multiplicity(self._bonds)
            pairs = pairs.reshape(len(chosen), packed.packed_size(len(self.variance)), -1)
            for rows, columns, left, right in self._squared_blocks():
                variances[chosen, rows, columns] = np.maximum(left @ pairs @ right.T, 0.0)
        return variances

    def _whitened_precisions(self, slices: Slices) -> Iterator[tuple[Array, Array]]:
        """The slices with gaps, a batch at a time, and their precisions where the prior's is the identity."""
        with_gaps = np.flatnonzero(~slices.observed.all(axis=(1, 2)))
        scale = np.sqrt(self.variance).ravel()
        batch = max(1, _BLOCK_NUMBERS // len(scale) ** 2)
        for start in range(0, len(with_gaps), batch):
            chosen = with_gaps[start : start + batch]
            sums = sum(
                np.einsum(
                    "ia,kij,jb->kab", left, slices.observed[chosen, rows, columns], right, optimize=True
                )
                for rows, columns, left, right in self._squared_blocks()
            )
            precision = paired.unpaired(np.reshape(sums, (len(chosen), -1)), self._bonds)
            yield chosen, precision * np.outer(scale, scale) + np.eye(len(scale))

    def _squared_blocks(self) -> Iterator[tuple[slice, slice, Array, Array]]:
        """Blocks of a slice, with the packed outer products of the rows of L and R there."""
        step = max(1, _BLOCK_NUMBERS // max(self.variance.shape) ** 2)
        for row in range(0, len(self.left), step):
            for column in range(0, len(self.right), step):
                rows, columns = slice(row, row + step), slice(column, column + step)
                yield rows, columns, packed.outer(self.left[rows]), packed.outer(self.right[columns])


def orthonormal_changes(cores: Cores, position: int) -> tuple[Array, Array]:
    """S and T such that a slice U of the core at `position` has the norm of S U Tᵀ in the array."""
    return _orthonormal_side(cores[:position])[1], _orthonormal_side(algebra.mirror(cores[position + 1 :]))[1]


def _orthonormal_side(cores: Cores) -> tuple[Array, Array]:
    """Q `(cells, r)` with orthonormal columns, and T, such that the cores multiply out to Q T."""
    if not cores:
        return np.ones((1, 1)), np.ones((1, 1))
    (*frames, change), exponent = algebra.left_orthogonalize([*cores, np.eye(cores[-1].shape[2])[:, :, None]])
    return algebra.merge(frames)[0], np.ldexp(change[:, :, 0], exponent)
