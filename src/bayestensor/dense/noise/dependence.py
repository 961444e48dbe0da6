"""Cells with no noise of their own: blank and copied slices, totals, a centred or regridded axis, a mask.

The noise then lives in a subspace. A train of full rank fits every cell with fewer numbers than there are
cells, and the ELBO runs off to no noise at all. So the fit counts only the dimensions that the data has.

A noise-free array of low rank has dependent slices too. There each needs all the independent ones, whereas
an edit makes one such relation at most, or relations among a few neighbours.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayestensor.dense.linalg import fixed_generator
from bayestensor.dense.noise.levels import spread_out
from bayestensor.foundations.typing import Array

_LONGEST_AXIS = 1024
_WINDOW, _SPARE = 24, 16
# Neighbouring singular values of noise are hardly ever this far apart.
_GAP = 1e3
_CORRELATIONS = np.arange(0.0, 0.8, 0.05)
# Zeros mark a mask if all but this share of them lie in whole fibres. Those of counts lie anywhere.
_STRAY_ZEROS = 0.01
# Among rare counts every zero lies in some fibre of zeros.
_MOST_MASKED = 0.9


class Reduction(NamedTuple):
    array: Array
    maps: dict[int, Array]
    """What gives an axis its slices back: a matrix `(n, d)`, or each slice's place, −1 for a blank."""


def may_be_dependent(array: Array, resolution: float) -> bool:
    """A quick look at a few fibres, for dependence among the middle slices of an axis."""
    for axis, size in enumerate(array.shape):
        if 2 < (width := min(size, _WINDOW)) <= array.size // size - _SPARE:
            values = _sampled_spectrum(array, axis, width)
            if values[-1] <= 4 * resolution * values[0]:
                return True
    return False


