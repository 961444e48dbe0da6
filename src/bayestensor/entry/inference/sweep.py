"""Coordinate ascent on q(core) q(noise) Π q(factor): the one fitting loop of all forms."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from bayestensor.entry.data.entries import Entries, Table
from bayestensor.entry.forms import Form, lowered_core
from bayestensor.entry.inference import core as cores
from bayestensor.entry.inference.core import Core
from bayestensor.entry.inference.factor import expected_log_sites
from bayestensor.entry.inference.moments import Moments
from bayestensor.foundations.processes.smoother import Sites
from bayestensor.foundations.typing import Array


class ModePosterior(Protocol):
    @property
    def mean(self) -> Array: ...
    @property
    def second(self) -> Array: ...
    @property
    def sites(self) -> Sites: ...
    @property
    def divergence(self) -> float: ...
    def updated(self, sites: Sites) -> Self: ...


class NoiseModel(Protocol):
    """All that lies between the tensor and the readings. A sweep sees of it only a precision, and the working
    target and weight that it has given each entry."""

    @property
    def count(self) -> float: ...
    @property
    def precision(self) -> float: ...
    @property
    def variance(self) -> float: ...
    @property
    def bound(self) -> float: ...
    @property
    def mode(self) -> int | None: ...
    @property
    def relative_precision(self) -> Array | None: ...

    def on(self, table: Table, moments: Moments) -> tuple[Self, Table]:
        """Itself on other rows or sites, and those ready for a sweep."""
        ...

    def after_sweep(self, entries: Any, moments: Moments, squares: float) -> tuple[Self, Any]:
        """Its update, given Σ weight E[(working target − f)²]; and the entries for the next sweep."""
        ...


@dataclass
class Fit[Part: ModePosterior, Source: Entries]:
    """The posterior so far. A sweep replaces its parts one by one, so that two copies never coexist."""

    form: Form
    factors: list[Part]
    core: Core
    noise: NoiseModel
    entries: Source
    has_intercept: bool = True
    history: list[float] = field(default_factory=list)
    """The ELBO after each sweep at these ranks, on these entries."""

    @property
    def elbo(self) -> float:
        return self.history[-1]

    def copy(self) -> Self:
        return replace(self, factors=list(self.factors), history=list(self.history))

    def moments(self) -> Moments:
        return Moments(
            self.form,
            [factor.mean for factor in self.factors],
            [factor.second for factor in self.factors],
            self.core.mean,
            self.core.lifted_second,
            self.core.intercept,
            self.core.intercept_variance,
            self.noise.precision,
            self.noise.mode,
            self.noise.relative_precision,
        )


def sweep(fit: Fit) -> None:
    """Update the core, each factor and the noise, and record the ELBO."""
    target_squares = _update_core(fit)
    moments, factor = update_factors(fit), fit.factors[fit.form.order[-1]]

    # The last mode's sites already hold the cross term and the model's own square.
    explained = 2 * expected_log_sites(factor.sites, factor.mean, factor.second) / fit.noise.precision
    squares = fit.entries.exact_squares(fit, target_squares - explained)
    fit.noise, fit.entries = fit.noise.after_sweep(fit.entries, moments, squares)
    fit.history.append(fit.noise.bound - fit.core.divergence - sum(part.divergence for part in fit.factors))


def update_factors(fit: Fit) -> Moments:
    moments = fit.moments()
    for mode in fit.form.order:
        factor = fit.factors[mode] = fit.factors[mode].updated(fit.entries.site_sums(moments, mode))
        moments.means[mode], moments.seconds[mode] = factor.mean, factor.second
    return moments


def _update_core(fit: Fit) -> float:
    """Also returns Σ w E[(y − intercept)²]."""
    squares, shift, overlap, (weight, target, target_squares) = fit.entries.core_sums(fit.moments())
    precision = fit.noise.precision
    core = fit.core = cores.solve(
        fit.core.scales,
        lowered_core(precision * squares),
        precision * shift.ravel(),
        precision * overlap.ravel(),
        precision * weight * fit.has_intercept,
        precision * target,
    )
    return float(
        target_squares - 2 * core.intercept * target + weight * (core.intercept**2 + core.intercept_variance)
    )
