"""Compiled Gaussian conditionals of a target on its m neighbours.

The matrices are too small for BLAS, so `LANES` targets are worked side by side, along the last axis of every
work array, where the vector units can have them. Matrices are lower triangles, packed row by row, with the
target last. There are C kernels in D dimensions:

- `points` (C, n, D) and `targets` (C, q, D) are in units of each kernel's ranges;
- `caps` (C, D) bound a difference, which is how categories differ all alike;
- a kernel is `variance` × (1 + p(2 − p) ρ + p² ρ² / 3) exp(−ρ), where p is its `smooth`;
- `neighbours` (q, m) index the points, and are −1 where there are too few.
"""

import numpy as np

from bayestensor.foundations.runtime.compiled import compiled
from bayestensor.foundations.typing import Array

LANES = 64
# Of the field's variance: what the rounding of a kernel needs on the diagonal.
_JITTER = 1e-10
_ABSENT = 1e30
# In ranges. Any farther, a kernel is zero to rounding.
_FARTHEST = 64.0


@compiled
def _decay(distance: float) -> float:
    """exp(−distance) to 1e-13, as (exp(−distance / 128))¹²⁸. The library's does not run on vector units."""
    x = -distance / 128
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(7):
        value *= value
    return value


@compiled
def _gather(
    points: Array, noise: Array, targets: Array, neighbours: Array, first: int, at: Array, own: Array
) -> None:
    """Fill `at` (C, D, m + 1, LANES) and the neighbours' noise in `own`. Spare lanes repeat a target."""
    m = neighbours.shape[1]
    for lane in range(LANES):
        row = min(first + lane, len(neighbours) - 1)
        for i in range(m):
            j = max(neighbours[row, i], 0)
            own[i, lane] = noise[j] if neighbours[row, i] >= 0 else _ABSENT
            for c in range(at.shape[0]):
                for d in range(at.shape[1]):
                    at[c, d, i, lane] = points[c, j, d] - targets[c, row, d]


@compiled
def _factorise(
    at: Array, own: Array, variance: Array, smooth: Array, caps: Array, distances: Array, lower: Array
) -> None:
    """The Cholesky factor of the covariance, with its diagonal inverted; and each kernel's `distances`."""
    size, total, rest = len(own), variance.sum(), np.empty(LANES)
    for i in range(size):
        row = i * (i + 1) // 2
        covariances = lower[row : row + i].reshape(-1)
        covariances[:] = 0
        for c in range(len(variance)):
            # Where only the factor is wanted, every row's distances share one small buffer.
            squares = distances[c, row : row + i] if distances.shape[1] > size else distances[0, :i]
            _squared_distances(at[c], i, caps[c], squares)
            rho, height = squares.reshape(-1), variance[c]
            linear, square = smooth[c] * (2 - smooth[c]), smooth[c] ** 2 / 3
            for k in range(len(rho)):
                rho[k] = min(np.sqrt(rho[k]), _FARTHEST)
                covariances[k] += height * (1 + rho[k] * (linear + square * rho[k])) * _decay(rho[k])
        lower[row + i] = total
        for j in range(i + 1):
            other = j * (j + 1) // 2
            _remainder(lower, row + j, lower, row, lower, other, j, rest)
            if j < i:
                for lane in range(LANES):
                    lower[row + j, lane] = rest[lane] * lower[other + j, lane]
            else:
                for lane in range(LANES):
                    lower[row + i, lane] = 1 / np.sqrt(max(rest[lane], 0.0) + own[i, lane] + _JITTER * total)


@compiled
def _squared_distances(at: Array, i: int, caps: Array, out: Array) -> None:
    """From point i to each before it, two dimensions at a time."""
    out[:] = 0
    for d in range(0, len(caps), 2):
        e = min(d + 1, len(caps) - 1)
        cap, other_cap = caps[d] ** 2, caps[e] ** 2 if e > d else 0.0
        for j in range(i):
            for lane in range(LANES):
                first, second = at[d, i, lane] - at[d, j, lane], at[e, i, lane] - at[e, j, lane]
                out[j, lane] += min(first * first, cap) + min(second * second, other_cap)


