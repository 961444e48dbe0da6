"""Readings that are the latent itself, in other units."""

from bayestensor.entry.likelihoods.base import Likelihood
from bayestensor.foundations.typing import Array


class Gaussian(Likelihood):
    name = "gaussian"

    def _cell(self, values: Array) -> tuple[Array, Array]:
        return values, values

    def _value(self, transformed: Array) -> Array:
        return transformed

    def _moments(self, mean: Array, std: Array) -> tuple[Array, Array]:
        return mean, std
