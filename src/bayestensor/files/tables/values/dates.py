"""Dates and times of day as people write them. Each distinct day and clock time is parsed once."""

import contextlib
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayestensor.files.tables.cells import flags
from bayestensor.foundations.typing import Array

MOMENT = "datetime64[us]"

# Formats are matched after every run of punctuation has become one space.
_PLAIN_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")
_MONTH_FORMATS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y")
_ORDERED_FORMATS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_OUTLINES = {"%Y": r"\d{4}", "%b": "[A-Za-z]{3}", "%B": "[A-Za-z]+"}
_DAY_AND_CLOCK = r"^(?P<day>.*?)(?:[T ]\s*(?P<clock>\d{1,2}:\d\d.*))?$"
_CLOCK = re.compile(
    r"(?P<hour>\d+)(?::|\.(?=\d\d\.))(?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:[.,]\d+)?))?\s*"
    r"(?:(?P<half>[ap])\.?m\.?)?\s*"
    r"(?P<zone>z|utc|gmt|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?",
    re.IGNORECASE,
)
_YEAR = r"(1[6-9]|2[01])\d\d"
_PACKED_STAMP = (
    r"^(\d{4})(\d\d)(\d\d)[-T_ ]?"
    r"(\d\d):?(\d\d)?:?(\d\d(?:\.\d+)?)?(Z|[-+]\d\d:?\d\d)?$"
)
_DATE_LIKE = (
    rf"^({_YEAR}[01]\d[0-3]\d([-T_ ]\d\d|\d+[:Z])"
    rf"|\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|{_YEAR}[-/年]\d|\d{{1,2}}[-/]{_YEAR}$"
    rf"|(\pL+,? )?\d{{1,2}}[-./ ]*\pL{{3,}}[-./ ]*\d\d|\pL{{3,}}\.? \d{{1,2}},? {_YEAR}"
    rf"|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*[- ]{_YEAR}$)"
)


@dataclass(frozen=True)
class Dates:
    readings: dict[str | None, Array]
    """The moments (NaT where unreadable) under each order of day and month; under None if none is needed."""
    zoned: Array
    """Which cells gave a time zone. Their moments are in UTC."""
    short_years: Array
    """Which cells have a year of two digits, whose century is still to be settled."""


def parse_dates(text: pa.Array) -> Dates:
    if flags(pc.match_substring_regex(text[:100], _PACKED_STAMP)).any():
        text = pc.replace_substring_regex(text, _PACKED_STAMP, r"\1-\2-\3 \4:\5:\6\7")
        text = pc.replace_substring_regex(text, "::", ":00:")
        text = pc.replace_substring_regex(text, r":$|:([Z+-])", r":00\1")
    for zone in (None, "UTC"):
        # Arrow is slow to refuse a long column, so the first cells go first.
        with contextlib.suppress(pa.ArrowInvalid):
            text[:100].cast(pa.timestamp("us", zone))
            moments = text.cast(pa.timestamp("us", zone)).to_numpy(zero_copy_only=False)
            return Dates({None: moments}, np.full(len(text), zone is not None), np.zeros(len(text), bool))

    parts = pc.extract_regex(text.fill_null(""), _DAY_AND_CLOCK).fill_null({"day": "", "clock": ""})
    clock = pc.if_else(pc.equal(parts.field("clock"), ""), "0:00", parts.field("clock"))
    hours, zoned = parse_clock(clock)
    days = parts.field("day").dictionary_encode()
    spelled = days.dictionary.to_pandas().str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
    spelled = spelled.str.replace(r"[-/.,\s年月日]+", " ", regex=True).str.strip()

    plain = _first_fitting(spelled, _PLAIN_FORMATS + _MONTH_FORMATS)
    ordered = {order: _first_fitting(spelled, formats) for order, formats in _ORDERED_FORMATS.items()}
    # Forms are not mixed: a spreadsheet that converted only some of a column's dates has swapped their parts.
    needs_order = max(map(count_dates, ordered.values())) > count_dates(plain)
    readings: dict[str | None, Array] = {**ordered} if needs_order else {None: plain}  # type: ignore[dict-item]
    rows = days.indices.to_numpy()
    is_short = ~spelled.str.contains(r"\d{4}").to_numpy(bool)[rows]
    return Dates({order: found[rows] + duration(hours) for order, found in readings.items()}, zoned, is_short)


