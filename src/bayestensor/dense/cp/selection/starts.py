"""Starting loadings, from a small Tucker core of the data."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from bayestensor.dense.cp.inference.products import full_array, outer_columns
from bayestensor.dense.cp.inference.sweeps import Fit, Settings, ascend, started_at
from bayestensor.dense.cp.inference.weighted import WeightedArray
from bayestensor.dense.cp.selection.core_fit import fit_core
from bayestensor.dense.data.products import Compression, Sample
from bayestensor.dense.data.sources import Source
from bayestensor.foundations.typing import Array

_SPARE_DIRECTIONS = 2
# An array with more cells is first reduced along its longest axes, on bases from a sample of its fibres.
_MOST_CELLS_WHOLE = 2**21
_SAMPLED_FIBRES = 1000
_CLEAR = 0.02
# Two starts have reached the same fit if their residual sums of squares are this close.
_TIE = 0.003
_MOST_STARTS = 8
# The sweeps of one start, and the multiplications that they may take if that allows fewer.
_MOST_SWEEPS = 150
_MOST_WORK = 1e9


def spectral_start(data: WeightedArray, rank: int, settings: Settings, rng: np.random.Generator) -> Fit:
    """The best least-squares fit to the core, from as many starts as it takes to be sure of it.

    The weights enter only by marking the gaps.
    """
    filled = _filled(data, settings)
    core, bases = tucker_core(filled, data.unit, rank + _SPARE_DIRECTIONS, rng)
    energy, edges = (filled.norm / data.unit) ** 2, np.cumsum([0, *data.shape])
    stacked = np.zeros((max(core.shape), edges[-1]))
    for basis, start in zip(bases, edges, strict=False):
        stacked[: basis.shape[1], start : start + len(basis)] = basis.T
    # What lies outside the core is noise, and tells how much of the sum of squares one unit of the ELBO is.
    variance = max(energy - np.vdot(core, core), 1e-13 * energy) / filled.size
    least_gain = variance * settings.tol * rank * edges[-1] / 100
    n_sweeps = int(np.clip(_MOST_WORK / (core.size * rank * core.ndim), 10, _MOST_SWEEPS))

    problem = core.ravel(), np.array(core.shape), stacked, edges
    fits: list[tuple[Array, float]] = []
    # With gaps the core is only near that of the data, and its best fit is worth less.
    for number in range(_MOST_STARTS if filled is data.source else _MOST_STARTS // 2):
        if number % 2:
            matrices = [
                rng.random((size, rank)) - (not sign) / 2
                for size, sign in zip(data.shape, settings.nonnegative, strict=True)
            ]
        else:
            matrices = [basis @ part for basis, part in zip(bases, _by_pencil(core, rank, rng), strict=True)]
            matrices = made_feasible(matrices, settings.nonnegative)
        start = np.ascontiguousarray(np.vstack(matrices).T)
        fits.append(fit_core(*problem, start, np.array(settings.nonnegative), least_gain, n_sweeps))
        fits.sort(key=lambda fit: -fit[1])
        matrices, explained = np.split(fits[0][0].T, edges[1:-1]), fits[0][1]
        # No other components can be better if even the faintest direction of these dwarfs what is left.
        faintest = np.linalg.eigvalsh(math.prod(matrix.T @ matrix for matrix in matrices))[0]
        is_clear = np.vdot(core, core) - explained < _CLEAR * faintest
        if is_clear or (fits[1:] and explained - fits[1][1] <= _TIE * (energy - explained)):
            break
    matrices = made_feasible(matrices, settings.nonnegative)
    if filled is not data.source:
        return started_at(data, matrices)
    return started_at(data, matrices, max(energy - explained, 0) / (energy or 1))


def tucker_core(
    source: Source, unit: float, width: int, rng: np.random.Generator
) -> tuple[Array, list[Array]]:
    """The array on at most `width` orthonormal directions along each axis, and those, `(size, width)`."""
    shape = list(source.shape)
    axes = sorted(range(len(shape)), key=lambda axis: (shape[axis], axis), reverse=True)
    wide, samples = width + width // 2, {}
    for axis in axes:
        if math.prod(shape) > _MOST_CELLS_WHOLE and shape[axis] > wide:
            others = [other for other in axes if other != axis]
            samples[axis], shape[axis] = Sample.of_fibres(source.shape, others, _SAMPLED_FIBRES), wide
    bases = [np.empty(0)] * len(shape)
    if samples:
        for axis, fibres in zip(samples, source.compute(*samples.values()), strict=True):
            bases[axis] = _range(_unfolded(fibres, axis) / unit, wide, rng)
    is_whole = type(source) is Source and not samples
    core = (
        source.array
        if is_whole
        else source.compute(Compression({axis: bases[axis].T for axis in samples}))[0]
    )
    core = core / np.float64(unit)
    for axis in axes:
        matrix = _unfolded(core, axis)
        basis = _range(matrix, width, rng)
        bases[axis] = bases[axis] @ basis if axis in samples else basis
        core = np.moveaxis(
            (basis.T @ matrix).reshape(-1, *core.shape[:axis], *core.shape[axis + 1 :]), 0, axis
        )
    return np.ascontiguousarray(core), bases


def made_feasible(matrices: Sequence[Array], nonnegative: Sequence[bool]) -> list[Array]:
    """With the signs that leave the least to cut off on the non-negative axes, and even sizes."""
    norms = np.array([np.linalg.norm(matrix, axis=0) for matrix in matrices])
    sizes = norms.prod(axis=0) ** (1 / len(matrices))
    sizes = np.maximum(sizes, 1e-8 * sizes.max() or 1.0)
    signs = np.array([np.where((matrix * np.abs(matrix)).sum(axis=0) < 0, -1, 1) for matrix in matrices])
    if not all(nonnegative):
        signs[nonnegative.index(False)] *= signs.prod(axis=0)
    feasible = []
    for matrix, norm, sign, is_nonnegative in zip(matrices, norms, signs, nonnegative, strict=True):
        units = np.where(norm > 0, matrix * sign / np.where(norm > 0, norm, 1), len(matrix) ** -0.5)
        feasible.append(sizes * (np.maximum(units, 0) if is_nonnegative else units))
    return feasible


def _filled(data: WeightedArray, settings: Settings) -> Source:
    """The data with a rank-one model in its gaps."""
    if data.count == data.source.size:
        return data.source
    assert data.weights.cells is not None
    level = started_at(data, [np.ones((size, 1)) for size in data.shape])
    free = settings._replace(nonnegative=(False,) * len(data.shape), max_iter=2)
    first, *others = ascend(data, level, free).means
    filled = full_array([first * data.unit, *others])
    np.copyto(filled, data.source.array, where=data.weights.cells > 0)
    return Source(filled)


def _unfolded(array: Array, axis: int) -> Array:
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)


def _range(matrix: Array, width: int, rng: np.random.Generator) -> Array:
    """Up to `width` orthonormal columns that hold most of a matrix, the most important first."""
    if len(matrix) <= 4 * width:
        return np.linalg.eigh(matrix @ matrix.T)[1][:, : -width - 1 : -1]
    basis = np.linalg.qr(matrix @ rng.standard_normal((matrix.shape[1], min(2 * width, matrix.shape[1]))))[0]
    return np.linalg.svd(matrix @ (basis.T @ matrix).T, full_matrices=False)[0][:, :width]


def _by_pencil(core: Array, rank: int, rng: np.random.Generator) -> list[Array]:
    """The decomposition that diagonalises two random mixtures of the core's slices (Leurgans, Ross and Abel).

    It is exact without noise. Where no two axes can hold the rank, the loadings are random.
    """
    matrices = [rng.standard_normal((size, rank)) for size in core.shape]
    first, second, *others = np.argsort([-size for size in core.shape], kind="stable")
    if core.shape[second] < rank:
        return matrices
    stack = core.transpose(first, second, *others)
    slices = stack[:rank, :rank].reshape(rank, rank, -1)
    mixtures = rng.standard_normal((slices.shape[2], 2))
    mixtures[0, 0] += 4  # The leading slice is the likeliest to have an inverse.
    with contextlib.suppress(np.linalg.LinAlgError):
        values, vectors = np.linalg.eig(np.linalg.solve(slices @ mixtures[:, 0], slices @ mixtures[:, 1]).T)
        vectors = np.where(values.imag < 0, vectors.imag, vectors.real)
        parts = np.linalg.solve(vectors, _unfolded(stack[:, :rank], 1)).reshape(
            rank, len(stack), *stack.shape[2:]
        )
        # Each part is one component on the remaining axes.
        for place, axis in enumerate([first, *others], 1):
            unfolded = np.moveaxis(parts, place, 1).reshape(rank, core.shape[axis], -1)
            matrices[axis] = np.linalg.eigh(unfolded @ unfolded.mT)[1][:, :, -1].T
        rest = outer_columns([matrices[axis] for axis in [first, *others]]).reshape(rank, -1)
        matrices[second] = np.linalg.solve(rest @ rest.T, rest @ _unfolded(stack, 1).T).T
    return matrices
