"""NumPy's .npy and .npz files."""

import math
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bayestensor.files.arrays.stored import StoredArray
from bayestensor.files.formats import FileError, suffix
from bayestensor.foundations.typing import Array


def arrays_in(path: Path) -> list[StoredArray]:
    return _npy(path) if suffix(path) == ".npy" else _npz(path)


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
