"""The order of a train: modes that interact belong close together."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from bayestensor.entry.forms import Form, TensorTrain
from bayestensor.entry.forms.rows import Rows
from bayestensor.entry.inference.ascent import TableFit
from bayestensor.entry.selection.choice import Choice, Chosen
from bayestensor.entry.selection.terms.relevance import interactions
from bayestensor.foundations.trains.orders import propose_orders
from bayestensor.foundations.typing import Array

_PROBES = 512
_MOST_REORDERINGS = 2
# Searches stop short of convergence, so bounds this close, per reading, are settled by the lower ranks.
_NEAR_TIE = 0.02


def choose_with_order(choice: Choice, form: Form) -> Chosen:
    """Fit in the given order, then in the order that the fit suggests, for as long as the bound gains."""
    assert isinstance(form, TensorTrain)
    if form.n_modes < 3:
        return choice.first(form)
    best = choice.under_white_noise(replace(form, order=_first_order(choice, form)))
    for _ in range(_MOST_REORDERINGS):
        fit = best.fit
        variances = _fitted_interactions(fit, choice.settings.rng) + interactions(fit.entries, fit.moments())
        order = _better_order(fit.form.order, variances, fit.noise.variance)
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


def _first_order(choice: Choice, form: Form) -> tuple[int, ...]:
    """With three modes a fit is soon made, and tells more than the readings themselves."""
    if form.n_modes == 3:
        return form.order
    return _better_order(form.order, interactions(choice.problem.table), 1.0) or form.order


def _better_order(given: tuple[int, ...], variances: Array, noise: float) -> tuple[int, ...] | None:
    """An order whose bonds carry clearly less of these interactions, if there is one."""
    strength, n_modes = np.sqrt(variances), len(given)
    # Each interaction that a bond carries takes a channel, weaker ones a part of one; a sum takes two.
    channels = strength / (strength + 0.1 * strength.max() + 0.1 * np.sqrt(noise))

    def rank_of(left: frozenset[int]) -> float:
        inside = np.isin(np.arange(n_modes), list(left))
        across = channels[np.ix_(inside, ~inside)]
        return 2 + float(np.linalg.norm(across, "nuc"))

    ranks = [1, *(rank_of(frozenset(given[:bond])) for bond in range(1, n_modes)), 1]
    size, order = propose_orders([1] * n_modes, rank_of, 1)[0]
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
