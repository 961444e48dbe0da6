"""Which engine fits an array, and what it found, in the data's units.

The sampler and the entry engine bring Numba with them, so they are imported only when they are needed.
"""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.sources import DeviceSource, MissingCells, open_source
from bayestensor.dense.selection.ranks import Settings
from bayestensor.dense.selection.search import Ranks, choose
from bayestensor.dense.train.draws import SampledPosterior
from bayestensor.dense.train.posterior import Posterior, VariationalPosterior
from bayestensor.dense.train.sweeps import Fit
from bayestensor.estimators.arrays.checks import MOST_CELLS_LOADED, loaded, observed_cells
from bayestensor.foundations.orders import Order
from bayestensor.foundations.train import Train


class Request(NamedTuple):
    """The estimator's parameters, checked."""

    ranks: Ranks
    order: Order | None
    start: Train | None
    noise_std: float | None
    noise_ratio: float | None
    settings: Settings
    sampling: tuple[int, int | None, np.random.Generator] | None
    """For Gibbs sampling: the number of chains, the draws in each, and their source of randomness."""


class Outcome(NamedTuple):
    posterior: Posterior
    fit: Fit
    """The chosen variational fit, in the engine's units."""
    candidates: list[tuple[Order, tuple[int, ...], float]]
    """`(order, ranks, elbo)`, the chosen one first, in the engine's units."""
    observations: Observations


def fit_array(array: Any, request: Request) -> Outcome:
    """A complete array pays nothing for the search for gaps: its first pass is the test."""
    if not np.ma.is_masked(array):
        with contextlib.suppress(MissingCells):
            return _fit_complete(array, request)
    return _fit_with_gaps(array, request)


def kind_of(posterior: Posterior) -> str:
    """Its name in the model file."""
    return {VariationalPosterior: "variational", SampledPosterior: "gibbs"}.get(type(posterior), "gaps")


def restored_posterior(kind: str, state: dict[str, Any]) -> Posterior:
    if kind == "gaps":
        from bayestensor.completion.predictive.posterior import SlicePosterior

        return SlicePosterior(**state)
    return {"variational": VariationalPosterior, "gibbs": SampledPosterior}[kind](**state)


def _fit_complete(array: Any, request: Request) -> Outcome:
    data = array if isinstance(array, Train) else open_source(array)
    observations = Observations(data, request.noise_std, request.noise_ratio)
    choice = choose(observations, request.ranks, request.order, request.settings, request.start)
    order, fit = choice.candidates[0]
    posterior: Posterior
    if request.sampling is None:
        posterior = VariationalPosterior.of(observations, order, fit)
    else:
        from bayestensor.dense.train.gibbs import run_chains, with_room_for_omitted

        start = with_room_for_omitted(choice.chain, fit, request.settings)
        run = run_chains(choice.chain, start, *request.sampling, request.settings.report)
        posterior = SampledPosterior.of(observations, order, run, fit.ranks)
    candidates = [(order, fit.ranks, fit.elbo) for order, fit in choice.candidates]
    return Outcome(posterior, fit, candidates, observations)


def _fit_with_gaps(array: Any, request: Request) -> Outcome:
    from bayestensor.completion.data import GappyArray
    from bayestensor.completion.predictive.posterior import SlicePosterior
    from bayestensor.completion.selection.search import GapSearch

    if request.sampling is not None:
        raise ValueError(
            "inference='gibbs' needs a complete array, and this one has missing cells. Use "
            "inference='variational', whose error bars allow for the gaps."
        )
    data = GappyArray(*observed_cells(_in_memory(array)), request.noise_std, request.noise_ratio)
    search = GapSearch(data, request.ranks, request.order, request.settings)
    search.run(request.start)
    train, best, _ = search.best
    # As a dense fit: of a complete array with as many cells as were observed.
    cores = (train * math.sqrt(data.share)).cores
    summary = Fit(cores, np.ones(0), 1.0, 1 / best.noise.precision, tuple(best.history))
    others = sorted(((*model, elbo) for model, elbo in search.others.items()), key=lambda row: -row[2])
    return Outcome(
        SlicePosterior.of(best, train.order, data.observations.unit, search.hidden_variance),
        summary._replace(converged=search.converged, capped=search.capped),
        [(train.order, train.ranks, best.elbo), *others],
        data.observations,
    )


def _in_memory(array: Any) -> Any:
    source = open_source(array)
    if (source.lazy or isinstance(source, DeviceSource)) and source.size > MOST_CELLS_LOADED:
        raise ValueError(
            f"The array has missing cells, and such an array is fitted in main memory, but this one's "
            f"{source.size:,} cells are on disk, in Dask or on a device. Load it as a NumPy array if about "
            f"{32 * source.size / 1e9:.0f} GB are free, or fit a part of it."
        )
    return loaded(array)
