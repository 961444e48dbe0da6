"""MATLAB files: plain arrays, arrays in structs and cells, and PLS Toolbox dataset objects."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from bayestensor.files.arrays.sources import hdf5
from bayestensor.files.arrays.stored import Coordinate, StoredArray, with_their_stack
from bayestensor.foundations.typing import Array


def arrays_in(path: Path) -> list[StoredArray]:
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        return hdf5.arrays_in(path)
    return [array for name, value in scipy.io.loadmat(path).items() for array in _arrays_in(name, value)]


def _arrays_in(name: str, value: Any) -> Iterator[StoredArray]:
    if scipy.sparse.issparse(value):
        yield StoredArray(name, value.shape, value.dtype, partial(_dense, value), native_chunks=value.shape)
    if not isinstance(value, np.ndarray) or name.startswith("__"):
        return
    fields = value.dtype.names or ()
    if value.dtype.kind == "O":
        yield from _cell(name, value)
    elif not fields:
        yield StoredArray.in_memory(name, value)
    elif value.size == 1 and {"data", "axisscale"} <= set(fields):
        yield _dataset(name, {field: value[field].item() for field in fields})
    else:
        for field in fields:
            inner = f"{name}.{field}"
            yield from (
                _arrays_in(inner, value[field].item()) if value.size == 1 else _cell(inner, value[field])
            )


def _cell(name: str, cell: Array) -> list[StoredArray]:
    items = enumerate(cell.ravel(order="F"), 1)
    members = [array for number, item in items for array in _arrays_in(f"{name}{{{number}}}", item)]
    return with_their_stack(name, members, cell.shape)


def _dense(matrix: Any, key: Any) -> Array:
    return matrix.toarray()[key]


def _dataset(name: str, fields: dict[str, Any]) -> StoredArray:
    """Its `title`, `axisscale`, `label` and `include` are cell arrays with a row for each axis."""
    data = fields["data"]

    def cell(field: str, axis: int, column: int = 0) -> Array:
        # A third index counts alternative sets of labels, of which the first is the default.
        cells = np.atleast_3d(fields.get(field, np.empty((0, 0))))[axis : axis + 1, column : column + 1, :1]
        return np.ravel(cells.item()) if cells.size else np.empty(0)

    dims: list[str] = []
    coords, included = {}, []
    for number, size in enumerate(data.shape):
        title, quantity = (
            "".join(map(str, words)) for words in (cell("title", number), cell("axisscale", number, 1))
        )
        if not title or title in dims:
            title = f"dim_{number}"
        labels = (np.char.strip(cell("label", number).astype(str)), cell("axisscale", number))
        values = next((found for found in labels if len(np.unique(found)) == len(found) == size), None)
        attrs = {"long_name": f"{title}, {quantity}"} if quantity and values is labels[1] else {}
        dims.append(title)
        if values is not None:
            coords[title] = Coordinate((title,), values, attrs)
        kept = cell("include" if "include" in fields else "includ", number)
        included.append(kept.astype(np.intp) - 1 if len(kept) else np.arange(size))
    return StoredArray.in_memory(name, data, dims=tuple(dims), coords=coords, included=included)
