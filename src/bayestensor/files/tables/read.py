"""Tables from one or more files: to fit a model, or to put questions to one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayestensor.files import formats
from bayestensor.files.formats import FileError, suffix
from bayestensor.files.missing import Codes, refuse_suspect_code, survey
from bayestensor.files.tables.cells import Cells, folded, is_blank
from bayestensor.files.tables.reading import Column, Reading, TableOptions
from bayestensor.files.tables.sources.delimited import read_delimited
from bayestensor.files.tables.sources.parquet import is_parquet, read_parquet
from bayestensor.files.tables.values.columns import Ambiguous, ColumnReader
from bayestensor.files.tables.values.labels import refuse_doubtful_labels

_SUMMARY_WORD = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average):?")


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    """A column for each mode, and for the target and the weights where they were read. Gaps are still in."""
    reading: Reading
    files: list[Cells]
    weight: str | None = None

    @property
    def notes(self) -> list[str]:
        return [note for cells in self.files for note in cells.notes]

    def where(self, row: int) -> str:
        for cells in self.files:
            if row < len(cells):
                break
            row -= len(cells)
        return cells.where(row)


def read_table(
    paths: Sequence[Path],
    target: str,
    modes: Sequence[str] = (),
    options: TableOptions | None = None,
    weight: str | None = None,
) -> Table:
    """Read a table to fit. A mode is a column, or `[NAME=]COLUMN+COLUMN...` for a date in parts.

    With no modes, every other column that has a name and a value is one.
    """
    options = options or TableOptions()
    named = [target, *modes, *([weight] if weight else [])]
    wanted = {part for name in named for part in (name, *re.split(r"[=+]", name))}
    labelled = set(map(folded, options.categorical))
    quantities = [name for name in named if folded(name) not in labelled]
    files = [read_cells(path, wanted, options, quantities) for path in table_files(paths)]
    return settle_table(files, target, modes, options, weight)


def settle_table(
    files: list[Cells], target: str, modes: Sequence[str], options: TableOptions, weight: str | None
) -> Table:
    """The rest of `read_table`, once the files' cells are at hand."""
    first = files[0]
    values = [replace(_column(first, name), kind="number") for name in (target, weight) if name]
    if not modes:
        filled = (
            name for name, cells in zip(first.names, first.columns, strict=True) if not is_blank(cells).all()
        )
        # A file without rows has no filled column, and is refused below for its true fault.
        names = filled if len(first.lines) else first.names
        modes = [name for name in names if name and name not in (value.name for value in values)]
    labelled = {_column(first, name).name for name in options.categorical}
    columns = [_column(first, mode) for mode in modes]
    columns = [
        replace(mode, kind="label", verbatim=True) if mode.name in labelled else mode for mode in columns
    ]
    _refuse_repeats([*columns, *values], first.source)

    units = _units(first, options)
    columns = [replace(column, units=units.get(column.name, "")) for column in (*columns, *values)]
    files = [_data_rows(cells, options, []) for cells in files]
    frame, columns, shown = _read_files(files, columns, options, {})
    count = len(modes)
    reading = Reading(columns[:count], columns[count], missing=list(options.missing), **shown)
    table = Table(frame, reading, files, columns[-1].name if weight else None)
    _check(table, columns, options)
    _refuse_incomplete(table)
    for column in reading.modes:
        if column.kind == "label" and not column.verbatim:
            refuse_doubtful_labels(frame[column.name], table.where)
    return table


def read_like(
    paths: Sequence[Path], reading: Reading, options: TableOptions | None = None, with_target: bool = False
) -> Table:
    """Read new files to the meaning that a model's own table had."""
    columns = [*reading.modes, reading.target] if with_target else reading.modes
    wanted = {name for column in columns for name in (column.name, *column.sources)}
    options = options or TableOptions()
    files = [read_cells(path, wanted, options) for path in table_files(paths)]
    table = interpret_like(files, columns, reading, options)
    _check(table, columns, replace(options, missing=(*reading.missing, *options.missing)))
    return table


def interpret_like(
    files: list[Cells], columns: list[Column], reading: Reading, options: TableOptions
) -> Table:
    """Read `columns` from cells that are at hand."""
    options = replace(options, missing=(*reading.missing, *options.missing))
    files = [_data_rows(cells, options, columns) for cells in files]
    known = {"decimal": reading.decimal, "date_order": reading.date_order}
    frame, _, shown = _read_files(files, columns, options, known)
    return Table(frame, replace(reading, decimal=shown.get("decimal")), files)


def check_codes(values: Any, columns: list[Column], options: TableOptions, source: str) -> None:
    """Refuse a column of `values` that seems to hold a missing-value code."""
    for column in columns:
        if column.kind == "number" and not Codes.of(column.name, options.missing).all_real:
            sample = survey(np.asarray(values[column.name]))
            refuse_suspect_code(sample, f"{source}: column {column.name!r}", column.name)


def table_files(paths: Sequence[Path]) -> list[Path]:
    """The paths, with each folder that is not a Parquet data set replaced by the tables in it."""
    files = []
    for path in paths:
        formats.refuse_model(path)
        is_folder = path.is_dir() and not formats.is_zarr(path)
        found = formats.members(path, (*formats.TEXT, *formats.WORKBOOKS)) if is_folder else [path]
        if is_folder and is_parquet(path):
            if found:
                raise FileError(
                    f"the folder {path} holds both Parquet and {found[0].name}; name the files to read"
                )
            found = [path]
        arrays = formats.members(path, formats.ARRAYS) if not found else [path]
        if arrays and (suffix(arrays[0]) in formats.ARRAYS or formats.is_zarr(arrays[0])):
            raise FileError(f"{arrays[0]} is not a table. For an array, use `bayestensor decompose`")
        if not found:
            raise FileError(f"the folder {path} holds no CSV, spreadsheet or Parquet file")
        files += found
    formats.refuse_repeats(files)
    return files


