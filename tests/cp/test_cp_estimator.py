import pickle

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import tensorly
import xarray as xr
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import bayestensor as bt
from bayestensor.dense.cp import fit as engine
from bayestensor.estimators.arrays.cp import inputs

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def fitted(X, *arguments, **options):
    return bt.BayesianCP(*arguments, random_state=0, **options).fit(X)


def made_up(shape=(16, 15, 14), rank=3, nonnegative=True):
    rng = np.random.default_rng(0)
    draw = rng.random if nonnegative else rng.standard_normal
    clean = tensorly.cp_to_tensor((None, [draw((size, rank)) for size in shape]))
    return *bt.datasets.add_noise(clean, 25, rng), clean


def order_of(truth, model):
    return linear_sum_assignment((truth[1].T @ model.factors_[1]) * (truth[2].T @ model.factors_[2]), True)[1]


@pytest.fixture(scope="module")
def mixtures():
    """A model of 18 samples, all 30 samples, and the truth in the model's order."""
    X, truth = bt.datasets.fluorescence(3, (30, 60, 24), random_state=1)
    X = X.assign_coords(sample=[f"s{number}" for number in range(30)])
    model = fitted(X[:18])
    return model, X, [each[:, np.argsort(order_of(truth, model))] for each in truth]


def test_spectra_are_counted_and_covered_with_the_scatter_in():
    inside = []
    for rank in (2, 4, 6):
        X, truth = bt.datasets.fluorescence(rank, (20, 60, 24), random_state=rank)
        model = fitted(X.values)
        assert model.ranks_ == (rank,)
        for axis in (1, 2):
            mean, std = (part[:, order_of(truth, model)] for part in model.factor(axis, return_std=True))
            inside.extend((np.abs(mean - truth[axis]) < 1.645 * std).ravel())
    assert 0.85 < np.mean(inside) < 0.96


def test_a_narrow_substance_is_told_from_a_piece_of_a_wide_ridge():
    rng, x = np.random.default_rng(0), np.arange(50.0)[:, None]
    emission, excitation = (np.exp(-(((x - at) / [5, 2]) ** 2) / 2) for at in ([30, 44], [12, 25]))
    X = np.einsum("ir,jr,kr->ijk", rng.random((14, 2)), emission, excitation)
    X += rng.lognormal(0, 0.3, (14, 1, 1)) * np.exp(-(((x - x.T) / 2) ** 2) / 2)
    model = fitted(rng.normal(X, 0.003))
    assert model.ranks_ == (2,) and model.factors_[1].argmax(axis=0).tolist() == [30, 44]


def test_the_result_is_a_cp_tensor_with_its_evidence(mixtures):
    model, X, _ = mixtures
    np.testing.assert_allclose(tensorly.cp_to_tensor((model.weights_, model.factors_)), model.reconstruct())
    np.testing.assert_allclose([np.linalg.norm(factor, axis=0) for factor in model.factors_], 1)
    assert (np.diff(model.weights_) < 0).all() and model.nonnegative_ == (0, 1, 2)
    assert (np.diff(model.elbo_history_) >= 0).all()
    assert model.candidates_["rank"].tolist() == [1, 2, 3, 4]
    assert model.candidates_["objection"].tolist()[2:] == ["", "adds nothing"]
    assert model.factor("emission").emission.equals(X.emission)
    assert float(model.leverage().sum()) == pytest.approx(3)
    np.testing.assert_array_equal(clone(model).fit(X[:18]).weights_, model.weights_)


def test_tlviz_draws_it(mixtures):
    tlviz, (model, X, _) = pytest.importorskip("tlviz"), mixtures
    plt.switch_backend("agg")
    tensor = model.weights_, model.factors_
    assert tlviz.visualisation.components_plot(tensor)[1].size == 3
    tlviz.visualisation.core_element_plot(tensor, X[:18].values)
    labelled = tlviz.postprocessing.postprocess(tensor, X[:18])
    tlviz.visualisation.outlier_plot(labelled, X[:18])
    np.testing.assert_allclose(tlviz.outliers.compute_leverage(model.factors_[0]), model.leverage())
    plt.close("all")


