"""A fitted functional model, and its state in a model file."""

from dataclasses import asdict, fields
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bayestensor.entry.field.covariance import SMOOTHNESS as FIELD_KERNELS
from bayestensor.entry.field.covariance import Covariance
from bayestensor.entry.field.kriging import Kriging
from bayestensor.entry.field.space import Space
from bayestensor.entry.forms import Form, TensorTrain
from bayestensor.entry.predictive.components import Components
from bayestensor.entry.predictive.discrepancy import Discrepancy
from bayestensor.entry.predictive.distribution import Calibration
from bayestensor.entry.predictive.posterior import Latent, Posterior
from bayestensor.entry.priors import CategoricalPrior, MaternPrior, PeriodicPrior, PlacePrior, Places, Prior
from bayestensor.estimators.migration import Format1Variance
from bayestensor.estimators.tables.columns import Column
from bayestensor.estimators.tables.layout import Layout
from bayestensor.estimators.tables.places import Place
from bayestensor.foundations import packed
from bayestensor.foundations.kernels import SMOOTHNESS
from bayestensor.foundations.smoother import Sites
from bayestensor.foundations.typing import Array

_KERNELS: dict[str, type[Prior]] = {
    "matern": MaternPrior,
    "periodic": PeriodicPrior,
    "categorical": CategoricalPrior,
    "place": PlacePrior,
}


class Target(NamedTuple):
    """The engine sees (y − offset) / scale."""

    name: str | None
    offset: float
    scale: float


class Fitted(NamedTuple):
    layout: Layout
    target: Target
    posterior: Posterior
    components: list[Components]
    history: Array
    converged: bool
    n_rows: int
    n_outliers: int
    outlier_limit: float
    held_out_errors: dict[str, float]


def encoded(fitted: Fitted) -> dict[str, Any]:
    """The state's keys are listed in docs/model-file.md."""
    posterior, layout = fitted.posterior, fitted.layout
    return {
        "columns": [vars(column) for column in layout.columns],
        "place": layout.place and {"columns": layout.joined, "sites": layout.places},
        "target": fitted.target._asdict(),
        "ranks": posterior.form.ranks,
        "order": posterior.form.order if isinstance(posterior.form, TensorTrain) else None,
        "factors": [_encoded_latent(latent) for latent in posterior.latents],
        "components": [components._asdict() for components in fitted.components],
        "core_mean": posterior.core_mean,
        "core_covariance": posterior.core_covariance,
        "intercept": posterior.intercept,
        "intercept_variance": posterior.intercept_variance,
        "noise_column": posterior.noise_mode,
        "log_precision": posterior.log_precision and _encoded_latent(posterior.log_precision),
        "mean_relative_noise": posterior.mean_relative_noise,
        "calibration": asdict(posterior.calibration),
        "field": posterior.field and _encoded_process(posterior.field),
        "discrepancy": posterior.discrepancy and _encoded_process(posterior.discrepancy),
        "format_1_variance": getattr(posterior.extra_variance, "state", None),
        "held_out_rmse": fitted.held_out_errors,
        "elbo_history": fitted.history,
        "converged": fitted.converged,
        "n_observations": fitted.n_rows,
        "n_outliers": fitted.n_outliers,
        "outlier_limit": fitted.outlier_limit,
    }


