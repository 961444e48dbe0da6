"""How far the priors have pulled a posterior mean towards zero.

That pull is small in each cell, but it has the sign of the signal in all of them. In a sum that follows the
signal, such as a total of positive data, it adds up while the noise averages out.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.typing import Array


def lost_shares(cores: Cores, values: Sequence[Array]) -> list[Array]:
    """For each bond, what its singular values have lost, over what is left of them, in units of the noise.

    A frame with n free numbers a column leaves s − n/s of a value s. The last bond has a frame on each side.
    """
    free = [len(core) * core.shape[1] - (core.shape[2] + 1) / 2 for core in cores[:-1]]
    free[-1] += cores[-1].shape[1] - (len(cores[-1]) + 1) / 2
    ratios = [n / np.maximum(left**2, 1.0) for n, left in zip(free, values, strict=True)]
    return [ratio / (0.5 + np.sqrt(0.25 + ratio)) for ratio in ratios]


def regrown(cores: Cores, shares: Sequence[Array], times: float | Array = 1.0) -> list[Array]:
    """Cores in their singular bases with the loss put back, `times` over."""
    return [*(core * (1 + times * share) for core, share in zip(cores, shares, strict=False)), cores[-1]]


def spread_along_loss(draws: Cores, cores: Cores, shares: Sequence[Array]) -> list[Array]:
    """Each draw `regrown` a standard normal number of times, once its bonds are matched to the mean's."""
    count = len(draws[0])
    times = special.ndtri((np.random.default_rng(0).permutation(count) + 0.5) / count)[:, None, None]
    spread, overlap = [], np.ones((count, 1, 1))
    for drawn, core, share in zip(draws, cores, shares, strict=False):
        frames = drawn.reshape(count, -1, drawn.shape[3])
        overlap = frames.mT @ (overlap @ core.reshape(len(core), -1)).reshape(count, -1, core.shape[2])
        left, _, right = np.linalg.svd(overlap, full_matrices=False)
        turn = left @ right
        spread.append(drawn + (frames @ (times * (turn * share) @ turn.mT)).reshape(drawn.shape))
    return [*spread, draws[-1]]
