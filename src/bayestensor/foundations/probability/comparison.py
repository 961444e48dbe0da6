"""The paired comparison of two models on the same held-out data."""

import math
from typing import NamedTuple, Self

import numpy as np

from bayestensor.foundations.typing import Array

DECISIVE = math.log(100)
"""The log of a Bayes factor that Jeffreys calls so."""


def paired_sums(losses: Array, rival_losses: Array, weights: Array | None = None) -> Array:
    """What `Gain.of` needs. The sums of several blocks of rows add up."""
    gains = losses - rival_losses
    weights = np.ones(len(gains)) if weights is None else weights
    return np.array([weights.sum(), weights @ losses, weights @ gains, weights @ gains**2])


class Gain(NamedTuple):
    """The share of a model's held-out loss that its rival saves, and the standard error of that share."""

    value: float
    standard_error: float

    @classmethod
    def of(cls, sums: Array, power: float = 1.0) -> Self:
        """Where the loss is an error to some `power`, giving that makes the share one of the error."""
        count, loss, gain, gain_squares = map(float, sums)
        if count < 2 or loss == 0:
            return cls(0.0, math.inf)
        return cls(gain / loss / power, math.sqrt(max(gain_squares - gain**2 / count, 0.0)) / loss / power)

    def is_clear(self, least: float = 0.0) -> bool:
        """Whether the two differ, either way, by more than a standard error and than the share `least`."""
        return abs(self.value) > max(least, self.standard_error)
