"""The rank of the bond between any set of modes and the others, estimated from that unfolding's spectrum."""

import math
from typing import NamedTuple

import numpy as np

from bayestensor.dense.data.blocks import memory_order
from bayestensor.dense.data.observations import Observations
from bayestensor.dense.linalg import fixed_generator, safe_to_square
from bayestensor.foundations.trains.orders import count_ranks_asked
from bayestensor.foundations.typing import Array

# Multiplications and cells for all the spectra of one search. Larger unfoldings are sampled.
_SEARCH_WORK = 11 * 10**9
_SEARCH_CELLS = 3 * 10**7
_EIGENVALUE_WORK = 16
_LEAST_GRAM_RATIO = 1e-13


class _Spectrum(NamedTuple):
    values: Array
    """Squared singular values of a wide matrix, falling."""
    n_columns: int


class BondRanks:
    """Estimates for an array in main memory, all at the lowest noise level that any spectrum has shown."""

    def __init__(self, array: Array, observations: Observations) -> None:
        self._array, self._unit, self._known = array, observations.unit, observations.known_variance
        axes = memory_order(array)
        self._flat = array.transpose(axes).reshape(-1)
        self._steps = {
            axis: math.prod(array.shape[a] for a in axes[at + 1 :]) for at, axis in enumerate(axes)
        }
        self._least = observations.resolution**2
        self._spectra: dict[frozenset[int], _Spectrum] = {}
        self._rng = fixed_generator()
        self.noise_variance = math.inf

    def __call__(self, left: frozenset[int]) -> float:
        """How many values stand above the noise or, if many hide below it, the rank their spread implies."""
        if left not in self._spectra:
            self._spectra[left] = self._spectrum(left)
            self.noise_variance = min(self.noise_variance, _noise_variance(self._spectra[left]))
        values, n_columns = self._spectra[left]
        variance = self._known or self.noise_variance
        n_rows, total = len(values), float(values.sum())
        threshold = max(_edge(n_rows, n_columns) * variance, self._least * n_rows * n_columns)
        counted = max(1, int(np.count_nonzero(values > threshold)))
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
            matrix = self._flat.take(self._offsets(rows, n_rows)[:, None] + self._offsets(columns, n_columns))
        matrix, unit = safe_to_square(matrix.astype(np.float64, copy=False), self._unit)
        values = np.linalg.eigvalsh(matrix @ matrix.T)[::-1]
        if values[len(values) // 2] < _LEAST_GRAM_RATIO * values[0]:
            values = np.linalg.svd(matrix.T, compute_uv=False) ** 2
        return _Spectrum(values / unit**2, n_columns)

    def _offsets(self, axes: list[int], count: int) -> Array:
        """Where in the flat array `count` random positions along these axes lie."""
        sizes = [self._array.shape[axis] for axis in axes]
        chosen = np.sort(self._rng.choice(math.prod(sizes), count, replace=False, shuffle=False))
        return np.dot([self._steps[axis] for axis in axes], np.unravel_index(chosen, sizes))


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
    variances = np.cumsum(values[::-1])[::-1][removed] / ((len(values) - removed) * (n_columns - removed))
    level = values[removed] <= _edge(len(values), n_columns) * variances
    return float(variances[level.argmax() if level.any() else -1])
