"""The choice of a mode's Matérn smoothness, by the bound with that mode integrated out."""

from dataclasses import replace

import numpy as np

from bayestensor.entry.inference.factor import Factor, start
from bayestensor.entry.priors import MaternPrior
from bayestensor.foundations.kernels import SMOOTHNESS
from bayestensor.foundations.smoother import Sites

LONG_CHAIN = 4096
"""A longer chain is judged by windows of this many sites."""

_TUNING_STEPS = 4
# On a long chain each step up in smoothness doubles the time, so it must gain this much per reading.
_PRICE = 0.05


def with_best_smoothness(factor: Factor, n_readings: float) -> Factor:
    """Move to a neighbouring smoothness for as long as that raises the bound at the factor's sites."""
    if not (isinstance(factor.prior, MaternPrior) and factor.prior.learns_nu):
        return factor
    if len(factor.mean) <= LONG_CHAIN:
        return _judged_by(factor, 0, price=0.0)
    price = _PRICE * n_readings * LONG_CHAIN / len(factor.mean)
    if _judged_by(factor, (len(factor.mean) - LONG_CHAIN) // 2, price) is factor:
        return factor
    # What suits the middle could smooth a peak away, so the roughest window has the last word.
    climbed = np.cumulative_sum(factor.squared_steps(), include_initial=True)
    return _judged_by(factor, int((climbed[LONG_CHAIN - 1 :] - climbed[: 1 - LONG_CHAIN]).argmax()), price)


def _judged_by(factor: Factor, first_site: int, price: float) -> Factor:
    prior, window = factor.prior, slice(first_site, first_site + LONG_CHAIN)
    assert isinstance(prior, MaternPrior)
    sites = Sites(*(part[window] for part in factor.sites))
    part = start(
        replace(prior, coordinates=prior.coordinates[window]), factor.mean[window], factor.second[window]
    )
    best = current = replace(part, step=factor.step, pace=factor.pace).updated(sites)

    position = SMOOTHNESS.index(prior.nu)
    for path in (SMOOTHNESS[position + 1 :], SMOOTHNESS[:position][::-1]):
        for nu in path:
            rival = _tuned(best, nu)
            if not rival.log_normaliser > best.log_normaliser + price:
                break
            best = rival
        if best is not current:
            chosen = replace(best.prior, coordinates=prior.coordinates)
            return replace(factor, prior=chosen, divergence=np.inf, step=best.step, pace=best.pace)
    return factor


def _tuned(factor: Factor, nu: float) -> Factor:
    prior = factor.prior
    assert isinstance(prior, MaternPrior)
    # A smoother kernel makes the same wiggles with a shorter length scale, and none with one beyond the span.
    change = np.zeros_like(factor.step)
    change[1] = 0.5 * (prior.nu - nu) + (nu > prior.nu) * np.log(np.minimum(0.5 / prior.lengthscale, 1))
    rival = start(replace(prior, nu=nu).moved(change), factor.mean, factor.second)
    for _ in range(_TUNING_STEPS):
        rival = rival.updated(factor.sites)
    return rival
