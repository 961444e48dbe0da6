"""A complete array whose noise may differ by slice and have outliers, fitted by sweeps for white noise.

The first fit takes the noise as white, and stands if its residuals agree. Otherwise it cannot be trusted to
show the noise: it spends components on a noisy slice or a spike, and leaves no residual there. The levels
and outliers are then learned while the ranks grow from nothing, and refined with the ranks set free.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.products import Distance
from bayestensor.dense.data.sources import Source
from bayestensor.dense.noise.learning import SAMPLE_CELLS, looks_normal
from bayestensor.dense.noise.levels import is_harmless
from bayestensor.dense.noise.tails import outlier_limit
from bayestensor.dense.noise.tally import Cells, Explanation, Tally, tallied
from bayestensor.dense.noise.whitening import Whitening
from bayestensor.dense.selection.search import Choice
from bayestensor.dense.train.leverage import CROWDED, highest_leverage, slice_leverages
from bayestensor.dense.train.posterior import VariationalPosterior
from bayestensor.dense.train.views import mapped
from bayestensor.foundations.trains.orders import Order
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

type Fitter = Callable[[Observations, Order | None, int | None, Train | None], Choice]
"""Fits as the caller asked, but along any order, roughly under any cap on the ranks, and from any start."""

CAPS = (1, 2, 4, 8, 16)
"""The limits on the ranks under which the noise is learned, in turn."""
MISLEADING = 0.1
"""Outliers with this share of the other cells' squared residuals may have misled a search."""
_MOST_ROUNDS = 3
# A fit is made again if that would lower its error by more than this share.
_WORTH_A_ROUND = 0.01
_LARGE_SAMPLE = 2**15


@dataclass
class WhitenedFit:
    """A fit to whitened data."""

    source: Source
    """The data as it was given."""
    whitening: Whitening
    values: Array
    """What the outliers held."""
    choice: Choice

    @property
    def observations(self) -> Observations:
        return self.choice.chain.observations

    @property
    def whitened(self) -> Source:
        assert isinstance(self.observations.data, Source)
        return self.observations.data

    @functools.cached_property
    def posterior(self) -> VariationalPosterior:
        """Of the whitened array."""
        return VariationalPosterior.of(self.observations, *self.choice.candidates[0])

    @property
    def scales(self) -> dict[int, Array]:
        return {axis: np.sqrt(levels) for axis, levels in self.whitening.levels.items()}

    @functools.cached_property
    def mean(self) -> Train:
        return mapped(self.posterior.mean, self.scales)

    @property
    def is_exact(self) -> bool:
        return self.choice.candidates[0].fit.noise_variance <= (4 * self.observations.resolution) ** 2

    @functools.cached_property
    def freedom(self) -> list[Array]:
        """For each axis, how many of each slice's degrees of freedom the fit has used."""
        by_mode = slice_leverages(*self.unshrunk.orthogonal_forms)
        return [self.kept_share * by_mode[mode] for mode in np.argsort(self.mean.order)]

    @property
    def counts(self) -> list[Array]:
        """And how many it has left."""
        return [np.maximum(self.source.size / len(used) - used, 0.01) for used in self.freedom]

    @functools.cached_property
    def has_lone_cell(self) -> bool:
        return highest_leverage(*self.unshrunk.orthogonal_forms) > 1 / 4

    @functools.cached_property
    def unshrunk(self) -> VariationalPosterior:
        """Its variances are the leverages alone."""
        *means, last = self.choice.candidates[0].fit.cores
        lengths = [np.sqrt(np.einsum("aib,aib->b", core, core)) for core in means]
        if min(each.min() for each in lengths) < 0.9:
            return self.posterior.without_shrinkage()
        return self.posterior.without_shrinkage([*map(np.divide, means, lengths, strict=True), last])

    @functools.cached_property
    def kept_share(self) -> float:
        """Of the noise that falls on the train's numbers: the priors shrink a faint frame, noise and all."""
        *means, last = self.choice.candidates[0].fit.cores
        kept = sum(core[..., 0].size * np.square(core).sum() for core in means) + last.size
        return float(kept / sum(core.size for core in (*means, last)))

    def leverages(self, cells: Array) -> Array:
        return self.kept_share * np.square(self.unshrunk.cell_std(cells) / self.unshrunk.spread)

    def looks_white(self) -> bool:
        has_lone_slice = any(left.min() < left.mean() / 8 for left in self.counts)
        if self.has_lone_cell or has_lone_slice:
            return False
        tally = self.tally if self.source.lazy else self._tallied(SAMPLE_CELLS)
        if not tally.has_even_slices(self.counts):
            return False
        cells, scores = tally.sample
        is_crowded = self.freedom[0].sum() > CROWDED * self.source.size
        leverages = self.leverages(cells) if is_crowded else np.zeros(())
        scores = scores / np.sqrt(np.maximum(1 - leverages, 0.01))
        if fits_cells_singly(leverages, self.mean.ndim) and np.median(leverages) < 1 / 4:
            return False
        return looks_normal(scores, self.posterior.cell_mean(cells))

    @functools.cached_property
    def tally(self) -> Tally:
        return self._tallied(_LARGE_SAMPLE)

    def _tallied(self, sample_size: int) -> Tally:
        """Outliers are among its large cells, with the values that they had."""
        tally = tallied(self.whitened, self.posterior.mean, self.posterior.noise_std, sample_size)
        if not len(cells := self.whitening.cells):
            return tally
        scores = (
            (self.values - self.mean[tuple(cells.T)]) / self.whitening.stds(cells) / self.posterior.noise_std
        )
        both = Cells.joined([Cells(cells, scores), tally.large])
        _, firsts = np.unique(both.indices, axis=0, return_index=True)
        return tally._replace(large=Cells(*(part[firsts] for part in both)))

    @functools.cached_property
    def explained(self) -> tuple[Cells, Explanation]:
        tally, unit = self.tally, self.posterior.noise_std
        large, sample = (self.mean[tuple(cells.indices.T)] / unit for cells in tally[1:])
        leverages = self.leverages(tally.sample.indices)
        return tally.large, tally.explained(self.counts, self.whitening.levels, (large, sample), leverages)

    @property
    def has_slight_outliers(self) -> bool:
        """Whether they are too small to have misled a fit that kept them."""
        scores = (self.values - self.whitening.fills) / self.whitening.stds(self.whitening.cells)
        return bool(np.square(scores / self.posterior.noise_std).sum() < MISLEADING * self.source.size)

    def estimation_error(self, levels: Mapping[int, Array]) -> float:
        """The sum over the cells of their leverages times these levels."""
        total = self.freedom[0].sum()
        return total * math.prod(self.freedom[axis] @ vector / total for axis, vector in levels.items())


