"""Which of a file's arrays label another, and which are data."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayestensor.files.arrays import cf
from bayestensor.files.arrays.stored import Coordinate, StoredArray

REFERRING_ATTRIBUTES = (
    "coordinates",
    "grid_mapping",
    "bounds",
    "climatology",
    "cell_measures",
    "formula_terms",
)
DESCRIBING_ATTRIBUTES = ("units", "long_name", "standard_name", "calendar", "axis", "positive")
"""They say what a quantity is. Those that say how it was stored no longer hold once it is read."""


def data_arrays(arrays: Sequence[StoredArray]) -> list[StoredArray]:
    """The arrays of numbers that are no other's coordinates or bounds."""
    by_name = {array.name: array for array in arrays}
    serving = {
        found.name
        for array in arrays
        for key in REFERRING_ATTRIBUTES
        for found in _named_by(array, key, by_name)
    }
    return [
        array
        for array in arrays
        if array.is_numeric and array.name not in serving and array.dims != (array.leaf,)
    ]


def with_coordinates(array: StoredArray, arrays: Sequence[StoredArray]) -> StoredArray:
    """By the CF conventions where its dimensions have names, and else from the vectors beside it."""
    if array.dims is None:
        return _with_vectors(array, arrays)
    by_name = {other.name: other for other in arrays}
    sizes = dict(zip(array.dims, array.shape, strict=True))
    found = [other for dim in array.dims if (other := _nearest(dim, array, by_name))]
    found += _named_by(array, "coordinates", by_name)
    coords = {
        other.leaf: _coordinate(other, other.dims)
        for other in found
        if other is not array
        and other.dims is not None
        and other.shape == tuple(map(sizes.get, other.dims))
        and (other.leaf not in sizes or other.dims == (other.leaf,))
    }
    # A matrix of covariances has one dimension twice, which xarray does not allow.
    dims = tuple(dim + "_" * array.dims[:at].count(dim) for at, dim in enumerate(array.dims))
    return replace(array, dims=dims, coords=array.coords | coords)


def describing(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: str(attrs[key]) for key in DESCRIBING_ATTRIBUTES if key in attrs}


def _named_by(array: StoredArray, key: str, by_name: dict[str, StoredArray]) -> list[StoredArray]:
    names = (word.rstrip(":") for word in str(array.attrs.get(key, "")).split())
    return [found for name in names if (found := _nearest(name, array, by_name))]


def _nearest(name: str, array: StoredArray, by_name: dict[str, StoredArray]) -> StoredArray | None:
    """A group inherits what its ancestors hold."""
    groups = array.name.split("/")[:-1]
    for depth in reversed(range(len(groups) + 1)):
        path = posixpath.normpath(posixpath.join("/", *groups[:depth], name)).lstrip("/")
        if path in by_name:
            return by_name[path]
    return None


def _coordinate(array: StoredArray, dims: tuple[str, ...]) -> Coordinate:
    values, attrs = np.asarray(cf.decoded(array)[...]), describing(array.attrs)
    if values.dtype.kind in "OST":
        texts = [
            cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in values.flat
        ]
        return Coordinate(dims, np.reshape(texts, values.shape), attrs)
    # A fill value that no cell has must not make floats of a coordinate's integers.
    if array.dtype.kind in "iu" and values.dtype.kind == "f" and np.array_equal(stored := array[...], values):
        values = stored
    if (times := cf.as_times(values, attrs)) is not None:
        return Coordinate(dims, times, {key: attrs[key] for key in attrs if key not in ("units", "calendar")})
    return Coordinate(dims, values, attrs)


def _with_vectors(array: StoredArray, neighbours: Sequence[StoredArray]) -> StoredArray:
    """Label each axis by the file's one monotonic vector of its length, if no other axis has that length."""
    rulers: dict[int, list[Coordinate]] = {}
    for vector in neighbours:
        fits = vector.n_modes == 1 and array.shape.count(vector.size) == 1 and vector.size > 2
        if fits and vector.dtype.kind in "iuf" and not vector.fault:
            ruler = _coordinate(vector, (vector.leaf,))
            values = ruler.values.ravel()
            if (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all():
                rulers.setdefault(vector.size, []).append(ruler._replace(values=values))
    sole = {size: found[0] for size, found in rulers.items() if len(found) == 1}
    dims = tuple(sole[size].dims[0] if size in sole else f"dim_{at}" for at, size in enumerate(array.shape))
    if not sole or len(set(dims)) < len(dims):
        return array
    return replace(array, dims=dims, coords={ruler.dims[0]: ruler for ruler in sole.values()})
