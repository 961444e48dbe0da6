"""Closed-form error bars against the linearised model, posterior draws and the truth."""

import numpy as np
import pytest
from scipy import stats

import bayestensor as bt
from bayestensor.datasets.synthetic import add_noise, paper_array, random_train

SHAPE = (6, 4, 7, 5)
Z90 = stats.norm.ppf(0.95)


@pytest.fixture(scope="module")
def model():
    noisy, _ = add_noise(random_train((7, 6, 5, 4), (3, 4, 2), 0), 40, 1)
    return bt.BayesianTensorTrain((3, 4, 2), order=(2, 0, 3, 1)).fit(noisy.transpose(1, 3, 0, 2))


@pytest.fixture(scope="module")
def covariance(model):
    """The noise, projected on every direction in which a change of one core moves the array."""
    moves = []
    for mode, core in enumerate(model.cores_):
        for step in np.eye(core.size):
            cores = [*model.cores_[:mode], step.reshape(core.shape), *model.cores_[mode + 1 :]]
            move = bt.Train(cores, model.order_).to_array().ravel()
            moves.append(move / np.linalg.norm(move))
    return model.noise_std_**2 * np.linalg.pinv(moves, rtol=1e-9) @ moves


def test_cells_have_the_variance_of_the_linearised_model(model, covariance):
    mean, std = model.reconstruct(return_std=True)
    np.testing.assert_allclose(std.ravel() ** 2, covariance.diagonal(), rtol=1e-8)
    cells = np.argwhere(np.ones(SHAPE))
    np.testing.assert_allclose(model.predict(cells, True, include_noise=False), [mean.ravel(), std.ravel()])
    measured = model.reconstruct(True, include_noise=True)[1]
    np.testing.assert_allclose(measured, np.hypot(std, model.noise_std_))
    np.testing.assert_allclose(model.predict(cells - SHAPE, True)[1], measured.ravel())


def test_chosen_cells_have_the_variance_of_the_whole_array_at_high_ranks():
    model = bt.BayesianTensorTrain(24, noise="uniform").fit(
        add_noise(random_train((30,) * 3, 24, 0), 30, 1)[0]
    )
    cells = np.random.default_rng(0).integers(30, size=(500, 3))
    expected = model.reconstruct(return_std=True)[1][tuple(cells.T)]
    np.testing.assert_allclose(model.predict(cells, True, include_noise=False)[1], expected)


@pytest.mark.parametrize("rows", [{0: ()}, {1: (), 2: (3,)}, {0: (), 1: (), 2: (), 3: ()}])
def test_contractions_have_the_variance_of_the_linearised_model(model, covariance, rows):
    rng = np.random.default_rng(0)
    weights = {axis: rng.normal(size=(*lead, SHAPE[axis])) for axis, lead in rows.items()}
    operator = np.ones((1, 1))
    for axis, size in enumerate(SHAPE):
        operator = np.kron(operator, weights.get(axis, np.eye(size)))
    mean, std = model.contract(weights, return_std=True)
    assert np.shape(mean) == np.shape(std) == sum((rows.get(axis, (n,)) for axis, n in enumerate(SHAPE)), ())
    np.testing.assert_allclose(np.ravel(mean), operator @ model.reconstruct().ravel())
    np.testing.assert_allclose(np.ravel(std) ** 2, (operator @ covariance @ operator.T).diagonal(), rtol=1e-8)


def test_draws_agree_with_the_closed_forms(model):
    draws = model.sample(2000, random_state=0)
    assert {(draw.ranks, draw.order) for draw in draws} == {(model.ranks_, model.order_)}
    arrays = np.array([draw.to_array() for draw in draws])
    mean, std = model.reconstruct(return_std=True)
    assert np.abs((arrays.mean(axis=0) - mean) / std).max() < 0.1
    np.testing.assert_allclose(arrays.std(axis=0), std, rtol=0.07)
    total = model.contract({axis: np.ones(size) for axis, size in enumerate(SHAPE)}, return_std=True)[1]
    assert arrays.sum(axis=(1, 2, 3, 4)).std() == pytest.approx(total, rel=0.05)


def test_intervals_and_densities_come_from_the_predictive_distribution(model):
    cells = [[0, 1, 2, 3], [5, 3, 6, 4]]
    predictive = stats.norm(*model.predict(cells, return_std=True))
    np.testing.assert_allclose(model.predict_interval(cells, 0.8), predictive.interval(0.8))
    np.testing.assert_allclose(model.log_predictive_density(cells, [0.1, 0]), predictive.logpdf([0.1, 0]))


def coverage(model, clean):
    mean, std = model.reconstruct(return_std=True)
    return np.mean(np.abs(mean - clean) < Z90 * std)


