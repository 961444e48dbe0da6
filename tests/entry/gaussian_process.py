"""A dense Gaussian process: the oracle for the smoother and the priors."""

import numpy as np
from scipy.linalg import block_diag

from bayestensor.foundations import packed
from bayestensor.foundations.processes.smoother import Sites


def matern(nu, distance):
    t = np.sqrt(2 * nu) * np.abs(distance)
    return {0.5: 1, 1.5: 1 + t, 2.5: 1 + t + t**2 / 3}[nu] * np.exp(-t)


def random_sites(rng, n_sites, width, rank=None):
    loadings = rng.normal(size=(n_sites, width, rank or width))
    values = rng.normal(size=(n_sites, rank or width))
    return Sites(packed.pack(loadings @ loadings.mT), np.einsum("srk,sk->sr", loadings, values))


def dense_posterior(covariances, sites):
    """Mean (T, R), covariance (T, R, T, R) and log normaliser. The sites are at the first of T points."""
    width, n_points = len(covariances), len(covariances[0])
    prior = np.einsum("rst,rq->srtq", covariances, np.eye(width)).reshape(n_points * width, -1)
    extra = (n_points - len(sites.shift)) * width
    precision = block_diag(*packed.unpack(sites.precision), np.zeros((extra, extra)))
    shift = np.pad(sites.shift.ravel(), (0, extra))
    system = np.eye(len(prior)) + prior @ precision
    covariance = np.linalg.solve(system, prior)
    mean = covariance @ shift
    log_normaliser = 0.5 * (shift @ mean - np.linalg.slogdet(system)[1])
    return mean.reshape(-1, width), covariance.reshape(n_points, width, n_points, width), log_normaliser


def second_moments(mean, covariance):
    return packed.pack(np.einsum("srsq->srq", covariance)) + packed.outer(mean)
