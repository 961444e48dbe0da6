"""Ranks read off a compressed copy, bond by bond, from a closed form for what each adds to the ELBO."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayestensor.dense.data.chains import TrainChain
from bayestensor.dense.linalg import graded_svd, qr, triangle_of
from bayestensor.dense.train.shapes import degrees_of_freedom, feasible_ranks, ranks_of
from bayestensor.dense.train.sweeps import NOISY, cancels
from bayestensor.foundations.probability.vmf import column_costs, row_costs
from bayestensor.foundations.trains.cores import Cores, left_orthogonalize, mirror
from bayestensor.foundations.typing import Array

_MOST_ROUNDS = 8
# How far above the noise edge a singular value counts in the first guess at the noise level.
_CLEARANCE = 1.5
# A model that takes more than this share of the cells may have left only the weakest of the noise.
_CROWDED = 2 / 3
# Unit noise sometimes has a singular value the first of these above its edge, and hardly ever the second.
_ABOVE_EDGE = (0.2, 0.8)


class Reading(NamedTuple):
    cores: list[Array]
    """The copy at the chosen ranks: frames, but for the last core."""
    noise_variance: float
    merits: list[Array]
    """For each bond and component, kept or not, what it adds to the log-likelihood over what it costs.

    It is zero for one that noise alone would explain.
    """
    signals: list[Array]
    """Likewise its sum of squares, without the noise that it has gathered."""


def at_ranks(copy: TrainChain, ranks: Sequence[int]) -> tuple[list[Array], float]:
    """The copy rounded to exactly `ranks`, and the noise variance that this leaves."""
    if ranks_of(copy.cores) == tuple(ranks) and copy.lost > NOISY * copy.observations.energy:
        # Nothing is cut off, and no value is so small that it needs the singular bases.
        frames, exponent = left_orthogonalize(copy.cores, qr)
        frames[-1] = np.ldexp(frames[-1], exponent)
        return frames, _noise_left(copy, frames)
    rounded, _ = _sweep(copy, _right_overlaps(copy, copy.cores), lambda bond, *_: ranks[bond])
    if ranks_of(rounded) != tuple(ranks):
        shapes = zip((1, *ranks), copy.shape, (*ranks, 1), strict=True)
        rounded = [_padded(core, shape) for core, shape in zip(rounded, shapes, strict=True)]
    return rounded, _noise_left(copy, rounded)


def read_ranks(copy: TrainChain, caps: Sequence[int], noise_variance: float | None = None) -> list[Reading]:
    """Readings at noise levels that explain themselves, the lowest last: alone, unless in doubt."""
    overlaps = _right_overlaps(copy, copy.cores)
    spectra = _sweep(copy, overlaps)[1]
    known = noise_variance or copy.observations.known_variance
    levels = [known] if known else _consistent_noise_levels(copy, spectra)
    readings: list[Reading] = []
    for level in reversed(levels):
        readings.insert(0, _settle(copy, overlaps, spectra, caps, level, learn=not known))
        if degrees_of_freedom(copy.sizes, ranks_of(readings[0].cores)) < _CROWDED * copy.observations.count:
            break
    return readings


def read_around(copy: TrainChain, caps: Sequence[int], cores: Cores, noise_variance: float) -> Reading:
    """A reading that starts from a model, and so not from the noise that a wide copy has gathered."""
    overlaps = _right_overlaps(copy, cores)
    return _settle(copy, overlaps, _sweep(copy, overlaps)[1], caps, noise_variance, learn=False)


class _Chooser:
    """Picks each bond's rank from the singular values between its two cores, and records their merits."""

    def __init__(self, copy: TrainChain, caps: Sequence[int], kept: list[Array], variance: float) -> None:
        self.sizes, self.caps, self.kept, self.precision = copy.sizes, caps, kept, 1 / variance
        self.least = math.sqrt(copy.observations.least_residual)
        self.merits: list[Array] = []
        self.signals: list[Array] = []

    def rank(self, bond: int, left_rank: int, right_rank: int, values: Array) -> int:
        strengths = self.precision * values**2
        next_size = self.sizes[bond + 1]
        costs = column_costs(left_rank * self.sizes[bond], strengths)
        if bond + 1 < len(self.kept):
            # The component brings new rows to the next frame, in each of the columns that it can then hold.
            following = self.precision * self.kept[bond + 1] ** 2
            n_rows = next_size * np.arange(1, len(values) + 1)
            held = np.arange(len(following)) < n_rows[:, None]
            costs += next_size * (row_costs(n_rows, following) * held).sum(axis=1)
        else:
            costs += column_costs(next_size, strengths) + math.log1p(strengths[0]) / 2
        gains = np.where(values > self.least, strengths / 2, 0.0)
        costs = np.maximum(costs, 1.0)
        height, width = left_rank * self.sizes[bond], next_size * right_rank
        # Beside a long mode the costs come out too low for faint components. Below the noise edge none pays.
        before = np.arange(len(values))
        visible = np.count_nonzero(np.sqrt(strengths) > np.sqrt(height - before) + np.sqrt(width - before))
        # Summed from the weak end, since the first gains may swamp the others.
        forgone = np.cumsum((gains - costs)[1 : min(self.caps[bond], visible)][::-1])[::-1]
        rank = 1 + int(np.append(forgone, 0.0).argmin())
        signals = _signals(2 * gains, height - rank, width - rank)
        merits = (signals > 0) * gains / costs
        # For the same reason, a component that is mostly noise is never more than a close call.
        self.merits.append(np.where(signals < gains, np.minimum(merits, 1.0), merits))
        self.signals.append(signals / self.precision)
        return rank