def fits_cells_singly(leverages: Array, n_modes: int) -> bool:
    """Whether several cells keep nearly all their noise, as those of very noisy positions do."""
    return bool(n_modes > 2 and np.count_nonzero(leverages > 0.9) > 8)


def first_fit(observations: Observations, fitter: Fitter) -> WhitenedFit:
    assert isinstance(observations.data, Source)
    return WhitenedFit(observations.data, Whitening(), np.zeros(0), fitter(observations, None, None, None))


def robust_fit(
    first: WhitenedFit, fitter: Fitter, *, has_free_ranks: bool, has_free_order: bool
) -> tuple[WhitenedFit, bool]:
    """The fit under the slices' levels and without the outliers, and whether its residuals act as noise.

    They do not if the weights raise the error: the residuals are then signal that the ranks cannot hold.
    """

    def refitted(
        whitening: Whitening,
        values: Array,
        order: Order | None,
        cap: int | None = None,
        near: WhitenedFit | None = None,
    ) -> WhitenedFit:
        observations = first.observations.of_part(whitening.source(first.source))
        scales = {axis: levels**-0.5 for axis, levels in whitening.levels.items()}
        # At given ranks the spectral start is the quicker.
        start = mapped(near.mean, scales) if near and has_free_ranks else None
        return WhitenedFit(first.source, whitening, values, fitter(observations, order, cap, start))

    fit = first
    if has_free_ranks or first.has_lone_cell:
        whitening, values = _against_nothing(first)
        for cap in CAPS:
            fit = refitted(whitening, values, first.mean.order, cap)
            whitening, values = _revised(fit, first)
            if max(fit.mean.ranks) < cap or cap >= max(first.mean.ranks):
                break
    whitening, values = _revised(fit)
    if not whitening.levels and not len(values):
        return first, True
    fit = refitted(whitening, values, first.mean.order)
    if not (has_free_ranks or len(values) or _weights_help(fit, first, slack=0)):
        return first, False
    # The order is searched for once the levels no longer hold what the caps left out.
    fit = searched = refitted(*_revised(fit), None, near=fit) if has_free_order else fit
    for _ in range(_MOST_ROUNDS + (not has_free_order)):
        whitening, values = _revised(fit)
        if _is_settled(fit, whitening):
            break
        fit = refitted(
            whitening, values, fit.mean.order if whitening.levels or len(values) else None, near=fit
        )
    fit.choice = fit.choice.among(searched.choice)
    if not fit.whitening.levels:
        return fit, True
    plain, slack = first, int(has_free_ranks)
    if len(fit.values):
        if _is_likelier(fit, first) and (
            _weights_help(fit, first, slack) if fit.has_slight_outliers else has_free_ranks
        ):
            return fit, True
        order = first.mean.order if fit.has_slight_outliers else None
        plain = refitted(replace(fit.whitening, levels={}), fit.values, order, near=first if order else None)
    if not _is_likelier(fit, plain):
        return plain, True
    return (fit, True) if _weights_help(fit, plain, slack) else (plain, False)


