"""Factorisations that stay accurate when the singular values span many decades."""

import contextlib

import numpy as np

from bayestensor.foundations.typing import Array

# LAPACK's default SVD divides and conquers above this many columns, and then loses the small values.
_MOST_COLUMNS_KEPT_GRADED = 25
# The least ratio of eigenvalues that a matrix with squared singular values still resolves well.
_LEAST_RATIO = 1e-11
_ROUGH_RATIO = 1e-5
LARGEST_CHEAP_GRAM = 200
_POWER_STEPS = 2
# A ratio of eigenvalues. Each step divides what a component lacks by its square.
_WIDE_GAP = 15
_EIGENVECTOR_WORK = 16
_DITHER = 1e-6
_LEAST_LARGE_MATRIX = 2**12
# A QR by Cholesky loses this factor of accuracy at most, and squares the columns' lengths.
_MOST_SKEW = 30
_REPAIRABLE_SKEW = 1e8
_LEAST_LENGTH = 1e-100
_SKETCH_SEED = np.random.SeedSequence(int.from_bytes(b"sketch"))


def graded_svd(matrix: Array, *, rough: bool = False) -> tuple[Array, Array, Array]:
    """The thin SVD of a tall matrix whose columns fall in size, each value accurate relative to itself.

    A `rough` one may lose five digits, which lets it come from the Gram matrix alone.
    """
    gram = matrix.T @ matrix if rough or _is_large(matrix) else None
    if rough and gram is not None and gram.diagonal().min() > _ROUGH_RATIO * gram[0, 0]:
        squares, vectors = np.linalg.eigh(gram)
        if squares[0] > max(_ROUGH_RATIO * squares[-1], _LEAST_LENGTH**2):
            values, turn = np.sqrt(squares[::-1]), vectors[:, ::-1]
            return matrix @ (turn / values), values, turn.T
    found = _by_cholesky(matrix, gram) if gram is not None and _is_large(matrix) else None
    core = matrix if found is None else found[2]
    left, values, right = np.linalg.svd(core, full_matrices=False)
    if len(values) > _MOST_COLUMNS_KEPT_GRADED and values[-1] < _LEAST_RATIO * values[0]:
        from scipy.linalg import svd

        left, values, right = svd(core, full_matrices=False, lapack_driver="gesvd", check_finite=False)
    return left if found is None else found[0] @ (found[1] @ left), values, right


def qr(matrix: Array, *, rough: bool = False) -> tuple[Array, Array]:
    """The thin QR factorisation. A large matrix takes two products instead, or four if its columns are skew.

    The frame of a `rough` one has the right span, but may be orthonormal to a few digits only.
    """
    found = _by_cholesky(matrix, matrix.T @ matrix, rough=rough) if _is_large(matrix) else None
    return np.linalg.qr(matrix) if found is None else (found[0] @ found[1], found[2])


def triangle_of(matrix: Array) -> Array:
    """R of the QR factorisation, times a matrix that is the identity to several digits."""
    found = _by_cholesky(matrix, matrix.T @ matrix, rough=True) if _is_large(matrix) else None
    return np.asarray(np.linalg.qr(matrix, mode="r")) if found is None else found[2]


def _by_cholesky(matrix: Array, gram: Array, *, rough: bool = False) -> tuple[Array, Array, Array] | None:
    """Two matrices whose product is Q, and R. A second round repairs what skew columns cost the first."""
    lengths = np.sqrt(gram.diagonal())
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        triangle = np.linalg.cholesky(gram / lengths / lengths[:, None]).T
        inverse = np.linalg.inv(triangle)
        skew = np.vdot(inverse, inverse) / len(lengths)
        if skew < _REPAIRABLE_SKEW and lengths.min() > _LEAST_LENGTH:
            inverse, triangle = inverse / lengths[:, None], triangle * lengths
            if rough or skew < _MOST_SKEW:
                return matrix, inverse, triangle
            frame = matrix @ inverse
            if found := _by_cholesky(frame, frame.T @ frame, rough=True):
                return frame, found[1], found[2] @ triangle
    return None


def _is_large(matrix: Array) -> bool:
    return matrix.size >= _LEAST_LARGE_MATRIX and matrix.shape[0] >= 2 * matrix.shape[1]


def leading_rows(matrix: Array, count: int, needed: int | None = None) -> Array:
    """`count` orthonormal rows that hold about as much of `matrix` as any can. It has at least that many.

    If only the first `needed` matter, and a wide gap follows them, they are found more quickly.
    """
    n_rows, n_columns = matrix.shape
    if count == n_columns:
        return np.eye(count)
    if count == n_rows:
        return orthonormal_rows(matrix)
    if needed and needed < count and (rows := _rows_before_a_gap(matrix, count, needed)) is not None:
        return rows
    if min(matrix.shape) <= max(LARGEST_CHEAP_GRAM, 4 * count):
        tall = n_rows >= n_columns
        values, vectors = np.linalg.eigh(matrix.T @ matrix if tall else matrix @ matrix.T)
        if values[-count] > _LEAST_RATIO * values[-1]:
            leading = vectors[:, -count:].T
            return leading if tall else (leading @ matrix) / np.sqrt(values[-count:, None])
    return _leading_rows_by_iteration(matrix, count)


def orthonormal_rows(matrix: Array) -> Array:
    return qr(matrix.T)[0].T


def _rows_before_a_gap(matrix: Array, count: int, needed: int) -> Array | None:
    """By subspace iteration with no rows to spare. None if there is no gap, or a Gram matrix costs less."""
    short, long = sorted(matrix.shape)
    if 2 * _POWER_STEPS * count * long > short * long / 2 + _EIGENVECTOR_WORK * short**2:
        return None
    rows = fixed_generator().uniform(-1, 1, (count, matrix.shape[1]))
    for _ in range(_POWER_STEPS):
        frame, squares, _ = graded_svd(((rows @ matrix.T) @ matrix).T)
        rows = frame.T
    return rows if _LEAST_RATIO * squares[0] < squares[-1] < squares[needed - 1] / _WIDE_GAP else None


def _leading_rows_by_iteration(matrix: Array, count: int) -> Array:
    if matrix.shape[0] < matrix.shape[1]:
        return orthonormal_rows(_leading_rows_by_iteration(matrix.T, count) @ matrix)
    width = min(matrix.shape[1], count + count // 2 + 4)
    rows = fixed_generator().standard_normal((width, matrix.shape[1]))
    for _ in range(_POWER_STEPS):
        image = orthonormal_rows(rows @ matrix.T)
        rows = graded_svd((image @ matrix).T)[0].T
    return rows[:count]


def safe_to_square(array: Array, unit: float) -> tuple[Array, float]:
    """The array and its unit; divided by it only if products of its cells might overflow or vanish."""
    return (array, unit) if 1e-50 < unit < 1e50 else (array / unit, 1.0)


def dithered(sample: Array, count: int) -> Array:
    """A sample of rows in the engine's units, with faint noise added in place to `count` of them.

    A sample can miss a feature altogether. Its spare directions are then random, and so overlap that feature.
    """
    sample[:count] += fixed_generator().uniform(-_DITHER, _DITHER, sample[:count].shape)
    return sample


def fixed_generator() -> np.random.Generator:
    """Random directions that are the same in every fit, so that a fit depends on its data alone."""
    return np.random.Generator(np.random.PCG64(_SKETCH_SEED))
