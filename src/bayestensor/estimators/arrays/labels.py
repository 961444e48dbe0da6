"""The names, coordinates and attributes of an xarray, taken off on the way in and put back on the way out."""

import contextlib
import datetime
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayestensor.estimators.arrays.checks import MOST_CELLS_LOADED, axis_number
from bayestensor.foundations.storage.valid_range import PACKING_ATTRIBUTES, RANGE_ATTRIBUTES, valid_range
from bayestensor.foundations.typing import Array

if TYPE_CHECKING:
    import xarray as xr


def is_labelled(X: Any) -> bool:
    """Whether `X` is a DataArray. Nobody can hold one before xarray is imported."""
    xarray = sys.modules.get("xarray")
    if xarray is not None and isinstance(X, xarray.Dataset):
        raise TypeError(f"A Dataset holds several arrays. Pass one of {list(X)}, or all as to_dataarray().")
    return xarray is not None and isinstance(X, xarray.DataArray)


def as_one_array(X: Any) -> Any:
    """A list or dict of labelled matrices, one for each sample, as a DataArray. Anything else as it is."""
    samples = X if isinstance(X, dict) else dict(enumerate(X)) if isinstance(X, list | tuple) else {}
    if not (samples and all(is_labelled(one) or hasattr(one, "iloc") for one in samples.values())):
        return X
    from bayestensor.estimators.arrays.stacks import stacked

    return stacked(samples)


def values_of(X: xr.DataArray) -> Any:
    """The array inside. A large one that xarray opened from a file stays there, to be read in blocks."""
    stored = X.encoding.get("dtype")
    # xarray forgets the encoding of a result, whose values the file's range no longer describes.
    if stored is not None and (valid := valid_range({**X.encoding, **X.attrs}, np.dtype(stored))):
        return X.where((np.float64(valid[0]) <= X) & (np.float64(valid[1]) >= X)).data
    is_large_file = not X.chunks and "source" in X.encoding and X.size > MOST_CELLS_LOADED
    return X.variable if is_large_file else X.data


@dataclass(frozen=True)
class Labels:
    """Everything of a DataArray but its values."""

    dims: tuple[Hashable, ...]
    coords: xr.Coordinates
    name: Hashable
    attrs: dict[Hashable, Any]

    @classmethod
    def of(cls, X: xr.DataArray) -> Self:
        # A range of packed values would mask the results, once they are in a file.
        stale = RANGE_ATTRIBUTES if X.encoding.keys() & PACKING_ATTRIBUTES else ()
        attrs = {key: value for key, value in X.attrs.items() if key not in stale}
        return cls(X.dims, X.coords.to_dataset().compute().copy(deep=True).coords, X.name, attrs)

    def dimension_coordinates(self) -> dict[Hashable, Array]:
        return {dim: self.coords[dim].to_numpy() for dim in self.dims if dim in self.coords}

    def on(self, values: Array) -> xr.DataArray:
        import xarray as xr

        labelled = xr.DataArray(values, self.coords, self.dims, attrs=self.attrs)
        labelled.name = self.name  # Left to itself, xarray takes a Dask array's key for a name.
        return labelled

    def on_results(self, arrays: list[Array]) -> list[Any]:
        """A mean, and perhaps its standard deviation, which of the attributes keeps only the units."""
        units: dict[Hashable, Any] = {key: value for key, value in self.attrs.items() if key == "units"}
        of_std = Labels(self.dims, self.coords, None if self.name is None else f"{self.name}_std", units)
        return [labels.on(array) for labels, array in zip((self, of_std), arrays, strict=False)]

    def with_dims(self, changes: Mapping[Hashable, Labels | None]) -> Labels:
        """With some dimensions removed, or replaced by the one dimension of other labels."""
        coords = self.coords.to_dataset().drop_dims(list(changes), errors="ignore")
        dims: list[Hashable] = []
        for dim in self.dims:
            if dim not in changes:
                dims.append(dim)
            elif (other := changes[dim]) is not None:
                dims += other.dims
                coords = coords.assign_coords(other.coords)
        return Labels(tuple(dims), coords.coords, self.name, self.attrs)

    def along(self, dim: Hashable) -> Labels:
        """Of one dimension alone, with every coordinate that runs along it."""
        coords = self.coords.to_dataset()
        others = [name for name, coord in self.coords.items() if coord.dims != (dim,)]
        return Labels((dim,), coords.drop_vars(others).coords, None, {})

    def by_position(self, axis: int, rows: Array, name: str, *more_dims: str) -> xr.DataArray:
        """One row for each position along an axis, with the coordinates that run along it."""
        along = self.along(self.dims[axis])
        dims = [f"{dim}_" if dim in along.dims else dim for dim in more_dims]
        return Labels((*along.dims, *dims), along.coords, name, {}).on(rows)

    def aligned(self, X: xr.DataArray, dims: list[Hashable], fill_value: float) -> xr.DataArray:
        """`X` on this model's coordinates along `dims`. Positions that it lacks get `fill_value`."""
        for dim in dims:
            if dim not in X.indexes or dim not in self.coords.indexes:
                continue
            known, given = self.coords.indexes[dim], X.indexes[dim]
            if known.equals(given):
                continue
            if not (known.is_unique and given.is_unique and given.isin(known).all()):
                unknown = given[~given.isin(known)]
                cause = f"has {unknown[0]}, which the model does not" if len(unknown) else "repeats a value"
                raise ValueError(
                    f"The coordinate {dim!r} {cause}. Put the array on the model's coordinates, as with "
                    "interp, or pass a plain array to match by position."
                )
            X = X.reindex({dim: self.coords[dim]}, fill_value=fill_value)
        return X

    def state(self) -> dict[str, Any]:
        """Plain values for the model file. A stacked dimension is saved as its levels."""
        import pandas as pd

        indexes = self.coords.indexes
        stacked = {
            dim: list(indexes[dim].names) for dim in self.dims if isinstance(indexes.get(dim), pd.MultiIndex)
        }
        coords = {
            name: _coordinate_state(coord.variable)
            for name, coord in self.coords.items()
            if name not in stacked
        }
        return {
            "dims": self.dims,
            "coords": coords,
            "stacked": stacked,
            "name": self.name,
            "attrs": _plain(self.attrs),
        }

    @classmethod
    def restored(cls, state: dict[str, Any], shape: tuple[int, ...]) -> Self:
        import xarray as xr

        coords = {name: _restored_coordinate(**coord) for name, coord in state["coords"].items()}
        empty = xr.DataArray(
            np.broadcast_to(0.0, shape), coords, state["dims"], state["name"], state["attrs"]
        )
        return cls.of(empty.set_index(state["stacked"]) if state["stacked"] else empty)