@compiled
def _remainder(
    start: Array, at: int, left: Array, a: int, right: Array, b: int, count: int, out: Array
) -> None:
    """out = start[at] − Σ left[a + k] right[b + k] over `count` values of k."""
    for lane in range(LANES):
        out[lane] = start[at, lane]
    for k in range(0, count - 3, 4):
        i, j = np.uint64(a + k), np.uint64(b + k)
        one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
        for lane in range(LANES):
            out[lane] -= (
                left[i, lane] * right[j, lane]
                + left[i + one, lane] * right[j + one, lane]
                + left[i + two, lane] * right[j + two, lane]
                + left[i + three, lane] * right[j + three, lane]
            )
    for k in range(count - count % 4, count):
        for lane in range(LANES):
            out[lane] -= left[a + k, lane] * right[b + k, lane]


@compiled
def _solve(lower: Array, vector: Array, rest: Array) -> None:
    """vector ← L⁻¹ vector."""
    for i in range(len(vector)):
        row = i * (i + 1) // 2
        _remainder(vector, i, lower, row, vector, 0, i, rest)
        for lane in range(LANES):
            vector[i, lane] = rest[lane] * lower[row + i, lane]


@compiled
def _last_row(lower: Array, out: Array) -> None:
    """The last row of L⁻¹: (−weights, 1) over the conditional standard deviation."""
    out[:] = 0
    out[-1] = 1
    for i in range(len(out) - 1, -1, -1):
        row = i * (i + 1) // 2
        for lane in range(LANES):
            out[i, lane] *= lower[row + i, lane]
        for j in range(i):
            for lane in range(LANES):
                out[j, lane] -= lower[row + j, lane] * out[i, lane]


@compiled
def condition(
    points: Array,
    noise: Array,
    targets: Array,
    neighbours: Array,
    variance: Array,
    smooth: Array,
    caps: Array,
) -> tuple[Array, Array]:
    """The neighbours' kriging weights (q, m), and the variance (q,) that the field keeps at each target."""
    (n_targets, m), n_kernels = neighbours.shape, len(variance)
    n_pairs = (m + 1) * (m + 2) // 2
    at, own = np.zeros((n_kernels, points.shape[2], m + 1, LANES)), np.zeros((m + 1, LANES))
    distances, lower = np.empty((1, m + 1, LANES)), np.empty((n_pairs, LANES))
    weights, left, last = np.empty((n_targets, m)), np.empty(n_targets), np.empty((m + 1, LANES))
    for first in range(0, n_targets, LANES):
        _gather(points, noise, targets, neighbours, first, at, own)
        _factorise(at, own, variance, smooth, caps, distances, lower)
        _last_row(lower, last)
        for lane in range(min(LANES, n_targets - first)):
            left[first + lane] = last[m, lane] ** -2
            for i in range(m):
                weights[first + lane, i] = -last[i, lane] / last[m, lane]
    return weights, left


