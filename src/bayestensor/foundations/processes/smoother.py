"""The exact posterior of a state-space prior times Gaussian sites, in linear time and bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayestensor.foundations.processes import kalman
from bayestensor.foundations.processes.statespace import StateSpace, reversal
from bayestensor.foundations.runtime.threads import in_threads
from bayestensor.foundations.typing import Array

BOOKMARK_SITES = 256

# The filter's trace is kept for one segment of this size at a time; earlier segments are filtered again.
SEGMENT_BYTES = 2**25
# From about this many multiplications on, a chain is filtered from both ends at once, on two threads.
_TWO_ENDED_WORK = 120_000
_OVERHEAD_PER_SITE = 100


class Sites(NamedTuple):
    """One Gaussian factor exp(ηᵀu − ½ uᵀΛu) at each of S coordinates."""

    precision: Array
    """(S, R(R+1)/2) Λ, packed."""
    shift: Array
    """(S, R) η."""


class Smoothed(NamedTuple):
    mean: Array
    """(S, R) E[u]."""
    second: Array
    """(S, R(R+1)/2) E[uuᵀ], packed."""
    log_normaliser: float
    gradient: Array
    """(2, R) of the log normaliser, by each component's log variance and log length scale."""
    freedom: Array
    """(R,) how many degrees of freedom of each component the sites determine."""
    freedom_by_term: Sequence[Array] = ()
    """The same for each term, where the prior is a sum."""


def smooth(system: StateSpace, gaps: Array, sites: Sites) -> Smoothed:
    """The posterior at each site. `gaps` (S − 1,) part them; an infinite one forgets all but the level."""
    n_sites = len(sites.shift)
    mean, second = np.empty_like(sites.shift), np.empty_like(sites.precision)
    steps = np.concatenate([[np.inf], gaps, [np.inf]])
    work = n_sites * (system.drift.size + _OVERHEAD_PER_SITE)
    split = n_sites if work < _TWO_ENDED_WORK else (n_sites + 1) // 2
    ends = [_Run(system, steps[:split], Sites(*(part[:split] for part in sites)), mean, second)]
    if split < n_sites:
        far_sites = Sites(*(part[split:][::-1] for part in sites))
        ends.append(_Run(system, steps[:split:-1], far_sites, mean[::-1], second[::-1]))

    log_normaliser = sum(in_threads(_Run.filter, ends))
    sums = np.zeros((3, len(system.rate)))
    if len(ends) == 2:
        log_normaliser += _join(ends[0], ends[1], steps[split], sums)
    sums += sum(in_threads(_Run.smooth, ends))
    return Smoothed(mean, second, log_normaliser, sums[:2], sums[2])


