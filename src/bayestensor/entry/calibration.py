"""Error bars checked against rows that the fit has not seen.

A factorised posterior is too sure of itself, and real noise is not Gaussian. The errors of held-out rows set
three things: the noise variance, a widening of the signal's variance, and the shape of the tails.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestensor.entry.blocks import Observed
from bayestensor.entry.entries import Sums, Table
from bayestensor.entry.moments import Moments
from bayestensor.foundations.typing import Array

# Held-out rows come back as sums over a grid of log(signal variance / noise) by log(error² / variance).
_RATIO_BINS, _ERROR_BINS = 24, 64
# The model's own account of its errors counts as this many held-out rows.
_PRIOR_ROWS = 16
_WIDENINGS = np.geomspace(1, 30, 41)
_LOG_WIDENING_STD = 0.7
_TAIL_ITERATIONS = 40
_QUANTILE_ITERATIONS = 30


class HeldOut(NamedTuple):
    """Groups of similar held-out rows: their number, and their means."""

    count: Array
    squared_error: Array
    signal: Array
    """The posterior variance."""
    noise: Array
    """The noise variance, as a multiple of the overall one."""


@dataclass(frozen=True)
class Calibration:
    """The predictive distribution, a mixture of Gaussians with one mean. The target has unit variance."""

    noise_variance: float
    widening: float
    tail_weights: Array
    tail_scales: Array
    """Each Gaussian's variance, over the mixture's."""
    checked_variance: float
    """The held-out rows had no more signal variance than this, so the excess keeps its Gaussian shape."""

    def signal_variance(self, variance: Array) -> Array:
        return _widened(variance, self.widening)

    def variances(self, signal: Array, noise: Array) -> Array:
        """(n, J) of each Gaussian, given the calibrated variances."""
        checked = np.minimum(signal, self.checked_variance)
        return np.outer(noise + checked, self.tail_scales) + (signal - checked)[:, None]

    def log_density(self, error: Array, signal: Array, noise: Array) -> Array:
        variances = self.variances(signal, noise)
        return special.logsumexp(_log_gaussian(error[:, None] ** 2, variances), axis=1, b=self.tail_weights)

    def half_width(self, level: float, signal: Array, noise: Array) -> Array:
        """Of the central interval. The tail mass is convex in it, so Newton's steps from below never overshoot."""
        stds, tail = np.sqrt(self.variances(signal, noise)), (1 - level) / 2
        width = (stds * -special.ndtri(np.minimum(tail / self.tail_weights, 0.5))).max(axis=1)
        for _ in range(_QUANTILE_ITERATIONS):
            scores = width[:, None] / stds
            density = np.exp(-0.5 * scores**2) / stds @ self.tail_weights / np.sqrt(2 * np.pi)
            step = (special.ndtr(-scores) @ self.tail_weights - tail) / density
            width += step
            if (step <= 1e-7 * width).all():
                break
        return width


def held_out_sums(
    table: Table, moments: Moments, noise_variance: float, relative_noise: Array | None
) -> Array:
    """(4, bins) which add up over folds. `relative_noise` is by site of the noise mode."""
    return table.total(partial(_binned, moments, noise_variance, relative_noise))[0]


def _binned(moments: Moments, noise_variance: float, relative_noise: Array | None, block: Observed) -> Sums:
    weight = block.in_fold(block.held_out)
    mean, signal = moments.signal(block)
    noise = np.ones(len(mean))
    if moments.noise_mode is not None and relative_noise is not None:
        noise = block.at_entries(relative_noise, moments.noise_mode)
    rows = np.flatnonzero(weight)
    weight, squares, signal, noise = weight[rows], (block.target - mean)[rows] ** 2, signal[rows], noise[rows]

    def binned(ratio: Array, n_bins: int) -> Array:
        """Equal steps of the logarithm, from e⁻⁸ to e⁸."""
        return ((np.log(ratio + 1e-300) + 8) * n_bins / 16).clip(0, n_bins - 1).astype(np.intp)

    own_noise = noise * noise_variance
    bins = binned(signal / own_noise, _RATIO_BINS) * _ERROR_BINS
    bins += binned(squares / (signal + own_noise), _ERROR_BINS)
    # Averaging in units of each row's own variance keeps a group's ratios those of its rows.
    terms = (1.0, squares / noise, signal / noise, np.log(noise))
    return (np.stack([np.bincount(bins, weight * term, _RATIO_BINS * _ERROR_BINS) for term in terms]),)


