from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from readings import coverage, rms, surface
from scipy import integrate
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import bayestensor as bt
from bayestensor import RankWarning
from bayestensor.kernels import Categorical, Matern, Periodic

MODELS = [bt.FunctionalTucker, bt.FunctionalCP, bt.FunctionalTensorTrain]


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return request.param(random_state=0).fit(*surface()[:2])


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([MODELS[0](), *(kind(1, kernels=Matern(0.5), tol=0.02) for kind in MODELS[1:])])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_recovers_the_signal_with_honest_intervals(model):
    X, y, clean = surface(3000, seed=1)
    mean, std = model.predict(X, return_std=True, include_noise=False)
    assert rms(mean - clean) < 0.035
    assert np.mean(np.abs(mean - clean) < 1.645 * std) > 0.85
    assert 0.86 < coverage(model, X, y) < 0.94
    assert model.noise_std_ == pytest.approx(0.1, rel=0.1)
    assert_allclose(model.predict(X, return_std=True)[1] ** 2, std**2 + model.noise_std_**2)
    assert model.converged_
    assert np.diff(model.elbo_history_).min() > -1e-7


@pytest.mark.parametrize("level", [0.2, 0.9, 0.999])
def test_interval_density_and_std_describe_one_distribution(model, level):
    row = pd.DataFrame({"depth": [11.0], "time": [7.5]})
    (mean,), (std,) = model.predict(row, return_std=True)

    def moment(low, high, power):
        values = np.linspace(low, high, 2001)
        density = np.exp(model.log_predictive_density(row.loc[[0] * len(values)], values))
        return integrate.simpson(density * (values - mean) ** power, x=values)

    (lower,), (upper,) = model.predict_interval(row, level)
    assert moment(lower, upper, 0) == pytest.approx(level, abs=1e-6)
    assert moment(mean - 25 * std, mean + 25 * std, 2) == pytest.approx(std**2, rel=1e-5)


def test_draws_agree_with_the_closed_form_and_are_joint(model):
    X = pd.DataFrame({"depth": [2.0, 2.001, 7.3, 12.0], "time": [30.0, 30.0, 4.5, 70.0]})
    draws = model.sample(X, 4000, random_state=0)
    mean, std = model.predict(X, return_std=True, include_noise=False)
    assert np.abs((draws.mean(axis=0) - mean) / std).max() < 0.07
    assert_allclose(draws.std(axis=0), std, rtol=0.07)
    assert np.corrcoef(draws.T)[0, 1] > 0.95


def test_a_loaded_model_predicts_bit_for_bit(model, tmp_path):
    model.save(tmp_path / "model.bt")
    loaded, X = bt.load(tmp_path / "model.bt"), surface(50, seed=2)[0] + 0.1
    assert_array_equal(loaded.predict(X, return_std=True), model.predict(X, return_std=True))
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert loaded.kernels_ == model.kernels_


def test_factor_recovers_the_papers_latent_functions():
    X, y, _ = bt.datasets.paper_surface(random_state=0)
    model, at = bt.FunctionalTucker(random_state=0).fit(X, y), np.linspace(0, 1, 50)
    assert model.ranks_ == (1, 1)
    for column, truth in enumerate([bt.datasets.surface_first_factor, bt.datasets.surface_second_factor]):
        assert abs(np.corrcoef(model.factor(column, at)[:, 0], truth(at))[0, 1]) > 0.995
        over_data = model.factor(column, np.asarray(X)[:, column])
        assert rms(over_data) == pytest.approx(1)
        assert over_data.max() >= -over_data.min()


def test_unequal_ranks_are_found_and_an_idle_column_gets_rank_one():
    X, y, _ = bt.datasets.tucker_table(random_state=0)
    X = np.column_stack([X, np.random.default_rng(5).integers(30, size=len(y))])
    assert bt.FunctionalTucker(random_state=0).fit(X, y).ranks_ == (2, 3, 4, 1)


def test_max_rank_warns_when_it_binds():
    with pytest.warns(RankWarning, match="max_rank=2 binds"):
        model = bt.FunctionalTucker(max_rank=2).fit(*bt.datasets.tucker_table(random_state=0)[:2])
    assert model.ranks_ == (2, 2, 2)


def test_running_out_of_sweeps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=4"):
        model = bt.FunctionalCP(2, tol=0, max_iter=4).fit(*surface()[:2])
    assert (model.n_iter_, model.converged_) == (4, False)


@pytest.mark.parametrize("kind", MODELS)
def test_a_pure_interaction_does_not_collapse_to_the_mean(kind):
    rng = np.random.default_rng(0)
    X = rng.integers(40, size=(1500, 3)) / 40
    clean = np.sin(4 * np.pi * X).prod(axis=1)
    assert kind().fit(X, clean + 0.05 * rng.normal(size=1500)).score(X, clean) > 0.99


def test_the_train_puts_interacting_columns_side_by_side():
    rng = np.random.default_rng(0)
    X = rng.integers(12, size=(2000, 5)) / 6 - 1
    y = sum(np.sin(2 * (X[:, i] + X[:, j])) for i, j in [(0, 4), (4, 1), (1, 3), (3, 2)])
    y += 0.05 * rng.normal(size=2000)
    assert bt.FunctionalTensorTrain(random_state=0).fit(X, y).order_ == (0, 4, 1, 3, 2)
    assert bt.FunctionalTensorTrain(2, order=[1, 0, 2, 4, 3]).fit(X, y).order_ == (1, 0, 2, 4, 3)


