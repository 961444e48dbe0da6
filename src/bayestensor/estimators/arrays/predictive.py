"""The predictive distribution at chosen cells: normals mixed over the noise's tails or Gibbs draws."""

from collections.abc import Iterator

import numpy as np

from bayestensor.dense.noise.model import NoiseModel
from bayestensor.dense.noise.tails import components
from bayestensor.dense.results import ArrayPosterior
from bayestensor.dense.train.draws import SampledPosterior
from bayestensor.foundations.probability.mixtures import Mixture
from bayestensor.foundations.typing import Array

_BLOCK_CELLS = 2**15


def moments(
    posterior: ArrayPosterior, noise: NoiseModel | None, cells: Array, *, with_std: bool
) -> list[Array]:
    """The mean and, if wanted, the standard deviation."""
    mean = posterior.cell_mean(cells)
    if not with_std:
        return [mean]
    std = posterior.cell_std(cells)
    return [mean, std if noise is None else np.hypot(std, noise.cell_std(mean, cells))]


def interval(posterior: ArrayPosterior, noise: NoiseModel | None, cells: Array, level: float) -> Array:
    """`(2, n)`: the central interval of this probability."""
    if isinstance(posterior, SampledPosterior) and noise is None:
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.hstack([np.quantile(draws, tails, axis=0) for draws in posterior.cell_draws(cells)])
    return np.hstack([mixture.interval(level) for _, mixture in _mixtures(posterior, noise, cells)])


def log_density(posterior: ArrayPosterior, noise: NoiseModel, cells: Array, values: Array) -> Array:
    """Of a new measurement at each cell."""
    return np.hstack([mixture.log_density(values[at]) for at, mixture in _mixtures(posterior, noise, cells)])


def _mixtures(
    posterior: ArrayPosterior, noise: NoiseModel | None, cells: Array
) -> Iterator[tuple[slice, Mixture]]:
    """For consecutive blocks of the cells."""
    if isinstance(posterior, SampledPosterior) and noise is not None:
        yield from _over_draws(posterior, noise, cells)
        return
    mean, std = moments(posterior, None, cells, with_std=True)
    scales, weights = components(np.inf if noise is None else noise.degrees)
    for start in range(0, max(len(cells), 1), _BLOCK_CELLS):
        at = slice(start, start + _BLOCK_CELLS)
        noise_std = 0.0 if noise is None else noise.cell_std(mean[at], cells[at])
        yield at, Mixture(mean[at], np.hypot(std[at], np.sqrt(scales)[:, None] * noise_std), weights)


def _over_draws(
    posterior: SampledPosterior, noise: NoiseModel, cells: Array
) -> Iterator[tuple[slice, Mixture]]:
    """Each draw has its own noise level, and one of the tails' scales, shared out by their weights."""
    levels = posterior.traces["noise_std"].ravel() / posterior.traces["noise_std"].mean()
    scales, weights = components(noise.degrees)
    levels *= np.sqrt(scales[np.searchsorted(weights.cumsum(), (np.arange(len(levels)) + 0.5) / len(levels))])
    start = 0
    for draws in posterior.cell_draws(cells):
        at = slice(start, start := start + draws.shape[1])
        stds = levels[:, None] * noise.cell_std(draws.mean(axis=0), cells[at])
        yield at, Mixture(draws, stds, np.full(len(levels), 1 / len(levels)))
