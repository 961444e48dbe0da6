"""The entry engine on a grid with gaps, against sums written out cell by cell."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayestensor as bt
from bayestensor.completion.data import GappyArray
from bayestensor.completion.inference import paired, sweeps
from bayestensor.completion.inference.crowding import runs_with_gaps
from bayestensor.completion.inference.solves import inverse_root, solve_paired
from bayestensor.completion.predictive.error_bars import _over_rectangles
from bayestensor.completion.selection.proposals import shaken
from bayestensor.entry.inference.sweep import sweep


def started(shape, rank, snr_db, order, seed=0):
    rng = np.random.default_rng(seed)
    chain = bt.datasets.random_train([shape[axis] for axis in order], rank, rng)
    truth = bt.Train(chain.cores, order)
    observed = rng.random(shape) < 0.7
    observed[1] &= shape[0] < 4  # A longer axis has an empty slice.
    observed.flat[0] = True
    data = GappyArray(bt.datasets.add_noise(truth, snr_db, rng)[0], observed, None, None)
    return sweeps.started(data.entries(order), (truth / data.observations.unit).cores, data.noise)


def swept_covariances(fit):
    """Sweeps once, and returns each slice's whole covariance."""
    priors = [factor.prior_precision for factor in fit.factors]
    sweep(fit)
    covariances = []
    for factor, prior in zip(fit.factors, priors, strict=True):
        precisions = paired.unpaired(factor.sites.precision, factor.bonds)
        precisions += np.where(precisions.any(axis=(1, 2), keepdims=True), prior, factor.prior_precision)
        covariances.append(np.linalg.inv(precisions))
    return covariances


def naive_squares(fit, covariances):
    """Σ E[(y − f)²], carrying each cell's first and second moment along the chain."""
    total = 0.0
    for cell in np.argwhere(fit.entries.observed):
        first, second = fit.core.mean, fit.core.covariance + fit.core.mean**2
        for factor, of_mode, position in zip(fit.factors, covariances, cell, strict=True):
            mean = factor.mean[position]
            matrix = mean.reshape(len(first), -1)
            moment = (of_mode[position] + np.outer(mean, mean)).reshape(*matrix.shape, *matrix.shape)
            first, second = first @ matrix, np.einsum("ac,abcd->bd", second, moment)
        value = fit.entries.values[tuple(cell)]
        total += value**2 - 2 * value * first[0] + second[0, 0]
    return total


def gaussian_divergence(mean, covariance, prior_precision):
    ratio = prior_precision @ covariance
    return (np.trace(ratio) + mean @ prior_precision @ mean - len(mean) - np.linalg.slogdet(ratio)[1]) / 2


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
def test_the_elbo_equals_a_naive_recomputation(order):
    fit = started((4, 3, 5, 3), 2, 15, order)
    for _ in range(3):
        covariances = swept_covariances(fit)
    precision, count = fit.noise.precision, fit.entries.count
    elbo = (count * np.log(precision / (2 * np.pi)) - precision * naive_squares(fit, covariances)) / 2
    elbo -= gaussian_divergence(fit.core.mean, fit.core.covariance, np.diag(1 / fit.core.scales[0]))
    for factor, of_mode in zip(fit.factors, covariances, strict=True):
        pairs = zip(factor.mean, of_mode, strict=True)
        elbo -= sum(gaussian_divergence(*pair, factor.prior_precision) for pair in pairs)
    assert fit.elbo == pytest.approx(elbo, abs=1e-8)


def test_the_residual_summed_cell_by_cell_agrees_where_both_ways_hold():
    fit = started((6, 5, 7), 2, 70, (0, 1, 2))
    for _ in range(5):
        covariances = swept_covariances(fit)
    assert fit.entries.exact_squares(fit, 0.0) == pytest.approx(naive_squares(fit, covariances), rel=1e-3)


@given(
    st.lists(st.integers(2, 6), min_size=2, max_size=4),
    st.integers(1, 3),
    st.sampled_from([-5, 10, 60]),
    st.integers(0, 99),
)
def test_the_elbo_never_falls(shape, rank, snr_db, seed):
    fit = started(tuple(shape), rank, snr_db, tuple(range(len(shape))), seed)
    for _ in range(8):
        sweep(fit)
    sweeps.converge(fit, 0.0, 20, lambda _: None)
    assert np.diff(fit.history).min() > -1e-4