@pytest.mark.parametrize("snr_db", [-10, 40])
def test_intervals_cover_the_clean_array(snr_db):
    noisy, clean, _ = paper_array(snr_db, 1)
    assert 0.87 < coverage(bt.BayesianTensorTrain(order="given").fit(noisy), clean) < 0.93
    covered = []
    for seed in range(12):
        clean = random_train((2,) * 16, 6, seed).to_array()
        covered.append(
            coverage(bt.BayesianTensorTrain(order="given").fit(add_noise(clean, snr_db, seed + 9)[0]), clean)
        )
    assert 0.87 < np.mean(covered) < 0.93


def test_intervals_allow_for_components_too_faint_for_a_rank():
    covered = []
    for seed in range(6):
        fading = [
            core * 0.6 ** np.arange(core.shape[2]) for core in random_train((14, 13, 12, 11), 9, seed).cores
        ]
        clean = bt.Train(fading).to_array()
        covered.append(
            coverage(bt.BayesianTensorTrain(order="given").fit(add_noise(clean, 5, seed + 9)[0]), clean)
        )
    assert 0.85 < np.mean(covered) < 0.95


def test_noise_that_was_taken_for_signal_does_not_widen_the_intervals():
    truth = random_train((400, 3, 400), 5, 0)
    model = bt.BayesianTensorTrain(order="given").fit(add_noise(truth, 0, 1)[0])
    assert model.ranks_ == (5, 5)
    assert 0.87 < coverage(model, truth.to_array()) < 0.93


def positive_fit(seed):
    rng = np.random.default_rng(seed)
    clean = rng.uniform(size=(2000, 2)) ** 2 @ rng.uniform(size=(2, 20)) ** 2
    return bt.BayesianTensorTrain().fit(add_noise(clean, 0, rng)[0]), clean


def test_sums_that_follow_the_signal_allow_for_its_shrinkage():
    covered = []
    for model, clean in map(positive_fit, range(10)):
        sums, std = model.contract({0: np.ones(2000)}, return_std=True)
        covered.append(np.abs(sums - clean.sum(axis=0)) < Z90 * std)
        total, std = model.contract({0: np.ones(2000), 1: np.ones(20)}, return_std=True)
        assert 0.2 < (clean.sum() - total) / std < 1.6
    assert 0.85 < np.mean(covered) < 0.97


def test_cells_sums_and_draws_agree_on_the_shrinkage():
    model, _ = positive_fit(0)
    cells = np.argwhere(np.ones((2000, 20)))
    std = model.predict(cells, True, include_noise=False)[1]
    np.testing.assert_allclose(model.reconstruct(True)[1].ravel(), std)
    weights = {0: np.ones(2000), 1: np.ones(20)}
    totals = [draw.contract(weights) for draw in model.sample(500, random_state=0)]
    assert np.std(totals) == pytest.approx(model.contract(weights, True)[1], rel=0.1)


def test_intervals_of_a_contraction_cover_over_repeated_data_sets():
    truth = random_train((9, 8, 7, 6), 3, 0)
    weights = {0: np.ones(9), 2: np.linspace(-1, 2, 7), 3: np.ones(6)}
    covered = []
    for seed in range(150):
        mean, std = bt.BayesianTensorTrain(3).fit(add_noise(truth, 5, seed + 1)[0]).contract(weights, True)
        covered.append(np.abs(mean - truth.contract(weights).to_array()) < Z90 * std)
    assert 0.87 < np.mean(covered) < 0.93


@pytest.mark.parametrize(("shape", "full"), [((14, 12, 10), (14, 10)), ((40, 12), (12,))])
def test_full_ranks_still_learn_the_noise(shape, full):
    truth = random_train(shape, 2, 0)
    noisy, noise_std = add_noise(truth, 15, 1)
    model = bt.BayesianTensorTrain(ranks=99).fit(noisy)
    mean, std = model.reconstruct(return_std=True)
    assert model.ranks_ == full
    assert model.noise_std_ == pytest.approx(noise_std, rel=0.2)
    assert np.mean(np.abs(mean - truth.to_array()) < Z90 * std) > 0.85


@pytest.mark.parametrize("kind", ["gibbs", "gaps"])
def test_a_total_allows_for_its_shrinkage_in_draws_and_with_gaps(kind):
    rng = np.random.default_rng(0)
    clean = rng.uniform(size=(2000, 2)) @ rng.uniform(size=(2, 20))
    noisy = np.where(rng.random(clean.shape) < 0.3 * (kind == "gaps"), np.nan, add_noise(clean, 0, rng)[0])
    inference = "gibbs" if kind == "gibbs" else "variational"
    model = bt.BayesianTensorTrain(inference=inference, random_state=0).fit(noisy)
    weights = {0: np.ones(2000), 1: np.ones(20)}
    total, std = model.contract(weights, return_std=True)
    assert 0.2 < (clean.sum() - total) / std < 1.6
    assert np.std([draw.contract(weights) for draw in model.sample(400)]) == pytest.approx(std, rel=0.1)
