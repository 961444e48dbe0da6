"""Independent Matérn processes, each around an unknown level, as one linear stochastic system.

A component is u = level + z, with level ~ N(0, 1) and z a Matérn process. Its state is u, the derivatives
of z in units of the decay rate, and the level. State k of component c stands at k·R + c, so the first R
states are the values of the R components.
"""

from functools import cache
from math import comb, factorial
from typing import NamedTuple

import numpy as np

from bayestensor.foundations.typing import Array


class StateSpace(NamedTuple):
    """For R components of n states each, D = R·n. Over a gap, t = rate × gap."""

    rate: Array
    """(R,) √(2ν) / length scale."""
    variance: Array
    """(R,) of z."""
    transition_terms: Array
    """(n, n, n): a component's transition is terms[0] + e⁻ᵗ Σₖ tᵏ terms[k + 1]."""
    noise_terms: Array
    """(2n − 3, n, n): its process noise is variance × Σₖ terms[k] P(k + 1, 2t), P the incomplete gamma."""
    drift: Array
    """(D, D) the derivative of the mean state with respect to t."""
    stationary: Array
    """(D, D) the prior covariance of the state."""
    varying: Array
    """(D, D) the part of it that is not the levels'."""


def matern_system(nu: float, lengthscale: Array, variance: Array) -> StateSpace:
    transition_terms, noise_terms, drift = _unit_system(nu)
    # The static term is the projection onto the level, which is also the level's own covariance.
    level = transition_terms[0] @ transition_terms[0].T
    identity = np.eye(len(variance))
    varying = _per_component(noise_terms.sum(axis=0), identity * variance)
    return StateSpace(
        np.sqrt(2 * nu) / lengthscale,
        variance,
        transition_terms,
        noise_terms,
        _per_component(drift, identity),
        varying + _per_component(level, identity),
        varying,
    )


def reversal(system: StateSpace) -> Array:
    """The sign that each state takes when the axis runs backwards: odd derivatives flip."""
    signs = (-1.0) ** np.arange(len(system.transition_terms))
    signs[-1] = 1.0
    return np.repeat(signs, len(system.rate))


def _per_component(block: Array, scales: Array) -> Array:
    size = len(block) * len(scales)
    return (block[:, None, :, None] * scales[None, :, None, :]).reshape(size, size)


@cache
def unit_matern(nu: float) -> tuple[Array, Array, Array]:
    """The drift of z's own states, and the terms of its transition and process noise."""
    order = round(nu + 0.5)
    drift = np.eye(order, k=1)
    drift[-1] -= [comb(order, k) for k in range(order)]
    # The drift has the single eigenvalue −1, so its exponential is e⁻ᵗ times a short polynomial.
    powers = np.stack([np.linalg.matrix_power(drift + np.eye(order), k) / factorial(k) for k in range(order)])
    noise = np.zeros((2 * order - 1, order, order))
    for i, j in np.ndindex(order, order):
        noise[i + j] += factorial(i + j) / 2 ** (i + j + 1) * np.outer(powers[i][:, -1], powers[j][:, -1])
    return drift, powers, noise / noise[:, 0, 0].sum()


@cache
def _unit_system(nu: float) -> tuple[Array, Array, Array]:
    drift, powers, noise = unit_matern(nu)
    order = len(drift)
    embed = np.eye(order + 1, order)
    deviation = embed.T.copy()
    deviation[0, -1] = -1.0
    static = np.eye(order + 1) - embed @ deviation
    return np.stack([static, *embed @ powers @ deviation]), embed @ noise @ embed.T, embed @ drift @ deviation
