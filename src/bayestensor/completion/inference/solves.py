"""Factorising and inverting many positive definite matrices, each within the cache, on all cores.

NumPy's stacked routines have no triangular inverse and make a pass through main memory for each step, and
SciPy's hold the interpreter lock. So these loops call SciPy's LAPACK themselves. To LAPACK, the lower
triangle of a matrix in C order is the upper one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from bayestensor.foundations import packed
from bayestensor.foundations.runtime.compiled import compiled
from bayestensor.foundations.runtime.threads import borrowed_threads, in_threads
from bayestensor.foundations.typing import Array

# Multiplications that go to a thread at once: a few milliseconds.
_BATCH_WORK = 3 * 10**7
# Up to this side, BLAS stays on the caller's thread of its own accord.
_SMALL_SIDE = 16
_EPSILON, _LARGEST_RAISE = float(np.finfo(float).eps), 1e4
_FLAGS = np.frombuffer(b"UNLR", np.uint8)


class Solved(NamedTuple):
    means: Array
    covariances: Array
    """Paired."""
    log_determinants: Array
    """Of the covariances' roots."""


def solve_paired(precisions: Array, shifts: Array, left_prior: Array, right_prior: Array) -> Solved:
    """Gaussians over slices, from their paired precisions plus `left_prior` ⊗ `right_prior`."""
    solved = Solved(np.empty(shifts.shape), np.empty(precisions.shape), np.empty(len(shifts)))
    sides = left_prior, right_prior, packed.positions(len(left_prior)), packed.positions(len(right_prior))
    in_batches(
        lambda at: _solve_paired(precisions[at], shifts[at], *sides, *(part[at] for part in solved)),
        *shifts.shape,
    )
    return solved


def inverse_root(matrices: Array) -> Array:
    """The inverse of each positive definite matrix's Cholesky factor."""
    return _roots(matrices, inverted=True)


def cholesky(matrices: Array) -> Array:
    return _roots(matrices, inverted=False)


def raised_roots(stack: Array, *, inverted: bool) -> tuple[Array, Array]:
    """Cholesky factors or their inverses, on this thread, and the share by which each diagonal was raised.

    It is raised by its own rounding error, so that a direction lost in rounding counts as poorly known
    rather than as a negative variance.
    """
    roots, raises = np.empty(stack.shape), np.empty(len(stack))
    _fill_roots(np.ascontiguousarray(stack), inverted, roots, raises)
    return roots, raises


def in_batches(work: Callable[[slice], Any], count: int, side: int) -> list[Any]:
    """Share out `count` matrices of this `side` among the threads."""
    step = math.ceil(_BATCH_WORK / (side + _SMALL_SIDE) ** 3)
    if count <= step and side <= _SMALL_SIDE:
        return [work(slice(None))]
    with borrowed_threads():
        return list(in_threads(work, [slice(start, start + step) for start in range(0, count, step)]))


def _roots(matrices: Array, *, inverted: bool) -> Array:
    stack = matrices.reshape(-1, *matrices.shape[-2:])
    parts = in_batches(lambda at: raised_roots(stack[at], inverted=inverted)[0], *stack.shape[:2])
    return np.concatenate(parts).reshape(matrices.shape)


def _routine(module: str, name: str, n_arguments: int) -> Any:
    """Linked by name, since a loop that holds an address cannot be cached. All arguments are addresses."""
    symbol = f"bayestensor_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.{module}", name))
    return types.ExternalFunction(symbol, types.void(*[types.intp] * n_arguments))


_potrf, _lauum = (_routine("cython_lapack", name, 5) for name in ("dpotrf", "dlauum"))
_trtri, _trmm = _routine("cython_lapack", "dtrtri", 6), _routine("cython_blas", "dtrmm", 11)


