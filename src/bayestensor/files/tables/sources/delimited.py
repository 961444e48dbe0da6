"""CSV and its dialects. Arrow reads a file whose every line is one whole row, and Python any other."""

import contextlib
import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayestensor.files.formats import FileError, folded, reading_as
from bayestensor.files.missing import NO_VALUE
from bayestensor.files.remedies import Refusal, Remedy
from bayestensor.files.tables.cells import HEAD_ROWS, Cells, is_text
from bayestensor.files.tables.reading import TableOptions
from bayestensor.files.tables.sources.layout import Layout, filled_length, find_layout, single_spaced
from bayestensor.files.tables.values.numbers import decimal_marks, parse_numbers

_HEAD_CHARACTERS = 1 << 18
_FOOTER_LINES = 20
_VALUE = re.compile(r"[-+<>]?[.,]?\d|---$")


def read_delimited(
    path: Path, wanted: Collection[str], options: TableOptions, quantities: Collection[str] = ()
) -> Cells:
    """`quantities` names the columns whose text is of no interest if it is all plain numbers."""
    head = file_text(path, options.encoding, _HEAD_CHARACTERS).split("\n", HEAD_ROWS)[:HEAD_ROWS]
    if not "".join(head).strip():
        raise FileError(f"{path} is empty")
    try:
        layout = find_layout(head, wanted, options.delimiter)
    except csv.Error as error:
        raise FileError(f"{path} is not a table of text ({error})") from error

    number_types, mark = _plain_numbers(layout, quantities, options.decimal)
    for types in [number_types, {}] if number_types else [{}]:
        with contextlib.suppress(pa.ArrowInvalid, UnicodeError):
            columns = _regular_rows(path, layout, options.encoding, types, mark or ".")
            if not _hides_lines(columns):
                lines = np.arange(layout.header_end + 1, layout.header_end + 1 + len(columns[0]))
                decimal = mark if types else None
                return Cells(
                    str(path), layout.names, columns, lines, delimiter=layout.delimiter, decimal=decimal
                )

    body = "".join(file_text(path, options.encoding).split("\n", layout.header_end)[layout.header_end :])
    body, footer = _without_footer(single_spaced(body) if layout.delimiter == " " else body, layout)
    cells = _irregular_rows(body, layout, path)
    notes = [f"{path.name}: the text below the table ({footer[:40]!r}) was left out."] if footer else []
    return replace(cells, notes=cells.notes + notes)


def file_text(path: Path, encoding: str, n_characters: int = -1) -> str:
    with (
        reading_as("text", path),
        contextlib.suppress(UnicodeError),
        io.TextIOWrapper(pa.input_stream(path), encoding) as file,
    ):
        return file.read(n_characters).removeprefix("\ufeff")
    raise Refusal(
        f"{path} is not {encoding} text. If it is a table, name its encoding, such as "
        "--encoding cp1252 (Windows) or --encoding utf-16",
        *([Remedy(("--encoding cp1252",), {"encoding": "cp1252"})] if encoding == "utf-8" else []),
    )


def _plain_numbers(
    layout: Layout, quantities: Collection[str], mark: str | None
) -> tuple[dict[int, pa.DataType], str | None]:
    """The columns whose first rows are numbers beyond doubt, and their decimal mark.

    Arrow refuses a later cell that does not fit, and the columns are then read as text.
    """
    keys, types = set(map(folded, quantities)), {}
    for number, name in enumerate(layout.names):
        if folded(name) not in keys:
            continue
        cells = [
            row[number] for row in layout.first_rows if len(row) > number and row[number] not in NO_VALUE
        ]
        text = pa.array(cells, pa.string())
        marks = decimal_marks(text)
        own = next(iter(marks), ".")
        if cells and len(marks) < 2 and np.isfinite(parse_numbers(text, own)).all():
            if not marks and "e" not in "".join(cells).lower():
                types[number] = pa.int64()
            elif mark in (None, own):
                types[number], mark = pa.float64(), own
    return types, mark


