"""The prior of a place against a dense Gaussian process; and places as a user meets them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, spatial

import bayestensor
from bayestensor import FunctionalCP, FunctionalTensorTrain, FunctionalTucker
from bayestensor.entry.priors import PlacePrior, Places, place
from bayestensor.estimators.tables.data.training import Request, in_memory
from bayestensor.estimators.tables.modes.layout import Layout
from bayestensor.foundations import packed
from bayestensor.foundations.processes import sphere
from bayestensor.foundations.processes.smoother import Sites
from bayestensor.foundations.storage import modelfile
from bayestensor.kernels import Matern

PLAIN = {"likelihood": "gaussian", "noise_by": None}
N_PLACES = 24


def correlation(left, right, lengthscale, nu):
    t = np.sqrt(2 * nu) * spatial.distance.cdist(left, right) / lengthscale
    return {0.5: 1, 1.5: 1 + t, 2.5: 1 + t + t**2 / 3}[nu] * np.exp(-t)


@pytest.fixture(params=[N_PLACES, 9], ids=["all knots", "few knots"])
def n_knots(request, monkeypatch):
    monkeypatch.setattr(place, "MOST_KNOTS", request.param)
    return request.param


def prior_and_sites(width, nu=1.5):
    rng = np.random.default_rng(width)
    points, roots = rng.random((N_PLACES, 2)), rng.normal(size=(N_PLACES, width, width + 1))
    roots[0], roots[1, :, 1:] = 0, 0
    variance, lengthscale, nugget = rng.uniform([[0.5], [0.2], [0.05]], [[2], [0.7], [0.3]], (3, width))
    prior = PlacePrior(points, variance, lengthscale, nugget=nugget, places=Places(points, nu))
    shift = np.matvec(roots, 2 * rng.normal(size=(N_PLACES, width + 1)))
    return prior, Sites(packed.pack(roots @ roots.mT), shift)


def dense_posterior(prior, sites, new=()):
    """At the places and then at new points: the mean (n, R), covariance (n, R, n, R) and log normaliser."""
    points, knots, nu = np.vstack([prior.coordinates, *new]), prior.places.knots, prior.places.nu
    n, width = len(points), len(prior.variance)
    kernel = np.zeros((n, width, n, width))
    for r, lengthscale in enumerate(prior.lengthscale):
        cross = correlation(points, knots, lengthscale, nu)
        carried = cross @ np.linalg.solve(correlation(knots, knots, lengthscale, nu), cross.T)
        np.fill_diagonal(carried, 1)
        kernel[:, r, :, r] = 1 + prior.variance[r] * carried + prior.nugget[r] * np.eye(n)
    kernel, extra = kernel.reshape(n * width, -1), (0, len(new) * width)
    precision = np.pad(linalg.block_diag(*packed.unpack(sites.precision)), extra)
    shift, system = np.pad(sites.shift.ravel(), extra), np.eye(len(kernel)) + kernel @ precision
    covariance = np.linalg.solve(system, kernel)
    log_normaliser = 0.5 * (shift @ covariance @ shift - np.linalg.slogdet(system)[1])
    return (covariance @ shift).reshape(n, width), covariance.reshape(n, width, n, width), log_normaliser


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_one_component_is_a_dense_process(n_knots, nu):
    prior, sites = prior_and_sites(1, nu)
    new = np.array([[1.3, 0.4], [-0.2, -0.2], [50, 50]])
    mean, covariance, log_normaliser = dense_posterior(prior, sites, new)
    second, smoothed = mean**2 + np.einsum("srsr->sr", covariance), prior.posterior(sites)
    assert len(prior.places.knots) == n_knots
    assert_allclose(smoothed.log_normaliser, log_normaliser, atol=1e-7)
    assert_allclose([smoothed.mean, smoothed.second], [mean[:N_PLACES], second[:N_PLACES]], atol=1e-7)
    assert_allclose(prior.moments_at(sites, np.vstack([prior.coordinates, new])), [mean, second], atol=1e-7)
    assert_allclose(smoothed.freedom, np.vdot((second - mean**2)[:N_PLACES], sites.precision))


@pytest.mark.usefixtures("n_knots")
def test_several_components_have_the_dense_mean_and_bound_the_log_normaliser():
    prior, sites = prior_and_sites(3)
    mean, _, log_normaliser = dense_posterior(prior, sites)
    smoothed = prior.posterior(sites)
    assert_allclose(smoothed.mean, mean, atol=1e-6)
    assert log_normaliser - 3 < smoothed.log_normaliser < log_normaliser
    for found, expected in zip(prior.moments_at(sites, prior.coordinates), smoothed[:2], strict=True):
        assert_allclose(found, expected, atol=1e-9)

    apart = sites._replace(precision=packed.pack(packed.unpack(sites.precision) * np.eye(3)))
    assert_allclose(prior.posterior(apart).log_normaliser, dense_posterior(prior, apart)[2])


@pytest.mark.usefixtures("n_knots")
@pytest.mark.parametrize(("width", "nu"), [(1, 0.5), (1, 2.5), (3, 1.5)])
def test_the_gradient_is_that_of_the_log_normaliser(width, nu):
    prior, sites = prior_and_sites(width, nu)

    def slope(name, step):
        up, down = (replace(prior, **{name: getattr(prior, name) * np.exp(each)}) for each in (step, -step))
        return (up.posterior(sites).log_normaliser - down.posterior(sites).log_normaliser) / 2e-4

    expected = [[slope(name, step) for step in 1e-4 * np.eye(width)] for name in prior.hyperparameters]
    assert_allclose(prior.posterior(sites).gradient, expected, atol=1e-5)


@pytest.mark.usefixtures("n_knots")
@pytest.mark.parametrize("width", [1, 3])
def test_draws_have_the_posterior_moments(width):
    prior, sites = prior_and_sites(width)
    new = np.array([[1.3, 0.4], [-0.2, -0.2]])
    points = np.vstack([prior.coordinates[:5], new, prior.coordinates[3] + 0.005])
    draws = prior.sample_at(sites, points, 30_000, np.random.default_rng(0))
    mean, second = prior.moments_at(sites, points)
    covariance, draws = packed.unpack(second - packed.outer(mean)), draws - mean
    std = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
    assert_allclose(draws.mean(axis=0) / std, 0, atol=0.025)
    errors = np.einsum("nsr,nsq->srq", draws, draws) / len(draws) - covariance
    assert_allclose(errors / std[:, None] / std[:, :, None], 0, atol=0.03)
    if width == 1:
        rows = [*range(5), -2, -1]
        joint = dense_posterior(prior, sites, new)[1][:, 0, :, 0][np.ix_(rows, rows)]
        assert_allclose((np.cov(draws[:, :7, 0].T) - joint) / std[:7] / std[:7].T, 0, atol=0.03)


@pytest.mark.parametrize("n_new", [30, 400])
def test_draws_over_an_area_without_stations_vary_together(n_new):
    (prior, sites), rng = prior_and_sites(1), np.random.default_rng(0)
    new = [1.1, 0.3] + 0.3 * rng.random((n_new, 2))
    points = np.vstack([prior.coordinates, new])
    all_knots = Places(points, 1.5)
    all_knots.knots = points
    expected = dense_posterior(replace(prior, places=all_knots), sites, new)[1][N_PLACES:, 0, N_PLACES:, 0]
    draws = prior.sample_at(sites, new, 5000, rng)[..., 0]
    assert_allclose(draws.var(axis=0), expected.diagonal(), rtol=0.1)
    assert_allclose(draws.mean(axis=1).var(), expected.mean(), rtol=0.06)


def test_one_spot_has_a_globe_of_one_degree():
    assert sphere.Globe.around(np.tile([3.1, 50.3], (25, 1))).unit == 1


@given(west=st.floats(-180, 180), width=st.floats(1, 170), south=st.floats(-90, 60))
def test_points_on_the_globe_are_chords_apart_and_longitudes_stay_together(west, width, south):
    degrees = [west, south] + [width, 30] * np.random.default_rng(0).random((12, 2))
    (east, north), unbroken = np.radians(degrees).T, degrees[:, 0].copy()
    haversine = np.sin((north - north[:, None]) / 2) ** 2
    haversine += np.outer(np.cos(north), np.cos(north)) * np.sin((east - east[:, None]) / 2) ** 2
    for start in (-180, 0):
        degrees[:, 0] = (unbroken - start) % 360 + start
        globe = sphere.Globe.around(degrees)
        chords = spatial.distance.cdist(*[globe.points(degrees)] * 2) * np.radians(globe.unit)
        assert_allclose(chords, 2 * np.sqrt(haversine), atol=1e-12)
        turned = sphere.wrapped(degrees[:, 0], sphere.western_edge(degrees[:, 0]))
        assert_allclose(turned - turned[0], unbroken - unbroken[0], atol=1e-8)


def over_days(places, n_days=12):
    return pd.DataFrame(places).merge(pd.DataFrame({"day": np.arange(n_days, dtype=float)}), how="cross")


def grid(**sizes):
    return pd.MultiIndex.from_product(map(range, sizes.values()), names=list(sizes)).to_frame(index=False)


def scattered(n, *names):
    return pd.DataFrame(np.random.default_rng(0).random((n, len(names))), columns=names)


LAYOUTS = {
    "stations": (over_days(scattered(20, "a", "b")), ("a", "b")),
    "stations with heights": (over_days(scattered(20, "a", "b", "c")), ("a", "b", "c")),
    "stations that share values": (over_days(scattered(30, "a", "b").round(2)), ("a", "b")),
    "longitude and latitude, read once": (scattered(300, "Lat", "Lon"), ("Lat", "Lon")),
    "points read once": (scattered(300, "a", "b", "c"), None),
    "a grid": (over_days(grid(a=6, b=5)), None),
    "a large grid on the sphere": (grid(lon=30, lat=20), None),
    "a design of two levels": (over_days(grid(a=2, b=2)), None),
    "a design of three factors": (over_days(grid(a=2, b=2, c=2)), None),
    "indicator columns": (over_days(pd.DataFrame(np.eye(3), columns=list("abc"))), None),
    "the settings of runs": (over_days(scattered(20, *"abcd")), None),
    "a rising curve": (over_days({"a": np.arange(20), "b": np.arange(20) ** 2}), None),
    "a falling staircase": (over_days({"a": np.arange(20), "b": -(np.arange(20) // 3)}), None),
    "a falling staircase, turned": (over_days({"a": np.arange(20) // 3, "b": -np.arange(20)}), None),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_place_is_found_for_stations_only(name):
    X, expected = LAYOUTS[name]
    plan, table, _ = in_memory(X, np.sin(np.arange(len(X))), None, None, Request("auto", "gaussian"))
    layout = Layout.of(plan.columns, table, "auto", [0] * X.shape[1], False)[0]
    assert (layout.place and layout.place.name) == expected


def weather(west=20.0, start=-180):
    """Stations over 20 degrees from `west`, with longitudes in the turn from `start`."""
    X, rng = over_days(scattered(25, "lon", "lat")), np.random.default_rng(1)
    y = np.sin(3 * X.lon) * np.cos(X.day / 3) + 2 * X.lat + 0.2 * rng.normal(size=25).repeat(12)
    X = X.assign(lon=((20 * X.lon).round(3) + west - start) % 360 + start, lat=40 + 15 * X.lat)
    return X[["lon", "day", "lat"]], y + 0.05 * rng.normal(size=len(X))


@pytest.fixture(scope="module")
def model():
    model = FunctionalTucker(2, field=True, **PLAIN).fit(*weather())
    assert model.place_ == ("lon", "lat")
    assert model.field_ is not None
    return model


@pytest.fixture(scope="module")
def flat_model():
    X, y = weather()
    kernels = {("b", "a"): Matern(2.5), "t": Matern()}
    return FunctionalTucker(2, kernels=kernels, field=True, **PLAIN).fit(
        X.set_axis(["a", "t", "b"], axis=1), y
    )


def test_kernels_join_columns_in_their_order(flat_model):
    X, y = weather()
    assert flat_model.place_ == ("b", "a")
    assert flat_model.kernels_["b", "a"].nu == 2.5
    assert_allclose(flat_model.places_, X[["lat", "lon"]].drop_duplicates().sort_values("lat"))
    assert np.std(flat_model.predict(X.to_numpy()) - y) < 0.1


@pytest.mark.parametrize(
    ("kernels", "message"),
    [
        ({("lon", "lon"): Matern()}, "two or three columns"),
        ({("lon", "lat"): Matern(), "lat": Matern()}, "one Matern kernel"),
        ({("lon", "height"): Matern()}, "height"),
        ({("lon", "lat"): Matern(1.5, -1.0)}, "positive"),
    ],
)
def test_a_bad_place_is_refused(kernels, message):
    with pytest.raises(ValueError, match=message):
        FunctionalTucker(kernels=kernels, **PLAIN).fit(*weather())


@pytest.mark.parametrize("estimator", [FunctionalTucker, FunctionalCP, FunctionalTensorTrain])
def test_fitted_ranks_and_kernels_can_be_given_again(estimator):
    X, y = weather()
    first = estimator(field=False, **PLAIN).fit(X, y)
    order = {"order": first.order_} if estimator is FunctionalTensorTrain else {}
    again = estimator(first.ranks_, kernels=first.kernels_, field=False, **order, **PLAIN).fit(X, y)
    assert (again.place_, again.ranks_) == (("lon", "lat"), first.ranks_)
    assert_allclose(*(sorted(each.kernels_["lon", "lat"].lengthscale) for each in (first, again)))
    assert np.std(again.predict(X) - first.predict(X)) < 0.05


@pytest.mark.parametrize(("west", "start"), [(170, -180), (170, 0), (-10, 0), (-100, 0)])
def test_neither_the_convention_nor_the_date_line_changes_an_answer(model, west, start):
    moved = FunctionalTucker(2, field=True, **PLAIN).fit(*weather(west, start))
    X = weather()[0][::7].add([0.4, 0.5, 0.0])
    X = pd.concat([X, weather()[0][::11]])
    for turn in (-180, 0):
        there = X.assign(lon=(X.lon + west - 20 - turn) % 360 + turn)
        assert_allclose(moved.predict(there, True), model.predict(X, True), atol=1e-4)


def test_the_error_bar_rises_smoothly_as_a_query_leaves_a_station(model):
    X = weather()[0]
    path = X.loc[[X.lat.idxmax() + 5] * 801].reset_index(drop=True)
    path["lat"] += np.linspace(0, 4, len(path))
    mean, std = model.predict(path, return_std=True)
    assert std[-1] > 2 * std[0]
    assert (np.maximum.accumulate(std) - std).max() < 0.02 * std[-1]
    assert max(np.abs(np.diff(std)).max(), np.abs(np.diff(mean)).max()) < 0.03 * std[-1]


def test_a_saved_model_answers_bit_for_bit(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, X = bayestensor.load(tmp_path / "model"), weather()[0][::5].add([0.1, 0.5, 0])
    assert_array_equal(loaded.predict(X, True), model.predict(X, True))
    assert_array_equal(loaded.sample(X, 3, random_state=0), model.sample(X, 3, random_state=0))
    assert loaded.kernels_ == model.kernels_
    pd.testing.assert_frame_equal(loaded.field_, model.field_)


DAMAGE = {
    "short noise": ("field", "noise", lambda each: each[:-1]),
    "short residuals": ("field", "residuals", lambda each: each[:-1]),
    "no points": ("field", "points", lambda each: each[:0]),
    "narrow points": ("field", "points", lambda each: each[:, 1:]),
    "a kernel too few": ("field", "variance", lambda each: each[1:]),
    "a small metric": ("field", "metric", lambda each: each[:, 1:, 1:]),
    "NaN points": ("field", "points", lambda each: each * np.nan),
    "infinite residuals": ("field", "residuals", lambda each: each + np.inf),
    "negative noise": ("field", "noise", np.negative),
    "negative variance": ("field", "variance", np.negative),
    "too smooth": ("field", "smoothness", lambda each: each + 1),
    "short values": ("discrepancy", "values", lambda each: each[:-1]),
    "a place too few": ("place", "sites", lambda each: each[:-1]),
    "an unknown column": ("place", "columns", lambda _: (0, 7)),
    "a column twice": ("place", "columns", lambda _: (0, 0)),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_field_or_place_is_refused(model, tmp_path, name):
    (part, key, damaged), path = DAMAGE[name], tmp_path / "model"
    model.save(path)
    content = modelfile.read(path)
    content["state"][part][key] = damaged(content["state"][part][key])
    modelfile.write(path, content)
    with pytest.raises(ValueError, match="damaged"):
        bayestensor.load(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, 1e300, -1e300, np.finfo(float).max])
@pytest.mark.parametrize("columns", [[0], [1], [0, 2], [0, 1, 2]], ids=str)
def test_missing_and_huge_coordinates_get_wide_finite_answers(flat_model, columns, value):
    X = weather()[0].to_numpy()[[30, 30]]
    X[1, columns] = value
    mean, std = flat_model.predict(X, return_std=True)
    assert_allclose(mean[0], flat_model.predict(X[:1])[0])
    assert abs(mean[1]) < 5
    assert std[0] < std[1] < 20
    assert np.isfinite(flat_model.sample(X, 2)).all()


@pytest.mark.filterwarnings("error")
def test_any_longitude_is_answered_and_a_latitude_beyond_the_pole_is_refused(model):
    X = weather()[0][:3].assign(lon=[1e300, np.nan, -np.finfo(float).max])
    assert np.isfinite(model.predict(X, return_std=True)).all()
    with pytest.raises(ValueError, match="latitude"):
        model.predict(X.assign(lat=1e300))


@pytest.mark.parametrize(("offset", "nu"), [(0.0, 2.5), (1.0, 0.5)])
def test_a_map_is_smooth_only_where_new_places_bear_that_out(offset, nu):
    rng = np.random.default_rng(0)
    x, y, t = *rng.random((2, 50)).repeat(12, axis=1), rng.random(600)
    level = np.sin(4 * x) * np.cos(3 * y) + rng.normal(0, offset, 50).repeat(12)
    model = FunctionalTucker(2, field=False).fit(np.column_stack([x, y, t]), rng.normal(level + t**2, 0.02))
    assert model.kernels_[0, 1].nu == nu
