"""The least-squares train in two or three thin passes, where just the given ranks stand out of white noise.

A product with the array costs by its width, so the chain is cut where that is least, and carries no spare
directions. Those show how far an iteration has to go; under white noise, the noise level says it instead.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestensor.dense.data.chains import ArrayChain, TrainChain
from bayestensor.dense.linalg import LARGEST_CHEAP_GRAM, fixed_generator, graded_svd, qr
from bayestensor.dense.selection.halves import THINNING, Half, halves
from bayestensor.dense.train.shapes import degrees_of_freedom
from bayestensor.dense.train.sweeps import cancels
from bayestensor.foundations.typing import Array

# In noise variances per parameter: what the train may lack, and what a fit to the sample may, whose own
# noise costs it one.
_SHORTFALL, _SAMPLE_SHORTFALL = 5e-4, 0.1
_MOST_PASSES = 6
_MOST_STEPS = 4
_SPARE = 4
# A product of width w takes as long as w + 8 multiplications a cell; the eigenvectors of an n×n matrix, as
# 1800 n² multiplications.
_READING, _EIGENVECTORS = 8, 1800
_MOST_PROJECTED = 2**22
# Below this share of a matrix's sum of squares, its Gram matrix does not resolve the noise.
_LEAST_NOISE = 1e-9


class _Unclear(Exception):
    """A spectrum is not that of so many components in white noise."""


class Copy(NamedTuple):
    chain: TrainChain
    shortfall: float
    """About what it lacks of the data's best train, as a sum of squares."""


def clear_copy(chain: ArrayChain, ranks: Sequence[int]) -> Copy | None:
    """The array projected on a train of these ranks. None if the signal is not clear, or nothing is saved."""
    options = [halves(chain, cut, ranks) for cut in range(1, len(chain.shape))]
    most = max(_MOST_PROJECTED, ranks[chain.cut - 1] * options[chain.cut - 1][1].cells)
    options = [
        [short, long]
        for short, long in options
        if 2 * short.widths[0] <= short.cells and long.widths[0] * long.cells <= most
    ]
    with contextlib.suppress(_Unclear):
        return _alternated(chain, ranks, *min(options, key=_work)) if options else None
    return None


def _alternated(chain: ArrayChain, ranks: Sequence[int], known: Half, sought: Half) -> Copy:
    observations, used = chain.observations, degrees_of_freedom(chain.sizes, ranks)
    known.fit(known.sampled(sought), splitter := _Splitter(ranks, _SAMPLE_SHORTFALL))
    expected = observations.count * splitter.variance * (1 + 3 * math.sqrt(2 / splitter.n_spare))
    if cancels(observations, expected, used):
        raise _Unclear
    before, splitter = None, _Splitter(ranks, _SHORTFALL)
    for _ in range(_MOST_PASSES):
        centre = sought.fit(known.projected(sought), splitter)
        energies = np.linalg.svd(centre, compute_uv=False) ** 2
        lost = observations.energy - float(energies.sum())
        variance = lost / (observations.count - used)
        known, sought = sought, known
        if before is not None:
            # What the sample missed may outweigh a component. It slows the passes, as the noise does.
            if (missed := max(lost - expected, 0.0)) > energies[-1] / 2:
                break
            floor = missed + variance * sum(core.size for core in sought.cores) / len(energies)
            lacking = float(np.abs(energies - before) @ (floor / energies))
            if lacking <= _SHORTFALL * used * variance:
                # Next to the cut a split is the best one. Further out, it has ignored the cores within.
                misplaced = sum(splitter.misplaced[bond] for bond in (*known.bonds[2:], *sought.bonds[2:]))
                copy = TrainChain(observations, chain.order, known.joined(centre, sought), lost)
                return Copy(copy, lacking + misplaced * variance**2)
        before = energies
    raise _Unclear


