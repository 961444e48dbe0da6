"""The engine's only view of its data: sums over entries. Sources differ only in who adds them up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.forms.loops import add_rows
from bayestensor.entry.forms.rows import Bins
from bayestensor.entry.inference.moments import Moments
from bayestensor.foundations.smoother import Sites
from bayestensor.foundations.threads import in_threads
from bayestensor.foundations.typing import Array

if TYPE_CHECKING:
    from bayestensor.entry.inference.sweep import Fit

Sums = tuple[Array, ...]


class Entries(Protocol):
    """What a sweep asks for, in this order; w is an entry's weight, y its target and f its value."""

    def core_sums(self, moments: Moments) -> Sums:
        """With φ = ∂f/∂core: Σ w E[φφᵀ] lifted, Σ w y E[φ], Σ w E[φ], and (Σ w, Σ w y, Σ w y²)."""
        ...

    def site_sums(self, moments: Moments, mode: int) -> Sites:
        """With g = ∂f/∂u, over each site's entries: τ Σ w E[ggᵀ] and τ Σ w (y − intercept) E[g]."""
        ...

    def exact_squares(self, fit: "Fit", squares: float) -> float:
        """Σ w E[(y − f)²], given its value from the sums above, which cancel on nearly clean data."""
        ...


class Table(ABC):
    """Scattered entries, in blocks."""

    n_sites: Sequence[int]
    held_out: int | None = None

    @abstractmethod
    def total(self, function: Callable[[Observed], Sums], mode: int | None = None) -> Sums:
        """Add up `function` over all blocks.

        With a `mode`, it returns matrices with a row for each of `block.sites[mode]`, and the totals have a
        row for each of the mode's sites.
        """

    @abstractmethod
    def revised(
        self, function: Callable[[Observed], tuple[Observed, Sums]], mode: int | None = None
    ) -> tuple[Self, Sums]:
        """A table of the blocks that `function` returns, and the total of the sums that come with them."""

    def core_sums(self, moments: Moments) -> Sums:
        return self.total(partial(_core_sums, moments))

    def site_sums(self, moments: Moments, mode: int) -> Sites:
        return Sites(*self.total(partial(_site_sums, moments, mode), mode))

    def exact_squares(self, fit: "Fit", squares: float) -> float:
        """The floor on a table's noise lies above what cancels."""
        return squares

    def readings_by_site(self, mode: int) -> Array:
        return self.total(partial(_readings_by_site, mode), mode)[0][:, 0]

    def holding_out(self, fold: int | None) -> tuple[Self, float]:
        """The table that a fit sees without one fold, or whole, and how many readings that is."""
        table, (count,) = self.revised(partial(_holding_out, fold))
        table.held_out = fold
        return table, float(count)

    def size(self) -> tuple[int, float]:
        """The number of distinct entries, and of readings."""
        n_entries, n_readings = self.total(_size)
        return int(n_entries), float(n_readings)

    def scaled(self, factor: float) -> Self:
        """The table in which each reading counts `factor` times."""
        return self if factor == 1 else self.revised(partial(_scaled, factor))[0]

    def merged(self, strides: Sequence[int]) -> Self:
        """The table in which each run of so many neighbouring sites is one site."""
        table, _ = self.revised(partial(_merged, strides))
        table.n_sites = [-(-size // stride) for size, stride in zip(self.n_sites, strides, strict=True)]
        return table


class MemoryTable(Table):
    """Blocks in memory, summed on threads."""

    def __init__(self, blocks: Sequence[Observed], n_sites: Sequence[int]) -> None:
        self.blocks, self.n_sites = blocks, n_sites

    def total(self, function: Callable[[Observed], Sums], mode: int | None = None) -> Sums:
        return added(self.blocks, in_threads(function, self.blocks), mode, self.n_sites)

    def revised(
        self, function: Callable[[Observed], tuple[Observed, Sums]], mode: int | None = None
    ) -> tuple[Self, Sums]:
        blocks, parts = zip(*in_threads(function, self.blocks), strict=True)
        table = copy(self)
        table.blocks = blocks
        return table, added(self.blocks, parts, mode, self.n_sites)


def added(
    blocks: Sequence[Observed], parts: Iterable[Sums], mode: int | None, n_sites: Sequence[int]
) -> Sums:
    """The total of each block's sums, as `Table.total` describes it."""
    totals: Sums = ()
    for block, part in zip(blocks, parts, strict=True):
        if mode is None:
            totals = tuple(map(np.add, totals, part)) if totals else part
            continue
        totals = totals or tuple(np.zeros((n_sites[mode], rows.shape[1])) for rows in part)
        for total, rows in zip(totals, part, strict=True):
            add_rows(total, block.sites[mode], rows)
    return totals


def _core_sums(moments: Moments, block: Observed) -> Sums:
    form, firsts = moments.form, moments.first_rows(block)
    weight = block.weight * moments.precisions(block)
    weighted = weight * block.target
    return (
        form.features(moments.second_rows(block), weight),
        form.features(firsts, weighted),
        form.features(firsts, weight),
        np.array([weight.sum(), weighted.sum(), weighted @ block.target]),
    )


def _site_sums(moments: Moments, mode: int, block: Observed) -> Sums:
    form, weight = moments.form, block.weight * (moments.noise_precision * moments.precisions(block))
    bins = Bins(block.index[mode], len(block.sites[mode]), weight)
    squares = form.partial(moments.second_rows(block), moments.core_second, mode, bins)
    bins = bins._replace(weight=weight * (block.target - moments.intercept))
    return form.lower(mode, squares), form.partial(moments.first_rows(block), moments.core_mean, mode, bins)


def _holding_out(fold: int | None, block: Observed) -> tuple[Observed, Sums]:
    block = block.holding_out(fold)
    return block, (block.weight.sum(),)


def _readings_by_site(mode: int, block: Observed) -> Sums:
    return (np.bincount(block.index[mode], block.copies)[:, None],)


def _size(block: Observed) -> Sums:
    return np.array(np.count_nonzero(block.copies)), block.copies.sum()


def _scaled(factor: float, block: Observed) -> tuple[Observed, Sums]:
    return replace(block, copies=factor * block.copies, weight=factor * block.weight), ()


def _merged(strides: Sequence[int], block: Observed) -> tuple[Observed, Sums]:
    return block.merged(strides), ()
