"""The fit of a complete array from start to end: dependent slices, the noise, the model, its posterior."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestensor.dense.data.blocks import BLOCK_CELLS
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.sources import Source
from bayestensor.dense.noise import dependence
from bayestensor.dense.noise.cells import CellRecord
from bayestensor.dense.noise.learning import learned
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.dense.selection.copies import in_memory
from bayestensor.dense.selection.ranks import SMALL_CELLS, Settings
from bayestensor.dense.selection.search import Choice, Ranks, choose
from bayestensor.dense.train.draws import SampledPosterior
from bayestensor.dense.train.noisy import WhitenedFit, first_fit, fits_cells_singly, robust_fit
from bayestensor.dense.train.posterior import Posterior, VariationalPosterior
from bayestensor.dense.train.screen import MOST_CELLS_IN_FULL, seems_white, slice_squares
from bayestensor.dense.train.shapes import degrees_of_freedom, feasible_ranks
from bayestensor.dense.train.sweeps import Fit
from bayestensor.dense.train.views import MappedPosterior, mapped, mapped_core
from bayestensor.foundations.trains.orders import Order
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

# With fewer cells to spare than this, a fit cannot show that what it leaves is noise.
LEAST_SPARE = 256
_REGRID_ROUNDS = 2
# From these degrees of freedom on, the excess kurtosis of Student's t is at most one.
_NEARLY_NORMAL = 10


class Request(NamedTuple):
    """The estimator's parameters, checked."""

    ranks: Ranks
    order: Order | None
    start: Train | None
    noise_std: float | None
    noise_ratio: float | None
    learns_noise: bool
    """Whether the noise may be other than white."""
    settings: Settings
    sampling: tuple[int, int | None, np.random.Generator] | None
    """For Gibbs sampling: the number of chains, the draws in each, and their source of randomness."""

    def fitted(
        self,
        observations: Observations,
        order: Order | None = None,
        cap: int | None = None,
        near: Train | None = None,
    ) -> Choice:
        """As requested, but along any `order`, roughly under any `cap` on the ranks, and from `near`."""
        if cap is not None:
            return choose(
                observations, None, order, replace(self.settings, max_rank=cap, tol=0.1, max_iter=5)
            )
        order = order or self.order or (self.start.order if self.start else None)
        return choose(observations, self.ranks, order, self.settings, near or self.start)

    def for_shape(self, shape: tuple[int, ...]) -> Request:
        """For an array with fewer slices."""
        ranks = self.ranks
        if isinstance(ranks, tuple) and self.order is not None:
            ranks = feasible_ranks([shape[axis] for axis in self.order], ranks)
        return self._replace(
            ranks=ranks, order=self.order or (self.start.order if self.start else None), start=None
        )


class Outcome(NamedTuple):
    posterior: Posterior
    noise: NoiseModel
    record: CellRecord
    fit: Fit
    """The chosen variational fit, in the units of `observations`."""
    candidates: list[tuple[Order, tuple[int, ...], float]]
    """`(order, ranks, elbo)`, the chosen one first, in those units."""
    observations: Observations
    loss_of_efficiency: float = 1.0
    """By what factor weights on single cells, which the fit lacked, could lower its squared error."""
    n_cells: int | None = None
    """How many the caller gave, if `observations` counts fewer."""
    lazy: bool = False
    """Whether the data is on disk or in Dask."""

    @property
    def elbo(self) -> float:
        """In the data's units."""
        return self.fit.elbo - self.observations.count * math.log(self.observations.unit)

    def restored(self, maps: dict[int, Array]) -> Outcome:
        """With the slices that a reduction took away."""
        posterior = _mapped(self.posterior, maps, self.posterior.noise_std)
        if all(each.ndim == 1 for each in maps.values()):
            shape = self.posterior.shape
            return self._replace(
                posterior=posterior, noise=self.noise.at(maps, shape), record=self.record.at(maps)
            )
        gains = {
            axis: np.square(basis) @ self.noise.slice_levels.get(axis, np.ones(basis.shape[1]))
            for axis, basis in maps.items()
        }
        levels = self.noise.slice_levels | gains
        noise = NoiseModel(self.noise.std).times(levels, len(posterior.shape))
        return self._replace(posterior=posterior, noise=noise, record=CellRecord(), loss_of_efficiency=1.0)


