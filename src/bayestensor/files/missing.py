"""Missing-value codes: those that the user names, and those that give themselves away."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bayestensor.files.formats import folded
from bayestensor.files.remedies import Refusal, Remedy, flag
from bayestensor.foundations.typing import Array

# "NA" and "None" are names too, so among labels only the first group is missing.
NO_LABEL = ["", "NaN", "nan", "#N/A", "N/A", "n/a", "NULL", "<NA>"]
NO_VALUE = [*NO_LABEL, "NA", "na", "NAN", "-nan", "NaT", "null", "None", "---"]
SURVEY_SIZE = 20_000

_CUSTOMARY = re.compile(r"-99(\.9+)?|-?9{3,}(\.9+)?|-?3276[78]|65535|-[1-9]00+|-(777|888)\d*")
_FILL_VALUES_START = 1e20
_MANY_VALUES = 10


@dataclass(frozen=True)
class Codes:
    """What `--missing` says about one column or array."""

    words: list[str]
    numbers: list[float]
    all_real: bool

    @classmethod
    def of(cls, name: str, missing: Iterable[str]) -> Codes:
        """Each entry is `CODE`, `COLUMN=CODE` or `none`."""
        entries = (entry.rpartition("=") for entry in missing)
        words = [code.strip() for column, _, code in entries if not column or folded(column) == folded(name)]
        plain = (word.replace(",", ".").replace("−", "-") for word in words)
        numbers = [
            float(word) for word in plain if re.fullmatch(r"[-+]?(\d+\.?\d*([eE][-+]?\d+)?|inf)", word)
        ]
        return cls([word for word in words if word != "none"], numbers, "none" in words)

    def found_in(self, values: Array) -> Array:
        if not self.numbers:
            return np.zeros(values.shape, dtype=bool)
        # A code such as -999.9 is a slightly different number once it has been through single precision.
        with np.errstate(over="ignore"):
            single = np.array(self.numbers, dtype=np.float32).astype(np.float64)
        return np.isin(values, [*self.numbers, *single[np.isfinite(single)]])


def survey(values: Array, size: int = SURVEY_SIZE) -> Array:
    """Enough of `values` to show a code: a sample, and every value beyond the sample's range."""
    flat = values.ravel(order="K")
    if len(flat) <= size:
        return flat
    sample = flat[np.random.default_rng(0).integers(len(flat), size=size)]
    ends = [np.fmin.reduce(sample), np.fmax.reduce(sample)]
    parts = np.array_split(flat, len(flat) // 2**18 + 1)
    # A value that a sparse sample meets is, as a rule, a repeated one.
    return np.concatenate(
        [sample, ends, ends, *(part[(part < ends[0]) | (part > ends[1])] for part in parts)]
    )


def refuse_suspect_code(
    values: Array, place: str, column: str | None = None, others: Iterable[Array] = ()
) -> None:
    """Refuse an extreme value that stands apart from the rest as only a code does.

    `others` are the table's other columns, in which that value may be real.
    """
    if (suspect := _suspect(values)) is None:
        return
    code, repeats, rest = suspect
    is_real_elsewhere = any(code in other and (_suspect(other) or [None])[0] != code for other in others)
    is_general = not column or (code < 0 and _is_customary(code) and not is_real_elsewhere)
    missing = _spelled(code) if is_general else f"{column}={_spelled(code)}"
    raise Refusal(
        f"{place} holds {_spelled(code)}{' repeatedly' if repeats > 1 else ''}, far from its other values "
        f"({rest.min():.6g} to {rest.max():.6g}). If that stands for a missing value, add "
        f"{flag('missing', missing)}; if the values are real, add --missing=none",
        Remedy((flag("missing", missing),), {"missing": (missing,)}),
    )


def _suspect(values: Array) -> tuple[float, int, Array] | None:
    """The code, how often it occurs, and the other values."""
    distinct, counts = np.unique(values[np.isfinite(values)].astype(np.float64), return_counts=True)
    for ordered, repeats in ((distinct, counts), (distinct[::-1], counts[::-1])):
        # Codes come in families, such as -999 and -998, so the outermost few are each held to the rest.
        for rank in range(min(3, len(ordered) - 2)):
            found = float(ordered[rank]), int(repeats[rank]), ordered[rank + 1 :]
            if _stands_apart(*found):
                return found
    return None


def _stands_apart(code: float, repeats: int, rest: Array) -> bool:
    gap = abs(code - rest[0])
    # The far end of the rest may hold another code.
    spread = abs(rest[len(rest) * 9 // 10] - rest[0])
    if abs(code) >= _FILL_VALUES_START:
        return bool(gap > 1e6 * spread)
    if _is_customary(code):
        alone_negative = code < 0 <= rest.min() and gap > 3 * spread / len(rest)
        if repeats == 1:
            return bool(gap > 5 * spread)
        # A positive one may be the top of an instrument's scale, reached by a long tail.
        below_dense_values = code < min(rest[0], 0) and len(rest) >= 5 * _MANY_VALUES and gap > spread / 5
        return bool(gap > spread or alone_negative or below_dense_values)
    return bool(repeats > 2 and len(rest) >= _MANY_VALUES and gap > 5 * abs(rest[-1] - rest[0]))


def _is_customary(code: float) -> bool:
    return _CUSTOMARY.fullmatch(_spelled(code)) is not None


def _spelled(code: float) -> str:
    with np.errstate(over="ignore"):
        single = np.float32(code)
    return (str(single) if float(single) == code else repr(code)).removesuffix(".0")
