"""The choice of ranks: grow them all, prune what does not pay, and repeat while the model gains.

The bound proposes, and rows that the fit has not seen can veto.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import prod

import numpy as np

from bayestensor.entry.data.resolution import Resolution
from bayestensor.entry.forms import Form, TensorTrain, Tucker
from bayestensor.entry.forms.base import FEW_MODES
from bayestensor.entry.inference.ascent import Settings, TableFit, ascent, settle
from bayestensor.entry.selection.overfitting import held_out_gain
from bayestensor.entry.selection.ranks import growth
from bayestensor.entry.selection.ranks.pruning import returns_on_cost, without
from bayestensor.entry.selection.terms.relevance import interactions
from bayestensor.entry.selection.terms.smoothness import LONG_CHAIN, with_best_smoothness
from bayestensor.foundations.typing import Array

_FIRST_RANK = 3
_READINGS_PER_COMPONENT = 8
FEW_SWEEPS, MANY_SWEEPS = 4, 10
_FORGIVEN = 0.6
# A dead component costs next to nothing, so the smaller model wins a tie this close.
_TIE = 1.0
_CLEAR_LEAD = 0.1
_UNCOVERING = 0.5
# A component is put on trial when it returns less than this many times its cost.
_DOUBTFUL_RETURN = 1.0
# Another round is worth its time after one that cut the held-out error by this share; more, if it is slow.
WORTHWHILE, _WORTHWHILE_PER_CORE_ELEMENT = 0.02, 1e-4
# The search stays within these sizes, at which a sweep over a usual table takes about a second.
_LARGEST_CORE, _LARGEST_WORK, _LARGEST_WIDTH = 2000, 8000, 36


def warm_up(fit: TableFit, resolution: Resolution, settings: Settings) -> None:
    """The first sweeps of a fit, and the choice of each mode's smoothness."""
    settle(fit, settings, FEW_SWEEPS, FEW_SWEEPS)
    for _ in range(2):
        if resolution.adapt(fit):
            settle(fit, settings, FEW_SWEEPS)
    # A smooth kernel costs several times as much, so a long chain gets its own only for the final sweeps.
    fit.factors = [
        part if len(part.mean) > LONG_CHAIN else with_best_smoothness(part, fit.noise.count)
        for part in fit.factors
    ]
    fit.history.clear()
    settle(fit, settings, FEW_SWEEPS, FEW_SWEEPS)


def first_ranks(form: Form, n_sites: Sequence[int], count: float, max_rank: int | None) -> tuple[int, ...]:
    """Where the search starts: the largest equal ranks that are cheap, and that so many readings support."""
    for rank in range(min(_FIRST_RANK, max_rank or _FIRST_RANK), 0, -1):
        trial = replace(form, ranks=(rank,) * len(form.ranks))
        trial = replace(form, ranks=trial.useful_ranks(n_sites))
        n_components = sum(map(trial.width, range(trial.n_modes)))
        if _is_affordable(trial, share=0.25) and n_components * _READINGS_PER_COMPONENT <= count:
            break
    return trial.ranks


def best_ranks(
    fit: TableFit, resolution: Resolution, settings: Settings, one_round: bool = False
) -> tuple[TableFit, bool]:
    """The best fit reached from a warm one, and whether a limit on its size stopped the search."""
    before, fit = fit.form.ranks, _pruned(fit, settings)
    # A rank that did not grow rests until the noise has fallen enough to uncover more.
    rests_above = np.where(np.less(fit.form.ranks, before), _UNCOVERING * fit.noise.variance, np.inf)
    steps = _full_steps(fit.form)
    while True:
        if resolution.adapt(fit):
            settle(fit, settings, FEW_SWEEPS)
        axes = np.flatnonzero(fit.noise.variance < rests_above).tolist()
        # A channel of a train is of use only if it runs through every bond on its way.
        if not axes or isinstance(fit.form, TensorTrain):
            axes = list(range(len(rests_above)))
        if isinstance(fit.form, Tucker) and fit.form.is_wide:
            axes = _interacting(fit)
        ranks, limited = _larger_ranks(fit, {axis: steps[axis] for axis in axes}, settings.max_rank)
        if ranks == fit.form.ranks:
            return fit, limited
        limited &= settings.max_rank in fit.form.ranks
        rival = growth.grown(fit, ranks, settings.rng)
        _sweep_to_verdict(rival, fit.elbo, settings)
        rival = _pruned(rival, settings)
        gain, doubt = held_out_gain(fit, rival)
        if _merit(rival) <= _merit(fit) or gain < -doubt:
            return fit, limited
        grew = np.greater(rival.form.ranks, fit.form.ranks)
        # Per reading, the bound's rise is the share by which the noise fell. It speaks if the fold is unsure.
        gain = np.clip((rival.elbo - fit.elbo) / fit.noise.count, gain, gain + doubt)
        if (
            one_round
            or not grew.any()
            or gain < max(WORTHWHILE, _WORTHWHILE_PER_CORE_ELEMENT * rival.core.mean.size)
        ):
            return rival, limited
        rests_above[axes] = np.where(grew, np.inf, _UNCOVERING * rival.noise.variance)[axes]
        # After a step that was partly pruned away, the next is no longer than what stayed.
        stayed = np.subtract(rival.form.ranks, fit.form.ranks).clip(1)
        steps = np.where(np.equal(rival.form.ranks, ranks) & grew, _full_steps(rival.form), stayed)
        fit = rival


