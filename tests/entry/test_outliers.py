from itertools import product

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from readings import coverage, rms, surface

import bayestensor as bt

X, y, _ = surface(1000)
QUERY, MEASURED, CLEAN = surface(1000, seed=1)


@pytest.mark.parametrize(
    "errors",
    [[-4], [9999], [9.97e36, -1e300, 30], np.linspace(-40, 40, 8), np.full(50, 10)],
    ids=["small", "large", "tiers", "spread", "many"],
)
def test_the_fit_is_that_of_the_sound_readings(errors):
    slipped = y + np.pad(errors, (0, len(y) - len(errors)))
    with pytest.warns(UserWarning, match=f"{len(errors)} of 1,000 readings"):
        model = bt.FunctionalTucker().fit(X, slipped)
    sound = bt.FunctionalTucker().fit(X[len(errors) :], y[len(errors) :])
    assert model.n_outliers_ == len(errors)
    assert rms(model.predict(QUERY) - CLEAN) < 1.1 * rms(sound.predict(QUERY) - CLEAN)
    assert model.noise_std_ == pytest.approx(sound.noise_std_, rel=0.05)
    assert 0.86 < coverage(model, QUERY, MEASURED) < 0.94


@pytest.mark.filterwarnings("ignore:No structure")
@pytest.mark.parametrize(
    "signal",
    [
        lambda x: np.exp(-np.sum((x - 0.4) ** 2, axis=1) / 0.03**2),
        lambda x: np.exp(-((x[:, 0] - x[:, 1]) ** 2) / 0.01**2),
        lambda x: np.exp(12 * x[:, 0] * x[:, 1]),
    ],
    ids=["peak", "oblique ridge", "skewed"],
)
def test_far_readings_that_lie_together_stay(signal):
    rng = np.random.default_rng(0)
    x = rng.random((3000, 2))
    assert bt.FunctionalCP(1).fit(x, rng.normal(signal(x), 0.01)).n_outliers_ == 0


@pytest.mark.filterwarnings("ignore:No structure")
def test_rare_events_on_a_constant_stay_and_so_does_all_on_request():
    assert bt.FunctionalCP(1).fit(X, (y.index % 200 == 0) * 1.0).n_outliers_ == 0
    assert bt.FunctionalCP(1, keep_outliers=True).fit(X, y.mask(y.index == 3, 9999)).noise_std_ > 100


@pytest.mark.filterwarnings("ignore:Outliers")
def test_partitions_lose_the_same_readings():
    table = X.assign(oxygen=y + 6 * (y.index % 400 == 0))
    whole = bt.FunctionalCP(2).fit(table, "oxygen")
    parted = bt.FunctionalCP(2).fit(dd.from_pandas(table, npartitions=2), "oxygen")
    assert parted.n_outliers_ == whole.n_outliers_ == 3
    assert_allclose(parted.predict(QUERY), whole.predict(QUERY), atol=1e-6)


@pytest.mark.parametrize("width", [1.5, 2.5])
def test_a_narrow_peak_is_not_taken_for_wild_noise(width):
    time = np.arange(2000.0)[:, None]
    peak = np.exp(-0.5 * ((time[:, 0] - 700.3) / width) ** 2)
    model = bt.FunctionalTucker().fit(time, np.random.default_rng(0).normal(peak, 0.01))
    assert_allclose(model.predict(time), peak, atol=0.1)


def test_a_peak_far_from_the_middle_of_a_long_column_is_not_smoothed_away():
    time = np.arange(20_000.0)[:, None]
    signal = np.exp(-0.5 * ((time[:, 0] - 2000) / 10) ** 2) + time[:, 0] / 20_000
    model = bt.FunctionalTucker().fit(time, np.random.default_rng(0).normal(signal, 0.02))
    assert_allclose(model.predict(time), signal, atol=0.15)


def sparse_events(rng):
    x = rng.random((1000, 2))
    return x, rng.normal((rng.random(1000) < 0.1 * x[:, 0]) * rng.gamma(2, 5, 1000), 0.05)


def detections(rng):
    x = rng.random((500, 2))
    return x, np.maximum(np.exp(rng.normal(x[:, 0], 1.5)), 10)


def steep_design(rng):
    x = np.array(list(product([0, 0.5, 1], repeat=4)))
    return x, np.exp(2 * x.sum(axis=1)) * rng.normal(1, 0.02, len(x))


@pytest.mark.filterwarnings("ignore:No structure")
@pytest.mark.parametrize("make", [sparse_events, detections, steep_design])
def test_far_readings_that_are_the_signal_stay(make):
    assert bt.FunctionalCP(1).fit(*make(np.random.default_rng(3))).n_outliers_ == 0


@pytest.mark.filterwarnings("ignore:Outliers")
def test_real_peaks_do_not_shield_errors_on_the_other_side():
    peaked = y + 8 * (X.time == 30)
    slipped = peaked.mask(y.index % 100 == 7, -8)
    model = bt.FunctionalTucker().fit(X, slipped)
    assert list(y.index[model.outliers(X, slipped)]) == list(range(7, 1000, 100))
