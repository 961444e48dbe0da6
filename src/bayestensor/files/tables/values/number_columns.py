"""The columns of one file as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestensor.files.missing import NO_VALUE, Codes
from bayestensor.files.remedies import Refusal, Remedy
from bayestensor.files.tables.cells import Cells, as_text, flags, is_numeric, is_text, whole
from bayestensor.files.tables.reading import TableOptions
from bayestensor.files.tables.values import numbers
from bayestensor.files.tables.values.unread import refuse_unread
from bayestensor.foundations.typing import Array

_LIMITS = {-1: r"^(<=?|≤)\s*", 1: r"^(>=?|≥)\s*"}
_FOOTNOTE = r"(\d) ?[*#†‡]{1,2}$"


class Ambiguous(Refusal):
    """The file allows two readings. Another file of the same table may settle it."""


class NumberReader:
    """Reads the numbers of one file.

    The decimal mark and the order of day and month come from a flag, else from the file, else from `known`:
    what the model's own table or the sibling files showed. `shown` collects what this file settled.
    """

    def __init__(self, cells: Cells, options: TableOptions, known: dict[str, str | None]) -> None:
        self.cells, self.options, self.known = cells, options, known
        self.shown = {"decimal": cells.decimal} if cells.decimal else {}
        self.notes: list[str] = []

    def column(self, name: str) -> pa.Array:
        return self.cells.columns[self.cells.position(name)]

    def text(self, name: str, blanks: list[str] = NO_VALUE) -> pa.Array:
        text = whole(as_text(self.column(name)))
        words = blanks + Codes.of(name, self.options.missing).words
        missing = pc.is_in(text, pa.array(words, text.type))
        return pc.if_else(missing, None, text) if missing.true_count else text

    def numbers(self, name: str, may_be_labels: bool = False) -> Array:
        return self._numbers(name, None, may_be_labels)

    def censored_numbers(self, name: str) -> tuple[Array, Array | None]:
        """The values or limits and, if any is like <0.5 or >100, which are: −1 below, +1 above, else 0."""
        if not is_text(self.column(name)):
            return self.numbers(name), None
        text = self.text(name)
        if not flags(pc.match_substring_regex(text, "^[<>≤≥]")).any():
            return self._numbers(name, text, False), None
        sides = sum(side * flags(pc.match_substring_regex(text, sign)) for side, sign in _LIMITS.items())
        values = self._numbers(name, pc.replace_substring_regex(text, "|".join(_LIMITS.values()), ""), False)
        return values, np.where(np.isnan(values), 0, sides).astype(np.int8)

    def _numbers(self, name: str, text: pa.Array | None, may_be_labels: bool) -> Array:
        cells = self.column(name)
        if is_numeric(cells) or pa.types.is_boolean(cells.type):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            unread = np.isinf(values)
        else:
            text = self._without_footnotes(name, self.text(name) if text is None else text)
            values = numbers.parse_numbers(text, self._decimal_mark(name, text))
            unread = ~np.isfinite(values) & flags(text.is_valid())
        coded = Codes.of(name, self.options.missing).found_in(values)
        refuse_unread(self.cells, unread & ~coded, name, "a finite number", may_be_labels)
        return np.where(coded, np.nan, values) if coded.any() else values

    def _without_footnotes(self, name: str, text: pa.Array) -> pa.Array:
        """Weather services mark an estimate as 18.9*."""
        marked = flags(pc.match_substring_regex(text, _FOOTNOTE))
        if not marked.any():
            return text
        example = text[int(marked.argmax())].as_py()
        self.notes.append(
            f"Values with a footnote mark, such as {example!r} in {name or 'a matrix'}, were read without it."
        )
        return pc.replace_substring_regex(text, _FOOTNOTE, r"\1")

    def _decimal_mark(self, name: str, text: pa.Array) -> str:
        marks = {self.options.decimal} if self.options.decimal else numbers.decimal_marks(text)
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
        if mark := shown.pop() if len(shown) == 1 else None if shown else self.known.get("decimal"):
            return mark
        raise Ambiguous(
            f"{self.cells.where(row)}: {cell!r} in column {name!r} may have a decimal mark or a thousands "
            "separator. Name the decimal mark with --decimal point or --decimal comma",
            Remedy(("--decimal point or --decimal comma",), {"decimal": "." if "." in cell else ","}),
        )
