import numpy as np
import pytest
from gaussian_process import dense_posterior, matern, random_sites, second_moments
from numpy.testing import assert_allclose
from scipy import special

from bayestensor.entry.inference import factor
from bayestensor.entry.predictive.posterior import Latent
from bayestensor.entry.priors import CategoricalPrior, MaternPrior, PeriodicPrior
from bayestensor.entry.selection.terms.smoothness import with_best_smoothness
from bayestensor.foundations.processes.smoother import Sites

VARIANCE, LENGTHSCALE = np.array([0.7, 2.0]), np.array([0.08, 0.5])


def periodic(distance, lengthscale):
    """Without its mean over the cycle, which the level stands for."""
    concentration = (2 * np.pi * lengthscale) ** -2
    mean = special.ive(0, concentration)
    return (np.exp(-2 * concentration * np.sin(np.pi * distance) ** 2) - mean) / (1 - mean)


KINDS = {
    "matern 1/2": (MaternPrior, {"nu": 0.5}, lambda d, scale: matern(0.5, d / scale)),
    "matern 3/2": (MaternPrior, {"nu": 1.5}, lambda d, scale: matern(1.5, d / scale)),
    "matern 5/2": (MaternPrior, {"nu": 2.5}, lambda d, scale: matern(2.5, d / scale)),
    "periodic": (PeriodicPrior, {}, periodic),
    "categorical": (CategoricalPrior, {}, lambda d, scale: d == 0),
}


@pytest.fixture(params=KINDS)
def case(request):
    kind, options, correlation = KINDS[request.param]
    rng = np.random.default_rng(0)
    coordinates, sites = np.sort(rng.random(15)), random_sites(rng, 15, 2)
    between = np.sort([*rng.random(4), coordinates[3], coordinates[5] + 1e-12])
    queries = np.concatenate([[-40.2, -0.3, -1e-9], between, [1.01, 7.7]])
    points = np.concatenate([coordinates, queries])
    covariances = [
        1 + variance * correlation(points[:, None] - points, scale)
        for variance, scale in zip(VARIANCE, LENGTHSCALE, strict=True)
    ]
    return (
        kind(coordinates, VARIANCE, LENGTHSCALE, **options),
        sites,
        queries,
        dense_posterior(covariances, sites),
    )


def test_predictions_left_of_between_and_right_of_the_data_equal_a_dense_process(case):
    prior, sites, queries, (mean, covariance, log_normaliser) = case
    predicted = prior.moments_at(sites, queries)
    assert_allclose(predicted[0], mean[15:], rtol=0, atol=1e-8)
    assert_allclose(predicted[1], second_moments(mean, covariance)[15:], rtol=0, atol=1e-8)
    assert prior.posterior(sites).log_normaliser == pytest.approx(log_normaliser, rel=0, abs=1e-8)


def test_draws_match_the_dense_process(case):
    prior, sites, queries, (mean, covariance, _) = case
    draws = prior.sample_at(sites, queries, 40_000, np.random.default_rng(1)).reshape(40_000, -1)
    assert_allclose(draws.mean(axis=0), mean[15:].ravel(), atol=0.04)
    assert_allclose(np.cov(draws.T), covariance[15:, :, 15:].reshape(draws.shape[1], -1), atol=0.07)


@pytest.mark.parametrize("kind", [MaternPrior, CategoricalPrior])
def test_a_few_predictions_from_a_long_chain_equal_those_of_a_whole_pass(kind):
    rng = np.random.default_rng(4)
    coordinates, sites = np.sort(rng.random(5000)), random_sites(rng, 5000, 2)
    queries = np.sort([-1, *coordinates[[0, 255, 256, -1]], coordinates[511:513].mean(), 0.7, 3])
    latent = Latent(kind(coordinates, VARIANCE, LENGTHSCALE), sites)
    assert_allclose(
        np.hstack(latent.moments_at(queries)), np.hstack(latent.prior.moments_at(sites, queries)), atol=1e-9
    )


def test_periodic_gradient_is_that_of_its_log_normaliser():
    rng = np.random.default_rng(2)
    prior, sites = PeriodicPrior(np.sort(3 * rng.random(30)), VARIANCE, LENGTHSCALE), random_sites(rng, 30, 2)
    slopes = [
        (prior.moved(h).posterior(sites).log_normaliser - prior.moved(-h).posterior(sites).log_normaliser)
        / 2e-5
        for h in 1e-5 * np.eye(4).reshape(4, 2, 2)
    ]
    assert_allclose(prior.posterior(sites).gradient.ravel(), slopes, atol=1e-5)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_each_component_learns_its_own_length_scale_and_the_column_its_smoothness(nu):
    rng = np.random.default_rng(3)
    coordinates, truth = np.linspace(0, 1, 800), np.array([0.01, 0.08])
    distance = coordinates[:, None] - coordinates
    roots = [np.linalg.cholesky(matern(nu, distance / scale) + 1e-9 * np.eye(800)) for scale in truth]
    readings = np.stack([root @ rng.normal(size=800) for root in roots], axis=1) + 0.02 * rng.normal(
        size=(800, 2)
    )
    sites = Sites(np.tile([2500.0, 0, 2500], (800, 1)), 2500 * readings)
    fitted = factor.start(MaternPrior(coordinates, np.ones(2), np.full(2, 0.1)), readings, sites.precision)
    for step in range(30):
        fitted = with_best_smoothness(fitted, 800) if step in (10, 20) else fitted.updated(sites)
    assert fitted.prior.nu == nu
    assert np.abs(np.log(fitted.prior.lengthscale / truth)).max() < np.log(2)
