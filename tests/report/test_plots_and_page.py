import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import bayestensor as bt
from bayestensor.report import Study, write_report

matplotlib.use("agg")

HOSTILE = "<script>alert(1)</script>$\\x$"


def new_axes(count=1):
    return Figure().subplots(1, count)


@pytest.fixture(scope="module")
def array():
    noisy, _ = bt.datasets.add_noise(bt.datasets.random_train((5, 30, 20), 2, 0), 20, 0)
    coords = {"sample": [HOSTILE, *"bcde"], "emission": ("emission", np.arange(300, 330), {"units": "nm"})}
    X = xr.DataArray(noisy, coords, ("sample", "emission", "excitation"), name="glow", attrs={"units": "V"})
    return bt.BayesianTensorTrain().fit(X), X


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    days, depth = rng.integers(0, 300, 200), rng.uniform(size=200)
    X = pd.DataFrame(
        {
            HOSTILE: rng.choice([HOSTILE, "北京"], 200),
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "depth": depth,
        }
    )
    y = pd.Series(rng.normal(np.sin(days / 50) * (1 + depth), 0.1), name="salt")
    return bt.FunctionalTucker(2, random_state=0).fit(X, y), X, y


@pytest.fixture(scope="module")
def page(tmp_path_factory, array, table):
    path = tmp_path_factory.mktemp("report") / "page.html"
    write_report(path, HOSTILE, Study(*array), Study(*table))
    return path


def test_a_slice_shows_the_models_numbers_with_the_datas_labels(array):
    model, X = array
    axes = bt.plot.reconstruction(model, X.transpose(), at={"sample": 1}, axes=new_axes(4))
    mean, std = (part[1] for part in model.reconstruct(return_std=True))
    for ax, expected in zip(axes, [X[1], mean, X[1] - mean, std], strict=True):
        np.testing.assert_allclose(ax.collections[0].get_array(), expected, atol=1e-12)
    assert (axes[0].get_ylabel(), axes[0].get_title()) == ("emission [nm]", "Data at sample = b")
    assert "glow [V]" in axes[1].get_title()


def test_latent_functions_are_drawn_in_their_bands(table):
    model = table[0]
    ax = new_axes()
    assert bt.plot.factors(model, "depth", ax=ax) is ax
    mean, std = model.factor("depth", at=ax.lines[0].get_xdata(), return_std=True)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), mean[:, 1])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx((mean + 1.6449 * std)[:, 0].max(), rel=1e-4)


def test_a_surface_is_the_prediction(table):
    model, X, _ = table
    mean, _ = bt.plot.surface(model, "depth", "date", at={HOSTILE: "北京"}, axes=new_axes(2))
    corner = pd.DataFrame({HOSTILE: ["北京"], "date": X.date.min(), "depth": X.depth.max()})
    assert mean.collections[0].get_array()[0, -1] == pytest.approx(model.predict(corner)[0])


def test_checks_of_a_fit(array, table):
    model, X, y = table
    levels, coverages = bt.plot.calibration(model, X, y, ax=new_axes()).lines[1].get_data()
    low, high = model.predict_interval(X, 0.5)
    assert coverages[list(levels).index(0.5)] == y.between(low, high).mean()
    np.testing.assert_array_equal(bt.plot.elbo(model).lines[0].get_ydata(), model.elbo_history_)
    elbos = array[0].candidates_.elbo
    assert [bar.get_width() for bar in bt.plot.candidates(array[0], ax=new_axes()).patches] == list(
        elbos[0] - elbos
    )


def test_the_notebook_display(table):
    shown = table[0]._repr_mimebundle_()["text/html"]
    assert "2, 2, 2" in shown
    assert html.escape(HOSTILE) in shown
    assert "FunctionalCP" in bt.FunctionalCP()._repr_html_()


def test_users_text_stays_text_on_the_page(page):
    source = page.read_text(encoding="utf-8")
    assert "<script" not in source
    assert html.escape(HOSTILE) in source
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', source))
    pictures = [
        ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall(r'base64,([^"]*)', source)
    ]
    assert not any(element.tag.endswith("script") for picture in pictures for element in picture.iter())
    assert HOSTILE in {text for picture in pictures for text in picture.itertext()}


# The page forbids scripts, so a frame around it does the measuring.
MEASURE = """<iframe src="page.html" width="700" height="900" onload="
  const page = this.contentDocument;
  const boxes = [...page.querySelectorAll('h1, h2, h3, p, table, img, figcaption')]
    .map(e => e.getBoundingClientRect());
  document.title = JSON.stringify({
    images: [...page.images].map(image => image.naturalWidth > 0),
    overlaps: boxes.filter((box, at) => at && box.top < boxes[at - 1].bottom - 1).length,
    overflows: page.documentElement.scrollWidth > 700,
    requests: this.contentWindow.performance.getEntriesByType('resource').length,
  })"></iframe>"""


def test_the_page_in_a_browser(page):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("Chromium is not installed")
    frame = page.with_name("frame.html")
    frame.write_text(MEASURE)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-sync",
        "--disable-component-update",
        "--allow-file-access-from-files",
        "--enable-logging=stderr",
        "--dump-dom",
    ] + (["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else [])
    command = [browser, *flags, f"--user-data-dir={page.parent / 'profile'}", frame.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    measured = json.loads(html.unescape(re.search("<title>(.*)</title>", shown.stdout)[1]))
    assert measured == {"images": [True] * 7, "overlaps": 0, "overflows": False, "requests": 0}
    assert "Content Security Policy" not in shown.stderr


def test_plots_name_the_model_that_they_need(array, table):
    with pytest.raises(TypeError, match="needs a functional model"):
        bt.plot.factors(array[0], "emission")
    with pytest.raises(TypeError, match="needs a BayesianTensorTrain"):
        bt.plot.reconstruction(table[0])
    with pytest.raises(ValueError, match="not fitted"):
        bt.plot.elbo(bt.BayesianTensorTrain())


def test_a_curve_is_the_prediction_and_goes_beyond_the_data(table):
    model, X, _ = table
    at = {HOSTILE: "北京", "date": X.date[0]}
    depths, drawn = bt.plot.curve(model, "depth", at, ahead=0.5, ax=new_axes()).lines[0].get_data()
    assert depths[-1] == pytest.approx(X.depth.max() + 0.5 * np.ptp(X.depth))
    np.testing.assert_allclose(drawn, model.predict(pd.DataFrame({**at, "depth": depths})))
    with pytest.raises(ValueError, match="holds labels"):
        bt.plot.curve(model, 0)


def test_the_page_of_a_series_shows_its_forecast(tmp_path):
    X = pd.DataFrame({"date": pd.date_range("2020", periods=40, freq="MS", tz="Europe/Paris")})
    y = np.random.default_rng(0).normal(np.arange(40.0), 0.5)
    model = bt.FunctionalTucker(1, kernels=bt.kernels.Matern() + bt.kernels.Trend()).fit(X, y)
    write_report(tmp_path / "page.html", "", Study(model, X, y))
    text = (tmp_path / "page.html").read_text()
    assert "The data ends at the dashed line" in text
    assert "carry on the trend or cycle along date" in text
    assert "settle to an average" not in text


def test_even_noise_gets_no_map(tmp_path, array):
    write_report(tmp_path / "page.html", "", Study(bt.BayesianCP(1, noise="uniform").fit(array[1])))
    assert "Where the noise is high" not in (tmp_path / "page.html").read_text()