class _Splitter:
    """Splits each matrix at its bond's rank, and keeps what the latest ones have shown of the noise."""

    def __init__(self, ranks: Sequence[int], allowance: float) -> None:
        self.ranks, self.variance, self.n_spare = ranks, 0.0, 1
        self.allowance = allowance
        """What an iteration may lack, in noise variances per parameter."""
        self.misplaced = [0.0] * len(ranks)
        """What each split has lost to noise of variance 1, as a sum of squares."""

    def __call__(self, matrix: Array, bond: int) -> tuple[Array, Array]:
        rank, (n_rows, n_columns) = self.ranks[bond], matrix.shape
        if rank == n_columns:
            return np.eye(rank), matrix
        if rank == n_rows:
            frame, values, turn = graded_svd(matrix.T, rough=True)
            return frame.T, turn.T * values
        is_quicker = _iteration_work(matrix.shape, rank) < _gram_work(matrix.shape, rank)
        found = self._by_iteration(matrix, rank) if is_quicker else None
        basis, image, squares = found or self._by_gram(matrix, rank)
        # In an m×n matrix, that noise turns a component of energy e so that it loses m n / e.
        self.misplaced[bond] = matrix.size * float(np.sum(1 / squares))
        return basis, image

    def _by_gram(self, matrix: Array, rank: int) -> tuple[Array, Array, Array]:
        if min(matrix.shape) > max(2 * LARGEST_CHEAP_GRAM, 4 * rank):
            raise _Unclear
        is_tall = len(matrix) >= matrix.shape[1]
        squares, vectors = np.linalg.eigh(matrix.T @ matrix if is_tall else matrix @ matrix.T)
        self._noise_edge(squares[::-1], rank, matrix.shape, squares.sum())
        squares, vectors = squares[-rank:], vectors[:, -rank:]
        if is_tall:
            return vectors.T, matrix @ vectors, squares
        return (vectors / np.sqrt(squares)).T @ matrix, vectors * np.sqrt(squares), squares

    def _by_iteration(self, matrix: Array, rank: int) -> tuple[Array, Array, Array] | None:
        """None if a few steps are not enough."""
        flat = matrix.ravel("K")
        total, (n_rows, n_columns) = float(flat @ flat), matrix.shape
        image = fixed_generator().uniform(-1, 1, (rank + _SPARE, n_rows))
        for step in range(_MOST_STEPS):
            basis = qr((image @ matrix).T, rough=not step)[0].T
            image = basis @ matrix.T
            squares, turn = (each[..., ::-1] for each in np.linalg.eigh(image @ image.T))
            image = turn.T @ image
            if step:
                edge, squares = self._noise_edge(squares, rank, matrix.shape, total), squares[:rank]
                # Each product shrinks the noise of the random start by the ratio of its edge to a component.
                lacking = min(n_rows, n_columns) / _SPARE * squares @ (edge / squares) ** (2 * step + 1)
                if lacking <= self.allowance * rank * (n_rows + n_columns) * self.variance:
                    return turn[:, :rank].T @ basis, image[:rank].T, squares
        return None

    def _noise_edge(self, squares: Array, rank: int, shape: tuple[int, ...], total: float) -> float:
        """The highest squared singular value of the noise, if `rank` of these stand well clear of it."""
        short, long = sorted(size - rank for size in shape)
        rest = total - squares[:rank].sum()
        self.variance, self.n_spare = rest / (short * long), short * long
        level, edge = long * self.variance, (math.sqrt(short) + math.sqrt(long)) ** 2 * self.variance
        is_white = rest > _LEAST_NOISE * total and squares[rank] < 2 * edge
        if not is_white or squares[rank - 1] - level < 4 * (max(edge, squares[rank]) - level):
            raise _Unclear
        return edge


def _work(option: list[Half]) -> float:
    """Of the sample and of two or three passes, with their splits."""
    short, long = option
    rank = short.widths[0]
    passes = 2.5 * short.cells * long.cells * (_READING + max(rank, _READING))
    sample = _split_work(short, max(long.cells // THINNING, 2 * rank))
    return passes + sample + _split_work(short, rank) + 1.5 * _split_work(long, rank)


def _split_work(half: Half, n_rows: int) -> float:
    work, numbers, outer = 0.0, n_rows * half.cells, 1
    for size, rank in zip(half.sizes[::-1], half.widths[::-1], strict=True):
        shape = (numbers // (size * outer), size * outer)
        # And as much again as one product, to move these numbers and to merge the cores for the next pass.
        work += min(_gram_work(shape, rank), _iteration_work(shape, rank)) + numbers * (3 * _READING + rank)
        numbers, outer = shape[0] * rank, rank
    return work


def _gram_work(shape: tuple[int, ...], rank: int) -> float:
    short, long = sorted(shape)
    return short * long * (2 * _READING + short / 2 + rank) + _EIGENVECTORS * short**2


def _iteration_work(shape: tuple[int, ...], rank: int) -> float:
    width = rank + _SPARE
    if 2 * width > min(shape):
        return math.inf
    return 5 * math.prod(shape) * (_READING + width) + (_EIGENVECTORS + 32 * shape[1]) * width**2
