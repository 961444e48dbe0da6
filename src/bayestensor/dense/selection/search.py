"""Choosing the chain order and the ranks, and fitting the model that was chosen."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestensor.dense.data.chains import ArrayChain, Chain, TrainChain
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.data.sources import Source
from bayestensor.dense.selection.bonds import at_ranks
from bayestensor.dense.selection.copies import SearchCopy, in_memory, laid_out, search_copy
from bayestensor.dense.selection.given_ranks import fit_given_ranks
from bayestensor.dense.selection.ranks import (
    SMALL_CELLS,
    Settings,
    fit_best_ranks,
    rank_caps,
)
from bayestensor.dense.selection.spectra import BondRanks
from bayestensor.dense.train.reorder import reordered
from bayestensor.dense.train.shapes import feasible_ranks, require_room, uniform_ranks
from bayestensor.dense.train.sweeps import Fit, converge, start_from
from bayestensor.foundations.trains.cores import Cores, mirror
from bayestensor.foundations.trains.orders import Order, propose_orders
from bayestensor.foundations.trains.train import Train

type Ranks = int | tuple[int, ...] | None
"""One for every bond, one for each, or None for automatic."""

_ORDERS_FITTED = 3
# An order with this many times the parameters of the best is fitted at limited ranks only.
_OUT_OF_REACH = 2.0
_OUT_OF_REACH_RANK = 24
_SEARCH_RANK = 64
# What a bond needs beyond given ranks is lost, which is worse than any number of parameters.
_PRICE_OF_EXCESS = 1e3
# Two orders tie if their ELBOs differ by less than this fraction of the model's complexity.
_NEAR_TIE = 0.05
# Read from its other end, a chain may gain up to about this fraction.
_WORTH_A_MIRROR = 0.25
_MUCH_OMITTED = 0.5
_LARGEST_SEARCHED_TRAIN = 2**16


class Candidate(NamedTuple):
    order: Order
    fit: Fit


class Choice(NamedTuple):
    chain: Chain
    """The data along the chosen order."""
    candidates: list[Candidate]
    """The models compared, the chosen one first."""

    @property
    def elbo(self) -> float:
        """In the data's units."""
        observations = self.chain.observations
        return self.candidates[0].fit.elbo - observations.count * math.log(observations.unit)

    def among(self, search: Choice) -> Choice:
        """A refit along the order that a `search` chose, with its rivals as far behind as they were."""
        if len(self.candidates) > 1:
            return self
        return self._replace(candidates=_scaled_up(search.candidates, self.candidates[0].fit, 1.0))


def choose(
    observations: Observations,
    ranks: Ranks,
    order: Order | None,
    settings: Settings,
    start: Train | None = None,
) -> Choice:
    """Fit the data along `order`, or along the best order if that is None.

    A search takes `start` only if it arrives at the same order.
    """
    with observations.data.in_use() if isinstance(observations.data, Source) else nullcontext():
        return _choose(observations, ranks, order, settings, start)


def _choose(
    observations: Observations, ranks: Ranks, order: Order | None, settings: Settings, start: Train | None
) -> Choice:
    data = observations.data
    if isinstance(data, Source) and data.size <= SMALL_CELLS:
        data = in_memory(data)

    @functools.lru_cache(maxsize=1)
    def along(order: Order) -> Chain:
        if isinstance(data, Train):
            return TrainChain.of(observations, order, data)
        return ArrayChain(observations, order, laid_out(data, order))

    given = tuple(range(len(data.shape)))
    copy = None
    if order is None and len(given) > 2:
        if isinstance(data, Source):
            settings.report("compressing the array to search for its order")
            copy = search_copy(observations, data)
        elif data.size <= _LARGEST_SEARCHED_TRAIN:
            copy = SearchCopy(observations, Source(np.ascontiguousarray(data.to_array())), {}, 0.0)
    if copy is not None:
        return _search(observations, copy, along, ranks, settings, start)
    if order is None:
        order = data.order if isinstance(data, Train) else given
    cores = None if start is None else reordered(start, order)
    return Choice(along(order), [Candidate(order, _fit(along(order), ranks, settings, cores))])


def _search(
    observations: Observations,
    copy: SearchCopy,
    along: Callable[[Order], Chain],
    ranks: Ranks,
    settings: Settings,
    start: Train | None,
) -> Choice:
    """Let the spectra propose a few orders, and the ELBO on the copy decide among them."""
    settings.report("comparing the spectra of the unfoldings")
    bond_ranks = BondRanks(copy.source.array, copy.observations)
    highest = math.inf if ranks is None else np.max(ranks) + 0.5

    def rank_of(left: frozenset[int]) -> float:
        rank = bond_ranks(left)
        return rank + _PRICE_OF_EXCESS * max(0.0, rank - highest)

    # The first round finds the noise level, at which the second weighs every bond.
    for _ in range(2):
        proposals = propose_orders(observations.shape, rank_of, _ORDERS_FITTED)
    lost = copy.lost or bond_ranks.noise_variance * (copy.observations.data.size - copy.source.size)
    is_whole = copy.source.shape == observations.shape

    def on_copy(order: Order) -> Chain:
        if is_whole:
            return along(order)
        return ArrayChain(copy.observations, order, laid_out(copy.source, order), lost)

    if isinstance(ranks, tuple):
        chains = map(on_copy, _able_to_hold(observations.shape, ranks, [order for _, order in proposals]))
        fits = [Candidate(c.order, _fit(c, feasible_ranks(c.shape, ranks), settings)) for c in chains]
        candidates = _ranked(fits)
    else:
        candidates = _compare(proposals, on_copy, ranks, settings)
    order, fit = candidates[0]
    known = start.cores if start is not None and start.order == order else None
    if copy.observations is not observations:
        whole = _fit(along(order), ranks, settings, known)
        candidates = _scaled_up(candidates, whole, observations.count / copy.observations.count)
    elif copy.bases or (fit.capped and max(fit.ranks) < max(rank_caps(along(order), settings.max_rank))):
        candidates[0] = Candidate(
            order, _fit(along(order), ranks, settings, known or copy.lifted(fit.cores, order))
        )
    return Choice(along(order), candidates)


