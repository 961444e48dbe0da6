"""Tables from one or more files: to fit a model, or to put questions to one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayestensor.files import formats
from bayestensor.files.formats import FileError, folded, suffix
from bayestensor.files.missing import Codes, refuse_suspect_code, survey
from bayestensor.files.remedies import of_each, with_all_flags
from bayestensor.files.tables import names, stray_rows
from bayestensor.files.tables.cells import Cells, is_blank
from bayestensor.files.tables.reading import Column, Reading, TableOptions
from bayestensor.files.tables.rows import is_usable
from bayestensor.files.tables.sources.delimited import read_delimited
from bayestensor.files.tables.sources.parquet import is_parquet, read_parquet
from bayestensor.files.tables.values.frames import read_frame
from bayestensor.files.tables.values.labels import refuse_doubtful_labels


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    """A column for each mode, and for the targets, their censoring and the weights where they were read.
    Gaps are still in."""
    reading: Reading
    files: list[Cells]
    notes: list[str]
    weight: str | None = None
    group: Column | None = None
    """A column that sorts the rows into groups, which may be a mode or have no part in the fit."""

    @property
    def unfitted(self) -> list[str]:
        """The columns of the frame that are not for the model."""
        targets, modes = self.reading.roles
        is_fitted = self.group is None or self.group.name in (*targets, *modes, self.weight)
        return [] if self.group is None or is_fitted else [self.group.name]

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
    group: str | None = None,
) -> Table:
    """Read a table to fit. A mode is a column, or `[NAME=]COLUMN+COLUMN...` for a date in parts.

    `target` is one column, or several parted by commas. With no modes, every other column that has a name and
    a value is one, unless it is to be ignored.
    """
    files = table_files(paths)
    wanted = (
        {target, weight or target} | names.possible_names(names.pieces(target)) | names.possible_names(modes)
    )

    def attempt(options: TableOptions) -> Table:
        labelled = set(map(folded, names.possible_names(options.categorical)))
        quantities = [name for name in wanted if folded(name) not in labelled]
        cells = _cells_of(files, wanted | names.possible_names([group] if group else []), options, quantities)
        return settle_table(cells, target, modes, options, weight, group)

    return with_all_flags(attempt, options or TableOptions(), files)


def settle_table(
    files: list[Cells],
    target: str,
    modes: Sequence[str],
    options: TableOptions,
    weight: str | None,
    group: str | None = None,
) -> Table:
    """The rest of `read_table`, once the files' cells are at hand."""
    first = files[0]
    targets = names.columns_named([target] if first.has(target) else names.pieces(target), first)
    values = [*targets, *([names.column_named(weight, first)] if weight else [])]
    values = [replace(value, kind="number") for value in values]
    labelled = {column.name for column in names.columns_named(options.categorical, first)}
    if modes and options.ignore:
        raise ValueError("give --modes or --ignore, not both")
    ignored = names.columns_named(options.ignore, first)
    columns = [
        replace(mode, kind="label", verbatim=True) if mode.name in labelled else mode
        for mode in names.columns_named(modes or _other_columns(first, values + ignored), first)
    ]
    _refuse_repeats([*columns, *values], first.source)
    fitted = {own.name: own for own in columns + values}
    known = [own for name, own in fitted.items() if group and folded(name) == folded(group)]
    grouping = fitted.get(group or "") or (known[0] if known else group and names.column_named(group, first))
    others = [grouping] if grouping and grouping.name not in fitted else []
    others = [replace(own, kind="label", verbatim=True) if own.name in labelled else own for own in others]

    count, subheader = len(columns), stray_rows.subheader(first, options)
    units = stray_rows.units_in(subheader, first)
    files = of_each(partial(stray_rows.data_rows, options=options, known=[], words=[]), files)
    frame, columns, shown, notes = read_frame(
        files, columns + values + others, {own.name for own in targets}, options, {}
    )
    columns = [
        replace(own, units=units.get(own.name, "")) if own.kind == "number" else own for own in columns
    ]
    found = next((own for own in columns if grouping and own.name == grouping.name), None)
    columns = columns[: len(fitted)]
    reading = Reading(
        columns[:count],
        columns[count],
        shown.get("decimal"),
        shown.get("date_order"),
        list(options.missing),
        columns[count + 1 : count + len(targets)],
        sorted({word for row in subheader for word in row if word}),
    )
    table = Table(frame, reading, files, notes, columns[-1].name if weight else None, found)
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
    files, columns = table_files(paths), [*reading.modes, *reading.targets] if with_target else reading.modes
    wanted = {name for column in columns for name in (column.name, *column.sources)}

    def attempt(options: TableOptions) -> Table:
        table = interpret_like(_cells_of(files, wanted, options), columns, reading, options)
        _check(table, columns, replace(options, missing=(*reading.missing, *options.missing)))
        return table

    return with_all_flags(attempt, options or TableOptions(), files)


