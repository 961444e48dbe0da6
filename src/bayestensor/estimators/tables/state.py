"""A fitted functional model, and its state in a model file."""

from dataclasses import asdict, fields, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bayestensor.entry.field.covariance import KERNELS as FIELD_KERNELS
from bayestensor.entry.field.covariance import Covariance
from bayestensor.entry.field.kriging import Kriging
from bayestensor.entry.field.space import Space
from bayestensor.entry.forms import Form, TensorTrain
from bayestensor.entry.likelihoods import LIKELIHOODS
from bayestensor.entry.likelihoods.positive import POWERS
from bayestensor.entry.predictive.components import Components
from bayestensor.entry.predictive.discrepancy import Discrepancy
from bayestensor.entry.predictive.distribution import Calibration
from bayestensor.entry.predictive.posterior import Latent, Posterior
from bayestensor.entry.predictive.walks import Walk
from bayestensor.entry.priors import CategoricalPrior, MaternPrior, PeriodicPrior, PlacePrior, Places, Prior
from bayestensor.entry.priors.structural import CycleTerm, StructuralPrior, Term, TrendTerm
from bayestensor.estimators.migration import Format1Variance
from bayestensor.estimators.tables.modes.columns import Column
from bayestensor.estimators.tables.modes.layout import Layout
from bayestensor.estimators.tables.modes.places import Place
from bayestensor.estimators.tables.targets import Target
from bayestensor.foundations import packed
from bayestensor.foundations.processes.kernels import MOST_HARMONICS, SMOOTHNESS
from bayestensor.foundations.processes.smoother import Sites
from bayestensor.foundations.typing import Array

COUNTS = ("n_observations", "n_incomplete", "n_censored")

_KERNELS: dict[str, type[Prior]] = {
    "matern": MaternPrior,
    "periodic": PeriodicPrior,
    "categorical": CategoricalPrior,
    "place": PlacePrior,
}


class Fitted(NamedTuple):
    layout: Layout
    targets: list[Target]
    donors: Array
    """(n, columns) the sites of some complete rows."""
    posterior: Posterior
    components: list[Components]
    history: Array
    converged: bool
    counts: dict[str, int]
    """Of rows, of those that lack a coordinate, and of censored readings."""
    n_outliers: int
    outlier_limit: float
    """In units of the latent."""


def encoded(fitted: Fitted) -> dict[str, Any]:
    """The state's keys are listed in docs/model-file.md."""
    posterior, layout = fitted.posterior, fitted.layout
    return {
        "columns": [vars(column) for column in layout.columns],
        "place": layout.place and {"columns": layout.joined, "sites": layout.places},
        "idle": layout.idle,
        "targets": [_encoded_target(target) for target in fitted.targets],
        "donors": fitted.donors,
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
        "calibrations": [asdict(calibration) for calibration in posterior.calibrations],
        "field": posterior.field and _encoded_process(posterior.field),
        "discrepancy": posterior.discrepancy and _encoded_process(posterior.discrepancy),
        "walks": [walk._asdict() for walk in posterior.walks],
        "format_1_variance": getattr(posterior.extra_variance, "state", None),
        "elbo_history": fitted.history,
        "converged": fitted.converged,
        **fitted.counts,
        "n_outliers": fitted.n_outliers,
        "outlier_limit": fitted.outlier_limit,
    }


def decoded(state: dict[str, Any], form_type: type[Form]) -> Fitted:
    """Compiled loops do not check bounds, so every shape that reaches them is checked here."""
    place, ranks, noise_mode = state["place"], tuple(state["ranks"]), state["noise_column"]
    targets = [_decoded_target(target) for target in state["targets"]]
    n_latents = sum(len(target.latents) for target in targets)
    layout = Layout([Column(**column) for column in state["columns"]], is_stacked=n_latents > 1)
    if len(state["calibrations"]) != n_latents or (
        n_latents > 1 and len(layout.columns[-1].sites) != n_latents
    ):
        raise ValueError("the targets do not suit the columns")
    if place is not None:
        sites = _shaped(place["sites"], len(place["sites"]), len(place["columns"]))
        layout = Layout(layout.columns, tuple(place["columns"]), sites, layout.is_stacked)
    columns = (layout := replace(layout, idle=tuple(state["idle"]))).modes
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
        [Calibration(**calibration) for calibration in state["calibrations"]],
        space,
        state["field"] and _decoded_field(state["field"], space),
        discrepancy and Discrepancy(space, *_decoded_process(discrepancy, space, "values")),
        [Walk(**walk) for walk in state["walks"]],
        state["format_1_variance"]
        and Format1Variance(state["format_1_variance"], [each.coordinates for each in priors]),
    )
    components = [Components(**part) for part in state["components"]]
    history, converged = state["elbo_history"], bool(state["converged"])
    donors, sizes = np.asarray(state["donors"]), [len(column.sites) for column in layout.own_columns]
    if (
        donors.dtype.kind != "u"
        or not len(donors)
        or (_shaped(donors, len(donors), len(sizes)) >= sizes).any()
    ):
        raise ValueError("the donors do not suit the columns")
    counts = {key: int(state[key]) for key in COUNTS}
    screening = int(state["n_outliers"]), float(state["outlier_limit"])
    return Fitted(layout, targets, donors, posterior, components, history, converged, counts, *screening)


