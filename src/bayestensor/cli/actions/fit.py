"""`bayestensor fit`."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from importlib.util import find_spec
from operator import add
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from bayestensor.cli import holdout as splits
from bayestensor.cli.fitting import (
    MOST_TESTED,
    check_holdout,
    cluster,
    fit_with_remarks,
    hand_over,
)
from bayestensor.cli.options import names as split_names
from bayestensor.cli.outputs import check_fit_outputs, source_notes
from bayestensor.cli.printing import Outcome
from bayestensor.cli.queries import exact_values, matching
from bayestensor.entry.forms.base import FEW_MODES
from bayestensor.estimators.assessment import SAMPLE_SIZE, Assessment, assess, measurements
from bayestensor.estimators.description import by_target
from bayestensor.estimators.tables.functional import (
    FunctionalCP,
    FunctionalTensorTrain,
    FunctionalTucker,
    suited_model,
)
from bayestensor.files.formats import folded
from bayestensor.files.tables.partitions import parts_to_stream, stream_table
from bayestensor.files.tables.read import Table, read_table, table_files
from bayestensor.files.tables.reading import Reading, TableOptions
from bayestensor.files.tables.rows import Rows
from bayestensor.files.tables.summary import column_facts
from bayestensor.foundations.processes.kernels import Categorical, Cycle, Kernel, Matern, Periodic, Trend

_FORMS = {"tucker": FunctionalTucker, "cp": FunctionalCP, "train": FunctionalTensorTrain}
_KERNELS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (Matern, Periodic, Trend, Cycle, Categorical)
}
_MOST_LISTED = 5


def run(
    files: Sequence[Path],
    target: str,
    kernels: Sequence[str],
    modes: Sequence[str] = (),
    output: Path | None = None,
    report: Path | None = None,
    holdout: float | None = None,
    holdout_by: str | None = None,
    form: str = "auto",
    weights: str | None = None,
    scheduler: str | None = None,
    **parameters: Any,
) -> Outcome:
    report = check_fit_outputs(output, report, files)
    if "order" in parameters and form not in ("train", "auto"):
        raise ValueError("--order applies to --form train only")
    options = TableOptions.taken_from(parameters)
    chosen = dict(map(_kernel, kernels))
    labelled = (column for column, kernel in chosen.items() if column and kernel == Categorical())
    options = replace(options, categorical=(*options.categorical, *labelled))

    with cluster(scheduler):
        parts = parts_to_stream(files, always=bool(scheduler)) if find_spec("dask") else []
        if parts:
            table, rows = stream_table(parts, target, modes, options, weights, holdout_by)
        else:
            table = read_table(files, target, modes, options, weights, holdout_by)
            targets, coordinates = table.reading.roles
            rows = Rows.of(table.frame, targets, coordinates, table.unfitted)
            if scheduler:
                warnings.warn(
                    "Only Parquet is fitted on a cluster; this table was fitted here.", stacklevel=1
                )
        zoned = (mode.name for mode in table.reading.modes if mode.zoned)
        in_utc = {name: rows.frame[name].dt.tz_localize("UTC") for name in zoned}
        censoring = _censoring(table.reading)
        uncensored = {name: 0 for name in censoring if name not in rows.frame.columns}
        rows = replace(
            rows, frame=rows.frame.assign(**in_utc, **uncensored), gaps=rows.gaps.drop(table.unfitted)
        )
        model = _model(form, _named(parameters, chosen, table.reading), rows, table.reading)
        names, flags = (table.reading.roles[0], table.weight), {"censored": censoring or None}
        if holdout and not table.group:
            check_holdout(rows.n_complete, holdout)
        remarks = fit_with_remarks(model, rows.frame.drop(columns=table.unfitted), *names, **flags)
        sample = splits.sample_of(rows, 1, SAMPLE_SIZE, 0)
        trial, split = model, splits.Split(rows.frame, sample, {})
        if table.group:
            split = splits.by_groups(rows, table.group, model, holdout or splits.GROUPS_SHARE)
        elif holdout:
            split = splits.at_random(rows, holdout, model.random_state)
        if holdout or table.group:
            trial = clone(model)
            fit_with_remarks(trial, split.kept.drop(columns=table.unfitted), *names, **flags)
        tests = _assessments(model, trial, split.tested, table.reading)
        notes = {
            **source_notes(files, table_files(files)),
            **split.notes,
            "reading": table.reading.to_notes(),
            "columns": column_facts(rows.frame, table.reading),
            "n_skipped": rows.n_rows - rows.n_complete,
            "remarks": [*table.notes, *_skipped(rows), *remarks, *_outliers(model, table, rows)],
        }
        data = sample[table.reading.roles[1]], exact_values(sample, table.reading).squeeze(axis=1)
        test = tests if table.reading.other_targets else tests.get(table.reading.target.name)
        return hand_over(model, data, notes, test, output, report)


def _model(form: str, parameters: dict[str, Any], rows: Rows, reading: Reading) -> Any:
    if form != "auto":
        return _FORMS[form](**parameters)
    if "order" in parameters:
        return FunctionalTensorTrain(**parameters)
    targets, modes = reading.roles
    # Ranks mean something else in each form, so given ones keep the usual form.
    if parameters.get("ranks", "auto") != "auto" or len(modes) <= FEW_MODES:
        return FunctionalTucker(**parameters)
    stated = {key: parameters[key] for key in ("kernels", "likelihood") if key in parameters}
    return suited_model(rows.frame[[*modes, *targets]], targets, **stated)(**parameters)


def _censoring(reading: Reading) -> list[str]:
    """If any target is censored, a column for each."""
    names = [own.censoring or f"({own.name} is not censored)" for own in reading.targets]
    return names if any(own.censoring for own in reading.targets) else []


def _assessments(model: Any, trial: Any, rows: pd.DataFrame, reading: Reading) -> dict[str, Assessment]:
    """Of the trial, for each target in these rows. Only the model of all rows knows their gross errors."""
    found = {}
    for target, whole, own in zip(reading.targets, by_target(model), by_target(trial), strict=True):
        X, y = measurements(whole, rows[reading.roles[1]], rows[target.name], MOST_TESTED)
        censored = rows.loc[X.index, target.censoring].to_numpy() if target.censoring else None
        if len(y):
            found[target.name] = assess(own, X, y, trial is not model, censored)
    return found


def _skipped(rows: Rows) -> list[str]:
    counts = ", ".join(f"{name}: {count:,}" for name, count in rows.gaps.items() if count)
    total = rows.n_rows - rows.n_complete
    return [f"Skipped {total:,} of {rows.n_rows:,} rows for a missing value ({counts})."] if total else []


def _outliers(model: Any, table: Table, rows: Rows) -> list[str]:
    if not (model.n_outliers_ and isinstance(rows.frame, pd.DataFrame)):
        return []
    notes = []
    for own, (name, values) in zip(
        by_target(model), exact_values(rows.frame, table.reading).items(), strict=True
    ):
        known = values.dropna()
        found = (
            known[own.outliers(rows.frame.loc[known.index, list(model.sites_)], known)].unique()
            if len(known)
            else []
        )
        listed = ", ".join(f"{value:g}" for value in found[:_MOST_LISTED]) + ", …" * (
            len(found) > _MOST_LISTED
        )
        notes += [f"The outliers of {name} are {listed}. The errors and pictures leave them out too."] * bool(
            listed
        )
    return notes


def _kernel(spec: str) -> tuple[str, Kernel]:
    column, _, description = spec.rpartition("=")
    terms = []
    try:
        for term in re.split(r"\+(?!\d)", description.lower()):
            kind, *settings = term.strip().split(":")
            terms.append(_KERNELS[kind](*map(_distance, settings)))
        return column, reduce(add, terms)
    except KeyError, TypeError:
        raise ValueError(
            f"--kernel {spec}: give categorical, or one or more of matern[:NU[:LENGTHSCALE]], "
            "periodic:PERIOD[:LENGTHSCALE], trend[:LENGTHSCALE] and cycle:PERIOD[:LENGTHSCALE[:HARMONICS]], "
            "joined by +"
        ) from None


def _distance(text: str) -> Any:
    """A number, a time span such as 12h, or None for `auto`."""
    if text in ("", "auto"):
        return None
    try:
        return float(text)
    except ValueError:
        pass
    try:
        return pd.Timedelta(text.replace("d", "D") if text.endswith("d") else text).to_pytimedelta()
    except ValueError:
        raise ValueError(
            f"--kernel: {text!r} is neither a number nor a time span such as 12h or 7d"
        ) from None


def _named(parameters: dict[str, Any], kernels: dict[str, Kernel], reading: Reading) -> dict[str, Any]:
    """The parameters, with each column under the name that the table gives it."""

    def name(given: str, role: str = "modes") -> str:
        return matching(given, [column.name for column in getattr(reading, role)], role)

    def key(given: str) -> Any:
        """A list of columns is a place, unless the commas are part of one name."""
        parts = split_names((given,))
        is_one = len(parts) < 2 or folded(given) in map(folded, reading.roles[1])
        return name(given) if is_one else tuple(map(name, parts))

    named = dict(parameters)
    if "noise_by" in named:
        word = named["noise_by"] if named["noise_by"] not in reading.roles[1] else ""
        named["noise_by"] = (
            {"auto": "auto", "none": None}[word] if word in ("auto", "none") else name(named["noise_by"])
        )
    if "likelihood" in named:
        given = {column and name(column, "targets"): kind for column, kind in named["likelihood"]}
        named["likelihood"] = {
            own.name: given.get(own.name, given.get("", "auto")) for own in reading.targets
        }
    if isinstance(named.get("order"), tuple):
        named["order"] = list(map(name, named["order"]))
    if kernels:
        own = {key(column): kernel for column, kernel in kernels.items() if column}
        joined = [column for place in own if isinstance(place, tuple) for column in place]
        others = [mode.name for mode in reading.modes if mode.kind != "label" and mode.name not in joined]
        named["kernels"] = (dict.fromkeys(others, kernels[""]) if "" in kernels else {}) | own
        if not own and len(others) == len(reading.modes):
            # Kernels by column would keep a place's columns apart.
            named["kernels"] = kernels[""]
    return named
