"""Tensor train algebra on lists of cores, each `(r_left, n, r_right)`, in chain order.

Nothing here validates or changes its input. Running products are rescaled by powers of two, which is
exact, so that chains of hundreds of cores neither overflow nor underflow.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bayestensor.foundations.typing import Array

type Cores = Sequence[Array]

_BLOCK_NUMBERS = 2**18
_LARGE_MATRIX = 2**12
_LARGE_SLICE = 2**9


def mirror(cores: Cores) -> list[Array]:
    """The same train, read from its other end."""
    return [core.transpose(2, 1, 0) for core in reversed(cores)]


def merge(cores: Cores) -> Array:
    """Consecutive cores as one, `(r_left, n₁·n₂·…, r_right)`."""
    if len(cores) == 1:
        return cores[0]
    *sizes, total = itertools.accumulate(math.log(core.shape[1]) for core in cores)
    cut = 1 + min(range(len(sizes)), key=lambda at: abs(sizes[at] - total / 2))
    left, right = merge(cores[:cut]), merge(cores[cut:])
    product = left.reshape(-1, left.shape[2]) @ right.reshape(right.shape[0], -1)
    return product.reshape(left.shape[0], -1, right.shape[2])


def full(cores: Cores) -> Array:
    """The whole array, with its axes in chain order."""
    return merge(cores).reshape([core.shape[1] for core in cores])


def split(array: Array, rtol: float) -> list[Array]:
    """A whole array as a train along its axes, within `rtol` times its norm (the TT-SVD)."""
    cores, rest = [], array.reshape(1, -1)
    for size in array.shape[:-1]:
        unfolded = rest.reshape(len(rest) * size, -1)
        frame = _leading_frame(unfolded, rtol**2 / (array.ndim - 1), None)
        cores.append(frame.reshape(len(rest), size, -1))
        rest = frame.T @ unfolded
    return [*cores, rest[:, :, None]]


def values_at(cores: Cores, indices: Array) -> Array:
    """The cells `(n,)` at `indices`, `(n, M)` in chain order."""
    slices, indices = [], indices.astype(np.intp)
    for core, column in zip(cores, indices.T, strict=True):
        if 0 < len(column) < core.shape[1]:  # Only the slices that are asked for are worth laying out.
            core, column[:] = core[:, column], np.arange(len(column))
        slices.append(np.ascontiguousarray(core.transpose(1, 0, 2)))
    block = cells_at_a_time(slices)
    values = np.empty(len(indices))
    for start in range(0, len(indices), block):
        rows = indices[start : start + block]
        product = slices[0].take(rows[:, 0], axis=0)
        for mode in range(1, len(slices)):
            product = times_slices(product, slices[mode], rows[:, mode])
        values[start : start + block] = product[:, 0, 0]
    return values


def cells_at_a_time(slices: Cores) -> int:
    """For `times_slices`: what stays in the cache, or enough that many rows share each large slice."""
    numbers = (core[0].size if core[0].size < _LARGE_SLICE else core.shape[2] // 16 for core in slices)
    return max(1, _BLOCK_NUMBERS // max(*numbers, 1))


def times_slices(rows: Array, slices: Array, positions: Array) -> Array:
    """Each of the `rows` `(n, 1, r)` times its own slice. Rows that share a large slice go in one product."""
    if slices[0].size < _LARGE_SLICE:
        return rows @ slices.take(positions, axis=0)
    product = np.empty((len(rows), 1, slices.shape[2]))
    order = np.argsort(positions)
    for group in np.split(order, 1 + np.flatnonzero(np.diff(positions[order]))):
        product[group, 0] = rows[group, 0] @ slices[positions[group[0]]]
    return product


def add(first: Cores, second: Cores) -> list[Array]:
    """The sum of two trains. Its ranks are the sums of theirs."""
    if len(first) == 1:
        return [first[0] + second[0]]
    total = [np.concatenate([first[0], second[0]], axis=2)]
    for a, b in zip(first[1:-1], second[1:-1], strict=True):
        left, size, right = a.shape
        core = np.zeros((left + b.shape[0], size, right + b.shape[2]))
        core[:left, :, :right] = a
        core[left:, :, right:] = b
        total.append(core)
    return [*total, np.concatenate([first[-1], second[-1]], axis=0)]


def multiply(first: Cores, second: Cores) -> list[Array]:
    """The element-wise product of two trains. Its ranks are the products of theirs."""
    product = []
    for a, b in zip(first, second, strict=True):
        (left, size, right), (other_left, _, other_right) = a.shape, b.shape
        if other_right == right == 1:
            core = a[:, None] * b
        elif other_left == left == 1:
            core = a[..., None] * b[:, :, None]
        else:
            # Spreading the small factors first gives the large product a long inner loop.
            core = a.reshape(left, 1, -1).repeat(other_right, 2) * b.repeat(right, 1).reshape(other_left, -1)
        product.append(core.reshape(left * other_left, size, -1))
    return product


def dot(first: Cores, second: Cores) -> float:
    """The sum of the element-wise product."""
    overlap, exponent = np.ones((1, 1)), 0
    for a, b in zip(first, second, strict=True):
        half = (overlap @ b.reshape(b.shape[0], -1)).reshape(-1, b.shape[2])
        overlap, shift = _rescaled(a.reshape(-1, a.shape[2]).T @ half)
        exponent += shift
    return float(np.ldexp(overlap[0, 0], exponent))


def norm(cores: Cores) -> float:
    """The Frobenius norm. Unlike `√dot`, it stays accurate for the difference of two close trains."""
    factors, exponent = _right_factors(cores[1:])
    first, shift = _rescaled(cores[0][0] @ factors[0] if factors else cores[0])
    return float(np.ldexp(math.sqrt(np.vdot(first, first)), exponent + shift))


def contract(cores: Cores, weights: Mapping[int, Array]) -> list[Array] | float:
    """Weighted sums over the modes at the chain positions in `weights`.

    A vector `(n,)` removes its mode; a matrix `(k, n)` leaves it with length k. With no mode left, the
    result is a number.
    """
    weighted = [weights[mode] @ core if mode in weights else core for mode, core in enumerate(cores)]
    return absorb_matrices(weighted)


def absorb_matrices(chain: Cores) -> list[Array] | float:
    """Multiply the matrices in a chain of cores and matrices into the cores beside them."""
    kept: list[Array] = []
    leading, exponent = np.ones((1, 1)), 0
    for link in chain:
        if link.ndim == 3:
            kept.append(link if kept else np.tensordot(leading, link, 1))
            continue
        if kept:
            kept[-1], shift = _rescaled(kept[-1] @ link)
        else:
            leading, shift = _rescaled(leading @ link)
        exponent += shift
    return _times_power_of_two(kept, exponent) if kept else float(np.ldexp(leading[0, 0], exponent))


def left_orthogonalize(
    cores: Cores, qr: Callable[[Array], tuple[Array, Array]] = np.linalg.qr
) -> tuple[list[Array], int]:
    """Cores whose unfoldings `(r_left·n, r_right)` have orthonormal columns, all but the last.

    Also returns an exponent: the train is the returned one times `2**exponent`.
    """
    result, carried, exponent = [], np.ones((1, 1)), 0
    for core in cores[:-1]:
        frame, triangle = qr(_unfolded_after(carried, core))
        result.append(frame.reshape(len(carried), core.shape[1], -1))
        carried, shift = _rescaled(triangle)
        exponent += shift
    last, shift = _rescaled(np.tensordot(carried, cores[-1], 1))
    return [*result, last], exponent + shift


def truncate(cores: Cores, rtol: float, max_ranks: Sequence[int] | None = None) -> list[Array]:
    """The train at the lowest ranks, bond by bond, that keep the error within `rtol` times its norm.

    Each bond is projected on the leading left singular vectors of its unfolding. Those need only the
    triangular factor of the chain to its right, so that no orthogonal factor is ever formed.
    """
    factors, _ = _right_factors(cores[1:])
    share = rtol**2 / max(len(factors), 1)
    result, carried, exponent = [], np.ones((1, 1)), 0
    for bond, (core, factor) in enumerate(zip(cores, factors, strict=False)):
        unfolded, shift = _rescaled(_unfolded_after(carried, core))
        exponent += shift
        frame = _leading_frame(unfolded @ factor, share, None if max_ranks is None else max_ranks[bond])
        result.append(frame.reshape(len(carried), core.shape[1], -1))
        carried = frame.T @ unfolded
    last = _unfolded_after(carried, cores[-1]).reshape(len(carried), -1, 1)
    return _times_power_of_two([*result, last], exponent)


def _leading_frame(matrix: Array, share: float, max_rank: int | None) -> Array:
    """The fewest left singular vectors that lose at most `share` of the matrix's sum of squares."""
    if matrix.shape[1] > 2 * len(matrix):
        matrix = _triangle(matrix.T).T  # Square, with the same left singular vectors and values.
    if matrix.size >= _LARGE_MATRIX and matrix.any():
        # The Gram matrix is several times faster, but blind to small singular values: check its answer.
        energies, vectors = np.linalg.eigh(matrix.T @ matrix)
        rank = _rank_needed(energies, max(share, len(energies) * np.finfo(float).eps))
        frame = matrix @ (vectors[:, -rank:] / np.sqrt(energies[-rank:]))[:, ::-1]
        frame = frame @ (1.5 * np.eye(rank) - 0.5 * (frame.T @ frame))  # A Newton step to orthonormality.
        lost = frame @ (frame.T @ matrix) - matrix
        if np.vdot(lost, lost) <= share * energies.sum():
            return frame[:, :max_rank]
    vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
    return vectors[:, : _rank_needed(values[::-1] ** 2, share)][:, :max_rank]


