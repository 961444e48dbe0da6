"""Factorisations that stay accurate when the singular values span many decades."""

import numpy as np

from bayestensor.foundations.typing import Array

# LAPACK's default SVD divides and conquers above this many columns, and then loses the small values.
_MOST_COLUMNS_KEPT_GRADED = 25
# The least ratio of eigenvalues that a matrix with squared singular values still resolves well.
_LEAST_RATIO = 1e-11
_LARGEST_CHEAP_GRAM = 200
_POWER_STEPS = 2


def graded_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin SVD of a tall matrix whose columns fall in size, each value accurate relative to itself."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    if len(values) > _MOST_COLUMNS_KEPT_GRADED and values[-1] < _LEAST_RATIO * values[0]:
        from scipy.linalg import svd

        frame, triangle = np.linalg.qr(matrix)
        left, values, right = svd(triangle, lapack_driver="gesvd", check_finite=False)
        left = frame @ left
    return left, values, right


def leading_rows(matrix: Array, count: int) -> Array:
    """`count` orthonormal rows that hold about as much of `matrix` as any can. It has at least that many."""
    n_rows, n_columns = matrix.shape
    if count == n_columns:
        return np.eye(count)
    if count == n_rows:
        return orthonormal_rows(matrix)
    if min(matrix.shape) <= max(_LARGEST_CHEAP_GRAM, 4 * count):
        tall = n_rows >= n_columns
        values, vectors = np.linalg.eigh(matrix.T @ matrix if tall else matrix @ matrix.T)
        if values[-count] > _LEAST_RATIO * values[-1]:
            leading = vectors[:, -count:].T
            return leading if tall else (leading @ matrix) / np.sqrt(values[-count:, None])
    return _leading_rows_by_iteration(matrix, count)


def orthonormal_rows(matrix: Array) -> Array:
    return np.linalg.qr(matrix.T)[0].T


def _leading_rows_by_iteration(matrix: Array, count: int) -> Array:
    if matrix.shape[0] < matrix.shape[1]:
        return orthonormal_rows(_leading_rows_by_iteration(matrix.T, count) @ matrix)
    width = min(matrix.shape[1], count + count // 2 + 4)
    rows = fixed_generator().standard_normal((width, matrix.shape[1]))
    for _ in range(_POWER_STEPS):
        image = orthonormal_rows(rows @ matrix.T)
        rows = np.linalg.svd(image @ matrix, full_matrices=False)[2]
    return rows[:count]


def fixed_generator() -> np.random.Generator:
    """Random directions that are the same in every fit, so that a fit depends on its data alone."""
    return np.random.Generator(np.random.PCG64(_SKETCH_SEED))


_SKETCH_SEED = np.random.SeedSequence(int.from_bytes(b"sketch"))
