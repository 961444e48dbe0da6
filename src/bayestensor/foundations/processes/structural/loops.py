"""The compiled filter and smoother of a sum of processes.

The method is that of `kalman`, but the R values u = Hx are sums of states. The transition is block diagonal,
and comes as a band (D, 3): row i holds its elements from column `first[i]` on.
"""

from typing import NamedTuple

import numpy as np

from bayestensor.foundations.runtime.compiled import compiled
from bayestensor.foundations.typing import Array

BAND = 3


class Layout(NamedTuple):
    """For each of D states. Processes of one state come last."""

    first: Array
    """The first state of its process."""
    order: Array
    """How many states that has."""
    component: Array


class Path(NamedTuple):
    """The system along S sites, between which there are G distinct steps."""

    step: Array
    """(S,) the one that leads to each site."""
    gaps: Array
    """(G,) with 0 for the infinite one."""
    transition: Array
    """(G, D, 3)"""
    transposed: Array
    noise: Array
    loadings: Array
    """(S, D) each state's element of H."""


class Trace(NamedTuple):
    """What the filter leaves at each site. P is the predicted covariance of the state, and S = HPHᵀ."""

    predicted_mean: Array
    """(S, D)"""
    predicted_covariance: Array
    """(S, D, D)"""
    cross: Array
    """(S, R, D) HP."""
    inverse: Array
    """(S, R, R) (I + ΛS)⁻¹."""
    information: Array
    """(S, R, R) (I + ΛS)⁻¹ Λ."""
    evidence: Array
    """(S, R) (I + ΛS)⁻¹ (η − Λu)."""
    mean: Array
    """(S, R) of u, filtered."""
    covariance: Array
    """(S, R, R) of u, filtered."""


def empty_trace(n_sites: int, width: int, size: int) -> Trace:
    square = (width, width)
    shapes = [(size,), (size, size), (width, size), square, square, (width,), (width,), square]
    return Trace(*(np.empty((n_sites, *shape)) for shape in shapes))


@compiled
def _move(layout: Layout, band: Array, vector: Array, matrix: Array, new_vector: Array, new: Array) -> None:
    """Write Bv and BMBᵀ. `band` is (3, D) here."""
    first, order, _ = layout
    size, n_coupled = len(first), 0
    while n_coupled < size and order[n_coupled] > 1:
        n_coupled += 1
    for i in range(size):
        weight = band[0, i]
        new_vector[i] = weight * vector[i]
        for j in range(size):
            new[i, j] = weight * band[0, j] * matrix[i, j]
    for i in range(n_coupled):
        new_vector[i] = 0.0
        new[i] = 0.0
        for k in range(order[i]):
            weight, source = band[k, i], first[i] + k
            new_vector[i] += weight * vector[source]
            for j in range(size):
                new[i, j] += weight * band[0, j] * matrix[source, j]
        for j in range(n_coupled):
            total = 0.0
            for k in range(order[i]):
                for m in range(order[j]):
                    total += band[k, i] * band[m, j] * matrix[first[i] + k, first[j] + m]
            new[i, j] = total
        for j in range(n_coupled, size):
            new[j, i] = new[i, j]


@compiled
def filter_sites(
    layout: Layout, path: Path, precision: Array, shift: Array, mean: Array, covariance: Array, trace: Trace
) -> float:
    """Advance `mean` (D,) and `covariance` (D, D) in place through sites with `precision` (S, R, R).

    Returns their log normaliser, less half the log determinants of `trace.inverse`.
    """
    first, order, component = layout
    size, width = len(mean), shift.shape[1]
    observe, pulled, lost = np.zeros((width, size)), np.zeros((width, size)), np.zeros((size, size))
    block, system = np.zeros((width, width)), np.zeros((width, width))
    value, surprise, log_normaliser = np.zeros(width), np.zeros(width), 0.0
    transitions = path.transition.transpose(0, 2, 1).copy()
    for s in range(len(shift)):
        step, site, cross, inverse = path.step[s], precision[s], trace.cross[s], trace.inverse[s]
        expected, predicted = trace.predicted_mean[s], trace.predicted_covariance[s]
        _move(layout, transitions[step], mean, covariance, expected, predicted)
        value[:] = 0.0
        for i in range(size):
            for k in range(order[i]):
                predicted[i, first[i] + k] += path.noise[step, i, k]
            observe[component[i], i] = path.loadings[s, i]
            value[component[i]] += path.loadings[s, i] * expected[i]
        np.dot(observe, predicted, cross)
        np.dot(cross, observe.T, block)
        np.dot(site, block, system)
        for i in range(width):
            system[i, i] += 1.0
            surprise[i] = shift[s, i]
            for j in range(width):
                surprise[i] -= site[i, j] * value[j]
        if width == 1:
            inverse[0, 0] = 1 / system[0, 0]
        else:
            inverse[:] = np.linalg.inv(system)
        information, evidence = trace.information[s], trace.evidence[s]
        np.dot(inverse, site, system)
        for i in range(width):
            for j in range(width):
                information[i, j] = 0.5 * (system[i, j] + system[j, i])
        np.dot(block, inverse, trace.covariance[s])
        np.dot(inverse, surprise, evidence)
        np.dot(block, evidence, surprise)
        for i in range(width):
            trace.mean[s, i] = value[i] + surprise[i]
            log_normaliser += 0.5 * (evidence[i] * value[i] + shift[s, i] * trace.mean[s, i])
        np.dot(evidence, cross, mean)
        np.dot(information, cross, pulled)
        np.dot(cross.T, pulled, lost)
        for i in range(size):
            mean[i] += expected[i]
            for j in range(size):
                covariance[i, j] = predicted[i, j] - lost[i, j]
    return log_normaliser


