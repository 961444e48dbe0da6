"""Trends and cycles: found where they are clear, and carried on."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from readings import coverage, rms
from scipy.signal import lfilter

import bayestensor as bt
from bayestensor.entry.predictive.walks import Walk
from bayestensor.entry.selection.terms.series import Series
from bayestensor.kernels import Cycle, Matern, Periodic, Trend

NOISE = np.random.default_rng(0).normal(size=600)


def test_a_trend_and_a_yearly_cycle_go_on_both_ways(tmp_path):
    X, years = pd.DataFrame({"date": pd.date_range("1990", periods=300, freq="MS")}), np.arange(300) / 12
    clean = 350 + 1.5 * years + 3 * np.sin(2 * np.pi * years) + np.cos(4 * np.pi * years)
    y, known = clean + 0.3 * NOISE[:300], slice(60, 240)
    model = bt.FunctionalTucker().fit(X[known], y[known])
    _, trend, cycle = model.kernels_["date"].terms
    assert (type(trend), cycle.period.days, cycle.harmonics) == (Trend, 365, 2)
    assert rms(model.predict(X) - clean) < 0.2
    assert coverage(model, X[240:], y[240:]) > 0.85
    assert model.outside(X).sum() == 120
    model.set_params(kernels=model.kernels_).save(tmp_path / "model.bt")
    loaded = bt.load(tmp_path / "model.bt")
    assert_allclose(loaded.predict(X, return_std=True), model.predict(X, return_std=True))
    assert loaded.kernels["date"].terms[2].period == cycle.period


@pytest.mark.parametrize("form", [bt.FunctionalTucker, bt.FunctionalCP, bt.FunctionalTensorTrain])
def test_each_category_keeps_its_own_slope(form):
    X = pd.DataFrame({"year": np.arange(100).repeat(6), "well": list("abcdef") * 100})
    clean = np.tile([0.02, 0.2, 0.1, 0.0, 0.15, 0.05], 100) * X.year + np.tile([1, -3, 0, 2, 1, -1], 100) - 5
    model = form(random_state=0).fit(X[:420], (clean + 0.5 * NOISE)[:420])
    assert rms(model.predict(X[420:]) - clean[420:]) < 0.4
    assert np.isfinite(model.predict({"year": [-1e300, 1e300], "well": ["a", "b"]}, return_std=True)).all()


def test_a_daily_cycle_is_found_among_readings_days_apart():
    hours = np.sort(np.random.default_rng(1).uniform(0, 24 * 600, 300))
    X, clean = (
        pd.DataFrame({"time": pd.Timestamp("2020") + pd.to_timedelta(hours, "h")}),
        np.sin(np.pi * hours / 12),
    )
    model = bt.FunctionalTucker().fit(X[:250], (clean + 0.2 * NOISE[:300])[:250])
    assert [term.period for term in model.kernels_["time"].terms[1:]] == [timedelta(days=1)]
    assert rms(model.predict(X[250:]) - clean[250:]) < 0.1


@pytest.mark.parametrize("kernel", [Trend() + Cycle(11), Matern() + Periodic(11) + Trend(1e4)])
def test_a_sum_can_be_written(kernel):
    t = np.arange(200.0)[:, None]
    clean = (t / 50 + np.sin(2 * np.pi * t / 11)).ravel()
    model = bt.FunctionalCP(1, kernels=kernel).fit(t[:150], (clean + 0.1 * NOISE[:200])[:150])
    assert rms(model.predict(t[150:]) - clean[150:]) < 0.1
    assert len(model.kernels_[0].terms) == len(kernel.terms)


def test_a_plain_matern_kernel_settles():
    t = np.arange(100.0)[:, None]
    model = bt.FunctionalCP(1, kernels=Matern()).fit(t, t.ravel() / 10 + NOISE[:100])
    assert_allclose(*model.predict([[1e6], [1e7]]))
    with pytest.raises(ValueError, match="only one Trend"):
        Trend() + Matern() + Trend()


def test_a_walk_is_allowed_for_unless_it_is_ruled_out():
    def diffusion(memory, seed):
        values = lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=400))
        return Walk.of(0, Series(np.linspace(0, 1, 400), values, np.ones(400)), has_trend=False).diffusion

    assert np.median([diffusion(1.0, seed) for seed in range(9)]) == pytest.approx(400, rel=0.2)
    assert diffusion(0.5, 0) < 1
