"""How a mode's latent functions are shown."""

from typing import NamedTuple, Self

import numpy as np

from bayestensor.entry.inference.ascent import TableFit
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array


class Components(NamedTuple):
    order: Array
    """The most important first."""
    scale: Array
    """In that order: what gives each a unit root mean square over the readings, and a positive peak."""

    @classmethod
    def of(cls, fit: TableFit, mode: int) -> Self:
        factor = fit.factors[mode]
        squares = factor.mean**2
        order = np.argsort(-(squares * packed.diagonal(factor.sites.precision)).sum(axis=0), kind="stable")
        size = np.sqrt(np.average(squares, axis=0, weights=fit.entries.readings_by_site(mode)))
        peaks = np.take_along_axis(factor.mean, squares.argmax(axis=0)[None], axis=0)[0]
        return cls(order, (np.copysign(1, peaks) / np.where(size > 0, size, 1))[order])
