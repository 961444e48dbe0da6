"""The components of a `BayesianCP`, and the plots by which chemometricians judge them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from bayestensor.dense.cp.selection.diagnostics import SAME
from bayestensor.estimators.description import (
    Mode,
    figure,
    find_mode,
    has_components,
    modes_of,
    quantity_label,
)
from bayestensor.foundations.typing import Array
from bayestensor.plot.arrays import slice_of
from bayestensor.plot.drawing import draw_map, one_panel, place, require_model, title, words

_MOST_NAMED = 6
_MOST_POINTS = 250
_MOST_AVERAGED = 16


def loadings(model: Any, axis: Any, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """The loadings of one axis, such as the emission spectra, each in its band of uncertainty.

    Parameters
    ----------
    model : BayesianCP
    axis : name or number
    level : float
        The probability that a band holds.
    ax : Matplotlib axes, optional
    """
    mode = find_mode(_modes(model), axis)
    is_curve = mode.key != model.sample_axis_ and mode.values.dtype.kind in "iufMm"
    return _draw(model, mode, level, one_panel(ax), scaled=False, is_curve=is_curve)


def scores(model: Any, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """The amount of each component in each fitted sample, with its interval of probability `level`."""
    return _draw(model, _modes(model)[model.sample_axis_], level, one_panel(ax), scaled=True, is_curve=False)


def influence(model: Any, X: Any = None, ax: Axes | None = None) -> Axes:
    """Each fitted sample's leverage against its misfit. One that is high in both distorts the components.

    `X` is the fitted array. A model from the command line does without it.
    """
    mode = _modes(model)[model.sample_axis_]
    if X is None and "misfit" not in model.notes:
        raise ValueError("pass the fitted array `X`, from which the misfits are worked out")
    misfits = np.asarray(model.notes["misfit"] if X is None else model.misfit(X, mode.key), dtype=float)
    leverages = np.asarray(model.leverage(mode.key))
    if misfits.shape != leverages.shape:
        raise ValueError(f"`X` has {len(misfits)} samples, but the model was fitted to {len(leverages)}")
    ax = one_panel(ax)
    ax.plot(leverages, misfits, "o", markersize=4)
    # Twice the mean is the customary mark of a high leverage (Hoaglin and Welsch 1978).
    ax.axvline(min(2 * leverages.mean(), 1), color="0.6", linewidth=0.8, linestyle="--")
    prominence = np.fmax(leverages / leverages.mean(), misfits / (np.nanmedian(misfits) or 1))
    for sample in np.argsort(-prominence)[: min(_MOST_NAMED, np.count_nonzero(prominence > 2))]:
        name, point = words(figure(mode.values[sample]), 14), (leverages[sample], misfits[sample])
        ax.annotate(name, point, (3, 3), textcoords="offset points", fontsize="small")
    ax.update_datalim([(0, 0)])
    ax.margins(0.12)
    ax.set(xlabel="leverage", ylabel="misfit", xlim=(0, None), ylim=(0, None))
    return ax


def noise_map(model: Any, ax: Axes | None = None) -> Axes:
    """A typical sample's noise level over the two longest axes. Scatter shows as ridges."""
    modes, samples = _modes(model), model.sample_axis_
    held = slice_of(model, {samples: 0})
    up, across = (mode for mode in modes if mode.key not in held)
    most = {samples: _MOST_AVERAGED, up.key: _MOST_POINTS, across.key: _MOST_POINTS}
    picks = [
        np.arange(0, size, -(-size // most[axis])) if axis in most else np.array([held[axis]])
        for axis, size in enumerate(model.shape_)
    ]
    cells = np.stack(np.meshgrid(*picks, indexing="ij"), axis=-1)
    flat = cells.reshape(-1, len(modes))
    relative = model.noise_.cell_relative(model.predict(flat), flat).reshape(cells.shape[:-1])
    levels = model.noise_.std * np.sqrt(np.median(relative, axis=tuple(held)))
    ax, middle = one_panel(ax), np.sqrt(levels.min()) * np.sqrt(levels.max())
    colours = LogNorm(min(levels.min(), middle / 4), max(levels.max(), middle * 4))
    x, y = ((mode, mode.values[picks[mode.key]]) for mode in (across, up))
    draw_map(ax, x, y, levels, norm=colours, cmap="magma")
    title(ax, f"Noise std: {quantity_label(model)}")
    return ax


def draw_diagnostics(model: Any, ax: Axes) -> Axes:
    """The evidence on each number of components, with the objection to those that were passed over."""
    table = model.candidates_
    lines = {
        "explained": table["explained"],
        "core consistency": (table["core_consistency"] / 100).clip(lower=0),
        "split-half": table["split_half"],
        "most similar pair": table["similarity"],
    }
    for (name, values), marker in zip(lines.items(), "osD^", strict=True):
        ax.plot(table["rank"], values, marker=marker, markersize=3.5, linewidth=1, label=name, clip_on=False)
    ax.axhline(SAME, color="0.6", linewidth=0.8, linestyle="--")
    ax.axvspan(model.ranks_[0] - 0.25, model.ranks_[0] + 0.25, color="0.9", zorder=0)
    for rank, objection, is_chosen in table[["rank", "objection", "chosen"]].itertuples(index=False):
        ax.text(
            rank,
            0.04,
            "chosen" if is_chosen else objection,
            rotation=90,
            ha="center",
            size="small",
            color="0.3",
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="components", ylim=(0, 1.02))
    _legend(ax, ncols=2)
    return ax


def _modes(model: Any) -> list[Mode]:
    require_model(model)
    if not has_components(model):
        raise TypeError(f"this plot needs a BayesianCP, not a {type(model).__name__}")
    return modes_of(model)


def _draw(model: Any, mode: Mode, level: float, ax: Axes, *, scaled: bool, is_curve: bool) -> Axes:
    mean, std = map(np.asarray, model.factor(mode.key, return_std=True, scaled=scaled))
    reach, rank = ndtri(0.5 + level / 2) * std, mean.shape[1]
    lower: Array = np.maximum(mean - reach, 0 if mode.key in model.nonnegative_ else -np.inf)
    x = place(ax.xaxis, mode, mode.values)
    for number, (centre, low, high) in enumerate(zip(mean.T, lower.T, (mean + reach).T, strict=True)):
        style: dict[str, Any] = {"color": f"C{number}", "label": str(number + 1)}
        if is_curve:
            ax.plot(x, centre, linewidth=1, **style)
            ax.fill_between(x, low, high, color=style["color"], alpha=0.3, linewidth=0)
        else:
            ax.errorbar(
                x, centre, (centre - low, high - centre), fmt="o", markersize=3, elinewidth=1, **style
            )
    ax.set_ylabel("score" if scaled else "loading")
    _legend(ax, ncols=min(rank, 8), title="component")
    return ax


def _legend(ax: Axes, **options: Any) -> None:
    spacing: dict[str, Any] = {
        "handlelength": 1.2,
        "handletextpad": 0.4,
        "columnspacing": 1,
        "borderaxespad": 0,
    }
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, alignment="left", **spacing, **options)
