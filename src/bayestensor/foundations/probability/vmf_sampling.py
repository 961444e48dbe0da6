"""Draws from the matrix von Mises-Fisher distribution, whose density is ∝ exp(tr(FᵀU)) over UᵀU = I.

Rejection samplers for the whole frame accept exponentially seldom in the square of its width. Here a frame
is moved by exact conditional draws instead, which leave the distribution invariant and cost the same at any
concentration: each column given the others, then the angle between each pair of columns. In the basis of
F's right singular vectors those are nearly independent, so one pass forgets nearly all of where it began.
"""

import math

import numpy as np

from bayestensor.foundations.runtime.compiled import compiled
from bayestensor.foundations.typing import Array


def redraw_frames(frames: Array, parameters: Array, rng: np.random.Generator) -> Array:
    """Move each of the `frames` `(k, n, p)` by one pass that keeps vMF(`parameters[k]`) invariant."""
    basis = np.linalg.svd(parameters, full_matrices=False)[2]
    columns = basis @ frames.mT
    _redraw_columns(columns, basis @ parameters.mT, rng)
    return columns.mT @ basis


def redraw_shared_rotations(overlaps: Array, weights: Array, rng: np.random.Generator) -> Array:
    """Rotations R `(k, p, p)`, moved from the identity by one pass under ∝ exp(Σᵢ weightsᵢ (RᵀKR)ᵢᵢ).

    K is `overlaps` `(k, p, p)`, and `weights` is `(k, p)`. This turns the frames on both sides of a diagonal
    matrix together, which draws of one frame at a time can hardly do where two weights are close.
    """
    rows = np.tile(np.eye(overlaps.shape[1]), (len(overlaps), 1, 1))
    _turn_together(rows, np.ascontiguousarray(overlaps + overlaps.mT), np.ascontiguousarray(weights), rng)
    return rows.mT


@compiled
def _redraw_columns(frames: Array, targets: Array, rng: np.random.Generator) -> None:
    """In place. `frames` and `targets` are `(k, p, n)`: the columns of U and of F, as rows."""
    n_frames, width, height = frames.shape
    tangent = np.empty(height)
    for k in range(n_frames):
        frame, target = frames[k], targets[k]
        for j in range(width):
            _redraw_column(frame, j, target[j], tangent, rng)
        for i in range(width):
            for j in range(i):
                along = _dot(target[i], frame[i]) + _dot(target[j], frame[j])
                across = _dot(target[i], frame[j]) - _dot(target[j], frame[i])
                _rotate(frame[i], frame[j], _draw_angle(along, across, rng))


@compiled
def _redraw_column(frame: Array, j: int, target: Array, tangent: Array, rng: np.random.Generator) -> None:
    """Draw row j of `frame` `(p, n)` on the sphere that the other rows leave free."""
    width, height = frame.shape
    column = frame[j]
    for i in range(height):
        tangent[i] = target[i]
    concentration = _normalize_outside(tangent, frame, j)
    if concentration > 0:
        for i in range(height):
            column[i] = tangent[i]
    if height == width:
        if rng.random() * (1 + math.exp(-2 * concentration)) > 1:
            for i in range(height):
                column[i] = -column[i]
        return
    for i in range(height):
        tangent[i] = rng.standard_normal()
    _normalize_outside(tangent, frame, width)
    _rotate(column, tangent, _draw_deviation(concentration, height - width + 1, rng))


@compiled
def _turn_together(rows: Array, symmetric: Array, weights: Array, rng: np.random.Generator) -> None:
    """In place. `rows` `(k, p, p)` holds Rᵀ, `symmetric` is K + Kᵀ, and `weights` is `(k, p)`."""
    for k in range(len(rows)):
        turned = symmetric[k]  # Rᵀ(K + Kᵀ), kept in step with the rows.
        for i in range(rows.shape[1]):
            for j in range(i):
                contrast = (weights[k, i] - weights[k, j]) / 4
                along = contrast * (_dot(turned[i], rows[k, i]) - _dot(turned[j], rows[k, j]))
                across = contrast * 2 * _dot(turned[i], rows[k, j])
                angle = _draw_angle(along, across, rng) / 2
                _rotate(rows[k, i], rows[k, j], angle)
                _rotate(turned[i], turned[j], angle)


@compiled
def _draw_deviation(concentration: float, dimension: int, rng: np.random.Generator) -> float:
    """The angle between a vMF vector and its mode, by Wood's (1994) rejection sampler.

    It works in the gap 1 − cos, which keeps its precision at any concentration.
    """
    free = dimension - 1.0
    spread = free / (2 * concentration + math.hypot(2 * concentration, free))
    peak = 2 * spread / (1 + spread)
    while True:
        near = spread * rng.standard_gamma(free / 2)
        gap = 2 * near / (near + rng.standard_gamma(free / 2))
        envelope = (peak + gap - peak * gap) / (peak * (2 - peak))
        if concentration * (peak - gap) + free * math.log(envelope) >= math.log(1 - rng.random()):
            return 2 * math.asin(math.sqrt(gap / 2))


@compiled
def _draw_angle(along: float, across: float, rng: np.random.Generator) -> float:
    """An angle θ with density ∝ exp(along · cos θ + across · sin θ)."""
    deviation = _draw_deviation(math.hypot(along, across), 2, rng)
    return math.atan2(across, along) + (deviation if rng.random() < 0.5 else -deviation)


@compiled
def _normalize_outside(vector: Array, frame: Array, spared: int) -> float:
    """Project `vector` off the frame's rows but `spared`, scale it to length one, and return its length."""
    for _ in range(2):  # The second round removes the first one's rounding.
        for j in range(len(frame)):
            if j != spared:
                overlap = _dot(vector, frame[j])
                for i in range(len(vector)):
                    vector[i] -= overlap * frame[j, i]
    length = math.sqrt(_dot(vector, vector))
    if length > 0:
        for i in range(len(vector)):
            vector[i] /= length
    return length


@compiled
def _rotate(first: Array, second: Array, angle: float) -> None:
    cosine, sine = math.cos(angle), math.sin(angle)
    for i in range(len(first)):
        first[i], second[i] = cosine * first[i] + sine * second[i], cosine * second[i] - sine * first[i]


@compiled
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total
