"""Moments of the matrix von Mises-Fisher distribution, by Butler and Wood's Laplace approximation.

An n×p frame U with density ∝ exp(tr FᵀU), where F = P diag(z) Qᵀ, has the normaliser ₀F₁(n/2; diag(z)²/4).
With v = n/2 and yᵢ = zᵢ/(v + √(v² + zᵢ²)),

    log ₀F₁ ≈ Σᵢ [v log(1 − yᵢ²) + zᵢyᵢ] − ½ Σ_{i≤j} log(1 − yᵢ²yⱼ²).

On clean data z passes 1e30, so nothing here subtracts numbers of that size, or takes 1 − y from y.
"""

from typing import NamedTuple

import numpy as np

from bayestensor.foundations.typing import Array


class FrameMoments(NamedTuple):
    shrinkage: Array
    """f, the exact gradient of the approximate log ₀F₁. The mean of the frame is P diag(f) Qᵀ."""
    shortfall: Array
    """1 − f, accurate where f rounds to 1."""
    divergence: float
    """The KL divergence from the uniform distribution, z·f − log ₀F₁."""


def frame_moments(n_rows: int, concentrations: Array) -> FrameMoments:
    """The moments of an `n_rows`×p frame whose parameter has the singular values `concentrations`."""
    half = n_rows / 2
    radius, y, gap, pair_gaps = _saddle(half, concentrations)
    pairs = y * y / pair_gaps
    correction = gap / (2 * radius) * y * (pairs.sum(axis=1) + pairs.diagonal())
    logs = np.log(pair_gaps)
    divergence = concentrations @ correction - half * np.log(gap).sum() + (logs.sum() + logs.trace()) / 4
    return FrameMoments(y + correction, gap / (1 + y) - correction, float(divergence))


def column_costs(n_rows: int, concentrations: Array) -> Array:
    """What each column, joining those before it, adds to Σz − log ₀F₁: the price of leaving it uncertain."""
    half = n_rows / 2
    _, y, gap, pair_gaps = _saddle(half, concentrations)
    return concentrations * gap / (1 + y) - half * np.log(gap) + np.tril(np.log(pair_gaps)).sum(axis=1) / 2


def row_costs(n_rows: Array, concentrations: Array) -> Array:
    """What one more row adds to that price, to leading order: `(len(n_rows), p)`, a share per column."""
    half = n_rows[:, None] / 2
    return np.log((half + np.hypot(half, concentrations)) / (2 * half)) / 2


def _saddle(half: float, concentrations: Array) -> tuple[Array, Array, Array, Array]:
    """√(v² + z²), y, 1 − y² and the matrix 1 − yᵢ²yⱼ²."""
    radius = np.hypot(half, concentrations)
    total = half + radius
    y = concentrations / total
    gap = 2 * half / total
    return radius, y, gap, gap[:, None] * (y * y) + gap
