"""The variational updates against a naive transcription of the paper's equations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from bayestensor.datasets.synthetic import add_noise, random_train
from bayestensor.dense.data.chains import ArrayChain, TrainChain
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.sources import Source
from bayestensor.dense.train import sweeps


def chain_of(array, order=None, **noise):
    source = Source(array)
    return ArrayChain(Observations(source, **noise), order or range(array.ndim), source)


def log_normaliser(n_rows, z):
    y = z / (n_rows / 2 + np.sqrt(n_rows**2 / 4 + z**2))
    return np.sum(n_rows / 2 * np.log(1 - y**2) + z * y) - np.triu(np.log(1 - np.outer(y, y) ** 2)).sum() / 2


def frame_posterior(parameter):
    """The mean and the divergence, with the gradient taken by complex steps."""
    left, z, right = np.linalg.svd(parameter, full_matrices=False)
    f = np.array([log_normaliser(len(left), z + 1e-30j * step).imag / 1e-30 for step in np.eye(len(z))])
    mean = left * f @ right
    return mean, np.sum(parameter * mean) - log_normaliser(len(left), z)


def gamma_terms(prior, count, squares):
    """Expected log density of `count` normal values and of their precision, plus that one's entropy."""
    shape, rate = prior.shape + count / 2, prior.rate + squares / 2
    mean, mean_log = shape / rate, special.digamma(shape) - np.log(rate)
    normal = count / 2 * (mean_log - np.log(2 * np.pi)) - mean * squares / 2
    own = prior.shape * np.log(prior.rate) - special.gammaln(prior.shape) + (prior.shape - 1) * mean_log
    return normal + own - prior.rate * mean + stats.gamma(shape, scale=1 / rate).entropy()


def naive_sweep(X, fit, noise_prior):
    A, B, C, last = fit.cores[0][0], fit.cores[1], fit.cores[2], fit.cores[3][:, :, 0]
    tau = 1 / fit.noise_variance
    A, kl_a = frame_posterior(tau * np.einsum("ijkl,ajb,bkc,cl->ia", X, B, C, last))
    mean, kl_b = frame_posterior(tau * np.einsum("ijkl,ia,bkc,cl->ajb", X, A, C, last).reshape(-1, len(C)))
    B = mean.reshape(B.shape)
    mean, kl_c = frame_posterior(tau * np.einsum("ijkl,ia,ajb,cl->bkc", X, A, B, last).reshape(-1, len(last)))
    C = mean.reshape(C.shape)
    C = C @ np.linalg.svd(np.einsum("ijkl,ia,ajb,bkc->cl", X, A, B, C))[0]
    W = np.einsum("ijkl,ia,ajb,bkc->cl", X, A, B, C)
    V, kl_v = frame_posterior(tau * W.T * fit.weights)
    scale = (tau + fit.weight_precision) ** -0.5
    location = scale**2 * tau * np.diag(W @ V)
    S = [stats.truncnorm(-at / scale, 1e3, at, scale) for at in location]
    model = np.einsum("ia,ajb,bkc,c,lc->ijkl", A, B, C, [s.mean() for s in S], V)
    squares = sum(s.var() + s.mean() ** 2 for s in S)
    elbo = gamma_terms(noise_prior, X.size, np.sum(X**2) + squares - 2 * np.sum(X * model))
    elbo += gamma_terms(sweeps.WEIGHT_PRIOR, len(S), squares) + sum(s.entropy() + np.log(2) for s in S)
    return model, elbo - kl_a - kl_b - kl_c - kl_v


@pytest.mark.parametrize("rounding", [1e9, 0.0], ids=["by expansion", "cell by cell"])
def test_a_sweep_and_its_elbo_equal_a_naive_recomputation(rounding, monkeypatch):
    monkeypatch.setattr(sweeps, "_ELBO_ROUNDING", rounding)
    truth = random_train((4, 3, 5, 4), (2, 3, 2), 0)
    chain = chain_of(add_noise(truth, 5, 1)[0])
    fit = sweeps.start_from((truth / chain.observations.unit).cores, 0.3)
    for _ in range(2):
        X = chain.source.array / chain.observations.unit
        model, elbo = naive_sweep(X, fit, sweeps.noise_prior(chain.observations))
        fit = sweeps.sweep(chain, fit)
        assert fit.elbo == pytest.approx(elbo, abs=1e-8)
        np.testing.assert_allclose(np.einsum("xia,ajb,bkc,cly->ijkl", *fit.cores), model, atol=1e-10)


@given(
    shape=st.lists(st.integers(1, 6), min_size=2, max_size=5),
    rank=st.integers(1, 5),
    snr_db=st.sampled_from([-10, 10, 60, 140]),
    noise_ratio=st.sampled_from([None, 0.1]),
    seed=st.integers(0, 999),
)
def test_the_elbo_never_falls(shape, rank, snr_db, noise_ratio, seed):
    chain = chain_of(add_noise(random_train(shape, 3, seed), snr_db, seed)[0], noise_ratio=noise_ratio)
    fit = sweeps.start_from(random_train(shape, rank, seed + 1).cores, 1e-3)
    for _ in range(12):
        fit = sweeps.sweep(chain, fit)
    assert np.diff(fit.history).min() > -1e-5


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)])
def test_an_array_and_a_train_give_the_contractions_of_einsum(order):
    train = random_train((4, 3, 5, 6), (3, 4, 3), 0)
    chains = [chain_of(train.to_array(), order), TrainChain.of(Observations(train), order, train)]
    X = train.to_array().transpose(order) / chains[0].observations.unit
    old, new = (random_train(X.shape, 2, seed).cores for seed in (1, 2))
    names = ["xia", "ajb", "bkc", "cly"]
    for chain in chains:
        cores = list(old)
        for mode, contracted in enumerate(chain.contractions(cores)):
            kept = names[mode].strip("xy")
            others = ",".join(names[:mode] + names[mode + 1 :])
            expected = np.einsum(f"ijkl,{others}->{kept}", X, *cores[:mode], *cores[mode + 1 :])
            np.testing.assert_allclose(contracted, expected.reshape(old[mode].shape), atol=1e-11)
            cores[mode] = new[mode]
        residual = np.sum((X - np.einsum(",".join(names) + "->ijkl", *new)) ** 2)
        assert chain.residual(new) == pytest.approx(residual)
