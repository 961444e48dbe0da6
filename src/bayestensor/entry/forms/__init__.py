"""Tucker, CP and train: how the factors of an entry and a core combine into its value.

A value is linear in the core and in each factor. Its mean square is the same form again, in the packed
second moments of the core and the factors. So one pair of contractions, `partial` and `features`, serves
both moments; `lift` and `lower` translate between packed moments and the layout that a form contracts.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from math import prod
from typing import Self

import numpy as np

from bayestensor.entry.forms import rows
from bayestensor.entry.forms.rows import Bins, Rows
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

# How many multiplications BLAS does in the time of one in a loop over entries.
_BLAS_ADVANTAGE = 8


@dataclass(frozen=True)
class Form(ABC):
    n_modes: int
    ranks: tuple[int, ...]
    order: tuple[int, ...] = ()
    """The modes as a sweep visits them, which for a train is along its chain. By default, as numbered."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", self.order or tuple(range(self.n_modes)))

    @abstractmethod
    def rank_axes(self, mode: int) -> tuple[int | None, ...]:
        """Which rank sizes each axis of the mode's factor; `None` is an axis of length 1."""

    @property
    @abstractmethod
    def core_axes(self) -> tuple[int | None, ...]:
        """The same for the core."""

    @abstractmethod
    def partial(self, factors: list[Rows], core: Array, mode: int, bins: Bins) -> Array:
        """Sums of the derivative of each entry's value with respect to its factor in `mode`."""

    @abstractmethod
    def features(self, factors: list[Rows], weight: Array) -> Array:
        """The weighted sum of the derivative of each entry's value with respect to the core."""

    @abstractmethod
    def work(self) -> int:
        """About how many multiplications an entry costs."""

    @abstractmethod
    def useful_ranks(self, n_sites: Sequence[int]) -> tuple[int, ...]:
        """These ranks, cut to what modes with so many sites can use."""

    def shape(self, axes: tuple[int | None, ...]) -> tuple[int, ...]:
        return tuple(1 if axis is None else self.ranks[axis] for axis in axes)

    def longest_first(self, n_sites: Sequence[int]) -> Self:
        """The same model, swept from the mode with most sites.

        A new component starts from smooth guesses in all modes but the first, and those suit that mode least.
        """
        return replace(self, order=tuple(sorted(self.order, key=lambda mode: -n_sites[mode])))

    def width(self, mode: int) -> int:
        return prod(self.shape(self.rank_axes(mode)))

    @property
    def core_shape(self) -> tuple[int, ...]:
        return self.shape(self.core_axes)

    def lift(self, mode: int, second: Array) -> Array:
        """A factor's packed second moments, in the layout that the contractions take."""
        return second

    def lower(self, mode: int, sums: Array) -> Array:
        """The packed precision Λ whose tr(Λ E[uuᵀ]) has the derivative `sums` in that layout."""
        return sums / packed.multiplicity(self.width(mode))

    def values(self, factors: list[Rows], core: Array) -> Array:
        """Each entry's value."""
        mode = int(np.argmin([factor.table.shape[1] for factor in factors]))
        each = rows.separately(len(factors[0].at))
        slopes = Rows(self.partial(factors, core, mode, each), each.at)
        return rows.applied(slopes, factors[mode], each).table[:, 0]


def lifted_core(shape: tuple[int, ...], second: Array) -> Array:
    """The core that gives a value's mean square from packed second moments, with each of its axes packed."""
    return np.bincount(_core_positions(shape).ravel(), second.ravel()).reshape(
        [packed.packed_size(side) for side in shape]
    )


def lowered_core(sums: Array) -> Array:
    """The precision of the flattened core, from sums in the layout of `lifted_core`."""
    return sums.take(_core_positions(tuple(map(packed.side_of, sums.shape))))


