"""Convergence of Markov chains: rank-normalised split R-hat and bulk effective sample size.

Both follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). They take draws
`(chains, draws, quantities)` and return one figure for each quantity.
"""

import numpy as np
from scipy.special import ndtri

from bayestensor.foundations.typing import Array


def split_r_hat(draws: Array) -> Array:
    """The larger of R-hat for the draws and for their distance from the median. One means agreement."""
    halves = _split(draws)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    variances = (_variances(_normal_scores(values)) for values in (halves, folded))
    return np.sqrt(np.maximum(*(pooled / within for within, pooled in variances)))


def effective_sample_size(draws: Array) -> Array:
    """How many independent draws would locate the bulk of the distribution as well."""
    scores = _normal_scores(_split(draws))
    n_chains, length, _ = scores.shape
    spectrum = np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length, axis=1)
    autocovariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, :length].mean(axis=0) / length
    within, pooled = _variances(scores)
    autocorrelation = 1 - (within - autocovariance) / pooled
    autocorrelation[0] = 1
    # Geyer's estimate: sums of neighbouring lags are positive and falling, and what is not so is noise.
    pairs = autocorrelation[: length - 1 : 2] + autocorrelation[1::2]
    correlation_time = 2 * np.minimum.accumulate(pairs).clip(min=0).sum(axis=0) - 1
    n_draws = n_chains * length
    return n_draws / np.maximum(correlation_time, 1 / np.log10(n_draws))


def _split(draws: Array) -> Array:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Array) -> Array:
    """Normal quantiles of the ranks. Ties are shuffled, so that a constant reads as converged."""
    pooled = draws.reshape(-1, draws.shape[2])
    shuffle = np.random.default_rng(0).permutation(len(pooled))
    ranks = 1 + shuffle[pooled[shuffle].argsort(axis=0, kind="stable")].argsort(axis=0)
    return ndtri((ranks - 3 / 8) / (len(pooled) + 1 / 4)).reshape(draws.shape)


def _variances(draws: Array) -> tuple[Array, Array]:
    """The variance within a chain, and the estimate that adds the spread between chains."""
    within = draws.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (1 - 1 / draws.shape[1]) + draws.mean(axis=1).var(axis=0, ddof=1)
