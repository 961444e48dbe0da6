"""The dialect of a CSV file. The names asked for show which line is the header, and what parts its fields."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from bayestensor.files.tables.cells import find_header

DELIMITERS = "\t;|, "
_ROWS_COMPARED = 100


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_start: int
    header_end: int
    """The header takes up the lines from `header_start` to just before this one, counted from zero."""
    names: list[str]
    first_rows: list[list[str]]
    merit: tuple[float, ...]


def find_layout(head: list[str], wanted: Collection[str], delimiter: str | None) -> Layout:
    """The layout in which one line names the most wanted columns, and the rows below it have its width."""
    # Many programs write the header as a comment.
    lines = [line.removeprefix("#").lstrip(" ") + "\n" for line in head]
    text = "".join(lines)
    marks = delimiter or [mark for mark in DELIMITERS if mark in text or mark == "\t"]
    layouts = [_layout(lines, mark, wanted) for mark in marks]
    if any(line.startswith("#") for line in head):
        # NumPy's savetxt takes the header as any text, which may be parted otherwise than the rows.
        layouts += [_layout(list(map(partial(_reparted, mark), head)), mark, wanted) for mark in marks]
    return max(layouts, key=lambda layout: layout.merit)


def single_spaced(text: str) -> str:
    return re.sub(r"(?m)^ +| +$| +(?= )", "", text.replace("\t", " "))


def filled_length(row: list[str]) -> int:
    """The row's length without its trailing empty fields."""
    length = len(row)
    while length and not row[length - 1].strip():
        length -= 1
    return length


def _reparted(delimiter: str, line: str) -> str:
    if not line.startswith("#"):
        return line + "\n"
    names = re.split(r"[,;\t]" if re.search(r"[,;\t]", line) else " +", line[1:].strip().replace('"', ""))
    return delimiter.join(f'"{name.strip()}"' for name in names) + "\n"


def _layout(lines: list[str], delimiter: str, wanted: Collection[str]) -> Layout:
    spaced = map(single_spaced, lines) if delimiter == " " else lines
    reader = csv.reader(spaced, delimiter=delimiter, skipinitialspace=True)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    header, named = find_header(rows, wanted)
    names = [" ".join(name.split()) for name in rows[header]]
    least = filled_length(names)

    below = [row for row in rows[header + 1 : header + _ROWS_COMPARED] if filled_length(row)]
    fitting = [row for row in below if least <= len(row) and filled_length(row) <= len(names)]
    share = len(fitting) / len(below) if below else 1.0
    if fitting:
        # Trailing separators may be on the header alone, or on the rows alone.
        width = Counter(map(len, fitting)).most_common(1)[0][0]
        names = (names + [""] * width)[:width]
    merit = (named, share > 0.5, len(names) > 1, round(share, 1))
    return Layout(delimiter, ends[header - 1] if header else 0, ends[header], names, below, merit)