def test_momentum_gets_further_than_twice_as_many_plain_sweeps():
    rng = np.random.default_rng(0)
    truth = bt.datasets.random_train((30, 25, 20), 3, rng)
    observed = np.broadcast_to(rng.random((25, 20)) < 0.25, truth.shape).copy()
    data = GappyArray(bt.datasets.add_noise(truth, 20, rng)[0], observed, None, None)
    start = shaken(truth / data.observations.unit, rng).cores
    plain, with_momentum = (sweeps.started(data.entries((0, 1, 2)), start, data.noise) for _ in range(2))
    sweeps.converge(with_momentum, 0.0, 25, lambda _: None)
    for _ in range(50):
        sweep(plain)
    assert with_momentum.elbo > plain.elbo


def test_the_sums_over_rectangles_equal_naive_ones():
    array = np.random.default_rng(0).normal(size=(3, 4, 2))
    expected = [
        np.einsum("ik,il,jk,jl,ij,kl->", *[matrix] * 4, *(1 - np.eye(side) for side in matrix.shape))
        for matrix in (array.reshape(3, 8), array.reshape(12, 2))
    ]
    assert_allclose(_over_rectangles(array), expected)


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.floats(0.02, 0.9), st.integers(0, 99))
def test_runs_count_the_equations_of_each_position(shape, share, seed):
    observed = np.random.default_rng(seed).random(shape) < share
    ranks, expected = (2,) * (len(shape) - 1), {}
    for start, last in zip(*np.triu_indices(len(shape), 1), strict=True):
        cells = observed.sum(axis=(*range(start), *range(last + 1, len(shape))))
        if not cells.all():
            carried = 2 ** (int(start > 0) + int(last < len(shape) - 1))
            expected[start, last + 1] = (np.minimum(cells, carried).sum(), np.mean(cells == 0))
    runs = runs_with_gaps(observed, observed.sum())
    assert {(run.start, run.stop): (run.equations(ranks), run.absent) for run in runs} == expected


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_paired_solves_equal_those_of_the_whole_matrices(left, right, seed):
    rng, bonds = np.random.default_rng(seed), (left, right)
    rows, columns = rng.normal(size=(3, 20, left)), rng.normal(size=(3, 20, right))
    cells = (rows[..., None] * columns[:, :, None]).reshape(3, 20, -1)
    priors = [np.eye(side) + 0.3 for side in bonds]
    shifts, covariances = (
        rng.normal(size=(3, left * right)),
        np.linalg.inv(cells.mT @ cells + np.kron(*priors)),
    )
    solved = solve_paired(paired.of_matrices(cells.mT @ cells, bonds), shifts, *priors)
    assert_allclose(solved.means, np.matvec(covariances, shifts), atol=1e-10)
    assert_allclose(2 * solved.log_determinants, np.linalg.slogdet(covariances)[1], atol=1e-9)
    for moments, whole in (
        (solved.covariances, covariances),
        (paired.outer(shifts, bonds), shifts[:, :, None] * shifts[:, None]),
    ):
        assert_allclose(
            np.sum(cells @ paired.unpaired(moments, bonds) * cells, 2), np.sum(cells @ whole * cells, 2)
        )


def test_a_matrix_that_rounding_left_indefinite_gets_a_wide_covariance():
    root = inverse_root(np.array([[1, 1 + 1e-9], [1 + 1e-9, 1]]))
    assert 1e6 < np.linalg.norm(root.T @ root) < 1e10


@pytest.mark.parametrize("side", [1, 16, 37])
def test_inverse_roots_hold_on_graded_matrices(side):
    rng = np.random.default_rng(0)
    halves = rng.normal(size=(3, side, 2 * side)) * np.logspace(-8, 8, side)[:, None]
    root = inverse_root(halves @ halves.mT)
    assert not np.triu(root, 1).any()
    assert_allclose(root @ halves @ (root @ halves).mT - np.eye(side), 0, atol=1e-10)
