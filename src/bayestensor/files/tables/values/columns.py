"""From the cells of one file to numbers, dates and labels."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestensor.files.formats import FileError
from bayestensor.files.missing import NO_LABEL, NO_VALUE, Codes
from bayestensor.files.tables.cells import Cells, as_text, flags, folded, is_text
from bayestensor.files.tables.reading import Column, Kind, TableOptions
from bayestensor.files.tables.values import dates, numbers
from bayestensor.files.tables.values.labels import parse_labels
from bayestensor.foundations.typing import Array

_REPEATS_SAMPLE = 10_000
_RUN = 50
"""A column's kind is judged from runs of this many cells, spread along it."""
_LOOKS: dict[Kind, Callable[[pa.Array], Array]] = {
    "date": dates.look_like_dates,
    "time": dates.look_like_clocks,
    "number": numbers.look_like_numbers,
}
_DATE_PARTS = {
    "year": r"y(ea)?r?s?|yyyy",
    "month": r"mo(n|nth)?s?",
    "day": r"d(ay)?s?|dd|doy|jday|day.of.year",
    "hour": r"h(ou)?r?s?|hh",
    "minute": r"min(ute)?s?",
    "second": r"s(ec|econd)?s?|ss",
}
_ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


class Ambiguous(FileError):
    """The file allows two readings. Another file of the same table may settle it."""


