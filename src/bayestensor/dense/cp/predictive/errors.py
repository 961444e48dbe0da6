"""Error bars on loadings and scores.

Real residuals are not independent: a sample deviates from the model as a whole, and so does a band of
wavelengths. Beside the posterior's own spread, each axis therefore gives a jackknife over groups of its
slices, linearised so that it needs no refits. An error bar is the largest of these.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayestensor.dense.cp.inference.products import GroupGradients, Weights
from bayestensor.dense.cp.inference.sweeps import Fit
from bayestensor.dense.cp.inference.weighted import WeightedArray
from bayestensor.dense.cp.predictive.response import LinearResponse
from bayestensor.dense.linalg import fixed_generator
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

_DRAWS = 400
_MOST_GROUPS = 32
_MOST_LEVERAGE = 0.75


class Errors(NamedTuple):
    """For each axis, on the scale of its unit columns."""

    loadings: list[Array]
    """The standard deviations of the unit columns."""
    scores: list[Array]
    """The same when this axis carries the size of each component."""
    mixings: list[Array]
    """`(rank, pairs)`: a row u of scores is in doubt by uᵀ `mixings[r]` u through the other axes."""


def slice_groups(shape: Sequence[int]) -> list[Array]:
    """Neighbouring slices err alike, so they are left out together."""
    counts = np.minimum(shape, _MOST_GROUPS)
    firsts = np.cumsum(counts) - counts
    return [
        first + np.arange(size) * count // size
        for size, count, first in zip(shape, counts, firsts, strict=True)
    ]


def leverages(means: Array) -> Array:
    """The diagonal of the hat matrix of these loadings."""
    left, values, _ = np.linalg.svd(means / (np.linalg.norm(means, axis=0) + 1e-300), full_matrices=False)
    return np.square(left[:, values > 1e-10 * values[0]]).sum(axis=1)


def jackknifed(gradients: Array, groups: Array, means: Array) -> Array:
    """The gradients of one axis's groups, enlarged for the share of each residual that the fit absorbed."""
    own = gradients[..., groups[0] : groups[-1] + 1]
    absorbed = np.bincount(groups - groups[0], leverages(means)).clip(max=_MOST_LEVERAGE)
    return (own - own.mean(axis=-1, keepdims=True)) / (1 - absorbed)


def group_gradients(data: WeightedArray, means: Sequence[Array], precision: float) -> Array:
    product = GroupGradients(means, data.unit, data.weights, slice_groups(data.shape))
    return precision * data.source.compute(product)[0]


def errors_of(fit: Fit, weights: Weights, nonnegative: Sequence[bool], gradients: Array | None) -> Errors:
    """Without `gradients`, the residuals are taken to be independent.

    A loading at zero stops two components from trading size in one direction only, and whether it is there
    hangs on the faintest cells. So the scores get no credit for the constraint.
    """
    free = _errors_under(fit, weights, [False] * len(nonnegative), gradients)
    if not any(nonnegative):
        return free
    return free._replace(loadings=_errors_under(fit, weights, nonnegative, gradients).loadings)


def _errors_under(fit: Fit, weights: Weights, nonnegative: Sequence[bool], gradients: Array | None) -> Errors:
    response = LinearResponse(fit, weights, nonnegative)
    families = [response.draws(_DRAWS, fixed_generator()) / np.sqrt(_DRAWS)]
    if gradients is not None:
        for groups, means in zip(slice_groups([len(means) for means in fit.means]), fit.means, strict=True):
            families.append(response.covariance_times(jackknifed(gradients, groups, means)))
    errors = Errors([], [], [])
    for by_family in zip(*(_spreads(fit.means, family) for family in families), strict=True):
        loadings, scores, mixings = map(np.array, zip(*by_family, strict=True))
        errors.loadings.append(loadings.max(axis=0))
        errors.scores.append(scores.max(axis=0))
        errors.mixings.append(
            mixings[packed.diagonal(mixings).sum(axis=2).argmax(axis=0), np.arange(fit.rank)]
        )
    return errors


def _spreads(means: list[Array], deviations: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Each axis's entries in `Errors`, from deviations whose squares add up to a variance."""
    norms = [np.linalg.norm(matrix, axis=0) + 1e-50 for matrix in means]
    units = [matrix / norm for matrix, norm in zip(means, norms, strict=True)]
    parts = np.split(deviations, np.cumsum([len(matrix) for matrix in means])[:-1])
    parts = [part / norm[:, None] for part, norm in zip(parts, norms, strict=True)]
    growths = [np.einsum("ir,irk->rk", unit, part) for unit, part in zip(units, parts, strict=True)]
    for unit, part, growth in zip(units, parts, growths, strict=True):
        turns = part - unit[:, :, None] * growth
        shifts = turns + unit[:, :, None] * sum(growths)
        mixing = np.linalg.pinv(unit, rcond=1e-6) @ shifts.transpose(1, 0, 2)
        # A unit column can be wrong by no more than its length.
        yield (
            np.linalg.norm(turns, axis=2).clip(max=1),
            np.linalg.norm(shifts, axis=2),
            packed.pack(mixing @ mixing.mT),
        )
