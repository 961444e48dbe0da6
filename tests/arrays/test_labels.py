import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayestensor as bt


@pytest.fixture(scope="module")
def field():
    values, _ = bt.datasets.add_noise(bt.datasets.random_train((12, 9, 10), (2, 3), 0), 20, 1)
    coords = {
        "time": pd.date_range("2020-01-01", periods=12),
        "station": list("abcdefghi"),
        "depth": ("depth", np.arange(10.0)[::-1], {"units": "m"}),
        "height": ("station", np.arange(9)),
        "pressure": (("station", "depth"), np.ones((9, 10))),
        "cruise": 7,
    }
    attrs = {"units": "K", "long_name": "Temperature", "valid_range": np.array([-1.0, 1.0])}
    return xr.DataArray(values, coords, ("time", "station", "depth"), "temperature", attrs)


@pytest.fixture(scope="module")
def model(field):
    return bt.BayesianTensorTrain(order=("depth", "station", 0)).fit(field)


def assert_labelled_like(result, expected):
    xr.testing.assert_identical(
        result.copy(data=np.zeros(result.shape)), expected.copy(data=np.zeros(expected.shape))
    )


def reloaded(model, folder):
    model.save(folder / "model.bt")
    return bt.load(folder / "model.bt")


@pytest.mark.parametrize("options", [{}, {"inference": "gibbs", "n_draws": 60}, "gaps"])
def test_labels_survive_reconstruction_saving_and_loading(field, options, tmp_path):
    array, options = (field.where(field.height != 3), {}) if options == "gaps" else (field, options)
    model = bt.BayesianTensorTrain(random_state=0, **options).fit(array)
    plain = bt.BayesianTensorTrain(random_state=0, **options).fit(array.to_numpy())
    mean, std = model.reconstruct(return_std=True)
    assert_labelled_like(mean, field)
    assert_array_equal([mean, std], plain.reconstruct(return_std=True))
    assert (std.name, std.attrs) == ("temperature_std", {"units": "K"})
    assert (model.dims_, plain.dims_) == (field.dims, None)
    for again, before in zip(
        reloaded(model, tmp_path).reconstruct(return_std=True), (mean, std), strict=True
    ):
        xr.testing.assert_identical(again, before)


def test_names_stand_for_axes(field, model):
    assert model.order_ == (2, 1, 0)
    cells = pd.DataFrame({"depth": [9, 0], "time": [1, 11], "station": [2, 3]})
    assert_array_equal(model.predict(cells), model.predict([[1, 2, 9], [11, 3, 0]]))
    xr.testing.assert_identical(model.transform(field, "station"), model.transform(field, 1))


def test_contractions_keep_the_remaining_coordinates(field, model):
    whole = model.reconstruct()
    mean, std = model.contract({"station": np.ones(9)}, return_std=True)
    xr.testing.assert_allclose(mean, whole.sum("station"))
    xr.testing.assert_identical(std.coords.to_dataset(), mean.coords.to_dataset())
    total = model.contract({"time": np.ones(12), "station": np.ones(9), -1: np.ones(10)})
    assert float(total) == pytest.approx(float(whole.sum()))
    assert model.contract({"depth": np.ones((2, 10))}).sizes == {"time": 12, "station": 9, "depth": 2}


def test_labelled_weights_go_by_coordinate(model):
    whole = model.reconstruct()
    weights = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], {"station": ["e", "b"], "region": ["north", "south"]})
    expected = (whole * weights).sum("station").transpose("time", "region", "depth")
    xr.testing.assert_allclose(model.contract({"station": weights}), expected)
    assert_allclose(model.contract({"station": weights[:, 0]}), expected[:, 0])


def test_new_slices_are_matched_by_name_and_coordinate(field, model):
    new = field[:3].assign_coords(time=pd.date_range("2021-01-01", periods=3))
    expected = model.transform(new.to_numpy(), "time")
    assert_labelled_like(model.transform(new, "time"), new)
    turned = model.transform(new.sortby("depth").transpose("depth", "time", "station"), "time")
    assert turned.dims == ("depth", "time", "station")
    assert_allclose(turned.transpose(*new.dims), expected)
    assert_allclose(model.transform(new[0], "time"), expected[0])
    assert_allclose(model.transform(new[:, 2:], "time"), model.transform(new.where(new.height >= 2), "time"))
    for rows in (model.scores(new, "time"), model.misfit(new, "time")):
        assert_array_equal(rows["time"], new["time"])


def test_the_model_does_not_share_labels_with_its_input_or_results(field):
    array = field.copy(deep=True)
    model = bt.BayesianTensorTrain(2).fit(array)
    for labelled in (array, model.reconstruct()):
        labelled.attrs["units"] = labelled["depth"].attrs["units"] = "changed"
        labelled["height"].values[:] = 0
    assert_labelled_like(model.reconstruct(), field)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.assign_coords(time=xr.date_range("2001-02-28", periods=12, calendar="360_day")),
        lambda x: x.assign_coords(time=pd.date_range("2020-03-25", periods=12, tz="Europe/Paris")),
        lambda x: x.assign_coords(time=pd.to_timedelta(np.arange(12), "h")),
        lambda x: x.stack(place=("station", "depth")),
        lambda x: xr.DataArray(x.to_numpy()),
    ],
)
def test_unusual_coordinates_survive_saving(field, change, tmp_path):
    array = change(field)
    assert_labelled_like(reloaded(bt.BayesianTensorTrain(2).fit(array), tmp_path).reconstruct(), array)


def test_coordinates_that_the_file_cannot_hold_are_saved_as_text(field, tmp_path):
    binned = field.groupby_bins("depth", [-1, 3, 6, 9]).mean()
    loaded = reloaded(bt.BayesianTensorTrain(2).fit(binned), tmp_path)
    assert list(loaded.coords_["depth_bins"]) == ["(-1, 3]", "(3, 6]", "(6, 9]"]


def test_mismatched_labels_are_refused_by_name(field, model):
    for call, message in [
        (lambda: bt.BayesianTensorTrain(order=("time", "place", "depth")).fit(field), "'place'.*'station'"),
        (
            lambda: bt.BayesianTensorTrain(order=field.dims).fit(field.to_numpy()),
            "once a DataArray is fitted",
        ),
        (lambda: model.contract({"place": np.ones(9)}), "'place'"),
        (lambda: model.contract({"time": np.ones(12), 0: np.ones(12)}), "twice"),
        (lambda: model.contract({"time": xr.DataArray(np.ones(12), dims="depth")}), "dimensions"),
        (lambda: model.transform(field.rename(depth="z"), "time"), "dimensions"),
        (lambda: model.transform(field.assign_coords(depth=field.depth + 0.5), "time"), "'depth' has 9.5"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="temperature"):
        bt.BayesianTensorTrain().fit(field.to_dataset())
