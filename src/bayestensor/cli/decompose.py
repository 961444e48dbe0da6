"""`bayestensor decompose`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from bayestensor.cli.fitting import check_holdout, cluster, fit_with_remarks, hand_over, tested_on
from bayestensor.cli.outputs import check_fit_outputs, source_notes
from bayestensor.cli.printing import Outcome
from bayestensor.estimators.arrays.tensor_train import BayesianTensorTrain
from bayestensor.estimators.assessment import Assessment
from bayestensor.estimators.description import is_array_model
from bayestensor.estimators.loading import load
from bayestensor.files.arrays.read import array_files, read_arrays
from bayestensor.files.tables.reading import TableOptions
from bayestensor.foundations.train import Train


def run(
    files: Sequence[Path],
    included_only: bool,
    output: Path | None = None,
    report: Path | None = None,
    holdout: float | None = None,
    variable: str | None = None,
    scheduler: str | None = None,
    **parameters: Any,
) -> Outcome:
    report = check_fit_outputs(output, report, files)
    options = TableOptions.taken_from(parameters)
    is_sampled = parameters.get("inference") == "gibbs"
    if not is_sampled and parameters.keys() & {"n_chains", "n_draws"}:
        raise ValueError("--chains and --draws apply to --inference gibbs only")
    if is_sampled and holdout:
        raise ValueError("--holdout hides cells, and --inference gibbs needs them all; leave one of them out")
    if isinstance(parameters.get("order"), tuple):
        parameters["order"] = [int(axis) if axis.isdigit() else axis for axis in parameters["order"]]
    if parameters.get("init", "spectral") not in ("spectral", "random"):
        parameters["init"] = _train_of(parameters["init"])
    model = BayesianTensorTrain(**parameters)
    with cluster(scheduler):
        array = read_arrays(files, variable, options, included_only, stream=scheduler is not None)
        test = _test(model, array.values, holdout) if holdout else None
        remarks = fit_with_remarks(model, array.values)
        notes = {
            **source_notes(files, array_files(files)),
            "variable": array.name,
            "array_reading": {"missing": list(options.missing), "included_only": included_only},
            "remarks": array.notes + remarks,
        }
        return hand_over(model, (array.values,), notes, test, output, report)


def _train_of(path: str) -> Train:
    if not Path(path).is_file() or not is_array_model(start := load(path)):
        raise ValueError(f"--init takes spectral, random, or the file of an array's model, not {path!r}")
    return start.train_


def _test(model: BayesianTensorTrain, array: Any, fraction: float) -> Assessment:
    labelled = hasattr(array, "dims")
    cells = array.data if labelled else array
    if not isinstance(cells, np.ndarray):
        raise ValueError("--holdout hides cells, and an array with gaps cannot be streamed; leave it out")
    hidden = ~np.isnan(cells)
    count = int(hidden.sum())
    check_holdout(count, fraction)
    hidden[hidden.copy()] = np.random.default_rng(model.random_state).permutation(count) < round(
        count * fraction
    )
    rest = np.where(hidden, np.nan, cells)
    trial = clone(model)
    fit_with_remarks(trial, array.copy(data=rest) if labelled else rest)
    return tested_on(trial, np.where(hidden, cells, np.nan))
