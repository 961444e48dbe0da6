"""Which modes of a wide table matter, and which interact, by an analysis of variance of some of its rows.

A mode matters if the values depend on it, or the size of their residuals does. The size reveals uneven noise,
and interactions of any order.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from scipy import special

from bayestensor.entry.data.blocks import Observed, lots, scrambled
from bayestensor.entry.data.entries import Sums, Table, concatenated
from bayestensor.entry.data.problem import Problem
from bayestensor.entry.forms import CP, Form, TensorTrain, Tucker
from bayestensor.entry.forms.base import FEW_MODES
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.likelihoods.propagation import Cavities
from bayestensor.entry.priors import PeriodicPrior
from bayestensor.entry.priors.structural import StructuralPrior
from bayestensor.entry.selection.terms.anova import Bands, backfitted
from bayestensor.foundations.probability.comparison import DECISIVE
from bayestensor.foundations.typing import Array

Predicted = Callable[[Observed], Array] | None
"""What is taken off each entry's working target, if anything."""

_SAMPLED = 2**13
_SALT = np.full(1, 2**44)


def relevant_modes(problem: Problem) -> list[int]:
    """Those that the readings depend on, that the user gave a cycle or trend, or that the model needs."""
    n_modes, is_stacked = len(problem.priors), len(problem.likelihoods) > 1
    if n_modes - is_stacked <= FEW_MODES:
        return list(range(n_modes))
    found = set(_in_terms(problem, problem.table, None, range(n_modes), least=0.0)) or {0}
    found |= {k for k, each in enumerate(problem.priors) if isinstance(each, PeriodicPrior | StructuralPrior)}
    found |= {n_modes - 1} if is_stacked else set()
    found |= set(problem.graticule.modes) if problem.graticule else set()
    return sorted(found if problem.noise_mode is None else found | {problem.noise_mode})


def missed_modes(problem: Problem, modes: list[int], latents: Table, cavities: Cavities) -> list[int]:
    """Those that a fit's leave-one-out errors clearly depend on. Weak effects show only there."""
    idle = [mode for mode in range(len(problem.priors)) if mode not in modes]
    found = _in_terms(problem, latents, partial(_left_out_mean, cavities), modes + idle, DECISIVE)
    return sorted(set(found) - set(modes))


def suited_form(problem: Problem) -> type[Form]:
    """Tucker for few relevant modes; for more, CP if few of them interact, and else the train."""
    if len(modes := relevant_modes(problem)) <= FEW_MODES + (len(problem.likelihoods) > 1):
        return Tucker
    sites, values = _sample(problem.table, None, _SAMPLED)
    pairs = [term for term in backfitted(Bands(sites[modes]), _normal_scores(values))[1] if len(term) == 2]
    return CP if len(set().union(*pairs)) <= FEW_MODES else TensorTrain


def interactions(table: Table, moments: Moments | None = None) -> Array:
    """For each pair of modes, the variance of their joint effect on what a tensor leaves; mostly zero."""
    sites, values = _sample(table, moments.mean if moments else None, _SAMPLED)
    variances = np.zeros((len(table.n_sites),) * 2)
    for term, effect in backfitted(Bands(sites[: len(variances)]), values)[1].items():
        if len(term) == 2:
            variances[term] = effect.var()
    return variances + variances.T


def _in_terms(
    problem: Problem, table: Table, predicted: Predicted, modes: Sequence[int], least: float
) -> Iterator[int]:
    """In terms whose log odds pass `least`, for any target. `modes` names the table's, then its idle ones."""
    n_targets = len(problem.likelihoods)
    sites, values = _sample(table, predicted, _SAMPLED * n_targets)
    sites = sites[np.argsort(modes)]
    targets = sites[-1] * (n_targets > 1)
    # A cycle may be far shorter than any band, so its phase is tried as one more mode.
    cycles = [(mode, period) for mode, periods in enumerate(problem.periods) for period in periods or ()]
    phases = [(problem.priors[k].coordinates[sites[k]] / period).round(6) % 1 for k, period in cycles]
    owners = [*range(len(sites)), *(mode for mode, _ in cycles)]
    sites = np.vstack([sites, *phases])
    for own in targets == np.unique(targets)[:, None]:
        bands = Bands(sites[:, own])
        residuals, of_values = backfitted(bands, _normal_scores(values[own]), least)
        of_sizes = backfitted(bands, _normal_scores(np.abs(residuals)), least, has_pairs=False)[1]
        yield from (owners[k] for term in (*of_values, *of_sizes) for k in term)


def _left_out_mean(cavities: Cavities, block: Observed) -> Array:
    return cavities(block)[0]


def _normal_scores(values: Array) -> Array:
    """They keep what depends on what, and leave neither skew nor gross errors."""
    _, at, counts = np.unique(values, return_inverse=True, return_counts=True)
    return special.ndtri((counts.cumsum() - counts / 2) / len(values))[at]


def _sample(table: Table, predicted: Predicted, size: int) -> tuple[Array, Array]:
    """At most about so many measurements: their sites (modes, n) and their residuals."""
    share = min(size / float(table.total(_n_measurements)[0]), 1)
    key, values, *sites = table.reduced(partial(_sampled, predicted, share), concatenated)
    order = np.lexsort([values, key])
    return np.array(sites)[:, order], values[order]


def _n_measurements(block: Observed) -> Sums:
    return (block.separate(block.copies).sum(),)


def _sampled(predicted: Predicted, share: float, block: Observed) -> Sums:
    parts = [block] if block.idle is None else [block, block.idle]
    sites = [part.site(mode) for part in parts for mode in range(len(part.sites))]
    key = lots(scrambled([*sites, _SALT]))
    times = (share * block.separate(block.copies) + key / 2.0**64).astype(int) * (block.weight > 0)
    values = block.working - (predicted(block) if predicted else 0)
    return tuple(part.repeat(times) for part in (key, values, *sites))
