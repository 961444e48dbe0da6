"""`bayestensor predict`."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayestensor.cli.outputs import check_output, spare_source
from bayestensor.cli.printing import Outcome
from bayestensor.cli.queries import grid_axes, needed_reading
from bayestensor.cli.questions import Part, Questions
from bayestensor.estimators.description import is_array_model, modes_of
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
    quantiles: Sequence[float] = (),
    thresholds: Sequence[tuple[str, float]] = (),
    aggregate: Sequence[str] = (),
    weights: str | None = None,
    **reading_flags: Any,
) -> Outcome:
    if bool(files) == bool(grid):
        raise ValueError("name either a table of new rows or a --grid, as in --grid 50")
    if (quantiles or thresholds or aggregate) and signal:
        raise ValueError(
            "--quantile, --exceedance and --aggregate are of new measurements: leave out --signal"
        )
    if aggregate and (quantiles or thresholds):
        raise ValueError(
            "--aggregate gives a mean and an interval for each group: leave out --quantile and --exceedance"
        )
    if weights and not aggregate:
        raise ValueError("--weights applies to --aggregate only")
    if output:
        check_output(
            output, [model_file, *files], TABLE_OUTPUTS + (_GRID_OUTPUTS if grid and not aggregate else ())
        )
    model, options = load(model_file), TableOptions(**reading_flags)
    if output:
        spare_source(output, model, model_file)
    if is_array_model(model) and (quantiles or thresholds or aggregate):
        raise ValueError(
            "--quantile, --exceedance and --aggregate need the model of a table, not of an array"
        )
    predictor = Questions(model, level, not signal, quantiles, thresholds)
    if grid:
        axes = grid_axes(model, grid, options)
        points = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
        modes = [mode for mode in modes_of(model) if mode.name in axes]
        shown = pd.DataFrame({mode.name: mode.as_query(points[mode.name]) for mode in modes})
        parts: Iterable[Part] = [Part(shown, points, [])]
    else:
        dated = [spec.rpartition(":")[0] for spec in aggregate]
        tables = _tables(files, needed_reading(model, [*aggregate, *dated]), options)
        parts = (Part(input_columns(table, output), table.frame, table.notes) for table in tables)
    frames = [predictor.aggregated(parts, aggregate, weights)] if aggregate else map(predictor.beside, parts)

    rows = {}
    if output and formats.suffix(output) in _GRID_OUTPUTS:
        (frame,) = frames
        write_arrays(_on_grid(frame[predictor.names], axes, predictor.units), output)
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


def _on_grid(results: pd.DataFrame, axes: dict[str, Array], units: dict[str, str]) -> dict[str, Any]:
    import xarray as xr

    shape = tuple(map(len, axes.values()))
    return {
        name: xr.DataArray(
            row.to_numpy().reshape(shape),
            list(axes.items()),
            attrs={"units": units[name]} if units[name] else {},
        )
        for name, row in results.items()
    }
