"""The engine's only view of its data: sums over entries. Sources differ only in who adds them up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.forms.loops import add_rows
from bayestensor.entry.forms.rows import Bins
from bayestensor.entry.inference.moments import Moments
from bayestensor.foundations.processes.smoother import Sites
from bayestensor.foundations.runtime.threads import in_threads
from bayestensor.foundations.typing import Array

if TYPE_CHECKING:
    from bayestensor.entry.data.folds import HeldOut
    from bayestensor.entry.inference.sweep import Fit

Sums = tuple[Array, ...]

CELLS = -1
"""In place of a mode: sums by the field's cells."""


class Entries(Protocol):
    """What a sweep asks for, in this order; w is an entry's weight, y its working target and f its value."""

    def core_sums(self, moments: Moments) -> Sums:
        """With φ = ∂f/∂core: Σ w E[φφᵀ] lifted, Σ w y E[φ], Σ w E[φ], and (Σ w, Σ w y, Σ w y²)."""
        ...

    def site_sums(self, moments: Moments, mode: int) -> Sites:
        """With g = ∂f/∂u, over each site's entries: τ Σ w E[ggᵀ] and τ Σ w (y − intercept) E[g]."""
        ...

    def exact_squares(self, fit: Fit, squares: float) -> float:
        """Σ w E[(y − f)²], given its value from the sums above, which cancel on nearly clean data."""
        ...


