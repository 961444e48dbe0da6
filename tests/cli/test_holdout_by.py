from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayestensor as bt
from bayestensor.cli.actions import fit
from bayestensor.files.tables import partitions

FIT = "--target temperature --modes lon,lat,date --ranks 1 --no-field --likelihood gaussian --noise-by none"


@pytest.fixture
def stations(tmp_path):
    rows = bt.datasets.station_table(20, 10, random_state=0).sort_values("date", ignore_index=True)
    rows.loc[0, "station"] = None
    rows.to_csv(tmp_path / "heat.csv", index=False)
    rows.to_parquet(tmp_path / "heat.parquet", row_group_size=100)
    return rows


@pytest.fixture
def fitted(monkeypatch):
    """The tables that reach the estimator: the whole, then the trial's."""
    frames, real = [], fit.fit_with_remarks

    def recording(model, frame, *data, **options):
        frames.append(frame if isinstance(frame, pd.DataFrame) else frame.compute())
        return real(model, frame, *data, **options)

    monkeypatch.setattr(fit, "fit_with_remarks", recording)
    return frames


@pytest.fixture(params=["heat.csv", "heat.parquet"])
def file(request, monkeypatch, stations):
    if request.param.endswith("parquet"):
        pytest.importorskip("dask.dataframe")
        monkeypatch.setattr(partitions, "STREAM_ROWS", 0)
        monkeypatch.setattr(partitions, "PART_ROWS", 100)
    return request.param


def test_whole_groups_of_a_column_that_is_no_mode(run, file, stations, fitted):
    found = run(f"fit {file} {FIT} --holdout-by Station")
    whole, trial = fitted
    assert list(whole) == ["lon", "lat", "date", "temperature"]
    assert (found["n_observations"], found["n_skipped"]) == (200, 0)
    assert found["holdout_by"] == {"columns": ["station"], "kind": "groups", "n_groups": 20, "n_held_out": 4}
    held = stations.drop(index=trial.index).dropna()
    assert 0 not in trial.index
    assert held.station.nunique() == 4
    assert not set(held.station) & set(stations.station[trial.index])
    assert found["holdout"]["n"] == len(held)


@pytest.mark.parametrize("file", ["heat.parquet"], indirect=True)
def test_the_end_of_a_time_column(run, file, fitted):
    found = run(f"fit {file} {FIT} --holdout-by date --holdout 0.5")
    assert fitted[1].date.max() == pd.Timestamp("2024-07-05")
    assert (found["holdout_by"]["start"], found["holdout"]["n"]) == ("2024-07-06", 100)


def test_a_places_column_stands_for_whole_places(run, stations, fitted):
    # Stations share their latitudes, and every other day has the longitudes in the other convention.
    lon = stations.lon - 30 + 360 * (stations.date.dt.day % 2)
    stations.assign(lat=np.round(stations.lat / 4) * 4, lon=lon).to_csv("heat.csv", index=False)
    run(
        f"fit heat.csv {FIT} --holdout-by lat --kernel lon,lat=matern:2.5 --kernel matern -o heat.bt --report"
    )
    found = run("info heat.bt")
    assert (found["place"], found["n_places"], found["field"]) == (["lon", "lat"], 20, False)
    assert found["kernels"]["lon"] == "Matérn 5/2"
    assert {"rows", "places"} <= set(found["held_out_rmse"])
    assert (fitted[1].lon % 360).round(3).value_counts().tolist() == [10] * 16
    assert "all rows of 4 of the 20 places" in Path("heat.html").read_text(encoding="utf-8")


def test_columns_that_give_no_groups_are_refused(refusal, stations):
    assert "did you mean 'station'" in refusal(f"fit heat.csv {FIT} --holdout-by staton")
    stations.assign(network="A").to_csv("heat.csv", index=False)
    assert "at least two different values" in refusal(f"fit heat.csv {FIT} --holdout-by network")
