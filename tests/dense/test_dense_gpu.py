"""Arrays on a GPU give the fit that main memory gives. These tests are skipped without one."""

import numpy as np
import pytest

import bayestensor as bt
from bayestensor.datasets.synthetic import add_noise, random_train

SHAPE, RANKS = (44, 40, 38, 36), (4, 3, 2)


@pytest.fixture(params=["torch", "cupy"])
def to_gpu(request):
    library = pytest.importorskip(request.param)
    if not library.cuda.is_available():
        pytest.skip("there is no GPU")
    return library.asarray if request.param == "cupy" else lambda array: library.tensor(array, device="cuda")


def plain(array, std):
    return array


def shuffled(array, std):
    return array.transpose(2, 0, 3, 1)


def with_a_noisy_slice(array, std):
    array[3] += np.random.default_rng(0).normal(0, 10 * std, SHAPE[1:])
    return array


def with_spikes(array, std):
    array.flat[::500_000] += 100 * array.std()
    return array


def with_gaps(array, std):
    return np.where(np.random.default_rng(0).random(SHAPE) < 0.3, np.nan, array)[:20, :20]


def as_counts(array, std):
    return (100 + 3 * array / std).astype(np.int32)


@pytest.mark.parametrize("ranks", ["auto", RANKS])
@pytest.mark.parametrize("change", [plain, shuffled, with_a_noisy_slice, with_spikes, with_gaps, as_counts])
def test_a_train_is_that_of_main_memory(to_gpu, change, ranks):
    array = change(*add_noise(random_train(SHAPE, RANKS, 0), 10, 1))
    model, expected = (bt.BayesianTensorTrain(ranks).fit(X) for X in (to_gpu(array), array))
    assert (model.order_, model.ranks_) == (expected.order_, expected.ranks_)
    assert (model.train_ - expected.train_).norm() < 1e-6 * expected.train_.norm()
    assert model.noise_std_ == pytest.approx(expected.noise_std_, rel=1e-6)
    np.testing.assert_array_equal(model.outliers(to_gpu(array)), expected.outliers(array))


@pytest.mark.parametrize("snr_db", [-10, 10, 60, 100])
def test_single_precision_adds_little_to_the_error(to_gpu, snr_db):
    truth = random_train(SHAPE, RANKS, 0)
    array = add_noise(truth, snr_db, 1)[0].astype(np.float32)
    model, expected = (bt.BayesianTensorTrain().fit(X) for X in (to_gpu(array), array))
    assert model.ranks_ == RANKS
    assert (model.train_ - truth).norm() < 1.2 * (expected.train_ - truth).norm()
    assert model.noise_std_ == pytest.approx(expected.noise_std_, rel=0.01)


def test_components_and_new_slices_are_those_of_main_memory(to_gpu):
    array = bt.datasets.fluorescence(random_state=0)[0].to_numpy()
    model, expected = (bt.BayesianCP(random_state=0).fit(X) for X in (to_gpu(array), array))
    np.testing.assert_allclose(model.reconstruct(), expected.reconstruct(), atol=1e-9 * array.max())
    np.testing.assert_allclose(model.scores(to_gpu(array[:3])), expected.scores(array[:3]), rtol=1e-6)
