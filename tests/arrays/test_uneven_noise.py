"""Arrays as instruments make them: uneven noise, spikes, blanks and copies, empty days and land."""

import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import bayestensor as bt
from bayestensor import RankWarning
from bayestensor.cli import main
from bayestensor.completion.kriging import kriged
from bayestensor.dense.data.sources import StoredSource, open_source
from bayestensor.dense.noise.dependence import distinct_slices, zero_masks
from bayestensor.dense.noise.tally import tallied
from bayestensor.dense.noise.whitening import Whitening
from bayestensor.dense.train.leverage import slice_leverages
from bayestensor.dense.train.posterior import VariationalPosterior
from benchmarks.noise import coverage_by_signal, real_array

pytestmark = pytest.mark.filterwarnings("error")

SHAPE, NOISE = (24, 20, 18), 0.1
CLEAN = bt.datasets.random_train(SHAPE, 3, 0).to_array()
CLEAN /= CLEAN.std()
ERRORS = np.random.default_rng(0).normal(0, NOISE, SHAPE)
NOISY = CLEAN + ERRORS
LAND = np.random.default_rng(1).random(SHAPE[1:]) < 0.2
PEAKS = np.einsum("ir,jr,kr->ijk", *(np.random.default_rng(n).gamma(1, size=(n, 3)) for n in SHAPE))
EDITS = {
    "blank": lambda a: np.insert(a, 5, 0.0, axis=0),
    "copy": lambda a: np.concatenate([a, a[3:4]]),
    "total": lambda a: np.concatenate([a, a.sum(axis=0, keepdims=True)]),
    "centred": lambda a: a - a.mean(axis=0),
    "padded": lambda a: np.pad(a, 3),
    "masked": lambda a: a * ~LAND,
    "repeated": lambda a: a.repeat(2, axis=0).repeat(2, axis=2),
    "linear": lambda a: ndimage.zoom(a, (2, 2, 1), order=1),
    "cubic": lambda a: ndimage.zoom(a, (1, 2, 2), order=3),
}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def with_gaps(array, share):
    return np.where(np.random.default_rng(2).random(array.shape) < share, np.nan, array)


def fit(array, **options):
    return bt.BayesianTensorTrain(random_state=0, **options).fit(array)


def covered(model, clean):
    mean, std = model.reconstruct(return_std=True)
    return np.abs(np.asarray(mean) - clean) <= 1.645 * np.asarray(std)


def one_noisy_slice(factor=10):
    return CLEAN + ERRORS * np.where(np.arange(20) == 7, factor, 1)[:, None]


@pytest.mark.parametrize("share", [0, 0.3])
def test_white_noise_gets_the_papers_fit(share):
    auto, uniform = (fit(with_gaps(NOISY, share), noise=noise) for noise in ("auto", "uniform"))
    assert (auto.noise_.is_uniform, auto.n_outliers_, auto.elbo_) == (True, 0, uniform.elbo_)
    assert_array_equal(auto.reconstruct(True), uniform.reconstruct(True))


@pytest.mark.parametrize(
    ("edit", "share"), [*((edit, 0) for edit in EDITS), ("padded", 0.3), ("masked", 0.3)]
)
def test_dependent_slices_do_not_pass_for_an_absence_of_noise(edit, share):
    clean, noisy = EDITS[edit](CLEAN), EDITS[edit](NOISY)
    model, real = fit(with_gaps(noisy, share)), noisy != 0
    mean = model.reconstruct()
    assert (model.ranks_, model.n_outliers_) == ((3, 3), 0)
    assert model.noise_std_ == pytest.approx(rms((noisy - clean)[real]), rel=0.1)
    assert rms(mean - clean) < 0.3 * rms(noisy - clean)
    assert 0.85 < covered(model, clean)[real].mean() < 0.97
    assert not mean[~real].any()
    weights = {1: np.linspace(0, 1, clean.shape[1])}
    total, std = model.contract(weights, return_std=True)
    assert_allclose(total, np.einsum("ijk,j->ik", mean, weights[1]), atol=1e-9)
    assert np.mean(np.abs(total - np.einsum("ijk,j->ik", clean, weights[1])) <= 1.645 * std + 1e-9) > 0.8


