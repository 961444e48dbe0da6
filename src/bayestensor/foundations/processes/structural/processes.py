"""The independent processes of a sum, in batches of one kind: K processes of n states each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestensor.foundations.processes.statespace import unit_matern
from bayestensor.foundations.typing import Array

# The covariance of a line's value and slope at 0, if it crosses zero anywhere between 0 and 1.
_LINE = np.array([[1 / 3, -1 / 2], [-1 / 2, 1]])


class Steps(NamedTuple):
    """G moves from one site to the next. Time is counted from the first site that has data."""

    gap: Array
    """Infinite for the move to the first site."""
    lead: Array
    """How long before time 0 the move ends, or NaN if it ends later."""


class Adjoints(NamedTuple):
    """Sums over sites. The log normaliser has slope r and curvature −N in the predicted state."""

    slope_squares: Array
    """(G, K, n, n) rrᵀ, for each step."""
    curvature: Array
    """(G, K, n, n) N."""
    drift: Array
    """(K, n, n) the derivative by the drift matrix F, if the process noise did not depend on it."""


@dataclass(frozen=True)
class Processes(ABC):
    """Process k adds its first state, times cos(frequency × time + phase), to one component."""

    component: Array
    variance: Array
    lengthscale: Array
    frequency: Array | float
    phase: Array | float

    @property
    @abstractmethod
    def order(self) -> int:
        """n."""

    @abstractmethod
    def moves(self, steps: Steps) -> tuple[Array, Array]:
        """The transition and the process noise, each (G, K, n, n)."""

    @abstractmethod
    def by_lengthscale(self, gaps: Array, noise: Array, adjoints: Adjoints) -> Array:
        """(K,) the gradient by each log length scale. The infinite gap comes as 0."""

    def loadings(self, times: Array) -> Array:
        """(S, K), or what broadcasts to it."""
        return np.cos(times[:, None] * self.frequency + self.phase)


@dataclass(frozen=True)
class Stationary(Processes):
    """Matérn processes. With an infinite length scale each is a constant."""

    nu: float = 0.5

    @property
    def order(self) -> int:
        return round(self.nu + 0.5)

    def moves(self, steps: Steps) -> tuple[Array, Array]:
        _, powers, noise_terms = unit_matern(self.nu)
        t = np.full((len(steps.gap), len(self.variance)), np.inf)
        t[steps.gap < np.inf] = np.outer(steps.gap[steps.gap < np.inf], self._rate)
        # Where e⁻ᵗ is zero, its polynomial must stay finite.
        decays = np.exp(-t)[..., None] * t.clip(max=1e3)[..., None] ** np.arange(len(powers))
        shares = special.gammainc(np.arange(len(noise_terms)) + 1, 2 * t[..., None])
        return np.tensordot(decays, powers, 1), np.tensordot(shares * self.variance[:, None], noise_terms, 1)

    def by_lengthscale(self, gaps: Array, noise: Array, adjoints: Adjoints) -> Array:
        # A longer length scale is a slower clock, under which the prediction drifts and spreads less.
        drift, _, noise_terms = unit_matern(self.nu)
        half_diffusion = -drift @ noise_terms.sum(axis=0)
        surplus = np.tensordot(gaps, adjoints.slope_squares - adjoints.curvature, 1)
        spreading = self.variance * np.tensordot(surplus, half_diffusion)
        return -self._rate * (np.tensordot(adjoints.drift, drift) + spreading)

    @property
    def _rate(self) -> Array:
        return np.sqrt(2 * self.nu) / self.lengthscale


class IntegratedWalks(Processes):
    """A value and its slope. The slope has the `variance` at time 0, and gains as much per length scale."""

    @property
    def order(self) -> int:
        return 2

    def moves(self, steps: Steps) -> tuple[Array, Array]:
        gaps, early = np.where(steps.gap < np.inf, steps.gap, 0), steps.lead >= 0
        transition, noise = self._walk(gaps)
        if early.any():
            # The walk spreads both ways from time 0, so up to there it is conditioned on where it arrives.
            after, before = (self._covariance_at(-lead[early]) for lead in (steps.lead, steps.lead + gaps))
            cross = self._walk(-gaps[early])[0] @ after * (gaps[early] > 0)[:, None, None, None]
            transition[early] = np.linalg.solve(before, cross).mT
            noise[early] = after - transition[early] @ cross
        return transition, noise * self.variance[:, None, None]

    def by_lengthscale(self, gaps: Array, noise: Array, adjoints: Adjoints) -> Array:
        return -0.5 * (noise * (adjoints.slope_squares - adjoints.curvature))[gaps > 0].sum(axis=(0, 2, 3))

    def _walk(self, gaps: Array) -> tuple[Array, Array]:
        """At unit variance. Gaps may be negative."""
        t = gaps[:, None, None, None]
        noise = (
            np.abs(t) * t ** np.array([[2, 1], [1, 0]]) / [[3, 2], [2, 1]] / self.lengthscale[:, None, None]
        )
        return np.broadcast_to(np.eye(2) + t * np.eye(2, k=1), noise.shape).copy(), noise

    def _covariance_at(self, times: Array) -> Array:
        transition, noise = self._walk(times)
        return transition @ _LINE @ transition.mT + noise
