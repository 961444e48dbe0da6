"""The sums and the bound, against einsum over whole tensors and dense Gaussians."""

from itertools import islice

import numpy as np
import pytest
from gaussian_process import dense_posterior, matern
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from bayestensor.entry.data.blocks import N_FOLDS, observed_blocks
from bayestensor.entry.data.entries import MemoryTable
from bayestensor.entry.data.problem import Problem
from bayestensor.entry.data.resolution import Resolution
from bayestensor.entry.forms import CP, TensorTrain, Tucker
from bayestensor.entry.inference.ascent import Settings, ascent
from bayestensor.entry.inference.noise import Noise
from bayestensor.entry.inference.sweep import sweep
from bayestensor.entry.priors import MaternPrior
from bayestensor.entry.selection.ranks import growth
from bayestensor.entry.selection.ranks.start import warm_fit
from bayestensor.foundations import packed

FORMS = [
    Tucker(1, (2,)),
    Tucker(3, (2, 3, 2)),
    Tucker(5, (2, 1, 2, 2, 2)),
    CP(2, (3,)),
    CP(4, (2,)),
    TensorTrain(3, (2, 3)),
    TensorTrain(4, (2, 2, 2), (2, 0, 3, 1)),
]


def tiny_problem(n_modes, seed, n_rows=60, tails=np.inf):
    rng = np.random.default_rng(seed)
    priors = [
        MaternPrior(np.sort(rng.random(4 + mode)), np.ones(1), np.full(1, 0.3), nu=[0.5, 1.5, 2.5][mode % 3])
        for mode in range(n_modes)
    ]
    n_sites = [len(prior.coordinates) for prior in priors]
    index = [rng.integers(size, size=n_rows) for size in n_sites]
    target = (
        np.prod([1 + np.sin(at) / 2 for at in index], axis=0)
        - 1
        + 0.1 * rng.standard_t(min(tails, 1e6), n_rows)
    )
    weight = rng.integers(1, 3, n_rows).astype(float)
    return MemoryTable(observed_blocks(index, n_sites, target, weight), n_sites), weight.sum(), priors


def structure(form):
    """The tensor T with f = Σ T[c, i, j, …] core[c] u¹[i] u²[j] …, from the form's definition."""
    widths = [form.width(mode) for mode in range(form.n_modes)]
    tensor = np.zeros((np.prod(form.core_shape), *widths))
    if isinstance(form, Tucker):
        return np.eye(len(tensor)).reshape(tensor.shape)
    if isinstance(form, CP):
        tensor[(np.arange(form.ranks[0]),) * tensor.ndim] = 1
        return tensor
    for inner in np.ndindex(form.ranks):
        path, ranks = (0, *inner, 0), (*form.ranks, 1)
        cells = {mode: path[place] * ranks[place] + path[place + 1] for place, mode in enumerate(form.order)}
        tensor[(0, *(cells[mode] for mode in range(form.n_modes)))] = 1
    return tensor


def naive_moments(fit, block):
    """E[f] and E[f²] of each entry, without the intercept."""
    tensor, results = structure(fit.form), []
    for sites in zip(*(sites[at] for sites, at in zip(block.sites, block.index, strict=True)), strict=True):
        means = [fit.core.mean.ravel(), *(f.mean[site] for f, site in zip(fit.factors, sites, strict=True))]
        seconds = [
            fit.core.second,
            *(packed.unpack(f.second[s]) for f, s in zip(fit.factors, sites, strict=True)),
        ]
        first, second = tensor, tensor
        for mean, matrix in zip(means, seconds, strict=True):
            first, second = np.tensordot(first, mean, (0, 0)), np.tensordot(second, matrix, (0, 0))
        results.append((first, np.vdot(second, tensor)))
    return np.array(results).T


def gaussian_divergence(mean, covariance, prior):
    ratio = np.linalg.solve(prior, covariance)
    return 0.5 * (
        ratio.trace() + mean @ np.linalg.solve(prior, mean) - len(mean) - np.linalg.slogdet(ratio)[1]
    )


