"""Directions in degrees. Their cosine and sine are fitted as two targets, and give a wrapped normal."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayestensor.entry.likelihoods.gaussian import Gaussian
from bayestensor.foundations.probability.mixtures import Mixture
from bayestensor.foundations.typing import Array

TURN = 360.0
# A wrapped normal this wide, in radians, is uniform to within a thousandth.
_WIDEST = 4.0
_WINDINGS = TURN * np.arange(-3, 4)
_HALVINGS = 24


def components(degrees: Array) -> Array:
    """(..., 2) the cosine and the sine."""
    return np.stack([special.cosdg(degrees), special.sindg(degrees)], axis=-1)


def direction(vector: Sequence[Array], variance: Array | float) -> tuple[Array, Array]:
    """The centre and the standard deviation in degrees, given the mean vector and its summed variances.

    A wrapped normal of variance s² has a mean vector of squared length e^(−s²), which is here the mean's
    share of the second moment.
    """
    cosine, sine = vector
    with np.errstate(divide="ignore"):
        std = np.sqrt(np.log1p(variance / (cosine**2 + sine**2)))
    return np.degrees(np.arctan2(sine, cosine)), np.degrees(np.minimum(std, _WIDEST))


def spread(of_cosine: float, of_sine: float) -> float:
    """The circular standard deviation in degrees, given those of the components."""
    return float(np.degrees(np.sqrt(-np.log(max(1 - of_cosine**2 - of_sine**2, np.exp(-(_WIDEST**2)))))))


class Angle(Gaussian):
    """The latent is the direction before it is wrapped. Readings lie in the turn that starts at `offset`.

    So `offset` is 0 or −180, and does not shift the latent. Quantiles start opposite the mean.
    """

    name = "angle"

    def value(self, latent: Array) -> Array:
        return (latent - self.offset) % TURN + self.offset

    def moments(self, latent: Mixture) -> tuple[Array, Array]:
        """The circular mean and standard deviation."""
        means, stds = np.broadcast_arrays(*np.atleast_2d(latent.means, latent.stds))
        vector = latent.weights @ np.exp(1j * np.radians(means) - np.radians(stds) ** 2 / 2)
        std = np.sqrt(-2 * np.log(np.abs(vector).clip(np.exp(-(_WIDEST**2) / 2), 1)))
        return self.value(np.degrees(np.angle(vector))), np.degrees(std)

    def quantile(self, latent: Mixture, probability: float) -> Array:
        point = self.moments(latent)[0]
        wound = self._wound(latent, point - TURN / 2)
        wanted = wound.cdf(point - TURN / 2) + probability / len(_WINDINGS)
        for halving in range(_HALVINGS):
            point = point + np.where(wound.cdf(point) < wanted, TURN, -TURN) / 2 ** (halving + 2)
        return self.value(point)

    def interval(self, latent: Mixture, level: float) -> tuple[Array, Array]:
        return self.quantile(latent, (1 - level) / 2), self.quantile(latent, (1 + level) / 2)

    def exceedance(self, latent: Mixture, threshold: Array) -> Array:
        wound, end = self._wound(latent, self.offset), self.offset + TURN
        return (len(_WINDINGS) * (wound.cdf(end) - wound.cdf(np.clip(threshold, self.offset, end)))).clip(
            0, 1
        )

    def log_density(self, latent: Mixture, values: Array, censored: Array | int = 0) -> Array:
        return self._wound(latent, values - TURN / 2).log_density(values) + np.log(len(_WINDINGS))

    def _wound(self, latent: Mixture, start: Array | float) -> Mixture:
        """Copies a turn apart, around the turn from `start`. There its density is the wrapped one, scaled."""
        means, stds = np.broadcast_arrays(*np.atleast_2d(latent.means, latent.stds))
        means = start + (means - start) % TURN + _WINDINGS[:, None, None]
        weights = np.tile(latent.weights, len(_WINDINGS)) / len(_WINDINGS)
        return Mixture(np.concatenate(means), np.tile(stds, (len(_WINDINGS), 1)), weights)
