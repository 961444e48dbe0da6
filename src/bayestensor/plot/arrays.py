"""A slice through an array and its model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayestensor.estimators.assessment import as_fitted
from bayestensor.estimators.description import Mode, figure, find_mode, modes_of, quantity_label
from bayestensor.foundations.typing import Array
from bayestensor.plot.drawing import draw_map, panels, require_model, title

_MOST_POINTS = 250


def reconstruction(
    model: Any, X: Any = None, at: Mapping[Any, int] | None = None, axes: Sequence[Axes] | None = None
) -> Array:
    """Data, reconstruction, residual and error bar over one slice of an array.

    Parameters
    ----------
    model : BayesianTensorTrain or BayesianCP
    X : array, optional
        The data. Without it, only the reconstruction and its error bar are drawn.
    at : dict, optional
        The position along each axis that is held fixed, by axis number or name. The two longest other axes
        are shown, numeric ones first, thinned to at most 250 points each. Others are held at their middle.
    axes : four Matplotlib axes, or two without `X`, optional

    Returns
    -------
    The axes.
    """
    require_model(model, of_array=True)
    modes = modes_of(model)
    held = slice_of(model, at)
    up, across = (mode for mode in modes if mode.key not in held)
    steps = {mode.key: slice(None, None, -(-len(mode.values) // _MOST_POINTS)) for mode in (up, across)}
    key = tuple((held | steps)[mode.key] for mode in modes)
    cells = np.meshgrid(
        *(np.arange(size)[part] for size, part in zip(model.shape_, key, strict=True)), indexing="ij"
    )
    x, y = ((mode, mode.values[steps[mode.key]]) for mode in (across, up))
    predicted = model.predict(
        np.stack(cells, -1).reshape(-1, len(modes)), return_std=True, include_noise=False
    )
    mean, std = (np.reshape(values, (len(y[1]), len(x[1]))) for values in predicted)

    scale = {"vmin": mean.min(), "vmax": mean.max()}
    maps = [
        (f"Reconstruction: {quantity_label(model)}", mean, scale),
        ("Error bar (1 std)", std, {"cmap": "magma"}),
    ]
    if X is not None:
        data = np.asarray(as_fitted(model, X)[key], dtype=float)
        misses = np.abs(data - mean)[~np.isnan(data)]
        reach = (np.quantile(misses, 0.99) if misses.size else 0) or model.noise_std_
        residual = (
            "Residual (data − reconstruction)",
            data - mean,
            {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach},
        )
        maps = [(f"Data {slice_name(modes, held)}", data, scale), maps[0], residual, maps[1]]
    drawn = panels(axes, len(maps))
    for ax, (heading, values, colours) in zip(drawn, maps, strict=True):
        draw_map(ax, x, y, values, **colours)
        title(ax, heading)
    return drawn


def slice_of(model: Any, at: Mapping[Any, int] | None = None) -> dict[int, Any]:
    """The position along every axis but the two that are shown."""
    modes = modes_of(model)
    held = {find_mode(modes, axis).key: position for axis, position in (at or {}).items()}
    free = sorted(
        (mode for mode in modes if mode.key not in held),
        key=lambda mode: (mode.values.dtype.kind in "OSU", -len(mode.values)),
    )
    if len(free) < 2:
        raise ValueError("`at` must leave two axes to show")
    return held | {mode.key: len(mode.values) // 2 for mode in free[2:]}


def slice_name(modes: list[Mode], held: dict[int, Any]) -> str:
    places = (f"{modes[axis].name} = {figure(modes[axis].values[held[axis]])}" for axis in sorted(held))
    return f"at {', '.join(places)}" if held else ""
