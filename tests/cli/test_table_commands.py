from datetime import timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr

import bayestensor as bt
from bayestensor.files.tables import partitions

FIT = "fit air.csv --target PM25 --modes heat,date,station --ranks 2 -o air.bt"
MODES = ["heat", "date", "station"]
RESULTS = ["pm25_mean", "pm25_std", "pm25_lower", "pm25_upper"]


def test_fit_and_predict_give_the_librarys_numbers(run, air):
    run(FIT)
    run("predict air.bt air.csv --level 0.8 -o out.csv")
    out = pd.read_csv("out.csv", parse_dates=["date"])
    assert list(out) == [*air, *RESULTS]
    pd.testing.assert_frame_equal(out[list(air)], air, check_dtype=False)
    model = bt.FunctionalTucker(2, random_state=0).fit(air[MODES], air.pm25)
    expected = [*model.predict(air[MODES], return_std=True), *model.predict_interval(air[MODES], 0.8)]
    np.testing.assert_allclose(out[RESULTS].T, expected, rtol=1e-9)


def test_rows_with_gaps_are_counted_and_kept(run, air):
    air.loc[[3, 4], "heat"], air.loc[5, "pm25"] = np.nan, np.nan
    air.loc[6, MODES] = None
    air.to_csv("air.csv", index=False)
    fitted = run(FIT)
    assert (fitted["n_observations"], fitted["n_skipped"], fitted["n_incomplete"]) == (298, 2, 2)
    assert "Skipped 2 of 300 rows" in fitted["notes"][0]
    assert run("predict air.bt air.csv -o out.csv")["n_skipped"] == 1
    out = pd.read_csv("out.csv")
    assert (len(out), out.index[out.pm25_mean.isna()].tolist()) == (300, [6])


