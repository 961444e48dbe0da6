import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xarray as xr

from bayestensor.cli import main

QUICK = "--ranks 1 --max-iter 2 -o air.bt"


def test_a_folder_or_a_pattern_of_matrices(run, cube):
    Path("eems").mkdir()
    for sample in cube:
        sample.to_pandas().to_csv(f"eems/{sample.site.item()}.csv")
    assert run("decompose eems -o eems/model.bt")["shape"] == [8, 9, 10]
    assert run("decompose eems/[a-c].csv")["shape"] == [3, 9, 10]
    run("reconstruct eems/model.bt -o clean.nc")
    assert xr.load_dataarray("clean.nc")["sample"].values.tolist() == list("abcdefgh")


def test_model_calendars_and_curved_grids_survive(run, cube):
    times = xr.date_range("2015-02-28", periods=8, calendar="360_day", use_cftime=True)
    field = cube.rename(site="time").assign_coords(time=times, lat=(("run", "nm"), cube.values[0]))
    field.to_netcdf("field.nc")
    run("decompose field.nc -o field.bt --report")
    run("reconstruct field.bt -o clean.nc")
    xr.testing.assert_identical(xr.load_dataarray("clean.nc").copy(data=field.values), field)
    Path("cells.csv").write_text("time,run,nm\n2015-02-30,1,251\n")
    (row,) = run("predict field.bt cells.csv")["rows"]
    assert row["glow_mean"] == pytest.approx(xr.load_dataarray("clean.nc").values[2, 1, 1])


def test_the_fitted_data_is_never_overwritten(run, refusal, cube, air):
    run("decompose cube.npy -o cube.bt")
    Path("elsewhere").mkdir()
    shutil.copy("cube.npy", "elsewhere/moved.npy")
    for flags in ("-o cube.npy", "-o elsewhere/moved.npy", "-o clean.npy --std cube.npy"):
        assert "overwrite the data that cube.bt was fitted to" in refusal(f"reconstruct cube.bt {flags}")
    for _ in range(2):
        run("reconstruct cube.bt -o elsewhere/cube.npy")
    run(f"fit air.csv --target pm25 {QUICK}")
    assert "overwrite the data" in refusal("predict air.bt --grid 3 -o air.csv")


@pytest.mark.parametrize("name", ["a.bt", "a.grib", "a.nc", "a.csv", "a.parquet", "empty", "tables"])
def test_fit_and_decompose_do_not_send_in_a_circle(refusal, air, name):
    for junk in ("a.bt", "a.grib"):
        Path(junk).write_bytes(b"\xff\x00")
    for folder in ("empty", "tables"):
        Path(folder).mkdir()
    for table in ("a.csv", "tables/a.csv", "tables/b.csv"):
        air.to_csv(table, index=False)
    air.to_parquet("a.parquet")
    air[["heat", "pm25"]].to_xarray().to_netcdf("a.nc")
    to_fit = "bayestensor fit" in refusal("decompose", name)
    assert to_fit == (name in ("a.csv", "a.parquet", "tables"))
    assert not (to_fit and "decompose" in refusal("fit --target absent", name))


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.xlsx"])
@pytest.mark.parametrize("start", ["2024-01-01 00:00+08:00", "1899-12-01"], ids=["zoned", "early"])
def test_a_model_reads_its_own_predictions(run, air, output, start):
    air.assign(date=air.date - air.date.min() + pd.Timestamp(start)).to_csv("air.csv", index=False)
    run(f"fit air.csv --target pm25 --modes date {QUICK}")
    for source in ("air.csv", "--grid 5"):
        run(f"predict air.bt {source} -o {output}")
        rows = pd.DataFrame(run(f"predict air.bt {output}")["rows"])
        np.testing.assert_allclose(rows.pm25_mean, rows.pm25_mean_input.astype(float))


def test_binary_text_in_parquet_stays_text(run, air):
    labels = pa.array(air.station.replace("North", "=cmd()").str.encode("utf-8"), pa.binary())
    table = pa.table({"station": labels, "raw": [b"=\xff"] * len(air), "pm25": air.pm25})
    pyarrow.parquet.write_table(table, "air.parquet")
    run(f"fit air.parquet --target pm25 --modes station {QUICK}")
    run("predict air.bt air.parquet -o out.csv")
    out = pd.read_csv("out.csv")
    assert (set(out.station), out.raw[0][0]) == ({"'=cmd()", "South"}, "b")


def test_a_request_to_terminate_leaves_no_scratch_folder(run, cube, monkeypatch):
    monkeypatch.setattr("numpy.lib.format.write_array", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    run("decompose cube.npy -o cube.bt", status=143)
    assert sorted(path.name for path in Path().iterdir()) == ["cube.nc", "cube.npy"]


def test_the_summary_shows_how_each_column_was_read(run, air, capsys):
    columns = run(f"fit air.csv --target pm25 {QUICK}")["columns"]
    assert [(own["name"], own["kind"]) for own in columns] == [
        *zip(air, ["date", "label", "number", "number"], strict=True)
    ]
    assert main(["info", "air.bt"]) == 0
    summary = capsys.readouterr().out
    assert f"date, 2024-01-01 to 2024-02-29, {air.date.nunique()} distinct values" in summary
    assert "label, 2 distinct values: North, South" in summary
    assert f"number, {air.pm25.min()} to {air.pm25.max()}, 300 values" in summary


def test_a_new_year_of_two_digits_is_near_the_models(run, air):
    air.assign(date=air.date - pd.DateOffset(years=120)).to_csv("air.csv", index=False)
    run(f"fit air.csv --target pm25 --modes date {QUICK}")
    Path("new.csv").write_text("date\n15-Feb-04\n1904-02-15\n")
    short, whole = run("predict air.bt new.csv")["rows"]
    assert short["pm25_mean"] == whole["pm25_mean"]


def test_durations_keep_their_unit(run, air):
    air.assign(date=air.date - air.date.min()).to_parquet("air.parquet")
    assert (
        run(f"fit air.parquet --target pm25 --modes date {QUICK} --report")["columns"][0]["high"] == "59 days"
    )
    run("predict air.bt --grid date=1D:2D:3 -o out.csv")
    Path("new.csv").write_text("date\n36h\n")
    (row,) = run("predict air.bt new.csv")["rows"]
    assert run("predict air.bt out.csv")["rows"][1]["pm25_mean"] == row["pm25_mean"]
