"""The spectral start: a few passes compress the array to a train of generous ranks.

This is subspace iteration on the unfolding at the middle cut. Each iterate is split into cores, which sheds
most of its noise and leaves only parameters to be sent to the data.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayestensor.dense.data.chains import ArrayChain, TrainChain
from bayestensor.dense.data.products import Sample
from bayestensor.dense.linalg import dithered, fixed_generator, leading_rows, orthonormal_rows, safe_to_square
from bayestensor.dense.train.shapes import degrees_of_freedom
from bayestensor.dense.train.sweeps import cancels
from bayestensor.foundations.cores import Cores, mirror
from bayestensor.foundations.typing import Array

TINY_CELLS = 3 * 2**18
"""Up to this size, sparing a sweep over the data saves no time that matters."""
_MOST_PASSES = 12
_LEAST_ENERGY = 1e-100
_THINNING = 16
_SAMPLE_CELLS = 2**21
# The sum of squares, in noise variances per parameter, that may be left for the sweeps to find.
_SHORTFALL = 1e-3


class _Half:
    """The cores on one side of the cut, from the cut outward, each with orthonormal rows."""

    def __init__(
        self, chain: ArrayChain, widths: Sequence[int], ranks: Sequence[int] | None, *, left: bool
    ) -> None:
        self.left, cut = left, chain.cut
        self.outward = slice(cut - 1, None, -1) if left else slice(cut, None)
        self.axes, self.sizes = chain.order[self.outward], chain.shape[self.outward]
        bonds = slice(cut - 1, None, -1 if left else 1)
        self.widths, self.ranks = widths[bonds], (ranks or widths)[bonds]
        self.cells = math.prod(self.sizes)
        self.cores: list[Array] = []
        self.misplaced = 0.0
        """What the splits beyond the cut have lost to noise of variance 1, as a sum of squares."""

    def in_chain_order(self) -> tuple[list[Array], tuple[int, ...]]:
        return (mirror(self.cores), self.axes[::-1]) if self.left else (self.cores, self.axes)

    def fit(self, rows: Array) -> Array:
        """Take the cores that hold the most of `rows`, `(any, cells)`, and return the rows in their basis."""
        self.cores, self.misplaced, outer = [], 0.0, 1
        for size, width, rank in zip(self.sizes[::-1], self.widths[::-1], self.ranks[::-1], strict=True):
            matrix = rows.reshape(-1, size * outer)
            basis = leading_rows(matrix, width, rank)
            self.cores.insert(0, basis.reshape(width, size, outer))
            rows, outer = matrix @ basis.T, width
            if width < min(matrix.shape) and len(self.cores) < len(self.sizes):
                # In an m×n matrix, that noise turns a component of energy e so that it loses m n / e.
                energies = np.sort(np.einsum("ij,ij->j", rows, rows))[-rank:]
                self.misplaced += matrix.size * float(np.sum(1 / np.maximum(energies, _LEAST_ENERGY)))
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


def survey(
    chain: ArrayChain,
    widths: Sequence[int],
    *,
    start: Cores | None = None,
    rng: np.random.Generator | None = None,
    ranks: Sequence[int] | None = None,
    least_passes: int = 2,
    most_passes: int = _MOST_PASSES,
) -> TrainChain:
    """The array projected on a train of ranks `widths`.

    It starts from `start`, or from directions drawn by `rng`, or else from a sample of the array. It ends
    when the components up to `ranks` have settled at the cut; by default, all that stand above the noise.
    """
    observations = chain.observations
    left, right = _Half(chain, widths, ranks, left=True), _Half(chain, widths, ranks, left=False)
    known, sought = (left, right) if left.cells <= right.cells else (right, left)
    if start is None and rng is None and known.widths[0] < known.cells:
        known.fit(_sampled_rows(chain, known, sought))
    else:
        known.widen(start, rng or fixed_generator())
    edge = (math.sqrt(left.cells) + math.sqrt(right.cells)) ** 2
    energies, shortfall = np.zeros(left.widths[0]), math.inf
    for number in range(1, most_passes + 1):
        centre = sought.fit(chain.project(*known.in_chain_order(), sought.axes))
        known, sought = sought, known
        before, energies = energies, np.linalg.svd(centre, compute_uv=False) ** 2
        lost = observations.energy - float(energies.sum())
        variance = max(lost / observations.count, observations.epsilon)
        if len(energies) == sought.cells:  # That pass was made with a complete basis.
            shortfall = 0.0
            break
        wanted = ranks[chain.cut - 1] if ranks else max(1, int(np.count_nonzero(energies > edge * variance)))
        # Each pass shrinks what a component still lacks by the ratio of the weakest one to itself.
        rises = np.abs(energies - before)[:wanted]
        lacking = rises @ (energies[-1] / np.maximum(energies[:wanted], variance))
        allowed = _SHORTFALL * _parameters_at(chain, widths, wanted) * variance
        if number >= least_passes and lacking <= allowed:
            shortfall = lacking
            break
    first = right.cores[0]
    centred = (centre.T if known.left else centre) @ first.reshape(len(first), -1)
    cores = [*mirror(left.cores), centred.reshape(first.shape), *right.cores[1:]]
    if cancels(observations, lost, degrees_of_freedom(chain.sizes, widths)):
        lost, shortfall = chain.residual(cores), math.inf
    copy = TrainChain(observations, chain.order, cores, max(lost, 0.0))
    # Only directions to spare show how much the noise has held the others back.
    if ranks and rng is None and chain.source.size > TINY_CELLS:
        copy.shortfall = shortfall + (left.misplaced + right.misplaced) * variance**2
    return copy


def split_directly(chain: ArrayChain, ranks: Sequence[int]) -> list[Array]:
    """A small array in main memory as frames and a last core: the TT-SVD, from Gram matrices."""
    cores, left = [], 1
    rest, unit = safe_to_square(chain.source.array.transpose(chain.order), chain.observations.unit)
    for size, rank in zip(chain.shape, ranks, strict=False):
        rest = rest.reshape(left * size, -1)
        basis = leading_rows(rest.T, rank)
        cores.append(basis.T.reshape(left, size, rank))
        rest, left = basis @ rest, rank
    return [*cores, rest[:, :, None] / unit]


def _sampled_rows(chain: ArrayChain, whole: _Half, thinned: _Half) -> Array:
    """Some rows of the unfolding, `(rows, cells of whole)`, in the engine's units."""
    width = whole.widths[0]
    count = max(2 * width, min(thinned.cells // _THINNING, _SAMPLE_CELLS // whole.cells))
    (sample,) = chain.source.compute(Sample.of_fibres(chain.source.shape, thinned.axes, count))
    rows = sample.transpose(*thinned.axes, *whole.axes).reshape(-1, whole.cells)
    rows /= chain.observations.unit
    return dithered(rows, width)


def _parameters_at(chain: ArrayChain, widths: Sequence[int], rank: int) -> int:
    return degrees_of_freedom(chain.sizes, [min(width, rank) for width in widths])
