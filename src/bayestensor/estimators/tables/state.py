"""A fitted functional model, and its state in a model file."""

from dataclasses import asdict
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bayestensor.entry.fitting import Components
from bayestensor.entry.forms import Form, TensorTrain
from bayestensor.entry.predictive.distribution import Calibration
from bayestensor.entry.predictive.posterior import Latent, Posterior
from bayestensor.entry.priors import CategoricalPrior, MaternPrior, PeriodicPrior, Prior
from bayestensor.entry.remoteness import Remoteness
from bayestensor.entry.stations import StationDoubt
from bayestensor.estimators.tables.columns import Column
from bayestensor.foundations import packed
from bayestensor.foundations.kernels import SMOOTHNESS
from bayestensor.foundations.smoother import Sites
from bayestensor.foundations.typing import Array

_KERNELS: dict[str, type[Prior]] = {
    "matern": MaternPrior,
    "periodic": PeriodicPrior,
    "categorical": CategoricalPrior,
}


class Target(NamedTuple):
    """The engine sees (y − offset) / scale."""

    name: str | None
    offset: float
    scale: float


class Fitted(NamedTuple):
    columns: list[Column]
    target: Target
    posterior: Posterior
    components: list[Components]
    history: Array
    converged: bool
    n_rows: int
    n_outliers: int
    outlier_limit: float


def encoded(fitted: Fitted) -> dict[str, Any]:
    """The state's keys are listed in docs/model-file.md."""
    posterior = fitted.posterior
    return {
        "columns": [vars(column) for column in fitted.columns],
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
        "remoteness": asdict(posterior.remoteness),
        "station_doubt": posterior.station_doubt and asdict(posterior.station_doubt),
        "elbo_history": fitted.history,
        "converged": fitted.converged,
        "n_observations": fitted.n_rows,
        "n_outliers": fitted.n_outliers,
        "outlier_limit": fitted.outlier_limit,
    }


def decoded(state: dict[str, Any], form_type: type[Form]) -> Fitted:
    """Compiled loops do not check bounds, so every shape that reaches them is checked here."""
    columns, ranks, noise_mode = (
        [Column(**column) for column in state["columns"]],
        tuple(state["ranks"]),
        state["noise_column"],
    )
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
        Remoteness(**state["remoteness"]),
        state["station_doubt"] and StationDoubt(**state["station_doubt"]),
    )
    components = [Components(**part) for part in state["components"]]
    history, converged = state["elbo_history"], bool(state["converged"])
    screening = int(state["n_observations"]), int(state["n_outliers"]), float(state["outlier_limit"])
    return Fitted(columns, Target(**state["target"]), posterior, components, history, converged, *screening)


def _encoded_latent(latent: Latent) -> dict[str, Any]:
    prior = latent.prior
    return {
        "kernel": next(name for name, kind in _KERNELS.items() if isinstance(prior, kind)),
        "nu": prior.nu if isinstance(prior, MaternPrior) else None,
        "variance": prior.variance,
        "lengthscale": prior.lengthscale,
        "precision": latent.sites.precision,
        "shift": latent.sites.shift,
    }


def _decoded_latent(state: dict[str, Any], column: Column, width: int) -> Latent:
    coordinates, kind = column.coordinates, _KERNELS[state["kernel"]]
    if kind is MaternPrior and state["nu"] not in SMOOTHNESS:
        raise ValueError("a Matérn kernel has an unknown smoothness")
    smoothness = {"nu": state["nu"]} if kind is MaternPrior else {}
    prior = kind(
        coordinates, _shaped(state["variance"], width), _shaped(state["lengthscale"], width), **smoothness
    )
    precision = _shaped(state["precision"], len(coordinates), packed.packed_size(width))
    return Latent(prior, Sites(precision, _shaped(state["shift"], len(coordinates), width)))


def _shaped(array: Array, *shape: int) -> Array:
    if np.shape(array) != shape:
        raise ValueError(f"an array has shape {np.shape(array)} instead of {shape}")
    return np.require(array, float, ["C", "W"])
