"""Gaps that come in patches, as clouds and outages do: their extent, and held-out cells like them."""

import math

import numpy as np

from bayestensor.dense.noise.cells import correlation_lengths
from bayestensor.foundations.typing import Array

# Along an axis with fewer patches than this, holding one out would take too much.
_FEWEST_PATCHES = 4


def patch_sides(observed: Array) -> list[int]:
    """In cells along each axis: 1 for gaps at random."""
    lengths = correlation_lengths(observed)
    return [
        max(round(min(length, size / _FEWEST_PATCHES)), 1)
        for length, size in zip(lengths, observed.shape, strict=True)
    ]


def in_patches(cells: Array, shape: tuple[int, ...], sides: list[int], count: int) -> tuple[Array, Array]:
    """`count` of the flat `cells` that fill boxes of these `sides`, always the same, and each one's box."""
    rng = np.random.default_rng(0)
    if max(sides) == 1:
        return cells[rng.choice(len(cells), count, replace=False)], np.arange(count)
    turns = rng.random([math.ceil(size / side) for size, side in zip(shape, sides, strict=True)])
    turns = turns[
        tuple(index // side for index, side in zip(np.unravel_index(cells, shape), sides, strict=True))
    ]
    chosen = np.argpartition(turns, count)[:count]
    return cells[chosen], np.unique(turns[chosen], return_inverse=True)[1]
