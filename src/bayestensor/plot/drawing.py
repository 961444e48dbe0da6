"""What the plots share: new axes, the user's words, and maps over two modes."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from bayestensor.estimators.description import Mode, is_array_model
from bayestensor.foundations.typing import Array

PANEL_INCHES = (4.6, 3.3)

_MOST_NAMED_TICKS = 14


def require_model(model: Any, of_array: bool | None = None) -> None:
    """Refuse a model that is not fitted, or not of the kind that a plot needs."""
    check_is_fitted(model)
    if of_array is not None and is_array_model(model) != of_array:
        needed, other = (
            ("BayesianTensorTrain", "surface") if of_array else ("functional model", "reconstruction")
        )
        raise TypeError(f"this plot needs a {needed}; for a {type(model).__name__}, try plot.{other}")


def require_one_target(model: Any) -> None:
    if len(names := getattr(model, "target_names_", ())) > 1:
        raise ValueError(f"this plot shows one target; pass model.of_target(name) for one of {names}")


def one_panel(ax: Axes | None) -> Axes:
    return panels(None if ax is None else [ax], 1)[0]


def panels(axes: Sequence[Axes] | Array | None, count: int) -> Array:
    if axes is None:
        import matplotlib.pyplot as plt

        axes = add_panels(plt.figure(), count)
    flat = np.ravel(np.asarray(axes, dtype=object))
    if len(flat) != count:
        raise ValueError(f"this plot needs {count} axes, not {len(flat)}")
    return flat


def add_panels(figure: Any, count: int) -> Array:
    """Add `count` panels to an empty figure, two to a row. An odd last one takes its whole row."""
    columns, rows = min(count, 2), (count + 1) // 2
    figure.set_size_inches(PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows)
    figure.set_layout_engine("constrained", wspace=0.05, hspace=0.06)
    grid = figure.add_gridspec(rows, columns)
    places = [grid[number] for number in range(count - 1)] + [grid[count - 1 :]]
    return np.array([figure.add_subplot(place) for place in places], dtype=object)


def words(text: Any, limit: int = 48) -> str:
    """The user's text, short enough to fit, and not taken for mathematics."""
    plain = "".join(character if character.isprintable() else " " for character in str(text))
    return (plain if len(plain) <= limit else plain[: limit - 1] + "…").replace("$", r"\$")


def title(ax: Axes, text: str) -> None:
    ax.set_title(
        "\n".join(map(words, textwrap.wrap(text, 46, max_lines=3, placeholder=" …"))), fontsize="medium"
    )


def place(axis: Axis, mode: Mode, values: Array) -> Array:
    """Label `axis` for `mode`, and return the positions of `values` along it."""
    axis.set_label_text(words(mode.label))
    if values.dtype.kind == "m":
        axis.set_label_text(f"{words(mode.label)} [days]")
        values = values / np.timedelta64(1, "D")
    if values.dtype.kind in "iufM" and _is_monotonic(values):
        if values.dtype.kind == "M":
            locator = AutoDateLocator(minticks=3, maxticks=6)
            axis.set_major_locator(locator)
            axis.set_major_formatter(
                ConciseDateFormatter(locator, show_offset=np.ptp(values) < np.timedelta64(730, "D"))
            )
            return values
        if values.dtype.kind != "f":
            axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        return values.astype(float)
    ticks = np.arange(0, len(values), -(-len(values) // _MOST_NAMED_TICKS))
    slant: dict[str, Any] = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if isinstance(axis, XAxis) else {}
    )
    axis.set_ticks(ticks, [words(value, 14) for value in values[ticks]], fontsize="small", **slant)
    return np.arange(len(values))


def draw_map(ax: Axes, x: tuple[Mode, Array], y: tuple[Mode, Array], values: Array, **colours: Any) -> None:
    """`values` has a row for each point of `y`."""
    ax.set_facecolor("0.85")
    across, up = place(ax.xaxis, *x), place(ax.yaxis, *y)
    mesh = ax.pcolormesh(across, up, values, shading="nearest", rasterized=True, **colours)
    if ax.get_aspect() == "auto":
        ax.figure.colorbar(mesh, ax=ax, pad=0.02)
    else:
        # Fixed proportions shrink the axes, and only an inset shrinks with them.
        ax.figure.colorbar(mesh, cax=ax.inset_axes((1.02, 0, 0.04, 1)))


def _is_monotonic(values: Array) -> bool:
    return len(values) > 1 and bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())
