"""The array that a file holds: in memory, or as a Dask array if it is large."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from bayestensor.files.arrays.containers import list_arrays
from bayestensor.files.arrays.stored import STREAM_BYTES, StoredArray, with_neighbours_as_axes
from bayestensor.files.formats import FileError, listing, reading_as
from bayestensor.files.missing import SURVEY_SIZE, Codes, refuse_suspect_code, survey
from bayestensor.foundations.memory import require_memory
from bayestensor.foundations.typing import Array


@dataclass(frozen=True)
class ArrayData:
    values: Any
    """A NumPy or Dask array, inside a `DataArray` if the file labels its axes."""
    name: str
    notes: list[str]


def read_array(
    path: Path,
    variable: str | None = None,
    missing: Sequence[str] = (),
    included_only: bool = False,
    stream: bool = False,
) -> ArrayData:
    """Read `variable`, or the file's only array of three or more modes. A `missing` code becomes NaN."""
    arrays = list_arrays(path)
    stored = _choose(arrays, variable, path)
    if stored.dtype.kind == "c":
        raise FileError(f"{path}: {stored.name!r} holds complex numbers; save its real part or its magnitude")
    codes = Codes.of(stored.name, missing)
    notes = []
    with reading_as("an array", path):
        stored = with_neighbours_as_axes(stored, arrays)
        if stored.included and (kept := tuple(map(len, stored.included))) != stored.shape:
            if included_only:
                stored = _included_part(stored, stored.included)
            else:
                notes.append(
                    f"The dataset marks only {' × '.join(map(str, kept))} cells as included. All were used; "
                    "--included-only fits that part alone."
                )
    is_large = stored.size * stored.dtype.itemsize > STREAM_BYTES and stored.native_chunks != stored.shape
    can_stream = find_spec("dask") is not None and stored.size > 0
    streamed = _streamed(stored, codes, path) if can_stream and (stream or is_large) else None
    values, sample = streamed or _whole(stored, codes, path)
    if not codes.all_real:
        refuse_suspect_code(sample, f"{path}: {stored.name!r}")
    return ArrayData(_labelled(values, stored), stored.name, notes)


def _choose(arrays: list[StoredArray], variable: str | None, path: Path) -> StoredArray:
    if not arrays:
        raise FileError(f"{path} holds no array of numbers (pickled objects are never loaded)")
    if variable is None:
        choices = [[array for array in arrays if array.n_modes >= 3], arrays]
    else:
        name = variable.lstrip("/")
        choices = [
            [array for array in arrays if array.name == name],
            [
                array
                for array in arrays
                if name.lower() in (array.name.lower(), array.name.lower().split("/")[-1])
            ],
        ]
    for choice in choices:
        if len(choice) == 1:
            return choice[0]
    problem = (
        "holds several arrays" if variable is None else f"has no single array of numbers named {variable!r}"
    )
    largest_first = sorted(arrays, key=lambda array: -array.n_modes)
    held = listing([f"{array.name} ({'×'.join(map(str, array.shape))})" for array in largest_first])
    raise FileError(f"{path} {problem}: {held}. Choose one, as in --variable {largest_first[0].name}")


def _included_part(stored: StoredArray, included: list[Array]) -> StoredArray:
    axes = [
        axis if axis.values is None else replace(axis, values=axis.values[kept])
        for axis, kept in zip(stored.axes or [], included, strict=True)
    ]
    return StoredArray.in_memory(stored.name, stored[np.ix_(*included)], axes=axes)


def _whole(stored: StoredArray, codes: Codes, path: Path) -> tuple[Array, Array]:
    require_memory(
        stored.size * stored.dtype.itemsize,
        f"Reading {stored.name!r} from {path}",
        'An array without gaps is streamed if Dask is installed: pip install ".[dask]".',
    )
    with reading_as("an array", path):
        values = _without_codes(stored[...], codes)
    return values, survey(values)


def _streamed(stored: StoredArray, codes: Codes, path: Path) -> tuple[Any, Array] | None:
    """A Dask array and its survey, or None if it has gaps, which are only fitted in memory."""
    import dask
    import dask.array

    block = stored.block_shape()
    empty = np.empty((0,) * stored.ndim, stored.dtype)
    values = dask.array.from_array(stored, block, name=False, fancy=False, meta=empty, inline_array=True)
    blocks = values.to_delayed().ravel()
    cells_each = max(SURVEY_SIZE // len(blocks), 1000)
    with reading_as("an array", path):
        surveys = dask.compute(*(dask.delayed(_survey_of_block)(part, codes, cells_each) for part in blocks))
    sample = np.concatenate(surveys)
    return None if np.isnan(sample).any() else (values, sample)


def _without_codes(values: Array, codes: Codes) -> Array:
    return np.where(codes.found_in(values), np.nan, values) if codes.numbers else values


def _survey_of_block(values: Array, codes: Codes, n_cells: int) -> Array:
    values = _without_codes(values, codes)
    # The minimum is NaN if any cell is.
    return np.append(survey(values, n_cells), values.min())


def _labelled(values: Any, stored: StoredArray) -> Any:
    if stored.axes is None:
        return values
    import xarray as xr

    coords = {
        axis.name: (axis.name, axis.values, axis.attrs) for axis in stored.axes if axis.values is not None
    }
    dims = [axis.name for axis in stored.axes]
    return xr.DataArray(values, coords, dims, name=stored.name.rpartition("/")[2], attrs=stored.attrs)
