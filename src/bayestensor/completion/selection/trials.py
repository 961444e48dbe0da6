"""One fit of an array with gaps from one start, and the comparison of two such fits.

The ELBO decides unless held-out cells clearly disagree. They do where the noise is far from even and
Gaussian: the ELBO then favours models that follow it, and those fill the gaps badly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestensor.completion.data import GappyArray
from bayestensor.completion.inference import sweeps
from bayestensor.completion.inference.crowding import crowding
from bayestensor.completion.inference.entries import GridFit, mean_cores
from bayestensor.dense.selection.ranks import Settings
from bayestensor.dense.train.shapes import feasible_ranks
from bayestensor.foundations.probability.comparison import Gain, paired_sums
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.trains.orders import Order
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

TRIAL_TOL, _TRIAL_SWEEPS = 0.02, 20
# A rough fit stops when a sweep gains less than this for each cell.
_ROUGH_GAIN = 3e-4
# Multiplications in the solves of one sweep, beyond which automatic ranks do not go by default.
_SWEEP_WORK = 3 * 10**9
_COPIES_OF_COVARIANCES = 10
# Held-out errors disagree clearly if their means differ by this share, and by more than a standard error.
CLEAR_DIFFERENCE = 0.02
# Another order must raise the ELBO by this share of the model's complexity.
_NEAR_TIE = 0.05
# From this crowding on, sweeps are slow to converge, and often reach a poor optimum.
_JAMMED = 1.5


class Trial(NamedTuple):
    train: Train
    fit: GridFit
    held_out_errors: Array
    """Summed over each patch, since the errors within one are alike."""

    @classmethod
    def of(cls, fit: GridFit, order: Order, data: GappyArray) -> Trial:
        train = Train(mean_cores(fit), order)
        return cls(train, fit, np.bincount(data.held_out_patches, data.held_out_errors(train)))

    @property
    def noise_std(self) -> float:
        return self.fit.noise.precision**-0.5

    def beats(self, other: Trial, least_variance: float) -> bool:
        losses = other.held_out_errors + least_variance / CLEAR_DIFFERENCE
        gain = Gain.of(paired_sums(losses, losses - other.held_out_errors + self.held_out_errors))
        if gain.is_clear(CLEAR_DIFFERENCE):
            return gain.value > 0
        complexity = sum(factor.divergence for factor in other.fit.factors)
        margin = _NEAR_TIE * complexity if self.train.order != other.train.order else 0.0
        return self.fit.elbo - other.fit.elbo > margin


def run_trial(
    data: GappyArray,
    start: Train,
    settings: Settings,
    *,
    rough: bool = False,
    first_precision: float | None = None,
) -> Trial:
    """Fit well enough to compare, or if `rough` only to fill the gaps, perhaps from `first_precision`."""
    require_room(data.sizes(start.order), start.ranks)
    fit = sweeps.started(data.entries(start.order), start.cores, data.noise, data.may_centre)
    if first_precision is not None:
        sweeps.sweep_at_precision(fit, first_precision)
    tol = max(settings.tol, TRIAL_TOL, rough * _ROUGH_GAIN * data.count / start.n_parameters)
    has_stalled = sweeps.converge(fit, tol, min(settings.max_iter, _TRIAL_SWEEPS), settings.report)
    if not (has_stalled or rough) and may_be_freed(fit):
        # Cut short, it would lose to any train that is wide enough to pass through the observed cells.
        sweeps.converge(fit, tol, settings.max_iter, settings.report)
    return Trial.of(fit, start.order, data)


def may_be_freed(fit: GridFit) -> bool:
    """Jammed, and narrow enough for the hundreds of further sweeps that it takes to get out of a trap."""
    return _is_jammed(fit) and not sweeps.is_slow(fit)


def is_overgrown(fit: GridFit) -> bool:
    """Jammed, and too wide for those."""
    return sweeps.is_slow(fit) and _is_jammed(fit)


def _is_jammed(fit: GridFit) -> bool:
    return bool(crowding(fit).max() > _JAMMED)


def without_dead(train: Train, noise: float) -> Train:
    """Without the components that are smaller than the `noise` on a single coefficient."""
    ranks = train.round(noise * math.sqrt(len(train.ranks)) / max(train.norm(), noise / 2)).ranks
    ranks = feasible_ranks([core.shape[1] for core in train.cores], ranks)
    return train if ranks == train.ranks else train.round(0.0, ranks)


def quick_ranks(sizes: Sequence[int], ranks: tuple[int, ...]) -> tuple[int, ...]:
    """The ranks, capped so that a sweep stays quick."""
    while max(ranks) > 2 and _slice_numbers(sizes, ranks, power=3) > _SWEEP_WORK:
        ranks = feasible_ranks(sizes, [min(rank, max(ranks) - 1) for rank in ranks])
    return ranks


def require_room(sizes: Sequence[int], ranks: tuple[int, ...]) -> None:
    require_memory(
        _COPIES_OF_COVARIANCES * 8 * _slice_numbers(sizes, ranks, power=2),
        f"With missing cells each slice has its own covariance, and at ranks {ranks} that",
        "Lower the ranks or max_rank, or choose an order with the long axes at its ends.",
    )


def _slice_numbers(sizes: Sequence[int], ranks: tuple[int, ...], power: int) -> int:
    """Σ (numbers in a slice) ** power, over all slices of all cores."""
    bonds = zip((1, *ranks), sizes, (*ranks, 1), strict=True)
    return sum(size * (left * right) ** power for left, size, right in bonds)