def interpret_like(
    files: list[Cells], columns: list[Column], reading: Reading, options: TableOptions
) -> Table:
    """Read `columns` from cells that are at hand."""
    options = replace(options, missing=(*reading.missing, *options.missing))
    files = of_each(
        partial(stray_rows.data_rows, options=options, known=columns, words=reading.subheader), files
    )
    known = {"decimal": reading.decimal, "date_order": reading.date_order}
    frame, columns, shown, notes = read_frame(
        files, columns, {own.name for own in reading.targets}, options, known
    )
    found = {column.name: column for column in columns}
    target, *others = (found.get(own.name, own) for own in reading.targets)
    reading = replace(reading, decimal=shown.get("decimal"), target=target, other_targets=others)
    return Table(frame, reading, files, notes)


def check_codes(values: Any, columns: list[Column], options: TableOptions, source: str) -> None:
    """Refuse a column of `values` that seems to hold a missing-value code."""
    samples = {own.name: survey(np.asarray(values[own.name])) for own in columns if own.kind == "number"}
    for column in columns:
        if column.name in samples and not Codes.of(column.name, options.missing).all_real:
            sample, others = samples[column.name], (samples[name] for name in samples if name != column.name)
            if column.censoring and column.censoring in values:
                # A limit repeats, and may lie far from what was measured.
                sample = survey(np.asarray(values[column.name][values[column.censoring] == 0]))
            refuse_suspect_code(sample, f"{source}: column {column.name!r}", column.name, others)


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


def _cells_of(
    files: list[Path], wanted: Collection[str], options: TableOptions, quantities: Collection[str] = ()
) -> list[Cells]:
    def read(path: Path) -> Cells:
        if is_parquet(path):
            return read_parquet(path)
        if suffix(path) in formats.WORKBOOKS:
            from bayestensor.files.tables.sources.workbook import read_workbook

            return read_workbook(path, wanted, options.sheet).without_empty_rows()
        return read_delimited(path, wanted, options, quantities).without_empty_rows()

    return [replace(read(path), file=str(path), is_among_others=len(files) > 1) for path in files]


def _other_columns(cells: Cells, taken: list[Column]) -> list[str]:
    filled = (name for name, own in zip(cells.names, cells.columns, strict=True) if not is_blank(own).all())
    # A file without rows has no filled column, and is refused later for its true fault.
    others = filled if len(cells) else cells.names
    return [name for name in others if name and name not in (column.name for column in taken)]


def _refuse_repeats(columns: list[Column], source: str) -> None:
    given = [column.name for column in columns]
    for name in given:
        if given.count(name) > 1:
            raise FileError(f"the column {name!r} is named twice among --target, --modes and --weights")
    if all(column.kind == "number" for column in columns):
        raise FileError(f"{source} has no column besides the target to use as a mode")


def _check(table: Table, columns: list[Column], options: TableOptions) -> None:
    source = table.files[0].source + (" (with the other files)" if len(table.files) > 1 else "")
    if table.frame.empty:
        raise FileError(f"{source} has a header but no rows")
    check_codes(table.frame, columns, options, source)


def _refuse_incomplete(table: Table) -> None:
    targets = [column.name for column in table.reading.targets]
    usable = partial(is_usable, targets=targets, unfitted=table.unfitted)
    if not usable(table.frame[:1]).any() and not usable(table.frame).any():
        missing = table.frame.isna()
        counts = ", ".join(f"{name!r} in {count:,}" for name, count in missing.sum().items() if count)
        raise FileError(
            f"none of the {len(missing):,} rows of {table.files[0].source} is complete: missing are {counts}"
        )
