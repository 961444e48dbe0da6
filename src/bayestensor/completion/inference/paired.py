"""Symmetric matrices over the numbers of a slice `(r_left, r_right)`, as far as a train's squares see them.

The square of a cell is a train whose bonds carry symmetric matrices. It sees a second moment E[G_ab G_cd]
only through its mean with E[G_cb G_ad], and a precision from the cells has that symmetry of itself. So each
is *paired*: one number for each packed pair (a, c) and packed pair (b, d), about a quarter of the whole.
"""

import functools

import numpy as np

from bayestensor.foundations import packed
from bayestensor.foundations.runtime.compiled import compiled
from bayestensor.foundations.typing import Array

Bonds = tuple[int, int]


@functools.lru_cache(maxsize=8)
def positions(bonds: Bonds) -> Array:
    """`(R, R)`: where each element of the whole matrix lies among the pairs."""
    left, right = map(packed.positions, bonds)
    table = left[:, None, :, None] * packed.packed_size(bonds[1]) + right[:, None]
    return table.reshape(bonds[0] * bonds[1], -1)


def unpaired(paired: Array, bonds: Bonds) -> Array:
    return paired.take(positions(bonds), axis=-1)


def of_matrices(matrices: Array, bonds: Bonds) -> Array:
    """From `(S, R, R)`."""
    (a, c), (b, d) = (index[:, None] for index in packed.pairs(bonds[0])), packed.pairs(bonds[1])
    flat, side, right = matrices.reshape(len(matrices), -1), matrices.shape[1], bonds[1]
    straight, crossed = (
        ((one * right + b) * side + other * right + d).ravel() for one, other in ((a, c), (c, a))
    )
    return (flat.take(straight, axis=1) + flat.take(crossed, axis=1)) / 2


def of_sides(left: Array, right: Array) -> Array:
    """Of `left` ⊗ `right`."""
    return np.outer(packed.pack(left), packed.pack(right)).ravel()


def outer(slices: Array, bonds: Bonds) -> Array:
    """Each flattened slice's product with itself."""
    products = np.empty((len(slices), packed.packed_size(bonds[0]) * packed.packed_size(bonds[1])))
    _fill_outer(np.ascontiguousarray(slices).reshape(-1, *bonds), products)
    return products


@functools.lru_cache(maxsize=8)
def multiplicity(bonds: Bonds) -> Array:
    """How often each pair stands in the whole matrix."""
    return np.outer(*map(packed.multiplicity, bonds)).ravel()


def as_core(moments: Array, bonds: Bonds) -> Array:
    """A mode's paired second moments as a core of the train of the cells' squares."""
    left = packed.multiplicity(bonds[0])
    by_left = moments.reshape(len(moments), len(left), -1).transpose(1, 0, 2)
    return np.multiply(by_left, left[:, None, None], order="C")


def of_sums(sums: Array, scale: float) -> Array:
    """The paired precisions, from the weights contracted with the other cores of that train."""
    shares = scale / packed.multiplicity(packed.side_of(sums.shape[2]))
    return np.multiply(sums.transpose(1, 0, 2), shares, order="C").reshape(sums.shape[1], -1)


@compiled
def _fill_outer(slices: Array, products: Array) -> None:
    """`slices` is `(S, r_left, r_right)`."""
    _, left, right = slices.shape
    for s in range(len(slices)):
        at = 0
        for a in range(left):
            for c in range(a, left):
                for b in range(right):
                    one, other, row = slices[s, a, b:], slices[s, c, b:], products[s, at:]
                    for d in range(right - b):
                        row[d] = (one[0] * other[d] + other[0] * one[d]) / 2
                    at += right - b
