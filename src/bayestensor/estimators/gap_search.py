"""An array with missing cells: the dense engine proposes trains, and the entry engine fits and judges them.

A proposal is a dense fit of a complete stand-in, made from the best model so far. Ranks grow over several
rounds, since a train that starts too wide learns the filling of the gaps and is slow to forget it.

The ELBO decides between models unless held-out cells clearly disagree. They do where the noise is far from
even and Gaussian: the ELBO then favours models that follow it, and those fill the gaps badly.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestensor.dense.ranks import Settings
from bayestensor.dense.reorder import reordered
from bayestensor.dense.search import Ranks, choose
from bayestensor.dense.shapes import feasible_ranks, uniform_ranks
from bayestensor.entry import grid
from bayestensor.estimators.gap_data import GappyArray
from bayestensor.foundations.cores import mirror
from bayestensor.foundations.memory import require_memory
from bayestensor.foundations.orders import Order
from bayestensor.foundations.train import Train
from bayestensor.foundations.typing import Array

_FIRST_CAP, _DEFAULT_MAX_RANK = 2, 64
_MOST_ROUNDS = 24
_ORDERS_TRIED, _MOST_DEFEATS = 3, 2
_TRIAL_TOL, _TRIAL_SWEEPS = 0.02, 20
# Multiplications in the solves of one sweep, beyond which automatic ranks do not go by default.
_SWEEP_WORK = 3 * 10**9
_COPIES_OF_COVARIANCES = 10
# A stand-in is worth making again if the noise variance has fallen to this share of what it was.
_CLEANER = 0.9
# A component is tried for removal if its energy is below this many noise variances for each of its numbers.
_DOUBTFUL = 6.0
# Held-out errors disagree clearly if their means differ by this share, and by more than a standard error.
_CLEAR_DIFFERENCE = 0.02
# Another order must raise the ELBO by this share of the model's complexity.
_NEAR_TIE = 0.05


class Proposal(NamedTuple):
    train: Train
    wants_more: bool
    """Whether the dense engine saw components beyond its cap."""
    is_cut: bool
    """Whether its ranks were lowered to keep a sweep quick."""


class Trial(NamedTuple):
    train: Train
    fit: grid.GridFit
    held_out_errors: Array


class GapSearch:
    """After `run`, `best` is the chosen fit of all observed cells, and `others` has its rivals' ELBO."""

    best: Trial
    others: dict[tuple[Order, tuple[int, ...]], float]
    converged: bool
    capped: bool

    def __init__(self, data: GappyArray, ranks: Ranks, order: Order | None, settings: Settings) -> None:
        self.data, self.ranks, self.order, self.settings = data, ranks, order, settings
        self.others, self.capped = {}, False
        self._defeats: dict[Order, int] = {}  # In a row, for each order that has had a rival.

    def run(self, start: Train | None) -> None:
        data, settings = self.data, self.settings
        if start is not None:
            self.order = self.order or start.order
            start = Train(reordered(start, self.order), self.order) / data.observations.unit
        if self.order is None or self.ranks is None:
            data.hold_out()
        else:
            sizes = data.sizes(self.order)
            _require_room(
                sizes, uniform_ranks(sizes, self.ranks) if isinstance(self.ranks, int) else self.ranks
            )
        self._grow(start)
        if self.ranks is None:
            self._prune()

        train, fit, _ = self.best
        leads = {model: (elbo - fit.elbo) / data.count for model, elbo in self.others.items()}
        leads.pop((train.order, train.ranks), None)
        if data.put_back():
            fit = grid.started(data.entries(train.order), train.cores, data.noise)
        self.converged = grid.converge(fit, settings.tol, settings.max_iter, settings.report)
        self.best = Trial(Train(grid.mean_cores(fit), train.order), fit, np.zeros(0))
        self.others = {model: fit.elbo + lead * data.count for model, lead in leads.items()}

    def _grow(self, start: Train | None) -> None:
        data, is_automatic = self.data, self.ranks is None
        highest = int(np.max(self.ranks or self.settings.max_rank or _DEFAULT_MAX_RANK))
        level = Train([np.ones((1, size, 1)) for size in data.shape]) * (data.values.sum() / data.count)
        model, cap = (level, _FIRST_CAP) if start is None else (start, 2 * max(start.ranks))
        # Until a round has been free to give the model that was asked for, its fit only prepares the next.
        variance, is_settled = math.inf, False
        for number in range(_MOST_ROUNDS):
            cap = min(cap, highest)
            # A search for the order is wasted on the first, crudest stand-in.
            order = self.order or (model.order if number == 0 and cap < highest else None)
            proposals = self._proposals(model, order, cap)
            if is_settled and all(self._is_nothing_new(proposal.train) for proposal in proposals):
                break
            proposal, trial = self._winner(proposals, are_candidates=is_automatic or cap == highest)
            if is_settled and not self._beats(trial, self.best):
                break
            self.best, model = trial, trial.train
            is_settled = (is_automatic or cap == highest) and order == self.order
            self.capped = is_automatic and (proposal.is_cut or (proposal.wants_more and cap == highest))
            can_grow = cap < highest and max(model.ranks) == cap and not proposal.is_cut
            variance, before = 1 / trial.fit.noise.precision, variance
            if is_settled and not can_grow and variance > _CLEANER * before:
                break
            cap += min(cap, max(4, cap // 2))

    def _proposals(self, model: Train, order: Order | None, cap: int) -> list[Proposal]:
        """Trains of ranks up to `cap`, in the orders that the dense engine cannot tell far apart."""
        ranks = self.ranks
        if isinstance(ranks, tuple) and order is not None and cap < max(ranks):
            ranks = feasible_ranks(self.data.sizes(order), [min(rank, cap) for rank in ranks])
        elif ranks is not None and cap < np.max(ranks):
            ranks = cap
        stand_in = self.data.stand_in(model)
        candidates = choose(
            stand_in, ranks, order, replace(self.settings, max_rank=cap, tol=1.0, max_iter=3)
        ).candidates
        leader = candidates[0].fit
        proposals: dict[Order, Proposal] = {}
        for found, fit in candidates:
            train = Train(fit.cores, found) * stand_in.unit
            if order is None and not isinstance(ranks, tuple) and found[0] > found[-1]:
                train = Train(mirror(train.cores), found[::-1])
            is_near = leader.elbo - fit.elbo <= abs(leader.complexity) and len(proposals) < _ORDERS_TRIED
            if train.order not in proposals and (is_near or self._defeats.get(train.order) == 0):
                is_limited = ranks is None and self.settings.max_rank is None
                quick = _quick_ranks(self.data.sizes(train.order), train.ranks) if is_limited else train.ranks
                is_cut = quick != train.ranks
                proposals[train.order] = Proposal(
                    train.round(0.0, quick) if is_cut else train, fit.capped, is_cut
                )
        hopeful = [proposals[order] for order in proposals if self._defeats.get(order, 0) < _MOST_DEFEATS]
        return hopeful or list(proposals.values())[:1]

    def _winner(self, proposals: list[Proposal], are_candidates: bool) -> tuple[Proposal, Trial]:
        winner, best = proposals[0], self._trial(proposals[0].train, are_candidates)
        for proposal in proposals[1:]:
            if self._beats(trial := self._trial(proposal.train, are_candidates), best):
                winner, best = proposal, trial
        if len(proposals) > 1:
            for order in (proposal.train.order for proposal in proposals):
                self._defeats[order] = 0 if order == best.train.order else self._defeats.get(order, 0) + 1
        return winner, best

    def _is_nothing_new(self, proposal: Train) -> bool:
        train, fit, _ = self.best
        if (proposal.order, proposal.ranks) != (train.order, train.ranks):
            return False
        return (proposal - train).norm() ** 2 * self.data.share * fit.noise.precision < train.n_parameters

    def _beats(self, trial: Trial, best: Trial) -> bool:
        if len(gains := best.held_out_errors - trial.held_out_errors):
            least = _CLEAR_DIFFERENCE * best.held_out_errors.mean() + self.data.noise.least_variance
            if abs(gains.mean()) > max(least, gains.std() / math.sqrt(len(gains))):
                return bool(gains.mean() > 0)
        complexity = sum(factor.divergence for factor in best.fit.factors)
        return trial.fit.elbo - best.fit.elbo > _NEAR_TIE * complexity * (
            trial.train.order != best.train.order
        )

    def _prune(self) -> None:
        """Drop what has died, then each bond's weakest component for as long as that is the better model."""
        train = self.best.train
        sizes, highest = self.data.sizes(train.order), max(train.ranks)
        rtol = min(self._coefficient_noise() * math.sqrt(len(train.ranks)) / (train.norm() or 1.0), 1.0)
        if (alive := feasible_ranks(sizes, train.round(rtol).ranks)) != train.ranks:
            self.best = self._trial(train.round(0.0, alive))
        for bond in range(len(train.ranks)):
            while (train := self.best.train).ranks[bond] > 1:
                ranks = feasible_ranks(sizes, [rank - (at == bond) for at, rank in enumerate(train.ranks)])
                smaller = train.round(0.0, ranks)
                loss = ((train - smaller).norm() / self._coefficient_noise()) ** 2
                if loss > _DOUBTFUL * (train.n_parameters - smaller.n_parameters):
                    break
                if not self._beats(trial := self._trial(smaller), self.best):
                    break
                self.best = trial
        self.capped &= max(self.best.train.ranks) == highest

    def _coefficient_noise(self) -> float:
        """The error of one coefficient of the best model on an orthonormal basis."""
        return (self.data.share * self.best.fit.noise.precision) ** -0.5

    def _trial(self, start: Train, is_candidate: bool = True) -> Trial:
        data, settings, model = self.data, self.settings, (start.order, start.ranks)
        _require_room(data.sizes(start.order), start.ranks)
        fit = grid.started(data.entries(start.order), start.cores, data.noise)
        grid.converge(
            fit, max(settings.tol, _TRIAL_TOL), min(settings.max_iter, _TRIAL_SWEEPS), settings.report
        )
        if is_candidate:
            self.others[model] = max(fit.elbo, self.others.get(model, -math.inf))
        train = Train(grid.mean_cores(fit), start.order)
        return Trial(train, fit, data.held_out_errors(train))


def _quick_ranks(sizes: list[int], ranks: tuple[int, ...]) -> tuple[int, ...]:
    """The ranks, capped so that a sweep stays quick."""
    while max(ranks) > _FIRST_CAP and _slice_numbers(sizes, ranks, power=3) > _SWEEP_WORK:
        ranks = feasible_ranks(sizes, [min(rank, max(ranks) - 1) for rank in ranks])
    return ranks


def _require_room(sizes: list[int], ranks: tuple[int, ...]) -> None:
    require_memory(
        _COPIES_OF_COVARIANCES * 8 * _slice_numbers(sizes, ranks, power=2),
        f"With missing cells each slice has its own covariance, and at ranks {ranks} that",
        "Lower the ranks or max_rank, or choose an order with the long axes at its ends.",
    )


def _slice_numbers(sizes: list[int], ranks: tuple[int, ...], power: int) -> int:
    """Σ (numbers in a slice) ** power, over all slices of all cores."""
    bonds = zip((1, *ranks), sizes, (*ranks, 1), strict=True)
    return sum(size * (left * right) ** power for left, size, right in bonds)