def calibrated(sums: Array, own_noise: float, n_readings: float) -> Calibration:
    """From `held_out_sums` and the fit's own noise variance."""
    count, squares, signal, log_noise = sums[:, sums[0] > 0]
    noise = np.exp(log_noise / count)
    nodes, weights = np.polynomial.hermite_e.hermegauss(8)
    rows = HeldOut(
        np.concatenate([count, _PRIOR_ROWS * weights / weights.sum()]),
        np.concatenate([noise * squares / count, own_noise * nodes**2]),
        np.concatenate([noise * signal / count, np.zeros(len(nodes))]),
        np.concatenate([noise, np.ones(len(nodes))]),
    )
    noise_variance, widening = _variances(rows, own_noise)
    signal = _widened(rows.signal, widening)
    tails = _tails(rows.count, rows.squared_error / (signal + noise_variance * rows.noise))
    checked = np.quantile(signal, 0.95, weights=rows.count, method="inverted_cdf")
    # A variance from few readings is itself unsure: widen it as Student's t would at the usual level.
    few = (special.stdtrit(max(n_readings - 1, 1), 0.95) / special.ndtri(0.95)) ** 2
    return Calibration(float(few * noise_variance), float(few * widening), *tails, float(checked))


def _widened(variance: Array, widening: float | Array) -> Array:
    """Less so towards the variance of the target itself, where the model already claims to know nothing."""
    return variance * widening / (1 + (widening - 1) * np.minimum(variance, 1))


def _variances(rows: HeldOut, own_noise: float) -> tuple[float, float]:
    """The noise variance and the widening under which the held-out errors are likeliest."""
    signal = _widened(rows.signal, _WIDENINGS[:, None])
    noise = np.full((len(_WIDENINGS), 1), own_noise)
    for _ in range(_TAIL_ITERATIONS):
        variances = signal + noise * rows.noise
        pull = rows.count * rows.noise / variances
        noise *= (pull * rows.squared_error / variances).sum(axis=1, keepdims=True) / pull.sum(axis=1)[
            :, None
        ]
    variances = signal + noise * rows.noise
    # Heavy tails carry less information on a variance than the Gaussian likelihood supposes.
    dispersion = np.average((rows.squared_error / variances - 1) ** 2, axis=1, weights=rows.count).min() / 2
    scores = _log_gaussian(rows.squared_error, variances) @ rows.count / max(dispersion, 1)
    posterior = special.softmax(scores - 0.5 * (np.log(_WIDENINGS) / _LOG_WIDENING_STD) ** 2)
    return float(posterior @ noise[:, 0]), float(posterior @ _WIDENINGS)


def _tails(count: Array, squares: Array) -> tuple[Array, Array]:
    """A mixture of unit variance for standardised errors, by expectation maximisation."""
    weights, scales = np.array([0.4, 0.4, 0.18, 0.02]), np.array([0.3, 1.0, 3.0, 10.0])
    for _ in range(_TAIL_ITERATIONS):
        shares = special.softmax(_log_gaussian(squares[:, None], scales) + np.log(weights), axis=1)
        # One Gaussian row in each component keeps it from collapsing onto equal errors.
        totals = count @ shares + 1
        weights, scales = totals / totals.sum(), ((count * squares) @ shares + 1) / totals
    return weights, scales / (weights @ scales)


def _log_gaussian(squares: Array, variances: Array) -> Array:
    return -0.5 * (squares / variances + np.log(2 * np.pi * variances))
