"""The short cuts at given ranks give the fit that sweeps over the data would."""

import numpy as np
import pytest

from bayestensor.datasets.synthetic import add_noise, random_train
from bayestensor.dense.data.chains import ArrayChain
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.sources import Source
from bayestensor.dense.selection.given_ranks import fit_given_ranks
from bayestensor.dense.selection.ranks import Settings
from bayestensor.dense.train.shapes import count_parameters
from bayestensor.dense.train.sweeps import sweep

TOL = 1e-3


def fitted(array, ranks):
    source = Source(array)
    chain = ArrayChain(Observations(source), range(array.ndim), source)
    fit = fit_given_ranks(chain, ranks, Settings(TOL, 100, lambda _: None), None)
    n_passes = source.passes
    return fit, n_passes, (sweep(chain, fit).elbo - fit.elbo) / count_parameters(array.shape, ranks)


@pytest.mark.parametrize(
    ("shape", "most_passes"),
    [((100, 90, 110), 4), ((6, 5000, 7), 2), ((20_000, 7, 6), 4), ((7, 6, 5, 4000), 4), ((10,) * 6, 4)],
)
def test_a_clear_signal_takes_few_passes_and_leaves_nothing_to_a_sweep(shape, most_passes):
    truth = random_train(shape, 3, 0)
    _, n_passes, gain = fitted(add_noise(truth, 15, 1)[0], truth.ranks)
    assert n_passes <= most_passes
    assert abs(gain) < 2 * TOL


@pytest.mark.parametrize("snr_db", [-15, -5, 150])
def test_a_faint_or_clean_signal_is_swept_to_the_end(snr_db):
    truth = random_train((300, 60, 50), 4, 0)
    assert abs(fitted(add_noise(truth, snr_db, 1)[0], truth.ranks)[2]) < 2 * TOL


def test_a_component_that_the_sample_misses_is_found():
    array = add_noise(random_train((210, 70, 60), 2, 0), 20, 1)[0]
    noise_variance = array.var() / 101
    array[:, 0, 0] += np.random.default_rng(0).normal(0, 5 * array.std(), 210)
    fit, _, gain = fitted(array, (3, 3))
    assert gain < TOL
    assert fit.noise_variance * np.mean(array**2) == pytest.approx(noise_variance, rel=0.01)