def _scaled_up(candidates: list[Candidate], whole: Fit, factor: float) -> list[Candidate]:
    """Of fits to some slices: the first as fitted to all, and the others `factor` times as far behind it."""
    (order, best), *others = candidates
    return [Candidate(order, whole)] + [
        Candidate(order, fit._replace(history=(whole.elbo - factor * (best.elbo - fit.elbo),)))
        for order, fit in others
    ]


def _compare(
    proposals: list[tuple[float, Order]],
    along: Callable[[Order], Chain],
    rank: int | None,
    settings: Settings,
) -> list[Candidate]:
    """Fit the proposed orders, the given one and the leaders' mirrors, at ranks that keep this quick."""

    def fitted(order: Order, limit: int, start: Cores | None = None) -> Candidate:
        chain = along(order)
        binds = limit < max(rank_caps(chain, settings.max_rank))
        limited = replace(settings, max_rank=limit, is_provisional=True) if binds else settings
        return Candidate(order, _fit(chain, rank, limited, start))

    def refitted(candidate: Candidate) -> Candidate:
        return max(fitted(candidate.order, _SEARCH_RANK, candidate.fit.cores), candidate, key=_elbo)

    reach = _OUT_OF_REACH * proposals[0][0]
    candidates = [fitted(order, _SEARCH_RANK) for size, order in proposals if size <= reach]
    others = {order for _, order in proposals} | {tuple(sorted(proposals[0][1]))}
    limit = min(2 * max(candidates[0].fit.ranks), _OUT_OF_REACH_RANK)
    candidates += [fitted(order, limit) for order in sorted(others - {order for order, _ in candidates})]
    candidates = _ranked(candidates)
    best = candidates[0]
    margin = _WORTH_A_MIRROR * abs(best.fit.complexity)
    # Sweeps that stop short by more than that cannot tell one end of a chain from the other.
    is_fine = settings.tol * sum(core.size for core in best.fit.cores) < margin
    leaders = [one for one in candidates if best.fit.elbo - one.fit.elbo <= margin] if is_fine else [best]
    mirrors = []
    for order, fit in leaders:
        turned = Candidate(order[::-1], _mirrored(along(order[::-1]), fit, settings))
        if is_fine and fit.omitted_share > _MUCH_OMITTED:
            # A faint component costs less from one end than from the other.
            turned = refitted(turned)
        if turned.fit.elbo > best.fit.elbo and not _spelled_differently(turned.fit, best.fit):
            mirrors.append(turned)
    return [refitted(max(mirrors, key=_elbo)), *candidates] if mirrors else candidates


def _elbo(candidate: Candidate) -> float:
    return candidate.fit.elbo


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    """Best first. Of orders that spell the best model differently, the lowest stands for those above it."""
    candidates = sorted(candidates, key=lambda candidate: -candidate.fit.elbo)
    best = candidates[0].fit
    same = [
        (order, place) for place, (order, fit) in enumerate(candidates) if _spelled_differently(best, fit)
    ]
    return candidates[min(same)[1] :]


def _spelled_differently(better: Fit, worse: Fit) -> bool:
    """Whether two fits are one model: the same ranks from either end, and nearly the same ELBO."""
    nearly_tied = better.elbo - worse.elbo <= _NEAR_TIE * abs(better.complexity) + 1
    return nearly_tied and better.ranks in (worse.ranks, worse.ranks[::-1])


def _fit(chain: Chain, ranks: Ranks, settings: Settings, start: Cores | None = None) -> Fit:
    if ranks is None:
        return fit_best_ranks(chain, settings, start)
    if isinstance(ranks, int):
        ranks = uniform_ranks(chain.shape, ranks)
    require_room(ranks, chain.shape)
    return fit_given_ranks(chain, ranks, settings, start)


def _mirrored(chain: Chain, fit: Fit, settings: Settings) -> Fit:
    """The same model fitted from its other end."""
    model = TrainChain(chain.observations, chain.order, mirror(fit.cores), 0.0)
    cores, _ = at_ranks(model, fit.ranks[::-1])
    return converge(chain, start_from(cores, fit.noise_variance), settings.tol, settings.max_iter)


def _able_to_hold(shape: Sequence[int], ranks: tuple[int, ...], proposed: list[Order]) -> list[Order]:
    """The proposed orders and their mirrors that can hold a list of ranks; failing those, the given one."""

    def holds(order: Order) -> bool:
        return feasible_ranks([shape[axis] for axis in order], ranks) == ranks

    orders = [way for order in proposed for way in (order, order[::-1]) if holds(way)]
    if not orders:
        require_room(ranks, shape)
    return orders or [tuple(range(len(shape)))]
