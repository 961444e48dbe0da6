"""The likelihoods against quadrature over their latent."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from bayestensor.entry.likelihoods import Angle, Binary, Count, Gaussian, Positive, intervals
from bayestensor.entry.likelihoods.positive import POWERS
from bayestensor.foundations.probability.mixtures import Mixture

LATENT = Mixture(
    np.array([-2.0, 0.1, 1.5]), np.array([[0.5, 0.3, 0.4], [1.0, 0.9, 0.6]]), np.array([0.8, 0.2])
)
KINDS = [
    Gaussian(3.0, 2.0),
    Binary(-0.3, 1.0),
    *(Positive(0.8, 0.6 * power or 0.7, power, 7.0) for power in POWERS),
    *(Positive(0.8, 0.6 * power or 0.7, power, 7.0, 2.5) for power in POWERS[::3]),
    *(Count(0.8, 0.6 * power or 0.7, power, 7.0) for power in POWERS[::3]),
]


def on_a_grid(latent, grid):
    """The probability (points, rows) of each point of a fine grid."""
    densities = stats.norm.pdf(grid[:, None, None], latent.means, latent.stds)
    return np.einsum("c,pcr->pr", latent.weights, densities) * (grid[1] - grid[0])


@pytest.fixture(scope="module")
def quadrature():
    grid = np.linspace(-10, 10, 100_000)
    return grid, on_a_grid(LATENT, grid)


@pytest.mark.parametrize("likelihood", KINDS, ids=repr)
def test_the_predictive_distribution_is_that_of_the_transformed_latent(likelihood, quadrature):
    grid, chances = quadrature
    values = likelihood.value(grid)
    mean, std = likelihood.moments(LATENT)
    assert_allclose(mean, values @ chances, rtol=2e-3, atol=1e-4)
    assert_allclose(std, np.sqrt(((values[:, None] - mean) ** 2 * chances).sum(axis=0)), rtol=5e-3)
    for threshold in (-1.0, 0.0, 0.7, 1.0, 6.0):
        above = likelihood.exceedance(LATENT, np.full(3, threshold))
        assert_allclose(above, (values > threshold) @ chances, atol=3e-4)
    for probability in (0.05, 0.6):
        expected = values[(chances.cumsum(axis=0) < probability).sum(axis=0)]
        assert_allclose(likelihood.quantile(LATENT, probability), expected, rtol=1e-3, atol=1e-3)

    def chance(value, censored=0):
        return np.exp(likelihood.log_density(LATENT, np.full(3, value), censored))

    assert_allclose(chance(1.0, -1), (values < 1) @ chances, atol=3e-4)
    assert_allclose(chance(0.5, 1), (values > 0.5) @ chances, atol=3e-4)
    if likelihood.name != "gaussian":
        assert_allclose(chance(0.0), (values <= getattr(likelihood, "floor", 0)) @ chances, atol=3e-4)
        assert not chance(-1.0).any()
    if likelihood.name in ("binary", "count"):
        assert_allclose(chance(1.0), (values == 1) @ chances, atol=3e-4)
        assert not chance(0.5).any()
    else:
        below, above = (likelihood.exceedance(LATENT, np.full(3, 2 + step)) for step in (-1e-4, 1e-4))
        assert_allclose(chance(2.0), (below - above) / 2e-4, rtol=1e-5, atol=1e-10)


@pytest.mark.parametrize("start", [0.0, -180.0])
def test_an_angle_is_a_wrapped_normal(start):
    angle, latent = Angle(start), Mixture(np.array([355.0, -170.0]), np.array([[12.0, 110.0]]), np.ones(1))
    grid = np.linspace(-1200, 1200, 240_000)
    values, chances = angle.value(grid), on_a_grid(latent, grid)
    mean, std = angle.moments(latent)
    assert_allclose([mean, std], [angle.value(latent.means), latent.stds[0]])
    assert_allclose(angle.exceedance(latent, np.full(2, 10.0)), (values > 10) @ chances, atol=1e-3)
    near = np.abs(values - 3) < 0.5
    assert_allclose(np.exp(angle.log_density(latent, np.full(2, 3.0))), near @ chances, rtol=0.02)
    lower, upper = angle.interval(latent, 0.9)
    inside = (values[:, None] - lower) % 360 < (upper - lower) % 360
    assert_allclose((inside * chances).sum(axis=0), 0.9, atol=1e-3)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(-30, 30), st.sampled_from([1e-7, 1e-2, 1.0, 20.0, np.inf]), st.sampled_from([-1, 1]))
def test_a_site_changes_a_normal_as_its_interval_does(end, width, side):
    lower, upper = sorted([end, end + side * width])
    with mpmath.workdps(250):
        a, b = (mpmath.mpf(float(np.clip(x, -99, 99))) for x in (lower, upper))
        mass = mpmath.ncdf(b) - mpmath.ncdf(a)
        mean = (mpmath.npdf(a) - mpmath.npdf(b)) / mass
        variance = float(1 + (a * mpmath.npdf(a) - b * mpmath.npdf(b)) / mass - mean**2)
    ends = np.array([lower]), np.array([upper])
    assert intervals.log_mass(*ends)[0] == pytest.approx(float(mpmath.log(mass)), abs=1e-6)
    reading, error = intervals.site(np.array([5.0]), np.array([4.0]), 5 + 2 * ends[0], 5 + 2 * ends[1])
    gain = 4 / (4 + error[0])
    assert gain * (reading[0] - 5) / 2 == pytest.approx(float(mean), abs=1e-6)
    assert 1 - gain == pytest.approx(variance, abs=2e-4)
    draws = intervals.drawn(np.zeros(1), np.ones(1), *ends, (np.arange(4000) + 0.5) / 4000)
    assert draws.mean() == pytest.approx(float(mean), abs=1e-3)
