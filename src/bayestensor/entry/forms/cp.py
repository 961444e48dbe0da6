"""The CP form: a sum of products."""

from collections.abc import Sequence
from math import prod

import numpy as np

from bayestensor.entry.forms import rows
from bayestensor.entry.forms.base import Form
from bayestensor.entry.forms.rows import Bins, Rows
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array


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
