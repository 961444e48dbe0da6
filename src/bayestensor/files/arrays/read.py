"""The array that a file holds, in memory or as a Dask array if it is large; or that of several samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from bayestensor.files import formats
from bayestensor.files.arrays import cf
from bayestensor.files.arrays.choice import chosen_array
from bayestensor.files.arrays.coordinates import describing, with_coordinates
from bayestensor.files.arrays.sources import list_arrays
from bayestensor.files.arrays.stored import STREAM_BYTES, StoredArray
from bayestensor.files.formats import FileError, reading_as, suffix, uncompressed
from bayestensor.files.missing import SURVEY_SIZE, Codes, refuse_suspect_code, survey
from bayestensor.files.remedies import with_all_flags
from bayestensor.files.tables.reading import TableOptions
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.storage.valid_range import valid_range
from bayestensor.foundations.typing import Array

_MATRICES = (*formats.TEXT, *formats.WORKBOOKS)


@dataclass(frozen=True)
class ArrayData:
    values: Any
    """A NumPy or Dask array, inside a `DataArray` if the file labels its axes."""
    name: str
    notes: list[str]


def array_files(paths: Sequence[Path]) -> list[Path]:
    """The paths, with each folder that is no Zarr store replaced by the samples in it."""
    files = []
    for path in paths:
        is_folder = path.is_dir() and not formats.is_zarr(path) and suffix(path) != ".zarr"
        found = (
            formats.members(path, (*formats.ARRAYS, *_MATRICES, *formats.PARQUET)) if is_folder else [path]
        )
        if not found:
            raise FileError(f"the folder {path} holds no file of a matrix or an array")
        files += found
    formats.refuse_repeats(files)
    return files


def read_arrays(
    paths: Sequence[Path],
    variable: str | None = None,
    options: TableOptions | None = None,
    included_only: bool = False,
    stream: bool = False,
) -> ArrayData:
    """One file's array, or those of several files, folders or sheets along a new first axis, `sample`."""
    options, files = options or TableOptions(), array_files(paths)
    if tables := [file for file in files if suffix(file) in formats.PARQUET]:
        raise FileError(
            f"{tables[0]} is a table, not an array. For a table of readings, use `bayestensor fit`"
        )
    is_matrix = [suffix(uncompressed(file)) in _MATRICES for file in files]
    if len(set(is_matrix)) > 1:
        raise FileError(
            f"{files[is_matrix.index(True)]} and {files[is_matrix.index(False)]} are of different kinds. "
            "Name the samples' files alone"
        )
    if is_matrix[0]:
        return with_all_flags(partial(_matrices, files), options, files)
    arrays = [read_array(file, variable, options.missing, included_only, stream) for file in files]
    if len(arrays) == 1:
        return arrays[0]
    values = _stacked(_sample_names(files), [array.values for array in arrays])
    notes = dict.fromkeys(note for array in arrays for note in array.notes)
    return ArrayData(values, str(values.name or "X"), list(notes))


def read_array(
    path: Path,
    variable: str | None = None,
    missing: Sequence[str] = (),
    included_only: bool = False,
    stream: bool = False,
) -> ArrayData:
    """Read `variable`, or the file's only array of three or more modes. A `missing` code becomes NaN."""
    arrays = list_arrays(path)
    raw = chosen_array(arrays, variable, path)
    codes, notes = Codes.of(raw.name, missing), []
    with reading_as("an array", path):
        stored, valid = cf.decoded(with_coordinates(raw, arrays)), valid_range(raw.attrs, raw.dtype)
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
    streamed = _streamed(stored, codes, valid, path) if can_stream and (stream or is_large) else None
    values, sample = streamed or _whole(stored, codes, valid, path, notes)
    if raw.fill in cf.ORDINARY_FILLS and (sample == (fill := cf.unpacked(raw, raw.fill))).any():
        notes.append(
            f"Cells of {fill!r}, the file's fill value, were taken as real. If they are gaps, add "
            f"--missing={fill!r}."
        )
    if not codes.all_real:
        refuse_suspect_code(sample, f"{path}: {stored.name!r}")
    return ArrayData(_labelled(values, stored), stored.name, notes)


