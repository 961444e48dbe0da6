"""`bayestensor predict`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayestensor.cli.outputs import check_output
from bayestensor.cli.printing import Outcome
from bayestensor.cli.queries import as_queries, grid_axes, reading_of
from bayestensor.estimators.description import quantity_of
from bayestensor.estimators.loading import load
from bayestensor.files import formats
from bayestensor.files.array_output import write_arrays
from bayestensor.files.reading import TableOptions
from bayestensor.files.table_output import TABLE_OUTPUTS, csv_bytes, input_columns, write_table
from bayestensor.files.tables import read_like
from bayestensor.foundations.typing import Array

_GRID_OUTPUTS = tuple(suffix for suffix in formats.ARRAYS if suffix != ".npy")


def run(
    model_file: Path,
    files: Sequence[Path],
    grid: Sequence[str],
    signal: bool,
    with_rows: bool,
    output: Path | None = None,
    level: float = 0.9,
    **reading_flags: Any,
) -> Outcome:
    if bool(files) == bool(grid):
        raise ValueError("name either a table of new rows or a --grid, as in --grid 50")
    if output:
        check_output(output, [model_file, *files], TABLE_OUTPUTS + (_GRID_OUTPUTS if grid else ()))
    model, options = load(model_file), TableOptions(**reading_flags)
    if grid:
        axes = grid_axes(model, grid, options)
        rows = frame = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
        notes = []
    else:
        table = read_like(files, reading_of(model), options)
        rows, frame, notes = table.frame, input_columns(table, output), table.notes

    results, outcome = _predict(model, rows, level, include_noise=not signal)
    outcome.notes += notes
    if output and formats.suffix(output) in _GRID_OUTPUTS:
        write_arrays(_on_grid(results, axes, quantity_of(model)[1]), output)
    else:
        # Earlier results in the input are kept beside the new ones.
        frame = frame.rename(columns={name: f"{name}_input" for name in results}).assign(**results)
        if output:
            write_table(frame, output)
        elif with_rows:
            outcome.facts["rows"] = json.loads(
                frame.to_json(orient="records", date_format="iso", double_precision=15)
            )
        else:
            outcome.data = csv_bytes(frame)
    if output:
        outcome.written["predictions"] = str(output)
    return outcome


def _predict(
    model: Any, rows: pd.DataFrame, level: float, include_noise: bool
) -> tuple[dict[str, Array], Outcome]:
    complete = rows.notna().all(axis=1).to_numpy()
    values = np.full((4, len(rows)), np.nan)
    notes: list[str] = []
    if complete.any():
        queries, notes = as_queries(model, rows[complete])
        values[:2, complete] = model.predict(queries, return_std=True, include_noise=include_noise)
        values[2:, complete] = model.predict_interval(queries, level=level, include_noise=include_noise)
    target = reading_of(model).target.name
    results = {
        f"{target}_{part}": row for part, row in zip(("mean", "std", "lower", "upper"), values, strict=True)
    }

    n_empty = int((~complete).sum())
    if n_empty:
        notes.append(f"{n_empty:,} rows lack a coordinate; they are kept, with empty results.")
    lines = {
        "rows": f"{len(rows):,}",
        "columns": ", ".join(results),
        "interval": f"{100 * level:g}%, for {'a new measurement' if include_noise else 'the signal'}",
    }
    facts = {"n_rows": len(rows), "n_skipped": n_empty, "columns": list(results), "level": level}
    return results, Outcome(facts, {f"Predictions of {target}": lines}, notes)


def _on_grid(results: dict[str, Array], axes: dict[str, Array], units: str) -> dict[str, Any]:
    import xarray as xr

    shape = tuple(map(len, axes.values()))
    attrs = {"units": units} if units else {}
    return {
        name: xr.DataArray(row.reshape(shape), list(axes.items()), attrs=attrs)
        for name, row in results.items()
    }
