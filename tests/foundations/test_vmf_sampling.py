import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

from bayestensor.foundations.probability.vmf_sampling import redraw_frames, redraw_shared_rotations

# Rows, singular values of the parameter, and the exact mean along each: the gradient of log ₀F₁.
EXACT_MEANS = [
    (3, [2], [0.537315]),
    (10, [5], [0.422450]),
    (10, [1000], [0.995508]),
    (5, [4, 2], [0.589135, 0.380606]),
    (10, [10, 3], [0.635236, 0.289684]),
    (50, [60, 20], [0.670223, 0.354289]),
    (2, [2, 1], [0.735096, 0.551210]),
    (1, [0.7], [np.tanh(0.7)]),
]


def rotated_draws(n_rows, values, n_draws, n_passes):
    """Draws in the parameter's singular bases, each chain started from one arbitrary frame."""
    rng, width = np.random.default_rng(0), len(values)
    left, right = (np.linalg.qr(rng.normal(size=(size, size)))[0] for size in (n_rows, width))
    parameters = np.tile(left[:, :width] * values @ right.T, (n_draws, 1, 1))
    frames = np.tile(np.eye(n_rows, width), (n_draws, 1, 1))
    for _ in range(n_passes):
        frames = redraw_frames(frames, parameters, rng)
    assert_allclose(frames.mT @ frames - np.eye(width), 0, atol=1e-13)
    return left.T @ frames @ right


def assert_mean(draws, expected):
    standard_error = draws.std(axis=0) / np.sqrt(len(draws))
    assert (np.abs(draws.mean(axis=0) - expected) < 4.5 * standard_error).all()


@pytest.mark.parametrize(("n_rows", "values", "means"), EXACT_MEANS)
def test_draws_have_the_exact_first_and_second_moments(n_rows, values, means):
    draws = rotated_draws(n_rows, values, n_draws=10_000, n_passes=4)
    width = len(values)
    assert_mean(draws, np.eye(n_rows, width) * means)
    assert_mean(draws[:, width:] ** 2, np.divide(means, values))
    if width == 2:
        (z0, z1), (f0, f1) = values, means
        assert_mean(draws[:, 0, 1] ** 2, (z0 * f0 - z1 * f1) / (z0**2 - z1**2))
        assert_mean(draws[:, 0, 1] * draws[:, 1, 0], (z1 * f0 - z0 * f1) / (z0**2 - z1**2))


@pytest.mark.parametrize("n_rows", [6, 7, 20])
@pytest.mark.parametrize("scale", [1e6, 1e22])
def test_concentrated_draws_reach_the_gaussian_limit(n_rows, scale):
    values = scale * np.array([30.0, 3, 1, 1, 1, 0.5])
    draws = rotated_draws(n_rows, values, n_draws=1000, n_passes=10)
    upper = np.triu_indices(6, 1)
    assert_mean((draws[:, :6] ** 2 * np.add.outer(values, values))[:, *upper], 1)
    assert_mean(draws[:, 6:] ** 2 * values, 1)


@pytest.mark.parametrize(("n_rows", "scale"), [(5, 1e8), (5, 3), (30, 30), (30, 1e8)])
def test_one_pass_gives_a_nearly_independent_draw(n_rows, scale):
    values = scale * np.array([3.0, 2, 1, 1, 1])
    before = rotated_draws(n_rows, values, n_draws=2000, n_passes=6)
    parameters = np.tile(np.eye(n_rows, 5) * values, (2000, 1, 1))
    after = redraw_frames(before, parameters, np.random.default_rng(1))
    before, after = (draws - draws.mean(axis=0) for draws in (before, after))
    assert abs(np.vdot(before, after)) < 0.1 * np.vdot(before, before)


def test_a_zero_parameter_gives_uniform_frames():
    draws = rotated_draws(3, [0, 0, 0], n_draws=5000, n_passes=3)
    assert_mean(draws**2, 1 / 3)
    assert_mean(np.linalg.det(draws), 0)


def test_shared_rotations_agree_with_importance_sampling():
    rng = np.random.default_rng(0)
    overlap, weights = rng.normal(size=(3, 3)), np.array([1.5, 0.7, 0.1])
    uniform = ortho_group.rvs(3, size=100_000, random_state=0)
    diagonals = np.einsum("kai,ab,kbi->ki", uniform, overlap, uniform)
    expected = np.average(diagonals, axis=0, weights=np.exp(diagonals @ weights))
    overlaps = np.tile(overlap, (4000, 1, 1))
    for _ in range(8):
        rotations = redraw_shared_rotations(overlaps, np.tile(weights, (4000, 1)), rng)
        overlaps = rotations.mT @ overlaps @ rotations
    assert_mean(np.einsum("kii->ki", overlaps), expected)
