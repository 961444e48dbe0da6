"""Patches of neighbouring cells, to be held out whole: a burst, a day, a station's run, a cloud.

Each cell is linked to the most similar one before it, by the field's covariance. Cutting the weakest links
leaves patches that follow the data's own clusters, and are compact blobs where it has none.
"""

import numpy as np

from bayestensor.entry.data.blocks import N_FOLDS, scrambled
from bayestensor.entry.data.folds import Patches
from bayestensor.entry.field.precision import Precision
from bayestensor.foundations.typing import Array

# A fold has so many scattered rows for each in a small patch, and for each in a large one.
_SCATTERED_PER_PATCHED = (2, 4)
_SMALL = 5
_TIE_BREAK = 1e-6


def patches_of(alone: Precision) -> Patches:
    """Of n measurements: small patches of a few each, and large ones of about √n."""
    readings, own = alone.readings, np.arange(len(alone.noise))
    around, each_kernel = alone.neighbourhood, dict.fromkeys(range(len(alone.covariance.variance)), 1)
    candidates = around.nearest(around.scaled, each_kernel, own).clip(0)
    distances = alone.covariance.semivariance(around.scaled[:, candidates] - around.scaled[:, :, None])
    distances *= 1 + _TIE_BREAK * np.random.default_rng(0).random(distances.shape)
    parent, weakest_first = (
        candidates[own, distances.argmin(axis=1)],
        np.argsort(-distances.min(axis=1), kind="stable"),
    )

    number, fold, count = np.zeros(len(own), int), np.full(len(own), -1), readings.count.sum()
    for size, n_patches in enumerate((int(count / _SMALL), int(np.sqrt(count)))):
        roots = _roots(parent, weakest_first[:n_patches])
        drawn = (scrambled([roots, np.full(1, size)]) % (N_FOLDS * _SCATTERED_PER_PATCHED[size])).astype(int)
        # No patch may cost a fit more than the scattered rows do.
        chosen = (drawn < N_FOLDS) & (np.bincount(roots)[roots] <= len(own) / N_FOLDS)
        number[chosen], fold[chosen] = 2 * roots[chosen] + size, drawn[chosen]
    return Patches(
        readings.everywhere(number).astype(np.int32), (readings.everywhere(fold + 1) - 1).astype(np.int8)
    )


def _roots(parent: Array, cut: Array) -> Array:
    """Each cell's first ancestor whose own link is cut, by pointer jumping."""
    roots = parent.copy()
    roots[cut] = cut
    while ((further := roots[roots]) != roots).any():
        roots = further
    return roots
