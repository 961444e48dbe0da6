"""The two halves of a chain that is cut at one bond, and a sample of the array that gives one a start."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from bayestensor.dense.data.chains import ArrayChain
from bayestensor.dense.data.products import Sample
from bayestensor.dense.linalg import orthonormal_rows
from bayestensor.foundations.trains.cores import Cores, mirror
from bayestensor.foundations.typing import Array

THINNING = 16
_SAMPLE_CELLS = 2**21


class Half:
    """The cores on one side of the cut, from the cut outward, each with orthonormal rows."""

    def __init__(self, chain: ArrayChain, cut: int, widths: Sequence[int], *, left: bool) -> None:
        self.chain, self.left = chain, left
        self.outward = slice(cut - 1, None, -1) if left else slice(cut, None)
        self.axes, self.sizes = chain.order[self.outward], chain.shape[self.outward]
        self.bonds = range(len(widths))[cut - 1 :: -1 if left else 1]
        self.widths = [widths[bond] for bond in self.bonds]
        self.cells = math.prod(self.sizes)
        self.cores: list[Array] = []

    def projected(self, other: Half) -> Array:
        """One pass: the data summed against this half, `(width, cells of the other)`."""
        cores, axes = (mirror(self.cores), self.axes[::-1]) if self.left else (self.cores, self.axes)
        return self.chain.project(cores, axes, other.axes)

    def sampled(self, other: Half) -> Array:
        """Some rows of the unfolding, `(rows, cells)`, evenly spread over the other half."""
        source = self.chain.source
        count = max(2 * self.widths[0], min(other.cells // THINNING, _SAMPLE_CELLS // self.cells))
        (sample,) = source.compute(Sample.of_fibres(source.shape, other.axes, count))
        sample /= self.chain.observations.unit
        return sample.transpose(*other.axes, *self.axes).reshape(-1, self.cells)

    def fit(self, rows: Array, split: Callable[[Array, int], tuple[Array, Array]]) -> Array:
        """Take the cores that hold the most of `rows`, `(any, cells)`, and return the rows in their basis.

        `split` takes a matrix and a bond, and gives orthonormal rows and the matrix in their basis.
        """
        self.cores, outer = [], 1
        for size, bond in zip(self.sizes[::-1], self.bonds[::-1], strict=True):
            basis, rows = split(rows.reshape(-1, size * outer), bond)
            self.cores.insert(0, basis.reshape(-1, size, outer))
            outer = len(basis)
        return rows

    def widen(self, start: Cores | None, rng: np.random.Generator) -> None:
        """Take the cores of a whole train on this side, filled up to the widths at random."""
        if start is not None:
            start = mirror(start[: len(self.sizes)]) if self.left else start[self.outward]
        self.cores, outer, carried = [], 1, np.ones((1, 1))
        for mode in reversed(range(len(self.sizes))):
            rows = rng.uniform(-1, 1, (self.widths[mode], self.sizes[mode] * outer))
            known = rows[:0] if start is None else (start[mode] @ carried).reshape(len(start[mode]), -1)
            rows[: len(known)] = known[: len(rows)]
            rows = orthonormal_rows(rows)
            self.cores.insert(0, rows.reshape(len(rows), self.sizes[mode], outer))
            outer, carried = len(rows), known @ rows.T

    def joined(self, centre: Array, other: Half) -> list[Array]:
        """The whole train, given the data in the bases of the other half (rows) and of this (columns)."""
        left, right, centre = (self, other, centre.T) if self.left else (other, self, centre)
        first, *rest = right.cores
        return [*mirror(left.cores), (centre @ first.reshape(len(first), -1)).reshape(first.shape), *rest]


def halves(chain: ArrayChain, cut: int, widths: Sequence[int]) -> list[Half]:
    """The one with fewer cells first."""
    both = (Half(chain, cut, widths, left=left) for left in (True, False))
    return sorted(both, key=lambda half: half.cells)
