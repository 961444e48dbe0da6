"""The compiled filter and smoother over one run of sites.

Site s multiplies the density by exp(ηᵀu − ½ uᵀΛu), where u is the first R of the D states. The filter is in
covariance form and the smoother in adjoint (Bryson-Frazier) form, so neither Λ nor the process noise is ever
inverted: Λ may be singular, and sites may nearly coincide.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestensor.foundations.processes.statespace import StateSpace
from bayestensor.foundations.runtime.compiled import compiled
from bayestensor.foundations.typing import Array

# After this many decay lengths nothing of the past is left in double precision.
_FORGOTTEN = 50.0
# Gaps that differ by less, as on a regular grid after rounding, share one transition.
_SAME_GAP = 1e-10


class Trace(NamedTuple):
    """What the filter leaves at each of S sites for the smoother. S is the predicted covariance of u."""

    predicted_mean: Array
    """(S, D)"""
    predicted_covariance: Array
    """(S, D, D)"""
    mean: Array
    """(S, R) of u, filtered."""
    gains: Array
    """(S, D, 2R) the filtered state's covariance with u, then its derivative by the predicted u."""
    evidence: Array
    """(S, R) (I + ΛS)⁻¹ (η − Λu), the site's own slope at the predicted u."""
    information: Array
    """(S, R, R) (I + ΛS)⁻¹ Λ, its curvature there."""


def empty_trace(n_sites: int, width: int, size: int) -> Trace:
    shapes = [(size,), (size, size), (width,), (size, 2 * width), (width,), (width, width)]
    return Trace(*(np.empty((n_sites, *shape)) for shape in shapes))


@compiled
def discretise(system: StateSpace, gap: float, transposed: Array, noise: Array, work: Array) -> None:
    """Write the nonzeros of the (D, D) transposed transition and process noise. `work` holds 16 numbers."""
    rate, variance, transition_terms, noise_terms = system[:4]
    width, n, top = len(rate), len(transition_terms), len(noise_terms)
    for c in range(width):
        t = min(rate[c] * gap, _FORGOTTEN)
        decay = math.exp(-t)
        # Poisson terms, whose tail sums are the incomplete gamma functions, free of cancellation at small t.
        term, tail = decay * decay, 1.0
        for k in range(top):
            work[k] = term
            tail -= term
            term *= 2 * t / (k + 1)
        if t < 0.25:
            tail, k = term, top
            while term > 1e-17 * tail:
                k += 1
                term *= 2 * t / k
                tail += term
        for k in range(top - 1, -1, -1):
            work[8 + k] = tail * variance[c]
            tail += work[k]
        work[0], work[1] = 1.0, decay
        for k in range(2, n):
            work[k] = work[k - 1] * t
        for i in range(n):
            for j in range(n):
                moved, added = 0.0, 0.0
                for k in range(n):
                    moved += work[k] * transition_terms[k, i, j]
                for k in range(top):
                    added += work[8 + k] * noise_terms[k, i, j]
                transposed[j * width + c, i * width + c] = moved
                noise[i * width + c, j * width + c] = added


@compiled
def _invert(matrix: Array, swaps: Array) -> float:
    """Invert in place by Gauss-Jordan elimination with row pivoting; return log |det|."""
    n = len(matrix)
    log_det, det = 0.0, 1.0
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if abs(matrix[i, k]) > abs(matrix[best, k]):
                best = i
        swaps[k] = best
        pivot = matrix[best, k]
        det *= abs(pivot)
        if det > 1e100:
            log_det, det = log_det + math.log(det), 1.0
        matrix[best, k] = 1.0
        scale = 1.0 / pivot
        for j in range(n):
            value = matrix[best, j] * scale
            matrix[best, j] = matrix[k, j]
            matrix[k, j] = value
        for i in range(n):
            if i != k:
                multiple = matrix[i, k]
                matrix[i, k] = 0.0
                for j in range(n):
                    matrix[i, j] -= multiple * matrix[k, j]
    for k in range(n - 1, -1, -1):
        other = int(swaps[k])
        if other != k:
            for i in range(n):
                matrix[i, k], matrix[i, other] = matrix[i, other], matrix[i, k]
    return log_det + math.log(det)


