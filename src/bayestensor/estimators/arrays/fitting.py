"""Which engine fits an array, and what it found, in the data's units.

The sampler and the entry engine bring Numba with them, so they are imported only when they are needed.
"""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from bayestensor.dense.data.sources import MissingCells, open_source
from bayestensor.dense.train.draws import SampledPosterior
from bayestensor.dense.train.fit import Outcome, Request, fit_complete
from bayestensor.dense.train.posterior import Posterior, VariationalPosterior
from bayestensor.dense.train.views import MappedPosterior, MaskedPosterior
from bayestensor.estimators.arrays.checks import in_memory, observed_cells
from bayestensor.foundations.trains.train import Train

# Weights on single cells take several times as long. They are used if they may save this share of the error.
_WORTH_WEIGHTS = 1.25
_KINDS = {
    "VariationalPosterior": "variational",
    "SampledPosterior": "gibbs",
    "SlicePosterior": "gaps",
    "KrigedPosterior": "kriged",
    "RegionPosterior": "regions",
    "MappedPosterior": "mapped",
    "MaskedPosterior": "masked",
}


def fit_array(array: Any, request: Request) -> Outcome:
    """A complete array pays nothing for the search for gaps: its first pass is the test."""
    if not np.ma.is_masked(array):
        with contextlib.suppress(MissingCells):
            return _fit_complete(array, request)
    return _fit_cells(array, request)


def posterior_state(posterior: Posterior) -> dict[str, Any]:
    """Its kind in the model file, and its state. It may hold another."""
    state = posterior.state()
    if "inner" in state:
        state["inner"] = posterior_state(state["inner"])
    return {"kind": _KINDS[type(posterior).__name__], "posterior": state}


def restored_posterior(kind: str, posterior: dict[str, Any]) -> Posterior:
    if "inner" in posterior:
        posterior = posterior | {"inner": restored_posterior(**posterior["inner"])}
    types: list[type] = [VariationalPosterior, SampledPosterior, MappedPosterior, MaskedPosterior]
    if kind in ("gaps", "kriged", "regions"):
        from bayestensor.completion.predictive.empty_fibres import KrigedPosterior
        from bayestensor.completion.predictive.posterior import SlicePosterior
        from bayestensor.completion.predictive.regions import RegionPosterior

        types += [SlicePosterior, KrigedPosterior, RegionPosterior]
    return {_KINDS[each.__name__]: each for each in types}[kind](**posterior)


def _fit_complete(array: Any, request: Request) -> Outcome:
    if isinstance(array, Train):
        return fit_complete(array, request, fit_array, _fit_cells)
    source = open_source(array)
    outcome = fit_complete(source, request, fit_array, _fit_cells)
    if outcome.loss_of_efficiency > _WORTH_WEIGHTS and request.sampling is None:
        from bayestensor.completion.fit import is_affordable

        if is_affordable(outcome.posterior.mean):
            outcome = max(outcome, _fit_cells(array, request), key=lambda each: each.elbo)
    record = replace(outcome.record, is_nonnegative=source.is_nonnegative())
    return outcome._replace(record=record, loss_of_efficiency=1.0, n_cells=source.size, lazy=source.lazy)


def _fit_cells(array: Any, request: Request) -> Outcome:
    """With a weight on each cell, which is zero in a gap."""
    from bayestensor.completion.fit import fit_cells

    if request.sampling is not None:
        raise ValueError(
            "inference='gibbs' needs a complete array, and this one has missing cells. Use "
            "inference='variational', whose error bars allow for the gaps."
        )
    return fit_cells(*observed_cells(in_memory(array)), request)
