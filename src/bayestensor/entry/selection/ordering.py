"""The order of a train: modes that interact belong close together."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums
from bayestensor.entry.forms import Form, TensorTrain
from bayestensor.entry.forms.rows import Rows
from bayestensor.entry.inference.ascent import TableFit
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.selection.choice import Choice, Chosen
from bayestensor.foundations.orders import propose_orders
from bayestensor.foundations.typing import Array

_PROBES = 512
_BANDS = 5
_MOST_REORDERINGS = 2
# Searches stop short of convergence, so bounds this close, per reading, are settled by the lower ranks.
_NEAR_TIE = 0.02


def choose_with_order(choice: Choice, form: Form) -> Chosen:
    """Fit in the given order, then in the order that the fit suggests, for as long as the bound gains."""
    assert isinstance(form, TensorTrain)
    if form.n_modes < 3:
        return choice.first(form)
    best = choice.under_white_noise(form)
    for _ in range(_MOST_REORDERINGS):
        order = _proposed_order(best.fit, choice.settings.rng)
        if order is None:
            break
        rival = choice.under_white_noise(replace(form, order=order))
        smaller = sum(rival.fit.form.ranks) < sum(best.fit.form.ranks)
        if rival.fit.elbo <= best.fit.elbo - smaller * _NEAR_TIE * best.fit.noise.count:
            break
        best = rival
    return choice.first(replace(form, order=best.fit.form.order)) if choice.is_outdone(best.fit) else best


def facing(fit: TableFit, order: tuple[int, ...]) -> TableFit:
    """The train's fit along `order`, which is its own or the mirror of it."""
    form = fit.form
    assert isinstance(form, TensorTrain)
    if form.order == order:
        return fit
    transposed = [
        factor.of_components(np.arange(form.width(mode)).reshape(form.shape(form.rank_axes(mode))).T.ravel())
        for mode, factor in enumerate(fit.factors)
    ]
    return replace(fit, form=form.mirrored(), factors=transposed)


def _proposed_order(fit: TableFit, rng: np.random.Generator) -> tuple[int, ...] | None:
    """An order whose bonds carry clearly less interaction than those of the fitted train, if there is one."""
    form = fit.form
    assert isinstance(form, TensorTrain)
    strength = np.sqrt(_fitted_interactions(fit, rng) + _missed_interactions(fit))
    # Each interaction that a bond carries takes a channel, weaker ones a part of one; a sum takes two.
    channels = strength / (strength + 0.1 * strength.max() + 0.1 * np.sqrt(fit.noise.variance))

    def rank_of(left: frozenset[int]) -> float:
        inside = np.isin(np.arange(form.n_modes), list(left))
        across = channels[np.ix_(inside, ~inside)]
        return 2 + float(np.linalg.norm(across, "nuc"))

    ranks = [1, *(rank_of(frozenset(form.order[:bond])) for bond in range(1, form.n_modes)), 1]
    size, order = propose_orders([1] * form.n_modes, rank_of, 1)[0]
    return order if size < 0.95 * np.dot(ranks[:-1], ranks[1:]) else None


def _fitted_interactions(fit: TableFit, rng: np.random.Generator) -> Array:
    """For each pair of modes, the mean square of the fitted mean's mixed difference between random sites."""
    n_modes = fit.form.n_modes
    first, second = (
        [rng.integers(len(factor.mean), size=_PROBES, dtype=np.uint32) for factor in fit.factors]
        for _ in range(2)
    )
    each = np.arange(_PROBES, dtype=np.uint32)
    base = [Rows(factor.mean[at], each) for factor, at in zip(fit.factors, first, strict=True)]
    change = [
        Rows(f.mean[at] - row.table, each) for f, at, row in zip(fit.factors, second, base, strict=True)
    ]
    squares = np.zeros((n_modes, n_modes))
    for pair in combinations(range(n_modes), 2):
        mixed = fit.form.values([(change if k in pair else base)[k] for k in range(n_modes)], fit.core.mean)
        squares[pair] = squares[pair[::-1]] = np.mean(mixed**2) / 4
    return squares


def _missed_interactions(fit: TableFit) -> Array:
    """For each pair of modes, the variance of the residuals' means over a coarse grid, beyond chance."""
    counts, sums = fit.entries.total(partial(_residual_grids, fit.moments()))
    cells = np.count_nonzero(counts, axis=-1)
    between = (sums**2 / np.maximum(counts, 1e-300)).sum(axis=-1)
    chance = fit.noise.variance * (cells + 2 * np.sqrt(2 * cells))
    excess = np.maximum(between - chance, 0) / fit.noise.count
    return excess + excess.T


def _residual_grids(moments: Moments, block: Observed) -> Sums:
    n_modes, weight = moments.form.n_modes, block.weight
    residuals = weight * (block.working - moments.mean(block))
    bands = [
        block.at_entries(np.arange(len(mean)) * _BANDS // len(mean), mode)
        for mode, mean in enumerate(moments.means)
    ]
    grids = np.zeros((2, n_modes, n_modes, _BANDS**2))
    for i, j in combinations(range(n_modes), 2):
        grids[:, i, j] = [
            np.bincount(bands[i] * _BANDS + bands[j], term, _BANDS**2) for term in (weight, residuals)
        ]
    return tuple(grids)
