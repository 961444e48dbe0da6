"""Error bars checked against rows that the fit has not seen.

A factorised posterior is too sure of itself, and real noise is neither Gaussian nor even. Errors of held-out
rows set the noise variance, a widening of the posterior variance, the growth of both with the predicted level
where that is beyond doubt, and the shape of the tails. Held-out patches and places set the widening far from
the readings.
"""

from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestensor.entry.predictive.checks import Checks
from bayestensor.entry.predictive.discrepancy import CHECKED_SHARE
from bayestensor.entry.predictive.distribution import (
    VARIANCE_KNOTS,
    Calibration,
    Prediction,
    level_powers,
    log_gaussian,
    widened,
)
from bayestensor.foundations.typing import Array

# Held-out rows are summed over a grid of asinh(mean), log(signal / noise) and log(error² / variance).
_BINS = (20, 16, 48)
_REACH = (2.5, 8.0, 8.0)
# The model's own account of its errors counts as this many held-out rows.
_PRIOR_ROWS = 16
_WIDENINGS = 2 ** np.arange(-1, 5, 0.2)[:, None]
_NEW_PLACE_WIDENINGS = 2 ** np.arange(-8, 6, 0.05)
_USUAL_LEVEL = 0.9
_LOG_WIDENING_STD = 0.4
# From one knot to the next, the further widening keeps this share of its logarithm, and adds this much.
_MEMORY, _LOG_FURTHER_STD = 0.8, 0.5
# The log likelihood that a trend with the level must gain. Chance gives this once in three thousand fits.
_TREND_EVIDENCE = 8.0
_ITERATIONS = 20


class _Groups(NamedTuple):
    """Groups of similar held-out rows: their number, and their means."""

    rows: Array
    squared_error: Array
    fourth_power: Array
    signal: Array
    """The posterior variance."""
    noise: Array
    """The noise variance, as a multiple of the overall one."""
    level: Array

    def over(self, multiplier: Array) -> _Groups:
        return self._replace(
            squared_error=self.squared_error / multiplier, fourth_power=self.fourth_power / multiplier**2
        )


def _binned(rows: Checks, noise_variance: float) -> Array:
    weight, target, mean, signal, noise = rows[2:7]
    # In units of each row's own noise, a group's ratios stay those of its rows.
    squares, signal = (target - mean) ** 2 / noise, signal / noise
    places = (
        np.arcsinh(mean),
        *np.log([signal / noise_variance, squares / (signal + noise_variance) + 1e-300]),
    )
    cells = [
        np.floor((place / reach + 1) * n / 2).astype(int)
        for place, reach, n in zip(places, _REACH, _BINS, strict=True)
    ]
    bins = np.ravel_multi_index(cells, _BINS, mode="clip")
    terms = (1.0, squares, squares**2, signal, np.log(noise), mean)
    return np.stack(
        [np.bincount(bins, weight * term, np.prod(_BINS)).reshape(_BINS) for term in terms], dtype=float
    )


def calibrated(checks: Checks, own_noise: float, has_field: bool, n_readings: float) -> Calibration:
    """Given the fit's own noise variance, which is never lowered."""
    sums = _binned(checks.where(checks.kind == 0), own_noise)
    groups = _groups(sums.sum(axis=-1), own_noise)
    level_range = np.quantile(groups.level, [0.01, 0.99], weights=groups.rows, method="inverted_cdf")
    checked = float(np.quantile(groups.signal, CHECKED_SHARE, weights=groups.rows, method="inverted_cdf"))
    powers = level_powers(groups.level, level_range)
    trend, (noise, widening) = np.zeros(3), _variances(groups, own_noise, checked, has_field)
    for _ in range(2):
        trend = _trend(groups, powers, widened(groups.signal, widening, checked) + noise * groups.noise)
        noise, widening = _variances(groups.over(np.exp(powers @ trend)), own_noise, checked, has_field)

    fine = _groups(sums, own_noise)
    fine, signal = (
        fine.over(np.exp(level_powers(fine.level, level_range) @ trend)),
        widened(fine.signal, widening, checked),
    )
    tails = _tails(fine.rows, fine.squared_error / (signal + noise * fine.noise))
    # A variance from few readings is itself unsure: widen it as Student's t would at the usual level.
    few = (
        special.stdtrit(max(n_readings - 1, 1), (1 + _USUAL_LEVEL) / 2)
        / special.ndtri((1 + _USUAL_LEVEL) / 2)
    ) ** 2
    near = Calibration(float(few * noise), float(few * widening), checked, trend, level_range, *tails)
    near = replace(near, further_widening=_further_widening(near, checks.where(checks.kind < 2)))
    return replace(near, new_place_widening=_new_place_widening(near, checks.where(checks.kind == 2)))


