"""What the held-out rows say of a change to the model.

Where the noise is far from the model's, the bound keeps rising while predictions get worse.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums
from bayestensor.entry.inference.ascent import Settings, TableFit, settle
from bayestensor.entry.inference.moments import Moments

# Between the absolute error, which misses a few wild predictions, and the squared, which sees nothing else.
_POWER = 1.5
_SWEEPS_BETWEEN_CHECKS = 4
_TOLERATED_LOSS = 0.005


class Gain(NamedTuple):
    """By what share the typical error fell."""

    value: float
    doubt: float
    """Its standard error."""


def held_out_gain(fit: TableFit, rival: TableFit) -> Gain:
    count, loss, gain, gain_squares = fit.entries.total(partial(_loss_sums, fit.moments(), rival.moments()))[
        0
    ]
    if count < 2 or loss == 0:
        return Gain(0.0, np.inf)
    return Gain(
        float(gain / loss / _POWER), float(np.sqrt(max(gain_squares - gain**2 / count, 0)) / loss / _POWER)
    )


def polished(fit: TableFit, settings: Settings) -> tuple[TableFit, bool]:
    """Sweep on towards convergence; or stop short, and say so, when the held-out rows get worse."""
    while len(fit.history) < settings.max_iter:
        rival = fit.copy()
        converged = settle(rival, settings, _SWEEPS_BETWEEN_CHECKS)
        gain = held_out_gain(fit, rival)
        if gain.value < -max(0.5 * gain.doubt, _TOLERATED_LOSS):
            return fit, True
        fit = rival
        if converged:
            break
    return fit, False


def _loss_sums(before: Moments, after: Moments, block: Observed) -> Sums:
    weight = block.checks
    loss = np.abs(block.target - before.mean(block)) ** _POWER
    gain = loss - np.abs(block.target - after.mean(block)) ** _POWER
    return (np.array([weight.sum(), weight @ loss, weight @ gain, weight @ gain**2]),)
