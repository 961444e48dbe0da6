"""Entries that lie in tight clusters along some modes, such as replicates, or the readings of a station.

They are found by counting the entries that share a box: a cluster stays together as the boxes shrink.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from bayestensor.entry.data.blocks import FEWEST_TO_HOLD_OUT, Observed, is_small_design, scrambled
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.entry.pair_maps import counted
from bayestensor.entry.priors import Prior, is_ordered
from bayestensor.foundations.typing import Array

Boxes = dict[int, Array]
"""For some modes, the interval that each site lies in. One interval of each makes a box."""

_KNOTS = 9
_BUCKETS = 2**14
_FIRST_ENTRIES_PER_BOX = 8
# Others in an entry's box: most of what pairs would give, and beyond what chance gives, in standard errors.
_LEAST_COMPANY, _SIGNIFICANCE = 0.7, 3.0
# Halving the boxes' sides leaves entries along a line half their company, and those in a volume less.
_KEPT_IN_A_CLUSTER = 0.65


class Clusters(NamedTuple):
    boxes: Boxes
    """They keep clusters whole."""
    size: float
    """That of an entry's cluster, on average."""
    exact: bool
    """Whether a cluster's coordinates are equal."""

    def as_folds(self, table: Table, n_folds: int, turn: int = 0) -> Table:
        """The table whose folds are made of whole clusters. Each `turn` puts another fold first."""
        return table.revised(partial(_refolded, self, n_folds, turn))[0]


class _Company(NamedTuple):
    """How many others share an entry's box, on average."""

    seen: float
    expected: float
    """If the modes were independent."""

    @property
    def excess(self) -> float:
        return self.seen - self.expected


def clusters_along(
    priors: dict[int, Prior], table: Table, n_entries: int, least_size: float = 1.0
) -> Clusters | None:
    """Along the modes whose priors are given. None unless they are many, and leave most cells empty."""
    n_sites = [table.n_sites[mode] for mode in priors]
    if is_small_design(n_sites) or not any(map(is_ordered, priors.values())):
        return None
    found = _tight(priors, table, n_entries, max(_LEAST_COMPANY, least_size - 1))
    return found if found and FEWEST_TO_HOLD_OUT <= n_entries / found.size <= prod(n_sites) / 2 else None


def _tight(priors: dict[int, Prior], table: Table, n_entries: int, least_company: float) -> Clusters | None:
    cells = {mode: np.arange(table.n_sites[mode]) for mode in priors}
    places = {mode: _places(prior.coordinates) for mode, prior in priors.items() if is_ordered(prior)}

    def boxes(cut: Callable[[Array, int], Array], side: int) -> Boxes:
        return cells | {mode: cut(place, side) for mode, place in places.items()}

    side, wanted = 2, min(n_entries / _FIRST_ENTRIES_PER_BOX, prod(map(len, cells.values())))
    while prod(min(side if k in places else np.inf, len(own)) for k, own in cells.items()) < wanted:
        side += 1 + side // 8
    coarse = None
    while True:
        fine = _company(table, boxes(_cut_evenly, 2 * side))
        if fine.excess < max(least_company, _SIGNIFICANCE * np.sqrt(2 * fine.expected / n_entries)):
            return None
        coarse = coarse or _company(table, boxes(_cut_evenly, side))
        if fine.excess > _KEPT_IN_A_CLUSTER * coarse.excess:
            break
        side, coarse = 2 * side, fine
    equal = _company(table, cells)
    if equal.excess > _KEPT_IN_A_CLUSTER * fine.excess:
        return Clusters(cells, 1 + equal.seen, exact=True)
    return Clusters(boxes(_cut_at_gaps, side), 1 + max(coarse.excess, fine.excess), exact=False)


def _places(coordinates: Array) -> Array:
    """Stretched to be about evenly dense, from 0 to just under 1."""
    shares = np.linspace(0, 1, _KNOTS)
    knots = coordinates[np.rint(shares * (len(coordinates) - 1)).astype(int)]
    return np.interp(coordinates, knots, shares * (1 - 1e-9))


def _cut_evenly(places: Array, side: int) -> Array:
    return (places * side).astype(int)


def _cut_at_gaps(places: Array, side: int) -> Array:
    """Each site's interval, when each of `side` windows is cut at its widest gap."""
    windows = _cut_evenly(places[:-1], side)
    by_width = np.lexsort([np.diff(places), windows])
    widest = by_width[np.diff(windows, append=side) > 0]
    return np.searchsorted(widest, np.arange(len(places)))


def _company(table: Table, boxes: Boxes) -> _Company:
    sketch, n_entries = table.total(partial(_sketch, boxes))
    shares = (np.unique_counts(own).counts / len(own) for own in boxes.values())
    return _Company(float(sketch @ sketch / n_entries - 1), float(n_entries * prod(s @ s for s in shares)))


def _sketch(boxes: Boxes, block: Observed) -> Sums:
    """Each box adds its count to a random bucket with a random sign. That keeps their squares' sum, to 1%."""
    hashes = _hashes(boxes, block)[counted(block)]
    counts = np.bincount((hashes % (2 * _BUCKETS)).astype(int), minlength=2 * _BUCKETS)
    return counts[:_BUCKETS] - counts[_BUCKETS:], np.array(len(hashes))


def _refolded(clusters: Clusters, n_folds: int, turn: int, block: Observed) -> tuple[Observed, Sums]:
    folds = ((_hashes(clusters.boxes, block) + turn) % n_folds).astype(np.int8)
    return replace(block, bound=np.ones(len(folds), bool), first_fold=folds, cluster_size=clusters.size), ()


def _hashes(boxes: Boxes, block: Observed) -> Array:
    return scrambled([block.at_entries(intervals, mode) for mode, intervals in boxes.items()])