@compiled
def score(
    points: Array,
    noise: Array,
    rows: Array,
    neighbours: Array,
    variance: Array,
    smooth: Array,
    caps: Array,
    products: Array,
    mean: Array,
    spread: Array,
    fixed: Array,
) -> tuple[Array, Array, Array]:
    """For the points in `rows`, whose values have this `mean` and variance `spread`: each one's expected log
    density given its neighbours (q,), its gradient (q, P), and the Fisher information (P, P) of them all.

    Each kernel has parameters for its log variance, the logit of its smoothness, and each of the
    `products` (·, 2): a pair of
    dimensions whose product of differences is added to ρ². The last parameter is the log of the noise,
    but for its `fixed` part.
    """
    (n_targets, m), n_kernels, each = neighbours.shape, len(variance), 2 + len(products)
    n_pairs, n_parameters, targets = (m + 1) * (m + 2) // 2, n_kernels * each + 1, points[:, rows]
    at, own = np.zeros((n_kernels, points.shape[2], m + 1, LANES)), np.zeros((m + 1, LANES))
    distances, lower = np.empty((n_kernels, n_pairs, LANES)), np.empty((n_pairs, LANES))
    last, white, pull = np.empty((m + 1, LANES)), np.empty((m + 1, LANES)), np.empty((m + 1, LANES))
    free = np.empty((m + 1, LANES))
    changes, rest = np.empty((n_parameters, m + 1, LANES)), np.empty(LANES)
    densities, gradient = np.empty(n_targets), np.empty((n_targets, n_parameters))
    information = np.zeros((n_parameters, n_parameters))
    for first in range(0, n_targets, LANES):
        used = min(LANES, n_targets - first)
        _gather(points, noise, targets, neighbours, first, at, own)
        for lane in range(LANES):
            row = min(first + lane, n_targets - 1)
            own[m, lane] = noise[rows[row]]
            for i in range(m + 1):
                j = rows[row] if i == m else max(neighbours[row, i], 0)
                white[i, lane], pull[i, lane] = mean[j], spread[j]
                free[i, lane] = noise[j] - fixed[j]
        _factorise(at, own, variance, smooth, caps, distances, lower)
        _last_row(lower, last)
        last[:, used:] = 0

        # With u the last row of L⁻¹, each parameter gives L⁻¹ (∂K) u.
        changes[:] = 0
        for c in range(n_kernels):
            _kernel_changes(
                at[c], distances[c], variance[c], smooth[c], caps[c], products, last, changes[c * each :]
            )
        for i in range(m + 1):
            for lane in range(LANES):
                changes[-1, i, lane] = free[i, lane] * last[i, lane] if own[i, lane] < _ABSENT else 0.0
                pull[i, lane] *= last[i, lane]
        for p in range(n_parameters):
            _solve(lower, changes[p], rest)
        _solve(lower, white, rest)
        _solve(lower, pull, rest)
        for i in range(m + 1):
            for lane in range(LANES):
                pull[i, lane] += white[m, lane] * white[i, lane]
        for lane in range(used):
            densities[first + lane] = np.log(last[m, lane]) - 0.5 * pull[m, lane]
        for p in range(n_parameters):
            for lane in range(LANES):
                rest[lane] = -0.5 * changes[p, m, lane] * (pull[m, lane] + 1)
            for i in range(m + 1):
                for lane in range(LANES):
                    rest[lane] += changes[p, i, lane] * pull[i, lane]
            for lane in range(used):
                gradient[first + lane, p] = rest[lane]
                changes[p, m, lane] *= np.sqrt(0.5)
        flat = changes.reshape(n_parameters, -1)
        information += flat @ flat.T
    return densities, gradient, information


@compiled
def _kernel_changes(
    at: Array,
    distances: Array,
    variance: float,
    smooth: float,
    caps: Array,
    products: Array,
    vector: Array,
    out: Array,
) -> None:
    """out[p] += (∂K / ∂p) vector, for one kernel's parameters."""
    value, slope, offsets = np.empty((2, LANES)), np.empty(LANES), np.empty((len(caps), LANES))
    linear, square = smooth * (2 - smooth), smooth**2 / 3
    for i in range(len(vector)):
        for lane in range(LANES):
            out[0, i, lane] += variance * vector[i, lane]
        for j in range(i):
            pair = i * (i + 1) // 2 + j
            for lane in range(LANES):
                rho = distances[pair, lane]
                decay = variance * _decay(rho) * (rho < _FARTHEST)
                value[0, lane] = (1 + rho * (linear + square * rho)) * decay
                value[1, lane] = 2 * smooth * (1 - smooth) * rho * (1 - smooth + smooth * rho / 3) * decay
                slope[lane] = (
                    -0.5 * decay * ((1 - smooth) ** 2 / (rho + 1e-100) + linear + square * (rho - 2))
                )
            for d in range(len(caps)):
                for lane in range(LANES):
                    offsets[d, lane] = max(min(at[d, i, lane] - at[d, j, lane], caps[d]), -caps[d])
            for p in range(2 + len(products)):
                change = min(p, 1)
                if p > 1:
                    a, b = products[p - 2, 0], products[p - 2, 1]
                    for lane in range(LANES):
                        value[1, lane] = slope[lane] * offsets[a, lane] * offsets[b, lane]
                for lane in range(LANES):
                    out[p, i, lane] += value[change, lane] * vector[j, lane]
                for lane in range(LANES):
                    out[p, j, lane] += value[change, lane] * vector[i, lane]
