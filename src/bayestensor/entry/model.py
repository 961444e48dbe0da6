"""A fitted model while it still has its table: its checks, its leave-one-out errors, and what it leaves."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayestensor.entry.data.blocks import N_FOLDS
from bayestensor.entry.data.problem import Problem
from bayestensor.entry.data.resolution import Resolution
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.inference.ascent import Settings, TableFit, settle
from bayestensor.entry.likelihoods import Gaussian
from bayestensor.entry.likelihoods.propagation import Cavities, Sample
from bayestensor.entry.predictive.checks import Checks, checked
from bayestensor.entry.predictive.discrepancy import Discrepancy
from bayestensor.entry.predictive.posterior import Latent, Posterior, relative_noise
from bayestensor.entry.predictive.targets import CheckedTarget
from bayestensor.entry.predictive.walks import Walk
from bayestensor.entry.preparation import Prepared
from bayestensor.entry.selection.choice import Chosen, white_noise
from bayestensor.entry.selection.ranks.search import MANY_SWEEPS
from bayestensor.entry.selection.terms.structure import Structure
from bayestensor.foundations.typing import Array

# Further folds are held out in turn until the error bars rest on this many rows.
_ENOUGH_HELD_OUT = 1000


@dataclass(frozen=True)
class Model:
    """Of the latent: share × tensor + field."""

    prepared: Prepared
    fit: TableFit
    share: float
    field: Precision | None
    checks: Checks
    converged: bool
    limited: bool
    structure: Structure

    @property
    def cavities(self) -> Cavities:
        moments, noise = self.fit.moments(), white_noise(self.fit)
        if self.field is not None:
            return Cavities.of(self.field, self.fit.entries, moments, self.share)
        return Cavities(noise.variance, noise.precision_by_site, moments)

    @cached_property
    def sample(self) -> Sample:
        return Sample.of(self.prepared.latents.table, self.cavities, self.prepared.source.problem.n_entries)

    @cached_property
    def targets(self) -> list[CheckedTarget]:
        latents, checks, field = self.prepared.latents, self.checks, self.field
        noise = (field.noise_variance if field else self.fit.noise.variance) * _relative_noise(self.fit)[1]
        n_targets, targets = len(latents.likelihoods), []
        for k, likelihood in enumerate(latents.likelihoods):
            own = checks.where(checks.last_site == k) if n_targets > 1 else checks
            own_noise = noise + latents.components.by_target[k]
            n_readings = self.prepared.source.survey.n_measurements[k]
            target = CheckedTarget.of(likelihood, own, own_noise, field is not None, n_readings)
            is_linear = isinstance(likelihood, Gaussian)
            targets.append(
                target if is_linear else target.unbiased(self.sample.of_target(k, n_targets), own_noise)
            )
        return targets

    def posterior(self) -> Posterior:
        start, fit, share, field = self.prepared, self.fit, self.share, self.field
        core, noise = fit.core, white_noise(fit)
        space = replace(start.source.problem, priors=[factor.prior for factor in fit.factors]).space
        kriging, discrepancy = None, None
        if start.alone is not None:
            readings = (field or start.alone).readings
            residuals = readings.residuals(fit.entries, fit.moments(), share, with_variance=False).mean
            kriging = field.kriging(residuals) if field else None
            # A model without a field keeps no reading, so there the tensor's values stand in.
            discrepancy = Discrepancy.of(start.alone, space, readings.target - (0 if field else residuals))
        return Posterior(
            fit.form,
            [Latent(factor.prior, factor.sites) for factor in fit.factors],
            share * core.mean,
            share**2 * core.covariance,
            share * core.intercept,
            share**2 * core.intercept_variance,
            noise.mode,
            Latent(noise.profile.prior, noise.profile.sites) if noise.profile else None,
            _relative_noise(fit)[1],
            [target.calibration for target in self.targets],
            space,
            kriging,
            discrepancy,
            [
                Walk.of(mode, series, mode in self.structure.trending)
                for mode, series in self.structure.series.items()
                if getattr(fit.factors[mode].prior, "nu", None) == 0.5
            ],
        )


def held_out_checks(chosen: Chosen, field: Precision | None, problem: Problem, settings: Settings) -> Checks:
    fit, _, share = chosen
    parts = [checked(fit, share, field, _relative_noise(fit)[0])]
    for fold in range(1, 0 if problem.first_fold is None else N_FOLDS):
        if sum(part.weight @ (part.kind == 0) for part in parts) >= _ENOUGH_HELD_OUT:
            break
        other = fit.copy()
        Resolution(problem.without(fold), problem.priors, problem.noise_mode).follow(other)
        settle(other, settings, MANY_SWEEPS, MANY_SWEEPS)
        its_field = field and field.on(other.entries, field.readings.profile)
        parts.append(checked(other, share, its_field, _relative_noise(other)[0]))
    return Checks.joined(parts)


def _relative_noise(fit: TableFit) -> tuple[tuple[int, Array] | None, float]:
    """Where the noise varies: its mode, and the variance at each site over the mean; and that mean."""
    noise = white_noise(fit)
    if noise.mode is None or noise.profile is None:
        return None, 1.0
    by_site = relative_noise(noise.profile.mean, noise.profile.second)
    mean = float(np.average(by_site, weights=fit.entries.readings_by_site(noise.mode)))
    return (noise.mode, by_site / mean), mean
