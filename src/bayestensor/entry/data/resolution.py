"""Fewer sites while the model is being chosen. The final sweeps always see every site.

Where a mode's functions are smooth on the scale of its sites, runs of neighbours can share one value at
almost no loss, and a sweep then costs a fraction.
"""

from dataclasses import replace

import numpy as np

from bayestensor.entry.data.entries import Table
from bayestensor.entry.inference import factor as factors
from bayestensor.entry.inference.ascent import TableFit, put_on
from bayestensor.entry.priors import MaternPrior, Prior
from bayestensor.foundations.typing import Array

_FEWEST_SITES = 64
_FIRST_READINGS_PER_SITE = 8
_SITES_PER_FREEDOM = 8
# What merging may add to the squared error, over all modes, as a share of the noise variance.
_TOLERATED_LOSS = 0.02


class Resolution:
    """Moves fits between strides: site s of a mode with stride n joins the merged site s // n."""

    def __init__(self, table: Table, priors: list[Prior], noise_mode: int | None) -> None:
        self._table, self._priors = table, priors
        self._n_sites = np.array([len(prior.coordinates) for prior in priors])
        self._mergeable = np.array(
            [
                isinstance(prior, MaternPrior) and mode != noise_mode and not getattr(prior, "cycles", None)
                for mode, prior in enumerate(priors)
            ]
        )

    def first_strides(self, count: float) -> list[int]:
        return self.strides(np.maximum(4 * _FEWEST_SITES, count / _FIRST_READINGS_PER_SITE))

    def at(self, strides: list[int]) -> tuple[Table, list[Prior]]:
        return self._merged(strides), [
            self._prior(prior, k, strides[k]) for k, prior in enumerate(self._priors)
        ]

    def adapt(self, fit: TableFit) -> bool:
        """Move to the strides that the fit's functions allow. If they changed, a sweep must follow."""
        needed = []
        for factor in fit.factors:
            # A slope turns into steps whose mean square error is a twelfth of their height's square.
            loss = factor.squared_steps().sum() / 12
            excess = loss * self._mergeable.sum() / (_TOLERATED_LOSS * fit.noise.count)
            by_freedom = _SITES_PER_FREEDOM * factor.freedom.max()
            needed.append(max(len(factor.mean) * np.sqrt(excess), by_freedom, _FEWEST_SITES))
        return self._move(fit, self.strides(np.array(needed)))

    def follow(self, fit: TableFit) -> None:
        """Put a fit of other rows on these, at its own strides."""
        put_on(fit, self._merged(list(fit.entries.strides) or [1]))

    def restore(self, fit: TableFit) -> None:
        self._move(fit, [1] * len(self._priors))

    def strides(self, n_sites: Array | float) -> list[int]:
        """Powers of two that leave at least so many sites."""
        doublings = np.floor(np.log2(self._n_sites / n_sites)).clip(0) * self._mergeable
        return [2 ** int(count) for count in doublings]

    def _move(self, fit: TableFit, strides: list[int]) -> bool:
        before = list(fit.entries.strides) or [1] * len(strides)
        if strides == before:
            return False
        for mode, (factor, old, new) in enumerate(zip(fit.factors, before, strides, strict=True)):
            if old != new:
                middles = np.minimum(
                    np.arange(0, self._n_sites[mode], new) + new // 2, self._n_sites[mode] - 1
                )
                prior = self._prior(factor.prior, mode, new)
                fit.factors[mode] = factors.start(
                    prior, factor.mean[middles // old], factor.second[middles // old]
                )
        put_on(fit, self._merged(strides))
        return True

    def _prior(self, prior: Prior, mode: int, stride: int) -> Prior:
        coordinates = self._priors[mode].coordinates
        if stride == 1:
            return replace(prior, coordinates=coordinates)
        starts = np.arange(0, len(coordinates), stride)
        middles = (starts + np.minimum(starts + stride, len(coordinates)) - 1) / 2
        return replace(prior, coordinates=np.interp(middles, np.arange(len(coordinates)), coordinates))

    def _merged(self, strides: list[int]) -> Table:
        return self._table if max(strides) == 1 else self._table.merged(strides)
