"""Parquet data that is too large for memory, read a part at a time by the rules of any other table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayestensor.files.formats import reading_as
from bayestensor.files.missing import survey
from bayestensor.files.remedies import with_all_flags
from bayestensor.files.tables.cells import Cells, is_text
from bayestensor.files.tables.read import Table, check_codes, interpret_like, settle_table, table_files
from bayestensor.files.tables.reading import Column, Reading, TableOptions
from bayestensor.files.tables.rows import Rows, fatal_gaps, is_usable
from bayestensor.files.tables.sources.parquet import cells_of, is_parquet, open_parquet
from bayestensor.files.tables.values.frames import censoring_name

STREAM_ROWS = 5_000_000
PART_ROWS = 500_000


@dataclass(frozen=True)
class Part:
    """Some row groups, which can be sent to a worker."""

    source: str
    schema: pa.Schema
    groups: list[Any]
    first_row: int
    n_rows: int

    def cells(self, columns: list[str] | None = None) -> Cells:
        with reading_as("Parquet", Path(self.source)):
            table = pa.concat_tables(group.to_table(self.schema, columns) for group in self.groups)
        return cells_of(table, self.source, self.first_row)


def parts_to_stream(paths: Sequence[Path], always: bool = False) -> list[Part]:
    """The parts of a table that is all Parquet and large. For any other, none."""
    files = table_files(paths)
    parts = [part for path in files for part in _parts(path)] if all(map(is_parquet, files)) else []
    return parts if always or sum(part.n_rows for part in parts) > STREAM_ROWS else []


def stream_table(
    parts: list[Part],
    target: str,
    modes: Sequence[str],
    options: TableOptions,
    weight: str | None,
    group: str | None = None,
) -> tuple[Table, Rows]:
    """The first part, which settles how all are read, and the rows of all as a Dask DataFrame.

    One pass counts the gaps, and finds any bad value before the fit begins.
    """
    files = sorted({Path(part.source) for part in parts})
    return with_all_flags(lambda own: _streamed(parts, target, modes, own, weight, group), options, files)


def _streamed(
    parts: list[Part],
    target: str,
    modes: Sequence[str],
    options: TableOptions,
    weight: str | None,
    group: str | None,
) -> tuple[Table, Rows]:
    import dask
    import dask.dataframe

    cells = parts[0].cells()
    first = settle_table([cells], target, modes, options, weight, group)
    # All parts need the same columns, and only a later one may have a value like <0.5.
    targets = [
        replace(own, censoring=censoring_name(own.name))
        if is_text(cells.columns[cells.position(own.name)])
        else own
        for own in first.reading.targets
    ]
    first = replace(first, reading=replace(first.reading, target=targets[0], other_targets=targets[1:]))
    columns = [*first.reading.modes, *targets]
    columns += [Column(first.weight, [first.weight], "number")] if first.weight else []
    roles = [*first.reading.roles, first.unfitted]
    unfitted = [first.group] if first.group and first.unfitted else []
    read = partial(_frame, columns=columns + unfitted, reading=first.reading, options=options)
    gaps, counts, samples = zip(
        *dask.compute(*(dask.delayed(partial(_survey, read, part, roles))() for part in parts)), strict=True
    )
    check_codes(
        {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]},
        columns,
        options,
        parts[0].source,
    )

    starts = np.cumsum([0, *(part.n_rows for part in parts)]).tolist()
    rows = dask.dataframe.from_map(
        _complete_rows, parts, starts[:-1], read=read, roles=roles, meta=_plain(read(parts[0])[:0])
    )
    return first, Rows(rows, starts[-1], sum(counts), sum(gaps))


def _parts(path: Path) -> Iterator[Part]:
    dataset = open_parquet(path.resolve())
    with reading_as("Parquet", path):
        groups = [group for file in dataset.get_fragments() for group in file.split_by_row_group()]
    first_row, n_rows, gathered = 1, 0, []
    for group in groups:
        gathered.append(group)
        n_rows += group.row_groups[0].num_rows
        if n_rows >= PART_ROWS or (n_rows and group is groups[-1]):
            yield Part(str(path), dataset.schema, gathered, first_row, n_rows)
            first_row, n_rows, gathered = first_row + n_rows, 0, []


def _frame(part: Part, columns: list[Column], reading: Reading, options: TableOptions) -> pd.DataFrame:
    cells = part.cells(
        [name for name in part.schema.names if any(name in column.sources for column in columns)]
    )
    return interpret_like([cells], columns, reading, options).frame


def _survey(read: Any, part: Part, roles: list[list[str]]) -> tuple[pd.Series, int, dict[str, Any]]:
    frame = read(part)
    samples = {
        name: survey(values.to_numpy(), 2000) for name, values in frame.select_dtypes("floating").items()
    }
    return fatal_gaps(frame, *roles).sum(), int(is_usable(frame, *roles).sum()), samples


def _complete_rows(part: Part, start: int, read: Any, roles: list[list[str]]) -> pd.DataFrame:
    frame = read(part)
    frame = frame.set_axis(frame.index + start)
    return _plain(frame[is_usable(frame, *roles)])


def _plain(frame: pd.DataFrame) -> pd.DataFrame:
    """Each part has categories of its own, so labels travel as text."""
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), "string[pyarrow]"))
