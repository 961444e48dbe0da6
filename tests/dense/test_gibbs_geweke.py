"""Geweke's joint-distribution test: sweeps, alternated with fresh data, must keep the prior."""

from types import SimpleNamespace

import numpy as np

from bayestensor.dense.data.chains import ArrayChain
from bayestensor.dense.data.sources import Source
from bayestensor.dense.train.gibbs import State, sweep
from bayestensor.foundations.probability.distributions import Gamma

SHAPE = (2, 3, 3)  # With ranks (2, 2) the first frame is square and the others are not.
WEIGHT_PRIOR, NOISE_PRIOR = Gamma(5.0, 20.0), Gamma(6.0, 3.0)


def uniform_frame(n_rows, rng):
    left, _, right = np.linalg.svd(rng.normal(size=(n_rows, 2)), full_matrices=False)
    return left @ right


def prior_draw(rng):
    weight_precision, noise_precision = (
        rng.gamma(shape, 1 / rate) for shape, rate in (WEIGHT_PRIOR, NOISE_PRIOR)
    )
    frames = [uniform_frame(2, rng).reshape(1, 2, 2), uniform_frame(6, rng).reshape(2, 3, 2)]
    weights = np.abs(rng.normal(size=2)) / np.sqrt(weight_precision)
    return State(frames, weights, uniform_frame(3, rng), weight_precision, noise_precision)


def signal(state):
    return np.einsum("ia,ajb,b,kb->ijk", state.frames[0][0], state.frames[1], state.weights, state.last_frame)


def statistics(state, data):
    """Of the parameters alone, and of how they sit with the data that they were drawn from."""
    model = signal(state)
    errors = (data - model) * np.sqrt(state.noise_precision)
    overlap = np.einsum("ijk,ia,ajb,kc->bc", errors, state.frames[0][0], state.frames[1], state.last_frame)
    return [
        np.log(state.weight_precision),
        np.log(state.noise_precision),
        *np.sort(state.weights),
        state.weights @ state.weights * state.weight_precision,
        model[0, 0, 0],
        abs(model[1, 2, 1]),
        state.frames[1][0, 0, 0] ** 2,
        np.vdot(errors, errors),
        np.trace(overlap),
        np.vdot(overlap, overlap),
        (overlap[0, 1] + overlap[1, 0]) ** 2,
    ]


def data_from(state, rng):
    return signal(state) + rng.normal(size=SHAPE) / np.sqrt(state.noise_precision)


def test_the_sampler_keeps_the_joint_distribution():
    rng = np.random.default_rng(0)
    n_runs, n_steps = 500, 12
    forward = [statistics(state, data_from(state, rng)) for state in (prior_draw(rng) for _ in range(10_000))]
    successive = np.zeros((n_runs, len(forward[0])))
    for run in range(n_runs):
        state = prior_draw(rng)
        for _ in range(n_steps):
            data = data_from(state, rng)
            unscaled = SimpleNamespace(
                shape=SHAPE,
                count=data.size,
                energy=np.vdot(data, data),
                unit=1,
                epsilon=0,
                known_variance=None,
            )
            state = sweep(ArrayChain(unscaled, range(3), Source(data)), state, WEIGHT_PRIOR, NOISE_PRIOR, rng)
            successive[run] += np.divide(statistics(state, data), n_steps)
    error = np.sqrt(np.var(forward, axis=0) / len(forward) + successive.var(axis=0) / n_runs)
    assert np.abs((successive.mean(axis=0) - np.mean(forward, axis=0)) / error).max() < 3.5