@lru_cache(maxsize=4)
def _core_positions(shape: tuple[int, ...]) -> Array:
    """For each pair of core elements, the flat index of their product in the core's lifted moment."""
    table = np.zeros((1, 1), np.intp)
    for side in shape:
        table = table[:, None, :, None] * packed.packed_size(side) + packed.positions(side)[None, :, None, :]
        table = table.reshape(-1, table.shape[0] * side)
    return table


class Tucker(Form):
    """f = W ×₁ u¹ ×₂ u² …, with a rank for each mode.

    The core meets one mode, the pivot, once per site and in BLAS; only the other modes are met per entry.
    """

    def rank_axes(self, mode: int) -> tuple[int | None, ...]:
        return (mode,)

    @property
    def core_axes(self) -> tuple[int | None, ...]:
        return tuple(range(self.n_modes))

    def work(self) -> int:
        return prod(sorted(map(packed.packed_size, self.ranks))[:-1])

    def useful_ranks(self, n_sites: Sequence[int]) -> tuple[int, ...]:
        ranks = list(map(min, self.ranks, n_sites))
        return tuple(min(rank, prod(ranks) // rank) for rank in ranks)

    def partial(self, factors: list[Rows], core: Array, mode: int, bins: Bins) -> Array:
        n_sites = [bins.size if k == mode else len(factor.table) for k, factor in enumerate(factors)]
        pivot, others = _choose_pivot(core.shape, n_sites, len(bins.at))
        if pivot == mode:
            unfolded = core.transpose(*others, mode).reshape(-1, core.shape[mode])
            return _summed_kronecker([factors[k] for k in others], bins) @ unfolded
        others.remove(mode)
        unfolded = core.transpose(pivot, mode, *others).reshape(core.shape[pivot], -1)
        slabs = Rows(factors[pivot].table @ unfolded, factors[pivot].at)
        return rows.applied(slabs, rows.kronecker([factors[k] for k in others], len(bins.at)), bins).table

    def features(self, factors: list[Rows], weight: Array) -> Array:
        n_sites, widths = zip(*(factor.table.shape for factor in factors), strict=True)
        pivot, others = _choose_pivot(widths, list(n_sites), len(weight))
        sums = _summed_kronecker(
            [factors[k] for k in others], Bins(factors[pivot].at, n_sites[pivot], weight)
        )
        order = [pivot, *others]
        return (
            (factors[pivot].table.T @ sums).reshape([widths[k] for k in order]).transpose(np.argsort(order))
        )


def _choose_pivot(widths: tuple[int, ...], n_sites: list[int], n_entries: int) -> tuple[int, list[int]]:
    """The cheapest pivot, and the other modes with the widest last, where the inner loops run."""
    modes = sorted(range(len(widths)), key=widths.__getitem__)
    pivot = min(modes, key=lambda k: (n_entries + n_sites[k]) / widths[k] + n_sites[k] / _BLAS_ADVANTAGE)
    modes.remove(pivot)
    return pivot, modes


def _summed_kronecker(factors: list[Rows], bins: Bins) -> Array:
    half = len(factors) // 2
    left, right = (rows.kronecker(part, len(bins.at)) for part in (factors[:half], factors[half:]))
    return rows.outer(left, right, bins).table


class CP(Form):
    """f = Σᵣ wᵣ u¹ᵣ u²ᵣ …, with one rank."""

    def rank_axes(self, mode: int) -> tuple[int | None, ...]:
        return (0,)

    @property
    def core_axes(self) -> tuple[int | None, ...]:
        return (0,)

    def work(self) -> int:
        return self.n_modes * packed.packed_size(self.ranks[0])

    def useful_ranks(self, n_sites: Sequence[int]) -> tuple[int, ...]:
        return (min(self.ranks[0], prod(n_sites) // max(n_sites)),)

    def partial(self, factors: list[Rows], core: Array, mode: int, bins: Bins) -> Array:
        return rows.elementwise(factors[:mode] + factors[mode + 1 :], len(core), bins).table * core

    def features(self, factors: list[Rows], weight: Array) -> Array:
        together = Bins(np.zeros(len(weight), np.uint32), 1, weight)
        return rows.elementwise(factors, factors[0].table.shape[1], together).table[0]


class TensorTrain(Form):
    """f = w G¹ G² …, with a rank for each bond. Component (a, b) of a matrix G is column a·r_right + b."""

    def mirrored(self) -> Self:
        return replace(self, ranks=self.ranks[::-1], order=self.order[::-1])

    def longest_first(self, n_sites: Sequence[int]) -> Self:
        along = [n_sites[mode] for mode in self.order]
        return self.mirrored() if along[::-1] > along else self

    def rank_axes(self, mode: int) -> tuple[int | None, ...]:
        place = self.order.index(mode)
        return (place - 1 if place > 0 else None, place if place < self.n_modes - 1 else None)

    @property
    def core_axes(self) -> tuple[int | None, ...]:
        return (None,)

    def work(self) -> int:
        return sum(prod(map(packed.packed_size, self.shape(self.rank_axes(k)))) for k in range(self.n_modes))

    def useful_ranks(self, n_sites: Sequence[int]) -> tuple[int, ...]:
        ranks, n_sites = [1, *self.ranks, 1], [n_sites[mode] for mode in self.order]
        for bond in range(1, self.n_modes):
            ranks[bond] = min(ranks[bond], ranks[bond - 1] * n_sites[bond - 1])
        for bond in range(self.n_modes - 1, 0, -1):
            ranks[bond] = min(ranks[bond], ranks[bond + 1] * n_sites[bond])
        return tuple(ranks[1:-1])

    def partial(self, factors: list[Rows], core: Array, mode: int, bins: Bins) -> Array:
        each, place = rows.separately(len(bins.at)), self.order.index(mode)
        chain = [factors[k] for k in self.order]
        left, right = rows.constant(core, len(bins.at)), rows.constant(np.ones(1), len(bins.at))
        for table, at in chain[:place]:
            transposed = table.reshape(len(table), left.table.shape[1], -1).mT.copy()
            left = rows.applied(Rows(transposed, at), left, each)
        for factor in chain[:place:-1]:
            right = rows.applied(factor, right, each)
        return rows.outer(left, right, bins).table

    def features(self, factors: list[Rows], weight: Array) -> Array:
        return np.array([weight @ self.values(factors, np.ones(1))])

    def values(self, factors: list[Rows], core: Array) -> Array:
        each = rows.separately(len(factors[0].at))
        right = rows.constant(core, len(each.at))
        for mode in self.order[::-1]:
            right = rows.applied(factors[mode], right, each)
        return right.table[:, 0]

    def lift(self, mode: int, second: Array) -> Array:
        straight, crossed, share, _ = _train_layout(*self.shape(self.rank_axes(mode)))
        return (second.take(straight, axis=1) + second.take(crossed, axis=1)) * share

    def lower(self, mode: int, sums: Array) -> Array:
        left, right = self.shape(self.rank_axes(mode))
        plain = sums.reshape(len(sums), -1, packed.packed_size(right)) / packed.multiplicity(right)
        return plain.reshape(sums.shape).take(_train_layout(left, right)[3], axis=1)


@cache
def _train_layout(left: int, right: int) -> tuple[Array, Array, Array, Array]:
    """Index tables for the matrix that takes a packed moment L to the packed E[Gᵀ L G].

    Its element ((a, a'), (b, b')) is `share` × (E[G_ab G_a'b'] + E[G_a'b G_ab']); the first two tables
    locate those moments. The last locates each packed pair of components in that matrix.
    """
    where = packed.positions(left * right).reshape(left, right, left, right)
    a, other_a = (index[:, None] for index in packed.pairs(left))
    b, other_b = packed.pairs(right)
    share = np.repeat(packed.multiplicity(left) / 2, len(b))
    back = packed.pack(_core_positions((left, right)))
    return where[a, b, other_a, other_b].ravel(), where[other_a, b, a, other_b].ravel(), share, back
