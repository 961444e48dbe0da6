"""How the factors of an entry and a core combine into its value.

A value is linear in the core and in each factor. Its mean square is the same form again, in the packed
second moments of the core and the factors. So one pair of contractions, `partial` and `features`, serves
both moments; `lift` and `lower` translate between packed moments and the layout that a form contracts.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Self

import numpy as np

from bayestensor.entry.forms import rows
from bayestensor.entry.forms.rows import Bins, Rows
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

FEW_MODES = 5
"""A Tucker core has room for so many to interact freely. A table with more is wide."""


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

    @property
    def is_wide(self) -> bool:
        return self.n_modes > FEW_MODES

    def shape(self, axes: tuple[int | None, ...]) -> tuple[int, ...]:
        return tuple(1 if axis is None else self.ranks[axis] for axis in axes)

    def of_fewer_modes(self, n_modes: int) -> Self:
        """At rank 1, unless they are as many as before."""
        if n_modes == self.n_modes:
            return self
        fewer = replace(self, n_modes=n_modes, order=())
        axes = {axis for mode in range(n_modes) for axis in fewer.rank_axes(mode)} - {None}
        return replace(fewer, ranks=(1,) * len(axes))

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
    return np.bincount(core_positions(shape).ravel(), second.ravel()).reshape(
        [packed.packed_size(side) for side in shape]
    )


def lowered_core(sums: Array) -> Array:
    """The precision of the flattened core, from sums in the layout of `lifted_core`."""
    return sums.take(core_positions(tuple(map(packed.side_of, sums.shape))))


@lru_cache(maxsize=4)
def core_positions(shape: tuple[int, ...]) -> Array:
    """For each pair of core elements, the flat index of their product in the core's lifted moment."""
    table = np.zeros((1, 1), np.intp)
    for side in shape:
        table = table[:, None, :, None] * packed.packed_size(side) + packed.positions(side)[None, :, None, :]
        table = table.reshape(-1, table.shape[0] * side)
    return table
