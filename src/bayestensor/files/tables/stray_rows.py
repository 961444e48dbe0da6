"""Rows that hold no reading: units and the like under the header, and totals at the end."""

import re
from collections.abc import Sequence

import numpy as np

from bayestensor.files.formats import folded
from bayestensor.files.remedies import Refusal, Remedy
from bayestensor.files.tables.cells import Cells, is_column_formats
from bayestensor.files.tables.reading import Column, TableOptions

_SUMMARY_WORD = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average):?")
_MOST_SUMMARY_ROWS = 3


def subheader(cells: Cells, options: TableOptions) -> list[list[str]]:
    """The rows of words under the header that the user has left out."""
    skipped = options.lines_to_skip(cells.file)
    rows = range(cells.count_rows_of_words())
    return [cells.row(row) for row in rows if cells.lines[row] in skipped]


def units_in(rows: list[list[str]], cells: Cells) -> dict[str, str]:
    if not rows or is_column_formats(rows[0]) or cells.lines[0] in cells.ragged:
        return {}
    return dict(zip(cells.names, rows[0], strict=True))


def data_rows(cells: Cells, options: TableOptions, known: Sequence[Column], words: Sequence[str]) -> Cells:
    """Without the lines to skip, and without first rows that repeat a model's units or other `words`."""
    rows = np.isin(cells.lines, list(options.lines_to_skip(cells.file)), invert=True, kind="sort")
    units = {
        cells.position(column.name): column.units
        for column in known
        if column.units and cells.has(column.name)
    }
    for row in range(min(len(cells), 1) if units and not words else cells.count_rows_of_words()):
        text = cells.row(row)
        has_units = bool(units) and all(text[at] == unit for at, unit in units.items())
        rows[row] &= not (has_units or (words and set(filter(None, text)) <= set(words)))
    cells = cells.keep(rows)
    _refuse_ragged(cells)
    _refuse_totals(cells)
    return cells


def _refuse_ragged(cells: Cells) -> None:
    lines = cells.lines[np.isin(cells.lines, list(cells.ragged))].tolist() if cells.ragged else []
    if not lines:
        return
    problem = f"{cells.source}, line {lines[0]} has {cells.ragged[lines[0]]}"
    if leading := [row for row in range(cells.count_rows_of_words()) if cells.lines[row] in cells.ragged]:
        raise cells.subheader_refusal(problem, leading[-1])
    if len(lines) > 1:
        problem += f", and {len(lines) - 1:,} more lines do not fit either"
    raise Refusal(
        f"{problem}. {cells.mend_or_skip(lines)}; if {cells.delimiter!r} does not part the fields, "
        "use --delimiter",
        *cells.until_mended(lines),
    )


def _refuse_totals(cells: Cells) -> None:
    n_readings = max(len(cells) - _MOST_SUMMARY_ROWS, 2)
    found = {
        row: cell
        for row in range(n_readings, len(cells))
        for cell, column in zip(cells.row(row), cells.columns, strict=True)
        if _SUMMARY_WORD.fullmatch(folded(cell)) and cell not in column[:row].unique().to_pylist()
    }
    if len(cells) - 1 in found:
        row, lines = min(found), cells.lines[list(found)]
        raise Refusal(
            f"{cells.where(row)} is a row of totals ({found[row]!r}), not a measurement. "
            f"Leave it out with {cells.skip_flag(lines)}",
            Remedy(skips=cells.places(lines)),
        )
