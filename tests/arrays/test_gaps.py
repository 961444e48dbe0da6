import warnings

import dask.array as da
import netCDF4
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import bayestensor as bt
from bayestensor import RankWarning
from bayestensor.dense.train.shapes import degrees_of_freedom

pytestmark = pytest.mark.filterwarnings("error")

SHAPE, RANKS = (14, 13, 12, 11), (3, 4, 2)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def with_gaps(array, share=0.3, seed=1):
    return np.where(np.random.default_rng(seed).random(array.shape) < share, np.nan, array)


def fit(array, **options):
    return bt.BayesianTensorTrain(random_state=0, **options).fit(array)


def make(snr_db=10, seed=0):
    clean = bt.datasets.random_train(SHAPE, RANKS, seed).to_array()
    return clean, *bt.datasets.add_noise(clean, snr_db, seed + 100)


@pytest.fixture(scope="module")
def array():
    return with_gaps(make()[1])


@pytest.fixture(scope="module")
def model(array):
    return fit(array)


@pytest.mark.parametrize("share", [0.3, 0.95])
def test_the_papers_array_gets_its_ranks_error_and_coverage(share):
    noisy, clean, noise_std = bt.datasets.paper_array(10, random_state=0)
    array = with_gaps(noisy, share)
    model, missing = fit(array), np.isnan(array)
    mean, std = model.reconstruct(return_std=True)
    assert (model.order_, model.ranks_) == ((0, 1, 2, 3, 4), (6, 5, 4, 3))
    assert model.n_observations_ == np.count_nonzero(~missing)
    assert rms(mean - clean) < 1.2 * noise_std * np.sqrt(1216 / model.n_observations_)
    assert 0.85 < np.mean((np.abs(mean - clean) < 1.645 * std)[missing]) < 0.95


def test_error_bars_widen_in_a_missing_block_and_cover_it():
    block, covered = np.s_[:8, :7], []
    for seed in range(6):
        clean, noisy, _ = make(seed=seed)
        complete = fit(noisy, ranks=RANKS).reconstruct(return_std=True)[1]
        noisy[block] = np.nan
        model = fit(noisy, order="given")
        mean, std = model.reconstruct(return_std=True)
        assert model.ranks_ == RANKS
        assert rms(std[block]) > 1.3 * rms(complete[block])
        covered.append(np.abs(mean - clean)[block] < 1.645 * std[block])
    assert 0.85 < np.mean(covered) < 0.95


@pytest.mark.parametrize("ranks", ["auto", 3])
def test_three_cells_for_each_parameter_suffice(ranks):
    covered = []
    for seed in range(4):
        clean = bt.datasets.random_train((30, 25, 20), 3, seed).to_array()
        model = fit(with_gaps(bt.datasets.add_noise(clean, 20, seed + 100)[0], 0.925), ranks=ranks)
        mean, std = model.reconstruct(return_std=True)
        assert model.ranks_ == (3, 3)
        covered.append(np.abs(mean - clean) < 1.645 * std)
    assert 0.86 < np.mean(covered) < 0.94


def test_a_fit_that_finds_nothing_does_not_claim_to_know_the_gaps():
    clean = bt.datasets.random_train((30, 25, 20), 3, 0).to_array()
    with pytest.warns(RankWarning):
        mean, std = fit(with_gaps(clean, 0.99)).reconstruct(return_std=True)
    assert rms(std) == pytest.approx(rms(mean - clean), rel=0.3)


def coverages(rank, snr_db, pattern, share, seeds, **options):
    """Of the clean values in the gaps of 30×25×20 trains, where `pattern` is 1 along the missing fibres."""
    covered = []
    for seed in seeds:
        clean = bt.datasets.random_train((30, 25, 20), rank, seed).to_array()
        missing = np.broadcast_to(np.random.default_rng([seed, 1]).random(pattern) < share, clean.shape)
        array = np.where(missing, np.nan, bt.datasets.add_noise(clean, snr_db, seed + 100)[0])
        mean, std = fit(array, **options).reconstruct(return_std=True)
        covered.append(np.mean((np.abs(mean - clean) < 1.645 * std)[missing]))
    return np.array(covered)


@pytest.mark.parametrize(
    ("rank", "snr_db", "pattern", "share", "n_seeds"),
    [
        pytest.param(3, -12, (30, 25, 20), 0.3, 6, id="components below detection"),
        pytest.param(3, 20, (30, 25, 20), 0.96, 3, id="too few cells for the ranks"),
        pytest.param(3, 10, (30, 25, 1), 0.7, 6, id="missing fibres"),
        pytest.param(3, 20, (30, 1, 1), 0.8, 8, id="missing slices"),
    ],
)
def test_error_bars_cover_faint_and_thin_data(rank, snr_db, pattern, share, n_seeds):
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        covered = coverages(rank, snr_db, pattern, share, range(n_seeds))
    assert 0.87 < covered.mean() < 0.96
    assert covered.min() > 0.75


