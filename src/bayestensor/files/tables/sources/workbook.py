"""Spreadsheets. The table is on the sheet that has the columns asked for."""

import datetime
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook

from bayestensor.files.formats import FileError, folded, listing, reading_as, suffix
from bayestensor.files.remedies import Refusal, Remedy
from bayestensor.files.tables.cells import HEAD_ROWS, Cells, find_header


class Sheet(NamedTuple):
    rows: list[list[Any]]
    merged: list[tuple[tuple[int, int], tuple[int, int]]]
    """The first and the last (row, column) of each merged cell, whose value stands in the first."""


def read_sheets(path: Path, sheet: str | None) -> dict[str, Sheet]:
    with reading_as("a spreadsheet", path), CalamineWorkbook.from_path(path) as book:
        names = [name for name in book.sheet_names if sheet is None or folded(name) == folded(sheet)]
        if not names:
            raise FileError(f"{path} has no sheet {sheet!r}. Its sheets are: {listing(book.sheet_names)}")
        tells_merged = suffix(path) != ".ods"
        loaded = {name: book.get_sheet_by_name(name, load_merged_cells=tells_merged) for name in names}
        return {
            name: Sheet(one.to_python(skip_empty_area=False), one.merged_cell_ranges if tells_merged else [])
            for name, one in loaded.items()
        }


def read_workbook(path: Path, wanted: Collection[str], sheet: str | None) -> Cells:
    sheets = read_sheets(path, sheet)
    headers = {
        name: find_header([list(map(cell_text, row)) for row in rows[:HEAD_ROWS]], wanted)
        for name, (rows, _) in sheets.items()
        if rows
    }
    if not headers:
        raise FileError(f"{path} is empty")
    most = max(named for _, named in headers.values())
    best = [name for name, (_, named) in headers.items() if named == most]
    # A note that mentions the target is not a table.
    best = [
        name for name in best if sum(cell != "" for cell in sheets[name].rows[headers[name][0]]) > 1
    ] or best
    if most and len(best) > 1:
        raise Refusal(
            f"{path} has these columns on several sheets ({listing(best)}); choose with --sheet",
            Remedy(("--sheet NAME",), {"sheet": best[0]}),
        )

    (rows, merged), header = sheets[best[0]], headers[best[0]][0]
    for (top, left), (bottom, right) in merged:
        # One that spans columns is a title or a remark.
        if top > header and left == right < len(rows[header]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    body = rows[header + 1 :]
    return Cells(
        source=f"{path}, sheet {best[0]!r}" if len(sheets) > 1 else str(path),
        names=[" ".join(cell_text(cell).split()) for cell in rows[header]],
        columns=[_column([row[number] for row in body]) for number in range(len(rows[header]))],
        lines=header + 2 + np.arange(len(body)),
        line_word="row",
    )


def _column(cells: Sequence[Any]) -> pa.Array:
    """Numbers stay numbers. Anything else becomes the text that means the same in any country."""
    if {type(cell) for cell in cells if cell != ""} <= {int, float}:
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array(list(map(cell_text, cells)), pa.large_string())


def cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        # One more zero keeps 1.234 from being taken for a thousand and more, beside text such as "2,5".
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell).removesuffix(".0"))
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(cell)
