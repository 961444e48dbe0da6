"""Vecchia's approximation: each cell depends on those before it only through its nearest ones.

With Σ the covariance of field and noise over the cells, that makes Σ⁻¹ ≈ Q = RᵀR with R sparse.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from bayestensor.entry.data.entries import Table
from bayestensor.entry.field import learning
from bayestensor.entry.field.covariance import Covariance
from bayestensor.entry.field.kriging import Kriging
from bayestensor.entry.field.learning import Family, Residuals
from bayestensor.entry.field.neighbours import FOR_FITTING, FOR_PREDICTING, Conditionals, Neighbourhood
from bayestensor.entry.field.readings import Profile, Readings
from bayestensor.foundations.typing import Array

_POWER_STEPS = 6
_SAMPLE = 256


@dataclass(frozen=True, eq=False)
class Precision:
    """Q, for one covariance and one set of readings. Its parts are worked out when first needed."""

    readings: Readings
    family: Family
    parameters: Array

    def learned(self, residuals: Residuals, is_final: bool = False) -> Self:
        parameters = learning.learned(self.family, self.parameters, residuals, is_final)
        return replace(self, parameters=parameters)

    def on(self, table: Table, profile: Profile | None) -> Self:
        """The same covariance, for the readings that a fit of this table sees."""
        if table.held_out is self.readings.held_out and profile is self.readings.profile:
            return self
        return self.reread(table, profile)

    def reread(self, table: Table, profile: Profile | None) -> Self:
        return replace(self, readings=Readings.of(table, self.readings.cells, profile))

    @property
    def noise_variance(self) -> float:
        """Of one measurement, at a relative precision of 1."""
        return self.covariance.nugget * float(self.readings.count.sum() / self.readings.copies)

    @cached_property
    def covariance(self) -> Covariance:
        return self.family.covariance(self.parameters)

    @cached_property
    def noise(self) -> Array:
        """The variance of each cell's mean around the field."""
        return (
            self.covariance.nugget * self.readings.nugget_share / self.readings.weight + self.readings.excess
        )

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.covariance, self.readings.points)

    @cached_property
    def root(self) -> sparse.csr_array:
        """R: each row is a cell's standardised innovation, given its neighbours before it."""
        own = self.neighbourhood.local_order
        given = self.neighbourhood.conditionals(self.readings.points[own], self.noise, FOR_FITTING, own)
        stds = np.sqrt(given.variance + self.noise[own])
        values = np.column_stack([np.ones(len(own)), -given.weights]) / stds[:, None]
        columns = np.column_stack([own.astype(np.int32), given.neighbours])
        starts = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(own),) * 2)

    @cached_property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.root.data[self.root.indptr[:-1]]).sum())

    @cached_property
    def diagonal(self) -> Array:
        return np.bincount(self.root.indices, self.root.data**2)

    def times(self, values: Array) -> Array:
        return (self.root @ values) @ self.root

    @cached_property
    def working_weight(self) -> Array:
        """W. A sweep raises the bound if 2W − Q is positive, and Q is at most the noise's own precision."""
        if self.readings.cells.is_merged:
            return 1 / self.noise
        scale, vector = self.diagonal**-0.5, np.random.default_rng(0).standard_normal(len(self.noise))
        for _ in range(_POWER_STEPS):
            vector = scale * self.times(scale * vector / np.linalg.norm(vector))
        return np.minimum(max(np.linalg.norm(vector) / 2, 1) * self.diagonal, 1 / self.noise)

    @cached_property
    def at_held_out(self) -> Conditionals:
        assert self.readings.held_out is not None
        points = self.readings.cells.space.at_sites(self.readings.held_out.index)
        return self.neighbourhood.conditionals(points, self.noise, FOR_FITTING)

    def kriging(self, residuals: Array) -> Kriging:
        points = self.readings.points
        usual = np.median(self.neighbourhood.left_out_variances(points, self.noise, FOR_PREDICTING, _SAMPLE))
        return Kriging(self.covariance, points, self.noise, residuals, float(usual))