def _signals(squares: Array, n_rows: int, n_columns: int) -> Array:
    """The θ² that unit noise lifts to these squared singular values, (θ² + rows)(θ² + columns)/θ².

    Each is weighted by the belief that it is not noise alone.
    """
    excess = squares - n_rows - n_columns
    signals = (excess + np.sqrt(np.maximum(excess**2 - 4 * n_rows * n_columns, 0.0))) / 2
    above_edge = np.sqrt(squares) - math.sqrt(n_rows) - math.sqrt(n_columns)
    return signals * np.interp(above_edge, _ABOVE_EDGE, (0.0, 1.0))


def _settle(
    copy: TrainChain,
    overlaps: list[Array],
    spectra: list[Array],
    caps: Sequence[int],
    variance: float,
    *,
    learn: bool,
) -> Reading:
    """Choose the ranks in turn, each given the others, starting from above, until none changes."""
    edges = _edges(copy)
    ranks = _ranks_above(copy, spectra, [math.sqrt(variance) * edge for edge in edges])
    for number in range(_MOST_ROUNDS):
        kept = [values[:rank] for values, rank in zip(spectra, ranks, strict=True)]
        chooser = _Chooser(copy, caps, kept, variance)
        cores, spectra = _sweep(copy, overlaps, chooser.rank)
        if learn:
            variance = _noise_left(copy, cores)
        before, ranks = ranks, feasible_ranks(copy.shape, ranks_of(cores))
        if number and ranks == before:
            break
        overlaps = _right_overlaps(copy, cores)
    cores = cores if ranks == ranks_of(cores) else at_ranks(copy, ranks)[0]
    return Reading(cores, variance, chooser.merits, chooser.signals)


def _sweep(
    copy: TrainChain, overlaps: list[Array], rank_of: Callable[[int, int, int, Array], int] | None = None
) -> tuple[list[Array], list[Array]]:
    """New cores and each bond's singular values, seen between the new left part and the old right part."""
    cores, spectra, carried = [], [], np.ones((1, 1))
    for bond, (core, following) in enumerate(zip(copy.cores, copy.cores[1:], strict=False)):
        begun = (carried @ core.reshape(len(core), -1)).reshape(-1, core.shape[2])
        ended = (following @ overlaps[bond + 1]).reshape(len(following), -1)
        frame, values, _ = graded_svd(begun @ triangle_of(ended.T).T)
        if rank_of is not None:
            frame = frame[:, : rank_of(bond, len(carried), overlaps[bond + 1].shape[1], values)]
        cores.append(frame.reshape(len(carried), core.shape[1], -1))
        spectra.append(values)
        carried = frame.T @ begun
    return [*cores, (carried @ copy.cores[-1][:, :, 0])[:, :, None]], spectra