def _encoded_target(target: Target) -> dict[str, Any]:
    latents = [{"likelihood": each.name, **asdict(each)} for each in target.latents]
    return target._asdict() | {"latents": latents}


def _decoded_target(state: dict[str, Any]) -> Target:
    latents = [
        LIKELIHOODS[each["likelihood"]](**{key: float(each[key]) for key in each if key != "likelihood"})
        for each in state["latents"]
    ]
    if len(latents) != 1 + (state["turn_start"] is not None) or any(
        getattr(each, "power", 1.0) not in POWERS for each in latents
    ):
        raise ValueError("a target has an unknown likelihood")
    return Target(**state)._replace(latents=latents)


def _encoded_process(process: Kriging | Discrepancy) -> dict[str, Any]:
    state = {field.name: getattr(process, field.name) for field in fields(process) if field.name != "space"}
    covariance = state.pop("covariance")
    return state | {key: getattr(covariance, key) for key in ("variance", "smoothness", "metric", "nugget")}


def _decoded_process(state: dict[str, Any], space: Space, *by_point: str) -> list[Any]:
    """Its covariance, its points, and these arrays over them."""
    n_kernels, size = len(FIELD_KERNELS), len(space.modes)
    variance, smoothness = (_shaped(state[key], n_kernels) for key in ("variance", "smoothness"))
    metric = _shaped(state["metric"], n_kernels, size, size)
    points = _shaped(state["points"], max(len(state["points"]), 1), size)
    covariance = Covariance(variance, smoothness, metric, float(state["nugget"]), space.is_category)
    arrays = [points, *(_shaped(state[key], len(points)) for key in by_point)]
    sizes: list[Any] = [variance, smoothness, 1 - smoothness, covariance.nugget, state.get("noise", 0)]
    if not all(np.isfinite(each).all() for each in (metric, *arrays, *sizes)) or min(map(np.min, sizes)) < 0:
        raise ValueError("a field has impossible values")
    return [covariance, *arrays]


def _decoded_field(state: dict[str, Any], space: Space) -> Kriging:
    covariance, points, noise, residuals = _decoded_process(state, space, "noise", "residuals")
    return Kriging(covariance, points, noise, residuals, float(state["usual_variance"]))


def _encoded_latent(latent: Latent) -> dict[str, Any]:
    prior = latent.prior
    if isinstance(prior, StructuralPrior):
        terms = [
            {key: getattr(term, key, None) for key in ("variance", "lengthscale", "period", "harmonics")}
            for term in prior.terms
        ]
        return _encoded_latent(Latent(prior.matern, latent.sites)) | {
            "terms": terms,
            "has_matern": prior.has_matern,
        }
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
    if isinstance(prior, MaternPrior) and "terms" in state:
        terms = [_decoded_term(term, coordinates, width) for term in state["terms"]]
        prior = replace(StructuralPrior.of(prior, terms), has_matern=bool(state["has_matern"]))
    precision = _shaped(state["precision"], len(coordinates), packed.packed_size(width))
    return Latent(prior, Sites(precision, _shaped(state["shift"], len(coordinates), width)))


def _decoded_term(state: dict[str, Any], coordinates: Array, width: int) -> Term:
    scales = _shaped(state["variance"], width), _shaped(state["lengthscale"], width)
    if state["period"] is None:
        return TrendTerm(coordinates, *scales)
    if state["harmonics"] not in range(1, MOST_HARMONICS + 1):
        raise ValueError("a cycle has an impossible number of harmonics")
    return CycleTerm(coordinates, *scales, period=float(state["period"]), harmonics=int(state["harmonics"]))


def _shaped(array: Array, *shape: int) -> Array:
    if np.shape(array) != shape:
        raise ValueError(f"an array has shape {np.shape(array)} instead of {shape}")
    return np.require(array, float, ["C", "W"])
