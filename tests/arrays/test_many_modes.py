import tracemalloc

import numpy as np

import bayestensor as bt


def test_26_modes_of_size_two_are_fitted_with_all_defaults_in_little_memory():
    truth = bt.datasets.random_train((2,) * 26, 3, 0)
    noise_std = 0.3 * truth.norm() / 2**13
    array = np.random.default_rng(1).standard_normal(truth.shape)
    array *= noise_std
    for position in np.ndindex(2, 2, 2):
        array[position] += truth[position].to_array()
    tracemalloc.start()
    model = bt.BayesianTensorTrain().fit(array)
    extra_memory = tracemalloc.get_traced_memory()[1] / array.nbytes
    tracemalloc.stop()
    assert model.ranks_ == truth.ranks
    assert extra_memory < 0.5
