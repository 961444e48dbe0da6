"""What the held-out rows say of a change to the model.

Where the noise is far from the model's, the bound keeps rising while predictions get worse.
"""

import numpy as np

from bayestensor.entry.data.folds import HeldOut
from bayestensor.entry.field.field import Field
from bayestensor.entry.inference.ascent import Settings, TableFit, settle
from bayestensor.foundations.probability.comparison import Gain, paired_sums
from bayestensor.foundations.typing import Array

# Between the absolute error, which misses a few wild predictions, and the squared, which sees nothing else.
_POWER = 1.5
_SWEEPS_BETWEEN_CHECKS = 4
_TOLERATED_LOSS = 0.005


def held_out_mean(fit: TableFit) -> Array:
    """What the fit predicts for the rows that it has not seen."""
    assert fit.entries.held_out is not None
    mean = fit.moments().mean(fit.entries.held_out.block.merged(fit.entries.strides))
    if isinstance(fit.noise, Field):
        mean += fit.noise.inverse.at_held_out.mean(fit.noise.residuals)
    return mean


def held_out_gain(fit: TableFit, rival: TableFit) -> Gain:
    """By what share the typical error falls."""
    rows = fit.entries.held_out
    return Gain(0.0, np.inf) if rows is None else gain_on(rows, held_out_mean(fit), held_out_mean(rival))


def gain_on(rows: HeldOut, means: Array, rival_means: Array) -> Gain:
    """Scattered rows and patches have an equal say: their standard scores are pooled, by Stouffer's rule."""
    # The site of an open interval stands for its log likelihood only in a squared error.
    power = _POWER if np.isfinite(rows.upper - rows.lower).all() else 2
    losses, scattered = (
        rows.information * np.abs(rows.target - [means, rival_means]) ** power,
        rows.patch < 0,
    )
    # Errors in a patch go together, so it is one check.
    patch = np.unique(rows.patch[~scattered], return_inverse=True)[1]
    by_patch = [np.bincount(patch, (rows.count * each)[~scattered]) for each in losses]
    kinds = [
        paired_sums(losses[0, scattered], losses[1, scattered], rows.count[scattered]),
        paired_sums(by_patch[0], by_patch[1]),
    ]
    gains = [gain for sums in kinds if np.isfinite((gain := Gain.of(sums, power)).standard_error)]
    if not gains:
        return Gain(0.0, np.inf)
    values, errors = np.array(gains).T
    weights = 1 / errors.clip(1e-12)
    return Gain(float(np.average(values, weights=weights)), float(np.sqrt(len(gains)) / weights.sum()))


def polished(fit: TableFit, settings: Settings) -> tuple[TableFit, bool]:
    """Sweep on towards convergence; or stop short, and say so, when the held-out rows get worse."""
    while len(fit.history) < settings.max_iter:
        rival = fit.copy()
        converged = settle(rival, settings, _SWEEPS_BETWEEN_CHECKS)
        gain = held_out_gain(fit, rival)
        if gain.value < -max(0.5 * gain.standard_error, _TOLERATED_LOSS):
            return fit, True
        fit = rival
        if converged:
            break
    return fit, False