@pytest.mark.parametrize("edit", [edit for edit in EDITS if edit != "cubic"])
def test_noise_free_arrays_are_reproduced_after_any_edit(edit):
    exact = EDITS[edit](CLEAN + 5)
    assert_allclose(fit(exact).reconstruct(), exact, atol=1e-9)


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("factor", [10, 1e4])
def test_a_noisy_slice_gets_its_own_level(share, factor):
    model = fit(with_gaps(one_noisy_slice(factor), share))
    levels = model.noise_.std * np.sqrt(model.noise_.slice_levels[1])
    assert model.ranks_ == (3, 3)
    assert [np.median(levels), levels[7]] == pytest.approx([NOISE, factor * NOISE], rel=0.15)
    assert covered(model, CLEAN)[:, 7].mean() > 0.8
    cells = np.argwhere(np.ones(SHAPE))
    lower, upper = (end.reshape(SHAPE) for end in model.predict_interval(cells))
    again = 2 * CLEAN - one_noisy_slice(factor)
    assert 0.85 < np.mean(((lower < again) & (again < upper))[:, 7]) < 0.95


@pytest.mark.parametrize(
    ("share", "height", "ranks"),
    [
        (0, 10, "auto"),
        (0, 100, "auto"),
        (0, 1e36, "auto"),
        (0, 100, 3),
        (0.3, 10, "auto"),
        (0.3, 100, "auto"),
        (0.3, 1e36, 3),
    ],
)
def test_spikes_are_set_aside_and_counted(share, height, ranks):
    array = with_gaps(NOISY, share)
    spikes = np.zeros(SHAPE, dtype=bool)
    spikes.flat[np.random.default_rng(3).choice(np.flatnonzero(~np.isnan(array)), 5)] = True
    array = xr.DataArray(array + height * spikes, dims=["a", "b", "c"])
    model = fit(array, ranks=ranks)
    assert (model.ranks_, model.n_outliers_) == ((3, 3), 5)
    assert_array_equal(model.outliers(array.T), spikes.T)
    assert np.abs(model.reconstruct() - CLEAN).max() < 3 * NOISE
    assert model.noise_std_ == pytest.approx(NOISE, rel=0.05)


@pytest.mark.parametrize(("shape", "count", "seed"), [(SHAPE, 40, 2), ((2,) * 12, 5, 1), ((8, 8, 8), 10, 0)])
def test_spikes_that_share_their_slices_do_not_pass_for_a_peak(shape, count, seed):
    rng, clean = np.random.default_rng(seed), bt.datasets.random_train(shape, 2, seed).to_array()
    clean /= clean.std()
    array = np.where(rng.random(shape) < 0.3, np.nan, rng.normal(clean, NOISE))
    array.flat[rng.choice(np.flatnonzero(~np.isnan(array)), count, replace=False)] += 100
    model = fit(array)
    assert model.n_outliers_ == count
    assert np.abs(model.reconstruct() - clean).max() < 3 * NOISE


def test_a_narrow_peak_that_other_cells_bear_out_is_no_outlier():
    peak = 30 * ndimage.gaussian_filter(np.pad([[[1.0]]], [(12, 11), (10, 9), (9, 8)]), 1.0) / 0.0635
    model = fit(NOISY + peak)
    assert model.n_outliers_ == 0
    assert np.abs(model.reconstruct() - CLEAN - peak).max() < 4 * NOISE


def test_a_ridge_of_noisy_positions_takes_no_component():
    ridge = np.where(np.eye(20, 18), 30, 1)
    model = fit(CLEAN + ridge * ERRORS)
    assert model.ranks_ == (3, 3)
    assert_allclose(np.log(model.noise_.block_std(CLEAN)[0] / NOISE), np.log(ridge), atol=0.8)
    assert 0.85 < covered(model, CLEAN).mean() < 0.95


