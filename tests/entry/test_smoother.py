import numpy as np
import pytest
from gaussian_process import dense_posterior, matern, random_sites, second_moments
from numpy.testing import assert_allclose

from bayestensor.foundations.processes import smoother
from bayestensor.foundations.processes.statespace import matern_system
from bayestensor.foundations.runtime.threads import borrowed_threads

LENGTHSCALE, VARIANCE = np.array([0.03, 0.4, 5.0]), np.array([1.3, 0.05, 2.0])


def oracle(nu, coordinates, sites, lengthscale=LENGTHSCALE, variance=VARIANCE):
    distance = coordinates[:, None] - coordinates
    covariances = [
        1 + v * matern(nu, distance / scale) for v, scale in zip(variance, lengthscale, strict=True)
    ]
    return dense_posterior(covariances, sites)


@pytest.fixture(params=["one run", "two ends", "segments"])
def n_sites(request, monkeypatch):
    if request.param != "one run":
        monkeypatch.setattr(smoother, "_TWO_ENDED_WORK", 0)
    if request.param == "segments":
        monkeypatch.setattr(smoother, "SEGMENT_BYTES", 0)
    return 151 if request.param == "segments" else 31


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
@pytest.mark.parametrize("spacing", ["random", "regular", "nearly coincident"])
def test_smoother_equals_a_dense_gaussian_process(nu, spacing, n_sites):
    rng = np.random.default_rng(0)
    gaps = {
        "random": rng.exponential(1 / n_sites, n_sites - 1),
        "regular": np.full(n_sites - 1, 1 / n_sites),
        "nearly coincident": rng.choice([1e-12, 1e-8, 1e-4, 0.1], n_sites - 1),
    }[spacing]
    coordinates = np.concatenate([[0], np.cumsum(gaps)])
    sites = random_sites(rng, n_sites, 3, rank=1)
    with borrowed_threads():
        result = smoother.smooth(matern_system(nu, LENGTHSCALE, VARIANCE), gaps, sites)
    mean, covariance, log_normaliser = oracle(nu, coordinates, sites)
    assert_allclose(result.mean, mean, rtol=0, atol=1e-8)
    assert_allclose(result.second, second_moments(mean, covariance), rtol=0, atol=1e-8)
    assert result.log_normaliser == pytest.approx(log_normaliser, rel=0, abs=1e-8)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_gradient_is_that_of_the_log_normaliser(nu, n_sites):
    rng = np.random.default_rng(1)
    gaps, sites = rng.exponential(0.05, n_sites - 1), random_sites(rng, n_sites, 3)

    def smoothed(log_change):
        variance, lengthscale = np.exp(log_change) * [VARIANCE, LENGTHSCALE]
        return smoother.smooth(matern_system(nu, lengthscale, variance), gaps, sites)

    nudges = 1e-5 * np.eye(6).reshape(6, 2, 3)
    slopes = [(smoothed(h).log_normaliser - smoothed(-h).log_normaliser) / 2e-5 for h in nudges]
    assert_allclose(smoothed(np.zeros((2, 3))).gradient.ravel(), slopes, atol=1e-5)


@pytest.mark.parametrize("nu", [0.5, 2.5])
def test_draws_have_the_joint_posterior(nu):
    rng = np.random.default_rng(2)
    coordinates, sites = np.sort(rng.random(12)), random_sites(rng, 12, 3, rank=1)
    wanted = np.array([1, 2, 7, 10])
    system = matern_system(nu, LENGTHSCALE, VARIANCE)
    draws = smoother.sample(system, np.diff(coordinates), sites, wanted, 40_000, rng).reshape(40_000, -1)
    mean, covariance, _ = oracle(nu, coordinates, sites)
    assert_allclose(draws.mean(axis=0), mean[wanted].ravel(), atol=0.02)
    assert_allclose(np.cov(draws.T), covariance[wanted][:, :, wanted].reshape(12, 12), atol=0.03)
