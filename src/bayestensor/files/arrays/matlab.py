"""MATLAB files up to version 7: plain arrays, arrays inside structs, and PLS Toolbox dataset objects."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from bayestensor.files.arrays.stored import Axis, StoredArray
from bayestensor.foundations.typing import Array


def is_hdf5_based(path: Path) -> bool:
    return bool(scipy.io.matlab.matfile_version(path)[0] == 2)


def matlab_arrays(path: Path) -> list[StoredArray]:
    return [array for name, value in scipy.io.loadmat(path).items() for array in _arrays_in(name, value)]


def _arrays_in(name: str, value: Any) -> Iterator[StoredArray]:
    if not isinstance(value, np.ndarray) or name.startswith("__"):
        return
    fields = value.dtype.names or ()
    if not fields and value.dtype.kind != "O":
        yield StoredArray.in_memory(name, value)
    elif value.size == 1 and {"data", "axisscale"} <= set(fields):
        yield _dataset(name, {field: value[field].item() for field in fields})
    elif value.size == 1:
        for field in fields:
            yield from _arrays_in(f"{name}.{field}", value[field].item())


def _dataset(name: str, fields: dict[str, Any]) -> StoredArray:
    """Its `title`, `axisscale`, `label` and `include` are cell arrays with a row for each axis."""
    data = fields["data"]

    def cell(field: str, axis: int, column: int = 0) -> Array:
        # A third index counts alternative sets of labels, of which the first is the default.
        cells = np.atleast_3d(fields.get(field, np.empty((0, 0))))[axis : axis + 1, column : column + 1, :1]
        return np.ravel(cells.item()) if cells.size else np.empty(0)

    axes: list[Axis] = []
    included = []
    for number, size in enumerate(data.shape):
        title, quantity = (
            "".join(map(str, words)) for words in (cell("title", number), cell("axisscale", number, 1))
        )
        if not title or title in (axis.name for axis in axes):
            title = f"dim_{number}"
        labels = (np.char.strip(cell("label", number).astype(str)), cell("axisscale", number))
        values = next((found for found in labels if len(np.unique(found)) == len(found) == size), None)
        attrs = {"long_name": f"{title}, {quantity}"} if quantity and values is labels[1] else {}
        axes.append(Axis(title, values, attrs))
        kept = cell("include" if "include" in fields else "includ", number)
        included.append(kept.astype(np.intp) - 1 if len(kept) else np.arange(size))
    return StoredArray.in_memory(name, data, axes=axes, included=included)
