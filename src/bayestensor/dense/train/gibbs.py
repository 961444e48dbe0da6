"""Gibbs sampling of the probabilistic tensor train: the variational updates, with draws for expectations.

Taken from left to right, each frame's draw also undoes whatever the draws before it did to its own part of
the model, so successive sweeps are close to independent. The exception is the last bond, where the frames on
both sides of S hold each other in place; one more exact move turns them together.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from bayestensor.dense.data.chains import Chain
from bayestensor.dense.selection.given_ranks import fit_given_ranks
from bayestensor.dense.selection.ranks import Settings
from bayestensor.dense.train.shapes import count_parameters, feasible_ranks
from bayestensor.dense.train.sweeps import WEIGHT_PRIOR, Fit, cancels, noise_prior
from bayestensor.foundations.probability.diagnostics import effective_sample_size, split_r_hat
from bayestensor.foundations.probability.distributions import Gamma
from bayestensor.foundations.probability.vmf_sampling import redraw_frames, redraw_shared_rotations
from bayestensor.foundations.runtime.memory import require_memory
from bayestensor.foundations.trains.cores import values_at
from bayestensor.foundations.typing import Array, Report

GOOD_R_HAT = 1.01
GOOD_SAMPLE_SIZE = 400
_WARM_UP = 20
_FEWEST_DRAWS, _MOST_DRAWS = 800, 4000
_WATCHED_CELLS = 8
# As a share of the posterior variance.
_NOTABLE_OMISSION = 0.1


class State(NamedTuple):
    """One draw of every parameter, in the engine's units."""

    frames: list[Array]
    """U₁ … U₍ₘ₋₁₎, each `(r_left, n, r_right)`."""
    weights: Array
    last_frame: Array
    """V, `(n, r_left)`."""
    weight_precision: float
    noise_precision: float

    @property
    def cores(self) -> list[Array]:
        return [*self.frames, (self.last_frame * self.weights).T[:, :, None]]


class Run(NamedTuple):
    """The kept draws, in the engine's units. Every array starts with `(chains, draws)`."""

    cores: list[Array]
    noise_std: Array
    singular_values: Array
    """Of the last bond, falling."""
    cells: Array
    """The values of a few cells chosen at random."""


def with_room_for_omitted(chain: Chain, fit: Fit, settings: Settings) -> Fit:
    """The fit to sample around: one rank wider at each bond if it left out faint components that matter.

    Draws at the chosen ranks would know nothing of those, and their intervals would be too narrow.
    """
    if fit.omitted_share < _NOTABLE_OMISSION:
        return fit
    wider = feasible_ranks(chain.sizes, [min(rank + 1, settings.max_rank or rank + 1) for rank in fit.ranks])
    return fit_given_ranks(chain, wider, settings, fit.cores)


