"""`bayestensor fit`."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

import bayestensor
from bayestensor.cli.fitting import cluster, fit_with_remarks, hand_over, held_out, tested_on
from bayestensor.cli.outputs import check_fit_outputs
from bayestensor.cli.printing import Outcome
from bayestensor.estimators.assessment import Assessment
from bayestensor.files.cells import folded
from bayestensor.files.reading import Column, TableOptions
from bayestensor.files.tables import Table, read_table
from bayestensor.foundations.kernels import Categorical, Kernel, Matern, Periodic

_FORMS = {"tucker": "FunctionalTucker", "cp": "FunctionalCP", "train": "FunctionalTensorTrain"}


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
    options = TableOptions(
        **{f.name: parameters.pop(f.name) for f in fields(TableOptions) if f.name in parameters}
    )
    chosen = dict(map(_kernel, kernels))
    labelled = (column for column, kernel in chosen.items() if column and kernel == Categorical())
    options = replace(options, categorical=(*options.categorical, *labelled))

    with cluster(scheduler):
        table = read_table(files, target, modes, options, weights)
        model = getattr(bayestensor, _FORMS[form])(**_named(parameters, chosen, table.reading.modes))
        rows = table.frame.dropna()
        test = _test(model, table, rows, holdout) if holdout else None
        data = _split(table, rows)
        remarks = fit_with_remarks(model, *data)
        notes = {
            "source": files[0].resolve().name + (f" and {len(files) - 1} more" if len(files) > 1 else ""),
            "reading": table.reading.to_notes(),
            "n_skipped": len(table.frame) - len(rows),
            "remarks": [*table.notes, *_skipped(table.frame), *remarks],
        }
        return hand_over(model, data[:2], notes, test, output, report)


def _split(table: Table, rows: pd.DataFrame) -> tuple[Any, Any, Any]:
    X = rows[[mode.name for mode in table.reading.modes]]
    return X, rows[table.reading.target.name], rows[table.weight] if table.weight else None


def _test(model: Any, table: Table, rows: pd.DataFrame, fraction: float) -> Assessment:
    tested = held_out(len(rows), fraction, model.random_state)
    trial = clone(model)
    fit_with_remarks(trial, *_split(table, rows[~tested]))
    return tested_on(trial, *_split(table, rows[tested])[:2])


def _skipped(frame: pd.DataFrame) -> list[str]:
    missing = frame.isna()
    counts = ", ".join(f"{name}: {count:,}" for name, count in missing.sum().items() if count)
    total = missing.any(axis=1).sum()
    return [f"Skipped {total:,} of {len(frame):,} rows for a missing value ({counts})."] if total else []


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
