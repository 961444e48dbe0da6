"""The exact posterior of a sum of processes times Gaussian sites, in linear time and bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestensor.foundations import packed
from bayestensor.foundations.processes.smoother import SEGMENT_BYTES, Sites, square_root
from bayestensor.foundations.processes.structural import loops
from bayestensor.foundations.processes.structural.loops import BAND, Layout, Path
from bayestensor.foundations.processes.structural.processes import Adjoints, Processes, Steps
from bayestensor.foundations.runtime.threads import in_threads
from bayestensor.foundations.typing import Array

# Gaps that agree to this many digits, as on a regular grid after rounding, share one transition.
_GAP_DIGITS = 10
# Draws are made in groups that hold about this many numbers.
_NUMBERS_DRAWN = 2**24


class SmoothedSum(NamedTuple):
    mean: Array
    """(S, R) E[u]."""
    second: Array
    """(S, R(R+1)/2) E[uuᵀ], packed."""
    log_normaliser: float
    scores: list[Array]
    """For each batch (3, K): the gradient by log variance and by log length scale, and degrees of freedom."""


def smooth(batches: Sequence[Processes], times: Array, sites: Sites) -> SmoothedSum:
    """The posterior at each site. One of the ascending `times` is 0; for the gradient, the first."""
    run = _Run(batches, times, sites)
    segments, checkpoints, log_normaliser = run.segments(0, len(times)), [], 0.0
    for segment in segments:
        checkpoints.append(run.state())
        log_normaliser += run.filter(segment)
    mean, second = np.empty_like(sites.shift), np.empty_like(sites.precision)
    for segment in run.smoothed(segments, checkpoints):
        length = segment.stop - segment.start
        mean[segment] = run.trace.mean[:length]
        second[segment] = packed.pack(run.trace.covariance[:length]) + packed.outer(mean[segment])
    return SmoothedSum(mean, second, log_normaliser, run.scores)


def sample(
    batches: Sequence[Processes],
    times: Array,
    sites: Sites,
    wanted: Array,
    n_draws: int,
    rng: np.random.Generator,
) -> Array:
    """Joint posterior draws of u at the sites in `wanted` (ascending), (n_draws, len(wanted), R).

    A draw is the mean plus the error that the smoother would make on simulated data. Only the sites from the
    first wanted to the last are simulated; the others enter through the filter and the smoother.
    """
    run, start, stop = _Run(batches, times, sites), wanted[0], wanted[-1] + 1
    for segment in run.segments(0, start):
        run.filter(segment)
    entering, moves = run.covariance.copy(), []
    for segment in run.segments(start, stop):
        run.filter(segment)
        trace, path = run.trace, run.path
        noise_roots = np.concatenate([_band(square_root(noise)) for noise in run.noises], axis=1)
        for s, step in enumerate(path.step):
            # The evidence of simulated data is (I + ΛS)⁻¹ (Λ × the error of u + noise of covariance Λ).
            root = trace.inverse[s] @ square_root(packed.unpack(sites.precision[segment.start + s]))
            kept = trace.cross[s].copy(), trace.information[s].copy()
            moves.append(_Move(path.transition[step], noise_roots[step], path.loadings[s], *kept, root))
    leaving, later, checkpoints = run.covariance.copy(), run.segments(stop, len(times)), []
    for segment in later:
        checkpoints.append(run.state())
        run.filter(segment)
    for _ in run.smoothed(later, checkpoints):
        pass
    roots = square_root(entering), square_root(run.curvature - run.curvature @ leaving @ run.curvature)

    draws = np.tile(smooth(batches, times, sites).mean[wanted], (n_draws, 1, 1))
    group = max(1, _NUMBERS_DRAWN // (len(moves) * draws.shape[2]))
    for part in np.split(draws, range(group, n_draws, group)):
        errors = _errors(run.layout, moves, roots, run.curvature, len(part), rng)
        part += errors[wanted - start].transpose(2, 0, 1)
    return draws


class _Run:
    """A filter and a smoother that advance by segments of sites."""

    path: Path
    noises: tuple[Array, ...]

    def __init__(self, batches: Sequence[Processes], times: Array, sites: Sites) -> None:
        self._by_order = sorted(range(len(batches)), key=lambda number: -batches[number].order)
        self._batches, self._times, self._sites = [batches[k] for k in self._by_order], times, sites
        orders = np.concatenate([np.full(len(batch.component), batch.order) for batch in self._batches])
        components = np.concatenate([batch.component for batch in self._batches])
        self._firsts = orders.cumsum() - orders
        self.layout = Layout(*(part.repeat(orders) for part in (self._firsts, orders, components)))
        size = orders.sum()
        self._length = min(len(times), max(64, SEGMENT_BYTES // (8 * size * (size + 16))))
        self.trace = loops.empty_trace(self._length, sites.shift.shape[1], size)
        self.mean, self.covariance = np.zeros(size), np.zeros((size, size))
        self.slope, self.curvature = np.zeros(size), np.zeros((size, size))
        self.scores = [np.zeros((3, len(batch.component))) for batch in batches]

    def segments(self, start: int, stop: int) -> list[slice]:
        return [slice(first, min(first + self._length, stop)) for first in range(start, stop, self._length)]

    def state(self) -> tuple[Array, Array]:
        return self.mean.copy(), self.covariance.copy()

    def filter(self, segment: slice) -> float:
        self._lay_path(segment)
        precision, shift = packed.unpack(self._sites.precision[segment]), self._sites.shift[segment]
        state = self.mean, self.covariance
        fit = loops.filter_sites(self.layout, self.path, precision, shift.copy(), *state, self.trace)
        return fit + 0.5 * np.linalg.slogdet(self.trace.inverse[: len(shift)])[1].sum()

    def smoothed(self, segments: list[slice], checkpoints: list[tuple[Array, Array]]) -> Iterator[slice]:
        """Go back through the segments just filtered, yielding each when the trace holds its posterior.

        While one is smoothed, a twin filters the one before it again.
        """
        twin = copy(self)
        twin.trace = loops.Trace(*map(np.empty_like, self.trace))
        for number in reversed(range(1, len(segments))):
            twin.mean, twin.covariance = checkpoints[number - 1]
            jobs: list[Callable[[], object]] = [self._smooth, partial(twin.filter, segments[number - 1])]
            list(in_threads(lambda job: job(), jobs))
            yield segments[number]
            self.trace, twin.trace = twin.trace, self.trace
            self.path, self.noises = twin.path, twin.noises
        if segments:
            self._smooth()
            yield segments[0]

    def _smooth(self) -> None:
        sums, drift = np.zeros((2, *self.path.noise.shape)), np.zeros(self.path.noise.shape[1:])
        loops.smooth_sites(self.layout, self.path, self.trace, self.slope, self.curvature, sums, drift)
        first = 0
        for number, batch, noise in zip(self._by_order, self._batches, self.noises, strict=True):
            states = slice(first, first := first + noise[0, ..., 0].size)
            blocks = (band[..., states, : batch.order] for band in (*sums, drift))
            adjoints = Adjoints(*(part.reshape(*part.shape[:-2], *noise.shape[1:]) for part in blocks))
            explained, freedom = ((noise * part).sum(axis=(0, 2, 3)) for part in adjoints[:2])
            by_lengthscale = batch.by_lengthscale(self.path.gaps, noise, adjoints)
            self.scores[number] += [0.5 * (explained - freedom), by_lengthscale, freedom]

    def _lay_path(self, segment: slice) -> None:
        times = self._times[segment]
        gaps = np.diff(times, prepend=self._times[segment.start - 1] if segment.start else -np.inf)
        keys = np.where(times > 0, np.log(gaps).round(_GAP_DIGITS), 1e4 + np.arange(len(times)))
        _, example, step = np.unique(keys, return_index=True, return_inverse=True)
        steps = Steps(gaps[example], np.where(times > 0, np.nan, -times)[example])
        transitions, self.noises = zip(*(batch.moves(steps) for batch in self._batches), strict=True)
        loadings = np.zeros((len(times), len(self.mean)))
        loadings[:, self._firsts] = np.hstack(
            [np.broadcast_to(b.loadings(times), (len(times), len(b.component))) for b in self._batches]
        )
        bands = (
            np.concatenate(list(map(_band, blocks)), axis=1)
            for blocks in (transitions, [transition.mT for transition in transitions], self.noises)
        )
        self.path = Path(
            step, np.nan_to_num(steps.gap, posinf=0), next(bands), next(bands), next(bands), loadings
        )


def _band(blocks: Array) -> Array:
    """(G, K, n, n) as (G, Kn, 3)."""
    n_steps, count, order, _ = blocks.shape
    band = np.zeros((n_steps, count * order, BAND))
    band[..., :order] = blocks.reshape(n_steps, -1, order)
    return band


class _Move(NamedTuple):
    """What the simulation needs at one site."""

    transition: Array
    noise_root: Array
    loadings: Array
    cross: Array
    information: Array
    evidence_root: Array


def _errors(
    layout: Layout,
    moves: list[_Move],
    roots: tuple[Array, Array],
    curvature: Array,
    n_draws: int,
    rng: np.random.Generator,
) -> Array:
    """(sites, R, n_draws) the simulated truth less its smoothed estimate."""
    size, width = len(layout.first), len(moves[0].cross)
    rows, places = np.nonzero(np.arange(BAND) < layout.order[:, None])
    belongs = layout.component == np.arange(width)[:, None]

    def dense(band: Array) -> Array:
        matrix = np.zeros((size, size))
        matrix[rows, layout.first[rows] + places] = band[rows, places]
        return matrix

    errors, evidence = np.empty((2, len(moves), width, n_draws))
    state = roots[0] @ rng.standard_normal((size, n_draws))
    for s, move in enumerate(moves):
        state = dense(move.transition) @ state + dense(move.noise_root) @ rng.standard_normal(state.shape)
        errors[s] = belongs * move.loadings @ state
        evidence[s] = move.information @ errors[s] + move.evidence_root @ rng.standard_normal(
            (width, n_draws)
        )
        state -= move.cross.T @ evidence[s]
    slope = curvature @ state + roots[1] @ rng.standard_normal(state.shape)
    for s, move in reversed(list(enumerate(moves))):
        slope += (belongs * move.loadings).T @ (evidence[s] - move.information @ (move.cross @ slope))
        errors[s] -= move.cross @ slope
        slope = dense(move.transition).T @ slope
    return errors
