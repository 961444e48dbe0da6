"""Missing coordinates. The rows most like a row in its known coordinates show where its others may lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from bayestensor.entry.data.blocks import scrambled
from bayestensor.foundations.typing import Array

MISSING = -1
"""In place of a site."""
MOST_DONORS = 2**14

_FEWEST_COMPLETE = 128
# A tree is worth building for this many rows with the same gaps.
_MANY = 64
_TIE_BREAK = 1e-9
# Of the weights in a distance: no column counts for nothing, or for everything.
_LEAST_WEIGHT, _MOST_WEIGHT = 0.1, 1e4
# Keeps the sample independent of the folds, which hash the same sites.
_SALT = np.full(1, 2**41)


class RowSample(NamedTuple):
    """Some of a table's rows, by a hash of their sites, so the same however the rows came."""

    sites: Array
    """(n, modes)"""
    values: Array
    """(n, targets)"""

    @classmethod
    def of(cls, sites: Array, values: Array) -> Self:
        keys = scrambled([*sites.T, _SALT])
        rows = np.flatnonzero(keys <= np.sort(keys)[:MOST_DONORS].max(initial=0))
        rows = rows[np.lexsort([*values[rows].T, keys[rows]])[:MOST_DONORS]]
        return cls(sites[rows], values[rows])

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        return cls.of(*map(np.concatenate, zip(*parts, strict=True)))

    def complete(self) -> Array:
        """The sites of those without a gap. If they are few: of all, each gap filled from another row."""
        known = self.sites != MISSING
        if known.all(axis=1).sum() >= _FEWEST_COMPLETE:
            return self.sites[known.all(axis=1)]
        sites = self.sites.copy()
        for along, has in zip(sites.T, known.T, strict=True):
            along[~has] = np.resize(along[has] if has.any() else [0], (~has).sum())
        return sites


@dataclass(frozen=True, eq=False)
class Donors:
    """Rows without gaps. Distances are between their sites' numbers, as shares of each column's count."""

    sites: Array
    """(n, columns) in random order."""
    n_sites: Array
    is_category: Array

    def nearest(self, rows: Array, count: int, keys: Sequence[Array] = ()) -> Array:
        """(rows, count) those nearest to each row of site numbers, which has NaN for its gaps.

        Among donors that are equally near, rows with other `keys` get others.
        """
        gaps, pattern = np.unique(np.isnan(rows), axis=0, return_inverse=True)
        n_donors, found = len(self.sites), np.empty((len(rows), count), np.intp)
        spread = _TIE_BREAK * np.arange(n_donors) / n_donors
        own = _TIE_BREAK * (scrambled(list(keys)) / 2.0**64 if keys else np.zeros(len(rows)))
        groups = np.split(np.argsort(pattern), np.bincount(pattern).cumsum()[:-1])
        for missing, group in zip(gaps, groups, strict=True):
            scale = ((self._weights[missing].sum(axis=0) + _LEAST_WEIGHT) / self.n_sites)[~missing]
            leaf = 16 if len(group) >= _MANY else n_donors
            tree = KDTree(np.column_stack([scale * self.sites[:, ~missing], spread]), leaf)
            points = np.column_stack([scale * rows[group][:, ~missing], own[group]])
            near = tree.query(points, range(1, min(count, n_donors) + 1))[1]
            found[group] = near[:, np.arange(count) % near.shape[1]]
        return found

    @cached_property
    def _weights(self) -> Array:
        """(missing, known) how much of one column another explains, over how much it leaves."""

        def roughness(sites: Array) -> Array:
            steps = np.diff(sites.astype(float), axis=0)
            return np.where(self.is_category, steps != 0, steps**2).sum(axis=0) + np.finfo(float).eps

        left = [roughness(self.sites[np.argsort(along, kind="stable")]) for along in self.sites.T]
        return (roughness(self.sites) / np.array(left) - 1).clip(0, _MOST_WEIGHT).T
