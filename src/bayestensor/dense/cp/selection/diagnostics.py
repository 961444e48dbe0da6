"""What chemometricians look at to judge a set of components."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayestensor.foundations.typing import Array

SAME = 0.95
"""The congruence from which two loadings count as equal (Lorenzo-Seva and ten Berge 2006)."""
_FAIR = 0.85
"""Their mark of a fair similarity."""
_SLIGHT = 0.1
_NARROW = 0.03
_IN_STEP = 0.98
# With fewer, two patterns over the samples are fairly similar by chance once in a hundred times.
_LEAST_SAMPLES = 8
_POWER_STEPS = 4


def unit_columns(matrix: Array) -> Array:
    """A column of zeros becomes a flat one."""
    norms = np.linalg.norm(matrix, axis=0)
    return np.where(norms > 0, matrix / np.where(norms > 0, norms, 1), len(matrix) ** -0.5)


def congruences(first: Array, second: Array) -> Array:
    """Tucker's congruence, without its sign, of each column of one matrix with each of the other."""
    return np.abs(unit_columns(first).T @ unit_columns(second))


def sizes_of(matrices: Sequence[Array]) -> Array:
    """The norm of each component."""
    return np.prod([np.linalg.norm(matrix, axis=0) for matrix in matrices], axis=0)


def similarities(matrices: Sequence[Array]) -> Array:
    """How far each pair of components agrees on all axes but one. At 1 the two add up to one component."""
    by_axis = np.sort([congruences(matrix, matrix) for matrix in matrices], axis=0)
    return np.triu(by_axis[1:].prod(axis=0), 1)


def has_split_component(matrices: Sequence[Array]) -> bool:
    """Whether two components are the same, or one is a slight correction to the shape of another."""
    cosines, sizes = similarities(matrices).clip(max=1), sizes_of(matrices)
    differences = np.minimum.outer(sizes, sizes) * np.sqrt(1 - cosines**2)
    is_slight = differences < _SLIGHT * np.maximum.outer(sizes, sizes)
    return bool(np.any((cosines >= SAME) | ((cosines >= _FAIR**2) & is_slight)))


def has_piece_of_ridge(matrices: Sequence[Array], residuals: Array, sample_axis: int) -> bool:
    """Whether a component is part of the scatter, any short piece of which is of rank one.

    A piece varies over the samples as the larger rest of its ridge does, which leads the residuals. It covers
    few positions, or else hides in the difference between two components with nearly proportional scores.
    """
    units = [unit_columns(matrix) for matrix in matrices]
    scores = units.pop(sample_axis)
    rows, pattern = np.moveaxis(residuals, sample_axis, 0).reshape(len(scores), -1), np.ones((len(scores), 1))
    for _ in range(_POWER_STEPS):
        pattern = unit_columns(rows @ (rest := rows.T @ pattern))
    is_narrow = math.prod(1 / (len(unit) * np.sum(unit**4, axis=0)) for unit in units) < _NARROW
    is_in_step = congruences(pattern, scores)[0] > _IN_STEP
    if np.any(is_narrow & is_in_step & (sizes_of(matrices) < np.linalg.norm(rest))):
        return True
    for first, second in np.argwhere(np.triu(congruences(scores, scores), 1) > _IN_STEP):
        pair = np.column_stack([scores[:, second], pattern])
        apart = pair - np.outer(scores[:, first], scores[:, first] @ pair)
        if len(scores) >= _LEAST_SAMPLES and congruences(apart, apart)[0, 1] > _FAIR:
            return True
    return False


def agreement(first: Sequence[Array], second: Sequence[Array]) -> float:
    """The least congruence, on any of these axes, of two models' components once they are matched."""
    by_axis = np.array([congruences(*pair) for pair in zip(first, second, strict=True)])
    return float(by_axis[:, *linear_sum_assignment(by_axis.prod(axis=0), maximize=True)].min())


def core_consistency(matrices: Sequence[Array], residuals: Array, precisions: Array) -> float:
    """Bro and Kiers' measure, in percent, of how little a free Tucker core would mix these components.

    Overlapping components leave some mixtures undetermined, and noise alone would ruin the measure there. So
    it counts only the mixtures that pass the universal threshold of Donoho and Johnstone.
    """
    axes = range(len(matrices))
    sizes = sizes_of(matrices) ** (1 / len(axes))
    precisions = np.broadcast_to(precisions, residuals.shape)
    scores, inverses = residuals * precisions / np.sqrt(precisions.mean()), []
    for axis, matrix in enumerate(matrices):
        # The nearest separable weights stand in for the true ones in the normal equations.
        roots = np.sqrt(precisions.mean(tuple(np.delete(axes, axis))) / precisions.mean() + 1e-12)[:, None]
        left, values, right = np.linalg.svd(roots * unit_columns(matrix) * sizes, full_matrices=False)
        scores = np.tensordot(scores, left / roots, (0, 0))
        inverses.append(right / np.maximum(values, 1e-8 * values[0] + 1e-30)[:, None])
    core = np.where(scores**2 > 2 * np.log(scores.size + 1), scores, 0) / np.sqrt(precisions.mean())
    for inverse in inverses:
        core = np.tensordot(core, inverse, (0, 0))
    return float(100 * (1 - np.vdot(core, core) / len(sizes)))
