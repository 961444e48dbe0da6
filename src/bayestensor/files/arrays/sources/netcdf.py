"""NetCDF files, of the classic formats and of version 4."""

import math
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import netCDF4
import numpy as np

from bayestensor.files.arrays.stored import StoredArray, number_type
from bayestensor.files.formats import FileError
from bayestensor.foundations.storage.valid_range import is_unsigned
from bayestensor.foundations.typing import Array

# The NetCDF library must not be entered by two threads at once.
_LOCK = threading.Lock()
_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))


def arrays_in(path: Path) -> list[StoredArray]:
    with path.open("rb") as stream:
        # The library reads the lost end of a classic file as zeros.
        if stream.read(3) == b"CDF" and (size := path.stat().st_size) < (needed := _classic_size(stream)):
            raise FileError(f"{path} is truncated: it declares {needed:,} bytes and holds {size:,}")
    with _LOCK, netCDF4.Dataset(path) as file:
        return list(_arrays_in(path, file, ()))


def _arrays_in(path: Path, group: Any, groups: tuple[str, ...]) -> Iterator[StoredArray]:
    for name, variable in group.variables.items():
        attrs = {key: variable.getncattr(key) for key in variable.ncattrs()}
        is_ragged = isinstance(variable.datatype, netCDF4.VLType)
        dtype = np.dtype(object) if is_ragged else number_type(variable.dtype)
        # Classic files hold text as rows of characters.
        n_dims = variable.ndim - (dtype == "S1" and variable.ndim > 0)
        # No value of a byte is set aside, and the default of a signed type lies amid the unsigned values.
        has_default = dtype.kind in "iuf" and dtype.itemsize > 1 and not is_unsigned(attrs, dtype)
        chunks = variable.chunking()
        yield StoredArray(
            "/".join((*groups, name)),
            variable.shape[:n_dims],
            dtype,
            partial(_read, path, groups, name),
            dims=variable.dimensions[:n_dims],
            attrs=attrs,
            fill=netCDF4.default_fillvals[dtype.str[1:]] if has_default else None,
            native_chunks=tuple(chunks) if isinstance(chunks, list) else None,
        )
    for name, inner in group.groups.items():
        yield from _arrays_in(path, inner, (*groups, name))


def _read(path: Path, groups: tuple[str, ...], name: str, key: Any) -> Array:
    with _LOCK, netCDF4.Dataset(path) as file:
        variable = file["/".join((*groups, name))]
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        values = np.asarray(variable[key])
    if values.dtype == "S1" and values.ndim:
        return np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
    return values


def _classic_size(stream: BinaryIO) -> int:
    """Where the last variable ends, by the header as the NetCDF format specification lays it out."""
    version = stream.read(1)[0]

    def number(n_bytes: int = 8 if version == 5 else 4) -> int:
        if len(digits := stream.read(n_bytes)) < n_bytes:
            raise EOFError("the header ends early")
        return int.from_bytes(digits, "big", signed=n_bytes == 8)

    def skip(item_bytes: int = 1) -> None:
        stream.seek(_padded(max(number(), 0) * item_bytes), 1)

    def named_items() -> Iterator[None]:
        number(4)
        for _ in range(number()):
            skip()
            yield

    def skip_attributes() -> None:
        for _ in named_items():
            skip(_TYPE_BYTES[number(4)])

    n_records = number()
    lengths = [number() for _ in named_items()]
    skip_attributes()
    fixed: list[tuple[int, int]] = []
    records: list[tuple[int, int]] = []
    for _ in named_items():
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        n_bytes = _TYPE_BYTES[number(4)] * math.prod(filter(None, shape))
        number()
        (records if 0 in shape else fixed).append((number(4 if version == 1 else 8), n_bytes))
    stride = sum(_padded(n_bytes) if len(records) > 1 else n_bytes for _, n_bytes in records)
    # A file that is written as a stream gives no count of its records.
    if n_records not in (0, -1, 2**32 - 1):
        fixed += [(start + (n_records - 1) * stride, n_bytes) for start, n_bytes in records]
    return max((start + n_bytes for start, n_bytes in fixed), default=0)


def _padded(n_bytes: int) -> int:
    return n_bytes + -n_bytes % 4
