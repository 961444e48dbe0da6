"""How a column's latent functions may vary. What is left `None` is learned."""

from dataclasses import dataclass
from datetime import timedelta
from typing import TypeAlias

import numpy as np

SMOOTHNESS = (0.5, 1.5, 2.5)

Distance: TypeAlias = float | str | timedelta | np.timedelta64
"""A number in the column's units. Along datetimes: a time span, such as ``"12h"``, or a number of days."""


@dataclass(frozen=True)
class Matern:
    """Functions that are rough (`nu` = 0.5), or once (1.5) or twice (2.5) differentiable.

    Parameters
    ----------
    nu : {0.5, 1.5, 2.5} or None
        The smoothness.
    lengthscale : distance, one distance per component, or None
        How far apart two coordinates are before their values part ways.

    Examples
    --------
    >>> Matern(1.5)
    Matern(nu=1.5, lengthscale=None)
    """

    nu: float | None = None
    lengthscale: Distance | tuple[Distance, ...] | None = None

    def __post_init__(self) -> None:
        if self.nu is not None and self.nu not in SMOOTHNESS:
            raise ValueError(f"nu must be 0.5, 1.5, 2.5 or None (learned), not {self.nu!r}")


@dataclass(frozen=True)
class Periodic:
    """Functions that repeat exactly, with covariance exp(−2 sin²(π d / period) / (2π lengthscale / period)²).

    Parameters
    ----------
    period : distance
        The length of one cycle.
    lengthscale : distance, one distance per component, or None
        The width of the features within a cycle.
    """

    period: Distance
    lengthscale: Distance | tuple[Distance, ...] | None = None


@dataclass(frozen=True)
class Categorical:
    """Values without an order, which scatter independently around a shared mean."""


Kernel: TypeAlias = Matern | Periodic | Categorical
