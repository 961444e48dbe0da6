"""Writing an array, in memory or lazy, in the format that its file's name asks for."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bayestensor.files import formats
from bayestensor.files.formats import FileError, suffix
from bayestensor.foundations.runtime.interrupts import signals_deferred
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.storage.atomic import atomic_path
from bayestensor.foundations.storage.valid_range import RANGE_ATTRIBUTES

_MATLAB_BYTES = 2**31


def check_array_output(path: Path) -> None:
    """A folder is only ever replaced if it is a Zarr store."""
    if path.is_dir() and any(path.iterdir()) and not formats.is_zarr(path):
        raise FileError(f"cannot write {path}: it is a folder with other contents")


def write_arrays(arrays: dict[str, Any], path: Path) -> None:
    """Write NumPy or Dask arrays or `DataArray`s of one shape. A `.npy` file takes just one.

    The blocks of a Dask array must be slabs that follow each other in C order, as `reconstruct` makes them.
    """
    check_array_output(path)
    arrays = {name: _without_range(array) for name, array in arrays.items()}
    is_lazy = not all(isinstance(_cells(array), np.ndarray) for array in arrays.values())
    with atomic_path(path, folder=suffix(path) == ".zarr") as draft, _stoppable_between_blocks(is_lazy):
        if suffix(path) == ".npy":
            (array,) = arrays.values()
            _write_npy(_cells(array), draft)
        elif suffix(path) in (".npz", ".mat"):
            _write_whole(arrays, draft)
        elif suffix(path) == ".zarr":
            from bayestensor.files.arrays.sinks import zarr_sink

            with zarr_sink(draft) as store:
                _write_zarr(arrays, store)
        elif suffix(path) in formats.HDF5:
            _write_hdf5(arrays, draft)
        else:
            try:
                _dataset(arrays).to_netcdf(draft, engine="netcdf4")
            except (RuntimeError, PermissionError) as error:
                # The NetCDF library keeps the cause to itself.
                raise OSError(f"cannot write {path}; is the disk full? ({error})") from error


@contextmanager
def _stoppable_between_blocks(is_lazy: bool) -> Iterator[None]:
    with signals_deferred() as stop_if_asked, ExitStack() as stack:
        if is_lazy:
            import dask
            from dask.callbacks import Callback

            stack.enter_context(dask.config.set(scheduler="synchronous"))
            stack.enter_context(Callback(pretask=stop_if_asked))
        yield


def _is_labelled(array: Any) -> bool:
    return hasattr(array, "dims")


def _without_range(array: Any) -> Any:
    """The range that was valid for the data, perhaps while packed, must not mask results."""
    if _is_labelled(array):
        array = array.copy(deep=False)
        array.attrs = {key: value for key, value in array.attrs.items() if key not in RANGE_ATTRIBUTES}
    return array


def _cells(array: Any) -> Any:
    return array.data if _is_labelled(array) else array


def _store(cells: Any, target: Any) -> None:
    if isinstance(cells, np.ndarray):
        target[...] = cells
    else:
        cells.store(target, lock=True)


def _with_coordinates(arrays: dict[str, Any]) -> dict[str, Any]:
    """For formats that know no labels: the coordinates lie beside the arrays, where readers find them."""
    first = next(iter(arrays.values()))
    coords = {str(dim): first[dim].to_numpy() for dim in getattr(first, "dims", ()) if dim in first.coords}
    plain = {
        dim: values if values.dtype.kind in "biuf" else values.astype(str) for dim, values in coords.items()
    }
    return plain | {name: _cells(array) for name, array in arrays.items()}


def _write_npy(cells: Any, path: Path) -> None:
    with path.open("wb") as file:
        header = {"descr": cells.dtype.str, "fortran_order": False, "shape": cells.shape}
        np.lib.format.write_array_header_1_0(file, header)
        # NumPy's own writer does not say why it failed.
        for block in [cells] if isinstance(cells, np.ndarray) else cells.blocks.ravel():
            file.write(np.ascontiguousarray(block).data)


def _write_whole(arrays: dict[str, Any], path: Path) -> None:
    import scipy.io

    n_bytes = sum(array.nbytes for array in arrays.values())
    alternative = "Write .npy, .nc, .h5 or .zarr, which are written block by block."
    if suffix(path) == ".mat" and n_bytes >= _MATLAB_BYTES:
        raise FileError(f"a .mat file holds 2 GB, not {n_bytes / 1e9:.1f}. {alternative}")
    require_memory(n_bytes, f"Writing a {suffix(path)} file", alternative)
    variables: dict[str, Any] = {name: np.asarray(cells) for name, cells in _with_coordinates(arrays).items()}
    with path.open("wb") as file:
        if suffix(path) == ".npz":
            np.savez(file, **variables)
        else:
            identifiers = (
                re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", name, flags=re.A)) for name in variables
            )
            scipy.io.savemat(file, dict(zip(identifiers, variables.values(), strict=True)))


def _write_hdf5(arrays: dict[str, Any], path: Path) -> None:
    import h5py

    from bayestensor.files.arrays.sinks import hdf5_sink

    with hdf5_sink(path) as sink, h5py.File(sink, "w") as file:
        for name, cells in _with_coordinates(arrays).items():
            if cells.dtype.kind == "U":
                file[name] = cells.astype(h5py.string_dtype())
            else:
                _store(cells, file.create_dataset(name, cells.shape, cells.dtype))
                file[name].attrs.update(getattr(arrays.get(name), "attrs", {}))


def _write_zarr(arrays: dict[str, Any], store: Any) -> None:
    import zarr

    first, *others = arrays.values()
    if others or _is_labelled(first):
        dataset = _dataset(arrays)
        # Zarr has a standard type for text of any length, but none for NumPy's fixed widths.
        texts = {
            name: coord.astype(object) for name, coord in dataset.coords.items() if coord.dtype.kind == "U"
        }
        dataset.assign_coords(texts).to_zarr(store, consolidated=False)
    else:
        chunks: Any = getattr(first, "chunksize", "auto")
        _store(first, zarr.create_array(store, shape=first.shape, dtype=first.dtype, chunks=chunks))


def _dataset(arrays: dict[str, Any]) -> Any:
    import xarray as xr

    dataset = xr.Dataset({name: xr.DataArray(array) for name, array in arrays.items()})
    # Both formats take a slash for a path.
    return dataset.rename(
        {
            name: str(name).replace("/", "_")
            for name in {*dataset.variables, *dataset.dims}
            if "/" in str(name)
        }
    )
