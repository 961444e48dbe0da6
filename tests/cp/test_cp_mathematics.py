"""The CP engine against naive oracles."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayestensor.dense.cp.inference.products import Marginal, Weights, full_array, variance_terms
from bayestensor.dense.cp.inference.sweeps import Settings, ascend, started_at, sweep
from bayestensor.dense.cp.inference.updates import positive_rows
from bayestensor.dense.cp.inference.weighted import WeightedArray
from bayestensor.dense.cp.predictive.calibration import calibrated
from bayestensor.dense.cp.predictive.errors import errors_of, group_gradients, slice_groups
from bayestensor.dense.cp.selection import diagnostics
from bayestensor.dense.data.sources import Source
from bayestensor.foundations import packed

shapes = st.lists(st.integers(1, 5), min_size=3, max_size=5).map(tuple)


def naive(matrices):
    return np.einsum(
        *(part for axis, matrix in enumerate(matrices) for part in (matrix, [axis, 9])), range(len(matrices))
    )


def weighted_problem(shape, rank, seed):
    """With weights by slice and by position, and its start at the truth."""
    rng = np.random.default_rng(seed)
    truth = [rng.random((size, rank)) for size in shape]
    weights = Weights({0: rng.uniform(0.5, 2, shape[0])}, rng.uniform(0.2, 3, (1, *shape[1:])))
    whole = weights.at(tuple(slice(0, size) for size in shape))
    values = naive(truth) + 0.03 * rng.standard_normal(shape) / np.sqrt(whole)
    data = WeightedArray(Source(values), weights, 1.0, values.size, 1e-15)
    return data, started_at(data, truth, 0.01), values, whole


@given(shapes, st.integers(0, 99))
def test_products_agree_with_einsum(shape, seed):
    rng = np.random.default_rng(seed)
    matrices, array = (
        [rng.normal(size=(size, 2)) for size in shape],
        np.asfortranarray(rng.normal(size=shape)),
    )
    np.testing.assert_allclose(full_array(matrices), naive(matrices), atol=1e-12)
    weights, axes = rng.random((1, *shape[1:])), list(range(len(shape)))
    (found,) = Source(array).compute(Marginal({0: matrices[0], 2: matrices[2]}, weights))
    wanted = np.einsum(array * weights, axes, matrices[0], [0, 9], matrices[2], [2, 9], [9, 1, *axes[3:]])
    np.testing.assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize("score", [-300.0, -8.1, -7.9, -1.0, 0.0, 2.5, 7.9, 8.1])
def test_truncated_moments_agree_with_mpmath(score):
    mean, variance, entropy = positive_rows(
        np.ones((1, 1)), np.array([[score]]), np.zeros(1), np.ones((1, 1))
    )
    with mpmath.workdps(50):
        hazard = mpmath.npdf(score) / mpmath.ncdf(score)
        exact_entropy = (
            mpmath.log(mpmath.sqrt(2 * mpmath.pi * mpmath.e) * mpmath.ncdf(score)) - score * hazard / 2
        )
        wanted = [float(each) for each in (score + hazard, 1 - hazard * (score + hazard), exact_entropy)]
    np.testing.assert_allclose([mean.item(), variance.item(), entropy], wanted, rtol=1e-8)


@given(shapes, st.integers(0, 99), st.lists(st.booleans(), min_size=5, max_size=5))
def test_no_sweep_lowers_the_elbo(shape, seed, nonnegative):
    data, fit, *_ = weighted_problem(shape, 2, seed)
    settings, elbos = Settings(tuple(nonnegative[: len(shape)]), 0, 1), []
    for _ in range(8):
        fit = sweep(data, fit.loadings, fit.precision, settings)
        elbos.append(fit.elbo)
    assert np.diff(elbos).min() > -1e-6


def test_the_elbo_and_the_variances_agree_with_monte_carlo():
    from scipy.stats import multivariate_normal, norm

    data, start, values, weights = weighted_problem((4, 3, 5), 2, 0)
    fit, rng, count = ascend(data, start, Settings((False,) * 3, 1e-6, 200)), np.random.default_rng(1), 20000
    draws, log_ratio = [], 0.0
    for each in fit.loadings:
        rows = list(map(multivariate_normal, each.means, packed.unpack(each.covariances), strict=True))
        draws.append(np.stack([row.rvs(count, rng) for row in rows], axis=1))
        log_ratio += norm.logpdf(draws[-1], 0, each.priors**-0.5).sum() / count + sum(
            row.entropy() for row in rows
        )
    signals = np.einsum("nir,njr,nkr->nijk", *draws)
    # The engine leaves out the weights' own term.
    log_likelihood = norm.logpdf((values - signals) * np.sqrt(weights), 0, fit.precision**-0.5).sum() / count
    assert fit.elbo == pytest.approx(log_likelihood + log_ratio, abs=0.15)
    variances = full_array(variance_terms(fit.means, [each.covariances for each in fit.loadings]))
    np.testing.assert_allclose(variances, signals.var(axis=0), rtol=0.06)


def jacobian(means):
    """Of the cells in the stacked loadings."""
    columns = []
    for axis, matrix in enumerate(means):
        for step in np.eye(matrix.size):
            columns.append(naive([*means[:axis], step.reshape(matrix.shape), *means[axis + 1 :]]).ravel())
    return np.array(columns).T


def test_linear_response_agrees_with_the_dense_laplace_covariance():
    data, start, _, weights = weighted_problem((30, 25, 20), 2, 0)
    fit = ascend(data, start, Settings((False,) * 3, 1e-6, 200))
    slopes = jacobian(fit.means)
    priors = np.concatenate([np.tile(each.priors, len(each.means)) for each in fit.loadings])
    precision = fit.precision * slopes.T @ (weights.reshape(-1, 1) * slopes) + np.diag(priors)
    covariance, found = np.linalg.inv(precision), errors_of(fit, data.weights, (False,) * 3, None)
    for column, means in enumerate(fit.means[1].T):
        rows, length = slice(60 + column, 110, 2), np.linalg.norm(means)
        turn = (np.eye(25) - np.outer(means, means) / length**2) / length
        wanted = np.sqrt(np.diag(turn @ covariance[rows, rows] @ turn))
        np.testing.assert_allclose(found.loadings[1][:, column], wanted, rtol=0.12)
        assert np.mean(found.loadings[1][:, column] / wanted) == pytest.approx(1, abs=0.04)


def test_group_gradients_are_those_of_each_groups_cells():
    data, fit, values, weights = weighted_problem((40, 4, 3), 2, 0)
    found, groups = group_gradients(data, fit.means, 1.0), slice_groups(data.shape)
    pulls = weights * (values - naive(fit.means)) * (groups[0] == 3)[:, None, None]
    np.testing.assert_allclose(
        found[40:, :, 3].ravel(), (jacobian(fit.means).T @ pulls.ravel())[80:], atol=1e-12
    )


def test_core_consistency_is_that_of_the_least_squares_core():
    rng = np.random.default_rng(0)
    matrices = [diagnostics.unit_columns(rng.random((size, 2))) for size in (9, 8, 7)]
    mixing = 0.2 * rng.standard_normal((2, 2, 2))
    residuals = np.einsum("abc,ia,jb,kc->ijk", mixing, *matrices)
    found = diagnostics.core_consistency(matrices, residuals, np.array(1e12))
    assert found == pytest.approx(100 * (1 - np.sum(mixing**2) / 2))
    assert diagnostics.core_consistency(matrices, residuals, np.array(1.0)) == 100


def test_a_split_component_is_told_from_a_minor_one():
    first, second, third = (np.linalg.qr(np.random.default_rng(0).random((9, 2)))[0] for _ in range(3))
    assert not diagnostics.has_split_component([first * [1, 0.01], second, third])
    assert diagnostics.has_split_component([first, second[:, [0, 0]], third @ [[1, 1], [0, 0.2]]])


@pytest.mark.parametrize("mixture", [[2, 0, 0], [2, 0, -1]])
def test_calibration_intervals_hold(mixture):
    rng, inside = np.random.default_rng(0), []
    for _ in range(30):
        scores = rng.random((40, 3))
        known = scores @ mixture + 0.5
        known += rng.normal(0, 0.01 + 0.02 * np.abs(known))
        mean, std = calibrated(known[:12], scores[:12], np.zeros((12, 3)), scores[12:], np.zeros((28, 3)))
        assert np.median(std) < 0.15
        inside.append(np.abs(mean - known[12:]) < 1.645 * std)
    assert 0.85 < np.mean(inside) < 0.96