@compiled
def smooth_sites(
    layout: Layout, path: Path, trace: Trace, slope: Array, curvature: Array, sums: Array, drift: Array
) -> None:
    """Run back through filtered sites, turning `trace.mean` and `trace.covariance` into the posterior's.

    `slope` r (D,) and `curvature` N (D, D) are the first and the negated second derivative of the later
    sites' log normaliser by the filtered mean; they advance in place. `sums` (2, G, D, 3) gains the bands of
    rrᵀ and N for each step, and `drift` (D, 3) that of gap × (raᵀ + (rrᵀ − N) P), at the predicted a and P.
    """
    first, order, component = layout
    size, width = len(slope), trace.mean.shape[1]
    observe, bent, pulled = np.zeros((width, size)), np.zeros((width, size)), np.zeros((width, size))
    later, left, both = np.zeros((width, width)), np.zeros((width, width)), np.zeros((width, width))
    pull, reply, smoothed = np.zeros(width), np.zeros(width), np.zeros(size)
    new_slope, new_curvature = np.zeros(size), np.zeros((size, size))
    transposed = path.transposed.transpose(0, 2, 1).copy()
    for s in range(len(path.step) - 1, -1, -1):
        step, cross, inverse, information = (
            path.step[s],
            trace.cross[s],
            trace.inverse[s],
            trace.information[s],
        )
        loadings, predicted = path.loadings[s], trace.predicted_covariance[s]
        np.dot(cross, slope, pull)
        np.dot(cross, curvature, bent)
        np.dot(bent, cross.T, later)
        np.dot(pull, inverse, reply)
        np.dot(later, inverse, left)
        np.dot(inverse.T, left, both)
        for i in range(width):
            trace.mean[s, i] += reply[i]
            for j in range(width):
                trace.covariance[s, i, j] -= both[i, j]

        np.dot(information, pull, reply)
        np.dot(later, information, left)
        np.dot(information, left, both)
        np.dot(information, bent, pulled)
        for j in range(size):
            own = component[j]
            observe[own, j] = loadings[j]
            new_slope[j] = slope[j] + loadings[j] * (trace.evidence[s, own] - reply[own])
            for i in range(width):
                pulled[i, j] -= 0.5 * (information[i, own] + both[i, own]) * loadings[j]
        np.dot(pulled.T, observe, new_curvature)
        for i in range(size):
            own, loading = component[i], loadings[i]
            for j in range(size):
                new_curvature[i, j] = curvature[i, j] - new_curvature[i, j] - loading * pulled[own, j]

        np.dot(predicted, new_slope, smoothed)
        for i in range(size):
            for k in range(order[i]):
                other = first[i] + k
                sums[0, step, i, k] += new_slope[i] * new_slope[other]
                sums[1, step, i, k] += new_curvature[i, other]
                total = new_slope[i] * (trace.predicted_mean[s, other] + smoothed[other])
                for j in range(size):
                    total -= new_curvature[i, j] * predicted[other, j]
                drift[i, k] += path.gaps[step] * total
        _move(layout, transposed[step], new_slope, new_curvature, slope, curvature)
        # Rounding leaves an asymmetry that the recursion would amplify.
        for i in range(size):
            for j in range(i):
                curvature[i, j] = curvature[j, i]
