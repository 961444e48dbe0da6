import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayestensor as bt

NAMES = ["=cmd()", "<script>", *(f"s{number:02}" for number in range(8))]


@pytest.fixture
def eems(run):
    """The true amounts in the folder eems, whose model is eems.bt."""
    X, truth = bt.datasets.fluorescence(2, (10, 31, 18), random_state=0)
    Path("eems").mkdir()
    for name, matrix in zip(NAMES, X, strict=True):
        matrix.to_pandas().to_csv(f"eems/{name}.csv", index_label="em/ex")
    found = run("decompose eems --form cp -o eems.bt --report")
    assert found["ranks"] == [2] and found["nonnegative"] == ["sample", "em", "ex"]
    return pd.DataFrame(truth[0], pd.Index(NAMES, name="sample"), ["a", "b"])


def test_a_folder_becomes_a_report_and_tables_of_components(eems, run, refusal):
    page, model = Path("eems.html").read_text(encoding="utf-8"), bt.load("eems.bt")
    assert "sum of 2 components" in page and "leverage and misfit" in page and "<script>" not in page
    assert "<title>eems</title>" in page
    assert bt.plot.influence(model, ax=Figure().subplots()).get_ylim()[1] > 1.1 * max(model.notes["misfit"])
    run("report eems.bt -o alone.html")
    assert "leverage and misfit" in Path("alone.html").read_text(encoding="utf-8")

    run("components eems.bt -o loadings.xlsx")
    sheets = pd.read_excel("loadings.xlsx", sheet_name=None, engine="openpyxl")
    assert list(sheets) == ["sample", "em", "ex", "weights", "candidates"]
    assert set(sheets["sample"]["sample"]) == set(NAMES) and {"leverage", "misfit"} < set(sheets["sample"])
    np.testing.assert_allclose(sheets["em"].iloc[:, 1:], np.hstack(model.factor("em", return_std=True)))

    run("components eems.bt -o loadings.csv")
    rows = pd.read_csv("loadings.csv")
    assert not re.search("(^|,)=", Path("loadings.csv").read_text(), re.M)
    np.testing.assert_allclose(
        rows.query("axis == 'ex' and component == 2")["value"], model.factors_[2][:, 1]
    )
    assert len(run("components eems.bt")["rows"]) == len(rows) == 2 * (10 + 31 + 18)
    assert "overwrite" in refusal("components eems.bt -o eems/s00.csv")


def test_standards_give_the_other_concentrations(eems, run, refusal):
    standards = eems[2:8].copy()
    standards.iloc[0, 1] = np.nan
    standards.to_csv("known.csv")
    found = run("quantify eems.bt eems --known known.csv --analytes a,b")
    assert found["n_standards"] == {"a": 6, "b": 5}
    rows = pd.DataFrame(found["rows"]).set_index("sample").loc[NAMES]
    np.testing.assert_allclose(rows[["a_mean", "b_mean"]], eems, atol=15)
    (single,) = run("quantify eems.bt eems/s07.csv --known known.csv --analytes a")["rows"]
    assert single["sample"] == "s07" and single["a_mean"] == pytest.approx(rows["a_mean"]["s07"], rel=1e-3)
    standards.set_axis(list("uvwxyz")).to_csv("other.csv", index_label="name")
    assert "labelled like" in refusal("quantify eems.bt eems --known other.csv --analytes a --label name")


def test_flags_and_commands_of_the_other_form_are_refused(cube, run, refusal):
    assert "--form train only" in refusal("decompose cube.nc --form cp --order given")
    assert "--form cp only" in refusal("decompose cube.nc --nonnegative all")
    found = run("decompose cube.nc --form cp --ranks 2 --nonnegative site,2 --sample-axis run --holdout 0.2")
    assert found["nonnegative"] == ["site", "nm"] and found["holdout"]["n"] == 144
    run("decompose cube.nc -o train.bt")
    assert "--form cp" in refusal("components train.bt")


@pytest.mark.parametrize("targets", ["pm25", ["pm25", "double"]])
def test_the_loadings_and_weights_of_a_table_give_its_predictions(air, run, targets):
    air["double"] = 2 * air["pm25"] + air["heat"]
    X = air[["date", "station", "heat"]]
    model = bt.FunctionalCP(2, field=False, likelihood="gaussian", noise_by=None, random_state=0).fit(
        X, air[targets]
    )
    products = np.prod([model.loadings(name, X[name]) for name in X], axis=0)
    rest = np.asarray(model.predict(X)) - products @ model.weights_.T
    np.testing.assert_allclose(rest.std(axis=0), 0, atol=1e-6)
    assert model.loadings("station").index.tolist() == ["North", "South"]
    model.save("air.bt")
    assert {row["axis"] for row in run("components air.bt")["rows"]} == set(X)
    run("components air.bt -o air.xlsx")


def test_a_place_is_written_at_its_stations(run):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(np.repeat(rng.random((12, 2)), 8, axis=0), columns=["x", "y"]).assign(
        t=np.tile(range(8), 12)
    )
    y = rng.normal((1 + X["x"] * X["y"]) * np.sin(X["t"] / 3), 0.01)
    model = bt.FunctionalCP(1, kernels={("x", "y"): bt.kernels.Matern()}, field=False, random_state=0).fit(
        X, y
    )
    assert model.loadings("x").index.names == ["x", "y"]
    model.save("place.bt")
    run("components place.bt -o place.xlsx")
    sheet = pd.read_excel("place.xlsx", "x y", engine="openpyxl")
    assert list(sheet) == ["x", "y", "loading_1", "loading_1_std"] and len(sheet) == 12
