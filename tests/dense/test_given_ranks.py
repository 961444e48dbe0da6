"""The short cuts at given ranks give the fit that sweeps over the data would."""

import numpy as np
import pytest

import bayestensor as bt
from bayestensor.datasets.synthetic import add_noise, random_train
from bayestensor.dense.data.chains import ArrayChain
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.sources import Source
from bayestensor.dense.selection.clear import clear_copy
from bayestensor.dense.selection.given_ranks import fit_given_ranks
from bayestensor.dense.selection.ranks import Settings
from bayestensor.dense.train.shapes import count_parameters
from bayestensor.dense.train.sweeps import sweep
from bayestensor.foundations.trains import cores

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


def test_a_strong_feature_outside_the_sample_displaces_a_weaker_component():
    array = add_noise(random_train((210, 70, 60), 2, 0), 20, 1)[0]
    array[:, 0, 0] += np.random.default_rng(0).normal(0, 100 * array.std(), 210)
    model = bt.BayesianTensorTrain(2, noise="uniform").fit(array)
    best = bt.Train(cores.split(array, 0.0)).round(max_rank=2).to_array()
    assert np.linalg.norm(model.reconstruct() - array) < 1.001 * np.linalg.norm(best - array)


@pytest.mark.parametrize(
    ("shape", "ranks"),
    [
        ((30, 100, 120), (2, 12)),
        ((120, 100, 30), (12, 2)),
        ((600, 700), (9,)),
        ((9, 8, 10, 20, 25), (4, 9, 6, 5)),
    ],
)
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_clear_copy_is_a_projection_and_knows_what_it_lacks(shape, ranks, layout):
    source = Source(layout(add_noise(random_train(shape, ranks, 0), 10, 1)[0]))
    copy, shortfall = clear_copy(ArrayChain(Observations(source), range(len(shape)), source), ranks)
    data = source.array / copy.observations.unit
    assert copy.lost == pytest.approx(np.sum((data - cores.full(copy.cores)) ** 2), rel=1e-9)
    assert 0 < copy.lost - least_squares(data, copy.cores) < 4 * shortfall


def least_squares(array, start):
    """The residual after two sweeps of textbook alternating least squares."""
    train = list(start)
    for mode in [*range(len(train))] * 2:
        left = cores.merge(train[:mode])[0] if mode else np.ones((1, 1))
        right = cores.merge(train[mode + 1 :])[:, :, 0] if train[mode + 1 :] else np.ones((1, 1))
        unfolded = array.reshape(len(left), -1, right.shape[1])
        train[mode] = np.tensordot(np.linalg.pinv(left), unfolded, 1) @ np.linalg.pinv(right)
    return np.sum((array - cores.full(train)) ** 2)


@pytest.mark.parametrize("ranks", [(3, 4), (5, 4), (4, 5)])
def test_wrong_ranks_are_no_clear_signal(ranks):
    source = Source(add_noise(random_train((70, 60, 80), 4, 0), 10, 1)[0])
    assert clear_copy(ArrayChain(Observations(source), range(3), source), ranks) is None


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("factor", [0.5, 1.5])
def test_one_odd_slice_gets_its_own_noise_level(axis, factor):
    clean = random_train((90, 80, 100), 3, 0).to_array()
    noise = np.random.default_rng(1).normal(0, clean.std() / 5, clean.shape)
    np.moveaxis(noise, axis, 0)[37] *= factor
    levels = bt.BayesianTensorTrain(3).fit(clean + noise).noise_.slice_levels[axis]
    assert levels[37] / np.median(levels) == pytest.approx(factor**2, rel=0.1)


def test_one_spike_in_a_large_array_is_set_aside():
    array, noise_std = add_noise(random_train((90, 80, 100), 3, 0), 20, 1)
    array[5, 6, 7] += 40 * noise_std
    assert bt.BayesianTensorTrain(3).fit(array).outlier_cells_.tolist() == [[5, 6, 7]]