def _rank_needed(ascending_energies: Array, share: float) -> int:
    tails = ascending_energies.cumsum()
    return max(1, int(np.count_nonzero(tails > share * tails[-1])))


def _triangle(matrix: Array) -> Array:
    """R of the QR factorisation, without the `triu` that takes half of NumPy's time on a small matrix."""
    n_columns = matrix.shape[1]
    reflectors = np.linalg.qr(matrix, mode="raw")[0].T[:n_columns]
    return reflectors * _upper_mask(*reflectors.shape)


@functools.lru_cache(maxsize=32)
def _upper_mask(n_rows: int, n_columns: int) -> Array:
    return ~np.tri(n_rows, n_columns, -1, dtype=bool)


def _unfolded_after(matrix: Array, core: Array) -> Array:
    """`matrix` times the core's left bond, unfolded to `(rows·n, r_right)`."""
    return (matrix @ core.reshape(core.shape[0], -1)).reshape(-1, core.shape[2])


def _right_factors(cores: Cores) -> tuple[list[Array], int]:
    """For each core, L such that the chain from it onward is a multiple of L times orthonormal rows.

    The multiple for the first core is `2**exponent`.
    """
    factors: list[Array] = []
    factor, exponent = np.ones((1, 1)), 0
    for core in reversed(cores):
        wide = (core.reshape(-1, core.shape[2]).dot(factor) if factors else core).reshape(len(core), -1)
        factor, shift = _rescaled(_triangle(wide.T).T)
        factors.append(factor)
        exponent += shift
    return factors[::-1], exponent


def _rescaled(array: Array) -> tuple[Array, int]:
    """`array / 2**exponent` with its largest magnitude far from overflow and underflow, and that exponent."""
    if 1e-20 < np.vdot(array, array) < 1e20:
        return array, 0
    exponent = math.frexp(np.abs(array).max())[1]
    return np.ldexp(array, -exponent), exponent


def _times_power_of_two(cores: Cores, exponent: int) -> list[Array]:
    """The train times `2**exponent`, shared evenly among the cores."""
    each, extra = divmod(exponent, len(cores))
    return [np.ldexp(core, each + (mode < extra)) for mode, core in enumerate(cores)]