def _interacting(fit: TableFit) -> list[int]:
    """A wide core cannot grow along all its modes: those few whose residuals interact most."""
    missed = interactions(fit.entries, fit.moments()).max(axis=0)
    return np.argsort(-missed, kind="stable")[: min(np.count_nonzero(missed), FEW_MODES - 1)].tolist()


def _sweep_to_verdict(rival: TableFit, elbo_to_beat: float, settings: Settings) -> None:
    """Until it converges, or its lead dwarfs what a sweep adds. Later rounds polish it further."""
    for elbo in islice(ascent(rival, settings), 2 * FEW_SWEEPS):
        rise = elbo - rival.history[-2] if len(rival.history) > 1 else np.inf
        converged = len(rival.history) >= FEW_SWEEPS and rise < settings.tol * rival.noise.count
        if converged or rise < _CLEAR_LEAD * (elbo - elbo_to_beat):
            return


def _full_steps(form: Form) -> Array:
    """Half as much again; less for a train, whose factors grow with the square of its ranks."""
    return -(-np.array(form.ranks, int) // (4 if isinstance(form, TensorTrain) else 2))


def _larger_ranks(fit: TableFit, steps: dict[int, int], max_rank: int | None) -> tuple[tuple[int, ...], bool]:
    """Up to so much larger on these axes, the most promising first; and whether a good one was held back."""
    form, n_sites = fit.form, [len(factor.mean) for factor in fit.factors]
    weakest = [returns.min() for returns in returns_on_cost(fit)]
    wanted = [rank + int(steps.get(axis, 0)) for axis, rank in enumerate(form.ranks)]
    wanted = list(replace(form, ranks=tuple(wanted)).useful_ranks(n_sites))
    ranks, limited = list(form.ranks), False
    for step in range(max(wanted, default=0)):
        for axis in sorted(steps, key=lambda axis: -weakest[axis]):
            if form.ranks[axis] + step < wanted[axis]:
                ranks[axis] += 1
                trial = replace(form, ranks=tuple(ranks))
                if ranks[axis] > (max_rank or np.inf) or not _is_affordable(trial):
                    ranks[axis] -= 1
                    limited |= step == 0 and weakest[axis] > _DOUBTFUL_RETURN
    return tuple(ranks), limited


def _is_affordable(form: Form, share: float = 1.0) -> bool:
    # A core is contracted anew for each mode.
    passes = max(form.n_modes / FEW_MODES, 1) if isinstance(form, Tucker) else 1
    return (
        prod(form.core_shape) <= share * _LARGEST_CORE
        and form.work() * passes <= share * _LARGEST_WORK
        and max(map(form.width, range(form.n_modes))) <= _LARGEST_WIDTH
    )


def _merit(fit: TableFit) -> float:
    """The bound, with part of its divergence forgiven.

    A factorised posterior pays for rotations and scalings that change no value, so the bound alone would drop
    components that predict well.
    """
    return fit.elbo + _FORGIVEN * (fit.core.divergence + sum(factor.divergence for factor in fit.factors))


def trimmed(fit: TableFit, ranks: tuple[int, ...], settings: Settings) -> TableFit:
    """Cut down to these ranks, the weakest components first."""
    while fit.form.ranks != ranks:
        returns = returns_on_cost(fit)
        fit = without(
            fit, {k: [int(returns[k].argmin())] for k, rank in enumerate(ranks) if rank < len(returns[k])}
        )
        settle(fit, settings, FEW_SWEEPS)
    return fit


def _pruned(fit: TableFit, settings: Settings) -> TableFit:
    """Drop doubtful components for as long as the merit does not fall, fewer at a time after a failure."""
    ceiling = _DOUBTFUL_RETURN
    while True:
        returns = returns_on_cost(fit)
        dropped = {}
        for axis, ratios in enumerate(returns):
            doubtful = np.argsort(ratios, kind="stable")[: min((ratios < ceiling).sum(), len(ratios) - 1)]
            # Two that mimic each other both look doubtful, so only half go at once.
            if len(doubtful):
                dropped[axis] = doubtful[: (len(doubtful) + 1) // 2].tolist()
        if not dropped:
            return fit
        rival = without(fit, dropped)
        for _ in islice(ascent(rival, settings), 2 * FEW_SWEEPS):
            if len(rival.history) > 1:
                behind, pace = _merit(fit) - _merit(rival), rival.elbo - rival.history[-2]
                if behind < 0 or behind > FEW_SWEEPS * pace:
                    break
        if _merit(rival) >= _merit(fit) - _TIE:
            fit = rival
        else:
            tried = [returns[axis][position] for axis in dropped for position in dropped[axis]]
            if len(tried) == 1:
                return fit
            ceiling = float(np.median(tried)) * 0.99
