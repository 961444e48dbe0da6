"""How much the observed cells of a grid can say about each run of neighbouring cores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayestensor.foundations.typing import Array

if TYPE_CHECKING:
    from bayestensor.completion.inference.entries import GridFit

LEAST_SPARE = 0.1


class Run(NamedTuple):
    """The axes `start:stop` of a chain. With the other cores fixed, theirs are a least-squares problem."""

    start: int
    stop: int
    positions: Array
    """How many positions on these axes have 0, 1, 2, … observed cells."""

    @property
    def absent(self) -> float:
        """The share of positions with no observed cell."""
        return float(self.positions[0] / self.positions.sum())

    def equations(self, ranks: Sequence[int]) -> int:
        """However many cells a position has, it gives no more equations than the run's two bonds carry."""
        bonds = (1, *ranks, 1)
        cells = np.arange(len(self.positions))
        return int(self.positions @ np.minimum(cells, bonds[self.start] * bonds[self.stop]))

    def unknowns(self, sizes: Sequence[int], ranks: Sequence[int]) -> tuple[int, int]:
        """The numbers in its cores, and how many of them only turn a bond."""
        bonds = (1, *ranks, 1)
        numbers = sum(bonds[mode] * sizes[mode] * bonds[mode + 1] for mode in range(self.start, self.stop))
        return numbers, sum(rank**2 for rank in bonds[self.start + 1 : self.stop])

    def load(self, sizes: Sequence[int], ranks: Sequence[int]) -> float:
        """Degrees of freedom for each equation."""
        numbers, turns = self.unknowns(sizes, ranks)
        return (numbers - turns) / self.equations(ranks)


def runs_with_gaps(observed: Array, count: int) -> list[Run]:
    """The runs of two or more axes on which some position has no observed cell."""
    runs = [Run(0, observed.ndim, np.array([observed.size - count, count]))]
    tail, counter = observed, np.min_scalar_type(observed.size)
    for start in range(observed.ndim - 1):
        if start > 0:
            tail = tail.sum(axis=0, dtype=counter)
        cells = tail
        for stop in range(observed.ndim, start + 1, -1):
            if stop < observed.ndim:
                cells = cells.sum(axis=-1, dtype=counter)
            if cells.all():
                break  # The shorter runs are then full too.
            if cells is not observed:
                runs.append(Run(start, stop, np.bincount(cells.ravel())))
    return [run for run in runs if run.absent]


def crowding(fit: GridFit) -> Array:
    """For each mode, the factor by which its variance would grow if the other cores were not taken as known.

    The variance of least squares goes as 1 / (equations − unknowns), and a core's own posterior counts only
    its own unknowns. The most crowded run of cores counts, as far as it has gaps: without them the cores are
    orthogonal, and do not disturb each other.
    """
    own, ranks = np.array([factor.freedom.sum() for factor in fit.factors]), fit.form.ranks
    factors = np.ones(len(own))
    for run in fit.entries.runs:
        modes, equations = slice(run.start, run.stop), run.equations(ranks)
        numbers, turns = run.unknowns(fit.entries.values.shape, ranks)
        unknowns = own[modes].sum() * (1 - turns / numbers)
        spare = max(equations - unknowns, LEAST_SPARE * equations)
        factors[modes] = np.maximum(factors[modes], 1 + run.absent * (unknowns - own[modes]) / spare)
    return factors
