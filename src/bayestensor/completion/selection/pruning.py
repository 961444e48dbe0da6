"""Removing the component of a bond that the observed cells miss least."""

import numpy as np

from bayestensor.completion.inference.entries import GridFit, mean_cores
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

_ALTERNATIONS = 4


def without_weakest(fit: GridFit, bond: int) -> tuple[list[Array], float]:
    """The mean without the bond's component that the observed cells miss least, and that loss over the noise.

    Putting I − u vᵀ on the bond, with u·v = 1, removes a component at a cost that is quadratic in u and in v.
    It is minimised over each in turn, from every axis of the bond. The size of a component in the whole array
    would mislead: one that lies in the gaps may be large, and nothing speaks for it.
    """
    cores, sites = mean_cores(fit), fit.factors[bond + 1].sites
    rank, size, right = cores[bond + 1].shape
    slices = fit.factors[bond + 1].mean.reshape(size, rank, right)
    # The precisions are paired, so that a form in one bond's components is a product with its packed pairs.
    n_pairs = packed.packed_size(rank)
    by_left = sites.precision.reshape(size, n_pairs, -1).transpose(1, 0, 2).reshape(n_pairs, -1)
    second = np.eye(rank)
    for _ in range(_ALTERNATIONS):
        rows = (second @ slices).transpose(1, 0, 2)
        pairs = (packed.outer(rows) * packed.multiplicity(right)).reshape(rank, -1)
        first, _ = _least_on_plane(packed.unpack(pairs @ by_left.T), second)
        weights = (packed.outer(first) * packed.multiplicity(rank)) @ by_left
        weighted = (slices @ packed.unpack(weights.reshape(rank, size, -1))).transpose(0, 2, 1, 3)
        costs = weighted.reshape(rank, rank, -1) @ slices.transpose(0, 2, 1).reshape(-1, rank)
        second, losses = _least_on_plane(costs, first)
    least = int(losses.argmin())
    cores[bond] = cores[bond] @ (np.eye(rank) - np.outer(first[least], second[least]))
    return cores, float(losses[least])


def _least_on_plane(costs: Array, normals: Array) -> tuple[Array, Array]:
    """For each matrix and normal, the x with x·normal = 1 that has the least xᵀ cost x, and that value."""
    # Components that have died cost nothing at all, which the solve cannot take.
    scales = np.einsum("kii->k", costs)[:, None, None] * np.finfo(float).eps + np.finfo(float).tiny ** 0.5
    directions = np.linalg.solve(costs + scales * np.eye(len(costs)), normals[..., None])[..., 0]
    values = 1 / np.einsum("ki,ki->k", directions, normals)
    return directions * values[:, None], values
