"""The train form: a product of matrices, one for each mode."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import prod
from typing import Self

import numpy as np

from bayestensor.entry.forms import rows
from bayestensor.entry.forms.base import Form, core_positions
from bayestensor.entry.forms.rows import Bins, Rows
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array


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
    back = packed.pack(core_positions((left, right)))
    return where[a, b, other_a, other_b].ravel(), where[other_a, b, a, other_b].ravel(), share, back
