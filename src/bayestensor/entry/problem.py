"""A table ready to be fitted, and how much evidence its weights and repeats are."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayestensor.entry.clusters import Clusters
from bayestensor.entry.data.blocks import FEWEST_TO_HOLD_OUT
from bayestensor.entry.data.entries import Table
from bayestensor.entry.data.resolution import Resolution
from bayestensor.entry.forms import Form
from bayestensor.entry.inference.ascent import Settings, TableFit
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.inference.noise import Noise
from bayestensor.entry.priors import Prior
from bayestensor.entry.selection import growth, search
from bayestensor.entry.selection.overfitting import Gain, held_out_gain

# The start supposes little noise, so that the first sweeps follow the data and do not shrink to the mean.
_FIRST_NOISE_PRECISION = 10.0
_STIFF_ENTRIES_PER_SITE, _STIFF_SITES = 32, (8, 64)
# Mean readings per entry: up to the first nothing is at stake, and beyond the second sums lose precision.
_ABOUT_ONE, _MOST_LITERAL = 1.25, 1000.0


@dataclass(frozen=True)
class Problem:
    table: Table
    """A fit needs its target standardised."""
    priors: list[Prior]
    """With one component each, or all of them where the user gave their length scales."""
    noise_mode: int | None
    may_be_wild: bool = True
    stations: Clusters | None = None

    @cached_property
    def _size(self) -> tuple[int, float]:
        return self.table.size()

    @property
    def n_entries(self) -> int:
        return self._size[0]

    @property
    def count(self) -> float:
        return self._size[1]

    @property
    def can_hold_out(self) -> bool:
        return self.n_entries >= FEWEST_TO_HOLD_OUT

    @cached_property
    def resolution(self) -> Resolution:
        return Resolution(self.table, self.priors, self.noise_mode)

    def scaled(self, factor: float) -> "Problem":
        """With each reading counted `factor` times."""
        return replace(self, table=self.table.scaled(factor))

    def first_form(self, form: Form, max_rank: int | None) -> Form:
        """Where a search for its ranks starts."""
        form = form.longest_first(self.table.n_sites)
        return replace(form, ranks=search.first_ranks(form, self.table.n_sites, self.count, max_rank))

    def warm_fit(self, form: Form, settings: Settings) -> TableFit:
        """The first sweeps, on all but the first fold."""
        strides = self.resolution.first_strides(self.count)
        fit = self._started(form, strides, 0 if self.can_hold_out else None, settings.rng)
        search.warm_up(fit, self.resolution, settings)
        return fit

    def stiff_fit(self, form: Form, settings: Settings) -> tuple[Moments, list[int]]:
        """A fit with too few sites and sweeps to follow any one reading, and its strides."""
        strides = self.resolution.strides(np.clip(self.n_entries / _STIFF_ENTRIES_PER_SITE, *_STIFF_SITES))
        problem = self.scaled(self.n_entries / self.count)
        form = problem.first_form(form, settings.max_rank)
        return problem._started(form, strides, None, np.random.default_rng(0)).moments(), strides

    def _started(
        self, form: Form, strides: list[int], fold: int | None, rng: np.random.Generator
    ) -> TableFit:
        table, priors = self.resolution.at(strides)
        table, count = table.holding_out(fold)
        priors = [replace(prior, lengthscale=prior.lengthscale[:1]) for prior in priors]
        noise = Noise(count, _FIRST_NOISE_PRECISION, may_be_wild=self.may_be_wild)
        return growth.started(form, priors, noise, table, rng)


def weighed(problem: Problem, form: Form, settings: Settings) -> Problem:
    """The problem as it stands, or with its weights scaled to a mean of 1, whichever predicts better.

    A row that was copied, or weighted for importance, is not several readings that agree exactly. Taken as
    such it says that there is no noise, and the factors bend to every row.
    """
    mean = problem.count / problem.n_entries
    if 1 / _ABOUT_ONE <= mean <= _ABOUT_ONE:
        return problem
    relative = problem.scaled(1 / mean)
    if mean < 1:
        return relative
    literal = problem.scaled(min(_MOST_LITERAL / mean, 1))
    if not problem.can_hold_out:
        return literal
    (gain, doubt), unexplained = discounting_gain(literal, relative, form, settings)
    # A tie goes to the safer reading, unless that explains little: then the repeats are the only evidence.
    benefit_of_doubt = 1.0 if unexplained < 0.25 else -0.5
    return relative if gain > -benefit_of_doubt * doubt else literal


def discounting_gain(
    literal: Problem, discounted: Problem, form: Form, settings: Settings
) -> tuple[Gain, float]:
    """From a short fit of each; and the share of the variance that the discounted one leaves as noise."""
    fits = []
    for option in (literal, discounted):
        fits.append(option.warm_fit(discounted.first_form(form, settings.max_rank), settings))
        option.resolution.restore(fits[-1])
    return held_out_gain(*fits), fits[1].noise.variance
