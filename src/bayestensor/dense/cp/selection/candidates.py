"""The evidence on a number of components, and the objections that it can raise.

On real data the ELBO rises without end, by splitting true components. So a model must also pass the tests
that chemometricians apply.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestensor.dense.cp.inference.products import Weights
from bayestensor.dense.cp.inference.sweeps import Fit, Loadings, Settings, ascend
from bayestensor.dense.cp.inference.weighted import WeightedArray
from bayestensor.dense.cp.inference.weighting import State, Weighting
from bayestensor.dense.cp.selection import diagnostics
from bayestensor.dense.data.sources import Source

UNSUPPORTED = "adds nothing"
SPLIT = "splits a component"
IRREPRODUCIBLE = "halves disagree"
INCONSISTENT = "core inconsistent"
ISOLATED = "smaller ones fail"

_LEAST_CORE_CONSISTENCY = 70.0


class Candidate(NamedTuple):
    rank: int
    elbo: float
    explained: float
    """The share of the sum of squares."""
    core_consistency: float
    split_half: float
    """NaN where a half would have fewer samples than there are components."""
    similarity: float
    objection: str
    """Why it cannot be chosen; empty if it can."""

    def at_peak(self, state: State) -> Candidate:
        """Where the ELBO peaks, nothing is left for a core to explain, and its measure shows only overlap.

        If the residuals have no structure by position either, the model is right whatever it looks like.
        """
        is_waived = self.objection in (INCONSISTENT, ISOLATED) or state.noise.position_levels is None
        return self._replace(objection="") if is_waived else self


def judged(
    state: State, smaller: list[Candidate], weighting: Weighting, sample_axis: int, settings: Settings
) -> Candidate:
    fit, data = state.fit, weighting.data
    residuals = weighting.residuals(fit)
    consistency = diagnostics.core_consistency(fit.means, residuals, fit.precision * state.data.cell_weights)
    agreement = _split_half(state, weighting, sample_axis, settings)
    # Overlap alone can ruin the core consistency of real mixtures. Halving the noise variance outweighs it.
    halves_noise = bool(smaller) and state.elbo - smaller[-1].elbo > data.count * math.log(2) / 2
    objections = {
        SPLIT: diagnostics.has_split_component(fit.means),
        IRREPRODUCIBLE: agreement < diagnostics.SAME,
        INCONSISTENT: consistency < _LEAST_CORE_CONSISTENCY and not halves_noise,
        ISOLATED: sum(bool(each.objection) for each in smaller[-2:]) == 2,
    }
    return Candidate(
        fit.rank,
        state.elbo,
        1 - float(np.vdot(residuals, residuals)) / (data.energy or 1.0),
        consistency,
        agreement,
        float(diagnostics.similarities(fit.means).max()),
        next((objection for objection, holds in objections.items() if holds and fit.rank > 1), ""),
    )


def _split_half(state: State, weighting: Weighting, axis: int, settings: Settings) -> float:
    """The samples are dealt out by their main component, so that each half sees all that it can."""
    fit, axes = state.fit, range(len(state.data.shape))
    scores = np.abs(diagnostics.unit_columns(fit.means[axis]))
    if len(scores) < 2 * fit.rank:
        return math.nan
    order, halves = np.lexsort((scores.max(axis=1), scores.argmax(axis=1))), []
    # Halves may differ where the data is missing or mostly noise.
    trusts = {
        other: np.sqrt(state.data.cell_weights.mean(tuple(np.delete(axes, other))))[:, None]
        for other in axes
        if other != axis
    }
    for rows in (order[::2], order[1::2]):
        cells, count = state.data.weights.cells, weighting.observed.take(rows, axis).sum()
        if cells is not None and cells.shape[axis] > 1:
            cells = cells.take(rows, axis)
        source = Source(weighting.values.take(rows, axis))
        half = WeightedArray(source, Weights({}, cells), 1.0, count or 1, state.data.resolution)
        loadings = list(fit.loadings)
        loadings[axis] = Loadings.of(fit.means[axis][rows], fit.loadings[axis].covariances[rows])
        means = ascend(half, Fit(loadings, fit.precision), settings).means
        halves.append([means[other] * trust for other, trust in trusts.items()])
    return diagnostics.agreement(*halves)
