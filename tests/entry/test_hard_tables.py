"""Inputs that break other libraries, and the right result for each."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from readings import coverage, rms, surface
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import bayestensor as bt
from bayestensor import RankWarning
from bayestensor.estimators.tables.modes.columns import Column
from bayestensor.kernels import Matern, Periodic

X, y, _ = surface()
QUERY = surface(30, seed=1)[0]
MODELS = [bt.FunctionalTucker, bt.FunctionalCP, bt.FunctionalTensorTrain]


@pytest.fixture(scope="module")
def model():
    return bt.FunctionalTucker(random_state=0).fit(X, y)


def assert_same_fit(model, X, y, query, scale=1.0, offset=0.0, tolerance=1e-6):
    other = bt.FunctionalTucker(random_state=0).fit(X, y)
    mean, std = other.predict(query, return_std=True)
    assert other.ranks_ == model.ranks_
    assert_allclose(
        [(mean - offset) / scale, std / scale], model.predict(QUERY, return_std=True), atol=tolerance
    )
    assert other.elbo_ + len(y) * np.log(scale) == pytest.approx(model.elbo_, abs=1e3 * tolerance)


@settings(max_examples=3)
@given(st.permutations(range(len(X))))
def test_shuffled_rows_and_a_querys_column_order_change_nothing(model, rows):
    assert_same_fit(model, X.iloc[rows], y.iloc[rows], QUERY[["time", "depth"]].assign(other="text"))
    assert_allclose(model.predict(X.iloc[rows]), model.predict(X)[rows], rtol=1e-12)


@pytest.mark.parametrize(("scale", "offset"), [(1e12, 0), (1e-12, 0), (1e200, 0), (1, 1e9)])
def test_the_targets_units_only_rescale_the_fit(model, scale, offset):
    assert_same_fit(model, X, y * scale + offset, QUERY, scale, offset, tolerance=1e-5 if offset else 1e-6)


def as_times(hours):
    return pd.Timestamp("2021-03-27") + pd.to_timedelta(hours, "h")


@pytest.mark.parametrize(
    "recode",
    [
        lambda t: t * 1e12,
        lambda t: t * 1e-12,
        lambda t: 1_700_000_000 + 3600 * t.astype(int),
        lambda t: t.astype("float32"),
        lambda t: t.astype("Int64"),
        lambda t: t.astype(object),
        lambda t: pd.to_timedelta(t, "h"),
        lambda t: as_times(t).astype("datetime64[s]"),
        lambda t: as_times(t).astype("datetime64[ns]"),
        lambda t: as_times(t).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
        lambda t: as_times(24 * t).dt.date,
    ],
)
def test_a_coordinates_units_and_type_give_the_engine_the_same_numbers(recode):
    plain, recoded = (Column.of("time", times, None) for times in (X.time, recode(X.time)))
    assert_allclose(recoded.coordinates, plain.coordinates, atol=1e-12)
    assert_array_equal(recoded.site_of(recode(X.time)), plain.site_of(X.time))
    for ours, expected in zip(recoded.query(recode(QUERY.time)), plain.query(QUERY.time), strict=True):
        assert_allclose(ours, expected, atol=1e-12)


@pytest.mark.parametrize("recode", [lambda t: t * 1e-12, lambda t: as_times(t).dt.tz_localize("UTC")])
def test_a_coordinates_units_and_type_change_nothing(model, recode):
    assert_same_fit(model, X.assign(time=recode(X.time)), y, QUERY.assign(time=recode(QUERY.time)))


def test_time_zones_are_converted_and_never_guessed():
    zoned = X.assign(time=as_times(X.time).dt.tz_localize("UTC"))
    model = bt.FunctionalCP(1).fit(zoned, y)
    assert_allclose(
        model.predict(zoned.assign(time=zoned.time.dt.tz_convert("Asia/Tokyo"))), model.predict(zoned)
    )
    with pytest.raises(ValueError, match="'time' had a time zone"):
        model.predict(X.assign(time=as_times(X.time)))


@pytest.mark.parametrize("distance", [0, 1e-12, 1e-8, 1e-4])
def test_repeated_and_nearly_equal_coordinates_agree_with_a_dense_gaussian_process(distance):
    rng = np.random.default_rng(0)
    x = (rng.integers(30, size=(200, 1)) / 3) + distance * rng.integers(3, size=(200, 1))
    values, at = np.sin(x[:, 0]) + 0.1 * rng.normal(size=200), np.linspace(0, 9.6, 50)[:, None]
    kernel = kernels.ConstantKernel() * kernels.Matern(2.0, "fixed", nu=2.5) + kernels.WhiteKernel()
    mean, std = GaussianProcessRegressor(kernel).fit(x, values).predict(at, return_std=True)
    ours = (
        bt.FunctionalTucker(1, kernels=Matern(2.5, 2.0), tol=1e-4).fit(x, values).predict(at, return_std=True)
    )
    assert_allclose(ours[0], mean, atol=0.01)
    assert_allclose(ours[1], std, rtol=0.08)


@pytest.mark.parametrize("side", [-1, 1])
def test_far_outside_the_range_the_mean_settles_and_the_error_bar_widens(model, side):
    mean, std = model.predict(
        pd.DataFrame({"depth": 3.0, "time": [30, side * 1e5, side * 1e300]}), return_std=True
    )
    assert mean[1] == pytest.approx(mean[2])
    assert y.min() < mean[2] < y.max()
    assert std[2] > 3 * std[0]


def test_an_unseen_category_gets_the_typical_value_and_a_wide_error_bar():
    rng = np.random.default_rng(5)
    site, effects = rng.integers(20, size=len(X)), rng.normal(size=20)
    model = bt.FunctionalTucker(random_state=0).fit(X.assign(site=site.astype(str)), y + effects[site])
    mean, std = model.predict({"depth": [5.0] * 2, "time": [30.0] * 2, "site": ["3", "new"]}, return_std=True)
    assert mean[1] == pytest.approx(mean[0] - effects[3] + effects.mean(), abs=0.2)
    assert std[0] < 0.2
    assert std[1] > 0.8 * effects.std()
    with pytest.raises(ValueError, match="another type in training"):
        model.predict({"depth": [5.0], "time": [30.0], "site": [3]})


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("value", [0.0, 7.1])
def test_a_constant_target(kind, value):
    with warnings.catch_warnings(action="error"):
        mean, std = kind().fit(X, np.full(len(X), value)).predict(QUERY, return_std=True)
    assert_allclose(mean, value, atol=1e-4)
    assert ((std > 0) & (std < 1e-2)).all()


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("columns", [["depth"], ["depth", "constant", "time", "flag"]])
def test_one_column_and_constant_columns(kind, columns):
    test, truth, _ = surface(2000, seed=1)
    model = kind(random_state=0).fit(X.assign(constant=2.5, flag=True)[columns], y)
    assert 0.85 < coverage(model, test.assign(constant=2.5, flag=True)[columns], truth) < 0.95


@pytest.mark.filterwarnings("ignore:No structure")
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("n_rows", [2, 5, 20])
def test_very_few_rows(kind, n_rows):
    test, truth, _ = surface(200, seed=99)
    models = [kind().fit(*surface(n_rows, seed)[:2]) for seed in range(6)]
    assert np.mean([coverage(model, test, truth) for model in models]) > 0.8
    # Nor are the intervals wide without need: Student's t gives two readings 3.8 times the usual width.
    stds = [model.predict(test, return_std=True)[1].mean() / truth.std() for model in models]
    assert np.median(stds) < {2: 6, 5: 2, 20: 1.2}[n_rows]


@pytest.mark.parametrize("kind", MODELS)
def test_pure_noise_is_called_noise(kind):
    rng = np.random.default_rng(0)
    with pytest.warns(RankWarning, match="No structure"):
        model = kind().fit(X, rng.normal(size=len(X)))
    assert set(model.ranks_) == {1}
    assert 0.86 < coverage(model, surface(3000, seed=1)[0], rng.normal(size=3000)) < 0.94


@pytest.mark.parametrize("kind", MODELS)
def test_a_target_without_noise(kind):
    model, (test, _, truth) = kind().fit(*surface(1500, noise=0)[:2]), surface(500, seed=1)
    assert rms(model.predict(test) - truth) < 1e-3
    assert coverage(model, test, truth) > 0.85


@pytest.mark.filterwarnings("ignore:No structure")
def test_a_vast_index_space_is_never_formed():
    rng = np.random.default_rng(0)
    cells = rng.integers([15000, 15000, 10000], size=(1000, 3))
    values = np.sin(cells[:, 0] / 3000) * cells[:, 2] / 1e4 + 0.05 * rng.normal(size=1000)
    tracemalloc.start()
    model = bt.FunctionalTucker(2).fit(cells, values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e7
    assert model.score(cells, values) > 0.95


@pytest.mark.parametrize(
    ("options", "table", "target", "message"),
    [
        ({}, X.assign(time=np.nan), y, "'time' has no values"),
        ({}, X, y.mask(y.index < 2), "'oxygen'.* in 2 rows"),
        ({}, X.assign(time=X.time.mask(X.index < 1, np.inf)), y, "'time' contains infinity in 1"),
        ({}, X.assign(time=["n/a", *X.time[1:]]), y, "'time' holds values of type float, str"),
        ({}, X, y[1:], "400 rows, but .* has 399"),
        ({}, X, ["high"] * len(X), "must hold numbers"),
        ({}, X.set_axis(["a", "a"], axis=1), y, "several columns named 'a'"),
        ({"ranks": 5}, np.zeros((400, 12)), y, "too large.*FunctionalCP or FunctionalTensorTrain"),
        ({"ranks": [2]}, X, y, "takes a list of 2"),
        ({"ranks": 0}, X, y, "positive integer"),
        ({"ranks": "best"}, X, y, "'auto'"),
        ({"noise_by": "day"}, X, y, "noise_by names the column 'day'"),
        ({"kernels": {"day": Matern()}}, X, y, "kernels names the column 'day'"),
        ({"kernels": {"depth": Matern()}}, X.astype(str), y, "'depth' holds categories"),
        ({"kernels": Periodic("1D")}, X, y, "period of column 'depth' must be a positive number"),
        ({"kernels": Matern(0.5, (1.0, 2.0))}, X, y, "has 2 length scales"),
    ],
)
def test_refusals_name_the_cause(options, table, target, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bt.FunctionalTucker(**options).fit(table, target)


@pytest.mark.parametrize("weight", [1e-300, 1 / 400, 2, 100, 1e15])
def test_copied_rows_and_weights_of_any_size_are_not_taken_for_an_absence_of_noise(weight):
    rng = np.random.default_rng(0)
    points = rng.random((2400, 2))
    values = np.sin(5 * points[:, 0]) * np.cos(3 * points[:, 1]) + 0.1 * rng.normal(size=2400)
    model = bt.FunctionalTucker().fit(points[:400], values[:400], weight)
    assert model.noise_std_ == pytest.approx(0.1, rel=0.15)
    assert 0.86 < coverage(model, points[400:], values[400:]) < 0.94


def test_repeats_count_in_full_where_they_are_the_evidence():
    rng = np.random.default_rng(0)
    label, effects = rng.integers(50, size=1000), rng.normal(size=50)
    assert bt.FunctionalCP().fit({"label": label.astype(str)}, effects[label]).noise_std_ < 0.01
    cells = rng.integers(4, size=(20_000, 2))
    chance = 0.1 + 0.05 * cells.prod(axis=1)
    assert rms(bt.FunctionalCP().fit(cells, rng.random(20_000) < chance).predict(cells) - chance) < 0.015


def test_a_large_table_of_few_cells_is_sampled_in_all_of_them():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=(70_000, 1))
    model = bt.FunctionalCP().fit(group, rng.lognormal(group[:, 0], 0.7))
    assert_allclose(model.predict_interval([[0]]), np.exp([[-1.15], [1.15]]), rtol=0.08)


@pytest.mark.parametrize(("levels", "replicates"), [((5,), 4), ((2, 2), 4), ((3, 3), 3), ((2, 2, 2), 6)])
def test_a_small_design_learns_the_noise_from_its_replicates(levels, replicates):
    design = np.argwhere(np.ones(levels)).repeat(replicates, axis=0).astype(float)
    model = bt.FunctionalTucker().fit(design, np.random.default_rng(0).normal(design.sum(axis=1), 0.05))
    assert 0.03 < model.noise_std_ < 0.08


def test_any_fold_of_a_small_table_may_be_empty():
    test, truth, _ = surface(1000, seed=1)
    for start in range(0, 160, 16):
        rows = slice(start, start + 16)
        with warnings.catch_warnings(action="ignore", category=RankWarning):
            model = bt.FunctionalCP(1).fit(X[rows], y[rows])
        # At worst it calls everything noise; its intervals must hold either way.
        assert 0.05 < model.noise_std_ < 1.2 * y[rows].std()
        assert coverage(model, test, truth) > 0.8


@pytest.mark.parametrize("make", [surface, lambda: bt.datasets.paper_surface(400, 0.05, random_state=0)])
def test_nothing_jumps_as_uniform_weights_pass_one(make):
    points, values, _ = make()
    below, above = (
        bt.FunctionalTucker(2).fit(points, values, weight).predict(points, return_std=True)
        for weight in (0.999, 1.001)
    )
    assert rms((below[0] - above[0]) / above[1]) < 0.02
    assert_allclose(below[1], above[1], rtol=0.03)


@pytest.mark.filterwarnings("ignore:No structure")
def test_weights_are_literal_in_the_papers_model():
    light, heavy = (bt.FunctionalTucker(2, field=False).fit(X, y, weight) for weight in (1 / len(y), 2.0))
    assert light.score(X, y) < 0.5 < 0.9 < heavy.score(X, y)


def test_a_wild_coordinate_leaves_the_other_rows_as_they_were():
    rng = np.random.default_rng(0)
    points, new = rng.random((2, 600, 2))
    values, truth = (np.sin(6 * each[:, 0]) * np.cos(4 * each[:, 1]) for each in (points, new))
    values = rng.normal(values, 0.1)
    sound = bt.FunctionalTucker().fit(points, values)
    wild = bt.FunctionalTucker().fit(np.vstack([points, [1e7, 0.5]]), np.append(values, 0.3))
    assert rms(wild.predict(new) - truth) < 1.15 * rms(sound.predict(new) - truth)


def test_renaming_categories_changes_nothing():
    rng = np.random.default_rng(0)
    site = rng.integers(5, size=90)
    values = y[:90] + 0.3 * site
    answers = []
    for names in (np.array(list("abcde")), np.array(list("zbxda"))):
        table = X[:90].assign(site=names[site])
        answers.append(bt.FunctionalTucker().fit(table, values).predict(table, return_std=True))
    assert_allclose(*answers, rtol=1e-6)
