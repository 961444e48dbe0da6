"""The facts about the data that hold in every order and for every compressed copy, and its units."""

import functools
import math

import numpy as np

from bayestensor.dense.data.sources import EPSILON, Source
from bayestensor.foundations.trains.train import Train

MOST_LITERAL_CELLS = 2**24
"""A `Train` with more cells than this counts as one observation for each of its own parameters."""
_ROUNDING_STEPS = 16


class Observations:
    """The engine works in units in which the observations have a mean square of one.

    Whatever needs the norm is found on first use, by when a source's first pass has measured it.
    """

    def __init__(
        self, data: Source | Train, noise_std: float | None = None, noise_ratio: float | None = None
    ) -> None:
        self.data = data
        self.shape = data.shape
        self.count = data.size
        self.epsilon, stored = EPSILON, 0.0
        if isinstance(data, Source):
            self.epsilon, stored = data.epsilon, data.stored_epsilon
        elif data.size > MOST_LITERAL_CELLS:
            self.count = min(data.size, data.n_parameters)
        # The fraction of the data's norm below which anything may be an artefact of rounding.
        self.resolution = max(max(_ROUNDING_STEPS, len(self.shape)) * self.epsilon, stored / 2)
        self._noise_std, self._noise_ratio = noise_std, noise_ratio

    def of_part(self, part: Source) -> Observations:
        """Some of the cells as data in their own right, with the same rounding and any known noise."""
        known = self.known_variance
        observations = Observations(part, None if known is None else math.sqrt(known) * self.cell_unit)
        observations.resolution = self.resolution
        return observations

    @functools.cached_property
    def norm(self) -> float:
        if isinstance(self.data, Source):
            return self.data.norm
        with np.errstate(over="ignore"):
            norm = self.data.norm()
        if math.isinf(norm):
            raise ValueError("The norm of this Train is beyond the range of float64. Scale its cores down.")
        return norm

    @property
    def unit(self) -> float:
        return self.norm / math.sqrt(self.count) or 1.0

    @property
    def cell_unit(self) -> float:
        """The size in one cell of noise that is `unit` in each observation."""
        return self.unit * math.exp((math.log(self.count) - math.log(self.data.size)) / 2)

    @property
    def energy(self) -> float:
        """The sum of squares."""
        return float(self.count) if self.norm else 0.0

    @property
    def least_residual(self) -> float:
        """The sum of squares that rounding alone may leave."""
        return self.count * self.resolution**2

    @functools.cached_property
    def known_variance(self) -> float | None:
        ratio = self._noise_ratio if self._noise_std is None else self._noise_std / self.cell_unit
        return None if ratio is None else max(ratio, self.resolution) ** 2

    def noise_variance(self, residual: float, degrees_of_freedom: float) -> float:
        """The known noise level, or a least-squares estimate of it."""
        spare = max(self.count - degrees_of_freedom, 1)
        return self.known_variance or (residual + self.least_residual) / spare
