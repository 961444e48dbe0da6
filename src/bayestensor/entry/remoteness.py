"""The doubt that comes with distance from the readings: of what the data could not have shown.

A posterior doubts only the components that it has. Beyond a column's range, or at a combination of two
columns that never occurs, the signal may have others. Distances are in shares of a column's distinct values.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
from scipy import ndimage

from bayestensor.entry.inference.ascent import TableFit
from bayestensor.entry.inference.factor import Factor
from bayestensor.entry.pair_maps import counted, pair_maps
from bayestensor.entry.priors import Prior, is_ordered
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

_MOST_NODES = 32
_STEP = 0.25
# One step from the readings, the variance is this multiple of the signal's squared change over a step. One
# column's functions have doubts of their own. Set on smooth synthetic functions of two to four columns.
_BEYOND_RANGE, _BETWEEN_PAIRS = 1 / 3, 3.0
# In spacings: the radius of an empty disc that random readings hardly ever leave.
_VOID = 4.0
# In spans. A tight cluster at the end of a column must not make a short way beyond it a long one.
_LEAST_PACE = 0.1
# In variances of the target.
_MOST_DOUBT = 4.0


def ordered_modes(priors: list[Prior]) -> list[int]:
    """Those along which a query can be remote."""
    return [mode for mode, prior in enumerate(priors) if is_ordered(prior)]


@dataclass(frozen=True)
class Remoteness:
    changes: Array
    """For each ordered mode, the mean squared change of the signal over one step along it."""
    visited: list[Array]
    """For each pair of them, which nodes of a grid have readings."""
    spacing: float
    """The usual distance to the nearest reading over a pair, which held-out rows have checked."""

    @classmethod
    def of(cls, fit: TableFit, n_entries: int) -> Self:
        modes = ordered_modes([factor.prior for factor in fit.factors])
        changes = [_squared_change(fit.factors[mode]) for mode in modes]
        visited = [counts > 0 for counts in pair_maps(fit.entries, counted, modes, _MOST_NODES)]
        return cls(
            np.array(changes) / (fit.noise.precision * fit.noise.count), visited, 0.5 / np.sqrt(n_entries)
        )

    def variance(self, places: list[Array]) -> Array | float:
        """At rows with these `place`s along the ordered modes."""
        inside = [row.clip(0, 1) for row in places]
        doubt: Array | float = 0.0
        for (first, second), by_node in self._by_node.items():
            nodes = [inside[k] * (side - 1) for k, side in zip((first, second), by_node.shape, strict=True)]
            doubt = np.maximum(doubt, ndimage.map_coordinates(by_node, nodes, order=1, mode="nearest"))
        for change, row, nearest in zip(self.changes, places, inside, strict=True):
            doubt += _BEYOND_RANGE * change * _growth(np.abs(row - nearest))
        return doubt / (1 + doubt / _MOST_DOUBT)

    @cached_property
    def _by_node(self) -> dict[tuple[int, int], Array]:
        maps = {}
        for pair, visited in zip(combinations(range(len(self.changes)), 2), self.visited, strict=True):
            gaps = 1 / (np.array(visited.shape) - 1)
            distance, radius = ndimage.distance_transform_edt(~visited, gaps), _VOID * self.spacing
            if distance.max() > max(radius, gaps.min()):
                in_void = ndimage.distance_transform_edt(distance <= radius, gaps) < radius
                growth = in_void * _growth(distance - max(self.spacing, gaps.min()))
                maps[pair] = _BETWEEN_PAIRS * self.changes[list(pair)].mean() * growth
        return maps


def place(sites: Array, coordinates: Array) -> Array:
    """From 0 at the first site to 1 at the last, and on at the pace of the outermost step."""
    numbers, last = np.arange(len(sites)), len(sites) - 1
    low, high = np.interp([_STEP * last, (1 - _STEP) * last], numbers, sites)
    pace = np.where(coordinates < sites[0], low - sites[0], sites[-1] - high) / _STEP
    pace = np.maximum(pace, _LEAST_PACE * (sites[-1] - sites[0]))
    return (
        np.interp(coordinates, sites, numbers / last)
        + (coordinates - coordinates.clip(*sites[[0, -1]])) / pace
    )


def _growth(distance: Array) -> Array:
    """As the variance of a process whose slope takes a random walk. The clip prevents overflow."""
    steps = distance.clip(0, 1e6) / _STEP
    return steps * steps * steps


def _squared_change(factor: Factor) -> float:
    """Summed over the readings, in units of the noise variance."""
    step = _STEP * (len(factor.mean) - 1)
    lag = max(round(step), 1)
    moves = (factor.mean[lag:] - factor.mean[:-lag]) * (step / lag)
    return float(np.vdot(packed.unpack(factor.sites.precision.sum(axis=0)), moves.T @ moves) / len(moves))
