"""From the names that the user gives to the columns of a file."""

import re
from collections.abc import Sequence

from bayestensor.files.tables.cells import Cells
from bayestensor.files.tables.reading import Column

_MOST_PIECES = 5


def pieces(target: str) -> list[str]:
    return [piece.strip().strip('"') for piece in target.split(",")]


def possible_names(given: Sequence[str]) -> set[str]:
    """All that a list may mean, since its commas may part two names or lie within one."""
    joined = (",".join(given[at : at + n]) for at in range(len(given)) for n in range(1, _MOST_PIECES + 1))
    return {part for name in joined for part in (name, *re.split(r"[=+]", name))}


def columns_named(given: Sequence[str], cells: Cells) -> list[Column]:
    """The columns of a list. Pieces that name nothing are joined again where together they do."""
    columns, at = [], 0
    while at < len(given):
        counts = range(1, min(_MOST_PIECES, len(given) - at) + 1)
        found = [n for n in counts if _is_named(",".join(given[at : at + n]), cells)] or [1]
        # "Temp" and "Temp, °C" may both be there, and the next piece shows which is meant.
        ends_well = (n for n in found if at + n == len(given) or _begins_a_name(given[at + n :], cells))
        count = next(ends_well, found[-1])
        columns.append(column_named(",".join(given[at : at + count]), cells))
        at += count
    return columns


def column_named(spec: str, cells: Cells) -> Column:
    """A column, or `[NAME=]COLUMN+COLUMN...` for a date in parts."""
    name, _, joined = spec.rpartition("=")
    parts = joined.split("+")
    if cells.has(spec) or len(parts) == 1:
        own = cells.names[cells.position(spec)]
        return Column(own, [own])
    sources = [cells.names[cells.position(part)] for part in parts]
    # A name that the file also has would be read in place of the parts.
    return Column(name if name and not cells.has(name) else "+".join(sources), sources)


def _is_named(spec: str, cells: Cells) -> bool:
    return cells.has(spec) or ("+" in spec and all(map(cells.has, spec.rpartition("=")[2].split("+"))))


def _begins_a_name(given: Sequence[str], cells: Cells) -> bool:
    return any(_is_named(",".join(given[:n]), cells) for n in range(1, _MOST_PIECES + 1))
