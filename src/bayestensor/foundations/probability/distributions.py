"""Scalar posteriors: Gamma for precisions, truncated normal for weights."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, ndtr

from bayestensor.foundations.typing import Array

LOG_TWO_PI = math.log(2 * math.pi)


class Gamma(NamedTuple):
    shape: float
    rate: float

    @property
    def mean(self) -> float:
        return self.shape / self.rate

    @property
    def mean_log(self) -> float:
        return float(digamma(self.shape)) - math.log(self.rate)

    @property
    def log_normaliser(self) -> float:
        return math.lgamma(self.shape) - self.shape * math.log(self.rate)

    def given(self, count: float, sum_of_squares: float) -> Gamma:
        """The posterior of a precision, after `count` centred normal values with this sum of squares."""
        return Gamma(self.shape + count / 2, self.rate + sum_of_squares / 2)

    def divergence(self, prior: Gamma) -> float:
        """KL(self ‖ prior)."""
        return (
            (self.shape - prior.shape) * float(digamma(self.shape))
            - math.lgamma(self.shape)
            + math.lgamma(prior.shape)
            + prior.shape * math.log(self.rate / prior.rate)
            + self.shape * (prior.rate / self.rate - 1)
        )


def noise_update(
    count: float, squares: float, prior: Gamma | None, known_variance: float | None = None
) -> tuple[float, float]:
    """After `count` residuals with this expected sum of squares: 1/⟨τ⟩, and the noise's part of the ELBO.

    That part is the expected log-likelihood less the divergence of τ, which at the optimum is the ratio of
    the two Gamma normalisers. Without a prior, the variance is the likeliest one.
    """
    if known_variance is not None or prior is None:
        known_variance = known_variance or squares / count
        return known_variance, -(
            count * (LOG_TWO_PI + math.log(known_variance)) + squares / known_variance
        ) / 2
    posterior = prior.given(count, squares)
    return 1 / posterior.mean, posterior.log_normaliser - prior.log_normaliser - count * LOG_TWO_PI / 2


class PositiveNormal(NamedTuple):
    mean: Array
    variance: Array
    entropy: Array


def positive_normal(location: Array, scale: float) -> PositiveNormal:
    """Moments of N(location, scale²) truncated to the positive numbers, for locations of zero or more."""
    standard = location / scale
    mass = ndtr(standard)
    hazard = np.exp(standard * standard / -2 - LOG_TWO_PI / 2) / mass
    return PositiveNormal(
        mean=location + scale * hazard,
        variance=scale**2 * (1 - hazard * (standard + hazard)),
        entropy=np.log(scale * mass) + (LOG_TWO_PI + 1 - standard * hazard) / 2,
    )
