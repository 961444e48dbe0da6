import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning

import bayestensor as bt

SHAPE, ORDER = (9, 11, 8, 10), (1, 3, 0, 2)


def sampled(array, **options):
    return bt.BayesianTensorTrain(inference="gibbs", random_state=0, **options).fit(array)


@pytest.fixture(scope="module")
def truth():
    return bt.Train(bt.datasets.random_train([SHAPE[axis] for axis in ORDER], (3, 4, 2), 0).cores, ORDER)


@pytest.fixture(scope="module")
def array(truth):
    return bt.datasets.add_noise(truth, 5, 1)[0]


@pytest.fixture(scope="module")
def model(array):
    return sampled(array)


@pytest.fixture(scope="module")
def draws(model):
    return np.array([draw.to_array() for draw in model.sample(model.draws_["noise_std"].size)])


def test_the_variational_fit_chooses_the_model_and_nearly_agrees(array, model):
    variational = bt.BayesianTensorTrain().fit(array)
    assert (model.order_, model.ranks_, model.elbo_) == (ORDER, (3, 4, 2), variational.elbo_)
    assert model.noise_std_ == pytest.approx(variational.noise_std_, rel=0.005)
    (mean, std), (other_mean, other_std) = (fit.reconstruct(return_std=True) for fit in (model, variational))
    assert np.linalg.norm(mean - other_mean) < 0.15 * np.linalg.norm(std)
    assert np.linalg.norm(std) == pytest.approx(np.linalg.norm(other_std), rel=0.03)


def test_predictions_average_the_draws(model, draws):
    assert_allclose(model.reconstruct(return_std=True), [draws.mean(axis=0), draws.std(axis=0)], atol=1e-13)
    rng = np.random.default_rng(0)
    cells = rng.integers(SHAPE, size=(400, 4))
    values = draws[:, *cells.T]
    assert_allclose(
        model.predict(cells, True, include_noise=False), [values.mean(axis=0), values.std(axis=0)]
    )
    weights = {0: rng.normal(size=9), 3: rng.normal(size=(2, 10))}
    sums = np.einsum("dijkl,i,ml->djkm", draws, *weights.values())
    assert_allclose(model.contract(weights, True), [sums.mean(axis=0), sums.std(axis=0)], atol=1e-12)


def test_the_train_is_the_average_rounded_to_the_ranks(model, draws):
    average = draws.mean(axis=0)
    unfolded = average.transpose(ORDER).reshape(110, 72)
    exact = [
        np.eye(11)[None],
        np.eye(110).reshape(11, 10, 110),
        unfolded.reshape(110, 9, 8),
        np.eye(8)[:, :, None],
    ]
    rounded = bt.Train(exact, ORDER).round(0, model.ranks_).to_array()
    assert np.linalg.norm(model.train_.to_array() - average) <= np.linalg.norm(rounded - average) * (1 + 1e-9)


def test_intervals_and_densities_are_those_of_the_mixture(array, model):
    cells = np.random.default_rng(0).integers(SHAPE, size=(20, 4))
    values = np.concatenate(list(model._posterior.cell_draws(cells)), axis=1)
    noise_stds = model.draws_["noise_std"].to_numpy().reshape(-1, 1)
    ends = model.predict_interval(cells, 0.8)
    assert_allclose(
        [norm.cdf(end, values, noise_stds).mean(axis=0) for end in ends], [[0.1] * 20, [0.9] * 20]
    )
    assert_allclose(
        model.predict_interval(cells, 0.8, include_noise=False), np.quantile(values, [0.1, 0.9], axis=0)
    )
    density = norm.pdf(array[*cells.T], values, noise_stds).mean(axis=0)
    assert_allclose(model.log_predictive_density(cells, array[*cells.T]), np.log(density))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_chains_mix_and_arviz_reads_them(model):
    import arviz

    summary, ours = arviz.summary(model.draws_, round_to="none"), model.diagnostics_
    assert model.converged_
    assert ours["r_hat"].max() <= 1.01
    assert ours["ess"].min() >= 400
    assert_allclose(summary.loc[ours.index, "r_hat"], ours["r_hat"], rtol=1e-4)


def test_nearly_equal_singular_values_do_not_slow_the_chains():
    rng = np.random.default_rng(0)
    model = sampled(
        np.diag([1.0, 1.02, 1.04]) + rng.normal(0, 1e-3, (3, 3)), ranks=3, noise_std=1e-3, n_draws=200
    )
    assert model.diagnostics_["ess"].min() > 400
    assert_allclose(model.reconstruct(return_std=True)[1], 1e-3, rtol=0.12)


def test_intervals_cover_a_long_chain_of_square_frames():
    covered = []
    for seed in range(3):
        clean = bt.datasets.random_train((2,) * 12, 4, seed).to_array()
        model = sampled(bt.datasets.add_noise(clean, 20, seed + 9)[0], ranks=4, n_draws=75)
        mean, std = model.reconstruct(return_std=True)
        covered.append(np.abs(mean - clean) < 1.645 * std)
    assert 0.86 < np.mean(covered) < 0.94


def test_intervals_allow_for_components_too_faint_for_a_rank():
    rng = np.random.default_rng(3)
    clean = bt.datasets.random_train((2,) * 16, 6, rng).to_array()
    noisy, _ = bt.datasets.add_noise(clean, -10, rng)
    model = sampled(noisy, order="given", n_draws=100)
    mean, std = model.reconstruct(return_std=True)
    assert model.ranks_ == bt.BayesianTensorTrain(order="given").fit(noisy).ranks_
    assert 0.86 < np.mean(np.abs(mean - clean) < 1.645 * std) < 0.96


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [0, 1e-150, 1e150])
def test_exact_arrays_are_reproduced_at_any_scale(scale):
    clean = scale * bt.datasets.random_train((5, 6, 4), 2, 0).to_array()
    mean, std = sampled(clean).reconstruct(return_std=True)
    assert_allclose(mean, clean, atol=1e-13 * (scale or 1))
    assert std.max() < 1e-13 * (scale or 1)


def test_a_long_train_is_sampled_without_forming_it():
    truth = bt.datasets.random_train((10,) * 20, 2, 0)
    model = sampled(truth, noise_ratio=1e-3, n_draws=75)
    assert model.ranks_ == truth.ranks
    assert (model.train_ - truth).norm() < 1e-3 * truth.norm()


def test_a_seed_repeats_and_a_loaded_model_answers_bit_for_bit(array, model, tmp_path):
    model.save(tmp_path / "model.bt")
    for other in (bt.load(tmp_path / "model.bt"), sampled(array)):
        assert_array_equal(other.reconstruct(return_std=True), model.reconstruct(return_std=True))
        assert other.draws_.identical(model.draws_)


def test_too_few_draws_are_reported_and_bad_options_refused(array):
    with pytest.warns(ConvergenceWarning, match="not mixed"):
        assert not sampled(array, ranks=2, n_draws=5).converged_
    for options in ({"n_draws": 1}, {"n_chains": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            sampled(array, **options)
    with pytest.raises(ValueError, match="smaller n_draws"):
        sampled(array, ranks=2, n_draws=10**12)
    assert not hasattr(bt.BayesianTensorTrain(2).fit(array), "draws_")