def test_counts_are_covered_at_every_size_and_never_predicted_below_zero():
    counts = np.random.default_rng(0).poisson(5 * PEAKS**1.0)
    array = with_gaps(counts, 0.3)
    model, cells = fit(array), np.argwhere(np.isnan(array))
    *fifths, top = coverage_by_signal(model, cells, counts[tuple(cells.T)])
    assert 0.85 < min(fifths) <= max(fifths) < 0.96
    assert top > 0.8
    assert min(model.predict(cells).min(), np.min(model.predict_interval(cells))) >= 0
    assert_allclose(model.reconstruct(), model.train_.to_array())


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_levels_and_outliers_scale_with_the_data(scale):
    array = one_noisy_slice()
    array[1, 2, 3] = 50
    model, scaled = fit(array), fit(scale * array)
    assert (scaled.ranks_, scaled.n_outliers_) == (model.ranks_, 1)
    assert_allclose(np.divide(scaled.reconstruct(True), scale), model.reconstruct(True), atol=1e-6)


def test_levels_and_outliers_are_found_in_dask_without_loading_it():
    truth = bt.datasets.random_train((150, 130, 120), 3, 0)
    levels = 1e-4 * np.random.default_rng(0).lognormal(size=120)
    array = truth.to_array() + levels * np.random.default_rng(1).normal(size=truth.shape)
    array[70, 60, 50] += 1
    model = fit(da.from_array(array, (40, 70, -1)), order="given", max_rank=8)
    assert (model.ranks_, model.outlier_cells_.tolist()) == ((3, 3), [[70, 60, 50]])
    assert_allclose(model.noise_.std * np.sqrt(model.noise_.slice_levels[2]), levels, rtol=0.05)
    assert isinstance(model.reconstruct(), da.Array)
    assert 0.87 < covered(model, truth.to_array()).mean() < 0.93


def test_gibbs_sampling_and_new_slices_follow_the_levels():
    array = one_noisy_slice()
    model = fit(array[4:], inference="gibbs")
    assert 0.85 < covered(model, CLEAN[4:]).mean() < 0.96
    mean, std = model.transform(array[:4], return_std=True, include_noise=True)
    assert rms(mean - CLEAN[:4]) < 0.4 * NOISE
    assert rms(std[:, 7]) == pytest.approx(10 * NOISE, rel=0.15)
    assert_allclose(model.misfit(array[:4]), 1, atol=0.15)


def test_land_is_counted_and_can_stay_empty():
    array = np.where(LAND, np.nan, with_gaps(NOISY, 0.2))
    array[5] = np.nan
    model = fit(array)
    assert_array_equal(model.unobserved_, LAND[None])
    assert model.empty_slices_ == (1, 0, 0)
    for result in model.reconstruct(True, leave_empty=True):
        assert_array_equal(np.isnan(result), np.broadcast_to(LAND, SHAPE))


def test_an_unknown_noise_model_is_refused():
    with pytest.raises(ValueError, match="noise must be 'auto' or 'uniform'"):
        fit(NOISY, noise=0.1)


@pytest.mark.parametrize("source", [open_source, StoredSource, lambda a: open_source(da.from_array(a, 7))])
def test_a_tally_equals_naive_sums_on_the_whitened_array(source):
    array, levels = np.asfortranarray(NOISY), np.linspace(0.5, 2, 20)
    whitening = Whitening({1: levels}, np.array([[9, 8, 7]]), np.array([40.0]))
    train = bt.Train(bt.datasets.random_train((20, 18, 24), 2, 0).cores, (1, 2, 0))
    expected = array.copy()
    expected[9, 8, 7] = 40
    expected = (expected / np.sqrt(levels)[:, None] - train.to_array()) / 3
    tally = tallied(whitening.source(source(array)), train, 3.0)
    assert tally.large.indices.tolist() == [[9, 8, 7]]
    assert_allclose(tally.sample.residuals, expected[tuple(tally.sample.indices.T)])
    expected[9, 8, 7] = 0
    for sums, subscripts in zip(tally.sums, "ijk", strict=True):
        assert_allclose(sums, np.einsum(f"ijk,ijk->{subscripts}", expected, expected))