@compiled
def filter_sites(
    system: StateSpace,
    gaps: Array,
    precision: Array,
    shift: Array,
    mean: Array,
    covariance: Array,
    trace: Trace,
) -> float:
    """Advance `mean` (D,) and `covariance` (D, D) in place through the sites; return their log normaliser.

    `gaps` (S,) is each site's distance from the one before, `precision` (S, R(R+1)/2) its packed Λ and
    `shift` (S, R) its η.
    """
    predicted_means, predicted_covariances, means, gains, evidence, information = trace
    width, size = len(system.rate), len(mean)
    transposed, noise, moved = np.zeros((size, size)), np.zeros((size, size)), np.zeros((size, size))
    site, block, inverse = np.zeros((width, width)), np.zeros((width, width)), np.zeros((width, width))
    cross, pulled = np.zeros((width, size)), np.zeros((width, size))
    work, surprise = np.zeros(16), np.zeros(width)
    log_normaliser, last_gap = 0.0, -1.0
    for s in range(len(gaps)):
        if gaps[s] != last_gap and not abs(gaps[s] - last_gap) < _SAME_GAP * gaps[s]:
            last_gap = gaps[s]
            discretise(system, last_gap, transposed, noise, work)
        predicted = predicted_covariances[s]
        np.dot(covariance, transposed, moved)
        np.dot(transposed.T, moved, predicted)
        for i in range(size):
            total = 0.0
            for j in range(i % width, size, width):
                total += transposed[j, i] * mean[j]
                predicted[i, j] += noise[i, j]
            predicted_means[s, i] = total

        position = 0
        for i in range(width):
            for j in range(i, width):
                site[i, j] = site[j, i] = precision[s, position]
                block[i, j] = block[j, i] = predicted[i, j]
                position += 1
        np.dot(block, site, inverse)
        for i in range(width):
            inverse[i, i] += 1.0
        log_normaliser -= 0.5 * _invert(inverse, surprise)
        top = predicted[:width]
        np.dot(inverse, top, cross)
        np.dot(site, inverse, information[s])
        np.dot(site, cross, pulled)
        np.dot(pulled.T, top, moved)

        for i in range(width):
            total = shift[s, i]
            for j in range(width):
                total -= site[i, j] * predicted_means[s, j]
            surprise[i] = total
        for i in range(size):
            total = predicted_means[s, i]
            for j in range(width):
                total += cross[j, i] * surprise[j]
                gains[s, i, j] = cross[j, i]
                gains[s, i, width + j] = inverse[i, j] if i < width else -pulled[j, i]
            mean[i] = total
            for j in range(i, size):
                # The rows of u are a product, not a difference, so a sharp site cannot make them negative.
                covariance[i, j] = covariance[j, i] = (
                    cross[i, j] if i < width else predicted[i, j] - moved[i, j]
                )
        for i in range(width):
            total = 0.0
            for j in range(width):
                total += inverse[j, i] * surprise[j]
            evidence[s, i], means[s, i] = total, mean[i]
            log_normaliser += 0.5 * (total * predicted_means[s, i] + shift[s, i] * mean[i])
    return log_normaliser


@compiled
def smooth_sites(
    system: StateSpace,
    gaps: Array,
    trace: Trace,
    slope: Array,
    curvature: Array,
    mean: Array,
    second: Array,
    sums: Array,
) -> None:
    """Run back through filtered sites, writing E[u] to `mean` (S, R) and packed E[uuᵀ] to `second`.

    `slope` (D,) and `curvature` (D, D) are the first and the negated second derivative of the later sites'
    log normaliser with respect to the filtered mean; they advance in place. The rows of `sums` (3, R) gain
    its derivatives by each log variance and log length scale, and each component's degrees of freedom.
    """
    predicted_means, predicted_covariances, means, gains, evidence, information = trace
    rate, drift, stationary = system.rate, system.drift, system.stationary
    width, size = len(rate), len(slope)
    transposed, noise, moved = np.zeros((size, size)), np.zeros((size, size)), np.zeros((size, size))
    tall, blocks = np.zeros((size, 2 * width)), np.zeros((2 * width, 2 * width))
    work, pulled, transition = np.zeros(16), np.zeros(size), np.zeros((size, size))
    last_gap = -1.0
    for s in range(len(gaps) - 1, -1, -1):
        gain = gains[s]
        for i in range(width):
            value, pull = means[s, i], evidence[s, i]
            for j in range(size):
                value += gain[j, i] * slope[j]
                pull += gain[j, width + i] * slope[j]
            mean[s, i], pulled[i] = value, pull
        for i in range(width, size):
            pulled[i] = slope[i]
        np.dot(curvature, gain, tall)
        np.dot(gain.T, tall, blocks)
        position = 0
        for i in range(width):
            for j in range(i, width):
                second[s, position] = gain[j, i] - blocks[i, j] + mean[s, i] * mean[s, j]
                curvature[i, j] = curvature[j, i] = blocks[width + i, width + j] + information[s, i, j]
                position += 1
            for j in range(width, size):
                curvature[i, j] = curvature[j, i] = tall[j, width + i]

        if gaps[s] != last_gap and not abs(gaps[s] - last_gap) < _SAME_GAP * gaps[s]:
            last_gap = gaps[s]
            discretise(system, last_gap, transposed, noise, work)
            for i in range(size):
                for j in range(i % width, size, width):
                    transition[i, j] = transposed[j, i]
        for c in range(width):
            # A longer length scale is a shorter step in t, so its derivative is the drift of the prediction.
            drifted, explained, freedom = 0.0, 0.0, 0.0
            for i in range(c, size - width, width):
                for k in range(c, size, width):
                    explained += noise[i, k] * pulled[i] * pulled[k]
                    freedom += noise[i, k] * curvature[i, k]
                    if drift[i, k] != 0:
                        total = pulled[i] * predicted_means[s, k]
                        for j in range(size):
                            surplus = pulled[i] * pulled[j] - curvature[i, j]
                            total += surplus * (predicted_covariances[s, k, j] - stationary[k, j])
                        drifted += drift[i, k] * total
            t = rate[c] * gaps[s]
            sums[0, c] += 0.5 * (explained - freedom)
            sums[1, c] -= t * drifted if t < _FORGOTTEN else 0.0
            sums[2, c] += freedom

        np.dot(curvature, transition, moved)
        np.dot(transposed, moved, curvature)
        for i in range(size):
            total = 0.0
            for j in range(i % width, size, width):
                total += transposed[i, j] * pulled[j]
            slope[i] = total
