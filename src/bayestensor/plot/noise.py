"""How the noise of an array varies, and whether the error bars follow it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import PercentFormatter

from bayestensor.estimators.assessment import Assessment
from bayestensor.estimators.description import Mode, quantity_label
from bayestensor.estimators.description import noise_levels as levels_of
from bayestensor.foundations.typing import Array
from bayestensor.plot.drawing import draw_map, panels, place, require_model, title, words

MOST_PANELS = 6


def noise_levels(model: Any, axes: Sequence[Axes] | Array | None = None) -> Array:
    """One panel for each axis, set of positions or the signal that the noise level varies with; six at most.

    Each holds the other levels at their median. Uniform noise gets one panel with a level line.
    """
    require_model(model, of_array=True)
    found = levels_of(model)
    found = sorted(found, key=lambda each: np.nanmin(each[1]) / np.nanmax(each[1]))[:MOST_PANELS]
    axes = panels(axes, max(len(found), 1))
    if not found:
        axes[0].axhline(model.noise_std_)
        axes[0].set(xticks=[], ylim=(0, 2 * model.noise_std_), ylabel="noise std, the same in every cell")
    for ax, (modes, stds) in zip(axes, found, strict=False):
        if len(modes) > 1:
            _draw_positions(ax, modes, stds)
            continue
        points = place(ax.xaxis, modes[0], modes[0].values) if modes else model.noise_.knots
        ax.plot(points, stds, marker="o", markersize=2.5, linewidth=0.8)
        ax.set(ylabel="noise std", ylim=(0, None))
        if not modes:
            ax.set_xlabel(f"predicted {words(quantity_label(model), 30)}")
    return axes


def draw_coverage_by_size(assessment: Assessment, ax: Axes) -> Axes:
    shares = assessment.by_size or []
    bars = ax.bar(["1st\nfifth", "2nd", "3rd", "4th", "5th", "top\n5%"], shares, width=0.6)
    ax.bar_label(bars, [f"{share:.0%}" for share in shares], label_type="center", color="white")
    ax.axhline(0.9, color="0.3", linewidth=0.8)
    ax.set(ylim=(0, 1), xlabel="predicted value", ylabel="inside the 90% interval")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _draw_positions(ax: Axes, modes: list[Mode], stds: Array) -> None:
    """Over the two longest axes, at the highest level along any others."""
    up, across = sorted(np.argsort(stds.shape)[-2:])
    highest = np.fmax.reduce(stds, axis=tuple(set(range(stds.ndim)) - {up, across}))
    x, y = ((modes[axis], modes[axis].values) for axis in (across, up))
    draw_map(ax, x, y, highest, norm=LogNorm(), cmap="magma")
    title(ax, "Noise std by position")
