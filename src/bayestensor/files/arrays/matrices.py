"""Matrices in text files and sheets, with the labels that their first row and column may hold."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr

from bayestensor.files.arrays.sources.grids import FOR_TABLES, Grid, is_number
from bayestensor.files.formats import FileError
from bayestensor.files.missing import NO_VALUE
from bayestensor.files.remedies import Refusal, skip_flag
from bayestensor.files.tables.cells import Cells
from bayestensor.files.tables.reading import TableOptions
from bayestensor.files.tables.values.number_columns import NumberReader
from bayestensor.foundations.typing import Array

# Instruments write a wavelength as "250 nm" or "Ex 250", and R as "X250".
_AROUND_NUMBER = re.compile(r"(\D*?)(\d+(?:[.,]\d+)?)(\D*)")


def matrices_of(grids: Sequence[Grid], options: TableOptions) -> tuple[list[xr.DataArray], str]:
    """The matrices, and a note on how they were read."""
    labelled = [_holds_labels(grids, axis) for axis in (0, 1)]
    # A corner such as "em" or "em/ex" names the axes.
    names = [name.strip() for name in re.split(r"[/\\]", grids[0].cells[0, 0])]
    dims = (*names, *("row", "column")[len(names) :])
    if not (all(labelled) and all(map(_is_word, names)) and len(dims) == len(set(dims)) == 2):
        dims = ("row", "column")
    if len(grids) == 1 and labelled[1] and not _numbers_among(_edge(grids[0], 1)):
        raise FileError(f"{grids[0].source} is one table with named columns, not an array. {FOR_TABLES}")
    matrices = [_matrix(grid, dims, labelled, options) for grid in grids]
    spans = [
        f"{size} {what} " + ("without labels" if labels is None else f"from {labels[0]} to {labels[-1]}")
        for what, size, labels in zip(
            ("rows", "columns"), matrices[0].shape, map(matrices[0].indexes.get, dims), strict=True
        )
    ]
    return matrices, f"{'Each' if len(grids) > 1 else 'The'} matrix was read as {spans[0]}, by {spans[1]}."


def _edge(grid: Grid, axis: int) -> list[str]:
    """What may be the labels along this axis."""
    return list(grid.cells[0, 1:] if axis else grid.cells[1:, 0])


def _is_word(cell: str) -> bool:
    return cell not in NO_VALUE and not is_number(cell)


def _holds_labels(grids: Sequence[Grid], axis: int) -> bool:
    """Labels are words, or numbers that differ from each other and are no sample's own."""
    edges, corners = [_edge(grid, axis) for grid in grids], {grid.cells[0, 0] for grid in grids}
    if all(map(_is_word, edges[0])) or (axis == 1 and all(map(_is_word, corners))):
        return True
    if not all(map(is_number, edges[0])) or len(set(edges[0])) < len(edges[0]):
        return False
    if len(grids) > 1 and all(set(edge) == set(edges[0]) for edge in edges):
        return True
    has_corner = not any(map(is_number, corners)) or (len(corners) == 1 and corners <= {"0", "0.0", "0,0"})
    steps = np.diff(
        [float(re.sub(r"[.,](?=.*[.,])", "", cell).replace(",", ".").replace("−", "-")) for cell in edges[0]]
    )
    return has_corner and bool((steps > 0).all() or (steps < 0).all())


def _matrix(grid: Grid, dims: tuple[str, ...], labelled: list[bool], options: TableOptions) -> xr.DataArray:
    left, top = map(int, labelled)
    body, lines = grid.cells[top:, left:], grid.lines[top:]
    edges = {
        0: (list(grid.cells[top:, 0]), lines),
        1: (list(grid.cells[0, left:]), grid.lines[[0] * body.shape[1]]),
    }
    coords: dict[str, Any] = {dims[axis]: edges[axis][0] for axis in edges if labelled[axis]}
    parts = {"": (list(body.ravel()), np.repeat(lines, body.shape[1]))}
    for axis, (labels, at) in edges.items():
        if labelled[axis] and "" in labels:
            raise FileError(
                f"{grid.source}, line {at[labels.index('')]} lacks a label. Mend it or, if it is no part of "
                f"the matrix, leave it out with {skip_flag([at[labels.index('')]], grid.path.name)}"
            )
        if labelled[axis] and (numbers := _numbers_among(labels)):
            parts[dims[axis]] = (numbers, at)
    # Read as one column, the labels and the cells settle the decimal mark together.
    texts, places = zip(*parts.values(), strict=True)
    values = _parsed([cell for text in texts for cell in text], np.concatenate(places), grid, options)
    cells, *numeric = np.split(values, np.cumsum(list(map(len, texts)))[:-1])
    for dim, scale in zip(list(parts)[1:], numeric, strict=True):
        coords[dim] = scale.astype(np.int64) if (scale % 1 == 0).all() else scale
    return xr.DataArray(cells.reshape(body.shape), coords, dims)


def _numbers_among(labels: list[str]) -> list[str]:
    """The labels' numbers, if they are numbers within the same words."""
    if all(map(is_number, labels)):
        return labels
    parts = [match.groups() for label in labels if (match := _AROUND_NUMBER.fullmatch(label))]
    is_alike = len(parts) == len(labels) and len({(before, after) for before, _, after in parts}) == 1
    return [number for _, number, _ in parts] if is_alike else []


def _parsed(text: list[str], lines: Array, grid: Grid, options: TableOptions) -> Array:
    word = "line" if grid.delimiter else "row"
    cells = Cells(
        grid.source,
        [""],
        [pa.array(text, pa.large_string())],
        lines,
        word,
        grid.delimiter,
        file=grid.path.name,
        is_among_others=True,
    )
    # Codes are looked for in the whole array, whose labels may equal one.
    words = tuple(code for code in options.missing if not is_number(code.rpartition("=")[2]))
    reader = NumberReader(cells, TableOptions(decimal=options.decimal, missing=words), {})
    try:
        return reader.numbers("")
    except FileError as error:
        message = str(error).replace(" in column ''", "")
        if all(map(_is_word, _edge(grid, 1))) and not _numbers_among(_edge(grid, 1)):
            message = f"{message.partition('. Mend')[0]}. {FOR_TABLES}"
            raise FileError(message) from None
        # Without one of its lines a matrix differs from the others, so only flags let the reading go on.
        raise Refusal(message, *(own for own in getattr(error, "remedies", ()) if own.flags)) from None
