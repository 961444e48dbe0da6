"""The predictive distribution at chosen cells: a normal, or a mixture of one for each Gibbs draw."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri

from bayestensor.dense.train.draws import SampledPosterior
from bayestensor.dense.train.posterior import Posterior
from bayestensor.foundations.distributions import LOG_TWO_PI
from bayestensor.foundations.typing import Array

_MOST_STEPS = 50
# Newton's method squares the error, so after a step of this many standard deviations eight digits stand.
_LAST_STEP = 1e-4


def moments(posterior: Posterior, cells: Array, *, with_std: bool, include_noise: bool) -> list[Array]:
    """The mean and, if wanted, the standard deviation."""
    if isinstance(posterior, SampledPosterior):
        mean, std = posterior.cell_moments(cells)
    else:
        mean = posterior.mean[tuple(cells.T)]
        std = posterior.cell_std(cells) if with_std else mean
    return [mean, np.hypot(std, posterior.noise_std * include_noise)] if with_std else [mean]


def interval(posterior: Posterior, cells: Array, level: float, *, include_noise: bool) -> tuple[Array, Array]:
    """The central interval of this probability."""
    tail = (1 - level) / 2
    if isinstance(posterior, SampledPosterior) and not include_noise:
        ends = [np.quantile(draws, [tail, 1 - tail], axis=0) for draws in posterior.cell_draws(cells)]
    else:
        ends = [
            np.array([_quantile(means, stds, tail), -_quantile(-means, stds, tail)])
            for means, stds in _components(posterior, cells, include_noise)
        ]
    lower, upper = np.concatenate(ends, axis=1)
    return lower, upper


def log_density(posterior: Posterior, cells: Array, values: Array) -> Array:
    """Of a new measurement at each cell."""
    blocks, start = [], 0
    for means, stds in _components(posterior, cells, include_noise=True):
        errors = (values[start : start + means.shape[1]] - means) / stds
        terms = -(errors**2 + LOG_TWO_PI) / 2 - np.log(stds)
        blocks.append(terms[0] if len(terms) == 1 else logsumexp(terms, axis=0) - math.log(len(terms)))
        start += means.shape[1]
    return np.concatenate(blocks)


def _components(posterior: Posterior, cells: Array, include_noise: bool) -> Iterator[tuple[Array, Array]]:
    """Means and standard deviations `(components, cells)`, for consecutive blocks of cells."""
    if isinstance(posterior, SampledPosterior):
        yield from (
            (draws, posterior.traces["noise_std"].reshape(-1, 1)) for draws in posterior.cell_draws(cells)
        )
    else:
        mean, std = moments(posterior, cells, with_std=True, include_noise=include_noise)
        yield mean[None], std[None]


def _quantile(means: Array, stds: Array, probability: float) -> Array:
    """Of an even mixture of normals, by Newton's method from the normal with its moments."""
    if len(means) == 1:
        return means[0] + ndtri(probability) * stds[0]
    centre, scale = means.mean(axis=0), stds.mean()
    means, stds = (means - centre) / scale, stds / scale
    spread = np.sqrt(np.mean(means**2 + stds**2, axis=0))
    point = ndtri(probability) * spread
    for _ in range(_MOST_STEPS):
        scores = (point - means) / stds
        density = np.mean(np.exp(-(scores**2 + LOG_TWO_PI) / 2) / stds, axis=0)
        step = (probability - ndtr(scores).mean(axis=0)) / np.maximum(density, np.finfo(float).tiny)
        point += step.clip(-spread, spread)
        if (np.abs(step) < _LAST_STEP * spread).all():
            break
    return centre + scale * point