def read_cells(
    path: Path, wanted: Collection[str], options: TableOptions, quantities: Collection[str] = ()
) -> Cells:
    if is_parquet(path):
        return read_parquet(path)
    if suffix(path) in formats.WORKBOOKS:
        from bayestensor.files.tables.sources.workbook import read_workbook

        return read_workbook(path, wanted, options.sheet).without_empty_rows()
    return read_delimited(path, wanted, options, quantities).without_empty_rows()


def _column(cells: Cells, spec: str) -> Column:
    name, _, joined = spec.rpartition("=")
    parts = joined.split("+")
    if cells.has(spec) or len(parts) == 1:
        own = cells.names[cells.position(spec)]
        return Column(own, [own])
    sources = [cells.names[cells.position(part)] for part in parts]
    # A name that the file also has would be read in place of the parts.
    return Column(name if name and not cells.has(name) else "+".join(sources), sources)


def _refuse_repeats(columns: list[Column], source: str) -> None:
    names = [column.name for column in columns]
    for name in names:
        if names.count(name) > 1:
            raise FileError(f"the column {name!r} is named twice among --target, --modes and --weights")
    if all(column.kind == "number" for column in columns):
        raise FileError(f"{source} has no column besides the target to use as a mode")


def _units(cells: Cells, options: TableOptions) -> dict[str, str]:
    """The words of the row under the header, if the user has left that row out."""
    if len(cells) and cells.lines[0] in options.skip_lines and cells.starts_with_words():
        return dict(zip(cells.names, cells.row(0), strict=True))
    return {}


def _data_rows(cells: Cells, options: TableOptions, known: list[Column]) -> Cells:
    """Without the lines to skip, and without a first row that repeats the units that a model knows."""
    rows = np.isin(cells.lines, list(options.skip_lines), invert=True, kind="sort")
    with_units = [column for column in known if column.units and cells.has(column.name)]
    if len(cells) and with_units:
        rows[0] &= any(cells.row(0)[cells.position(column.name)] != column.units for column in with_units)
    cells = cells.keep(rows)
    if len(cells) > 2:
        for cell, earlier in zip(cells.row(-1), cells.columns, strict=True):
            if _SUMMARY_WORD.fullmatch(folded(cell)) and cell not in earlier[:-1].unique().to_pylist():
                raise FileError(
                    f"{cells.where(-1)} is a row of totals ({cell!r}), not a measurement. "
                    f"Leave it out with --skip-lines {cells.lines[-1]}"
                )
    return cells


def _read_files(
    files: list[Cells], columns: list[Column], options: TableOptions, known: dict[str, str | None]
) -> tuple[pd.DataFrame, list[Column], dict[str, str]]:
    """One frame from all the files, the columns as they turned out, and the conventions that all share."""
    frames: dict[int, pd.DataFrame] = {}
    seen: dict[str, set[str]] = {}

    def agreed() -> dict[str, str]:
        return {matter: next(iter(found)) for matter, found in seen.items() if len(found) == 1}

    # A file that is ambiguous by itself gets a second turn, with what the others showed.
    for last_turn in (False, True):
        hints = {**known, **dict.fromkeys(seen), **agreed()} if last_turn else {}
        for number, cells in enumerate(files):
            if number in frames:
                continue
            reader = ColumnReader(cells, options, hints)
            try:
                results = [reader.read(column) for column in columns]
            except Ambiguous:
                if last_turn:
                    raise
                continue
            columns = [column for _, column in results]
            frames[number] = pd.DataFrame({column.name: values for values, column in results}, copy=False)
            for matter, convention in reader.shown.items():
                seen.setdefault(matter, set()).add(convention)
    return _stacked([frames[number] for number in range(len(files))], columns), columns, agreed()


def _stacked(frames: list[pd.DataFrame], columns: list[Column]) -> pd.DataFrame:
    if len(frames) == 1:
        return frames[0]
    for column in columns:
        filled = [frame[column.name] for frame in frames if frame[column.name].notna().any()]
        if column.kind == "label" and filled:
            dtype = pd.CategoricalDtype(sorted({label for part in filled for label in part.cat.categories}))
        else:
            dtype = filled[0].dtype if filled else float
        for frame in frames:
            frame[column.name] = frame[column.name].astype(dtype)
    return pd.concat(frames, ignore_index=True)


def _check(table: Table, columns: list[Column], options: TableOptions) -> None:
    source = table.files[0].source + (" (with the other files)" if len(table.files) > 1 else "")
    if table.frame.empty:
        raise FileError(f"{source} has a header but no rows")
    check_codes(table.frame, columns, options, source)


def _refuse_incomplete(table: Table) -> None:
    missing = table.frame.isna()
    if missing.iloc[0].any() and missing.any(axis=1).all():
        counts = ", ".join(f"{name!r} in {count:,}" for name, count in missing.sum().items() if count)
        raise FileError(
            f"none of the {len(missing):,} rows of {table.files[0].source} is complete: missing are {counts}"
        )