def contraction(weights: Any, labels: Labels | None, n_modes: int) -> tuple[dict[int, Any], Labels | None]:
    """The weights under axis numbers, and the labels of the result. Labelled weights go by coordinate."""
    if not isinstance(weights, Mapping):
        raise TypeError(f"contract takes a dict of {{axis: weights}}, not {type(weights).__name__}.")
    dims = labels.dims if labels else ()
    by_axis = {
        axis_number(axis, dims, n_modes, "A key of the weights"): values for axis, values in weights.items()
    }
    if len(by_axis) < len(weights):
        raise ValueError(f"One axis is given weights twice among {list(weights)}.")
    if labels is None:
        return by_axis, None
    changes: dict[Hashable, Labels | None] = {}
    for axis, values in by_axis.items():
        dim = labels.dims[axis]
        if is_labelled(values) and dim in values.dims:
            values = by_axis[axis] = labels.aligned(values, [dim], 0.0).transpose(..., dim)
            changes[dim] = Labels.of(values).along(values.dims[0]) if values.ndim == 2 else None
        elif is_labelled(values) and set(values.dims) & set(labels.dims):
            raise ValueError(f"The weights for {dim!r} have the dimensions {values.dims}, and not {dim!r}.")
        else:
            changes[dim] = _bare(dim) if np.ndim(values) == 2 else None
    return by_axis, labels.with_dims(changes)


def _bare(dim: Hashable) -> Labels:
    """A dimension without coordinates."""
    import xarray as xr

    return Labels((dim,), xr.Coordinates(), None, {})


def _coordinate_state(coord: xr.Variable) -> dict[str, Any]:
    values, state = coord.to_numpy(), {"dims": coord.dims, "attrs": _plain(coord.attrs)}
    if zone := getattr(coord.dtype, "tz", None):
        times = coord.to_index()
        return {**state, "values": times.tz_convert(None).to_numpy(), "zone": _zone_name(zone, times)}
    if values.dtype == object and hasattr(first := values.flat[0], "calendar"):
        import cftime

        units = f"microseconds since {first.year:04}-01-01"
        return {
            **state,
            "values": np.asarray(cftime.date2num(values, units)),
            "time": (units, first.calendar),
        }
    return {**state, "values": _plain(values)}


def _zone_name(zone: datetime.tzinfo, times: Any) -> str:
    """Its name in the IANA database, or its offset. A zone that has neither becomes UTC."""
    import pyarrow as pa

    offset = times[0].isoformat()[-6:]
    with contextlib.suppress(LookupError, TypeError, ValueError):
        name = offset if zone.utcoffset(None) else pa.array(times[:1]).type.tz
        if times.tz_convert(name).tz_localize(None).equals(times.tz_localize(None)):
            return name
    return "UTC"


def _restored_coordinate(
    dims: tuple[Hashable, ...],
    values: Any,
    attrs: dict[Hashable, Any],
    zone: str | None = None,
    time: tuple[str, str] | None = None,
) -> tuple[Any, ...]:
    if zone is not None:
        import pandas as pd

        values = pd.DatetimeIndex(values, tz="UTC").tz_convert(zone)
    if time is not None:
        import cftime

        values = cftime.num2date(values, *time)
    return dims, values, attrs


def _plain(value: Any) -> Any:
    """What the model file cannot hold, such as an interval, becomes its text."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if isinstance(value, np.ndarray):
        return (
            np.frompyfunc(_plain, 1, 1)(value, out=np.empty_like(value)) if value.dtype == object else value
        )
    known = str | Number | np.generic | datetime.datetime | datetime.timedelta | None
    return value if isinstance(value, known) else str(value)
