"""`bayestensor decompose`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import bayestensor
from bayestensor.cli.fitting import check_holdout, cluster, fit_with_remarks, hand_over, tested_on
from bayestensor.cli.outputs import check_fit_outputs, source_notes
from bayestensor.cli.printing import Outcome
from bayestensor.estimators.assessment import Assessment, as_fitted
from bayestensor.estimators.loading import load
from bayestensor.files.arrays.read import array_files, read_arrays
from bayestensor.files.tables.reading import TableOptions
from bayestensor.foundations.trains.train import Train

_OWN_FLAGS = {
    "train": {
        "order": "--order",
        "noise_std": "--noise-std",
        "noise_ratio": "--noise-ratio",
        "inference": "--inference",
        "init": "--init",
    },
    "cp": {"nonnegative": "--nonnegative", "sample_axis": "--sample-axis"},
}


def run(
    files: Sequence[Path],
    included_only: bool,
    output: Path | None = None,
    report: Path | None = None,
    holdout: float | None = None,
    variable: str | None = None,
    scheduler: str | None = None,
    form: str = "train",
    **parameters: Any,
) -> Outcome:
    report = check_fit_outputs(output, report, files)
    options = TableOptions.taken_from(parameters)
    for other_form, flags in _OWN_FLAGS.items():
        if other_form != form and (given := [flag for name, flag in flags.items() if name in parameters]):
            raise ValueError(f"{given[0]} applies to --form {other_form} only")
    is_sampled = parameters.get("inference") == "gibbs"
    if not is_sampled and parameters.keys() & {"n_chains", "n_draws"}:
        raise ValueError("--chains and --draws apply to --inference gibbs only")
    if is_sampled and holdout:
        raise ValueError("--holdout hides cells, and --inference gibbs needs them all; leave one of them out")
    for name in ("order", "nonnegative"):
        if isinstance(parameters.get(name), tuple):
            parameters[name] = list(map(_axis, parameters[name]))
    if "sample_axis" in parameters:
        parameters["sample_axis"] = _axis(parameters["sample_axis"])
    if parameters.get("init", "spectral") not in ("spectral", "random"):
        parameters["init"] = _train_of(parameters["init"])
    model = (bayestensor.BayesianCP if form == "cp" else bayestensor.BayesianTensorTrain)(**parameters)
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
        if form == "cp" and isinstance(as_fitted(model, array.values), np.ndarray):
            notes["misfit"] = np.asarray(model.misfit(array.values, model.sample_axis_))
        return hand_over(model, (array.values,), notes, test, output, report)


def _axis(text: str) -> int | str:
    return int(text) if text.isdigit() else text


def _train_of(path: str) -> Train:
    if not Path(path).is_file() or not hasattr(start := load(path), "train_"):
        raise ValueError(f"--init takes spectral, random, or the file of a tensor train, not {path!r}")
    return start.train_


def _test(model: Any, array: Any, fraction: float) -> Assessment:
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