@pytest.mark.parametrize(("ranks", "seed"), [("auto", 1), (3, 3)])
def test_crowded_cores_get_out_of_a_trap(ranks, seed):
    assert coverages(3, 20, (1, 25, 20), 0.7, [seed], ranks=ranks)[0] > 0.82


def trial(shape, rank, snr_db, pattern, share, seed):
    """The model, and its errors and standard deviations in the gaps, over the clean array's size."""
    rng = np.random.default_rng(seed)
    clean = bt.datasets.random_train(shape, rank, rng).to_array()
    places = rng.permutation(np.prod(pattern)).reshape(pattern)
    missing = np.broadcast_to(places < round(share * places.size), shape)
    model = fit(np.where(missing, np.nan, bt.datasets.add_noise(clean, snr_db, rng)[0]))
    mean, std = model.reconstruct(return_std=True)
    return model, np.abs(mean - clean)[missing] / rms(clean), std[missing] / rms(clean)


@pytest.mark.parametrize("seed", [10, 12])
def test_error_bars_allow_for_an_unfound_train_on_many_short_modes(seed):
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        _, errors, std = trial((3,) * 8, 9, -3, (3,) * 8, 0.5, seed)
    assert rms(errors) > 0.9
    assert 0.83 < np.mean(errors < 1.645 * std) < 0.95


def test_the_turns_of_the_bonds_do_not_widen_the_error_bars():
    _, errors, std = trial((2,) * 10, 3, 20, (2,) * 10, 0.2, seed=0)
    assert rms(std) == pytest.approx(rms(errors), rel=0.2)


@pytest.mark.parametrize(
    ("snr_db", "pattern", "share", "seed"),
    [
        pytest.param(20, (30, 25, 1), 0.8, 0, id="a slice settles on wrong values"),
        pytest.param(20, (1, 25, 20), 0.8, 5, id="uncertain neighbours pull slices to zero"),
        pytest.param(60, (1, 25, 20), 0.7, 4, id="a wider train passes through clean data"),
    ],
)
def test_slices_with_fewer_fibres_than_their_rank_are_covered(snr_db, pattern, share, seed):
    model, errors, std = trial((30, 25, 20), 3, snr_db, pattern, share, seed)
    assert model.ranks_ == (3, 3)
    assert rms(errors) < 0.35
    assert 0.82 < np.mean(errors < 1.645 * std) < 0.95


def test_what_noise_free_data_leaves_open_gets_wide_error_bars():
    clean = bt.datasets.random_train((30, 25, 20), 3, 0).to_array()
    triangle = np.add.outer(np.linspace(0, 1, 25), np.linspace(0, 1, 20)) > 1.001
    mean, std = fit(np.where(triangle, np.nan, clean)).reconstruct(return_std=True)
    assert rms(mean - clean) > 0.1 * rms(clean)
    assert rms(std) == pytest.approx(rms(mean - clean), rel=0.5)
    assert np.median(std) < 1e-9 * rms(clean)


def test_missing_slices_are_interpolated_only_along_an_ordered_axis():
    rng, waves = np.random.default_rng(0), np.sin(np.outer(np.linspace(0, 9, 60), [1, 2]) + 1)
    clean = np.tensordot(waves, rng.normal(size=(2, 12, 10)), 1)
    noisy, gone = bt.datasets.add_noise(clean, 20, rng)[0], np.isin(np.arange(60), [5, 20, 21, 22, 40, 59])
    for slices, most in ((np.arange(60), 0.08), (rng.permutation(60), 1.2)):
        mean, std = fit(np.where(gone[:, None, None], np.nan, noisy[slices])).reconstruct(True)
        errors = (mean - clean[slices])[gone]
        assert rms(errors) < most * rms(clean)
        assert 0.5 < rms(errors / std[gone]) < 1.3


def test_a_component_that_lies_only_in_a_gap_is_dropped():
    for seed in range(3):
        clean = bt.datasets.random_train((30, 25, 20), 3, seed).to_array()
        array = clean.copy()
        array[:15, :12] = np.nan
        assert_allclose(fit(array).reconstruct(), clean, atol=1e-11)


@pytest.mark.parametrize("level", [0, 290])
def test_a_wholly_missing_slice_gets_the_others_level_and_spread(level):
    clean, noisy, noise_std = make()
    noisy[:, 3] = np.nan
    mean, std = fit(noisy + level).reconstruct(return_std=True)
    mean -= level
    assert rms(std[:, 3]) == pytest.approx(rms(clean), rel=0.25)
    assert rms(mean[:, 3]) < 0.4 * rms(clean)
    assert rms(np.delete(mean - clean, 3, axis=1)) < 0.2 * noise_std


