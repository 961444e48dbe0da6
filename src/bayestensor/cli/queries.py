"""From the user's files or grid to what a saved model's `predict` takes."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayestensor.cli.options import names
from bayestensor.estimators.description import (
    Mode,
    active_modes,
    by_target,
    evenly_spaced,
    is_array_model,
    modes_of,
    quantity_of,
)
from bayestensor.files.formats import folded
from bayestensor.files.tables.cells import Cells
from bayestensor.files.tables.read import interpret_like
from bayestensor.files.tables.reading import Column, Kind, Reading, TableOptions
from bayestensor.files.tables.values.centuries import years_of
from bayestensor.files.tables.values.labels import match_known
from bayestensor.foundations.typing import Array

_GRID_POINTS = 50
_MOST_GRID_POINTS = 20_000_000


def reading_of(model: Any) -> Reading:
    """How the model's table was read or, for a model from Python or of an array, what its modes imply."""
    if "reading" in model.notes:
        reading = Reading.from_notes(model.notes["reading"])
    else:
        target, *others = (Column(name, [name], "number") for name, _ in map(quantity_of, by_target(model)))
        modes = [
            Column(mode.name, [mode.name], _kind(mode, is_array_model(model)), zoned=mode.is_zoned)
            for mode in modes_of(model)
        ]
        reading = Reading(modes, target, other_targets=others)
    first_years = {mode.name: _first_year(mode) for mode in modes_of(model)}
    return replace(
        reading, modes=[replace(own, first_year=first_years.get(own.name)) for own in reading.modes]
    )


def needed_reading(model: Any, also: Collection[str] = ()) -> Reading:
    """Of the columns that a prediction depends on, and of any idle ones named in `also`."""
    reading, named = reading_of(model), set(map(folded, also))
    active = {mode.name for mode in active_modes(model)}
    return replace(
        reading, modes=[own for own in reading.modes if own.name in active or folded(own.name) in named]
    )


def exact_values(rows: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """A column for each target, with NaN where its reading is censored."""
    known = {
        own.name: rows[own.name].mask(rows[own.censoring] != 0)
        for own in reading.targets
        if own.censoring in rows
    }
    return rows[reading.roles[0]].assign(**known)


def as_queries(model: Any, rows: pd.DataFrame) -> tuple[Any, list[str]]:
    """Rows as the model takes them, and notes on categories that it has not seen."""
    columns, notes, active = {}, [], {mode.key for mode in active_modes(model)}
    for mode, column in zip(modes_of(model), reading_of(model).modes, strict=True):
        if mode.key not in active:
            continue
        values = rows[column.name]
        if column.kind == "label":
            values = match_known(values.astype("category"), mode.values.tolist(), column.verbatim)
        if is_array_model(model):
            values = _positions(mode, values)
        elif not mode.is_continuous and (unseen := values.notna() & ~values.isin(mode.values)).any():
            notes.append(
                f"Rows with a {mode.name} that the model has not seen, such as {values[unseen].iloc[0]!r}, "
                "get its general prediction, with wide error bars."
            )
        columns[mode.key] = mode.as_query(values)
    frame = pd.DataFrame(columns)
    return frame.to_numpy() if is_array_model(model) else frame, notes


def grid_axes(model: Any, specs: Sequence[str], options: TableOptions) -> dict[str, Array]:
    """The points along each mode, and along any idle column that is named."""
    reading, modes = reading_of(model), active_modes(model)
    count = next((int(spec) for spec in specs if spec.isdigit()), _GRID_POINTS)
    _check_size(count)
    axes = {mode.name: mode.grid(count) for mode in modes}
    for spec in (spec for spec in specs if not spec.isdigit()):
        name, _, points = spec.rpartition("=")
        matching = [column for column in reading.modes if folded(column.name) == folded(name)]
        if not matching:
            raise ValueError(
                f"--grid {spec}: give COLUMN=LOW:HIGH:COUNT or COLUMN=VALUE, for one of {', '.join(axes)}"
            )
        column = next((column for column in matching if column.name == name), matching[0])
        axes[column.name] = _points(points, column, reading, options)
    _check_size(math.prod(map(len, axes.values())))
    return axes


def _check_size(n_points: int) -> None:
    if not 0 < n_points <= _MOST_GRID_POINTS:
        raise ValueError(
            f"a grid has 1 to {_MOST_GRID_POINTS:,} points, not {n_points:,}. Hold a column at one value "
            "with --grid COLUMN=VALUE, or take fewer steps with --grid N"
        )


def _points(spec: str, column: Column, reading: Reading, options: TableOptions) -> Array:
    def parsed(words: Sequence[str]) -> Array:
        lines = np.arange(1, len(words) + 1)
        cells = Cells("--grid", [column.name], [pa.array(words, pa.string())], lines, "value", delimiter=",")
        plain = replace(options, decimal=".", skip_lines=frozenset())
        values = interpret_like([cells], [replace(column, zoned=None)], reading, plain).frame[column.name]
        if values.isna().any() or len(values) < max(len(words), 1):
            raise ValueError(f"--grid {column.name}={spec}: a value is missing")
        return values.to_numpy()

    *ends, count = spec.split(":")
    # Times have colons of their own, so the two ends are the two halves.
    half = len(ends) // 2
    is_time = (
        len(ends) == 2
        and column.kind in ("date", "time", "duration")
        and ends[1].isdigit()
        and len(ends[1]) == 2
    )
    if column.kind == "label" or not ends or len(ends) % 2 or not count.isdigit() or is_time or "," in spec:
        return parsed(names((spec,)))
    _check_size(int(count))
    low, high = parsed([":".join(ends[:half]), ":".join(ends[half:])])
    return evenly_spaced(low, high, int(count))


def _first_year(mode: Mode) -> int | None:
    """A year of two digits is that nearest to the model's dates, if those lie within a century."""
    if mode.values.dtype.kind != "M":
        return None
    years = years_of(mode.values)
    return int(years.min() + years.max()) // 2 - 49 if np.ptp(years) < 100 else None


def _kind(mode: Mode, of_array: bool) -> Kind:
    if mode.values.dtype.kind in "Mm":
        return "date" if mode.values.dtype.kind == "M" else "duration"
    return "number" if mode.is_continuous or (of_array and mode.values.dtype.kind in "iuf") else "label"


def _positions(mode: Mode, values: pd.Series) -> Array:
    if mode.values.dtype.kind == "f":
        values = values.astype(mode.values.dtype)
    positions = pd.Index(mode.values).get_indexer(values)
    if (positions < 0).any():
        raise ValueError(
            f"the array has no {mode.name} {values[positions < 0].iloc[0]}; that axis runs from "
            f"{mode.values[0]!s} to {mode.values[-1]!s}"
        )
    return positions


def matching(given: str, names: Sequence[str], role: str) -> str:
    """The name that was meant, if only in other letter case."""
    found = [own for own in names if own == given] or [own for own in names if folded(own) == folded(given)]
    if not found:
        raise ValueError(f"{given!r} is not one of the {role}, which are {', '.join(names)}")
    return found[0]
