"""A table whose blocks live on Dask workers. Parameters go out and sums come back."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import dask
import numpy as np
from dask.delayed import Delayed

from bayestensor.entry.data.blocks import Observed, observed_blocks
from bayestensor.entry.data.entries import Sums, Table, added
from bayestensor.foundations.typing import Array

Entries = tuple[list[Array], list[Array]]
"""Of some rows: each mode's site; and the target, the weight and any marks."""

_FAN_IN = 8
_FEWEST_PARTS = 4


class DaskTable(Table):
    def __init__(self, parts: Sequence[Delayed], n_sites: Sequence[int]) -> None:
        self.parts, self.n_sites = parts, n_sites

    @classmethod
    def of(cls, entries: Sequence[Delayed], n_sites: Sequence[int], n_parts: int) -> Self:
        """Deal the entries out once by their cell, so that folds come out as they would in memory."""
        n_parts = max(n_parts, min(len(entries), _FEWEST_PARTS))
        dealt = [dask.delayed(_dealt, nout=n_parts)(part, n_sites, n_parts) for part in entries]
        parts = [dask.delayed(_gathered)(n_sites, *(hands[k] for hands in dealt)) for k in range(n_parts)]
        return cls(dask.persist(*parts), n_sites)

    def reduced[Part](
        self, function: Callable[[Observed], Part], combine: Callable[[list[Part]], Part]
    ) -> Part:
        shared, joined = _shared(function), partial(_combined, combine)
        parts = [dask.delayed(_reduced)(part, shared, _Opaque(joined)) for part in self.parts]
        return tree_reduced(joined, parts).compute().value[0]

    def total(self, function: Callable[[Observed], Sums], mode: int | None = None) -> Sums:
        shared = _shared(function)
        sums = [dask.delayed(_total)(part, shared, mode, self.n_rows(mode)) for part in self.parts]
        return tree_reduced(_sum, sums).compute()

    def revised(
        self, function: Callable[[Observed], tuple[Observed, Sums]], mode: int | None = None
    ) -> tuple[Self, Sums]:
        shared = _shared(function)
        results = [
            dask.delayed(_revised, nout=2)(part, shared, mode, self.n_rows(mode)) for part in self.parts
        ]
        table = copy(self)
        total, *table.parts = dask.persist(
            tree_reduced(_sum, [sums for _, sums in results]), *(blocks for blocks, _ in results)
        )
        return table, total.compute()


class _Opaque:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def tree_reduced(combine: Callable[..., Any], parts: list[Delayed]) -> Delayed:
    while True:
        parts = [dask.delayed(combine)(*parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)]
        if len(parts) == 1:
            return parts[0]


def _shared(function: Callable[..., Any]) -> Delayed:
    """One copy in the graph, however many parts use it."""
    return dask.delayed(_Opaque(function), traverse=False)


def _dealt(entries: Entries, n_sites: Sequence[int], n_parts: int) -> list[Entries]:
    index, values = entries
    # Runs of the longest mode's sites go to the parts in turn: even loads, yet few sites in a block.
    longest = int(np.argmax(n_sites))
    owner = index[longest].astype(np.int64) * (_FAN_IN * n_parts) // n_sites[longest] % n_parts
    order = np.argsort(owner.astype(np.min_scalar_type(n_parts)), kind="stable")
    return [
        ([column[rows] for column in index], [column[rows] for column in values])
        for rows in np.split(order, np.bincount(owner, minlength=n_parts).cumsum()[:-1])
    ]


def _gathered(n_sites: Sequence[int], *hands: Entries) -> _Opaque:
    index, values = (
        [np.concatenate(column) for column in zip(*part, strict=True)] for part in zip(*hands, strict=True)
    )
    return _Opaque(observed_blocks(index, n_sites, *values) if len(values[0]) else [])


def _reduced(part: _Opaque, function: _Opaque, joined: _Opaque) -> _Opaque:
    return joined.value(_Opaque(list(map(function.value, part.value))))


def _combined(combine: Callable[[list[Any]], Any], *parts: _Opaque) -> _Opaque:
    """A list of one result, or of none where there were no blocks."""
    results = [result for part in parts for result in part.value]
    return _Opaque([combine(results)] if results else [])


def _total(part: _Opaque, function: _Opaque, mode: int | None, n_rows: int) -> Sums:
    return added(part.value, map(function.value, part.value), mode, n_rows)


def _revised(part: _Opaque, function: _Opaque, mode: int | None, n_rows: int) -> tuple[_Opaque, Sums]:
    results = list(map(function.value, part.value))
    return _Opaque([block for block, _ in results]), added(
        part.value, [sums for _, sums in results], mode, n_rows
    )


def _sum(*parts: Sums) -> Sums:
    return tuple(sum(terms[1:], terms[0]) for terms in zip(*filter(None, parts), strict=True))
