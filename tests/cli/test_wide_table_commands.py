from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayestensor as bt

FIT = "fit river.csv --target nitrate -o river.bt"
IDLE = ["date", "analyst", "ph", "calcium", "sodium"]


@pytest.fixture
def river(tmp_path):
    rng, n_rows = np.random.default_rng(0), 120
    table = pd.DataFrame(
        {
            "id": [f"S{number}" for number in range(n_rows)],
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 60, n_rows), "D"),
            "analyst": rng.choice(["Ann", "Bo"], n_rows),
            **{
                name: rng.uniform(size=n_rows).round(2)
                for name in ("ph", "heat", "flow", "calcium", "sodium")
            },
        }
    )
    table["nitrate"] = rng.normal((1 + table.heat) * (1 + table.flow), 0.05)
    table.loc[:4, "ph"], table.loc[4:5, "nitrate"] = np.nan, np.nan
    table.to_csv(tmp_path / "river.csv", index=False)
    return table


def test_a_column_of_identifiers_is_refused_with_the_flag_that_leaves_it_out(refusal, river):
    assert "--ignore id" in refusal(FIT).replace("=", " ")
    assert "no column 'serial'" in refusal(FIT, "--ignore", "serial")
    assert "not both" in refusal(FIT, "--ignore", "id", "--modes", "heat")


@pytest.mark.parametrize("form", ["tucker", "train"])
def test_idle_columns_are_neither_needed_nor_described(run, river, form):
    fitted = run(FIT, "--ignore", "ID", "--form", form)
    assert fitted["idle"] == IDLE
    assert "Skipped 2 of 120 rows for a missing value (nitrate: 2)." in fitted["notes"]

    river[["heat", "flow", "nitrate"]].to_csv("few.csv", index=False)
    run("predict river.bt few.csv -o out.csv")
    expected = bt.load("river.bt").predict(river[fitted["modes"]], return_std=True)
    np.testing.assert_allclose(pd.read_csv("out.csv")[["nitrate_mean", "nitrate_std"]].T, expected, rtol=1e-9)
    assert run("predict river.bt river.csv")["n_incomplete"] == 0
    assert len(run("predict river.bt river.csv --aggregate analyst,date:month")["rows"]) == 4
    run("predict river.bt --grid 4 --grid ph=0.5 -o grid.nc")
    assert xr.load_dataset("grid.nc").sizes == {"heat": 4, "flow": 4, "ph": 1}

    run("report river.bt few.csv")
    prose = Path("river.html").read_text().partition("What was found")[2]
    assert "function of heat and flow, from" in prose
    assert prose.count("calcium") == 1