def factor_divergence(factor):
    prior = factor.prior
    distance = prior.coordinates[:, None] - prior.coordinates
    covariances = [
        1 + variance * matern(prior.nu, distance / scale)
        for variance, scale in zip(prior.variance, prior.lengthscale, strict=True)
    ]
    mean, covariance, _ = dense_posterior(covariances, factor.sites)
    joint_prior = np.einsum("rst,rq->srtq", covariances, np.eye(len(covariances))).reshape(mean.size, -1)
    return gaussian_divergence(mean.ravel(), covariance.reshape(mean.size, -1), joint_prior)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_elbo_equals_a_naive_recomputation(form):
    table, count, priors = tiny_problem(form.n_modes, 0, n_rows=150, tails=1.5)
    fit = growth.started(form, priors, Noise(count, 10.0), table, np.random.default_rng(0))
    for _ in range(3):
        sweep(fit)
    (block,), core = fit.entries.blocks, fit.core

    first, second = naive_moments(fit, block)
    assert_allclose(fit.moments().signal(block)[0], first + core.intercept, atol=1e-10)
    centred = block.target - core.intercept
    squares = centred**2 - 2 * centred * first + second + core.intercept_variance
    prior_shape, prior_rate = 1e-3, 0.5e-8 * count
    shape = prior_shape + count / 2
    precision = stats.gamma(shape, scale=fit.noise.precision / shape)
    mean_log = special.digamma(shape) + np.log(fit.noise.precision / shape)

    elbo = 0.5 * count * (mean_log - np.log(2 * np.pi)) - 0.5 * precision.mean() * block.copies @ squares
    elbo += precision.entropy()
    elbo += prior_shape * np.log(prior_rate) - special.gammaln(prior_shape)
    elbo += (prior_shape - 1) * mean_log - prior_rate * precision.mean()
    core_prior = np.prod(np.meshgrid(*core.scales, indexing="ij"), axis=0).ravel()
    elbo -= gaussian_divergence(core.mean.ravel(), core.covariance, np.diag(core_prior))
    elbo -= gaussian_divergence(
        np.array([core.intercept]), np.array([[core.intercept_variance]]), np.array([[1e4]])
    )
    elbo -= sum(map(factor_divergence, fit.factors))
    assert fit.elbo == pytest.approx(elbo, rel=0, abs=1e-4)


@given(st.sampled_from(FORMS), st.integers(0, 999), st.sampled_from([2, np.inf]), st.sampled_from([None, 0]))
def test_elbo_never_falls(form, seed, tails, noise_mode):
    table, _, priors = tiny_problem(form.n_modes, seed, tails=tails)
    settings = Settings(0.0, 20, None, np.random.default_rng(seed), lambda text: None)
    fit = warm_fit(
        Problem(table, priors, noise_mode), Resolution(table, priors, noise_mode), form, False, settings
    )
    list(islice(ascent(fit, settings), 15))
    assert np.diff(fit.history).min() > -1e-7


@given(st.integers(0, 999))
def test_folds_share_out_every_reading_whatever_the_row_order_or_weighting(seed):
    rng = np.random.default_rng(seed)
    index, target = (
        [rng.integers(3, size=40), rng.integers(5, size=40)],
        rng.integers(3, size=40).astype(float),
    )
    weight = rng.integers(1, 12, 40)
    (weighted,) = observed_blocks(index, [3, 5], target, weight.astype(float))
    rows = rng.permutation(np.repeat(np.arange(40), weight))
    (repeated,) = observed_blocks([at[rows] for at in index], [3, 5], target[rows], np.ones(len(rows)))
    folds = [weighted.in_fold(fold) for fold in range(N_FOLDS)]
    assert_allclose(sum(folds), weighted.copies)
    assert_allclose([repeated.in_fold(fold) for fold in range(N_FOLDS)], folds)
