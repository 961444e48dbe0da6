"""The century of years that are written with two digits."""

import datetime

import numpy as np

from bayestensor.foundations.typing import Array


def years_of(moments: Array) -> Array:
    return moments.astype("datetime64[Y]").astype(np.int64) + 1970


def first_year_shown_by(years: Array) -> int | None:
    """The first of the hundred years in which these fall, or None if they do not settle it.

    Readings lie in the past, so these are the hundred up to next year. That is in doubt if it would tear a
    run of years apart, as it would 1920 to 1984 or 2020 to 2050.
    """
    first = datetime.date.today().year + 2 - 100
    offsets = np.unique((years - first) % 100)
    torn, widest = offsets[0] + 100 - offsets[-1], np.diff(offsets).max(initial=0)
    return first if torn > max(1, widest / 2) else None


def from_year(first: int, moments: Array) -> Array:
    """The moments, moved by whole centuries into the hundred years from `first`."""
    years, months = years_of(moments), moments.astype("datetime64[M]")
    shift = np.where(np.isnat(moments), 0, first + (years - first) % 100 - years)
    return (months + 12 * shift).astype(moments.dtype) + (moments - months)
