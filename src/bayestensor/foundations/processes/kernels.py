"""How a column's latent functions may vary. What is left `None` is learned."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

SMOOTHNESS = (0.5, 1.5, 2.5)
MOST_HARMONICS = 48

type Distance = float | str | timedelta | np.timedelta64
"""A number in the column's units. Along datetimes: a time span, such as ``"12h"``, or a number of days."""


class _Term:
    def __add__(self, other: _Term) -> Sum:
        if not isinstance(other, _Term):
            return NotImplemented
        return Sum((*terms_of(self), *terms_of(other)))


@dataclass(frozen=True)
class Matern(_Term):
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
class Periodic(_Term):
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
class Trend(_Term):
    """A slope that is carried on beyond the data: an integrated random walk.

    Parameters
    ----------
    lengthscale : distance or None
        How far it takes the slope to change by its own size.
    """

    lengthscale: Distance | None = None


@dataclass(frozen=True)
class Cycle(_Term):
    """A pattern that repeats, while its shape may drift.

    Parameters
    ----------
    period : distance
        The length of one cycle.
    lengthscale : distance or None
        How far it takes the pattern to become another.
    harmonics : int or None
        The number of sine waves that make up its shape.
    """

    period: Distance
    lengthscale: Distance | None = None
    harmonics: int | None = None

    def __post_init__(self) -> None:
        if self.harmonics is not None and self.harmonics not in range(1, MOST_HARMONICS + 1):
            raise ValueError(
                f"harmonics must be a whole number from 1 to {MOST_HARMONICS}, or None (learned), "
                f"not {self.harmonics!r}"
            )


@dataclass(frozen=True)
class Sum(_Term):
    """Kernels joined by ``+``: at most one `Matern` and one `Trend`, and any `Cycle` and `Periodic` terms.

    Examples
    --------
    >>> Trend() + Cycle("7D", harmonics=3)
    Trend(lengthscale=None) + Cycle(period='7D', lengthscale=None, harmonics=3)
    """

    terms: tuple[Matern | Trend | Cycle | Periodic, ...]

    def __post_init__(self) -> None:
        for kind in (Matern, Trend):
            if sum(isinstance(term, kind) for term in self.terms) > 1:
                raise ValueError(f"A sum of kernels can hold only one {kind.__name__}.")
        if any(isinstance(term, Periodic) and term.lengthscale is not None for term in self.terms):
            raise ValueError("In a sum, Periodic takes no lengthscale. Use Cycle(period, harmonics=...).")

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))

    @property
    def matern(self) -> Matern | None:
        return next((term for term in self.terms if isinstance(term, Matern)), None)

    @property
    def nu(self) -> float | None:
        """That of its `Matern`."""
        return (self.matern or Matern()).nu

    @property
    def lengthscale(self) -> Distance | tuple[Distance, ...] | None:
        """That of its `Matern`."""
        return (self.matern or Matern()).lengthscale


@dataclass(frozen=True)
class Categorical:
    """Values without an order, which scatter independently around a shared mean."""


# Not a `type` statement, which `isinstance` would refuse.
Kernel = Matern | Periodic | Trend | Cycle | Sum | Categorical


def terms_of(kernel: Any) -> tuple[Any, ...]:
    return kernel.terms if isinstance(kernel, Sum) else (kernel,)