def test_predict_reads_as_fit_did(run, air):
    air.loc[:9, "heat"] = -200
    air.to_csv("air.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    run(FIT, "--missing=-200")
    Path("new.csv").write_text(
        "Station;Date;Heat\nnorth;01/02/2024;7,5\nSouth;02/02/2024;-200\nWest;01/02/2024;7,5\n"
    )
    predicted = run("predict air.bt new.csv")
    query = pd.DataFrame({"heat": [7.5], "date": pd.Timestamp("2024-02-01"), "station": "North"})
    known, empty, unseen = predicted["rows"]
    assert known["pm25_mean"] == pytest.approx(bt.load("air.bt").predict(query)[0])
    assert (known["Heat"], empty["pm25_std"] > 2 * known["pm25_std"]) == (7.5, True)
    assert unseen["pm25_std"] > known["pm25_std"]
    assert "'West'" in predicted["notes"][0]


def test_a_model_from_python_predicts_on_files(run, air):
    X = pd.DataFrame({"at": air.date.dt.tz_localize("Asia/Shanghai"), "north": air.station == "North"})
    X["batch"] = pd.Categorical(np.arange(len(X)) % 3)
    model = bt.FunctionalCP(1).fit(X, air.pm25)
    model.save("own.bt")
    X.to_csv("new.csv", index=False)
    np.testing.assert_allclose(
        [row["pm25_mean"] for row in run("predict own.bt new.csv")["rows"]], model.predict(X)
    )
    assert run("predict own.bt --grid 4")["n_rows"] == 4 * 2 * 3
    run("report own.bt")


def test_times_with_a_zone_are_compared_in_utc(run, refusal, air):
    zoned = air.assign(date=air.date.dt.tz_localize("Asia/Shanghai"))
    zoned.to_csv("air.csv", index=False)
    run(FIT, "--report")
    Path("new.csv").write_text(
        "date,station,heat\n2024-01-09T16:00Z,North,5\n2024-01-10 00:00+08:00,North,5\n"
    )
    first, second = run("predict air.bt new.csv")["rows"]
    query = pd.DataFrame({"heat": [5], "date": pd.Timestamp("2024-01-09T16:00Z"), "station": "North"})
    assert first["pm25_mean"] == second["pm25_mean"] == pytest.approx(bt.load("air.bt").predict(query)[0])
    air.to_csv("new.csv", index=False)
    assert "no time zone" in refusal("predict air.bt new.csv")


def test_large_parquet_is_streamed(run, refusal, air, monkeypatch):
    air.loc[[7, 200], "heat"], air.loc[[250, 280], "pm25"] = np.nan, -999
    air.to_parquet("parts", partition_cols=["station"], row_group_size=50)
    fit = FIT.replace("air.csv", "parts") + " --max-iter 10"
    whole = run(fit, "--missing=-999")
    run("predict air.bt parts -o whole.csv")
    monkeypatch.setattr(partitions, "STREAM_ROWS", 100)
    monkeypatch.setattr(partitions, "PART_ROWS", 80)
    for name in ("streamed.csv", "streamed.parquet"):
        assert run("predict air.bt parts -o", name)["n_rows"] == 300
    pd.testing.assert_frame_equal(pd.read_csv("streamed.csv"), pd.read_csv("whole.csv"))
    np.testing.assert_allclose(
        pd.read_parquet("streamed.parquet")[RESULTS], pd.read_csv("whole.csv")[RESULTS]
    )
    assert "--missing=-999" in refusal(fit)
    streamed = run(fit, "--missing=-999", "--holdout", 0.2)
    assert (streamed["n_incomplete"], streamed["elbo"]) == (2, pytest.approx(whole["elbo"], rel=1e-6))
    assert 1.5 < streamed["holdout"]["rmse"] < 3.5


def test_holdout(run, air):
    fitted = run(FIT, "--holdout", 0.3)
    assert (fitted["holdout"]["n"], fitted["n_observations"]) == (90, 300)
    assert 1.6 < fitted["holdout"]["rmse"] < 3
    assert 0.75 < fitted["holdout"]["coverage"] <= 1


def test_options_reach_the_model(run, air):
    air.assign(count=2).to_csv("air.csv", index=False)
    flags = "--form train --order date,HEAT,station --noise-by Station --weights count --max-iter 5"
    fitted = run(f"{FIT} {flags} --kernel matern:1.5 --kernel date=periodic:56d")
    model = bt.load("air.bt")
    assert (fitted["model"], fitted["order"], model.noise_by) == (
        "FunctionalTensorTrain",
        [1, 0, 2],
        "station",
    )
    assert model.kernels == {"heat": bt.kernels.Matern(1.5), "date": bt.kernels.Periodic(timedelta(days=56))}
    assert run(f"{FIT} --form cp")["ranks"] == [2]


def test_grids(run, refusal, air):
    run(FIT)
    grid = "predict air.bt --grid heat=-10:30:5 --grid date=2024-01-05T06:00:2024-01-06T06:00:3"
    run(grid, "-o", "grid.nc")
    run(grid, "--grid", "station=South", "--signal", "-o", "grid.parquet")
    cube, rows = xr.load_dataset("grid.nc"), pd.read_parquet("grid.parquet")
    assert cube.heat.values.tolist() == [-10, 0, 10, 20, 30]
    assert cube.date[1] == np.datetime64("2024-01-05T18:00")
    south = cube.sel(station="South")
    np.testing.assert_allclose(south.pm25_mean.values.ravel(), bt.load("air.bt").predict(rows[MODES]))
    assert (rows.pm25_std < south.pm25_std.values.ravel()).all()
    assert "20,000,000" in refusal("predict air.bt --grid 100000")
    assert "heat, date, station" in refusal("predict air.bt --grid depth=1")


@pytest.mark.parametrize("text", ["=cmd()", "@SUM(1)", "-2+cmd()", '<script>alert("a, b")</script>'])
def test_users_text_stays_text(run, air, text):
    air = air.replace({"North": text}).rename(columns={"heat": text})
    air.to_csv("air.csv", index=False)
    run("fit air.csv --target pm25 --ranks 1 -o air.bt")
    for name in ("out.csv", "out.xlsx"):
        run("predict air.bt air.csv -o", name)
    defused = text if text.startswith("<") else f"'{text}"
    out = pd.read_csv("out.csv")
    assert set(out.station) == {defused, "South"}
    assert out[defused].tolist() == air[text].tolist()
    cells = [cell for row in openpyxl.load_workbook("out.xlsx").active for cell in row]
    assert {cell.data_type for cell in cells if cell.value == text} == {"s"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit air.csv --target pm10", "date, station, heat, pm25"),
        ("fit air.csv --target station", "line 2"),
        ("fit air.csv --target pm25 --modes heat,pm25", "named twice"),
        ("fit air.csv air.csv --target pm25", "named twice"),
        ("fit air.csv --target pm25 --ranks 50", "--form cp"),
        ("fit air.csv --target pm25 --kernel heat=wiggly", "matern"),
        ("fit air.csv --target pm25 --noise-by wind", "not one of the modes"),
        ("fit air.csv --target pm25 --holdout 0.0001", "too few"),
        ("fit air.csv --target pm25 --form cp --order heat", "--form train"),
        ("fit air.csv", "--target"),
        ("predict air.csv air.csv -o air.csv", "would overwrite"),
    ],
)
def test_bad_input_is_refused(refusal, air, command, message):
    assert message in refusal(command)


def test_a_header_alone_is_refused_without_modes_too(refusal, air):
    air[:0].to_csv("header.csv", index=False)
    assert "a header but no rows" in refusal("fit header.csv --target pm25")


def test_outliers_are_reported_with_the_flag_that_keeps_them(run, air):
    air.assign(pm25=air.pm25.mask(air.index == 3, 1e6)).to_csv("air.csv", index=False)
    fitted = run(FIT)
    assert fitted["noise_std"] < 3
    assert "--keep-outliers" in fitted["notes"][-2]
    assert run(f"{FIT} --keep-outliers --likelihood gaussian")["noise_std"] > 1e3


@pytest.mark.parametrize("row", range(4))
def test_an_outlier_among_the_held_out_rows_is_named_and_not_scored(run, air, row):
    air.assign(pm25=air.pm25.mask(air.index == row, 1e6)).to_csv("air.csv", index=False)
    fitted = run(f"{FIT} --holdout 0.5")
    assert (fitted["n_outliers"], fitted["holdout"]["rmse"] < 4) == (1, True)
    assert "pm25 are 1e+06" in fitted["notes"][-1]
