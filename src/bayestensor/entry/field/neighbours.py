"""Which points a target is conditioned on, and the conditionals themselves."""

from typing import NamedTuple

import numpy as np

from bayestensor.entry.field import loops
from bayestensor.entry.field.covariance import KERNELS, Covariance
from bayestensor.entry.field.tree import Tree
from bayestensor.foundations.runtime.threads import in_threads
from bayestensor.foundations.typing import Array

CHUNK = 1024
_NO_GROUPS = np.zeros(0, np.int64)
# In ranges. On a grid many points are equally near, and rounding must not choose among them.
_TIE_BREAK = 1e-7


FOR_FITTING = {1: 8, 0: 7, 2: 5}
"""How many neighbours each kernel brings by its own metric, in turn. By one metric alone, a station's past
would be crowded out by the stations around it."""
FOR_PREDICTING = {1: 20, 0: 12, 2: 6}


class Conditionals(NamedTuple):
    neighbours: Array
    """(q, m)"""
    weights: Array
    """(q, m)"""
    variance: Array
    """(q,) of the field at each target, given its neighbours."""

    def mean(self, values: Array) -> Array:
        return np.einsum("qm,qm->q", self.weights, values[self.neighbours])


class Neighbourhood:
    """Points in random order, ready to be searched under one covariance."""

    def __init__(self, covariance: Covariance, points: Array) -> None:
        self.covariance, self.scaled = covariance, covariance.scaled(points)
        nudges = _TIE_BREAK * np.random.default_rng(0).random(points.shape)
        self._trees = list(
            in_threads(
                lambda k: Tree.of(self.scaled[k] + nudges, covariance.caps[k]), range(len(self.scaled))
            )
        )

    @property
    def local_order(self) -> Array:
        """The points with neighbours side by side, so that work on them stays in the processor's cache."""
        return self._trees[KERNELS.index("local")].numbers

    def nearest(
        self,
        targets: Array,
        shares: dict[int, int],
        before: Array,
        groups: Array = _NO_GROUPS,
        own: Array = _NO_GROUPS,
    ) -> Array:
        """For scaled targets. The other arguments are those of `Tree.search`."""
        found, start = np.empty((len(before), sum(shares.values())), np.int32), 0
        for kernel, size in shares.items():
            self._trees[kernel].search(targets[kernel], before, groups, own, found, start, size)
            start += size
        return found

    def conditionals(
        self,
        targets: Array,
        noise: Array,
        shares: dict[int, int],
        before: Array | None = None,
        groups: Array = _NO_GROUPS,
        own: Array = _NO_GROUPS,
    ) -> Conditionals:
        """Of the field at the `targets`, given readings at the points with this `noise` variance."""
        limits = np.full(len(targets), len(noise)) if before is None else before

        def chunk(start: int) -> tuple[Array, ...]:
            rows = slice(start, start + CHUNK)
            scaled = self.covariance.scaled(targets[rows])
            neighbours = self.nearest(scaled, shares, limits[rows], groups, own[rows])
            found = loops.condition(self.scaled, noise, scaled, neighbours, *self.covariance.kernels)
            return neighbours.clip(0), *found

        parts = in_threads(chunk, range(0, max(len(targets), 1), CHUNK))
        return Conditionals(*map(np.concatenate, zip(*parts, strict=True)))

    def left_out_variances(self, points: Array, noise: Array, shares: dict[int, int], count: int) -> Array:
        """Of the field at the first `count` of its own points, each given the others."""
        own = np.arange(len(points))
        return self.conditionals(points[:count], noise, shares, None, own, own[:count]).variance
