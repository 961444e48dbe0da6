"""`bayestensor demo`: the papers' synthetic cases, a map and a mixture of spectra, beside the truth."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayestensor.cli.outputs import PAGES, check_output
from bayestensor.cli.printing import Outcome
from bayestensor.datasets import PAPER_RANKS, fluorescence, paper_array, paper_surface, station_table
from bayestensor.estimators.arrays.cp.estimator import BayesianCP
from bayestensor.estimators.arrays.tensor_train import BayesianTensorTrain
from bayestensor.estimators.description import facts, figure
from bayestensor.estimators.tables.functional import FunctionalTucker
from bayestensor.foundations.typing import Array
from bayestensor.report import Study, write_report

_SURFACE_NOISE = 0.02
_STATION_NOISE = 0.5
_N_SUBSTANCES = 4


def run(output: Path | None = None) -> Outcome:
    if output is None:
        output = Path("." if os.access(".", os.W_OK) else tempfile.mkdtemp(), "bayestensor-demo.html")
    check_output(output, [], PAGES)
    outcome = Outcome(written={"report": str(output)})
    studies = _table_study(outcome), _map_study(outcome), _array_study(outcome), _components_study(outcome)
    write_report(output, "bayestensor on made-up data", *studies)
    return outcome


def _array_study(outcome: Outcome) -> Study:
    noisy, clean, noise_std = paper_array(snr_db=0, random_state=0)
    model = BayesianTensorTrain(random_state=0).fit(noisy)
    cells = np.random.default_rng(0).integers(noisy.shape, size=(5000, noisy.ndim))
    truth = {"ranks": list(PAPER_RANKS), "noise_std": noise_std}
    scores = _scores(model, cells, clean[tuple(cells.T)])
    heading = f"A {' × '.join(map(str, noisy.shape))} array with as much noise as signal"
    return Study(model, noisy, None, heading, _record(outcome, "array", heading, model, truth, scores))


def _components_study(outcome: Outcome) -> Study:
    spectra, truth = fluorescence(_N_SUBSTANCES, scatter=0.5, noise=0.015, random_state=0)
    model = BayesianCP(random_state=0).fit(spectra)
    matches = np.abs(truth[1].T @ model.factors_[1]).argmax(axis=1)
    correlation = min(np.corrcoef(truth[0].T, model.factors_[0].T[matches]).diagonal(_N_SUBSTANCES))
    fitted = (map(np.asarray, model.factor(axis, return_std=True)) for axis in (1, 2))
    mean, std = (np.vstack(parts)[:, matches] for parts in zip(*fitted, strict=True))
    coverage = float(np.mean(np.abs(mean - np.vstack(truth[1:])) <= ndtri(0.95) * std))
    heading = f"Fluorescence of {len(spectra)} mixtures, with the scatter left in"
    scores = {"correlation": float(correlation), "coverage": coverage, "truth": {"ranks": [_N_SUBSTANCES]}}
    outcome.facts["components"] = facts(model) | scores
    outcome.blocks[f"{heading}: BayesianCP"] = lines = {
        "components": f"{model.ranks_[0]} (truth: {_N_SUBSTANCES})",
        "amounts": f"correlate with the true ones at {correlation:.4f} or more",
        "coverage": f"the 90% intervals hold {coverage:.0%} of the true spectra",
    }
    remark = f"The truth is known here: {_N_SUBSTANCES} substances. The amounts {lines['amounts']}."
    return Study(model, spectra, None, heading, [remark])


def _table_study(outcome: Outcome) -> Study:
    points, measured, _ = paper_surface(650, _SURFACE_NOISE, random_state=0)
    X, y = pd.DataFrame(points, columns=["s", "t"]), pd.Series(measured, name="height")
    model = FunctionalTucker(random_state=0).fit(X, y)
    new_points, _, clean = paper_surface(5000, random_state=1)
    new = pd.DataFrame(new_points, columns=X.columns)
    scores = _scores(model, new, clean)
    truth = {"ranks": [1, 1], "noise_std": _SURFACE_NOISE}
    heading = f"A surface measured with noise at {len(X)} scattered points"
    return Study(model, X, y, heading, _record(outcome, "table", heading, model, truth, scores))


def _map_study(outcome: Outcome) -> Study:
    modes = ["lon", "lat", "date"]
    rows = station_table(noise_std=_STATION_NOISE, random_state=0)
    model = FunctionalTucker(random_state=0).fit(rows[modes], rows["temperature"])
    elsewhere = station_table(200, random_state=1)
    scores = _scores(model, elsewhere[modes], elsewhere["clean"].to_numpy())
    heading = f"A month of temperatures at {rows['station'].nunique()} stations"
    outcome.facts["map"] = facts(model) | scores | {"truth": {"noise_std": _STATION_NOISE}}
    outcome.blocks[f"{heading}: FunctionalTucker"] = lines = {
        "place": ", ".join(outcome.facts["map"]["place"] or ["none"]),
        "noise std": f"{figure(model.noise_std_)} (truth: {figure(_STATION_NOISE)})",
        "error left": f"{figure(scores['rmse'])} on the map between the stations",
        "coverage": f"the 90% intervals hold {scores['coverage']:.0%} of the true values there",
    }
    remark = f"The truth is known here. The model's error to it is {lines['error left']}."
    return Study(model, rows[modes], rows["temperature"], heading, [remark])


def _scores(model: Any, queries: Any, clean: Array) -> dict[str, float]:
    mean, std = model.predict(queries, return_std=True, include_noise=False)
    return {
        "rmse": float(np.sqrt(np.mean((mean - clean) ** 2))),
        "coverage": float(np.mean(np.abs(mean - clean) <= ndtri(0.95) * std)),
    }


def _record(
    outcome: Outcome, key: str, heading: str, model: Any, truth: dict[str, Any], scores: dict[str, float]
) -> list[str]:
    """Add the comparison with the truth to `outcome`, and return it in words for the report."""
    outcome.facts[key] = facts(model) | scores | {"truth": truth}
    found_ranks, true_ranks = (", ".join(map(str, ranks)) for ranks in (model.ranks_, truth["ranks"]))
    gain = truth["noise_std"] / scores["rmse"]
    error = f"{figure(scores['rmse'])}, which is {gain:.0f} times less than the noise"
    outcome.blocks[f"{heading}: {type(model).__name__}"] = {
        "ranks": f"{found_ranks} (truth: {true_ranks})",
        "noise std": f"{figure(model.noise_std_)} (truth: {figure(truth['noise_std'])})",
        "error left": error,
        "coverage": f"the 90% intervals hold {scores['coverage']:.0%} of the true values",
    }
    return [
        f"The truth is known here: its ranks are {true_ranks} and its noise {figure(truth['noise_std'])}. "
        f"The model's error to the true values is {error}."
    ]
