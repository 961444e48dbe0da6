"""The search over chain orders: a shortest path through the sets of modes.

A bond's rank depends only on the set of modes to its left, so the M! orders share 2^(M−1) − 1 ranks.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

type Order = tuple[int, ...]
type RankOf = Callable[[frozenset[int]], float]
"""The rank, perhaps fractional, of the bond between a set of modes and all the others."""

_MOST_MODES_SEARCHED_IN_FULL = 10
_BEAM_WIDTH = 3
_END_LENGTH = 3


def propose_orders(sizes: Sequence[int], rank_of: RankOf, count: int) -> list[tuple[float, Order]]:
    """Up to `count` orders whose trains have the fewest parameters, as `(parameters, order)`, best first.

    The search is exact up to ten modes and a beam beyond. It lists one of each mirror pair, the one that
    starts with the lower mode. `rank_of` is asked once for each bond, about the side that holds mode 0.
    """
    modes = frozenset(range(len(sizes)))
    ask = functools.cache(rank_of)

    def rank(left: frozenset[int]) -> float:
        return ask(left if 0 in left else modes - left) if 0 < len(left) < len(modes) else 1.0

    def step(left: frozenset[int], mode: int) -> float:
        return rank(left) * sizes[mode] * rank(left | {mode})

    def parameters(order: Order) -> float:
        return math.fsum(step(frozenset(order[:place]), mode) for place, mode in enumerate(order))

    exact = len(sizes) <= _MOST_MODES_SEARCHED_IN_FULL
    found = _cheapest_paths(modes, step, (), 2 * count, None if exact else _BEAM_WIDTH)
    if not exact:
        # A beam may set out from the middle of the true chain, but it finishes at one of its ends.
        found += _cheapest_paths(modes, step, found[0][::-1][:_END_LENGTH], 2 * count, _BEAM_WIDTH)
    distinct = {min(order, order[::-1]) for order in [*found, tuple(range(len(sizes)))]}
    return sorted((parameters(order), order) for order in distinct)[:count]


def count_ranks_asked(n_modes: int) -> int:
    """About how many times `propose_orders` calls `rank_of`."""
    return 2 ** (n_modes - 1) - 1 if n_modes <= _MOST_MODES_SEARCHED_IN_FULL else _BEAM_WIDTH * n_modes**2


def _cheapest_paths(
    modes: frozenset[int],
    step: Callable[[frozenset[int], int], float],
    start: Order,
    count: int,
    width: int | None,
) -> list[Order]:
    """The `count` cheapest orders that begin with `start`, keeping `width` sets of each size, or all."""
    level = {frozenset(start): [(0.0, start)]}
    for _ in range(len(modes) - len(start)):
        reached: dict[frozenset[int], list[tuple[float, Order]]] = {}
        for left, paths in level.items():
            for mode in sorted(modes - left):
                cost = step(left, mode)
                extended = ((so_far + cost, (*path, mode)) for so_far, path in paths)
                reached.setdefault(left | {mode}, []).extend(extended)
        ranked: Iterable = sorted((sorted(paths)[:count], left) for left, paths in reached.items())
        level = {left: paths for paths, left in itertools.islice(ranked, width)}
    return [path for _, path in level[modes]]