class ColumnReader:
    """Reads the columns of one file.

    The decimal mark and the order of day and month come from a flag, else from the file, else from `known`:
    what the model's own table or the sibling files showed. `shown` collects what this file settled.
    """

    def __init__(self, cells: Cells, options: TableOptions, known: dict[str, str | None]) -> None:
        self.cells = cells
        self.shown = {"decimal": cells.decimal} if cells.decimal else {}
        self._options = options
        self._known = known

    def read(self, column: Column) -> tuple[Any, Column]:
        """The values, missing where the cell is, and the column with what they showed about it."""
        sources = [column.name] if self.cells.has(column.name) else column.sources
        if len(sources) > 1:
            return self._joined_dates(column)
        name = sources[0]
        kind = column.kind or self._kind(name)
        return self._each_value_once(name, column, kind) or self._single(name, column, kind)

    def _each_value_once(self, name: str, column: Column, kind: Kind | None) -> tuple[Any, Column] | None:
        """Read the distinct cells of a long column that repeats itself. None leaves it to the plain way."""
        cells = self._cells(name)
        if not is_text(cells) or len(cells) < _REPEATS_SAMPLE or cells.null_count:
            return None
        if len(pc.unique(cells[:_REPEATS_SAMPLE])) > _REPEATS_SAMPLE // 2:
            return None
        encoded = _whole(cells.dictionary_encode())
        lines = self.cells.lines[: len(encoded.dictionary)]
        distinct = replace(self.cells, names=[name], columns=[encoded.dictionary], lines=lines)
        reader = ColumnReader(distinct, self._options, {})
        try:
            values, column = reader._single(name, column, kind)
        except FileError:
            # Only the whole table has the right line, and the other columns that may settle a doubt.
            return None
        self.shown |= reader.shown
        return values.take(encoded.indices.to_numpy()), column

    def _single(self, name: str, column: Column, kind: Kind | None) -> tuple[Any, Column]:
        if kind == "label":
            return parse_labels(self._text(name, NO_LABEL)), replace(column, kind=kind)
        if kind == "date":
            return self._dates(name, column)
        if kind == "time":
            return self._hours(name)[0], replace(column, kind=kind)
        values = self._numbers(name, may_be_labels=column.kind is None)
        if column.kind is None and dates.are_packed_dates(values):
            return dates.from_packed(values), replace(column, kind="date", zoned=False)
        return values, replace(column, kind=kind)

    def _cells(self, name: str) -> pa.Array:
        return self.cells.columns[self.cells.position(name)]

    def _text(self, name: str, blanks: list[str] = NO_VALUE) -> pa.Array:
        text = _whole(as_text(self._cells(name)))
        words = blanks + Codes.of(name, self._options.missing).words
        missing = pc.is_in(text, pa.array(words, text.type))
        return pc.if_else(missing, None, text) if missing.true_count else text

    def _kind(self, name: str) -> Kind | None:
        """What most of the column's cells, or of its distinct ones, look like. Stray words make no labels."""
        cells = self._cells(name)
        if cells.null_count == len(cells):
            return None
        if _is_numeric(cells):
            return "number"
        if pa.types.is_dictionary(cells.type):
            return "label"
        words = NO_VALUE + Codes.of(name, self._options.missing).words
        step = max(len(cells) // 20, _RUN)
        runs = pa.concat_arrays([_whole(cells[start : start + _RUN]) for start in range(0, len(cells), step)])
        for sample in (runs, cells):
            text = as_text(sample).drop_null()
            distinct, counts = pc.value_counts(
                text.filter(~flags(pc.is_in(text, pa.array(words, text.type))))
            ).flatten()
            if len(distinct):
                break
        else:
            return None
        for kind, looks_like in _LOOKS.items():
            alike = looks_like(distinct)
            if max(alike.mean(), np.average(alike, weights=counts)) >= 0.5:
                return kind
        return "label"

    def _numbers(self, name: str, may_be_labels: bool = False) -> Array:
        cells = self._cells(name)
        if _is_numeric(cells) or pa.types.is_boolean(cells.type):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            unread = np.isinf(values)
        else:
            text = self._text(name)
            values = numbers.parse_numbers(text, self._decimal_mark(name, text))
            unread = ~np.isfinite(values) & flags(text.is_valid())
        coded = Codes.of(name, self._options.missing).found_in(values)
        self._refuse_unread(unread & ~coded, name, "a finite number", may_be_labels)
        return np.where(coded, np.nan, values) if coded.any() else values

    def _decimal_mark(self, name: str, text: pa.Array) -> str:
        marks = {self._options.decimal} if self._options.decimal else numbers.decimal_marks(text)
        if not marks:
            return "."
        mark = marks.pop() if len(marks) == 1 else self._settle_decimal_mark(name, text)
        self.shown["decimal"] = mark
        return mark

    def _settle_decimal_mark(self, name: str, text: pa.Array) -> str:
        row = numbers.first_marked(text)
        cell = text[row].as_py()
        samples = (as_text(cells[: numbers.SAMPLE_ROWS]) for cells in self.cells.columns if is_text(cells))
        allowed = (numbers.decimal_marks(part) for part in samples if numbers.look_like_numbers(part).any())
        shown = {marks.pop() for marks in allowed if len(marks) == 1} | set(self.cells.decimal or "")
        # Those who part fields with commas or spaces write decimal points.
        if "." in cell and self.cells.delimiter in (",", " "):
            shown.add(".")
        if mark := shown.pop() if len(shown) == 1 else None if shown else self._known.get("decimal"):
            return mark
        raise Ambiguous(
            f"{self.cells.where(row)}: {cell!r} in column {name!r} may have a decimal mark or a thousands "
            "separator. Name the decimal mark with --decimal point or --decimal comma"
        )

    def _dates(self, name: str, column: Column) -> tuple[Array, Column]:
        cells = self._cells(name)
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            moments = cells.to_numpy(zero_copy_only=False).astype(dates.MOMENT)
            zoned = np.full(len(cells), getattr(cells.type, "tz", None) is not None)
        else:
            text = self._text(name)
            parsed = dates.parse_dates(text)
            moments, zoned = self._settle_date_order(name, text, parsed.readings), parsed.zoned
            unread = np.isnat(moments) & flags(text.is_valid())
            self._refuse_unread(unread, name, "a date like the others, or like 2024-01-31", not column.kind)
        return moments, self._dated(column, moments, zoned)

    def _settle_date_order(self, name: str, text: pa.Array, readings: dict[str | None, Array]) -> Array:
        if None in readings:
            return readings[None]
        order = self._options.date_order
        if order is None:
            counts = {option: dates.count_dates(moments) for option, moments in readings.items()}
            fitting = [str(option) for option, count in counts.items() if count == max(counts.values())]
            order = fitting[0] if len(fitting) == 1 else self._known.get("date_order")
            if order not in fitting:
                first, last = readings[fitting[0]], readings[fitting[-1]]
                differ = (first != last) & ~np.isnat(first)
                if len(fitting) == 2 and not differ.any():
                    return first
                row = int(np.argmax(differ))
                choices = " or ".join(f"--date-order {option} ({_ORDER_WORDS[option]})" for option in fitting)
                raise Ambiguous(
                    f"{self.cells.where(row)}: the date {text[row].as_py()!r} in column {name!r} is "
                    f"ambiguous, and no other date there settles it. Add {choices}"
                )
        self.shown["date_order"] = str(order)
        return readings[order]

    def _dated(self, column: Column, moments: Array, zoned: Array) -> Column:
        """Times with a zone and times without one cannot be put on one axis."""
        known = ~np.isnat(moments)
        if not known.any():
            return column
        expected = bool(zoned[known][0]) if column.zoned is None else column.zoned
        if (odd := known & (zoned != expected)).any():
            raise FileError(
                f"{self.cells.where(int(np.argmax(odd)))}: this time in {column.name!r} has "
                f"{'no' if expected else 'a'} time zone, unlike the times read before it or fitted. "
                "Give all of them a zone, such as +01:00, or none"
            )
        return replace(column, kind="date", zoned=expected)

    def _hours(self, name: str) -> tuple[Array, Array]:
        text = self._text(name)
        hours, zoned = dates.parse_clock(text)
        self._refuse_unread(np.isnan(hours) & flags(text.is_valid()), name, "a time such as 18:30")
        return hours, zoned

    def _joined_dates(self, column: Column) -> tuple[Array, Column]:
        first, *others = column.sources
        if len(others) == 1 and (self._kind(first) == "date" or dates.are_packed_dates(self._numbers(first))):
            return self._day_and_time(column)
        parts = {part: self._numbers(name) for part, name in _date_parts(column).items()}
        moments = dates.from_parts(parts)
        if (unread := np.isnat(moments) & ~np.isnan(sum(parts.values()))).any():
            row = int(np.argmax(unread))
            spelled = ", ".join(f"{part} {values[row]:g}" for part, values in parts.items())
            raise FileError(f"{self.cells.where(row)}: {spelled} is not a date")
        return moments, self._dated(column, moments, np.zeros(len(moments), dtype=bool))

    def _day_and_time(self, column: Column) -> tuple[Array, Column]:
        day, time = column.sources
        days, _ = self._dates(day, Column(day, [day], "date"))
        if self._kind(time) in ("time", "date"):  # 18.30.00 looks like a date
            hours, zoned = self._hours(time)
        else:
            hours, digits = self._bare_hours(time, column.clock_digits)
            column, zoned = replace(column, clock_digits=digits), np.zeros(len(hours), dtype=bool)
        moments = days + dates.duration(hours)
        return moments, self._dated(column, moments, zoned)

    def _bare_hours(self, name: str, digits: int | None) -> tuple[Array, int]:
        """Hours from 18, 1830 or 183000."""
        values = self._numbers(name)
        self._refuse_unread(values % 1 > 0, name, "a time such as 18, 1830 or 18:30")
        if digits is None:
            longest = pc.max(pc.utf8_length(pc.replace_substring_regex(self._text(name), r"\..*", "")))
            digits = min(max(2, (longest.as_py() or 0) + 1) // 2 * 2, 6)
        packed = values * 10.0 ** (6 - digits)
        hours, minutes, seconds = packed // 10_000, packed // 100 % 100, packed % 100
        self._refuse_unread(
            (hours < 0) | (hours > 24) | (minutes > 59) | (seconds > 59), name, "a time of day"
        )
        return hours + minutes / 60 + seconds / 3600, digits

    def _refuse_unread(self, unread: Array, name: str, expected: str, may_be_labels: bool = False) -> None:
        if not unread.any():
            return
        row, others = int(np.argmax(unread)), int(unread.sum()) - 1
        cell = self.cells.row(row)[self.cells.position(name)][:60]
        problem = f"{self.cells.where(row)}: {cell!r} in column {name!r} is not {expected}"
        skip = f"--skip-lines {self.cells.lines[row]}"
        if row == 0 and not others and self.cells.starts_with_words():
            raise FileError(f"{problem}. That looks like a row of units; leave it out with {skip}")
        raise FileError(
            problem
            + (f", nor {'are' if others > 1 else 'is'} {others:,} more of its cells" if others else "")
            + f'. Mend it, or leave it out with {skip}; if it means a missing value, add --missing="{cell}"'
            + (f"; if the column holds labels, add --categorical {name}" if may_be_labels else "")
        )


def _whole(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _is_numeric(cells: pa.Array) -> bool:
    kind = cells.type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _date_parts(column: Column) -> dict[str, str]:
    """Which of the file's columns is which part: by their names if all are customary, else by their order."""
    named = {
        part: source
        for source in column.sources
        for part, pattern in _DATE_PARTS.items()
        if re.fullmatch(pattern, folded(source))
    }
    parts = (
        named if len(named) == len(column.sources) else dict(zip(_DATE_PARTS, column.sources, strict=False))
    )
    if "year" not in parts or len(parts) < len(column.sources):
        raise FileError(
            f"{'+'.join(column.sources)} is not a date: join a date and a time, as in Date+Time, or the "
            "parts from the year down, as in year+month+day+hour"
        )
    return parts
