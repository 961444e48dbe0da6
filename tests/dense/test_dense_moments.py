"""The distributions under the dense engine, against exact values, mpmath and SciPy."""

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

from bayestensor.foundations.probability.distributions import Gamma, positive_normal
from bayestensor.foundations.probability.vmf import column_costs, frame_moments, row_costs

# Rows, concentrations, exact log 0F1 and its gradient, and how near the Laplace approximation comes to each.
EXACT = [
    (3, [2], 0.5952201921, [0.537315], 0.03, 3e-3),
    (10, [5], 1.1437448000, [0.422450], 0.01, 5e-4),
    (10, [1000], 973.9389263329, [0.995508], 0.02, 1e-5),
    (5, [4, 2], 1.7482796301, [0.589135, 0.380606], 0.03, 3e-3),
    (10, [10, 3], 4.3029147497, [0.635236, 0.289684], 0.01, 1e-3),
    (50, [60, 20], 29.1846915297, [0.670223, 0.354289], 0.01, 2e-4),
    (2, [2, 1], 1.1227939518, [0.735096, 0.551210], 0.1, 5e-2),
]


def laplace(n_rows, *z):
    half = mpmath.mpf(n_rows) / 2
    y = [value / (half + mpmath.sqrt(half**2 + value**2)) for value in z]
    pairs = sum(mpmath.log(1 - (a * b) ** 2) for i, a in enumerate(y) for b in y[i:])
    return sum(half * mpmath.log(1 - b**2) + a * b for a, b in zip(z, y, strict=True)) - pairs / 2


@pytest.mark.parametrize(("n_rows", "z", "log_normaliser", "gradient", "log_error", "error"), EXACT)
def test_frame_moments_are_near_the_exact_ones(n_rows, z, log_normaliser, gradient, log_error, error):
    moments = frame_moments(n_rows, np.array(z, dtype=float))
    assert moments.shrinkage == pytest.approx(gradient, abs=error)
    assert moments.shrinkage @ z - moments.divergence == pytest.approx(log_normaliser, abs=log_error)


@pytest.mark.parametrize("z", [[3, 1, 0.2], [1e16, 1e9, 5], [1e30, 1e30, 1e12], [7, 0, 0]])
@pytest.mark.parametrize("n_rows", [3, 400])
def test_frame_moments_keep_their_digits_at_any_concentration(n_rows, z):
    with mpmath.workdps(120):
        exact = [mpmath.mpf(value) for value in z]
        units = [[int(i == j) for j in range(3)] for i in range(3)]
        gradient = [mpmath.diff(lambda *at: laplace(n_rows, *at), exact, unit) for unit in units]
        divergence = float(mpmath.fdot(exact, gradient) - laplace(n_rows, *exact))
        price = float(sum(exact) - laplace(n_rows, *exact))
        shortfall = [float(1 - value) for value in gradient]
    moments = frame_moments(n_rows, np.array(z, dtype=float))
    assert moments.shortfall * np.maximum(z, 1) == pytest.approx(shortfall * np.maximum(z, 1))
    assert moments.shrinkage == pytest.approx([float(value) for value in gradient], abs=1e-14)
    assert moments.divergence == pytest.approx(divergence, rel=1e-10)
    assert column_costs(n_rows, np.array(z, dtype=float)).sum() == pytest.approx(price, rel=1e-10)


def test_row_costs_are_the_slope_of_the_price_in_the_rows():
    z = np.array([1e6, 300.0])
    slope = (column_costs(201, z).sum() - column_costs(199, z).sum()) / 2
    assert row_costs(np.array([200]), z).sum() == pytest.approx(slope, rel=5e-3)


@pytest.mark.parametrize("location", [0.0, 0.3, 4.0, 30.0])
def test_positive_normal_agrees_with_scipy(location):
    oracle = stats.truncnorm(-location / 2, 60, location, 2)
    moments = positive_normal(np.array([location]), 2.0)
    assert np.concatenate(moments) == pytest.approx([oracle.mean(), oracle.var(), oracle.entropy()])


def test_gamma_agrees_with_quadrature():
    posterior, prior = Gamma(1.5, 0.5).given(5, 3.0), Gamma(1.5, 0.5)
    q, p = stats.gamma(4, scale=1 / 2), stats.gamma(1.5, scale=2)
    divergence = integrate.quad(lambda x: q.pdf(x) * (q.logpdf(x) - p.logpdf(x)), 0, np.inf)[0]
    assert posterior.divergence(prior) == pytest.approx(divergence)
    assert (posterior.mean, posterior.mean_log) == pytest.approx((q.mean(), q.expect(np.log)))
