"""The fit along one chain order, at the ranks with the highest ELBO."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayestensor.dense.data.chains import ArrayChain, Chain, TrainChain
from bayestensor.dense.selection.bonds import Reading, at_ranks, read_around, read_ranks
from bayestensor.dense.selection.survey import survey
from bayestensor.dense.train.shapes import (
    count_parameters,
    feasible_ranks,
    ranks_of,
    uniform_ranks,
)
from bayestensor.dense.train.sweeps import Fit, converge, start_from
from bayestensor.foundations.trains.cores import Cores, norm
from bayestensor.foundations.typing import Report

SMALL_CELLS = 2**21
"""Up to this size a pass costs no more than the work between passes, so the data itself is used freely."""
_FIRST_WIDTH = 32
_WIDEST_EXACT_COPY = 100
_SPARE_WIDTH = 4
_NARROWER = 7 / 8
_PROJECTION_NUMBERS = 2**25
# Multiplications in the factorisations of one sweep: at the default limit on ranks, and in all trials.
_SWEEP_WORK = 10**9
_TRIAL_WORK = 10**8
_MOST_TRIALS = 40
_TRIAL_SWEEPS = 15
_LOOSENESS = 30
# The closed form for a component's merit is rough: between these values the ELBO itself decides.
_DOUBTFUL = (0.6, 1.2)
# A column of a frame has unit length; its mean, where the data says nothing about it, has none.
_ALIVE = 0.1
# Fitted to noise alone, a train has a sum of squares of up to about this many times its least error.
_REACH_OF_NOISE = 2
# Where omitted components show above the noise, more hides below it. This factor, set on synthetic trains of
# nine shapes, takes the one to the whole.
_UNSEEN = 2.5


@dataclass(frozen=True)
class Settings:
    tol: float
    max_iter: int
    report: Report
    max_rank: int | None = None
    rng: np.random.Generator | None = None
    """Draws the start, which is otherwise spectral and the same every time."""
    is_provisional: bool = False
    """Whether a fit that reaches `max_rank` is only compared, and so may be rough."""


def fit_best_ranks(chain: Chain, settings: Settings, start: Cores | None) -> Fit:
    """Read the ranks off a compressed copy, then let the ELBO settle the doubtful ones."""
    caps, observations = rank_caps(chain, settings.max_rank), chain.observations
    # Unless the cells are the observations, nothing tells noise from signal: all above rounding is kept.
    keep_all = observations.count < observations.data.size and observations.known_variance is None
    if isinstance(chain, ArrayChain):
        copy, readings = _read_array(chain, caps, settings, start)
    else:
        assert isinstance(chain, TrainChain)
        copy, readings = chain, read_ranks(chain, caps, observations.resolution**2 if keep_all else None)
    arena = _arena(chain, copy)
    is_rough = settings.is_provisional and _capped(readings[-1], ranks_of(readings[-1].cores), caps)
    if is_rough:
        settings = replace(settings, tol=_LOOSENESS * settings.tol)
    reading, fit = _best_reading(arena, readings, settings)
    if not (keep_all or is_rough):
        reading, fit = _refined(arena, copy, reading, fit, caps, settings)
    fit = finish(chain, fit, settings)._replace(capped=is_rough or _capped(reading, fit.ranks, caps))
    if fit.capped and settings.max_rank is not None:  # As with given ranks, the caller calls the rest noise.
        return fit
    seen = sum(signals[rank:].sum() for signals, rank in zip(reading.signals, _alive(fit), strict=True))
    return fit._replace(omitted=min(_UNSEEN * float(seen), observations.count * fit.noise_variance))


def _refined(
    arena: Chain, copy: TrainChain, reading: Reading, fit: Fit, caps: Sequence[int], settings: Settings
) -> tuple[Reading, Fit]:
    """Let the ELBO correct a reading. Where it drops noise that passed for signal, the copy is read again."""
    if (alive := _without_dead(arena, copy, fit, settings)) is not fit:
        reading, fit = read_around(copy, caps, alive.cores, alive.noise_variance), alive
        if ranks_of(reading.cores) != fit.ranks:
            fit = max(fit, _best_reading(arena, [reading], settings)[1], key=lambda fit: fit.elbo)
    fit = _without_dead(arena, copy, _try_neighbours(arena, copy, reading, fit, caps, settings), settings)
    if sum(fit.ranks) < sum(ranks_of(reading.cores)) - 1:
        reading = read_around(copy, caps, fit.cores, fit.noise_variance)
    return reading, _or_noise_alone(arena, fit, settings)


def _without_dead(arena: Chain, copy: TrainChain, fit: Fit, settings: Settings) -> Fit:
    """Drop the components whose means have shrunk to nothing. They cost nothing, so the ELBO keeps them."""
    alive = _alive(fit)
    ranks = feasible_ranks(copy.shape, alive if min(alive) else [1] * len(alive))
    return fit if ranks == fit.ranks else _trial(arena, copy, ranks, settings)


def _alive(fit: Fit) -> list[int]:
    return [int(np.count_nonzero(np.square(core).sum(axis=(0, 1)) > _ALIVE)) for core in fit.cores[:-1]]


def _or_noise_alone(arena: Chain, fit: Fit, settings: Settings) -> Fit:
    """Sweeps can come to rest on noise, so a model no larger than that is compared with none."""
    if max(fit.ranks) == 1 or norm(fit.cores) ** 2 > _REACH_OF_NOISE * fit.least_error:
        return fit
    zeros = [np.zeros((1, size, 1)) for size in arena.shape]
    start = start_from(zeros, arena.observations.noise_variance(arena.observations.energy, 0))
    nothing = converge(arena, start, settings.tol, settings.max_iter)
    unclaimed = settings.tol * count_parameters(arena.sizes, fit.ranks)  # What more sweeps might still add.
    return nothing if nothing.elbo > fit.elbo + unclaimed else fit


def _trial(arena: Chain, copy: TrainChain, ranks: Sequence[int], settings: Settings) -> Fit:
    settings.report(f"order {arena.order}, trying ranks {ranks}")
    start = start_from(*at_ranks(copy, ranks))
    return converge(arena, start, settings.tol, min(_TRIAL_SWEEPS, settings.max_iter))


def _capped(reading: Reading, ranks: Sequence[int], caps: Sequence[int]) -> bool:
    bonds = zip(reading.merits, ranks, caps, strict=True)
    return any(rank == cap < len(merits) and merits[cap] > 1 for merits, rank, cap in bonds)


def rank_caps(chain: Chain, max_rank: int | None) -> tuple[int, ...]:
    """The limits on automatic ranks. Without `max_rank`, the highest at which a sweep stays quick."""
    if max_rank is None and isinstance(chain, ArrayChain):
        highest = max(uniform_ranks(chain.sizes))
        max_rank = _FIRST_WIDTH
        while max_rank < highest and _work(chain, uniform_ranks(chain.sizes, 2 * max_rank)) <= _SWEEP_WORK:
            max_rank *= 2
    return uniform_ranks(chain.sizes, max_rank)


def _read_array(
    chain: ArrayChain, caps: Sequence[int], settings: Settings, start: Cores | None
) -> tuple[TrainChain, list[Reading]]:
    """Widen the copy until it has room to spare at every bond."""
    small, full = is_small(chain), uniform_ranks(chain.shape)
    limits = feasible_ranks(chain.shape, _with_spare(caps))
    widths = _clipped(chain, _first_widths(chain, start), limits)
    refined, passes = False, 3 if small else 2
    while True:
        settings.report(f"order {chain.order}, compressing to ranks {widths}")
        copy = survey(chain, widths, start=start, rng=settings.rng, least_passes=passes)
        readings = read_ranks(copy, caps)
        start = readings[-1].cores
        roomy = _with_spare(ranks_of(start))
        wanted = [2 * width if rank > width else width for rank, width in zip(roomy, widths, strict=True)]
        if (wider := _clipped(chain, wanted, limits)) != widths:
            widths = wider
            continue
        # A narrow copy holds less noise, so that a weak component shows more of itself.
        narrow = _clipped(chain, _with_spare(roomy), widths)
        is_narrower = any(new <= _NARROWER * old for new, old in zip(narrow, widths, strict=True))
        if refined or widths == full or not (is_narrower and _runs_into_noise(readings[-1])):
            return copy, readings
        widths, refined, passes = narrow, True, 8 if small else 4


def _runs_into_noise(reading: Reading) -> bool:
    return any(((merits > 0) & (merits < 2 * _DOUBTFUL[1])).any() for merits in reading.merits)


def _first_widths(chain: ArrayChain, start: Cores | None) -> Sequence[int]:
    full = uniform_ranks(chain.shape)
    if is_small(chain) and max(full) <= _WIDEST_EXACT_COPY:
        return full
    longer_side = max(math.prod(chain.shape[: chain.cut]), math.prod(chain.shape[chain.cut :]))
    usual = min(_FIRST_WIDTH, _PROJECTION_NUMBERS // longer_side)
    ranks = [1] * len(full) if start is None else ranks_of(start)
    return [max(usual, width) for width in _with_spare(_with_spare(ranks))]


def _best_reading(arena: Chain, readings: list[Reading], settings: Settings) -> tuple[Reading, Fit]:
    starts = [start_from(reading.cores, reading.noise_variance) for reading in readings]
    fits = [converge(arena, start, settings.tol, min(_TRIAL_SWEEPS, settings.max_iter)) for start in starts]
    return max(zip(readings, fits, strict=True), key=lambda pair: pair[1].elbo)


def _try_neighbours(
    arena: Chain, copy: TrainChain, reading: Reading, fit: Fit, caps: Sequence[int], settings: Settings
) -> Fit:
    """Move doubtful ranks by one, again and again while that raises the ELBO."""
    trials = min(_MOST_TRIALS, _TRIAL_WORK // _work(arena, ranks_of(copy.cores)))
    for bonds, step in _doubtful_moves(reading, fit.ranks):
        while trials > 0:
            ranks = tuple(rank + step * (bond in bonds) for bond, rank in enumerate(fit.ranks))
            if min(ranks) < 1 or _clipped(copy, ranks, caps) != ranks:
                break
            trials -= 1
            trial = _trial(arena, copy, ranks, settings)
            if trial.elbo <= fit.elbo:
                break
            fit = trial
    return fit


def _doubtful_moves(reading: Reading, ranks: Sequence[int]) -> list[tuple[list[int], int]]:
    """`(bonds, ±1)` for the components just beyond, then just within, the ranks."""

    def merit(bond: int, component: int) -> float:
        return reading.merits[bond][component] if component < len(reading.merits[bond]) else 0.0

    last = {bond: merit(bond, rank - 1) for bond, rank in enumerate(ranks) if rank > 1}
    up = [([bond], 1) for bond, rank in enumerate(ranks) if merit(bond, rank) > _DOUBTFUL[0]]
    down = [([bond], -1) for bond in last if last[bond] < _DOUBTFUL[1]]
    # One component may pass through several bonds: each then counts its whole gain, but only its own cost.
    shared = [bond for bond in last if last[bond] < 2 * _DOUBTFUL[1]]
    return [*up, *down, (shared, -1)] if len(shared) > 1 else up + down


def finish(chain: Chain, fit: Fit, settings: Settings) -> Fit:
    """Sweep on the data itself, unless the fit has converged there already."""
    if fit.converged and (isinstance(chain, TrainChain) or is_small(chain)):
        return fit
    fit = fit._replace(history=fit.history[-1:])
    return converge(chain, fit, settings.tol, settings.max_iter, settings.report)


def _arena(chain: Chain, copy: TrainChain) -> Chain:
    """Where models are compared: on the data if it is small, otherwise on the copy."""
    return chain if is_small(chain) else copy


def is_small(chain: Chain) -> bool:
    return isinstance(chain, ArrayChain) and chain.source.size <= SMALL_CELLS


def _with_spare(ranks: Sequence[int]) -> list[int]:
    return [rank + max(_SPARE_WIDTH, rank // 8) for rank in ranks]


def _clipped(chain: Chain, widths: Sequence[int], limits: Sequence[int]) -> tuple[int, ...]:
    return feasible_ranks(chain.shape, list(map(min, widths, limits, strict=True)))


def _work(chain: Chain, ranks: Sequence[int]) -> int:
    return count_parameters(chain.shape, ranks) * max(ranks)