def _right_overlaps(copy: TrainChain, cores: Cores) -> list[Array]:
    """For each core of the copy, the chain after it in an orthonormal basis of the model's chain there."""
    overlaps, carried = [np.ones((1, 1))], np.ones((1, 1))
    for held, core in zip(mirror(copy.cores[1:]), mirror(cores[1:]), strict=True):
        frame, carried = qr((carried @ core.reshape(len(core), -1)).reshape(-1, core.shape[2]))
        ended = (overlaps[-1].T @ held.reshape(len(held), -1)).reshape(-1, held.shape[2])
        overlaps.append(ended.T @ frame)
    return overlaps[::-1]


def _consistent_noise_levels(copy: TrainChain, spectra: list[Array]) -> list[float]:
    """Noise variances at which the components below the noise edge add up to that very noise.

    Coming down from "all is noise" finds the highest. A small array of high rank has others below.
    """
    observations, edges = copy.observations, _edges(copy)
    tails = [np.append(np.cumsum(values[::-1] ** 2)[::-1], 0.0) for values in spectra]
    levels: list[float] = []
    variance, falling = 1.0, False

    def ranks_at(level: float) -> tuple[int, ...]:
        return _ranks_above(copy, spectra, [_CLEARANCE * math.sqrt(level) * edge for edge in edges])

    while variance >= max(observations.resolution**2, copy.lost / observations.count) / 4:
        ranks = ranks_at(variance)
        used = degrees_of_freedom(copy.sizes, ranks)
        if used >= observations.count:
            break
        residual = copy.lost + max(tail[rank] for tail, rank in zip(tails, ranks, strict=True))
        found = observations.noise_variance(residual, used)
        if is_new := found <= 2 * variance and (falling or not levels or found < levels[-1] / 2):
            levels = [*(levels[:-1] if falling else levels), found]
        # A level that shows no further components stays: the weakest of the noise can mimic a lower one.
        falling, variance = is_new and ranks_at(found) != ranks, min(found, variance / 4)
    return levels or [1.0]


def _edges(copy: TrainChain) -> list[float]:
    """The largest singular value that unit noise gives between each pair of the copy's cores."""
    pairs = zip(copy.cores, copy.cores[1:], strict=False)
    return [math.sqrt(core[:, :, 0].size) + math.sqrt(following[0].size) for core, following in pairs]


def _ranks_above(copy: TrainChain, spectra: list[Array], thresholds: list[float]) -> tuple[int, ...]:
    least = math.sqrt(copy.observations.least_residual)
    counts = [np.count_nonzero(values > max(t, least)) for values, t in zip(spectra, thresholds, strict=True)]
    return feasible_ranks(copy.shape, [max(1, int(count)) for count in counts])


def _noise_left(copy: TrainChain, cores: Cores) -> float:
    """The noise variance left by cores that are a projection of the copy, and frames but for the last."""
    observations, used = copy.observations, degrees_of_freedom(copy.sizes, ranks_of(cores))
    residual = observations.energy - float(np.vdot(cores[-1], cores[-1]))
    if cancels(observations, residual, used):
        residual = copy.lost if ranks_of(cores) == ranks_of(copy.cores) else copy.residual(cores)
    return observations.noise_variance(max(residual, 0.0), used)


def _padded(core: Array, shape: tuple[int, int, int]) -> Array:
    padded = np.zeros(shape)
    padded[: core.shape[0], :, : core.shape[2]] = core
    return padded
