"""The error of a forecast, should its series be a random walk.

The likeliest length scale of a random walk is a fraction of its span, so its fit returns to the mean and is
too sure of that. Unless the data rules a walk out, the variance beyond it is at least what a walk would give.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from bayestensor.entry.selection.terms.series import Series, best_errors, line_of, random_walk
from bayestensor.foundations.typing import Array

# A walk and its likeliest rival are even when the rival's likelihood is twenty times as high.
_EVEN = np.log(20)
_POINTS = 512
_FARTHEST = 1e4


class Walk(NamedTuple):
    mode: int
    first: float
    last: float
    """The ends of the data."""
    diffusion: float
    """The variance gained over that span, times the walk's weight."""
    lengthscale: float
    """In spans: that with which a forecast returns."""
    drift: float
    """The squared error of the slope, likewise weighted."""

    @classmethod
    def of(cls, mode: int, series: Series, has_trend: bool) -> Self:
        """From the mode's main effect without its cycles."""
        (first, last), series = series.times[[0, -1]].tolist(), series.coarse(_POINTS)
        line, variances = (part[..., : 1 + has_trend] for part in line_of(series))
        errors, evidence = best_errors(series, line, variances)
        diffusion, walk_evidence, coefficients = random_walk(series, line, variances)
        weight = special.expit(_EVEN + walk_evidence - evidence)
        drift = 0.0
        if has_trend:
            # The slope of a walk is in doubt even if it has one; and it may have none.
            chance = special.expit(_EVEN + random_walk(series, line[:, :1], variances[:1])[1] - evidence)
            drift = max(weight * diffusion, chance * (coefficients[1] * np.ptp(line[:, 1])) ** 2)
        return cls(mode, first, last, float(weight * diffusion), float(np.exp(errors[0])), float(drift))

    def variance(self, coordinates: Array) -> Array:
        beyond = np.maximum(self.first - coordinates, coordinates - self.last)
        spans = (beyond / (self.last - self.first)).clip(0, _FARTHEST)
        # The end of a walk lies from its mean by a third of its diffusion, in variance.
        return self.diffusion * (spans + np.expm1(-spans / self.lengthscale) ** 2 / 3) + self.drift * spans**2