def _regular_rows(
    path: Path, layout: Layout, encoding: str, types: dict[int, pa.DataType], mark: str
) -> list[pa.ChunkedArray]:
    columns = {str(number): types.get(number, pa.large_string()) for number in range(len(layout.names))}
    return pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=list(columns), skip_rows=layout.header_end, encoding=encoding),
        pyarrow.csv.ParseOptions(delimiter=layout.delimiter, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=columns, null_values=NO_VALUE, decimal_point=mark),
    ).columns


def _hides_lines(columns: list[pa.ChunkedArray]) -> bool:
    """Whether a comment was taken for a row, or a quotation mark for the start of a cell of several lines."""
    texts = (chunk.buffers()[2] for column in columns if is_text(column) for chunk in column.chunks)
    if any(b"\n" in text or b"\r" in text for text in map(bytes, filter(None, texts))):
        return True
    return is_text(columns[0]) and bool(pc.any(pc.starts_with(columns[0], "#")).as_py())


def _without_footer(body: str, layout: Layout) -> tuple[str, str]:
    """Split off the last lines, if they are words with no delimiter."""
    end = len(body)
    for _ in range(_FOOTER_LINES if len(layout.names) > 1 else 0):
        start = body.rfind("\n", 0, end) + 1
        line = body[start:end].strip(" ")
        # Where spaces part the fields, a remark such as "Site closed" has them too.
        is_parted = layout.delimiter in line and (
            layout.delimiter != " " or bool(re.search(r"\d|--|\bNa?[AN]", line))
        )
        if not start or is_parted or '"' in line or line.lstrip("-+")[:1].isdigit():
            break
        end = start - 1
    return body[:end], body[end:].strip()


def _irregular_rows(body: str, layout: Layout, path: Path) -> Cells:
    """The cells of a body with comments, cells of several lines or ragged rows."""
    width, least = len(layout.names), filled_length(layout.names)
    rows, lines, ragged, remarks = [], [], {}, []
    regular: list[str] = []
    for line, row in _records(body, layout, str(path)):
        if not "".join(row).strip() or (row[0].startswith("#") and _is_comment(row, least)):
            continue
        if len(row) >= least and filled_length(row) <= width:
            regular = row
        elif _ends_in_a_remark(row, regular, width):
            remarks.append(" ".join(row[width:]).strip())
        else:
            ragged[line] = f"{len(row)} fields where the header (line {layout.header_start + 1}) has {least}"
        rows.append(row if len(row) == width else (row + [""] * width)[:width])
        lines.append(line)
    columns = [pa.array([row[number] for row in rows], pa.large_string()) for number in range(width)]
    notes = [
        f"{path.name}: remarks after the last column, such as {text[:40]!r}, were left out."
        for text in remarks[:1]
    ]
    return Cells(
        str(path),
        layout.names,
        columns,
        np.array(lines, np.int64),
        delimiter=layout.delimiter,
        notes=notes,
        ragged=ragged,
    )


def _ends_in_a_remark(row: list[str], regular: list[str], width: int) -> bool:
    """Whether words follow a whole row. In a row that a delimiter in a name shifts, numbers move."""
    if len(row) <= width or len(regular) < width or not row[width].strip()[:1].isalpha():
        return False
    own, usual = ([bool(_VALUE.match(cell)) for cell in fields[:width]] for fields in (row, regular))
    return own == usual and own[-1]


def _is_comment(row: list[str], width: int) -> bool:
    # "#3,12.5" is a row of sample #3.
    return len(row) < width or row[0].startswith("# ")


def _records(body: str, layout: Layout, source: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(body), delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    line = layout.header_end + 1
    try:
        for row in reader:
            yield line, row
            line = layout.header_end + reader.line_num + 1
    except csv.Error as error:
        raise FileError(f"{source}, line {line} has a quotation mark that is not closed ({error})") from error
