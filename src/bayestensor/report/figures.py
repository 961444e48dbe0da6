"""The report's figures, as SVG images inside the page."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from bayestensor import plot
from bayestensor.estimators.assessment import Assessment, as_fitted
from bayestensor.estimators.description import (
    Mode,
    active_modes,
    carried_on,
    has_components,
    is_array_model,
    noise_levels,
)
from bayestensor.plot.arrays import slice_name, slice_of
from bayestensor.plot.checks import draw_coverage
from bayestensor.plot.drawing import PANEL_INCHES, add_panels
from bayestensor.plot.maps import map_modes
from bayestensor.plot.noise import MOST_PANELS, draw_coverage_by_size

_MOST_MAPS = 4
_AHEAD = 0.2
# The browser draws the text, so every script for which it has a font is legible.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bayestensor",
    "font.size": 9.5,
    "axes.formatter.limits": (-4, 6),
}


@dataclass(frozen=True)
class Picture:
    address: str
    caption: str
    is_wide: bool


def of_findings(model: Any, X: Any) -> list[Picture]:
    modes = active_modes(model)
    if is_array_model(model):
        place = slice_name(modes, slice_of(model))
        caption = f"The slice {place}." if place else "The whole array."
        if X is not None:
            caption += " A residual without a pattern means that only noise was removed."
            caption += " Grey cells are missing." if model.n_observations_ < X.size else ""
        cut = _picture(caption, 2 if X is None else 4, lambda axes: plot.reconstruction(model, X, axes=axes))
        return [*_of_components(model), cut] if has_components(model) else [cut]
    if len(modes) == 1 and modes[0].is_continuous and model.likelihood_ != "angle":
        return [_of_series(model, modes[0])]
    pictures = [_of_place(model)] if model.place_ else []
    if curves := [mode for mode in modes if mode.key not in (model.place_ or ())]:
        which = "other column" if model.place_ else "column"
        caption = f"The leading patterns along each {which}, with 90% bands. Only their shape has a meaning."
        pictures.append(_side_by_side(caption, [partial(plot.factors, model, mode.key) for mode in curves]))
    if len(modes) > 1:
        x, y = map_modes(model) or modes[:2]
        caption = (
            f"The prediction over {x.name} and {y.name}{', with the stations as dots' * bool(model.place_)}. "
            "Where its error bar is large, there is little data."
        )
        pictures.append(_picture(caption, 2, lambda axes: plot.surface(model, x.key, y.key, axes=axes)))
    return pictures


def _of_series(model: Any, mode: Mode) -> Picture:
    ahead = _AHEAD if carried_on(model) else 0
    caption = f"The prediction along {mode.name}, and the 90% interval of a new measurement."
    caption += " The data ends at the dashed line." * bool(ahead)

    def draw(axes: Any) -> None:
        axes[0].figure.set_figwidth(2 * PANEL_INCHES[0])
        plot.curve(model, mode.key, ahead=ahead, ax=axes[0])

    return replace(_picture(caption, 1, draw), is_wide=True)


def _of_place(model: Any) -> Picture:
    caption = (
        "The leading patterns over the place. Each dot is a station, coloured by its own value. "
        "Only their shape has a meaning."
    )
    count = min(model.factor(model.place_, at=model.places_[:1]).shape[1], _MOST_MAPS)
    return _picture(caption, count, lambda axes: plot.factors(model, model.place_, axes=axes))


def of_fit(model: Any, X: Any, y: Any, assessment: Assessment | None) -> list[Picture]:
    pictures = []
    if is_array_model(model) and (count := min(len(noise_levels(model)), MOST_PANELS)):
        caption = "How the noise level varies. The error bars follow it."
        pictures.append(_picture(caption, count, lambda axes: plot.noise_levels(model, axes)))
    if assessment is None:
        return pictures
    which = "held-out" if assessment.held_out else "fitted"
    caption = f"How often the intervals hold the {which} measurements; honest intervals follow the diagonal."
    drawings: list[Callable[..., Any]] = [partial(draw_coverage, assessment)]
    if X is not None:
        caption = f"Left: the data against the final model. Right: {caption[0].lower()}{caption[1:]}"
        if getattr(model, "field_", None) is not None:
            caption += " The field passes close to the rows that it was fitted to; new ones scatter more."
        drawings.insert(0, partial(plot.predictions, model, X, y))
    if assessment.by_size:
        caption += " The bars show the 90% intervals by the size of the signal."
        drawings.append(partial(draw_coverage_by_size, assessment))
    return [_side_by_side(caption, drawings), *pictures]


def of_search(model: Any, X: Any) -> list[Picture]:
    if has_components(model):
        return _of_diagnostics(model, X)
    caption = "The ELBO weighs fit against size; higher is better. It rises with each sweep."
    drawings: list[Callable[..., Any]] = [partial(plot.elbo, model)]
    if len(getattr(model, "candidates_", ())) > 1:
        caption += " Right: the models that were compared, with the axes numbered from 0."
        drawings.append(partial(plot.candidates, model))
    return [_side_by_side(caption, drawings)]


def _of_components(model: Any) -> list[Picture]:
    others = [axis for axis in range(len(model.shape_)) if axis != model.sample_axis_]
    return [
        _side_by_side(
            "The loadings of the components, and their amounts in each sample, with 90% intervals.",
            [*(partial(plot.loadings, model, axis) for axis in others), partial(plot.scores, model)],
        )
    ]


def _of_diagnostics(model: Any, X: Any) -> list[Picture]:
    panels: dict[str, Callable[..., Any]] = {}
    if len(model.candidates_):
        text = (
            "Each number of components that was tried: the first three measures should be high, the last low."
        )
        panels[text] = partial(plot.candidates, model)
    # A streamed array is too large to score for a picture.
    if X is not None and ("misfit" in model.notes or not isinstance(as_fitted(model, X), np.ndarray)):
        X = None
    if X is not None or "misfit" in model.notes:
        text = "A sample that is high in both leverage and misfit distorts the components."
        panels[text] = partial(plot.influence, model, X)
    if noise_levels(model):
        text = "Where the noise is high, as on ridges of scatter, the data counts for little."
        panels[text] = partial(plot.noise_map, model)
    return [_side_by_side(" ".join(panels), list(panels.values()))] if panels else []


def _side_by_side(caption: str, drawings: Sequence[Callable[..., Any]]) -> Picture:
    return _picture(
        caption, len(drawings), lambda axes: [draw(ax=ax) for draw, ax in zip(drawings, axes, strict=True)]
    )


def _picture(caption: str, n_panels: int, draw: Callable[[Any], Any]) -> Picture:
    svg = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure()
        draw(add_panels(figure, n_panels))
        figure.savefig(svg, format="svg", dpi=130, metadata={"Date": None})
    return Picture(
        "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), caption, n_panels > 1
    )
