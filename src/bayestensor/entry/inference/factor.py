"""One mode's posterior, and its update: the exact answer to its sites, under hyperparameters that climb."""

from dataclasses import dataclass

import numpy as np

from bayestensor.entry.priors import Prior
from bayestensor.foundations import packed
from bayestensor.foundations.processes.smoother import Sites
from bayestensor.foundations.typing import Array

_FULL_PACE = 0.8


@dataclass(frozen=True)
class Factor:
    prior: Prior
    sites: Sites
    mean: Array
    """(S, R)"""
    second: Array
    """(S, R(R+1)/2) E[uuᵀ], packed."""
    divergence: float
    """KL(q ‖ prior); infinite where the moments are only a start."""
    freedom: Array
    """(R,) how many degrees of freedom the data determine in each component."""
    step: Array
    """(H, R) the change of the prior's log hyperparameters to try next."""
    pace: Array
    """(R,) each component's share of its scoring step, lowered when it overshoots."""

    @property
    def log_normaliser(self) -> float:
        """The bound with this mode integrated out, up to what does not depend on its prior."""
        return expected_log_sites(self.sites, self.mean, self.second) - self.divergence

    def squared_steps(self) -> Array:
        """(S − 1,) roughly, the squared change of the signal from site to site, over the noise variance."""
        return np.einsum(
            "sr,sr->s", packed.diagonal(self.sites.precision)[1:], np.diff(self.mean, axis=0) ** 2
        )

    def of_components(self, keep: Array) -> Factor:
        """Only these components, in this order. If any are left out, it is only a start."""
        prior = self.prior.of_components(keep)
        sites = Sites(packed.select(self.sites.precision, keep), self.sites.shift.take(keep, axis=1))
        divergence = self.divergence if len(keep) == self.mean.shape[1] else np.inf
        moments = self.mean.take(keep, axis=1), packed.select(self.second, keep)
        return Factor(
            prior, sites, *moments, divergence, self.freedom[keep], self.step[:, keep], self.pace[keep]
        )

    def updated(self, sites: Sites) -> Factor:
        """The best posterior for these sites. New hyperparameters stand only if the bound does not fall."""
        bound = expected_log_sites(sites, self.mean, self.second) - self.divergence
        prior, pace = self.prior.moved(self.step), self.pace
        smoothed = prior.posterior(sites)
        if not smoothed.log_normaliser >= bound and self.step.any():
            del smoothed
            prior, pace = self.prior, pace / 2
            smoothed = prior.posterior(sites)
        divergence = expected_log_sites(sites, smoothed.mean, smoothed.second) - smoothed.log_normaliser
        step = prior.scoring_step(sites, smoothed)
        # Steps that swing back and forth would amplify rounding errors, and with them the order of sums.
        swings = (pace * step * self.step < -0.3 * self.step**2).any(axis=0)
        pace = np.where(swings, 0.5 * pace, np.minimum(1.1 * pace, _FULL_PACE))
        step *= pace
        return Factor(prior, sites, smoothed.mean, smoothed.second, divergence, smoothed.freedom, step, pace)


def start(prior: Prior, mean: Array, second: Array) -> Factor:
    width = mean.shape[1]
    nothing = Sites(np.zeros((1, second.shape[1])), np.zeros((1, width)))
    return Factor(
        prior,
        nothing,
        mean,
        second,
        np.inf,
        np.zeros(width),
        np.zeros((len(prior.hyperparameters), width)),
        np.full(width, _FULL_PACE),
    )


def expected_log_sites(sites: Sites, mean: Array, second: Array) -> float:
    """Σ E[ηᵀu − ½ uᵀΛu]."""
    on_diagonal = packed.positions(mean.shape[1]).diagonal()
    traces = np.einsum("sp,sp->p", sites.precision, second)
    return float(np.vdot(sites.shift, mean) - traces.sum() + 0.5 * traces[on_diagonal].sum())