def test_a_periodic_kernel_forecasts_and_reports_in_the_columns_units():
    rng = np.random.default_rng(0)
    hours = np.arange(24 * 12)
    X = pd.DataFrame({"when": pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h")})
    clean = np.exp(np.sin(2 * np.pi * hours / 24))
    model = bt.FunctionalCP(kernels=Periodic("24h")).fit(X[:200], clean[:200] + 0.05 * rng.normal(size=200))
    assert rms(model.predict(X[200:]) - clean[200:]) < 0.02
    assert model.kernels_["when"].period == timedelta(days=1)


def test_given_kernels_are_kept_and_fitted_ones_can_be_given_again():
    X, y, _ = surface()
    model = bt.FunctionalTucker(2, kernels={"depth": Matern(1.5, 4.0), "time": Categorical()}).fit(X, y)
    assert model.kernels_["depth"].nu == 1.5
    assert model.kernels_["depth"].lengthscale == pytest.approx((4.0, 4.0))
    assert bt.FunctionalTucker(2, kernels=model.kernels_).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("as_labels", [False, True])
def test_noise_by_follows_the_noise(as_labels):
    X, _, clean = surface(6000)
    noise = np.where(X.time < 30, 0.03, 0.3)
    y = clean + noise * np.random.default_rng(0).normal(size=len(X))
    X["time"] = X.time.astype(str) if as_labels else X.time
    model = bt.FunctionalTucker(2, noise_by="time", random_state=0).fit(X[:3000], y[:3000])
    assert model.noise_std_ == pytest.approx(rms(noise), rel=0.1)
    for level in (0.03, 0.3):
        rows = (noise == level) & (X.index >= 3000)
        assert 0.85 < coverage(model, X[rows], y[rows]) < 0.95


def test_error_bars_follow_noise_that_grows_with_the_level():
    X, _, clean = surface(12000)
    y = clean + 0.01 * np.exp(1.5 * (clean - 2)) * np.random.default_rng(0).normal(size=len(X))
    model = bt.FunctionalTucker(2).fit(X[:8000], y[:8000])
    for rows in np.array_split(8000 + np.argsort(clean[8000:].to_numpy()), 3):
        assert 0.85 < coverage(model, X.loc[rows], y[rows]) < 0.95


def test_a_weight_of_two_counts_a_row_twice():
    X, y, _ = surface()
    weight = np.random.default_rng(5).integers(3, size=len(y))
    rows = np.repeat(X.index, weight)
    weighted = bt.FunctionalTucker().fit(X.assign(y=y, count=weight), "y", "count")
    repeated = bt.FunctionalTucker().fit(X.loc[rows], y[rows])
    assert_allclose(weighted.predict(X, return_std=True), repeated.predict(X, return_std=True), rtol=1e-7)


def test_threads_and_processes_give_the_serial_results():
    X, y, _ = surface(6000)
    pipeline = make_pipeline(StandardScaler(), bt.FunctionalTucker(2))
    assert_allclose(
        cross_val_score(pipeline, X, y, cv=2, n_jobs=2), cross_val_score(pipeline, X, y, cv=2), rtol=1e-9
    )

    def predictions(kind):
        return kind(2).fit(X, y).predict(X, return_std=True)

    with threadpool_limits(1):
        serial = list(map(predictions, MODELS))
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(predictions, MODELS)), serial)


def test_a_data_array_is_a_table_of_its_cells_and_a_grid_can_be_predicted():
    rng = np.random.default_rng(0)

    def field(latitude, days):
        dates = pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")
        return xr.DataArray(
            np.outer(np.cos(latitude / 30), np.sin(days / 5)), {"lat": latitude, "date": dates}, name="u"
        )

    observed = field(np.linspace(60, -60, 25), np.arange(30.0)) + 0.02 * rng.normal(size=(25, 30))
    observed = observed.where(rng.random((25, 30)) > 0.3)
    model, truth = bt.FunctionalCP().fit(observed), field(np.array([-12.0, 33.3]), np.arange(0.5, 20)).T
    assert (model.n_observations_, model.target_name_) == (observed.count(), "u")
    mean, std = model.predict(truth, return_std=True)
    xr.testing.assert_allclose(mean, truth, atol=0.02)
    assert std.dims == ("date", "lat")
    xr.testing.assert_allclose(
        model.predict_grid({"date": truth.date.values, "lat": 33.3}), mean.sel(lat=33.3)
    )


def test_beijing_is_fitted_better_than_in_the_paper(data_dir):
    air = pd.read_csv(data_dir / "beijing_air.csv", parse_dates=["date"])
    X, y, test = air[["temperature", "pressure", "date"]], air.pm25 / air.pm25.std(), air.fold == 0
    model = bt.FunctionalTucker(3).fit(X[~test], y[~test])
    assert rms(model.predict(X[test]) - y[test]) < 0.272
    assert 0.87 < coverage(model, X[test], y[test]) < 0.93


def test_one_kernel_skips_the_categories_and_a_train_takes_its_end_ranks():
    X, y, _ = surface()
    model = bt.FunctionalTensorTrain([1, 2, 1], kernels=Matern(1.5)).fit(X.astype({"time": str}), y)
    assert (model.ranks_, model.kernels_["depth"].nu, model.kernels_["time"]) == ((2,), 1.5, Categorical())
