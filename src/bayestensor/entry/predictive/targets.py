"""Each target's calibration, noise level and held-out errors."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from bayestensor.entry.likelihoods import Gaussian, Likelihood, intervals
from bayestensor.entry.likelihoods.propagation import Sample
from bayestensor.entry.predictive.calibration import calibrated
from bayestensor.entry.predictive.checks import Checks
from bayestensor.entry.predictive.distribution import Calibration
from bayestensor.foundations.probability.mixtures import Mixture
from bayestensor.foundations.typing import Array

# For each held-out measurement; or for so many in all, spread over the entries by their weights.
_DRAWS, _MOST_MEASUREMENTS = 4, 2**15
_ROUNDS = 3
# The prior standard deviation of a shift, in those of a prediction.
_SHIFT = 0.5
_NEWTON_STEPS, _NUDGE = 4, 0.02


class CheckedTarget(NamedTuple):
    likelihood: Likelihood
    calibration: Calibration
    noise_std: float
    """In the target's own units, as are the errors: its root mean square over the rows."""
    errors: dict[str, float]

    @classmethod
    def of(
        cls, likelihood: Likelihood, checks: Checks, noise: float, has_field: bool, n_readings: float
    ) -> Self:
        calibration = _calibrated(checks, noise, has_field, n_readings)
        prediction = calibration.prediction(checks.mean, checks.variance, checks.noise)
        readings = _readings(likelihood, checks)
        errors = checks.errors(readings - likelihood.moments(calibration.mixture(prediction))[0])

        noise_std = np.sqrt(calibration.noise_variance)
        if isinstance(likelihood, Gaussian):
            return cls(likelihood, calibration, float(likelihood.scale * noise_std), errors)
        levels = checks.mean if len(checks.mean) else np.zeros(1)
        stds = likelihood.moments(Mixture(levels, noise_std, np.ones(1)))[1]
        return cls(likelihood, calibration, float(linalg.norm(stds) / np.sqrt(len(stds))), errors)

    def unbiased(self, sample: Sample, noise: float) -> Self:
        """With the latent shifted so that leave-one-out predictions add up to the readings.

        A latent that is not symmetric biases the mean of its transform. Where a few readings rule the sum,
        the shift is drawn towards zero.
        """
        if len(sample.mean) < 2 or sample.censored.any():
            return self
        prediction = self.calibration.prediction(sample.mean, sample.variance, sample.noise / noise)
        latent, std = (
            self.calibration.mixture(prediction),
            float(np.sqrt(prediction.signal + prediction.noise).mean()),
        )
        size, shift = sample.reading.max() or 1.0, 0.0

        def moments(shift: float) -> Array:
            return np.divide(self.likelihood.moments(latent._replace(means=latent.means + shift * std)), size)

        for _ in range(_NEWTON_STEPS):
            means, stds = moments(shift)
            slope = sample.weight @ (moments(shift + _NUDGE)[0] - means) / _NUDGE
            shortfall, pull = (
                sample.weight @ (sample.reading / size - means),
                sample.weight @ stds**2 / _SHIFT**2,
            )
            step = (slope * shortfall - pull * shift) / (slope**2 + pull + np.finfo(float).tiny)
            shift += float(np.clip(step, -_SHIFT, _SHIFT))
            if abs(step) < _NUDGE:
                break
        offset = self.likelihood.offset + self.likelihood.scale * std * shift
        return self._replace(likelihood=replace(self.likelihood, offset=offset))


def _calibrated(checks: Checks, noise: float, has_field: bool, n_readings: float) -> Calibration:
    """Where a reading leaves an interval, draws from the prediction within it stand in, by turns."""
    is_open = checks.lower < checks.upper
    if not is_open.any():
        return calibrated(checks, noise, has_field, n_readings)
    weight = checks.weight[is_open]
    counts = _DRAWS * (weight * min(_MOST_MEASUREMENTS / weight.sum(), 1)).astype(int).clip(1)
    exact, drawn = checks.where(~is_open), checks.where(np.flatnonzero(is_open).repeat(counts))
    strata, n_draws = (
        np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts),
        counts.repeat(counts),
    )
    quantiles = (strata + np.random.default_rng(0).random(len(strata))) / n_draws
    variance = drawn.variance + noise * drawn.noise
    for _ in range(_ROUNDS):
        target = intervals.drawn(drawn.mean, np.sqrt(variance), drawn.lower, drawn.upper, quantiles)
        filled = Checks.joined([exact, drawn._replace(target=target, weight=drawn.weight / n_draws)])
        calibration = calibrated(filled, noise, has_field, n_readings)
        prediction = calibration.prediction(drawn.mean, drawn.variance, drawn.noise)
        variance = prediction.signal + prediction.noise
    return calibration


def _readings(likelihood: Likelihood, checks: Checks) -> Array:
    """From their intervals. One that holds several readings is censored, and gives NaN."""
    reach = np.minimum(checks.upper - checks.lower, 1e3)
    edge = np.where(np.isfinite(checks.lower), checks.lower, checks.upper - reach)
    first, last = (likelihood.value(edge + share * reach) for share in (1e-6, 1 - 1e-6))
    return np.where(first == last, first, np.nan)
