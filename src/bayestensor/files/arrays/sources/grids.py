"""The rectangle of a text file or a sheet that holds a matrix, without the titles and remarks around it."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from bayestensor.files import formats
from bayestensor.files.formats import FileError, reading_as, suffix
from bayestensor.files.missing import NO_VALUE
from bayestensor.files.remedies import skip_flag
from bayestensor.files.tables.reading import TableOptions
from bayestensor.files.tables.sources.delimited import file_text
from bayestensor.files.tables.sources.layout import DELIMITERS, filled_length, single_spaced
from bayestensor.files.tables.sources.workbook import cell_text, read_sheets
from bayestensor.foundations.typing import Array

FOR_TABLES = "For a table of readings, with a column for each coordinate, use `bayestensor fit`"

is_number = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?").fullmatch
_ROWS_COMPARED = 40


@dataclass(frozen=True)
class Grid:
    path: Path
    sheet: str | None
    """Named if the workbook has several matrices."""
    cells: Array
    """Text, with the labels still in."""
    lines: Array
    delimiter: str | None

    @property
    def source(self) -> str:
        return f"{self.path}, sheet {self.sheet!r}" if self.sheet else str(self.path)


def grids_in(path: Path, options: TableOptions) -> list[Grid]:
    """One for a text file, and one for each sheet that has a matrix."""
    delimiter = None
    if suffix(path) in formats.WORKBOOKS:
        sheets = read_sheets(path, options.sheet)
        tables = {name: [list(map(cell_text, row)) for row in rows] for name, (rows, _) in sheets.items()}
    else:
        lines = file_text(path, options.encoding).split("\n")
        with reading_as("a matrix", path):
            delimiter = options.delimiter or _delimiter(lines)
            tables = {"": _fields(lines, delimiter)}
    found = {name: rows for name, table in tables.items() if (rows := _rectangle(table, path, options))}
    if not found:
        raise FileError(f"{path} holds no matrix of numbers. {FOR_TABLES}")
    return [
        Grid(
            path,
            name if len(found) > 1 else None,
            np.array([*rows.values()], object),
            np.array([*rows]),
            delimiter,
        )
        for name, rows in found.items()
    ]


def _delimiter(lines: list[str]) -> str:
    sample = lines[:: len(lines) // _ROWS_COMPARED + 1]
    return max(DELIMITERS, key=lambda mark: sum(map(_count_numbers, _fields(sample, mark))))


def _fields(lines: list[str], delimiter: str) -> list[list[str]]:
    spaced = map(single_spaced, lines) if delimiter == " " else lines
    return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in spaced]


def _count_numbers(row: list[str], most: int | None = None) -> int:
    return len(list(islice(filter(is_number, map(str.strip, row)), most)))


def _rectangle(table: list[list[str]], path: Path, options: TableOptions) -> dict[int, list[str]]:
    """The matrix's rows under their line numbers. Empty if there is none."""
    skipped = options.lines_to_skip(str(path))
    rows = {
        line: [cell.strip() for cell in row]
        for line, row in enumerate(table, 1)
        if filled_length(row) and line not in skipped and not " ".join(row[:2]).startswith("# ")
    }
    numeric = {line: row for line, row in rows.items() if _count_numbers(row, 2) == 2}
    if len(numeric) < 2:
        return {}
    # Weighted by length, so that a long list of the instrument's settings does not outvote the matrix.
    lengths = Counter(map(len, numeric.values()))
    length = max(lengths, key=lambda length: (length - 1) * lengths[length])
    numeric = {line: row for line, row in numeric.items() if len(row) == length}
    start = min(next(at for at, cell in enumerate(row) if cell) for row in numeric.values())
    end = max(map(filled_length, numeric.values()))

    def begins_it(row: list[str]) -> bool:
        is_full = sum(map(bool, row)) >= end - start - (not row[min(start, len(row) - 1)] or len(row) < end)
        is_header = len(row) == length and _count_numbers(row[start + 1 :]) > (end - start) / 2
        return (
            is_full
            or is_header
            or (len(row) == length and all(is_number(cell) or cell in NO_VALUE for cell in row))
        )

    top = next((line for line, row in rows.items() if begins_it(row)), min(numeric))
    bottom = max(line for line, row in rows.items() if line in numeric or is_number("".join(row[start:][:1])))
    kept = {line: row for line, row in rows.items() if top <= line <= max(bottom, top)}
    if len(kept[top]) == end - 1:  # A header may lack its corner.
        kept[top] = ["", *kept[top]]
    end = max(end, filled_length(kept[top]))
    for line, row in kept.items():
        if len(row) < end or filled_length(row) > end:
            raise FileError(
                f"{path}, line {line} has {len(row)} fields where the matrix has {end}. Mend the line, or "
                f"leave it out with {skip_flag([line], path.name)}"
            )
    return {line: row[start:end] for line, row in kept.items()} if len(kept) > 1 else {}
