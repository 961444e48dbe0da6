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

import bayestensor
from bayestensor.cli.fitting import (
    MOST_TESTED,
    check_holdout,
    cluster,
    fit_with_remarks,
    hand_over,
)
from bayestensor.cli.outputs import check_fit_outputs, source_notes
from bayestensor.cli.printing import Outcome
from bayestensor.cli.queries import exact_values, matching
from bayestensor.estimators.assessment import SAMPLE_SIZE, Assessment, assess, measurements
from bayestensor.estimators.description import by_target
from bayestensor.files.tables.partitions import parts_to_stream, stream_table
from bayestensor.files.tables.read import Table, read_table, table_files
from bayestensor.files.tables.reading import Reading, TableOptions
from bayestensor.files.tables.rows import Rows
from bayestensor.files.tables.summary import column_facts
from bayestensor.foundations.kernels import Categorical, Cycle, Kernel, Matern, Periodic, Trend

_FORMS = {"tucker": "FunctionalTucker", "cp": "FunctionalCP", "train": "FunctionalTensorTrain"}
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
    form: str = "tucker",
    weights: str | None = None,
    scheduler: str | None = None,
    **parameters: Any,
) -> Outcome:
    report = check_fit_outputs(output, report, files)
    if "order" in parameters and form != "train":
        raise ValueError("--order applies to --form train only")
    options = TableOptions.taken_from(parameters)
    chosen = dict(map(_kernel, kernels))
    labelled = (column for column, kernel in chosen.items() if column and kernel == Categorical())
    options = replace(options, categorical=(*options.categorical, *labelled))

    with cluster(scheduler):
        parts = parts_to_stream(files, always=bool(scheduler)) if find_spec("dask") else []
        if parts:
            table, rows = stream_table(parts, target, modes, options, weights)
        else:
            table = read_table(files, target, modes, options, weights)
            rows = Rows.of(table.frame, *table.reading.roles)
            if scheduler:
                warnings.warn(
                    "Only Parquet is fitted on a cluster; this table was fitted here.", stacklevel=1
                )
        zoned = (mode.name for mode in table.reading.modes if mode.zoned)
        in_utc = {name: rows.frame[name].dt.tz_localize("UTC") for name in zoned}
        censoring = _censoring(table.reading)
        uncensored = {name: 0 for name in censoring if name not in rows.frame.columns}
        rows = replace(rows, frame=rows.frame.assign(**in_utc, **uncensored))
        model = getattr(bayestensor, _FORMS[form])(**_named(parameters, chosen, table.reading))
        names, flags = (table.reading.roles[0], table.weight), {"censored": censoring or None}
        if holdout:
            check_holdout(rows.n_complete, holdout)
        remarks, sample = (
            fit_with_remarks(model, rows.frame, *names, **flags),
            _sample(rows, 1, SAMPLE_SIZE, 0),
        )
        trial, tested = model, sample
        if holdout:
            trial, tested = clone(model), _sample(rows, holdout, MOST_TESTED, model.random_state)
            fit_with_remarks(trial, rows.drawn(holdout, 1, model.random_state), *names, **flags)
        tests = _assessments(model, trial, tested, table.reading)
        notes = {
            **source_notes(files, table_files(files)),
            "reading": table.reading.to_notes(),
            "columns": column_facts(rows.frame, table.reading),
            "n_skipped": rows.n_rows - rows.n_complete,
            "remarks": [*table.notes, *_skipped(rows), *remarks, *_outliers(model, table, rows)],
        }
        data = sample[table.reading.roles[1]], exact_values(sample, table.reading).squeeze(axis=1)
        test = tests if table.reading.other_targets else tests.get(table.reading.target.name)
        return hand_over(model, data, notes, test, output, report)


def _censoring(reading: Reading) -> list[str]:
    """If any target is censored, a column for each."""
    names = [own.censoring or f"({own.name} is not censored)" for own in reading.targets]
    return names if any(own.censoring for own in reading.targets) else []


def _sample(rows: Rows, share: float, limit: int, seed: int) -> pd.DataFrame:
    """About `limit` rows at most, from the first `share` of the draw."""
    frame = rows.drawn(0, min(share, limit / rows.n_complete), seed)
    return frame if isinstance(frame, pd.DataFrame) else frame.compute()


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
    except (KeyError, TypeError):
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
        shared = {mode.name: kernels[""] for mode in reading.modes if "" in kernels and mode.kind != "label"}
        named["kernels"] = shared | {name(column): kernel for column, kernel in kernels.items() if column}
    return named
