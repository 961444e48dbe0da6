import html

import numpy as np
import pytest
from matplotlib.figure import Figure

import bayestensor as bt
from bayestensor.estimators.description import summary
from bayestensor.report import Study, write_report


@pytest.fixture(scope="module")
def pacific():
    """Stations on both sides of the date line, with the latitude before the longitude."""
    rows = bt.datasets.station_table(30, 10, random_state=0)
    X = rows[["date", "lat"]].assign(lon=(rows.lon + 171 + 180) % 360 - 180)
    return bt.FunctionalTucker(2, field=True, random_state=0).fit(X, rows.temperature), X, rows.temperature


def centres(mesh):
    corners = mesh.get_coordinates()
    return (corners[1:, 1:] + corners[:-1, :-1]).reshape(-1, 2).T / 2


@pytest.mark.parametrize("name", ["lon", 1, ("lon", "lat")])
def test_a_places_functions_are_maps_with_north_up_across_the_date_line(pacific, name):
    model = pacific[0]
    axes = bt.plot.factors(model, name, axes=Figure().subplots(1, 3))
    assert [ax.axison for ax in axes] == [True, True, False]
    for number, ax in enumerate(axes[:2]):
        mesh, stations = ax.collections
        lon, lat = centres(mesh)
        expected = model.factor("lon", at={"lon": lon, "lat": lat})[:, number]
        np.testing.assert_allclose(mesh.get_array().ravel(), expected, atol=1e-6)
        np.testing.assert_allclose(stations.get_offsets(), model.places_[["lon", "lat"]])
        np.testing.assert_allclose(stations.get_array(), model.factor("lon")[:, number])
        assert mesh.norm.vmin == -mesh.norm.vmax
        assert 0 < np.diff(ax.get_xlim())[0] < 22
        assert 0 < np.diff(ax.get_ylim())[0] < 12
        assert ax.get_aspect() == pytest.approx(1 / np.cos(np.radians(49)), rel=0.02)
    assert [ax.xaxis.get_major_formatter()(x) for x in (-185, 180, 185)] == ["175°E", "180°", "175°W"]


def test_a_place_of_three_columns_is_cut_at_its_third():
    rows = bt.datasets.station_table(20, 4, random_state=0)
    X = rows[["date"]].assign(height=(rows.lon * 700) % 90, y=rows.lat, x=rows.lon)
    model = bt.FunctionalCP(1, kernels={("height", "y", "x"): bt.kernels.Matern()}, field=False)
    model.fit(X, rows.temperature)
    ax = Figure().subplots()
    assert bt.plot.factors(model, "height", ax=ax, at={"height": 40.0}) is ax
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_aspect()) == ("x", "y", 1)
    assert "height = 40" in ax.get_title()
    x, y = centres(ax.collections[0])
    expected = model.factor("x", at={"x": x, "y": y, "height": np.full(len(x), 40.0)})
    np.testing.assert_allclose(ax.collections[0].get_array().ravel(), expected[:, 0], atol=1e-6)


def test_a_surface_shows_the_stations_only_over_the_place(pacific):
    for other, n_layers in [("lat", 2), ("date", 1)]:
        axes = bt.plot.surface(pacific[0], "lon", other, axes=Figure().subplots(1, 2))
        assert [len(ax.collections) for ax in axes] == [n_layers] * 2


def test_summary_and_report_give_held_out_errors_and_count_the_place_once(pacific, tmp_path):
    model = pacific[0]
    known, new = (f"{model.held_out_rmse_[kind]:.3g}" for kind in ("rows", "places"))
    lines = summary(model)
    assert lines["place"] == "lat and lon, as one mode: 30 places"
    assert lines["field"].startswith("yes")
    assert lines["held-out RMSE"] == f"{known} at known places and {new} at new places"

    write_report(tmp_path / "page.html", "Heat", Study(*pacific))
    page = html.unescape((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert f"error is {known} at known places" in page
    assert "2 along date and 2 along (lat, lon)" in page
    assert "A local field" in page
    assert "The prediction over lon and lat" in page
    assert page.count("<figcaption>The leading patterns over the place") == 1
    assert "of the variance" not in page
