"""Learning the noise along with the components: its precisions are the weights of the sweeps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestensor.dense.cp.inference.products import SummedSquares, Weights, full_array, variance_terms
from bayestensor.dense.cp.inference.sweeps import Fit, Settings, ascend, log_likelihood
from bayestensor.dense.cp.inference.weighted import WeightedArray
from bayestensor.dense.noise import learning
from bayestensor.dense.noise.levels import group_levels
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.foundations.typing import Array

_SWEEPS_A_ROUND = 30


class State(NamedTuple):
    data: WeightedArray
    """With the weights that `fit` was swept under."""
    fit: Fit
    noise: NoiseModel
    offset: float = 0.0
    """What the weights add to the ELBO of `fit`."""

    @property
    def elbo(self) -> float:
        return self.fit.elbo + self.offset


class Weighting:
    """For an array in memory whose only weights mark its gaps. Unless `is_learned`, they stay that way."""

    def __init__(self, data: WeightedArray, is_learned: bool) -> None:
        self.data, self.is_learned = data, is_learned
        self.values = np.divide(data.source.array, data.unit, dtype=np.float64, order="C")
        self.observed = data.cell_weights.astype(np.float64, order="C")

    def residuals(self, fit: Fit) -> Array:
        """Zero in the gaps."""
        return (self.values - full_array(fit.means)) * self.observed

    def of_noise_alone(self) -> tuple[WeightedArray, NoiseModel]:
        """With all of the data taken for noise, a narrow ridge weighs too little to capture a component."""
        if not self.is_learned:
            return self.data, NoiseModel(1.0)
        noise = learning.updated(None, self.values**2 * self.observed, self.observed, None).noise
        return self._weighted(noise.relative(self.values)), noise

    def settled(self, state: State, settings: Settings, n_rounds: int, *, levelled: bool) -> State:
        """After rounds of updating the noise and sweeping, which end early once the ELBO stands still."""
        if not self.is_learned:
            return state._replace(fit=ascend(state.data, state.fit, settings))
        # Which axis shares the levels by position is decided afresh.
        levels = tuple(table for table in state.noise.levels if table is not state.noise.position_levels)
        state, before = state._replace(noise=replace(state.noise, levels=levels)), -np.inf
        brief = settings._replace(max_iter=min(settings.max_iter, _SWEEPS_A_ROUND))
        for remaining in reversed(range(n_rounds)):
            state = self.reweighted(state, levelled=levelled)
            is_last = not remaining or state.elbo - before < self.least_rise(state, settings)
            before = state.elbo
            state = state._replace(fit=ascend(state.data, state.fit, settings if is_last else brief))
            if is_last:
                break
        return state

    def least_rise(self, state: State, settings: Settings) -> float:
        n_levels = sum(table.size for table in state.noise.levels)
        return settings.tol * (state.fit.rank * sum(self.data.shape) + 10 * n_levels)

    def reweighted(self, state: State, *, levelled: bool) -> State:
        """After one update of the noise. The ELBO is that of the loadings as they are, under this noise."""
        fit, signal = state.fit, full_array(state.fit.means)
        squares = (self.values - signal) ** 2 + self.signal_variances(fit) + self.data.resolution**2
        noise, bound = learning.updated(state.noise, squares * self.observed, self.observed, signal)
        variances = noise.relative(signal)
        if levelled:
            variances = variances + level_at_signal(variances, signal * self.observed)
        precision = self.data.count / np.vdot(squares, self.observed / variances)
        own = log_likelihood(self.data.count, precision)
        fit = fit._replace(precision=precision, history=(own - fit.divergence,))
        return State(self._weighted(variances), fit, noise, bound - own)

    @staticmethod
    def signal_variances(fit: Fit) -> Array:
        return full_array(variance_terms(fit.means, [each.covariances for each in fit.loadings])).clip(min=0)

    def _weighted(self, variances: Array) -> WeightedArray:
        if not variances.ndim:
            return self.data
        marks = 1.0 if self.data.weights.cells is None else self.data.weights.cells
        return self.data.reweighted(Weights({}, marks / variances))


def in_passes(
    data: WeightedArray, matrices: Sequence[Array], tables: Sequence[Array]
) -> tuple[WeightedArray, NoiseModel, float]:
    """For a complete array outside memory: levels of the shapes of `tables`, each learned in one pass.

    Also returns what they add to the ELBO.
    """
    tables, offset = list(tables), 0.0
    for index, table in enumerate(tables):
        others = _inverse(tables[:index] + tables[index + 1 :])
        (squares,) = data.source.compute(SummedSquares(matrices, data.unit, others, table.shape))
        levels = group_levels(squares, np.full(table.shape, share := data.count / table.size))
        tables[index] = np.ones(table.shape) if levels is None else levels.variances / levels.variances.mean()
        offset -= share * np.log(tables[index]).sum() / 2 + (0 if levels is None else levels.divergence)
    return data.reweighted(_inverse(tables)), NoiseModel(1.0, tuple(tables)), offset


def _inverse(tables: Sequence[Array]) -> Weights:
    noise = NoiseModel(1.0, tuple(tables))
    positions = noise.position_levels
    slices = {axis: 1 / levels for axis, levels in noise.slice_levels.items()}
    return Weights(slices, None if positions is None else 1 / positions)


def level_at_signal(variances: Array, signal: Array) -> float:
    """The geometric mean of the noise variances, each counted by the square of its signal.

    No real component is exact, so that a model which trusts the quiet cells more than these spends its
    components on a faint background before it has found the substances. The search adds this everywhere.
    """
    shares = signal**2 + 1e-100
    return float(np.exp(np.sum(shares * np.log(variances)) / shares.sum()))
