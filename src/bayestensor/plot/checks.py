"""Plots that say whether to believe a fit."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bayestensor.estimators.assessment import Assessment, assess, measurements
from bayestensor.estimators.description import has_components, quantity_label
from bayestensor.plot.components import draw_diagnostics
from bayestensor.plot.drawing import one_panel, require_model, require_one_target, words


def elbo(model: Any, ax: Axes | None = None) -> Axes:
    """The evidence lower bound after each sweep. It levels off when the fit has converged."""
    require_model(model)
    ax = one_panel(ax)
    history = np.asarray(model.elbo_history_)
    ax.plot(np.arange(1, len(history) + 1), history, marker="o", markersize=3)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if np.ptp(history) < 1:
        # Gains far below one unit are no gains, and should look level.
        ax.set_ylim(history[-1] - 2, history[-1] + 1)
    ax.set(xlabel="sweep", ylabel="ELBO")
    return ax


def candidates(model: Any, n_best: int = 10, ax: Axes | None = None) -> Axes:
    """The best of the orders and ranks that a `BayesianTensorTrain` compared, by their loss of ELBO.

    For a `BayesianCP`, the diagnostics of each number of components.
    """
    require_model(model, of_array=True)
    ax = one_panel(ax)
    if has_components(model):
        return draw_diagnostics(model, ax)
    best = model.candidates_.head(n_best)
    names = [
        f"{words(' '.join(map(str, order)), 16)} | {words(' '.join(map(str, ranks)), 18)}"
        for order, ranks in zip(best["order"], best["ranks"], strict=True)
    ]
    losses = best["elbo"].max() - best["elbo"].to_numpy()
    bars = ax.barh(np.arange(len(best)), losses, tick_label=names, height=0.6)
    ax.bar_label(bars, ["chosen", *(f"{loss:,.1f}" for loss in losses[1:])], padding=3, fontsize="small")
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.tick_params(axis="y", labelsize="small")
    ax.set(xlabel="ELBO below the best", ylabel="order of axes | ranks")
    ax.set(xlim=(0, 1.35 * losses.max() or 1), ylim=(max(len(best), 4) - 0.5, -0.5))
    return ax


def predictions(model: Any, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """Measured against predicted values, for up to 5,000 of the rows `X, y` or cells of an array `X`."""
    require_model(model)
    require_one_target(model)
    queries, measured = measurements(model, X, y)
    ax = one_panel(ax)
    ax.plot(model.predict(queries), measured, ".", markersize=3, alpha=0.4, rasterized=True)
    ax.axline((measured[0], measured[0]), slope=1, color="0.3", linewidth=0.8)
    label = words(quantity_label(model), 30)
    ax.set(xlabel=f"predicted {label}", ylabel=f"measured {label}")
    return ax


def calibration(model: Any, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """How often intervals hold the measurement, against how often they claim to.

    Pass rows `X, y` that the model has not seen, or an array `X`; up to 5,000 values are used. Points below
    the diagonal mean that the error bars are too small.
    """
    require_model(model)
    require_one_target(model)
    return draw_coverage(assess(model, *measurements(model, X, y), held_out=True), one_panel(ax))


def draw_coverage(assessment: Assessment, ax: Axes) -> Axes:
    ax.plot([0, 1], [0, 1], color="0.3", linewidth=0.8)
    ax.plot(assessment.levels, assessment.coverages, marker="o", clip_on=False)
    ax.text(0.97, 0.05, "error bars too small", ha="right", color="0.4")
    ax.text(0.03, 0.92, "error bars too wide", color="0.4")
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="level of the interval", ylabel="measurements inside it")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return ax
