"""Choosing the chain order and the ranks, and fitting the model that was chosen."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from bayestensor.dense.bonds import at_ranks
from bayestensor.dense.chains import ArrayChain, Chain, TrainChain
from bayestensor.dense.copies import SearchCopy, in_memory, search_copy
from bayestensor.dense.observations import Observations
from bayestensor.dense.ranks import SMALL_CELLS, Settings, fit_best_ranks, fit_given_ranks
from bayestensor.dense.reorder import reordered
from bayestensor.dense.shapes import feasible_ranks, require_room, uniform_ranks
from bayestensor.dense.sources import Source
from bayestensor.dense.spectra import BondRanks
from bayestensor.dense.sweeps import Fit, converge, start_from
from bayestensor.foundations.cores import Cores, mirror
from bayestensor.foundations.orders import Order, propose_orders
from bayestensor.foundations.train import Train

Ranks: TypeAlias = int | tuple[int, ...] | None
"""One for every bond, one for each, or None for automatic."""

_ORDERS_FITTED = 3
# An order with this many times the parameters of the best is fitted at limited ranks only.
_OUT_OF_REACH = 2.0
_SEARCH_RANK = 64
# An order and its mirror tie if their ELBOs differ by less than this fraction of the model's complexity.
_NEAR_TIE = 0.05
_LARGEST_SEARCHED_TRAIN = 2**16


class Candidate(NamedTuple):
    order: Order
    fit: Fit


class Choice(NamedTuple):
    chain: Chain
    """The data along the chosen order."""
    candidates: list[Candidate]
    """The models compared, the chosen one first."""


def choose(
    observations: Observations,
    ranks: Ranks,
    order: Order | None,
    settings: Settings,
    start: Train | None = None,
) -> Choice:
    """Fit the data along `order`, or along the best order if that is None."""
    data = observations.data
    if isinstance(data, Source) and data.size <= SMALL_CELLS:
        data = in_memory(data)

    @functools.cache
    def along(order: Order) -> Chain:
        if isinstance(data, Train):
            return TrainChain.of(observations, order, data)
        return ArrayChain(observations, order, data)

    given = tuple(range(len(data.shape)))
    copy = None
    if order is None and start is None and len(given) > 2:
        if isinstance(data, Source):
            settings.report("compressing the array to search for its order")
            copy = search_copy(observations, data)
        elif data.size <= _LARGEST_SEARCHED_TRAIN:
            copy = SearchCopy(Source(np.ascontiguousarray(data.to_array())), {}, 0.0)
    if copy is not None:
        return _search(observations, copy, along, ranks, settings)
    if order is None:
        known = data if start is None and isinstance(data, Train) else start
        order = given if known is None else known.order
    cores = None if start is None else reordered(start, order)
    return Choice(along(order), [Candidate(order, _fit(along(order), ranks, settings, cores))])


def _search(
    observations: Observations,
    copy: SearchCopy,
    along: Callable[[Order], Chain],
    ranks: Ranks,
    settings: Settings,
) -> Choice:
    """Let the spectra propose a few orders, and the ELBO on the copy decide among them."""

    def on_copy(order: Order) -> Chain:
        return ArrayChain(observations, order, copy.source, copy.lost) if copy.bases else along(order)

    settings.report("comparing the spectra of the unfoldings")
    bond_ranks = BondRanks(copy.source.array, observations.unit, observations.known_variance)
    # The first round finds the noise level, at which the second weighs every bond.
    for _ in range(2):
        proposals = propose_orders(observations.shape, bond_ranks, _ORDERS_FITTED)
    candidates: list[Candidate] = []
    if isinstance(ranks, tuple):
        for order in _able_to_hold(observations.shape, ranks, [order for _, order in proposals]):
            chain = on_copy(order)
            candidates.append(Candidate(order, _fit(chain, feasible_ranks(chain.shape, ranks), settings)))
    else:
        for size, order in proposals:
            far = candidates and size > _OUT_OF_REACH * proposals[0][0]
            limit = min(2 * max(candidates[0].fit.ranks) if far else _SEARCH_RANK, _SEARCH_RANK)
            limited = replace(settings, max_rank=min(limit, settings.max_rank or limit))
            candidates.append(Candidate(order, _fit(on_copy(order), ranks, limited)))
    candidates.sort(key=lambda candidate: -candidate.fit.elbo)
    if not isinstance(ranks, tuple):
        mirrored = _mirrored(on_copy(candidates[0].order[::-1]), candidates[0].fit, settings)
        if mirrored.elbo - candidates[0].fit.elbo > _NEAR_TIE * mirrored.complexity:
            order = candidates[0].order[::-1]
            limited = replace(settings, max_rank=min(_SEARCH_RANK, settings.max_rank or _SEARCH_RANK))
            refitted = _fit(on_copy(order), ranks, limited, mirrored.cores)
            candidates.insert(0, Candidate(order, max(refitted, mirrored, key=lambda fit: fit.elbo)))
    order, fit = candidates[0]
    if copy.bases or fit.capped:
        candidates[0] = Candidate(order, _fit(along(order), ranks, settings, copy.lifted(fit.cores, order)))
    return Choice(along(order), candidates)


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
