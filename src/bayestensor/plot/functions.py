"""The latent functions of a functional model, and the surface that they make."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from bayestensor.estimators.description import (
    Mode,
    active_modes,
    evenly_spaced,
    figure,
    find_mode,
    modes_of,
    quantity_label,
)
from bayestensor.foundations.typing import Array
from bayestensor.plot import maps
from bayestensor.plot.drawing import (
    draw_map,
    one_panel,
    panels,
    place,
    require_model,
    require_one_target,
    title,
    words,
)

_LINE_POINTS = 400
_CURVE_POINTS = 2000
_MAP_POINTS = 100
_MOST_CATEGORIES = 100


def factors(
    model: Any,
    column: Any,
    n_components: int = 3,
    level: float = 0.9,
    ax: Axes | None = None,
    *,
    axes: Sequence[Axes] | None = None,
    at: Mapping[Any, Any] | None = None,
) -> Any:
    """The most important latent functions of one column, each in its band of uncertainty.

    Those of a place are maps, one for each function, with the stations on them.

    Parameters
    ----------
    model : a functional model
    column : name or position
        Or `place_`, or any of its columns, for the functions of the place.
    n_components : int
        How many functions to draw at most.
    level : float
        The probability that a band holds.
    ax : Matplotlib axes, optional
        For a place, it gets the first map.
    axes : several Matplotlib axes, optional
        For a place: one for each map, instead of `n_components`. Those left over are hidden.
    at : dict, optional
        The value of a place's third column. The default is the middle one of its training values.

    Returns
    -------
    The axes; for a place an array of them, unless `ax` was given.
    """
    require_model(model, of_array=False)
    if ax is not None and axes is not None:
        raise ValueError("give ax or axes, not both")
    modes, given = modes_of(model), axes if ax is None else [ax]
    if isinstance(column, tuple | list) and model.place_ and set(column) == set(model.place_):
        mode = next(mode for mode in modes if mode.key in model.place_)
    else:
        mode = find_mode(modes, column)
    if mode.key not in (model.place_ or ()):
        return _draw_curves(panels(given, 1)[0], model, mode, n_components, level)
    drawn = _draw_place(given, model, n_components, at)
    return drawn if ax is None else ax


def _draw_place(axes: Any, model: Any, n_components: int, at: Mapping[Any, Any] | None) -> Array:
    across, up = (maps.with_margin(model, mode) for mode in maps.map_modes(model) or ())
    own = [mode for mode in modes_of(model) if mode.key in model.place_]
    xs, ys, queries, where = _grid(model, own, across, up, at)
    on_grid, at_stations = model.factor(model.place_, at=queries), model.factor(model.place_)
    rank = on_grid.shape[1]
    drawn = panels(axes, min(n_components, rank) if axes is None else np.size(np.asarray(axes, object)))
    for number, ax in enumerate(drawn[:rank]):
        reach = max(np.abs(values[:, number]).max() for values in (on_grid, at_stations))
        maps.set_proportions(ax, model, across, up)
        values = on_grid[:, number].reshape(len(ys), -1)
        draw_map(ax, (across, xs), (up, ys), values, cmap="RdBu_r", vmin=-reach, vmax=reach)
        maps.draw_stations(ax, model, across, up, at_stations[:, number])
        title(ax, f"Component {number + 1} of {rank}{where}")
    for ax in drawn[rank:]:
        ax.set_axis_off()
    return drawn


def _draw_curves(ax: Axes, model: Any, mode: Mode, n_components: int, level: float) -> Axes:
    points = _points(mode, _LINE_POINTS)
    if mode.is_continuous and _LINE_POINTS // 2 < len(model.sites_[mode.key]) < 10 * _LINE_POINTS:
        # A function may change from one site to the next, which an even grid would hide.
        points = np.union1d(model.sites_[mode.key], points[:: _LINE_POINTS // 40])
    mean, std = (
        np.reshape(part, (len(points), -1))
        for part in model.factor(mode.key, at=mode.as_query(points), return_std=True)
    )
    reach = ndtri(0.5 + level / 2) * std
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


def curve(
    model: Any,
    column: Any,
    at: Mapping[Any, Any] | None = None,
    ahead: float = 0.0,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The prediction along one continuous column, in the interval of a new measurement.

    Parameters
    ----------
    model : a functional model
    column : name or position
    at : dict, optional
        The value at which each other column is held. The default is the middle one of its training values.
    ahead : float
        How far to go beyond the end of the data, as a share of its range.
    level : float
        The probability that the interval holds.
    ax : Matplotlib axes, optional
    """
    require_model(model, of_array=False)
    require_one_target(model)
    modes = modes_of(model)
    mode = find_mode(modes, column)
    if not mode.is_continuous:
        raise ValueError(f"a curve needs a continuous column, and {mode.name} holds labels")
    if ahead < 0:
        raise ValueError(f"ahead must be zero or more, not {ahead}")
    low, high = mode.values
    points = evenly_spaced(low, high + (high - low) * ahead, _CURVE_POINTS)
    queries, where = _queries(model, modes, {mode.key: points}, at)
    ax = one_panel(ax)
    x = place(ax.xaxis, mode, points)
    ax.plot(x, model.predict(queries), color="C0", linewidth=1)
    ax.fill_between(x, *model.predict_interval(queries, level=level), color="C0", alpha=0.25, linewidth=0)
    if ahead:
        ax.axvline(x[points <= high][-1], color="0.6", linewidth=0.8, linestyle="--")
    ax.set_ylabel(words(quantity_label(model)))
    title(ax, f"Prediction and {100 * level:g}% interval{where}")
    return ax


