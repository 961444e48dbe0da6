"""A table as it lies in one file: named columns whose cells have no meaning yet."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestensor.files.formats import FileError, folded, listing
from bayestensor.files.remedies import Refusal, Remedy, skip_flag
from bayestensor.foundations.typing import Array

HEAD_ROWS = 300
"""The header is looked for in this many rows."""
_MOST_SUBHEADER_ROWS = 6
_FEW_LINES = 3
# Units such as 1, 1/s and 10^3 m begin like numbers.
_VALUE = re.compile(r"(?!1$|1/\D|1e-\d+$|10[\^⁰¹²³⁴-⁹⁻])[<>]?[-+−]?[.,]?\d")


@dataclass(frozen=True)
class Cells:
    source: str
    names: list[str]
    columns: list[pa.Array | pa.ChunkedArray]
    """Text, or values of the type that a workbook or Parquet file gave them."""
    lines: Array
    """The number by which the user's editor knows each row."""
    line_word: str = "line"
    delimiter: str | None = None
    decimal: str | None = None
    """The decimal mark of the columns that have already been read as numbers."""
    notes: list[str] = field(default_factory=list)
    ragged: dict[int, str] = field(default_factory=dict)
    """The lines that have too few or too many fields, and how many."""
    file: str = ""
    is_among_others: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.source}, {self.line_word} {self.lines[row]}"

    def keep(self, rows: Array) -> Cells:
        if rows.all():
            return self
        return replace(self, columns=[column.filter(rows) for column in self.columns], lines=self.lines[rows])

    def row(self, row: int) -> list[str]:
        return [as_text(column.slice(row % len(self), 1))[0].as_py() or "" for column in self.columns]

    def count_rows_of_words(self) -> int:
        """How many rows at the top have no number or date, as a row of units has none but perhaps a 1."""
        rows = map(self.row, range(min(len(self), _MOST_SUBHEADER_ROWS + 1)))
        words = takewhile(lambda row: is_column_formats(row) or not any(map(_VALUE.match, row)), rows)
        return count if (count := len(list(words))) <= _MOST_SUBHEADER_ROWS else 0

    def places(self, lines: Iterable[int]) -> frozenset[tuple[str, int]]:
        return frozenset((self.file, int(line)) for line in lines)

    def skip_flag(self, lines: Iterable[int]) -> str:
        """The same lines of other files may hold readings."""
        return skip_flag(lines, self.file if self.is_among_others else None)

    def mend_or_skip(self, lines: Collection[int]) -> str:
        them = "them" if len(lines) > 1 else "it"
        is_few = len(lines) <= min(_FEW_LINES, len(self) / 2)
        return f"Mend {them}" + (f", or leave {them} out with {self.skip_flag(lines)}" if is_few else "")

    def until_mended(self, lines: Collection[int]) -> list[Remedy]:
        """A way to read on, if most of the table is left."""
        return [Remedy(to_mend=self.places(lines))] if len(lines) < len(self) / 2 else []

    def subheader_refusal(self, problem: str, last_row: int) -> Refusal:
        """Of the rows of words up to this one, and of those after it unless a 1 there may be a reading."""
        later = takewhile(
            lambda row: "1" not in self.row(row), range(last_row + 1, self.count_rows_of_words())
        )
        lines = self.lines[: max(later, default=last_row) + 1].tolist()
        what = "a row of column formats" if is_column_formats(self.row(0)) else "a row of units"
        what, them = ("rows of units or the like", "them") if len(lines) > 1 else (what, "it")
        return Refusal(
            f"{problem}. That looks like {what}; leave {them} out with {self.skip_flag(lines)}",
            Remedy(skips=self.places(lines)),
        )

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.names)

    def position(self, name: str) -> int:
        """Where the column is. Letter case and spacing count only where they tell two columns apart."""
        found = [number for number, own in enumerate(self.names) if own == name]
        found = found or [number for number, own in enumerate(self.names) if folded(own) == folded(name)]
        if len(found) > 1:
            raise FileError(f"{self.source} has {len(found)} columns named {name!r}; rename all but one")
        if not found and not any(re.search(r"[^\W\deE]", own) for own in self.names):
            raise FileError(f"{self.source} has no header. Add a first line with the names of its columns")
        if not found:
            close = difflib.get_close_matches(name, self.names, n=1)
            raise FileError(
                f"{self.source} has no column {name!r}{f' (did you mean {close[0]!r}?)' if close else ''}. "
                f"Its header has: {listing([own for own in self.names if own])}"
            )
        return found[0]

    def without_empty_rows(self) -> Cells:
        empty = np.ones(len(self), dtype=bool)
        for column in sorted(self.columns, key=is_text):
            if empty.any():
                empty &= is_blank(column)
        if len(self.columns) == 1:
            # In a single column an empty row is a missing value, unless only empty rows follow.
            empty = np.logical_and.accumulate(empty[::-1])[::-1]
        return self.keep(~empty)


def is_column_formats(row: list[str]) -> bool:
    """The widths and types, such as 15s and 14n, that follow the header in the USGS's RDB format."""
    return all(re.fullmatch(r"\d+[sdn]", cell) for cell in row)


def whole(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def is_numeric(cells: pa.Array) -> bool:
    kind = cells.type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def as_text(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_duration(kind):
        # Arrow would give the count without its unit.
        return pa.array(column.to_pandas().astype("string"), pa.string())
    if pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType):
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(column if is_text(column) else column.cast(pa.string()))


def flags(condition: pa.Array) -> Array:
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


def is_blank(column: pa.Array) -> Array:
    if not is_text(column) and not column.null_count:
        return np.zeros(len(column), dtype=bool)
    return ~flags(pc.not_equal(as_text(column), "") if is_text(column) else column.is_valid())


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, int]:
    """The row that names the most wanted columns, and how many. Among equals, the first of the fullest."""
    keys = set(map(folded, wanted))

    def merit(number: int) -> tuple[int, int, int]:
        names = [cell for cell in rows[number] if cell.strip()]
        return len(keys.intersection(map(folded, names))), len(names), -number

    named, _, number = max(map(merit, range(len(rows))))
    return -number, named
