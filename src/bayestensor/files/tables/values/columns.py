"""From the cells of one file to numbers, dates and labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestensor.files.formats import FileError
from bayestensor.files.missing import NO_LABEL, NO_VALUE, Codes
from bayestensor.files.tables.cells import as_text, flags, is_numeric, is_text, whole
from bayestensor.files.tables.reading import Column, Kind
from bayestensor.files.tables.values import dates, numbers
from bayestensor.files.tables.values.labels import parse_labels
from bayestensor.files.tables.values.time_columns import TimeReader
from bayestensor.foundations.typing import Array

_REPEATS_SAMPLE = 10_000
_RUN = 50
"""A column's kind is judged from runs of this many cells, spread along it."""
_LOOKS: dict[Kind, Callable[[pa.Array], Array]] = {
    "duration": dates.look_like_durations,
    "date": dates.look_like_dates,
    "time": dates.look_like_clocks,
    "number": numbers.look_like_numbers,
}


class ColumnReader(TimeReader):
    """Reads the columns of one file, each as the kind that it has or shows."""

    def read(self, column: Column) -> tuple[Any, Column]:
        """The values, missing where the cell is, and the column with what they showed about it."""
        sources = [column.name] if self.cells.has(column.name) else column.sources
        if len(sources) > 1:
            return self.joined_dates(column, list(map(self._kind, sources[:2])))
        name = sources[0]
        kind = column.kind or self._kind(name)
        return self._each_value_once(name, column, kind) or self._single(name, column, kind)

    def _each_value_once(self, name: str, column: Column, kind: Kind | None) -> tuple[Any, Column] | None:
        """Read the distinct cells of a long column that repeats itself. None leaves it to the plain way."""
        cells = self.column(name)
        if not is_text(cells) or len(cells) < _REPEATS_SAMPLE or cells.null_count:
            return None
        if len(pc.unique(cells[:_REPEATS_SAMPLE])) > _REPEATS_SAMPLE // 2:
            return None
        encoded = whole(cells.dictionary_encode())
        lines = self.cells.lines[: len(encoded.dictionary)]
        distinct = replace(self.cells, names=[name], columns=[encoded.dictionary], lines=lines)
        reader = ColumnReader(distinct, self.options, {})
        try:
            values, column = reader._single(name, column, kind)
        except FileError:
            # Only the whole table has the right line, and the other columns that may settle a doubt.
            return None
        self.shown |= reader.shown
        self.notes += reader.notes
        return values.take(encoded.indices.to_numpy()), column

    def _single(self, name: str, column: Column, kind: Kind | None) -> tuple[Any, Column]:
        if kind == "label":
            return parse_labels(self.text(name, NO_LABEL)), replace(column, kind=kind)
        if kind == "date":
            return self.dates(name, column)
        if kind == "time":
            return self.hours(name)[0], replace(column, kind=kind)
        if kind == "duration":
            return self.durations(name), replace(column, kind=kind)
        values = self.numbers(name, may_be_labels=column.kind is None)
        dated = self.packed_dates(name, values, column) if column.kind is None else None
        return dated or (values, replace(column, kind=kind))

    def _kind(self, name: str) -> Kind | None:
        """What most of the column's cells, or of its distinct ones, look like. Stray words make no labels."""
        cells = self.column(name)
        if cells.null_count == len(cells):
            return None
        if is_numeric(cells):
            return "number"
        if pa.types.is_duration(cells.type):
            return "duration"
        if pa.types.is_dictionary(cells.type):
            return "label"
        words = NO_VALUE + Codes.of(name, self.options.missing).words
        step = max(len(cells) // 20, _RUN)
        runs = pa.concat_arrays([whole(cells[start : start + _RUN]) for start in range(0, len(cells), step)])
        for sample in (runs, cells):
            text = as_text(sample).drop_null()
            distinct, counts = pc.value_counts(
                text.filter(~flags(pc.is_in(text, pa.array(words, text.type))))
            ).flatten()
            if len(distinct):
                break
        else:
            return None
        # Where the format has types, 001 is text because its writer meant a code.
        if self.cells.delimiter is None and flags(pc.match_substring_regex(distinct, r"^0\d{2,4}$")).any():
            return "label"
        for kind, looks_like in _LOOKS.items():
            alike = looks_like(distinct)
            if max(alike.mean(), np.average(alike, weights=counts)) >= 0.5:
                return kind
        return "label"
