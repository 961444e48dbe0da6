"""Two columns as a map: which way is up, its proportions, and the stations on it."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bayestensor.estimators.description import Mode, modes_of
from bayestensor.foundations.typing import Array

_MARGIN = 0.03
_MOST_STRETCH = 5
_BEARINGS = ({"x", "east", "easting"}, {"y", "north", "northing"})


def map_modes(model: Any) -> tuple[Mode, Mode] | None:
    """The columns that run to the right and up on a map of the place, or of longitude and latitude."""
    modes = {mode.key: mode for mode in modes_of(model)}
    if model.lon_lat_ and (not model.place_ or set(model.lon_lat_) <= set(model.place_)):
        return modes[model.lon_lat_[0]], modes[model.lon_lat_[1]]
    if not model.place_:
        return None
    own = [modes[key] for key in model.place_]
    east, north = ([mode for mode in own if mode.name.lower() in names] for names in _BEARINGS)
    return (east[0], north[0]) if east and north else (own[0], own[1])


def is_over_place(model: Any, across: Mode, up: Mode) -> bool:
    return {across.key, up.key} <= set(model.place_ or ())


def with_margin(model: Any, mode: Mode) -> Mode:
    """A little wider, so that no station lies on the frame."""
    ends = mode.values + _MARGIN * np.ptp(mode.values) * np.array([-1, 1])
    is_latitude = model.lon_lat_ and mode.key == model.lon_lat_[1]
    return replace(mode, values=ends.clip(-90, 90) if is_latitude else ends)


def set_proportions(ax: Axes, model: Any, across: Mode, up: Mode) -> None:
    """Equal distances look equal in the middle of the map, unless that would leave a sliver of it."""
    keys, aspect = (across.key, up.key), 1.0
    if set(keys) == set(model.lon_lat_ or ()):
        is_upright = keys == model.lon_lat_
        aspect = np.cos(np.radians((up if is_upright else across).values.mean())) ** (-1 if is_upright else 1)
        for axis, key in zip((ax.xaxis, ax.yaxis), keys, strict=True):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 3, 5, 6, 10]))
            axis.set_major_formatter(FuncFormatter(_longitude if key == model.lon_lat_[0] else _latitude))
    elif not is_over_place(model, across, up):
        return
    width, height = np.ptp(across.values), aspect * np.ptp(up.values)
    if max(width, height) < _MOST_STRETCH * min(width, height):
        ax.set_aspect(aspect)


def draw_stations(ax: Axes, model: Any, across: Mode, up: Mode, values: Array | None = None) -> None:
    """As rings, or filled with their `values` in the colours of the map under them."""
    places, mesh = model.places_, ax.collections[-1]
    area = min(16, 2500 / len(places))
    fill: dict[str, Any] = (
        {"c": "white"} if values is None else {"c": values, "cmap": mesh.get_cmap(), "norm": mesh.norm}
    )
    area /= 2 if values is None else 1
    edges: dict[str, Any] = {"edgecolors": "0.15", "linewidths": np.sqrt(area) / 8}
    ax.scatter(places[across.key], places[up.key], s=area, rasterized=len(places) > 500, **fill, **edges)


def _longitude(degrees: float, _position: Any = None) -> str:
    east = round((degrees + 180) % 360 - 180, 8)
    return f"{abs(east):.8g}°" + ("" if east in (0, -180) else "E" if east > 0 else "W")


def _latitude(degrees: float, _position: Any = None) -> str:
    north = round(degrees, 8)
    return f"{abs(north):.8g}°" + ("" if north == 0 else "N" if north > 0 else "S")
