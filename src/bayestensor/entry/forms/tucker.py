"""The Tucker form: a core, contracted with a vector for each mode."""

from collections.abc import Sequence
from math import prod

import numpy as np

from bayestensor.entry.forms import rows
from bayestensor.entry.forms.base import Form
from bayestensor.entry.forms.rows import Bins, Rows
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

# How many multiplications BLAS does in the time of one in a loop over entries.
_BLAS_ADVANTAGE = 8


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
        ranks = list(map(min, self.ranks, n_sites, strict=True))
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
