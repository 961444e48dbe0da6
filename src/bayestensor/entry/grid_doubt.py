"""What a factorised posterior at fixed ranks leaves out of the error bars of a grid with gaps."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from bayestensor.entry.grid import GridFit, mean_cores
from bayestensor.foundations import cores as algebra
from bayestensor.foundations.typing import Array

_LEAST_SPARE = 0.1
# A component stands clear of the noise with this many noise variances for each of its numbers. This and the
# factor below were set on synthetic trains of eight shapes, with 10% to 97% of their cells missing.
_CLEAR = 8.0
_HIDDEN_PER_SIDE = 2.0


def widenings(fit: GridFit) -> list[Array]:
    """For each mode, the factor on each slice's covariance."""
    freedoms = [factor.freedom for factor in fit.factors]
    return [
        1 + (crowded - 1) * known + (_student(known.sum()) - 1) * (1 - known)
        for crowded, known in zip(crowding(fit), map(_relative, freedoms), strict=True)
    ]


def hidden_variance(fit: GridFit, limits: Sequence[int]) -> float:
    """What components too faint to be found add to each cell's squared error, over the noise variance.

    A bond below its limit may hide some if its weakest component is itself faint. What can stay unfound is
    about a noise variance for each number of a component, and a few for each row of a square unfolding.
    """
    entries, sizes = fit.entries, fit.entries.values.shape
    share = entries.count / entries.values.size
    spectra = [energies * share * fit.noise.precision for energies in _bond_energies(mean_cores(fit))]
    alive = [1, *(max(1, int((energies > 1).sum())) for energies in spectra), 1]
    per_bond = (_HIDDEN_PER_SIDE - math.log(share)) * math.sqrt(entries.values.size / (2 * len(spectra)))
    hidden = 0.0
    for bond, (energies, limit) in enumerate(zip(spectra, limits, strict=True)):
        left, rank, right = alive[bond : bond + 3]
        if rank < limit or energies[0] <= 1:
            numbers = max(left * sizes[bond] + sizes[bond + 1] * right - 2 * rank - 1, 1)
            hidden += (numbers + per_bond) * max(1 - energies[rank - 1] / (_CLEAR * numbers), 0.0)
    return min(hidden, entries.energy * fit.noise.precision) / entries.count


def _bond_energies(cores: list[Array]) -> list[Array]:
    """The squared singular values of each unfolding, descending."""
    (*frames, last), exponent = algebra.left_orthogonalize(cores)
    carried, spectra = np.ldexp(last, exponent), []
    for frame in reversed(frames):
        vectors, values, _ = np.linalg.svd(carried.reshape(len(carried), -1), full_matrices=False)
        carried = frame @ (vectors * values)
        spectra.append(values**2)
    return spectra[::-1]


def _relative(freedom: Array) -> Array:
    return freedom.clip(0) / freedom.max() if freedom.max() > 0 else np.ones_like(freedom)


def _student(n_slices: float) -> float:
    """The prior was learned from so many slices: the variance that gives a normal the 90% interval of t."""
    return float(special.stdtrit(n_slices, 0.95) / special.ndtri(0.95)) ** 2


def crowding(fit: GridFit) -> Array:
    """For each mode, the factor by which its variance would grow if the other cores were not taken as known.

    The variance of least squares goes as 1 / (equations − unknowns), and a core's own posterior counts only
    its own unknowns. The most crowded run of cores counts, as far as it has gaps: without them the cores are
    orthogonal, and do not disturb each other.
    """
    own, ranks = np.array([factor.freedom.sum() for factor in fit.factors]), fit.form.ranks
    factors = np.ones(len(own))
    for run in fit.entries.runs:
        modes, equations = slice(run.start, run.stop), run.equations(ranks)
        numbers, turns = run.unknowns(fit.entries.values.shape, ranks)
        unknowns = own[modes].sum() * (1 - turns / numbers)
        spare = max(equations - unknowns, _LEAST_SPARE * equations)
        factors[modes] = np.maximum(factors[modes], 1 + run.absent * (unknowns - own[modes]) / spare)
    return factors