def decoded(state: dict[str, Any], form_type: type[Form]) -> Fitted:
    """Compiled loops do not check bounds, so every shape that reaches them is checked here."""
    place, ranks, noise_mode = state["place"], tuple(state["ranks"]), state["noise_column"]
    layout = Layout([Column(**column) for column in state["columns"]])
    if place is not None:
        sites = _shaped(place["sites"], len(place["sites"]), len(place["columns"]))
        layout = Layout(layout.columns, tuple(place["columns"]), sites)
    columns = layout.modes
    if form_type is TensorTrain:
        if sorted(state["order"]) != list(range(len(columns))):
            raise ValueError("the order does not list each column once")
        form: Form = TensorTrain(len(columns), ranks, tuple(state["order"]))
    else:
        form = form_type(len(columns), ranks)
    if min(ranks, default=1) < 1 or len(state["components"]) != len(columns):
        raise ValueError("the ranks do not suit the columns")
    latents = [
        _decoded_latent(factor, column, form.width(mode))
        for mode, (factor, column) in enumerate(zip(state["factors"], columns, strict=True))
    ]
    priors = [latent.prior for latent in latents]
    space, discrepancy = Space(priors, layout.graticule), state["discrepancy"]
    posterior = Posterior(
        form,
        latents,
        _shaped(state["core_mean"], *form.core_shape),
        _shaped(state["core_covariance"], *[prod(form.core_shape)] * 2),
        float(state["intercept"]),
        float(state["intercept_variance"]),
        noise_mode,
        None if noise_mode is None else _decoded_latent(state["log_precision"], columns[noise_mode], 1),
        float(state["mean_relative_noise"]),
        Calibration(**state["calibration"]),
        space,
        state["field"] and _decoded_field(state["field"], space),
        discrepancy and Discrepancy(*_decoded_process(discrepancy, space), float(discrepancy["checked"])),
        state["format_1_variance"]
        and Format1Variance(state["format_1_variance"], [each.coordinates for each in priors]),
    )
    components = [Components(**part) for part in state["components"]]
    history, converged = state["elbo_history"], bool(state["converged"])
    screening = int(state["n_observations"]), int(state["n_outliers"]), float(state["outlier_limit"])
    target, errors = Target(**state["target"]), dict(state["held_out_rmse"])
    return Fitted(layout, target, posterior, components, history, converged, *screening, errors)


def _encoded_process(process: Kriging | Discrepancy) -> dict[str, Any]:
    state = {field.name: getattr(process, field.name) for field in fields(process)}
    covariance = state.pop("covariance")
    return state | {"variance": covariance.variance, "metric": covariance.metric, "nugget": covariance.nugget}


def _decoded_process(state: dict[str, Any], space: Space) -> tuple[Covariance, Array]:
    """Its covariance and its points."""
    n_kernels, size = len(FIELD_KERNELS), len(space.modes)
    variance, metric = _shaped(state["variance"], n_kernels), _shaped(state["metric"], n_kernels, size, size)
    points = _shaped(state["points"], max(len(state["points"]), 1), size)
    return Covariance(variance, metric, float(state["nugget"]), space.is_category), points


def _decoded_field(state: dict[str, Any], space: Space) -> Kriging:
    by_cell = (_shaped(state[key], len(state["points"])) for key in ("noise", "residuals"))
    return Kriging(*_decoded_process(state, space), *by_cell)


def _encoded_latent(latent: Latent) -> dict[str, Any]:
    prior = latent.prior
    return {
        "kernel": next(name for name, kind in _KERNELS.items() if isinstance(prior, kind)),
        "nu": prior.places.nu if isinstance(prior, PlacePrior) else getattr(prior, "nu", None),
        **{name: getattr(prior, name) for name in prior.hyperparameters},
        "precision": latent.sites.precision,
        "shift": latent.sites.shift,
    }


def _decoded_latent(state: dict[str, Any], column: Column | Place, width: int) -> Latent:
    coordinates, kind = column.coordinates, _KERNELS[state["kernel"]]
    if (kind is PlacePrior) != isinstance(column, Place):
        raise ValueError("a kernel does not suit its column")
    if kind in (MaternPrior, PlacePrior) and state["nu"] not in SMOOTHNESS:
        raise ValueError("a Matérn kernel has an unknown smoothness")
    given: dict[str, Any] = {name: _shaped(state[name], width) for name in kind.hyperparameters}
    if kind is MaternPrior:
        given["nu"] = state["nu"]
    elif kind is PlacePrior:
        given["places"] = Places(coordinates, state["nu"])
    prior = kind(coordinates, **given)
    precision = _shaped(state["precision"], len(coordinates), packed.packed_size(width))
    return Latent(prior, Sites(precision, _shaped(state["shift"], len(coordinates), width)))


def _shaped(array: Array, *shape: int) -> Array:
    if np.shape(array) != shape:
        raise ValueError(f"an array has shape {np.shape(array)} instead of {shape}")
    return np.require(array, float, ["C", "W"])
