"""Numbers as people write them: with a decimal point or comma, and with or without groups of thousands."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestensor.files.tables.cells import flags
from bayestensor.foundations.typing import Array

SAMPLE_ROWS = 1000

_GROUPING = {".": "[, '’\u00a0\u2009\u202f]", ",": "[. '’\u00a0\u2009\u202f]"}
_NUMBER = {
    mark: rf"^[-+−]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+−]?\d+)?$"
    for mark, group in _GROUPING.items()
}
# Also "<0.5", "(3)", "12%" and "4.2 kg", but not labels such as "3A".
_NUMBER_LIKE = (
    r"^[^\pL\d#]{0,3}(\d[\d.,'’\pZ]*([eE][-+]?\d+)?([^\pL\d]{1,2}|[ °][^\d]{1,7})?|\d+[.,]\d+\pL{1,4})$"
)


def parse_numbers(text: pa.Array, mark: str) -> Array:
    """The values, with NaN where a cell is null or is not a number with this decimal mark."""
    with contextlib.suppress(pa.ArrowInvalid):
        if mark == ".":
            return _floats(text)
        if not _contain(text, ".").any():
            return _floats(pc.replace_substring(text, ",", "."))
    plain = pc.replace_substring_regex(text, _GROUPING[mark], "")
    plain = pc.replace_substring(pc.replace_substring(plain, mark, "."), "−", "-")
    return _floats(pc.if_else(pc.match_substring_regex(text, _NUMBER[mark]), plain, None))


def decimal_marks(text: pa.Array) -> set[str]:
    """The decimal marks that the cells allow: none if no cell has one, both if all are like 1.234."""
    allowed: set[str] = set()
    for part in (text[:SAMPLE_ROWS], text):
        marked = part.filter(_contain(part, ".") | _contain(part, ","))
        point, comma = (flags(pc.match_substring_regex(marked, _NUMBER[mark])) for mark in ".,")
        if (point != comma).any():
            return {"." if point.sum() >= comma.sum() else ","}
        allowed = {".", ","} if point.any() else set()
    return allowed


def first_marked(text: pa.Array) -> int:
    return int(np.argmax(_contain(text, ".") | _contain(text, ",")))


def look_like_numbers(text: pa.Array) -> Array:
    return flags(pc.match_substring_regex(text, _NUMBER_LIKE))


def _contain(text: pa.Array, mark: str) -> Array:
    return flags(pc.match_substring(text, mark))


def _floats(text: pa.Array) -> Array:
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
