"""Kinds of target, censoring, several targets, missing coordinates, and the questions asked of them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from readings import coverage, rms
from scipy import special, stats

import bayestensor as bt
from bayestensor.entry.likelihoods import intervals
from bayestensor.kernels import Matern

RNG = np.random.default_rng(0)
ALL = pd.DataFrame({"a": RNG.integers(0, 40, 3000) / 40, "b": RNG.integers(0, 30, 3000) / 30})
SIGNAL = (np.sin(5 * ALL.a) * np.cos(4 * ALL.b)).to_numpy()
NOISE = RNG.normal(size=3000)
TRAIN, TEST = slice(800), slice(800, None)
X, NEW = ALL[TRAIN], ALL[TEST]
KINDS = {
    "positive": (np.exp(SIGNAL + 0.6 * NOISE), np.exp(SIGNAL + 0.18)),
    "count": (RNG.poisson(RNG.gamma(3, np.exp(SIGNAL + 0.5) / 3)), np.exp(SIGNAL + 0.5)),
    "binary": (2 * SIGNAL - 0.7 > NOISE, special.ndtr(2 * SIGNAL - 0.7)),
    "angle": ((60 * SIGNAL + 8 * NOISE) % 360, 60 * SIGNAL % 360),
}


def fitted(X, y, rank=1, **more):
    return bt.FunctionalCP(rank, field=False, tol=0.01, random_state=0).fit(X, y, **more)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_found_fitted_in_partitions_and_saved(kind, tmp_path):
    (y, truth), rank = KINDS[kind], 3 if kind == "angle" else 1
    model = fitted(X, y[TRAIN], rank)
    mean, (lower, upper) = model.predict(NEW), model.predict_interval(NEW)
    assert model.likelihood_ == kind
    assert min(mean.min(), lower.min()) >= 0
    if kind == "angle":
        assert rms((mean - truth[TEST] + 180) % 360 - 180) < 8
        assert 0.85 < np.mean((y[TEST] - lower) % 360 < (upper - lower) % 360) < 0.96
    else:
        assert rms(mean - truth[TEST]) < 0.3 * truth.std()
        assert model.predict(X).mean() == pytest.approx(y[TRAIN].mean(), rel=0.03)
        below, up_to = (1 - model.exceedance(NEW, y[TEST] - step) for step in (1e-9, 0))
        assert stats.kstest(RNG.uniform(below, up_to), "uniform").statistic < 0.06
        draws = model.sample(NEW[:40], 1000, include_noise=True)
        assert draws.mean() == pytest.approx(mean[:40].mean(), rel=0.03)
        assert_allclose(
            model.sample(NEW[:40], 300).std(axis=0),
            model.predict(NEW[:40], True, include_noise=False)[1],
            rtol=0.4,
        )

    model.save(tmp_path / "model.bt")
    assert_allclose(bt.load(tmp_path / "model.bt").predict_interval(NEW), [lower, upper])
    partitioned = fitted(dd.from_pandas(X.assign(y=y[TRAIN]), npartitions=1), "y", rank)
    assert_allclose(partitioned.predict(NEW), mean, rtol=1e-3, atol=1e-4)


def test_many_trials_in_few_cells_give_their_chances():
    rng = np.random.default_rng(1)
    switches = rng.integers(2, size=(20_000, 3))
    chance = 0.1 + 0.25 * switches.sum(axis=1)
    model = bt.FunctionalTucker().fit(switches, rng.random(20_000) < chance)
    assert_allclose(model.predict([[0, 0, 0], [1, 1, 1]]), [0.1, 0.85], atol=0.02)


def test_even_noise_stays_gaussian_though_all_readings_are_whole_and_positive():
    model = fitted(X, np.round(100 + 20 * SIGNAL + 4 * NOISE)[TRAIN])
    assert (model.likelihood_, model.noise_by_) == ("gaussian", None)


def test_zeros_have_a_probability():
    y = np.maximum(SIGNAL + 0.3 * NOISE, 0) ** 2
    model = fitted(X, y[TRAIN], 3)
    assert model.likelihood_ == "positive"
    assert rms(model.exceedance(NEW, 0) - special.ndtr(SIGNAL[TEST] / 0.3)) < 0.06


def test_censored_readings_give_the_posterior_of_a_dense_process_with_exact_sites():
    x = np.linspace(0, 1, 150)
    y = np.sin(9 * x) + 0.3 * NOISE[:150]
    codes, values = np.sign(y - y.clip(-0.4, 0.8)), y.clip(-0.4, 0.8)
    model = bt.FunctionalCP(1, kernels=Matern(2.5, 0.3), field=False, noise_by=None)
    mean = model.fit(x[:, None], values, censored=codes).predict(x[:, None])

    t = np.sqrt(5) * np.abs(x[:, None] - x) / 0.3
    signal = 1.5 * (1 + t + t**2 / 3) * np.exp(-t) + 1
    prior = signal + model.noise_std_**2 * np.eye(150)
    lower, upper = np.where(codes < 0, -np.inf, values), np.where(codes > 0, np.inf, values)
    target, excess = values.copy(), np.zeros(150)
    for i in np.tile(np.flatnonzero(codes), 3):
        row = np.linalg.solve(prior + np.diag(excess), np.eye(150)[i])
        cavity = np.array([[target[i] - row @ target / row[i]], [1 / row[i] - excess[i]]])
        (target[i],), (excess[i],) = intervals.site(*cavity, lower[[i]], upper[[i]])
    dense = signal @ np.linalg.solve(prior + np.diag(excess), target)
    assert rms(mean - dense) < rms(dense - dense.clip(-0.4, 0.8)) / 5
    assert (model.n_censored_, model.noise_std_) == (np.count_nonzero(codes), pytest.approx(0.3, rel=0.4))


def test_several_targets_share_their_pattern_and_keep_their_own_noise():
    Y = pd.DataFrame({"dense": 1e4 * (SIGNAL + 0.05 * NOISE), "sparse": SIGNAL + 0.3 * NOISE[::-1]})
    known = Y[TRAIN].assign(sparse=Y["sparse"].where(ALL.a < 0.5))
    model = fitted(X, known)
    unmeasured = (NEW.a > 0.5).to_numpy()
    assert rms((model.predict(NEW)[:, 1] - SIGNAL[TEST])[unmeasured]) < 0.15
    assert_allclose(model.noise_std_, [500, 0.3], rtol=0.25)
    assert 0.85 < coverage(model.of_target("sparse"), NEW, Y["sparse"][TEST]) < 0.95
    densities = model.log_predictive_density(X, known[["sparse", "dense"]])
    assert (np.isnan(densities) == known.isna()).all(axis=None)
    assert model.predict_quantile(NEW[:5], [0.1, 0.5, 0.9]).shape == (5, 2, 3)
    assert model.predict_grid({"a": [0.1, 0.2], "b": [0.3]}).dims == ("a", "b", "target")
    assert model.aggregate(NEW[:20])["dense", "mean"].item() == pytest.approx(
        model.predict(NEW[:20])[:, 0].mean()
    )

    table = dd.from_pandas(X.join(known), npartitions=1)
    lazy = fitted(table, ["dense", "sparse"]).predict(table).compute()
    assert_allclose(lazy[["dense", "sparse"]] / [1e4, 1], model.predict(X) / [1e4, 1], atol=1e-3)


def test_a_missing_coordinate_is_averaged_over():
    y, gappy = SIGNAL + 0.1 * NOISE, ALL.mask(RNG.random(ALL.shape) < 0.15)
    model = fitted(gappy[TRAIN], y[TRAIN])
    assert (model.n_observations_, model.n_incomplete_) == (800, gappy[TRAIN].isna().any(axis=1).sum())
    assert rms(model.predict(NEW) - SIGNAL[TEST]) < 0.04
    assert model.noise_std_ == pytest.approx(0.1, rel=0.2)

    row, along = pd.DataFrame({"a": [0.3], "b": np.nan}), np.sin(1.5) * np.cos(4 * np.arange(30) / 30)
    assert_allclose(np.ravel(model.predict(row, return_std=True)), [along.mean(), along.std()], atol=0.2)
    assert model.sample(pd.concat([NEW[:1], row]), 400)[:, 1].std() == pytest.approx(along.std(), abs=0.15)
    incomplete = gappy[TEST].isna().any(axis=1).to_numpy()
    assert 0.84 < coverage(model, gappy[TEST][incomplete], y[TEST][incomplete]) < 0.95


def test_a_missing_date_is_told_by_the_column_that_goes_with_it():
    days = RNG.integers(0, 200, 600)
    table = pd.DataFrame(
        {"date": pd.Timestamp("2024", tz="CET") + pd.to_timedelta(days, "D"), "lot": days // 10}
    )
    table["lot"] = "lot " + table.lot.astype(str)
    model = fitted(table, np.sin(days / 30) + 0.05 * NOISE[:600])
    assert model.predict({"date": [None], "lot": ["lot 4"]})[0] == pytest.approx(1, abs=0.1)


def test_noise_that_grows_along_a_column_is_found():
    y = SIGNAL + (0.02 + ALL.a**2) * NOISE
    model = fitted(X, y[TRAIN])
    lower, upper = model.predict_interval(NEW)
    assert model.noise_by_ == "a"
    assert y[TEST].between(lower, upper).groupby(NEW.a // 0.2).mean().between(0.82, 0.97).all()


def test_aggregates_are_those_of_joint_draws():
    model, rows = (
        fitted(X, (SIGNAL + 0.2 * NOISE)[TRAIN]),
        NEW[:60].assign(w=np.arange(60), side=list("lr") * 30),
    )
    means = model.aggregate(rows, "side", weights="w", level=0.8)
    shares = np.where(rows.side == "l", rows.w, 0) / rows.w[::2].sum()
    variance = (model.sample(rows, 2000) @ shares).var() + model.noise_std_**2 * shares @ shares
    assert list(means.index) == ["l", "r"]
    assert means.loc["l", "mean"] == pytest.approx(model.predict(rows) @ shares)
    assert means.loc["l", "std"] == pytest.approx(np.sqrt(variance), rel=0.07)
    assert means.upper["l"] - means.lower["l"] == pytest.approx(2.563 * np.sqrt(variance), rel=0.08)
    assert_allclose(model.exceedance(rows, model.predict_quantile(rows, 0.7)), 0.3, atol=1e-6)
    for question, cause in (
        (lambda: model.aggregate(rows, "month"), "by must name columns"),
        (lambda: model.aggregate(rows, "side", weights=[0, 1] * 30), "group 'l' are all zero"),
        (lambda: model.predict_quantile(rows, 95), "q must lie between"),
        (lambda: model.exceedance(rows, [1, 2]), "one for each row"),
    ):
        with pytest.raises(ValueError, match=cause):
            question()


@pytest.mark.parametrize(
    ("likelihood", "y", "censored", "cause"),
    [
        ("positive", [1, 2, -3], None, "zero or more, but y has 1 others, such as -3"),
        ("count", [1, 2.5, 3], None, "whole numbers"),
        ("binary", [0, 1, 1], [0, 0, 1], "takes no censored"),
        ("poisson", [1, 2, 3], None, "must be one of"),
        ("auto", [1, 2, 3], [0, 2, 0], "censored must be true where"),
        ("auto", [1, 2, 3], [True] * 3, "All readings are censored"),
        ("auto", [[1, np.nan]] * 3, None, "target 1 has no values"),
    ],
)
def test_refusals_name_the_cause(likelihood, y, censored, cause):
    with pytest.raises(ValueError, match=cause):
        bt.FunctionalTucker(likelihood=likelihood).fit(X[:3], y, censored=censored)