def _is_likelier(fit: WhitenedFit, plain: WhitenedFit) -> bool:
    return fit.choice.elbo - fit.explained[1].divergence > plain.choice.elbo


def _against_nothing(first: WhitenedFit) -> tuple[Whitening, Array]:
    """The slices and cells that stand out in the data itself, which even one component would be spent on."""
    zero = Train([np.zeros((1, size, 1)) for size in first.source.shape])
    tally, unit = tallied(first.source, zero, first.observations.unit), first.observations.unit
    (cells, scores), counts = tally.large, [np.full(size, first.source.size / size) for size in zero.shape]
    found = tally.explained(counts, {}, (0 * scores, 0 * tally.sample.residuals), np.zeros(()))
    chosen = _beyond_normal(first, cells, scores * unit, found)
    return Whitening(found.levels, cells[chosen], np.zeros(np.count_nonzero(chosen))), scores[chosen] * unit


def _revised(fit: WhitenedFit, first: WhitenedFit | None = None) -> tuple[Whitening, Array]:
    """What the residuals of `fit` call for, and the values of the outliers.

    While the ranks are capped, the tails are signal and could hide a spike. So then all that a normal would
    not reach is set aside, unless the `first` fit shows that it follows from other cells.
    """
    (cells, scores), found = fit.explained
    fills = fit.mean[tuple(cells.T)]
    values = fills + scores * fit.whitening.stds(cells) * fit.posterior.noise_std
    chosen = found.outliers if first is None else _beyond_normal(first, cells, values, found)
    levels = {} if all(is_harmless(each / each.mean()) for each in found.levels.values()) else found.levels
    return Whitening(levels, cells[chosen], fills[chosen]), values[chosen]


def _beyond_normal(first: WhitenedFit, cells: Array, values: Array, found: Explanation) -> Array:
    """Of the large cells, those that the first fit also misses, or reaches mostly by their own pull."""
    limit = outlier_limit(math.inf, first.source.size)
    (at,) = np.nonzero(chosen := found.squared_scores > limit**2)
    is_missed = np.abs(values[at] - first.mean[tuple(cells[at].T)]) > limit * first.posterior.noise_std
    chosen[at] = is_missed | (first.leverages(cells[at]) > 1 / 2)
    return chosen


def _is_settled(fit: WhitenedFit, new: Whitening) -> bool:
    old = fit.whitening
    if not np.array_equal(old.cells, new.cells):
        return False
    if np.any(np.abs(old.fills - new.fills) > new.stds(new.cells) * fit.posterior.noise_std):
        return False
    # Weights that are off by the ratios ρ raise the error by the variance of log ρ.
    loss = sum(
        np.var(np.log(old.levels.get(axis, 1.0) / new.levels.get(axis, 1.0)))
        for axis in {*old.levels, *new.levels}
    )
    return bool(loss < _WORTH_A_ROUND) and old.levels.keys() <= new.levels.keys()


def _weights_help(fit: WhitenedFit, plain: WhitenedFit, slack: int) -> bool:
    """By Mallows' Cp. `slack` allows for the noise that free ranks have picked, and that flatters `plain`."""
    unit, levels = fit.posterior.noise_std, fit.whitening.levels
    ours, theirs = plain.whitened.compute(
        *(Distance(each.mean.cores, each.mean.order) for each in (fit, plain))
    )
    risk = (ours / unit) ** 2 + 2 * fit.estimation_error(levels)
    return bool(risk < (theirs / unit) ** 2 + (2 + slack) * plain.estimation_error(levels))
