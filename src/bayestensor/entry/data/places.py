"""Columns that move together, as the coordinates of stations do; and the table in which they are one mode."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Table
from bayestensor.foundations.typing import Array

MOST_PLACES = 50_000


def combinations_of(table: Table, modes: Sequence[int], most: int) -> Array | None:
    """(S, len(modes)) the sites that occur together, in order; or None if there are more than `most`."""
    shape = [table.n_sites[mode] for mode in modes]
    if max(shape) > most:
        return None
    keys = table.lowest(partial(_keys, modes, shape), most + 1)
    return np.column_stack(np.unravel_index(keys, shape)) if len(keys) <= most else None


def confounded(table: Table, modes: Sequence[int]) -> Array | None:
    """Their combinations, if no more than their values: the data then cannot tell their effects apart."""
    return combinations_of(table, modes, min(sum(table.n_sites[mode] for mode in modes), MOST_PLACES))


def station_modes(table: Table, candidates: Sequence[int]) -> list[int]:
    """The two or three confounded modes whose combinations are each read at several others' values, if any.

    More than three are the settings of an experiment, which have no common distance; nor have switches.
    """
    joined: set[int] = set()
    n_entries = table.size()[0]
    for pair in combinations([mode for mode in candidates if 2 < table.n_sites[mode] <= n_entries / 2], 2):
        sites = confounded(table, pair)
        if sites is not None and _cover_an_area(*sites.T):
            joined |= set(pair)
    sites = confounded(table, sorted(joined)) if 2 <= len(joined) <= 3 else None
    is_revisited = sites is not None and len(table.lowest(Observed.cell_keys, 2 * len(sites))) == 2 * len(
        sites
    )
    return sorted(joined) if is_revisited else []


def joined(table: Table, modes: Sequence[int], sites: Array) -> Table:
    """With one mode, whose sites are these combinations, where the lowest of `modes` was."""
    shape = [table.n_sites[mode] for mode in modes]
    kept = [mode for mode in range(len(table.n_sites)) if mode == min(modes) or mode not in modes]
    n_sites = [len(sites) if mode in modes else table.n_sites[mode] for mode in kept]
    table = table.changed(partial(_joined, modes, shape, np.ravel_multi_index(list(sites.T), shape), kept))
    table.n_sites = n_sites
    return table


def _cover_an_area(first: Array, second: Array) -> bool:
    """Such points have at least √S values along each side, and neither only rise nor only fall."""
    is_monotonic = any((np.diff(way[np.lexsort([way, first])]) >= 0).all() for way in (second, -second))
    return len(first) <= (1 + min(first.max(), second.max())) ** 2 and not is_monotonic


def _keys(modes: Sequence[int], shape: Sequence[int], block: Observed) -> Array:
    return np.ravel_multi_index([block.site(mode) for mode in modes], shape)


def _joined(
    modes: Sequence[int], shape: Sequence[int], keys: Array, kept: list[int], block: Observed
) -> Observed:
    sites, index = list(block.sites), list(block.index)
    found = np.unique(np.searchsorted(keys, _keys(modes, shape, block)), return_inverse=True)
    sites[min(modes)], index[min(modes)] = (part.astype(np.uint32) for part in found)
    return replace(block, sites=[sites[mode] for mode in kept], index=[index[mode] for mode in kept])
