"""Tables and arrays of other libraries, passed to the estimators."""

import datetime

import dask.array as da
import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import bayestensor as bt
from bayestensor.estimators.arrays import labels

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "depth": RNG.uniform(0, 9, 60),
        "heat": RNG.uniform(0, 9, 60),
        "time": pd.date_range("2024-03-01", periods=60, freq="5h", tz="Europe/Paris", unit="us"),
        "site": RNG.choice(["a", "b"], 60),
    }
).eval("oxygen = depth - heat / 3")
CUBE = np.einsum("i,j,k->ijk", *RNG.normal(size=(3, 6))) + RNG.normal(0, 0.01, (6, 6, 6))
LIBRARIES = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.table(frame.set_axis(RNG.permutation(len(frame)))),
    "record batch": pa.RecordBatch.from_pandas,
}


def sites_read(X):
    """Each column's distinct values, as a quick fit shows them."""
    model = bt.FunctionalCP(1, max_iter=1, tol=10, field=False, likelihood="gaussian", noise_by=None)
    return model.fit(X, "oxygen").sites_


@pytest.fixture(scope="module")
def model():
    return bt.FunctionalCP(1, max_iter=3, tol=10).fit(TABLE, "oxygen")


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_columns_of_any_library_go_by_name_and_keep_their_kind(model, convert):
    np.testing.assert_array_equal(model.predict(convert(TABLE.iloc[:, ::-1])), model.predict(TABLE))
    read, expected = sites_read(convert(TABLE)), model.sites_
    assert list(read) == list(expected)
    for name, sites in read.items():
        assert sites.dtype.kind == expected[name].dtype.kind
        np.testing.assert_array_equal(sites, expected[name])


def test_a_polars_table_gives_the_pandas_fit(model):
    table = pl.from_pandas(TABLE)
    other = bt.FunctionalCP(1, max_iter=3, tol=10).fit(table.drop("oxygen"), table["oxygen"])
    assert (other.elbo_, other.target_name_) == (model.elbo_, "oxygen")


def test_cells_in_a_polars_table_go_by_name():
    train = bt.BayesianTensorTrain(1).fit(xr.DataArray(CUBE, dims=list("ijk")))
    assert train.predict(pl.DataFrame({"k": [3], "i": [1], "j": [2]})) == train.predict([[1, 2, 3]])


def test_folder_names_are_numbers_dates_or_labels(tmp_path):
    for year, day, station in [(2023, "2024-01-05", "001"), (2024, "2024-02-05", "01")]:
        folder = tmp_path / f"year={year}" / f"day={day}" / f"station={station}"
        folder.mkdir(parents=True)
        TABLE[["depth", "oxygen"]].to_parquet(folder / "part.parquet")
    (tmp_path / "model.bt").write_bytes(b"PK")
    read = sites_read(tmp_path)
    assert [read[name].dtype.kind for name in ("year", "day", "station")] == ["f", "M", "O"]
    assert read["station"].tolist() == ["001", "01"]


def test_pandas_categories_as_folder_names_stay_labels(tmp_path):
    TABLE.assign(site=pd.Categorical(TABLE.index % 2)).to_parquet(tmp_path, partition_cols=["site"])
    assert sites_read(tmp_path)["site"].tolist() == ["0", "1"]


def test_a_folder_is_read_in_the_schema_of_all_its_files(tmp_path):
    TABLE.assign(depth=1).to_parquet(tmp_path / "a.parquet")
    TABLE.assign(depth=1.5, time=TABLE.time.dt.tz_convert("UTC")).to_parquet(tmp_path / "b.parquet")
    read = sites_read(tmp_path)
    assert (read["depth"].tolist(), len(read["time"])) == ([1, 1.5], len(TABLE))
    TABLE.assign(time=TABLE.time.dt.tz_localize(None)).to_parquet(tmp_path / "c.parquet")
    with pytest.raises(ValueError, match=r"'time'.*c\.parquet.*time zone"):
        sites_read(tmp_path)


def test_a_large_xarray_is_read_from_its_file_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "MOST_CELLS_LOADED", 10)
    xr.DataArray(CUBE, name="x").to_netcdf(tmp_path / "a.nc")
    with xr.open_dataarray(tmp_path / "a.nc") as opened:
        fitted = bt.BayesianTensorTrain(1).fit(opened)
        assert fitted.transform(opened[:2]).shape == (2, 6, 6)
    assert fitted.elbo_ == pytest.approx(bt.BayesianTensorTrain(1).fit(CUBE).elbo_)


def test_empty_dask_chunks_are_passed_over(monkeypatch):
    monkeypatch.setattr("bayestensor.dense.data.dask_source._LEAST_BLOCK_CELLS", 1)
    chunked = da.from_array(CUBE, ((0, 3, 0, 3), (6, 0), (6,)))
    expected = bt.BayesianTensorTrain(1).fit(CUBE).elbo_
    assert bt.BayesianTensorTrain(1).fit(chunked).elbo_ == pytest.approx(expected)


@pytest.mark.parametrize(
    "zone",
    [
        dateutil.tz.gettz("Europe/Paris"),
        dateutil.tz.tzoffset("IST", 19800),
        dateutil.tz.tzutc(),
        datetime.timezone(datetime.timedelta(hours=-5), "CET"),
        "America/Lima",
    ],
    ids=repr,
)
def test_any_time_zone_survives_the_model_file(tmp_path, zone):
    times = pd.date_range("2024-01-01", periods=6, freq="50D", tz=zone)
    array = xr.DataArray(CUBE, {"time": times}, ("time", "x", "y"))
    bt.BayesianTensorTrain(1).fit(array).save(tmp_path / "a.bt")
    restored = bt.load(tmp_path / "a.bt").reconstruct().indexes["time"]
    assert [time.isoformat() for time in restored] == [time.isoformat() for time in times]
