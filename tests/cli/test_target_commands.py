"""Kinds of target, and the questions of `predict`, on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestensor as bt


def test_values_below_a_limit_are_censored(run):
    depth = np.arange(60) / 2
    values = 4 * np.exp(-depth / 7 + 0.1 * np.random.default_rng(0).normal(size=60))
    written = np.where(values < 0.5, "<0.5", values.round(2).astype(str))
    pd.DataFrame({"depth": depth, "no3": written}).to_csv("well.csv", index=False)
    fitted = run("fit well.csv --target no3 --holdout 0.2 -o well.bt --report")
    assert (fitted["n_observations"], fitted["n_censored"]) == (60, (values < 0.5).sum())
    assert "known only to lie below" in Path("well.html").read_text()
    (deep,) = run("predict well.bt --grid depth=18")["rows"]
    assert 0 < deep["no3_lower"] < 4 * np.exp(-18 / 7) < deep["no3_upper"] < 0.5


def test_a_wide_table_has_several_targets(run, refusal):
    rng, days = np.random.default_rng(0), np.arange(50)
    wide = pd.DataFrame({"day": days})
    for name, offset in {"north": 10, "mid": 20, "south": 30}.items():
        wide[name] = np.where(
            rng.random(50) < 0.1, np.nan, offset + np.sin(days / 5) + rng.normal(0, 0.1, 50)
        )
    wide.to_csv("wide.csv", index=False)
    fitted = run("fit wide.csv --target north,mid,south --likelihood SOUTH=positive --holdout 0.2 -o wide.bt")
    assert fitted["likelihood"] == {"north": "gaussian", "mid": "gaussian", "south": "positive"}
    assert list(fitted["holdout"]) == fitted["targets"] == ["north", "mid", "south"]
    (row,) = run("predict wide.bt --grid day=8 --exceedance mid=25")["rows"]
    assert_allclose([row[f"{name}_mean"] for name in fitted["targets"]], [11, 21, 31], atol=0.2)
    assert [name for name in row if "above" in name] == ["mid_above_25"]
    run("report wide.bt wide.csv")
    assert Path("wide.html").read_text().count("The likelihood is") == 3
    assert "--likelihood count needs" in refusal("fit wide.csv --target north,mid --likelihood count")


def test_quantiles_exceedance_and_aggregates_are_those_of_python(run, refusal, air):
    run("fit air.csv --target pm25 --ranks 2 --kernel date=matern:1.5+trend+cycle:7d:auto:2 -o air.bt")
    model, X = bt.load("air.bt"), air.drop(columns="pm25")
    assert isinstance(model.kernels["date"], bt.kernels.Sum)
    rows = pd.DataFrame(run("predict air.bt air.csv --quantile 0.5,0.975 --exceedance 100")["rows"])
    assert_allclose(rows[["pm25_q50", "pm25_q97.5"]], model.predict_quantile(X, [0.5, 0.975]))
    assert_allclose(rows["pm25_above_100"], model.exceedance(X, 100), atol=1e-12)

    monthly = pd.DataFrame(run("predict air.bt air.csv --aggregate station,date:month")["rows"])
    expected = model.aggregate(X, ["station", pd.Grouper(key="date", freq="MS")])
    assert_allclose(monthly[["pm25_mean", "pm25_std"]], expected[["mean", "std"]], rtol=0.1)
    assert (monthly.date[1][:10], monthly.n_rows.sum()) == ("2024-02-01", 300)
    assert "not one of the model's columns of dates" in refusal(
        "predict air.bt air.csv --aggregate heat:month"
    )
    assert "leave out --signal" in refusal("predict air.bt air.csv --quantile 0.5 --signal")
    assert "joined by +" in refusal("fit air.csv --target pm25 --kernel date=trend+categorical")

    Path("far.csv").write_text(
        "date,station,heat\n2025-01-01,North,3\n2024-01-09,North,\n2024-01-09,South,3\n"
    )
    counted = run("predict air.bt far.csv")
    assert (counted["n_outside"], counted["n_incomplete"]) == (1, 1)
    assert counted["rows"][1]["pm25_std"] > 2 * counted["rows"][2]["pm25_std"]
    assert "extrapolated: 1." in counted["notes"][-1]


@pytest.mark.parametrize("form", ["tucker", "train"])
def test_a_north_wind_is_north(run, form):
    hours = np.arange(120)
    direction = (15 * np.sin(hours / 9) + np.random.default_rng(0).normal(0, 4, 120)).round() % 360
    pd.DataFrame({"hour": hours, "wdir": direction}).to_csv("wind.csv", index=False)
    fitted = run(f"fit wind.csv --target wdir --form {form} --holdout 0.2 -o wind.bt")
    assert (fitted["likelihood"], fitted["holdout"]["rmse"] < 8) == ("angle", True)
    (row,) = run("predict wind.bt --grid hour=29")["rows"]
    assert abs((row["wdir_mean"] + 180) % 360 - 180) < 5
    assert row["wdir_lower"] > 340 > 20 > row["wdir_upper"]