def test_the_leverages_of_slices_are_the_sums_of_their_cells():
    posterior = VariationalPosterior(bt.datasets.random_train((4, 5, 3, 6), (2, 3, 2), 0), 1e-6, 1e-6)
    cells = np.square(posterior.std({}) / 1e-6)
    for sums, subscripts in zip(slice_leverages(*posterior.orthogonal_forms), "ijkl", strict=True):
        assert_allclose(sums, np.einsum(f"ijkl->{subscripts}", cells))


def test_kriging_is_as_good_as_the_gaussian_process_that_made_the_rows():
    rng, steps = np.random.default_rng(0), np.arange(500)
    kernel = np.exp(-np.abs(steps[:, None] - steps) / 8)
    rows, seen = np.linalg.cholesky(kernel) @ rng.normal(size=(500, 6)) + 290, rng.random(500) < 0.7
    exact = 290 + kernel[~seen][:, seen] @ np.linalg.solve(kernel[seen][:, seen], rows[seen] - 290)
    means, stds, errors = kriged(rows, seen)
    assert rms(means - exact) < 0.1 * rms(exact - rows[~seen])
    assert rms((means - rows[~seen]) / np.outer(stds, np.linalg.norm(errors, axis=0))) == pytest.approx(
        1, abs=0.1
    )


def test_a_blank_or_a_centred_axis_leaves_aminos_noise_level(data_dir):
    amino = real_array("amino")[:, ::6]
    level = fit(amino, noise="uniform").noise_std_
    for edit in ("blank", "centred"):
        assert fit(EDITS[edit](amino)).noise_std_ == pytest.approx(level, rel=0.2)


def test_whole_slabs_of_il2_are_kriged():
    full = real_array("il2")
    array = np.where(np.random.default_rng(0).random((13, 4, 1, 1)) < 0.2, np.nan, full)
    model, cells = fit(array), np.argwhere(np.isnan(array) & ~np.isnan(full))
    truth, (lower, upper) = full[tuple(cells.T)], model.predict_interval(cells)
    assert rms(model.predict(cells) - truth) < 0.098  # TensorLy's CP at its best rank.
    assert 0.82 < np.mean((lower <= truth) & (truth <= upper)) < 0.97
    draws = [draw[tuple(cells.T)] for draw in model.sample(200)]
    assert rms(np.std(draws, axis=0)) == pytest.approx(
        rms(model.predict(cells, True, include_noise=False)[1]), rel=0.1
    )


def test_the_summary_and_the_report_tell_of_levels_outliers_and_land(tmp_path, capsys):
    array = np.where(LAND, np.nan, one_noisy_slice() + 19)
    array[5], array[(0, *np.argwhere(~LAND)[0])] = np.nan, 900
    data, model, page, filled = (str(tmp_path / name) for name in ("x.nc", "x.bt", "x.html", "x.npy"))
    xr.DataArray(array, dims=["time", "lat", "lon"], name="sst").to_netcdf(data)
    assert main(["decompose", data, "-o", model, "--report", page]) == 0
    for text in (" ".join(capsys.readouterr().out.split()), Path(page).read_text()):
        for part in (
            "by lat",
            "1 cell set aside",
            f"{LAND.sum()} fibres along time and 1 slice of time",
            "highest 5%",
        ):
            assert part in text
    assert main(["reconstruct", model, "-o", filled, "--leave-empty"]) == 0
    assert_array_equal(np.isnan(np.load(filled)[5]), LAND)
    assert np.nanmean(np.load(filled)[5]) == pytest.approx(19, abs=0.3)


def test_rare_counts_are_neither_a_mask_nor_outliers():
    counts = 1.0 * (np.random.default_rng(0).random((10, 9, 8)) < 0.04)
    assert zero_masks(counts, np.ones(counts.shape, dtype=bool)) == []
    assert distinct_slices(counts).maps == {}
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        assert fit(np.eye(30)).n_outliers_ == 0
