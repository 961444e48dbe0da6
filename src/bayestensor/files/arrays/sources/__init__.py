"""What each format of array file holds, as it is stored."""

from importlib import import_module
from pathlib import Path

from bayestensor.files import formats
from bayestensor.files.arrays.stored import StoredArray
from bayestensor.files.formats import FileError, reading_as, suffix

_FORMATS = {
    ".npy": ("a NumPy array", "numpy"),
    ".npz": ("a NumPy archive", "numpy"),
    ".mat": ("a MATLAB file", "matlab"),
    ".zarr": ("a Zarr store", "zarr"),
    **dict.fromkeys(formats.HDF5, ("HDF5", "hdf5")),
    **dict.fromkeys(formats.NETCDF, ("NetCDF", "netcdf")),
}


def list_arrays(path: Path) -> list[StoredArray]:
    formats.refuse_model(path)
    ending = ".zarr" if formats.is_zarr(path) else suffix(path)
    if ending not in _FORMATS:
        if suffix(formats.uncompressed(path)) in _FORMATS:
            raise FileError(f"{path} is compressed; unpack it first")
        raise FileError(
            f"{path} is named like no array file ({', '.join(formats.ARRAYS)}) and no matrix "
            f"({', '.join(formats.TEXT + formats.WORKBOOKS)}). Rename or convert it"
        )
    kind, module = _FORMATS[ending]
    with reading_as(kind, path):
        return import_module(f"{__name__}.{module}").arrays_in(path.absolute())
