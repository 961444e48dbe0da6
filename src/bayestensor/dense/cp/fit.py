"""From an array to a CP posterior: the constraint, the search, the noise, and the error bars."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestensor.dense.cp.inference.products import Weights, full_array
from bayestensor.dense.cp.inference.sweeps import Fit, Loadings, Settings, ascend
from bayestensor.dense.cp.inference.weighted import WeightedArray
from bayestensor.dense.cp.inference.weighting import State, Weighting, in_passes
from bayestensor.dense.cp.predictive.errors import errors_of, group_gradients
from bayestensor.dense.cp.predictive.posterior import CPPosterior, canonical
from bayestensor.dense.cp.selection.candidates import Candidate
from bayestensor.dense.cp.selection.search import Search
from bayestensor.dense.cp.selection.starts import spectral_start, tucker_core
from bayestensor.dense.data.products import Sample
from bayestensor.dense.data.sources import Source
from bayestensor.dense.noise import learning
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.typing import Array, Report

# The components of a larger array are searched for on a lattice of about this many of its cells.
MOST_CELLS_SEARCHED = 2**20
MOST_CELLS_WEIGHED = 2**24
"""A complete array with more has no weight for each cell: no level by signal, and no outliers."""
_BYTES_A_CELL = 160
_MOST_WEIGHTS_KEPT = 2**17
_FINAL_ROUNDS = 8
_PROBE_WIDTH = 10


class Request(NamedTuple):
    rank: int | None
    """None for a search up to `max_rank`."""
    max_rank: int
    nonnegative: tuple[bool, ...] | None
    """None to decide by the data."""
    learns_noise: bool
    sample_axis: int
    tol: float
    max_iter: int
    rng: np.random.Generator
    report: Report


class Outcome(NamedTuple):
    """In the data's units."""

    posterior: CPPosterior
    noise: NoiseModel
    outliers: Array | None
    """Their positions, `(n, M)`."""
    elbo_history: Array
    converged: bool
    candidates: list[Candidate]


def weighted(source: Source, observed: Array | None, resolution: float) -> WeightedArray:
    """The array with weights that mark its gaps, in which it holds zeros."""
    count, marks = source.size, observed
    if marks is not None:
        count = int(np.count_nonzero(marks))
        for axis in range(marks.ndim):
            first = marks.take([0], axis)
            if (
                np.count_nonzero(first) * marks.shape[axis] == np.count_nonzero(marks)
                and (marks == first).all()
            ):
                marks = first
        marks = marks.astype(np.float64, order="C")
    unit = source.norm / math.sqrt(count) or 1.0
    return WeightedArray(source, Weights({}, marks), unit, count, resolution)


def fit_cp(data: WeightedArray, request: Request) -> Outcome:
    if request.learns_noise and not _is_in_passes(data):
        require_memory(
            _BYTES_A_CELL * data.source.size, "Learning the noise of each cell", "Use noise='uniform'."
        )
    is_searched = request.rank is None or request.learns_noise
    steps = _lattice_steps(data.shape)
    part = _on_lattice(data, steps) if is_searched or request.nonnegative is None else data
    nonnegative = request.nonnegative or (is_nonnegative(part, request.rng),) * len(data.shape)
    settings, candidates = Settings(nonnegative, request.tol, request.max_iter), list[Candidate]()
    if not is_searched:
        assert request.rank is not None
        state = State(data, spectral_start(data, request.rank, settings, request.rng), NoiseModel(1.0))
    else:
        search = Search(Weighting(part, request.learns_noise), settings, request.sample_axis, request.rng)
        if request.rank is None:
            state, candidates = search.chosen(request.max_rank, request.report)
        else:
            state, candidates = search.at_rank(request.rank, request.report)
    request.report("refining")
    if is_searched and part is not data:
        state = _extended(state, data, steps, settings)
    outliers = None
    if request.learns_noise and not _is_in_passes(data):
        state, outliers, noise_std = _with_noise_of_cells(state, Weighting(data, True), settings)
    else:
        state, noise_std = _with_noise_of_tables(state, settings)

    data, fit = state.data, state.fit
    if any(nonnegative):
        # A truncated mean is never zero. Spectra often are, and lifting their tails would bend their peaks.
        fit = fit._replace(loadings=ascend(data, fit, settings._replace(to_mode=True)).loadings)
    fit = canonical(fit, nonnegative, request.sample_axis)
    gradients = group_gradients(data, fit.means, fit.precision) if request.learns_noise else None
    # Putting the errors off must not keep a large array alive, but the marks of gaps take only a byte each.
    weights, is_deferred = data.weights, getattr(data.weights.cells, "size", 0) <= _MOST_WEIGHTS_KEPT
    if weights.cells is not None and not request.learns_noise:
        weights, is_deferred = Weights({}, weights.cells > 0), True
    errors = functools.partial(errors_of, fit, weights, nonnegative, gradients)
    posterior = CPPosterior.of(
        fit, data.weights, nonnegative, data.unit, noise_std * data.unit, errors if is_deferred else errors()
    )
    return Outcome(
        posterior,
        state.noise.scaled(data.unit),
        outliers,
        np.array(fit.history) + state.offset - data.count * math.log(data.unit),
        fit.converged,
        [each._replace(elbo=each.elbo - part.count * math.log(part.unit)) for each in candidates],
    )


