"""The values that the CF conventions mean by the stored ones, alike for NetCDF, HDF5 and Zarr."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayestensor.files.arrays.stored import StoredArray
from bayestensor.foundations.storage.valid_range import FILL_ATTRIBUTES, is_unsigned, numbers_in
from bayestensor.foundations.typing import Array

ORDINARY_FILLS = (0, 1)
"""Arrays are made of zeros or ones before they are written to, so such a fill value marks no gap."""


def decoded(array: StoredArray) -> StoredArray:
    """Unpacked, with NaN for its fill values."""
    if array.dtype.kind not in "iuf":
        return array
    decode = partial(_decoded, packing=_packing(array), fills=_fills(array))
    dtype = decode(np.zeros(1, array.dtype)).dtype
    return replace(array, dtype=dtype, read=partial(_read, array.read, decode))


def unpacked(array: StoredArray, value: Any) -> float:
    """What one stored value stands for."""
    return float(_decoded(np.array([value], array.dtype), _packing(array), np.empty(0))[0])


def as_times(values: Array, attrs: dict[str, Any]) -> Array | None:
    """The dates, in their own calendar. None if they are none, or of a unit such as months that has none."""
    if " since " not in str(attrs.get("units")) or values.dtype.kind not in "iuf":
        return None
    import xarray as xr

    encoding = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
    with warnings.catch_warnings():
        # These remark on how the file's writer kept the conventions, not on its values.
        warnings.simplefilter("ignore")
        try:
            return _through_xarray(xr.DataArray(values, attrs=encoding))
        except ValueError, OverflowError:
            return None


def _packing(array: StoredArray) -> dict[str, Any]:
    given = {key: numbers_in(array.attrs.get(key)) for key in ("scale_factor", "add_offset")}
    # With integers for both, xarray would unpack into an integer type, which may overflow.
    packing = {key: value[0] * 1.0 for key, value in given.items() if len(value)}
    return packing | ({"_Unsigned": "true"} if is_unsigned(array.attrs, array.dtype) else {})


def _fills(array: StoredArray) -> Array:
    """In the stored type: a fill value in double precision equals no cell in single."""
    given = [numbers_in(array.attrs.get(key)) for key in FILL_ATTRIBUTES]
    if not len(given[0]) and array.fill is not None and array.fill not in ORDINARY_FILLS:
        given.append(numbers_in(array.fill))
    fills = []
    for values in given:
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(array.dtype)
        unsigned = cast.astype(f"u{cast.itemsize}") if is_unsigned(array.attrs, array.dtype) else cast
        fills.append(
            cast[~np.isnan(cast) if cast.dtype.kind == "f" else (cast == values) | (unsigned == values)]
        )
    return np.concatenate(fills)


def _read(read: Any, decode: Any, key: Any) -> Array:
    return decode(read(key))


def _decoded(stored: Array, packing: dict[str, Any], fills: Array) -> Array:
    values = stored = np.asarray(stored, stored.dtype.newbyteorder("="))
    if packing:
        import xarray as xr

        values = _through_xarray(xr.DataArray(stored, attrs=packing))
    if len(fills):
        values = values.astype(np.result_type(values, np.float32))
        values[np.isin(stored, fills)] = np.nan
    return values


def _through_xarray(encoded: Any) -> Array:
    import xarray as xr

    return xr.decode_cf(encoded.to_dataset(name="values"), decode_timedelta=False)["values"].to_numpy()
