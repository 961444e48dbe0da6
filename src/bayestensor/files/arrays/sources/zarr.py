"""Zarr stores, of versions 2 and 3."""

import base64
import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from bayestensor.files.arrays.stored import StoredArray
from bayestensor.foundations.typing import Array


def arrays_in(path: Path) -> list[StoredArray]:
    root = zarr.open(path, mode="r")
    members = [(path.stem, root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
    return [_array(name, item) for name, item in sorted(members) if isinstance(item, zarr.Array)]


def _array(name: str, item: Any) -> StoredArray:
    attrs = dict(item.attrs)
    # xarray writes the fill value of floats as their bytes, in base 64.
    if isinstance(fill := attrs.get("_FillValue"), str) and len(fill) == 12 and fill.endswith("="):
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(fill))
    dims = getattr(item.metadata, "dimension_names", None) or attrs.get("_ARRAY_DIMENSIONS")
    is_named = dims is not None and len(dims) == item.ndim and all(dims)
    # Version 3 has a fill value always, and xarray's attribute says whether it marks gaps.
    has_fill = item.metadata.zarr_format == 2 or item.fill_value != 0
    return StoredArray(
        name,
        item.shape,
        item.dtype,
        partial(_read, item),
        dims=tuple(dims or ()) if is_named or not item.ndim else None,
        attrs=attrs,
        fill=item.fill_value if has_fill and item.dtype.kind in "iuf" else None,
        native_chunks=item.chunks,
    )


def _read(array: Any, key: Any) -> Array:
    return np.asarray(array[key])