def is_nonnegative(data: WeightedArray, rng: np.random.Generator) -> bool:
    """Whether noise can account for the negative cells: it puts at most half its sum of squares there.

    Data that lies further from zero than its whole range is a level with changes, not a sum of amounts.
    """
    values = data.source.array / data.unit
    seen = values if data.weights.cells is None else values[data.cell_weights > 0]
    if (least := seen.min()) >= 0:
        return least <= np.ptp(seen) or least == seen.max()
    width = int(np.clip(sorted(data.shape)[-2] // 3, 1, _PROBE_WIDTH))
    core, _ = tucker_core(Source(values), 1.0, width, rng)
    return np.square(seen[seen < 0]).sum() <= (data.energy - np.vdot(core, core)) / 2


def _is_in_passes(data: WeightedArray) -> bool:
    return data.source.size > MOST_CELLS_WEIGHED and data.count == data.source.size


def _lattice_steps(shape: tuple[int, ...]) -> list[int]:
    return list(Sample.of_fibres(shape, range(len(shape)), MOST_CELLS_SEARCHED).steps)


def _lattice(steps: list[int], shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(
        slice(step // 2, None, step) if size > 1 else slice(None)
        for step, size in zip(steps, shape, strict=True)
    )


def _on_lattice(data: WeightedArray, steps: list[int]) -> WeightedArray:
    if max(steps) == 1 and type(data.source) is Source:
        return data
    (values,), marks = data.source.compute(Sample(steps)), data.weights.cells
    if marks is not None:
        marks = np.ascontiguousarray(marks[_lattice(steps, marks.shape)])
    count = values.size if marks is None else marks.mean() * values.size
    return WeightedArray(
        Source(np.ascontiguousarray(values)), Weights({}, marks), data.unit, count or 1, data.resolution
    )


def _extended(state: State, data: WeightedArray, steps: list[int], settings: Settings) -> State:
    """For the whole array. Rows of zeros keep the cells off the lattice out of the first updates."""
    loadings = []
    for means, size, rows in zip(state.fit.means, data.shape, _lattice(steps, data.shape), strict=True):
        whole = np.zeros((size, state.fit.rank))
        whole[rows] = means
        loadings.append(Loadings.of(whole))
    noise = NoiseModel(1.0)
    if state.noise.levels:
        # Off the lattice no level is known, so those of the data itself keep the ridges out at first.
        shapes = [np.where(np.array(table.shape) > 1, data.shape, 1) for table in state.noise.levels]
        if _is_in_passes(data):
            data, noise, _ = in_passes(data, [], [np.ones(shape) for shape in shapes])
        else:
            data, noise = Weighting(data, True).of_noise_alone()
    fit = Fit(loadings, state.fit.precision)
    return State(data, ascend(data, fit, settings._replace(max_iter=min(settings.max_iter, 3))), noise)


def _with_noise_of_cells(
    state: State, weighting: Weighting, settings: Settings
) -> tuple[State, Array | None, float]:
    """The final fit under the whole noise model, without the outliers; those; and the noise's size."""

    def residuals_of(state: State) -> tuple[Array, Array, Array, Array]:
        signal = full_array(state.fit.means)
        leverages = weighting.signal_variances(state.fit) * state.fit.precision * state.data.cell_weights
        residuals = np.hypot(weighting.values - signal, state.data.resolution) * weighting.observed
        return residuals, weighting.observed > 0, signal, leverages.clip(max=0.99)

    def learned(state: State) -> learning.Learned:
        return learning.learned(*residuals_of(state), state.noise)

    if state.noise.is_uniform:
        state, noise_std = _with_noise_of_tables(state._replace(data=weighting.data, offset=0.0), settings)
        if learning.is_white(*residuals_of(state)):
            return state, None, noise_std
    state = weighting.settled(state, settings, _FINAL_ROUNDS, levelled=False)
    found = learned(state)
    outliers = found.outliers
    if outliers.any():
        sound = weighting.observed * ~outliers
        without = Weighting(weighting.data.reweighted(Weights({}, sound), sound.sum()), True)
        state = without.settled(state, settings, _FINAL_ROUNDS, levelled=False)
        found = learned(state)
    return state._replace(noise=found.noise), np.argwhere(outliers), found.noise_std


def _with_noise_of_tables(state: State, settings: Settings) -> tuple[State, float]:
    """The final fit under levels by slice and position, if the search found any; and the noise's size."""
    data, fit, noise, offset = state
    for _ in range(3 if noise.levels else 0):
        data, noise, offset = in_passes(data, fit.means, noise.levels)
        fit = ascend(data, fit, settings)
    if not noise.levels:
        fit = ascend(data, fit, settings)
    noise = replace(noise, std=fit.precision**-0.5)
    size = (
        data.reweighted(Weights()).squared_residual(fit.means) / data.count if noise.levels else noise.std**2
    )
    return State(data, fit, noise, offset), math.sqrt(size)
