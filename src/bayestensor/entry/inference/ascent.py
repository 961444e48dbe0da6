"""Sweeps with momentum. Coordinate ascent creeps along valleys; a push along its last move speeds it up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, repeat
from operator import attrgetter

import numpy as np

from bayestensor.entry.data.entries import Table
from bayestensor.entry.field.field import Field
from bayestensor.entry.inference.factor import Factor
from bayestensor.entry.inference.sweep import Fit, sweep
from bayestensor.foundations import packed
from bayestensor.foundations.momentum import accelerated
from bayestensor.foundations.processes.smoother import Sites
from bayestensor.foundations.typing import Array, Report

TableFit = Fit[Factor, Table]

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
    if sum(factor.second.size for factor in fit.factors) <= _MOST_NUMBERS_COPIED:
        states = accelerated(fit, _swept, _means, attrgetter("elbo"))
    else:
        states = map(_swept, repeat(fit), repeat(None))
    for state in islice(states, settings.max_iter):
        vars(fit).update(vars(state))
        settings.report(f"ranks {fit.form.ranks}, sweep {len(fit.history)}")
        yield fit.elbo


def settle(fit: TableFit, settings: Settings, most_sweeps: int, fewest_sweeps: int = 0) -> bool:
    """Sweep until the bound has converged; say whether it did."""
    for done, elbo in enumerate(islice(ascent(fit, settings), most_sweeps), 1):
        measurable = done >= fewest_sweeps and len(fit.history) > 2
        if measurable and elbo - fit.history[-3] < 2 * settings.tol * fit.noise.count:
            return True
    return False


def put_on(fit: TableFit, table: Table) -> None:
    fit.noise, fit.entries = fit.noise.on(table, fit.moments())
    fit.history = []


def _means(fit: TableFit) -> list[Array]:
    """What momentum moves. A field's working target follows the tensor, so it moves too."""
    return [factor.mean for factor in fit.factors] + (
        [fit.noise.working] if isinstance(fit.noise, Field) else []
    )


def _swept(fit: TableFit, steps: list[Array] | None) -> TableFit:
    # A sweep makes new sites; the old ones would only take up memory.
    fit.factors = [replace(factor, sites=_NO_SITES) for factor in fit.factors]
    if steps is not None:
        fit = fit.copy()
        fit.factors = list(map(_pushed, fit.factors, steps[: len(fit.factors)], strict=True))
        if isinstance(fit.noise, Field):
            fit.entries = fit.noise.pushed(fit.entries, steps[-1])
    sweep(fit)
    return fit


def _pushed(factor: Factor, step: Array) -> Factor:
    mean = factor.mean + step
    second = factor.second + packed.outer(mean) - packed.outer(factor.mean)
    return replace(factor, mean=mean, second=second, divergence=np.inf)
