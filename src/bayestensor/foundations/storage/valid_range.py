"""The range outside which the CF conventions count a value as missing. xarray does not apply it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestensor.foundations.typing import Array

RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_Unsigned")
FILL_ATTRIBUTES = ("_FillValue", "missing_value")


def valid_range(attrs: Mapping[Any, Any], stored: np.dtype[Any]) -> tuple[float, float] | None:
    """The lowest and highest valid value, once unpacked, of an array whose file holds the type `stored`."""
    limits = numbers_in(attrs.get("valid_range"))
    ends = (
        [limits[:1], limits[1:]]
        if len(limits) == 2
        else [numbers_in(attrs.get(key)) for key in RANGE_ATTRIBUTES[1:]]
    )
    if not any(map(len, ends)):
        return None
    scale, offset = (
        float(next(iter(numbers_in(attrs.get(key))), default))
        for key, default in (("scale_factor", 1), ("add_offset", 0))
    )
    # Many files give packed integers a range in floats, which is then in the unpacked units.
    is_unpacked = stored.kind != "f" and any(end.dtype.kind == "f" for end in ends if len(end))
    if is_unsigned(attrs, stored) and not is_unpacked:
        ends = [end.astype(f"u{stored.itemsize}") for end in ends]
    low, high = (float(end[0]) if len(end) else far for end, far in zip(ends, (-np.inf, np.inf), strict=True))
    if not is_unpacked:
        low, high = sorted((low * scale + offset, high * scale + offset))
    # A value at a limit is valid, however it was rounded.
    if stored.kind != "f":
        return low - abs(scale) / 2, high + abs(scale) / 2
    rounding = float(np.finfo(np.float32).eps)
    return low - abs(low) * rounding, high + abs(high) * rounding


def is_unsigned(attrs: Mapping[Any, Any], stored: np.dtype[Any]) -> bool:
    return stored.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true"


def numbers_in(attribute: Any) -> Array:
    """An attribute as a vector, which is empty if it is absent or no number. Some writers spell them out."""
    values = np.ravel([] if attribute is None else attribute)
    if values.dtype.kind in "biuf":
        return values
    words = " ".join(map(str, values)).replace(",", " ").split()
    for kind in (np.int64, np.float64):
        try:
            return np.array(words, kind)
        except ValueError, OverflowError:
            continue
    return np.empty(0)
