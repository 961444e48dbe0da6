"""Least-squares CP of an array that is given as a small Tucker core and its bases.

A sweep takes microseconds, so that many starts can each be run to the end. The axes are stacked: columns
`edges[n]:edges[n + 1]` of `loadings` and `bases` are those of axis n, whose basis has `shape[n]` rows.
"""

import numpy as np

from bayestensor.foundations.runtime.compiled import compiled
from bayestensor.foundations.typing import Array

_PASSES = 4


@compiled
def fit_core(
    core: Array,
    shape: Array,
    bases: Array,
    edges: Array,
    loadings: Array,
    nonnegative: Array,
    least_gain: float,
    max_iter: int,
) -> tuple[Array, float]:
    """The loadings `(rank, all rows)`, and how much of the sum of squares they explain. `core` is flat."""
    best, previous, explained, run = loadings, loadings, -1e300, 0
    for _ in range(max_iter):
        trial, momentum = best.copy(), run / (run + 3)
        for r in range(len(trial)):
            for row in range(edges[1], edges[-1]):
                trial[r, row] += momentum * (best[r, row] - previous[r, row])
        reached = _sweep(core, shape, bases, edges, trial, nonnegative)
        if run and not reached > explained:
            run = 0
            continue
        gain, explained, previous, best, run = reached - explained, reached, best, trial, run + 1
        if not gain > (least_gain if run > 3 else 0):
            break
    return best, explained


@compiled
def _sweep(
    core: Array, shape: Array, bases: Array, edges: Array, loadings: Array, nonnegative: Array
) -> float:
    """Update each axis in place, a column at a time."""
    rank, n_axes = len(loadings), len(shape)
    reduced, grams = np.empty((n_axes, rank, len(bases))), np.empty((n_axes, rank, rank))
    for axis in range(1, n_axes):
        _reduce(bases, loadings, edges[axis], edges[axis + 1], reduced[axis], grams[axis])
    explained = 0.0
    for axis in range(n_axes):
        start, stop = edges[axis], edges[axis + 1]
        gram, targets = np.ones((rank, rank)), np.zeros((rank, stop - start))
        for r in range(rank):
            _add_projection(core, shape, reduced, r, axis, bases, start, targets[r])
            for other in range(n_axes):
                for s in range(rank * (other != axis)):
                    gram[r, s] *= grams[other, r, s]
        column = np.empty(stop - start)
        for _ in range(_PASSES):
            for r in range(rank):
                _update(gram, targets, loadings, r, start, nonnegative[axis], column)
        _reduce(bases, loadings, start, stop, reduced[axis], grams[axis])
        explained = 0.0
        for r in range(rank):
            explained += 2 * _dot(targets[r], loadings[r, start:stop]) - _dot(gram[r], grams[axis, r])
    return explained


@compiled
def _update(
    gram: Array, targets: Array, loadings: Array, r: int, start: int, nonnegative: bool, column: Array
) -> None:
    size = len(column)
    column.fill(0.0)
    _add(column, 1.0, targets[r])
    for s in range(len(gram)):
        if s != r:
            _add(column, -gram[r, s], loadings[s, start : start + size])
    # A column of zeros could never come back.
    scale, floor, own = 1 / (gram[r, r] + 1e-300), 1e-12 if nonnegative else -np.inf, loadings[r, start:]
    for row in range(size):
        own[row] = max(column[row] * scale, floor)


@compiled
def _add_projection(
    core: Array, shape: Array, reduced: Array, r: int, axis: int, bases: Array, start: int, total: Array
) -> None:
    """Add the array summed against component r on all other axes."""
    part = core
    for other in range(axis):
        size = len(part) // shape[other]
        summed = np.zeros(size)
        for index in range(shape[other]):
            _add(summed, reduced[other, r, index], part[index * size : (index + 1) * size])
        part = summed
    rest = np.ones(1)
    for other in range(len(shape) - 1, axis, -1):
        longer = np.zeros(shape[other] * len(rest))
        for index in range(shape[other]):
            _add(longer[index * len(rest) :], reduced[other, r, index], rest)
        rest = longer
    for index in range(shape[axis]):
        _add(total, _dot(rest, part[index * len(rest) :]), bases[index, start : start + len(total)])


@compiled
def _reduce(bases: Array, loadings: Array, start: int, stop: int, reduced: Array, gram: Array) -> None:
    """An axis's loadings on its basis, and their Gram matrix."""
    for r in range(len(loadings)):
        for index in range(len(bases)):
            reduced[r, index] = _dot(loadings[r, start:stop], bases[index, start:stop])
        for s in range(r + 1):
            gram[r, s] = gram[s, r] = _dot(loadings[r, start:stop], loadings[s, start:stop])


@compiled
def _add(total: Array, multiple: float, values: Array) -> None:
    for index in range(len(values)):
        total[index] += multiple * values[index]


@compiled
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total
