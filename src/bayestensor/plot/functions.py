"""The latent functions of a functional model, and the surface that they make."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from bayestensor.estimators.description import Mode, figure, find_mode, modes_of, quantity_label
from bayestensor.foundations.typing import Array
from bayestensor.plot.drawing import (
    draw_map,
    one_panel,
    panels,
    place,
    require_model,
    require_one_target,
    title,
)

_LINE_POINTS = 400
_MAP_POINTS = 100
_MOST_CATEGORIES = 100


def factors(
    model: Any, column: Any, n_components: int = 3, level: float = 0.9, ax: Axes | None = None
) -> Axes:
    """The most important latent functions of one column, each in its band of uncertainty.

    Parameters
    ----------
    model : a functional model
    column : name or position
    n_components : int
        How many functions to draw at most.
    level : float
        The probability that a band holds.
    ax : Matplotlib axes, optional
    """
    require_model(model, of_array=False)
    mode = find_mode(modes_of(model), column)
    points = _points(mode, _LINE_POINTS)
    if mode.is_continuous and _LINE_POINTS // 2 < len(model.sites_[mode.key]) < 10 * _LINE_POINTS:
        # A function may change from one site to the next, which an even grid would hide.
        points = np.union1d(model.sites_[mode.key], points[:: _LINE_POINTS // 40])
    mean, std = (
        np.reshape(part, (len(points), -1))
        for part in model.factor(mode.key, at=mode.as_query(points), return_std=True)
    )
    reach = ndtri(0.5 + level / 2) * std
    ax = one_panel(ax)
    x = place(ax.xaxis, mode, points)
    shown = min(n_components, mean.shape[1])
    for component, (centre, half) in enumerate(zip(mean.T[:shown], reach.T, strict=False)):
        style: dict[str, Any] = {
            "color": f"C{component}",
            "label": str(component + 1),
            "zorder": 2 + shown - component,
        }
        if mode.is_continuous:
            ax.plot(x, centre, linewidth=1, **style)
            ax.fill_between(x, centre - half, centre + half, color=style["color"], alpha=0.2, linewidth=0)
        else:
            ax.errorbar(x, centre, half, fmt="o", markersize=4, **style)
    ax.set_ylabel("latent function")
    heading = f"component ({shown} of {mean.shape[1]})"
    ax.legend(
        title=heading,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=shown,
        frameon=False,
        alignment="left",
        borderaxespad=0,
    )
    return ax


def surface(
    model: Any, x: Any, y: Any, at: Mapping[Any, Any] | None = None, axes: Sequence[Axes] | None = None
) -> Array:
    """The predicted signal over two columns, beside its error bar.

    Parameters
    ----------
    model : a functional model
    x, y : names or positions of two columns
    at : dict, optional
        The value at which each other column is held. The default is the middle one of its training values.
    axes : two Matplotlib axes, optional

    Returns
    -------
    The axes.
    """
    require_model(model, of_array=False)
    require_one_target(model)
    modes = modes_of(model)
    across, up = find_mode(modes, x), find_mode(modes, y)
    if across is up:
        raise ValueError("x and y must be two different columns")
    given = {find_mode(modes, column).key: value for column, value in (at or {}).items()}
    held = {mode.key: _held_at(model, mode, given) for mode in modes if mode is not across and mode is not up}
    xs, ys = _points(across, _MAP_POINTS), _points(up, _MAP_POINTS)
    columns = held | {across.key: np.tile(xs, len(ys)), up.key: np.repeat(ys, len(xs))}
    queries = pd.DataFrame({mode.key: mode.as_query(columns[mode.key]) for mode in modes})
    mean, std = model.predict(queries, return_std=True, include_noise=False)

    drawn = panels(axes, 2)
    draw_map(drawn[0], (across, xs), (up, ys), mean.reshape(len(ys), -1))
    draw_map(drawn[1], (across, xs), (up, ys), std.reshape(len(ys), -1), cmap="magma")
    places = ", ".join(f"{mode.name} = {figure(held[mode.key])}" for mode in modes if mode.key in held)
    title(drawn[0], quantity_label(model) + (f" at {places}" if places else ""))
    title(drawn[1], "Error bar (1 std)")
    return drawn


def _points(mode: Mode, count: int) -> Array:
    return mode.grid(count) if mode.is_continuous else mode.values[:_MOST_CATEGORIES]


def _held_at(model: Any, mode: Mode, given: dict[Any, Any]) -> Any:
    sites = model.sites_[mode.key]
    value = given.get(mode.key, sites[len(sites) // 2])
    return pd.Timestamp(value).to_datetime64() if mode.values.dtype.kind == "M" else value
