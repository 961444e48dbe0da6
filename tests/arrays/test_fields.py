"""Gridded fields with gaps: clouds, land and peaks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import bayestensor as bt
from bayestensor.completion.patches import in_patches, patch_sides
from bayestensor.dense.noise.cells import unobserved_fibres
from bayestensor.foundations.trains import cores as algebra

pytestmark = pytest.mark.filterwarnings("error")

DAYS, NORTH, EAST = np.ogrid[:24, :14, :16]
SEA = 18 + 0.1 * EAST + 0.7 * np.sin(DAYS / 4) + 0 * NORTH
COAST = (NORTH + EAST < 7)[0]


def smooth(shape, scales, seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), scales, mode="wrap")
    return field / field.std()


def clouds(shape, share, seed):
    thickness = smooth(shape, (0, 3, 3), [seed, 1])
    return thickness < np.quantile(thickness, share)


def measured(clean, noise_std, missing, seed=0):
    return np.where(missing, np.nan, np.random.default_rng([seed, 2]).normal(clean, noise_std))


def test_error_bars_hold_under_clouds():
    covered = []
    for seed in range(2):
        clean, missing = smooth((6, 50, 70), (1, 5, 5), seed), clouds((6, 50, 70), 0.7, seed)
        model = bt.BayesianTensorTrain().fit(measured(clean, 0.05, missing, seed))
        mean, std = model.reconstruct(return_std=True)
        covered.append(np.mean((np.abs(mean - clean) < 1.645 * std)[missing]))
    assert 0.85 < np.mean(covered) < 0.96


def test_held_out_cells_lie_in_patches_only_where_the_gaps_do():
    shape, rng = (6, 80, 90), np.random.default_rng(0)
    assert patch_sides(rng.random(shape) < 0.3) == [1, 1, 1]
    assert patch_sides((rng.random(shape) < 0.7) & ~clouds(shape, 0.3, 0)[0]) == [1, 1, 1]
    observed = ~clouds(shape, 0.7, 0)
    sides = patch_sides(observed)
    assert sides[0] == 1
    assert 8 < min(sides[1:]) <= max(sides) < 20

    def depth(gaps, rest):
        return np.median(ndimage.distance_transform_edt(~rest, sampling=(100, 1, 1))[gaps])

    held = np.zeros(shape, dtype=bool)
    held.put(in_patches(np.flatnonzero(observed), shape, sides, observed.sum() // 8)[0], True)
    assert depth(held, observed & ~held) == pytest.approx(depth(~observed, observed), rel=0.4)


def test_land_is_found_among_clouds():
    observed = ~clouds((12, 60, 90), 0.7, 0)
    observed[:, :15, :20] = False
    assert unobserved_fibres(observed)[0, :15, :20].all()


def test_the_peak_of_a_plume_stays_and_a_spike_beside_it_is_set_aside():
    time, north, east = (
        np.linspace(1, 6, 10)[:, None, None],
        np.linspace(-20, 20, 80)[:, None],
        np.arange(0, 50, 0.5),
    )
    plume = np.exp(-((north - 6 * np.sin(east / 7)) ** 2 + (east - 6 * time) ** 2 / 6) / (8 * time)) / time
    missing = np.random.default_rng(0).random(plume.shape) < 0.7
    array = measured(plume, 0.004, missing)
    spike = (8, 5, np.flatnonzero(~missing[8, 5])[0])
    array[spike] = 5.0
    model = bt.BayesianTensorTrain().fit(array)
    assert model.outliers(array)[spike]
    assert model.n_outliers_ < 10  # Of over a hundred cells that pull the fit to themselves.
    assert np.std(model.reconstruct() - plume) < 0.004


def test_land_gets_wider_error_bars_inland_which_do_not_average_out():
    missing = COAST | (np.random.default_rng(0).random(SEA.shape) < 0.3)
    model = bt.BayesianTensorTrain().fit(measured(SEA, 0.1, missing))
    _, std = model.reconstruct(return_std=True)
    assert_array_equal(model.unobserved_[0], COAST)
    assert std[:, COAST].min() > 1.5 * std[:, ~COAST].max()
    assert std[:, 0, 0].mean() > 1.5 * std[:, 0, 6].mean()
    assert_allclose(model.predict(np.argwhere(missing), True, include_noise=False)[1], std[missing])
    weights = {0: np.full(24, 1 / 24), 1: np.repeat([1 / 3, 0], [3, 11]), 2: np.repeat([1 / 3, 0], [3, 13])}
    _, of_mean = model.contract(weights, return_std=True)
    assert of_mean > 0.9 * std[:, :3, :3].mean()
    draws = [draw.contract(weights) for draw in model.sample(300, random_state=0)]
    assert np.std(draws) == pytest.approx(of_mean, rel=0.15)


def test_dead_pixels_here_and_there_are_filled_as_well_as_the_rest():
    dead = np.random.default_rng(0).random(COAST.shape) < COAST.mean()
    _, std = bt.BayesianTensorTrain().fit(measured(SEA, 0.1, dead)).reconstruct(return_std=True)
    assert std[:, dead].mean() < 1.2 * std[:, ~dead].mean()


def test_an_array_with_a_short_first_axis_is_split_without_a_square_of_the_others():
    array = bt.datasets.random_train((4, 500, 600), 3, 0).to_array()
    cores = algebra.split(array, 1e-6)
    assert [core.shape[2] for core in cores] == [3, 3, 1]
    assert_allclose(algebra.full(cores), array, atol=1e-9)