@pytest.mark.parametrize("under_mask", [0.0, -999.0, np.inf, np.nan])
def test_a_masked_array_gives_the_fit_of_nan(array, model, under_mask):
    masked = np.ma.masked_array(np.nan_to_num(array, nan=under_mask), np.isnan(array))
    before = masked.copy()
    assert_array_equal(fit(masked).reconstruct(), model.reconstruct())
    assert_array_equal(masked.data, before.data)
    assert_array_equal(masked.mask, before.mask)


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.float32, lambda x: np.repeat(x, 2, axis=1)[:, ::2], lambda x: da.from_array(x, 7)],
)
def test_any_type_or_layout_gives_the_same_fit(array, model, convert):
    assert_allclose(fit(convert(array)).reconstruct(), model.reconstruct(), atol=1e-4 * model.noise_std_)


def test_the_masks_of_dask_and_netcdf_arrays_are_kept(array, model, tmp_path):
    masked = np.ma.masked_equal(np.nan_to_num(array, nan=-999), -999)
    with netCDF4.Dataset(tmp_path / "gaps.nc", "w") as file:
        dims = [file.createDimension(f"axis{axis}", size).name for axis, size in enumerate(SHAPE)]
        variable = file.createVariable("values", "f8", dims, fill_value=-999)
        variable[...] = masked
        for source in (variable, da.from_array(masked, 7)):
            assert_array_equal(fit(source).reconstruct(), model.reconstruct())
            assert_array_equal(model.transform(source), model.transform(array))


def test_masked_integers_are_fitted(array):
    counts = np.round(1000 * array)
    masked = np.ma.masked_equal(np.nan_to_num(counts, nan=-9999).astype(np.int16), -9999)
    assert_allclose(fit(masked, ranks=RANKS).reconstruct(), fit(counts, ranks=RANKS).reconstruct(), atol=1e-6)


def test_shuffled_axes_are_put_back_in_order(array, model):
    shuffled = fit(array.transpose(2, 0, 3, 1))
    assert (shuffled.order_, shuffled.ranks_) == ((1, 3, 0, 2), RANKS)
    assert_allclose(
        shuffled.reconstruct().transpose(1, 3, 0, 2), model.reconstruct(), atol=0.05 * model.noise_std_
    )
    assert shuffled.candidates_["elbo"].is_monotonic_decreasing
    assert shuffled.candidates_["elbo"][0] == shuffled.elbo_


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_results_scale_with_the_data(array, model, scale):
    scaled = fit(array * scale)
    assert (scaled.order_, scaled.ranks_) == (model.order_, model.ranks_)
    for result, expected in zip(scaled.reconstruct(True), model.reconstruct(True), strict=True):
        assert_allclose(result / scale, expected, atol=1e-5 * model.noise_std_)
    assert scaled.elbo_ + model.n_observations_ * np.log(scale) == pytest.approx(model.elbo_)


def test_structure_on_a_large_offset_is_found():
    clean, noisy, noise_std = make()
    model = fit(with_gaps(noisy / clean.std() + 1e6))
    mean, std = model.reconstruct(return_std=True)
    assert model.ranks_ == (4, 5, 3)
    assert model.noise_std_ == pytest.approx(noise_std / clean.std(), rel=0.03)
    assert rms(mean - 1e6 - clean / clean.std()) == pytest.approx(rms(std), rel=0.2)


@pytest.mark.parametrize(
    ("array", "ranks"), [(np.zeros(SHAPE), (1, 1, 1)), (np.ones(SHAPE), (1, 1, 1)), (make()[0], RANKS)]
)
def test_exact_arrays_are_completed_at_the_smallest_ranks(array, ranks):
    model = fit(with_gaps(array))
    mean, std = model.reconstruct(return_std=True)
    assert model.ranks_ == ranks
    assert_allclose(mean, array, atol=1e-11)
    assert std.max() < 1e-11


def test_pure_noise_gets_rank_one():
    with pytest.warns(RankWarning, match="not low-rank"):
        model = fit(with_gaps(np.random.default_rng(0).normal(0, 3, SHAPE)))
    assert model.ranks_ == (1, 1, 1)
    assert model.noise_std_ == pytest.approx(3, rel=0.02)
    assert rms(model.reconstruct()) < 0.2


@pytest.mark.parametrize("shape", [(60, 50), (1, 20, 1, 30, 8), (3,) * 8, (300, 200, 3)])
def test_odd_shapes_are_fitted(shape):
    truth = bt.datasets.random_train(shape, 2, 0)
    noisy, noise_std = bt.datasets.add_noise(truth, 20, 1)
    model = fit(with_gaps(noisy))
    limit = noise_std * np.sqrt(degrees_of_freedom(shape, truth.ranks) / model.n_observations_)
    assert max(model.ranks_) == 2
    assert rms(model.reconstruct() - truth.to_array()) < 1.3 * limit


