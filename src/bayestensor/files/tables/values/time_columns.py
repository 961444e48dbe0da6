"""The columns of one file as dates, times of day and durations."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestensor.files.formats import FileError, folded
from bayestensor.files.remedies import Refusal, Remedy
from bayestensor.files.tables.cells import flags, is_numeric
from bayestensor.files.tables.reading import Column, Kind
from bayestensor.files.tables.values import centuries, dates, packed
from bayestensor.files.tables.values.number_columns import Ambiguous, NumberReader
from bayestensor.files.tables.values.unread import refuse_unread
from bayestensor.foundations.typing import Array

_DATE_PARTS = {
    "year": r"y(ea)?r?s?|yy(yy)?",
    "month": r"mo(n|nth)?s?",
    "day": r"d(ay)?s?|dd|doy|jday|day.of.year",
    "hour": r"h(ou)?r?s?|hh",
    "minute": r"min(ute)?s?",
    "second": r"s(ec|econd)?s?|ss",
}
_ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_ONE_NUMBER = r"^\d{3,}([.,]\d+)?$"
_A_DATE = "a date like the others, or like 2024-01-31"


class TimeReader(NumberReader):
    def dates(self, name: str, column: Column) -> tuple[Array, Column]:
        cells = self.column(name)
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            moments = cells.to_numpy(zero_copy_only=False).astype(dates.MOMENT)
            zoned = np.full(len(cells), getattr(cells.type, "tz", None) is not None)
            return moments, self._dated(column, moments, zoned)
        text = self.text(name)
        is_digits = is_numeric(cells) or pc.all(pc.match_substring_regex(text[:100], _ONE_NUMBER)).as_py()
        if is_digits and (dated := self.packed_dates(name, self.numbers(name), column)):
            return dated
        parsed = dates.parse_dates(text)
        moments = parsed.readings[self._settle_date_order(name, parsed.readings)]
        refuse_unread(self.cells, np.isnat(moments) & flags(text.is_valid()), name, _A_DATE, not column.kind)
        moments = self._in_their_century(moments, parsed.short_years, name, column)
        return moments, self._dated(column, moments, parsed.zoned)

    def packed_dates(self, name: str, values: Array, column: Column) -> tuple[Array, Column] | None:
        """None if the numbers are no dates."""
        is_open = column.kind is None
        if is_open and self.options.date_order == "none":
            return None
        form = column.packed
        if not form or (np.isnat(packed.moments_of(values, form)) != np.isnan(values)).any():
            forms = packed.fitting_forms(name, values, must_show=is_open)
            if self.options.date_order in _ORDER_WORDS and None not in forms:
                forms = {order: form for order, form in forms.items() if order == self.options.date_order}
            if not forms:
                return None
            readings = {order: packed.moments_of(values, form) for order, form in forms.items()}
            form = forms[self._settle_date_order(name, readings, may_be_numbers=is_open)]
        moments = packed.moments_of(values, form)
        if form == packed.SERIAL:
            advice = "; --date-order none keeps them numbers" if is_open else ""
            self.notes.append(f"The numbers in {name} were read as a spreadsheet's dates{advice}.")
        moments = self._in_their_century(moments, np.full(len(values), form.count("Y") == 2), name, column)
        return moments, self._dated(replace(column, packed=form), moments, np.zeros(len(values), dtype=bool))

    def hours(self, name: str) -> tuple[Array, Array]:
        text = self.text(name)
        hours, zoned = dates.parse_clock(text)
        refuse_unread(self.cells, np.isnan(hours) & flags(text.is_valid()), name, "a time such as 18:30")
        return hours, zoned

    def durations(self, name: str) -> Array:
        if pa.types.is_duration((cells := self.column(name)).type):
            return cells.to_numpy(zero_copy_only=False).astype("timedelta64[ns]")
        text = self.text(name)
        spans = dates.parse_durations(text)
        refuse_unread(self.cells, np.isnat(spans) & flags(text.is_valid()), name, "a duration such as 90min")
        return spans

    def joined_dates(self, column: Column, kinds: list[Kind | None]) -> tuple[Array, Column]:
        """`kinds` are those of its first two parts."""
        first, *others = column.sources
        if len(others) == 1 and (kinds[0] == "date" or (self.numbers(first) >= 10_000).any()):
            return self._day_and_time(column, kinds[1])
        parts = {part: self.numbers(name) for part, name in _date_parts(column).items()}
        is_short = (parts["year"] >= 0) & (parts["year"] < 100)
        moments = dates.from_parts(parts | {"year": parts["year"] + 2000 * is_short})
        if (unread := np.isnat(moments) & ~np.isnan(sum(parts.values()))).any():
            row, lines = int(np.argmax(unread)), self.cells.lines[unread]
            spelled = ", ".join(f"{part} {values[row]:g}" for part, values in parts.items())
            raise Refusal(
                f"{self.cells.where(row)}: {spelled} is not a date. {self.cells.mend_or_skip(lines)}",
                *self.cells.until_mended(lines),
            )
        moments = self._in_their_century(moments, is_short, _date_parts(column)["year"], column)
        return moments, self._dated(column, moments, np.zeros(len(moments), dtype=bool))

    def _settle_date_order(
        self, name: str, readings: dict[str | None, Array], may_be_numbers: bool = False
    ) -> str | None:
        if None in readings:
            return None
        order = self.options.date_order
        if order not in readings:
            counts = {option: dates.count_dates(moments) for option, moments in readings.items()}
            fitting = [str(option) for option, count in counts.items() if count == max(counts.values())]
            order = fitting[0] if len(fitting) == 1 and not may_be_numbers else self.known.get("date_order")
            if order not in fitting:
                first, last = readings[fitting[0]], readings[fitting[-1]]
                differ = (first != last) & ~np.isnat(first)
                if len(fitting) == 2 and not differ.any() and not may_be_numbers:
                    return fitting[0]
                raise self._open_order(name, int(np.argmax(differ)), fitting, may_be_numbers)
        self.shown["date_order"] = str(order)
        return order

    def _open_order(self, name: str, row: int, orders: list[str], may_be_numbers: bool) -> Ambiguous:
        cell = self.cells.row(row)[self.cells.position(name)]
        choices = " or ".join(f"--date-order {order} ({_ORDER_WORDS[order]})" for order in orders)
        problem = (
            f"{cell!r} and the other numbers in column {name!r} look like dates. If they are, add {choices}; "
            "if not, add --date-order none"
            if may_be_numbers
            else f"the date {cell!r} in column {name!r} is ambiguous, and no other date there settles it. "
            f"Add {choices}"
        )
        return Ambiguous(f"{self.cells.where(row)}: {problem}", Remedy((choices,), {"date_order": orders[0]}))

    def _in_their_century(self, moments: Array, is_short: Array, name: str, column: Column) -> Array:
        if not (is_short := is_short & ~np.isnat(moments)).any():
            return moments
        given = self.options.first_year or column.first_year
        first = given or centuries.first_year_shown_by(centuries.years_of(moments[is_short]))
        if first is None:
            row = int(np.argmax(is_short))
            raise Refusal(
                f"{self.cells.where(row)}: the years in column {name!r} have two digits, and do not show "
                "their century. Name the earliest, as in --first-year 1920",
                Remedy(("--first-year YEAR",), {"first_year": 1950}),
            )
        if not given:
            self.notes.append(
                f"Years of two digits in {name} were taken to lie in {first} to {first + 99}; "
                "--first-year moves that."
            )
        return np.where(is_short, centuries.from_year(first, moments), moments)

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

    def _day_and_time(self, column: Column, time_kind: Kind | None) -> tuple[Array, Column]:
        day, time = column.sources
        days, own = self.dates(day, replace(column, name=day, kind="date", zoned=None))
        column = replace(column, packed=own.packed)
        if time_kind in ("time", "date"):  # 18.30.00 looks like a date
            hours, zoned = self.hours(time)
            moments = days + dates.duration(hours)
        elif time_kind == "duration":
            moments, zoned = (
                (days + self.durations(time)).astype(dates.MOMENT),
                np.zeros(len(days), dtype=bool),
            )
        else:
            hours, digits = self._bare_hours(time, column.clock_digits)
            column, zoned = replace(column, clock_digits=digits), np.zeros(len(hours), dtype=bool)
            moments = days + dates.duration(hours)
        return moments, self._dated(column, moments, zoned)

    def _bare_hours(self, name: str, digits: int | None) -> tuple[Array, int]:
        """Hours from 18, 1830 or 183000."""
        values = self.numbers(name)
        refuse_unread(self.cells, values % 1 > 0, name, "a time such as 18, 1830 or 18:30")
        if digits is None:
            longest = pc.max(pc.utf8_length(pc.replace_substring_regex(self.text(name), r"\..*", "")))
            digits = min(max(2, (longest.as_py() or 0) + 1) // 2 * 2, 6)
        clock = values * 10.0 ** (6 - digits)
        hours, minutes, seconds = clock // 10_000, clock // 100 % 100, clock % 100
        is_impossible = (hours < 0) | (hours > 24) | (minutes > 59) | (seconds > 59)
        refuse_unread(self.cells, is_impossible, name, "a time of day")
        return hours + minutes / 60 + seconds / 3600, digits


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
