"""One frame from the cells of several files, which may differ in their conventions."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestensor.files.remedies import of_each
from bayestensor.files.tables.cells import Cells
from bayestensor.files.tables.reading import Column, TableOptions
from bayestensor.files.tables.values.columns import ColumnReader
from bayestensor.files.tables.values.number_columns import Ambiguous


class Read(NamedTuple):
    frame: pd.DataFrame
    columns: list[Column]
    """As they turned out."""
    conventions: dict[str, str]
    """Those that all the files share."""
    notes: list[str]


def read_frame(
    files: list[Cells],
    columns: list[Column],
    targets: Collection[str],
    options: TableOptions,
    known: dict[str, str | None],
) -> Read:
    frames: dict[int, pd.DataFrame] = {}
    seen: dict[str, set[str]] = {}
    notes = [note for cells in files for note in cells.notes]

    def agreed() -> dict[str, str]:
        return {matter: next(iter(found)) for matter, found in seen.items() if len(found) == 1}

    def read(number: int, hints: dict[str, str | None]) -> None:
        nonlocal columns
        reader = ColumnReader(files[number], options, hints)
        frames[number], columns = _frame_of(reader, columns, targets)
        notes.extend(reader.notes)
        for matter, convention in reader.shown.items():
            seen.setdefault(matter, set()).add(convention)

    def read_if_clear(number: int) -> None:
        with suppress(Ambiguous):
            read(number, {})

    of_each(read_if_clear, range(len(files)))
    # A file that is ambiguous by itself gets a second turn, with what the others showed.
    hints = {**known, **dict.fromkeys(seen), **agreed()}
    of_each(lambda number: read(number, hints), sorted(set(range(len(files))) - set(frames)))
    frame = _stacked([frames[number] for number in range(len(files))], columns)
    return Read(frame, columns, agreed(), list(dict.fromkeys(notes)))


def censoring_name(target: str) -> str:
    return f"{target} (censoring)"


def _frame_of(
    reader: ColumnReader, columns: list[Column], targets: Collection[str]
) -> tuple[pd.DataFrame, list[Column]]:
    values: dict[str, Any] = {}
    sides, found = {}, []
    for column in columns:
        if column.name in targets and len(column.sources) == 1:
            values[column.name], own = reader.censored_numbers(column.name)
            if own is not None or column.censoring:
                column = replace(column, censoring=censoring_name(column.name))
                sides[censoring_name(column.name)] = (
                    np.zeros(len(reader.cells), np.int8) if own is None else own
                )
        else:
            values[column.name], column = reader.read(column)
        found.append(column)
    return pd.DataFrame(values | sides, copy=False), found


def _stacked(frames: list[pd.DataFrame], columns: list[Column]) -> pd.DataFrame:
    if len(frames) == 1:
        return frames[0]
    for column in columns:
        filled = [frame[column.name] for frame in frames if frame[column.name].notna().any()]
        if column.kind == "label" and filled:
            dtype = pd.CategoricalDtype(sorted({label for part in filled for label in part.cat.categories}))
        else:
            dtype = filled[0].dtype if filled else float
        for frame in frames:
            frame[column.name] = frame[column.name].astype(dtype)
    for name in filter(None, (column.censoring for column in columns)):
        frames = [frame if name in frame else frame.assign(**{name: np.int8(0)}) for frame in frames]
    return pd.concat(frames, ignore_index=True)
