"""The rank of the bond between any set of modes and the others, estimated from that unfolding's spectrum."""

import math
from typing import NamedTuple

import numpy as np

from bayestensor.dense.linalg import fixed_generator
from bayestensor.foundations.orders import count_ranks_asked
from bayestensor.foundations.typing import Array

# Multiplications and cells for all the spectra of one search. Larger unfoldings are sampled.
_SEARCH_WORK = 11 * 10**9
_SEARCH_CELLS = 3 * 10**7
_EIGENVALUE_WORK = 16
_LEAST_VARIANCE = 1e-13


class _Spectrum(NamedTuple):
    values: Array
    """Squared singular values of a wide matrix, falling."""
    n_columns: int


class BondRanks:
    """Estimates for a C-ordered array, all at one noise level: the lowest that any spectrum has shown."""

    def __init__(self, array: Array, unit: float, known_variance: float | None) -> None:
        self._array, self._unit, self._known = array, unit, known_variance
        self._spectra: dict[frozenset[int], _Spectrum] = {}
        self._rng = fixed_generator()
        self._variance = math.inf

    def __call__(self, left: frozenset[int]) -> float:
        """The count of values above the noise or, where many hide below it, the rank that their spread implies."""
        if left not in self._spectra:
            self._spectra[left] = self._spectrum(left)
            self._variance = min(self._variance, _noise_variance(self._spectra[left]))
        values, n_columns = self._spectra[left]
        variance = max(self._known or self._variance, _LEAST_VARIANCE * values[0] / n_columns)
        n_rows, total = len(values), float(values.sum())
        counted = max(1, int(np.count_nonzero(values > _edge(n_rows, n_columns) * variance)))
        signal = total - variance * n_rows * n_columns
        if signal <= 0:
            return counted
        # White noise of any level adds nothing to this excess, on average.
        flat = 1 / n_rows + 1 / n_columns
        excess = max(float(values @ values) - flat * total**2, 0.0)
        effective = 1 / (excess / signal**2 + flat)
        # The effective rank also breaks ties between the counts.
        return max(counted, effective) + effective / 100

    def _spectrum(self, left: frozenset[int]) -> _Spectrum:
        array = self._array
        sides = sorted(left), sorted(set(range(array.ndim)) - left)
        rows, columns = sorted(sides, key=lambda axes: math.prod(array.shape[axis] for axis in axes))
        all_rows = math.prod(array.shape[axis] for axis in rows)
        share = 1 / count_ranks_asked(array.ndim)
        n_rows = min(all_rows, int((share * _SEARCH_WORK / _EIGENVALUE_WORK) ** (1 / 3)) + 2)
        affordable = int(share * min(_SEARCH_WORK / n_rows**2, _SEARCH_CELLS / n_rows))
        n_columns = min(array.size // all_rows, max(n_rows, affordable))
        if n_rows * n_columns == array.size:
            matrix = _unfolding(array, rows, columns)
        else:
            matrix = array.reshape(-1).take(
                self._offsets(rows, n_rows)[:, None] + self._offsets(columns, n_columns)
            )
        if not 1e-100 < self._unit < 1e100:
            matrix = matrix / self._unit
            return _Spectrum(np.linalg.eigvalsh(matrix @ matrix.T)[::-1], n_columns)
        return _Spectrum(np.linalg.eigvalsh(matrix @ matrix.T)[::-1] / self._unit**2, n_columns)

    def _offsets(self, axes: list[int], count: int) -> Array:
        """Where in the flat array `count` random positions along these axes lie."""
        sizes = [self._array.shape[axis] for axis in axes]
        chosen = np.sort(self._rng.choice(math.prod(sizes), count, replace=False, shuffle=False))
        steps = [math.prod(self._array.shape[axis + 1 :]) for axis in axes]
        return np.dot(steps, np.unravel_index(chosen, sizes))


def _unfolding(array: Array, rows: list[int], columns: list[int]) -> Array:
    """Keeps the last axis last, which makes the copy quick."""
    n_rows = math.prod(array.shape[axis] for axis in rows)
    if array.ndim - 1 in rows:
        return array.transpose(*columns, *rows).reshape(-1, n_rows).T
    return array.transpose(*rows, *columns).reshape(n_rows, -1)


def _edge(n_rows: int, n_columns: int) -> float:
    """A squared singular value that unit noise rarely reaches, with room for an error in its level."""
    return 1.02 * (math.sqrt(n_rows) + math.sqrt(n_columns) + 1) ** 2


def _noise_variance(spectrum: _Spectrum) -> float:
    """The mean square beyond the fewest leading values, up to half, after which none stands out."""
    values, n_columns = spectrum
    removed = np.arange(len(values) // 2 + 1)
    tails = np.cumsum(values[::-1])[::-1][removed] / ((len(values) - removed) * (n_columns - removed))
    variances = np.maximum(tails, _LEAST_VARIANCE * values[0] / n_columns)
    level = values[removed] <= _edge(len(values), n_columns) * variances
    return float(variances[level.argmax() if level.any() else -1])
