"""What each format of array file holds."""

import math
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bayestensor.files import formats
from bayestensor.files.arrays.stored import Axis, StoredArray, describing
from bayestensor.files.formats import FileError, reading_as, suffix
from bayestensor.foundations.typing import Array

_MOST_COMPRESSION = 1e5
"""No real measurements shrink this much: a file that does has declared cells which it does not hold."""


def list_arrays(path: Path) -> list[StoredArray]:
    """The file's arrays of numbers."""
    listers: dict[str, tuple[str, Callable[[Path], list[StoredArray]]]] = {
        ".npy": ("a NumPy array", _npy),
        ".npz": ("a NumPy archive", _npz),
        ".mat": ("a MATLAB file", _mat),
        ".zarr": ("a Zarr store", _zarr),
        **dict.fromkeys(formats.HDF5, ("HDF5", _hdf5)),
        **dict.fromkeys(formats.NETCDF, ("NetCDF", _netcdf)),
    }
    if suffix(path) not in listers:
        raise FileError(
            f"{path} is not named like an array file ({', '.join(formats.ARRAYS)}). "
            "For a table of readings, use `bayestensor fit`"
        )
    kind, lister = listers[suffix(path)]
    with reading_as(kind, path):
        arrays = [array for array in lister(path.resolve()) if array.dtype.kind in "biufc"]
    held = sum(file.stat().st_size for file in path.rglob("*")) if path.is_dir() else path.stat().st_size
    for array in arrays:
        if array.size > _MOST_COMPRESSION * held:
            raise FileError(
                f"{path} declares an array of shape {array.shape}, which its {held:,} bytes cannot hold"
            )
    return arrays


def _npy_header(file: Any, size: int, path: Path) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > size:
        raise FileError(
            f"{path} is truncated or damaged: it declares the shape {shape} but holds {size:,} bytes"
        )
    return shape, is_fortran, dtype


def _npy(path: Path) -> list[StoredArray]:
    with path.open("rb") as file:
        shape, is_fortran, dtype = _npy_header(file, path.stat().st_size, path)
    if dtype.hasobject:
        raise FileError(f"{path} holds pickled objects, which are never loaded. Save an array of numbers")
    return [StoredArray(path.stem, shape, dtype, partial(_read_npy, path), first_axis_fastest=is_fortran)]


def _read_npy(path: Path, key: Any) -> Array:
    return np.load(path) if key is Ellipsis else np.array(np.load(path, mmap_mode="r")[key])


def _npz(path: Path) -> list[StoredArray]:
    arrays = []
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                shape, _, dtype = _npy_header(file, member.file_size, path)
            name = member.filename.removesuffix(".npy")
            # A member can only be read whole.
            arrays.append(
                StoredArray(name, shape, dtype, partial(_read_npz, path, name), native_chunks=shape)
            )
    return arrays


def _read_npz(path: Path, name: str, key: Any) -> Array:
    with np.load(path) as archive:
        return archive[name][key]


def _mat(path: Path) -> list[StoredArray]:
    from bayestensor.files.arrays import matlab

    return _hdf5(path) if matlab.is_hdf5_based(path) else matlab.matlab_arrays(path)


def _hdf5(path: Path) -> list[StoredArray]:
    import h5py

    arrays = []

    def visit(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or not item.shape or name.startswith("#"):
            return
        matlab_class = item.attrs.get("MATLAB_class")
        if matlab_class == b"char" or "MATLAB_empty" in item.attrs:
            return
        # MATLAB stores its arrays with their axes reversed.
        step = 1 if matlab_class is None else -1
        arrays.append(
            StoredArray(
                name,
                item.shape[::step],
                item.dtype
                if item.dtype.kind not in "iuf"
                else _decoded(np.zeros(1, item.dtype), item.attrs).dtype,
                partial(_read_hdf5, path, name, step),
                attrs=describing(item.attrs),
                native_chunks=item.chunks and item.chunks[::step],
                first_axis_fastest=step < 0,
            )
        )

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return arrays


def _read_hdf5(path: Path, name: str, step: int, key: Any) -> Array:
    import h5py

    with h5py.File(path, "r") as file:
        values = _decoded(file[name][key if key is Ellipsis else key[::step]], file[name].attrs)
    return values.T if step < 0 else values


def _decoded(values: Array, attrs: Any) -> Array:
    """With the packing and fill values of the CF conventions undone, which HDF5 products use too."""
    keys = ("_FillValue", "missing_value", "scale_factor", "add_offset")
    packing = {key: np.ravel(attrs[key])[0] for key in keys if key in attrs}
    if not packing:
        return values
    import xarray as xr

    packed = xr.DataArray(values, attrs=packing).to_dataset(name="values")
    return xr.decode_cf(packed)["values"].to_numpy()


def _netcdf(path: Path) -> list[StoredArray]:
    import netCDF4
    import scipy.io

    with netCDF4.Dataset(path) as file:
        if file.data_model in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET"):
            # netCDF4 reads the lost end of such a file as zeros, whereas SciPy refuses to open it.
            scipy.io.netcdf_file(path).close()
    return _labelled_arrays(path, engine="netcdf4")


def _zarr(path: Path) -> list[StoredArray]:
    import zarr

    root = zarr.open(path, mode="r")
    members = [("", root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
    arrays = {name: item for name, item in members if isinstance(item, zarr.Array)}
    if "" not in arrays and all(map(_has_dimension_names, arrays.values())):
        return _labelled_arrays(path, engine="zarr", consolidated=False)
    return [
        StoredArray(
            name or path.stem, item.shape, item.dtype, partial(_read_part, item), native_chunks=item.chunks
        )
        for name, item in arrays.items()
    ]


def _has_dimension_names(array: Any) -> bool:
    named = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return bool(named) or not array.shape


def _labelled_arrays(path: Path, **how: Any) -> list[StoredArray]:
    import xarray as xr

    with warnings.catch_warnings():
        # These remark on how the file's writer kept the conventions, not on its values.
        warnings.simplefilter("ignore", xr.SerializationWarning)
        groups = xr.open_groups(path, cache=False, decode_timedelta=False, decode_coords="all", **how)
    arrays = [
        StoredArray(
            f"{group}/{name}".lstrip("/"),
            item.shape,
            item.dtype,
            partial(_read_part, item.variable),
            axes=[_axis(item, str(dim)) for dim in item.dims],
            attrs=describing(item.attrs),
            native_chunks=item.encoding.get("chunksizes") or item.encoding.get("chunks"),
        )
        for group, dataset in groups.items()
        for name, item in dataset.data_vars.items()
    ]
    # A variable opens its file again when it is read.
    for dataset in groups.values():
        dataset.close()
    return arrays


def _read_part(array: Any, key: Any) -> Array:
    return np.asarray(array[key])


def _axis(array: Any, dim: str) -> Axis:
    if dim not in array.coords:
        return Axis(dim)
    values = array[dim].to_numpy()
    # Dates of model calendars, such as one of 360 days, have no NumPy type.
    return Axis(
        dim,
        np.array(list(map(str, values))) if values.dtype.kind in "OST" else values,
        describing(array[dim].attrs),
    )
