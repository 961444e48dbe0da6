"""The posterior of one axis's loadings given all the others, row by row.

A row a has the log likelihood aᵀb − aᵀGa/2, and each of its elements a normal prior around zero. In both
loops `grams` is `(rows or 1, pairs)` and packed, `targets` and `means` are `(rows, rank)`, and `priors` holds
the precisions `(rank,)`. They return the means, the packed covariances and the entropy.
"""

import math

import numpy as np

from bayestensor.foundations.runtime.compiled import compiled
from bayestensor.foundations.typing import Array

_NORMAL_ENTROPY = (math.log(2 * math.pi) + 1) / 2
# So many standard deviations from zero, a truncation changes nothing, or leaves an exponential tail.
_FAR = 8.0
_MOST_PASSES = 8
# A row has settled when no element moves by more than this many standard deviations.
_SETTLED = 0.05
_COLD = 1e8


@compiled
def normal_rows(grams: Array, targets: Array, priors: Array) -> tuple[Array, Array, float]:
    """Each row is jointly normal."""
    n_rows, rank = targets.shape
    means, covariances = np.zeros((n_rows, rank)), np.empty((n_rows, grams.shape[1]))
    matrix, entropy, log_determinant = np.empty((rank, rank)), 0.0, 0.0
    for row in range(n_rows):
        if row < len(grams):
            _unpack(grams[row], priors, matrix)
            log_determinant = _invert(matrix)
        entropy += rank * _NORMAL_ENTROPY - log_determinant / 2
        pair = 0
        for r in range(rank):
            for s in range(rank):
                means[row, r] += matrix[r, s] * targets[row, s]
            for s in range(r, rank):
                covariances[row, pair] = matrix[r, s]
                pair += 1
    return means, covariances, entropy


@compiled
def positive_rows(grams: Array, targets: Array, priors: Array, means: Array) -> tuple[Array, Array, float]:
    """Each element is a normal truncated at zero, updated in turn from `means` on."""
    n_rows, rank = targets.shape
    means, covariances = means.copy(), np.zeros((n_rows, grams.shape[1]))
    matrix, scales, scores, entropy = np.empty((rank, rank)), np.empty(rank), np.empty(rank), 0.0
    log_scales = 0.0
    for row in range(n_rows):
        if row < len(grams):
            _unpack(grams[row], priors, matrix)
            log_scales = 0.0
            for r in range(rank):
                scales[r] = 1 / math.sqrt(matrix[r, r])
                log_scales += math.log(scales[r])
        for _ in range(_MOST_PASSES):
            largest_move = 0.0
            for r in range(rank):
                pull = targets[row, r]
                for s in range(rank):
                    pull -= matrix[r, s] * means[row, s]
                before = means[row, r] / scales[r]
                scores[r] = pull * scales[r] + before
                after = _truncated_mean(scores[r])
                largest_move = max(largest_move, abs(after - before))
                means[row, r] = after * scales[r]
            if largest_move < _SETTLED:
                break
        pair = 0
        entropy += log_scales
        for r in range(rank):
            variance, own_entropy = _truncated_spread(scores[r], means[row, r] / scales[r])
            covariances[row, pair] = variance * scales[r] ** 2
            entropy += own_entropy
            pair += rank - r
    return means, covariances, entropy


def positive_modes(grams: Array, targets: Array, priors: Array, means: Array) -> Array:
    """The most probable rows: the means of a posterior so cold that it has no width."""
    return positive_rows(_COLD * grams, _COLD * targets, _COLD * priors, means)[0]


@compiled
def summarised(means: Array, covariances: Array) -> tuple[Array, Array, float]:
    """Each row's packed second moments; the prior precisions that suit them, and the sum of their logs."""
    n_rows, rank = means.shape
    moments, priors = covariances.copy(), np.full(rank, 1e-100)
    for row in range(n_rows):
        pair = 0
        for r in range(rank):
            for s in range(r, rank):
                moments[row, pair + s - r] += means[row, r] * means[row, s]
            priors[r] += moments[row, pair]
            pair += rank - r
    log_priors = 0.0
    for r in range(rank):
        priors[r] = n_rows / priors[r]
        log_priors += math.log(priors[r])
    return moments, priors, log_priors


@compiled
def _truncated_mean(score: float) -> float:
    """Of N(score, 1) truncated to the positive numbers."""
    if score > _FAR:
        return score
    if score < -_FAR:
        return 1 / (_mills_fraction(-score) - score)
    return score + math.sqrt(2 / math.pi) * math.exp(-score * score / 2) / math.erfc(-score / math.sqrt(2))


@compiled
def _truncated_spread(score: float, mean: float) -> tuple[float, float]:
    """The variance and the entropy of the same."""
    if score > _FAR:
        return 1.0, _NORMAL_ENTROPY
    hazard = mean - score
    if score < -_FAR:
        return mean * (_mills_fraction(-score) - mean), (1 - score * mean) / 2 - math.log(hazard)
    mass = math.erfc(-score / math.sqrt(2)) / 2
    return 1 - hazard * mean, _NORMAL_ENTROPY + math.log(mass) - score * hazard / 2


@compiled
def _mills_fraction(x: float) -> float:
    """2/(x + 3/(x + 4/(x + …))), the tail of Laplace's continued fraction for the normal hazard."""
    fraction = 0.0
    for term in range(12, 1, -1):
        fraction = term / (x + fraction)
    return fraction


@compiled
def _unpack(gram: Array, priors: Array, matrix: Array) -> None:
    pair = 0
    for r in range(len(priors)):
        for s in range(r, len(priors)):
            matrix[r, s] = matrix[s, r] = gram[pair]
            pair += 1
        # Parallel columns would leave a pivot of pure rounding error.
        matrix[r, r] += priors[r] + 4e-16 * len(priors) * matrix[r, r]


@compiled
def _invert(matrix: Array) -> float:
    """Invert a positive definite matrix in place by Gauss-Jordan steps; return its log determinant."""
    log_determinant = 0.0
    for r in range(len(matrix)):
        pivot, matrix[r, r] = matrix[r, r], 1.0
        log_determinant += math.log(pivot)
        for t in range(len(matrix)):
            matrix[r, t] /= pivot
        for s in range(len(matrix)):
            if s != r:
                multiple, matrix[s, r] = matrix[s, r], 0.0
                for t in range(len(matrix)):
                    matrix[s, t] -= multiple * matrix[r, t]
    return log_determinant
