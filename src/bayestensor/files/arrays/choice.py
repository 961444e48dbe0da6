"""Which of a file's arrays is meant."""

import shlex
from pathlib import Path

from bayestensor.files.arrays.coordinates import data_arrays
from bayestensor.files.arrays.stored import StoredArray
from bayestensor.files.formats import FileError, listing

_MOST_COMPRESSION = 1e5
"""No real measurements shrink this much: a file that does has declared cells which it does not hold."""


def chosen_array(arrays: list[StoredArray], variable: str | None, path: Path) -> StoredArray:
    """`variable`, or else the only one of three or more modes. It is refused if it cannot be fitted."""
    array = _only_one(arrays, path) if variable is None else _named(arrays, variable, path)
    if array.fault:
        raise FileError(f"{path}: {array.name!r} {array.fault}. Restore it, or name another --variable")
    if array.dtype.kind == "c":
        raise FileError(f"{path}: {array.name!r} holds complex numbers; save its real part or its magnitude")
    held = sum(file.stat().st_size for file in path.rglob("*")) if path.is_dir() else path.stat().st_size
    if array.size > _MOST_COMPRESSION * held and not array.is_elsewhere:
        raise FileError(
            f"{path} declares an array of shape {array.shape}, which its {held:,} bytes cannot hold"
        )
    return array


def _only_one(arrays: list[StoredArray], path: Path) -> StoredArray:
    data = data_arrays(arrays)
    # What cannot be read may be the one that is meant.
    for choice in (
        [array for array in data if array.fault],
        [array for array in data if array.n_modes >= 3],
        data,
    ):
        if len(choice) == 1 or (choice and choice[0].fault):
            return choice[0]
    if data and all(array.n_modes < 2 for array in data):
        raise FileError(f"{path} holds only vectors: {_listed(data)}. Save them as a CSV table to fit them")
    raise _undecided(data, path, "holds several arrays")


def _named(arrays: list[StoredArray], variable: str, path: Path) -> StoredArray:
    name, numeric = variable.lstrip("/"), [array for array in arrays if array.is_numeric]
    for spelling in (str, str.lower, lambda own: own.lower().rpartition("/")[2]):
        wanted = name if spelling is str else name.lower()
        choice = [array for array in numeric if wanted in map(spelling, (array.name, *array.aliases))]
        if len(choice) == 1:
            return choice[0]
    raise _undecided(data_arrays(arrays), path, f"has no single array of numbers named {variable!r}")


def _undecided(data: list[StoredArray], path: Path, problem: str) -> FileError:
    if not data:
        return FileError(f"{path} holds no array of numbers (pickled objects are never loaded)")
    data = sorted(data, key=lambda array: -array.n_modes)
    return FileError(
        f"{path} {problem}: {_listed(data)}. Choose one, as in --variable {shlex.quote(data[0].name)}"
    )


def _listed(arrays: list[StoredArray]) -> str:
    return listing([f"{array.name} ({'×'.join(map(str, array.shape))})" for array in arrays])