@dataclass
class _Run:
    """Sites in the order in which one filter meets them, and where their moments go."""

    system: StateSpace
    gaps: Array
    sites: Sites
    site_mean: Array
    site_second: Array
    segment_sites: int | None = None

    def __post_init__(self) -> None:
        size, n_sites = len(self.system.drift), len(self.gaps)
        length = min(n_sites, self.segment_sites or max(64, SEGMENT_BYTES // (8 * 3 * size**2)))
        self.segments = [slice(start, min(start + length, n_sites)) for start in range(0, n_sites, length)]
        self.trace = kalman.empty_trace(length, len(self.system.rate), size)
        self.mean, self.covariance = np.zeros(size), self.system.stationary.copy()
        self.slope, self.curvature = np.zeros(size), np.zeros((size, size))
        self.checkpoints: list[tuple[Array, Array]] = []
        self.adjoints: list[tuple[Array, Array]] = []

    def filter_segment(self, segment: slice, mean: Array, covariance: Array) -> float:
        inputs = (np.ascontiguousarray(part[segment]) for part in (self.gaps, *self.sites))
        return kalman.filter_sites(self.system, *inputs, mean, covariance, self.trace)

    def filter(self) -> float:
        log_normaliser = 0.0
        for segment in self.segments:
            self.checkpoints.append((self.mean.copy(), self.covariance.copy()))
            log_normaliser += self.filter_segment(segment, self.mean, self.covariance)
        return log_normaliser

    def smooth(self) -> Array:
        sums = np.zeros((3, len(self.system.rate)))
        for segment, checkpoint in zip(self.segments[::-1], self.checkpoints[::-1], strict=True):
            self.adjoints.append((self.slope.copy(), self.curvature.copy()))
            if segment != self.segments[-1]:
                self.filter_segment(segment, *map(np.copy, checkpoint))
            gaps = np.ascontiguousarray(self.gaps[segment])
            mean, second = np.empty_like(self.site_mean[segment]), np.empty_like(self.site_second[segment])
            kalman.smooth_sites(self.system, gaps, self.trace, self.slope, self.curvature, mean, second, sums)
            self.site_mean[segment], self.site_second[segment] = mean, second
        return sums


def _join(near: _Run, far: _Run, gap: float, sums: Array) -> float:
    """Tell each end what the other has seen, and return the log normaliser that neither has counted.

    The prior is stationary and reversible, so the far end is an ordinary filter. At its last site the
    posterior of the state is the product of the two filtered Gaussians over the prior, which both hold.
    """
    system, width = near.system, len(near.system.rate)
    empty = Sites(*(np.zeros_like(part[:1]) for part in near.sites))
    bridge = _Run(system, np.array([gap]), empty, np.empty_like(empty.shift), np.empty_like(empty.precision))
    bridge.mean, bridge.covariance = near.mean, near.covariance
    bridge.filter()

    signs = reversal(system)
    mirror = np.outer(signs, signs)
    means = np.stack([bridge.mean, signs * far.mean])
    covariances = np.stack([bridge.covariance, mirror * far.covariance, system.stationary])
    precisions = np.linalg.inv(covariances)
    joint = precisions[0] + precisions[1] - precisions[2]
    covariance = np.linalg.inv(joint)
    mean = covariance @ (precisions[0] @ means[0] + precisions[1] @ means[1])

    slopes = np.einsum("eij,ej->ei", precisions[:2], mean - means)
    curvatures = precisions - precisions @ covariance @ precisions
    bridge.slope, bridge.curvature = slopes[0].copy(), curvatures[0].copy()
    far.slope, far.curvature = signs * slopes[1], mirror * curvatures[1]
    sums += bridge.smooth()
    near.slope, near.curvature = bridge.slope, bridge.curvature

    # The prior that was divided out depends on the variances too.
    prior_slope = precisions[2] @ mean
    freedom = (system.varying * curvatures[2]).sum(axis=1).reshape(-1, width).sum(axis=0)
    explained = (prior_slope * (system.varying @ prior_slope)).reshape(-1, width).sum(axis=0)
    sums[0] -= 0.5 * (explained - freedom)
    sums[2] -= freedom

    log_determinants = np.linalg.slogdet([*covariances, joint])[1]
    misfit = np.vdot(slopes, mean - means) - prior_slope @ mean
    return float(-0.5 * (misfit + log_determinants @ [1, 1, -1, 1]))


class Bookmarks:
    """What the filter and the smoother carry into each short run of sites, so that one can be redone."""

    def __init__(self, system: StateSpace, gaps: Array, sites: Sites) -> None:
        moments = np.empty_like(sites.shift), np.empty_like(sites.precision)
        run = _Run(system, np.concatenate([[np.inf], gaps]), sites, *moments, BOOKMARK_SITES)
        run.filter()
        run.smooth()
        self._system, self._from_left, self._from_right = system, run.checkpoints, run.adjoints[::-1]

    def moments(self, number: int, gaps: Array, sites: Sites) -> tuple[Array, Array]:
        """E[u] and packed E[uuᵀ] along that run, with any empty sites added. `gaps` lead up to each site."""
        run = _Run(self._system, gaps, sites, np.empty_like(sites.shift), np.empty_like(sites.precision))
        run.mean, run.covariance = map(np.copy, self._from_left[number])
        run.slope, run.curvature = map(np.copy, self._from_right[number])
        run.filter()
        run.smooth()
        return run.site_mean, run.site_second


def sample(
    system: StateSpace, gaps: Array, sites: Sites, wanted: Array, n_draws: int, rng: np.random.Generator
) -> Array:
    """Joint posterior draws of u at the sites in `wanted` (ascending), (n_draws, len(wanted), R).

    Filters forward, then draws each state given the next.
    """
    size, width = len(system.drift), len(system.rate)
    steps = np.concatenate([[np.inf], gaps])
    run = _Run(system, steps, sites, sites.shift, sites.precision)
    run.filter()
    draws = np.empty((n_draws, len(wanted), width))
    transition, noise, work = np.zeros((size, size), order="F"), np.zeros((size, size)), np.zeros(16)
    state = run.mean + rng.standard_normal((n_draws, size)) @ square_root(run.covariance).T
    remaining = len(wanted)
    for segment, (mean, covariance) in zip(run.segments[::-1], run.checkpoints[::-1], strict=True):
        earlier = []
        for site in range(segment.start, segment.stop):
            earlier.append((site, mean.copy(), covariance.copy()))
            run.filter_segment(slice(site, site + 1), mean, covariance)
        for site, mean, covariance in reversed(earlier):
            if site == wanted[remaining - 1]:
                remaining -= 1
                draws[:, remaining] = state[:, :width]
                if remaining == 0:
                    return draws
            kalman.discretise(system, steps[site], transition.T, noise, work)
            moved = transition @ covariance
            gain = np.linalg.solve(moved @ transition.T + noise, moved)
            spread = rng.standard_normal((n_draws, size)) @ square_root(covariance - moved.T @ gain).T
            state = mean + (state - transition @ mean) @ gain + spread
    return draws


def square_root(covariance: Array) -> Array:
    """Of matrices that may be singular."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