type Engine = Callable[[Array, Request], Outcome]


def fit_complete(data: Source | Train, request: Request, fit_any: Engine, fit_masked: Engine) -> Outcome:
    """`fit_any` takes the array without any blank or copied slices; `fit_masked` one with a mask of zeros."""
    observations = Observations(data, request.noise_std, request.noise_ratio)
    if isinstance(data, Train) or not request.learns_noise:
        return _outcome(request.fitted(observations), request)
    if data.size <= SMALL_CELLS and type(data) is not Source:
        observations = observations.of_part(data := in_memory(data))
    in_ram = type(data) is Source
    is_screened = in_ram and request.ranks is not None
    squares = slice_squares(data) if is_screened and data.size > MOST_CELLS_IN_FULL else None
    first = first_fit(observations, request.fitted)
    is_white = not first.is_exact and (
        (is_screened and seems_white(observations, *first.choice.candidates[0], squares))
        or first.looks_white()
    )
    if is_white and not (in_ram and dependence.may_be_dependent(data.array, observations.resolution)):
        return _outcome(first.choice, request)
    if data.size <= BLOCK_CELLS * (8 if in_ram and not first.is_exact else 1):
        array = data.array if in_ram else in_memory(data).array
        reduced = _without_dependence(array, observations.resolution, request, fit_any, fit_masked)
        if reduced is not None and (not first.is_exact or _shows_noise(reduced, data.size)):
            return reduced
    if is_white or (first.is_exact and not first.has_lone_cell):
        return _outcome(first.choice, request)
    fit, is_noise = robust_fit(
        first, request.fitted, has_free_ranks=request.ranks is None, has_free_order=request.order is None
    )
    # Outliers stand out from noise. Without any, they are the data: rare counts, say.
    if fit.is_exact and (first.is_exact or request.ranks is None or not fit.mean.norm()):
        return _outcome(first.choice, request)
    return _described(fit, request, is_noise)


def _outcome(choice: Choice, request: Request) -> Outcome:
    """Under white noise."""
    observations, (order, fit) = choice.chain.observations, choice.candidates[0]
    posterior: Posterior
    if request.sampling is None:
        posterior = VariationalPosterior.of(observations, order, fit)
    else:
        # The sampler brings Numba with it.
        from bayestensor.dense.train.gibbs import run_chains, with_room_for_omitted

        start = with_room_for_omitted(choice.chain, fit, request.settings)
        run = run_chains(choice.chain, start, *request.sampling, request.settings.report)
        posterior = SampledPosterior.of(observations, order, run, fit.ranks)
    candidates = [(order, fit.ranks, fit.elbo) for order, fit in choice.candidates]
    return Outcome(posterior, NoiseModel(posterior.noise_std), CellRecord(), fit, candidates, observations)


def _described(fit: WhitenedFit, request: Request, is_noise: bool) -> Outcome:
    """With all that the residuals show of the noise. A small array shows its levels by position too."""
    outcome, shape, unit = _outcome(fit.choice, request), fit.source.shape, fit.posterior.noise_std
    assumed = NoiseModel(unit).times(fit.whitening.levels, len(shape))
    if is_noise and fit.source.size <= SMALL_CELLS:
        residuals, signal = (
            (fit.whitened.array - fit.posterior.average({})) / unit,
            fit.mean.to_array() / unit,
        )
        sound = np.ones(shape, dtype=bool)
        sound[tuple(fit.whitening.cells.T)] = not len(fit.values)
        leverages = fit.kept_share * np.square(fit.unshrunk.std({}) / fit.unshrunk.spread)
        excess = learned(residuals, sound, signal, leverages).noise
        ratios = excess.relative(signal)
        has_tails = excess.degrees < _NEARLY_NORMAL
        # Heavy tails are a lack of fit, which weights do not mend; unless positions were fitted cell by cell.
        if (has_tails or len(fit.values)) and fits_cells_singly(leverages, len(shape)):
            outcome = outcome._replace(loss_of_efficiency=math.inf)
        elif not has_tails:
            outcome = outcome._replace(loss_of_efficiency=float(np.mean(ratios) * np.mean(1 / ratios)))
        variance = excess.std**2 * np.mean(ratios * assumed.relative(signal))
    else:
        found = fit.explained[1]
        changes = {axis: found.levels[axis] / fit.whitening.levels.get(axis, 1.0) for axis in found.levels}
        excess = found.rest.times({} if fit.whitening.levels else changes, len(shape))
        variance = math.prod(levels.mean() for levels in fit.whitening.levels.values())
    record = CellRecord(fit.whitening.cells if len(fit.values) else None)
    if excess.is_uniform and not fit.whitening.levels:
        return outcome._replace(noise=replace(outcome.noise, degrees=excess.degrees), record=record)
    noise = excess.scaled(unit).times(fit.whitening.levels, len(shape))
    relative = None if excess.is_uniform else replace(excess.scaled(unit), std=excess.std).state()
    posterior = _mapped(outcome.posterior, fit.scales, unit * math.sqrt(variance), relative)
    return outcome._replace(posterior=posterior, noise=noise, record=record)


