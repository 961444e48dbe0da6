"""The groups of cells that may share a noise level: sums over them, and their levels cell by cell."""

import numpy as np
from scipy.special import ndtr

from bayestensor.dense.noise.model import summed_to
from bayestensor.foundations.typing import Array

type Term = tuple[int, ...]
"""The shape of a table of levels. The empty one stands for the levels by signal."""

# The signal's groups are cut at these quantiles, finer towards the ends, as far as each keeps enough cells.
_CUTS = ndtr(np.arange(-12, 13) / 4)
_LEAST_GROUP = 32
_QUANTILE_CELLS = 2**13


class Groups:
    """Over the whole grid. `knots` are the middles of the groups by signal, if there are any."""

    def __init__(self, observed: Array, signal: Array | None) -> None:
        self.shape, self.knots = observed.shape, None
        self._members: dict[Term, Array] = {}
        if signal is not None and (found := signal_groups(self.kept(signal), self.kept(observed))):
            self.knots, self._members[()] = found

    @staticmethod
    def of(observed: Array, signal: Array | None) -> Groups:
        """Looking a level up takes about twice as long as broadcasting it."""
        return (_Listed if 2 * np.count_nonzero(observed) < observed.size else Groups)(observed, signal)

    def kept(self, array: Array) -> Array:
        """An array of the data's shape, as the other methods take and return cells."""
        return array

    def on_grid(self, mask: Array) -> Array:
        return mask

    def sums(self, term: Term, values: Array) -> Array:
        return summed_to(values, term) if term else np.bincount(self._members[()].ravel(), values.ravel())

    def spread(self, term: Term, table: Array) -> Array:
        return table if term else table.take(self._members[()])


class _Listed(Groups):
    """Over a list of the observed cells."""

    def __init__(self, observed: Array, signal: Array | None) -> None:
        self._cells = np.flatnonzero(observed)
        self._indices = np.unravel_index(self._cells, observed.shape)
        super().__init__(observed, signal)

    def kept(self, array: Array) -> Array:
        return np.broadcast_to(array, self.shape)[self._indices]

    def on_grid(self, mask: Array) -> Array:
        whole = np.zeros(self.shape, dtype=bool)
        whole.put(self._cells, mask)
        return whole

    def sums(self, term: Term, values: Array) -> Array:
        return np.bincount(self._of(term), values, np.prod(term, dtype=int)).reshape(term or -1)

    def spread(self, term: Term, table: Array) -> Array:
        return table.take(self._of(term))

    def _of(self, term: Term) -> Array:
        if term not in self._members:
            self._members[term] = np.ravel_multi_index(self._indices, term, mode="clip")
        return self._members[term]


def signal_groups(signal: Array, observed: Array) -> tuple[Array, Array] | None:
    """The middle of each group of cells with a like signal, and each cell's group."""
    values = signal[observed]
    cuts = _CUTS[np.minimum(_CUTS, 1 - _CUTS) * len(values) >= _LEAST_GROUP]
    values = np.sort(values[:: len(values) // _QUANTILE_CELLS | 1])
    edges = np.unique(values[(cuts * len(values)).astype(np.intp)])
    edges = edges[edges > values[:1]] if len(edges) else edges
    if not len(edges):
        return None
    starts = np.concatenate([[0], np.searchsorted(values, edges), [len(values)]])
    groups = np.zeros(signal.shape, dtype=np.uint8)
    for edge in edges:  # Several times as fast as a binary search, which cannot predict its branches.
        groups += signal >= edge
    return values[(starts[:-1] + starts[1:] - 1) // 2], groups.astype(np.intp)
