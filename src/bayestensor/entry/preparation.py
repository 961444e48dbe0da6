"""What is settled before a tensor is fitted.

The field alone, being linear, predicts each entry from all the others at once. Those predictions reveal gross
errors, choose the likelihoods, and give intervals their Gaussian sites.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayestensor.entry import outliers
from bayestensor.entry.data.entries import Table
from bayestensor.entry.data.problem import Problem
from bayestensor.entry.field import cells
from bayestensor.entry.field.learning import Family
from bayestensor.entry.field.patches import patches_of
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.field.readings import Readings
from bayestensor.entry.likelihoods import Binary, Likelihood, latent, propagation
from bayestensor.entry.likelihoods.latent import Latents, Survey
from bayestensor.entry.likelihoods.propagation import Cavities, Revision, Sample
from bayestensor.entry.selection.terms.likelihood import best_of, candidates
from bayestensor.entry.selection.terms.noise import varying_mode
from bayestensor.entry.selection.terms.structure import Structure

SETTLED = 0.05
"""Sites that move the posterior by less than this many standard deviations are left as they are."""

_MOST_REVISIONS = 6
_MOST_CHOICES = 2


@dataclass(frozen=True)
class Source:
    """The readings in their own units, and what may be decided about them."""

    problem: Problem
    survey: Survey
    cells: cells.Cells | None
    keep_outliers: bool
    finds_noise_mode: bool

    @classmethod
    def of(cls, problem: Problem, keep_outliers: bool, finds_noise_mode: bool) -> Self:
        survey, found = Survey.of(problem.table, len(problem.likelihoods)), None
        if problem.first_fold is not None:
            table, found = cells.numbered(problem.table, problem.space)
            problem = replace(problem, table=table)
        return cls(problem, survey, found, keep_outliers, finds_noise_mode)

    @cached_property
    def options(self) -> list[list[Likelihood]]:
        return [candidates(name, self.survey, target) for target, name in enumerate(self.problem.likelihoods)]


@dataclass(frozen=True)
class Prepared:
    source: Source
    latents: Latents
    alone: Precision | None
    """The field of the latent, without a tensor."""
    noise_mode: int | None = None
    log_normaliser: float = 0.0
    n_outliers: int = 0
    limit: float = np.inf
    """The latent's residual beyond which readings were left out."""

    @cached_property
    def structure(self) -> Structure:
        given = self.source.problem
        return Structure.of(self.latents.table, given.priors, given.periods or [None] * len(given.priors))

    def problem(self) -> Problem:
        """Of the latent, with any cycles."""
        given, table, priors = self.source.problem, self.latents.table, self.structure.priors
        noise_mode = self.noise_mode if given.noise_mode is None else given.noise_mode
        patches = patches_of(self.alone) if self.alone else None
        return replace(given, table=table, priors=priors, noise_mode=noise_mode, patches=patches)

    @cached_property
    def sample(self) -> Sample | None:
        """With the predictions of the field alone."""
        if self.alone is None:
            return None
        table = self.latents.table
        return Sample.of(table, Cavities.of(self.alone, table), self.source.problem.n_entries)

    def better_likelihoods(self, sample: Sample) -> list[Likelihood] | None:
        current = self.latents.likelihoods
        best = [
            best_of(options, own, sample.of_target(target, len(current)))
            for target, (options, own) in enumerate(zip(self.source.options, current, strict=True))
        ]
        return None if best == current else [replace(each, offset=0.0, scale=1.0) for each in best]

    def with_noise_mode(self, is_white: bool, *samples: Sample | None) -> Self:
        """Itself, unless one of the samples shows a mode along which the noise varies."""
        if not self.source.finds_noise_mode or self.noise_mode is not None:
            return self
        priors = self.source.problem.priors
        own = priors[: len(priors) - (len(self.latents.likelihoods) > 1)]
        modes = (varying_mode(sample, own, is_white) for sample in samples if sample is not None)
        return next((replace(self, noise_mode=mode) for mode in modes if mode is not None), self)

    def after(self, revision: Revision) -> Self:
        latents = self.latents._replace(table=revision.table, components=revision.components)
        return replace(self, latents=latents, log_normaliser=revision.log_normaliser)

    def relearned(self) -> Self:
        """With the field of its present sites."""
        if self.alone is None:
            return self
        alone = self.alone.reread(self.latents.table, None)
        return replace(self, alone=alone.learned(alone.readings.residuals(self.latents.table, None)))


def prepared(source: Source) -> Prepared:
    current = screened(source, [options[0] for options in source.options])
    for _ in range(_MOST_CHOICES * any(len(options) > 1 for options in source.options)):
        if current.sample is None or (better := current.better_likelihoods(current.sample)) is None:
            break
        current = screened(source, better, current.alone)
    return current


def screened(source: Source, likelihoods: list[Likelihood], start: Precision | None = None) -> Prepared:
    """Without gross errors. The farthest hide the others, so the search is repeated without them."""
    whole = current = _propagated(source, source.problem.table, likelihoods, start)
    most = max(outliers.LARGEST_SHARE * source.problem.n_entries, 2)
    may_err = not (source.keep_outliers or all(isinstance(each, Binary) for each in likelihoods))
    while current.alone is not None and may_err:
        table, (first, *others) = current.latents.table, current.latents.likelihoods
        is_linear = first.name == "gaussian" and not others
        step = (
            outliers.resolution(source.problem.table) / first.scale
            if is_linear
            else outliers.resolution(table)
        )
        errors = outliers.gross_errors(table, current.alone, step, most - current.n_outliers)
        if errors is None:
            break
        before, current = current, _propagated(source, table.changed(errors.left_out), likelihoods, None)
        limit = min(before.limit, errors.limit) * first.scale / current.latents.likelihoods[0].scale
        current = replace(current, n_outliers=before.n_outliers + errors.n_entries, limit=limit)
    # If all else is constant, even one event is the data.
    return current if current.latents.varies else whole


def _propagated(
    source: Source, table: Table, likelihoods: list[Likelihood], start: Precision | None
) -> Prepared:
    latents = latent.of_readings(table, likelihoods, source.survey)
    if source.cells is None or not latents.varies:
        return Prepared(source, latents, None)
    readings = Readings.of(latents.table, source.cells)
    family = Family(source.cells.space, len(readings.seen), readings.typical_weight)
    alone = Precision(readings, family, family.start if start is None else start.parameters)
    current = Prepared(source, latents, alone.learned(readings.residuals(latents.table, None)))
    for _ in range(_MOST_REVISIONS * latents.table.has_excess):
        assert current.alone is not None
        table, components = current.latents.table, current.latents.components
        revision = propagation.revised(table, Cavities.of(current.alone, table), components)
        if revision.change < SETTLED:
            return replace(current, log_normaliser=revision.log_normaliser)
        current = current.after(revision).relearned()
    return current
