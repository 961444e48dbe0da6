"""A normal latent that is known only to lie in an interval, and the Gaussian site that stands in for that."""

import numpy as np
from scipy import special

from bayestensor.foundations.probability.distributions import LOG_TWO_PI
from bayestensor.foundations.typing import Array

# An interval narrower than this many standard deviations is uniform, and its tails would cancel.
_NARROW = 1e-3
# A site takes at least this share of the variance away, so that its own stays finite.
_WEAKEST = 1e-4


def log_mass(lower: Array, upper: Array) -> Array:
    """log P(lower < Z < upper) of a standard normal."""
    low, high, _ = _in_lower_tail(lower, upper)
    top = special.log_ndtr(high)
    with np.errstate(divide="ignore", invalid="ignore"):
        uniform = np.log(high - low) - ((low + high) ** 2 / 4 + LOG_TWO_PI) / 2
        return np.where(high - low < _NARROW, uniform, top + np.log(-np.expm1(special.log_ndtr(low) - top)))


def truncated_moments(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The mean and the variance of a standard normal within the interval, which may be a point."""
    low, high, sign = _in_lower_tail(lower, upper)
    mass, narrow = log_mass(low, high), high - low < _NARROW
    with np.errstate(invalid="ignore", over="ignore"):
        at_low, at_high = (np.exp(-(end**2 + LOG_TWO_PI) / 2 - mass) for end in (low, high))
        mean = at_low - at_high
        variance = 1 + np.where(at_low > 0, (low - mean) * at_low, 0) - (high - mean) * at_high
        uniform = (high - low) ** 2 / 12
        # Far out, the density is nearly exponential, with less variance than 1 / high².
        variance = variance.clip(0, np.minimum(uniform, 1 / np.minimum(high, -1) ** 2))
        return sign * np.where(narrow, (low + high) / 2, mean), np.where(narrow, uniform, variance)


def site(mean: Array, variance: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """A reading and the variance of its error, which change N(mean, variance) as the interval does.

    This is the update of expectation propagation.
    """
    std = np.sqrt(variance)
    shift, left = truncated_moments((lower - mean) / std, (upper - mean) / std)
    taken = np.maximum(1 - left, _WEAKEST)
    return np.where(lower == upper, lower, mean + std * shift / taken), variance * (1 / taken - 1)


def drawn(mean: Array, std: Array, lower: Array, upper: Array, uniform: Array) -> Array:
    """The latent within its interval, at these quantiles of its normal there."""
    low, high, sign = _in_lower_tail((lower - mean) / std, (upper - mean) / std)
    level = np.logaddexp(special.log_ndtr(low), np.log(uniform) + log_mass(low, high))
    return np.clip(mean + std * sign * special.ndtri_exp(level), lower, upper)


def _in_lower_tail(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Mirrored, by the sign returned, to the side on which probabilities keep their digits."""
    mirrored = lower > -upper
    return np.where(mirrored, -upper, lower), np.where(mirrored, -lower, upper), np.where(mirrored, -1.0, 1.0)
