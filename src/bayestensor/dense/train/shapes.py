"""Counting on a chain of modes: which ranks it can hold, and how many numbers they take."""

import itertools
import math
from collections.abc import Sequence

from bayestensor.foundations.trains.cores import Cores

_LONG_SIDE = 2**19


def ranks_of(cores: Cores) -> tuple[int, ...]:
    return tuple(core.shape[2] for core in cores[:-1])


def feasible_ranks(sizes: Sequence[int], wanted: Sequence[int]) -> tuple[int, ...]:
    """The largest ranks up to `wanted` of which none exceeds a neighbour times the mode between them."""
    bonds = [1, *wanted, 1]
    for bond in range(1, len(sizes)):
        bonds[bond] = min(bonds[bond], bonds[bond - 1] * sizes[bond - 1])
    for bond in range(len(sizes) - 1, 0, -1):
        bonds[bond] = min(bonds[bond], bonds[bond + 1] * sizes[bond])
    return tuple(bonds[1:-1])


def uniform_ranks(sizes: Sequence[int], rank: int | None = None) -> tuple[int, ...]:
    """One rank for every bond, clipped to what the chain can hold; by default the largest possible."""
    return feasible_ranks(sizes, [math.prod(sizes) if rank is None else rank] * (len(sizes) - 1))


def count_parameters(sizes: Sequence[int], ranks: Sequence[int]) -> int:
    """How many numbers the cores hold."""
    return sum(left * size * right for left, size, right in zip((1, *ranks), sizes, (*ranks, 1), strict=True))


def degrees_of_freedom(sizes: Sequence[int], ranks: Sequence[int]) -> int:
    """The parameters, less the changes of basis on each bond that leave the array as it is."""
    return count_parameters(sizes, ranks) - sum(rank * rank for rank in ranks)


def middle_cut(sizes: Sequence[int]) -> int:
    """How many modes lie left of the bond whose unfolding is nearest to square."""
    total = math.prod(sizes)
    sides = [max(left, total // left) for left in itertools.accumulate(sizes[:-1], int.__mul__)]
    # Of two equal cuts the earlier is quicker in memory; the later suits slabs along the first axis.
    if min(sides) <= _LONG_SIDE:
        return 1 + sides.index(min(sides))
    return len(sides) - sides[::-1].index(min(sides))


def reduced_sizes(sizes: Sequence[int], max_cells: int, least: int = 1) -> list[int]:
    """Sizes as even as can be, between `least` and their own, with at most `max_cells` cells if possible."""
    reduced, room = list(sizes), max_cells
    for done, axis in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        share = int(room ** (1 / (len(sizes) - done)) + 1e-9)
        reduced[axis] = min(sizes[axis], max(least, share))
        room //= reduced[axis]
    return reduced


def require_room(ranks: tuple[int, ...], sizes: Sequence[int]) -> None:
    if (held := feasible_ranks(sizes, ranks)) != ranks:
        raise ValueError(
            f"A chain of sizes {tuple(sizes)} cannot hold the ranks {ranks}: none may exceed its neighbour "
            f"times the size between them. The nearest that fit are {held}, and the largest possible are "
            f"{uniform_ranks(sizes)}."
        )