def _further_widening(near: Calibration, checks: Checks) -> Array:
    """Under a prior that is smooth, and zero at the first knot. A few patches cannot earn a narrowing."""
    if not checks.kind.any():
        return near.further_widening
    position, size = near.position(checks.variance), len(VARIANCE_KNOTS) - 1
    design = np.column_stack([np.interp(position, VARIANCE_KNOTS, hat) for hat in np.eye(size + 1)[1:]])
    changes = (np.eye(size) - _MEMORY * np.eye(size, k=-1)) / _LOG_FURTHER_STD
    return np.append(
        0,
        _regression(
            near.prediction(checks.mean, checks.variance, checks.noise), checks, design, changes.T @ changes
        ).clip(0),
    )


def _new_place_widening(near: Calibration, checks: Checks) -> float:
    """The least at which the usual interval holds: a few odd stations would rule a mean square."""
    if not len(checks.kind):
        return 1.0
    # Of n places and a new one, the new one's error is as likely to have any rank.
    n_places = len(np.unique(checks.group))
    wanted = min(_USUAL_LEVEL * (1 + 1 / n_places), (1 + _USUAL_LEVEL) / 2)

    def holds(widening: float) -> bool:
        trial = replace(near, new_place_widening=widening)
        below = trial.mixture(trial.prediction(checks.mean, checks.variance, checks.noise, 1.0)).cdf(
            checks.target
        )
        levels = np.abs(2 * below - 1)
        return bool(np.average(levels <= _USUAL_LEVEL, weights=checks.weight) >= wanted)

    # A handful of places cannot earn much of a narrowing.
    return float(
        max(_NEW_PLACE_WIDENINGS[bisect_left(_NEW_PLACE_WIDENINGS[:-1], True, key=holds)], 1 / n_places)
    )


