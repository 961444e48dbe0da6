"""The noise model, learned from residuals whose levels are known."""

import numpy as np
import pytest
from scipy import integrate, stats

from bayestensor.datasets.synthetic import random_train
from bayestensor.dense.data import blocks
from bayestensor.dense.data.products import Projection
from bayestensor.dense.data.sources import StoredSource
from bayestensor.dense.noise.learning import learned, updated
from bayestensor.dense.noise.levels import group_levels
from bayestensor.dense.noise.tails import components
from bayestensor.dense.noise.whitening import Whitening

SHAPE = (8, 50, 40)
SEEN = np.ones(SHAPE, dtype=bool)


def draw(seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=SHAPE), rng.gamma(1.0, size=SHAPE)


@pytest.mark.parametrize("seed", range(5))
def test_white_noise_gets_one_level(seed):
    _, white, signal = draw(seed)
    noise, outliers, noise_std = learned(3 * white, SEEN, signal)
    assert noise.is_uniform
    assert (noise.degrees, outliers.sum()) == (np.inf, 0)
    assert [noise.std, noise_std] == pytest.approx([3, 3], rel=0.03)


@pytest.mark.parametrize("kind", ["slices", "positions", "signal", "all"])
def test_each_kind_of_level_is_found_alone_and_together(kind):
    rng, white, signal = draw()
    ridge = np.where(np.eye(50, 40), 300.0, 1.0)
    stds = {"slices": rng.lognormal(size=(50, 1)), "positions": ridge, "signal": 0.2 + signal}
    std = np.prod(np.broadcast_arrays(*stds.values()), axis=0) if kind == "all" else stds[kind]
    noise, outliers, _ = learned(white * std, rng.random(SHAPE) < 0.9, signal)
    if kind != "all":
        found = list(noise.slice_levels) == [1], noise.position_levels is not None, noise.knots is not None
        assert found == tuple(kind == each for each in stds)
    assert np.median(np.abs(np.log(noise.block_std(signal) / std))) < 0.25
    assert outliers.sum() <= 3


def test_mostly_missing_cells_give_the_model_of_the_observed_ones_alone():
    rng, white, signal = draw()
    residuals, observed = white * rng.lognormal(size=(50, 1)) * (0.2 + signal), rng.random(SHAPE) < 0.9
    residuals[tuple(np.argwhere(observed)[0])] = 1e4
    alone = learned(residuals, observed, signal, 0.1)
    padded = learned(
        *(np.pad(each, [(0, 0), (0, 0), (0, 60)]) for each in (residuals, observed, signal)), 0.1
    )
    assert np.array_equal(np.argwhere(padded.outliers), np.argwhere(alone.outliers))
    stds = padded.noise.block_std(signal, np.s_[:, :, :40])
    np.testing.assert_allclose(stds, alone.noise.block_std(signal), rtol=1e-6)


def test_heavy_tails_are_neither_levels_nor_outliers():
    rng, _, signal = draw()
    noise, outliers, _ = learned(rng.standard_t(4, SHAPE), SEEN, signal)
    assert noise.is_uniform
    assert 3 < noise.degrees < 6
    assert not outliers.any()


def test_spikes_do_not_hide_in_their_own_levels():
    rng, white, signal = draw()
    spikes = rng.random(SHAPE) < 1e-3
    noise, outliers, noise_std = learned(white + spikes * rng.lognormal(6, 1.5, SHAPE), SEEN, signal)
    assert noise.is_uniform
    assert np.array_equal(outliers, spikes)
    assert noise_std == pytest.approx(1, rel=0.02)


def test_the_bound_of_an_update_is_the_evidence_of_its_levels():
    squares = np.square(np.random.default_rng(0).normal(size=(3, 40)) * [[1], [10], [0.2]])
    noise, bound = updated(None, squares, np.ones((3, 40)), None)
    levels = group_levels(squares.sum(axis=1), np.full(3, 40.0))
    prior = stats.gamma(levels.shapes[0] - 20, scale=1 / (levels.rates[0] - squares[0].sum() / 2))

    def evidence(row):
        def joint(log_precision):
            precision = np.exp(log_precision)
            return precision * prior.pdf(precision) * stats.norm.pdf(row**0.5, 0, precision**-0.5).prod()

        centre = -np.log(row.mean())
        return np.log(integrate.quad(joint, centre - 3, centre + 3, epsabs=0)[0])

    assert list(noise.slice_levels) == [0]
    assert bound == pytest.approx(sum(map(evidence, squares)), abs=0.01)


@pytest.mark.parametrize("degrees", [4.5, 9.0, 24.0])
def test_the_mixture_is_students_t(degrees):
    scales, weights = components(degrees)
    point = stats.t.ppf(0.05, degrees) / stats.t.std(degrees)
    assert weights @ stats.norm.cdf(point / np.sqrt(scales)) == pytest.approx(0.05, abs=0.002)


@pytest.mark.parametrize("spike", [30.0, 1e20])
def test_whitened_data_has_the_projections_of_its_plain_copy(spike, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 3000)
    rng, array, _ = draw()
    cells, fills = np.array([[0, 3, 4], [5, 49, 0], [5, 49, 7]]), np.array([1.0, -2.0, 0.5])
    levels = {0: rng.lognormal(size=8), 2: rng.lognormal(size=40)}
    plain = array.copy()
    array[tuple(cells.T)], plain[tuple(cells.T)] = spike, fills
    plain /= np.sqrt(levels[0][:, None, None] * levels[2])
    a, b, c = random_train((40, 8, 50), 3, 0).cores
    source = Whitening(levels, cells, fills).source(StoredSource(array))
    left, right = source.compute(Projection([a, b], (2, 0), (1,)), Projection([b, c], (0, 1), (2,)))
    np.testing.assert_allclose(left, np.einsum("ijk,xka,aib->bj", plain, a, b), atol=1e-11)
    np.testing.assert_allclose(right, np.einsum("ijk,aib,bjx->ak", plain, b, c), atol=1e-11)
