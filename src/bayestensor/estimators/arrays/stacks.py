"""Matrices, one for each sample, as one array."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr


def stacked(samples: Mapping[Hashable, Any]) -> xr.DataArray:
    """Along a new first axis, `sample`. Labelled axes are matched by label, in the first sample's order."""
    (first_name, first), *_ = arrays = [(name, xr.DataArray(sample)) for name, sample in samples.items()]
    values = [_like(first, array, f"the samples {name!r} and {first_name!r}") for name, array in arrays]
    coords = {name: coord for name, coord in first.coords.items() if coord.ndim}
    axis = "sample" + "_" * ("sample" in {*first.dims, *coords})
    coords[axis] = list(samples)
    return xr.DataArray(np.stack(values), coords, (axis, *first.dims), first.name, first.attrs)


def _like(first: xr.DataArray, array: xr.DataArray, both: str) -> Any:
    if set(array.dims) == set(first.dims):
        array = array.transpose(*first.dims)
    remedy = "All samples need the same rows and columns"
    for dim, own in zip(first.dims, array.dims, strict=False):
        if dim not in first.indexes or own not in array.indexes:
            continue
        known, given = first.indexes[dim], array.indexes[own]
        if known.equals(given):
            continue
        if len(odd := known.symmetric_difference(given, sort=False)):
            raise ValueError(f"Only one of {both} has the {dim} {odd[0]}. {remedy}.")
        if not (known.is_unique and given.is_unique):
            raise ValueError(f"A label of {dim} is repeated, at different places in {both}. {remedy}.")
        array = array.isel({own: given.get_indexer(known)})
    if array.shape != first.shape:
        raise ValueError(f"The shapes of {both} are {array.shape} and {first.shape}. {remedy}.")
    return array.to_numpy()
