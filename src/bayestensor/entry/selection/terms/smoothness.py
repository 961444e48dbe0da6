"""The choice of a mode's Matérn smoothness, by the bound with that mode integrated out."""

import operator
from dataclasses import replace

import numpy as np

from bayestensor.entry.data.folds import of_places
from bayestensor.entry.inference.ascent import TableFit
from bayestensor.entry.inference.factor import Factor, start
from bayestensor.entry.priors import MaternPrior, PlacePrior, Places
from bayestensor.foundations import packed
from bayestensor.foundations.probability.comparison import DECISIVE, Gain, paired_sums
from bayestensor.foundations.processes.kernels import SMOOTHNESS
from bayestensor.foundations.processes.smoother import Sites
from bayestensor.foundations.typing import Array

LONG_CHAIN = 4096
"""A longer chain is judged by windows of this many sites."""

_TUNING_STEPS, _PLACE_FOLDS = 4, 4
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


def with_best_place(fit: TableFit) -> TableFit:
    factors = [_smoother_place(factor) or factor for factor in fit.factors]
    return (
        fit
        if all(map(operator.is_, factors, fit.factors, strict=True))
        else replace(fit, factors=factors, history=[])
    )


def _smoother_place(factor: Factor) -> Factor | None:
    """The smoothest kernel for the exponential, if the bound and held-out places both clearly prefer it.

    The bound alone is content with a smooth map that swings far between distant stations.
    """
    prior = factor.prior
    if not (isinstance(prior, PlacePrior) and prior.learns_nu):
        return None
    prior = replace(
        prior, places=Places(prior.coordinates, SMOOTHNESS[-1]), lengthscale=prior.lengthscale.clip(max=0.5)
    )
    rival = _climbed(start(prior, factor.mean, factor.second), factor.sites)
    if not rival.log_normaliser > factor.log_normaliser + DECISIVE:
        return None
    gain = Gain.of(paired_sums(_errors_at_new_places(factor), _errors_at_new_places(rival)))
    return rival if gain.value > 2 * gain.standard_error else None


def _errors_at_new_places(factor: Factor) -> Array:
    """At each place, the root mean square change of the signal when its fold has no readings."""
    assert isinstance(factor.prior, PlacePrior)
    folds, changes = of_places(len(factor.mean)) % _PLACE_FOLDS, factor.mean.copy()
    for is_out in folds == np.unique(folds)[:, None]:
        changes[is_out] -= factor.prior.without(factor.sites, is_out).mean[is_out]
    return np.sqrt(np.vecdot(changes, np.matvec(packed.unpack(factor.sites.precision), changes)).clip(0))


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
    return _climbed(start(replace(prior, nu=nu).moved(change), factor.mean, factor.second), factor.sites)


def _climbed(factor: Factor, sites: Sites) -> Factor:
    for _ in range(_TUNING_STEPS):
        factor = factor.updated(sites)
    return factor
