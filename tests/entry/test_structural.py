"""Trends and cycles against a dense Gaussian process."""

import numpy as np
import pytest
from gaussian_process import dense_posterior, matern, random_sites, second_moments

from bayestensor.entry.priors.structural import CycleTerm, StructuralPrior, TrendTerm
from bayestensor.foundations.processes.structural import smoother

OUTSIDE_AND_BETWEEN = np.array([-3.0, -0.4, -0.39, 0.31, 0.5, 1.2, 7.0])


def prior_of(nu, rng, n_sites=90):
    times = np.sort(np.concatenate([[0, 1e-11, 1], rng.random(n_sites - 3)]))
    trend = TrendTerm(times, np.array([2.0, 0.0, 0.3]), np.array([0.7, 1.0, 30.0]))
    cycle = CycleTerm(times, np.array([0.5, 1.5, 0.0]), np.array([2.0, 0.3, 1.0]), True, 0.17, 2)
    variance, lengthscale = np.array([0.2, 1.0, 0.6]), np.array([0.05, 0.4, 2.0])
    return StructuralPrior(times, variance, lengthscale, nu=nu, terms=(trend, cycle))


def covariances(prior, times):
    s, t = np.meshgrid(times, times)
    near, far = np.minimum(abs(s), abs(t)), np.maximum(abs(s), abs(t))
    line, walk = (s - 0.5) * (t - 0.5) + 1 / 12, (s * t > 0) * near**2 * (far / 2 - near / 6)
    trend, cycle = prior.terms
    waves = 0.8 * np.cos(2 * np.pi * (s - t) / cycle.period) + 0.2 * np.cos(
        4 * np.pi * (s - t) / cycle.period
    )
    return np.array(
        [
            1
            + prior.variance[c] * matern(prior.nu, (s - t) / prior.lengthscale[c])
            + trend.variance[c] * (line + walk / trend.lengthscale[c])
            + cycle.variance[c] * waves * matern(0.5, (s - t) / cycle.lengthscale[c])
            for c in range(3)
        ]
    )


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
@pytest.mark.parametrize("segment_bytes", [1, 2**25])
def test_posterior_and_gradient_match_a_dense_process(nu, segment_bytes, monkeypatch):
    monkeypatch.setattr(smoother, "SEGMENT_BYTES", segment_bytes)
    rng = np.random.default_rng(0)
    prior, sites = prior_of(nu, rng), random_sites(rng, 90, 3, rank=2)
    times = np.concatenate([prior.coordinates, OUTSIDE_AND_BETWEEN])
    mean, covariance, log_normaliser = dense_posterior(covariances(prior, times), sites)

    smoothed = prior.posterior(sites)
    assert smoothed.log_normaliser == pytest.approx(log_normaliser, abs=1e-7)
    elsewhere = prior.moments_at(sites, OUTSIDE_AND_BETWEEN)
    np.testing.assert_allclose(np.vstack([smoothed.mean, elsewhere[0]]), mean, atol=1e-7)
    np.testing.assert_allclose(
        np.vstack([smoothed.second, elsewhere[1]]), second_moments(mean, covariance), atol=1e-7
    )
    for place in np.ndindex(6, 3):
        nudge = np.zeros((6, 3))
        nudge[place] = 1e-4
        up, down = (prior.moved(change).posterior(sites).log_normaliser for change in (nudge, -nudge))
        assert smoothed.gradient[place] == pytest.approx((up - down) / 2e-4, abs=1e-5)


@pytest.mark.parametrize("wanted", [slice(None), slice(3, 5), slice(5, None)])
def test_draws_have_the_joint_posterior(wanted):
    rng = np.random.default_rng(1)
    prior, sites, times = prior_of(1.5, rng, 20), random_sites(rng, 20, 3), OUTSIDE_AND_BETWEEN[wanted]
    mean, covariance, _ = dense_posterior(covariances(prior, np.append(prior.coordinates, times)), sites)
    root = np.linalg.cholesky(covariance[20:, :, 20:].reshape(3 * len(times), -1))
    draws = prior.sample_at(sites, times, 20_000, rng) - mean[20:]
    whitened = np.linalg.solve(root, draws.reshape(len(draws), -1).T)
    np.testing.assert_allclose(whitened @ whitened.T / len(draws), np.eye(len(root)), atol=0.04)
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=0.03)
