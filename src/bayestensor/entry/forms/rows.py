"""Vectors that belong to entries but are stored once per site, and the products between them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayestensor.entry.forms import loops
from bayestensor.foundations.typing import Array


class Rows(NamedTuple):
    """Entry n's vector, or matrix, is `table[at[n]]`."""

    table: Array
    at: Array


class Bins(NamedTuple):
    """Entry n adds `weight[n]` times its result to row `at[n]` of `size` rows."""

    at: Array
    size: int
    weight: Array


@lru_cache(maxsize=16)
def separately(n_entries: int) -> Bins:
    return Bins(np.arange(n_entries, dtype=np.uint32), n_entries, np.ones(n_entries))


def constant(vector: Array, n_entries: int) -> Rows:
    return Rows(vector[None], np.zeros(n_entries, np.uint32))


def outer(left: Rows, right: Rows, bins: Bins) -> Rows:
    """Sums of left ⊗ right, flattened."""
    out = np.zeros((bins.size, left.table.shape[1], right.table.shape[1]))
    loops.add_outer(out, bins.at, bins.weight, *left, *right)
    return Rows(out.reshape(bins.size, -1), bins.at)


def applied(matrix: Rows, vector: Rows, bins: Bins) -> Rows:
    """Sums of matrix @ vector, where each matrix may be stored flat."""
    matrices = matrix.table.reshape(len(matrix.table), -1, vector.table.shape[1])
    out = np.zeros((bins.size, matrices.shape[1]))
    loops.add_applied(out, bins.at, bins.weight, matrices, matrix.at, *vector)
    return Rows(out, bins.at)


def kronecker(factors: list[Rows], n_entries: int) -> Rows:
    """Each entry's Kronecker product of its vectors."""
    scalars = [factor for factor in factors if factor.table.shape[1] == 1]
    if len(scalars) > 2:
        others = [factor for factor in factors if factor.table.shape[1] > 1]
        factors = [*others[:1], elementwise(scalars, 1, separately(n_entries)), *others[1:]]
    if len(factors) <= 1:
        return factors[0] if factors else constant(np.ones(1), n_entries)
    return outer(factors[0], kronecker(factors[1:], n_entries), separately(n_entries))


def elementwise(factors: list[Rows], width: int, bins: Bins) -> Rows:
    """Sums of each entry's element-wise product of its vectors."""
    n_entries = len(bins.at)
    if len(factors) > 2:
        product = factors[1].table.take(factors[1].at, axis=0)
        for table, at in factors[2:]:
            loops.multiply_rows(product, table, at)
        factors = [factors[0], Rows(product, separately(n_entries).at)]
    left, right = factors + [constant(np.ones(width), n_entries)] * (2 - len(factors))
    out = np.zeros((bins.size, width))
    loops.add_product(out, bins.at, bins.weight, *left, *right)
    return Rows(out, bins.at)