def run_chains(
    chain: Chain,
    fit: Fit,
    n_chains: int,
    n_draws: int | None,
    rng: np.random.Generator,
    report: Report | None = None,
) -> Run:
    """Sample from around the variational `fit`: `n_draws` a chain, or until the diagnostics are good."""
    fewest, most = (n_draws or max(-(-total // n_chains), 50) for total in (_FEWEST_DRAWS, _MOST_DRAWS))
    require_memory(
        2 * 8 * n_chains * most * sum(core.size for core in fit.cores),
        f"Keeping up to {n_chains * most} draws of this train",
        "Set a smaller n_draws, or use inference='variational'.",
    )
    watched = rng.integers(chain.sizes, size=(_WATCHED_CELLS, len(chain.sizes)))
    walks = [islice(_walk(chain, _state_at(fit), rng), _WARM_UP, None) for _ in range(n_chains)]
    records: list[tuple[Array | float, ...]] = []
    for length in range(1, most + 1):
        records += [_record(next(walk), watched) for walk in walks]
        if report is not None:
            report(f"sampling, draw {length} of each chain")
        if fewest <= length < most and length % math.ceil(fewest / 4) == 0:
            scalars = _by_chain([record[-3:] for record in records], n_chains)
            if has_mixed(np.dstack(scalars)):
                break
    *cores, noise_std, singular_values, cells = _by_chain(records, n_chains)
    return Run(cores, noise_std, singular_values, cells)


def has_mixed(draws: Array) -> bool:
    """Whether all the quantities in `(chains, draws, quantities)` have a good R-hat and enough draws."""
    return bool(
        split_r_hat(draws).max() <= GOOD_R_HAT and effective_sample_size(draws).min() >= GOOD_SAMPLE_SIZE
    )


def sweep(
    chain: Chain, state: State, weight_prior: Gamma, precision_prior: Gamma, rng: np.random.Generator
) -> State:
    """Draw every parameter once, given the others."""
    observations, precision, cores = chain.observations, state.noise_precision, state.cores
    contractions = chain.contractions(cores)
    for mode, frame in enumerate(state.frames):
        stacked = (1, -1, frame.shape[2])
        parameter = precision * next(contractions).reshape(stacked)
        cores[mode] = redraw_frames(frame.reshape(stacked), parameter, rng).reshape(frame.shape)

    contracted = next(contractions)[:, :, 0]
    parameter = precision * state.weights * contracted.T
    last_frame = redraw_frames(state.last_frame[None], parameter[None], rng)[0]
    overlap = contracted @ last_frame
    turn = redraw_shared_rotations(overlap[None], precision * state.weights[None], rng)[0]
    frames, last_frame = [*cores[:-2], cores[-2] @ turn], last_frame @ turn
    pull = (turn.T @ overlap @ turn).diagonal()

    variance = 1 / (precision + state.weight_precision)
    weights = _draw_positive_normal(variance * precision * pull, math.sqrt(variance), rng)
    squares = float(weights @ weights)
    state = State(
        frames, weights, last_frame, _draw_gamma(weight_prior.given(len(weights), squares), rng), precision
    )
    if observations.known_variance is not None:
        return state

    residual = observations.energy + squares - 2 * float(weights @ pull)
    if cancels(observations, residual, count_parameters(chain.sizes, [core.shape[2] for core in frames])):
        residual = chain.residual(state.cores)
    return state._replace(
        noise_precision=_draw_gamma(precision_prior.given(observations.count, residual), rng)
    )


def _walk(chain: Chain, state: State, rng: np.random.Generator) -> Iterator[State]:
    precision_prior = noise_prior(chain.observations)
    while True:
        state = sweep(chain, state, WEIGHT_PRIOR, precision_prior, rng)
        yield state


def _state_at(fit: Fit) -> State:
    """The mode of each variational factor."""
    frames = [_nearest_frame(core.reshape(-1, core.shape[2])).reshape(core.shape) for core in fit.cores[:-1]]
    last_frame = _nearest_frame(fit.cores[-1][:, :, 0].T)
    return State(frames, fit.weights, last_frame, fit.weight_precision, 1 / fit.noise_variance)


def _nearest_frame(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def _record(state: State, watched: Array) -> tuple[Array | float, ...]:
    cores = state.cores
    return (*cores, state.noise_precision**-0.5, np.sort(state.weights)[::-1], values_at(cores, watched))


def _by_chain(records: list[tuple[Array | float, ...]], n_chains: int) -> list[Array]:
    """Records taken from the chains in turn, as one `(chains, draws, ...)` array for each of their fields."""
    fields = zip(*records, strict=True)
    return [np.array([field[start::n_chains] for start in range(n_chains)]) for field in fields]


def _draw_gamma(distribution: Gamma, rng: np.random.Generator) -> float:
    return rng.standard_gamma(distribution.shape) / distribution.rate


def _draw_positive_normal(location: Array, scale: float, rng: np.random.Generator) -> Array:
    """By inverting the distribution function in logarithms, which holds far into the tail."""
    return location - scale * ndtri_exp(log_ndtr(location / scale) - rng.standard_exponential(len(location)))