def _matrices(files: list[Path], options: TableOptions) -> ArrayData:
    from bayestensor.files.arrays.matrices import matrices_of
    from bayestensor.files.arrays.sources.grids import grids_in

    grids = [grid for file in files for grid in grids_in(file, options)]
    stems = dict(zip(files, _sample_names(files), strict=True)) if len(files) > 1 else {}
    names = [" ".join(filter(None, (stems.get(grid.path), grid.sheet))) for grid in grids]
    matrices, note = matrices_of(grids, options)
    array, codes = (
        _stacked(names, matrices) if len(grids) > 1 else matrices[0],
        Codes.of("X", options.missing),
    )
    cells = _without_codes(array.to_numpy(), codes, None)
    if not codes.all_real:
        refuse_suspect_code(survey(cells), f"{files[0]}{' (with the other files)' if stems else ''}")
    return ArrayData(array.copy(data=cells), "X", [note])


def _stacked(names: list[str], samples: list[Any]) -> Any:
    from bayestensor.estimators.arrays.stacks import stacked

    require_memory(16 * len(samples) * samples[0].size, "Stacking these samples", "Join them in one file.")
    return stacked(dict(zip(names, samples, strict=True)))


def _sample_names(files: list[Path]) -> list[str]:
    stems = [uncompressed(file).stem for file in files]
    return stems if len(set(stems)) == len(stems) else list(map(str, files))


def _included_part(stored: StoredArray, included: list[Array]) -> StoredArray:
    kept = dict(zip(stored.dims or (), included, strict=True))
    coords = {dim: coord._replace(values=coord.values[kept[dim]]) for dim, coord in stored.coords.items()}
    part = StoredArray.in_memory(stored.name, stored[np.ix_(*included)])
    return replace(part, dims=stored.dims, coords=coords)


Range = tuple[float, float] | None


def _whole(
    stored: StoredArray, codes: Codes, valid: Range, path: Path, notes: list[str]
) -> tuple[Array, Array]:
    require_memory(
        stored.size * stored.dtype.itemsize,
        f"Reading {stored.name!r} from {path}",
        'An array without gaps is streamed if Dask is installed: pip install ".[dask]".',
    )
    with reading_as("an array", path):
        values = stored[...]
    if count := np.count_nonzero(_outside(values, valid)):
        where = f"outside the valid range that the file declares for {stored.name!r}"
        if count == np.count_nonzero(~np.isnan(values)):
            raise FileError(f"{path}: every value lies {where}. Mend or remove that attribute")
        notes.append(f"{count:,} cells lie {where}, and are missing.")
    values = _without_codes(values, codes, valid)
    return values, survey(values)


def _streamed(stored: StoredArray, codes: Codes, valid: Range, path: Path) -> tuple[Any, Array] | None:
    """A Dask array and its survey, or None if it has gaps, which are only fitted in memory."""
    import dask
    import dask.array

    block = stored.block_shape()
    empty = np.empty((0,) * stored.ndim, stored.dtype)
    values = dask.array.from_array(stored, block, name=False, fancy=False, meta=empty, inline_array=True)
    blocks = values.to_delayed().ravel()
    cells_each = max(SURVEY_SIZE // len(blocks), 1000)
    surveys = (dask.delayed(_survey_of_block)(part, codes, valid, cells_each) for part in blocks)
    with reading_as("an array", path):
        sample = np.concatenate(dask.compute(*surveys))
    return None if np.isnan(sample).any() else (values, sample)


def _outside(values: Array, valid: Range) -> Any:
    return valid is not None and (values < np.float64(valid[0])) | (values > np.float64(valid[1]))


def _without_codes(values: Array, codes: Codes, valid: Range) -> Array:
    gaps = _outside(values, valid) | (bool(codes.numbers) and codes.found_in(values))
    return np.where(gaps, np.nan, values) if np.any(gaps) else values


def _survey_of_block(values: Array, codes: Codes, valid: Range, n_cells: int) -> Array:
    values = _without_codes(values, codes, valid)
    # The minimum is NaN if any cell is.
    return np.append(survey(values, n_cells), values.min())


def _labelled(values: Any, stored: StoredArray) -> Any:
    if stored.dims is None:
        return values
    import xarray as xr

    coords = {name: tuple(coord) for name, coord in stored.coords.items()}
    return xr.DataArray(values, coords, stored.dims, name=stored.leaf, attrs=describing(stored.attrs))
