"""What to say of cells that cannot be read, so that following the advice loses no reading."""

import re

import numpy as np

from bayestensor.files.formats import folded
from bayestensor.files.remedies import Refusal, Remedy, flag
from bayestensor.files.tables.cells import Cells, as_text
from bayestensor.foundations.typing import Array

_BEYOND_A_LIMIT = re.compile(r"[<>≤≥].*|n\.?d\.?|b\.?d\.?l\.?|b?lo[dq]|trace|not? ?detect.*", re.IGNORECASE)
_MOST_WORDS = 8


def refuse_unread(cells: Cells, unread: Array, name: str, expected: str, may_be_labels: bool = False) -> None:
    if not unread.any():
        return
    rows = np.flatnonzero(unread)
    text = np.array(as_text(cells.columns[cells.position(name)].take(rows)).fill_null("").to_pylist(), object)
    problem = f"{cells.where(rows[0])}: {text[0][:60]!r} in column {name!r} is not {expected}"
    # The cells of a matrix come as one column without a name, whose first ones are no row.
    if name and (leading := rows[rows < cells.count_rows_of_words()]).size and len(leading) < len(cells):
        raise cells.subheader_refusal(problem, int(leading[-1]))
    if folded(text[0]) == folded(name):
        lines = cells.lines[rows[text == text[0]]]
        raise Refusal(
            f"{problem}. That is the header again; leave it out with {cells.skip_flag(lines)}",
            Remedy(skips=cells.places(lines)),
        )
    if (others := len(rows) - 1) > 0:
        problem += f", nor {'are' if others > 1 else 'is'} {others:,} more of its cells"
    labels = f"; if the column holds labels, add {flag('categorical', name)}" if may_be_labels else ""
    lines, words = cells.lines[rows], list(dict.fromkeys(text))
    to_mend = cells.until_mended(lines)
    if limited := next(filter(_BEYOND_A_LIMIT.fullmatch, words), None):
        advice = (
            f"{limited!r} says that a value lies beyond a limit, and leaving such rows out would bias "
            "the fit. In a target write the limit, as in <0.5; elsewhere give a number"
        )
        raise Refusal(f"{problem}. {advice}{labels}", *to_mend)
    # A cell with a digit in it is a reading in need of repair, and no word for a missing one.
    codes = [word for word in words if not re.search(r"[1-9]", word) or word.startswith("#")]
    if text[0] not in codes or len(codes) > _MOST_WORDS:
        raise Refusal(f"{problem}. {cells.mend_or_skip(lines)}{labels}", *to_mend)
    missing = tuple(f"{name}={code}" if name else code for code in codes)
    flags = tuple(flag("missing", code) for code in missing)
    raise Refusal(
        f"{problem}. {cells.mend_or_skip(lines)}; if it means a missing value, add {' '.join(flags)}{labels}",
        Remedy(flags, {"missing": missing}),
    )
