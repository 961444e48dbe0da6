"""The spectral start: a few passes compress the array to a train of generous ranks.

This is subspace iteration on the unfolding at the middle cut. Each iterate is split into cores, which sheds
most of its noise and leaves only parameters to be sent to the data.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayestensor.dense.chains import ArrayChain, TrainChain
from bayestensor.dense.linalg import leading_rows, orthonormal_rows
from bayestensor.dense.shapes import degrees_of_freedom
from bayestensor.dense.sweeps import cancels
from bayestensor.foundations.cores import Cores, mirror
from bayestensor.foundations.typing import Array

_MOST_PASSES = 12
# The sum of squares, in noise variances per parameter, that may be left for the sweeps to find.
_SHORTFALL = 2e-3


def survey(
    chain: ArrayChain,
    widths: Sequence[int],
    rng: np.random.Generator,
    *,
    start: Cores | None = None,
    rank: int | None = None,
    least_passes: int = 2,
) -> TrainChain:
    """The array projected on a train of ranks `widths`.

    It iterates from `start`, or from random directions, until the leading `rank` components at the cut have
    settled; by default, all that stand above the noise.
    """
    cut, order, observations = chain.cut, chain.order, chain.observations
    n_parameters = degrees_of_freedom(chain.sizes, widths)
    edge = (math.sqrt(math.prod(chain.shape[:cut])) + math.sqrt(math.prod(chain.shape[cut:]))) ** 2
    right = _widened(None if start is None else start[cut:], chain.shape[cut:], widths[cut - 1 :], rng)
    energies = np.zeros(widths[cut - 1])
    for number in range(_MOST_PASSES):
        if number % 2 == 0:
            projected = chain.project(right, order[cut:], order[cut - 1 :: -1])
            centre, mirrored = _split(projected, chain.shape[cut - 1 :: -1], widths[cut - 1 :: -1])
            centre, left = centre.T, mirror(mirrored)
        else:
            projected = chain.project(left, order[:cut], order[cut:])
            centre, right = _split(projected, chain.shape[cut:], widths[cut - 1 :])
        del projected
        before, energies = energies, np.linalg.svd(centre, compute_uv=False) ** 2
        lost = observations.energy - float(energies.sum())
        variance = max(lost / observations.count, observations.epsilon)
        wanted = rank or max(1, np.count_nonzero(energies > edge * variance))
        # Each pass shrinks what a component still lacks by the ratio of the weakest one to itself.
        rises = np.abs(energies - before)[:wanted]
        lacking = rises @ (energies[-1] / np.maximum(energies[:wanted], variance))
        if number + 1 >= least_passes and lacking <= _SHORTFALL * n_parameters * variance:
            break
    first = (centre @ right[0].reshape(len(centre), -1)).reshape(right[0].shape)
    cores = [*left, first, *right[1:]]
    if cancels(observations, lost, n_parameters):
        lost = chain.residual(cores)
    return TrainChain(observations, order, cores, max(lost, 0.0))


def _split(projected: Array, sizes: Sequence[int], widths: Sequence[int]) -> tuple[Array, list[Array]]:
    """`(open bond, cells)` as a square matrix times cores with orthonormal rows, from the far end inward."""
    cores, right = [], 1
    for size, width in zip(sizes[::-1], widths[::-1], strict=True):
        projected = projected.reshape(-1, size * right)
        rows = leading_rows(projected, width)
        cores.append(rows.reshape(width, size, right))
        projected, right = projected @ rows.T, width
    return projected, cores[::-1]


def _widened(
    half: Cores | None, sizes: Sequence[int], widths: Sequence[int], rng: np.random.Generator
) -> list[Array]:
    """A right half of ranks `widths` with orthonormal rows: that of `half`, filled up at random."""
    cores, right = [], 1
    carried = np.ones((1, 1))
    for mode in reversed(range(len(sizes))):
        rows = rng.uniform(-1, 1, (widths[mode], sizes[mode] * right))
        if half is None:
            rows = orthonormal_rows(rows)
        else:
            known = (half[mode] @ carried).reshape(len(half[mode]), -1)
            rows[: len(known)] = known[: len(rows)]
            rows = orthonormal_rows(rows)
            carried = known @ rows.T
        cores.append(rows.reshape(widths[mode], sizes[mode], right))
        right = widths[mode]
    return cores[::-1]
