"""Stations: points along two modes that are read many times. A map needs the values between them.

Either of a station's coordinates can take its whole effect, and sweeps hardly shift that to the other. Where
its readings count for little, the priors make the split, and that lasts as their weight is raised.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import ndimage, special

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums
from bayestensor.entry.forms import Form
from bayestensor.entry.inference.ascent import Settings, TableFit, hold_out, settle
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.problem import Problem
from bayestensor.entry.selection import search
from bayestensor.foundations.typing import Array

_FIRST_READINGS = 4
_SWEEPS = 4
_FOLDS, _ENOUGH_STATIONS = 4, 40
_NODES = 512
_LEVEL = 0.9
# In variances of the target.
_DOUBTS = np.geomspace(1e-6, 4, 128)


def warm_fit(problem: Problem, form: Form, settings: Settings) -> TableFit:
    """From a start at full weight or, with stations, from a gradual one if that reaches a higher bound."""
    plain = problem.warm_fit(form, settings)
    if not (_doublings(problem) and _own_their_coordinates(problem)):
        return plain
    return max(plain, _gradual_fit(problem, form, settings), key=lambda fit: fit.elbo)


@dataclass(frozen=True)
class StationDoubt:
    """What a query that is not at a station must add to its variance. Held-out rows are all at stations."""

    modes: list[int]
    nodes: Array
    """(2, n) those of a fine grid over the two modes that are nearest to a reading."""
    variance: float

    @classmethod
    def of(cls, problem: Problem, form: Form, settings: Settings) -> Self | None:
        """The least that gives the usual interval its coverage at stations that a small fit has not seen."""
        if problem.stations is None:
            return None
        counts, modes = np.zeros(len(_DOUBTS)), list(problem.stations.boxes)
        for turn in range(_FOLDS):
            # A copy of the whole fit would remember a station, through the values of its neighbours.
            part = replace(problem, table=problem.stations.as_folds(problem.table, _FOLDS, turn))
            fit = _gradual_fit(part, problem.first_form(form, settings.max_rank), settings)
            counts += fit.entries.total(partial(_rows_by_doubt, fit.moments(), fit.noise.variance))[0]
            if counts.sum() >= _ENOUGH_STATIONS:
                break
        # Of n errors and a new one, the new one is as likely to have any rank.
        level = min(_LEVEL * (1 + 1 / counts.sum()), 1)
        variance = np.quantile(_DOUBTS, level, weights=counts, method="inverted_cdf")
        nearest = {k: np.rint(problem.priors[k].coordinates * (_NODES - 1)).astype(int) for k in modes}
        (visited,) = problem.table.total(partial(_visited, nearest))
        return cls(modes, np.array(visited.nonzero()), float(variance))

    def at(self, first: Array, second: Array) -> Array:
        """At these coordinates along its modes."""
        nodes = np.multiply([first, second], _NODES - 1) + 1
        return self.variance * ndimage.map_coordinates(self._is_new, nodes, order=1, cval=1.0)

    @cached_property
    def _is_new(self) -> Array:
        """With a margin of one node, since a station lies between its node and the neighbours."""
        known = np.zeros((_NODES + 2, _NODES + 2))
        known[*(self.nodes + 1)] = 1
        return 1 - ndimage.maximum_filter(known, 3)


def _own_their_coordinates(problem: Problem) -> bool:
    """Where stations share a coordinate, the data tells the effects apart, and a discount hides them."""
    assert problem.stations is not None
    fewest_sites = min(problem.table.n_sites[mode] for mode in problem.stations.boxes)
    return 2 * fewest_sites > problem.n_entries / problem.stations.size


def _doublings(problem: Problem) -> int:
    readings = problem.stations.size * problem.count / problem.n_entries if problem.stations else 0
    return int(np.log2(max(readings / _FIRST_READINGS, 1)))


def _gradual_fit(problem: Problem, form: Form, settings: Settings) -> TableFit:
    doublings = _doublings(problem)
    fit = problem.scaled(0.5**doublings).warm_fit(form, settings)
    for _ in range(doublings):
        hold_out(fit, fit.entries.scaled(2), fit.entries.held_out)
        settle(fit, settings, _SWEEPS, _SWEEPS)
    # At full weight the data may show rougher functions, on finer sites.
    search.warm_up(fit, problem.resolution, settings)
    return fit


def _rows_by_doubt(moments: Moments, noise_variance: float, block: Observed) -> Sums:
    """Held-out rows, counted by the least of `_DOUBTS` with which the usual interval holds them."""
    mean, signal = moments.signal(block)
    needed = np.square((block.target - mean) / special.ndtri((1 + _LEVEL) / 2)) - signal - noise_variance
    return (np.bincount(np.searchsorted(_DOUBTS[:-1], needed), block.checks, len(_DOUBTS)),)


def _visited(nearest: dict[int, Array], block: Observed) -> Sums:
    visited = np.zeros((_NODES, _NODES), bool)
    visited[*(block.at_entries(nodes, mode) for mode, nodes in nearest.items())] = True
    return (visited,)
