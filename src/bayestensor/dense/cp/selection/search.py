"""The components and their number, by adding one at a time."""

import collections
import math
from collections.abc import Iterator

import numpy as np

from bayestensor.dense.cp.inference.products import Weights, full_array, summed_over
from bayestensor.dense.cp.inference.sweeps import Fit, Settings, ascend, started_at
from bayestensor.dense.cp.inference.weighted import WeightedArray
from bayestensor.dense.cp.inference.weighting import State, Weighting
from bayestensor.dense.cp.selection import diagnostics
from bayestensor.dense.cp.selection.candidates import ISOLATED, SPLIT, UNSUPPORTED, Candidate, judged
from bayestensor.dense.cp.selection.starts import made_feasible, spectral_start
from bayestensor.dense.data.sources import Source
from bayestensor.dense.noise.learning import is_white
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.foundations.typing import Array, Report

# Where the noise differs by position, a new component must hold this share of it to be told from a ridge.
_LEAST_SHARE = 0.02
# The search ends this far beyond the last model that passed.
_PATIENCE = 7
# Each start gets this many sweeps, and each rank this many updates of the noise, at this multiple of `tol`.
_TRIAL_SWEEPS, _ROUNDS, _LOOSENESS = 15, 3, 10


class Search:
    def __init__(
        self, weighting: Weighting, settings: Settings, sample_axis: int, rng: np.random.Generator
    ) -> None:
        self.weighting, self.sample_axis, self.rng = weighting, sample_axis, rng
        self.settings = settings._replace(tol=_LOOSENESS * settings.tol)

    def chosen(self, max_rank: int, report: Report) -> tuple[State, list[Candidate]]:
        """The largest model without an objection, and the evidence on each that was tried."""
        candidates: list[Candidate] = []
        states: dict[int, State] = {}
        for state, is_supported in self._grown(max_rank, report):
            rank, candidate = state.fit.rank, self.judged(state, candidates)
            candidates.append(candidate if is_supported else candidate._replace(objection=UNSUPPORTED))
            states[rank] = state
            is_exact = state.data.count / state.fit.precision < 100 * state.data.least_residual
            if has_peaked := is_exact or not is_supported:
                peak = rank if is_supported else rank - 1
                candidates[peak - 1] = candidates[peak - 1].at_peak(states[peak])
            best = max(each.rank for each in candidates if not each.objection)
            states = {best: states[best], rank: state}
            since = [each.objection for each in candidates[best:]]
            # With levels by position no peak could excuse a split, and larger models only split further.
            keeps_splitting = since.count(SPLIT) >= 2 and state.noise.position_levels is not None
            if has_peaked or keeps_splitting or len(since) >= _PATIENCE + (since[-1:] == [ISOLATED]):
                break
        return states[best], candidates

    def at_rank(self, rank: int, report: Report) -> tuple[State, list[Candidate]]:
        if (state := self._under_white_noise(rank)) is not None:
            return state, [self.judged(state, [])]
        ((state, is_supported),) = collections.deque(self._grown(rank, report), maxlen=1)
        candidate = self.judged(state, [])
        return state, [candidate if is_supported else candidate._replace(objection=UNSUPPORTED)]

    def judged(self, state: State, smaller: list[Candidate]) -> Candidate:
        return judged(state, smaller, self.weighting, self.sample_axis, self.settings)

    def _under_white_noise(self, rank: int) -> State | None:
        """All components at once, if each is alive and they leave white noise: nothing has misled them."""
        weighting, data = self.weighting, self.weighting.data
        fit = ascend(data, spectral_start(data, rank, self.settings, self.rng.spawn(1)[0]), self.settings)
        state = State(data, fit, NoiseModel(1.0))
        if self._least_energy(state, fit) < sum(data.shape):
            return None
        leverages = weighting.signal_variances(fit) * fit.precision * weighting.observed
        if leverages.max() > 1 / 2:  # A component may lie in one outlying cell.
            return None
        residuals, observed = weighting.residuals(fit), weighting.observed > 0
        return state if is_white(residuals, observed, full_array(fit.means), leverages) else None

    @staticmethod
    def _least_energy(state: State, fit: Fit) -> float:
        """The weakest component's sum of squares, in the noise variances of `state`."""
        first, *others = (means**2 for means in fit.means)
        energies = np.sum(summed_over(state.data.cell_weights, dict(enumerate(others, 1))) * first.T, axis=1)
        return float(energies.min() * state.fit.precision)

    def _grown(self, max_rank: int, report: Report) -> Iterator[tuple[State, bool]]:
        """The best model of each rank, and whether the data supports its last component."""
        data, noise = self.weighting.of_noise_alone()
        old, brief = None, self.settings._replace(max_iter=min(self.settings.max_iter, _TRIAL_SWEEPS))
        for rank in range(1, max_rank + 1):
            report(f"trying {rank} components")
            trials = [ascend(data, started_at(data, start), brief) for start in self._starts(data, old)]
            if noise.position_levels is not None:
                trials = [trial for trial in trials if not self._has_piece_of_ridge(trial)] or trials
            fit = ascend(data, max(trials, key=lambda fit: fit.elbo), self.settings)
            new = self.weighting.settled(State(data, fit, noise), self.settings, _ROUNDS, levelled=True)
            if self.weighting.is_learned:
                new = self.weighting.reweighted(new, levelled=True)
            yield new, old is None or self._is_supported(old, fit, new)
            old, data, noise = new, new.data, new.noise

    def _is_supported(self, old: State, fit: Fit, new: State) -> bool:
        """The ELBO must rise both under the old weights, as in `fit`, and with the noise learned anew."""
        # A component that has shrunk away costs the ELBO nothing. One that is alive outweighs its parameters.
        least_energy = min(sum(old.data.shape), old.data.count / 4)
        if new.noise.position_levels is not None:
            if self._has_piece_of_ridge(new.fit):
                return False
            least_energy = max(least_energy, _LEAST_SHARE * old.data.count)
        if self._least_energy(old, new.fit) < least_energy:
            return False
        margin = math.log(old.data.count) + self.settings.tol * fit.rank * sum(old.data.shape)
        return new.elbo > old.elbo and fit.elbo > ascend(old.data, old.fit, self.settings).elbo + margin

    def _has_piece_of_ridge(self, fit: Fit) -> bool:
        return diagnostics.has_piece_of_ridge(fit.means, self.weighting.residuals(fit), self.sample_axis)

    def _starts(self, data: WeightedArray, state: State | None) -> Iterator[list[Array]]:
        """For one more component: the best fit to the residual, all afresh, and a split of an old one."""
        old = state.fit.means if state else [np.empty((size, 0)) for size in data.shape]
        signal = full_array(old)
        residuals = (self.weighting.values - signal) * self.weighting.observed
        rest = WeightedArray(Source(residuals), data.weights, 1.0, data.count, data.resolution)
        start = started_at(rest, [self.rng.random((size, 1)) for size in data.shape])
        new = ascend(rest, start, self.settings._replace(max_iter=5)).means
        yield [
            np.hstack(pair) for pair in zip(old, made_feasible(new, self.settings.nonnegative), strict=True)
        ]
        if state is None:
            return
        # A residual counts as far as its cell is trusted, up to the trust in those that hold the signal.
        weights = data.cell_weights
        trust = np.minimum(weights / np.average(weights, weights=signal**2 + 1e-100), 1)
        working = WeightedArray(
            Source(signal + trust * residuals), Weights(), 1.0, signal.size, data.resolution
        )
        yield spectral_start(working, state.fit.rank + 1, self.settings, self.rng).means
        yield self._split(old, weights * residuals**2)

    def _split(self, old: list[Array], misfit: Array) -> list[Array]:
        """With two disturbed halves of the component that the most misfit lies under."""
        shares = {axis: diagnostics.unit_columns(matrix) ** 2 for axis, matrix in enumerate(old)}
        first = shares.pop(0)
        column = int(np.sum(summed_over(misfit, shares) * first.T, axis=1).argmax())
        halves = []
        for matrix in old:
            change = self.rng.uniform(-0.3, 0.3, len(matrix))
            half = matrix[:, column] * 0.5 ** (1 / len(old))
            halves.append(
                np.column_stack([np.delete(matrix, column, 1), half * (1 + change), half * (1 - change)])
            )
        return halves
