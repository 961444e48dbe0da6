"""Readings of 0 and 1: the latent's sign, which is probit regression."""

import numpy as np
from scipy import special

from bayestensor.entry.likelihoods.base import Likelihood
from bayestensor.foundations.typing import Array


class Binary(Likelihood):
    name = "binary"
    requirement = "0 or 1"

    @staticmethod
    def allows(values: Array) -> Array:
        return (values == 0) | (values == 1)

    def typical(self, values: Array) -> Array:
        return 2 * values - 1

    def _cell(self, values: Array) -> tuple[Array, Array]:
        return np.where(values > 0, 0, -np.inf), np.where(values > 0, np.inf, 0)

    def _edge(self, threshold: Array) -> Array:
        return np.array([-np.inf, 0, np.inf])[np.digitize(threshold, [0, 1])]

    def _value(self, transformed: Array) -> Array:
        return (transformed > 0).astype(float)

    def _moments(self, mean: Array, std: Array) -> tuple[Array, Array]:
        chance = special.ndtr(mean / std)
        return chance, np.sqrt(chance * special.ndtr(-mean / std))
