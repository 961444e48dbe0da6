"""Sweeps with momentum. Coordinate ascent creeps along valleys; a push along its last move speeds it up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from bayestensor.entry.data.entries import Table
from bayestensor.entry.inference.factor import Factor
from bayestensor.entry.inference.noise import reweighed
from bayestensor.entry.inference.sweep import Fit, sweep
from bayestensor.foundations import packed
from bayestensor.foundations.smoother import Sites
from bayestensor.foundations.typing import Array, Report

TableFit = Fit[Factor, Table]

_FIRST_PUSH, _LARGEST_PUSH = 0.4, 0.9
# A push needs a copy of the moments to fall back on. Beyond this many numbers, memory matters more.
_MOST_NUMBERS_COPIED = 2**24
_NO_SITES = Sites(np.zeros((0, 0)), np.zeros((0, 0)))


@dataclass(frozen=True)
class Settings:
    tol: float
    """A fit has converged when a sweep raises the bound by less than this per reading."""
    max_iter: int
    max_rank: int | None
    rng: np.random.Generator
    report: Report


def ascent(fit: TableFit, settings: Settings) -> Iterator[float]:
    """Sweep in place, yielding the ELBO. A pushed sweep that lowers it is undone, so that it never falls."""
    may_push = sum(factor.second.size for factor in fit.factors) <= _MOST_NUMBERS_COPIED
    push, earlier = _FIRST_PUSH, None
    for _ in range(settings.max_iter):
        means = [factor.mean for factor in fit.factors] if may_push and fit.history else None
        # A sweep makes new sites; the old ones would only take up memory.
        fit.factors = [replace(factor, sites=_NO_SITES) for factor in fit.factors]
        if earlier is None:
            sweep(fit)
        else:
            before = fit.copy()
            fit.factors = [
                _pushed(factor, mean, push) for factor, mean in zip(fit.factors, earlier, strict=True)
            ]
            sweep(fit)
            if fit.elbo >= before.elbo:
                push = min(1.3 * push, _LARGEST_PUSH)
            else:
                vars(fit).update(vars(before))
                push /= 2
                sweep(fit)
        earlier = means
        settings.report(f"ranks {fit.form.ranks}, sweep {len(fit.history)}")
        yield fit.elbo


def settle(fit: TableFit, settings: Settings, most_sweeps: int, fewest_sweeps: int = 0) -> bool:
    """Sweep until the bound has converged; say whether it did."""
    for done, elbo in enumerate(islice(ascent(fit, settings), most_sweeps), 1):
        measurable = done >= fewest_sweeps and len(fit.history) > 2
        if measurable and elbo - fit.history[-3] < 2 * settings.tol * fit.noise.count:
            return True
    return False


def hold_out(fit: TableFit, table: Table, fold: int | None) -> None:
    """Put the fit on this table, without one fold or whole."""
    fit.entries, count = table.holding_out(fold)
    fit.noise, fit.history = replace(fit.noise, count=count), []
    if fit.noise.wild_share:
        fit.noise, fit.entries = reweighed(fit.noise, fit.entries, fit.moments())


def _pushed(factor: Factor, earlier: Array, push: float) -> Factor:
    mean = factor.mean + push * (factor.mean - earlier)
    second = factor.second + packed.outer(mean) - packed.outer(factor.mean)
    return replace(factor, mean=mean, second=second, divergence=np.inf)