def _sampled_spectrum(array: Array, axis: int, width: int) -> Array:
    """The singular values of the middle `width` cells of a few more fibres than that."""
    size = array.shape[axis]
    window = _sampled_fibres(array, axis, width + _SPARE, slice((size - width) // 2, (size + width) // 2))
    return np.linalg.svd(window.astype(float), compute_uv=False)


def _sampled_fibres(array: Array, axis: int, count: int, part: slice = slice(None)) -> Array:
    """A row for each of `count` evenly spread fibres along `axis`."""
    others = array.shape[:axis] + array.shape[axis + 1 :]
    fibres = np.unravel_index(spread_out(count, math.prod(others)), others)
    return array.transpose(*range(axis), *range(axis + 1, array.ndim), axis)[..., part][fibres]


def distinct_slices(array: Array) -> Reduction:
    """Without the slices that are zero throughout, or that repeat an earlier one, gaps and all."""
    maps = {}
    for axis, size in enumerate(array.shape):
        few = _sampled_fibres(array, axis, min(_SPARE, array.size // size)).T
        if (np.abs(few) > 0).any(axis=1).all() and len({row.tobytes() for row in few}) == size:
            continue
        slices = np.moveaxis(array, axis, 0).reshape(size, -1)
        is_blank = (slices == 0).any(axis=1) & ~(np.abs(slices) > 0).any(axis=1)
        is_empty, first = np.isnan(slices).all(axis=1), dict[int, int]()
        sources = np.array([first.setdefault(hash(row.tobytes()), at) for at, row in enumerate(slices)])
        kept = ((sources == np.arange(size)) | is_empty) & ~is_blank
        if kept.any() and not kept.all() and not _may_be_chance(slices[kept & ~is_empty], size):
            places = kept.cumsum() - 1
            maps[axis] = np.where(is_blank, -1, np.where(is_empty, places, places[sources]))
            array = array.compress(kept, axis)
    return Reduction(array, maps)


def independent_slices(array: Array, resolution: float) -> Reduction:
    """In a basis of each axis that has relations. No maps unless all of them are those of an edit."""
    maps = {}
    for axis, size in enumerate(array.shape):
        if 2 < size <= min(_LONGEST_AXIS, array.size // size - _SPARE):
            # A relation among all fibres holds among a few, where the gap may be narrower.
            values = _sampled_spectrum(array, axis, size)
            if np.all(values[:-1] < math.sqrt(_GAP) * values[1:]) and values[-1] > 4 * resolution * values[0]:
                continue
            slices = np.moveaxis(array, axis, 0).reshape(size, -1)
            sketch = slices @ fixed_generator().uniform(-1, 1, (slices.shape[1], size + _SPARE))
            vectors, values, _ = np.linalg.svd(sketch, full_matrices=False)
            values = np.maximum(values, resolution * values[0])
            if len(gaps := np.flatnonzero(values[:-1] > _GAP * values[1:])):
                basis, relations = np.split(vectors, [gaps[-1] + 1], axis=1)
                if relations.shape[1] == 1:
                    maps[axis] = _basis_beside(relations[:, 0])
                elif _are_local(basis):
                    maps[axis] = basis
                elif values[-1] <= 4 * resolution * values[0]:
                    return Reduction(array, {})
    return in_bases(array, maps)


def in_bases(array: Array, maps: dict[int, Array]) -> Reduction:
    for axis, basis in maps.items():
        array = np.moveaxis(np.tensordot(np.linalg.pinv(basis), array, (1, axis)), 0, axis)
    return Reduction(np.ascontiguousarray(array), maps)


def whitened_basis(basis: Array, residuals: Array, axis: int) -> Array:
    """The basis of a regridded axis in which these residuals, of the whole array, are nearest to white.

    Interpolation damps the finest of the noise. It is taken as the part in the basis of an autoregressive
    process, whose one parameter cannot follow the signal as a full covariance would.
    """
    frame = np.linalg.qr(basis)[0]
    rows = np.tensordot(frame, residuals, (0, axis)).reshape(frame.shape[1], -1)
    scatter = rows @ rows.T
    roots = [
        np.linalg.cholesky(frame.T @ linalg.toeplitz(rho ** np.arange(len(frame))) @ frame)
        for rho in _CORRELATIONS
    ]
    roots = [root / np.exp(np.log(root.diagonal()).mean()) for root in roots]
    return frame @ min(roots, key=lambda root: np.trace(linalg.cho_solve((root, True), scatter)))


def zero_masks(values: Array, observed: Array) -> list[Array]:
    """Masks, each with one axis of size 1, of the fibres that were set to zero."""
    zeros = observed & (values == 0)
    masks, total = list[Array](), np.count_nonzero(zeros)
    if not 0 < total < _MOST_MASKED * np.count_nonzero(observed) or values.ndim < 3:
        return masks
    others = observed & ~zeros
    for axis in np.argsort(values.shape)[::-1]:
        mask = zeros.any(axis, keepdims=True) & ~others.any(axis, keepdims=True)
        # A zero alone in its fibre is no mask.
        if np.count_nonzero(zeros & mask) > 2 * np.count_nonzero(mask):
            masks.append(mask)
            zeros = zeros & ~mask
    return masks if np.count_nonzero(zeros) <= _STRAY_ZEROS * min(total, np.count_nonzero(others)) else []


def _may_be_chance(slices: Array, size: int) -> bool:
    """Whether these hold so many zeros, as rare counts do, that one of `size` could be blank or a copy."""
    cells = int(np.count_nonzero(~np.isnan(slices)))
    return bool(
        size * (np.count_nonzero(slices == 0) / max(cells, 1)) ** (cells / max(len(slices), 1)) > 0.01
    )


def _basis_beside(relation: Array) -> Array:
    """A slice that alone has its sign in the relation is made from the others, which keep their own noise."""
    signs = np.sign(relation) * (np.abs(relation) > np.abs(relation).max() / _GAP)
    for sign in (1, -1):
        if len(found := np.flatnonzero(signs == sign)) == 1:
            made = np.eye(len(relation))
            made[found[0]] -= relation / relation[found[0]]
            return np.delete(made, found[0], axis=1)
    # A reflection leaves all slices but the first nearly as they are, so that their levels keep a meaning.
    return np.linalg.qr(relation[:, None], mode="complete")[0][:, 1:]


def _are_local(basis: Array) -> bool:
    """Whether the dependent slices each take 99% of their energy from under half of the independent ones."""
    rank = basis.shape[1]
    triangle = linalg.qr(basis.T, mode="r", pivoting=True)[0]
    energies = np.sort(np.square(linalg.solve_triangular(triangle[:, :rank], triangle[:, rank:])), axis=0)
    is_local = energies[: math.ceil(rank / 2)].sum(axis=0) <= 0.01 * energies.sum(axis=0)
    return bool(rank > 3 and np.count_nonzero(~is_local) <= 1)