def test_plots_show_the_spectra_the_odd_sample_and_the_ridge(mixtures):
    model, X, _ = mixtures
    axes, odd = iter(Figure().subplots(1, 5)), X[:18].copy()
    np.testing.assert_array_equal(
        bt.plot.loadings(model, 1, ax=next(axes)).lines[2].get_ydata(), model.factors_[1][:, 2]
    )
    assert len(bt.plot.scores(model, ax=next(axes)).containers) == 3
    assert "chosen" in [text.get_text() for text in bt.plot.candidates(model, ax=next(axes)).texts]
    odd[7, 40:55, 14:22] += 0.2 * X.max()
    assert bt.plot.influence(model, odd, ax=next(axes)).texts[0].get_text() == "s7"
    levels = bt.plot.noise_map(model, ax=next(axes)).collections[0].get_array()
    on_ridge = (np.abs(X.emission - X.excitation) < 3).values
    assert levels[on_ridge].min() > 5 * np.ma.median(levels)
    with pytest.raises(TypeError, match="needs a BayesianCP"):
        bt.plot.scores(bt.BayesianTensorTrain(1).fit(np.ones((2, 2, 2))))


def test_new_samples_are_scored_and_a_stranger_stands_out(mixtures):
    model, X, truth = mixtures
    mean, std = model.scores(X[18:], return_std=True)
    assert mean.dims == ("sample", "component")
    assert np.mean(np.abs(mean - truth[0][18:]) < 1.645 * std) > 0.8 and std.max() < 0.03 * mean.max()
    own, own_std = model.factor("sample", return_std=True, scaled=True)
    assert (np.abs(model.scores(X[:18]) - own) < own_std).all()
    clean, std = model.transform(X[18:], return_std=True)
    assert 0.8 < np.mean(np.abs(clean - tensorly.cp_to_tensor((None, truth))[18:]) < 1.645 * std) < 0.98

    new = X[18:].copy()
    new[0, 30, 8] += 100 * X.max()
    new[1, 45:55, 14:20] += 0.05 * X.max()
    new[2] = np.nan
    misfits, scores = model.misfit(new), model.scores(new)
    assert misfits[1] > 1.3 * misfits[3:].max() and np.isnan(misfits[2])
    np.testing.assert_allclose(scores[0], mean[0], rtol=0.01)
    np.testing.assert_allclose(scores[2], own.mean("sample"))


