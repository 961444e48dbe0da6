"""Regions that were never observed, such as land in a map of the sea.

Scattered empty fibres are a sample of the others, and the train speaks for them. A region along an ordered
axis is not: whatever kept it unobserved may also set it apart, and no observed cell would show that. So the
signal's variance there is at least that of a random effect, which grows as the mask's correlation with the
nearest observed fibre falls. Nothing tells its size. It is taken as that of what the train leaves, the noise.
"""

import math
from typing import Any

import numpy as np
from scipy import ndimage

from bayestensor.completion.predictive.empty_fibres import in_empty_slices
from bayestensor.dense.noise.cells import neighbour_correlations
from bayestensor.dense.noise.model import summed_to
from bayestensor.dense.results import Selection
from bayestensor.dense.train.posterior import Posterior
from bayestensor.dense.train.views import selected
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

# Of the effect, in a draw.
_ROUNDING = 0.01


class RegionPosterior(Posterior):
    """A posterior plus one standard normal times `effect`, which broadcasts to the array.

    One normal for all cells, since the error in a region does not average out over it.
    """

    def __init__(self, inner: Posterior, effect: Array) -> None:
        self.inner, self.effect, self.mean, self.noise_std = inner, effect, inner.mean, inner.noise_std
        self._whole = np.broadcast_to(effect, inner.shape)

    @property
    def fitted(self) -> Posterior:
        return self.inner.fitted

    def state(self) -> dict[str, Any]:
        return {"inner": self.inner, "effect": self.effect}

    def average(self, selection: Selection) -> Array:
        return self.inner.average(selection)

    def cell_mean(self, indices: Array) -> Array:
        return self.inner.cell_mean(indices)

    def cell_std(self, indices: Array) -> Array:
        return np.hypot(self.inner.cell_std(indices), self._whole[tuple(indices.T)])

    def std(self, selection: Selection) -> Array:
        parts = (selection.get(axis) for axis in range(len(self.shape)))
        block = self._whole[tuple(part if isinstance(part, slice) else slice(None) for part in parts)]
        return np.hypot(self.inner.std(selection), selected(block, selection))

    def draws(self, count: int, rng: np.random.Generator) -> list[Train]:
        order, unit = self.mean.order, float(self.effect.max())
        cores = algebra.split(self.effect.transpose(order) / unit, _ROUNDING)
        spread = [
            np.broadcast_to(core, (len(core), self.shape[axis], core.shape[2]))
            for core, axis in zip(cores, order, strict=True)
        ]
        effect = Train(spread, order) * unit
        return [draw + effect * rng.standard_normal() for draw in self.inner.draws(count, rng)]


def with_regions(posterior: Posterior, unobserved: Array) -> Posterior:
    """`unobserved` marks the empty fibres along one axis. Empty slices have their own error bars."""
    counted = ~in_empty_slices(~unobserved)
    correlations = neighbour_correlations(unobserved, counted)
    # A region extends along two axes. Along one it is a line, with observed fibres on either side.
    correlation = min(sorted(correlations)[-2], 1 - 1 / max(unobserved.shape))
    if not correlation or not any(
        _is_ordered(posterior.mean, int(axis)) for axis in np.flatnonzero(correlations)
    ):
        return posterior
    # The mask is a region for the share `correlation` of its variance, and scatter for the rest.
    least = correlation * (1 - correlation ** ndimage.distance_transform_edt(unobserved)) * counted
    lacking = least - summed_to(np.square(posterior.std({}) / posterior.noise_std), least.shape) * (
        least.size / posterior.mean.size
    )
    return (
        RegionPosterior(posterior, posterior.noise_std * np.sqrt(lacking.clip(0)))
        if lacking.max() > 0
        else posterior
    )


def _is_ordered(train: Train, axis: int) -> bool:
    """Whether neighbours are more alike than other slices: von Neumann's ratio, by three standard errors."""
    size = train.shape[axis]
    place = train.order.index(axis)
    core = train.cores[place]

    def norm(slices: Array) -> float:
        return algebra.norm([*train.cores[:place], slices, *train.cores[place + 1 :]])

    spread = norm(core - core.mean(axis=1, keepdims=True))
    return spread > 0 and 1 - (norm(np.diff(core, axis=1)) / spread) ** 2 / 2 > math.tanh(3 / math.sqrt(size))