def _regression(prediction: Prediction, checks: Checks, design: Array, prior_precision: Array) -> Array:
    """Gamma regression of the squared errors: the signal's variance is multiplied by exp(design · result).

    Errors in one patch or at one place go together. A sandwich estimate says how much less they are worth.
    """
    squares, logs = (checks.target - checks.mean) ** 2, np.zeros(design.shape[1])
    group = np.where(checks.kind > 0, checks.group, -1 - np.arange(len(squares)))
    kinds = [
        (rows := checks.kind == kind, np.unique(group[rows], return_inverse=True)[1])
        for kind in np.unique(checks.kind)
    ]
    for _ in range(_ITERATIONS // 2):
        signal, weight = prediction.signal * np.exp(design @ logs), checks.weight.astype(float)
        variance = signal + prediction.noise
        slopes, excess = design * (signal / variance)[:, None], squares / variance - 1
        for rows, members in kinds:
            totals = np.bincount(
                members, weight[rows] * (excess[rows] - np.average(excess[rows], weights=weight[rows]))
            )
            # Gaussian errors that are independent have 2, and it takes several groups to show more.
            weight[rows] /= max(
                totals @ totals / weight[rows].sum(), 2, 2 * weight[rows].sum() / len(totals) ** 2
            )
        step = np.linalg.solve(
            (slopes.T * weight) @ slopes + prior_precision,
            (weight * excess) @ slopes - prior_precision @ logs,
        )
        logs += step / max(np.abs(step).max(), 1)
    return logs


def _groups(sums: Array, own_noise: float) -> _Groups:
    """The occupied cells, and Gaussian errors that stand for the model's own account."""
    rows, *totals = sums[:, sums[0] > 0]
    squares, fourths, signal, log_noise, level = (total / rows for total in totals)
    noise = np.exp(log_noise)
    nodes, weights = np.polynomial.hermite_e.hermegauss(8)
    own, nothing = own_noise * nodes**2, np.zeros_like(nodes)
    seen = (rows, noise * squares, noise**2 * fourths, noise * signal, noise, level)
    supposed = (_PRIOR_ROWS * weights / weights.sum(), own, own**2, nothing, nothing + 1, nothing)
    return _Groups(*map(np.concatenate, zip(seen, supposed, strict=True)))


def _dispersion(groups: _Groups, variances: Array) -> float:
    """How much less than the Gaussian likelihood supposes these errors say about a variance."""
    kurtosis = np.average(groups.fourth_power / variances**2, axis=-1, weights=groups.rows)
    return max((float(np.min(kurtosis)) - 1) / 2, 1.0)


def _variances(groups: _Groups, least_noise: float, checked: float, has_field: bool) -> tuple[float, float]:
    """The posterior means of the noise variance and the widening. Only a field's variance may be lowered."""
    signal, noise = widened(groups.signal, _WIDENINGS, checked), np.full_like(_WIDENINGS, least_noise)
    for _ in range(_ITERATIONS):
        variances = signal + noise * groups.noise
        pull = groups.rows * groups.noise / variances
        noise *= (pull * groups.squared_error / variances).sum(axis=1, keepdims=True) / pull.sum(axis=1)[
            :, None
        ]
        noise = np.maximum(noise, least_noise)
    variances = signal + noise * groups.noise
    scores = log_gaussian(groups.squared_error, variances) @ groups.rows / _dispersion(groups, variances)
    # The more of a prediction's variance is the model's own, the more its modes can conspire to fit noise.
    leverage = np.average(groups.signal / (groups.signal + least_noise * groups.noise), weights=groups.rows)
    surprise = (
        np.log(_WIDENINGS[:, 0]) + 2 * np.log(1 - 0.8 * leverage * (not has_field))
    ) / _LOG_WIDENING_STD
    scores[(_WIDENINGS[:, 0] < 0.99) & (not has_field)] = -np.inf
    chances = special.softmax(scores - 0.5 * surprise**2)
    return float(chances @ noise[:, 0]), float(chances @ _WIDENINGS[:, 0])


def _trend(groups: _Groups, powers: Array, variances: Array) -> Array:
    """Gamma regression of the squared errors on the level, with a mean multiplier of 1; or zeros."""
    ratios, trend = groups.squared_error / variances, np.zeros(3)
    information = (powers.T * groups.rows) @ powers + _PRIOR_ROWS * np.diag([0, 1, 1])
    for _ in range(_ITERATIONS):
        slope = (groups.rows * (ratios / np.exp(powers @ trend) - 1)) @ powers - _PRIOR_ROWS * trend * [
            0,
            1,
            1,
        ]
        step = np.linalg.solve(information, slope)
        trend += step / max(np.abs(powers @ step).max(), 1)
    multiplier, flat = np.exp(powers @ trend), np.average(ratios, weights=groups.rows)
    gain = groups.rows @ (log_gaussian(ratios, multiplier) - log_gaussian(ratios, flat))
    if gain < _TREND_EVIDENCE * _dispersion(groups, variances * multiplier):
        return np.zeros(3)
    trend[0] -= np.log(np.average(multiplier, weights=groups.rows * groups.noise))
    return trend


def _tails(rows: Array, squares: Array) -> tuple[Array, Array]:
    """A mixture of unit variance for standardised errors, by expectation maximisation."""
    weights, scales = np.array([0.4, 0.4, 0.18, 0.02]), np.array([0.3, 1.0, 3.0, 10.0])
    for _ in range(2 * _ITERATIONS):
        shares = special.softmax(log_gaussian(squares[:, None], scales) + np.log(weights), axis=1)
        # One Gaussian row in each component keeps it from collapsing onto equal errors.
        totals = rows @ shares + 1
        weights, scales = totals / totals.sum(), ((rows * squares) @ shares + 1) / totals
    return weights, scales / (weights @ scales)