class Table(ABC):
    """Scattered entries, in blocks."""

    n_sites: Sequence[int]
    n_cells: int = 0
    strides: Sequence[int] = ()
    """How many sites each of these stands for, if any are merged."""
    held_out: HeldOut | None = None
    has_excess: bool = False
    """Whether its blocks have an `Excess`."""
    coupling: float = 0.0
    """Where a cell's entries differ in information, their scatter and the cell's residual speak of the nugget
    jointly. This is that cross term, as a sum of squares."""

    @abstractmethod
    def reduced[Part](
        self, function: Callable[[Observed], Part], combine: Callable[[list[Part]], Part]
    ) -> Part:
        """`function` of all blocks, combined in any grouping. What is combined must stay small."""

    @abstractmethod
    def total(self, function: Callable[[Observed], Sums], mode: int | None = None) -> Sums:
        """Add up `function` over all blocks.

        With a `mode`, it returns matrices with a row for each of `block.sites[mode]`, and the totals have a
        row for each of the mode's sites. With `CELLS` it returns a row for each entry.
        """

    @abstractmethod
    def revised(
        self, function: Callable[[Observed], tuple[Observed, Sums]], mode: int | None = None
    ) -> tuple[Self, Sums]:
        """A table of the blocks that `function` returns, and the total of the sums that come with them."""

    def n_rows(self, mode: int | None) -> int:
        """Of the totals by this mode."""
        return 0 if mode is None else self.n_cells if mode == CELLS else self.n_sites[mode]

    def core_sums(self, moments: Moments) -> Sums:
        return self.total(partial(_core_sums, moments))

    def site_sums(self, moments: Moments, mode: int) -> Sites:
        return Sites(*self.total(partial(_site_sums, moments, mode), mode))

    def exact_squares(self, fit: Fit, squares: float) -> float:
        """The floor on a table's noise lies above what cancels."""
        return squares

    def readings_by_site(self, mode: int) -> Array:
        return self.total(partial(_readings_by_site, mode), mode)[0][:, 0]

    def lowest(self, keys: Callable[[Observed], Array], count: int) -> Array:
        """So many of the lowest distinct values that `keys` gives, ascending."""
        return self.reduced(partial(_lowest_of, keys, count), partial(_lowest, count))

    def changed(self, function: Callable[[Observed], Observed]) -> Self:
        return self.revised(partial(_changed, function))[0]

    def size(self) -> tuple[int, float]:
        """The number of distinct entries, and of readings."""
        n_entries, n_readings = self.total(_size)
        return int(n_entries), float(n_readings)

    def n_seen(self) -> float:
        """How many readings a fit sees."""
        return float(self.total(_n_seen)[0])

    def merged(self, strides: Sequence[int]) -> Self:
        """The table in which each run of so many neighbouring sites is one site."""
        table = self.changed(methodcaller("merged", strides))
        table.strides = strides
        table.n_sites = [-(-size // stride) for size, stride in zip(self.n_sites, strides, strict=True)]
        return table

    def keeping(self, modes: Sequence[int], columns: Array) -> Self:
        """With the other modes set aside as idle. `columns` is true for those that make up the `modes`."""
        table = self.changed(methodcaller("keeping", modes, columns))
        table.n_sites = [self.n_sites[mode] for mode in modes]
        return table


class MemoryTable(Table):
    """Blocks in memory, summed on threads."""

    def __init__(self, blocks: Sequence[Observed], n_sites: Sequence[int]) -> None:
        self.blocks, self.n_sites = blocks, n_sites

    def reduced[Part](
        self, function: Callable[[Observed], Part], combine: Callable[[list[Part]], Part]
    ) -> Part:
        return combine(list(in_threads(function, self.blocks)))

    def total(self, function: Callable[[Observed], Sums], mode: int | None = None) -> Sums:
        return added(self.blocks, in_threads(function, self.blocks), mode, self.n_rows(mode))

    def revised(
        self, function: Callable[[Observed], tuple[Observed, Sums]], mode: int | None = None
    ) -> tuple[Self, Sums]:
        blocks, parts = zip(*in_threads(function, self.blocks), strict=True)
        table = copy(self)
        table.blocks = blocks
        return table, added(self.blocks, parts, mode, self.n_rows(mode))


def added(blocks: Sequence[Observed], parts: Iterable[Sums], mode: int | None, n_rows: int) -> Sums:
    """The total of each block's sums, as `Table.total` describes it."""
    totals: Sums = ()
    for block, part in zip(blocks, parts, strict=True):
        if mode is None:
            totals = tuple(map(np.add, totals, part, strict=True)) if totals else part
            continue
        totals = totals or tuple(np.zeros((n_rows, rows.shape[1])) for rows in part)
        for total, rows in zip(totals, part, strict=True):
            add_rows(total, block.cell if mode == CELLS else block.sites[mode], rows)
    return totals


def concatenated(parts: list[Sums]) -> Sums:
    """For `Table.reduced`, where each block gives some of its rows."""
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _core_sums(moments: Moments, block: Observed) -> Sums:
    form, firsts = moments.form, moments.first_rows(block)
    weight = block.weight * moments.precisions(block)
    weighted = weight * block.working
    return (
        form.features(moments.second_rows(block), weight),
        form.features(firsts, weighted),
        form.features(firsts, weight),
        np.array([weight.sum(), weighted.sum(), weighted @ block.working]),
    )


def _site_sums(moments: Moments, mode: int, block: Observed) -> Sums:
    form, weight = moments.form, block.weight * (moments.noise_precision * moments.precisions(block))
    bins = Bins(block.index[mode], len(block.sites[mode]), weight)
    squares = form.partial(moments.second_rows(block), moments.core_second, mode, bins)
    bins = bins._replace(weight=weight * (block.working - moments.intercept))
    return form.lower(mode, squares), form.partial(moments.first_rows(block), moments.core_mean, mode, bins)


def _readings_by_site(mode: int, block: Observed) -> Sums:
    return (np.bincount(block.index[mode], block.copies)[:, None],)


def _n_seen(block: Observed) -> Sums:
    return (block.seen.sum(),)


def _size(block: Observed) -> Sums:
    return np.array(np.count_nonzero(block.copies)), block.copies.sum()


def _changed(function: Callable[[Observed], Observed], block: Observed) -> tuple[Observed, Sums]:
    return function(block), ()


def _lowest_of(keys: Callable[[Observed], Array], count: int, block: Observed) -> Array:
    return _lowest(count, [keys(block)])


def _lowest(count: int, parts: list[Array]) -> Array:
    keys = np.sort(np.concatenate(parts))
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])[:count]
