"""`bayestensor fit`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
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
    tested_on,
)
from bayestensor.cli.outputs import check_fit_outputs, source_notes
from bayestensor.cli.printing import Outcome
from bayestensor.estimators.assessment import SAMPLE_SIZE, measurements
from bayestensor.files.formats import folded
from bayestensor.files.tables.partitions import parts_to_stream, stream_table
from bayestensor.files.tables.read import Table, read_table, table_files
from bayestensor.files.tables.reading import Column, TableOptions
from bayestensor.files.tables.rows import Rows
from bayestensor.files.tables.summary import column_facts
from bayestensor.foundations.kernels import Categorical, Kernel, Matern, Periodic

_FORMS = {"tucker": "FunctionalTucker", "cp": "FunctionalCP", "train": "FunctionalTensorTrain"}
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
            rows = Rows.of(table.frame, [column.name for column in table.reading.targets])
            if scheduler:
                warnings.warn(
                    "Only Parquet is fitted on a cluster; this table was fitted here.", stacklevel=1
                )
        if table.reading.other_targets or table.reading.target.censoring:
            raise ValueError("a model takes one --target, whose values are all plain numbers")
        zoned = (mode.name for mode in table.reading.modes if mode.zoned)
        in_utc = {name: rows.frame[name].dt.tz_localize("UTC") for name in zoned}
        rows = replace(rows, frame=rows.frame.assign(**in_utc))
        model = getattr(bayestensor, _FORMS[form])(**_named(parameters, chosen, table.reading.modes))
        names = (table.reading.target.name, table.weight)
        if holdout:
            check_holdout(rows.n_complete, holdout)
        remarks, test = fit_with_remarks(model, rows.frame, *names), None
        if holdout:
            trial = clone(model)
            fit_with_remarks(trial, rows.drawn(holdout, 1, model.random_state), *names)
            held_out = _sample(table, rows, holdout, MOST_TESTED, model.random_state)
            # Only the model of all rows knows of a gross error among these.
            test = tested_on(trial, *measurements(model, *held_out, MOST_TESTED))
        notes = {
            **source_notes(files, table_files(files)),
            "reading": table.reading.to_notes(),
            "columns": column_facts(rows.frame, table.reading),
            "n_skipped": rows.n_rows - rows.n_complete,
            "remarks": [*table.notes, *_skipped(rows), *remarks, *_outliers(model, table, rows)],
        }
        return hand_over(model, _sample(table, rows, 1, SAMPLE_SIZE, 0), notes, test, output, report)


def _sample(table: Table, rows: Rows, share: float, limit: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """About `limit` rows at most, from the first `share` of the draw."""
    frame = rows.drawn(0, min(share, limit / rows.n_complete), seed)
    frame = frame if isinstance(frame, pd.DataFrame) else frame.compute()
    return frame[[mode.name for mode in table.reading.modes]], frame[table.reading.target.name]


def _skipped(rows: Rows) -> list[str]:
    counts = ", ".join(f"{name}: {count:,}" for name, count in rows.gaps.items() if count)
    total = rows.n_rows - rows.n_complete
    return [f"Skipped {total:,} of {rows.n_rows:,} rows for a missing value ({counts})."] if total else []


def _outliers(model: Any, table: Table, rows: Rows) -> list[str]:
    if not (model.n_outliers_ and isinstance(rows.frame, pd.DataFrame)):
        return []
    values = rows.frame[table.reading.target.name]
    found = values[model.outliers(rows.frame[list(model.sites_)], values)].unique()
    listed = ", ".join(f"{value:g}" for value in found[:_MOST_LISTED]) + ", …" * (len(found) > _MOST_LISTED)
    note = f"The outliers of {values.name} are {listed}. The errors and pictures leave them out too."
    return [note] if listed else []


def _kernel(spec: str) -> tuple[str, Kernel]:
    column, _, description = spec.rpartition("=")
    kind, *settings = description.strip().lower().split(":")
    values: list[Any] = [_distance(setting) for setting in settings]
    kinds: dict[str, Any] = {"matern": Matern, "periodic": Periodic, "categorical": Categorical}
    try:
        return column, kinds[kind](*values)
    except (KeyError, TypeError):
        raise ValueError(
            f"--kernel {spec}: give matern[:NU[:LENGTHSCALE]], periodic:PERIOD[:LENGTHSCALE] or categorical"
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


def _named(parameters: dict[str, Any], kernels: dict[str, Kernel], modes: list[Column]) -> dict[str, Any]:
    """The parameters, with each column under the name that the table gives it."""

    def name(given: str) -> str:
        names = [mode.name for mode in modes]
        found = [own for own in names if own == given] or [
            own for own in names if folded(own) == folded(given)
        ]
        if not found:
            raise ValueError(f"{given!r} is not one of the modes, which are {', '.join(names)}")
        return found[0]

    named = dict(parameters)
    if "noise_by" in named:
        named["noise_by"] = name(named["noise_by"])
    if isinstance(named.get("order"), tuple):
        named["order"] = list(map(name, named["order"]))
    if kernels:
        shared = {mode.name: kernels[""] for mode in modes if "" in kernels and mode.kind != "label"}
        named["kernels"] = shared | {name(column): kernel for column, kernel in kernels.items() if column}
    return named