def parse_clock(text: pa.Array) -> tuple[Array, Array]:
    """Hours after midnight (UTC if there is a zone; NaN if unreadable), and which cells had a zone."""
    encoded = text.fill_null("").dictionary_encode()
    matches = [_CLOCK.fullmatch(clock) for clock in encoded.dictionary.to_pylist()]
    hours = np.array([_hours(match) if match else np.nan for match in matches])
    zoned = np.array([bool(match and match["zone"]) for match in matches], dtype=bool)
    rows = encoded.indices.to_numpy()
    return hours[rows], zoned[rows]


def from_parts(parts: dict[str, Array]) -> Array:
    """Moments from year and month or day, and finer parts. A day with no month counts through the year."""
    year, month, day = (parts.get(name, np.ones(1)) for name in ("year", "month", "day"))
    valid = (year >= 1000) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 366)
    valid &= (year % 1 == 0) & (month % 1 == 0) & (day % 1 == 0)
    hours = np.zeros(len(year))
    for name, limit, per_hour in (("hour", 24, 1), ("minute", 59, 60), ("second", 60, 3600)):
        if name in parts:
            valid &= (parts[name] >= 0) & (parts[name] <= limit)
            hours += parts[name] / per_hour
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + np.where(valid, day - 1, 0).astype(np.int64)
    period = "datetime64[M]" if "month" in parts else "datetime64[Y]"
    valid &= days.astype(period) == months.astype(period)
    return days.astype(MOMENT) + duration(np.where(valid, hours, np.nan))


def parse_durations(text: pa.Array) -> Array:
    """NaT where a cell is unreadable, or a bare number whose unit nobody knows."""
    spelled = pc.if_else(pc.match_substring_regex(text, r"\d *[:A-DF-Za-df-z]"), text, None)
    return pd.to_timedelta(spelled.to_pandas(), errors="coerce").to_numpy("timedelta64[ns]")


def duration(hours: Array) -> Array:
    return np.round(hours * 3.6e9).astype("timedelta64[us]")


def count_dates(moments: Array) -> int:
    return int((~np.isnat(moments)).sum())


def look_like_dates(text: pa.Array) -> Array:
    return flags(pc.match_substring_regex(text, _DATE_LIKE))


def look_like_durations(text: pa.Array) -> Array:
    return flags(pc.match_substring_regex(text, r"^-?\d+ days?,? \+?\d+:\d\d"))


def look_like_clocks(text: pa.Array) -> Array:
    return flags(pc.match_substring_regex(text, r"^\d+:\d\d"))


def _first_fitting(spelled: pd.Series, formats: tuple[str, ...]) -> Array:
    days = np.full(len(spelled), "NaT", dtype=MOMENT)
    for form in formats:
        # pandas is slow to refuse, so it is only shown what has the format's outline.
        outline = re.sub("%.", lambda code: _OUTLINES.get(code[0], r"\d\d?"), form)
        rows = np.isnat(days) & spelled.str.fullmatch(outline).to_numpy(bool)
        if rows.any():
            days[rows] = pd.to_datetime(spelled[rows], format=form, errors="coerce").to_numpy(MOMENT)
    return days


def _hours(clock: re.Match[str]) -> float:
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"].lower() == "p")
    offset = int(clock["zone_hour"] or 0) + int(clock["zone_minute"] or 0) / 60
    seconds = float((clock["second"] or "0").replace(",", "."))
    return hour + int(clock["minute"]) / 60 + seconds / 3600 + (offset if clock["sign"] == "-" else -offset)
