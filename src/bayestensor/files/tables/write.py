"""Writing tables. What was text stays text, also once a spreadsheet opens it."""

import contextlib
import datetime
import decimal
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from bayestensor.files import formats
from bayestensor.files.formats import FileError, suffix
from bayestensor.files.tables.cells import Cells, as_text, flags, is_blank, is_text
from bayestensor.files.tables.read import Table
from bayestensor.files.tables.values import numbers
from bayestensor.foundations.storage.atomic import atomic_path

TABLE_OUTPUTS = (".csv", ".tsv", ".xlsx", *formats.PARQUET)

_SHEET_ROWS = 1_048_575
# Spreadsheets count days from 1900, and disagree on its February.
_FIRST_SHEET_DAY = datetime.date(1900, 3, 1)
_FORMULA = r"^\s*[-+=@]"
_SIGNED_NUMBER = r"^\s*[-+][\d.,]*([eE][-+]?\d+)?\s*$"
_CODE_NOT_NUMBER = r"^(0\d|\d{16})"


def input_columns(table: Table, output: Path | None) -> pd.DataFrame:
    """The files' own columns, to stand before results.

    In CSV the cells are kept as written, but for decimal commas. Typed formats get numbers and dates.
    """
    typed = output is not None and suffix(output) in (".xlsx", *formats.PARQUET)
    mark = table.reading.decimal or "."
    retyped = typed or mark == ","
    frames = [_frame(cells, mark if retyped and cells.delimiter else None) for cells in table.files]
    frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
    for column in table.reading.modes if typed else []:
        if column.kind == "date" and column.name in frame:
            moments = table.frame[column.name]
            zone = getattr(getattr(frame[column.name].dtype, "pyarrow_dtype", None), "tz", None) or "UTC"
            frame[column.name] = (
                moments.dt.tz_localize("UTC").dt.tz_convert(zone) if column.zoned else moments
            )
    return frame


def write_table(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """Write the parts of one table, each as it comes."""
    with atomic_path(path) as draft:
        if suffix(path) in formats.PARQUET:
            _write_parquet(map(_arrow, frames), draft)
        elif suffix(path) == ".xlsx":
            _write_workbook({"bayestensor": map(_arrow, frames)}, draft)
        else:
            with draft.open("wb") as file:
                write_csv(frames, file, "\t" if suffix(path) == ".tsv" else ",")


def write_sheets(sheets: Mapping[str, pd.DataFrame], path: Path) -> None:
    """Write a workbook with a sheet for each table. Names are made to suit a sheet."""
    with atomic_path(path) as draft:
        _write_workbook({name: iter([_arrow(frame)]) for name, frame in sheets.items()}, draft)


def write_csv(frames: Iterable[pd.DataFrame], file: BinaryIO, delimiter: str = ",") -> None:
    for number, table in enumerate(map(_arrow, frames)):
        names = _defused(pa.array(table.column_names)).to_pylist()
        if number == 0:
            file.write(
                pd.DataFrame(columns=names).to_csv(sep=delimiter, index=False, lineterminator="\n").encode()
            )
        rows = pa.table(list(map(_csv_column, table.columns)), names)
        # Arrow quotes all text or none, and some readers take a number in quotes for text.
        try:
            text = _csv_rows(rows, delimiter, "none")
        except pa.ArrowInvalid:
            text = _csv_rows(rows, delimiter, "needed")
        file.write(text)


def _csv_rows(table: pa.Table, delimiter: str, quoting: str) -> pa.Buffer:
    text = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=quoting)
    pyarrow.csv.write_csv(table, text, options)
    return text.getvalue()


def _frame(cells: Cells, mark: str | None) -> pd.DataFrame:
    columns: dict[str, pa.Array] = {}
    for name, column in zip(cells.names, cells.columns, strict=True):
        if name or not is_blank(column).all():
            while name in columns:
                name += "_"
            column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
            columns[name] = _as_numbers(column, mark) if mark and is_text(column) else column
    return pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)


def _as_numbers(column: pa.Array, mark: str) -> pa.Array:
    """The column as numbers, if that loses nothing."""
    blank = is_blank(column)
    text = pc.if_else(blank, None, as_text(column))
    values = numbers.parse_numbers(text, mark)
    if (np.isnan(values) != blank).any() or flags(pc.match_substring_regex(text, _CODE_NOT_NUMBER)).any():
        return column
    return pa.array(values, mask=blank)


def _arrow(frame: pd.DataFrame) -> pa.Table:
    mixed = {name: "string" for name, dtype in frame.dtypes.items() if dtype in (object, "category")}
    return pa.Table.from_pandas(frame.astype(mixed), preserve_index=False).replace_schema_metadata()


def _defused(text: pa.Array) -> pa.Array:
    """With an apostrophe before each cell that a spreadsheet would run as a formula."""
    risky = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )
    if not pc.any(risky).as_py():
        return text
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _csv_column(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"( 00:00:00)?(\.0+)?$", "")
    if pa.types.is_duration(column.type):
        return as_text(column)
    is_plain = pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)
    return column if is_plain else _defused(column if is_text(column) else as_text(column))


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_workbook(sheets: Mapping[str, Iterator[pa.Table]], path: Path) -> None:
    from openpyxl import Workbook

    whole = {name: _sheetful(tables) for name, tables in sheets.items()}
    book, archive = Workbook(write_only=True), io.BytesIO()
    try:
        for name, table in whole.items():
            # Of a title's 31 characters, two are left for the number that tells namesakes apart.
            sheet = book.create_sheet(re.sub(r"[][\\/*?:'\x00-\x1f]", "_", name)[:29])
            rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
            for row in itertools.chain([table.column_names], rows):
                sheet.append([_sheet_cell(sheet, value) for value in row])
        book.save(archive)
    finally:
        # A sheet that was cut short would print a traceback when it is collected.
        for sheet in book:
            with contextlib.suppress(Exception):
                sheet.close()
    path.write_bytes(archive.getbuffer())


def _sheetful(tables: Iterator[pa.Table]) -> pa.Table:
    table = next(tables)
    while len(table) <= _SHEET_ROWS and (more := next(tables, None)) is not None:
        table = pa.concat_tables([table, more], promote_options="permissive")
    if len(table) > _SHEET_ROWS:
        raise FileError(f"a sheet holds only {_SHEET_ROWS:,} rows; write .csv or .parquet")
    return table


def _sheet_cell(sheet: Any, value: Any) -> Any:
    """What a sheet has no type for becomes text: times with a zone, early dates, long integers."""
    match value:
        case None | bool() | decimal.Decimal() | datetime.timedelta():
            return value
        case float() if math.isfinite(value):
            return value
        case int() if abs(value) < 10**15:
            return value
        case datetime.date() | datetime.time() if getattr(value, "tzinfo", None) is None:
            if isinstance(value, datetime.time) or value.toordinal() >= _FIRST_SHEET_DAY.toordinal():
                return value
    from openpyxl.cell import WriteOnlyCell

    text = WriteOnlyCell(sheet, re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", str(value)))
    text.data_type = "s"
    return text
