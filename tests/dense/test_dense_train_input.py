"""A `Train` as the data."""

import tracemalloc

import numpy as np
import pytest

import bayestensor as bt
from bayestensor.datasets.synthetic import random_train

pytestmark = pytest.mark.filterwarnings("error")


def perturbed(shape, rank, extra_rank):
    signal, extra = random_train(shape, rank, 0), random_train(shape, extra_rank, 1)
    return signal, signal + extra * (1e-3 * signal.norm() / extra.norm())


SIGNAL, LONG = perturbed((10,) * 30, 5, 35)


def test_a_long_train_is_compressed_to_its_noise_ratio():
    tracemalloc.start()
    model = bt.BayesianTensorTrain(noise_ratio=1e-2).fit(LONG)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert model.ranks_ == SIGNAL.ranks
    assert (model.train_ - SIGNAL).norm() < 1e-4 * SIGNAL.norm()
    assert model.n_observations_ == LONG.n_parameters
    assert model.noise_std_ * 1e15 == pytest.approx(1e-2 * LONG.norm())
    freedom = model.n_parameters_ - 29 * 25
    spread = 1e-2 * LONG.norm() * np.sqrt(freedom / LONG.n_parameters)
    assert (model.sample(1, 0)[0] - model.train_).norm() == pytest.approx(spread, rel=0.05)
    with pytest.raises(ValueError, match=r"30-mode array needs .* predict"):
        model.reconstruct()


def test_a_long_train_without_a_noise_level_is_reproduced():
    model = bt.BayesianTensorTrain().fit(LONG + LONG)
    assert model.ranks_ == LONG.round().ranks
    assert (model.train_ - 2 * LONG).norm() < 1e-13 * LONG.norm()


def test_a_long_train_keeps_its_own_order_and_refuses_one_it_cannot_take():
    order = tuple(np.random.default_rng(0).permutation(30).tolist())
    shuffled = bt.Train(SIGNAL.cores, order)
    assert bt.BayesianTensorTrain().fit(shuffled).order_ == order
    with pytest.raises(ValueError, match="Fit it with order="):
        bt.BayesianTensorTrain(order="given").fit(shuffled)


@pytest.mark.parametrize(
    "options", [{}, {"noise_ratio": 1e-2}, {"ranks": 2, "order": (1, 3, 0, 2)}, {"order": (0, 2, 1, 3)}]
)
def test_a_small_train_and_its_array_give_the_same_fit(options):
    train = bt.Train(perturbed((7, 6, 8, 5), 2, 3)[1].cores, (1, 3, 0, 2))
    from_train, from_array = (
        bt.BayesianTensorTrain(noise="uniform", **options).fit(X) for X in (train, train.to_array())
    )
    assert (from_train.order_, from_train.ranks_) == (from_array.order_, from_array.ranks_)
    # Where all is kept, the noise is rounding, whose level may differ by a quarter between the two routes.
    by_rounding = 0 if options else np.prod(train.shape) * np.log(1.25)
    assert from_train.elbo_ == pytest.approx(from_array.elbo_, rel=1e-6, abs=by_rounding)
    np.testing.assert_allclose(from_train.reconstruct(True), from_array.reconstruct(True), atol=1e-9)
