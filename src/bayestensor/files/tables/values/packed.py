"""Dates and times that are written as one number, such as 202301291830."""

import re
from itertools import groupby

import numpy as np

from bayestensor.files.tables.values import dates
from bayestensor.foundations.typing import Array

YEAR_FIRST = ("YYYYMMDD", "YYYYMMDDhh", "YYYYMMDDhhmm", "YYYYMMDDhhmmss", "YYYYMM", "YYYYDDD")
ORDERED = {
    "dmy": ("DDMMYYYY", "DDMMYY"),
    "mdy": ("MMDDYYYY", "MMDDYY"),
    "ymd": ("YYMMDD", "YYMMDDhh", "YYMMDDhhmm", "YYMMDDhhmmss"),
}
SERIAL = "serial"
"""A spreadsheet's count of days, which is what is left of a date that has lost its format."""
_SERIAL_EPOCH = np.datetime64("1899-12-30", "us")
_SERIAL_DAYS = (10_000, 73_051)
"""1927 to 2099. Smaller numbers are more often years, or days from some other start."""
_DATE_NAME = re.compile(r"(?<![a-z])(date(time)?|timestamp|datum|fecha)(?![a-z])")
_PARTS = {"Y": "year", "M": "month", "D": "day", "h": "hour", "m": "minute", "s": "second"}
_YEARS = (1800, 2200)
_SAMPLE = 1000
# Numbers fit the short forms by chance, so their parts must also vary as those of dates do.
_LEAST_DISTINCT = {"YYYYMM": {"month": 3}, "YYYYDDD": {"year": 2, "day": 10}} | {
    form: {"month": 2, "day": 8} for forms in ORDERED.values() for form in forms
}


def parts_of(numbers: Array, form: str) -> dict[str, Array]:
    parts, rest = {}, numbers
    for letter, run in groupby(reversed(form)):
        rest, parts[_PARTS[letter]] = np.divmod(rest, 10 ** len(list(run)))
    parts["year"] = np.where(rest == 0, parts["year"], np.nan)
    return parts


def moments_of(numbers: Array, form: str) -> Array:
    """NaT where a number does not fit the form. Years of two digits count from 2000."""
    if form == SERIAL:
        days = np.where((numbers >= _SERIAL_DAYS[0]) & (numbers < _SERIAL_DAYS[1]), numbers, np.nan)
        return _SERIAL_EPOCH + np.round(days * 86_400_000).astype("timedelta64[ms]")
    parts = parts_of(numbers, form)
    year = parts["year"] + (0 if "YYYY" in form else 2000)
    is_plausible = (year >= _YEARS[0]) & (year < _YEARS[1]) & (numbers % 1 == 0)
    return dates.from_parts(parts | {"year": np.where(is_plausible, year, np.nan)})


def fitting_forms(name: str, numbers: Array, must_show: bool) -> dict[str | None, str]:
    """The form that all the numbers fit, under None if it begins with the whole year, else for each order.

    With `must_show`, they may be no dates at all, and count as such only where that is beyond chance.
    """
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers) or numbers.min() <= 100:
        return {}
    is_named_a_date = _DATE_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    serial: dict[str | None, str] = {None: SERIAL}
    if not is_named_a_date or np.isnat(moments_of(np.array([numbers.min(), numbers.max()]), SERIAL)).any():
        serial = {}
    if (numbers[:_SAMPLE] % 1).any():
        return serial

    def fits(form: str) -> bool:
        # A run has lost one leading zero at most, unless it is known to be a date.
        if must_show and numbers.max() < 10 ** (len(form) - 2):
            return False
        if any(np.isnat(moments_of(some, form)).any() for some in (numbers[:_SAMPLE], numbers)):
            return False
        least = _LEAST_DISTINCT.get(form, {}) if must_show else {}
        return all(len(np.unique(parts_of(numbers, form)[part])) >= count for part, count in least.items())

    if form := next(filter(fits, YEAR_FIRST), None):
        return {None: form}
    found = {order: next(filter(fits, forms), None) for order, forms in ORDERED.items()}
    return {order: form for order, form in found.items() if form} or serial
