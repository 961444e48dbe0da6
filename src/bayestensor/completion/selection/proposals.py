"""Starting trains for an array with gaps: dense fits of a stand-in made from the best model so far."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestensor.completion.data import GappyArray
from bayestensor.completion.selection.trials import Trial, quick_ranks, without_dead
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.selection.ranks import Settings
from bayestensor.dense.selection.search import Ranks, choose
from bayestensor.dense.train.shapes import feasible_ranks
from bayestensor.foundations.trains.cores import left_orthogonalize, mirror
from bayestensor.foundations.trains.orders import Order
from bayestensor.foundations.trains.train import Train

_ORDERS_TRIED, _MOST_DEFEATS = 3, 2
# A wide start has at most this many parameters for each equation that the observed cells give.
_MOST_FREEDOM = 0.8


class Proposal(NamedTuple):
    train: Train
    wants_more: bool
    """Whether the dense engine saw components beyond its cap."""
    is_cut: bool
    """Whether its ranks were lowered to keep a sweep quick."""


class Proposer:
    """Proposes in rounds, and stops offering an order that keeps losing."""

    def __init__(self, data: GappyArray, ranks: Ranks, settings: Settings) -> None:
        self.data, self.ranks, self.settings = data, ranks, settings
        self.defeats: dict[Order, int] = {}
        """In a row, for each order that has had a rival."""

    def under_cap(self, model: Train, order: Order | None, cap: int) -> list[Proposal]:
        """Trains of ranks up to `cap`: in the dense engine's leading orders, and in the model's."""
        stand_in, ranks = self.data.stand_in(model), self._capped_ranks(order, cap)
        rough = replace(self.settings, max_rank=cap, tol=1.0, max_iter=3)
        candidates = choose(stand_in, ranks, order, rough).candidates
        leader = candidates[0]
        near = [one for one in candidates if leader.fit.elbo - one.fit.elbo <= abs(leader.fit.complexity)]
        candidates = near[:_ORDERS_TRIED]
        if not isinstance(ranks, tuple) and leader.order not in (model.order, model.order[::-1]):
            # The search fits its runners-up at low ranks only, which would not do the model's order justice.
            candidates += choose(stand_in, ranks, model.order, rough).candidates
        proposals: dict[Order, Proposal] = {}
        for found, fit in candidates:
            train = Train(fit.cores, found) * stand_in.unit
            if ranks is None:
                train = without_dead(train, stand_in.unit * math.sqrt(fit.noise_variance))
            if order is None and not isinstance(ranks, tuple) and found[0] > found[-1]:
                train = Train(mirror(train.cores), found[::-1])
            proposals[train.order] = self._kept_quick(self.data.unscaled(train), fit.capped)
        hopeful = [proposals[order] for order in proposals if self.is_hopeful(order)]
        return hopeful or list(proposals.values())[:1]

    def is_hopeful(self, order: Order) -> bool:
        return self.defeats.get(order, 0) < _MOST_DEFEATS

    def record(self, proposals: list[Proposal], winner: Proposal) -> None:
        """An order that the cap kept smaller than the winner has not had its chance."""
        for train, wants_more, _ in proposals if len(proposals) > 1 else ():
            if train is winner.train:
                self.defeats[train.order] = 0
            elif not (wants_more and 2 * train.n_parameters < winner.train.n_parameters):
                self.defeats[train.order] = self.defeats.get(train.order, 0) + 1

    def wider(self, best: Trial, order: Order, narrow: tuple[int, ...]) -> Iterator[Train]:
        """Trains a few ranks above `narrow` that the data can determine, unshrunk, the widest first."""
        sizes, runs = self.data.sizes(order), self.data.entries(order).runs
        for ranks in dict.fromkeys(
            quick_ranks(sizes, feasible_ranks(sizes, [rank + more for rank in narrow])) for more in (3, 2, 1)
        ):
            if ranks != narrow and all(run.absent * run.load(sizes, ranks) < _MOST_FREEDOM for run in runs):
                nearly_clean = Observations(self.data.stand_in(best.train).data, 0.01 * best.noise_std)
                _, fit = choose(nearly_clean, ranks, order, replace(self.settings, max_iter=1)).candidates[0]
                yield self.data.unscaled(Train(fit.cores, order) * nearly_clean.unit)

    def _capped_ranks(self, order: Order | None, cap: int) -> Ranks:
        if self.ranks is None or cap >= np.max(self.ranks):
            return self.ranks
        if order is None or isinstance(self.ranks, int):
            return cap
        return feasible_ranks(self.data.sizes(order), [min(rank, cap) for rank in self.ranks])

    def _kept_quick(self, train: Train, wants_more: bool) -> Proposal:
        quick = quick_ranks(self.data.sizes(train.order), train.ranks)
        if self.ranks is None and self.settings.max_rank is None and quick != train.ranks:
            return Proposal(train.round(0.0, quick), wants_more, is_cut=True)
        return Proposal(train, wants_more, is_cut=False)


def shaken(train: Train, rng: np.random.Generator) -> Train:
    """At the same ranks and norm, with as much noise in each orthonormal core as it has signal."""
    frames, _ = left_orthogonalize(train.cores)
    cores = [frame + rng.normal(0.0, np.sqrt(np.mean(frame**2)), frame.shape) for frame in frames]
    noisy = Train(cores, train.order)
    return noisy * (train.norm() / (noisy.norm() or 1.0))