def test_max_rank_warns_only_when_it_binds(array):
    assert {fit(array, max_rank=cap).ranks_ for cap in (4, 10, 25)} == {RANKS}
    with pytest.warns(RankWarning, match="max_rank=3 binds"):
        assert fit(array, max_rank=3).ranks_ == (3, 3, 2)


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ({"ranks": RANKS}, RANKS),
        ({"ranks": 7}, (7, 7, 7)),
        ({"ranks": RANKS, "order": "auto"}, RANKS),
        ({"ranks": RANKS[::-1], "order": (3, 2, 1, 0)}, RANKS[::-1]),
        ({"init": "random"}, RANKS),
        ({"init": bt.datasets.random_train(SHAPE, RANKS, 0)}, RANKS),
    ],
)
def test_every_option_reaches_the_same_fit(array, model, options, ranks):
    other = fit(array, **options)
    assert other.ranks_ == ranks
    assert rms(other.reconstruct() - model.reconstruct()) < 0.05 * model.noise_std_


def test_the_same_random_state_gives_the_same_fit(array):
    first, second = (fit(array, init="random") for _ in range(2))
    assert_array_equal(first.reconstruct(return_std=True), second.reconstruct(return_std=True))
    assert_array_equal(first.sample(1)[0].to_array(), second.sample(1)[0].to_array())


def test_a_known_noise_level_is_kept(array, model):
    assert fit(array, noise_std=1.01 * model.noise_std_).noise_std_ == pytest.approx(1.01 * model.noise_std_)
    compressed = fit(with_gaps(make()[0]), noise_ratio=0.01)
    assert compressed.ranks_ == RANKS
    assert compressed.noise_std_ == pytest.approx(0.01 * rms(make()[0]), rel=0.02)


@pytest.mark.parametrize("snr_db", [10, -12])
def test_closed_forms_agree_with_draws(snr_db):
    model = fit(with_gaps(make(snr_db)[1]))
    draws, rng = model.sample(1500, random_state=0), np.random.default_rng(0)
    cells = rng.integers(SHAPE, size=(30, 4))
    mean, std = model.predict(cells, return_std=True, include_noise=False)
    assert_allclose(np.std([draw[tuple(cells.T)] for draw in draws], axis=0), std, rtol=0.08)
    assert_allclose([mean, std], [whole[tuple(cells.T)] for whole in model.reconstruct(True)])
    weights = {1: rng.normal(size=13), 2: rng.normal(size=(2, 12)), 3: np.ones(11)}
    sums = np.array([draw.contract(weights).to_array() for draw in draws])
    assert_allclose(sums.std(axis=0), model.contract(weights, return_std=True)[1], rtol=0.08)


def test_a_loaded_model_answers_bit_for_bit(array, model, tmp_path):
    model.save(tmp_path / "model.bt")
    loaded = bt.load(tmp_path / "model.bt")
    assert_array_equal(loaded.reconstruct(return_std=True), model.reconstruct(return_std=True))
    assert_array_equal(loaded.sample(1)[0].to_array(), model.sample(1)[0].to_array())
    assert_array_equal(loaded.transform(array[:2]), model.transform(array[:2]))


def test_running_out_of_sweeps_is_reported(array):
    with pytest.warns(ConvergenceWarning):
        assert len(fit(array, ranks=RANKS, max_iter=1).elbo_history_) == 1


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.full((3, 4), np.nan), {}, "All cells"),
        (np.ma.masked_all((3, 4)), {}, "All cells"),
        (np.array([[np.nan, 1], [np.inf, 2]]), {}, "infinite"),
        (np.kron([[[1], [np.nan]], [[np.nan], [1]]], np.ones((5, 4, 3))), {}, "axis 0 and none on axis 1"),
        (with_gaps(np.ones((5, 6))), {"inference": "gibbs"}, "gibbs.*missing cells"),
        (with_gaps(np.ones((150, 20, 150))), {"ranks": 150}, "each slice has its own covariance"),
        (da.full((2**9,) * 3 + (2,), np.nan, chunks=(32, -1, -1, -1)), {"ranks": 1}, "fitted in main memory"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(array, options, message):
    with pytest.raises(ValueError, match=message):
        fit(array, **options)


def test_held_out_sugar_cells_are_predicted(data_dir):
    sugar = scipy.io.loadmat(data_dir / "arrays" / "sugar.mat")["X"]
    array = with_gaps(sugar, 0.4)
    hidden = np.argwhere(np.isnan(array) & ~np.isnan(sugar))
    model, truth = fit(array), sugar[tuple(hidden.T)]
    lower, upper = model.predict_interval(hidden)
    assert rms(model.predict(hidden) - truth) < 1.12
    assert 0.87 < np.mean((lower < truth) & (truth < upper)) < 0.93