def _mapped(
    posterior: Posterior, maps: dict[int, Array], noise_std: float, excess: dict | None = None
) -> Posterior:
    if not isinstance(posterior, SampledPosterior):
        return MappedPosterior(posterior, maps, noise_std, excess)
    pairs = zip(posterior.cores, posterior.mean.order, strict=True)
    cores = [mapped_core(core, maps.get(axis)) for core, axis in pairs]
    traces = posterior.traces | {
        "noise_std": posterior.traces["noise_std"] * (noise_std / posterior.noise_std)
    }
    return SampledPosterior(mapped(posterior.mean, maps), cores, traces, posterior.unit)


def _without_dependence(
    array: Array, resolution: float, request: Request, fit_any: Engine, fit_masked: Engine
) -> Outcome | None:
    if (distinct := dependence.distinct_slices(array)).maps:
        return fit_any(distinct.array, request.for_shape(distinct.array.shape)).restored(distinct.maps)
    if request.sampling is None and dependence.zero_masks(array, np.ones(array.shape, dtype=bool)):
        return fit_masked(array, request)
    reduced = dependence.independent_slices(array, resolution)
    if not reduced.maps or reduced.array.size < 2 * LEAST_SPARE:
        return None
    request = request.for_shape(reduced.array.shape)
    if regridded := [axis for axis, basis in reduced.maps.items() if basis.shape[0] > basis.shape[1] + 1]:
        for _ in range(_REGRID_ROUNDS):
            mean = first_fit(Observations(Source(reduced.array)), request.fitted).mean
            residuals = array - mapped(mean, reduced.maps).to_array()
            residuals /= np.abs(residuals).max() or 1.0
            bases = {
                axis: dependence.whitened_basis(reduced.maps[axis], residuals, axis) for axis in regridded
            }
            reduced = dependence.in_bases(array, reduced.maps | bases)
    outcome = fit_complete(Source(reduced.array), request, fit_any, fit_masked).restored(reduced.maps)
    return _described_anew(outcome, array)


def _described_anew(outcome: Outcome, array: Array) -> Outcome:
    """Levels by signal or position mean nothing in another basis, so the array's own residuals give them."""
    posterior, unit = outcome.posterior, outcome.noise.std
    signal = posterior.average({}) / unit
    stds = outcome.noise.block_std(signal)
    noise_std = unit * math.sqrt(np.mean(np.square(stds / unit)))
    if array.size <= SMALL_CELLS:
        leverages = np.square(posterior.std({}) / stds)
        noise, _, noise_std = learned(
            array / unit - signal, np.ones(array.shape, dtype=bool), signal, leverages
        )
        outcome, noise_std = outcome._replace(noise=noise.scaled(unit)), noise_std * unit
    return outcome._replace(posterior=_mapped(posterior, {}, noise_std))


def _shows_noise(reduced: Outcome, size: int) -> bool:
    """Whether an array that a train reproduces is better taken as noisy, with fewer dimensions.

    It is if little was removed, so that the train compressed nothing; or if structure and noise both show.
    """
    fit, count = reduced.fit, reduced.observations.count
    if fit.noise_variance <= (4 * reduced.observations.resolution) ** 2:
        return False
    spare = count - degrees_of_freedom([core.shape[1] for core in fit.cores], fit.ranks)
    has_structure = Train(fit.cores).norm() ** 2 > 3 * fit.least_error
    return 2 * count >= size or (spare >= max(LEAST_SPARE, count / 2) and has_structure)