def test_quantify_takes_partial_and_labelled_standards(mixtures):
    model, X, truth = mixtures
    amounts = pd.DataFrame(truth[0][:, :2] * [1e-6, 50], X.indexes["sample"], ["a", "b"])
    standards = amounts[:18].iloc[::-1][:10]
    mean, std = model.quantify(X[18:], standards)
    assert mean.index.equals(amounts.index[18:]) and list(std) == ["a", "b"]
    assert (np.abs(mean - amounts[18:]) < 4 * std).all(axis=None) and (std < 0.03 * amounts.max()).all(
        axis=None
    )
    plain = standards.reindex(amounts.index[:18]).to_numpy()
    np.testing.assert_allclose(model.quantify(X[18:].values, plain)[0], mean)
    np.testing.assert_allclose(model.quantify(X[18], plain[:, 1])[0], mean["b"].iloc[0], rtol=1e-3)
    labelled = model.quantify(X[18:], xr.DataArray(standards.rename_axis(columns="analyte")).T)[0]
    np.testing.assert_allclose(labelled.sel(analyte="b"), mean["b"])
    for known, message in [
        (amounts, "not among the fitted"),
        (plain[:5], "each of the 18"),
        (plain * np.nan, "two or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.quantify(X[18:], known)


def test_cells_sums_and_draws_agree():
    noisy, _, clean = made_up(nonnegative=False)
    model = fitted(noisy, 3, noise="uniform")
    mean, std = model.reconstruct(return_std=True)
    assert 0.85 < np.mean(np.abs(mean - clean) < 1.645 * std) < 0.96
    np.testing.assert_allclose(
        model.predict([[1, 2, 3]], True, include_noise=False), [[mean[1, 2, 3]], [std[1, 2, 3]]]
    )
    weights = np.linspace(0, 1, 14)
    sums, errors = model.contract({2: weights}, return_std=True)
    np.testing.assert_allclose(sums, mean @ weights)
    draws = np.array([tensorly.cp_to_tensor(draw) @ weights for draw in model.sample(300)])
    assert np.median(draws.std(axis=0) / errors) == pytest.approx(1, abs=0.08)
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.factor(1, True), model.factor(1, True))


def test_gaps_widen_the_error_bars_under_uniform_noise():
    X = made_up()[0]
    complete = fitted(X, 3, noise="uniform").factor(1, return_std=True)[1]
    X[np.random.default_rng(0).random(X.shape) < 0.5] = np.nan
    halved = fitted(X, 3, noise="uniform").factor(1, return_std=True)[1]
    assert np.median(halved / complete) == pytest.approx(2**0.5, rel=0.15)


def with_gaps(X, _):
    X[np.random.default_rng(0).random(X.shape) < 0.4] = np.nan


def with_spikes(X, clean):
    X.flat[[5, 700, 1500, 2222, 3000]] += 100 * clean.std()


def with_blank(X, clean):
    X[3] = clean[3] = 0


def with_zero_mask(X, _):
    X[:, np.arange(15)[:, None] < np.arange(14) - 6] = 0


def with_noisy_slice(X, clean):
    X[3] += 9 * (X[3] - clean[3])


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("change", [with_gaps, with_spikes, with_blank, with_zero_mask, with_noisy_slice])
def test_flawed_arrays_keep_their_rank(change, nonnegative):
    X, noise_std, clean = made_up(nonnegative=nonnegative)
    change(X, clean)
    given = X.copy()
    model = fitted(X)
    mean, std = model.reconstruct(return_std=True)
    assert model.ranks_ == (3,) and len(model.nonnegative_) == 3 * nonnegative
    assert np.std(mean - clean) < 0.55 * noise_std
    assert 0.8 < np.mean(np.abs(mean - clean) <= 1.645 * std) < 0.98
    assert model.outliers(X).sum() == model.n_outliers_ == 5 * (change is with_spikes)
    np.testing.assert_array_equal(X, given)


def test_an_empty_slice_gets_the_level_and_spread_of_the_others():
    X = made_up()[0] + 290
    X[3] = np.nan
    mean, std = fitted(X).reconstruct(return_std=True)
    assert np.abs(mean[3] - np.nanmean(X, axis=0)).max() < 0.5
    assert 0.5 < np.median(std[3] / np.nanstd(X, axis=0)) < 2


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_results_scale_with_the_data(scale):
    X = made_up()[0]
    model, scaled = fitted(X), fitted(X * scale)
    np.testing.assert_allclose(
        scaled.scores(X * scale, return_std=True),
        np.multiply(model.scores(X, return_std=True), scale),
        rtol=1e-3,
    )


@pytest.mark.parametrize(
    ("X", "rank"), [(np.zeros((4, 5, 6)), 1), (np.ones((4, 1, 5, 6), int), 1), (made_up()[2], 3)]
)
def test_exact_arrays_are_reproduced(X, rank):
    model = fitted(X)
    assert model.ranks_ == (rank,)
    np.testing.assert_allclose(model.reconstruct(), X, atol=1e-12)


def test_pure_noise_has_no_component():
    model = fitted(np.random.default_rng(0).standard_normal((15, 14, 13)))
    assert model.ranks_ == (1,) and np.abs(model.reconstruct()).max() < 0.2
    assert model.noise_std_ == pytest.approx(1, abs=0.03)


def test_constraints_go_by_axis():
    rng = np.random.default_rng(0)
    truth = [rng.random((12, 2)), rng.normal(size=(11, 2)), rng.random((10, 2)), rng.random((4, 2))]
    X = xr.DataArray(bt.datasets.add_noise(tensorly.cp_to_tensor((None, truth)), 20, 0)[0], dims=list("abcd"))
    model = fitted(X, nonnegative=["a", 2, -1], sample_axis="c")
    assert model.ranks_ == (2,) and model.nonnegative_ == (0, 2, 3) and model.sample_axis_ == 2
    assert [factor.min() >= 0 for factor in model.factors_] == [True, False, True, True]


@pytest.mark.parametrize("kind", ["memory", "memmap", "dask"])
def test_a_large_array_is_searched_on_a_lattice_and_finished_whole(kind, monkeypatch, tmp_path):
    X, truth = bt.datasets.fluorescence(3, (24, 60, 24), random_state=0)
    for module in (engine, inputs):
        monkeypatch.setattr(module, "MOST_CELLS_SEARCHED", 7000)
        monkeypatch.setattr(module, "MOST_CELLS_WEIGHED", 10**6 if kind == "memory" else 7000)
    np.save(tmp_path / "X.npy", X.values)
    arrays = {
        "memory": X.values,
        "memmap": np.load(tmp_path / "X.npy", "r"),
        "dask": da.from_array(X.values, 20),
    }
    model = fitted(arrays[kind])
    assert model.ranks_ == (3,) and isinstance(model.reconstruct(), da.Array) == (kind != "memory")
    mean, std = (part[:, order_of(truth, model)] for part in model.factor(1, return_std=True))
    assert np.abs(mean - truth[1]).max() < 0.01
    assert 0.8 < np.mean(np.abs(mean - truth[1]) < 1.645 * std) < 0.98


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones((4, 5)), {}, "three or more modes"),
        (np.full((3, 3, 3), np.nan), {}, "All cells"),
        (np.full((3, 3, 3), np.inf), {}, "infinite"),
        (np.ones((3, 3, 3)), {"ranks": [2, 2]}, "number of components"),
        (np.ones((70, 70, 2)), {"ranks": 99}, "at most 64"),
        (np.ones((3, 3, 3)), {"nonnegative": [5]}, "nonnegative is 5"),
        (np.ones((3, 3, 3)), {"noise": "white"}, "noise must be"),
        (np.ones((3, 3, 3)), {"sample_axis": "sample"}, "not an axis"),
    ],
)
def test_bad_input_is_refused_by_name(X, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(X, **options)


def test_limits_that_bind_are_reported():
    X = made_up()[0]
    with pytest.warns(UserWarning, match="max_rank=2"):
        fitted(X, max_rank=2)
    with pytest.warns(ConvergenceWarning):
        assert not fitted(X, 3, noise="uniform", max_iter=1).converged_


def test_at_a_given_rank_a_spike_gets_no_component_and_white_noise_no_levels():
    rng = np.random.default_rng(3)
    array = np.einsum("ir,jr,kr", *rng.gamma(1.0, size=(3, 20, 2))) + rng.normal(0, 0.1, (20, 20, 20))
    auto, uniform = (
        bt.BayesianCP(2, noise=noise, random_state=0).fit(array) for noise in ("auto", "uniform")
    )
    assert auto.noise_.is_uniform
    np.testing.assert_allclose(auto.reconstruct(), uniform.reconstruct(), atol=0.01)
    array[4, 5, 6] += 100
    assert bt.BayesianCP(3, random_state=0).fit(array).reconstruct()[4, 5, 6] < array[4, 5, 6] - 99
