"""Starting a fit of a grid with gaps, and sweeping it to convergence."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from bayestensor.completion.inference.entries import GridEntries, GridFit, GridNoise
from bayestensor.completion.inference.factor import SliceFactor
from bayestensor.entry.forms import TensorTrain
from bayestensor.entry.inference.core import Core
from bayestensor.entry.inference.sweep import Fit, sweep
from bayestensor.foundations.momentum import accelerated
from bayestensor.foundations.runtime.threads import borrowed_threads
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.typing import Array

_HELD_SWEEPS = 5
_SLOW_SWEEP_WORK = 10**8


def started(entries: GridEntries, cores: Cores, noise: GridNoise, may_centre: bool = False) -> GridFit:
    """A fit that starts from a train, as uncertain as that train's residual suggests."""
    variance = max(entries.distance(cores) / entries.count, noise.least_variance)
    if not noise.is_known:
        noise = replace(noise, precision=1 / variance)
    (*frames, last), exponent = algebra.left_orthogonalize(cores)
    doubt = math.sqrt(variance / entries.count)
    factors = [SliceFactor.around(frame, doubt, may_centre) for frame in frames]
    factors.append(
        SliceFactor.around(np.ldexp(last, exponent), doubt * math.sqrt(entries.values.size), may_centre)
    )
    form = TensorTrain(len(cores), tuple(frame.shape[2] for frame in frames))
    core = Core(np.ones(1), np.zeros((1, 1)), [np.ones(1)], 0.0, 0.0, math.inf)
    return Fit(form, factors, core, noise, entries, has_intercept=False)


def converge(fit: GridFit, tol: float, max_sweeps: int, report: Callable[[str], None]) -> bool:
    """Sweep until the ELBO rises by less than `tol` per parameter; False if `max_sweeps` came first.

    Gaps couple the cores, and plain sweeps then creep, so that these carry momentum.
    """
    enough = tol * sum(factor.mean.size for factor in fit.factors)
    sweeps = accelerated(
        fit, _swept, lambda fit: [factor.mean for factor in fit.factors], lambda fit: fit.elbo
    )
    # Between products BLAS's threads spin, on the cores that the solves need.
    with borrowed_threads() if is_slow(fit) else nullcontext():
        while len(fit.history) < 2 or fit.history[-1] - fit.history[-2] > enough:
            if len(fit.history) >= max_sweeps:
                return False
            report(f"ranks {fit.form.ranks} on the observed cells, sweep {len(fit.history) + 1}")
            vars(fit).update(vars(next(sweeps)))
    return True


def is_slow(fit: GridFit) -> bool:
    """Whether the solves of a sweep take many multiplications."""
    return sum(len(factor.mean) * factor.mean.shape[1] ** 3 for factor in fit.factors) > _SLOW_SWEEP_WORK


def _swept(fit: GridFit, steps: list[Array] | None) -> GridFit:
    if steps is not None:
        fit = fit.copy()
        fit.factors = [factor.shifted(step) for factor, step in zip(fit.factors, steps, strict=True)]
    sweep(fit)
    return fit


def sweep_at_precision(fit: GridFit, precision: float) -> None:
    """A few sweeps that take the noise as known. Set low, it keeps faint components alive until they grow."""
    noise = fit.noise
    assert isinstance(noise, GridNoise)
    fit.noise = replace(noise, precision=precision, is_known=True)
    for _ in range(_HELD_SWEEPS):
        sweep(fit)
    fit.noise = noise if noise.is_known else replace(noise, precision=precision)
    fit.history.clear()
