"""`bayestensor predict`."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayestensor.cli.outputs import check_output, spare_source
from bayestensor.cli.printing import Outcome
from bayestensor.cli.queries import as_queries, grid_axes, reading_of
from bayestensor.estimators.description import modes_of, quantity_of
from bayestensor.estimators.loading import load
from bayestensor.estimators.progress import progress_line
from bayestensor.files import formats
from bayestensor.files.arrays.write import write_arrays
from bayestensor.files.tables.partitions import parts_to_stream
from bayestensor.files.tables.read import Table, interpret_like, read_like
from bayestensor.files.tables.reading import Reading, TableOptions
from bayestensor.files.tables.write import TABLE_OUTPUTS, input_columns, write_csv, write_table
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
    if output:
        spare_source(output, model, model_file)
    predictor = _Predictor(model, level, include_noise=not signal)
    if grid:
        axes = grid_axes(model, grid, options)
        points = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
        shown = pd.DataFrame({mode.name: mode.as_query(points[mode.name]) for mode in modes_of(model)})
        frames: Iterable[pd.DataFrame] = [predictor.beside(shown, points)]
    else:
        frames = (
            predictor.beside(input_columns(table, output), table.frame, table.notes)
            for table in _tables(files, reading_of(model), options)
        )

    rows = {}
    if output and formats.suffix(output) in _GRID_OUTPUTS:
        (frame,) = frames
        write_arrays(_on_grid(frame[predictor.names], axes, quantity_of(model)[1]), output)
    elif output:
        write_table(frames, output)
    elif with_rows:
        records = pd.concat(frames).to_json(orient="records", date_format="iso", double_precision=15)
        rows = {"rows": json.loads(records)}
    else:
        write_csv(frames, sys.stdout.buffer)
    outcome = predictor.outcome()
    outcome.facts |= rows
    outcome.written = {"predictions": str(output)} if output else {}
    outcome.is_aside = output is None
    return outcome


def _tables(files: Sequence[Path], reading: Reading, options: TableOptions) -> Iterator[Table]:
    parts = parts_to_stream(files)
    if not parts:
        yield read_like(files, reading, options)
    with progress_line("auto", "Predicting") as report:
        for number, part in enumerate(parts, 1):
            report(f"part {number} of {len(parts)}")
            yield interpret_like([part.cells()], reading.modes, reading, options)


class _Predictor:
    """Predicts part after part, and keeps count."""

    def __init__(self, model: Any, level: float, include_noise: bool) -> None:
        self._model, self._level, self._include_noise = model, level, include_noise
        self._target = reading_of(model).target.name
        self.names = [f"{self._target}_{part}" for part in ("mean", "std", "lower", "upper")]
        self._n_rows = self._n_empty = 0
        self._notes: list[str] = []

    def beside(self, given: pd.DataFrame, rows: pd.DataFrame, notes: Sequence[str] = ()) -> pd.DataFrame:
        """The columns `given`, then the results for `rows`. Earlier results among them are renamed."""
        complete = rows.notna().all(axis=1).to_numpy()
        self._n_rows += len(rows)
        self._n_empty += int((~complete).sum())
        self._notes += notes
        results = np.full((4, len(rows)), np.nan)
        if complete.any():
            results[:, complete] = self._results(rows[complete])
        suffix = "_input"
        while any(name + suffix in given for name in self.names):
            suffix += "_"
        given = given.rename(columns={name: name + suffix for name in self.names})
        return given.assign(**dict(zip(self.names, results, strict=True)))

    def outcome(self) -> Outcome:
        notes = list(dict.fromkeys(self._notes))
        if self._n_empty:
            notes.append(f"Rows that lack a coordinate are kept, with empty results: {self._n_empty:,}.")
        of_what = "a new measurement" if self._include_noise else "the signal"
        lines = {
            "rows": f"{self._n_rows:,}",
            "columns": ", ".join(self.names),
            "interval": f"{100 * self._level:g}%, for {of_what}",
        }
        facts = {
            "n_rows": self._n_rows,
            "n_skipped": self._n_empty,
            "columns": self.names,
            "level": self._level,
        }
        return Outcome(facts, {f"Predictions of {self._target}": lines}, notes)

    def _results(self, rows: pd.DataFrame) -> list[Array]:
        queries, notes = as_queries(self._model, rows)
        self._notes += notes
        mean, std = self._model.predict(queries, return_std=True, include_noise=self._include_noise)
        if self._include_noise:
            return [mean, std, *self._model.predict_interval(queries, level=self._level)]
        reach = ndtri(0.5 + self._level / 2) * std
        return [mean, std, mean - reach, mean + reach]


def _on_grid(results: pd.DataFrame, axes: dict[str, Array], units: str) -> dict[str, Any]:
    import xarray as xr

    shape = tuple(map(len, axes.values()))
    attrs = {"units": units} if units else {}
    return {
        name: xr.DataArray(row.to_numpy().reshape(shape), list(axes.items()), attrs=attrs)
        for name, row in results.items()
    }
