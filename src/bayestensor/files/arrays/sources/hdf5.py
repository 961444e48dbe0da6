"""HDF5 files, and those of MATLAB from version 7.3."""

import posixpath
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bayestensor.files.arrays.coordinates import DESCRIBING_ATTRIBUTES, REFERRING_ATTRIBUTES
from bayestensor.files.arrays.stored import StoredArray, number_type, with_their_stack
from bayestensor.files.formats import FileError
from bayestensor.foundations.storage.valid_range import FILL_ATTRIBUTES, PACKING_ATTRIBUTES, RANGE_ATTRIBUTES
from bayestensor.foundations.typing import Array

_HDF4 = b"\x0e\x03\x13\x01"
_ATTRIBUTES = (
    *DESCRIBING_ATTRIBUTES,
    *REFERRING_ATTRIBUTES,
    *FILL_ATTRIBUTES,
    *PACKING_ATTRIBUTES,
    *RANGE_ATTRIBUTES,
)
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def arrays_in(path: Path) -> list[StoredArray]:
    with path.open("rb") as stream:
        if stream.read(4) == _HDF4:
            raise FileError(f"{path} is HDF4, which cannot be read. Convert it, as with h4toh5")
    with h5py.File(path, "r") as file:
        walk = _Walk(path)
        arrays = walk.arrays(file["/"], "", "/")
    return [replace(array, aliases=tuple(walk.aliases.get(array.name, ()))) for array in arrays]


class _Walk:
    """Follows soft and external links, which h5py's own walk does not, and meets each object once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._names: dict[Any, str] = {}
        self.aliases: dict[str, list[str]] = {}

    def arrays(self, item: Any, name: str, address: str) -> list[StoredArray]:
        """`name` is what the user calls `item`, and `address` where the file has it."""
        if (first := self._names.setdefault(item, name)) != name:
            self.aliases.setdefault(first, []).append(name)
            if isinstance(item, h5py.Group):
                for member in item:
                    self.aliases.setdefault(f"{first}/{member}", []).append(f"{name}/{member}")
            return []
        if {"MATLAB_empty", "MATLAB_sparse", "MATLAB_object_decode"} & set(item.attrs):
            return []
        if isinstance(item, h5py.Group):
            return [array for key in item for array in self._member(item, key, name, address)]
        if not isinstance(item, h5py.Dataset) or item.shape is None:
            return []
        if h5py.check_ref_dtype(item.dtype) is h5py.Reference:
            return self._cell(item, name)
        if _text(item.attrs.get("MATLAB_class")) == "char" or _BARE_DIMENSION in str(item.attrs.get("NAME")):
            return []
        return [self._dataset(item, name, address)]

    def _member(self, group: h5py.Group, key: str, name: str, address: str) -> list[StoredArray]:
        name = posixpath.join(name, key)
        if name.startswith("#"):  # MATLAB keeps the contents of its cells there.
            return []
        if (item := group.get(key)) is not None:
            return self.arrays(item, name, posixpath.join(address, key))
        link = group.get(key, getlink=True)
        fault = f"is a link to {getattr(link, 'filename', link.path)}, which is missing"
        return [replace(StoredArray.in_memory(name, np.empty(0)), fault=fault)]

    def _cell(self, cell: h5py.Dataset, name: str) -> list[StoredArray]:
        items = enumerate((cell.file[reference] for reference in np.ravel(cell[...]) if reference), 1)
        members = [array for at, item in items for array in self.arrays(item, f"{name}{{{at}}}", item.name)]
        return with_their_stack(name, members, cell.shape[::-1])

    def _dataset(self, item: h5py.Dataset, name: str, address: str) -> StoredArray:
        # MATLAB stores its arrays with their axes reversed.
        step = -1 if "MATLAB_class" in item.attrs else 1
        has_fill = item.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
        folder = Path(item.file.filename).parent
        sources = [source.file_name for source in item.virtual_sources()] if item.is_virtual else []
        # HDF5 reads a source that it cannot find as the fill value.
        lost = [file for file in sources if file != "." and "%" not in file and not (folder / file).exists()]
        return StoredArray(
            name,
            item.shape[::step],
            number_type(item.dtype),
            partial(_read, self._path, address, step),
            dims=_dimension_names(item, name),
            attrs={key: _text(item.attrs[key]) for key in _ATTRIBUTES if key in item.attrs},
            fill=item.fillvalue if has_fill and item.dtype.kind in "iuf" else None,
            native_chunks=item.chunks and item.chunks[::step],
            first_axis_fastest=step < 0,
            is_elsewhere=bool(sources or item.external) or Path(item.file.filename) != self._path,
            fault=f"takes its cells from {lost[0]}, which is missing" if lost else None,
        )


def _dimension_names(item: h5py.Dataset, name: str) -> tuple[str, ...] | None:
    """From the dimension scales that are attached to it."""
    if item.is_scale and item.ndim == 1:
        return (posixpath.basename(name),)
    if "DIMENSION_LIST" not in item.attrs:
        return None
    return tuple(
        posixpath.basename(dim[0].name) if len(dim) else f"dim_{at}" for at, dim in enumerate(item.dims)
    )


def _text(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "OS":
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _read(path: Path, address: str, step: int, key: Any) -> Array:
    with h5py.File(path, "r") as file:
        values = np.asarray(file[address][key if key is Ellipsis else key[::step]])
    return values.T if step < 0 else values
