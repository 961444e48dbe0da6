"""The order of a train: modes that interact belong close together."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from bayestensor.entry.fitting import Chosen, Problem, choose
from bayestensor.entry.forms import Form, TensorTrain
from bayestensor.entry.rows import Rows
from bayestensor.entry.search import Settings, TableFit
from bayestensor.foundations.orders import propose_orders
from bayestensor.foundations.typing import Array

_PROBES = 512
_MOST_REORDERINGS = 2


def choose_with_order(problem: Problem, form: Form, automatic: bool, settings: Settings) -> Chosen:
    """Fit in the given order, then in the order that the fit suggests, for as long as the bound gains."""
    assert isinstance(form, TensorTrain)
    best = choose(problem, form, automatic, settings)
    for _ in range(_MOST_REORDERINGS):
        order = _proposed_order(best.fit, settings.rng)
        if order is None:
            break
        rival = choose(problem, replace(form, order=order), automatic, settings)
        if rival.fit.elbo <= best.fit.elbo:
            break
        best = rival
    return best


def _proposed_order(fit: TableFit, rng: np.random.Generator) -> tuple[int, ...] | None:
    """An order whose bonds carry clearly less interaction than those of the fitted train, if there is one."""
    form = fit.form
    assert isinstance(form, TensorTrain)
    strength = np.log1p(_interactions(fit, rng) / fit.noise.variance)
    # Each interaction that a bond carries takes a channel, weaker ones a part of one; a sum takes two.
    channels = strength / (strength + 0.25 * strength.max() + 1e-3)

    def rank_of(left: frozenset[int]) -> float:
        inside = np.isin(np.arange(form.n_modes), list(left))
        across = channels[np.ix_(inside, ~inside)]
        return 2 + float(np.linalg.norm(across, "nuc"))

    ranks = [1, *(rank_of(frozenset(form.order[:bond])) for bond in range(1, form.n_modes)), 1]
    size, order = propose_orders([1] * form.n_modes, rank_of, 1)[0]
    return order if size < 0.95 * np.dot(ranks[:-1], ranks[1:]) else None


def _interactions(fit: TableFit, rng: np.random.Generator) -> Array:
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