@compiled
def _factorise(matrix: Array, factor: Array, integers: Array) -> float:
    """Lower triangles `(R, R)`. Returns the share by which the diagonal was raised."""
    side, at = len(matrix), np.intp(integers.ctypes.data)
    integers[0], rounding = side, 8 * side * _EPSILON
    while rounding <= _LARGEST_RAISE:
        for i in range(side):
            for j in range(i):
                factor[i, j] = matrix[i, j]
            factor[i, i] = matrix[i, i] + rounding * abs(matrix[i, i])
        _potrf(_FLAGS.ctypes.data, at, factor.ctypes.data, at, at + 4)
        if integers[1] == 0:
            return rounding
        # On noise-free data the sums behind these matrices can cancel, and leave a larger error.
        rounding *= 100
    raise np.linalg.LinAlgError("A precision matrix is not positive definite.")


@compiled
def _invert(factor: Array, integers: Array, signs: Array) -> None:
    """Small diagonal blocks, then pairs of them by two products: three times as fast as LAPACK's own."""
    side, first, at = len(factor), np.intp(factor.ctypes.data), np.intp(integers.ctypes.data)
    flags, sign = np.intp(_FLAGS.ctypes.data), np.intp(signs.ctypes.data)
    upper, plain, left, right = flags, flags + 1, flags + 2, flags + 3
    integers[0], width = side, _SMALL_SIDE
    for start in range(0, side, width):
        integers[1] = min(width, side - start)
        _trtri(upper, plain, at + 4, first + 8 * start * (side + 1), at, at + 8)
    while width < side:
        for start in range(0, side - width, 2 * width):
            integers[1], integers[2] = width, min(width, side - start - width)
            top = first + 8 * start * (side + 1)
            coupling, bottom = top + 8 * width * side, top + 8 * width * (side + 1)
            _trmm(left, upper, plain, plain, at + 4, at + 8, sign, top, at, coupling, at)
            _trmm(right, upper, plain, plain, at + 4, at + 8, sign + 8, bottom, at, coupling, at)
        width *= 2


@compiled
def _workspace() -> tuple[Array, Array]:
    """LAPACK takes its numbers by address: three integers, and 1 and −1."""
    signs = np.empty(2)
    signs[0], signs[1] = 1.0, -1.0
    return np.empty(3, np.int32), signs


@compiled
def _fill_roots(matrices: Array, inverted: bool, roots: Array, raises: Array) -> None:
    integers, signs = _workspace()
    for s in range(len(matrices)):
        raises[s] = _factorise(matrices[s], roots[s], integers)
        if inverted:
            _invert(roots[s], integers, signs)
        for i in range(roots.shape[1]):
            for j in range(i + 1, roots.shape[1]):
                roots[s, i, j] = 0.0


@compiled
def _solve_paired(
    precisions: Array,
    shifts: Array,
    left_prior: Array,
    right_prior: Array,
    left_pairs: Array,
    right_pairs: Array,
    means: Array,
    covariances: Array,
    log_determinants: Array,
) -> None:
    """Precisions and covariances `(S, P_left · P_right)`; shifts and means `(S, R)`."""
    left, right, side = len(left_prior), len(right_prior), shifts.shape[1]
    n_pairs, matrix, root = right * (right + 1) // 2, np.empty((side, side)), np.empty((side, side))
    integers, signs = _workspace()
    for s in range(len(shifts)):
        for a in range(left):
            for c in range(a + 1):
                block = precisions[s, left_pairs[a, c] * n_pairs :]
                for b in range(right):
                    row = matrix[a * right + b, c * right :]
                    for d in range(right):
                        row[d] = block[np.uintp(right_pairs[b, d])] + left_prior[a, c] * right_prior[b, d]
        _factorise(matrix, root, integers)
        _invert(root, integers, signs)

        log_determinants[s] = 0.0
        for i in range(side):
            white = means[s, i] = 0.0
            for j in range(i + 1):
                white += root[i, j] * shifts[s, j]
            for j in range(i + 1):
                means[s, j] += root[i, j] * white
            log_determinants[s] += math.log(root[i, i])

        at = np.intp(integers.ctypes.data)
        _lauum(_FLAGS.ctypes.data, at, root.ctypes.data, at, at + 4)
        for a in range(left):
            for c in range(a + 1):
                part = root[a * right :, c * right :]
                for b in range(right):
                    row = covariances[s, left_pairs[a, c] * n_pairs + right_pairs[b, b] :]
                    for d in range(right - b):
                        row[d] = part[b + d, b] if a == c else (part[b + d, b] + part[b, b + d]) / 2