def surface(
    model: Any, x: Any, y: Any, at: Mapping[Any, Any] | None = None, axes: Sequence[Axes] | None = None
) -> Array:
    """The predicted signal over two columns, beside its error bar. A map of a place shows its stations.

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
    if has_stations := maps.is_over_place(model, across, up):
        across, up = maps.with_margin(model, across), maps.with_margin(model, up)
    xs, ys, queries, where = _grid(model, modes, across, up, at)
    mean, std = model.predict(queries, return_std=True, include_noise=False)

    drawn = panels(axes, 2)
    for ax, values, colours in zip(drawn, (mean, std), (None, "magma"), strict=True):
        maps.set_proportions(ax, model, across, up)
        draw_map(ax, (across, xs), (up, ys), values.reshape(len(ys), -1), cmap=colours)
        if has_stations:
            maps.draw_stations(ax, model, across, up)
    title(drawn[0], quantity_label(model) + where)
    title(drawn[1], "Error bar (1 std)")
    return drawn


def _grid(
    model: Any, modes: list[Mode], across: Mode, up: Mode, at: Mapping[Any, Any] | None
) -> tuple[Array, Array, pd.DataFrame, str]:
    """The points along both axes, the queries of `modes` at them all, and words for those held fixed."""
    xs, ys = _points(across, _MAP_POINTS), _points(up, _MAP_POINTS)
    varied = {across.key: np.tile(xs, len(ys)), up.key: np.repeat(ys, len(xs))}
    return xs, ys, *_queries(model, modes, varied, at)


def _queries(
    model: Any, modes: list[Mode], varied: dict[Any, Array], at: Mapping[Any, Any] | None
) -> tuple[pd.DataFrame, str]:
    """Rows of `modes` in which only some vary, and words for the others that matter."""
    given = {find_mode(modes_of(model), column).key: value for column, value in (at or {}).items()}
    held = {mode.key: _held_at(model, mode, given) for mode in modes if mode.key not in varied}
    queries = pd.DataFrame({mode.key: mode.as_query((held | varied)[mode.key]) for mode in modes})
    named = (mode for mode in active_modes(model) if mode.key in held)
    fixed = ", ".join(f"{mode.name} = {figure(held[mode.key])}" for mode in named)
    return queries, f" at {fixed}" if fixed else ""


def _points(mode: Mode, count: int) -> Array:
    return mode.grid(count) if mode.is_continuous else mode.values[:_MOST_CATEGORIES]


def _held_at(model: Any, mode: Mode, given: dict[Any, Any]) -> Any:
    sites = model.sites_[mode.key]
    value = given.get(mode.key, sites[len(sites) // 2])
    return pd.Timestamp(value).to_datetime64() if mode.values.dtype.kind == "M" else value
